//! Executable graphs: making, updating and launching them.
//!
//! An executable graph is a copy of a graph. Launching it submits each node as ordinary work, ordered only by the
//! graph's edges.

use std::collections::{BTreeSet, HashMap};

use rewarp_api::plugin::Out;
use rewarp_device::Job;
use rewarp_schema::{DeviceAddr, OperationId, StreamId};

use super::graph::{Action, Graph, Node};
use crate::context::Cx;
use crate::error::{Code, Result, ensure, ensure_that};
use crate::structures::graphs::{InstantiateParams, UpdateResultInfo};

/// The values of `cudaGraphExecUpdateResult`.
const UPDATED: u32 = 0;
const TOPOLOGY_CHANGED: u32 = 2;
const NODE_TYPE_CHANGED: u32 = 3;

/// `cudaGraphInstantiateFlagAutoFreeOnLaunch`
const AUTO_FREE_ON_LAUNCH: u64 = 1;

pub struct Executable {
    /// A copy of the graph, whose nodes keep their handles.
    pub graph: Graph,
    flags: u64,
    /// The end of its last launch, which the next one comes after in any stream.
    last_launch: Option<OperationId>,
}

calls! { c;
    Context cudaGraphInstantiate | cuGraphInstantiate(out: Out<u64>, graph: u64, flags: u64) =>
        c.instantiate(out, graph, if c.driver { 0 } else { flags });
    Context cudaGraphInstantiateWithFlags | cuGraphInstantiateWithFlags(out: Out<u64>, graph: u64, flags: u64) =>
        c.instantiate(out, graph, flags);
    Context cudaGraphInstantiateWithParams | cuGraphInstantiateWithParams(out: Out<u64>, graph: u64, at: Out<InstantiateParams>) => {
        let parameters: InstantiateParams = c.call.get(at.address)?;
        c.instantiate(out, graph, parameters.flags)?;
        c.put(at, InstantiateParams { error_node: 0, result: 0, ..parameters })
    };
    Context cudaGraphExecDestroy | cuGraphExecDestroy(executable: u64) => {
        let executable = c.state.graphs.executables.remove(&executable).ok_or(Code::InvalidValue)?;
        c.release_objects(executable.graph)
    };
    #[Query] Context cudaGraphExecGetFlags | cuGraphExecGetFlags(executable: u64, out: Out<u64>) => {
        let flags = c.executable(executable)?.flags;
        c.put(out, flags)
    };
    Context cudaGraphUpload | cuGraphUpload(executable: u64, stream: u64) => {
        c.executable(executable)?;
        c.mark(stream)
    };
    #[GraphLaunch] Context cudaGraphLaunch | cuGraphLaunch(executable: u64, stream: u64) => c.launch_graph(executable, stream);
    Context cudaGraphExecUpdate | cuGraphExecUpdate(executable: u64, graph: u64, info: u64) => {
        let result = c.update(executable, graph)?;
        if c.driver && c.revision == 1 {
            // The first revision has a place for the node, and another for the result.
            let result_out = c.call.argument()?;
            c.put_optional(Out::at(info), 0u64)?;
            c.put_optional(result_out, result)?;
        } else {
            c.put_optional(Out::at(info), UpdateResultInfo { result, ..UpdateResultInfo::default() })?;
        }
        ensure(result == UPDATED, Code::GraphExecUpdateFailure)
    };
}

impl Cx<'_, '_> {
    pub fn executable(&mut self, handle: u64) -> Result<&mut Executable> {
        Ok(self.state.graphs.executables.get_mut(&handle).ok_or(Code::InvalidValue)?)
    }

    pub fn instantiate(&mut self, out: Out<u64>, graph: u64, flags: u64) -> Result {
        let graph = self.graph_with_bodies(graph, 0)?;
        ensure(graph.order().is_some(), Code::InvalidValue)?;
        self.retain_objects(&graph)?;
        let handle = self.state.handle();
        self.state.graphs.executables.insert(handle, Executable { graph, flags, last_launch: None });
        self.put(out, handle)
    }

