//! Device records: what happened on the device, and the order that the program asked for.
//!
//! A [`DeviceRecord`] belongs to one call of the runtime. Replay of the host does not need these records. They are
//! for rebuilding device memory, re-executing launches and finding races.

mod annotation;
mod collective;
mod collective_encoding;
mod encoding;
mod recipe;
mod recipe_encoding;

use std::ops::Range;

pub use annotation::{Annotation, Stage};
use borsh::{BorshDeserialize, BorshSerialize};
pub use collective::{
    Channel, Collective, Datatype, ExchangeStage, Exchanged, Pattern, Reduction, Seat, Signature,
};
pub use recipe::{Agreement, Digest, Ending, Finished, LaunchRecipe, LaunchResult, Recipe, Snapshot};

use crate::{Blob, CodeAddr, DeviceAddr, Dim3, EventIndex, ModuleId, OperationId, Pid, Step, StreamId, Tid};

/// One thing that a GPU runtime did, during a call by `tid`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeviceRecord {
    /// The host event of that call.
    pub event: EventIndex,
    pub pid: Pid,
    pub tid: Tid,
    pub action: Action,
}

#[derive(Clone, Debug, PartialEq, Eq)]
#[expect(clippy::large_enum_variant, reason = "readers match on the fields of operations")]
pub enum Action {
    /// The process began to use a device, whose memory is empty.
    Started(DeviceInfo),
    Loaded(ModuleRecord),
    Allocated {
        start: DeviceAddr,
        size: u64,
        kind: MemoryKind,
        /// The ordinal of the GPU that holds it.
        device: u32,
    },
    Freed(DeviceAddr),
    /// A change outside any stream: a variable's first value, or the host's writes to memory that both sides see.
    Written(Vec<Pages>),
    /// Replaces `Written` between keyframes, where launches' changes are not stored. It is an input for recomputation,
    /// and its runs need not be whole pages.
    Input(Vec<Pages>),
    /// One part of a keyframe: pages that have changed since memory was last stored. After the last part, all device
    /// memory is known again.
    Keyframe {
        changes: Vec<Pages>,
        is_last: bool,
    },
    /// Between keyframes, the host was given these bytes of pinned or managed memory, which kernels had written. The
    /// digest lets recomputation check its result.
    Handed {
        bytes: Vec<Range<DeviceAddr>>,
        digest: Digest,
    },
    /// No launch of this module follows.
    Unloaded(ModuleId),
    /// A thread has waited long for these operations, and goes on waiting.
    Overdue(Vec<OperationId>),
    /// The thread has made the GPU with this ordinal its current one. Until then, that is the first.
    Selected(u32),
    /// A setting of the vendor's driver, in the plugin's own encoding.
    Configured(Vec<u8>),
    /// These operations have ended without a fault. They were logged earlier, when they were given to a vendor's
    /// device.
    Finished(Vec<Finished>),
    /// A fault or an interrupt stopped a vendor's device before these launches were known to have ended. If the
    /// ending is unknown, they go on, but the host has written to their memory, so their recipes are void.
    Abandoned {
        launches: Vec<OperationId>,
        ending: Ending,
    },
    /// A launch's snapshots, added after the recording.
    Recomputed(Snapshot),
    /// These bytes count as never written: a pool has given them out anew. In the trace of an extracted launch, they are
    /// all that the program had not written.
    Unwritten(Vec<Range<DeviceAddr>>),
    /// The call has kept the addresses of this memory, for a copy in a graph that runs later.
    Borrowed(Vec<Range<DeviceAddr>>),
    /// The launch that this call submits was given these parts of buffers, and must stay within them.
    Confined(Vec<Range<DeviceAddr>>),
    /// The program has named a moment, or a range of its run. This may come before the device has started.
    Annotated(Annotation),
    Exchanged(Exchanged),
    Ran(Operation),
    /// The thread learned that these operations, and so all that they come after, are complete.
    Awaited(Vec<OperationId>),
    /// A runtime call returned this error.
    Failed {
        function: String,
        error: String,
    },
    /// The thread made a runtime call, and the recorder took this long over it.
    Called {
        function: String,
        time: Span,
    },
}

/// A stretch of the recording machine's time. Only timelines use it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub struct Span {
    /// Nanoseconds since 1970.
    pub began: u64,
    pub nanoseconds: u64,
}

impl Span {
    pub fn now() -> u64 {
        std::time::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_nanos() as u64)
    }

    pub fn since(began: u64) -> Self {
        Self { began, nanoseconds: Self::now().saturating_sub(began) }
    }

    pub fn ended(self) -> u64 {
        self.began.saturating_add(self.nanoseconds)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeviceInfo {
    pub runtime: String,
    pub backend: String,
    pub name: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum MemoryKind {
    Global,
    /// A module's variable in global memory.
    Variable,
    /// A module's variable in constant memory.
    Constant,
    /// Host memory that the device can reach.
    Pinned,
    Managed,
}

/// Device code, and the addresses that it was given.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ModuleRecord {
    pub id: ModuleId,
    pub name: String,
    pub isa: String,
    pub code: Blob,
    pub base: CodeAddr,
    /// Each variable's name and address. They are in the order in which the instruction set asked for them, followed by
    /// those that only a driver knows.
    pub variables: Vec<(String, DeviceAddr)>,
    /// What the vendor's driver loaded, in the plugin's own encoding. Empty if it loaded nothing.
    pub native: Blob,
}

/// The new contents of whole pages of device memory.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pages {
    pub start: DeviceAddr,
    pub contents: Blob,
}

