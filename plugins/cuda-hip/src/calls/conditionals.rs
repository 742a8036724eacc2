//! Conditional nodes of graphs, on the software device.
//!
//! A handle is the address of a word of device memory, which kernels set. A graph's launch runs the work before each
//! such node, and reads the word.

use rewarp_api::AllocationKind;
use rewarp_api::plugin::Out;
use rewarp_device::{Job, linear};
use rewarp_schema::{OperationId, StreamId};

use super::graph::{Action, Graph};
use crate::context::Cx;
use crate::error::{Code, Result, ensure, unsupported};
use crate::structures::graphs::ConditionalNodeParams;

/// The values of `cudaGraphConditionalNodeType`.
const IF: u32 = 0;
const WHILE: u32 = 1;
const SWITCH: u32 = 2;
const ASSIGN_DEFAULT: u32 = 1;
const VALUE_BYTES: u64 = 4;
const MAX_BODIES: u32 = 1 << 16;
const MAX_NESTING: usize = 64;

#[derive(Clone)]
pub struct Conditional {
    handle: u64,
    kind: u32,
    body_handles: Vec<u64>,
    /// Copies of the graphs in `body_handles`. Only an executable graph has them.
    bodies: Vec<Graph>,
}

calls! { c;
    Context cudaGraphConditionalHandleCreate(out: Out<u64>, graph: u64, default: u32, flags: u32) =>
        c.create_condition(out, graph, default, flags);
    Context cuGraphConditionalHandleCreate(out: Out<u64>, graph: u64, _: u64, default: u32, flags: u32) =>
        c.create_condition(out, graph, default, flags);
}

/// Takes a call's `cudaConditionalNodeParams`, and gives the program the node's graphs.
pub fn conditional(c: &mut Cx<'_, '_>) -> Result<Action> {
    let out: Out<ConditionalNodeParams> = c.call.argument()?;
    let given: ConditionalNodeParams = c.call.get(out.address)?;
    let most_bodies = match given.kind {
        IF => 2,
        WHILE => 1,
        SWITCH => MAX_BODIES,
        _ => 0,
    };
    ensure((1..=most_bodies).contains(&given.size), Code::InvalidValue)?;
    ensure(c.state.graphs.conditions.contains_key(&given.handle), Code::InvalidValue)?;
    let body_handles: Vec<_> = (0..given.size).map(|_| c.create_graph()).collect();
    let list: Vec<_> = body_handles.iter().flat_map(|it| it.to_le_bytes()).collect();
    let bodies = c.call.host.constant(&list)?.0;
    c.put(out, ConditionalNodeParams { bodies, ..given })?;
    Ok(Action::Conditional(Conditional {
        handle: given.handle,
        kind: given.kind,
        body_handles,
        bodies: Vec::new(),
    }))
}

impl Graph {
    /// The handles of its conditional nodes, and of those in their bodies.
    fn conditions(&self) -> Vec<u64> {
        let mut handles = Vec::new();
        for node in self.nodes.values() {
            if let Action::Conditional(conditional) = &node.action {
                handles.push(conditional.handle);
                handles.extend(conditional.bodies.iter().flat_map(Graph::conditions));
            }
        }
        handles
    }
}

impl Cx<'_, '_> {
    fn create_condition(&mut self, out: Out<u64>, graph: u64, default: u32, flags: u32) -> Result {
        self.graph(graph)?;
        ensure(flags & !ASSIGN_DEFAULT == 0, Code::InvalidValue)?;
        if self.vendor().is_some() {
            return unsupported("on a GPU");
        }
        let handle = self.allocate(VALUE_BYTES, AllocationKind::Global)?;
        self.state
            .graphs
            .conditions
            .insert(handle, if flags == ASSIGN_DEFAULT { Some(default) } else { None });
        self.put(out, handle)
    }

    /// A copy of a graph as it is now, with the bodies of its conditional nodes.
    pub fn graph_with_bodies(&mut self, handle: u64, depth: usize) -> Result<Graph> {
        ensure(depth < MAX_NESTING, Code::InvalidValue)?;
        let mut graph = self.graph(handle)?.clone();
        for node in graph.nodes.values_mut() {
            if let Action::Conditional(conditional) = &mut node.action {
                let bodies =
                    conditional.body_handles.iter().map(|&body| self.graph_with_bodies(body, depth + 1));
                conditional.bodies = bodies.collect::<Result<_>>()?;
            }
        }
        Ok(graph)
    }

    /// Gives a graph's conditions their defaults, after `start`. Returns the last operation.
    pub fn assign_defaults(
        &mut self,
        graph: &Graph,
        stream: StreamId,
        mut start: OperationId,
    ) -> Result<OperationId> {
        for handle in graph.conditions() {
            if let Some(&Some(default)) = self.state.graphs.conditions.get(&handle) {
                let fill = Job::Fill {
                    to: linear(false, handle, VALUE_BYTES),
                    pattern: default.to_le_bytes().into(),
                };
                start = self.submit(stream, fill, Vec::new())?;
            }
        }
        Ok(start)
    }

    /// Submits the bodies that the condition chooses. Returns the operations that end them.
    pub fn submit_conditional(
        &mut self,
        node: &Conditional,
        stream: StreamId,
        mut after: Vec<OperationId>,
    ) -> Result<Vec<OperationId>> {
        ensure(!node.bodies.is_empty(), Code::NotSupported)?;
        loop {
            let (device, host) = self.device()?;
            device.demand_without_pausing(host, &after)?;
            if device.fault().is_some() {
                return Ok(after);
            }
            if !after.iter().all(|&id| device.is_complete(id)) {
                return unsupported("with a conditional node behind work that waits for the host");
            }
            let bytes = device.gather(host, &linear(false, node.handle, VALUE_BYTES))?;
            let value = bytes.first_chunk().map_or(0, |word| u32::from_le_bytes(*word));
            let index = if node.kind == SWITCH { value as usize } else { usize::from(value == 0) };
            let Some(body) = node.bodies.get(index) else { return Ok(after) };
            after = self.submit_nodes(body.clone(), stream, &after)?;
            if node.kind != WHILE {
                return Ok(after);
            }
        }
    }
}
