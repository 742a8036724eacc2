//! Finds where a rank's main thread stands while its job hangs.
//!
//! A rank that never comes to a collective has no call to show. Nor has one that waits, if its trace is a window that
//! begins after the call.

use std::sync::Arc;

use rewarp_analysis::cut::FIRST_EVENT;
use rewarp_schema::host::Cause;
use rewarp_schema::{EventIndex, Pid, Tid, Trace};

use super::ENDING_SIGNALS;
use crate::Error;
use crate::backtrace::{Replay, Stopped};
use crate::finding::Note;

/// The signal that ends a job is looked for among so many of the last events.
const MAX_EVENTS_AFTER_SIGNAL: u64 = 200_000;

#[derive(Clone, Copy)]
pub enum When {
    TraceBegins,
    JobEnds,
}

/// The last event, or else the signal that ends the job, since a handler may take the thread elsewhere.
fn end_of_job(trace: &Trace) -> Result<EventIndex, Error> {
    let count = trace.event_count();
    for event in (count.saturating_sub(MAX_EVENTS_AFTER_SIGNAL)..count).map(EventIndex) {
        if let Cause::Signal { number, .. } = trace.event(event)?.cause
            && ENDING_SIGNALS.contains(&number)
        {
            return Ok(event);
        }
    }
    Ok(EventIndex(count.saturating_sub(1)))
}

/// A note with this text and the backtrace of the process's main thread. `None` if that has no line of the user's.
pub fn note(trace: &Arc<Trace>, pid: Pid, when: When, text: String) -> Result<Option<Note>, Error> {
    let event = match when {
        When::TraceBegins => FIRST_EVENT,
        When::JobEnds => end_of_job(trace)?,
    };
    let mut host = Replay::of_process(trace, Some(pid))?;
    // If the process ends sooner, the replay stops just before that.
    host.skip_to(event)?;
    let frames = host.backtrace_of(Tid(pid.0), Stopped::AfterAccess);
    let note = Note { text, position: format!("E{}", host.machine.now().event), frames, is_call: true };
    Ok(if note.users_site().is_some() { Some(note) } else { None })
}
