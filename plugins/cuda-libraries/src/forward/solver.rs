//! Passes a call of cuSOLVER on to the real library.

use super::Result;
use super::call::Call;
use super::gpu::{Gpu, address};
use crate::solver::{DETERMINISM, MOST_SWEEPS, SORTS, TOLERANCE};

/// `CUSOLVER_DETERMINISTIC_RESULTS`, which a new handle has.
const DETERMINISTIC_RESULTS: u64 = 1;

/// The parameters through which the real library gives the host a number for each matrix, with its size. A record has
/// an address on the device for each, from which the program's call fetches the numbers.
const HOST_RESULTS: [(&str, u64); 4] =
    [("iterations", 4), ("singularity", 4), ("perturbation", 8), ("residuals", 8)];

pub fn forward(gpu: &mut Gpu<'_>, call: &mut Call<'_>) -> Result {
    if call.symbol.starts_with("cusolverSp") {
        call.set("handle", gpu.handle("cusolverSpCreate", Some("cusolverSpSetStream"))?);
        call.describe(|_, object| super::sparse::properties(gpu, object))?;
    } else {
        prepare_dense(gpu, call)?;
    }
    let is_wanted = |(name, _): &(&str, u64)| call.get(name).is_ok_and(|pointer| pointer != 0);
    let Some((name, bytes)) = HOST_RESULTS.into_iter().find(is_wanted) else { return call.make(gpu) };
    let on_device = call.get(name)?;
    let count = call.get("count").unwrap_or(1);
    let mut results = vec![0_u64; count as usize];
    let on_host = address(&mut results[..]);
    call.set(name, on_host);
    call.make(gpu)?;
    gpu.call("cuMemcpyHtoDAsync_v2", &[on_device, on_host, count * bytes, gpu.stream])?;
    gpu.synchronize()
}

/// Gives a call its handle, its settings and its workspaces.
fn prepare_dense(gpu: &mut Gpu<'_>, call: &mut Call<'_>) -> Result {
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
    } else if call.has("bytes") {
        call.set("workspace", 0);
        let bytes = call.ask(gpu, &query)?;
        call.set("workspace", gpu.workspace(bytes)?);
        call.set("bytes", bytes);
    } else if call.has("workspace") {
        let elements = call.ask(gpu, &query)?;
        call.set("workspace", gpu.workspace(elements * call.function.element.bytes() as u64)?);
        call.set("elements", elements);
    }
    Ok(())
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
