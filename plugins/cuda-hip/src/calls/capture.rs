//! Stream capture, which turns submitted work into the nodes of a graph.

use rewarp_api::plugin::{Out, Plain};
use rewarp_schema::StreamId;

use super::graphs::Action;
use super::streams::Stream;
use crate::context::Cx;
use crate::error::{Code, Result, ensure};

/// A place in a capture.
#[derive(Clone)]
pub struct Capture {
    graph: u64,
    /// The nodes that the next one depends on.
    frontier: Vec<u64>,
    origin: StreamId,
}

calls! { c;
    Context cudaStreamBeginCapture | cuStreamBeginCapture(stream: u64) => {
        let graph = c.create_graph();
        c.begin_capture(stream, graph, Vec::new())
    };
    Context cudaStreamBeginCaptureToGraph | cuStreamBeginCaptureToGraph(stream: u64, graph: u64, nodes: u64, _: u64, count: u64) =>
        c.begin_capture(stream, graph, c.call.array(nodes, count)?);
    Context cudaStreamEndCapture | cuStreamEndCapture(stream: u64, out: Out<u64>) => {
        c.put_optional(out, 0)?;
        c.end_capture(stream).and_then(|graph| c.put_optional(out, graph))
    };
    Context cudaStreamIsCapturing | cuStreamIsCapturing(stream: u64, out: Out<u32>) =>
        c.capture_status(stream).and_then(|(status, _)| c.put(out, status));
    #[Query] Context cudaStreamGetCaptureInfo | cuStreamGetCaptureInfo(stream: u64, status_out: Out<u32>, id: Out<u64>) => {
        let (status, capture) = c.capture_status(stream)?;
        c.put(status_out, status)?;
        capture.map_or(Ok(()), |capture| c.describe_capture(id, &capture))
    };
    Context cudaStreamUpdateCaptureDependencies | cuStreamUpdateCaptureDependencies(stream: u64) => {
        let (nodes, replace) = (c.dependencies(c.revision > 1)?, c.call.argument::<u32>()? == 1);
        let stream = c.stream(stream)?;
        let capture = c.state.streams.get(stream)?.capture.as_mut().ok_or(Code::IllegalState)?;
        capture.frontier.retain(|node| !replace && !nodes.contains(node));
        capture.frontier.extend(nodes)
    };
    Nothing cudaThreadExchangeStreamCaptureMode | cuThreadExchangeStreamCaptureMode(mode: Out<u32>) => {
        let (thread, new) = (c.call.host.tid().0 as u64, c.call.get::<u32>(mode.address)?);
        c.put(mode, c.setting("capture mode", thread, 0).unwrap_or(0) as u32)?;
        c.set("capture mode", thread, 0, new.into())
    };
}

impl Cx<'_, '_> {
    pub fn is_capturing(&self, stream: StreamId) -> bool {
        self.state.streams.all.get(&stream).is_some_and(|stream| stream.capture.is_some())
    }

    fn begin_capture(&mut self, stream: u64, graph: u64, frontier: Vec<u64>) -> Result {
        let origin = self.stream(stream)?;
        ensure(!self.is_legacy(origin), Code::StreamCaptureUnsupported)?;
        ensure(!self.is_capturing(origin), Code::IllegalState)?;
        self.graph(graph)?;
        self.state.streams.get(origin)?.capture = Some(Capture { graph, frontier, origin });
        Ok(())
    }

    fn end_capture(&mut self, stream: u64) -> Result<u64> {
        let stream = self.stream(stream)?;
        let Capture { graph, frontier, origin } =
            self.state.streams.get(stream)?.capture.clone().ok_or(Code::IllegalState)?;
        ensure(origin == stream, Code::StreamCaptureUnmatched)?;
        let streams = self.state.streams.all.values_mut();
        let ends: Vec<_> = streams.filter_map(|it| it.capture.take_if(|it| it.graph == graph)).collect();
        for event in self.state.streams.events.values_mut() {
            event.captured.take_if(|capture| capture.graph == graph);
        }
        let captured = self.graph(graph)?;
        ensure(!captured.invalidated, Code::StreamCaptureInvalidated)?;
        let joined = captured.ancestors(frontier);
        ensure(
            ends.iter().flat_map(|end| &end.frontier).all(|node| joined.contains(node)),
            Code::StreamCaptureUnjoined,
        )?;
        Ok(graph)
    }

    fn capture_status(&mut self, stream: u64) -> Result<(u32, Option<Capture>)> {
        let stream = self.stream(stream)?;
        Ok(match self.state.streams.get(stream)?.capture.clone() {
            None => (0, None),
            Some(capture) if self.graph(capture.graph)?.invalidated => (2, None),
            Some(capture) => (1, Some(capture)),
        })
    }

    fn describe_capture(&mut self, id: Out<u64>, capture: &Capture) -> Result {
        self.put_optional(id, capture.graph)?;
        if self.revision == 1 {
            return Ok(());
        }
        let (graph, nodes): (Out<u64>, Out<u64>) = (self.call.argument()?, self.call.argument()?);
        let edges: Out<u64> = if self.revision > 2 { self.call.argument()? } else { Out::at(0) };
        let count = self.call.argument()?;
        let list: Vec<u8> = capture.frontier.iter().flat_map(Plain::to_bytes).collect();
        for (out, bytes) in [(edges, vec![0; list.len()]), (nodes, list)] {
            let at = if out.is_null() || bytes.is_empty() { 0 } else { self.call.host.constant(&bytes)?.0 };
            self.put_optional(out, at)?;
        }
        self.put_optional(graph, capture.graph).and(self.put_optional(count, capture.frontier.len() as u64))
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
        ensure(!self.is_legacy(stream), Code::StreamCaptureImplicit)?;
        let empty = Capture { frontier: Vec::new(), ..place };
        let capture = self.state.streams.get(stream)?.capture.get_or_insert(empty);
        ensure(capture.graph == place.graph, Code::StreamCaptureMerge)?;
        capture.frontier.retain(|node| !place.frontier.contains(node));
        capture.frontier.extend(place.frontier);
        Ok(())
    }

    /// Fails with `code` if any chosen stream is capturing, which spoils its capture.
    pub fn forbid_capture(&mut self, code: Code, chosen: impl Fn(StreamId, &Stream) -> bool) -> Result {
        let streams = self
            .state
            .streams
            .all
            .iter()
            .filter(|(id, stream)| stream.capture.is_some() && chosen(**id, stream));
        let graphs: Vec<_> = streams.filter_map(|(_, stream)| Some(stream.capture.as_ref()?.graph)).collect();
        for &graph in &graphs {
            self.graph(graph)?.invalidated = true;
        }
        ensure(graphs.is_empty(), code)
    }
}
