//! Graphs: their shape, their executable copies, and launching those.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::mem::discriminant;

use rewarp_api::plugin::{Out, Plain};
use rewarp_device::Job;
use rewarp_schema::{OperationId, StreamId};

use super::user_objects::UserObject;
use crate::context::Cx;
use crate::error::{Code, Result, ensure};

#[derive(Clone)]
pub enum Action {
    Job(Job),
    Child(Graph),
    Record(u64),
    Wait(u64),
    /// A graph's memory keeps its address from launch to launch, so it stays allocated throughout.
    Allocate {
        at: u64,
        size: u64,
    },
    Free(u64),
}

#[derive(Clone)]
pub struct Node {
    pub action: Action,
    pub enabled: bool,
    after: Vec<u64>,
}

#[derive(Clone, Default)]
pub struct Graph {
    /// By handle, which is the order in which they were added.
    pub nodes: BTreeMap<u64, Node>,
    pub invalidated: bool,
    /// Its references to user objects.
    pub objects: BTreeMap<u64, u64>,
    /// For a clone: the node that each node of the original became.
    cloned: HashMap<u64, u64>,
}

#[derive(Default)]
pub struct Graphs {
    graphs: HashMap<u64, Graph>,
    /// An executable graph is a copy, whose nodes keep their handles.
    executables: HashMap<u64, Graph>,
    /// The graph of each node.
    owners: HashMap<u64, u64>,
    pub objects: HashMap<u64, UserObject>,
}

impl Action {
    /// A `cudaGraphNodeType`.
    pub fn kind(&self) -> u32 {
        match self {
            Self::Job(Job::Kernel(_)) => 0,
            Self::Job(Job::Copy { .. } | Job::Upload { .. }) => 1,
            Self::Job(Job::Fill { .. }) => 2,
            Self::Job(Job::Callback(_)) => 3,
            Self::Child(_) => 4,
            Self::Job(_) => 5,
            Self::Wait(_) => 6,
            Self::Record(_) => 7,
            Self::Allocate { .. } => 10,
            Self::Free(_) => 11,
        }
    }
}

impl Graph {
    /// `nodes` and all that they depend on.
    pub fn ancestors(&self, mut nodes: Vec<u64>) -> BTreeSet<u64> {
        let mut found = BTreeSet::new();
        while let Some(node) = nodes.pop() {
            if found.insert(node) {
                nodes.extend(self.nodes.get(&node).into_iter().flat_map(|node| &node.after));
            }
        }
        found
    }

    pub fn edges(&self) -> impl Iterator<Item = (u64, u64)> {
        self.nodes.iter().flat_map(|(&to, node)| node.after.iter().map(move |&from| (from, to)))
    }

    /// Each node after those that it depends on. `None` if there is a cycle.
    fn order(&self) -> Option<Vec<u64>> {
        let mut unmet: BTreeMap<_, _> = self.nodes.iter().map(|(&id, node)| (id, node.after.len())).collect();
        let edges: BTreeSet<_> = self.edges().collect();
        let mut ready: BTreeSet<_> =
            unmet.iter().filter(|(_, count)| **count == 0).map(|(&id, _)| id).collect();
        let mut order = Vec::new();
        while let Some(node) = ready.pop_first() {
            order.push(node);
            for &(_, next) in edges.range((node, 0)..=(node, u64::MAX)) {
                let count = unmet.get_mut(&next)?;
                *count -= 1;
                ready.extend((*count == 0).then_some(next));
            }
        }
        (order.len() == self.nodes.len()).then_some(order)
    }

    /// The edges, by the nodes' places.
    fn shape(&self) -> BTreeSet<(usize, usize)> {
        let places: HashMap<_, _> = self.nodes.keys().zip(0..).collect();
        self.edges().map(|(from, to)| (places[&from], places[&to])).collect()
    }
}

