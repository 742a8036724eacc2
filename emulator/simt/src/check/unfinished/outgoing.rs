//! Finds accesses to global memory that a bulk copy may still be writing.
//!
//! A thread usually waits only until such a copy has read its source. Its destination is *outgoing* until a full wait.

use std::collections::VecDeque;

use rewarp_api::check::{Circumstances, Distance, Kind, Ranges};
use rewarp_api::isa::Space;

use crate::check::Checker;
use crate::check::cells::{Stamp, Strength};
use crate::check::executed::Executed;
use crate::check::ordering::Accessor;
use crate::check::report::{Details, Identity, one_access};
use crate::{Access, AccessKind, Program, each, window};

/// Most kernels never make a full wait, so only the latest copies are kept.
const MAX_COPIES: usize = 16;

/// A bulk copy to global memory, with the bytes that it writes.
struct Copy {
    issued: Stamp,
    /// How many groups its thread has committed since.
    commits: u32,
    bytes: Ranges,
}

#[derive(Default)]
pub struct Outgoing(VecDeque<Copy>);

impl Outgoing {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn commit(&mut self, thread: u32) {
        for copy in self.0.iter_mut().filter(|copy| copy.issued.thread == thread) {
            copy.commits = copy.commits.saturating_add(1);
        }
    }

    /// Ends all but the `left` latest groups of a thread.
    pub fn await_groups(&mut self, thread: u32, left: u32) {
        self.0.retain(|copy| copy.issued.thread != thread || copy.commits <= left);
    }
}

impl<const W: usize> Checker<'_, W> {
    /// Notes one piece of a bulk copy.
    pub(super) fn begin_outgoing<P: Program<W>>(
        &mut self,
        instruction: &Executed<'_, P, W>,
        access: &Access<W>,
    ) {
        if access.kind == AccessKind::Read
            || window::of(access.addresses.lead(access.lanes)) >= window::SHARED
        {
            return;
        }
        let strength = if access.kind == AccessKind::Atomic { Strength::Tally } else { Strength::Plain };
        let accessor = Accessor::new(instruction, self.report.site_of(instruction), strength);
        let copies = &mut self.outgoing.0;
        for lane in each(access.lanes) {
            let issued = accessor.stamp_of(lane);
            if copies.back().is_none_or(|last| last.issued != issued) {
                if copies.len() == MAX_COPIES {
                    copies.pop_front();
                }
                copies.push_back(Copy { issued, commits: 0, bytes: Ranges::default() });
            }
            let address = access.addresses.get(lane);
            if let Some(copy) = copies.back_mut() {
                copy.bytes.insert(address..address + u64::from(access.size));
            }
        }
    }

    /// Reports the lanes of a plain access that meet an outgoing copy.
    #[inline(never)]
    pub(in crate::check) fn check_outgoing<P: Program<W>>(
        &mut self,
        instruction: &Executed<'_, P, W>,
        access: &Access<W>,
    ) {
        let meaning = instruction.meaning;
        let is_global = window::of(access.addresses.lead(access.lanes)) < window::SHARED;
        if !is_global || meaning.strong || meaning.completion.is_some() {
            return;
        }
        let addresses = || each(access.lanes).map(|lane| access.addresses.get(lane));
        let (Some(least), Some(most)) = (addresses().min(), addresses().max()) else { return };
        let size = u64::from(access.size);
        for copy in self.outgoing.0.iter().filter(|it| it.bytes.within(least..most + size).next().is_some()) {
            let site = self.report.site_of(instruction);
            for lane in each(access.lanes) {
                let address = access.addresses.get(lane);
                if copy.bytes.within(address..address + size).next().is_none() {
                    continue;
                }
                let circumstances = Circumstances {
                    memory: Some(Space::Global),
                    distance: Some(Distance::OtherBlock),
                    ..Circumstances::default()
                };
                let identity = Identity::of_pair(Kind::GlobalRace, site, copy.issued.site);
                let own = access.kind.noun();
                self.report.add(instruction, 1 << lane, identity, circumstances, |report| Details {
                    message: format!(
                        "a {own} of global memory at {address:#x} comes before any wait for an asynchronous write of it"
                    ),
                    spots: vec![
                        report.spot_of(instruction, site, lane).remark(format!("the {own}")),
                        report.spot_at(copy.issued).remark("the asynchronous write begins"),
                    ],
                    access: Some(one_access(access, lane, None)),
                });
            }
        }
    }
}
