//! Follows pointers through machine code, whose addresses do not show what they were computed from.
//!
//! The high word of a pointer has a tag, which names the buffer or the variable that it may point into. A pointer
//! gets one when it is loaded, or when an index is first added to a variable's address. Copies and sums keep it.

use std::collections::HashMap;
use std::ops::Range;

use rewarp_api::DeviceMemory;
use rewarp_schema::DeviceAddr;

use super::bounds::Variables;
use super::{Input, Meaning, Meanings, Now, Role, Sum};
use crate::window::{self, LOCAL_BYTES};
use crate::{Access, AccessKind, Mask, Pc, Program, Row, each, first};

/// The value was computed from several pointers, as a difference is.
const MIXED: u32 = u32::MAX;
/// The high words that a buffer's address can have.
const HIGH_WORDS: Range<u32> = 0x100..0x1_0000;

/// One wave's tags.
pub struct Tags<const W: usize> {
    registers: Vec<Row<W>>,
    /// Whether each of those has a tag in any lane. Few do.
    marked: Vec<bool>,
    locals: Vec<Row<W>>,
    /// The low words of the two terms of the last 64-bit sum.
    low_words: [Row<W>; 2],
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
    fn set(&mut self, row: u32, tags: &Row<W>, lanes: Mask) {
        if let Some(to) = self.registers.get_mut(row as usize) {
            to.assign(tags, lanes);
            self.marked[row as usize] = to.nonzero() != 0;
        }
    }

    fn of(&self, input: Option<&Input>, word: u32) -> Row<W> {
        match input {
            Some(&Input::Register(row, words)) if word < words => *self.get(row + word),
            _ => Row::ZERO,
        }
    }

    fn add(&self, sum: &Sum, variables: Option<&Row<W>>) -> Row<W> {
        let terms = sum.terms.iter().map(|&row| self.get(row)).chain(variables);
        let total = terms.copied().reduce(|all, it| {
            Row::from_fn(|lane| if all[lane] == 0 || it[lane] == 0 { all[lane] | it[lane] } else { MIXED })
        });
        let mut total = total.unwrap_or(Row::ZERO);
        sum.less.iter().for_each(|&row| total.assign(&Row([MIXED; W]), self.get(row).nonzero()));
        total
    }

    /// Gives an instruction's results the tags of what it has copied or added.
    #[inline(never)]
    fn carry<P: Program<W>>(
        &mut self,
        now: &Now<'_, P, W>,
        variables: Option<&Row<W>>,
        chose_first: Mask,
        lanes: &dyn Fn(u32) -> Mask,
    ) {
        let Meaning { role, inputs, results, pointers, .. } = now.meaning;
        let mut words = [None; 2];
        match (role, results.first()) {
            (Role::Select, Some(&(row, count))) => {
                for (word, to) in (0..count).zip(&mut words) {
                    let mut chosen = self.of(inputs.get(1), word);
                    chosen.assign(&self.of(inputs.first(), word), chose_first);
                    *to = Some((row + word, chosen));
                }
            }
            (Role::Shuffle, Some(&(row, _))) => {
                let from = self.of(inputs.first(), 0);
                let targets = &now.grid.effects.targets;
                words[0] = Some((row, Row::from_fn(|lane| *from.get(targets[lane] as usize).unwrap_or(&0))));
            }
            _ => {
                for (sum, to) in pointers.sums.iter().zip(&mut words) {
                    *to = Some((sum.to, self.add(sum, variables)));
                }
            }
        }
        for row in results.iter().flat_map(|&(row, count)| row..row + count) {
            let word = words.iter().flatten().find(|word| word.0 == row);
            self.set(row, word.map_or(&Row::ZERO, |word| &word.1), lanes(row));
        }
    }

    /// Keeps the tags of whole words that go to the thread's own memory.
    fn store(&mut self, access: &Access<W>, inputs: &[Input]) {
        for word in 0..access.size.div_ceil(4) {
            let tags = self.of(inputs.get(word as usize).filter(|_| access.size >= 4), 0);
            for (row, lanes) in local_rows(access) {
                let row = row + word as usize;
                if row >= self.locals.len() {
                    self.locals.resize(row + 1, Row::ZERO);
                }
                self.locals[row].assign(&tags, lanes);
            }
        }
    }
}

