//! The software device as a back end. Each task is done when it is submitted.

use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use rewarp_api::isa::Printed;
use rewarp_api::{Allocation, DeviceMemory, MemoryError, PAGE_SIZE};
use rewarp_schema::device::{Finished, Span};
use rewarp_schema::{DeviceAddr, ModuleId, OperationId};

use crate::backend::{Backend, Command, Failure, Loaded, Progress, Task};
use crate::polling;
use crate::region::{paired_runs, runs};

/// Device memory in this process. Launches are never submitted to it: [`crate::cpu`] runs them, and so can pause
/// them.
#[derive(Default)]
pub struct Software {
    memory: DeviceMemory,
    /// The memory as it was at the last [`Backend::changes`].
    seen: DeviceMemory,
    progress: Progress,
}

impl Software {
    /// A software device that begins with `memory`.
    pub fn holding(memory: DeviceMemory) -> Self {
        Self { seen: memory.clone(), memory, progress: Progress::default() }
    }

    fn perform(&mut self, command: Command) -> Result<(), Failure> {
        match command {
            Command::Marker => {}
            Command::Write { at, bytes } => self.memory.write(at, &bytes)?,
            Command::Copy { from, to } => {
                let mut buffer = Vec::new();
                for (source, target, len) in paired_runs(&from, &to) {
                    buffer.resize(len as usize, 0);
                    self.memory.read(DeviceAddr(source), &mut buffer)?;
                    self.memory.write(DeviceAddr(target), &buffer)?;
                }
            }
            Command::Fill { to, pattern } => {
                for (at, len) in runs(&to) {
                    self.memory.fill(DeviceAddr(at), len, &pattern)?;
                }
            }
            Command::Launch(job) => {
                return Err(Failure::driver(format!("the kernel {} was not run on the CPU", job.name)));
            }
        }
        Ok(())
    }
}

impl From<MemoryError> for Failure {
    fn from(error: MemoryError) -> Self {
        Self::driver(error)
    }
}

impl Backend for Software {
    fn load(&mut self, _: ModuleId, _: &[u8]) -> Result<Option<Loaded>, Failure> {
        Ok(None)
    }

    fn allocate(&mut self, wanted: Allocation, _: u32) -> Result<DeviceAddr, Failure> {
        self.memory.allocate(wanted)?;
        self.seen.allocate(wanted)?;
        Ok(wanted.start)
    }

    fn free(&mut self, start: DeviceAddr) {
        self.memory.free(start);
        self.seen.free(start);
    }

    fn write(&mut self, at: DeviceAddr, bytes: &[u8]) -> Result<(), Failure> {
        Ok(self.memory.write(at, bytes)?)
    }

    fn read(&mut self, at: DeviceAddr, into: &mut [u8]) -> Result<(), Failure> {
        Ok(self.memory.read_pages(at, into)?)
    }

    fn submit(&mut self, task: Task) {
        let began = Span::now();
        match self.perform(task.command) {
            Ok(()) => self.progress.finished.push(Finished { operation: task.id, time: Span::since(began) }),
            Err(failure) => self.progress.failure = Some(failure),
        }
    }

    fn wait(&mut self, _: &[OperationId], _: Duration, _: &AtomicBool) -> Progress {
        std::mem::take(&mut self.progress)
    }

    fn changes(&mut self, _: &[Range<u64>]) -> Result<Vec<Range<u64>>, Failure> {
        let changes = page_runs(polling::changed_pages(&self.memory, &self.seen));
        self.seen = self.memory.clone();
        Ok(changes)
    }

    fn configure(&mut self, _: &[u8]) -> Result<Vec<u8>, Failure> {
        Ok(Vec::new())
    }

    fn printed(&mut self) -> Printed {
        Printed::default()
    }

    fn memory(&self) -> Option<&DeviceMemory> {
        Some(&self.memory)
    }

    fn take_over(&mut self, after: &DeviceMemory, _: &DeviceMemory) -> Result<(), Failure> {
        self.memory = after.clone();
        Ok(())
    }
}

/// Joins neighbours among sorted pages.
pub fn page_runs(pages: impl IntoIterator<Item = DeviceAddr>) -> Vec<Range<u64>> {
    let mut runs: Vec<Range<u64>> = Vec::new();
    for DeviceAddr(start) in pages {
        let end = start + PAGE_SIZE as u64;
        match runs.last_mut() {
            Some(last) if start <= last.end => last.end = end,
            _ => runs.push(start..end),
        }
    }
    runs
}
