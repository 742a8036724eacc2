//! Finds where a rank's main thread stands while its job hangs.
//!
//! A rank that never comes to a collective has no call to show. Nor has one that waits, if its trace is a window that
//! begins after the call.

use std::sync::Arc;

use rewarp_analysis::cut::FIRST_EVENT;
use rewarp_analysis::job::Process;
use rewarp_schema::host::Cause;
use rewarp_schema::{EventIndex, Tid, Trace};

use super::ENDING_SIGNALS;
use crate::Error;
use crate::backtrace::{Replay, Stopped};
use crate::finding::Note;

/// The signal that ends a job is looked for among so many of the last events.
const MAX_EVENTS_AFTER_SIGNAL: u64 = 200_000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum When {
    TraceBegins,
    JobEnds,
}

/// The last event, or else the signal that ends the process, since a handler may take the thread elsewhere.
fn end_of_job(trace: &Trace, process: &Process) -> Result<EventIndex, Error> {
    let count = trace.event_count();
    let first = count.saturating_sub(MAX_EVENTS_AFTER_SIGNAL).max(process.last_call.unwrap_or_default().0);
    for index in (first..count).map(EventIndex) {
        let event = trace.event(index)?;
        if let Cause::Signal { number, .. } = event.cause
            && event.tid == Tid(process.pid.0)
            && ENDING_SIGNALS.contains(&number)
        {
            return Ok(index);
        }
    }
    Ok(EventIndex(count.saturating_sub(1)))
}

/// A note with this text and the backtrace of the process's main thread. `None` if that has no line of the user's.
pub fn note(trace: &Arc<Trace>, process: &Process, when: When, text: String) -> Result<Option<Note>, Error> {
    let event = match when {
        When::TraceBegins => FIRST_EVENT,
        When::JobEnds => end_of_job(trace, process)?,
    };
    let mut host = Replay::towards(trace, Some(process.pid), event)?;
    // If the process ends sooner, the replay stops just before that.
    host.go_to(event)?;
    let frames = host.backtrace_of(Tid(process.pid.0), Stopped::AfterAccess);
    let note = Note { text, position: format!("E{}", host.machine.now().event), frames, is_call: true };
    Ok(if note.users_site().is_some() { Some(note) } else { None })
}
