//! The calls that copy memory.
//!
//! CUDA promises different things on return, depending on the kinds of memory and on whether the call is
//! asynchronous. Each copy here waits exactly as far as is promised, since `check` derives races from what was waited
//! for.

use rewarp_api::AllocationKind;
use rewarp_device::Job;
use rewarp_schema::StreamId;
use rewarp_schema::device::Region;

use super::regions::{ANY, ON_DEVICE, Pitched, TO_DEVICE, TO_HOST, Transfer, bytes, is_empty, planes};
use crate::context::Cx;
use crate::error::{Code, Result, ensure};
use crate::structures::copies::{Memcpy3DPeerParms, MemcpyAttributes};

/// `cudaMemcpySrcAccessOrderDuringApiCall`
const READ_DURING_CALL: u32 = 2;

/// Which of a function's two forms is called.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form {
    /// In the default stream.
    Sync,
    /// In the stream with this handle.
    Async(u64),
}
use Form::{Async, Sync};

/// The memory at one end of a copy.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Pageable,
    Pinned,
    Managed,
    Device(usize),
}

/// How far a copy has got when its call returns.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Progress {
    Queued,
    /// The source has been read. The target may not have been written.
    Staged,
    /// The source has been read, and the stream's earlier work is complete.
    StagedAfterWait,
    Complete,
}

