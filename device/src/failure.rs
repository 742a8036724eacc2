//! Stops the device when its back end fails.
//!
//! A kernel's fault stops only the device: the program gets an error, and the recording goes on. A GPU does not say
//! which launch faulted, so all work in flight is logged as given up.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};

use rewarp_api::isa::FaultKind;
use rewarp_api::plugin::{Fatal, Host};
use rewarp_schema::device::{Action, Ending, LaunchEnd};

use crate::backend::{Cause, Failure};
use crate::cpu::cause_of;
use crate::journal::log;
use crate::{Device, DeviceError};

static HAS_FAULTED: AtomicBool = AtomicBool::new(false);

/// Whether a vendor's device has faulted for any program that this process records. It saves searching a long trace.
pub fn has_vendor_faulted() -> bool {
    HAS_FAULTED.load(Ordering::Relaxed)
}

impl Device {
    /// Takes the `result` of a request to the back end. A kernel's fault stops the device, and the recording goes on.
    /// Any other error ends the recording.
    pub(super) fn survive(
        &mut self,
        host: &mut dyn Host,
        result: Result<(), DeviceError>,
    ) -> Result<(), Fatal> {
        match result {
            Ok(()) => Ok(()),
            Err(DeviceError::Backend(failure)) => self.abandon(host, failure),
            Err(other) => Err(Fatal(other.to_string())),
        }
    }

    /// Handles a request that the driver has refused. If a kernel's fault is the reason, the launches in flight are
    /// logged as suspects.
    pub fn notice(&mut self, host: &mut dyn Host, failure: Failure) -> DeviceError {
        if failure.fault().is_some()
            && let Err(fatal) = self.poll(host)
        {
            return fatal.into();
        }
        failure.into()
    }

    /// Gives up all work in flight, any of which may be what has failed.
    pub(super) fn abandon(&mut self, host: &mut dyn Host, failure: Failure) -> Result<(), Fatal> {
        let tasks = std::mem::take(&mut self.flight.tasks);
        let launches: BTreeMap<_, _> =
            tasks.into_iter().filter_map(|(id, kernel)| Some((id, kernel?))).collect();
        self.flight.overdue.clear();
        self.queue.ready.extend(std::mem::take(&mut self.flight.held));
        let ending = self.stop_for(&failure);
        if !launches.is_empty() {
            log(host, Action::Abandoned { launches: launches.keys().copied().collect(), ending })?;
        }
        let which = match launches.values().next() {
            None => "the device".into(),
            Some(kernel) if launches.len() == 1 => format!("the kernel {kernel}"),
            Some(_) => format!("one of {} launches", launches.len()),
        };
        report(host, &which, &failure)
    }

    /// Stops the device. Returns how the work that has failed ends.
    pub(super) fn stop_for(&mut self, failure: &Failure) -> Ending {
        let kind = failure.fault().unwrap_or(FaultKind::Unsupported);
        self.fault = Some(kind);
        self.failure = Some(failure.clone());
        HAS_FAULTED.fetch_or(failure.fault().is_some(), Ordering::Relaxed);
        if failure.cause == Cause::Interrupted {
            return Ending { end: LaunchEnd::Interrupted, fault: None };
        }
        Ending { end: LaunchEnd::Faulted { message: failure.message.clone() }, fault: Some(cause_of(kind)) }
    }
}

/// Warns of a fault of `what`. Any other failure ends the recording.
pub(super) fn report(host: &mut dyn Host, what: &str, failure: &Failure) -> Result<(), Fatal> {
    if failure.cause == Cause::Interrupted {
        return Err(Fatal(format!("interrupted while {what} ran")));
    }
    if failure.fault().is_none() {
        return Err(Fatal(format!("cannot run {what}: {failure}")));
    }
    host.warn(&format!("{what} faulted: {failure}"));
    Ok(())
}
