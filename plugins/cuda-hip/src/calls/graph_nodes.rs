//! Adds nodes to graphs, and changes them. The calls that add and that change one kind of node end in the same
//! parameters, so one function here reads those for both.

use std::collections::BTreeSet;
use std::mem::offset_of;

use rewarp_api::plugin::{KernelJob, Out};
use rewarp_device::Job;

use super::graph::{Action, Node};
use super::launches::{Request, check_launch_attribute, launch_attribute};
use super::memory::Origin;
use super::regions::{Transfer, bytes, plane};
use super::streams::callback;
use crate::context::Cx;
use crate::error::{Code, Result, ensure, unsupported};
use crate::structures::graphs::{
    HostNodeParams, KernelNodeParamsV2, MemAllocNodeParams, NodeParams, node_type,
};
use crate::structures::launches::{LaunchAttribute, dim3};
use crate::vendor::protocol::NativeLaunch;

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
    Context cudaGraphAddMemFreeNode | cuGraphAddMemFreeNode() => c.add(free);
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
        c.set_node_attribute(node, attribute, value);
    #[Query] Context cudaGraphKernelNodeGetAttribute | cuGraphKernelNodeGetAttribute(node: u64, attribute: u32, out: u64) => {
        c.node(node)?;
        c.put_hint(node, attribute, out)
    };

    Context cudaGraphNodeSetEnabled | cuGraphNodeSetEnabled(graph: u64, node: u64, enabled: u32) =>
        c.node_in(Some(graph), node)?.enabled = enabled != 0;
    #[Query] Context cudaGraphNodeGetEnabled | cuGraphNodeGetEnabled(graph: u64, node: u64, out: Out<u32>) => {
        let enabled = c.node_in(Some(graph), node)?.enabled;
        c.put(out, enabled.into())
    };
}

impl Cx<'_, '_> {
    fn add(&mut self, parameters: Parameters) -> Result {
        self.add_with(false, parameters)
    }

    /// Adds a node. The call's arguments are where its handle goes, the graph, its dependencies (with their edges' data
    /// if `edge_data`), and then what `parameters` reads.
    fn add_with(&mut self, edge_data: bool, parameters: Parameters) -> Result {
        let out = self.call.argument()?;
        let graph = self.call.argument()?;
        let after = self.dependencies(edge_data)?;
        let action = parameters(self)?;
        let node = self.add_node(graph, after, action)?;
        self.put(out, node)
    }

    fn node_in(&mut self, executable: Option<u64>, node: u64) -> Result<&mut Node> {
        match executable {
            Some(executable) => {
                Ok(self.executable(executable)?.graph.nodes.get_mut(&node).ok_or(Code::InvalidValue)?)
            }
            None => self.node(node),
        }
    }

    /// Gives a node new parameters, in `executable` if there is one, and otherwise in its own graph.
    fn change(&mut self, executable: Option<u64>, node: u64, parameters: Parameters) -> Result {
        let mut action = parameters(self)?;
        let node = self.node_in(executable, node)?;
        ensure(action.node_type() == node.action.node_type(), Code::InvalidValue)?;
        if let (Action::Job(Job::Kernel(new)), Action::Job(Job::Kernel(old))) = (&mut action, &node.action) {
            keep_attributes(new, old)?;
        }
        node.action = action;
        Ok(())
    }

    fn set_node_attribute(&mut self, node: u64, id: u32, value: u64) -> Result {
        let attribute = LaunchAttribute { id, _padding: 0, value: self.call.get(value)? };
        check_launch_attribute(&attribute)?;
        if super::limits::cluster_in(&attribute).is_some_and(|it| it.count() > 1) {
            return unsupported("with clusters");
        }
        let Action::Job(Job::Kernel(job)) = &mut self.node(node)?.action else {
            return Err(Code::InvalidValue.into());
        };
        if id == launch_attribute::COOPERATIVE {
            job.native =
                NativeLaunch { is_cooperative: attribute.value[0] != 0, ..NativeLaunch::of(&job.native) }
                    .to_bytes();
        }
        self.set_hint(node, id, value)
    }
}

/// Carries the cluster size and the cooperative flag over to a node's new parameters, since they are attributes of the
/// node.
fn keep_attributes(new: &mut KernelJob, old: &KernelJob) -> Result {
    let is_cooperative = NativeLaunch::of(&old.native).is_cooperative;
    new.native = NativeLaunch { is_cooperative, ..NativeLaunch::of(&new.native) }.to_bytes();
    if let (None, Some(cluster)) = (new.launch.cluster, old.launch.cluster) {
        // The size may be the node's, or one that the old kernel was compiled for.
        if new.launch.kernel != old.launch.kernel {
            return unsupported("with another kernel for a node that has clusters");
        }
        super::limits::ensure_whole_clusters(new.launch.grid, cluster)?;
        new.launch.cluster = Some(cluster);
    }
    Ok(())
}

