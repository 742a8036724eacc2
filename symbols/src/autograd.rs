//! Finds the functions of PyTorch that tie a node of the backward pass to the operator that it was made for.
//!
//! Each forward operator ends by giving its result an *edge* to a new node, and the backward pass *evaluates* each
//! node. Both calls are passed the node's address, so no layout of a structure has to be known.

use std::path::Path;

use crate::{Calls, Loaded, may_have_operators};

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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Node {
    address: u64,
    /// Some classes of node get no edge in that way, and one of those may lie where another node has been.
    vtable: u64,
}

fn word(read: &dyn Fn(u64, &mut [u8]) -> usize, address: u64) -> Option<u64> {
    let mut bytes = [0; size_of::<u64>()];
    if read(address, &mut bytes) == bytes.len() { Some(u64::from_le_bytes(bytes)) } else { None }
}

impl Node {
    /// At the entry of an edge setter.
    pub fn of_edge(rsi: u64, read: &dyn Fn(u64, &mut [u8]) -> usize) -> Option<Self> {
        Self::evaluated(word(read, rsi)?, read)
    }

    /// At the entry of the evaluator.
    pub fn evaluated(rdx: u64, read: &dyn Fn(u64, &mut [u8]) -> usize) -> Option<Self> {
        Some(Self { address: rdx, vtable: word(read, rdx)? })
    }
}

impl Calls<'_> {
    /// `files` has the path and the start of each mapping of a file.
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
