//! Asynchronous copies: those that a thread must wait for before it uses their memory.
//!
//! A copy's bytes move at once, except under a shuffled schedule, where they move only when something waits for them.
//! Under either, a barrier in shared memory hears of a copy only once a wait at that barrier would otherwise fail.

use rewarp_schema::DeviceAddr;
use rewarp_schema::device::Schedule;
use rustc_hash::FxHashMap;

use crate::lanes::has_lane;
use crate::{AccessKind, Addresses, Context, Flow, Global, Mask, Row, each, window};

/// The most bytes that a lane copies in one access.
pub const PIECE_BYTES: u32 = 16;

/// A kind of asynchronous work. Each thread commits and waits for groups of each kind separately.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Queue {
    Copies,
    BulkCopies,
    Products,
}

/// How a thread learns that asynchronous work is over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Completion {
    /// It waits for the work's group.
    Group(Queue),
    /// It waits at a barrier that the work sends a [`Signal`] to.
    Signal,
}

/// Names a signal by who sent it, and when.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Ticket {
    pub step: u64,
    pub lane: usize,
}

/// What copies tell a barrier in shared memory when they are over.
#[derive(Clone, Copy, Debug)]
pub struct Signal {
    pub arrivals: u32,
    pub bytes: u32,
}

/// What an instruction has done to asynchronous work, for observers.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Progress {
    Committed(Queue),
    /// All but so many of the latest groups are over.
    Awaited {
        queue: Queue,
        left: u32,
    },
    /// The lanes' copies so far are over when the signals that they now send arrive.
    Bound,
    Delivered(Ticket),
}

#[derive(Clone, Copy)]
enum Source {
    Bytes([u8; PIECE_BYTES as usize]),
    /// An offset in the block's shared memory, which is read late too.
    Shared(u32),
}

/// A piece of a copy that has not been made yet.
#[derive(Clone)]
struct Held {
    thread: u32,
    to: u64,
    len: u32,
    source: Source,
    queue: Option<Queue>,
    /// How many groups its thread had committed to its queue before it.
    group: u64,
    ticket: Option<Ticket>,
}

#[derive(Clone)]
struct Sent {
    barrier: u64,
    signal: Signal,
    ticket: Ticket,
}

/// The copies that a block is yet to complete. They are to its own shared memory, or to global memory.
#[derive(Clone, Default)]
pub(crate) struct Transfers {
    held: Vec<Held>,
    signals: Vec<Sent>,
    /// How many groups each thread has committed, under a shuffled schedule.
    commits: FxHashMap<(u32, Queue), u64>,
}

impl Transfers {
    pub fn clear(&mut self) {
        self.held.clear();
        self.signals.clear();
        self.commits.clear();
    }

    fn committed(&self, thread: u32, queue: Queue) -> u64 {
        self.commits.get(&(thread, queue)).copied().unwrap_or(0)
    }

    /// Makes the copies that `is_due` chooses, in the order of their issue.
    fn land(&mut self, shared: &mut [u8], global: &mut Global, is_due: impl Fn(&Held) -> bool) {
        for Held { to, len, source, .. } in self.held.extract_if(.., |it| is_due(it)) {
            let len = len as usize;
            let mut bytes = [0; PIECE_BYTES as usize];
            match source {
                Source::Bytes(early) => bytes = early,
                Source::Shared(offset) => bytes[..len].copy_from_slice(&shared[offset as usize..][..len]),
            }
            if window::of(to) == window::SHARED {
                shared[to as u32 as usize..][..len].copy_from_slice(&bytes[..len]);
            } else if let Err(error) = global.write(DeviceAddr(to), &bytes[..len]) {
                tracing::warn!(%error, "a late copy is lost");
            }
        }
    }

    /// Makes all the copies that are still held, since their block has ended.
    pub fn finish(&mut self, shared: &mut [u8], global: &mut Global) {
        self.land(shared, global, |_| true);
    }
}

