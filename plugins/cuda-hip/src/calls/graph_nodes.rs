//! Adds nodes to graphs, and changes them. The calls of one kind of node end in the same parameters.

use rewarp_api::plugin::Out;
use rewarp_device::Job;
use rewarp_schema::device::Region;

use super::copies::{plane, row};
use super::graphs::{Action, Node};
use super::launches::Request;
use super::streams::callback;
use crate::context::Cx;
use crate::dialect::Structure;
use crate::error::{Code, Result, ensure, unsupported};

/// Takes a call's remaining arguments, and gives what the node is to do.
type Parameters = fn(&mut Cx<'_, '_>) -> Result<Action>;

calls! { c;
    Context cudaGraphAddNode | cuGraphAddNode() => c.add_with(c.revision > 1, any);
    Context cudaGraphAddEmptyNode | cuGraphAddEmptyNode() => c.add(|_| Ok(Action::Job(Job::Marker)));
    Context cudaGraphAddKernelNode | cuGraphAddKernelNode() => c.add(kernel);
    Context cudaGraphAddMemcpyNode | cuGraphAddMemcpyNode() => c.add(copy);
    Context cudaGraphAddMemcpyNode1D() => c.add(copy_1d);
    Context cudaGraphAddMemcpyNodeToSymbol() => c.add(copy_to_symbol);
    Context cudaGraphAddMemcpyNodeFromSymbol() => c.add(copy_from_symbol);
    Context cudaGraphAddMemsetNode | cuGraphAddMemsetNode() => c.add(fill);
    Context cudaGraphAddMemAllocNode | cuGraphAddMemAllocNode() => c.add(allocate);
    Context cudaGraphAddMemFreeNode | cuGraphAddMemFreeNode() => c.add(|c| Ok(Action::Free(c.call.argument()?)));
    Context cudaGraphAddHostNode | cuGraphAddHostNode() => c.add(host);
    Context cudaGraphAddChildGraphNode | cuGraphAddChildGraphNode() => c.add(child);
    Context cudaGraphAddEventRecordNode | cuGraphAddEventRecordNode() => c.add(record);
    Context cudaGraphAddEventWaitNode | cuGraphAddEventWaitNode() => c.add(wait);

    Context cudaGraphNodeSetParams | cuGraphNodeSetParams(node: u64) => c.change(None, node, any);
    Context cudaGraphKernelNodeSetParams | cuGraphKernelNodeSetParams(node: u64) => c.change(None, node, kernel);
    Context cudaGraphMemcpyNodeSetParams | cuGraphMemcpyNodeSetParams(node: u64) => c.change(None, node, copy);
    Context cudaGraphMemcpyNodeSetParams1D(node: u64) => c.change(None, node, copy_1d);
    Context cudaGraphMemcpyNodeSetParamsToSymbol(node: u64) => c.change(None, node, copy_to_symbol);
    Context cudaGraphMemcpyNodeSetParamsFromSymbol(node: u64) => c.change(None, node, copy_from_symbol);
    Context cudaGraphMemsetNodeSetParams | cuGraphMemsetNodeSetParams(node: u64) => c.change(None, node, fill);
    Context cudaGraphHostNodeSetParams | cuGraphHostNodeSetParams(node: u64) => c.change(None, node, host);
    Context cudaGraphEventRecordNodeSetEvent | cuGraphEventRecordNodeSetEvent(node: u64) => c.change(None, node, record);
    Context cudaGraphEventWaitNodeSetEvent | cuGraphEventWaitNodeSetEvent(node: u64) => c.change(None, node, wait);

    Context cudaGraphExecNodeSetParams | cuGraphExecNodeSetParams(graph: u64, node: u64) => c.change(Some(graph), node, any);
    Context cudaGraphExecKernelNodeSetParams | cuGraphExecKernelNodeSetParams(graph: u64, node: u64) =>
        c.change(Some(graph), node, kernel);
    Context cudaGraphExecMemcpyNodeSetParams | cuGraphExecMemcpyNodeSetParams(graph: u64, node: u64) =>
        c.change(Some(graph), node, copy);
    Context cudaGraphExecMemcpyNodeSetParams1D(graph: u64, node: u64) => c.change(Some(graph), node, copy_1d);
    Context cudaGraphExecMemcpyNodeSetParamsToSymbol(graph: u64, node: u64) => c.change(Some(graph), node, copy_to_symbol);
    Context cudaGraphExecMemcpyNodeSetParamsFromSymbol(graph: u64, node: u64) => c.change(Some(graph), node, copy_from_symbol);
    Context cudaGraphExecMemsetNodeSetParams | cuGraphExecMemsetNodeSetParams(graph: u64, node: u64) =>
        c.change(Some(graph), node, fill);
    Context cudaGraphExecHostNodeSetParams | cuGraphExecHostNodeSetParams(graph: u64, node: u64) =>
        c.change(Some(graph), node, host);
    Context cudaGraphExecChildGraphNodeSetParams | cuGraphExecChildGraphNodeSetParams(graph: u64, node: u64) =>
        c.change(Some(graph), node, child);
    Context cudaGraphExecEventRecordNodeSetEvent | cuGraphExecEventRecordNodeSetEvent(graph: u64, node: u64) =>
        c.change(Some(graph), node, record);
    Context cudaGraphExecEventWaitNodeSetEvent | cuGraphExecEventWaitNodeSetEvent(graph: u64, node: u64) =>
        c.change(Some(graph), node, wait);

    Context cudaGraphKernelNodeSetAttribute | cuGraphKernelNodeSetAttribute(node: u64, attribute: u32, value: u64) =>
        c.node(node).map(drop).and_then(|()| c.set_hint(node, attribute, value));
    #[Query] Context cudaGraphKernelNodeGetAttribute | cuGraphKernelNodeGetAttribute(node: u64, attribute: u32, out: u64) =>
        c.node(node).map(drop).and_then(|()| c.put_hint(node, attribute, out));

    Context cudaGraphNodeSetEnabled | cuGraphNodeSetEnabled(graph: u64, node: u64, enabled: u32) =>
        c.node_in(Some(graph), node).map(|node| node.enabled = enabled != 0);
    #[Query] Context cudaGraphNodeGetEnabled | cuGraphNodeGetEnabled(graph: u64, node: u64, out: Out<u32>) => {
        let enabled = c.node_in(Some(graph), node)?.enabled;
        c.put(out, enabled.into())
    };
}

