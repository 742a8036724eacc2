//! Writes device records, with the pages that changed since the last one.

use rewarp_schema::DeviceRecord;
use rewarp_schema::device::{Action, Pages};

use super::Device;
use rewarp_api::DeviceMemory;
use rewarp_api::plugin::{Fatal, Host, Snapshots};

#[derive(Default)]
pub(super) struct Journal {
    /// Device memory as a reader of the trace knows it.
    pub logged: DeviceMemory,
    /// A launch without snapshots has run, so changes wait for the next launch that has them.
    pub stale: bool,
}

pub(super) fn log(host: &mut dyn Host, action: Action) -> Result<(), Fatal> {
    let record = DeviceRecord { event: host.event(), pid: host.pid(), tid: host.tid(), action };
    if let Some(observer) = host.observer() {
        observer.logged(&record);
    }
    Ok(host.trace().device_record(&record)?)
}

impl Device {
    /// Stores the pages that the trace does not have yet.
    pub(super) fn changes(&mut self, host: &mut dyn Host) -> Result<Vec<Pages>, Fatal> {
        let mut changes: Vec<Pages> = Vec::new();
        if self.journal.stale || matches!(self.options.snapshots, Snapshots::None) {
            return Ok(changes);
        }
        for start in self.memory.changed_pages(&self.journal.logged) {
            let page = self.memory.page(start)?;
            if page == self.journal.logged.page(start)? {
                continue;
            }
            host.trace().store_pages(&mut changes, start, page)?;
        }
        self.journal.logged = self.memory.clone();
        Ok(changes)
    }

    /// Logs changes that no operation made.
    pub(super) fn log_written(&mut self, host: &mut dyn Host) -> Result<(), Fatal> {
        let changes = self.changes(host)?;
        if changes.is_empty() { Ok(()) } else { log(host, Action::Written(changes)) }
    }
}
