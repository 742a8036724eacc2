//! Keeps the table of [permits](crate::permit) in the context, for `trap_routine.rs` to search.
//!
//! The table is a hash table of chains, with the newest permit first. None is ever taken out. To withdraw an address
//! space's permits, it gets a new *stamp*, which none of them has. A table that is full starts afresh.

use std::collections::HashSet;

use zerocopy::{Immutable, IntoBytes};

use super::record::{OutputHeader, Record, place_in_record};
use crate::layout::*;
use crate::permit::{Continuation, Permit, SEEN_REGISTER_BYTES, Terms};
use crate::record::thread::Thread;
use crate::translate::context::Context;
use crate::translate::unique_number;

pub const HASH_MULTIPLIER: u64 = 0x9e37_79b9_7f4a_7c15;
pub const BUCKET_BITS: u32 = (PERMIT_BUCKETS.end - PERMIT_BUCKETS.start).ilog2() - 2;
/// A call with more to copy, or more to test, always takes a stop.
const MOST_RECORD_BYTES: usize = 64 << 10;
const MOST_STEPS: usize = 512;

/// The values of [`DEFERRAL`].
pub const CLOSED: u64 = 0;
pub const OPEN: u64 = 1;
pub const OPEN_UNTIL_FAULT: u64 = 2;

/// A permit in the table. Its steps follow, the last of which is [`RETURN_ZERO`] or [`JUMP`].
#[derive(IntoBytes, Immutable)]
#[repr(C)]
pub struct Header {
    pub pc: u64,
    pub stamp: u64,
    pub tid: u64,
    pub target: u64,
    pub trap: u32,
    /// The address of the next permit in the chain, or 0.
    pub next: u32,
}

#[derive(Default, IntoBytes, Immutable)]
#[repr(C)]
pub struct Step {
    pub kind: u32,
    /// A place in the call's record.
    pub place: u32,
    pub least: u32,
    /// For a test, how far above `least` the number may lie. Otherwise a count of bytes.
    pub span: u32,
}

/// The kinds of step.
pub const TEST: u32 = 0;
pub const COPY: u32 = 1;
pub const SCAN: u32 = 2;
pub const RETURN_ZERO: u32 = 3;
pub const JUMP: u32 = 4;

/// What an address space may defer.
#[derive(Default)]
pub struct Permits {
    /// The stamp of its permits, if it has any.
    stamp: Option<u64>,
    /// The threads that have permits.
    holders: HashSet<i32>,
    /// The process's count of page faults, as of a time since which it has written no tracked memory. Such memory is
    /// write-protected, so any write by the program changes that count.
    unwritten_at: Option<u64>,
}

impl Permits {
    pub fn has_any(&self) -> bool {
        self.stamp.is_some()
    }

    pub fn withdraw(&mut self) {
        self.stamp = None;
        self.holders.clear();
    }

    /// A later thread may get the same id.
    pub fn thread_ended(&mut self, tid: i32) {
        if self.holders.contains(&tid) {
            self.withdraw();
        }
    }

    /// Notes that the tracked memory has just been write-protected. The count that the routine last saw may be too
    /// low by now, which only costs a stop.
    pub fn note_protected(&mut self, context: &Context) {
        self.unwritten_at = Some(context.get(FAULTS_SEEN));
    }

    /// Notes a change of memory that the supervisor may have made. That lifts the protection with no fault.
    pub fn note_changed(&mut self) {
        self.unwritten_at = None;
    }

    /// Tells the routine what thread `tid` may defer in its next run.
    pub fn publish(&self, context: &Context, tid: i32, terms: Option<Terms>) {
        let stamp = self.stamp.unwrap_or(0);
        if context.get(PERMIT_STAMP) != stamp {
            // Processes share a context, and each has a count of its own.
            context.set(FAULTS_SEEN, 0);
        }
        context.set(PERMIT_STAMP, stamp);
        context.set(PERMIT_TID, tid as u64);
        context.set(WAS_PERMITTED, 0);
        context.set(DEFERRAL, CLOSED);
        let Some(Terms { avoided, needs_unwritten }) = terms else { return };
        context.set(AVOIDED_START, avoided.start);
        context.set(AVOIDED_BYTES, avoided.end - avoided.start);
        if !needs_unwritten {
            context.set(DEFERRAL, OPEN);
        } else if let Some(faults) = self.unwritten_at {
            context.set(FAULTS_ALLOWED, faults);
            context.set(DEFERRAL, OPEN_UNTIL_FAULT);
        }
    }
}

