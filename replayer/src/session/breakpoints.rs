//! Turns a debugger's breakpoints and watchpoints into triggers.

use rewarp_api::plugin::MIRRORED_WINDOW;
use rewarp_api::{DeviceMemory, isa};
use rewarp_host::replay as host;
use rewarp_schema::{CodeAddr, DeviceAddr, HostAddr};

use super::Session;
use crate::engine::DeviceWatch;
use crate::target::Side;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Access {
    pub reads: bool,
    pub writes: bool,
}

fn remove_one<T>(list: &mut Vec<T>, is_it: impl Fn(&T) -> bool) {
    if let Some(index) = list.iter().position(is_it) {
        list.remove(index);
    }
}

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

    pub fn set_watchpoint(&mut self, side: Side, start: u64, len: u64, access: Access, present: bool) {
        let (Access { reads, writes }, end) = (access, start.saturating_add(len));
        let watch = isa::Watch {
            range: DeviceAddr(start)..DeviceAddr(end),
            block: self.focus.1.block,
            reads,
            writes,
        };
        if side == Side::Cpu {
            let twin = DeviceWatch { watch: isa::Watch { block: 0, ..watch }, launch: None, for_host: true };
            let watch = host::Watch { range: HostAddr(start)..HostAddr(end), reads, writes };
            if present {
                self.triggers.host_watches.push(watch);
                self.triggers.device_watches.extend(self.is_mirrored(start).then_some(twin));
            } else {
                remove_one(&mut self.triggers.host_watches, |it| *it == watch);
                remove_one(&mut self.triggers.device_watches, |it| *it == twin);
            }
            return;
        }
        let is_same =
            |it: &DeviceWatch| !it.for_host && isa::Watch { block: watch.block, ..it.watch.clone() } == watch;
        if !present {
            // Debuggers take a watchpoint out and put it back, and it must then watch the same block.
            self.run
                .lifted_watches
                .extend(self.triggers.device_watches.iter().find(|it| is_same(it)).cloned());
            return remove_one(&mut self.triggers.device_watches, is_same);
        }
        let lifted = self.run.lifted_watches.iter().rfind(|it| is_same(it)).cloned();
        let launch = self.is_private(start).then_some(self.focus.0);
        self.triggers.device_watches.push(lifted.unwrap_or(DeviceWatch { watch, launch, for_host: false }));
    }

    /// Whether kernels see this host address too.
    fn is_mirrored(&self, address: u64) -> bool {
        let is_registered = |memory: DeviceMemory| {
            memory.allocation_at(DeviceAddr(address)).is_some_and(|it| it.is_mirrored())
        };
        MIRRORED_WINDOW.contains(&address) || self.engine.device_memory().is_ok_and(is_registered)
    }

    /// Whether a device address is in the focused block's shared or local memory.
    pub(super) fn is_private(&self, address: u64) -> bool {
        self.engine.execution().is_some_and(|execution| {
            execution.memory().allocation_at(DeviceAddr(address)).is_none()
                && execution.read(self.focus.1.block, DeviceAddr(address), &mut [0]) > 0
        })
    }

    /// Forgets the triggers of a debugger that has left.
    pub fn detach(&mut self, side: Side) {
        match side {
            Side::Cpu => (self.triggers.host_breakpoints, self.triggers.host_watches) = Default::default(),
            Side::Gpu => self.triggers.device_breakpoints.clear(),
        }
        self.triggers.device_watches.retain(|it| it.for_host != (side == Side::Cpu));
    }
}
