//! The table of a process's streams, and the order that they impose on work.
//!
//! The device knows only operations that come after other operations. This works out which those are, with the
//! special rules of the legacy default stream. The calls themselves are in `streams.rs`.

use std::collections::BTreeMap;

use rewarp_schema::{OperationId, StreamId, Tid};
use rustc_hash::FxHashMap;

use super::capture::Capture;
use crate::error::{Code, Result};

pub const NON_BLOCKING: u32 = 1;

#[derive(Default)]
pub struct Stream {
    pub device: usize,
    pub flags: u32,
    pub priority: i32,
    pub is_legacy: bool,
    /// The program has destroyed it. It is kept until a wait for the whole device has covered its work.
    pub is_destroyed: bool,
    pub last: Option<OperationId>,
    pub capture: Option<Capture>,
}

/// A stream that each device has without being asked.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Builtin {
    Legacy,
    PerThread(Tid),
    /// For work of the runtime's own, which is ordered with nothing.
    Internal,
}

#[derive(Default)]
pub struct Streams {
    pub all: BTreeMap<StreamId, Stream>,
    pub handles: FxHashMap<u64, StreamId>,
    builtins: FxHashMap<(usize, Builtin), StreamId>,
    /// By device: a copy between devices, which the later work of all its streams comes after.
    pub barriers: FxHashMap<usize, OperationId>,
    next: u64,
}

impl Stream {
    /// Whether it takes turns with the legacy stream of `device`.
    pub fn blocks_legacy(&self, device: usize) -> bool {
        self.device == device && !self.is_legacy && self.flags & NON_BLOCKING == 0
    }
}

impl Streams {
    pub fn add(&mut self, stream: Stream) -> StreamId {
        let id = StreamId(self.next);
        self.next += 1;
        self.all.insert(id, stream);
        id
    }

    pub fn builtin(&mut self, device: usize, which: Builtin) -> StreamId {
        if let Some(&id) = self.builtins.get(&(device, which)) {
            return id;
        }
        let flags = if which == Builtin::Internal { NON_BLOCKING } else { 0 };
        let id = self.add(Stream { device, flags, is_legacy: which == Builtin::Legacy, ..Stream::default() });
        self.builtins.insert((device, which), id);
        id
    }

    pub fn internal(&mut self, device: usize) -> StreamId {
        self.builtin(device, Builtin::Internal)
    }

    pub fn get(&mut self, id: StreamId) -> Result<&mut Stream> {
        Ok(self.all.get_mut(&id).ok_or(Code::InvalidResourceHandle)?)
    }

    /// The operations that the stream's next one comes after. It leaves out those that the stream's last one already
    /// came after.
    pub fn frontier(&self, id: StreamId) -> Vec<OperationId> {
        let Some(stream) = self.all.get(&id) else { return Vec::new() };
        let mut after = Vec::from_iter(self.barriers.get(&stream.device).copied());
        if stream.is_legacy {
            let blocking = self.all.values().filter(|other| other.blocks_legacy(stream.device));
            after.extend(blocking.filter_map(|other| other.last));
        } else if stream.blocks_legacy(stream.device) {
            let legacy = self.builtins.get(&(stream.device, Builtin::Legacy));
            after.extend(legacy.and_then(|id| self.all.get(id)?.last));
        }
        after.retain(|&operation| Some(operation) > stream.last);
        after.extend(stream.last);
        after
    }

    /// What a wait for a whole device waits for.
    pub fn outstanding(&self, device: usize) -> Vec<OperationId> {
        let streams = self.all.values().filter(|stream| stream.device == device);
        streams.filter_map(|stream| stream.last).chain(self.barriers.get(&device).copied()).collect()
    }

    pub fn reset(&mut self, device: usize) {
        self.all.retain(|_, stream| stream.device != device);
        self.builtins.retain(|&(owner, _), _| owner != device);
        self.barriers.remove(&device);
    }
}
