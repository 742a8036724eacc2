//! Passes a call of cuRAND on to the real library. A real generator is cached under the state that it has reached,
//! where the next draw finds it.

use super::Result;
use super::call::Call;
use super::gpu::{Gpu, address};
use crate::error::INVALID;
use crate::object::Object;
use crate::parameters::STREAM;
use crate::rand::{COUNTER, IS_PHILOX, OFFSET, PROGRESS, SEED, bytes_of};
use crate::record::Record;

constants! {
    CURAND_RNG_PSEUDO_XORWOW = 101,
    CURAND_RNG_PSEUDO_PHILOX4_32_10 = 161,
}

const DESTROY: &str = "curandDestroyGenerator";
const GENERATOR: &str = "generator";

/// A generator that a graph has used keeps its progress on the device, where only rewarp's routine can follow it.
pub fn is_forwarded(record: &Record) -> bool {
    record.attached.object(GENERATOR).is_ok_and(|generator| !generator.has(COUNTER))
}

fn create(gpu: &mut Gpu<'_>, state: &Object) -> Result<u64> {
    let kind =
        if state.word(IS_PHILOX)? != 0 { CURAND_RNG_PSEUDO_PHILOX4_32_10 } else { CURAND_RNG_PSEUDO_XORWOW };
    let generator = gpu.create("curandCreateGenerator", &[kind])?;
    gpu.call("curandSetStream", &[generator, gpu.stream])?;
    gpu.call("curandSetPseudoRandomGeneratorSeed", &[generator, state.word_or(SEED, 0)])?;
    gpu.call("curandSetGeneratorOffset", &[generator, state.word_or(OFFSET, 0)])?;
    Ok(generator)
}

/// Makes the values with rewarp's routine, and copies them to the device. No function puts a real generator in a given
/// state, so this is needed after a change of stream, or where recomputation starts in the middle of a run.
fn upload(gpu: &mut Gpu<'_>, call: &Call<'_>) -> Result {
    let value_bytes = if call.symbol.ends_with("Double") { size_of::<f64>() } else { size_of::<f32>() };
    let size = call.get("count")?.saturating_mul(value_bytes as u64);
    let output = call.get("output")?;
    let mut bytes = bytes_of(&call.work, output, size).ok_or(INVALID)?;
    gpu.call("cuMemcpyHtoDAsync_v2", &[output, address(&mut bytes[..]), size, gpu.stream])?;
    gpu.synchronize()
}

pub fn forward(gpu: &mut Gpu<'_>, call: &mut Call<'_>) -> Result {
    let mut state = Object::clone(&*call.object(GENERATOR)?);
    state.0.remove(STREAM);
    let is_new = state.words(PROGRESS).unwrap_or_default().is_empty();
    let generator = match gpu.take_cached(DESTROY, &state) {
        Some(generator) => generator,
        None if is_new => create(gpu, &state)?,
        None => return upload(gpu, call),
    };
    state.set_words(PROGRESS, call.changes.words(PROGRESS)?.to_vec());
    gpu.cache(DESTROY, state, generator)?;
    call.set(GENERATOR, generator);
    call.make(gpu)
}
