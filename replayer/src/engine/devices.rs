//! Which GPU each thread has chosen, and which holds each variable.

use std::collections::HashMap;

use rewarp_analysis::Records;
use rewarp_schema::device::{Action, MemoryKind};
use rewarp_schema::{DeviceAddr, DeviceRecord, Tid};

/// Whatever it does not list is on the first.
#[derive(Clone, Default)]
pub struct Devices {
    current: HashMap<Tid, u32>,
    variables: HashMap<DeviceAddr, u32>,
    /// Some thread chooses one, at any time. Traces of the first format do not say.
    has_choices: bool,
}

impl Devices {
    /// After the first `past` of `records`.
    pub fn at(records: &Records, past: usize) -> Self {
        let mut devices = Self::default();
        for (place, record) in records.all_landmarks() {
            if place >= past && matches!(record.action, Action::Selected(_)) {
                devices.has_choices = true;
            } else {
                devices.follow(&record);
            }
        }
        devices
    }

    pub fn follow(&mut self, record: &DeviceRecord) {
        match record.action {
            Action::Selected(device) => {
                self.current.insert(record.tid, device);
                self.has_choices = true;
            }
            Action::Allocated {
                start, device, kind: MemoryKind::Variable | MemoryKind::Constant, ..
            } => {
                self.variables.insert(start, device);
            }
            _ => {}
        }
    }

    /// `None` if the program has only ever used the first, or if that is unknown.
    pub fn current(&self, thread: Tid) -> Option<u32> {
        if self.has_choices { Some(self.current.get(&thread).copied().unwrap_or(0)) } else { None }
    }

    pub fn of_variable(&self, start: DeviceAddr) -> u32 {
        self.variables.get(&start).copied().unwrap_or(0)
    }
}
