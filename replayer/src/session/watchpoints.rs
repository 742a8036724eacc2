//! Turns a debugger's watchpoints into triggers, on whichever side their memory really is.

use std::ops::Range;

use rewarp_api::isa;
use rewarp_host::replay as host;
use rewarp_schema::{DeviceAddr, HostAddr, LaunchIndex};

use super::Session;
use crate::engine::DeviceWatch;
use crate::target::{Location, Side};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Access {
    pub reads: bool,
    pub writes: bool,
}

/// A range that a debugger has asked a target to watch.
#[derive(Clone)]
pub struct Watchpoint {
    pub side: Side,
    pub range: Range<u64>,
    pub access: Access,
    /// Where its first byte really is.
    pub location: Location,
    /// For shared and local memory, the block and the launch that were focused when it was set.
    block: u64,
    launch: Option<LaunchIndex>,
}

/// A watchpoint as the user has set it, whose hits a script judges and shows.
#[derive(Clone, Debug, serde::Deserialize)]
pub struct Scripted {
    pub id: u32,
    pub side: Side,
    pub address: u64,
    pub size: u64,
    /// A write of the same value is no hit.
    pub changes_only: bool,
}

/// What stands for a watchpoint among the triggers.
pub struct Armed {
    pub watchpoint: Watchpoint,
    pub scripted: Option<Scripted>,
    pub on_host: Option<host::Watch>,
    pub on_device: Option<isa::Watch>,
    /// The scripted watchpoint's value at the last stop, if that could be read.
    pub value: Option<Vec<u8>>,
}

#[derive(Default)]
pub struct Watchpoints {
    set: Vec<Watchpoint>,
    /// The watchpoints that a debugger has taken out in this motion. When it puts one back, that must watch the same
    /// block as before.
    pub lifted: Vec<Watchpoint>,
    /// The script's list of the user's watchpoints. It holds until the script sends another, so also through motions
    /// that the debugger makes by itself.
    pub scripted: Vec<Scripted>,
    pub armed: Vec<Armed>,
}

impl Watchpoint {
    /// The real address of the byte that its target shows at `address`.
    pub fn real_address(&self, address: u64) -> Option<u64> {
        let (Location::Host(start) | Location::Mirrored(start) | Location::Device(start)) = self.location
        else {
            return None;
        };
        Some(start.wrapping_add(address.wrapping_sub(self.range.start)))
    }

    /// The watches for `part` of its range. Returns `None` if the memory is unavailable.
    fn arm(&self, part: Range<u64>, scripted: Option<Scripted>) -> Option<Armed> {
        let start = self.real_address(part.start)?;
        let end = start.saturating_add(part.end - part.start);
        let Access { reads, writes } = self.access;
        let mut armed =
            Armed { watchpoint: self.clone(), scripted, on_host: None, on_device: None, value: None };
        if !matches!(self.location, Location::Device(_)) {
            armed.on_host = Some(host::Watch { range: HostAddr(start)..HostAddr(end), reads, writes });
        }
        if !matches!(self.location, Location::Host(_)) {
            let range = DeviceAddr(start)..DeviceAddr(end);
            armed.on_device = Some(isa::Watch { range, block: self.block, reads, writes });
        }
        Some(armed)
    }
}

impl Watchpoints {
    /// Rebuilds `armed` from `set`. LLDB rounds a range as hardware would need, so a scripted watchpoint's own bounds
    /// are taken.
    fn arm(&mut self) {
        self.armed.clear();
        for watchpoint in &self.set {
            let mut parts = Vec::new();
            for scripted in self.scripted.iter().filter(|it| it.side == watchpoint.side) {
                let start = scripted.address.max(watchpoint.range.start);
                let end = scripted.address.saturating_add(scripted.size).min(watchpoint.range.end);
                if start < end {
                    parts.push((start..end, Some(scripted.clone())));
                }
            }
            if parts.is_empty() {
                parts.push((watchpoint.range.clone(), None));
            }
            self.armed
                .extend(parts.into_iter().filter_map(|(part, scripted)| watchpoint.arm(part, scripted)));
        }
    }
}

impl Session {
    pub fn set_watchpoint(&mut self, side: Side, start: u64, len: u64, access: Access, present: bool) {
        let range = start..start.saturating_add(len);
        let is_same = |it: &Watchpoint| it.side == side && it.range == range && it.access == access;
        if present {
            let lifted = self.watchpoints.lifted.iter().rfind(|it| is_same(it)).cloned();
            let watchpoint = lifted.unwrap_or_else(|| self.new_watchpoint(side, range, access));
            self.watchpoints.set.push(watchpoint);
        } else if let Some(index) = self.watchpoints.set.iter().position(is_same) {
            self.watchpoints.lifted.push(self.watchpoints.set.remove(index));
        }
        self.update_watch_triggers();
    }

    pub fn set_scripted_watchpoints(&mut self, scripted: Vec<Scripted>) {
        self.watchpoints.scripted = scripted;
        self.relocate_watchpoints();
    }

    fn new_watchpoint(&self, side: Side, range: Range<u64>, access: Access) -> Watchpoint {
        let location = match side {
            Side::Cpu => self.cpu().locate(range.start),
            Side::Gpu => Location::Device(range.start),
        };
        let mut watchpoint = Watchpoint { side, range, access, location, block: 0, launch: None };
        if side == Side::Gpu {
            watchpoint.block = self.focus.lane.block;
            if self.is_private(watchpoint.range.start) {
                watchpoint.launch = Some(self.focus.launch);
            }
        }
        watchpoint
    }

    pub(super) fn forget_watchpoints(&mut self, side: Side) {
        self.watchpoints.set.retain(|watchpoint| watchpoint.side != side);
        self.update_watch_triggers();
    }

    /// Looks again for the memory of the CPU target's watchpoints, which may since have come to be the device's.
    pub(super) fn relocate_watchpoints(&mut self) {
        let mut set = std::mem::take(&mut self.watchpoints.set);
        for watchpoint in &mut set {
            if matches!(watchpoint.location, Location::Host(_) | Location::Unavailable) {
                watchpoint.location = self.cpu().locate(watchpoint.range.start);
            }
        }
        self.watchpoints.set = set;
        self.update_watch_triggers();
    }

    fn update_watch_triggers(&mut self) {
        self.watchpoints.arm();
        let armed = &self.watchpoints.armed;
        self.triggers.host_watches = armed.iter().filter_map(|it| it.on_host.clone()).collect();
        let on_device = armed.iter().filter_map(|it| {
            let watch = it.on_device.clone()?;
            Some(DeviceWatch { watch, launch: it.watchpoint.launch, kernels_only: it.on_host.is_some() })
        });
        self.triggers.device_watches = on_device.collect();
        self.remember_watched_values();
    }

    /// Whether a device address is in the focused block's shared or local memory.
    pub(super) fn is_private(&self, address: u64) -> bool {
        self.engine.execution().is_some_and(|execution| {
            execution.memory().allocation_at(DeviceAddr(address)).is_none()
                && execution.read(self.focus.lane.block, DeviceAddr(address), &mut [0]) > 0
        })
    }
}