/// Reads a `cudaGraphNodeParams`: a node's type, and then that type's own parameters.
fn any(c: &mut Cx<'_, '_>) -> Result<Action> {
    let at: u64 = c.call.argument()?;
    let given: NodeParams = c.call.get(at)?;
    let own = at + offset_of!(NodeParams, own) as u64;
    // The parameters of some types are one handle or address.
    let [handle, _] = given.own;
    let (parameters, argument): (Parameters, u64) = match given.node_type {
        node_type::KERNEL => (kernel, own),
        node_type::MEMCPY => (copy, at + offset_of!(NodeParams, copy) as u64),
        node_type::MEMSET => (fill, own),
        node_type::HOST => (host, own),
        node_type::GRAPH => (child, handle),
        node_type::EMPTY => return Ok(Action::Job(Job::Marker)),
        node_type::WAIT_EVENT => (wait, handle),
        node_type::EVENT_RECORD => (record, handle),
        node_type::MEM_ALLOC => (allocate, own),
        node_type::MEM_FREE => (free, handle),
        node_type::CONDITIONAL if c.state.dialect.separate_driver => (super::conditionals::conditional, own),
        other => return unsupported(&format!("with node type {other}")),
    };
    c.call.continue_with(argument);
    parameters(c)
}

fn kernel(c: &mut Cx<'_, '_>) -> Result<Action> {
    let at = c.call.argument()?;
    let given = c.state.dialect.layouts.kernel_node(c.call, at)?;
    let function = match given.function {
        0 if c.driver && c.revision > 1 => c.call.get::<KernelNodeParamsV2>(at)?.kernel,
        function => function,
    };
    let request = Request {
        function,
        grid: dim3(given.grid),
        block: dim3(given.block),
        shared_bytes: given.shared_bytes.into(),
        parameters: given.parameters,
        extra: given.extra,
        is_cooperative: false,
    };
    c.kernel_job(&request).map(Action::Job)
}

fn copy_action(c: &mut Cx<'_, '_>, transfer: Transfer) -> Result<Action> {
    let Transfer { to, from, .. } = c.locate(transfer)?;
    rewarp_device::log_borrowed(c.call.host, [from, to])?;
    Ok(Action::Job(Job::Copy { from, to }))
}

fn copy(c: &mut Cx<'_, '_>) -> Result<Action> {
    let at = c.call.argument()?;
    copy_action(c, c.boxes(at)?)
}

fn copy_1d(c: &mut Cx<'_, '_>) -> Result<Action> {
    let [to, from, len, kind] = c.call.arguments()?;
    copy_action(c, bytes(to, from, len, kind as u32))
}

fn copy_to_symbol(c: &mut Cx<'_, '_>) -> Result<Action> {
    let [symbol, from, len, offset, kind] = c.call.arguments()?;
    let transfer = c.bytes_to_symbol(symbol, from, len, offset, kind as u32)?;
    copy_action(c, transfer)
}

fn copy_from_symbol(c: &mut Cx<'_, '_>) -> Result<Action> {
    let [to, symbol, len, offset, kind] = c.call.arguments()?;
    let transfer = c.bytes_from_symbol(to, symbol, len, offset, kind as u32)?;
    copy_action(c, transfer)
}

fn fill(c: &mut Cx<'_, '_>) -> Result<Action> {
    let at = c.call.argument()?;
    let given = c.state.dialect.layouts.memset(c.call, at)?;
    ensure(matches!(given.element_bytes, 1 | 2 | 4), Code::InvalidValue)?;
    let to =
        plane(given.to, given.pitch, given.width.saturating_mul(given.element_bytes.into()), given.height);
    c.fill_job(to, &given.value.to_le_bytes()[..given.element_bytes as usize]).map(Action::Job)
}

fn allocate(c: &mut Cx<'_, '_>) -> Result<Action> {
    let out: Out<MemAllocNodeParams> = c.call.argument()?;
    let given: MemAllocNodeParams = c.call.get(out.address)?;
    let device = c.device_at(given.pool.location)?;
    let readers = c.with_access(BTreeSet::new(), given.access, given.access_count)?;
    let at = c.allocate_for_graph(given.size, device, readers)?;
    c.put(out, MemAllocNodeParams { address: at, ..given })?;
    Ok(Action::Allocate { at, size: given.size })
}

fn host(c: &mut Cx<'_, '_>) -> Result<Action> {
    let at = c.call.argument()?;
    let HostNodeParams { function, data } = c.call.get(at)?;
    callback(function, [data, 0, 0, 0]).map(Action::Job)
}

fn child(c: &mut Cx<'_, '_>) -> Result<Action> {
    let graph = c.call.argument()?;
    Ok(Action::Child(c.graph(graph)?.clone()))
}

fn free(c: &mut Cx<'_, '_>) -> Result<Action> {
    let at = c.call.argument()?;
    let owner = c.state.memory.owned.get(&at).ok_or(Code::InvalidValue)?;
    ensure(matches!(owner.origin, Origin::Graph { .. }), Code::InvalidValue)?;
    Ok(Action::Free(at))
}

fn record(c: &mut Cx<'_, '_>) -> Result<Action> {
    let event = c.call.argument()?;
    c.event(event).map(|_| Action::Record(event))
}

fn wait(c: &mut Cx<'_, '_>) -> Result<Action> {
    let event = c.call.argument()?;
    c.event(event).map(|_| Action::Wait(event))
}
