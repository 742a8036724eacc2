//! Finds accesses to shared memory that an asynchronous copy or product may still be using.
//!
//! Such work is checked as an ordinary access when it is issued. Its words are then *busy* until a thread has waited for
//! it, and from then on it counts as an access that this thread has made at that wait.

use rewarp_api::check::{Circumstances, Distance, Kind};

use super::Checker;
use super::cells::{Cell, Stamp, Strength, words};
use super::executed::Executed;
use super::ordering::Accessor;
use super::report::{Details, Identity, one_access};
use super::shadow::BlockShadow;
use crate::lanes::{has_lane, lanes_where};
use crate::transfer::{Progress, Ticket};
use crate::{Access, AccessKind, Completion, Mask, Program, Queue, Row, each, window};

/// One access of a warp's unfinished work.
struct Piece<const W: usize> {
    accessor: Accessor,
    /// Those whose part is not over.
    lanes: Mask,
    offsets: Row<W>,
    size: u32,
    writes: bool,
    queue: Option<Queue>,
    /// How many groups each lane has committed since.
    ages: Row<W>,
    /// The steps at which lanes have sent a signal that stands for it.
    signals: Vec<(u64, Mask)>,
}

/// The unfinished work on one word.
#[derive(Clone, Copy, Default)]
struct Busy {
    write: Stamp,
    /// The latest of so many.
    read: Stamp,
    reads: u32,
}

/// The unfinished work on one block's shared memory.
#[derive(Default)]
pub struct Unfinished<const W: usize> {
    pieces: Vec<Piece<W>>,
    /// For each word. Empty until there is work.
    busy: Vec<Busy>,
}

impl<const W: usize> Unfinished<W> {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.pieces.is_empty()
    }

    /// The unfinished access that a lane's conflicts with, and whether that one writes.
    fn rival(&self, access: &Access<W>, lane: usize, is_asynchronous: bool) -> Option<(Stamp, bool)> {
        let writes = access.kind != AccessKind::Read;
        words(access.addresses.get(lane), access.size).find_map(|word| {
            let busy = self.busy.get(word.index_in_window())?;
            // Copies may bring the same bytes twice, which the ordinary checks tell by their values.
            if busy.write.bytes & word.bytes != 0 && !(writes && is_asynchronous) {
                Some((busy.write, true))
            } else if writes && busy.reads > 0 {
                Some((busy.read, false))
            } else {
                None
            }
        })
    }

    fn add(&mut self, piece: Piece<W>, word_count: usize) {
        self.busy.resize(word_count, Busy::default());
        for lane in each(piece.lanes) {
            for word in words(piece.offsets[lane].into(), piece.size) {
                let Some(busy) = self.busy.get_mut(word.index_in_window()) else { continue };
                let stamp = piece.accessor.stamp_of(lane);
                if piece.writes {
                    let bytes = busy.write.bytes | word.bytes;
                    busy.write = stamp;
                    busy.write.bytes = bytes;
                } else {
                    busy.read = stamp;
                    busy.reads += 1;
                }
            }
        }
        self.pieces.push(piece);
    }

    /// Ends the lanes of each piece that `due` gives. `waiter` tells the thread that has waited for a lane's.
    fn finish(
        &mut self,
        cells: &mut [Cell],
        step: u64,
        waiter: impl Fn(usize) -> u32,
        due: impl Fn(&Piece<W>) -> Mask,
    ) {
        for piece in &mut self.pieces {
            let lanes = due(piece) & piece.lanes;
            piece.lanes &= !lanes;
            for lane in each(lanes) {
                let mut stamp =
                    Stamp::new(step, waiter(lane), piece.accessor.stamp_of(lane).site, Strength::Plain);
                for word in words(piece.offsets[lane].into(), piece.size) {
                    let Some(busy) = self.busy.get_mut(word.index_in_window()) else { continue };
                    let cell = &mut cells[word.index_in_window()];
                    stamp.bytes = word.bytes;
                    if !piece.writes {
                        busy.reads -= 1;
                        cell.reads[0] = stamp;
                    } else if busy.write.bytes & word.bytes != 0 {
                        busy.write.bytes &= !word.bytes;
                        cell.write = stamp;
                    }
                }
            }
        }
        self.pieces.retain(|piece| piece.lanes != 0);
    }
}

impl<const W: usize> Piece<W> {
    fn is_of<P: Program<W>>(&self, instruction: &Executed<'_, P, W>, queue: Queue) -> bool {
        self.queue == Some(queue) && self.accessor.warp == instruction.at.warp
    }

    fn lanes_with(&self, ticket: Ticket) -> Mask {
        let is_signalled = |&(step, lanes): &(u64, Mask)| step == ticket.step && has_lane(lanes, ticket.lane);
        if self.signals.iter().any(is_signalled) { 1 << ticket.lane } else { 0 }
    }
}

