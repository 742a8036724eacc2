//! Finds accesses that leave the buffer or the variable from which their address was computed.
//!
//! An overrun often lands in a neighbouring buffer, where nothing faults. So each access is compared with the
//! *object* that it was meant for. `objects.rs` finds that. Lanes that miss their object are *strays*.

use std::ops::Range;

use rewarp_api::check::{Circumstances, Kind, Mistake, Proviso};
use rewarp_schema::DeviceAddr;

use super::executed::Executed;
use super::pointers::{Object, heap_block};
use super::report::{Details, Identity, one_access};
use super::{Checker, Member, Root};
use crate::lanes::lanes_where;
use crate::library::HeapBlock;
use crate::{Access, AccessKind, Mask, Program, Row, first, window};

/// The lanes whose `size` bytes lie in `range`. For speed, it leaves out lanes whose address differs from the range's
/// start in its high word.
#[inline(always)]
fn lanes_within<const W: usize>(access: &Access<W>, range: &Range<u64>, size: u64) -> Mask {
    let Some(room) = (range.end - range.start).checked_sub(size) else { return 0 };
    let start = range.start as u32;
    let room = room.min((u32::MAX - start).into()) as u32;
    let outside = Row::<W>::from_fn(|lane| (access.addresses.low[lane].wrapping_sub(start) > room).into());
    access.addresses.in_window_of(range.start) & !outside.nonzero()
}

/// The lanes that access the same place of their own local memory as `lane`.
#[inline(always)]
fn lanes_at_same_local<const W: usize>(access: &Access<W>, lane: usize) -> Mask {
    let offsets = Row::<W>::from_fn(|lane| access.addresses.low[lane] % window::LOCAL_BYTES);
    offsets.equal_to(offsets[lane]) & access.addresses.in_window_of(access.addresses.get(lane))
}

#[inline(always)]
fn is_uniform<const W: usize>(row: &Row<W>, lanes: Mask) -> bool {
    lanes & !row.equal_to(row[first(lanes) % W]) == 0
}

/// Whether all of `lanes` computed their address from the same pointer.
#[inline(always)]
fn share_an_object<P: Program<W>, const W: usize>(instruction: &Executed<'_, P, W>, lanes: Mask) -> bool {
    instruction.pointers.is_none_or(|tags| is_uniform(tags, lanes))
        && instruction.meaning.roots.iter().all(|root| match *root {
            Root::Register(row) | Root::Parameter(row) => {
                is_uniform(&instruction.registers[row as usize], lanes)
            }
            Root::Variable(_) => true,
            Root::Local(_) => false,
        })
}

/// For an address of unknown origin: the block from `malloc` that holds it, or the buffer if that ends inside a word.
/// The device lets a read of that whole word pass.
fn object_around<P: Program<W>, const W: usize>(
    instruction: &Executed<'_, P, W>,
    address: u64,
) -> Option<Object> {
    let buffer = instruction.grid.global.allocation_at(DeviceAddr(address))?;
    let heap = instruction.grid.program.meanings().heap;
    if buffer.start.0 == heap {
        heap_block(&instruction.grid.global, heap, address)
    } else if buffer.size.is_multiple_of(4) {
        None
    } else {
        Some(Object { base: buffer.start.0, reach: buffer.range() })
    }
}

/// Whether a lane's atomic update of one word begins in `allowed`, and changes nothing beyond it.
fn spares_the_rest<P: Program<W>, const W: usize>(
    instruction: &Executed<'_, P, W>,
    access: &Access<W>,
    lane: usize,
    allowed: &Range<u64>,
) -> bool {
    let address = access.addresses.get(lane);
    if access.kind != AccessKind::Atomic || access.size != 4 || !allowed.contains(&address) {
        return false;
    }
    let mut updates = instruction.grid.effects.updates.iter().filter(|update| update.lane == lane);
    updates.all(|update| (update.old ^ update.new) as u32 >> (8 * (allowed.end - address)) == 0)
}

