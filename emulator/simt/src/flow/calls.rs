//! Describes a call or a return as assignments: of its arguments, its results and its new frame.

use rewarp_api::flow::{Assignment, Operand, Relation};

use super::executed::{Executed, column};
use super::{register, rows};
use crate::{Passing, Pc, Program, Row, Stacks, window};

/// Marks a row of local memory among row numbers.
const LOCAL_ROW: u32 = 1 << 31;

impl<P: Program<W>, const W: usize> Executed<'_, P, W> {
    /// Finds out which rows a call moves where. It has the instruction set pass each row's number in place of its
    /// value, and looks where the numbers arrive.
    pub(super) fn passed(
        &self,
        call: Pc,
        passing: Passing,
        stacks: &Stacks<W>,
        lane: usize,
    ) -> Vec<Assignment> {
        let thread = self.thread(lane);
        let program = &self.grid.program;
        let mut all = Vec::new();
        if !passing.returning {
            let function = &program.code().functions[passing.function];
            let locals = window::local(thread, passing.callee.local_byte);
            let registers = rows(thread, passing.callee, (0, function.register_rows));
            let fresh = [registers, locals..locals + u64::from(function.local_bytes)];
            all.extend(fresh.map(|to| self.assign(lane, to, Relation::Unset, Vec::new())));
        }
        let numbered = |len: usize, mark| (0..len as u32).map(|row| Row([row | mark; W])).collect();
        let mut numbers = Stacks {
            registers: numbered(stacks.registers.len(), 0),
            locals: numbered(stacks.locals.len(), LOCAL_ROW),
        };
        program.pass(&program.code().sites[call as usize].op, passing, &mut numbers);
        let place = |number: u32| match (number & !LOCAL_ROW, number & LOCAL_ROW) {
            (row, 0) => (register(thread, row), stacks.registers.get(row as usize)),
            (row, _) => (window::local(thread, 4 * row), stacks.locals.get(row as usize)),
        };
        for (row, own) in numbers.registers.iter().zip(0..).chain(numbers.locals.iter().zip(LOCAL_ROW..)) {
            if let ((from, Some(word)), (to, _)) = (place(row[lane]), place(own))
                && from != to
            {
                let from = Operand { address: Some(from), value: column(&[*word], lane) };
                all.push(self.assign(lane, to..to + 4, Relation::Copy, vec![from]));
            }
        }
        all
    }
}