calls! { c;
    Context cudaMemcpy(to: u64, from: u64, len: u64, kind: u32) => c.copy(bytes(to, from, len, kind), Sync);
    Context cudaMemcpyAsync(to: u64, from: u64, len: u64, kind: u32, stream: u64) => {
        c.copy(bytes(to, from, len, kind), Async(stream))?;
        c.permit_transfer(&[to, from])
    };
    Context cuMemcpy(to: u64, from: u64, len: u64) => c.copy(bytes(to, from, len, ANY), Sync);
    Context cuMemcpyAsync(to: u64, from: u64, len: u64, stream: u64) => c.copy(bytes(to, from, len, ANY), Async(stream));
    Context cuMemcpyHtoD(to: u64, from: u64, len: u64) => c.copy(bytes(to, from, len, TO_DEVICE), Sync);
    Context cuMemcpyHtoDAsync(to: u64, from: u64, len: u64, stream: u64) => c.copy(bytes(to, from, len, TO_DEVICE), Async(stream));
    Context cuMemcpyDtoH(to: u64, from: u64, len: u64) => c.copy(bytes(to, from, len, TO_HOST), Sync);
    Context cuMemcpyDtoHAsync(to: u64, from: u64, len: u64, stream: u64) => c.copy(bytes(to, from, len, TO_HOST), Async(stream));
    Context cuMemcpyDtoD(to: u64, from: u64, len: u64) => c.copy(bytes(to, from, len, ON_DEVICE), Sync);
    Context cuMemcpyDtoDAsync(to: u64, from: u64, len: u64, stream: u64) => {
        c.copy(bytes(to, from, len, ON_DEVICE), Async(stream))?;
        c.permit_transfer(&[to, from])
    };
    Context cudaMemcpyBatchAsync | cuMemcpyBatchAsync(targets: u64, sources: u64, sizes: u64, count: u64) =>
        c.copy_batch(targets, sources, sizes, count);

    Context cudaMemcpyPeer | cuMemcpyPeer(to: u64, to_peer: u64, from: u64, from_peer: u64, len: u64) =>
        c.copy_among(bytes(to, from, len, ON_DEVICE), Sync, &[c.peer(to_peer)?, c.peer(from_peer)?]);
    Context cudaMemcpyPeerAsync | cuMemcpyPeerAsync(to: u64, to_peer: u64, from: u64, from_peer: u64, len: u64, stream: u64) =>
        c.copy_among(bytes(to, from, len, ON_DEVICE), Async(stream), &[c.peer(to_peer)?, c.peer(from_peer)?]);
    Context cudaMemcpy3DPeer(at: u64) => c.copy_peer_boxes(c.call.get(at)?, Sync);
    Context cudaMemcpy3DPeerAsync(at: u64, stream: u64) => c.copy_peer_boxes(c.call.get(at)?, Async(stream));

    Context cudaMemcpyToSymbol(symbol: u64, from: u64, len: u64, offset: u64, kind: u32) =>
        c.bytes_to_symbol(symbol, from, len, offset, kind).and_then(|it| c.copy(it, Sync));
    Context cudaMemcpyToSymbolAsync(symbol: u64, from: u64, len: u64, offset: u64, kind: u32, stream: u64) =>
        c.bytes_to_symbol(symbol, from, len, offset, kind).and_then(|it| c.copy(it, Async(stream)));
    Context cudaMemcpyFromSymbol(to: u64, symbol: u64, len: u64, offset: u64, kind: u32) =>
        c.bytes_from_symbol(to, symbol, len, offset, kind).and_then(|it| c.copy(it, Sync));
    Context cudaMemcpyFromSymbolAsync(to: u64, symbol: u64, len: u64, offset: u64, kind: u32, stream: u64) =>
        c.bytes_from_symbol(to, symbol, len, offset, kind).and_then(|it| c.copy(it, Async(stream)));

    Context cudaMemcpy2D(to: u64, to_pitch: u64, from: u64, from_pitch: u64, width: u64, rows: u64, kind: u32) =>
        c.copy(planes(Pitched::rows(to, to_pitch), Pitched::rows(from, from_pitch), width, rows, kind)?, Sync);
    Context cudaMemcpy2DAsync(to: u64, to_pitch: u64, from: u64, from_pitch: u64, width: u64, rows: u64, kind: u32, stream: u64) =>
        c.copy(planes(Pitched::rows(to, to_pitch), Pitched::rows(from, from_pitch), width, rows, kind)?, Async(stream));
    Context cuMemcpy2D | cuMemcpy2DUnaligned(at: u64) => c.copy(c.driver_planes(at)?, Sync);
    Context cuMemcpy2DAsync(at: u64, stream: u64) => c.copy(c.driver_planes(at)?, Async(stream));
    Context cudaMemcpy3D | cuMemcpy3D | cuMemcpy3DPeer(at: u64) => c.copy(c.boxes(at)?, Sync);
    Context cudaMemcpy3DAsync | cuMemcpy3DAsync | cuMemcpy3DPeerAsync(at: u64, stream: u64) => c.copy(c.boxes(at)?, Async(stream));

    Context cudaMemcpy2DToArray(array: u64, x: u64, y: u64, from: u64, pitch: u64, width: u64, rows: u64, kind: u32) =>
        c.copy(planes(c.array_rows(array, x, y, width)?, Pitched::rows(from, pitch), width, rows, kind)?, Sync);
    Context cudaMemcpy2DToArrayAsync(array: u64, x: u64, y: u64, from: u64, pitch: u64, width: u64, rows: u64, kind: u32, stream: u64) =>
        c.copy(planes(c.array_rows(array, x, y, width)?, Pitched::rows(from, pitch), width, rows, kind)?, Async(stream));
    Context cudaMemcpy2DFromArray(to: u64, pitch: u64, array: u64, x: u64, y: u64, width: u64, rows: u64, kind: u32) =>
        c.copy(planes(Pitched::rows(to, pitch), c.array_rows(array, x, y, width)?, width, rows, kind)?, Sync);
    Context cudaMemcpy2DFromArrayAsync(to: u64, pitch: u64, array: u64, x: u64, y: u64, width: u64, rows: u64, kind: u32, stream: u64) =>
        c.copy(planes(Pitched::rows(to, pitch), c.array_rows(array, x, y, width)?, width, rows, kind)?, Async(stream));
    Context cudaMemcpy2DArrayToArray(to: u64, x: u64, y: u64, from: u64, from_x: u64, from_y: u64, width: u64, rows: u64) =>
        c.copy(planes(c.array_rows(to, x, y, width)?, c.array_rows(from, from_x, from_y, width)?, width, rows, ANY)?, Sync);
    Context cudaMemcpyToArray(array: u64, x: u64, y: u64, from: u64, len: u64, kind: u32) =>
        c.copy(bytes(c.array_address(array, x, y)?, from, len, kind), Sync);
    Context cudaMemcpyToArrayAsync(array: u64, x: u64, y: u64, from: u64, len: u64, kind: u32, stream: u64) =>
        c.copy(bytes(c.array_address(array, x, y)?, from, len, kind), Async(stream));
    Context cudaMemcpyFromArray(to: u64, array: u64, x: u64, y: u64, len: u64, kind: u32) =>
        c.copy(bytes(to, c.array_address(array, x, y)?, len, kind), Sync);
    Context cudaMemcpyFromArrayAsync(to: u64, array: u64, x: u64, y: u64, len: u64, kind: u32, stream: u64) =>
        c.copy(bytes(to, c.array_address(array, x, y)?, len, kind), Async(stream));
    Context cudaMemcpyArrayToArray(to: u64, x: u64, y: u64, from: u64, from_x: u64, from_y: u64, len: u64) =>
        c.copy(bytes(c.array_address(to, x, y)?, c.array_address(from, from_x, from_y)?, len, ANY), Sync);
    Context cuMemcpyHtoA | cuMemcpyDtoA(array: u64, x: u64, from: u64, len: u64) =>
        c.copy(bytes(c.array_address(array, x, 0)?, from, len, ANY), Sync);
    Context cuMemcpyHtoAAsync(array: u64, x: u64, from: u64, len: u64, stream: u64) =>
        c.copy(bytes(c.array_address(array, x, 0)?, from, len, TO_DEVICE), Async(stream));
    Context cuMemcpyAtoH | cuMemcpyAtoD(to: u64, array: u64, x: u64, len: u64) =>
        c.copy(bytes(to, c.array_address(array, x, 0)?, len, ANY), Sync);
    Context cuMemcpyAtoHAsync(to: u64, array: u64, x: u64, len: u64, stream: u64) =>
        c.copy(bytes(to, c.array_address(array, x, 0)?, len, TO_HOST), Async(stream));
    Context cuMemcpyAtoA(to: u64, x: u64, from: u64, from_x: u64, len: u64) =>
        c.copy(bytes(c.array_address(to, x, 0)?, c.array_address(from, from_x, 0)?, len, ANY), Sync);
}