impl<const W: usize> Checker<'_, W> {
    /// The bytes that a lane's access must stay in.
    #[inline(always)]
    fn allowed<P: Program<W>>(
        &self,
        instruction: &Executed<'_, P, W>,
        lane: usize,
        address: u64,
    ) -> Range<u64> {
        if let Some(object) = self.object(instruction, lane) {
            return object.reach;
        }
        match window::of(address) {
            // Machine code takes neighbouring variables in one access.
            window::SHARED if P::WAVE.is_some() => self.variables.extent(),
            window::SHARED => self.variables.find(address).map_or(0..0, |it| it.bytes.clone()),
            start => object_around(instruction, address).map_or(start..start + window::BYTES, |it| it.reach),
        }
    }

    /// Checks one access of a warp, and returns the lanes that are out of bounds.
    #[inline(always)]
    pub(super) fn check_bounds<P: Program<W>>(
        &mut self,
        instruction: &Executed<'_, P, W>,
        access: &Access<W>,
    ) -> Mask {
        let meaning = instruction.meaning;
        // Libraries load an atomic byte or half through the whole word around it.
        // A compiler for waves widens the loads that it makes for all lanes.
        let is_atomic_load = meaning.strong && access.kind == AccessKind::Read;
        let may_be_widened = is_atomic_load || P::WAVE.is_some() && meaning.address.is_none();
        let size = if may_be_widened { 1 } else { u64::from(access.size) };
        let has_one_object = share_an_object(instruction, access.lanes);
        let mut strays = 0;
        let mut left = access.lanes;
        while left != 0 {
            let lane = first(left);
            left &= left - 1;
            let address = access.addresses.get(lane);
            let allowed = self.allowed(instruction, lane, address);
            let is_inside = allowed.start <= address && address + size <= allowed.end;
            if !is_inside && spares_the_rest(instruction, access, lane, &allowed) {
                self.ragged_words.insert(address);
            } else if !is_inside {
                strays |= 1 << lane;
            }
            // One lane's answer usually settles the others too.
            if has_one_object {
                left &= !lanes_within(access, &allowed, size);
            } else if is_inside && window::of(address) == window::LOCAL {
                left &= !lanes_at_same_local(access, lane);
            } else if is_inside && P::WAVE.is_none() && instruction.at.frame.depth > 0 {
                left &= !lanes_within(access, &allowed, size);
            }
        }
        if P::WAVE.is_some() && self.is_displaced(instruction, access, strays) {
            return 0;
        }
        if strays == 0 {
            return self.check_shared_neighbours(instruction, access);
        }
        let lane = first(strays);
        let object =
            self.object(instruction, lane).or_else(|| object_around(instruction, access.addresses.get(lane)));
        if let Some(guess) = object.as_ref().filter(|it| it.is_guess(instruction.grid.program.meanings())) {
            self.report_guess(instruction, access, strays, guess.reach.clone());
            return 0;
        }
        self.report_strays(instruction, access, strays, object);
        strays
    }

    /// Withdraws the overruns that are reads of a word in `ragged_words`. Libraries update a byte or a half by reading
    /// the whole word around it, and then swapping that word.
    pub(super) fn excuse_ragged_words(&mut self) {
        let is_excused = |mistake: &Mistake| {
            let reads_word = |it: rewarp_api::check::Access| {
                it.kind == AccessKind::Read && it.size == 4 && self.ragged_words.contains(&it.address.0)
            };
            mistake.kind == Kind::OutOfBounds && mistake.access.is_some_and(reads_word)
        };
        self.report.mistakes.retain(|mistake| !is_excused(mistake));
    }

    /// Reports lanes that have left a variable of the module. That their address comes from this variable is a guess,
    /// which the checker confirms from the source.
    fn report_guess<P: Program<W>>(
        &mut self,
        instruction: &Executed<'_, P, W>,
        access: &Access<W>,
        lanes: Mask,
        variable: Range<u64>,
    ) {
        let Some(symbol) = instruction.grid.program.meanings().symbols.get(&variable.start) else { return };
        let proviso = Proviso::IndexesVariable(symbol.clone());
        self.report_with_proviso(instruction, access, lanes, &variable, "a variable", proviso);
    }

    /// Checks an access against the array member that it seems to index. Code that means the whole structure looks
    /// the same, so the checker confirms the mistake from the source.
    pub(super) fn check_member<P: Program<W>>(
        &mut self,
        instruction: &Executed<'_, P, W>,
        access: &Access<W>,
        member: &Member,
        strays: Mask,
    ) {
        let lanes = access.lanes & !strays & !lanes_within(access, &member.bytes, access.size.into());
        if lanes == 0 {
            return;
        }
        let what = format!("the member `{}` of a shared variable", member.name);
        let proviso = Proviso::IndexesMember(member.name.clone());
        self.report_with_proviso(instruction, access, lanes, &member.bytes, &what, proviso);
    }

    /// Reports `lanes` as outside `bytes`, which `what` names. The checker keeps the mistake only if `proviso` holds.
    fn report_with_proviso<P: Program<W>>(
        &mut self,
        instruction: &Executed<'_, P, W>,
        access: &Access<W>,
        lanes: Mask,
        bytes: &Range<u64>,
        what: &str,
        proviso: Proviso,
    ) {
        let site = self.report.site_of(instruction);
        let lane = first(lanes);
        let circumstances = Circumstances { proviso: Some(proviso), ..Circumstances::default() };
        self.report.add(instruction, lanes, Identity::of(Kind::OutOfBounds, site), circumstances, |report| {
            let size = access.size;
            let noun = access.kind.noun();
            let offset = access.addresses.get(lane).wrapping_sub(bytes.start) as i64;
            let length = bytes.end - bytes.start;
            Details {
                message: format!(
                    "a {size}-byte {noun} at offset {offset} of {what}, which has {length} bytes"
                ),
                spots: vec![report.spot_of(instruction, site, lane).remark(format!("the {noun}"))],
                access: None,
            }
        });
    }

    /// Whether the address may only seem to come from a variable, because the compiler has folded a constant into it.
    /// That is assumed until the instruction has once accessed the inside of that variable.
    #[inline(always)]
    fn is_displaced<P: Program<W>>(
        &mut self,
        instruction: &Executed<'_, P, W>,
        access: &Access<W>,
        strays: Mask,
    ) -> bool {
        if !self.objects.has_doubtful() {
            return false;
        }
        let Some(object) = self.object(instruction, first(access.lanes) % W) else { return false };
        if !self.objects.is_doubtful(&object) {
            return false;
        }
        let key = (instruction.at.pc, object.base);
        if strays != access.lanes {
            self.confirmed.insert(key);
        }
        !self.confirmed.contains(&key) || self.objects.is_ambiguous(&object)
    }

    /// Optimised machine code does not say which shared variable it means, so this takes the one that nearly all
    /// lanes are in. Returns the lanes that run out of it.
    #[inline(always)]
    fn check_shared_neighbours<P: Program<W>>(
        &mut self,
        instruction: &Executed<'_, P, W>,
        access: &Access<W>,
    ) -> Mask {
        if window::of(access.addresses.lead(access.lanes)) != window::SHARED {
            return 0;
        }
        let has_one_tag = |tags: &Row<W>| {
            is_uniform(tags, access.lanes) && self.objects.get(tags[first(access.lanes) % W], 0).is_some()
        };
        if !instruction.meaning.pointers.one_variable && !instruction.pointers.is_some_and(has_one_tag) {
            return 0;
        }
        let Some(variable) = self.variables.overrun_by(access) else { return 0 };
        let strays = lanes_where(access.lanes, |lane| !variable.contains(&access.addresses.get(lane)));
        self.report_strays(
            instruction,
            access,
            strays,
            Some(Object { base: variable.start, reach: variable }),
        );
        strays
    }

    /// Reports `lanes` as outside `object`, or with `None` as outside every shared variable. If the object is a block
    /// from `malloc` that has been freed, the mistake is a use after free.
    pub(super) fn report_strays<P: Program<W>>(
        &mut self,
        instruction: &Executed<'_, P, W>,
        access: &Access<W>,
        lanes: Mask,
        object: Option<Object>,
    ) {
        let site = self.report.site_of(instruction);
        let lane = first(lanes);
        let memory = &instruction.grid.global;
        let heap = instruction.grid.program.meanings().heap;
        let in_heap =
            |it: &&Object| memory.allocation_at(DeviceAddr(it.base)).is_some_and(|it| it.start.0 == heap);
        let block = object.as_ref().filter(in_heap).and_then(|it| HeapBlock::at(memory, it.base));
        let identity = Identity::of(
            if block == Some(HeapBlock::Freed) { Kind::UseAfterFree } else { Kind::OutOfBounds },
            site,
        );
        self.report.add(instruction, lanes, identity, Circumstances::default(), |report| {
            let size = access.size;
            let noun = access.kind.noun();
            let spots = vec![report.spot_of(instruction, site, lane).remark(format!("the {noun}"))];
            let Some(Object { base, reach }) = object else {
                let message = format!("a {size}-byte {noun} of shared memory is outside every variable");
                return Details { message, spots, access: Some(one_access(access, lane, None)) };
            };
            if let Some(block) = block {
                let offset = access.addresses.get(lane).wrapping_sub(base) as i64;
                let state = match block {
                    HeapBlock::InUse { bytes } => format!("has {bytes} bytes"),
                    HeapBlock::Freed => "has been freed".into(),
                };
                let message = format!(
                    "a {size}-byte {noun} at offset {offset} of a block from `malloc`, which {state}"
                );
                return Details { message, spots, access: None };
            }
            let is_module_variable =
                instruction.grid.program.meanings().variables.iter().any(|it| it.start == base);
            let shared = self.variables.find(base);
            let what = match shared {
                Some(variable) => format!("the shared variable `{}`", variable.name),
                None if window::of(base) == window::LOCAL => "a local variable".into(),
                None if is_module_variable => "a variable".into(),
                None if self.confines.iter().any(|it| it.start.0 == base) => "a sub-buffer".into(),
                None => "a buffer".into(),
            };
            // What a pointer may reach can begin with the object before its own.
            let start = match shared {
                Some(variable) => variable.bytes.start,
                None if P::WAVE.is_some() || self.confines.iter().any(|it| it.start.0 == base) => base,
                None => reach.start,
            };
            let address = access.addresses.get(lane);
            let mut offset = address.wrapping_sub(start) as i64;
            if window::of(base) == window::SHARED && window::of(address) == window::SHARED {
                // Shared addresses have 32 bits, and wrap.
                offset = (offset as i32).into();
            }
            let length = reach.end - start;
            Details {
                message: format!(
                    "a {size}-byte {noun} at offset {offset} of {what}, which has {length} bytes"
                ),
                spots,
                // The runtime knows a module's variables only as one block.
                access: if is_module_variable { None } else { Some(one_access(access, lane, Some(base))) },
            }
        });
    }
}
