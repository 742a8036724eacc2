//! The calls that read back what a graph's nodes do, and the one that prints a graph for Graphviz.

use std::fmt::Write;

use rewarp_api::plugin::{KernelJob, Out, Plain};
use rewarp_device::Job;
use rewarp_schema::Dim3;
use rewarp_schema::device::Region;

use super::graph::{Action, Graph};
use super::regions::ANY;
use crate::context::Cx;
use crate::error::{Code, Result};
use crate::structures::copies::{
    End3D, Location, Memcpy3D, Memcpy3DParms, PitchedPtr, RuntimeEnd, memory_type,
};
use crate::structures::graphs::{
    HostNodeParams, KernelNodeParams, KernelNodeParamsV2, MemAllocNodeParams, MemsetParams,
};
use crate::structures::memory::{MemLocation, PINNED};

calls! { c;
    #[Query] Context cudaGraphKernelNodeGetParams | cuGraphKernelNodeGetParams(node: u64, out: u64) => match c.action(node)? {
        Action::Job(Job::Kernel(job)) => c.describe_kernel(&job, out),
        _ => wrong_kind(),
    };
    #[Query] Context cudaGraphMemcpyNodeGetParams | cuGraphMemcpyNodeGetParams(node: u64, out: u64) => match c.action(node)? {
        Action::Job(Job::Copy { from, to }) => c.describe_copy(from, to, out),
        _ => wrong_kind(),
    };
    #[Query] Context cudaGraphMemsetNodeGetParams | cuGraphMemsetNodeGetParams(node: u64, out: u64) => match c.action(node)? {
        Action::Job(Job::Fill { to, pattern }) => c.describe_fill(to, &pattern, out),
        _ => wrong_kind(),
    };
    #[Query] Context cudaGraphHostNodeGetParams | cuGraphHostNodeGetParams(node: u64, out: Out<HostNodeParams>) => match c.action(node)? {
        Action::Job(Job::Callback(it)) => c.put(out, HostNodeParams { function: it.function.0, data: it.arguments[0] }),
        _ => wrong_kind(),
    };
    #[Query] Context cudaGraphEventRecordNodeGetEvent | cuGraphEventRecordNodeGetEvent | cudaGraphEventWaitNodeGetEvent
        | cuGraphEventWaitNodeGetEvent(node: u64, out: Out<u64>) => match c.action(node)? {
        Action::Record(event) | Action::Wait(event) => c.put(out, event),
        _ => wrong_kind(),
    };
    #[Query] Context cudaGraphMemAllocNodeGetParams | cuGraphMemAllocNodeGetParams(node: u64, out: Out<MemAllocNodeParams>) => match c.action(node)? {
        Action::Allocate { at, size } => {
            let mut parameters = MemAllocNodeParams { size, address: at, ..MemAllocNodeParams::default() };
            parameters.pool.allocation_type = PINNED;
            parameters.pool.location = MemLocation::device(c.state.memory.owned.get(&at).map_or(0, |owner| owner.device));
            c.put(out, parameters)
        }
        _ => wrong_kind(),
    };
    #[Query] Context cudaGraphMemFreeNodeGetParams | cuGraphMemFreeNodeGetParams(node: u64, out: Out<u64>) => match c.action(node)? {
        Action::Free(at) => c.put(out, at),
        _ => wrong_kind(),
    };
    Context cudaGraphDebugDotPrint | cuGraphDebugDotPrint(graph: u64, path: u64) => {
        let text = as_dot(c.graph(graph)?);
        std::fs::write(c.program_path(path)?, text).map_err(|_| Code::InvalidValue)?
    };
}

fn wrong_kind() -> Result {
    Err(Code::InvalidValue.into())
}

/// The rows from one slice to the next.
fn height_of(region: Region) -> u64 {
    if region.slices > 1 { region.slice_pitch / region.row_pitch.max(1) } else { region.rows }
}

fn driver_end(region: Region) -> End3D {
    let location =
        Location { memory_type: memory_type::UNIFIED, device: region.start, ..Location::default() };
    End3D { location, pitch: region.row_pitch, height: height_of(region), ..End3D::default() }
}

