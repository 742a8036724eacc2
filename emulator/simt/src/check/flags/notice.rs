//! A *notice*: what an instruction that may set a flag tells whoever reads that flag.

use super::heard::{Heard, Past, Threads};
use crate::Program;
use crate::check::executed::Executed;
use crate::check::shadow::BlockShadow;
use crate::warp::GROUP_WARPS;

/// The step just after a block's last fence of each scope, by any of its threads, or 0 if there has been none.
#[derive(Clone, Copy, Default)]
pub struct Fences {
    /// For a fence of any scope. An atomic exchange counts as one.
    pub block: u64,
    /// For a fence that other blocks observe too.
    pub device: u64,
}

impl Fences {
    /// As if a fence of the widest scope were at `step`.
    pub fn at(step: u64) -> Fences {
        Fences { block: step + 1, device: step + 1 }
    }
}

/// What a warp knows to be over at some step.
pub struct Notice {
    heard: Heard,
    /// The warp's own accesses, its block's before its last barrier, and the reads of its group's finished products.
    own: [Past; 3],
    fences: Fences,
}

impl Notice {
    pub fn new<P: Program<W>, const W: usize>(
        instruction: &Executed<'_, P, W>,
        shadow: &BlockShadow<W>,
        mut fences: Fences,
    ) -> Notice {
        let at = instruction.at;
        let clock = &shadow.warps[at.warp].clock;
        let mut heard = clock.heard.clone();
        let mut passed = clock.passed.min(at.step + 1);
        // Machine code shows neither every fence nor every barrier.
        if P::WAVE.is_some() {
            heard.join(&clock.unfenced);
            fences = Fences::at(at.step);
            passed = at.step + 1;
        }
        let width = instruction.grid.width() as u32;
        let block_threads = instruction.grid.launch.block.count() as u32;
        let warps = |first: usize, count: usize| {
            let start = first as u32 * width;
            let count = (count as u32 * width).min(block_threads - start);
            Threads::new(instruction.grid.thread_index(at.block, start) as u32, count)
        };
        let own = [
            Past::new(warps(at.warp, 1), at.step + 1),
            Past::new(warps(0, shadow.warps.len()), passed),
            Past::new(warps(at.warp - at.warp % GROUP_WARPS, GROUP_WARPS), clock.grouped).only_reads(),
        ];
        Notice { heard, own, fences }
    }

    /// What a reader of the flag learns. Writes count only as far as a fence has published them. A fence for the block
    /// is enough if the reader `is_near`: if it is in the same block, or the flag is in shared memory.
    pub fn news(&self, is_near: bool) -> impl Iterator<Item = Past> {
        let fenced = if is_near { self.fences.block } else { self.fences.device };
        let heard = self.heard.parts().map(move |past| if fenced == 0 { past.only_reads() } else { past });
        heard.chain(self.own.map(|past| Past { all: past.all.min(fenced), ..past }))
    }
}