/// Gives `thread` a permit for the trap at which it stands, unless the routine has just found one.
pub fn add_permit(thread: &Thread, trap: u32, permit: &Permit) {
    let context = thread.context();
    if context.get(WAS_PERMITTED) != 0 {
        return;
    }
    let Some(steps) = steps_of(permit) else { return };
    let bytes = (size_of::<Header>() + steps.as_bytes().len()) as u64;
    if PERMITS.start + context.permit_bytes.get() + bytes > PERMITS.end {
        context.write(PERMIT_BUCKETS.start, &vec![0; size_of::<u32>() << BUCKET_BITS]);
        context.permit_bytes.set(0);
    }
    let at = PERMITS.start + context.permit_bytes.get();
    context.permit_bytes.update(|used| used + bytes);

    let pc = thread.registers.rip;
    let key = if fixes_first_argument(permit) { pc.wrapping_add(thread.registers.rdi) } else { pc };
    let hash = key.wrapping_mul(HASH_MULTIPLIER) >> (u64::BITS - BUCKET_BITS);
    let bucket = PERMIT_BUCKETS.start + hash * size_of::<u32>() as u64;
    let mut next = 0u32;
    context.read(bucket, next.as_mut_bytes());
    let permits = &mut thread.memory.borrow_mut().permits;
    permits.holders.insert(thread.tid());
    let stamp = *permits.stamp.get_or_insert_with(unique_number);
    let target = if let Continuation::JumpsTo(target) = permit.outcome { target } else { 0 };
    context.write(at, Header { pc, stamp, tid: thread.tid() as u64, target, trap, next }.as_bytes());
    context.write(at + size_of::<Header>() as u64, steps.as_bytes());
    context.write(bucket, (at as u32).as_bytes());
}

/// Whether both halves of `rdi` must be as they are now. It then goes into the hash, since it tells kernels apart.
fn fixes_first_argument(permit: &Permit) -> bool {
    let tests = permit.tests.iter().filter(|test| test.place < size_of::<u64>());
    tests.filter(|test| test.allowed.start() == test.allowed.end()).count() == 2
}

/// The steps that check and copy a call. A pointer is followed only after all that was seen before it has passed.
fn steps_of(permit: &Permit) -> Option<Vec<Step>> {
    // For the registers and then each copy: where it begins among the seen bytes, and where in the record.
    let mut parts = vec![(0, 0)];
    let in_record = |parts: &[(usize, usize)], place: usize| {
        let (seen_start, record_start) = parts[parts.partition_point(|&(start, _)| start <= place) - 1];
        let offset = if seen_start == 0 { place_in_record(place) } else { record_start + place - seen_start };
        offset as u32
    };
    let mut seen_bytes = SEEN_REGISTER_BYTES;
    let mut record_bytes = size_of::<Record>();
    let mut copies = permit.copies.iter();
    let mut tests = permit.tests.iter().peekable();
    let mut steps = Vec::new();
    let mut scans = Vec::new();
    loop {
        while let Some(test) = tests.next_if(|test| test.place < seen_bytes) {
            let least = *test.allowed.start();
            let span = test.allowed.end().checked_sub(least)?;
            steps.push(Step { kind: TEST, place: in_record(&parts, test.place), least, span });
        }
        let Some(copy) = copies.next() else { break };
        let span = u32::try_from(copy.len).ok()?;
        steps.push(Step { kind: COPY, place: in_record(&parts, copy.pointer), span, ..Step::default() });
        record_bytes += size_of::<OutputHeader>();
        parts.push((seen_bytes, record_bytes));
        if copy.is_scanned && copy.len >= size_of::<u64>() {
            scans.push(Step { kind: SCAN, place: record_bytes as u32, span, ..Step::default() });
        }
        seen_bytes += copy.len;
        record_bytes += copy.len;
    }
    steps.append(&mut scans);
    let kind = if let Continuation::Returns = permit.outcome { RETURN_ZERO } else { JUMP };
    steps.push(Step { kind, ..Step::default() });
    if record_bytes <= MOST_RECORD_BYTES && steps.len() <= MOST_STEPS { Some(steps) } else { None }
}
