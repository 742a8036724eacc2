//! Follows tags through instructions that access no memory.
//!
//! A result mostly gets the greatest tag among its inputs. It gets none where an untagged input decides it alone, as
//! 0 does in an AND. It gets a new tag where arithmetic makes a NaN or an infinity that no input was.

use super::causes::{Cause, Tag, UNTRACED_INFINITY, used};
use super::special::{NotFinite, Special, classify};
use crate::check::domain::NANS;
use crate::check::executed::Executed;
use crate::check::shadow::WarpShadow;
use crate::check::{Checker, Input, Meaning, Role};
use crate::lanes::{has_lane, lanes_where};
use crate::{Mask, Program, Row, each};

/// What the checks need of an instruction's input values, which it may overwrite.
#[derive(Clone, Copy, Default)]
pub struct Operands {
    /// The lanes in which some input is a NaN, and those in which a register is infinite.
    numbers: NotFinite,
    /// For each of the first two inputs, the lanes in which it alone decides the result.
    pub decides: [Mask; 2],
}

impl Operands {
    pub fn read<const W: usize>(meaning: &Meaning, registers: &[Row<W>]) -> Self {
        let lanes_equal = |index: usize, value: u32| match meaning.inputs.get(index) {
            Some(&Input::Register(row, 1)) => registers[row as usize].equal_to(value),
            Some(&Input::Mask(row)) => {
                let word = |row: u32| Mask::from(registers[row as usize][0]);
                let mask = word(row + 1) << 32 | word(row);
                if value == 0 { !mask } else { mask }
            }
            Some(&Input::Constant(bits)) if bits == value.into() => Mask::MAX,
            _ => 0,
        };
        let decides = match meaning.role {
            Role::Select => {
                let is_false = lanes_equal(2, 0);
                [!is_false, is_false]
            }
            Role::Absorb(value) => [lanes_equal(0, value), lanes_equal(1, value)],
            _ => [0; 2],
        };
        let mut numbers = NotFinite::default();
        let Some((format, _)) = meaning.floats else { return Operands { numbers, decides } };
        for (index, &input) in meaning.inputs.iter().enumerate() {
            match input {
                Input::Register(row, _) if let Some(part) = meaning.parts.get(index) => {
                    let shifted = Row::<W>::from_fn(|lane| registers[row as usize][lane] >> part.shift);
                    let own = classify(&[shifted], part.format, part.is_pair);
                    numbers.nan |= own.nan;
                    numbers.infinite |= own.infinite;
                }
                Input::Register(row, rows) if 32 * rows >= format.bits => {
                    let is_pair = meaning.pairs.inputs && 32 * rows >= 2 * format.bits;
                    let own = classify(&registers[row as usize..], format, is_pair);
                    numbers.nan |= own.nan;
                    numbers.infinite |= own.infinite;
                }
                Input::Register(..) | Input::Mask(_) => {}
                Input::Constant(bits) => {
                    let one_lane = [Row([bits as u32]), Row([(bits >> 32) as u32])];
                    if classify(&one_lane, format, meaning.pairs.inputs).nan != 0 {
                        numbers.nan = Mask::MAX;
                    }
                }
            }
        }
        Operands { numbers, decides }
    }
}

/// The lanes whose `f64` may be too large for 8 bits.
fn large_doubles<const W: usize>(rows: &[Row<W>]) -> Mask {
    const LARGEST_E4M3: f64 = 448.0;
    Row::<W>::from_fn(|lane| (f64::from_bits(u64::from(rows[1][lane]) << 32).abs() > LARGEST_E4M3).into())
        .nonzero()
}

/// The lanes that shuffle from one that takes no part. A lane outside its own mask is at fault for that instead.
fn lanes_without_source<P: Program<W>, const W: usize>(instruction: &Executed<'_, P, W>) -> Mask {
    let effects = &instruction.grid.effects;
    lanes_where(instruction.lanes, |lane| {
        let members = instruction.members.map_or(Mask::MAX, |members| members[lane].into());
        let source = effects.targets[lane] as usize % W;
        has_lane(members, lane) && !has_lane(members & (instruction.lanes | effects.met), source)
    })
}

/// The tags of one instruction's inputs.
struct InputTags<'a, P, const W: usize> {
    instruction: &'a Executed<'a, P, W>,
    warp: &'a WarpShadow<W>,
}

impl<P: Program<W>, const W: usize> InputTags<'_, P, W> {
    fn get(&self, index: usize) -> Row<W> {
        self.warp.tags_of(self.instruction.at.frame, self.instruction.meaning.inputs.get(index))
    }

    fn greatest(&self) -> Row<W> {
        let mut greatest = Row::<W>::ZERO;
        for index in 0..self.instruction.meaning.inputs.len() {
            let tags = self.get(index);
            greatest = Row::from_fn(|lane| greatest[lane].max(tags[lane]));
        }
        greatest
    }

    /// The lanes in which every register among the inputs has a tag.
    fn all_tagged(&self) -> Mask {
        let mut lanes = Row::<W>::ALL;
        for (index, input) in self.instruction.meaning.inputs.iter().enumerate() {
            if matches!(input, Input::Register(..)) {
                lanes &= self.get(index).nonzero();
            }
        }
        lanes
    }
}

