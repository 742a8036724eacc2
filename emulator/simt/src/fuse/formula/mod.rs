//! A [`Formula`]: what a region of instructions does, as a graph of operations on 32-bit words.
//!
//! An instruction set builds it, one instruction after another, through the methods here and in this folder. Nothing
//! that an instruction assigns or stores takes effect until the whole instruction has been described.

mod floats;
mod fold;
mod integers;
mod masks;
mod memory;
mod node;
mod ramps;

use std::collections::BTreeMap;
use std::mem::offset_of;

pub use memory::{Address, Space};
pub(super) use memory::{Destination, Load, Store};
pub(super) use node::{Interpreted, Node};
pub use node::{Operation, TRUE, Wide, Word};
use rustc_hash::FxHashMap;

use super::Mode;
use super::run::Environment;
use crate::{Coordinate, Flow, Pc};

/// What a formula is made for.
#[derive(Clone, Copy)]
pub(super) struct Setting {
    pub mode: Mode,
    /// How many lanes a warp has.
    pub width: u32,
    /// The rows below this are a wave's scalar registers.
    pub scalar_rows: u32,
    /// All lanes of the warp are on the region's path.
    pub is_full: bool,
    /// The warp has just started, so a row that is not assigned is 0.
    pub is_entry: bool,
    pub allows_unaligned: bool,
    pub may_interpret: bool,
}

/// What a row was last set to.
#[derive(Clone, Copy)]
pub(super) struct Assigned {
    /// Its value in all lanes.
    pub word: Word,
    /// The lanes that were set, their value, and that of the others.
    lanes: Word,
    new: Word,
    old: Word,
}

/// Where an instruction sends its lanes, if not to the next.
#[derive(Clone, Copy)]
pub(super) enum Control {
    /// If there is `unless`, the lanes jump exactly if that mask is empty.
    Jump {
        target: Pc,
        lanes: Word,
        unless: Option<Word>,
    },
    End(Flow),
}

/// What the instruction that is being described has done so far.
#[derive(Clone, Default)]
pub(super) struct Pending {
    rows: Vec<(u32, Assigned)>,
    stores: Vec<Store>,
    checks: Vec<Word>,
    argument_bytes: u32,
    pub control: Option<Control>,
}

/// Its nodes are in the order in which they were made, and equal nodes are stored once.
#[derive(Clone)]
pub struct Formula {
    pub(super) setting: Setting,
    pub(super) nodes: Vec<Node>,
    known: FxHashMap<Node, Word>,
    /// For each node, whether it is known to be a mask.
    masks: Vec<bool>,
    /// The masks that [`Formula::spread`] has found, and the numbers that [`Formula::with_nan`] was given.
    spreads: FxHashMap<Wide, Option<Word>>,
    unsettled: FxHashMap<Word, Word>,
    pub(super) rows: BTreeMap<u32, Assigned>,
    /// The rows whose value at the start is known.
    assumed: FxHashMap<u32, Word>,
    pub(super) stores: Vec<Store>,
    /// The guards and the loads that must be checked even if no value needs them.
    pub(super) checks: Vec<Word>,
    /// For each guard and load, the instructions that have asked for it.
    pub(super) origins: FxHashMap<Word, Vec<Pc>>,
    pub(super) argument_bytes: u32,
    /// How many instructions it leaves to the interpreter.
    pub(super) interpreted: usize,
    pub(super) pending: Pending,
    pc: Pc,
    /// Whether the present instruction may be described by guesses that guards check.
    may_guess: bool,
    /// The masks of the lanes that are on the path, and of those that execute the present instruction.
    pub(super) path: Word,
    active: Word,
    /// A mask that has no lanes but those of the path.
    within_path: Option<Word>,
}

impl Formula {
    pub(super) fn new(setting: Setting) -> Formula {
        let mut formula = Formula {
            setting,
            nodes: Vec::new(),
            known: FxHashMap::default(),
            masks: Vec::new(),
            spreads: FxHashMap::default(),
            unsettled: FxHashMap::default(),
            rows: BTreeMap::new(),
            assumed: FxHashMap::default(),
            stores: Vec::new(),
            checks: Vec::new(),
            origins: FxHashMap::default(),
            argument_bytes: 0,
            interpreted: 0,
            pending: Pending::default(),
            pc: 0,
            may_guess: false,
            path: Word(0),
            active: Word(0),
            within_path: None,
        };
        formula.path = formula.constant(TRUE);
        if !setting.is_full {
            let bits = [0, 4].map(|byte| formula.node(Node::Given(offset_of!(Environment, lanes) + byte)));
            formula.path = formula.spread(bits);
        }
        formula
    }

    /// Starts to describe an instruction, and forgets one that was not accepted.
    pub(super) fn begin(&mut self, pc: Pc, may_guess: bool) {
        self.pending = Pending::default();
        self.pc = pc;
        self.may_guess = may_guess;
        self.active = self.path;
    }

    pub(super) fn accept(&mut self) {
        let Pending { rows, stores, checks, argument_bytes, .. } = std::mem::take(&mut self.pending);
        self.rows.extend(rows);
        self.stores.extend(stores);
        self.checks.extend(checks);
        self.argument_bytes = self.argument_bytes.max(argument_bytes);
    }

    pub(super) fn node(&mut self, node: Node) -> Word {
        let word = self.known.get(&node).copied().unwrap_or(Word(self.nodes.len()));
        if matches!(node, Node::AtMost(_) | Node::Locate(_)) {
            self.origins.entry(word).or_default().push(self.pc);
        }
        if word.0 == self.nodes.len() {
            self.masks.push(matches!(node, Node::Constant(0 | TRUE) | Node::Spread(_)));
            self.known.insert(node.clone(), word);
            self.nodes.push(node);
        }
        word
    }

