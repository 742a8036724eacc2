//! Loads and stores in a formula.
//!
//! A load first *locates* its bytes: it gets a pointer to those of all lanes, one lane after another. Usually that is
//! memory itself, and otherwise a copy that `services.rs` has gathered. A store only keeps its address and its words,
//! and is made after the region. So a load cannot follow a store that may be to the same memory.

use std::mem::offset_of;

use iced_x86::Code;

use super::Operation::*;
use super::{Formula, Node, Wide, Word};
use crate::fuse::Mode;
use crate::fuse::run::Environment;
use crate::{Pc, window};

/// The memory that an instruction says it accesses. Compiled code gives up if the address lies elsewhere.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Space {
    /// Global memory, or for a load the kernel's arguments too.
    Global,
    /// The low word of an address counts from the start of the block's shared memory.
    Shared,
    /// Either of these.
    Generic,
    /// The kernel's arguments, where the formula itself shows that.
    Arguments,
}

#[derive(Clone, Copy)]
pub struct Address {
    pub space: Space,
    pub base: Wide,
    pub offset: i32,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(in crate::fuse) struct Load {
    pub space: Space,
    /// The bytes of each lane.
    pub size: u32,
    pub base: Wide,
    /// How much is added to the low word of `base` from lane to lane, if that word is a scalar.
    pub stride: Option<u32>,
    pub offset: i32,
    /// The first lane's base, in 64 bits. Each lane's bytes follow the last one's unless `is_irregular` is not 0.
    pub start: Word,
    pub is_irregular: Word,
    /// The executing lanes, as a bit for each.
    pub lanes: Word,
}

#[derive(Clone, Copy)]
pub(in crate::fuse) enum Destination {
    /// From this 64-bit scalar on, each lane's bytes follow the last one's.
    Consecutive(Word),
    Listed(Wide),
}

#[derive(Clone)]
pub(in crate::fuse) struct Store {
    pub pc: Pc,
    pub space: Space,
    pub size: u32,
    pub to: Destination,
    pub words: Vec<Word>,
    pub lanes: Word,
}

/// Keeps the sum of a place in shared memory and an offset far from overflow.
const MAX_NEAR_OFFSET: i32 = 1 << 20;

impl Formula {
    /// What an address must be a multiple of.
    pub(in crate::fuse) fn alignment(&self, size: u32) -> u32 {
        if self.setting.allows_unaligned { size.min(4) } else { size }
    }

    /// Reads `size` bytes in each executing lane, as words. Fewer than four bytes are extended with zeros.
    pub fn load(&mut self, mut address: Address, size: u32) -> Option<Vec<Word>> {
        if address.space == Space::Shared {
            address.base[1] = self.constant((window::SHARED >> 32) as u32);
        } else if self.as_constant(address.base[1]) == Some((window::ARGUMENTS >> 32) as u32) {
            address.space = Space::Arguments;
            if let Some(low) = self.as_constant(address.base[0]) {
                return self.arguments(low.checked_add_signed(address.offset)?, size);
            }
        }
        let may_alias = |store: &Store| store.space == address.space || store.space == Space::Generic;
        let follows_store = match address.space {
            Space::Arguments => false,
            Space::Generic => !self.stores.is_empty(),
            _ => self.stores.iter().any(may_alias),
        };
        let is_uniform = address.base.iter().all(|&word| self.is_scalar(word));
        if self.is_observed() || follows_store || !size.is_power_of_two() || size > 16 && !is_uniform {
            return None;
        }
        if let Some(word) = self.load_near(address, size) {
            return Some(vec![word]);
        }
        let pointer = self.locate(address, size);
        if is_uniform {
            let fetch = |byte| Node::Fetch { pointer, byte, size: size.min(4) };
            return Some((0..size).step_by(4).map(|byte| self.node(fetch(byte))).collect());
        }
        let pieces =
            (0..size.div_ceil(4)).map(|part| self.node(Node::Piece { pointer, size, part })).collect();
        Some(self.transpose(pieces))
    }

    fn arguments(&mut self, start: u32, size: u32) -> Option<Vec<Word>> {
        if !start.is_multiple_of(self.alignment(size)) {
            return None;
        }
        let end = start.checked_add(size)?;
        self.pending.argument_bytes = self.pending.argument_bytes.max(end);
        Some(
            (start..end)
                .step_by(4)
                .map(|byte| self.node(Node::Argument { byte, size: size.min(4) }))
                .collect(),
        )
    }

    /// Turns pieces of memory into a vector for each word of a lane. A piece of a load of 8 or 16 bytes has 16 bytes
    /// from the lower four of eight lanes, and the same 16 from the upper four.
    fn transpose(&mut self, pieces: Vec<Word>) -> Vec<Word> {
        match pieces[..] {
            [a, b] => self.separate([a, b]).into(),
            [a, b, c, d] => {
                let [[even_ab, odd_ab], [even_cd, odd_cd]] = [[a, b], [c, d]].map(|pair| self.separate(pair));
                let [x, z] = self.separate([even_ab, even_cd]);
                let [y, w] = self.separate([odd_ab, odd_cd]);
                vec![x, y, z, w]
            }
            _ => pieces,
        }
    }

