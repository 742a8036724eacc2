//! Keeps track of the asynchronous copies and products that are still using one block's shared memory.
//!
//! Each word that such work touches is *busy* until a thread waits for it, either through its own queue of groups or
//! through a signal. The work is then entered in the word's cell as an ordinary access, made at the time of the wait.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use crate::check::cells::{Cell, Stamp, Strength, Word, words};
use crate::transfer::Ticket;
use crate::{AccessKind, Queue};

/// A run of bytes that one thread's instruction accesses.
#[derive(Clone, Copy)]
pub struct Piece {
    pub issued: Stamp,
    pub offset: u32,
    pub size: u32,
    pub writes: bool,
}

/// One thread's work in one queue, oldest first.
#[derive(Default)]
struct Groups {
    committed: u64,
    /// Each piece comes with the number of its group.
    pieces: VecDeque<(u64, Piece)>,
}

/// The unfinished work on one word.
#[derive(Clone, Copy, Default)]
struct Busy {
    /// The latest write.
    write: Stamp,
    /// The latest read. `reads` counts all that are unfinished.
    read: Stamp,
    reads: u32,
}

/// The wait that ends some work.
#[derive(Clone, Copy)]
pub struct Wait {
    pub step: u64,
    pub thread: u32,
}

/// Threads are counted as in [`Stamp::thread`].
#[derive(Default)]
pub struct Unfinished {
    queued: FxHashMap<(u32, Queue), Groups>,
    signalled: FxHashMap<Ticket, Vec<Piece>>,
    /// The signals that stand for all of a thread's earlier [`Queue::Copies`], with that thread.
    bound: FxHashMap<Ticket, u32>,
    pieces: usize,
    /// For each word. Empty until there is work.
    busy: Vec<Busy>,
}

impl Piece {
    fn words(self) -> impl Iterator<Item = Word> {
        words(self.offset.into(), self.size)
    }

    /// Extends this piece by `next`, if that goes on from it as the pieces of a bulk copy do. Returns whether it did.
    fn absorb(&mut self, next: Piece) -> bool {
        let follows = self.issued == next.issued
            && self.writes == next.writes
            && self.offset.checked_add(self.size) == Some(next.offset)
            && next.offset.is_multiple_of(4);
        if follows {
            self.size += next.size;
        }
        follows
    }
}

impl Unfinished {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.pieces == 0
    }

    /// The unfinished access that one of `kind` to this word conflicts with, and whether that one writes.
    pub fn rival(&self, word: Word, kind: AccessKind, is_asynchronous: bool) -> Option<(Stamp, bool)> {
        let busy = self.busy.get(word.index_in_window())?;
        let writes = kind != AccessKind::Read;
        // Copies may bring the same bytes twice, which the ordinary checks tell by their values.
        let may_repeat = writes && is_asynchronous;
        let are_atomic = kind == AccessKind::Atomic && busy.write.strength == Strength::Tally;
        if busy.write.bytes & word.bytes != 0 && !may_repeat && !are_atomic {
            Some((busy.write, true))
        } else if writes && busy.reads > 0 {
            Some((busy.read, false))
        } else {
            None
        }
    }

    fn occupy(&mut self, piece: Piece, word_count: usize) {
        self.busy.resize(word_count, Busy::default());
        for word in piece.words() {
            let Some(busy) = self.busy.get_mut(word.index_in_window()) else { continue };
            if piece.writes {
                let bytes = busy.write.bytes | word.bytes;
                busy.write = piece.issued;
                busy.write.bytes = bytes;
            } else {
                busy.read = piece.issued;
                busy.reads += 1;
            }
        }
    }

    pub fn add_to_queue(&mut self, piece: Piece, queue: Queue, word_count: usize) {
        self.occupy(piece, word_count);
        let groups = self.queued.entry((piece.issued.thread, queue)).or_default();
        if !groups.pieces.back_mut().is_some_and(|(_, last)| last.absorb(piece)) {
            groups.pieces.push_back((groups.committed, piece));
            self.pieces += 1;
        }
    }

    pub fn add_to_signal(&mut self, piece: Piece, ticket: Ticket, word_count: usize) {
        self.occupy(piece, word_count);
        let pieces = self.signalled.entry(ticket).or_default();
        if !pieces.last_mut().is_some_and(|last| last.absorb(piece)) {
            pieces.push(piece);
            self.pieces += 1;
        }
    }

    pub fn commit(&mut self, thread: u32, queue: Queue) {
        if let Some(groups) = self.queued.get_mut(&(thread, queue)) {
            groups.committed += 1;
        }
    }

    pub fn bind(&mut self, thread: u32, ticket: Ticket) {
        self.bound.insert(ticket, thread);
    }

    /// Ends all but the `left` latest groups of the thread that waits.
    pub fn await_groups(&mut self, cells: &mut [Cell], wait: Wait, queue: Queue, left: u32) {
        while let Some(groups) = self.queued.get_mut(&(wait.thread, queue))
            && let Some(&(group, piece)) = groups.pieces.front()
            && groups.committed - group > left.into()
        {
            groups.pieces.pop_front();
            self.finish(cells, wait, piece);
        }
    }

    /// Ends the work that a signal stands for.
    pub fn deliver(&mut self, cells: &mut [Cell], wait: Wait, ticket: Ticket) {
        for piece in self.signalled.remove(&ticket).unwrap_or_default() {
            self.finish(cells, wait, piece);
        }
        let Some(thread) = self.bound.remove(&ticket) else { return };
        while let Some(groups) = self.queued.get_mut(&(thread, Queue::Copies))
            && let Some(&(_, piece)) = groups.pieces.front()
            && piece.issued.step() < ticket.step
        {
            groups.pieces.pop_front();
            self.finish(cells, wait, piece);
        }
    }

    /// Whether a signal stands for reads of this block's memory. A multicast's writes each have their own barrier.
    pub fn is_source_of(&self, ticket: Ticket) -> bool {
        self.signalled.get(&ticket).is_some_and(|pieces| pieces.iter().any(|piece| !piece.writes))
    }

    fn finish(&mut self, cells: &mut [Cell], wait: Wait, piece: Piece) {
        self.pieces -= 1;
        let mut stamp = Stamp::new(wait.step, wait.thread, piece.issued.site, piece.issued.strength);
        for word in piece.words() {
            let Some(busy) = self.busy.get_mut(word.index_in_window()) else { continue };
            let cell = &mut cells[word.index_in_window()];
            stamp.bytes = word.bytes;
            let is_written_again =
                busy.write.thread == piece.issued.thread && busy.write.step() > piece.issued.step();
            if !piece.writes {
                busy.reads -= 1;
                cell.reads[0] = stamp;
            } else if busy.write.bytes != 0 && !is_written_again {
                stamp.bytes |= busy.write.bytes;
                busy.write.bytes = 0;
                cell.write = stamp;
            }
        }
    }
}