    pub fn constant(&mut self, bits: u32) -> Word {
        self.node(Node::Constant(bits))
    }

    pub fn wide_constant(&mut self, bits: u64) -> Wide {
        [bits as u32, (bits >> 32) as u32].map(|word| self.constant(word))
    }

    pub fn as_constant(&self, word: Word) -> Option<u32> {
        if let Node::Constant(bits) = self.nodes[word.0] { Some(bits) } else { None }
    }

    pub(super) fn is_scalar(&self, word: Word) -> bool {
        self.nodes[word.0].is_scalar()
    }

    /// What a row holds before the region.
    pub(super) fn initial(&mut self, row: u32) -> Word {
        match self.assumed.get(&row) {
            Some(&word) => word,
            None if row < self.setting.scalar_rows => self.node(Node::ScalarRow(row)),
            None => self.node(Node::Row(row)),
        }
    }

    /// Says what a row is known to hold before the region.
    pub(super) fn assume(&mut self, row: u32, bits: u32) {
        let word = self.constant(bits);
        self.assumed.insert(row, word);
    }

    /// A row's value in all lanes.
    pub(super) fn whole_row(&mut self, row: u32) -> Word {
        match self.rows.get(&row) {
            Some(assigned) => assigned.word,
            None if self.setting.is_entry => self.constant(0),
            None => self.initial(row),
        }
    }

    /// A row's value in the lanes that execute. In the others it is arbitrary.
    pub fn row(&mut self, row: u32) -> Word {
        match self.rows.get(&row) {
            Some(assigned) if assigned.lanes == self.active || assigned.lanes == self.path => assigned.new,
            _ => self.whole_row(row),
        }
    }

    /// Assigns a row in the lanes that execute, or a wave's scalar register whichever lanes do.
    pub fn set(&mut self, row: u32, new: Word) {
        let lanes = if row < self.setting.scalar_rows { self.path } else { self.active };
        let old = match self.rows.get(&row) {
            Some(assigned) if assigned.lanes == lanes => assigned.old,
            _ => self.whole_row(row),
        };
        let word = self.select(lanes, new, old);
        self.pending.rows.push((row, Assigned { word, lanes, new, old }));
    }

    /// Leaves the present instruction to those of its lanes that are in `mask`.
    pub fn narrow_to(&mut self, mask: Word) {
        let is_within = self.active == self.path && self.within_path == Some(mask);
        self.active = if is_within { mask } else { self.apply(Operation::And, self.active, mask) };
    }

    /// Whether somebody wants to see more of an instruction than the registers that it sets.
    pub fn is_observed(&self) -> bool {
        self.setting.mode == Mode::Observed
    }

    /// Whether every lane of the warp is sure to execute the present instruction.
    pub fn has_all_lanes(&self) -> bool {
        self.as_constant(self.active) == Some(TRUE)
    }

    /// Sends the executing lanes to `target`.
    pub fn jump(&mut self, target: Pc) {
        self.pending.control = Some(Control::Jump { target, lanes: self.active, unless: None });
    }

    /// Like [`Formula::jump`], for a jump that is taken exactly if `mask` has no lanes.
    pub fn jump_unless(&mut self, target: Pc, mask: Word) {
        self.pending.control = Some(Control::Jump { target, lanes: self.active, unless: Some(mask) });
    }

    /// Leaves the next instructions to the lanes of `path`, among which are all those of `within`.
    pub(super) fn set_path(&mut self, path: Word, within: Option<Word>) {
        self.path = path;
        self.within_path = within;
    }

    /// Whether the present instruction does more than compute, by accessing memory or needing the interpreter.
    pub(super) fn is_costly(&self) -> bool {
        let Pending { rows, stores, checks, .. } = &self.pending;
        let is_load = |check: &Word| matches!(self.nodes[check.0], Node::Locate(_));
        let is_interpreted = |(_, it): &(u32, Assigned)| matches!(self.nodes[it.new.0], Node::Result(..));
        !stores.is_empty() || checks.iter().any(is_load) || rows.iter().any(is_interpreted)
    }

    /// Ends the region with an instruction that only tells the schedule this, for all lanes of the path.
    pub fn end(&mut self, flow: Flow) -> Option<()> {
        if self.active != self.path {
            return None;
        }
        self.pending.control = Some(Control::End(flow));
        Some(())
    }

    /// Has the interpreter execute the present instruction, which reads only `inputs`, sets all of `results` in the
    /// executing lanes, and does nothing else. It cannot be a wave's.
    pub fn interpret(&mut self, inputs: Vec<(u32, Word)>, results: Vec<u32>) -> Option<()> {
        if !self.setting.may_interpret {
            return None;
        }
        self.interpreted += 1;
        let lanes = self.active_bits();
        let call = Interpreted { pc: self.pc, inputs, results: results.clone(), lanes };
        let call = self.node(Node::Interpret(call));
        for (row, index) in results.into_iter().zip(0..) {
            let result = self.node(Node::Result(call, index));
            self.set(row, result);
        }
        Some(())
    }

    /// How many bytes the kernel's arguments have.
    pub fn argument_bytes(&mut self) -> Word {
        self.node(Node::Given(offset_of!(Environment, argument_bytes)))
    }

    pub fn coordinate(&mut self, coordinate: Coordinate) -> Word {
        let (offset, axis) = match coordinate {
            Coordinate::Thread(axis) => return self.thread(axis),
            Coordinate::Block(axis) => (offset_of!(Environment, block), axis),
            Coordinate::BlockSize(axis) => (offset_of!(Environment, block_size), axis),
            Coordinate::GridSize(axis) => (offset_of!(Environment, grid_size), axis),
        };
        self.node(Node::Given(offset + 4 * usize::from(axis)))
    }
}
