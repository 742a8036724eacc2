//! Tells the checks what loads, stores and atomics mean.
//!
//! The race check must know which accesses are meant to meet those of other threads. Machine code does not mark a
//! volatile or an atomic load as the source does, so that is inferred from cache bits and from the instructions
//! around it.

use rewarp_simt::{Float, Half, Halves, Input, Meaning, Pairs, Pc, Role, Successors};

use super::{DOUBLE, HALF, SINGLE};
use crate::debug::Lines;
use crate::decode::Encoding;
use crate::exec::Placed;
use crate::table::Action;
use crate::table::memory::{Kind, Transfer};
use crate::table::scalar::Control;

/// The atomic sums of floating-point numbers: the endings of their names, their format, and whether they add pairs.
const ATOMIC_SUMS: [(&[&str], Float, bool); 4] = [
    (&["pk_add_f16", "pk_add_rtn_f16"], HALF, true),
    (&["pk_add_bf16", "pk_add_rtn_bf16"], Float { bits: 16, fraction: 7 }, true),
    (&["add_f32", "add_rtn_f32"], SINGLE, false),
    (&["add_f64", "add_rtn_f64"], DOUBLE, false),
];
/// The most instructions of a loop that only waits for a flag.
const POLL_LOOP: Pc = 12;
/// `s_waitcnt vmcnt(0)`, which waits for nothing else.
const WAIT_FOR_MEMORY: i32 = 0xf70;

impl Placed<'_> {
    /// On gfx90a, all that marks a volatile store is that it is waited for at once.
    fn is_volatile_store(&self, transfer: Transfer) -> bool {
        let waits = |next: Placed<'_>| next.is(&["s_waitcnt"]) && next.it.immediate == WAIT_FOR_MEMORY;
        matches!((transfer.kind, self.it.encoding), (Kind::Store { .. }, Encoding::Flat))
            && self.module.table.is_gfx90a()
            && self.module.placed(self.pc + 1).is_some_and(waits)
    }

    /// Whether this write may stand for an atomic exchange. The compilers of code object version 4 make a plain store
    /// of an exchange whose result is unused.
    pub(super) fn may_be_exchange(&self) -> bool {
        const ABI_VERSION_BYTE: usize = 8;
        const ABI_OF_VERSION_4: u8 = 2;
        let writes_words = matches!(
            self.it.spec.action,
            Action::Memory(Transfer { kind: Kind::Store { .. } | Kind::Atomic { .. }, bytes: 4 | 8, .. })
        );
        writes_words && self.module.file.get(ABI_VERSION_BYTE) == Some(&ABI_OF_VERSION_4)
    }

    /// Whether this store is known to stand for an exchange, because it has no line in a function that has lines. An
    /// exchange that has taken on the line of the instruction before it is missed.
    fn is_exchange(&self) -> bool {
        let lacks_line = || {
            let lines = Lines::of(self.module);
            let function = &self.module.code.function_at(self.pc).code;
            lines.line(self.pc).is_none() && function.clone().any(|pc| lines.line(pc).is_some())
        };
        self.may_be_exchange() && lacks_line()
    }

    /// Whether this load is in a short loop that changes neither its address nor any memory. It is then taken to be
    /// atomic. An atomic load for one block looks like a plain one, but the compiler would hoist a plain one out of
    /// that loop.
    fn is_polled(&self) -> bool {
        let function = &self.module.code.function_at(self.pc).code;
        let head_from = |pc: Pc| match &self.module.code.sites[pc as usize].successors {
            Successors::Listed(targets)
                if let Some(&head) = targets.first()
                    && head <= self.pc =>
            {
                Some(head..pc)
            }
            _ => None,
        };
        let Some(body) = (self.pc..function.end.min(self.pc + POLL_LOOP)).find_map(head_from) else {
            return false;
        };
        if body.len() > POLL_LOOP as usize {
            return false;
        }
        let [address, _, _, base] = self.it.sources;
        let address: Vec<_> = self.words(&[address, base]).collect();
        let is_idle = |other: Placed<'_>| {
            let may_write = matches!(other.it.spec.action, Action::Memory(_)) && other.pc != self.pc
                || matches!(other.it.control(), Some(Control::Barrier | Control::SwapPc));
            !may_write && !other.words(&other.it.results).any(|word| address.contains(&word))
        };
        body.filter_map(|pc| self.module.placed(pc)).all(is_idle)
    }

    pub(super) fn memory_meaning(&self, transfer: Transfer, plain: Meaning) -> Meaning {
        let it = &self.it;
        let [address, ..] = self.it.sources;
        let data = &it.sources[1..if it.encoding == Encoding::Shared { 3 } else { 2 }];
        // On RDNA, an access that is not to stay in the caches has these bits too.
        let only_streams = it.table.is_rdna() && it.modifiers.slc;
        let access = Meaning {
            inputs: self.words(data).map(|(row, words)| Input::Register(row, words)).collect(),
            results: self.words(&it.results).collect(),
            address: self.rows(address).map(|(row, _)| row),
            strong: (it.modifiers.glc || it.modifiers.scc) && !only_streams
                || self.is_volatile_store(transfer)
                || self.is_exchange()
                || matches!(transfer.kind, Kind::Load { .. }) && self.is_polled(),
            ..Meaning::default()
        };
        match transfer.kind {
            Kind::Load { half: Some(half), .. } => {
                let result = if half == 0 { Half::Low } else { Half::High };
                let halves = Some(Box::new(Halves { inputs: Vec::new(), result }));
                Meaning { role: Role::Opaque, halves, ..access }
            }
            Kind::Store { high: true } => {
                let halves = Some(Box::new(Halves { inputs: vec![Half::High], result: Half::Both }));
                // RDNA's compiler keeps any 16-bit value in either half.
                let role = if it.table.is_rdna() { Role::Store } else { Role::Opaque };
                Meaning { role, halves, ..access }
            }
            Kind::IntoShared => Meaning { role: Role::Opaque, ..access },
            Kind::Load { .. } => Meaning { role: Role::Load, ..access },
            Kind::Store { .. } => Meaning { role: Role::Store, ..access },
            Kind::Atomic { tallies, .. } => {
                let role = if tallies { Role::Tally } else { Role::Opaque };
                let name = &it.spec.name;
                let mut inputs = access.inputs;
                // In shared memory, the value to compare comes first.
                if name.contains("cmpst_") {
                    inputs.reverse();
                }
                let swaps = ["swap", "cmpst", "wrxchg"].iter().any(|part| name.contains(part));
                let own_sum =
                    ATOMIC_SUMS.iter().find(|(ends, ..)| ends.iter().any(|end| name.ends_with(end)));
                let sum = own_sum.map(|it| it.1);
                let pairs = Pairs { result: own_sum.is_some_and(|it| it.2), ..Pairs::default() };
                Meaning { role, inputs, swaps, sum, pairs, strong: true, releases: !tallies, ..access }
            }
            Kind::GridBarrier => {
                Meaning { role: Role::Opaque, strong: true, releases: true, ..Meaning::default() }
            }
            // RDNA invalidates this cache at every barrier, for the sake of the block alone.
            Kind::Fence if self.is(&["gl0_inv"]) => plain,
            Kind::Fence => Meaning { releases: true, ..plain },
            Kind::Swizzle => Meaning { role: Role::Shuffle, ..plain },
            Kind::Permute { backward } => Meaning {
                role: Role::Shuffle,
                address: None,
                needs_source: backward,
                may_shift: true,
                ..access
            },
        }
    }
}