calls! { c;
    Context cudaGraphCreate | cuGraphCreate(out: Out<u64>) => {
        let graph = c.create_graph();
        c.put(out, graph)
    };
    Context cudaGraphDestroy | cuGraphDestroy(graph: u64) => {
        let graph = c.state.graphs.graphs.remove(&graph).ok_or(Code::InvalidValue)?;
        graph.nodes.keys().for_each(|node| _ = c.state.graphs.owners.remove(node));
        c.let_go(graph)
    };
    Context cudaGraphClone | cuGraphClone(out: Out<u64>, original: u64) => c.clone_graph(original).and_then(|it| c.put(out, it));
    Context cudaGraphNodeFindInClone | cuGraphNodeFindInClone(out: Out<u64>, node: u64, clone: u64) => {
        let found = *c.graph(clone)?.cloned.get(&node).ok_or(Code::InvalidValue)?;
        c.put(out, found)
    };
    Context cudaGraphDestroyNode | cuGraphDestroyNode(node: u64) => {
        let graph = c.state.graphs.owners.remove(&node).ok_or(Code::InvalidValue)?;
        let nodes = &mut c.graph(graph)?.nodes;
        nodes.remove(&node);
        nodes.values_mut().for_each(|other| other.after.retain(|&it| it != node))
    };
    Context cudaGraphAddDependencies | cuGraphAddDependencies(graph: u64, from: u64, to: u64) => c.link(graph, from, to, true);
    Context cudaGraphRemoveDependencies | cuGraphRemoveDependencies(graph: u64, from: u64, to: u64) =>
        c.link(graph, from, to, false);
    #[Query] Context cudaGraphNodeGetType | cuGraphNodeGetType(node: u64, out: Out<u32>) => {
        let kind = c.node(node)?.action.kind();
        c.put(out, kind)
    };
    #[Query] Context cudaGraphGetNodes | cuGraphGetNodes(graph: u64, out: u64) => {
        let nodes = c.graph(graph)?.nodes.keys().copied().collect();
        c.put_lists(vec![(out, nodes)], false)
    };
    #[Query] Context cudaGraphGetRootNodes | cuGraphGetRootNodes(graph: u64, out: u64) => {
        let roots = c.graph(graph)?.nodes.iter().filter(|(_, it)| it.after.is_empty()).map(|(&id, _)| id).collect();
        c.put_lists(vec![(out, roots)], false)
    };
    #[Query] Context cudaGraphGetEdges | cuGraphGetEdges(graph: u64, from_out: u64, to_out: u64) => {
        let (from, to) = c.graph(graph)?.edges().unzip();
        c.put_lists(vec![(from_out, from), (to_out, to)], c.revision > 1)
    };
    #[Query] Context cudaGraphNodeGetDependencies | cuGraphNodeGetDependencies(node: u64, out: u64) => {
        let after = c.node(node)?.after.clone();
        c.put_lists(vec![(out, after)], c.revision > 1)
    };
    #[Query] Context cudaGraphNodeGetDependentNodes | cuGraphNodeGetDependentNodes(node: u64, out: u64) => {
        let dependents = c.owner_graph(node)?.edges().filter(|edge| edge.0 == node).map(|edge| edge.1).collect();
        c.put_lists(vec![(out, dependents)], c.revision > 1)
    };

    Context cudaGraphInstantiate | cuGraphInstantiate(out: Out<u64>, graph: u64, flags: u64) =>
        c.instantiate(out, graph, if c.driver { 0 } else { flags });
    Context cudaGraphInstantiateWithFlags | cuGraphInstantiateWithFlags(out: Out<u64>, graph: u64, flags: u64) =>
        c.instantiate(out, graph, flags);
    Context cudaGraphInstantiateWithParams | cuGraphInstantiateWithParams(out: Out<u64>, graph: u64, parameters: u64) =>
        c.instantiate(out, graph, c.call.get(parameters)?).and_then(|()| c.put(Out::at(parameters + 16), [0u32; 3]));
    Context cudaGraphExecDestroy | cuGraphExecDestroy(executable: u64) => {
        let graph = c.state.graphs.executables.remove(&executable).ok_or(Code::InvalidValue)?;
        c.let_go(graph)
    };
    #[Query] Context cudaGraphExecGetFlags | cuGraphExecGetFlags(executable: u64, out: Out<u64>) =>
        c.executable(executable).map(drop).and_then(|()| c.put(out, c.setting("graph flags", executable, 0).unwrap_or(0)));
    Context cudaGraphUpload | cuGraphUpload(executable: u64) => c.executable(executable).map(drop);
    Context cudaGraphLaunch | cuGraphLaunch(executable: u64, stream: u64) => c.launch_graph(executable, stream);
    Context cudaGraphExecUpdate | cuGraphExecUpdate(executable: u64, graph: u64, third: u64, fourth: u64) => {
        let result = c.update(executable, graph)?;
        match c.driver && c.revision == 1 {
            true => c.put_optional(Out::at(third), 0u64).and(c.put_optional(Out::at(fourth), result))?,
            false => c.put_optional(Out::at(third), [result.into(), 0u64, 0])?,
        }
        ensure(result == 0, Code::GraphExecUpdateFailure)
    };
}

