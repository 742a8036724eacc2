//! Keeps track of which GPU each thread has chosen, and which GPU holds each device variable.
//!
//! Each GPU has its own copy of a variable, so a debugger needs this to know which one a name means.

use std::collections::HashMap;

use rewarp_analysis::Records;
use rewarp_schema::device::{Action, MemoryKind};
use rewarp_schema::{DeviceAddr, DeviceRecord, Tid};

/// Whatever is not listed here is on the first GPU.
#[derive(Clone, Default)]
pub struct Devices {
    current: HashMap<Tid, u32>,
    variables: HashMap<DeviceAddr, u32>,
    /// Some thread chooses a GPU at some time in the run. Traces of the first format do not record choices.
    has_choices: bool,
}

impl Devices {
    /// Each thread's choice after the first `past` of `records`, with the variables of the whole run.
    pub fn at(records: &Records, past: usize) -> Self {
        let mut devices = Self::default();
        let mut current = HashMap::new();
        for (place, record) in records.all_landmarks() {
            devices.follow(&record);
            if let Action::Selected(device) = record.action
                && place < past
            {
                current.insert(record.tid, device);
            }
        }
        Self { current, ..devices }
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
                // A module is loaded for the thread's current device. Only a core names that in this record.
                let current = self.current.get(&record.tid).copied();
                self.variables.insert(start, current.unwrap_or(device));
            }
            _ => {}
        }
    }

    /// The GPU that `thread` has chosen. `None` if the program never chooses one, or the trace does not say.
    pub fn current(&self, thread: Tid) -> Option<u32> {
        if self.has_choices { Some(self.current.get(&thread).copied().unwrap_or(0)) } else { None }
    }

    pub fn of_variable(&self, start: DeviceAddr) -> u32 {
        self.variables.get(&start).copied().unwrap_or(0)
    }
}