impl<const W: usize> Context<'_, W> {
    /// Launches that were recorded in format 1 did all asynchronous work at once.
    pub fn defers_signals(&self) -> bool {
        self.launch.schedule != Schedule::Format1
    }

    fn defers_copies(&self) -> bool {
        self.launch.shuffle.is_some() && self.defers_signals()
    }

    fn tell(&mut self, progress: Progress) {
        if self.is_observed() {
            self.effects.progress.push(progress);
        }
    }

    /// Names the signal that `lane` sends in this instruction.
    fn ticket(&self, lane: usize) -> Ticket {
        Ticket { step: self.step.0, lane }
    }

    /// The transfers of the block that owns the memory at `address`, and the address as that block knows it.
    fn transfers_at(&mut self, address: u64) -> Option<(&mut Transfers, u64)> {
        let (owner, address) = self.clusters.owner(self.block, address)?;
        if owner == self.block {
            return Some((self.transfers, address));
        }
        Some((&mut self.peers.get_mut(owner)?.transfers, address))
    }

    fn hold(&mut self, lane: usize, to: u64, len: u32, source: Source, completion: Completion) {
        let thread = self.first_thread + lane as u32;
        let mut held = Held { thread, to, len, source, queue: None, group: 0, ticket: None };
        match completion {
            Completion::Group(queue) => {
                held.queue = Some(queue);
                held.group = self.transfers.committed(thread, queue);
            }
            Completion::Signal => held.ticket = Some(self.ticket(lane)),
        }
        if let Some((transfers, to)) = self.transfers_at(to) {
            transfers.held.push(Held { to, ..held });
        }
    }

    /// Like [`Context::store`], for at most [`PIECE_BYTES`] that need not be there until `completion`.
    #[inline]
    pub fn store_later(
        &mut self,
        to: &Addresses<W>,
        size: u32,
        from: &[Row<W>],
        completion: Completion,
    ) -> Result<(), Flow> {
        if !self.defers_copies() || window::of(to.lead(self.lanes)) != window::SHARED {
            return self.store(to, size, from);
        }
        self.announce_store(to, size, from)?;
        for lane in each(self.lanes) {
            let mut bytes = [0; PIECE_BYTES as usize];
            for (word, row) in bytes.as_chunks_mut().0.iter_mut().zip(from) {
                *word = row[lane].to_le_bytes();
            }
            self.hold(lane, to.get(lane), size, Source::Bytes(bytes), completion);
        }
        Ok(())
    }

    /// Copies at most [`PIECE_BYTES`] in each lane, by the time of `completion`.
    pub fn copy_later(
        &mut self,
        to: &Addresses<W>,
        from: &Addresses<W>,
        size: u32,
        completion: Completion,
    ) -> Result<(), Flow> {
        let mut words = [Row::ZERO; PIECE_BYTES as usize / 4];
        let words = &mut words[..size.div_ceil(4) as usize];
        self.load(from, size, words)?;
        let leaves_block = |lane: usize| {
            let source = from.get(lane);
            window::of(source) == window::SHARED
                && window::rank_of(source).is_none()
                && window::of(to.get(lane)) < window::SHARED
        };
        if !self.defers_copies() || !each(self.lanes).all(leaves_block) {
            return self.store_later(to, size, words, completion);
        }
        self.announce_store(to, size, words)?;
        for lane in each(self.lanes) {
            self.hold(lane, to.get(lane), size, Source::Shared(from.low[lane]), completion);
        }
        Ok(())
    }

    /// Faults as a store would, and shows it to observers, without making it.
    fn announce_store(&mut self, to: &Addresses<W>, size: u32, from: &[Row<W>]) -> Result<(), Flow> {
        if self.is_observed() {
            self.observe(to, size, AccessKind::Write);
            self.effects.stored.extend_from_slice(from);
        }
        self.probe(to, size, AccessKind::Write)
    }

    /// Whether a piece is in `queue`, and of one of the executing lanes.
    fn is_own(&self, queue: Queue) -> impl Fn(&Held) -> bool + use<W> {
        let first_thread = self.first_thread;
        let lanes: Mask = self.lanes;
        move |held| {
            let lane = held.thread.wrapping_sub(first_thread) as usize;
            held.queue == Some(queue) && lane < W && has_lane(lanes, lane)
        }
    }

    /// Ends each lane's present group.
    pub fn commit(&mut self, queue: Queue) {
        self.tell(Progress::Committed(queue));
        if self.defers_copies() {
            for lane in each(self.lanes) {
                *self.transfers.commits.entry((self.first_thread + lane as u32, queue)).or_default() += 1;
            }
        }
    }

    /// Completes each lane's groups, except the `left` latest.
    pub fn await_groups(&mut self, queue: Queue, left: u32) {
        self.tell(Progress::Awaited { queue, left });
        if self.transfers.held.is_empty() {
            return;
        }
        let is_own = self.is_own(queue);
        let first_thread = self.first_thread;
        let committed: [u64; W] =
            std::array::from_fn(|lane| self.transfers.committed(first_thread + lane as u32, queue));
        let is_due =
            |it: &Held| is_own(it) && committed[(it.thread - first_thread) as usize] - it.group > left.into();
        self.transfers.land(self.shared, self.global, is_due);
    }

    /// Makes each lane's [`Queue::Copies`] so far part of the signal that it sends in this instruction.
    pub fn bind_copies(&mut self) {
        self.tell(Progress::Bound);
        let is_own = self.is_own(Queue::Copies);
        for held in self.transfers.held.iter_mut().filter(|it| is_own(it)) {
            let lane = (held.thread - self.first_thread) as usize;
            held.ticket.get_or_insert(Ticket { step: self.step.0, lane });
        }
    }

    /// Leaves a signal for the barrier at this address, for when a thread needs it.
    pub fn send(&mut self, lane: usize, barrier: u64, signal: Signal) {
        let ticket = self.ticket(lane);
        if let Some((transfers, barrier)) = self.transfers_at(barrier) {
            transfers.signals.push(Sent { barrier, signal, ticket });
        }
    }

    pub fn has_signals(&self) -> bool {
        !self.transfers.signals.is_empty()
    }

    /// Takes the oldest signal for one of the block's own barriers, and completes its copies.
    pub fn receive(&mut self, barrier: u64) -> Option<Signal> {
        let barrier = window::without_rank(barrier);
        let index = self.transfers.signals.iter().position(|it| it.barrier == barrier)?;
        let Sent { signal, ticket, .. } = self.transfers.signals.remove(index);
        self.tell(Progress::Delivered(ticket));
        self.transfers.land(self.shared, self.global, |it| it.ticket == Some(ticket));
        Some(signal)
    }
}
