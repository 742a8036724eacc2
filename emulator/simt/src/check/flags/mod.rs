//! Follows handshakes through memory: locks, flags, counters and barriers in shared memory. See docs/races.md.
//!
//! An instruction that may set a flag leaves a [`Notice`] of the accesses that its warp knows to be over. The notice is
//! *posted* under the instruction's step. The flag's cell holds that step too, so a warp that reads the flag finds the
//! notice, and adds it to what it has [`Heard`].

mod cluster;
mod heard;
mod notice;

use std::collections::VecDeque;

pub use cluster::ClusterBarriers;
pub use heard::Heard;
use heard::{Past, Threads};
pub use notice::Fences;
use notice::Notice;

use super::Role;
use super::cells::{Cell, Stamp, Strength, WHOLE_WORD};
use super::executed::Executed;
use super::ordering::Clock;
use super::shadow::BlockShadow;
use crate::transfer::Progress;
use crate::{AccessKind, Program};

/// How many of the latest postings are kept. A flag whose posting is gone is taken to order all that any thread did
/// before it was set.
const MAX_POSTINGS: usize = 1 << 16;

/// What a warp learns by reading a flag that the instruction at `step` wrote.
struct Posting {
    step: u64,
    /// For an atomic update, what the flag's previous write had told. Readers learn that too.
    handed_on: Heard,
    /// The writing warp's own notice, or `None` if the instruction only waits at a barrier.
    notice: Option<Notice>,
}

/// One lane's atomic or volatile look at a word.
pub struct Look<'a> {
    pub flag: &'a Cell,
    pub kind: AccessKind,
    /// The flag was set in the lane's own block.
    pub is_from_block: bool,
    pub is_shared: bool,
    pub fences: Fences,
}

#[derive(Default)]
pub struct Flags {
    postings: VecDeque<Posting>,
    /// The postings before this step have been dropped.
    kept_from: u64,
    /// What the present instruction's posting will hand on from the flags that it has updated.
    handed_on: Heard,
    /// The step of the last write that the present instruction has looked at, so that its lanes do not repeat the work.
    looked_at: Option<u64>,
    /// The present instruction also hands on every thread's accesses before this step.
    handed_before: u64,
}

impl Flags {
    /// What the instruction at `step` has told, if its posting is still kept. `is_near` is as for `Notice::news`.
    fn news(&self, step: u64, is_near: bool) -> Option<Heard> {
        let index = self.postings.binary_search_by_key(&step, |posting| posting.step).ok()?;
        let posting = &self.postings[index];
        let mut news = posting.handed_on.clone();
        if let Some(notice) = &posting.notice {
            news.add(notice.news(is_near));
        }
        Some(news)
    }

    /// What a flag's last write has told. It lacks a posting in three cases: another lane of this instruction made it,
    /// it is a plain store by a wave that had heard nothing, or the posting has been dropped.
    fn news_of<P: Program<W>, const W: usize>(
        &self,
        instruction: &Executed<'_, P, W>,
        look: &Look<'_>,
    ) -> Heard {
        let write: Stamp = look.flag.write;
        // A word may hold several narrow flags, and its cell tells only of the last to be set.
        if write.bytes != WHOLE_WORD && write.step() != instruction.at.step {
            let mut news = Heard::default();
            news.add([Past::new(Threads::ALL, write.step())]);
            return news;
        }
        if let Some(news) = self.news(write.step(), look.is_from_block || look.is_shared) {
            return news;
        }
        let block_threads = instruction.grid.launch.block.count() as u32;
        let mut past = Past::new(Threads::ALL, write.step());
        if write.step() == instruction.at.step {
            past.threads = Threads::new(instruction.thread(0) as u32, instruction.grid.width() as u32);
            if P::WAVE.is_none() {
                past.all = past.all.min(look.fences.block);
            }
        } else if P::WAVE.is_some() && write.step() >= self.kept_from {
            past.threads = Threads::new(write.thread - write.thread % block_threads, block_threads);
        }
        let mut news = Heard::default();
        news.add([past]);
        news
    }

