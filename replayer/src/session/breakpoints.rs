//! Keeps the breakpoints that each target's debugger has set, as triggers that stop a run of the timeline.

use rewarp_schema::{CodeAddr, HostAddr};

use super::Session;
use crate::target::Side;

impl Session {
    pub fn has_breakpoint(&self, side: Side, address: u64) -> bool {
        match side {
            Side::Cpu => self.triggers.host_breakpoints.contains(&HostAddr(address)),
            Side::Gpu => self.triggers.device_breakpoints.contains(&CodeAddr(address)),
        }
    }

    pub fn set_breakpoint(&mut self, side: Side, address: u64, present: bool) {
        self.run.breakpoint_changed(side, address, present);
        match (side, present) {
            (Side::Cpu, true) => self.triggers.host_breakpoints.insert(HostAddr(address)),
            (Side::Cpu, false) => self.triggers.host_breakpoints.remove(&HostAddr(address)),
            (Side::Gpu, true) => self.triggers.device_breakpoints.insert(CodeAddr(address)),
            (Side::Gpu, false) => self.triggers.device_breakpoints.remove(&CodeAddr(address)),
        };
    }

    /// Forgets the triggers of a debugger that has left.
    pub fn detach(&mut self, side: Side) {
        match side {
            Side::Cpu => self.triggers.host_breakpoints.clear(),
            Side::Gpu => self.triggers.device_breakpoints.clear(),
        }
        self.forget_watchpoints(side);
    }
}
