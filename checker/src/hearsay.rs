//! Finds out whether a host thread can know what another has waited for.
//!
//! Threads tell each other in ways that a trace does not show, so a wait usually counts for all of them. But a thread
//! is *deaf* for as long as it makes no syscall that could bring news, and reads no byte that another has changed since
//! the wait. A replay finds how long that lasts.

use std::ops::Range;

use rewarp_analysis::DeviceLog;
use rewarp_host::replay::{Goal, Moment, Watch};
use rewarp_schema::device::{Action, Operation, Work};
use rewarp_schema::host::Cause;
use rewarp_schema::{DeviceRecord, EventIndex, HostAddr, Tid};

use crate::backtrace::Replay;
use crate::error::Error;

/// A *probe* is one replay to find how long a thread is deaf. It copies all of the program's writable memory twice. So
/// there are few probes, and only of small programs.
const MAX_PROBES: usize = 16;
const MAX_MEMORY: u64 = 256 << 20;
/// How many events are searched after a wait, or for the start of a callback.
const MAX_EVENTS: u64 = 4096;
const MAX_WATCHES: usize = 1024;
/// A wait for no operation leaves no record but its call.
const WAIT_SUFFIX: &str = "Synchronize";
/// The syscalls whose results tell nothing of what other threads have done.
const SILENT_SYSCALLS: [i64; 10] = [
    libc::SYS_nanosleep,
    libc::SYS_clock_nanosleep,
    libc::SYS_sched_yield,
    libc::SYS_clock_gettime,
    libc::SYS_gettimeofday,
    libc::SYS_brk,
    libc::SYS_mmap,
    libc::SYS_munmap,
    libc::SYS_mprotect,
    libc::SYS_madvise,
];

/// A thread that cannot know of a wait until some moment.
#[derive(Clone, Copy)]
pub struct Deafness {
    pub thread: Tid,
    pub until: Moment,
}

/// When the host learns that some operations are over.
#[derive(Clone, Copy)]
pub struct Tidings {
    /// From this event on, every thread may know, except the thread in `deaf`.
    pub since: EventIndex,
    pub deaf: Option<Deafness>,
}

pub struct Hearsay<'a> {
    log: &'a DeviceLog,
    /// The replay for probes, which is started at the first of them.
    host: Option<Replay<'a>>,
    probes_left: usize,
    /// The last two different threads to have called the runtime, the latest first.
    callers: [Option<Tid>; 2],
    last_callback_end: EventIndex,
}

impl<'a> Hearsay<'a> {
    pub fn new(log: &'a DeviceLog, is_wanted: bool) -> Self {
        let probes_left = if is_wanted { MAX_PROBES } else { 0 };
        Hearsay { log, host: None, probes_left, callers: [None; 2], last_callback_end: EventIndex(0) }
    }

    pub fn called(&mut self, thread: Tid) {
        if self.callers[0] != Some(thread) {
            self.callers = [Some(thread), self.callers[0]];
        }
    }

    /// Works out when each thread may know of a wait. Its `record` is at `index` in the log.
    pub fn of_wait(&mut self, index: usize, record: &DeviceRecord) -> Tidings {
        self.tidings(index, record, record.event)
    }

    /// Like `of_wait`, for a callback. Its record is written when it returns, but it may tell the program as soon as
    /// its thread runs.
    pub fn of_callback(&mut self, index: usize, record: &DeviceRecord, submitted: EventIndex) -> Tidings {
        let earliest = submitted.max(std::mem::replace(&mut self.last_callback_end, record.event));
        let mut events = (earliest.0..record.event.0).take(MAX_EVENTS as usize).map(EventIndex);
        let first_own = events.find(|&at| self.log.trace().event(at).is_ok_and(|it| it.tid == record.tid));
        self.tidings(index, record, first_own.unwrap_or(earliest))
    }

    fn tidings(&mut self, index: usize, record: &DeviceRecord, since: EventIndex) -> Tidings {
        let deaf = self.deafness(index, record, since).unwrap_or_else(|error| {
            tracing::warn!(%error, "what one thread has waited for counts for all");
            self.probes_left = 0;
            None
        });
        Tidings { since, deaf }
    }