/// Work from a stream.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Operation {
    pub id: OperationId,
    pub stream: StreamId,
    /// The call that submitted it. It ran later if it had to wait.
    pub submitted: EventIndex,
    /// The operations that the program ordered directly before this one.
    pub after: Vec<OperationId>,
    pub work: Work,
    pub time: Span,
    pub changes: Vec<Pages>,
    /// How to do the work again. It replaces `changes` between keyframes.
    pub recipe: Option<Recipe>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Work {
    /// Only orders other work, as when an event is recorded or waited for.
    Marker,
    /// A host function.
    Callback,
    Copy {
        from: Region,
        to: Region,
    },
    Fill(Region),
    /// The buffer that starts here may be used only by work that comes after this.
    Allocate(DeviceAddr),
    /// The buffer that starts here has just been freed, in stream order.
    Free(DeviceAddr),
    Launch(KernelRun),
}

/// A box of memory: `slices` times `rows` runs of `width` bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub struct Region {
    /// The region lies in host memory that the device cannot reach.
    pub on_host: bool,
    pub start: u64,
    pub width: u64,
    pub rows: u64,
    pub row_pitch: u64,
    pub slices: u64,
    pub slice_pitch: u64,
}

impl Region {
    /// From the first byte to the last, gaps included. `None` if that overflows.
    pub fn span(&self) -> Option<Range<u64>> {
        if self.width == 0 || self.rows == 0 || self.slices == 0 {
            return Some(self.start..self.start);
        }
        let last_slice = (self.slices - 1).checked_mul(self.slice_pitch)?;
        let last_row = (self.rows - 1).checked_mul(self.row_pitch)?.checked_add(last_slice)?;
        Some(self.start..self.start.checked_add(last_row)?.checked_add(self.width)?)
    }

    /// Whether any byte of `range` is in the region. Rows and slices are taken not to overlap each other.
    pub fn overlaps(&self, range: &Range<u64>) -> bool {
        let Some(span) = self.span().filter(|span| range.start.max(span.start) < range.end.min(span.end))
        else {
            return false;
        };
        let offset = range.start.saturating_sub(span.start);
        let slice = offset.checked_div(self.slice_pitch).unwrap_or(0).min(self.slices - 1);
        let slice_start = slice * self.slice_pitch;
        let row = (offset - slice_start).checked_div(self.row_pitch).unwrap_or(0).min(self.rows - 1);
        let row_start = slice_start + row * self.row_pitch;
        let next_byte = match () {
            () if offset - row_start < self.width => offset,
            () if row + 1 < self.rows => row_start + self.row_pitch,
            () => slice_start.saturating_add(self.slice_pitch),
        };
        span.start.saturating_add(next_byte) < range.end
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KernelRun {
    pub module: ModuleId,
    /// The linkage name.
    pub kernel: String,
    /// The demangled name, without parameters.
    pub name: String,
    pub grid: Dim3,
    pub block: Dim3,
    /// The size of a cluster, in blocks.
    pub cluster: Option<Dim3>,
    pub dynamic_shared_bytes: u32,
    pub arguments: Vec<u8>,
    /// The seed of a shuffled schedule.
    pub shuffle: Option<std::num::NonZeroU64>,
    pub schedule: Schedule,
    pub end: LaunchEnd,
    /// Why it faulted. Older traces do not say.
    pub fault: Option<FaultCause>,
    /// Where the launch ended, if the back end counts steps.
    pub steps: Option<Step>,
    /// Whether the launch has snapshots. If not, stored memory is out of date until the next keyframe, or the next
    /// launch that has them.
    pub snapshots: bool,
    /// Sorted. The allocations that start here belong to other devices, which the kernel cannot access.
    pub out_of_reach: Vec<Range<DeviceAddr>>,
    /// The memory that the kernel may read and not write.
    pub read_only: Vec<Range<DeviceAddr>>,
    /// The parts of buffers that a launch in a graph was captured with, and must stay within. Other launches have an
    /// [`Action::Confined`] record for this.
    pub tensors: Vec<Range<DeviceAddr>>,
}

/// The rules by which the software device numbers a launch's steps, named for the format that brought them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub enum Schedule {
    /// A path yields only at a backward jump.
    Format1,
    /// A path also yields in a loop that has no backward jump.
    #[default]
    Format2,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FaultCause {
    IllegalAddress,
    Misaligned,
    Assert,
    Trap,
    StackOverflow,
    Deadlock,
    /// The software device lacks an instruction.
    Unsupported,
    /// The address is in the memory of another device, which this one cannot access.
    WrongDevice,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LaunchEnd {
    Finished,
    Faulted {
        message: String,
    },
    Interrupted,
    /// A vendor's device never said how the launch ended, for this reason.
    Unknown {
        reason: String,
    },
}

impl LaunchEnd {
    /// Whether the launch is known to have faulted or been interrupted.
    pub fn is_abnormal(&self) -> bool {
        matches!(self, Self::Faulted { .. } | Self::Interrupted)
    }
}
