//! Finds atomic sums of floating-point numbers whose result depends on the order of the threads.
//!
//! That takes three terms or more, from threads that nothing orders, which are not all equal, and a sum that has been
//! rounded. A sum counts as rounded once it has needed the last bit of its format.
//!
//! A compare-and-swap is such a sum too, if the number that it replaces went into the thread's last addition.

use rewarp_api::check::{Circumstances, Kind};
use rustc_hash::FxHashMap;

use super::executed::Executed;
use super::report::{Details, Identity};
use super::shadow::{BlockShadow, WarpShadow};
use super::{Checker, Float, Input, Meaning};
use crate::context::Update;
use crate::{Mask, Program, Row, each, window};

/// Two terms give the same sum in either order.
const LEAST_TERMS: u32 = 3;

/// The terms that have been added to one number since it was last set, or since a barrier.
struct Sum {
    bits: u64,
    /// Who added the last term, and when.
    block: u64,
    thread: u64,
    step: u64,
    terms: u32,
    first_term: f64,
    has_other_terms: bool,
    has_other_threads: bool,
    is_rounded: bool,
}

/// The sums so far. A key is an address, with the owning block for shared memory and 0 for global memory.
#[derive(Default)]
pub struct Sums(FxHashMap<(u64, u64), Sum>);

/// The bits of what went into each lane's last addition.
pub struct Addends<const W: usize> {
    format: Float,
    lanes: [[Option<u64>; 3]; W],
}

impl<const W: usize> WarpShadow<W> {
    /// Notes an instruction's inputs, if it adds. `registers` still hold them.
    pub(super) fn note_addends(&mut self, meaning: &Meaning, registers: &[Row<W>], lanes: Mask) {
        let Some((format, _)) = meaning.floats.filter(|(format, _)| meaning.adds && format.bits >= 32) else {
            return;
        };
        let addends = self.addends.get_or_insert_with(|| Box::new(Addends { format, lanes: [[None; 3]; W] }));
        addends.format = format;
        for lane in each(lanes) {
            addends.lanes[lane] = std::array::from_fn(|index| {
                let &Input::Register(row, rows) = meaning.inputs.get(index)? else { return None };
                let words = registers.get(row as usize..(row + rows) as usize)?;
                Some(words.iter().rev().fold(0, |bits, word| bits << 32 | u64::from(word[lane])))
            });
        }
    }
}

/// The value of `bits` in `format`, and the value of its last bit. Returns `None` if it is not finite.
fn decode(bits: u64, format: Float) -> Option<(f64, f64)> {
    let most_exponent = (1 << (format.bits - 1 - format.fraction)) - 1;
    let exponent = (bits >> format.fraction) as i32 & most_exponent;
    if exponent == most_exponent {
        return None;
    }
    let leading_one = u64::from(exponent != 0) << format.fraction;
    let digits = leading_one | (bits % (1 << format.fraction));
    let last_bit = f64::from(exponent.max(1) - most_exponent / 2 - format.fraction as i32).exp2();
    let sign = if bits >> (format.bits - 1) & 1 == 0 { 1.0 } else { -1.0 };
    Some((sign * digits as f64 * last_bit, last_bit))
}

impl<const W: usize> Checker<'_, W> {
    /// Follows an instruction's atomic sums.
    #[inline(never)]
    pub(super) fn follow_sums<P: Program<W>>(
        &mut self,
        instruction: &Executed<'_, P, W>,
        shadow: &BlockShadow<W>,
    ) {
        let warp = &shadow.warps[instruction.at.warp];
        let own_format = instruction.meaning.sum.or(instruction.grid.effects.summed);
        let addends = warp.addends.as_ref().filter(|_| own_format.is_none() && instruction.meaning.releases);
        let Some(format) = own_format.or(addends.map(|it| it.format)) else { return };
        let elements = if instruction.meaning.pairs.result { 2 } else { 1 };
        let passed = warp.clock.passed;
        for update in &instruction.grid.effects.updates {
            if addends.is_some_and(|it| !it.lanes[update.lane].contains(&Some(update.old))) {
                continue;
            }
            for element in 0..elements {
                let shift = element * format.bits;
                let part = |bits: u64| bits >> shift & u64::MAX >> (u64::BITS - format.bits);
                let address = update.address + u64::from(shift / 8);
                let update =
                    Update { address, old: part(update.old), new: part(update.new), lane: update.lane };
                if let Some(sums) = &mut self.sums
                    && sums.add(instruction, update, format, passed)
                {
                    self.report_sum(instruction, update);
                }
            }
        }
    }

    fn report_sum<P: Program<W>>(
        &mut self,
        instruction: &Executed<'_, P, W>,
        Update { lane, address, .. }: Update,
    ) {
        let site = self.report.site_of(instruction);
        let identity = Identity::of(Kind::Nondeterministic, site);
        let circumstances =
            Circumstances { memory: Some(window::space(address)), ..Circumstances::default() };
        self.report.add(instruction, 1 << lane, identity, circumstances, |report| Details {
            message: format!(
                "threads add floating-point numbers to {} in no fixed order, and the sum's rounding depends on it",
                self.variables.describe(address)
            ),
            spots: vec![report.spot_of(instruction, site, lane).remark("the atomic sum")],
            access: None,
        });
    }
}

impl Sums {
    /// Returns whether the sum now depends on the order. The warp last passed a barrier at the step `passed`.
    fn add<P: Program<W>, const W: usize>(
        &mut self,
        instruction: &Executed<'_, P, W>,
        update: Update,
        format: Float,
        passed: u64,
    ) -> bool {
        let Some((old, old_bit)) = decode(update.old, format) else { return false };
        let Some((new, new_bit)) = decode(update.new, format) else { return false };
        if old == new {
            return false;
        }
        let block = instruction.at.block;
        let Some((owner, address)) = instruction.grid.clusters.owner(block, update.address) else {
            return false;
        };
        let key = (address, if window::of(address) == window::SHARED { owner } else { 0 });
        let thread = instruction.thread(update.lane);
        let term = new - old;
        let fresh = || Sum {
            bits: update.old,
            block,
            thread,
            step: instruction.at.step,
            terms: u32::from(old != 0.0),
            first_term: term,
            has_other_terms: false,
            has_other_threads: false,
            is_rounded: false,
        };
        let sum = self.0.entry(key).or_insert_with(fresh);
        if sum.bits != update.old || sum.block == block && sum.step < passed {
            *sum = fresh();
        }
        sum.terms = sum.terms.saturating_add(1);
        // A term is known only as well as the sum's last bit tells it.
        sum.has_other_terms |= (term - sum.first_term).abs() > old_bit.max(new_bit);
        sum.has_other_threads |= sum.thread != thread;
        sum.is_rounded |= update.new & 1 != 0;
        sum.bits = update.new;
        sum.block = block;
        sum.thread = thread;
        sum.step = instruction.at.step;
        sum.terms >= LEAST_TERMS && sum.has_other_terms && sum.has_other_threads && sum.is_rounded
    }
}
