//! Passes a call of cuFFT on to the real library. Each plan is made by the most general function, and has a work area
//! of its own.

use super::Result;
use super::call::Call;
use super::gpu::{Gpu, address};
use crate::error::INVALID;
use crate::fft::{BATCH, LAYOUTS, SIZES, TYPES};
use crate::object::Object;
use crate::parameters::{DataType, STREAM};

const DESTROY: &str = "cufftDestroy";

fn make_plan(gpu: &mut Gpu<'_>, plan: &Object) -> Result<u64> {
    let mut sizes = plan.words(SIZES)?.to_vec();
    let &[input, output] = plan.words(TYPES)? else { return Err(INVALID.into()) };
    let handle = gpu.create("cufftCreate", &[])?;
    let mut arguments = vec![handle, sizes.len() as u64, address(&mut sizes[..])];
    let mut layouts = LAYOUTS.map(|key| plan.words(key).unwrap_or_default().to_vec());
    for (layout, element) in layouts.iter_mut().zip([input, output]) {
        match &mut layout[..] {
            [stride, distance, room @ ..] => arguments.extend([address(room), *stride, *distance, element]),
            _ => arguments.extend([0, 1, 0, element]),
        }
    }
    let compute = if DataType::of(input)?.is_complex { input } else { output };
    let mut work_bytes = 0_u64;
    arguments.extend([plan.word(BATCH)?, address(&mut work_bytes), compute]);
    gpu.call("cufftXtMakePlanMany", &arguments)?;
    gpu.call("cufftSetStream", &[handle, gpu.stream])?;
    Ok(handle)
}

pub fn forward(gpu: &mut Gpu<'_>, call: &mut Call<'_>) -> Result {
    let mut plan = Object::clone(&*call.object("plan")?);
    plan.0.remove(STREAM);
    let handle = match gpu.take_cached(DESTROY, &plan) {
        Some(handle) => handle,
        None => make_plan(gpu, &plan)?,
    };
    gpu.cache(DESTROY, plan, handle)?;
    call.set("plan", handle);
    call.make(gpu)
}
