//! Follows pointers through one wave's registers and local memory.
//!
//! A *wave* is a warp of machine code, such as AMD's, whose addresses do not show which pointer they came from. Its
//! registers are numbered *rows*. A [`Row`] has one 32-bit word for each of the `W` lanes, so a pointer takes two.
//!
//! Beside each word lies a *tag*. For a pointer's high word it is the number of the buffer or variable that it points
//! into, and for a plain number it is 0. The parent module gives a pointer its first tag. Copies, sums, selections and
//! shuffles pass a tag on, and other results have none. The bounds check reads the tag of each address.

use crate::check::executed::Executed;
use crate::check::{Input, Meaning, Role, Sum};
use crate::window::{self, LOCAL_BYTES};
use crate::{Access, Mask, Program, Row, each};

/// The value was computed from several pointers, as a difference is.
const MIXED: u32 = u32::MAX;

/// The tags of one wave.
pub struct Tags<const W: usize> {
    registers: Vec<Row<W>>,
    /// For each row of `registers`, whether any lane has a tag. Few do.
    marked: Vec<bool>,
    /// A row for each 4 bytes of a lane's local memory, as far as stores have reached.
    locals: Vec<Row<W>>,
    /// The low words of the two terms of the last 64-bit sum. These are values, not tags. The parent module needs them
    /// to find which variable is being indexed.
    pub(super) low_words: [Row<W>; 2],
}

/// The tags that one row of an instruction's results gets.
#[derive(Clone, Copy)]
struct Carried<const W: usize> {
    row: u32,
    tags: Row<W>,
}

/// The lanes in which an instruction writes a row. A scalar register has one value for all lanes.
#[inline(always)]
pub(super) fn written_lanes<P: Program<W>, const W: usize>(
    instruction: &Executed<'_, P, W>,
    row: u32,
) -> Mask {
    if row < instruction.first_vector_row() { Row::<W>::ALL } else { instruction.lanes }
}

fn result_rows(meaning: &Meaning) -> impl Iterator<Item = u32> {
    meaning.results.iter().flat_map(|&(row, count)| row..row + count)
}

impl<const W: usize> Tags<W> {
    pub fn new(rows: usize) -> Self {
        Tags {
            registers: vec![Row::ZERO; rows],
            marked: vec![false; rows],
            locals: Vec::new(),
            low_words: [Row::ZERO; 2],
        }
    }

    pub fn get(&self, row: u32) -> &Row<W> {
        self.registers.get(row as usize).unwrap_or(&Row::ZERO)
    }

    #[inline(always)]
    fn is_marked(&self, row: u32) -> bool {
        self.marked.get(row as usize) == Some(&true)
    }

    #[inline(always)]
    pub(super) fn set(&mut self, row: u32, tags: &Row<W>, lanes: Mask) {
        if let Some(to) = self.registers.get_mut(row as usize) {
            to.assign(tags, lanes);
            self.marked[row as usize] = to.nonzero() != 0;
        }
    }

    fn of_input(&self, input: Option<&Input>, word: u32) -> Row<W> {
        match input {
            Some(&Input::Register(row, words)) if word < words => *self.get(row + word),
            _ => Row::ZERO,
        }
    }

    fn of_sum(&self, sum: &Sum, variables: Option<&Row<W>>) -> Row<W> {
        let mut total = Row::<W>::ZERO;
        for term in sum.terms.iter().map(|&row| self.get(row)).chain(variables) {
            total = Row::from_fn(|lane| {
                if total[lane] == 0 || term[lane] == 0 { total[lane] | term[lane] } else { MIXED }
            });
        }
        if let Some(row) = sum.less {
            total.assign(&Row([MIXED; W]), self.get(row).nonzero());
        }
        total
    }