/// The rows of local memory at which an access begins, each with its lanes.
fn local_rows<const W: usize>(access: &Access<W>) -> impl Iterator<Item = (usize, Mask)> {
    let mut left = access.lanes & access.addresses.high.equal_to((window::LOCAL >> 32) as u32);
    let rows = Row::<W>::from_fn(|lane| access.addresses.low[lane] % LOCAL_BYTES / 4);
    std::iter::from_fn(move || {
        let row = rows[each(left).next()?];
        let lanes = left & rows.equal_to(row);
        left &= !lanes;
        Some((row as usize, lanes))
    })
}

/// What the tags name: a pointer, and the bytes that it may reach. Local ones are as thread 0 has them.
#[derive(Default)]
pub struct Objects {
    all: Vec<(u64, Range<u64>)>,
    tags: HashMap<(u64, Range<u64>), u32>,
}

/// The variable that holds `address`. Its start may also be meant as the end of the one before it.
fn variable(all: impl Iterator<Item = Range<u64>> + Clone, address: u64) -> Option<(u64, Range<u64>)> {
    let own = all.clone().find(|it| it.contains(&address))?;
    let before = all.into_iter().find(|it| it.end == address);
    Some((own.start, before.map_or(own.start, |it| it.start)..own.end))
}

fn buffer(memory: &DeviceMemory, address: u64) -> Option<(u64, Range<u64>)> {
    let own = memory.allocation_at(DeviceAddr(address))?;
    let before = memory.allocation_at(DeviceAddr(address - 1)).unwrap_or(own);
    Some((own.start.0, before.start.0..own.range().end))
}

impl Objects {
    pub fn get(&self, tag: u32, thread: u32) -> Option<(u64, Range<u64>)> {
        let (base, range) = self.all.get((tag as usize).checked_sub(1)?)?;
        let shift = if window::of(*base) == window::LOCAL { u64::from(thread * LOCAL_BYTES) } else { 0 };
        Some((base + shift, range.start + shift..range.end + shift))
    }

    /// Tags each lane's address with what `find` says that it points into.
    fn tag<const W: usize>(
        &mut self,
        into: &mut Row<W>,
        lanes: Mask,
        [low, high]: [&Row<W>; 2],
        find: impl Fn(u64) -> Option<(u64, Range<u64>)>,
    ) {
        let mut last = (0, 0);
        for lane in each(lanes) {
            let address = u64::from(high[lane]) << 32 | u64::from(low[lane]);
            if address != last.0 {
                let tag = find(address).map(|object| {
                    *self.tags.entry(object).or_insert_with_key(|object| {
                        self.all.push(object.clone());
                        self.all.len() as u32
                    })
                });
                last = (address, tag.unwrap_or(0));
            }
            into[lane] = last.1;
        }
    }

    /// Before an instruction: whether it adds something to the addresses of shared or local variables, which
    /// then have their tags in `found`.
    #[inline(always)]
    pub fn indexed<P: Program<W>, const W: usize>(
        &mut self,
        program: &P,
        (pc, registers): (Pc, &[Row<W>]),
        shared: &Variables<'_>,
        tags: &mut Tags<W>,
        found: &mut Row<W>,
    ) -> bool {
        let meanings = program.meanings();
        let pointers = &meanings.instructions[pc as usize].pointers;
        for (to, from) in tags.low_words.iter_mut().zip(&pointers.low_words) {
            *to = match *from {
                Input::Register(row, _) | Input::Mask(row) => registers[row as usize],
                Input::Constant(bits) => Row([bits as u32; W]),
            };
        }
        let mut is_found = false;
        for (low, &row) in tags.low_words.iter().zip(&pointers.high_words) {
            let Some(row) = row else { continue };
            let high = &registers[row as usize];
            let apertures = [window::SHARED_APERTURE, window::LOCAL_APERTURE];
            let lanes = apertures.iter().fold(0, |lanes, it| lanes | high.equal_to((it >> 32) as u32));
            let lanes = lanes & !tags.get(row).nonzero();
            if lanes == 0 {
                continue;
            }
            let frame = P::WAVE.map_or([0; 2], |wave| (wave.frame)(program, pc, registers));
            let arrays = meanings.arrays.get(&program.code().function_index(pc));
            let arrays = arrays.into_iter().flatten().map(|(base, bytes)| {
                let start = window::local(0, frame[*base].wrapping_add(bytes.start));
                start..start + bytes.len() as u64
            });
            if !std::mem::replace(&mut is_found, true) {
                *found = Row::ZERO;
            }
            self.tag(found, lanes, [low, high], |address| {
                variable(shared.named().chain(arrays.clone()), window::from_aperture(0, address))
            });
        }
        is_found
    }

