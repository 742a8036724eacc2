//! Says how far stepping in a launch can be trusted, by re-executing it and comparing the result with the recording.
//!
//! `rewarp verify` does this for every launch, and the debugger for each that the user stops in. The glossary
//! explains the answers.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use rewarp_api::isa::{Execution, FaultKind, Module, Stop};
use rewarp_api::{DeviceMemory, MemoryError};
use rewarp_device::cpu::{self, result_of};
use rewarp_schema::device::{Agreement, LaunchEnd, Operation, Recipe};
use rewarp_schema::{DeviceAddr, LaunchIndex};

use crate::reach::damaged;
use crate::{DeviceLog, LaunchRecord, LogError, history, rounding};

/// How far stepping inside a launch can be trusted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fidelity {
    Exact,
    /// It ran on a vendor's device, and re-execution agrees with that but for rounding. The text says how closely.
    Rounded(String),
    /// Re-execution ends differently from the recording. The text says how.
    Differs(String),
    /// Its snapshots were recomputed, and the recording has nothing to compare them with.
    Unconfirmed(String),
    /// The launch cannot be re-executed, for this reason.
    BoundaryOnly(String),
}

impl Fidelity {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Exact => "exact",
            Self::Rounded(_) => "rounded",
            Self::Differs(_) => "differs",
            Self::Unconfirmed(_) => "unconfirmed",
            Self::BoundaryOnly(_) => "boundary-only",
        }
    }

    pub fn detail(&self) -> Option<&str> {
        match self {
            Self::Exact => None,
            Self::Rounded(detail)
            | Self::Differs(detail)
            | Self::Unconfirmed(detail)
            | Self::BoundaryOnly(detail) => Some(detail),
        }
    }
}

impl fmt::Display for Fidelity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())?;
        self.detail().map_or(Ok(()), |detail| write!(f, ": {detail}"))
    }
}

/// Describes the aligned 32-bit words that two memories disagree on, if there are any.
pub(crate) fn difference(
    recorded: &DeviceMemory,
    found: &DeviceMemory,
) -> Result<Option<String>, MemoryError> {
    let mut count = 0u64;
    let mut first = None;
    for start in recorded.changed_pages(found) {
        let recorded = recorded.page(start)?;
        let found = found.page(start)?;
        if recorded == found {
            continue;
        }
        let words = recorded.as_chunks().0.iter().zip(found.as_chunks().0);
        for (address, (recorded, found)) in (start.0..).step_by(size_of::<u32>()).zip(words) {
            if recorded != found {
                count += 1;
                first.get_or_insert((
                    DeviceAddr(address),
                    u32::from_le_bytes(*recorded),
                    u32::from_le_bytes(*found),
                ));
            }
        }
    }
    let Some((address, recorded, found)) = first else { return Ok(None) };
    Ok(Some(format!(
        "{count} 32-bit words, the first at {address}: recorded {recorded:#010x} ({:?} as a float), \
         re-executed {found:#010x} ({:?})",
        f32::from_bits(recorded),
        f32::from_bits(found),
    )))
}

impl DeviceLog {
    /// Whether `later` is `earlier` again, with the same memory before and after, as in a benchmark's loop.
    pub fn repeats(&self, earlier: &LaunchRecord, later: &LaunchRecord) -> bool {
        let is_same = earlier.module == later.module
            && earlier.launch.decoded() == later.launch.decoded()
            && earlier.end == later.end
            && earlier.steps == later.steps
            && earlier.snapshots == later.snapshots;
        let mut between = self.records.range(earlier.record..later.record + 1);
        is_same && !between.any(|record| history::alters_memory(&record.action))
    }

    /// Re-executes a launch of `module` from its snapshot, and compares the result.
    pub fn verify(&self, index: LaunchIndex, module: Arc<dyn Module>) -> Result<Fidelity, LogError> {
        let record = self.launch(index)?;
        if !record.snapshots {
            return Ok(Fidelity::BoundaryOnly(LaunchRecord::NO_SNAPSHOTS.into()));
        }
        if record.end == LaunchEnd::Interrupted && record.steps.is_none() {
            return Ok(Fidelity::BoundaryOnly("it was interrupted at an unknown point".into()));
        }
        let before = match self.memory_before(index) {
            Err(LogError::Unavailable(reason)) => return Ok(Fidelity::BoundaryOnly(reason)),
            before => before?,
        };
        let mut execution = match module.begin(&record.launch.decoded(), before) {
            Ok(execution) => execution,
            Err(error) => return Ok(Fidelity::BoundaryOnly(error.to_string())),
        };
        let stop = match cpu::run_again(&mut *execution, &record.end, record.steps, &self.interrupt) {
            Some(Stop::Interrupted) => return Err(LogError::Interrupted),
            Some(stop) => stop,
            None => return Ok(Fidelity::BoundaryOnly("it waits for the host or for another kernel".into())),
        };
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
        let fidelity = match self.compare_with_snapshot(record, execution, stop) {
            Err(LogError::Unavailable(reason)) => return Ok(Fidelity::BoundaryOnly(reason)),
            fidelity => fidelity?,
        };
        if !matches!(fidelity, Fidelity::Exact | Fidelity::Rounded(_)) {
            return Ok(fidelity);
        }
        Ok(match self.doubt(record)? {
            // The recording's own fault has come again.
            Some(Fidelity::Unconfirmed(_)) if record.end.is_abnormal() => fidelity,
            doubt => doubt.unwrap_or(fidelity),
        })
    }

