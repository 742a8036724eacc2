//! Keeps the device records that are still in force, such as loaded modules and live allocations.
//!
//! A trace that begins in the middle of the run lacks the originals, so it must repeat these *standing* records at
//! its start.

use std::collections::BTreeMap;

use crate::device::Action;
use crate::standing_exchanges::Exchanges;
use crate::{DeviceAddr, DeviceRecord, Pid, Tid};

#[derive(Default)]
pub struct Standing {
    devices: BTreeMap<Pid, Device>,
}

#[derive(Default)]
struct Device {
    /// The records of the device's start, its modules and its settings, in order.
    lasting: Vec<DeviceRecord>,
    allocations: BTreeMap<DeviceAddr, DeviceRecord>,
    /// Each thread's choice of its current GPU.
    selections: BTreeMap<Tid, DeviceRecord>,
    exchanges: Exchanges,
}

impl Standing {
    /// Takes note of the next device record.
    pub fn follow(&mut self, record: &DeviceRecord) {
        let device = self.devices.entry(record.pid).or_default();
        match record.action {
            Action::Started(_) => *device = Device { lasting: vec![record.clone()], ..Device::default() },
            Action::Loaded(_) => device.lasting.push(record.clone()),
            Action::Unloaded(id) => {
                device.lasting.retain(|it| !matches!(&it.action, Action::Loaded(module) if module.id == id));
            }
            Action::Configured(_) => {
                // Frameworks repeat a setting before each launch.
                device.lasting.retain(|earlier| earlier.action != record.action);
                device.lasting.push(record.clone());
            }
            Action::Allocated { start, .. } => _ = device.allocations.insert(start, record.clone()),
            Action::Freed(start) => _ = device.allocations.remove(&start),
            Action::Selected(_) => _ = device.selections.insert(record.tid, record.clone()),
            Action::Exchanged(ref exchanged) => device.exchanges.follow(record, exchanged),
            _ => {}
        }
    }

    /// Forgets all other processes.
    pub fn keep_only(&mut self, processes: &[Pid]) {
        self.devices.retain(|pid, _| processes.contains(pid));
    }

    pub fn records(&self) -> impl Iterator<Item = &DeviceRecord> {
        self.devices.values().flat_map(Device::records)
    }
}

impl Device {
    fn records(&self) -> impl Iterator<Item = &DeviceRecord> {
        let kept = self.lasting.iter().chain(self.allocations.values()).chain(self.selections.values());
        kept.chain(self.exchanges.records())
    }
}
