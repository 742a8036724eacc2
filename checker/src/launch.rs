//! Turns the outcome of one launch's re-execution into drafts, and compares it with how the recorded launch ended.
//!
//! The two may disagree. A launch that faulted on a GPU may run cleanly here, and is then still reported. One that
//! ended there may not end here, which counts as unchecked and not as a hang.

use rewarp_analysis::LaunchRecord;
use rewarp_api::check::{Checked, Counts, Kind, Mistake, Ranges, Sum};
use rewarp_api::isa::{FaultKind, Stop};
use rewarp_schema::EventIndex;
use rewarp_schema::device::{FaultCause, LaunchEnd};

use crate::buffers::Buffers;
use crate::draft::{Draft, Place};
use crate::frames::without_template_arguments;
use crate::reexecution::Outcome;
use crate::uses::Use;
use crate::wording;

/// What `pass.rs` needs to know of one launch.
#[derive(Default)]
pub struct Review {
    pub drafts: Vec<Draft>,
    pub uses: Vec<Use>,
    pub sums: Vec<Sum>,
    pub counts: Counts,
    /// The memory whose earlier contents the launch used.
    pub inherited: Ranges,
    /// Why it is not checked in full, if it is not.
    pub gap: Option<String>,
    /// Whether all that it wrote is known.
    pub has_all_writes: bool,
}

pub fn review(launch: &LaunchRecord, submitted: EventIndex, outcome: Outcome, buffers: &Buffers) -> Review {
    let checked = match outcome {
        Ok(checked) => checked,
        Err(obstacle) => {
            let drafts = Vec::from_iter(recorded_end(launch, submitted));
            return Review { drafts, gap: Some(obstacle.to_string()), ..Review::default() };
        }
    };
    let gap = gap(launch, &checked);
    let runs_on = checked.stop == Stop::Reached && launch.end != LaunchEnd::Interrupted;
    let mut drafts = Vec::new();
    for mistake in checked.mistakes {
        // The recorded launch ended, so a hang here comes from the canonical schedule and not from the program.
        let is_our_hang = runs_on && mistake.kind == Kind::Hang;
        if !is_our_hang && !mistake.spots.is_empty() {
            drafts.push(draft_of(mistake, launch, submitted, buffers));
        }
    }
    let has_ended_alike = match &checked.stop {
        // Where steps were counted, it was the software device that ran the launch, and stopped at the same place.
        Stop::Fault(fault) if fault.kind == FaultKind::Unsupported => launch.steps.is_some(),
        Stop::Fault(_) => true,
        Stop::Reached => !runs_on,
        _ => launch.end == LaunchEnd::Interrupted,
    };
    if !has_ended_alike {
        drafts.extend(recorded_end(launch, submitted));
    }
    Review {
        drafts,
        uses: checked.touches.into_iter().map(Use::from).collect(),
        sums: checked.sums,
        counts: checked.counts,
        inherited: checked.inherited,
        has_all_writes: gap.is_none() && checked.stop == Stop::Finished,
        gap,
    }
}

/// Why the launch was checked only in part, if it was.
fn gap(launch: &LaunchRecord, checked: &Checked) -> Option<String> {
    match &checked.stop {
        Stop::Fault(fault) if fault.kind == FaultKind::Unsupported => Some(fault.message.clone()),
        Stop::Reached if launch.end != LaunchEnd::Interrupted => {
            Some("its re-execution runs on, though the recorded launch ended".into())
        }
        _ if checked.partial => Some(
            "it ranges over more global memory at once than can be followed for races and unwritten reads"
                .into(),
        ),
        _ => None,
    }
}

pub fn draft_of(mistake: Mistake, launch: &LaunchRecord, submitted: EventIndex, buffers: &Buffers) -> Draft {
    let faults = mistake.spots.into_iter().map(|it| Place::at(it.spot).remark(it.text));
    let mut draft = Draft::new(mistake.kind, mistake.message, faults.collect());
    draft.launch = Some(launch.index);
    draft.threads = Some(wording::threads(&launch.launch, &mistake.threads));
    draft.circumstances = mistake.circumstances;
    draft.context.push(Place::Call(submitted).remark(launched(launch)));
    if let Some(access) = mistake.access {
        buffers.explain_access(&mut draft, access);
    }
    draft
}

fn launched(launch: &LaunchRecord) -> String {
    format!("`{}` was launched", without_template_arguments(&launch.name))
}

/// The finding for a launch that did not finish when it was recorded, where re-execution tells nothing more.
fn recorded_end(launch: &LaunchRecord, submitted: EventIndex) -> Option<Draft> {
    let faults = vec![Place::Call(submitted).remark(launched(launch))];
    let mut draft = match &launch.end {
        LaunchEnd::Finished => return None,
        LaunchEnd::Faulted { message } => Draft::new(
            kind_of(launch.fault)?,
            format!("the kernel faulted when it was recorded: {message}"),
            faults,
        ),
        LaunchEnd::Unknown { reason } => Draft::new(kind_of(Some(launch.fault?))?, reason.clone(), faults),
        LaunchEnd::Interrupted => {
            Draft::new(Kind::Hang, "the kernel was still running when it was interrupted".into(), faults)
        }
    };
    draft.launch = Some(launch.index);
    Some(draft)
}

/// The kind of finding for a recorded fault. Returns `None` if the fault is rewarp's and not the program's.
fn kind_of(cause: Option<FaultCause>) -> Option<Kind> {
    Some(match cause {
        Some(FaultCause::IllegalAddress | FaultCause::StackOverflow) => Kind::OutOfBounds,
        Some(FaultCause::Misaligned) => Kind::Misaligned,
        Some(FaultCause::Assert | FaultCause::Trap) => Kind::Assert,
        Some(FaultCause::Deadlock) => Kind::Hang,
        Some(FaultCause::WrongDevice) => Kind::WrongDevice,
        Some(FaultCause::Unsupported) => return None,
        // All that is known is that the runtime refused to go on.
        None => Kind::ApiError,
    })
}