    /// The fidelity of a launch that the software device cannot run, for this reason. Its boundaries may be recomputed.
    pub fn without_code(&self, index: LaunchIndex, reason: String) -> Result<Fidelity, LogError> {
        Ok(match self.doubt(self.launch(index)?)? {
            None => Fidelity::BoundaryOnly(reason),
            Some(Fidelity::Unconfirmed(doubt)) => Fidelity::BoundaryOnly(format!("{reason}; {doubt}")),
            Some(differs) => differs,
        })
    }

    /// What speaks against the memory around a launch, without re-executing it.
    pub fn doubt(&self, record: &LaunchRecord) -> Result<Option<Fidelity>, LogError> {
        Ok(match self.agreement(record) {
            Agreement::Agrees => None,
            Agreement::Unconfirmed if self.interrupt.load(Ordering::Relaxed) => {
                return Err(LogError::Interrupted);
            }
            Agreement::Unconfirmed => Some(Fidelity::Unconfirmed(
                "its memory has to be recomputed, and nothing that was recorded confirms it".into(),
            )),
            Agreement::Differs(detail) => {
                Some(Fidelity::Differs(format!("its memory is recomputed, and is not the run's: {detail}")))
            }
        })
    }

    fn compare_with_snapshot(
        &self,
        record: &LaunchRecord,
        execution: &dyn Execution,
        stop: &Stop,
    ) -> Result<Fidelity, LogError> {
        let differs = |detail: String| Ok(Fidelity::Differs(detail));
        match (&record.end, stop) {
            (_, Stop::Fault(fault)) if fault.kind == FaultKind::Unsupported => {
                return Ok(Fidelity::BoundaryOnly(fault.message.clone()));
            }
            // After a fault, a vendor's device gives no memory to compare with.
            (LaunchEnd::Faulted { .. }, Stop::Fault(_)) if record.steps.is_none() => {
                return Ok(Fidelity::Exact);
            }
            (LaunchEnd::Unknown { reason }, Stop::Fault(fault)) => {
                return Ok(Fidelity::Unconfirmed(format!(
                    "re-execution faults ({}), and {reason}",
                    fault.message
                )));
            }
            (LaunchEnd::Finished | LaunchEnd::Unknown { .. }, Stop::Finished)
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
        if let Some(detail) = self.difference_after(record, execution.memory())? {
            return self.judge_difference(record, execution, detail);
        }
        match record.steps {
            Some(steps) if *stop == Stop::Finished && steps != execution.step() => {
                differs(format!("it takes {} steps, and took {}", execution.step().0, steps.0))
            }
            _ => Ok(Fidelity::Exact),
        }
    }

    /// Judges a re-execution whose memory differs from the recording. The software device gives the same bits every
    /// time, so rounding can explain the difference only for a launch that ran on a vendor's device.
    fn judge_difference(
        &self,
        record: &LaunchRecord,
        execution: &dyn Execution,
        detail: String,
    ) -> Result<Fidelity, LogError> {
        let (None, Ok(module)) = (record.steps, self.code(record.module)) else {
            return Ok(Fidelity::Differs(detail));
        };
        let arithmetic = module.arithmetic(&record.launch.decoded().kernel);
        let recorded = self.memory_after(record.index)?;
        Ok(match rounding::explain(&recorded, &execution.memory(), &arithmetic.formats).map_err(damaged)? {
            Some(closeness) => Fidelity::Rounded(closeness),
            None if arithmetic.depends_on_order => {
                Fidelity::Differs(format!("{detail}; its atomics may have come in another order"))
            }
            None => Fidelity::Differs(detail),
        })
    }

    /// Describes how `found` differs from the recorded memory after a launch, if it does. Where the trace has only a
    /// digest of that memory, a `found` that matches is kept for recomputation.
    fn difference_after(
        &self,
        record: &LaunchRecord,
        mut found: DeviceMemory,
    ) -> Result<Option<String>, LogError> {
        let result = match self.operation(record.record) {
            Some(Operation { recipe: Some(Recipe::Launch(recipe)), .. }) if !record.is_stored => {
                recipe.result
            }
            _ => None,
        };
        let Some(recorded) = result else {
            return difference(&self.memory_after(record.index)?, &found).map_err(damaged);
        };
        found.unconfine();
        if result_of(&found, &self.memory_after_records(record.record)?).map_err(damaged)?.digest
            != recorded.digest
        {
            return Ok(Some("the pages that it changes have another digest than they had".into()));
        }
        self.recomputer().offer(record.record, found);
        Ok(None)
    }
}
