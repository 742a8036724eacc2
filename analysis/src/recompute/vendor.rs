//! Decides whether a vendor's device should recompute, and starts its driver if so.
//!
//! A trace may be hostile, and a GPU is outside replay's sandbox. So by default only a trace that this user recorded
//! on this machine runs there.

use std::collections::HashMap;

use rewarp_api::isa::HEAP_VARIABLE;
use rewarp_api::plugin;
use rewarp_device::vendor::{OWN_TRACE, Remote};

use super::runner::Runner;
use super::settings;
use crate::{DeviceLog, LogError};

/// Starts a runner on the vendor's device, or returns `None` if the software device is to recompute. `has_begun` says
/// that the vendor's device has done a part already, so that there is no falling back.
pub(super) fn start(log: &DeviceLog, has_begun: bool) -> Result<Option<Runner>, LogError> {
    let is_asked_for = settings::device() == plugin::Backend::Vendor;
    // A GPU is outside the seal, so it runs a stranger's code only on request.
    let is_own = rewarp_host::is_own_trace(log.trace().file_metadata());
    let is_trusted = settings::device() == plugin::Backend::Auto && is_own;
    let has_native_code = log.modules().iter().any(|module| !module.native.is_empty());
    if !has_native_code || !(is_asked_for || is_trusted) {
        return Ok(None);
    }
    match rewarp_host::on_all_cores(|| with_modules(log, is_own)) {
        Ok(remote) => Ok(Some(Runner::on_vendor(log, remote))),
        Err(why) if is_asked_for || has_begun => Err(LogError::Unavailable(format!(
            "the vendor's device cannot recompute: {why}; try --device soft"
        ))),
        Err(why) => {
            tracing::warn!("the software device recomputes, since the vendor's cannot: {why}");
            Ok(None)
        }
    }
}

fn with_modules(log: &DeviceLog, is_own: bool) -> Result<Remote, String> {
    let runtime = log.device().map(|device| device.runtime.as_str()).unwrap_or_default();
    let plugin = rewarp_plugins::for_runtime(runtime).ok_or("this release lacks the trace's runtime")?;
    let mut remote = Remote::start(plugin.name(), &[(OWN_TRACE.into(), is_own.to_string().into())])?;
    let mut owners = HashMap::new();
    for module in log.modules() {
        for (name, home) in module.variables.iter().filter(|(name, _)| name != HEAP_VARIABLE) {
            if owners.insert(home, module.id).is_some_and(|owner| owner != module.id) {
                return Err(format!(
                    "the variable {name} took the address of one whose module had been unloaded"
                ));
            }
        }
        let native = log.trace().read_blob(&module.native).map_err(|error| error.to_string())?;
        remote.load_again(module.id, &native, &module.variables).map_err(|failure| failure.message)?;
    }
    Ok(remote)
}
