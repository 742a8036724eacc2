//! Keeps the supervisor and the program on one core, where a stop costs a sixth as much.
//!
//! Affinity only affects speed, so failures are ignored.

use std::cell::Cell;
use std::time::{Duration, Instant};

use nix::sched::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};
use nix::unistd::Pid;

const THIS_THREAD: Pid = Pid::from_raw(0);
/// How often the kernel may move the supervisor and the program to another core, so that several recordings spread over
/// the machine.
const LEASE: Duration = Duration::from_millis(200);

#[derive(Clone, Copy)]
struct Pinned {
    core: usize,
    since: Instant,
}

thread_local! {
    static PINNED: Cell<Option<Pinned>> = const { Cell::new(None) };
    /// The cores that this thread had before it was pinned.
    static ALL: Cell<CpuSet> = Cell::new(CpuSet::new());
}

/// Pins this thread until it is dropped.
pub struct Pin {
    outermost: bool,
}

impl Pin {
    pub fn here() -> Self {
        let outermost = PINNED.get().is_none();
        if outermost && let Ok(all) = sched_getaffinity(THIS_THREAD) {
            ALL.set(all);
            pin();
        }
        Pin { outermost }
    }
}

impl Drop for Pin {
    fn drop(&mut self) {
        if self.outermost {
            unpin();
        }
    }
}

fn confine(thread: Pid, core: usize) -> bool {
    let mut one = CpuSet::new();
    one.set(core).and_then(|()| sched_setaffinity(thread, &one)).is_ok()
}

fn pin() {
    let core = sched_getcpu().ok().filter(|&core| confine(THIS_THREAD, core));
    PINNED.set(core.map(|core| Pinned { core, since: Instant::now() }));
}

/// Returns whether the thread was pinned.
fn unpin() -> bool {
    let was_pinned = PINNED.take().is_some();
    if was_pinned {
        let _ = sched_setaffinity(THIS_THREAD, &ALL.get());
    }
    was_pinned
}

/// Moves a thread that is about to run to this thread's core. `core` is where it was put last.
pub fn bring(tid: i32, core: &mut Option<usize>) {
    if let Some(pinned) = PINNED.get().filter(|pinned| *core != Some(pinned.core)) {
        confine(Pid::from_raw(tid), pinned.core);
        *core = Some(pinned.core);
    }
}

/// Lets a thread run on any of the cores that this one had before it was pinned.
pub fn release(tid: i32) {
    let _ = sched_setaffinity(Pid::from_raw(tid), &ALL.get());
}

/// Keeps a thread off the core that this one is on, if it may use others.
pub fn send_away(tid: i32) {
    let cores = if PINNED.get().is_some() { Ok(ALL.get()) } else { sched_getaffinity(THIS_THREAD) };
    if let (Ok(mut others), Ok(own)) = (cores, sched_getcpu())
        && others.unset(own).is_ok()
    {
        let _ = sched_setaffinity(Pid::from_raw(tid), &others);
    }
}

/// Now and then, lets the kernel wake this thread from `wait` on an idle core.
pub fn roaming<T>(wait: impl FnOnce() -> T) -> T {
    if PINNED.get().is_some_and(|pinned| pinned.since.elapsed() > LEASE) {
        on_all_cores(wait)
    } else {
        wait()
    }
}

/// The cores that this thread had before it was pinned, as the bytes that `sched_getaffinity` gives.
pub fn allowed_mask() -> Vec<u8> {
    let all = ALL.get();
    let mut mask = vec![0; size_of::<u64>()];
    for core in (0..CpuSet::count()).filter(|&core| all.is_set(core) == Ok(true)) {
        mask.resize((core / 64 + 1) * 8, 0);
        mask[core / 8] |= 1 << (core % 8);
    }
    mask
}

/// Runs `work` with all cores allowed. A runtime starts its threads and processes in here, since they
/// inherit the cores of the recorder's thread, which is otherwise pinned to one.
pub fn on_all_cores<T>(work: impl FnOnce() -> T) -> T {
    let was_pinned = unpin();
    let result = work();
    if was_pinned {
        pin();
    }
    result
}
