//! The types with which a debugger drives a replay: a [`Goal`] says how far to run, and a [`Stop`] why the run ended.
//!
//! A [`Moment`] names any point of the host's run, in a way that is the same in every replay.

use std::collections::BTreeSet;
use std::fmt;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;

use rewarp_schema::{EventIndex, HostAddr, Pid, Ticks, Tid};

/// The instant just before the instruction at `pc` executes. Field order is time order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Moment {
    /// The next event to apply.
    pub event: EventIndex,
    pub ticks: Ticks,
    pub pc: HostAddr,
    /// Iterations of a `rep` instruction that are already done.
    pub repeats: u64,
}

/// The position that users see.
impl fmt::Display for Moment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}:{:x}", self.event, self.ticks, self.pc.0)?;
        if self.repeats == 0 { Ok(()) } else { write!(f, ":{}", self.repeats) }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The process to debug. By default it is the first.
    pub process: Option<Pid>,
    /// Starts the first process, like any other, at its last `exec`. That takes a pass over the trace.
    pub from_last_exec: bool,
}

/// A run stops at the first of these that is met.
#[derive(Clone, Copy, Default)]
pub struct Goal<'a> {
    /// A moment that was seen before.
    pub until: Option<Moment>,
    /// The first moment with at least this many ticks.
    pub until_ticks: Option<Ticks>,
    /// The last moment before this event is applied.
    pub before_event: Option<EventIndex>,
    /// One instruction. A syscall or a trap counts as one, with its event.
    pub single_step: bool,
    /// The first moment at which this thread is the one that runs.
    pub thread: Option<Tid>,
    /// Addresses to stop at. None is hit at the moment that the run starts from.
    pub breakpoints: Option<&'a BTreeSet<HostAddr>>,
    pub watches: &'a [Watch],
    pub probes: Option<&'a Probes>,
    pub interrupt: Option<&'a AtomicBool>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Watch {
    pub range: Range<HostAddr>,
    pub reads: bool,
    pub writes: bool,
}

/// Watches `ranges` for reads of one or two bytes that the instructions in `code` make, as when an interpreter fetches
/// its bytecode. Unlike a [`Watch`], a probe leaves all other code at full speed.
#[derive(Clone, Debug, Default)]
pub struct Probes {
    pub code: Range<HostAddr>,
    pub ranges: Vec<Range<HostAddr>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// Just after a read that hits one of `goal.probes`, at this address.
    Probe(HostAddr),
    /// Just after an access to `goal.watches[watch]`.
    Watch {
        watch: usize,
    },
    /// At a limit, a breakpoint or the end of a step.
    Reached,
    /// A signal is about to be delivered. For a fault, the pc is on the faulting instruction.
    Signal(i32),
    Interrupted,
    /// The last moment of the process, whose memory is still readable.
    End,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Thread {
    pub tid: Tid,
    pub name: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mapping {
    pub start: HostAddr,
    pub len: u64,
    /// `PROT_*` bits.
    pub prot: i32,
    pub offset: u64,
    /// The path that the file had when it was recorded.
    pub path: Option<PathBuf>,
    /// It is part of the main stack. In a replay, that includes all the room into which it could grow.
    pub is_stack: bool,
}
