//! Stream capture, which turns submitted work into the nodes of a graph.
//!
//! A capturing stream keeps its *frontier*, the nodes that the next one depends on. An event that is recorded there
//! carries the frontier along, which draws other streams into the same capture.

use rewarp_api::plugin::{Out, Plain};
use rewarp_schema::{StreamId, Tid};

use super::graph::Action;
use super::order::Stream;
use crate::context::Cx;
use crate::error::{Code, Result, ensure};

/// The values of `cudaStreamCaptureStatus`.
const NOT_CAPTURING: u32 = 0;
const ACTIVE: u32 = 1;
const INVALIDATED: u32 = 2;
/// `cudaStreamSetCaptureDependencies`
const REPLACE: u32 = 1;

/// A `cudaStreamCaptureMode`: which captures keep a thread from calls that a graph would miss.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum CaptureMode {
    #[default]
    Global = 0,
    ThreadLocal = 1,
    Relaxed = 2,
}

impl CaptureMode {
    fn from_number(number: u32) -> Result<Self> {
        let all = [Self::Global, Self::ThreadLocal, Self::Relaxed];
        Ok(all.into_iter().find(|&mode| mode as u32 == number).ok_or(Code::InvalidValue)?)
    }
}

/// A place in a capture, as a capturing stream or an event that was recorded in one holds it.
#[derive(Clone)]
pub struct Capture {
    graph: u64,
    /// The nodes that the next one depends on.
    frontier: Vec<u64>,
    /// The stream that began the capture, and must end it.
    origin: StreamId,
    thread: Tid,
    mode: CaptureMode,
}

calls! { c;
    Context cudaStreamBeginCapture | cuStreamBeginCapture(stream: u64, mode: u32) => {
        let has_mode = !c.is_separate_driver() || c.revision > 1;
        let mode = if has_mode { CaptureMode::from_number(mode)? } else { CaptureMode::Global };
        let graph = c.create_graph();
        c.begin_capture(stream, graph, Vec::new(), mode)
    };
    Context cudaStreamBeginCaptureToGraph | cuStreamBeginCaptureToGraph(stream: u64, graph: u64, nodes: u64, _: u64, count: u64, mode: u32) =>
        c.begin_capture(stream, graph, c.call.array(nodes, count)?, CaptureMode::from_number(mode)?);
    Context cudaStreamEndCapture | cuStreamEndCapture(stream: u64, out: Out<u64>) => {
        c.put_optional(out, 0)?;
        let graph = c.end_capture(stream)?;
        c.put_optional(out, graph)
    };
    #[Query] Context cudaStreamIsCapturing | cuStreamIsCapturing(stream: u64, status: Out<u32>) =>
        c.put_capture_status(stream, status).map(drop);
    #[Query] Context cudaStreamGetCaptureInfo | cuStreamGetCaptureInfo(stream: u64, status: Out<u32>, id: Out<u64>) =>
        if let Some(capture) = c.put_capture_status(stream, status)? {
            c.describe_capture(id, &capture)?
        };
    Context cudaStreamUpdateCaptureDependencies | cuStreamUpdateCaptureDependencies(stream: u64) => {
        let nodes = c.dependencies(c.revision > 1)?;
        let replaces = c.call.argument::<u32>()? == REPLACE;
        let stream = c.stream(stream)?;
        let capture = c.state.streams.get(stream)?.capture.as_mut().ok_or(Code::IllegalState)?;
        capture.frontier.retain(|node| !replaces && !nodes.contains(node));
        capture.frontier.extend(nodes)
    };
    Nothing cudaThreadExchangeStreamCaptureMode | cuThreadExchangeStreamCaptureMode(mode: Out<u32>) => {
        let new = CaptureMode::from_number(c.call.get(mode.address)?)?;
        let old = std::mem::replace(&mut c.thread().capture_mode, new);
        c.put(mode, old as u32)
    };
}

impl Cx<'_, '_> {
    pub fn is_capturing(&self, stream: StreamId) -> bool {
        self.state.streams.all.get(&stream).is_some_and(|stream| stream.capture.is_some())
    }

    fn begin_capture(&mut self, stream: u64, graph: u64, frontier: Vec<u64>, mode: CaptureMode) -> Result {
        let origin = self.stream(stream)?;
        ensure(!self.is_legacy(origin), Code::StreamCaptureUnsupported)?;
        ensure(!self.is_capturing(origin), Code::IllegalState)?;
        self.graph(graph)?;
        let thread = self.call.host.tid();
        self.state.streams.get(origin)?.capture = Some(Capture { graph, frontier, origin, thread, mode });
        self.state.captures += 1;
        Ok(())
    }

    fn end_capture(&mut self, stream: u64) -> Result<u64> {
        let stream = self.stream(stream)?;
        let capture = self.state.streams.get(stream)?.capture.clone().ok_or(Code::IllegalState)?;
        ensure(capture.origin == stream, Code::StreamCaptureUnmatched)?;
        let is_right_thread = capture.mode == CaptureMode::Relaxed || capture.thread == self.call.host.tid();
        ensure(is_right_thread, Code::StreamCaptureWrongThread)?;

        self.state.captures -= 1;
        let mut last_nodes = Vec::new();
        for stream in self.state.streams.all.values_mut() {
            if let Some(end) = stream.capture.take_if(|it| it.graph == capture.graph) {
                last_nodes.extend(end.frontier);
            }
        }
        for event in self.state.events.values_mut() {
            event.captured.take_if(|it| it.graph == capture.graph);
        }
        let graph = self.graph(capture.graph)?;
        ensure(!graph.invalidated, Code::StreamCaptureInvalidated)?;
        let joined = graph.ancestors(capture.frontier);
        ensure(last_nodes.iter().all(|node| joined.contains(node)), Code::StreamCaptureUnjoined)?;
        Ok(capture.graph)
    }

