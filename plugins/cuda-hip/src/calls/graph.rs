//! The data of a graph: its nodes, what each does, and the order among them.
//!
//! The calls that build one are in `graphs.rs` and `graph_nodes.rs`, and those that launch it in `executables.rs`.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use rewarp_device::Job;

use crate::structures::graphs::node_type;

/// What a node does.
#[derive(Clone)]
pub enum Action {
    Job(Job),
    Child(Graph),
    Conditional(super::conditionals::Conditional),
    /// Records the event with this handle.
    Record(u64),
    /// Waits for the event with this handle.
    Wait(u64),
    /// Allocates a graph's memory. It keeps its address from launch to launch, and is *dormant*, out of any kernel's
    /// reach, while it is not allocated.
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
    pub after: Vec<u64>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Edge {
    pub from: u64,
    pub to: u64,
}

#[derive(Clone, Default)]
pub struct Graph {
    /// The nodes by their handles, which rise in the order in which they were added.
    pub nodes: BTreeMap<u64, Node>,
    /// A forbidden call has spoilt the capture that builds it.
    pub invalidated: bool,
    /// How many references it has to each user object.
    pub objects: BTreeMap<u64, u64>,
    /// For a clone: the node that each node of the original became.
    pub cloned: HashMap<u64, u64>,
}

impl Action {
    pub fn node_type(&self) -> u32 {
        match self {
            Self::Job(Job::Kernel(_)) => node_type::KERNEL,
            Self::Job(Job::Copy { .. } | Job::Upload { .. }) => node_type::MEMCPY,
            Self::Job(Job::Fill { .. }) => node_type::MEMSET,
            Self::Job(Job::Callback(_)) => node_type::HOST,
            Self::Job(_) => node_type::EMPTY,
            Self::Child(_) => node_type::GRAPH,
            Self::Conditional(_) => node_type::CONDITIONAL,
            Self::Wait(_) => node_type::WAIT_EVENT,
            Self::Record(_) => node_type::EVENT_RECORD,
            Self::Allocate { .. } => node_type::MEM_ALLOC,
            Self::Free(_) => node_type::MEM_FREE,
        }
    }
}

impl Graph {
    /// `nodes` and all that they depend on.
    pub fn ancestors(&self, mut nodes: Vec<u64>) -> BTreeSet<u64> {
        let mut found = BTreeSet::new();
        while let Some(handle) = nodes.pop() {
            if found.insert(handle)
                && let Some(node) = self.nodes.get(&handle)
            {
                nodes.extend(&node.after);
            }
        }
        found
    }

    pub fn edges(&self) -> impl Iterator<Item = Edge> {
        self.nodes.iter().flat_map(|(&to, node)| node.after.iter().map(move |&from| Edge { from, to }))
    }

    pub fn roots(&self) -> impl Iterator<Item = u64> {
        self.nodes.iter().filter(|(_, node)| node.after.is_empty()).map(|(&handle, _)| handle)
    }

    /// Each node after those that it depends on. `None` if there is a cycle.
    pub fn order(&self) -> Option<Vec<u64>> {
        let mut unmet: HashMap<_, _> = self.nodes.iter().map(|(&id, node)| (id, node.after.len())).collect();
        let edges: BTreeSet<_> = self.edges().collect();
        let mut ready: BTreeSet<_> = self.roots().collect();
        let mut order = Vec::new();
        while let Some(from) = ready.pop_first() {
            order.push(from);
            for edge in edges.range(Edge { from, to: 0 }..=Edge { from, to: u64::MAX }) {
                let count = unmet.get_mut(&edge.to)?;
                *count -= 1;
                if *count == 0 {
                    ready.insert(edge.to);
                }
            }
        }
        if order.len() == self.nodes.len() { Some(order) } else { None }
    }

    /// The edges, with each handle replaced by the node's index. Two graphs of one topology have the same.
    pub fn shape(&self) -> BTreeSet<Edge> {
        let places: HashMap<_, _> = self.nodes.keys().zip(0..).collect();
        self.edges().map(|edge| Edge { from: places[&edge.from], to: places[&edge.to] }).collect()
    }
}
