//! The [`Backend`] trait: whatever owns device memory and does the work.
//!
//! `software.rs` implements it for the software device, and `vendor/` for a real driver. The rest of this crate
//! orders and records the work, and reaches either only through this trait.

use std::any::Any;
use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use borsh::{BorshDeserialize, BorshSerialize};
use rewarp_api::isa::{FaultKind, Kernel, Printed, Variable};
use rewarp_api::plugin::KernelJob;
use rewarp_api::{Allocation, DeviceMemory, PAGE_SIZE};
use rewarp_schema::device::{Finished, Region};
use rewarp_schema::{DeviceAddr, ModuleId, OperationId, StreamId};

use crate::region::PIECE;

pub const ALL_ADDRESSES: Range<u64> = 0..u64::MAX;

/// Owns device memory and does the work. Only the tasks given to [`Backend::submit`] are ordered. Every other method
/// acts at once, even while tasks are running.
pub trait Backend: Any + Send {
    /// Loads a module's native code. Returns `None` if this back end runs portable code.
    fn load(&mut self, id: ModuleId, native: &[u8]) -> Result<Option<Loaded>, Failure>;

    /// Allocates zeros on the GPU with the ordinal `device`. Returns their address, which need not be the wanted one.
    fn allocate(&mut self, wanted: Allocation, device: u32) -> Result<DeviceAddr, Failure>;

    fn free(&mut self, start: DeviceAddr);

    /// Writes bytes that lie inside one allocation. A vendor's device also takes more, and drops what lies outside.
    fn write(&mut self, at: DeviceAddr, bytes: &[u8]) -> Result<(), Failure>;

    /// What lies outside every allocation reads as zeros.
    fn read(&mut self, at: DeviceAddr, into: &mut [u8]) -> Result<(), Failure>;

    /// Starts a task. Any failure shows in a later [`Backend::wait`].
    fn submit(&mut self, task: Task);

    /// Like [`Backend::submit`], for a task that may be held back until the next request or [`Backend::flush`].
    fn submit_with_others(&mut self, task: Task) {
        self.submit(task);
    }

    fn flush(&mut self) {}

    /// Returns when `operations` have finished, the device has failed, or `limit` has passed.
    fn wait(&mut self, operations: &[OperationId], limit: Duration, interrupt: &AtomicBool) -> Progress;

    /// The whole pages that have changed since they were last asked about: at least those that `within` touches.
    fn changes(&mut self, within: &[Range<u64>]) -> Result<Vec<Range<u64>>, Failure>;

    /// Changes a setting of the driver. The setting and the answer are both in the plugin's own encoding.
    fn configure(&mut self, setting: &[u8]) -> Result<Vec<u8>, Failure>;

    /// What kernels have printed since this was last asked.
    fn printed(&mut self) -> Printed;

    /// All of its memory, if that lies in this process.
    fn memory(&self) -> Option<&DeviceMemory> {
        None
    }

    /// Applies the changes of a launch that ran on the CPU, which turned `before`, a copy of this memory, into
    /// `after`.
    fn take_over(&mut self, after: &DeviceMemory, before: &DeviceMemory) -> Result<(), Failure> {
        let pages = after.changed_pages(before);
        for allocation in after.allocations() {
            let inside = pages_of(&pages, allocation);
            for run in
                inside.chunk_by(|page, next| page.0 + PAGE_SIZE as u64 == next.0 && next.0 % PIECE != 0)
            {
                let start = run[0].max(allocation.start);
                let end = (run[0].0 + (run.len() * PAGE_SIZE) as u64).min(allocation.range().end);
                let mut bytes = vec![0; (end - start.0) as usize];
                after.read(start, &mut bytes).map_err(Failure::driver)?;
                self.write(start, &bytes)?;
            }
        }
        Ok(())
    }
}

/// The pages of `pages`, which is sorted, that hold any of `allocation`.
pub fn pages_of<'a>(pages: &'a [DeviceAddr], allocation: &Allocation) -> &'a [DeviceAddr] {
    let first = pages.partition_point(|page| page.0 + PAGE_SIZE as u64 <= allocation.start.0);
    let end = pages.partition_point(|page| page.0 < allocation.range().end);
    &pages[first..end.max(first)]
}

