//! What a launch reads through textures.
//!
//! It counts for races with other operations. Within a launch, a texture promises nothing about the launch's own writes.

use std::collections::BTreeMap;

use rewarp_api::check::{Ranges, Touch};

use super::cells::SiteId;
use super::executed::Executed;
use super::global::Usage;
use super::report::Report;
use crate::Program;

#[derive(Default)]
pub struct Samples {
    touches: BTreeMap<SiteId, Touch>,
}

impl Samples {
    #[inline(always)]
    pub fn add<P: Program<W>, const W: usize>(
        &mut self,
        report: &mut Report,
        instruction: &Executed<'_, P, W>,
    ) {
        let texels = &instruction.grid.effects.texels;
        let Some(first) = texels.first() else { return };
        let site = report.site_of(instruction);
        let touch = self.touches.entry(site).or_insert_with(|| Touch {
            spot: report.spot(site, instruction.at.step, instruction.thread(first.lane)),
            writes: false,
            atomic: false,
            bytes: Ranges::default(),
        });
        for texel in texels {
            touch.bytes.insert(texel.bytes.clone());
        }
    }

    pub fn finish(self, usage: &mut Usage) {
        for touch in self.touches.into_values() {
            usage.inherited.extend(touch.bytes.iter());
            usage.touches.push(touch);
        }
    }
}
