//! Reads back what a graph's nodes do.

use std::fmt::Write;

use rewarp_api::plugin::{Fields, KernelJob, Out, Plain};
use rewarp_device::Job;
use rewarp_schema::device::Region;

use super::copies::ANY;
use super::graphs::{Action, Graph};
use crate::context::Cx;
use crate::dialect::Structure;
use crate::error::{Code, Result};

calls! { c;
    #[Query] Context cudaGraphKernelNodeGetParams | cuGraphKernelNodeGetParams(node: u64, out: u64) => match c.action(node)? {
        Action::Job(Job::Kernel(job)) => c.describe_kernel(&job, out),
        _ => wrong_kind(),
    };
    #[Query] Context cudaGraphMemcpyNodeGetParams | cuGraphMemcpyNodeGetParams(node: u64, out: u64) => match c.action(node)? {
        Action::Job(Job::Copy { from, to }) if c.driver => c.put_structure(Structure::Boxes, out, &describe_copy(&from, &to, true)),
        Action::Job(Job::Copy { from, to }) => c.call.write(out, &describe_copy(&from, &to, false).0).map_err(Into::into),
        _ => wrong_kind(),
    };
    #[Query] Context cudaGraphMemsetNodeGetParams | cuGraphMemsetNodeGetParams(node: u64, out: u64) => match c.action(node)? {
        Action::Job(Job::Fill { to, pattern }) => {
            let (mut it, element) = (Fields::zeroed(Structure::FillNode as usize), pattern.len() as u64);
            it.set(0, [to.start, to.row_pitch]).set_bytes(16, &pattern).set(20, element as u32);
            c.put_structure(Structure::FillNode, out, it.set(24, [to.width / element, to.rows]))
        }
        _ => wrong_kind(),
    };
    #[Query] Context cudaGraphHostNodeGetParams | cuGraphHostNodeGetParams(node: u64, out: Out<[u64; 2]>) => match c.action(node)? {
        Action::Job(Job::Callback(it)) => c.put(out, [it.function.0, it.arguments[0]]),
        _ => wrong_kind(),
    };
    #[Query] Context cudaGraphEventRecordNodeGetEvent | cuGraphEventRecordNodeGetEvent | cudaGraphEventWaitNodeGetEvent
        | cuGraphEventWaitNodeGetEvent(node: u64, out: Out<u64>) => match c.action(node)? {
        Action::Record(event) | Action::Wait(event) => c.put(out, event),
        _ => wrong_kind(),
    };
    #[Query] Context cudaGraphMemAllocNodeGetParams | cuGraphMemAllocNodeGetParams(node: u64, out: u64) => match c.action(node)? {
        Action::Allocate { at, size } => {
            // Pinned memory, on this device.
            let mut it = Fields::zeroed(120);
            c.call.write(out, &it.set(0, [1, 0, 1, c.ordinal() as u32]).set(104, [size, at]).0).map_err(Into::into)
        }
        _ => wrong_kind(),
    };
    #[Query] Context cudaGraphMemFreeNodeGetParams | cuGraphMemFreeNodeGetParams(node: u64, out: Out<u64>) => match c.action(node)? {
        Action::Free(at) => c.put(out, at),
        _ => wrong_kind(),
    };
    Context cudaGraphDebugDotPrint | cuGraphDebugDotPrint(graph: u64, path: u64) => {
        let (text, path) = (as_dot(c.graph(graph)?), c.program_path(path)?);
        std::fs::write(path, text).map_err(|_| Code::InvalidValue)?
    };
}

fn wrong_kind() -> Result {
    Err(Code::InvalidValue.into())
}

/// A `CUDA_MEMCPY3D` or a `cudaMemcpy3DParms`, which gives an array as the memory behind it.
fn describe_copy(from: &Region, to: &Region, driver: bool) -> Fields {
    const UNIFIED: u32 = 4;
    let mut it = Fields::zeroed(if driver { Structure::Boxes as usize } else { 160 });
    for (side, region) in [from, to].into_iter().enumerate() {
        let height =
            if region.slices > 1 { region.slice_pitch / region.row_pitch.max(1) } else { region.rows };
        match driver {
            true => it
                .set(88 * side + 32, UNIFIED)
                .set(88 * side + 48, region.start)
                .set(88 * side + 72, [region.row_pitch, height]),
            false => it.set(64 * side + 32, [region.start, region.row_pitch, region.width, height]),
        };
    }
    it.set(if driver { 176 } else { 128 }, [to.width, to.rows, to.slices]);
    if !driver {
        it.set(152, ANY);
    }
    it
}

/// For Graphviz.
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
            Action::Record(_) => "record event",
            Action::Wait(_) => "wait for event",
            Action::Allocate { .. } => "allocate",
            Action::Free(_) => "free",
        };
        let _ = writeln!(text, "  {id} [label={label:?}]");
    }
    graph.edges().for_each(|(from, to)| _ = writeln!(text, "  {from} -> {to}"));
    text + "}\n"
}

impl Cx<'_, '_> {
    fn action(&mut self, node: u64) -> Result<Action> {
        Ok(self.node(node)?.action.clone())
    }

    fn describe_kernel(&mut self, job: &KernelJob, out: u64) -> Result {
        let launch = &job.launch;
        let function =
            self.state.kernels.handle_of(job.module, &launch.kernel).ok_or(Code::InvalidDeviceFunction)?;
        // The program may change what it is given, so a fresh handle keeps each copy apart from all others.
        let mut own_copy = |bytes: &[u8]| -> Result<u64> {
            Ok(self.call.host.constant(&[bytes, &self.state.handle().to_bytes()].concat())?.0)
        };
        let arguments = own_copy(&launch.arguments)?;
        let parameters = self.function(function)?.1.parameters;
        let pointers: Vec<_> =
            parameters.iter().flat_map(|it| (arguments + it.start as u64).to_bytes()).collect();
        let pointers = self.call.host.constant(&pointers)?.0;
        let mut it = Fields::zeroed(Structure::KernelNode as usize);
        it.set(0, function).set(8, launch.grid).set(20, launch.block).set(32, launch.dynamic_shared_bytes);
        self.put_structure(Structure::KernelNode, out, it.set(40, pointers))?;
        // The second revision ends in a kernel and a context, which the function stands for.
        let later = self.is_separate_driver() && self.revision > 1;
        self.put_optional(Out::at(if later { out + 56 } else { 0 }), [0u64; 2])
    }
}