impl<const W: usize> Checker<'_, W> {
    /// Tags the results of an instruction that accesses no memory. `operands` may be `None` if it has not overwritten
    /// its inputs.
    pub(in crate::check) fn follow_values<P: Program<W>>(
        &mut self,
        instruction: &Executed<'_, P, W>,
        warp: &mut WarpShadow<W>,
        operands: Option<Operands>,
    ) {
        let meaning = instruction.meaning;
        let frame = instruction.at.frame;
        for row in meaning.filled.clone() {
            warp.tags.locals[(frame.local_byte / 4 + row) as usize].assign(&Row::ZERO, instruction.lanes);
        }
        let Some(&(row, rows)) = meaning.results.first() else { return };
        let result = match meaning.number() {
            Some((_, format)) => {
                classify(&instruction.registers[row as usize..], format, meaning.pairs.result)
            }
            None => NotFinite::default(),
        };
        let mut refused = 0;
        if meaning.refuses {
            let high_words = &instruction.registers[(row + rows - 1) as usize];
            refused = NANS.iter().fold(0, |lanes, &nan| lanes | high_words.equal_to(nan));
        }
        let unserved = if meaning.needs_source { lanes_without_source(instruction) } else { 0 };
        let large = if meaning.narrows {
            large_doubles(&instruction.registers[row as usize..]) & !result.nan & instruction.lanes
        } else {
            0
        };
        if !warp.tagged && (result.lanes() | refused | unserved | large) & instruction.lanes == 0 {
            return;
        }

        let operands = operands.unwrap_or_else(|| Operands::read(meaning, instruction.registers));
        let mut tags = self.result_tags(&InputTags { instruction, warp }, operands, result);
        for lane in each(refused & !tags.nonzero() & instruction.lanes) {
            tags[lane] = self.new_tag(
                instruction,
                lane,
                Cause::Nan { infinity: 0, may_be_meant: meaning.may_mean_nan },
            );
        }
        let is_narrow = meaning.narrows || meaning.floats.is_some_and(|(_, to)| to.bits == 8);
        for lane in each(if is_narrow { large | tags.nonzero() & instruction.lanes } else { 0 }) {
            if !self.causes.is_undefined(tags[lane]) {
                tags[lane] = self.new_tag(instruction, lane, Cause::Narrowed { source: tags[lane] });
            }
        }
        if meaning.converts {
            self.follow_conversion(instruction, warp, &mut tags);
        }
        for lane in each(unserved) {
            let source = instruction.grid.effects.targets[lane] as usize % W;
            tags[lane] = used(self.new_tag(
                instruction,
                lane,
                Cause::Absent { lane: source, may_be_unused: meaning.may_shift },
            ));
        }
        let first_vector_row = instruction.first_vector_row();
        for (index, &(row, rows)) in meaning.results.iter().enumerate() {
            // A mask is written whole.
            if row < first_vector_row {
                warp.set_tags(frame, (row, rows), &Row::ZERO, !instruction.lanes & Row::<W>::ALL);
            }
            // A shuffle's second result says only whether its source lane exists.
            let is_predicate = index > 0 && meaning.role == Role::Shuffle;
            warp.set_tags(
                frame,
                (row, rows),
                if is_predicate { &Row::ZERO } else { &tags },
                instruction.lanes,
            );
        }
    }

    #[inline(always)]
    fn result_tags<P: Program<W>>(
        &mut self,
        inputs: &InputTags<'_, P, W>,
        operands: Operands,
        result: NotFinite,
    ) -> Row<W> {
        let instruction = inputs.instruction;
        let mut tags = Row::ZERO;
        match instruction.meaning.role {
            // Words that are joined count as written if any is.
            Role::Move => {
                tags.assign(&inputs.greatest(), inputs.all_tagged());
                if instruction.meaning.keeps_numbers {
                    self.add_packed_numbers(inputs, &mut tags);
                }
                // In PTX, a move has a format only if it loads the infinity that a library function returns.
                if P::WAVE.is_none() {
                    for lane in each(result.infinite & instruction.lanes) {
                        tags[lane] = self.new_tag(instruction, lane, Cause::Infinity);
                    }
                }
            }
            Role::Select => {
                tags.assign(&inputs.get(0), operands.decides[0]);
                tags.assign(&inputs.get(1), operands.decides[1]);
                // A library function gives an infinity by choosing it. Machine code may have it in a register.
                let mut chosen = result.infinite & !tags.nonzero() & instruction.lanes;
                for (input, lanes) in instruction.meaning.inputs.iter().zip(operands.decides) {
                    if P::WAVE.is_none() && !matches!(input, Input::Constant(_)) {
                        chosen &= !lanes;
                    }
                }
                for lane in each(chosen) {
                    tags[lane] = self.new_tag(instruction, lane, Cause::Infinity);
                }
                if P::WAVE.is_some() {
                    self.place_chosen_nans(instruction, &mut tags);
                }
                // A choice by an absent lane's value is as undefined as that value.
                let condition = inputs.get(2);
                for lane in each(condition.nonzero()) {
                    if matches!(self.causes.cause(condition[lane]), Some(Cause::Absent { .. })) {
                        tags[lane] = condition[lane];
                    }
                }
            }
            Role::Shuffle => {
                let sources = &instruction.grid.effects.targets;
                let shuffled = inputs.get(0);
                tags = Row::from_fn(|lane| shuffled[sources[lane] as usize % W]);
            }
            Role::Compute | Role::Absorb(_) => {
                let decided_by = |index: usize| operands.decides[index] & !inputs.get(index).nonzero();
                let greatest = inputs.greatest();
                let tainted = greatest.nonzero() & !(decided_by(0) | decided_by(1));
                for lane in each((tainted | result.lanes()) & instruction.lanes) {
                    tags[lane] =
                        self.computed_tag(instruction, lane, greatest[lane], operands.numbers, result);
                }
            }
            _ => {}
        }
        tags
    }

    /// Moves the origin of a constant NaN to this selection. Machine code loads such a constant far ahead of its line.
    fn place_chosen_nans<P: Program<W>>(&mut self, instruction: &Executed<'_, P, W>, tags: &mut Row<W>) {
        let meanings = &instruction.grid.program.meanings().instructions;
        for lane in each(tags.nonzero() & instruction.lanes) {
            if let Some(origin) = self.causes.get(tags[lane])
                && let cause @ Cause::Nan { may_be_meant: true, .. } = origin.cause
                && meanings[self.report.pc_of(origin.site) as usize].role == Role::Move
            {
                tags[lane] = self.new_tag(instruction, lane, cause);
            }
        }
    }

    /// Carries a NaN's tag through the toolkit's conversion to 8 bits, which replaces any NaN by a constant one.
    fn follow_conversion<P: Program<W>>(
        &self,
        instruction: &Executed<'_, P, W>,
        warp: &mut WarpShadow<W>,
        tags: &mut Row<W>,
    ) {
        let inputs = InputTags { instruction, warp }.greatest();
        let numbers =
            lanes_where(inputs.nonzero() & instruction.lanes, |lane| self.causes.is_number(inputs[lane]));
        warp.converted.assign(&inputs, numbers);
        if let (true, Some(&(row, rows))) =
            (instruction.meaning.replaces_nan, instruction.meaning.results.first())
        {
            let is_nan = instruction.registers[(row + rows - 1) as usize].equal_to(i32::MAX as u32);
            tags.assign(&warp.converted, is_nan & !tags.nonzero());
        }
    }

    /// A NaN or an infinity keeps its tag when it is joined with an ordinary number.
    fn add_packed_numbers<P: Program<W>>(&self, inputs: &InputTags<'_, P, W>, tags: &mut Row<W>) {
        let instruction = inputs.instruction;
        for (index, input) in instruction.meaning.inputs.iter().enumerate() {
            let Input::Register(row, rows) = *input else { continue };
            let own = inputs.get(index);
            for lane in each(own.nonzero() & !tags.nonzero()) {
                let top = instruction.registers[(row + rows - 1) as usize][lane];
                let is_kept = match self.causes.cause(own[lane]) {
                    Some(Cause::Narrowed { .. }) => true,
                    Some(cause) => cause.is_number() && Special::among(&top.to_le_bytes()).is_some(),
                    None => false,
                };
                if is_kept {
                    tags[lane] = own[lane];
                }
            }
        }
    }

    /// The tag of a lane's result of arithmetic, whose inputs' greatest tag is `input`.
    #[inline(always)]
    fn computed_tag<P: Program<W>>(
        &mut self,
        instruction: &Executed<'_, P, W>,
        lane: usize,
        input: Tag,
        operands: NotFinite,
        result: NotFinite,
    ) -> Tag {
        let passed_on = (result.nan & operands.nan) | (result.infinite & operands.infinite);
        let meaning = instruction.meaning;
        let is_special = |&(row, _): &(u32, u32)| {
            Special::among(&instruction.registers[row as usize][lane].to_le_bytes()).is_some()
        };
        let cause = match self.causes.cause(input) {
            Some(cause) if !cause.is_number() => return used(input),
            Some(_) if meaning.converts && meaning.floats.is_none() => return input,
            Some(Cause::Narrowed { .. }) if has_lane(passed_on, lane) => {
                return self.causes.settle(
                    input,
                    Some(if has_lane(result.nan, lane) { Special::Nan } else { Special::Infinity }),
                );
            }
            Some(Cause::Narrowed { .. }) if meaning.keeps_numbers => return input,
            Some(_) if meaning.keeps_numbers && meaning.results.first().is_some_and(is_special) => {
                return input;
            }
            _ if has_lane(passed_on, lane) => return input,
            Some(Cause::Infinity) if has_lane(result.nan, lane) => Cause::nan(input),
            _ if has_lane(result.nan & operands.infinite, lane) => Cause::nan(UNTRACED_INFINITY),
            _ if has_lane(result.nan, lane) => Cause::nan(0),
            _ if has_lane(result.infinite, lane) => Cause::Infinity,
            _ => return 0,
        };
        self.new_tag(instruction, lane, cause)
    }
}
