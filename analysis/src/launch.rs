//! [`LaunchRecord`]: the summary of one launch that a device log keeps in memory.
//!
//! A long run has millions of launches. So the bulky part, its shape and arguments, stays packed until it is used,
//! and launches share what they have in common, their [`LaunchKind`].

use std::collections::HashMap;
use std::fmt;
use std::ops::Deref;
use std::sync::{Arc, OnceLock};

use rewarp_api::isa::Launch;
use rewarp_schema::device::{Action, Ending, FaultCause, KernelRun, LaunchEnd, Operation, Work};
use rewarp_schema::{EventIndex, LaunchIndex, ModuleId, Step, Tid};

use crate::records::Store;

#[derive(Clone, Debug)]
pub struct LaunchRecord {
    /// Its number, counted over all processes of the trace.
    pub index: LaunchIndex,
    /// The call during which it ran.
    pub event: EventIndex,
    /// The call that asked for it, which may be an earlier one.
    pub submitted: EventIndex,
    pub tid: Tid,
    pub kind: Arc<LaunchKind>,
    pub launch: LazyLaunch,
    pub steps: Option<Step>,
    /// Whether the trace holds device memory before and after it, or what recomputing that needs.
    pub snapshots: bool,
    /// Whether the trace holds that memory itself, so that nothing need be recomputed.
    pub is_stored: bool,
    /// It was under way when a vendor's device faulted, and so were others.
    pub is_suspect: bool,
    /// Its index in [`crate::DeviceLog::records`].
    pub record: usize,
}

/// Which kernel a launch ran, and how it ended. A [`LaunchRecord`] has these fields as if they were its own.
#[derive(Clone, Debug)]
pub struct LaunchKind {
    pub module: ModuleId,
    /// The kernel's demangled name, without parameters.
    pub name: Arc<str>,
    /// Its linkage name.
    pub symbol: Arc<str>,
    pub end: LaunchEnd,
    /// Why it faulted. Older traces do not say.
    pub fault: Option<FaultCause>,
}

impl Deref for LaunchRecord {
    type Target = LaunchKind;

    fn deref(&self) -> &LaunchKind {
        &self.kind
    }
}

/// The latest kind of each kernel, by its module and its linkage name.
#[derive(Default)]
pub(crate) struct Kinds(HashMap<ModuleId, HashMap<Arc<str>, Arc<LaunchKind>>>);

impl Kinds {
    pub fn of(&mut self, run: &KernelRun) -> Arc<LaunchKind> {
        let kernels = self.0.entry(run.module).or_default();
        if let Some(known) = kernels.get(run.kernel.as_str())
            && *known.name == run.name
            && known.end == run.end
            && known.fault == run.fault
        {
            return known.clone();
        }
        let kind = Arc::new(LaunchKind {
            module: run.module,
            name: run.name.as_str().into(),
            symbol: run.kernel.as_str().into(),
            end: run.end.clone(),
            fault: run.fault,
        });
        kernels.insert(kind.symbol.clone(), kind.clone());
        kind
    }
}

impl LaunchRecord {
    /// Why one may lack [`LaunchRecord::snapshots`].
    pub const NO_SNAPSHOTS: &str = "`--snapshots` left this kernel out, the host wrote to its memory while it ran, or its process ended first";

    /// The step up to which to re-execute it. A launch that ran on a GPU has no count of steps, and may never end in
    /// the canonical schedule, so it gets a fixed limit.
    pub fn step_limit(&self) -> Step {
        const IF_INTERRUPTED: Step = Step(1 << 22);
        const IF_ENDED: Step = Step(1 << 34);
        match (&self.end, self.steps) {
            (LaunchEnd::Interrupted, Some(steps)) => steps,
            (LaunchEnd::Interrupted, None) => IF_INTERRUPTED,
            // One more lets it reach its fault.
            (_, Some(steps)) => Step(steps.0.saturating_add(1)),
            (_, None) => IF_ENDED,
        }
    }

    pub(crate) fn ending(&self) -> Ending {
        Ending { end: self.end.clone(), fault: self.fault }
    }
}

/// A launch's shape and arguments, which are decoded at their first use and then kept. To avoid keeping them for
/// every launch, a loop over all launches should use [`LazyLaunch::decoded`], or work on clones.
#[derive(Clone)]
pub struct LazyLaunch {
    store: Arc<Store>,
    place: usize,
    decoded: OnceLock<Box<Launch>>,
}

impl LazyLaunch {
    /// The record at `place` is a launch's.
    pub(crate) fn new(store: Arc<Store>, place: usize) -> Self {
        Self { store, place, decoded: OnceLock::new() }
    }

    /// A copy, which is not kept.
    pub fn decoded(&self) -> Box<Launch> {
        self.decoded.get().cloned().unwrap_or_else(|| self.decode())
    }

    fn decode(&self) -> Box<Launch> {
        match &self.store.get(self.place).action {
            Action::Ran(Operation { work: Work::Launch(run), .. }) => Box::new(launch_of(run)),
            _ => unreachable!("only a launch's record gets a `LazyLaunch`"),
        }
    }
}

impl From<Launch> for LazyLaunch {
    fn from(launch: Launch) -> Self {
        Self { store: Arc::default(), place: 0, decoded: Box::new(launch).into() }
    }
}

impl Deref for LazyLaunch {
    type Target = Launch;

    fn deref(&self) -> &Launch {
        self.decoded.get_or_init(|| self.decode())
    }
}

impl fmt::Debug for LazyLaunch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Launch::fmt(self, f)
    }
}

pub(crate) fn launch_of(run: &KernelRun) -> Launch {
    Launch {
        kernel: run.kernel.clone(),
        grid: run.grid,
        block: run.block,
        cluster: run.cluster,
        dynamic_shared_bytes: run.dynamic_shared_bytes,
        arguments: run.arguments.clone(),
        shuffle: run.shuffle,
        schedule: run.schedule,
    }
}
