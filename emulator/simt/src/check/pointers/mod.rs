//! Follows pointers through machine code, whose addresses do not show what they were computed from.
//!
//! The high word of a pointer has a tag, which names the buffer or the variable that it may point into. A pointer
//! gets one when it is loaded, or when an index is first added to a variable's address. Copies and sums keep it.

mod tags;

use std::ops::Range;

use rewarp_api::DeviceMemory;
use rewarp_schema::DeviceAddr;
use rustc_hash::FxHashMap;
pub use tags::Tags;

use super::executed::Executed;
use super::variables::SharedVariables;
use super::{Input, Meanings, Role};
use crate::library::HeapBlock;
use crate::window::{self, LOCAL_BYTES};
use crate::{Access, AccessKind, Mask, Pc, Program, Row, each, first};
use tags::written_lanes;

/// The high words that a buffer's address can have.
const HIGH_WORDS: Range<u32> = 0x100..0x1_0000;

/// A buffer or a variable, as a pointer to it sees it.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Object {
    /// The pointer.
    pub base: u64,
    /// The bytes that addresses computed from it may access.
    pub reach: Range<u64>,
}

impl Object {
    /// Whether it was found by an address inside a variable of a wave's module. The compiler has then added a constant,
    /// which may have led there from another variable.
    pub fn is_guess(&self, meanings: &Meanings) -> bool {
        !meanings.symbols.contains_key(&self.base) && meanings.variables.contains(&self.reach)
    }
}

/// The variable that holds `address`. Its start may also be meant as the end of the one before it.
fn variable_at(mut all: impl Iterator<Item = Range<u64>> + Clone, address: u64) -> Option<Object> {
    let own = all.clone().find(|it| it.contains(&address))?;
    let before = all.find(|it| it.end == address);
    Some(Object { base: own.start, reach: before.map_or(own.start, |it| it.start)..own.end })
}

/// The block from `malloc` that `pointer` is in, if that is in the heap at `heap`. Nothing is within reach of a block
/// that has been freed.
pub fn heap_block(memory: &DeviceMemory, heap: u64, pointer: u64) -> Option<Object> {
    if memory.allocation_at(DeviceAddr(pointer))?.start.0 != heap {
        return None;
    }
    let (base, block) = HeapBlock::around(memory, pointer)?;
    let bytes = match block {
        HeapBlock::InUse { bytes } => bytes,
        HeapBlock::Freed => 0,
    };
    Some(Object { base, reach: base..base + bytes })
}

fn buffer_at(memory: &DeviceMemory, address: u64) -> Option<Object> {
    let own = memory.allocation_at(DeviceAddr(address))?;
    let before = memory.allocation_at(DeviceAddr(address - 1)).unwrap_or(own);
    Some(Object { base: own.start.0, reach: memory.buffer_of(&before).start..memory.buffer_of(&own).end })
}

/// The objects that pointers' tags name. Tags count from 1. A local variable is kept at its address in thread 0.
#[derive(Default)]
pub struct Objects {
    all: Vec<Object>,
    tags: FxHashMap<Object, u32>,
    /// The bases of the variables that were found by an address that [may be displaced](super::Pointers::may_be_displaced).
    /// Each has the instruction that computed that address, or `None` once several have, since those may mean two variables.
    doubtful: FxHashMap<u64, Option<Pc>>,
}

impl Objects {
    #[inline(always)]
    pub fn has_doubtful(&self) -> bool {
        !self.doubtful.is_empty()
    }

    pub fn is_doubtful(&self, object: &Object) -> bool {
        self.doubtful.contains_key(&object.base)
    }

    pub fn is_ambiguous(&self, object: &Object) -> bool {
        self.doubtful.get(&object.base) == Some(&None)
    }

    /// What a tag names for a thread of the block.
    pub fn get(&self, tag: u32, thread: u32) -> Option<Object> {
        let Object { base, reach } = self.all.get((tag as usize).checked_sub(1)?)?;
        let shift = if window::of(*base) == window::LOCAL { u64::from(thread * LOCAL_BYTES) } else { 0 };
        Some(Object { base: base + shift, reach: reach.start + shift..reach.end + shift })
    }

    fn tag_of(&mut self, object: Option<Object>) -> u32 {
        let Some(object) = object else { return 0 };
        *self.tags.entry(object).or_insert_with_key(|object| {
            self.all.push(object.clone());
            self.all.len() as u32
        })
    }

    /// Tags each lane's address with what `find` says that it points into.
    fn tag_lanes<const W: usize>(
        &mut self,
        into: &mut Row<W>,
        lanes: Mask,
        [low, high]: [&Row<W>; 2],
        find: impl Fn(u64) -> Option<Object>,
    ) {
        let mut last_address = 0;
        let mut tag = 0;
        for lane in each(lanes) {
            let address = u64::from(high[lane]) << 32 | u64::from(low[lane]);
            if address != last_address {
                last_address = address;
                tag = self.tag_of(find(address));
            }
            into[lane] = tag;
        }
    }

