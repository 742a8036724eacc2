//! Streams, host functions, and the order that both impose.

use std::collections::{BTreeMap, HashMap};

use rewarp_api::plugin::{Callback, Out};
use rewarp_device::Job;
use rewarp_schema::{HostAddr, OperationId, StreamId, Tid};

use super::capture::Capture;
use super::events::Event;
use super::graphs::Action;
use crate::context::{Cx, primary_context};
use crate::error::{Code, Result, ensure};

const LEGACY: u64 = 1;
const PER_THREAD: u64 = 2;
const NON_BLOCKING: u32 = 1;

pub struct Stream {
    pub ordinal: usize,
    flags: u32,
    priority: i32,
    legacy: bool,
    /// It is kept until a wait for the whole device has covered its work.
    destroyed: bool,
    last: Option<OperationId>,
    pub capture: Option<Capture>,
}

#[derive(Default)]
pub struct Streams {
    pub all: BTreeMap<StreamId, Stream>,
    pub events: HashMap<u64, Event>,
    handles: HashMap<u64, StreamId>,
    /// By device, and for a per-thread stream by thread.
    defaults: HashMap<(usize, Option<Tid>), StreamId>,
    next: u64,
}

impl Stream {
    fn blocks_legacy(&self, ordinal: usize) -> bool {
        self.ordinal == ordinal && !self.legacy && self.flags & NON_BLOCKING == 0
    }
}

impl Streams {
    fn add(&mut self, ordinal: usize, flags: u32, priority: i32, legacy: bool) -> StreamId {
        let id = StreamId(self.next);
        self.next += 1;
        self.all.insert(
            id,
            Stream { ordinal, flags, priority, legacy, destroyed: false, last: None, capture: None },
        );
        id
    }

    /// A stream for one job of the runtime's own.
    pub fn passing(&mut self, ordinal: usize) -> StreamId {
        let id = self.add(ordinal, NON_BLOCKING, 0, false);
        self.all.entry(id).and_modify(|stream| stream.destroyed = true);
        id
    }

    pub fn get(&mut self, id: StreamId) -> Result<&mut Stream> {
        Ok(self.all.get_mut(&id).ok_or(Code::InvalidResourceHandle)?)
    }

    /// What the stream's next operation comes after, leaving out what its last one already did.
    fn frontier(&self, id: StreamId) -> Vec<OperationId> {
        let Some(stream) = self.all.get(&id) else { return Vec::new() };
        let legacy = self.defaults.get(&(stream.ordinal, None)).and_then(|id| self.all.get(id));
        let implied: Vec<_> = if stream.legacy {
            self.all.values().filter(|other| other.blocks_legacy(stream.ordinal)).collect()
        } else {
            legacy.filter(|_| stream.blocks_legacy(stream.ordinal)).into_iter().collect()
        };
        implied
            .into_iter()
            .filter(|other| other.last > stream.last)
            .chain([stream])
            .filter_map(|it| it.last)
            .collect()
    }

    /// The last operation of each of a device's streams.
    pub fn outstanding(&self, ordinal: usize) -> Vec<OperationId> {
        self.all
            .values()
            .filter(|stream| stream.ordinal == ordinal)
            .filter_map(|stream| stream.last)
            .collect()
    }

    pub fn reset(&mut self, ordinal: usize) {
        self.all.retain(|_, stream| stream.ordinal != ordinal);
        self.defaults.retain(|&(owner, _), _| owner != ordinal);
    }
}