fn runtime_end(region: Region) -> RuntimeEnd {
    let memory = PitchedPtr {
        start: region.start,
        pitch: region.row_pitch,
        width: region.width,
        height: height_of(region),
    };
    RuntimeEnd { memory, ..RuntimeEnd::default() }
}

/// The graph in Graphviz's language.
fn as_dot(graph: &Graph) -> String {
    let mut text = "digraph {\n".to_string();
    for (id, node) in &graph.nodes {
        let label = match &node.action {
            Action::Job(Job::Kernel(job)) => &job.name,
            Action::Job(Job::Copy { .. } | Job::Upload { .. }) => "copy",
            Action::Job(Job::Fill { .. }) => "fill",
            Action::Job(Job::Callback(_)) => "host function",
            Action::Job(_) => "empty",
            Action::Child(_) => "graph",
            Action::Conditional(_) => "conditional",
            Action::Record(_) => "record event",
            Action::Wait(_) => "wait for event",
            Action::Allocate { .. } => "allocate",
            Action::Free(_) => "free",
        };
        let _ = writeln!(text, "  {id} [label={label:?}]");
    }
    for edge in graph.edges() {
        let _ = writeln!(text, "  {} -> {}", edge.from, edge.to);
    }
    text + "}\n"
}

impl Cx<'_, '_> {
    fn action(&mut self, node: u64) -> Result<Action> {
        Ok(self.node(node)?.action.clone())
    }

    /// Writes a copy node's parameters to `out`. An array is described as the memory behind it.
    fn describe_copy(&mut self, from: Region, to: Region, out: u64) -> Result {
        if self.driver {
            let copy = Memcpy3D {
                from: driver_end(from),
                to: driver_end(to),
                width_bytes: to.width,
                height: to.rows,
                depth: to.slices,
            };
            return Ok(self.state.dialect.layouts.put_memcpy_3d(self.call, out, copy)?);
        }
        let extent = [to.width, to.rows, to.slices];
        self.put(
            Out::at(out),
            Memcpy3DParms { from: runtime_end(from), to: runtime_end(to), extent, kind: ANY, _padding: 0 },
        )
    }

    fn describe_fill(&mut self, to: Region, pattern: &[u8], out: u64) -> Result {
        let mut value = [0; 8];
        value[..pattern.len()].copy_from_slice(pattern);
        let fill = MemsetParams {
            to: to.start,
            pitch: to.row_pitch,
            value: u64::from_le_bytes(value) as u32,
            element_bytes: pattern.len() as u32,
            width: to.width / pattern.len() as u64,
            height: to.rows,
        };
        Ok(self.state.dialect.layouts.put_memset(self.call, out, fill)?)
    }

    fn describe_kernel(&mut self, job: &KernelJob, out: u64) -> Result {
        let launch = &job.launch;
        let function =
            self.state.kernels.handle_of(job.module, &launch.kernel).ok_or(Code::InvalidDeviceFunction)?;
        // The program may change what it is given, so a fresh handle keeps this copy apart from all others.
        let unique = [launch.arguments.clone(), self.state.handle().to_bytes()].concat();
        let arguments = self.call.host.constant(&unique)?.0;
        let (_, kernel) = self.function(function)?;
        let parameters = self.device()?.0.module(job.module).parameters(&kernel);
        let pointers: Vec<_> =
            parameters.iter().flat_map(|it| (arguments + it.start as u64).to_bytes()).collect();
        let axes = |size: Dim3| [size.x, size.y, size.z];
        let node = KernelNodeParams {
            function,
            grid: axes(launch.grid),
            block: axes(launch.block),
            shared_bytes: launch.dynamic_shared_bytes,
            parameters: self.call.host.constant(&pointers)?.0,
            ..KernelNodeParams::default()
        };
        if self.is_separate_driver() && self.revision > 1 {
            return self.put(Out::at(out), KernelNodeParamsV2 { first: node, kernel: 0, context: 0 });
        }
        Ok(self.state.dialect.layouts.put_kernel_node(self.call, out, node)?)
    }
}
