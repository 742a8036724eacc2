//! Follows what a cluster's barrier orders: all that its threads did, or had heard of, before they arrived or exited.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use super::heard::{Heard, Past, Threads};
use super::notice::{Fences, Notice};
use crate::Program;
use crate::check::executed::Executed;
use crate::check::shadow::BlockShadow;

/// How many of a cluster's latest arrivals are kept. If those before a barrier's opening are gone, that barrier is
/// taken to order all that any thread did before it.
const MAX_ARRIVALS: usize = 512;

struct Arrival {
    step: u64,
    /// The accesses that this arrival and the cluster's earlier ones have shown to be over.
    told: Heard,
}

/// The latest arrivals of each cluster that is under way.
#[derive(Default)]
pub struct ClusterBarriers(FxHashMap<u64, VecDeque<Arrival>>);

impl ClusterBarriers {
    /// Notes a warp's arrival or exit, and has the warp hear of the arrivals once the barrier has opened for it. This
    /// must be called before the instruction's accesses are checked, and even if the instruction has ended its block.
    pub fn follow<P: Program<W>, const W: usize>(
        &mut self,
        instruction: &Executed<'_, P, W>,
        shadow: &mut BlockShadow<W>,
    ) {
        let at = instruction.at;
        let warp = instruction.grid.block(at.block).map(|block| &block.warps[at.warp]);
        let has_exited = warp.is_none_or(|warp| at.present & !warp.live != 0);
        if has_exited || instruction.meaning.handshake.arrives_at_cluster && instruction.lanes != 0 {
            self.arrive(instruction, shadow);
        }
        let clock = &mut shadow.warps[at.warp].clock;
        let opened = warp.map_or(0, |warp| warp.cluster_passed);
        if opened <= clock.cluster_passed {
            return;
        }
        clock.cluster_passed = opened;
        let arrivals = self.0.get(&instruction.grid.clusters.cluster_of(at.block));
        match arrivals.into_iter().flatten().rfind(|arrival| arrival.step <= opened) {
            Some(arrival) => clock.heard.join(&arrival.told),
            None => clock.heard.add([Past::new(Threads::ALL, opened)]),
        }
    }

    fn arrive<P: Program<W>, const W: usize>(
        &mut self,
        instruction: &Executed<'_, P, W>,
        shadow: &BlockShadow<W>,
    ) {
        let step = instruction.at.step;
        let clusters = &instruction.grid.clusters;
        let own = clusters.cluster_of(instruction.at.block);
        // When a new cluster first arrives, forget those that have ended.
        if !self.0.contains_key(&own) {
            let is_running = |block: u64| instruction.grid.block(block).is_some();
            self.0.retain(|&cluster, _| {
                (0..clusters.size.count()).any(|rank| is_running(clusters.member(cluster, rank)))
            });
        }
        let arrivals = self.0.entry(own).or_default();
        let mut told = arrivals.back().map(|last| last.told.clone()).unwrap_or_default();
        told.add(Notice::new(instruction, shadow, Fences::at(step)).news(true));
        if arrivals.len() == MAX_ARRIVALS {
            arrivals.pop_front();
        }
        arrivals.push_back(Arrival { step, told });
    }
}
