//! Finds the functions of PyTorch that tie a node of the backward pass to the operator that it was made for.
//!
//! Each forward operator ends by giving its result an *edge* to a new node, and the backward pass *evaluates* each
//! node. Both calls are passed the node's address, so no layout of a structure has to be known.

use std::collections::HashMap;
use std::path::Path;

use crate::python::Interpreter;
use crate::{Calls, Loaded, Scope, may_have_operators};

/// `set_gradient_edge` and `rebase_history`. The second argument points to an edge, which begins with its node.
const EDGE_SETTERS: [&str; 2] = [
    "_ZN5torch8autograd4impl17set_gradient_edgeERKN2at6TensorENS0_4EdgeE",
    "_ZN5torch8autograd4impl14rebase_historyERKN2at6TensorENS0_4EdgeE",
];
/// `Engine::evaluate_function`. The third argument, counting `this`, is the node.
const EVALUATOR: &str = "_ZN5torch8autograd6Engine17evaluate_functionERSt10shared_ptrINS0_9GraphTaskEEPNS0_4NodeERNS0_11InputBufferERKS2_INS0_10ReadyQueueEE";

/// The entries of those functions in one process.
pub struct Autograd {
    pub edge_setters: Vec<u64>,
    pub evaluator: u64,
}

/// One node of autograd's graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Node {
    address: u64,
    /// Tells it from a node of another class at the same address. Some classes never pass through an edge setter, and
    /// must not inherit an earlier node's line.
    vtable: u64,
}

fn word(read: &dyn Fn(u64, &mut [u8]) -> usize, address: u64) -> Option<u64> {
    let mut bytes = [0; size_of::<u64>()];
    if read(address, &mut bytes) == bytes.len() { Some(u64::from_le_bytes(bytes)) } else { None }
}

impl Node {
    /// The node of the edge that an edge setter is given. `rsi` is that register at the setter's entry.
    pub fn of_edge(rsi: u64, read: &dyn Fn(u64, &mut [u8]) -> usize) -> Option<Self> {
        Self::evaluated(word(read, rsi)?, read)
    }

    /// The node that the evaluator is given. `rdx` is that register at the evaluator's entry.
    pub fn evaluated(rdx: u64, read: &dyn Fn(u64, &mut [u8]) -> usize) -> Option<Self> {
        Some(Self { address: rdx, vtable: word(read, rdx)? })
    }
}

/// A thread at one of the entries of [`Autograd`].
pub struct GraphCall {
    pub pc: u64,
    pub rsi: u64,
    pub rdx: u64,
    pub thread_pointer: u64,
}

/// Follows the graph as a replay builds it and runs it backward.
pub struct Graph {
    autograd: Autograd,
    interpreter: Interpreter,
    /// The user's line that made each node.
    lines: HashMap<Node, Option<Scope>>,
    /// The node that each thread has begun last.
    running: HashMap<u64, Node>,
}

impl Graph {
    pub fn new(autograd: Autograd, interpreter: Interpreter) -> Self {
        Self { autograd, interpreter, lines: HashMap::new(), running: HashMap::new() }
    }

    /// Where the replay has to stop.
    pub fn entries(&self) -> impl Iterator<Item = u64> {
        self.autograd.edge_setters.iter().copied().chain([self.autograd.evaluator])
    }

    pub fn observe(&mut self, call: GraphCall, read: &dyn Fn(u64, &mut [u8]) -> usize) {
        if call.pc == self.autograd.evaluator {
            self.running.extend(Node::evaluated(call.rdx, read).map(|node| (call.thread_pointer, node)));
        } else if let Some(node) = Node::of_edge(call.rsi, read) {
            let frame = self.interpreter.reader(read).users_frame(call.thread_pointer);
            self.lines.insert(node, frame.map(|frame| frame.scope()));
        }
    }

    /// The user's line that made the node which this thread is running.
    pub fn forward_line(&self, thread_pointer: u64) -> Option<Scope> {
        self.lines.get(self.running.get(&thread_pointer)?)?.clone()
    }
}

impl Calls<'_> {
    /// Finds autograd's functions in the process. `files` has the path and the start of each mapping of a file.
    pub fn autograd<'a>(&mut self, mut files: impl Iterator<Item = (&'a Path, u64)>) -> Option<Autograd> {
        let (_, start) = files.find(|(path, _)| may_have_operators(path))?;
        let Loaded { symbols, bias } = (self.loaded)(start);
        let entry = |name: &str| {
            let function = symbols.function_named(name);
            if function.is_none() {
                tracing::info!(
                    "PyTorch lacks {name}, so launches of a backward pass lack their forward lines"
                );
            }
            Some(function?.code.start.wrapping_add(bias))
        };
        let edge_setters = EDGE_SETTERS.into_iter().map(entry).collect::<Option<_>>()?;
        Some(Autograd { edge_setters, evaluator: entry(EVALUATOR)? })
    }
}
