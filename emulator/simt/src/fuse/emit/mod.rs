//! Turns a region's formula into AVX2 code, stage by stage.
//!
//! The code is a System V function of an `Environment`, the frame's rows, *scratch* rows and the region's constants.
//! It returns 0, or one more than the index of the `Exit` at which it gave up. A value that does not stay in a
//! register has a *home* in the scratch rows. `rax`, `rcx` and `rdx` are free for any use, but in a loop `rcx` is the
//! first of the present eight lanes, and `rdx` collects a ballot.

mod loads;
mod pool;
mod scalar;
mod vector;

use std::mem::offset_of;
use std::ops::Range;

use iced_x86::IcedError;
use iced_x86::code_asm::*;
use memmap2::MmapMut;
use pool::Pool;
use rustc_hash::FxHashMap;

use super::formula::{Destination, Node};
use super::outline::{Outline, Step};
use super::run::{Environment, Exit, Place, Region};
use super::services::{Service, StoreSite, Targets};
use super::stages::{Stages, bare};
use super::{Space, Word};
use crate::Pc;

const ENVIRONMENT: AsmRegister64 = rdi;
const REGISTERS: AsmRegister64 = rsi;
const SCRATCH: AsmRegister64 = r8;
const CONSTANTS: AsmRegister64 = r9;
const LANE: AsmRegister64 = rcx;

/// These keep every displacement within 31 bits.
const MAX_ROW: u32 = 1 << 22;
const MAX_SCRATCH_ROWS: u32 = 1 << 12;

/// Why a region is not compiled.
pub(super) struct Refusal(pub String);

impl<E: std::error::Error> From<E> for Refusal {
    fn from(error: E) -> Refusal {
        Refusal(error.to_string())
    }
}

type Emitted<T = ()> = Result<T, Refusal>;

/// Code that is seldom run, and so comes after the rest.
enum Aside {
    GiveUp {
        from: CodeLabel,
        exit: u32,
    },
    /// Asks a service for a pointer, and goes `back` if it has one.
    Ask {
        from: CodeLabel,
        service: u32,
        back: CodeLabel,
        failure: CodeLabel,
    },
}

struct Emitter<'a> {
    a: CodeAssembler,
    outline: &'a Outline,
    stages: &'a Stages,
    width: u32,
    row_bytes: u32,
    scalars: Pool,
    /// Where values lie in the scratch rows, in bytes.
    homes: FxHashMap<Word, u32>,
    scratch_rows: u32,
    /// What is left of the scratch row that small values are put in.
    spare: Range<u32>,
    rows: u32,
    constants: Vec<u32>,
    services: Vec<Service>,
    exits: Vec<Exit>,
    asides: Vec<Aside>,
    /// The routine that calls the service whose index is in `eax`.
    serve: CodeLabel,
}

/// Compiles a region for rows that have room for `row_lanes`.
pub(super) fn region(outline: Outline, row_lanes: u32) -> Emitted<Region> {
    let stages = Stages::new(&outline);
    let setting = outline.formula.setting;
    let results = outline.results.iter().map(|&(row, word)| (row, bare(&stages.nodes, word)));
    let (scalar_results, vector_results): (Vec<_>, Vec<_>) =
        results.partition(|it| it.0 < setting.scalar_rows);
    let mut a = CodeAssembler::new(64)?;
    let mut emitter = Emitter {
        serve: a.create_label(),
        a,
        outline: &outline,
        stages: &stages,
        width: setting.width,
        row_bytes: 4 * row_lanes,
        scalars: scalar::pool(&stages, &scalar_results),
        homes: FxHashMap::default(),
        scratch_rows: 0,
        spare: 0..0,
        rows: 0,
        constants: Vec::new(),
        services: Vec::new(),
        exits: Vec::new(),
        asides: Vec::new(),
    };
    let mut writes = Vec::new();
    for (row, word) in vector_results {
        writes.push((Place::Register(emitter.register(row)?), word));
    }
    let targets = emitter.plan_stores(&mut writes);
    for stage in 0..=stages.last {
        emitter.scalar_stage(stage)?;
        emitter.vector_stage(stage, if stage == stages.last { &writes } else { &[] })?;
    }
    emitter.scalar_stage(stages.last + 1)?;
    emitter.set_scalar_rows(&scalar_results)?;
    let stores = emitter.store_sites(targets)?;
    let taken = outline.taken.map(|word| emitter.place(word)).transpose()?;
    let skipped = outline.skipped.map(|word| emitter.place(word)).transpose()?;
    let code = emitter.finish()?;
    if emitter.scratch_rows > MAX_SCRATCH_ROWS || outline.formula.argument_bytes > MAX_ROW {
        return Err(Refusal("it is too large".into()));
    }
    let mut memory = MmapMut::map_anon(code.len())?;
    memory.copy_from_slice(&code);

    let is_used = |test: fn(&Node) -> bool| stages.nodes.iter().any(test);
    let is_private = |space| matches!(space, Space::Shared | Space::Generic);
    let loads_private =
        stages.nodes.iter().any(|it| matches!(it, Node::Locate(load) if is_private(load.space)));
    Ok(Region {
        code: memory.make_exec()?,
        variant: outline.variant,
        version: 0,
        record: Default::default(),
        steps: outline.steps.len() as u64,
        pcs: consecutive(&outline.steps),
        last_pc: outline.steps.last().map_or(0, |step| step.pc),
        flow: outline.flow,
        taken,
        skipped,
        looping: outline.looping,
        has_jumps: outline.has_jumps,
        highest_rank: outline.highest_rank,
        rows: emitter.rows as usize,
        frame_rows: outline.register_rows as usize,
        scratch_rows: emitter.scratch_rows as usize,
        argument_bytes: outline.formula.argument_bytes as usize,
        needs_coordinates: is_used(|it| match it {
            Node::Given(offset) => *offset >= offset_of!(Environment, block),
            _ => matches!(it, Node::FirstThread(_) | Node::Thread(_)),
        }),
        uses_block_memory: loads_private
            || is_used(|it| matches!(it, Node::Near { .. }))
            || stores.iter().any(|it| is_private(it.space)),
        constants: emitter.constants,
        services: emitter.services,
        exits: emitter.exits,
        stores,
    })
}

