//! Lists the tensors that the user's variables are or hold.
//!
//! A core stores this list, since it has no interpreter to ask later. `rewarp diff` uses it to name the tensor in
//! which two runs differ.

use rewarp_schema::HostAddr;

use super::{Answer, Context, Request, evaluate};
use crate::engine::Process;
use crate::scratch::Scratch;
use crate::symbols::{SymbolCache, interpreter};
use crate::tensor::NamedTensor;
use crate::timeline::Timeline;

/// The tensors in the user's frames of the current thread, innermost frame first.
pub fn named_tensors(
    timeline: &mut Timeline,
    scratch: &Scratch,
    symbols: &mut SymbolCache,
) -> Vec<NamedTensor> {
    let Some(interpreter) = &interpreter(timeline, scratch, symbols) else { return Vec::new() };
    let own = timeline.registers(timeline.current_thread()).map_or(0, |registers| registers.general.fs_base);
    let read = |at, into: &mut [u8]| timeline.read(HostAddr(at), into);
    let thread_pointer = interpreter.reader(&read).principal(own);
    let frames = interpreter.reader(&read).frames(thread_pointer);
    let mut tensors = Vec::new();
    for (callers, frame) in frames.iter().rev().enumerate().rev().filter(|(_, it)| it.code.is_users) {
        let context = Context { interpreter, thread_pointer, callers, launch_memory: None };
        let answers = evaluate(timeline.host_in_place(), context, Request::Tensors).unwrap_or_else(|error| {
            tracing::info!("the tensors of {} are unavailable: {error}", frame.code.name);
            Vec::new()
        });
        for Answer { name, object, tensor, .. } in answers {
            let Some(description) = tensor else { continue };
            tensors.push(NamedTensor { frame: frame.address, expression: name, object, description });
        }
    }
    tensors
}