    /// After an instruction: tags its results, given what `indexed` found and which lanes chose its first input.
    #[inline(always)]
    pub(super) fn follow<P: Program<W>, const W: usize>(
        &mut self,
        now: &Now<'_, P, W>,
        tags: &mut Tags<W>,
        variables: Option<&Row<W>>,
        chose_first: Mask,
    ) {
        let Meaning { role, inputs, results, pointers, .. } = now.meaning;
        let accesses = now.grid.effects.accesses.as_deref().unwrap_or_default();
        if pointers.scrambles {
            tags.registers.fill(Row::ZERO);
        }
        // A scalar register has one value for all lanes, though one lane loads it.
        let scalars = P::WAVE.map_or(0, |wave| (wave.vector_row)(&now.grid.program, now.at.pc));
        let lanes = |row: u32| if row < scalars { Row::<W>::ALL } else { now.lanes };
        let is_marked = |input: &Input| matches!(*input, Input::Register(row, words) if (row..row + words).any(|row| tags.is_marked(row)));
        let carries = match role {
            Role::Select | Role::Shuffle => inputs.iter().any(is_marked),
            _ => pointers.sums.iter().any(|sum| {
                variables.is_some() || sum.terms.iter().chain(&sum.less).any(|&row| tags.is_marked(row))
            }),
        };
        if carries {
            tags.carry(now, variables, chose_first, &lanes);
        }
        for &(first_row, count) in results.iter().filter(|_| !carries) {
            for row in first_row..first_row + count {
                if tags.is_marked(row) {
                    tags.set(row, &Row::ZERO, lanes(row));
                }
            }
        }
        if let Some(row) = pointers.locates {
            self.locate(now, tags, row, now.grid.program.meanings());
        }
        for (index, access) in accesses.iter().enumerate() {
            let (inputs, results) = now.meaning.share::<P, W>(index, accesses.len());
            if access.kind != AccessKind::Read {
                tags.store(access, if *role == Role::Store { inputs } else { &[] });
            } else if *role == Role::Load && access.size >= 4 {
                self.load(now, tags, access, results, &lanes);
            }
        }
    }

    /// Tags the address of something in the module. The compiler may have added a constant to it.
    fn locate<P: Program<W>, const W: usize>(
        &mut self,
        now: &Now<'_, P, W>,
        tags: &mut Tags<W>,
        row: u32,
        Meanings { variables, .. }: &Meanings,
    ) {
        let (mut found, words) = (Row::ZERO, [row, row + 1].map(|row| &now.registers[row as usize]));
        self.tag(&mut found, 1, words, |address| {
            let index = variables.binary_search_by_key(&address, |it| it.start).ok()?;
            variable(variables[index.saturating_sub(1)..=index].iter().cloned(), address)
        });
        tags.set(row + 1, &Row([found[0]; W]), Row::<W>::ALL);
    }

    fn load<P: Program<W>, const W: usize>(
        &mut self,
        now: &Now<'_, P, W>,
        tags: &mut Tags<W>,
        access: &Access<W>,
        results: &[(u32, u32)],
        written: &dyn Fn(u32) -> Mask,
    ) {
        let mut others = access.lanes;
        for (first_row, lanes) in local_rows(access) {
            others &= !lanes;
            for (&(row, _), from) in results.iter().zip(first_row..) {
                let from = tags.locals.get(from).copied().unwrap_or(Row::ZERO);
                tags.set(row, &from, lanes);
            }
        }
        if others == 0 {
            return;
        }
        let is_odd = access.addresses.low[first(others)] & 4 != 0;
        for &[(low, _), (high, _)] in results.get(usize::from(is_odd)..).unwrap_or_default().as_chunks().0 {
            let (mut found, words) = (Row::ZERO, [low, high].map(|row| &now.registers[row as usize]));
            let likely = Row::<W>::from_fn(|lane| HIGH_WORDS.contains(&words[1][lane]).into()).nonzero();
            let lanes = likely & if written(high) == now.lanes { others } else { written(high) };
            self.tag(&mut found, lanes, words, |address| buffer(&now.grid.global, address));
            tags.set(high, &found, lanes);
        }
    }
}