    /// Returns whether the instruction at `pc` adds an index to the address of a shared or local variable. If so,
    /// `found` gets each lane's tag for that variable. This must be called before the instruction runs.
    #[inline(always)]
    pub fn find_indexed_variables<P: Program<W>, const W: usize>(
        &mut self,
        program: &P,
        pc: Pc,
        registers: &[Row<W>],
        shared: &SharedVariables<'_>,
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
            let in_aperture = |aperture: u64| high.equal_to((aperture >> 32) as u32);
            let untagged = !tags.get(row).nonzero();
            let lanes =
                (in_aperture(window::SHARED_APERTURE) | in_aperture(window::LOCAL_APERTURE)) & untagged;
            if lanes == 0 {
                continue;
            }
            if !is_found {
                *found = Row::ZERO;
                is_found = true;
            }
            let frame = P::WAVE.map_or([0; 2], |wave| (wave.frame)(program, pc, registers));
            let arrays = meanings.arrays.get(&program.code().function_index(pc));
            let arrays = arrays.into_iter().flatten().map(|(pointer, bytes)| {
                let start = window::local(0, frame[*pointer].wrapping_add(bytes.start));
                start..start + bytes.len() as u64
            });
            self.tag_lanes(found, lanes, [low, high], |address| {
                variable_at(shared.named().chain(arrays.clone()), window::from_aperture(0, address))
            });
        }
        is_found
    }

    /// After an instruction: tags its results, given the `variables` that it has indexed.
    #[inline(always)]
    pub fn follow<P: Program<W>, const W: usize>(
        &mut self,
        instruction: &Executed<'_, P, W>,
        tags: &mut Tags<W>,
        variables: Option<&Row<W>>,
        chose_first: Mask,
    ) {
        let meaning = instruction.meaning;
        tags.follow_registers(instruction, variables, chose_first);
        if let Some(row) = meaning.pointers.locates {
            self.tag_module_address(instruction, tags, row);
        }
        if let Some(row) = meaning.pointers.allocates {
            let words = [row, row + 1].map(|row| &instruction.registers[row as usize]);
            let mut found = Row::ZERO;
            self.tag_lanes(&mut found, instruction.lanes, words, |address| {
                heap_block(&instruction.grid.global, instruction.grid.program.meanings().heap, address)
            });
            tags.set(row + 1, &found, instruction.lanes);
        }
        let accesses = instruction.accesses();
        for (index, access) in accesses.iter().enumerate() {
            let data = meaning.data_of::<P, W>(index, accesses.len());
            if access.kind != AccessKind::Read {
                tags.store_local(access, if meaning.role == Role::Store { data.inputs } else { &[] });
            } else if meaning.role == Role::Load && access.size >= 4 {
                tags.load_local(access, data.results);
                self.tag_loaded_pointers(instruction, tags, access, data.results);
            }
        }
    }

    /// Tags the address in the two rows from `row` with the module's variable that begins there. An address inside a
    /// variable has had a constant added by the compiler, so that variable is only a [guess](Object::is_guess). In
    /// optimised code the guess is too poor, and such an address gets no tag.
    fn tag_module_address<P: Program<W>, const W: usize>(
        &mut self,
        instruction: &Executed<'_, P, W>,
        tags: &mut Tags<W>,
        row: u32,
    ) {
        let variables = &instruction.grid.program.meanings().variables;
        let word = |row: u32| u64::from(instruction.registers[row as usize][0]);
        let address = word(row + 1) << 32 | word(row);
        let object = match variables.binary_search_by_key(&address, |it| it.start) {
            Ok(index) => variable_at(variables[index.saturating_sub(1)..=index].iter().cloned(), address),
            Err(_) if instruction.meaning.pointers.may_be_displaced => None,
            Err(next) => {
                let holding = variables[..next].last().filter(|it| it.contains(&address));
                holding.map(|it| Object { base: address, reach: it.clone() })
            }
        };
        if instruction.meaning.pointers.may_be_displaced && object.is_some() {
            let own = Some(instruction.at.pc);
            let first = self.doubtful.entry(address).or_insert(own);
            if *first != own {
                *first = None;
            }
        }
        tags.set(row + 1, &Row([self.tag_of(object); W]), Row::<W>::ALL);
    }

    /// Tags each loaded pair of words that points into a buffer. Only aligned pairs count. Loads from local memory are
    /// left out, since that keeps its tags.
    fn tag_loaded_pointers<P: Program<W>, const W: usize>(
        &mut self,
        instruction: &Executed<'_, P, W>,
        tags: &mut Tags<W>,
        access: &Access<W>,
        results: &[(u32, u32)],
    ) {
        let loading = access.lanes & !access.addresses.in_window_of(window::LOCAL);
        if loading == 0 {
            return;
        }
        let begins_inside_pair = access.addresses.low[first(loading)] & 4 != 0;
        let (pairs, _) = results.get(usize::from(begins_inside_pair)..).unwrap_or_default().as_chunks();
        for &[(low_row, _), (high_row, _)] in pairs {
            let low = &instruction.registers[low_row as usize];
            let high = &instruction.registers[high_row as usize];
            let written = written_lanes(instruction, high_row);
            let candidates = if written == instruction.lanes { loading } else { written };
            let lanes =
                candidates & Row::<W>::from_fn(|lane| HIGH_WORDS.contains(&high[lane]).into()).nonzero();
            let mut found = Row::ZERO;
            self.tag_lanes(&mut found, lanes, [low, high], |address| {
                let memory = &instruction.grid.global;
                let heap = instruction.grid.program.meanings().heap;
                heap_block(memory, heap, address).or_else(|| buffer_at(memory, address))
            });
            tags.set(high_row, &found, lanes);
        }
    }
}
