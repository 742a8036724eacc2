//! The calls that create, query and wait for streams, and that put host functions in them.
//!
//! All work is added to a stream through this file, which sends it to the device or, during a capture, to a graph.

use rewarp_api::plugin::{Callback, Out};
use rewarp_device::Job;
use rewarp_schema::{HostAddr, OperationId, StreamId};

use super::graph::Action;
use super::order::{Builtin, NON_BLOCKING, Stream};
use crate::context::{Cx, primary_context};
use crate::error::{Code, Result, ensure};

/// The handles `cudaStreamLegacy` and `cudaStreamPerThread`.
const LEGACY: u64 = 1;
const PER_THREAD: u64 = 2;

calls! { c;
    Context cudaStreamCreate(out: Out<u64>) => c.create_stream(out, 0, 0);
    Context cudaStreamCreateWithFlags | cuStreamCreate(out: Out<u64>, flags: u32) => c.create_stream(out, flags, 0);
    Context cudaStreamCreateWithPriority | cuStreamCreateWithPriority(out: Out<u64>, flags: u32, priority: i32) =>
        c.create_stream(out, flags, priority);
    Context cudaStreamDestroy | cuStreamDestroy(handle: u64) => {
        let id = c.state.streams.handles.remove(&handle).ok_or(Code::InvalidResourceHandle)?;
        c.state.streams.get(id)?.is_destroyed = true
    };
    #[Query] Device cudaDeviceGetStreamPriorityRange | cuCtxGetStreamPriorityRange(least: Out<i32>, greatest: Out<i32>) => {
        c.put_optional(least, c.state.dialect.least_priority)?;
        c.put_optional(greatest, c.state.dialect.greatest_priority)
    };
    #[Query] Context cudaStreamGetFlags | cuStreamGetFlags(stream: u64, out: Out<u32>) => {
        let flags = c.stream_state(stream)?.flags;
        c.put(out, flags)
    };
    #[Query] Context cudaStreamGetPriority | cuStreamGetPriority(stream: u64, out: Out<i32>) => {
        let priority = c.stream_state(stream)?.priority;
        c.put(out, priority)
    };
    #[Query] Context cudaStreamGetDevice | cuStreamGetDevice(stream: u64, out: Out<u32>) => {
        let device = c.stream_device(stream)?;
        c.put(out, device as u32)
    };
    #[Query] Context cuStreamGetCtx(stream: u64, out: Out<u64>, green_context: Out<u64>) => {
        if c.revision > 1 {
            c.put_optional(green_context, 0)?;
        }
        let device = c.stream_device(stream)?;
        match c.current_context() {
            Some(current) if device == c.ordinal() => c.put(out, current),
            _ => c.put(out, primary_context(device)),
        }
    };
    #[Query] Context cudaStreamGetId | cuStreamGetId(stream: u64, out: Out<u64>) => {
        let id = c.stream(stream)?;
        c.put(out, id.0)
    };
    // A stream's attributes are hints about caches and priority.
    Context cudaStreamSetAttribute | cuStreamSetAttribute(stream: u64, attribute: u32, value: u64) => {
        let id = c.stream(stream)?;
        c.set_hint(id.0, attribute, value)
    };
    #[Query] Context cudaStreamGetAttribute | cuStreamGetAttribute(stream: u64, attribute: u32, out: u64) => {
        let id = c.stream(stream)?;
        c.put_hint(id.0, attribute, out)
    };
    Context cudaStreamCopyAttributes | cuStreamCopyAttributes(to: u64, from: u64) => {
        let to = c.stream(to)?;
        let from = c.stream(from)?;
        let hints = c.state.hints.get(&from.0).cloned().unwrap_or_default();
        c.state.hints.insert(to.0, hints);
    };
    Context cudaStreamSynchronize | cuStreamSynchronize(stream: u64) => c.synchronize_stream(stream);
    #[Query] Context cudaStreamQuery | cuStreamQuery(stream: u64) => {
        let work = c.stream_work(stream)?;
        ensure(c.poll(&work)?, Code::NotReady)
    };
    Context cudaLaunchHostFunc | cuLaunchHostFunc(stream: u64, function: u64, data: u64) =>
        c.enqueue_on(stream, callback(function, [data, 0, 0, 0])?);
    Context cudaStreamAddCallback | cuStreamAddCallback(stream: u64, function: u64, data: u64, flags: u32) => {
        ensure(flags == 0, Code::InvalidValue)?;
        let id = c.stream(stream)?;
        c.forbid_capture(Code::StreamCaptureUnsupported, |other, _| other == id)?;
        let status = c.fault().unwrap_or(Code::Success);
        c.enqueue_on(stream, callback(function, [stream, status as u64, data, 0])?)
    };
}

