//! The options `--from` and `--to` of `rewarp pack`: turns launches or positions into the range of events to keep.

use std::ops::Range;
use std::sync::Arc;

use anyhow::{Result, ensure};
use rewarp_analysis::cut::FIRST_EVENT;
use rewarp_analysis::{DeviceLog, LogError};
use rewarp_replayer::{Destination, Place};
use rewarp_schema::{EventIndex, LaunchIndex, Step, Trace};

#[derive(clap::Args)]
pub struct RangeOptions {
    /// Leave out all before this launch, or this position of the debugger
    #[arg(long, value_name = "N|POSITION", value_parser = destination, conflicts_with = "launch")]
    from: Option<Destination>,
    /// Leave out all after it
    #[arg(long, value_name = "N|POSITION", value_parser = destination, conflicts_with = "launch")]
    to: Option<Destination>,
}

fn destination(text: &str) -> Result<Destination, String> {
    if let Ok(launch) = text.trim().parse() {
        return Ok(Destination::Launch(LaunchIndex(launch), Step(0)));
    }
    let place: Result<Place, _> = text.trim().parse();
    place
        .map(|it| it.destination)
        .map_err(|_| "give a launch's number, or what `when` prints in the debugger".into())
}

/// The events from the call that submits a launch to the one in which it runs.
fn events_of(trace: &Trace, logs: &[DeviceLog], destination: Destination) -> Result<Range<EventIndex>> {
    let alone = |event: EventIndex| event..EventIndex(event.0.saturating_add(1));
    let events = match destination {
        Destination::Start => alone(FIRST_EVENT),
        Destination::End => alone(EventIndex(trace.event_count().saturating_sub(1))),
        Destination::BeforeEvent(event) => alone(event),
        Destination::Moment(moment) => alone(moment.event),
        Destination::Launch(index, _) => {
            let (_, launch) = DeviceLog::find_launch(logs, index).ok_or(LogError::NoLaunch(index))?;
            launch.submitted..alone(launch.event).end
        }
    };
    ensure!(
        events.start.0 < trace.event_count(),
        "this recording has no such position; `when` prints those that it has"
    );
    Ok(events)
}

impl RangeOptions {
    /// `None` if all of the trace is wanted.
    pub fn events(&self, trace: &Arc<Trace>) -> Result<Option<Range<EventIndex>>> {
        if self.from.is_none() && self.to.is_none() {
            return Ok(None);
        }
        ensure!(trace.event_count() > FIRST_EVENT.0, "this trace has no run of the host to cut");
        let logs = DeviceLog::open_all(trace)?;
        let start = events_of(trace, &logs, self.from.unwrap_or(Destination::Start))?.start;
        let end = events_of(trace, &logs, self.to.unwrap_or(Destination::End))?.end;
        ensure!(start < end, "--to lies before --from; swap them");
        let dropped = logs.iter().flat_map(DeviceLog::launches).filter(|launch| launch.event < start).count();
        if dropped > 0 {
            eprintln!(
                "rewarp: launches count from the start of the range, so launch {dropped} becomes launch 0"
            );
        }
        Ok(Some(start..end))
    }
}