    /// Follows an atomic or volatile read. If the word may be a flag, the warp hears what its writer knew to be over.
    #[inline(always)]
    pub fn look<P: Program<W>, const W: usize>(
        &mut self,
        instruction: &Executed<'_, P, W>,
        look: Look<'_>,
        clock: &mut Clock<W>,
    ) {
        let write = look.flag.write;
        let is_volatile = write.strength == Strength::Strong && look.kind == AccessKind::Read;
        let may_be_flag = P::WAVE.is_some() || look.flag.released || is_volatile;
        if may_be_flag && write.bytes != 0 && self.looked_at.replace(write.step()) != Some(write.step()) {
            self.hear(instruction, look, clock);
        }
    }

    #[inline(never)]
    fn hear<P: Program<W>, const W: usize>(
        &mut self,
        instruction: &Executed<'_, P, W>,
        look: Look<'_>,
        clock: &mut Clock<W>,
    ) {
        let meaning = instruction.meaning;
        let written_at = look.flag.write.step();
        let is_tally = meaning.role == Role::Tally;
        // A wave cannot tell a counter from a histogram's bins, which are too many to follow one by one.
        if P::WAVE.is_some() && is_tally && meaning.results.is_empty() {
            self.handed_before = self.handed_before.max(written_at);
            return;
        }
        let news = self.news_of(instruction, &look);
        if look.kind == AccessKind::Atomic {
            self.handed_on.join(&news);
        }
        if meaning.handshake.only_tells {
            return;
        }
        clock.latest_flag = clock.latest_flag.max(written_at);
        if P::WAVE.is_none() || look.flag.released || meaning.releases {
            clock.heard.join(&news);
        } else {
            clock.unfenced.join(&news);
            if !is_tally {
                clock.heard.add(news.parts().map(Past::only_reads));
            }
        }
        if P::WAVE.is_some() && !meaning.results.is_empty() && look.is_from_block {
            clock.flag_in_block = clock.flag_in_block.max(written_at);
        }
    }

    /// Follows a wait for the asynchronous work that was issued at `step`. The warp hears what the issuer knew then.
    pub fn hear_of_work<const W: usize>(&self, step: u64, clock: &mut Clock<W>) {
        match self.news(step, true) {
            Some(news) => clock.heard.join(&news),
            None => clock.heard.add([Past::new(Threads::ALL, step + 1)]),
        }
    }

    /// Ends an instruction that has accessed memory, and leaves its posting if it may have set a flag.
    #[inline(always)]
    pub fn post<P: Program<W>, const W: usize>(
        &mut self,
        instruction: &Executed<'_, P, W>,
        shadow: &BlockShadow<W>,
    ) {
        let meaning = instruction.meaning;
        let clock = &shadow.warps[instruction.at.warp].clock;
        let has_heard = || !clock.heard.is_empty() || !clock.unfenced.is_empty();
        self.looked_at = None;
        if (meaning.strong || meaning.releases || P::WAVE.is_some() && has_heard())
            && instruction.accesses().iter().any(|access| access.kind != AccessKind::Read)
        {
            self.add_posting(instruction, shadow);
        }
    }

    #[inline(never)]
    fn add_posting<P: Program<W>, const W: usize>(
        &mut self,
        instruction: &Executed<'_, P, W>,
        shadow: &BlockShadow<W>,
    ) {
        let mut handed_on = std::mem::take(&mut self.handed_on);
        if self.handed_before != 0 {
            handed_on.add([Past::new(Threads::ALL, std::mem::take(&mut self.handed_before))]);
        }
        // Work that a wait ends counts as the waiting thread's own, and other threads learn of it by the same barrier.
        let ends_work =
            instruction.grid.effects.progress.iter().any(|it| matches!(it, Progress::Delivered(_)));
        let mut notice = None;
        if ends_work || !instruction.meaning.handshake.only_waits {
            notice = Some(Notice::new(instruction, shadow, shadow.fences));
        }
        if self.postings.len() == MAX_POSTINGS
            && let Some(oldest) = self.postings.pop_front()
        {
            self.kept_from = oldest.step + 1;
        }
        self.postings.push_back(Posting { step: instruction.at.step, handed_on, notice });
    }
}