/// Reads whole pages, and hands them over a megabyte at a time.
pub fn read_pages<E: From<Failure>>(
    backend: &mut dyn Backend,
    pages: Range<u64>,
    mut take: impl FnMut(DeviceAddr, &[u8]) -> Result<(), E>,
) -> Result<(), E> {
    let mut buffer = Vec::new();
    for at in pages.clone().step_by(PIECE as usize) {
        buffer.resize(PIECE.min(pages.end - at) as usize, 0);
        backend.read(DeviceAddr(at), &mut buffer)?;
        take(DeviceAddr(at), &buffer)?;
    }
    Ok(())
}

/// Brings whole pages of `copy` up to date.
pub fn copy_pages(
    backend: &mut dyn Backend,
    pages: Range<u64>,
    copy: &mut DeviceMemory,
) -> Result<(), Failure> {
    read_pages(backend, pages, |start, bytes| {
        for (at, page) in (start.0..).step_by(PAGE_SIZE).zip(bytes.as_chunks().0) {
            copy.set_page(DeviceAddr(at), page);
        }
        Ok(())
    })
}

/// A module as a vendor's driver has loaded it.
#[derive(Clone, Debug, Default, BorshSerialize, BorshDeserialize)]
pub struct Loaded {
    pub kernels: Vec<Kernel>,
    /// The module's variables, with the addresses that the driver chose.
    pub variables: Vec<(Variable, DeviceAddr)>,
}

/// One operation, as a back end is given it.
#[derive(Clone, Debug, BorshSerialize, BorshDeserialize)]
pub struct Task {
    pub id: OperationId,
    /// Only a hint of what may run side by side. `after` is the whole order.
    pub stream: StreamId,
    /// The earlier tasks that it must follow, leaving out those that are known to have finished.
    pub after: Vec<OperationId>,
    pub command: Command,
}

/// What a task does. Each region lies inside one allocation.
#[derive(Clone, Debug, BorshSerialize, BorshDeserialize)]
pub enum Command {
    Marker,
    Write {
        at: DeviceAddr,
        bytes: Vec<u8>,
    },
    /// Both have the same width, rows and slices.
    Copy {
        from: Region,
        to: Region,
    },
    /// The pattern begins anew in each row.
    Fill {
        to: Region,
        pattern: Vec<u8>,
    },
    Launch(KernelJob),
}

/// What a back end has to report after a wait.
#[derive(Clone, Debug, Default, BorshSerialize, BorshDeserialize)]
pub struct Progress {
    /// Each task is reported once.
    pub finished: Vec<Finished>,
    /// What has stopped the device. After a failure, no other task finishes.
    pub failure: Option<Failure>,
}

#[derive(Clone, Debug, thiserror::Error, BorshSerialize, BorshDeserialize)]
#[error("{message}")]
pub struct Failure {
    pub cause: Cause,
    pub message: String,
    /// The driver's own error code.
    pub code: Option<i32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub enum Cause {
    IllegalAddress,
    Misaligned,
    Assert,
    /// Any other fault of a kernel.
    Fault,
    OutOfMemory,
    /// The user would not wait.
    Interrupted,
    /// The back end could not do what was asked.
    Driver,
}

impl Failure {
    pub fn new(cause: Cause, message: impl ToString) -> Self {
        Self { cause, message: message.to_string(), code: None }
    }

    pub fn driver(message: impl ToString) -> Self {
        Self::new(Cause::Driver, message)
    }

    pub fn of_fault(kind: FaultKind, message: &str) -> Self {
        let cause = match kind {
            FaultKind::IllegalAddress => Cause::IllegalAddress,
            FaultKind::Misaligned => Cause::Misaligned,
            FaultKind::Assert => Cause::Assert,
            FaultKind::Trap | FaultKind::StackOverflow | FaultKind::Deadlock => Cause::Fault,
            FaultKind::Unsupported => Cause::Driver,
        };
        Self::new(cause, message)
    }

    /// The kind of fault, if a kernel's fault is the cause.
    pub fn fault(&self) -> Option<FaultKind> {
        match self.cause {
            Cause::IllegalAddress => Some(FaultKind::IllegalAddress),
            Cause::Misaligned => Some(FaultKind::Misaligned),
            Cause::Assert => Some(FaultKind::Assert),
            Cause::Fault => Some(FaultKind::Trap),
            Cause::OutOfMemory | Cause::Interrupted | Cause::Driver => None,
        }
    }
}
