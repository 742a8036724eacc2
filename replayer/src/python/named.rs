//! Lists the tensors that the user's variables are or hold.
//!
//! A core stores this list, since it has no interpreter to ask later. `rewarp diff` uses it to name the tensor in
//! which two runs differ.

use rewarp_api::PAGE_SIZE;
use rewarp_schema::{DeviceAddr, HostAddr};

use super::{Answer, Context, Request, evaluate};
use crate::engine::{Engine, Process};
use crate::scratch::Scratch;
use crate::symbols::{SymbolCache, interpreter};
use crate::tensor::NamedTensor;
use crate::timeline::Timeline;

/// A core stores at most this many bytes of the tensors that queued work changes.
const MOST_QUEUED_BYTES: u64 = 64 << 20;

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
            tensors.push(NamedTensor {
                frame: frame.address,
                expression: name,
                object,
                description,
                after_queued_work: None,
            });
        }
    }
    tensors
}

/// Like [`named_tensors`], for a core. A core's device memory lacks the effect of work that was still queued. So each
/// tensor that such work changes gets a copy of its later bytes.
pub fn tensors_for_core(
    timeline: &mut Timeline,
    scratch: &Scratch,
    symbols: &mut SymbolCache,
) -> Vec<NamedTensor> {
    let mut tensors = named_tensors(timeline, scratch, symbols);
    let event = timeline.position().event();
    let log = timeline.log();
    if tensors.is_empty() || timeline.launch().is_some() || log.last_pending(event).is_none() {
        return tensors;
    }
    let later = log.memory_once_done(event);
    let changed = later.changed_pages(&log.memory_at(event));
    let mut room = MOST_QUEUED_BYTES;
    for tensor in &mut tensors {
        let Some(addresses) = tensor.description.addresses() else { continue };
        let first = changed.partition_point(|page| page.0 + PAGE_SIZE as u64 <= addresses.start);
        let is_changed = changed.get(first).is_some_and(|page| page.0 < addresses.end);
        let start = DeviceAddr(addresses.start);
        if !is_changed || later.allocation_at(start).is_some_and(|it| it.is_mirrored()) {
            continue;
        }
        let mut bytes = Vec::new();
        let len = addresses.end - addresses.start;
        if len <= room {
            room -= len;
            bytes.resize(len as usize, 0);
            let found = later.read_allocated(start, &mut bytes);
            bytes.truncate(found);
        }
        tensor.after_queued_work = Some(hex::encode(bytes));
    }
    tensors
}
