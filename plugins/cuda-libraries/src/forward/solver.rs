//! Passes a call of cuSOLVER on to the real library.

use super::Result;
use super::call::Call;
use super::gpu::{Gpu, address};
use crate::solver::{DETERMINISM, MOST_SWEEPS, SORTS, TOLERANCE};

/// `CUSOLVER_DETERMINISTIC_RESULTS`, which a new handle has.
const DETERMINISTIC_RESULTS: u64 = 1;

/// The parameters through which the real library gives the host a number, with its count of 32-bit words. A record has
/// an address on the device for each, from which the program's call fetches it.
const HOST_RESULTS: [(&str, u64); 3] = [("iterations", 1), ("singularity", 1), ("perturbation", 2)];

pub fn forward(gpu: &mut Gpu<'_>, call: &mut Call<'_>) -> Result {
    if call.symbol.starts_with("cusolverSp") {
        call.set("handle", gpu.handle("cusolverSpCreate", Some("cusolverSpSetStream"))?);
        call.describe(|_, object| super::sparse::properties(gpu, object))?;
    } else {
        prepare_dense(gpu, call)?;
    }
    let is_wanted = |(name, _): &(&str, u64)| call.get(name).is_ok_and(|pointer| pointer != 0);
    let Some((name, words)) = HOST_RESULTS.into_iter().find(is_wanted) else { return call.make(gpu) };
    let on_device = call.get(name)?;
    let mut result = 0_u64;
    call.set(name, address(&mut result));
    call.make(gpu)?;
    for index in 0..words {
        let word = (result >> (32 * index)) as u32;
        gpu.call("cuMemsetD32Async", &[on_device + 4 * index, word.into(), 1, gpu.stream])?;
    }
    Ok(())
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