fn consecutive(steps: &[Step]) -> Vec<Range<Pc>> {
    steps.chunk_by(|a, b| a.pc + 1 == b.pc).map(|run| run[0].pc..run[0].pc + run.len() as Pc).collect()
}

/// A field of the `Environment`.
fn field(offset: usize) -> AsmMemoryOperand {
    ENVIRONMENT + offset as i32
}

impl Emitter<'_> {
    fn node(&self, word: Word) -> &Node {
        &self.stages.nodes[word.0]
    }

    fn mark(&mut self, mut label: CodeLabel) -> Result<(), IcedError> {
        self.a.set_label(&mut label)?;
        self.a.zero_bytes()
    }

    /// Notes that the code reaches a register's row.
    fn register(&mut self, row: u32) -> Emitted<u32> {
        if row >= MAX_ROW {
            return Err(Refusal("it has too many registers".into()));
        }
        self.rows = self.rows.max(row + 1);
        Ok(row)
    }

    /// Returns the index of the first of `count` new scratch rows.
    fn new_rows(&mut self, count: u32) -> u32 {
        self.scratch_rows += count;
        self.scratch_rows - count
    }

    /// Returns the offset of 8 or 32 new bytes among the scratch rows.
    fn new_bytes(&mut self, count: u32) -> u32 {
        self.spare.start = self.spare.start.next_multiple_of(count);
        if self.spare.is_empty() {
            let start = self.new_rows(1) * self.row_bytes;
            self.spare = start..start + self.row_bytes;
        }
        self.spare.start += count;
        self.spare.start - count
    }

    fn home(&self, word: Word) -> Emitted<u32> {
        self.homes.get(&word).copied().ok_or_else(|| Refusal(format!("{:?} has no home", self.node(word))))
    }

    /// Where a value lies that has been put in memory.
    fn place(&mut self, word: Word) -> Emitted<Place> {
        let word = bare(&self.stages.nodes, word);
        Ok(match *self.node(word) {
            Node::Constant(bits) => Place::Constant(bits),
            Node::Row(row) => Place::Register(self.register(row)?),
            Node::Result(call, index) => Place::Scratch(self.home(call)? / self.row_bytes + index),
            ref node if node.is_scalar() => Place::Scalar(self.home(word)?),
            _ => Place::Scratch(self.home(word)? / self.row_bytes),
        })
    }

    /// The address of a vector's first lane.
    fn row_at(&self, place: Place) -> Emitted<AsmMemoryOperand> {
        match place {
            Place::Register(row) => Ok(REGISTERS + row * self.row_bytes),
            Place::Scratch(row) => Ok(SCRATCH + row * self.row_bytes),
            _ => Err(Refusal("a scalar is taken for a row".into())),
        }
    }

    /// The address of these words among the constants.
    fn constants(&mut self, words: &[u32]) -> AsmMemoryOperand {
        let found = self.constants.windows(words.len()).position(|it| it == words);
        let start = found.unwrap_or(self.constants.len());
        if found.is_none() {
            self.constants.extend(words);
        }
        CONSTANTS + 4 * start as u32
    }

    /// A label at which the region gives up, because of this guard or load.
    fn exit_for(&mut self, word: Word) -> CodeLabel {
        let origins = self.outline.formula.origins.get(&word).map_or(&[][..], Vec::as_slice);
        let steps = &self.outline.steps;
        let first = steps.iter().position(|step| origins.contains(&step.pc)).unwrap_or(0);
        let culprits = steps.iter().filter(|step| origins.contains(&step.pc)).copied().collect();
        let from = self.a.create_label();
        self.exits.push(Exit { culprits, steps: first as u64 + 1 });
        self.asides.push(Aside::GiveUp { from, exit: self.exits.len() as u32 });
        from
    }

    /// Gives each store rows for its words and its addresses, and adds those to the `writes` of the last loop. Returns
    /// each store's first row.
    fn plan_stores(&mut self, writes: &mut Vec<(Place, Word)>) -> Vec<u32> {
        let mut firsts = Vec::new();
        for store in &self.outline.formula.stores {
            let addresses = if let Destination::Listed(words) = &store.to { &words[..] } else { &[] };
            firsts.push(self.scratch_rows);
            for &word in store.words.iter().chain(addresses) {
                writes.push((Place::Scratch(self.new_rows(1)), bare(&self.stages.nodes, word)));
            }
        }
        firsts
    }

    fn store_sites(&mut self, first_rows: Vec<u32>) -> Emitted<Vec<StoreSite>> {
        let mut sites = Vec::new();
        for (store, first) in self.outline.formula.stores.iter().zip(first_rows) {
            let words = first as usize..first as usize + store.words.len();
            let to = match store.to {
                Destination::Consecutive(start) => Targets::Consecutive(self.place(start)?),
                Destination::Listed(_) => Targets::Listed(words.end),
            };
            let lanes = self.place(store.lanes)?;
            let alignment = self.outline.formula.alignment(store.size);
            sites.push(StoreSite {
                pc: store.pc,
                space: store.space,
                size: store.size,
                alignment,
                to,
                words,
                lanes,
            });
        }
        Ok(sites)
    }

    /// Adds the function's end, the asides and its beginning, and assembles it all.
    fn finish(&mut self) -> Emitted<Vec<u8>> {
        let saved = scalar::to_be_saved(&self.scalars);
        let end = self.a.create_label();
        self.a.xor(eax, eax)?;
        self.mark(end)?;
        for &register in saved.iter().rev() {
            self.a.pop(register)?;
        }
        self.a.vzeroupper()?;
        self.a.ret()?;
        for aside in std::mem::take(&mut self.asides) {
            match aside {
                Aside::GiveUp { from, exit } => {
                    self.mark(from)?;
                    self.a.mov(eax, exit)?;
                    self.a.jmp(end)?;
                }
                Aside::Ask { from, service, back, failure } => {
                    self.mark(from)?;
                    self.a.mov(eax, service)?;
                    self.a.call(self.serve)?;
                    self.a.test(rax, rax)?;
                    self.a.jnz(back)?;
                    self.a.jmp(failure)?;
                }
            }
        }
        self.service_routine(saved.len())?;
        let mut beginning = CodeAssembler::new(64)?;
        for &register in &saved {
            beginning.push(register)?;
        }
        beginning.mov(SCRATCH, rdx)?;
        beginning.mov(CONSTANTS, rcx)?;
        Ok([beginning.assemble(0)?, self.a.assemble(0)?].concat())
    }

    /// It keeps all general registers but the three free ones. The function has pushed `pushed` registers.
    fn service_routine(&mut self, pushed: usize) -> Emitted {
        let kept = [ENVIRONMENT, REGISTERS, SCRATCH, CONSTANTS, r10, r11];
        let padding = 8 * (pushed % 2) as i32;
        self.mark(self.serve)?;
        for register in kept {
            self.a.push(register)?;
        }
        self.a.sub(rsp, padding)?;
        self.a.mov(esi, eax)?;
        self.a.mov(rax, qword_ptr(field(offset_of!(Environment, serve))))?;
        self.a.mov(rdi, qword_ptr(field(offset_of!(Environment, call))))?;
        self.a.vzeroupper()?;
        self.a.call(rax)?;
        self.a.add(rsp, padding)?;
        for register in kept.into_iter().rev() {
            self.a.pop(register)?;
        }
        Ok(self.a.ret()?)
    }
}
