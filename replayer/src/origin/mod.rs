//! Follows a value back in time: to its last write, or on through registers to where it was made.
//!
//! `last` uses `writer.rs`, which goes back to the write of some memory. `origin` uses `trail.rs`, which repeats that
//! from each instruction to one of its operands. The chain of values is the *trail*, and `story.rs` turns it into
//! rows for the user. The other files each get a trail past one obstacle.

mod argument;
mod boundary;
mod choice;
mod doubts;
mod forward;
mod history;
mod judge;
mod memcpy;
mod oldest;
mod overflow;
mod ranks;
mod route;
mod story;
mod trail;
mod turning;
mod wrap;
mod writer;
mod x86;

use doubts::Doubts;
use history::History;
use rewarp_schema::LaunchIndex;
pub use route::Route;
pub use story::Account;
pub use writer::Found;

use crate::engine::Cause;
use crate::position::{Destination, Position};
use crate::scratch::Scratch;
use crate::symbols::{Scope, SymbolCache, host_frames, return_addresses};
use crate::target::Side;
use crate::timeline::Timeline;
use crate::{Error, Result};

/// Bytes of one target's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bytes {
    pub side: Side,
    pub start: u64,
    pub len: u64,
    /// For a block's own memory, such as shared memory or registers, the launch and the block that it belongs to.
    pub owner: Option<(LaunchIndex, u64)>,
}

/// One question about the past, in progress. It moves the timeline freely, and leaves it wherever it has looked last.
pub struct Search<'a> {
    timeline: &'a mut Timeline,
    scratch: &'a Scratch,
    symbols: &'a mut SymbolCache,
    /// The recent instructions of the thread whose register was looked up last.
    history: Option<History>,
    /// How many host instructions have been single-stepped.
    stepped: usize,
    /// How often the trail has come from another rank to get here.
    crossings: usize,
    doubts: Doubts,
}

impl<'a> Search<'a> {
    pub fn new(timeline: &'a mut Timeline, scratch: &'a Scratch, symbols: &'a mut SymbolCache) -> Self {
        Self {
            timeline,
            scratch,
            symbols,
            history: None,
            stepped: 0,
            crossings: 0,
            doubts: Doubts::default(),
        }
    }

    /// Runs `look` with a new search, and then puts the timeline back where it was.
    pub fn run<T>(
        timeline: &mut Timeline,
        scratch: &Scratch,
        symbols: &mut SymbolCache,
        look: impl FnOnce(&mut Search) -> Result<T>,
    ) -> Result<T> {
        let here = timeline.position();
        let mut found = None;
        let outcome = timeline.moving(|timeline| {
            found = Some(look(&mut Search::new(timeline, scratch, symbols))?);
            Ok(Cause::Arrived)
        });
        timeline.moving(|timeline| timeline.go(here.into()))?;
        outcome.and(found.ok_or(Error::Interrupted))
    }

    /// What to say of bytes that have no writer in the trace.
    fn unwritten(&self, Bytes { len, start, owner, .. }: Bytes) -> String {
        if owner.is_none() && self.timeline.log().trace().opening().is_some() {
            return format!(
                "the {len} bytes at {start:#x} were last written before the trace begins, if ever: it has only the end of the run"
            );
        }
        format!("nothing has written the {len} bytes at {start:#x}: they are as loaded, or uninitialized")
    }

    /// Goes to the call that asked for a launch, which may be earlier than the call in which it ran. Returns `None`
    /// if the trace has no host.
    fn go_to_submission(&mut self, launch: LaunchIndex) -> Result<Option<Position>> {
        let submitted = self.timeline.log().launch(launch)?.submitted;
        if !matches!(self.timeline.start(), Position::Host(_)) {
            return Ok(None);
        }
        self.timeline.go(Destination::BeforeEvent(submitted))?;
        Ok(Some(self.timeline.position()))
    }

    pub fn launch_backtrace(&mut self, launch: LaunchIndex) -> Result<Vec<Scope>> {
        if self.go_to_submission(launch)?.is_none() {
            return Ok(Vec::new());
        }
        Ok(host_frames(self.timeline, self.scratch, self.symbols))
    }

    /// The host's return addresses at the call that asked for a launch.
    pub fn launch_callers(&mut self, launch: LaunchIndex) -> Result<Vec<u64>> {
        if self.go_to_submission(launch)?.is_none() {
            return Ok(Vec::new());
        }
        Ok(return_addresses(self.timeline, self.symbols, &|path| self.scratch.copy_of(path)))
    }
}
