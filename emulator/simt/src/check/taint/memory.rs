//! Moves tags between registers and memory, as loads and stores move the values.
//!
//! A load of bytes that nothing has written makes a new tag. Local and shared memory keep a tag for each word. Global
//! memory keeps none, so storing a tagged value there is where a mistake is reported.

use rewarp_api::check::{self, Effect};
use rewarp_schema::DeviceAddr;

use super::causes::{Cause, NEVER_WRITTEN, Tag, is_used, used};
use super::special::Special;
use crate::check::cells::{WHOLE_WORD, Word, words};
use crate::check::executed::Executed;
use crate::check::meaning::Data;
use crate::check::shadow::BlockShadow;
use crate::check::{Checker, Input, Role};
use crate::lanes::has_lane;
use crate::window::{self, LOCAL_BYTES};
use crate::{Access, AccessKind, Mask, Program, Row, each};

/// An aligned piece of this size that is all unwritten is more than the padding of a structure or of a row.
const SHARED_GAP_BYTES: u32 = 32;
const GLOBAL_GAP_BYTES: u32 = 512;

/// One value in one lane's access.
#[derive(Clone, Copy)]
pub(super) struct Element {
    pub lane: usize,
    pub address: u64,
    pub size: u32,
    /// The word that is stored, where memory may not hold it yet.
    pub stored: Option<u32>,
}

impl Element {
    #[inline(always)]
    pub(super) fn of<const W: usize>(access: &Access<W>, lane: usize, index: usize, size: u32) -> Self {
        let address = access.addresses.get(lane) + u64::from(size) * index as u64;
        Element { lane, address, size, stored: None }
    }

    /// Each word of an access, or each of its values if they are smaller.
    pub(super) fn all_of<'a, P: Program<W>, const W: usize>(
        instruction: &'a Executed<'_, P, W>,
        access: &'a Access<W>,
    ) -> impl Iterator<Item = Self> + 'a {
        let size = access.size.min(4);
        let rows = &instruction.grid.effects.stored[access.stored..];
        each(access.lanes).flat_map(move |lane| {
            (0..(access.size / size) as usize).map(move |index| {
                let stored = if access.kind == AccessKind::Write { Some(rows[index][lane]) } else { None };
                Element { stored, ..Element::of(access, lane, index, size) }
            })
        })
    }
}

#[inline(always)]
fn local_row(word: Word) -> usize {
    (word.address as u32 % LOCAL_BYTES) as usize / 4
}

