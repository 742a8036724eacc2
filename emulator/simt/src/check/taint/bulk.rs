//! Follows tags through instructions that move or multiply whole matrices and tiles.
//!
//! In a matrix, which element came from which is not followed. Whatever result is a NaN or an infinity gets the tag of
//! one that went in, and all get that of a sum that nothing has waited for.

use super::causes::{Cause, Tag, is_used, used};
use super::memory::Element;
use super::special::{Special, classify};
use crate::check::cells::words;
use crate::check::executed::Executed;
use crate::check::shadow::{BlockShadow, WarpShadow};
use crate::check::{Checker, Input};
use crate::lanes::has_lane;
use crate::transfer::Progress;
use crate::{AccessKind, Completion, Program, Queue, Row, each, first, window};

/// How many different tags a warp's groups of products get, in rotation.
const GROUP_TAGS: u32 = 8;

/// A tag of each kind among an instruction's inputs, or 0.
#[derive(Clone, Copy, Default)]
pub struct Sources {
    nan: Tag,
    infinity: Tag,
    narrowed: Tag,
    unfinished: Tag,
}

impl Sources {
    fn tag_for(self, word: u32) -> Tag {
        let bytes = word.to_le_bytes();
        match Special::among(&bytes) {
            _ if self.unfinished != 0 => self.unfinished,
            _ if self.narrowed != 0 && Special::among_bytes(&bytes).is_some() => self.narrowed,
            Some(Special::Nan) if self.nan != 0 => self.nan,
            // Bits that only look like a NaN may hold an infinity.
            Some(_) => self.infinity,
            None => 0,
        }
    }
}

