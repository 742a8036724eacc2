//! Finds asynchronous work that lacks the fence which shows it what ordinary instructions have written.
//!
//! Bulk copies and products reach shared memory by a path of their own, the *asynchronous proxy*. A barrier does not
//! order a store before their reads: that takes a fence for the proxy. A product needs one more for its registers.

use rewarp_api::check::{Circumstances, Distance, Kind};
use rewarp_api::isa::Space;

use crate::check::Checker;
use crate::check::executed::Executed;
use crate::check::report::{Details, Identity, one_access};
use crate::check::shadow::{BlockShadow, WarpShadow};
use crate::{Access, AccessKind, Completion, Program, Queue, each, first, window};

/// When a warp last executed the fence for its products' registers, relative to its last wait for products.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum ProductFence {
    #[default]
    Never,
    BeforeLastWait,
    SinceLastWait,
}

impl<const W: usize> Checker<'_, W> {
    /// Reports the lanes of an asynchronous access that read an ordinary store which no fence has followed.
    pub(in crate::check) fn check_proxy<P: Program<W>>(
        &mut self,
        instruction: &Executed<'_, P, W>,
        shadow: &BlockShadow<W>,
        access: &Access<W>,
    ) {
        let is_ordinary_copy = instruction.meaning.completion == Some(Completion::Group(Queue::Copies));
        if access.kind != AccessKind::Read || is_ordinary_copy {
            return;
        }
        let meanings = &instruction.grid.program.meanings().instructions;
        for lane in each(access.lanes & access.addresses.in_window_of(window::SHARED)) {
            let Some(cell) = shadow.shared.get(access.addresses.low[lane] as usize / 4) else { continue };
            let write = cell.write;
            if write.bytes == 0
                || write.step() < self.proxy_fenced
                || meanings[self.report.pc_of(write.site) as usize].completion.is_some()
            {
                continue;
            }
            let site = self.report.site_of(instruction);
            let circumstances = Circumstances {
                memory: Some(Space::Shared),
                distance: Some(Distance::OtherBlock),
                ..Circumstances::default()
            };
            let identity = Identity::of_pair(Kind::SharedRace, site, write.site);
            self.report.add(instruction, 1 << lane, identity, circumstances, |report| Details {
                message: format!(
                    "no fence for the asynchronous proxy lies between a write of {} and an asynchronous read of it",
                    self.variables.describe(access.addresses.get(lane))
                ),
                spots: vec![
                    report.spot_of(instruction, site, lane).remark("the asynchronous read"),
                    report.spot_at(write).remark("the write"),
                ],
                access: Some(one_access(access, lane, None)),
            });
        }
    }

    /// Follows both kinds of fence, and reports a product that lacks its own.
    #[inline(always)]
    pub(in crate::check) fn follow_fences<P: Program<W>>(
        &mut self,
        instruction: &Executed<'_, P, W>,
        warp: &mut WarpShadow<W>,
    ) {
        let meaning = instruction.meaning;
        if instruction.lanes == 0 {
            return;
        }
        if meaning.handshake.fences_proxy {
            self.proxy_fenced = instruction.at.step;
        } else if meaning.handshake.fences_products {
            warp.product_fence = ProductFence::SinceLastWait;
        } else if meaning.completion == Some(Completion::Group(Queue::Products)) {
            let is_fenced = match warp.product_fence {
                ProductFence::Never => false,
                ProductFence::BeforeLastWait => !meaning.handshake.has_new_operands,
                ProductFence::SinceLastWait => true,
            };
            if !is_fenced {
                self.report_unfenced_product(instruction);
            }
        }
    }

    #[cold]
    fn report_unfenced_product<P: Program<W>>(&mut self, instruction: &Executed<'_, P, W>) {
        let site = self.report.site_of(instruction);
        let identity = Identity::of(Kind::Uninitialized, site);
        let lane = first(instruction.lanes);
        self.report.add(instruction, instruction.lanes, identity, Circumstances::default(), |report| Details {
            message: "no fence lies between an asynchronous product and the writes of its registers, so its sum is \
                undefined"
                .into(),
            spots: vec![report.spot_of(instruction, site, lane).remark("the product begins")],
            access: None,
        });
    }
}
