//! Keeps the supervisor and the program on one core, where a stop costs a sixth as much.

use std::cell::Cell;

use nix::sched::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};
use nix::unistd::Pid;

const THIS_THREAD: Pid = Pid::from_raw(0);

thread_local! {
    /// While this thread is pinned: the cores that it had before, and the one that it has now.
    static PINNED: Cell<Option<(CpuSet, CpuSet)>> = const { Cell::new(None) };
}

/// Pins this thread, until it is dropped. Affinity only affects speed, so failures are ignored.
pub struct Pin(());

impl Pin {
    pub fn here() -> Self {
        if let Ok(all) = allowed() {
            pin(all);
        }
        Pin(())
    }
}

impl Drop for Pin {
    fn drop(&mut self) {
        if let Some((all, _)) = PINNED.take() {
            let _ = sched_setaffinity(THIS_THREAD, &all);
        }
    }
}

fn pin(all: CpuSet) {
    let mut one = CpuSet::new();
    if sched_getcpu()
        .and_then(|core| one.set(core))
        .and_then(|()| sched_setaffinity(THIS_THREAD, &one))
        .is_ok()
    {
        PINNED.set(Some((all, one)));
    }
}

/// The cores that this thread may use when it is not pinned.
fn allowed() -> nix::Result<CpuSet> {
    PINNED.get().map_or_else(|| sched_getaffinity(THIS_THREAD), |(all, _)| Ok(all))
}

/// The same, as the bytes that `sched_getaffinity` gives.
pub fn allowed_mask() -> Vec<u8> {
    let mut mask = vec![0; 8];
    let all = allowed().unwrap_or_default();
    for core in (0..CpuSet::count()).filter(|&core| all.is_set(core) == Ok(true)) {
        mask.resize((core / 64 + 1) * 8, 0);
        mask[core / 8] |= 1 << (core % 8);
    }
    mask
}

/// Runs `work` with all cores allowed. A runtime starts its threads and processes in here, since they
/// inherit the cores of the recorder's thread, which is otherwise pinned to one.
pub fn on_all_cores<T>(work: impl FnOnce() -> T) -> T {
    let Some((all, one)) = PINNED.take() else { return work() };
    let _ = sched_setaffinity(THIS_THREAD, &all);
    let result = work();
    let _ = sched_setaffinity(THIS_THREAD, &one);
    PINNED.set(Some((all, one)));
    result
}
