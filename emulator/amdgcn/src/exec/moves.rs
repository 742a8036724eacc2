//! RDNA's moves between registers that `m0` chooses, between halves of registers, and within rows of lanes.

use rewarp_api::flow::Relation;
use rewarp_simt::links::{Element, Link, Place};
use rewarp_simt::{Flow, each};

use super::{Compiled, Placed};
use crate::decode::Half;
use crate::registers::{EXEC, M0, Row, Source, pair};

impl Placed<'_> {
    /// `v_movrel`. Beyond the wave's registers it reads `v0`, and writes nothing.
    pub(super) fn relative_move(&self, reads: bool, writes: bool) -> Compiled {
        let result = self.row(self.it.results[0])?;
        let source = self.integer(self.it.sources[0])?;
        let first = self.layout.vector_row();
        let end = first + usize::from(self.layout.vectors);
        Ok(Box::new(move |context| {
            let distance = context.registers[M0][0] as usize;
            let from = match source {
                Source::Row(row) if reads && row + distance >= end => &Source::Row(first),
                Source::Row(row) if reads => &Source::Row(row + distance),
                _ => &source,
            };
            let to = if writes { result + distance } else { result };
            context.lanes = pair(context.registers, EXEC);
            if to >= end {
                return Flow::Next;
            }
            let values = *from.row(context.registers);
            context.registers[to].assign(&values, context.lanes);
            for lane in each(context.explained_lanes() & context.lanes) {
                let register = |row: usize| Place::Register { row: row as u32, lane, byte: 0 };
                let place = if let Source::Row(row) = *from { register(row) } else { Place::Constant };
                let from = vec![Element { place, bytes: 4, bits: values[lane].into() }];
                context.link(Link { lane, to: register(to), bytes: 4, relation: Relation::Copy, from });
            }
            Flow::Next
        }))
    }

    /// `v_swap_b16`.
    pub(super) fn swap_halves(&self) -> Compiled {
        let shift = |half: Half| if half == Half::High { 16 } else { 0 };
        let first = (self.row(self.it.results[0])?, shift(self.it.half_of_result()));
        let second = (self.row(self.it.sources[0])?, shift(self.it.half_of_source(0)));
        Ok(Box::new(move |context| {
            let rows = &mut *context.registers;
            context.lanes = pair(rows, EXEC);
            let read = |(row, shift): (usize, u32)| Row::from_fn(|lane| rows[row][lane] >> shift & 0xffff);
            for ((row, shift), halves) in [(first, read(second)), (second, read(first))] {
                let words = Row::from_fn(|lane| rows[row][lane] & !(0xffff << shift) | halves[lane] << shift);
                rows[row].assign(&words, context.lanes);
            }
            Flow::Next
        }))
    }

    /// `v_permlane16` and `v_permlanex16`. Two scalar sources hold four bits for each lane of a row of 16. Those bits
    /// name the lane that it reads: in its own row, or with `crosses` in the other row.
    pub(super) fn permute_row(&self, crosses: bool) -> Compiled {
        let result = self.row(self.it.results[0])?;
        let [values, low, high] = [0, 1, 2].map(|index| self.integer(self.it.sources[index]));
        let [values, low, high] = [values?, low?, high?];
        let fetches_inactive = self.it.modifiers.op_sel & 1 != 0;
        let zeros = self.it.modifiers.op_sel & 2 != 0;
        let other_row = if crosses { 16 } else { 0 };
        Ok(Box::new(move |context| {
            let rows = &mut *context.registers;
            let exec = pair(rows, EXEC);
            let selectors = high.lane(rows, false, 0) << 32 | low.lane(rows, false, 0);
            let column = |lane: usize| (selectors >> (lane % 16 * 4)) as u32 % 16;
            let from = Row::from_fn(|lane| ((lane as u32 & 16) ^ other_row) + column(lane));
            let is_fed = |lane: usize| fetches_inactive || exec >> from[lane] & 1 == 1;
            let given = values.row(rows);
            let taken = Row::from_fn(|lane| if is_fed(lane) { given[from[lane] as usize] } else { 0 });
            context.lanes = exec & Row::from_fn(|lane| (zeros || is_fed(lane)).into()).nonzero();
            rows[result].assign(&taken, context.lanes);
            *context.targets = from;
            Flow::Next
        }))
    }
}