calls! { c;
    Context cudaStreamCreate(out: Out<u64>) => c.create_stream(out, 0, 0);
    Context cudaStreamCreateWithFlags | cuStreamCreate(out: Out<u64>, flags: u32) => c.create_stream(out, flags, 0);
    Context cudaStreamCreateWithPriority | cuStreamCreateWithPriority(out: Out<u64>, flags: u32, priority: i32) =>
        c.create_stream(out, flags, priority);
    Context cudaStreamDestroy | cuStreamDestroy(handle: u64) => {
        let id = c.state.streams.handles.remove(&handle).ok_or(Code::InvalidResourceHandle)?;
        c.state.streams.get(id).map(|stream| stream.destroyed = true)
    };
    #[Query] Device cudaDeviceGetStreamPriorityRange | cuCtxGetStreamPriorityRange(least: Out<i32>, greatest: Out<i32>) =>
        c.put_optional(least, c.state.dialect.priorities[0]).and(c.put_optional(greatest, c.state.dialect.priorities[1]));
    #[Query] Context cudaStreamGetFlags | cuStreamGetFlags(stream: u64, out: Out<u32>) => c.describe(stream, out, |it| it.flags);
    #[Query] Context cudaStreamGetPriority | cuStreamGetPriority(stream: u64, out: Out<i32>) =>
        c.describe(stream, out, |it| it.priority);
    #[Query] Context cudaStreamGetDevice | cuStreamGetDevice(stream: u64, out: Out<u32>) =>
        c.describe(stream, out, |it| it.ordinal as u32);
    #[Query] Context cuStreamGetCtx(stream: u64, out: Out<u64>, green: Out<u64>) => {
        c.put_optional(if c.revision > 1 { green } else { Out::at(0) }, 0)?;
        let current = c.current_context().map(|context| (c.ordinal(), context));
        c.describe(stream, out, |it| current.filter(|own| own.0 == it.ordinal).map_or(primary_context(it.ordinal), |own| own.1))
    };
    #[Query] Context cudaStreamGetId | cuStreamGetId(stream: u64, out: Out<u64>) => c.stream(stream).and_then(|id| c.put(out, id.0));
    // The attributes are hints about caches and priority.
    Context cudaStreamSetAttribute | cuStreamSetAttribute(stream: u64, attribute: u32, value: u64) =>
        c.stream(stream).and_then(|id| c.set_hint(id.0, attribute, value));
    #[Query] Context cudaStreamGetAttribute | cuStreamGetAttribute(stream: u64, attribute: u32, out: u64) =>
        c.stream(stream).and_then(|id| c.put_hint(id.0, attribute, out));
    Context cudaStreamCopyAttributes | cuStreamCopyAttributes(to: u64, from: u64) => {
        let (to, from) = (c.stream(to)?.0, c.stream(from)?.0);
        let copies: Vec<_> = c.state.hints.range((from, 0)..=(from, u32::MAX)).map(|(key, it)| ((to, key.1), *it)).collect();
        c.state.hints.extend(copies)
    };
    Context cudaStreamSynchronize | cuStreamSynchronize(stream: u64) =>
        c.stream_work(stream).and_then(|work| c.finish_after(work));
    #[Query] Context cudaStreamQuery | cuStreamQuery(stream: u64) =>
        c.stream_work(stream).and_then(|work| ensure(c.poll(&work)?, Code::NotReady));
    Context cudaLaunchHostFunc | cuLaunchHostFunc(stream: u64, function: u64, data: u64) =>
        c.enqueue_on(stream, callback(function, [data, 0, 0, 0])?);
    Context cudaStreamAddCallback | cuStreamAddCallback(stream: u64, function: u64, data: u64) => {
        let status = c.device()?.0.fault().map_or(Code::Success, Code::from);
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
        let (handle, ordinal) = (self.state.handle(), self.ordinal());
        self.put(out, handle)?;
        let [least, greatest] = self.state.dialect.priorities;
        let id = self.state.streams.add(ordinal, flags, priority.clamp(greatest, least), false);
        self.state.streams.handles.insert(handle, id);
        Ok(())
    }

    pub fn stream(&mut self, handle: u64) -> Result<StreamId> {
        let (ordinal, streams) = (self.ordinal(), &mut self.state.streams);
        let thread = match handle {
            0 if !self.per_thread => None,
            LEGACY => None,
            0 | PER_THREAD => Some(self.call.host.tid()),
            _ => {
                let id = *streams.handles.get(&handle).ok_or(Code::InvalidResourceHandle)?;
                return streams.get(id).map(|_| id);
            }
        };
        if let Some(&id) = streams.defaults.get(&(ordinal, thread)) {
            return Ok(id);
        }
        let id = streams.add(ordinal, 0, 0, thread.is_none());
        streams.defaults.insert((ordinal, thread), id);
        Ok(id)
    }

    pub fn is_legacy(&self, id: StreamId) -> bool {
        self.state.streams.all.get(&id).is_some_and(|stream| stream.legacy)
    }

    fn describe<T: rewarp_api::plugin::Plain>(
        &mut self,
        handle: u64,
        out: Out<T>,
        get: impl Fn(&Stream) -> T,
    ) -> Result {
        let id = self.stream(handle)?;
        let value = get(self.state.streams.get(id)?);
        self.put(out, value)
    }

    /// What a wait for the stream waits for.
    pub fn stream_work(&mut self, handle: u64) -> Result<Vec<OperationId>> {
        let id = self.stream(handle)?;
        self.forbid_capture(Code::StreamCaptureUnsupported, |other, _| other == id)?;
        let streams = &mut self.state.streams;
        Ok(if streams.get(id)?.legacy {
            streams.frontier(id)
        } else {
            streams.get(id)?.last.into_iter().collect()
        })
    }

    pub fn synchronize(&mut self, ordinal: usize) -> Result {
        self.forbid_capture(Code::StreamCaptureUnsupported, |_, stream| stream.ordinal == ordinal)?;
        self.finish_after(self.state.streams.outstanding(ordinal))?;
        self.state.streams.all.retain(|_, stream| !stream.destroyed || stream.ordinal != ordinal);
        Ok(())
    }

    pub fn enqueue_on(&mut self, handle: u64, job: Job) -> Result {
        let stream = self.stream(handle)?;
        self.enqueue(stream, job).map(drop)
    }

    /// `None` if the stream is capturing, so that the job became a node of a graph.
    pub fn enqueue(&mut self, stream: StreamId, job: Job) -> Result<Option<OperationId>> {
        if self.is_capturing(stream) {
            return self.capture(stream, Action::Job(job)).map(|()| None);
        }
        self.submit(stream, job, Vec::new()).map(Some)
    }

    /// Adds work to the end of a stream, and after `also`.
    pub fn submit(&mut self, stream: StreamId, job: Job, mut also: Vec<OperationId>) -> Result<OperationId> {
        if self.is_legacy(stream) {
            let ordinal = self.state.streams.get(stream)?.ordinal;
            self.forbid_capture(Code::StreamCaptureImplicit, |_, other| other.blocks_legacy(ordinal))?;
        }
        also.extend(self.state.streams.frontier(stream));
        let (device, host) = self.device()?;
        let operation = device.submit(host, stream, also, job)?;
        self.state.streams.get(stream)?.last = Some(operation);
        Ok(operation)
    }
}