impl<const W: usize> Checker<'_, W> {
    pub(in crate::check) fn follow_access<P: Program<W>>(
        &mut self,
        instruction: &Executed<'_, P, W>,
        shadow: &mut BlockShadow<W>,
        access: &Access<W>,
        strays: Mask,
        data: Data<'_>,
    ) {
        if access.lanes & access.addresses.in_window_of(window::SHARED) != 0 {
            shadow.enter_postponed();
        }
        if access.kind != AccessKind::Read {
            self.follow_write(instruction, shadow, access, strays, data.inputs);
        }
        let meaning = instruction.meaning;
        let is_followed = meaning.role == Role::Load
            && !meaning.strong
            && window::of(access.addresses.lead(access.lanes)) != window::ARGUMENTS;
        let size = (access.size / data.results.len().max(1) as u32).max(1);
        for (index, &result) in data.results.iter().enumerate() {
            let mut tags = Row::ZERO;
            if is_followed {
                for lane in each(access.lanes & !strays) {
                    tags[lane] = self.load_tag(instruction, shadow, Element::of(access, lane, index, size));
                }
            }
            shadow.warps[instruction.at.warp].set_tags(
                instruction.at.frame,
                result,
                &tags,
                if instruction.grid.clusters.are_joined() { access.lanes } else { instruction.lanes },
            );
        }
    }

    #[inline(always)]
    fn follow_write<P: Program<W>>(
        &mut self,
        instruction: &Executed<'_, P, W>,
        shadow: &mut BlockShadow<W>,
        access: &Access<W>,
        strays: Mask,
        inputs: &[Input],
    ) {
        let meaning = instruction.meaning;
        let is_tally = meaning.role == Role::Tally;
        let elements = if meaning.role == Role::Store { inputs.len() } else { 1 };
        let stores_input = meaning.role == Role::Store || is_tally || meaning.swaps;
        let size = access.size / elements.max(1) as u32;
        for index in 0..elements {
            let input = if stores_input { inputs.get(index) } else { None };
            let tags = shadow.warps[instruction.at.warp].tags_of(instruction.at.frame, input);
            for lane in each(access.lanes) {
                let element = Element::of(access, lane, index, size);
                let mut tag = tags[lane];
                if is_tally && !has_lane(strays, lane) {
                    let sum = self.load_tag(instruction, shadow, element);
                    tag = tag.max(if self.causes.is_undefined(sum) { used(sum) } else { sum });
                }
                self.store_tag(instruction, shadow, element, tag);
            }
        }
    }

    /// Tags the results of the lanes whose texels are all unwritten.
    pub(in crate::check) fn follow_texels<P: Program<W>>(
        &mut self,
        instruction: &Executed<'_, P, W>,
        shadow: &mut BlockShadow<W>,
    ) {
        let mut tags = Row::ZERO;
        let mut written: Mask = 0;
        for texel in &instruction.grid.effects.texels {
            let lane = texel.lane;
            if has_lane(written, lane) || self.global.was_written(texel.bytes.clone()) {
                written |= 1 << lane;
                continue;
            }
            let size = (texel.bytes.end - texel.bytes.start) as u32;
            let element = Element { lane, address: texel.bytes.start, size, stored: None };
            tags[lane] = self.load_tag(instruction, shadow, element);
            if !self.causes.is_undefined(tags[lane]) {
                written |= 1 << lane;
            }
        }
        let lanes = tags.nonzero() & !written;
        for &result in &instruction.meaning.results {
            shadow.warps[instruction.at.warp].set_tags(instruction.at.frame, result, &tags, lanes);
        }
    }

    /// The tag of one loaded value. A value counts as written if any of its bytes is.
    #[inline]
    pub(super) fn load_tag<P: Program<W>>(
        &mut self,
        instruction: &Executed<'_, P, W>,
        shadow: &mut BlockShadow<W>,
        Element { lane, address, size, .. }: Element,
    ) -> Tag {
        let space = window::of(address);
        let mut tag = NEVER_WRITTEN;
        for word in words(address, size) {
            let cell = match space {
                window::ARGUMENTS => return 0,
                window::LOCAL => {
                    tag = tag.min(shadow.warps[instruction.at.warp].tags.locals[local_row(word)][lane]);
                    continue;
                }
                window::SHARED => shadow.shared.get_mut(word.index_in_window()),
                _ => self.global.loaded(word),
            };
            match cell {
                Some(cell) if cell.defined & word.bytes == 0 => {}
                Some(cell) => tag = tag.min(cell.tag),
                None => tag = 0,
            }
        }
        if tag == NEVER_WRITTEN {
            let read =
                check::Access { kind: AccessKind::Read, address: DeviceAddr(address), size, base: None };
            let tag = self.new_tag(instruction, lane, Cause::Unwritten(read));
            return if self.is_in_wide_gap(shadow, address) { used(tag) } else { tag };
        }
        if tag == 0
            && space < window::SHARED
            && let Some(spot) = self.global.infinity_at(address)
        {
            return self.causes.tag_of_stored_infinity(spot);
        }
        tag
    }

    /// Whether the element that has just been stored looks like a NaN or an infinity.
    fn special_at<P: Program<W>>(
        &self,
        instruction: &Executed<'_, P, W>,
        element: Element,
    ) -> Option<Special> {
        Special::among(&self.stored_bytes(instruction, element)[..element.size.min(16) as usize])
    }

    fn stored_bytes<P: Program<W>>(&self, instruction: &Executed<'_, P, W>, element: Element) -> [u8; 16] {
        let mut bytes = [0; 16];
        if let Some(word) = element.stored {
            bytes[..element.size as usize].copy_from_slice(&word.to_le_bytes()[..element.size as usize]);
            return bytes;
        }
        instruction.grid.view(
            self.memory_owner.unwrap_or(instruction.at.block),
            element.address,
            &mut bytes[..element.size.min(16) as usize],
        );
        bytes
    }

    /// Whether all memory around `address` is unwritten, so that this is not just padding.
    fn is_in_wide_gap(&mut self, shadow: &BlockShadow<W>, address: u64) -> bool {
        let around = |size: u32| words(address - address % u64::from(size), size);
        match window::of(address) {
            window::LOCAL => false,
            window::SHARED => around(SHARED_GAP_BYTES)
                .all(|word| shadow.shared.get(word.index_in_window()).is_none_or(|cell| cell.defined == 0)),
            _ => around(GLOBAL_GAP_BYTES)
                .all(|word| self.global.cell(word.address).is_some_and(|cell| cell.defined == 0)),
        }
    }

    #[inline]
    pub(super) fn store_tag<P: Program<W>>(
        &mut self,
        instruction: &Executed<'_, P, W>,
        shadow: &mut BlockShadow<W>,
        element: Element,
        mut tag: Tag,
    ) {
        let Element { lane, address, size, .. } = element;
        let space = window::of(address);
        match self.causes.cause(tag) {
            // Keep the tag whatever the bits are, since unoptimised code takes numbers apart in its frame.
            Some(_) if space == window::LOCAL => {}
            Some(Cause::Narrowed { .. }) => {
                let outcome = Special::among_bytes(&self.stored_bytes(instruction, element));
                // Only this tag tells whoever reads shared memory that each byte is a number.
                if space != window::SHARED || outcome.is_none() {
                    tag = self.causes.settle(tag, outcome);
                }
            }
            // Both halves of a pair have the pair's tag, so drop it from a half that is an ordinary number.
            Some(cause) if cause.is_number() && self.special_at(instruction, element).is_none() => tag = 0,
            _ => {}
        }
        // Global memory keeps no tags: a value that gets there is reported, or remembered as an infinity.
        if !matches!(space, window::LOCAL | window::SHARED) {
            self.global.forget_infinity(address);
            if let Some(origin) = self.causes.get(tag) {
                match origin.cause {
                    Cause::Infinity => self.global.remember_infinity(address, &origin.spot),
                    Cause::Unwritten(_) if !is_used(tag) => {}
                    _ => self.report_effect(instruction, lane, tag, Effect::Store),
                }
            }
            tag = 0;
        }
        for word in words(address, size) {
            let tag = if word.bytes == WHOLE_WORD {
                tag
            } else {
                self.tag_of_part(instruction, shadow, lane, word, tag)
            };
            let cell = match space {
                window::LOCAL => {
                    shadow.warps[instruction.at.warp].tags.locals[local_row(word)][lane] = tag;
                    continue;
                }
                window::SHARED => shadow.shared.get_mut(word.index_in_window()),
                _ => self.global.cell(word.address),
            };
            if let Some(cell) = cell {
                cell.defined |= word.bytes;
                cell.stored |= word.bytes;
                cell.tag = tag;
            }
        }
    }

    /// The tag of a word of which only a part is stored. A word has one tag, so the part must not make the rest
    /// unwritten, nor clear the tag of a NaN or an infinity that remains there.
    #[inline]
    fn tag_of_part<P: Program<W>>(
        &self,
        instruction: &Executed<'_, P, W>,
        shadow: &BlockShadow<W>,
        lane: usize,
        word: Word,
        tag: Tag,
    ) -> Tag {
        if !self.causes.has_numbers {
            return 0;
        }
        let mut old = match window::of(word.address) {
            window::LOCAL => shadow.warps[instruction.at.warp].tags.locals[local_row(word)][lane],
            window::SHARED => shadow.shared.get(word.index_in_window()).map_or(0, |cell| cell.tag),
            _ => 0,
        };
        let whole = Element { lane, address: word.address, size: 4, stored: None };
        let remains = match self.causes.cause(old) {
            Some(Cause::Narrowed { .. }) => {
                Special::among_bytes(&self.stored_bytes(instruction, whole)).is_some()
            }
            Some(cause) => cause.is_number() && self.special_at(instruction, whole).is_some(),
            None => false,
        };
        if !remains {
            old = 0;
        }
        if self.causes.is_number(tag) { tag.max(old) } else { old }
    }
}