    fn locate(&mut self, Address { space, base: [low, high], offset }: Address, size: u32) -> Word {
        let span = size * (self.setting.width - 1);
        let line = self.line(low).filter(|line| self.is_scalar(high) && [0, size].contains(&line.stride));
        let (base, first, mut is_irregular) = match line {
            Some(line) => ([line.base, high], [line.base, high], self.constant(0)),
            None => {
                let first = [low, high].map(|word| self.first(word));
                ([low, high], first, self.strays([low, high], size))
            }
        };
        // Where the offset is added in 64 bits, the low words must not overflow before that.
        if space != Space::Shared && offset != 0 && line.is_none_or(|line| line.stride != 0) {
            let overflows = self.apply_constant(Greater, first[0], u32::MAX - span);
            is_irregular = self.apply(Or, is_irregular, overflows);
        }
        let stride = line.map(|line| line.stride);
        let start = self.join(first);
        let lanes = self.active_bits();
        let pointer =
            self.node(Node::Locate(Load { space, size, base, stride, offset, start, is_irregular, lanes }));
        self.pending.checks.push(pointer);
        pointer
    }

    fn first(&mut self, word: Word) -> Word {
        match self.line(word) {
            Some(line) => line.base,
            None => self.node(Node::First(word)),
        }
    }

    /// A scalar that is not 0 if an executing lane's address is not the first lane's, plus `size` for each lane before.
    fn strays(&mut self, address: Wide, size: u32) -> Word {
        let [low, high] = address.map(|word| match self.line(word) {
            Some(line) => line.base,
            None => self.node(Node::Leader(word)),
        });
        let zero = self.constant(0);
        let steps = self.ramp(zero, size);
        let expected = [self.apply(Add, low, steps), high];
        // These comparisons are no guesses.
        let may_guess = std::mem::replace(&mut self.may_guess, false);
        let follows = self.equal_wide(address, expected);
        self.may_guess = may_guess;
        let strays = self.not(follows);
        let [strays, active] = [strays, self.active].map(|mask| self.ballot(mask));
        let [low, high] = [0, 1].map(|half| self.apply(And, strays[half], active[half]));
        self.apply(Or, low, high)
    }

    /// Guesses that each eight lanes find their words of shared memory among eight that follow each other, as in tiles.
    fn load_near(&mut self, Address { space, base: [low, _], offset }: Address, size: u32) -> Option<Word> {
        /// The bits that the distance to one of eight aligned words may have.
        const NEAR_BITS: u32 = 0b1_1100;
        let fits =
            space == Space::Shared && size == 4 && (0..MAX_NEAR_OFFSET).contains(&offset) && offset % 4 == 0;
        if !fits || !self.may_guess || !self.has_all_lanes() || self.line(low).is_some() {
            return None;
        }
        // The places are read until the region's end, when their register may already be overwritten.
        let places = self.compute(Code::VEX_Vmovaps_ymm_ymmm256, &[low], None);
        let leader = self.node(Node::LeaderOfEight(places));
        let distance = self.apply(Subtract, places, leader);
        let far = self.apply_constant(And, distance, !NEAR_BITS);
        let misaligned = self.apply_constant(And, places, 3);
        let odd = self.apply(Or, far, misaligned);
        let is_odd = self.nonzero(odd);
        let any_is_odd = self.any(is_odd);
        let are_near = self.guard(any_is_odd, 0)?;

        // All eight words are read, whichever of them the lanes want.
        let highest = self.node(Node::Highest(leader));
        let highest = self.apply_constant(Least, highest, i32::MAX as u32);
        let end = self.apply_constant(Add, highest, offset as u32 + 8 * size);
        let shared_bytes = self.node(Node::Given(offset_of!(Environment, shared_bytes)));
        let are_inside = self.node(Node::AtMost([end, shared_bytes]));
        self.pending.checks.extend([are_near, are_inside]);

        let words = self.node(Node::Near { places, offset: offset as u32, guards: [are_near, are_inside] });
        let indices = self.apply_constant(ShiftRight, distance, 2);
        Some(self.compute(Code::VEX_Vpermd_ymm_ymm_ymmm256, &[indices, words], None))
    }

    /// Writes `size` bytes of `words` in each executing lane.
    pub fn store(
        &mut self,
        Address { space, base, offset }: Address,
        size: u32,
        words: Vec<Word>,
    ) -> Option<()> {
        // A store may fault after the region has changed registers, which only a run that is then dropped can afford.
        if self.setting.mode != Mode::Lossy || !size.is_power_of_two() || size > 16 {
            return None;
        }
        let offset = self.wide_constant(i64::from(offset) as u64);
        let [low, high] = match space {
            Space::Shared => {
                [self.apply(Add, base[0], offset[0]), self.constant((window::SHARED >> 32) as u32)]
            }
            _ => self.add_wide(base, offset),
        };
        let to = match self.line(low) {
            Some(line) if line.stride == size && self.is_scalar(high) => {
                Destination::Consecutive(self.join([line.base, high]))
            }
            _ => Destination::Listed([low, high]),
        };
        let lanes = self.active_bits();
        self.pending.stores.push(Store { pc: self.pc, space, size, to, words, lanes });
        Some(())
    }
}
