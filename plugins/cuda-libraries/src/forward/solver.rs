//! Passes a call of cuSOLVER on to the real library.

use super::Result;
use super::call::Call;
use super::gpu::{Gpu, address};
use crate::solver::{DETERMINISM, MOST_SWEEPS, SORTS, TOLERANCE};

/// `CUSOLVER_DETERMINISTIC_RESULTS`, which a new handle has.
const DETERMINISTIC_RESULTS: u64 = 1;

pub fn forward(gpu: &mut Gpu<'_>, call: &mut Call<'_>) -> Result {
    let handle = gpu.handle("cusolverDnCreate", Some("cusolverDnSetStream"))?;
    let mode = call.object("handle")?.word_or(DETERMINISM, DETERMINISTIC_RESULTS);
    gpu.keep_set("cusolverDnSetDeterministicMode", handle, mode, DETERMINISTIC_RESULTS)?;
    call.set("handle", handle);
    if call.has("settings") {
        let settings = settings(gpu, call)?;
        call.set("settings", settings);
    }
    let query = format!("{}_bufferSize", call.symbol);
    if call.has("host_workspace") {
        let mut bytes = 0_u64;
        let mut host_bytes = 0_u64;
        call.set("on_device", address(&mut bytes));
        call.set("on_host", address(&mut host_bytes));
        call.make_as(gpu, &query)?;
        call.set("workspace", gpu.workspace(bytes)?);
        call.set("bytes", bytes);
        call.set("host_workspace", gpu.host_workspace(host_bytes)?);
        call.set("host_bytes", host_bytes);
    } else if call.has("workspace") {
        let elements = call.ask(gpu, &query)?;
        call.set("workspace", gpu.workspace(elements * call.function.element.bytes() as u64)?);
        call.set("elements", elements);
    }
    call.make(gpu)
}

fn settings(gpu: &mut Gpu<'_>, call: &Call<'_>) -> Result<u64> {
    let (kind, method) = match call.symbol {
        symbol if symbol.contains("evj") => ("SyevjInfo", "syevj"),
        symbol if symbol.contains("gesvdj") => ("GesvdjInfo", "gesvdj"),
        _ => ("Params", ""),
    };
    let real =
        gpu.descriptor(&format!("cusolverDnCreate{kind}"), &[], &format!("cusolverDnDestroy{kind}"))?;
    let given = call.object("settings").unwrap_or_default();
    if let Ok(tolerance) = given.word(TOLERANCE) {
        gpu.call_with_floats(&format!("cusolverDnX{method}SetTolerance"), &[real], &[tolerance])?;
    }
    for (key, setter) in [(MOST_SWEEPS, "SetMaxSweeps"), (SORTS, "SetSortEig")] {
        if let Ok(value) = given.word(key) {
            gpu.call(&format!("cusolverDnX{method}{setter}"), &[real, value])?;
        }
    }
    Ok(real)
}
