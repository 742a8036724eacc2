//! Ranks instructions so that diverged lanes come together again as early as they can.
//!
//! An instruction ranks below all that follow it, and the whole of a loop below the loop's exits. So
//! when the lowest path always runs first, the others wait for it where they join.

use std::ops::Range;

use crate::{Code, Function, Pc, Site, Successors};
use rewarp_schema::CodeAddr;

/// Loops nested deeper than this keep the order of the text, which bounds the time to rank.
const MAX_NESTING: u32 = 24;
/// Ranks leave a gap, in which a loop ends.
const RANK_STEP: u32 = 2;

/// A function's basic blocks, in the order of the text.
pub struct Graph {
    pub blocks: Vec<Range<Pc>>,
    pub successors: Vec<Vec<usize>>,
}

impl<Op> Code<Op> {
    /// Code that is only shown, and never run.
    pub fn unranked(base: CodeAddr, sites: Vec<Site<Op>>, functions: Vec<Function>) -> Self {
        let livenesses = functions.iter().map(|_| Default::default()).collect();
        Code { base, sites, functions, livenesses, compiled_bytes: Default::default() }
    }

    pub fn new(base: CodeAddr, sites: Vec<Site<Op>>, functions: Vec<Function>) -> Self {
        let mut code = Code::unranked(base, sites, functions);
        for function in 0..code.functions.len() {
            let graph = code.graph(function);
            let mut ranking = Ranking::new(&graph, &mut code.sites);
            ranking.place((0..graph.blocks.len()).collect(), 0);
        }
        code
    }

    pub fn graph(&self, function: usize) -> Graph {
        let code = self.functions[function].code.clone();
        let mut starts = vec![code.start, code.end];
        for pc in code {
            match &self.sites[pc as usize].successors {
                Successors::Next => continue,
                Successors::Listed(targets) => starts.extend(targets),
                Successors::Call | Successors::Barrier => {}
            }
            starts.push(pc + 1);
        }
        starts.sort_unstable();
        starts.dedup();
        let blocks: Vec<_> = starts.windows(2).map(|pair| pair[0]..pair[1]).collect();
        let index = |pc: &Pc| starts.partition_point(|start| start < pc);
        let successors = blocks.iter().map(|block| match &self.sites[block.end as usize - 1].successors {
            Successors::Listed(targets) => targets.iter().map(index).collect(),
            _ => vec![index(&block.end)],
        });
        Graph { successors: successors.collect(), blocks }
    }
}

struct Ranking<'a, Op> {
    graph: &'a Graph,
    sites: &'a mut [Site<Op>],
    next_rank: u32,
    /// For Tarjan's algorithm. Blocks outside the part being ordered are `DONE`.
    visit: Vec<usize>,
    low: Vec<usize>,
}

const NEW: usize = 0;
const DONE: usize = usize::MAX;

impl<'a, Op> Ranking<'a, Op> {
    fn new(graph: &'a Graph, sites: &'a mut [Site<Op>]) -> Self {
        let count = graph.blocks.len();
        Ranking { graph, sites, next_rank: 0, visit: vec![DONE; count], low: vec![0; count] }
    }

    /// Ranks the basic blocks of `part`. Each loop gets its head first, and then the rest of its body in the same way.
    fn place(&mut self, part: Vec<usize>, nesting: u32) {
        let components = if nesting < MAX_NESTING {
            self.components(&part)
        } else {
            part.chunks(1).map(Vec::from).collect()
        };
        for mut component in components {
            let head = self.graph.blocks[component.remove(0)].clone();
            self.sites[head.start as usize].joins = true;
            for pc in head.clone() {
                self.sites[pc as usize].rank = self.next_rank;
                self.next_rank += RANK_STEP;
            }
            self.place(component, nesting + 1);
            self.sites[head.start as usize].loop_end = self.next_rank - 1;
        }
    }

    /// The strongly connected components of `part` in topological order, each with its entry first.
    fn components(&mut self, part: &[usize]) -> Vec<Vec<usize>> {
        for &block in part {
            self.visit[block] = NEW;
        }
        let mut found = Vec::new();
        let mut open = Vec::new();
        let mut count = 0;
        for &root in part {
            let mut path = if self.visit[root] == NEW { vec![(root, 0)] } else { Vec::new() };
            while let Some((block, edge)) = path.pop() {
                if edge == 0 {
                    count += 1;
                    self.visit[block] = count;
                    self.low[block] = count;
                    open.push(block);
                }
                // Later successors are searched first, so that earlier ones rank first.
                let successors = &self.graph.successors[block];
                if let Some(&next) = successors.iter().rev().nth(edge) {
                    path.push((block, edge + 1));
                    match self.visit[next] {
                        NEW => path.push((next, 0)),
                        seen => self.low[block] = self.low[block].min(seen),
                    }
                } else if self.low[block] == self.visit[block] {
                    let component = open.split_off(open.iter().rposition(|&it| it == block).unwrap_or(0));
                    for &member in &component {
                        self.visit[member] = DONE;
                    }
                    found.push(component);
                } else if let Some(&(parent, _)) = path.last() {
                    self.low[parent] = self.low[parent].min(self.low[block]);
                }
            }
        }
        found.reverse();
        found
    }
}