impl<const W: usize> Checker<'_, W> {
    /// Gathers the tags of what the instruction reads, in registers and memory. This must be called before anything
    /// tags its results.
    pub(in crate::check) fn find_sources<P: Program<W>>(
        &mut self,
        instruction: &Executed<'_, P, W>,
        shadow: &BlockShadow<W>,
    ) -> Sources {
        let mut sources = Sources::default();
        if self.causes.is_empty() && !self.global.has_infinity(0..u64::MAX) {
            return sources;
        }
        let meaning = instruction.meaning;
        let registers =
            &shadow.warps[instruction.at.warp].tags.registers[instruction.at.frame.register_row as usize..];
        for input in &meaning.inputs {
            let Input::Register(row, rows) = *input else { continue };
            // Products may add to the same sums, one after another, with no wait.
            let is_own_sum = meaning.multiplies() && meaning.results.contains(&(row, rows));
            let tags = &registers[row as usize];
            let mut left = tags.nonzero();
            while left != 0 {
                let tag = tags[first(left)];
                left &= !tags.equal_to(tag);
                let is_under_way =
                    matches!(self.causes.cause(tag), Some(Cause::Unfinished { .. })) && !is_used(tag);
                if !(is_own_sum && is_under_way) {
                    self.add_source(&mut sources, tag);
                }
            }
            for tags in &registers[row as usize + 1..(row + rows) as usize] {
                self.add_source(&mut sources, tags.iter().copied().max().unwrap_or(0));
            }
        }
        for access in instruction.accesses().iter().filter(|it| it.kind == AccessKind::Read) {
            for word in each(access.lanes).flat_map(|lane| words(access.addresses.get(lane), access.size)) {
                let tag = match self.global.infinity_at(word.address) {
                    Some(spot) => self.causes.tag_of_stored_infinity(spot),
                    None if window::of(word.address) == window::SHARED => {
                        shadow.shared.get(word.index_in_window()).map_or(0, |cell| cell.tag)
                    }
                    None => 0,
                };
                self.add_source(&mut sources, tag);
            }
        }
        sources
    }

    fn add_source(&self, sources: &mut Sources, tag: Tag) {
        match self.causes.cause(tag) {
            Some(Cause::Nan { .. }) => sources.nan = sources.nan.max(tag),
            Some(Cause::Infinity) => sources.infinity = sources.infinity.max(tag),
            Some(Cause::Narrowed { .. }) => sources.narrowed = sources.narrowed.max(tag),
            Some(Cause::Unfinished { .. }) => sources.unfinished = used(tag),
            _ => {}
        }
    }

    /// Tags the matrix that an instruction has loaded, stored or rearranged.
    pub(in crate::check) fn carry<P: Program<W>>(
        &mut self,
        instruction: &Executed<'_, P, W>,
        shadow: &mut BlockShadow<W>,
        sources: Sources,
    ) {
        if sources.nan | sources.infinity | sources.narrowed | sources.unfinished == 0 {
            return;
        }
        for &(row, rows) in &instruction.meaning.results {
            let top = &instruction.registers[(row + rows - 1) as usize];
            let tags = Row::from_fn(|lane| sources.tag_for(top[lane]));
            shadow.warps[instruction.at.warp].set_tags(
                instruction.at.frame,
                (row, rows),
                &tags,
                instruction.lanes,
            );
        }
        for access in instruction.accesses().iter().filter(|it| it.kind == AccessKind::Write) {
            for element in Element::all_of(instruction, access) {
                let tag = sources.tag_for(element.stored.unwrap_or(0));
                if tag != 0 {
                    self.store_tag(instruction, shadow, element, tag);
                }
            }
        }
    }

    /// Gives each word that has been copied, or added to another, the tag of its source.
    pub(in crate::check) fn follow_copies<P: Program<W>>(
        &mut self,
        instruction: &Executed<'_, P, W>,
        shadow: &mut BlockShadow<W>,
    ) {
        let mut accesses = instruction.accesses().iter().peekable();
        while let Some(read) = accesses.next() {
            let from = window::of(read.addresses.lead(read.lanes));
            let may_have_tags = from == window::SHARED || self.global.has_infinity(0..u64::MAX);
            if read.kind != AccessKind::Read || !may_have_tags {
                continue;
            }
            // A reduction updates the bytes of one read an element at a time.
            let mut offset = 0;
            while offset < read.size
                && let Some(write) = accesses.next_if(|it| it.kind != AccessKind::Read)
            {
                for to in Element::all_of(instruction, write).filter(|it| has_lane(read.lanes, it.lane)) {
                    let within = u64::from(offset) + to.address - write.addresses.get(to.lane);
                    let address = read.addresses.get(to.lane) + within;
                    let tag = match self.global.infinity_at(address) {
                        Some(spot) => self.causes.tag_of_stored_infinity(spot),
                        None if from == window::SHARED => {
                            self.load_tag(instruction, shadow, Element { address, ..to })
                        }
                        None => 0,
                    };
                    // Other blocks' shared memory keeps no tags of this one's.
                    if tag != 0 && window::rank_of(to.address).is_none() {
                        self.store_tag(instruction, shadow, to, tag);
                    }
                }
                offset += write.size;
            }
        }
    }

    /// Tags the sums of a matrix product.
    pub(in crate::check) fn follow_product<P: Program<W>>(
        &mut self,
        instruction: &Executed<'_, P, W>,
        warp: &mut WarpShadow<W>,
        mut sources: Sources,
    ) {
        let meaning = instruction.meaning;
        let factors = instruction.grid.effects.factors;
        let mut usual = sources.unfinished;
        if usual == 0 && meaning.completion == Some(Completion::Group(Queue::Products)) {
            let group = warp.committed_products;
            usual = self.new_tag(
                instruction,
                first(instruction.lanes),
                Cause::Unfinished { turn: group % GROUP_TAGS },
            );
            warp.products.push((group, usual));
        }
        if factors.has_nan && sources.nan == 0 {
            sources.nan = self.causes.settle(sources.narrowed, Some(Special::Nan));
        }
        if factors.has_infinity && sources.infinity == 0 {
            sources.infinity = self.causes.settle(sources.narrowed, Some(Special::Infinity));
        }
        let rows = meaning.product.map_or(1, |format| format.bits.div_ceil(32));
        for row in meaning.results.iter().flat_map(|&(row, count)| (row..row + count).step_by(rows as usize))
        {
            let sums = &instruction.registers[row as usize..];
            let result =
                meaning.product.map(|format| classify(sums, format, format.bits == 16)).unwrap_or_default();
            let mut tags = Row([usual; W]);
            for lane in each(result.lanes() & instruction.lanes) {
                tags[lane] = match has_lane(result.nan, lane) {
                    true if factors.has_nan => sources.nan,
                    true => self.new_tag(instruction, lane, Cause::nan(sources.infinity)),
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