impl Cx<'_, '_> {
    fn add(&mut self, parameters: Parameters) -> Result {
        self.add_with(false, parameters)
    }

    fn add_with(&mut self, edge_data: bool, parameters: Parameters) -> Result {
        let (out, graph) = (self.call.argument()?, self.call.argument()?);
        let (after, action) = (self.dependencies(edge_data)?, parameters(self)?);
        let node = self.add_node(graph, after, action)?;
        self.put(out, node)
    }

    fn node_in(&mut self, executable: Option<u64>, node: u64) -> Result<&mut Node> {
        match executable {
            Some(executable) => {
                Ok(self.executable(executable)?.nodes.get_mut(&node).ok_or(Code::InvalidValue)?)
            }
            None => self.node(node),
        }
    }

    fn change(&mut self, executable: Option<u64>, node: u64, parameters: Parameters) -> Result {
        let (action, node) = (parameters(self)?, self.node_in(executable, node)?);
        ensure(action.kind() == node.action.kind(), Code::InvalidValue)?;
        node.action = action;
        Ok(())
    }
}

/// From a `cudaGraphNodeParams`: a type, and then that type's own parameters.
fn any(c: &mut Cx<'_, '_>) -> Result<Action> {
    let at: u64 = c.call.argument()?;
    let (kind, own): (u32, _) = (c.call.get(at)?, at + 16);
    let (parameters, argument): (Parameters, u64) = match kind {
        0 => (kernel, own),
        1 => (copy, own + 16),
        2 => (fill, own),
        3 => (host, own),
        4 => (child, c.call.get(own)?),
        5 => return Ok(Action::Job(Job::Marker)),
        6 => (wait, c.call.get(own)?),
        7 => (record, c.call.get(own)?),
        10 => (allocate, own),
        11 => return Ok(Action::Free(c.call.get(own)?)),
        _ => return unsupported(&format!("with node type {kind}")),
    };
    c.call.continue_with(argument);
    parameters(c)
}