    fn update(&mut self, executable: u64, graph: u64) -> Result<u32> {
        let new = self.graph_with_bodies(graph, 0)?;
        let old = &mut self.executable(executable)?.graph;
        if new.nodes.len() != old.nodes.len() || new.shape() != old.shape() {
            return Ok(TOPOLOGY_CHANGED);
        }
        let mut pairs = old.nodes.values().zip(new.nodes.values());
        if pairs.any(|(old, new)| old.action.node_type() != new.action.node_type()) {
            return Ok(NODE_TYPE_CHANGED);
        }
        for (old, new) in old.nodes.values_mut().zip(new.nodes.into_values()) {
            old.action = new.action;
        }
        Ok(UPDATED)
    }

    fn launch_graph(&mut self, handle: u64, stream: u64) -> Result {
        let stream = self.stream(stream)?;
        let executable = self.executable(handle)?;
        let graph = executable.graph.clone();
        let earlier = Vec::from_iter(executable.last_launch);
        let frees_at_launch = executable.flags & AUTO_FREE_ON_LAUNCH != 0;
        if self.is_capturing(stream) {
            return self.capture(stream, Action::Child(graph));
        }
        let is_allocated = |node: &Node| matches!(node.action, Action::Allocate { at, .. } if !self.state.memory.dormant.contains(&at));
        ensure_that(frees_at_launch || !graph.nodes.values().any(is_allocated), Code::InvalidValue, || {
            "what the graph's last launch allocated has not been freed".into()
        })?;
        let start = self.submit(stream, Job::Marker, earlier)?;
        let start = self.assign_defaults(&graph, stream, start)?;
        let ends = self.submit_nodes(graph, stream, &[start])?;
        let end = self.submit(stream, Job::Marker, ends)?;
        self.executable(handle)?.last_launch = Some(end);
        Ok(())
    }

    /// Submits every node, ordered only by the graph's edges. Returns the operations that end it.
    pub fn submit_nodes(
        &mut self,
        mut graph: Graph,
        stream: StreamId,
        start: &[OperationId],
    ) -> Result<Vec<OperationId>> {
        let mut submitted = HashMap::new();
        let mut ends = BTreeSet::from_iter(start.iter().copied());
        for id in graph.order().ok_or(Code::InvalidValue)? {
            let Some(node) = graph.nodes.remove(&id) else { continue };
            let mut after: Vec<_> = node.after.iter().map(|node| submitted[node]).collect();
            if after.is_empty() {
                after.extend(start);
            }
            for operation in &after {
                ends.remove(operation);
            }
            let action = if node.enabled { node.action } else { Action::Job(Job::Marker) };
            let operation = self.submit_node(action, stream, after)?;
            submitted.insert(id, operation);
            ends.insert(operation);
        }
        Ok(ends.into_iter().collect())
    }

    fn submit_node(
        &mut self,
        action: Action,
        stream: StreamId,
        mut after: Vec<OperationId>,
    ) -> Result<OperationId> {
        let mut job = Job::Marker;
        let mut recorded = None;
        match action {
            Action::Job(own) => job = own,
            Action::Allocate { at, .. } => {
                self.state.memory.dormant.remove(&at);
                job = Job::Allocate(DeviceAddr(at));
            }
            Action::Free(at) => self.free_of_graph(at)?,
            Action::Child(child) => after = self.submit_nodes(child, stream, &after)?,
            Action::Conditional(node) => after = self.submit_conditional(&node, stream, after)?,
            Action::Record(event) => recorded = Some(event),
            Action::Wait(event) => after.extend(self.event(event)?.recorded),
        }
        self.confine(&mut job)?;
        let (device, host) = self.device()?;
        let operation = device.submit(host, stream, after, job)?;
        if let Some(event) = recorded {
            self.note_recorded(event, operation)?;
        }
        Ok(operation)
    }
}