impl Cx<'_, '_> {
    pub fn create_graph(&mut self) -> u64 {
        let handle = self.state.handle();
        self.state.graphs.graphs.insert(handle, Graph::default());
        handle
    }

    pub fn graph(&mut self, handle: u64) -> Result<&mut Graph> {
        Ok(self.state.graphs.graphs.get_mut(&handle).ok_or(Code::InvalidValue)?)
    }

    pub fn executable(&mut self, handle: u64) -> Result<&mut Graph> {
        Ok(self.state.graphs.executables.get_mut(&handle).ok_or(Code::InvalidValue)?)
    }

    fn owner_graph(&mut self, node: u64) -> Result<&mut Graph> {
        self.graph(*self.state.graphs.owners.get(&node).ok_or(Code::InvalidValue)?)
    }

    pub fn node(&mut self, handle: u64) -> Result<&mut Node> {
        Ok(self.owner_graph(handle)?.nodes.get_mut(&handle).ok_or(Code::InvalidValue)?)
    }

    /// Takes the next arguments: a list of nodes, maybe a list of edge data, and the count.
    pub fn dependencies(&mut self, with_edge_data: bool) -> Result<Vec<u64>> {
        let list = self.call.argument()?;
        let count = self.count_argument(with_edge_data)?;
        Ok(self.call.array(list, count)?)
    }

    fn count_argument(&mut self, after_edge_data: bool) -> Result<u64> {
        if after_edge_data {
            self.call.argument::<u64>()?;
        }
        Ok(self.call.argument()?)
    }

    pub fn add_node(&mut self, graph: u64, mut after: Vec<u64>, action: Action) -> Result<u64> {
        let handle = self.state.handle();
        let nodes = &mut self.graph(graph)?.nodes;
        ensure(after.iter().all(|node| nodes.contains_key(node)), Code::InvalidValue)?;
        after.sort();
        after.dedup();
        nodes.insert(handle, Node { action, enabled: true, after });
        self.state.graphs.owners.insert(handle, graph);
        Ok(handle)
    }

    fn link(&mut self, graph: u64, from: u64, to: u64, add: bool) -> Result {
        let count = self.count_argument(self.revision > 1)?;
        let edges = self.call.array::<u64>(from, count)?.into_iter().zip(self.call.array::<u64>(to, count)?);
        let nodes = &mut self.graph(graph)?.nodes;
        for (from, to) in edges {
            ensure(nodes.contains_key(&from) && from != to, Code::InvalidValue)?;
            let after = &mut nodes.get_mut(&to).ok_or(Code::InvalidValue)?.after;
            ensure(after.contains(&from) != add, Code::InvalidValue)?;
            if add { after.push(from) } else { after.retain(|&node| node != from) }
        }
        Ok(())
    }

    /// Fills lists of equal length. The next arguments are maybe the edge data, and then the count.
    fn put_lists(&mut self, mut lists: Vec<(u64, Vec<u64>)>, with_edge_data: bool) -> Result {
        let len = lists[0].1.len() as u64;
        if with_edge_data {
            lists.push((self.call.argument()?, vec![0; len as usize]));
        }
        let count: Out<u64> = self.call.argument()?;
        if lists[0].0 == 0 {
            return self.put(count, len);
        }
        let len = len.min(self.call.get(count.address)?);
        for (out, list) in lists.into_iter().filter(|(out, _)| *out != 0) {
            self.call
                .write(out, &list[..len as usize].iter().flat_map(Plain::to_bytes).collect::<Vec<_>>())?;
        }
        self.put(count, len)
    }

