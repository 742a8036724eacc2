//! Puts the differences between two runs in the terms of the program's source.
//!
//! `rewarp_analysis::diff` knows only launches and addresses. This adds what takes a replay of the host: who made
//! each launch, which line allocated a buffer, and which Python variable holds it.

use std::sync::Arc;

use rewarp_analysis::diff::{Divergence, Example, Report};
use rewarp_analysis::{Caller, DeviceLog};
use rewarp_schema::{EventIndex, LaunchIndex, Trace};

use crate::Result;
use crate::commands::arguments;
use crate::engine::{Budget, Modules};
use crate::origin::Search;
use crate::position::Destination;
use crate::python::named_tensors;
use crate::scratch::Scratch;
use crate::symbols::{Scope, SymbolCache, host_frames, operator_of};
use crate::tensor::NamedTensor;
use crate::timeline::Timeline;

/// At most this many differences are explained, since each costs a few seeks of the host.
const MOST_EXPLAINED: usize = 20;

/// Adds arguments, callers, the lines that allocated, and the names of tensors. It replays the host of the first
/// run, or of the second for a launch that only that has.
pub fn explain_differences(traces: [&Arc<Trace>; 2], report: &mut Report) -> Result<()> {
    let mut divergences: Vec<_> =
        report.first.iter_mut().chain(&mut report.later).take(MOST_EXPLAINED).collect();
    let Some(first) = divergences.first() else { return Ok(()) };
    let run = usize::from(first.launches[0].is_none());
    let logs = [DeviceLog::open_all(traces[0])?, DeviceLog::open_all(traces[1])?];
    let process =
        DeviceLog::find_launch(&logs[run], LaunchIndex(first.launch)).and_then(|(log, _)| log.pid());
    for divergence in divergences.iter_mut().filter(|it| it.arguments_differ) {
        let [left, right] = [0, 1].map(|run| describe_arguments(&logs[run], divergence.launches[run]?));
        divergence.arguments = left.zip(right).map(Into::into);
    }
    if traces[run].event_count() == 0 {
        return Ok(());
    }
    let mut host = Host {
        timeline: Timeline::open(traces[run].clone(), process, Budget::default(), Arc::default())?,
        scratch: Scratch::of_trace(traces[run].clone())?,
        symbols: SymbolCache::default(),
    };
    divergences.into_iter().try_for_each(|divergence| host.explain(divergence))
}

fn describe_arguments(logs: &[DeviceLog], launch: u64) -> Option<String> {
    let (log, launch) = DeviceLog::find_launch(logs, LaunchIndex(launch))?;
    Some(arguments(&Modules::load(log), &mut SymbolCache::default(), launch))
}

struct Host {
    timeline: Timeline,
    scratch: Scratch,
    symbols: SymbolCache,
}

impl Host {
    fn explain(&mut self, divergence: &mut Divergence) -> Result<()> {
        let launch = LaunchIndex(divergence.launch);
        // The launch belongs to another process.
        if self.timeline.log().launch(launch).is_err() {
            return Ok(());
        }
        let elements = &mut divergence.differences.elements;
        for alike in elements.chunk_by_mut(|one, next| one.allocated == next.allocated) {
            // The line that made a framework's pool grow says nothing about a tensor in it.
            if alike[0].is_part {
                continue;
            }
            let Some(call) = alike[0].allocated else { continue };
            let line = self.users_line(call)?;
            alike.iter_mut().for_each(|example| example.allocated_by.clone_from(&line));
        }
        let frames = self.search().launch_backtrace(launch)?;
        if !elements.is_empty() {
            self.name_tensors(elements);
        }
        divergence.caller = Caller {
            operator: operator_of(&frames),
            frames: frames.iter().filter(|frame| frame.is_users()).map(Scope::to_string).collect(),
            forward: self.search().forward_line(launch, &frames)?.map(|line| line.to_string()),
        };
        Ok(())
    }

    fn search(&mut self) -> Search<'_> {
        Search::new(&mut self.timeline, &self.scratch, &mut self.symbols)
    }

    fn users_line(&mut self, call: EventIndex) -> Result<Option<String>> {
        self.timeline.go(Destination::BeforeEvent(call))?;
        let frames = host_frames(&self.timeline, &self.scratch, &mut self.symbols);
        Ok(frames.iter().find(|frame| frame.is_users()).map(Scope::to_string))
    }

    /// Names the tensor that holds each element, from the user's Python variables at the host's present position.
    fn name_tensors(&mut self, elements: &mut [Example]) {
        let tensors = named_tensors(&mut self.timeline, &self.scratch, &mut self.symbols);
        for example in elements {
            example.tensor = tensors.iter().find_map(|NamedTensor { expression, description, .. }| {
                let indices = description.indices_at(example.addresses[0].0)?;
                Some(if indices.is_empty() { expression.clone() } else { format!("{expression}{indices:?}") })
            });
        }
    }
}