    /// Finds how long one thread stays deaf to the wait in `record`. That thread is the last to have called the
    /// runtime, apart from the waiter. Returns `None` if it may know at once, or if that cannot be ruled out.
    fn deafness(
        &mut self,
        index: usize,
        record: &DeviceRecord,
        since: EventIndex,
    ) -> Result<Option<Deafness>, Error> {
        let other = self.callers.into_iter().flatten().find(|&thread| thread != record.tid);
        let Some(thread) = other else { return Ok(None) };
        if self.probes_left == 0 {
            return Ok(None);
        }
        let silence = self.silence(thread, since..self.next_news(index, record, thread))?;
        if silence.is_empty() || silence.start <= record.event {
            return Ok(None);
        }
        let host = match &mut self.host {
            Some(host) => host,
            none => none.insert(Replay::start(self.log)?),
        };
        self.probes_left -= 1;
        if !host.skip_to(since)? {
            return Ok(None);
        }
        let Some(before) = writable_memory(host) else {
            tracing::info!("the program has too much memory to tell which thread knows of a wait");
            self.probes_left = 0;
            return Ok(None);
        };
        host.run(&Goal {
            until: Some(Moment { event: silence.start, ..Moment::default() }),
            ..Goal::default()
        })?;
        // Other threads have run since the wait, and any word that they changed may carry the news.
        let Some(watches) = changes(host, &before) else { return Ok(None) };
        host.run(&Goal { before_event: Some(silence.end), watches: &watches, ..Goal::default() })?;
        Ok(Some(Deafness { thread, until: host.machine.now() }))
    }

    /// The next event through which the runtime itself may tell `thread`: a wait, or another thread's call.
    fn next_news(&self, index: usize, wait: &DeviceRecord, thread: Tid) -> EventIndex {
        let may_tell = |record: &DeviceRecord| match record.action {
            Action::Awaited(_) | Action::Ran(Operation { work: Work::Callback, .. }) => true,
            Action::Called { ref function, .. } => {
                record.event > wait.event && (record.tid != thread || function.ends_with(WAIT_SUFFIX))
            }
            _ => false,
        };
        let last = EventIndex(self.log.trace().event_count().min(wait.event.0 + MAX_EVENTS));
        let mut later = self.log.records().range(index + 1..usize::MAX).take_while(|it| it.event < last);
        later.find(|it| may_tell(it)).map_or(last, |it| it.event)
    }

    /// The span of `events` in which `thread` runs and hears nothing. It begins at that thread's first event, and ends
    /// at an event of another thread or one that may bring news.
    fn silence(&self, thread: Tid, events: Range<EventIndex>) -> Result<Range<EventIndex>, Error> {
        let mut start = None;
        let mut end = events.end;
        for at in (events.start.0..events.end.0).map(EventIndex) {
            let event = self.log.trace().event(at)?;
            let is_silent = match event.cause {
                Cause::Syscall(number) => SILENT_SYSCALLS.contains(&number.into()),
                Cause::Instruction | Cause::Trap(_) | Cause::Pause => true,
                Cause::Start | Cause::Signal { .. } => false,
            };
            if event.tid == thread {
                start.get_or_insert(at);
            }
            if start.is_some() && (event.tid != thread || !is_silent) {
                end = at;
                break;
            }
        }
        Ok(start.unwrap_or(end)..end)
    }
}

/// A copy of each writable mapping, with its address. `None` if they are too large.
fn writable_memory(host: &Replay<'_>) -> Option<Vec<(HostAddr, Vec<u8>)>> {
    let mut mappings = host.machine.mappings();
    mappings.retain(|it| it.prot & libc::PROT_WRITE != 0);
    if mappings.iter().map(|it| it.len).sum::<u64>() > MAX_MEMORY {
        return None;
    }
    Some(mappings.iter().map(|it| (it.start, contents(host, it.start, it.len as usize))).collect())
}

/// Reads the program's memory. What cannot be read counts as zeros.
fn contents(host: &Replay<'_>, start: HostAddr, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    host.machine.read(start, &mut bytes);
    bytes
}

/// Makes watchpoints for reads of the words that differ from `before`. Returns `None` if there would be too many.
fn changes(host: &Replay<'_>, before: &[(HostAddr, Vec<u8>)]) -> Option<Vec<Watch>> {
    const WORD: usize = 4;
    let mut watches = Vec::<Watch>::new();
    for (start, old) in before {
        let new = contents(host, *start, old.len());
        if new == *old {
            continue;
        }
        let words = old.as_chunks::<WORD>().0.iter().zip(new.as_chunks().0);
        for (address, _) in (start.0..).step_by(WORD).zip(words).filter(|(_, (old, new))| old != new) {
            let range = HostAddr(address)..HostAddr(address + WORD as u64);
            match watches.last_mut() {
                Some(last) if last.range.end == range.start => last.range.end = range.end,
                _ => watches.push(Watch { range, reads: true, writes: false }),
            }
            if watches.len() > MAX_WATCHES {
                return None;
            }
        }
    }
    Some(watches)
}