    /// Gives an instruction's results the tags of what it has copied or added, and otherwise none.
    ///
    /// `variables` has the tags of variables to whose address it has added an index. `chose_first` are the lanes in
    /// which a selection took its first input.
    #[inline(always)]
    pub(super) fn follow_registers<P: Program<W>>(
        &mut self,
        instruction: &Executed<'_, P, W>,
        variables: Option<&Row<W>>,
        chose_first: Mask,
    ) {
        let meaning = instruction.meaning;
        // Instructions may now use other registers than they name, so no register's tag can be trusted.
        if meaning.pointers.scrambles {
            self.registers.fill(Row::ZERO);
        }
        let is_marked = |input: &Input| match *input {
            Input::Register(row, words) => (row..row + words).any(|row| self.is_marked(row)),
            _ => false,
        };
        let has_pointer = |sum: &Sum| {
            variables.is_some() || sum.terms.iter().chain(&sum.less).any(|&row| self.is_marked(row))
        };
        let carries = match meaning.role {
            Role::Select | Role::Shuffle => meaning.inputs.iter().any(is_marked),
            _ => meaning.pointers.sums.iter().any(has_pointer),
        };
        if carries {
            return self.carry(instruction, variables, chose_first);
        }
        for &(first_row, count) in &meaning.results {
            for row in first_row..first_row + count {
                if self.is_marked(row) {
                    self.set(row, &Row::ZERO, written_lanes(instruction, row));
                }
            }
        }
    }

    #[inline(never)]
    fn carry<P: Program<W>>(
        &mut self,
        instruction: &Executed<'_, P, W>,
        variables: Option<&Row<W>>,
        chose_first: Mask,
    ) {
        let Meaning { role, inputs, results, pointers, .. } = instruction.meaning;
        // All are worked out before any is set, since a result may overwrite an input.
        let mut carried = [None; 2];
        match (role, results.first()) {
            (Role::Select, Some(&(row, count))) => {
                for (word, to) in (0..count).zip(&mut carried) {
                    let mut tags = self.of_input(inputs.get(1), word);
                    tags.assign(&self.of_input(inputs.first(), word), chose_first);
                    *to = Some(Carried { row: row + word, tags });
                }
            }
            (Role::Shuffle, Some(&(row, _))) => {
                let shuffled = self.of_input(inputs.first(), 0);
                let sources = &instruction.grid.effects.targets;
                let tags = Row::from_fn(|lane| *shuffled.get(sources[lane] as usize).unwrap_or(&0));
                carried[0] = Some(Carried { row, tags });
            }
            _ => {
                for (sum, to) in pointers.sums.iter().zip(&mut carried) {
                    *to = Some(Carried { row: sum.to, tags: self.of_sum(sum, variables) });
                }
            }
        }
        for row in result_rows(instruction.meaning) {
            let own = carried.iter().flatten().find(|it| it.row == row);
            self.set(row, own.map_or(&Row::ZERO, |it| &it.tags), written_lanes(instruction, row));
        }
    }

    /// Keeps the tags of whole words that go to the thread's own memory.
    pub(super) fn store_local(&mut self, access: &Access<W>, inputs: &[Input]) {
        for word in 0..access.size.div_ceil(4) as usize {
            let tags = if access.size >= 4 { self.of_input(inputs.get(word), 0) } else { Row::ZERO };
            for (first_row, lanes) in local_rows(access) {
                let row = first_row + word;
                if row >= self.locals.len() {
                    self.locals.resize(row + 1, Row::ZERO);
                }
                self.locals[row].assign(&tags, lanes);
            }
        }
    }

    /// Brings back the tags of what lanes load from their own memory.
    pub(super) fn load_local(&mut self, access: &Access<W>, results: &[(u32, u32)]) {
        for (first_row, lanes) in local_rows(access) {
            for (&(row, _), from) in results.iter().zip(first_row..) {
                let tags = self.locals.get(from).copied().unwrap_or(Row::ZERO);
                self.set(row, &tags, lanes);
            }
        }
    }
}

/// The rows of local memory at which an access begins, each with its lanes.
fn local_rows<const W: usize>(access: &Access<W>) -> impl Iterator<Item = (usize, Mask)> {
    let mut left = access.lanes & access.addresses.in_window_of(window::LOCAL);
    let rows = Row::<W>::from_fn(|lane| access.addresses.low[lane] % LOCAL_BYTES / 4);
    std::iter::from_fn(move || {
        let row = rows[each(left).next()?];
        let lanes = left & rows.equal_to(row);
        left &= !lanes;
        Some((row as usize, lanes))
    })
}
