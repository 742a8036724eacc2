//! Finds accesses to shared memory that an asynchronous copy or product may still be using.
//!
//! Such work is checked as an ordinary access when it is issued. Its words are then *busy* until a thread has waited for
//! it, and from then on it counts as an access that this thread has made at that wait.

mod busy;
mod fences;
mod outgoing;

pub use busy::Unfinished;
use busy::{Piece, Wait};
pub use fences::ProductFence;
pub use outgoing::Outgoing;
use rewarp_api::check::{Circumstances, Distance, Kind};

use super::Checker;
use super::cells::{Strength, words};
use super::executed::Executed;
use super::ordering::Accessor;
use super::report::{Details, Identity, one_access};
use super::shadow::BlockShadow;
use crate::transfer::{Progress, Ticket};
use crate::{Access, AccessKind, Completion, Program, Queue, each, first, window};

/// Follows a barrier that [ends copies](super::Handshake::ends_copies).
pub(super) fn end_copies<P: Program<W>, const W: usize>(
    instruction: &Executed<'_, P, W>,
    shadow: &mut BlockShadow<W>,
) {
    shadow.enter_postponed();
    for lane in each(instruction.lanes) {
        // The barrier orders only what is before its step.
        let wait =
            Wait { step: instruction.at.step.saturating_sub(1), thread: instruction.thread(lane) as u32 };
        shadow.unfinished.commit(wait.thread, Queue::Copies);
        shadow.unfinished.await_groups(&mut shadow.shared, wait, Queue::Copies, 0);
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
            let mut own = words(access.addresses.get(lane), access.size);
            let rival = own.find_map(|word| shadow.unfinished.rival(word, access.kind, is_asynchronous));
            let Some((rival, writes)) = rival else { continue };
            let site = self.report.site_of(instruction);
            let address = access.addresses.get(lane);
            // Work that may end at any time is the likeliest to do harm, so it gets the greatest distance.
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
        if lanes == 0 {
            self.begin_outgoing(instruction, access);
            return;
        }
        let strength = if access.kind == AccessKind::Atomic { Strength::Tally } else { Strength::Plain };
        let accessor = Accessor::new(instruction, self.report.site_of(instruction), strength);
        let word_count = shadow.shared.len();
        for lane in each(lanes) {
            let piece = Piece {
                issued: accessor.stamp_of(lane),
                offset: access.addresses.low[lane],
                size: access.size,
                writes: access.kind != AccessKind::Read,
            };
            let ticket = Ticket { step: instruction.at.step, lane };
            match completion {
                Completion::Group(queue) => shadow.unfinished.add_to_queue(piece, queue, word_count),
                Completion::Signal => shadow.unfinished.add_to_signal(piece, ticket, word_count),
            }
        }
    }

    /// Follows the commits and the waits of an instruction.
    pub(super) fn follow_progress<P: Program<W>>(
        &mut self,
        instruction: &Executed<'_, P, W>,
        shadow: &mut BlockShadow<W>,
    ) {
        let step = instruction.at.step;
        let thread = |lane: usize| instruction.thread(lane) as u32;
        // A wait may be a barrier too, which orders only what is before its step.
        let wait_by = |lane: usize| Wait { step: step.saturating_sub(1), thread: thread(lane) };
        shadow.enter_postponed();
        for &progress in &instruction.grid.effects.progress {
            shadow.warps[instruction.at.warp].follow_products(progress);
            match progress {
                Progress::Committed(queue) => {
                    for lane in each(instruction.lanes) {
                        shadow.unfinished.commit(thread(lane), queue);
                        if queue == Queue::BulkCopies {
                            self.outgoing.commit(thread(lane));
                        }
                    }
                }
                Progress::Bound => {
                    for lane in each(instruction.lanes) {
                        shadow.unfinished.bind(thread(lane), Ticket { step, lane });
                    }
                }
                Progress::Awaited { queue, left } => {
                    let fence = &mut shadow.warps[instruction.at.warp].product_fence;
                    if queue == Queue::Products && *fence == ProductFence::SinceLastWait {
                        *fence = ProductFence::BeforeLastWait;
                    }
                    for lane in each(instruction.lanes) {
                        shadow.unfinished.await_groups(&mut shadow.shared, wait_by(lane), queue, left);
                        if queue == Queue::BulkCopies && !instruction.meaning.handshake.awaits_only_sources {
                            self.outgoing.await_groups(thread(lane), left);
                        }
                    }
                }
                Progress::Delivered(ticket) => {
                    let wait = wait_by(first(instruction.lanes));
                    shadow.unfinished.deliver(&mut shadow.shared, wait, ticket);
                    self.deliver_in_cluster(instruction, wait, ticket);
                    self.flags.hear_of_work(ticket.step, &mut shadow.warps[instruction.at.warp].clock);
                }
            }
        }
    }

    /// Ends the work of `ticket` in the cluster's other blocks too. A copy between two blocks keeps its sender's memory
    /// busy, but only its receiver hears that it is over.
    fn deliver_in_cluster<P: Program<W>>(
        &mut self,
        instruction: &Executed<'_, P, W>,
        wait: Wait,
        ticket: Ticket,
    ) {
        let clusters = &instruction.grid.clusters;
        let cluster = clusters.cluster_of(instruction.at.block);
        for rank in 0..clusters.size.count() {
            if let Some(other) = self.waiting.get_mut(&clusters.member(cluster, rank))
                && other.unfinished.is_source_of(ticket)
            {
                other.unfinished.deliver(&mut other.shared, wait, ticket);
            }
        }
    }
}