pub fn callback(function: u64, arguments: [u64; 4]) -> Result<Job> {
    ensure(function != 0, Code::InvalidValue)?;
    Ok(Job::Callback(Callback { function: HostAddr(function), arguments }))
}

impl Cx<'_, '_> {
    pub fn create_stream(&mut self, out: Out<u64>, flags: u32, priority: i32) -> Result {
        ensure(flags <= NON_BLOCKING, Code::InvalidValue)?;
        let handle = self.state.handle();
        self.put(out, handle)?;
        let priority =
            priority.clamp(self.state.dialect.greatest_priority, self.state.dialect.least_priority);
        let stream = Stream { device: self.ordinal(), flags, priority, ..Stream::default() };
        let id = self.state.streams.add(stream);
        self.state.streams.handles.insert(handle, id);
        Ok(())
    }

    /// The stream that a handle names. A default stream is the current device's, and is made at its first use.
    pub fn stream(&mut self, handle: u64) -> Result<StreamId> {
        let builtin = match handle {
            0 if !self.per_thread => Builtin::Legacy,
            LEGACY => Builtin::Legacy,
            0 | PER_THREAD => Builtin::PerThread(self.call.host.tid()),
            _ => {
                let id = *self.state.streams.handles.get(&handle).ok_or(Code::InvalidResourceHandle)?;
                // A reset of its device may have ended it.
                self.state.streams.get(id)?;
                return Ok(id);
            }
        };
        let device = self.ordinal();
        Ok(self.state.streams.builtin(device, builtin))
    }

    fn stream_state(&mut self, handle: u64) -> Result<&mut Stream> {
        let id = self.stream(handle)?;
        self.state.streams.get(id)
    }

    pub fn stream_device(&mut self, handle: u64) -> Result<usize> {
        Ok(self.stream_state(handle)?.device)
    }

    pub fn is_legacy(&self, id: StreamId) -> bool {
        self.state.streams.all.get(&id).is_some_and(|stream| stream.is_legacy)
    }

    /// What a wait for the stream waits for.
    fn stream_work(&mut self, handle: u64) -> Result<Vec<OperationId>> {
        let id = self.stream(handle)?;
        self.forbid_capture(Code::StreamCaptureUnsupported, |other, _| other == id)?;
        self.forbid_implicit_capture(id)?;
        self.forbid_unsafe_call()?;
        if self.is_legacy(id) {
            return Ok(self.state.streams.frontier(id));
        }
        Ok(Vec::from_iter(self.state.streams.get(id)?.last))
    }

    pub fn synchronize_stream(&mut self, handle: u64) -> Result {
        let work = self.stream_work(handle)?;
        self.finish_after(work)
    }

    pub fn synchronize(&mut self, device: usize) -> Result {
        self.forbid_capture(Code::StreamCaptureUnsupported, |_, stream| stream.device == device)?;
        self.finish_after(self.state.streams.outstanding(device))?;
        self.state.streams.all.retain(|_, stream| !stream.is_destroyed || stream.device != device);
        Ok(())
    }

    pub fn enqueue_on(&mut self, handle: u64, job: Job) -> Result {
        let stream = self.stream(handle)?;
        self.enqueue(stream, job).map(drop)
    }

    /// Adds a job to a stream, and returns its operation. `None` if the stream is capturing, so that the job became a
    /// node of a graph.
    pub fn enqueue(&mut self, stream: StreamId, mut job: Job) -> Result<Option<OperationId>> {
        if self.is_capturing(stream) {
            if let Job::Kernel(job) = &mut job {
                job.tensors = self.tensors().given_by(&job.launch.arguments);
            }
            self.capture(stream, Action::Job(job))?;
            return Ok(None);
        }
        self.submit(stream, job, Vec::new()).map(Some)
    }

    /// Adds work to the end of a stream, and after `also`.
    pub fn submit(
        &mut self,
        stream: StreamId,
        mut job: Job,
        mut also: Vec<OperationId>,
    ) -> Result<OperationId> {
        self.forbid_implicit_capture(stream)?;
        self.confine(&mut job)?;
        also.extend(self.state.streams.frontier(stream));
        let (device, host) = self.device()?;
        let operation = device.submit(host, stream, also, job)?;
        if let Some(device) = &mut self.state.device {
            device.forget_old_times(self.state.events.values().filter_map(|event| event.recorded));
        }
        self.state.streams.get(stream)?.last = Some(operation);
        Ok(operation)
    }

    /// Adds work that comes after all that `devices` have been given, and before all that they are given later.
    pub fn submit_barrier(&mut self, stream: StreamId, job: Job, devices: &[usize]) -> Result<OperationId> {
        let earlier = devices.iter().flat_map(|&device| self.state.streams.outstanding(device)).collect();
        let operation = self.submit(stream, job, earlier)?;
        self.state.streams.barriers.extend(devices.iter().map(|&device| (device, operation)));
        Ok(operation)
    }
}