    /// Takes the references that a copy of `graph` has.
    fn hold(&mut self, graph: &Graph) -> Result {
        graph.objects.iter().try_for_each(|(&object, &count)| self.retain(object, count))
    }

    fn let_go(&mut self, graph: Graph) -> Result {
        graph.objects.into_iter().try_for_each(|(object, count)| self.release_object(object, count))
    }

    fn clone_graph(&mut self, original: u64) -> Result<u64> {
        let original = self.graph(original)?.clone();
        self.hold(&original)?;
        let (Graph { nodes: original, objects, .. }, handle) = (original, self.create_graph());
        let cloned: HashMap<_, _> = original.keys().map(|&node| (node, self.state.handle())).collect();
        self.state.graphs.owners.extend(cloned.values().map(|&node| (node, handle)));
        let renamed = |node: Node| Node { after: node.after.iter().map(|it| cloned[it]).collect(), ..node };
        let nodes = original.into_iter().map(|(id, node)| (cloned[&id], renamed(node))).collect();
        *self.graph(handle)? = Graph { nodes, invalidated: false, objects, cloned };
        Ok(handle)
    }

    pub fn instantiate(&mut self, out: Out<u64>, graph: u64, flags: u64) -> Result {
        let (graph, handle) = (self.graph(graph)?.clone(), self.state.handle());
        ensure(graph.order().is_some(), Code::InvalidValue)?;
        self.hold(&graph)?;
        self.set("graph flags", handle, 0, flags);
        self.state.graphs.executables.insert(handle, graph);
        self.put(out, handle)
    }

    /// Returns a `cudaGraphExecUpdateResult`.
    fn update(&mut self, executable: u64, graph: u64) -> Result<u32> {
        let (new, old) = (self.graph(graph)?.clone(), self.executable(executable)?);
        if new.nodes.len() != old.nodes.len() || new.shape() != old.shape() {
            return Ok(2);
        }
        let pairs =
            || old.nodes.values().zip(new.nodes.values()).map(|(old, new)| (&old.action, &new.action));
        if pairs().any(|(old, new)| discriminant(old) != discriminant(new) || old.kind() != new.kind()) {
            return Ok(3);
        }
        old.nodes.values_mut().zip(new.nodes.into_values()).for_each(|(old, new)| old.action = new.action);
        Ok(0)
    }

    fn launch_graph(&mut self, executable: u64, stream: u64) -> Result {
        let (graph, stream) = (self.executable(executable)?.clone(), self.stream(stream)?);
        if self.is_capturing(stream) {
            return self.capture(stream, Action::Child(graph));
        }
        let start = self.submit(stream, Job::Marker, Vec::new())?;
        let ends = self.submit_nodes(graph, stream, &[start])?;
        self.submit(stream, Job::Marker, ends).map(drop)
    }

    /// Submits every node, ordered only by the graph's edges. Returns the operations that end it.
    fn submit_nodes(
        &mut self,
        mut graph: Graph,
        stream: StreamId,
        start: &[OperationId],
    ) -> Result<Vec<OperationId>> {
        let (mut submitted, mut ends) = (HashMap::new(), BTreeSet::from_iter(start.iter().copied()));
        for id in graph.order().ok_or(Code::InvalidValue)? {
            let Some(node) = graph.nodes.remove(&id) else { continue };
            let mut after: Vec<_> = node.after.iter().map(|node| submitted[node]).collect();
            after.extend(start.iter().filter(|_| node.after.is_empty()));
            after.iter().for_each(|operation| _ = ends.remove(operation));
            let (mut job, mut recorded) = (Job::Marker, None);
            match node.action {
                _ if !node.enabled => {}
                Action::Allocate { .. } | Action::Free(_) => {}
                Action::Job(own) => job = own,
                Action::Child(child) => after = self.submit_nodes(child, stream, &after)?,
                Action::Record(event) => recorded = Some(event),
                Action::Wait(event) => after.extend(self.event(event)?.recorded),
            }
            let (device, host) = self.device()?;
            let operation = device.submit(host, stream, after, job)?;
            if let Some(event) = recorded {
                self.event(event)?.recorded = Some(operation);
            }
            submitted.insert(id, operation);
            ends.insert(operation);
        }
        Ok(ends.into_iter().collect())
    }
}