impl<const W: usize> BlockShadow<W> {
    /// Follows the commits and the waits of an instruction.
    pub(super) fn follow_progress<P: Program<W>>(&mut self, instruction: &Executed<'_, P, W>) {
        let step = instruction.at.step;
        let lanes = instruction.lanes;
        for &progress in &instruction.grid.effects.progress {
            self.enter_postponed();
            self.warps[instruction.at.warp].follow_products(progress);
            let pieces = self.unfinished.pieces.iter_mut();
            match progress {
                Progress::Committed(queue) => {
                    for piece in pieces.filter(|it| it.is_of(instruction, queue)) {
                        piece.ages.assign(&Row::from_fn(|lane| piece.ages[lane].saturating_add(1)), lanes);
                    }
                }
                Progress::Bound => {
                    for piece in pieces.filter(|it| it.is_of(instruction, Queue::Copies)) {
                        piece.signals.push((step, lanes));
                    }
                }
                Progress::Awaited { queue, left } => {
                    let due = |piece: &Piece<W>| {
                        if piece.is_of(instruction, queue) {
                            lanes_where(lanes, |lane| piece.ages[lane] > left)
                        } else {
                            0
                        }
                    };
                    // A wait may be a barrier too, which orders only what is before its step.
                    self.unfinished.finish(
                        &mut self.shared,
                        step.saturating_sub(1),
                        |lane| instruction.thread(lane) as u32,
                        due,
                    );
                }
                Progress::Delivered(ticket) => {
                    let waiter = instruction.thread(crate::first(lanes)) as u32;
                    self.unfinished.finish(
                        &mut self.shared,
                        step.saturating_sub(1),
                        |_| waiter,
                        |it| it.lanes_with(ticket),
                    );
                    let horizons = &mut self.warps[instruction.at.warp].clock.horizons;
                    horizons.all = horizons.all.max(step);
                }
            }
        }
    }
}

impl<const W: usize> Checker<'_, W> {
    /// Reports the lanes whose access meets unfinished work.
    pub(super) fn check_unfinished<P: Program<W>>(
        &mut self,
        instruction: &Executed<'_, P, W>,
        shadow: &BlockShadow<W>,
        access: &Access<W>,
    ) {
        let is_asynchronous = instruction.meaning.completion.is_some();
        for lane in each(access.lanes & access.addresses.in_window_of(window::SHARED)) {
            let Some((rival, writes)) = shadow.unfinished.rival(access, lane, is_asynchronous) else {
                continue;
            };
            let site = self.report.site_of(instruction);
            let address = access.addresses.get(lane);
            // No thread is as far from another as work that may end at any time.
            let circumstances = Circumstances {
                memory: Some(window::space(address)),
                distance: Some(Distance::OtherBlock),
                ..Circumstances::default()
            };
            let identity = Identity::of_pair(Kind::SharedRace, site, rival.site);
            self.report.add(instruction, 1 << lane, identity, circumstances, |report| {
                let own = access.kind.noun();
                let other = if writes { "write" } else { "read" };
                let place = self.variables.describe(address);
                Details {
                    message: format!(
                        "a {own} of {place} comes before any wait for an asynchronous {other} of it"
                    ),
                    spots: vec![
                        report.spot_of(instruction, site, lane).remark(format!("the {own}")),
                        report.spot_at(rival).remark(format!("the asynchronous {other} begins")),
                    ],
                    access: Some(one_access(access, lane, None)),
                }
            });
        }
    }

    /// Makes the words of an asynchronous access busy.
    pub(super) fn begin_unfinished<P: Program<W>>(
        &mut self,
        instruction: &Executed<'_, P, W>,
        shadow: &mut BlockShadow<W>,
        access: &Access<W>,
        completion: Completion,
    ) {
        let lanes = access.lanes & access.addresses.in_window_of(window::SHARED);
        let writes = access.kind == AccessKind::Write;
        let mut queue = None;
        let mut signals = Vec::new();
        match completion {
            Completion::Group(own) => queue = Some(own),
            Completion::Signal => signals.push((instruction.at.step, lanes)),
        }
        // The signal for a read goes to another block, and this one does not see it arrive.
        let is_followed = writes || access.kind == AccessKind::Read && queue.is_some();
        if lanes != 0 && is_followed {
            let accessor = Accessor::new(instruction, self.report.site_of(instruction), Strength::Plain);
            let offsets = access.addresses.low;
            let piece = Piece {
                accessor,
                lanes,
                offsets,
                size: access.size,
                writes,
                queue,
                ages: Row::ZERO,
                signals,
            };
            shadow.unfinished.add(piece, shadow.shared.len());
        }
    }
}
