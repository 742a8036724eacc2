//! Passes a call of cuSOLVER on to the real library.

use super::Result;
use super::call::Call;
use super::gpu::{Gpu, address};

pub fn forward(gpu: &mut Gpu<'_>, call: &mut Call<'_>) -> Result {
    call.set("handle", gpu.handle("cusolverDnCreate", Some("cusolverDnSetStream"))?);
    if call.has("settings") {
        let kind = match call.symbol {
            symbol if symbol.contains("evj") => "SyevjInfo",
            symbol if symbol.contains("gesvdj") => "GesvdjInfo",
            _ => "Params",
        };
        let settings =
            gpu.descriptor(&format!("cusolverDnCreate{kind}"), &[], &format!("cusolverDnDestroy{kind}"))?;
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