impl Cx<'_, '_> {
    /// The ordinal of a peer device. The runtime names one by its ordinal, and the driver by a context.
    fn peer(&self, name: u64) -> Result<usize> {
        if self.driver { self.context_device(name) } else { self.valid_ordinal(name as i32) }
    }

    pub fn stream_of(&mut self, form: Form) -> Result<StreamId> {
        self.stream(match form {
            Sync => 0,
            Async(handle) => handle,
        })
    }

    pub fn side(&self, region: &Region) -> Side {
        match self.allocation_at(region.start) {
            Some(allocation) if !region.on_host => match allocation.kind {
                AllocationKind::Pinned => Side::Pinned,
                AllocationKind::Managed => Side::Managed,
                _ if self.state.machines.len() == 1 => Side::Device(0),
                _ => Side::Device(self.owner(allocation).device),
            },
            _ => Side::Pageable,
        }
    }

    pub fn always_synchronizes(&self, region: &Region) -> bool {
        let owner = self.allocation_at(region.start).and_then(|it| self.state.memory.owned.get(&it.start.0));
        owner.is_some_and(|owner| owner.always_synchronizes)
    }

    /// How far a copy must have got when its call returns. The rules are those of "API synchronization behavior" in
    /// `cuda_runtime_api.h`, and of `hipMemcpyAsync`.
    fn progress(&self, transfer: &Transfer, form: Form) -> Progress {
        use Side::{Device, Pageable, Pinned};
        let is_cuda = self.state.dialect.stages_copies;
        match (self.side(&transfer.from), self.side(&transfer.to), form) {
            (_, _, Sync)
                if self.always_synchronizes(&transfer.from) || self.always_synchronizes(&transfer.to) =>
            {
                Progress::Complete
            }
            (_, Pageable, _) | (Pageable, Pinned, _) => Progress::Complete,
            (Pinned, Pinned, _) if is_cuda => Progress::Complete,
            // The headers do not say in which default stream the rest of an upload to another device would be.
            (Pageable, Device(to), Sync) if is_cuda && to == self.ordinal() => Progress::StagedAfterWait,
            (Pageable, _, Async(_)) if is_cuda => Progress::Staged,
            (Pageable, _, _) => Progress::Complete,
            (Device(_), Device(_), Sync) | (_, _, Async(_)) => Progress::Queued,
            (_, _, Sync) => Progress::Complete,
        }
    }

