//! Compares a re-executed launch with what was recorded.

use std::fmt;
use std::sync::Arc;

use rewarp_schema::device::LaunchEnd;
use rewarp_schema::{DeviceAddr, LaunchIndex};

use super::{DeviceLog, LaunchRecord, LogError, history};
use rewarp_api::isa::{Execution, FaultKind, Goal, Module, Stop};
use rewarp_api::{DeviceMemory, MemoryError};

/// How far stepping inside a launch can be trusted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fidelity {
    Exact,
    /// Re-execution ends otherwise than the recording, as described.
    Differs(String),
    /// The launch cannot be re-executed, for this reason.
    BoundaryOnly(String),
}

impl Fidelity {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Exact => "exact",
            Self::Differs(_) => "differs",
            Self::BoundaryOnly(_) => "boundary-only",
        }
    }

    pub fn detail(&self) -> Option<&str> {
        match self {
            Self::Exact => None,
            Self::Differs(detail) | Self::BoundaryOnly(detail) => Some(detail),
        }
    }
}

impl fmt::Display for Fidelity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())?;
        self.detail().map_or(Ok(()), |detail| write!(f, ": {detail}"))
    }
}

/// An aligned 32-bit word that two memories disagree on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Difference {
    pub address: DeviceAddr,
    pub words: [u32; 2],
}

/// Calls `each` with every word that differs, in address order.
pub fn differences(
    memories: [&DeviceMemory; 2],
    mut each: impl FnMut(Difference),
) -> Result<(), MemoryError> {
    for start in memories[0].changed_pages(memories[1]) {
        let (left, right) = (memories[0].page(start)?, memories[1].page(start)?);
        if left == right {
            continue;
        }
        for (offset, (left, right)) in
            (0..).step_by(4).zip(left.as_chunks().0.iter().zip(right.as_chunks().0))
        {
            if left != right {
                let words = [*left, *right].map(u32::from_le_bytes);
                each(Difference { address: DeviceAddr(start.0 + offset), words });
            }
        }
    }
    Ok(())
}

impl DeviceLog {
    /// Whether `later` is `earlier` again, with the same memory before and after, as in a benchmark's loop.
    pub fn repeats(&self, earlier: &LaunchRecord, later: &LaunchRecord) -> bool {
        let [first, second] =
            [earlier, later].map(|it| (it.module, &it.launch, &it.end, it.steps, it.snapshots));
        let between = self.records.get(earlier.record..=later.record);
        first == second && between.is_some_and(|all| !all.iter().any(|it| history::alters_memory(&it.action)))
    }

    /// Re-executes a launch of `module` from its snapshot, and compares the result.
    pub fn verify(&self, index: LaunchIndex, module: Arc<dyn Module>) -> Result<Fidelity, LogError> {
        let record = self.launch(index)?;
        if !record.snapshots {
            return Ok(Fidelity::BoundaryOnly("`--snapshots` left this kernel out".into()));
        }
        let interrupted = record.end == LaunchEnd::Interrupted;
        if interrupted && record.steps.is_none() {
            return Ok(Fidelity::BoundaryOnly("it was interrupted at an unknown point".into()));
        }
        let mut execution = match module.begin(&record.launch, self.memory_before(index)?) {
            Ok(execution) => execution,
            Err(error) => return Ok(Fidelity::BoundaryOnly(error.to_string())),
        };
        // One step more than was recorded reaches the fault, and bounds a launch that would never end.
        let until =
            record.steps.map(|steps| rewarp_schema::Step(steps.0.saturating_add(u64::from(!interrupted))));
        let stop = execution.run(&Goal { until, ..Goal::default() });
        self.compare(index, &*execution, &stop)
    }

    /// Like [`DeviceLog::verify`], for a re-execution that has already ended with `stop`.
    pub fn compare(
        &self,
        index: LaunchIndex,
        execution: &dyn Execution,
        stop: &Stop,
    ) -> Result<Fidelity, LogError> {
        let record = self.launch(index)?;
        let differs = |detail: String| Ok(Fidelity::Differs(detail));
        match (&record.end, stop) {
            (_, Stop::Fault(fault)) if fault.kind == FaultKind::Unsupported => {
                return Ok(Fidelity::BoundaryOnly(fault.message.clone()));
            }
            // After a fault, a vendor's device gives no memory to compare with.
            (LaunchEnd::Faulted { .. }, Stop::Fault(_)) if record.steps.is_none() => {
                return Ok(Fidelity::Exact);
            }
            (LaunchEnd::Finished, Stop::Finished)
            | (LaunchEnd::Faulted { .. }, Stop::Fault(_))
            | (LaunchEnd::Interrupted, Stop::Reached) => {}
            (_, Stop::Fault(fault)) => {
                return differs(format!("only re-execution faults: {}", fault.message));
            }
            (LaunchEnd::Faulted { message }, _) => {
                return differs(format!("only the recording faults: {message}"));
            }
            _ => return differs("re-execution does not end where the recording did".into()),
        }
        let (mut count, mut first) = (0u64, None);
        let compared = differences([&self.memory_after(index)?, &execution.memory()], |difference| {
            count += 1;
            first.get_or_insert(difference);
        });
        compared.map_err(|error| rewarp_schema::Error::Damaged(error.to_string()))?;
        let Some(Difference { address, words: [recorded, found] }) = first else {
            return match record.steps.filter(|&steps| *stop == Stop::Finished && steps != execution.step()) {
                Some(steps) => {
                    differs(format!("it takes {} steps, and took {}", execution.step().0, steps.0))
                }
                None => Ok(Fidelity::Exact),
            };
        };
        differs(format!(
            "{count} 32-bit words, the first at {address}: recorded {recorded:#010x} ({:?} as a float), \
             re-executed {found:#010x} ({:?})",
            f32::from_bits(recorded),
            f32::from_bits(found),
        ))
    }
}
