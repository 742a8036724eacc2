//! Turns a kernel's fault, such as an illegal address or a failed assertion, into a reported mistake.
//!
//! The device names only the first lane that faults. For an access, this finds all lanes that would have, and the
//! buffer that they were meant for.

use rewarp_api::check::{Circumstances, Kind};
use rewarp_api::isa::{Fault, FaultKind};
use rewarp_schema::DeviceAddr;

use super::Checker;
use super::executed::Executed;
use super::report::{Details, Identity, one_access};
use crate::lanes::lanes_where;
use crate::{Access, Mask, Program, first, window};

impl<const W: usize> Checker<'_, W> {
    /// Reports `fault`. If it came from an access, returns the lanes for which that failed.
    pub(super) fn report_fault<P: Program<W>>(
        &mut self,
        instruction: &Executed<'_, P, W>,
        fault: &Fault,
    ) -> Mask {
        let kind = match fault.kind {
            FaultKind::IllegalAddress | FaultKind::StackOverflow => Kind::OutOfBounds,
            FaultKind::Misaligned => Kind::Misaligned,
            FaultKind::Assert | FaultKind::Trap => Kind::Assert,
            // A deadlock is reported as a hang, and an unsupported instruction is not the program's fault.
            FaultKind::Deadlock | FaultKind::Unsupported => return 0,
        };
        if let Some(access) = instruction.accesses().last() {
            return self.report_failed_access(instruction, access, kind, fault);
        }
        let site = self.report.site_of(instruction);
        let lane = fault.lane.thread as usize % instruction.grid.width();
        let lanes = if kind == Kind::Assert { instruction.lanes } else { 1 << lane };
        self.report.add(instruction, lanes, Identity::of(kind, site), Circumstances::default(), |report| {
            Details {
                message: fault.message.clone(),
                spots: vec![report.spot_of(instruction, site, lane).remark("the kernel stopped")],
                access: None,
            }
        });
        0
    }

    fn report_failed_access<P: Program<W>>(
        &mut self,
        instruction: &Executed<'_, P, W>,
        access: &Access<W>,
        mut kind: Kind,
        fault: &Fault,
    ) -> Mask {
        let would_fault = |lane: usize| {
            let address = access.addresses.get(lane);
            match kind {
                Kind::Misaligned => !address.is_multiple_of(access.size.into()),
                _ => instruction.grid.view(instruction.at.block, address, &mut [0]) == 0,
            }
        };
        let lanes = lanes_where(access.lanes, would_fault)
            | 1 << (fault.lane.thread as usize % instruction.grid.width());
        let lane = first(lanes);
        let object =
            self.object(instruction, lane).filter(|it| !it.is_guess(instruction.grid.program.meanings()));
        if kind == Kind::OutOfBounds
            && object.is_some()
            && window::rank_of(access.addresses.get(lane))
                .is_none_or(|_| !instruction.grid.clusters.are_joined())
        {
            self.report_strays(instruction, access, lanes, object);
            return lanes;
        }
        let failed = one_access(access, lane, object.map(|it| it.base));
        let mut message = fault.message.clone();
        let is_foreign = |address: DeviceAddr| instruction.grid.global.foreign_at(address).is_some();
        if kind == Kind::OutOfBounds && is_foreign(failed.address) {
            kind = Kind::WrongDevice;
            message = format!(
                "{failed} is in another device's memory, and peer access to it is not enabled, or it is in a mapping \
                 that the device has not been given access to, or in a graph's memory that is not allocated now"
            );
        }
        let site = self.report.site_of(instruction);
        self.report.add(instruction, lanes, Identity::of(kind, site), Circumstances::default(), |report| {
            Details {
                message,
                spots: vec![
                    report.spot_of(instruction, site, lane).remark(format!("the {}", access.kind.noun())),
                ],
                access: Some(failed),
            }
        });
        lanes
    }
}
