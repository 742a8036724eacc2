//! The calls that make, clone and destroy graphs, and that change and read their edges. `graph.rs` has the data.

use std::collections::HashMap;

use rewarp_api::plugin::{Out, Plain};

use super::executables::Executable;
use super::graph::{Action, Graph, Node};
use super::user_objects::UserObject;
use crate::context::Cx;
use crate::error::{Code, Result, ensure};

#[derive(Default)]
pub struct Graphs {
    graphs: HashMap<u64, Graph>,
    pub executables: HashMap<u64, Executable>,
    /// The graph of each node.
    owners: HashMap<u64, u64>,
    pub objects: HashMap<u64, UserObject>,
    /// Each conditional handle, with the value that a launch gives it.
    pub conditions: HashMap<u64, Option<u32>>,
}

/// Handles that a call returns, and where the program wants them.
struct List {
    out: u64,
    items: Vec<u64>,
}

calls! { c;
    Context cudaGraphCreate | cuGraphCreate(out: Out<u64>) => {
        let graph = c.create_graph();
        c.put(out, graph)
    };
    Context cudaGraphDestroy | cuGraphDestroy(graph: u64) => {
        let graph = c.state.graphs.graphs.remove(&graph).ok_or(Code::InvalidValue)?;
        for node in graph.nodes.keys() {
            c.state.graphs.owners.remove(node);
        }
        c.release_objects(graph)
    };
    Context cudaGraphClone | cuGraphClone(out: Out<u64>, original: u64) => {
        let clone = c.clone_graph(original)?;
        c.put(out, clone)
    };
    Context cudaGraphNodeFindInClone | cuGraphNodeFindInClone(out: Out<u64>, node: u64, clone: u64) => {
        let found = *c.graph(clone)?.cloned.get(&node).ok_or(Code::InvalidValue)?;
        c.put(out, found)
    };
    Context cudaGraphDestroyNode | cuGraphDestroyNode(node: u64) => {
        let graph = c.state.graphs.owners.remove(&node).ok_or(Code::InvalidValue)?;
        let nodes = &mut c.graph(graph)?.nodes;
        nodes.remove(&node);
        for other in nodes.values_mut() {
            other.after.retain(|&it| it != node);
        }
    };
    Context cudaGraphAddDependencies | cuGraphAddDependencies(graph: u64, from: u64, to: u64) => c.link(graph, from, to, true);
    Context cudaGraphRemoveDependencies | cuGraphRemoveDependencies(graph: u64, from: u64, to: u64) =>
        c.link(graph, from, to, false);
    #[Query] Context cudaGraphNodeGetType | cuGraphNodeGetType(node: u64, out: Out<u32>) => c.put_node_type(node, out);
    #[Query] Context cudaGraphGetNodes | cuGraphGetNodes(graph: u64, out: u64) => {
        let items = c.graph(graph)?.nodes.keys().copied().collect();
        c.put_lists(vec![List { out, items }], false)
    };
    #[Query] Context cudaGraphGetRootNodes | cuGraphGetRootNodes(graph: u64, out: u64) => {
        let items = c.graph(graph)?.roots().collect();
        c.put_lists(vec![List { out, items }], false)
    };
    #[Query] Context cudaGraphGetEdges | cuGraphGetEdges(graph: u64, from_out: u64, to_out: u64) => {
        let from = List { out: from_out, items: c.graph(graph)?.edges().map(|edge| edge.from).collect() };
        let to = List { out: to_out, items: c.graph(graph)?.edges().map(|edge| edge.to).collect() };
        c.put_lists(vec![from, to], c.revision > 1)
    };
    #[Query] Context cudaGraphNodeGetDependencies | cuGraphNodeGetDependencies(node: u64, out: u64) => {
        let items = c.node(node)?.after.clone();
        c.put_lists(vec![List { out, items }], c.revision > 1)
    };
    #[Query] Context cudaGraphNodeGetDependentNodes | cuGraphNodeGetDependentNodes(node: u64, out: u64) => {
        let items = c.graph_of(node)?.edges().filter(|edge| edge.from == node).map(|edge| edge.to).collect();
        c.put_lists(vec![List { out, items }], c.revision > 1)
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

    fn graph_of(&mut self, node: u64) -> Result<&mut Graph> {
        self.graph(*self.state.graphs.owners.get(&node).ok_or(Code::InvalidValue)?)
    }

    pub fn node(&mut self, handle: u64) -> Result<&mut Node> {
        Ok(self.graph_of(handle)?.nodes.get_mut(&handle).ok_or(Code::InvalidValue)?)
    }

    pub fn put_node_type(&mut self, node: u64, out: Out<u32>) -> Result {
        let node_type = self.node(node)?.action.node_type();
        self.put(out, node_type)
    }

    /// Takes the next arguments: a list of nodes, maybe a list of edge data, and the count.
    pub fn dependencies(&mut self, with_edge_data: bool) -> Result<Vec<u64>> {
        let list = self.call.argument()?;
        let count = self.count_argument(with_edge_data)?;
        Ok(self.call.array(list, count)?)
    }

    /// Takes the count, after skipping the edge data if that comes first. Edge data only allows a node to start before
    /// its dependency ends, which it need not do.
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

    fn link(&mut self, graph: u64, from: u64, to: u64, adds: bool) -> Result {
        let count = self.count_argument(self.revision > 1)?;
        let from: Vec<u64> = self.call.array(from, count)?;
        let to: Vec<u64> = self.call.array(to, count)?;
        let nodes = &mut self.graph(graph)?.nodes;
        for (from, to) in from.into_iter().zip(to) {
            ensure(nodes.contains_key(&from) && from != to, Code::InvalidValue)?;
            let after = &mut nodes.get_mut(&to).ok_or(Code::InvalidValue)?.after;
            ensure(after.contains(&from) != adds, Code::InvalidValue)?;
            if adds {
                after.push(from);
            } else {
                after.retain(|&node| node != from);
            }
        }
        Ok(())
    }

    /// Fills lists of equal length. The next arguments are maybe the edge data, and then the count.
    fn put_lists(&mut self, mut lists: Vec<List>, with_edge_data: bool) -> Result {
        let len = lists[0].items.len();
        if with_edge_data {
            lists.push(List { out: self.call.argument()?, items: vec![0; len] });
        }
        let count: Out<u64> = self.call.argument()?;
        if lists[0].out == 0 {
            return self.put(count, len as u64);
        }
        let len = len.min(self.call.get::<u64>(count.address)? as usize);
        for list in lists.iter().filter(|list| list.out != 0) {
            let bytes: Vec<_> = list.items[..len].iter().flat_map(Plain::to_bytes).collect();
            self.call.write(list.out, &bytes)?;
        }
        self.put(count, len as u64)
    }

    fn clone_graph(&mut self, original: u64) -> Result<u64> {
        let original = self.graph(original)?.clone();
        self.retain_objects(&original)?;
        let handle = self.create_graph();
        let cloned: HashMap<_, _> = original.nodes.keys().map(|&node| (node, self.state.handle())).collect();
        self.state.graphs.owners.extend(cloned.values().map(|&node| (node, handle)));
        let renamed = |node: Node| Node { after: node.after.iter().map(|it| cloned[it]).collect(), ..node };
        let nodes = original.nodes.into_iter().map(|(id, node)| (cloned[&id], renamed(node))).collect();
        *self.graph(handle)? = Graph { nodes, invalidated: false, objects: original.objects, cloned };
        Ok(handle)
    }
}
