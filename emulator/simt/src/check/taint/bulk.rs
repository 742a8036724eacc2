//! Follows NaNs and infinities through instructions that move or multiply whole matrices and tiles.
//!
//! Which element came from which is not followed. Whatever result is a NaN or an infinity gets the tag of one that
//! went in.

use super::causes::{Cause, Tag};
use super::memory::Element;
use super::special::{Special, classify};
use crate::check::cells::words;
use crate::check::executed::Executed;
use crate::check::shadow::{BlockShadow, WarpShadow};
use crate::check::{Checker, Float, Input};
use crate::lanes::has_lane;
use crate::transfer::Progress;
use crate::{AccessKind, Completion, Program, Queue, Row, each, first, window};

/// A warp's groups of products take turns at so many tags.
const GROUP_TAGS: u32 = 8;

/// The tags of a NaN and of an infinity among an instruction's inputs, or 0.
#[derive(Clone, Copy, Default)]
pub struct Sources {
    nan: Tag,
    infinity: Tag,
}

impl Sources {
    fn tag_for(self, special: Option<Special>) -> Tag {
        match special {
            Some(Special::Nan) if self.nan != 0 => self.nan,
            // Bits that only look like a NaN may hold an infinity.
            Some(_) => self.infinity,
            None => 0,
        }
    }
}

impl<const W: usize> Checker<'_, W> {
    /// Must come before anything tags the instruction's results.
    pub(in crate::check) fn find_sources<P: Program<W>>(
        &mut self,
        instruction: &Executed<'_, P, W>,
        shadow: &BlockShadow<W>,
    ) -> Sources {
        let mut sources = Sources::default();
        if !self.causes.has_numbers && !self.global.has_infinity(0..u64::MAX) {
            return sources;
        }
        let mut tags = Vec::new();
        let registers =
            &shadow.warps[instruction.at.warp].tags.registers[instruction.at.frame.register_row as usize..];
        for input in &instruction.meaning.inputs {
            if let Input::Register(row, rows) = *input {
                tags.extend(registers[row as usize..][..rows as usize].iter().flat_map(|row| row.0));
            }
        }
        for access in instruction.accesses().iter().filter(|it| it.kind == AccessKind::Read) {
            for word in each(access.lanes).flat_map(|lane| words(access.addresses.get(lane), access.size)) {
                if window::of(word.address) == window::SHARED {
                    tags.extend(shadow.shared.get(word.index_in_window()).map(|cell| cell.tag));
                } else if let Some(spot) = self.global.infinity_at(word.address) {
                    tags.push(self.causes.tag_of_stored_infinity(spot));
                }
            }
        }
        for tag in tags {
            match self.causes.cause(tag) {
                Some(Cause::Nan { .. }) => sources.nan = sources.nan.max(tag),
                Some(Cause::Infinity) => sources.infinity = sources.infinity.max(tag),
                _ => {}
            }
        }
        sources
    }

    /// Tags what an instruction has loaded, stored or rearranged.
    pub(in crate::check) fn carry<P: Program<W>>(
        &mut self,
        instruction: &Executed<'_, P, W>,
        shadow: &mut BlockShadow<W>,
        sources: Sources,
    ) {
        if sources.nan == 0 && sources.infinity == 0 {
            return;
        }
        for &(row, rows) in &instruction.meaning.results {
            let top = &instruction.registers[(row + rows - 1) as usize];
            let tags = Row::from_fn(|lane| sources.tag_for(Special::among(&top[lane].to_le_bytes())));
            shadow.warps[instruction.at.warp].set_tags(
                instruction.at.frame,
                (row, rows),
                &tags,
                instruction.lanes,
            );
        }
        for access in instruction.accesses().iter().filter(|it| it.kind == AccessKind::Write) {
            let size = access.size.min(4);
            for lane in each(access.lanes) {
                for index in 0..access.size / size {
                    let element = Element::of(access, lane, index as usize, size);
                    let tag = sources.tag_for(self.special_at(instruction, element));
                    if tag != 0 {
                        self.store_tag(instruction, shadow, element, tag);
                    }
                }
            }
        }
    }

    /// Tags the sums of a matrix product, which are numbers of this format.
    pub(in crate::check) fn follow_product<P: Program<W>>(
        &mut self,
        instruction: &Executed<'_, P, W>,
        warp: &mut WarpShadow<W>,
        format: Float,
        sources: Sources,
    ) {
        let meaning = instruction.meaning;
        let factors = instruction.grid.effects.factors;
        let mut usual = 0;
        if meaning.completion == Some(Completion::Group(Queue::Products)) {
            let group = warp.committed_products;
            usual = self.new_tag(
                instruction,
                first(instruction.lanes),
                Cause::Unfinished { turn: group % GROUP_TAGS },
            );
            warp.products.push((group, usual));
        }
        let rows = format.bits.div_ceil(32);
        for row in meaning.results.iter().flat_map(|&(row, count)| (row..row + count).step_by(rows as usize))
        {
            let result = classify(&instruction.registers[row as usize..], format, format.bits == 16);
            let mut tags = Row([usual; W]);
            for lane in each(result.lanes() & instruction.lanes) {
                tags[lane] = match has_lane(result.nan, lane) {
                    true if factors.has_nan => sources.nan,
                    true => self.new_tag(instruction, lane, Cause::Nan { infinity: sources.infinity }),
                    false if factors.has_infinity => sources.infinity,
                    false => self.new_tag(instruction, lane, Cause::Infinity),
                };
            }
            warp.set_tags(instruction.at.frame, (row, rows), &tags, instruction.lanes);
        }
    }
}

impl<const W: usize> WarpShadow<W> {
    /// Clears the tags of the sums that the warp has waited for, wherever it has moved them.
    pub(in crate::check) fn follow_products(&mut self, progress: Progress) {
        match progress {
            Progress::Committed(Queue::Products) => {
                self.committed_products = self.committed_products.wrapping_add(1)
            }
            Progress::Awaited { queue: Queue::Products, left } => {
                let committed = self.committed_products;
                let is_over = |(group, _): &mut (u32, Tag)| committed.wrapping_sub(*group) > left;
                let mut over: Vec<_> = self.products.extract_if(.., is_over).map(|(_, tag)| tag).collect();
                over.dedup();
                for row in self.tags.registers.iter_mut().chain(&mut self.tags.locals) {
                    for &tag in &over {
                        row.assign(&Row::ZERO, row.equal_to(tag));
                    }
                }
            }
            _ => {}
        }
    }
}
