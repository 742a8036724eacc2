//! What a formula adds for a wave: scalar registers, masks, and conditions on the wave's state.
//!
//! A scalar register has its value in every lane, so it is computed as any word, and stored in all lanes. A mask is a
//! bit for each lane in one or two scalar registers. Within a formula it is a word of all ones or 0 in each lane. Its
//! bits are gathered before the compiled code runs, and put back after it. So once a formula has set a register as one
//! of these, it cannot read it as the other.

use std::collections::BTreeMap;

use super::formula::{Formula, Node, Word};
use crate::{Mask, Row};

/// The most masks that a run reads and writes.
pub(super) const MAX_MASKS: usize = 16;

/// What a scalar register takes of a mask.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Share {
    Word(u32),
    /// Whether any bit is set.
    Any,
}

/// Some bits of a scalar register must be these when the run begins.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Condition {
    row: u32,
    field: u32,
    bits: u32,
}

#[derive(Default)]
pub(super) struct WaveState {
    /// How many 32-bit words a mask has, or 0 if this is no wave's formula.
    words: u32,
    /// The first rows of the masks that are read. That of the lanes that execute comes first.
    inputs: Vec<u32>,
    outputs: BTreeMap<u32, (Word, Share)>,
    conditions: Vec<Condition>,
}

/// What a wave's run does around its compiled code: it tests the conditions and gathers the masks before, and stores
/// masks afterward.
pub(super) struct Frame {
    words: u32,
    inputs: Vec<u32>,
    /// Rows, each with the place of its mask.
    outputs: Vec<(u32, usize, Share)>,
    conditions: Vec<Condition>,
}

impl Formula {
    /// Says that masks have so many words, and that [`Formula::set`] is for the lanes of the one at row `active`.
    pub fn for_wave(&mut self, active: u32, words: u32) {
        if self.wave.words == 0 {
            self.wave.words = words;
            self.wave.inputs.push(active);
        }
    }

    /// Whether the formula has set this row in any way.
    pub fn has_set(&self, row: u32) -> bool {
        self.rows.contains_key(&row) || self.has_set_mask(row)
    }

    pub fn has_set_mask(&self, row: u32) -> bool {
        self.wave.outputs.contains_key(&row)
    }

    /// Leaves the run to the interpreter unless these bits of a scalar register are as given when it begins.
    pub fn require(&mut self, row: u32, field: u32, bits: u32) {
        let condition = Condition { row, field, bits };
        if !self.wave.conditions.contains(&condition) {
            self.wave.conditions.push(condition);
        }
    }

    /// Like [`Formula::row`], for a row that may be a mask's.
    pub fn register(&mut self, row: u32) -> Option<Word> {
        if self.has_set_mask(row) { None } else { Some(self.row(row)) }
    }

    pub fn set_scalar(&mut self, row: u32, word: Word) {
        self.wave.outputs.remove(&row);
        self.store(row, word, true);
    }

    pub fn mask(&mut self, row: u32) -> Option<Word> {
        let mut words = 0..self.wave.words;
        if let Some(&(mask, _)) = self.wave.outputs.get(&row) {
            let is_whole =
                words.all(|word| self.wave.outputs.get(&(row + word)) == Some(&(mask, Share::Word(word))));
            return if is_whole { Some(mask) } else { None };
        }
        if words.any(|word| self.has_set(row + word)) {
            return None;
        }
        let slot = super::emit::place(&mut self.wave.inputs, row);
        Some(self.node(Node::Mask(slot)))
    }

    pub fn set_mask(&mut self, row: u32, mask: Word) {
        for word in 0..self.wave.words {
            self.wave.outputs.insert(row + word, (mask, Share::Word(word)));
        }
    }

    /// Sets a scalar register to 1 if the mask has any lane, and else to 0.
    pub fn set_to_any(&mut self, row: u32, mask: Word) {
        self.wave.outputs.insert(row, (mask, Share::Any));
    }

    /// Ends a wave's formula with the stores of its masks.
    pub(super) fn finish_wave(&mut self) -> Option<Frame> {
        let WaveState { words, inputs, outputs, conditions } = std::mem::take(&mut self.wave);
        let mut masks = Vec::new();
        let mut slot_of = |mask: Word| inputs.len() + super::emit::place(&mut masks, mask) as usize;
        let outputs = outputs.into_iter().map(|(row, (mask, share))| (row, slot_of(mask), share)).collect();
        for (slot, mask) in (inputs.len() as u32..).zip(masks) {
            self.nodes.push(Node::StoreMask(slot, mask));
        }
        if words == 0 { None } else { Some(Frame { words, inputs, outputs, conditions }) }
    }
}

impl Frame {
    /// Gathers the masks that the run reads, of which the first is the lanes that execute. Returns `None` if a
    /// condition fails, so that the run must be interpreted.
    #[inline(always)]
    pub fn enter<const W: usize>(&self, rows: &[Row<W>]) -> Option<[Mask; MAX_MASKS]> {
        if !self.conditions.iter().all(|it| rows[it.row as usize][0] & it.field == it.bits) {
            return None;
        }
        let mut masks = [0; MAX_MASKS];
        for (mask, &row) in masks.iter_mut().zip(&self.inputs) {
            let high = if self.words == 2 { rows[row as usize + 1][0] } else { 0 };
            *mask = Mask::from(high) << 32 | Mask::from(rows[row as usize][0]);
        }
        Some(masks)
    }

    #[inline(always)]
    pub fn leave<const W: usize>(&self, rows: &mut [Row<W>], masks: &[Mask; MAX_MASKS]) {
        for &(row, slot, share) in &self.outputs {
            let value = match share {
                Share::Word(word) => (masks[slot] >> (32 * word)) as u32,
                Share::Any => (masks[slot] != 0).into(),
            };
            if rows[row as usize][0] != value {
                rows[row as usize] = Row([value; W]);
            }
        }
    }
}