fn kernel(c: &mut Cx<'_, '_>) -> Result<Action> {
    let at = c.call.argument()?;
    let it = c.structure(Structure::KernelNode, at)?;
    let function = match it.get(0) {
        0 if c.driver && c.revision > 1 => c.call.get(at + 56)?,
        function => function,
    };
    let (grid, block, shared_bytes) = (it.get(8), it.get(20), it.get::<u32>(32).into());
    let request = Request { function, grid, block, shared_bytes, parameters: it.get(40), extra: it.get(48) };
    c.kernel_job(&request, false).map(Action::Job)
}

fn copy_between(c: &mut Cx<'_, '_>, regions: [Region; 2], kind: u32) -> Result<Action> {
    let [to, from] = c.locate(regions, kind)?;
    Ok(Action::Job(Job::Copy { from, to }))
}

fn copy(c: &mut Cx<'_, '_>) -> Result<Action> {
    let at = c.call.argument()?;
    let (regions, kind) = c.boxes(at)?;
    copy_between(c, regions, kind)
}

fn copy_1d(c: &mut Cx<'_, '_>) -> Result<Action> {
    let (to, from, len, kind) =
        (c.call.argument()?, c.call.argument()?, c.call.argument()?, c.call.argument()?);
    copy_between(c, [row(to, len), row(from, len)], kind)
}

fn copy_with_symbol(c: &mut Cx<'_, '_>, symbol_side: usize) -> Result<Action> {
    let mut ends: [u64; 2] = [c.call.argument()?, c.call.argument()?];
    let (len, offset, kind) = (c.call.argument()?, c.call.argument()?, c.call.argument()?);
    ends[symbol_side] = c.symbol_range(ends[symbol_side], offset, len)?;
    copy_between(c, ends.map(|at| row(at, len)), kind)
}

fn copy_to_symbol(c: &mut Cx<'_, '_>) -> Result<Action> {
    copy_with_symbol(c, 0)
}

fn copy_from_symbol(c: &mut Cx<'_, '_>) -> Result<Action> {
    copy_with_symbol(c, 1)
}

fn fill(c: &mut Cx<'_, '_>) -> Result<Action> {
    let at = c.call.argument()?;
    let it = c.structure(Structure::FillNode, at)?;
    let element = u64::from(it.get::<u32>(20));
    ensure(matches!(element, 1 | 2 | 4), Code::InvalidValue)?;
    let to = plane(it.get(0), it.get(8), it.get::<u64>(24).saturating_mul(element), it.get(32));
    c.fill_job(to, &it.0[16..16 + element as usize]).map(Action::Job)
}

fn allocate(c: &mut Cx<'_, '_>) -> Result<Action> {
    let at: u64 = c.call.argument()?;
    c.allocate_for_graph(Out::at(at + 112), c.call.get(at + 104)?)
}

fn host(c: &mut Cx<'_, '_>) -> Result<Action> {
    let at = c.call.argument()?;
    let [function, data] = c.call.get(at)?;
    callback(function, [data, 0, 0, 0]).map(Action::Job)
}

fn child(c: &mut Cx<'_, '_>) -> Result<Action> {
    let graph = c.call.argument()?;
    Ok(Action::Child(c.graph(graph)?.clone()))
}

fn record(c: &mut Cx<'_, '_>) -> Result<Action> {
    let event = c.call.argument()?;
    c.event(event).map(|_| Action::Record(event))
}

fn wait(c: &mut Cx<'_, '_>) -> Result<Action> {
    let event = c.call.argument()?;
    c.event(event).map(|_| Action::Wait(event))
}
