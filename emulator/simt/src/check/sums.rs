//! Finds atomic sums of floating-point numbers whose result depends on the order of the threads.
//!
//! That takes three terms or more, from threads that nothing orders, which are not all equal, and a sum that has been
//! rounded. A sum counts as rounded once it has needed the last bit of its format.
//!
//! A compare-and-swap is such a sum too, if the number that it replaces went into the thread's last addition.

use rewarp_api::check::{Circumstances, Kind, Sum, Terms};
use rewarp_schema::DeviceAddr;
use rustc_hash::FxHashMap;

use super::cells::SiteId;
use super::executed::Executed;
use super::report::{Details, Identity, Report};
use super::shadow::{BlockShadow, WarpShadow};
use super::{Checker, Float, Input, Meaning};
use crate::context::Update;
use crate::{Mask, Program, Row, each, window};

const MAX_SUMS_PASSED_ON: usize = 4096;

/// The sum so far in one number.
#[derive(Clone, Copy)]
struct Tally {
    terms: Terms,
    /// Who added the last term, where and when.
    site: SiteId,
    block: u64,
    thread: u64,
    step: u64,
    has_other_threads: bool,
}

impl Tally {
    fn is_mistake(&self) -> bool {
        self.has_other_threads && self.terms.depend_on_order()
    }
}

/// The sums so far. A key is an address, with the owning block for shared memory and 0 for global memory.
#[derive(Default)]
pub struct Sums(FxHashMap<(u64, u64), Tally>);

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
        let may_finish_sum = own_format.is_none() && instruction.meaning.releases;
        let addends = if may_finish_sum { warp.addends.as_ref() } else { None };
        let Some(format) = own_format.or(addends.map(|it| it.format)) else { return };
        let elements = if instruction.meaning.pairs.result { 2 } else { 1 };
        let passed = warp.clock.passed;
        if instruction.grid.effects.updates.is_empty() {
            return;
        }
        let site = self.report.site_of(instruction);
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
                    && sums.add(instruction, site, update, format, passed)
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
        site: SiteId,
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
        let step = instruction.at.step;
        let term = Terms {
            before: update.old,
            after: update.new,
            count: 1,
            starts_at_zero: old == 0.0,
            first: new - old,
            precision: old_bit.max(new_bit),
            are_unequal: false,
            is_rounded: update.new & 1 != 0,
        };
        let mut sum = Tally { terms: term, site, block, thread, step, has_other_threads: false };
        if let Some(earlier) = self.0.get(&key)
            && earlier.terms.after == update.old
            && (earlier.block != block || earlier.step >= passed)
        {
            sum.terms = earlier.terms;
            sum.terms.append(term);
            sum.has_other_threads = earlier.has_other_threads || earlier.thread != thread;
        }
        self.0.insert(key, sum);
        sum.is_mistake()
    }

    /// The sums in global memory that are left to be compared with other launches'.
    pub(super) fn finish(self, report: &Report) -> Vec<Sum> {
        let mut sums = Vec::new();
        for ((address, _), sum) in self.0 {
            if window::of(address) < window::SHARED && !sum.is_mistake() {
                sums.push((address, sum));
            }
        }
        sums.sort_unstable_by_key(|&(address, _)| address);
        sums.truncate(MAX_SUMS_PASSED_ON);
        let described = sums.into_iter().map(|(address, sum)| Sum {
            address: DeviceAddr(address),
            spot: report.spot(sum.site, sum.step, sum.thread),
            terms: sum.terms,
        });
        described.collect()
    }
}