    pub fn copy(&mut self, transfer: Transfer, form: Form) -> Result {
        match (self.side(&transfer.from), self.side(&transfer.to)) {
            (Side::Device(from), Side::Device(to)) if from != to => {
                self.copy_among(transfer, form, &[from, to])
            }
            _ => self.copy_among(transfer, form, &[]),
        }
    }

    fn copy_peer_boxes(&mut self, copy: Memcpy3DPeerParms, form: Form) -> Result {
        let peers = [self.valid_ordinal(copy.to_device)?, self.valid_ordinal(copy.from_device)?];
        self.copy_among(self.runtime_boxes(copy.to, copy.from, copy.extent, ANY)?, form, &peers)
    }

    /// Submits a copy, and waits as far as is promised. A synchronous copy with `peers` is ordered with all earlier and
    /// later work on them and on this device.
    fn copy_among(&mut self, transfer: Transfer, form: Form, peers: &[usize]) -> Result {
        let transfer = self.locate(transfer)?;
        let stream = self.stream_of(form)?;
        if is_empty(&transfer.to) {
            return Ok(());
        }
        if self.is_capturing(stream) {
            if form == Sync {
                return self.forbid_capture(Code::StreamCaptureUnsupported, |id, _| id == stream);
            }
            rewarp_device::log_borrowed(self.call.host, [transfer.from, transfer.to])?;
            return self.enqueue(stream, Job::Copy { from: transfer.from, to: transfer.to }).map(drop);
        }
        self.forbid_implicit_capture(stream)?;
        let progress = self.progress(&transfer, form);
        if progress == Progress::StagedAfterWait {
            self.wait(self.state.streams.frontier(stream))?;
        }
        let job = self.copy_job(transfer, progress)?;
        let copy = if form == Sync && !peers.is_empty() {
            self.submit_barrier(stream, job, &[peers, &[self.ordinal()]].concat())?
        } else {
            self.submit(stream, job, Vec::new())?
        };
        if progress == Progress::Complete {
            self.finish_after(vec![copy])?;
        }
        Ok(())
    }

    fn copy_job(&mut self, Transfer { to, from, .. }: Transfer, progress: Progress) -> Result<Job> {
        let (device, host) = self.device()?;
        Ok(match progress {
            // The source is read before the call returns, so it counts as host memory even if it is pinned.
            Progress::Staged | Progress::StagedAfterWait => {
                device.staged_copy(host, Region { on_host: true, ..from }, to)?
            }
            Progress::Queued | Progress::Complete => Job::Copy { from, to },
        })
    }

    /// Submits a batch of copies. The call's next arguments are a list of attributes, the index of the first copy that
    /// each is for, and their count.
    fn copy_batch(&mut self, targets: u64, sources: u64, sizes: u64, count: u64) -> Result {
        let attributes = self.call.argument()?;
        let firsts = self.call.argument()?;
        let attribute_count = self.call.argument()?;
        // The first revision has a place for the index of a failure.
        if self.revision == 1 {
            self.call.argument::<u64>()?;
        }
        let handle = self.call.argument()?;
        let stream = self.stream(handle)?;
        ensure(!self.is_legacy(stream) || !self.state.dialect.stages_copies, Code::InvalidValue)?;
        let attributes: Vec<MemcpyAttributes> = self.call.array(attributes, attribute_count)?;
        let firsts: Vec<u64> = self.call.array(firsts, attribute_count)?;
        let targets: Vec<u64> = self.call.array(targets, count)?;
        let sources: Vec<u64> = self.call.array(sources, count)?;
        let mut awaited = Vec::new();
        for (index, len) in self.call.array(sizes, count)?.into_iter().enumerate() {
            let transfer = self.locate(bytes(targets[index], sources[index], len, ANY))?;
            let own = attributes[..firsts.partition_point(|&first| first <= index as u64)].last();
            let is_read_now = own.is_some_and(|it| it.source_access_order == READ_DURING_CALL);
            let progress = match self.progress(&transfer, Async(handle)) {
                _ if self.is_capturing(stream) => Progress::Queued,
                Progress::Queued if is_read_now && self.side(&transfer.from) == Side::Pinned => {
                    Progress::Staged
                }
                progress => progress,
            };
            let job = self.copy_job(transfer, progress)?;
            let copy = self.enqueue(stream, job)?;
            if progress == Progress::Complete {
                awaited.extend(copy);
            }
        }
        self.finish_after(awaited)
    }
}