    /// Gives the program a stream's capture status. Returns the capture, if it is active.
    fn put_capture_status(&mut self, stream: u64, out: Out<u32>) -> Result<Option<Capture>> {
        let id = self.stream(stream)?;
        let stream = self.state.streams.get(id)?;
        let device = stream.device;
        let Some(capture) = stream.capture.clone() else {
            // Asking invalidates nothing.
            let is_unusable =
                self.is_legacy(id) && !self.captures(|_, other| other.blocks_legacy(device)).is_empty();
            ensure(!is_unusable, Code::StreamCaptureImplicit)?;
            self.put(out, NOT_CAPTURING)?;
            return Ok(None);
        };
        if self.graph(capture.graph)?.invalidated {
            self.put(out, INVALIDATED)?;
            return Ok(None);
        }
        self.put(out, ACTIVE)?;
        Ok(Some(capture))
    }

    /// Gives the program a capture's id. Later revisions of the call take more pointers: for the graph, the frontier's
    /// nodes, maybe the data of their edges, and their count.
    fn describe_capture(&mut self, id: Out<u64>, capture: &Capture) -> Result {
        self.put_optional(id, capture.graph)?;
        if self.revision == 1 {
            return Ok(());
        }
        let graph: Out<u64> = self.call.argument()?;
        let nodes: Out<u64> = self.call.argument()?;
        let edges: Out<u64> = if self.revision > 2 { self.call.argument()? } else { Out::at(0) };
        let count = self.call.argument()?;
        let list: Vec<u8> = capture.frontier.iter().flat_map(Plain::to_bytes).collect();
        for (out, bytes) in [(edges, vec![0; list.len()]), (nodes, list)] {
            let at = if out.is_null() || bytes.is_empty() { 0 } else { self.call.host.constant(&bytes)?.0 };
            self.put_optional(out, at)?;
        }
        self.put_optional(graph, capture.graph)?;
        self.put_optional(count, capture.frontier.len() as u64)
    }

    /// Adds a node to the end of a capturing stream.
    pub fn capture(&mut self, stream: StreamId, action: Action) -> Result {
        let capture = self.state.streams.get(stream)?.capture.clone().ok_or(Code::IllegalState)?;
        ensure(!self.graph(capture.graph)?.invalidated, Code::StreamCaptureInvalidated)?;
        let frontier = vec![self.add_node(capture.graph, capture.frontier.clone(), action)?];
        self.state.streams.get(stream)?.capture = Some(Capture { frontier, ..capture });
        Ok(())
    }

    /// Makes a stream wait for a place in a capture, which draws it into that capture.
    pub fn join_capture(&mut self, stream: StreamId, place: Capture) -> Result {
        if self.is_legacy(stream) {
            return self.invalidate(&place, Code::StreamCaptureImplicit);
        }
        let empty = Capture { frontier: Vec::new(), ..place };
        let own = self.state.streams.get(stream)?.capture.get_or_insert(empty);
        if own.graph != place.graph {
            return self.forbid_capture(Code::StreamCaptureMerge, |id, _| id == stream || id == place.origin);
        }
        own.frontier.retain(|node| !place.frontier.contains(node));
        own.frontier.extend(place.frontier);
        Ok(())
    }

    /// Spoils a capture, and fails with `code`.
    pub fn invalidate<T>(&mut self, capture: &Capture, code: Code) -> Result<T> {
        self.graph(capture.graph)?.invalidated = true;
        Err(code.into())
    }

    /// The graphs that the chosen streams are capturing.
    fn captures(&self, is_chosen: impl Fn(StreamId, &Stream) -> bool) -> Vec<u64> {
        if self.state.captures == 0 {
            return Vec::new();
        }
        let streams = self.state.streams.all.iter().filter(|(id, stream)| is_chosen(**id, stream));
        streams.filter_map(|(_, stream)| Some(stream.capture.as_ref()?.graph)).collect()
    }

    /// Fails with `code` if any chosen stream is capturing, which spoils its capture.
    pub fn forbid_capture(&mut self, code: Code, is_chosen: impl Fn(StreamId, &Stream) -> bool) -> Result {
        let graphs = self.captures(is_chosen);
        for &graph in &graphs {
            self.graph(graph)?.invalidated = true;
        }
        ensure(graphs.is_empty(), code)
    }

    /// Fails if `stream` is the legacy stream, and a stream that it would wait for is capturing.
    pub fn forbid_implicit_capture(&mut self, stream: StreamId) -> Result {
        if !self.is_legacy(stream) {
            return Ok(());
        }
        let device = self.state.streams.get(stream)?.device;
        self.forbid_capture(Code::StreamCaptureImplicit, |_, other| other.blocks_legacy(device))
    }

    /// Fails if a capture forbids this thread a call that no graph would repeat, such as an allocation. The rules are
    /// those of `cudaThreadExchangeStreamCaptureMode`.
    pub fn forbid_unsafe_call(&mut self) -> Result {
        let mode = self.thread().capture_mode;
        let thread = self.call.host.tid();
        let forbids = |capture: &Capture| match (mode, capture.mode) {
            (CaptureMode::Relaxed, _) | (_, CaptureMode::Relaxed) => false,
            (CaptureMode::Global, CaptureMode::Global) => true,
            _ => capture.thread == thread,
        };
        self.forbid_capture(Code::StreamCaptureUnsupported, |_, stream| {
            stream.capture.as_ref().is_some_and(forbids)
        })
    }
}
