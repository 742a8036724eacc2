//! Reports a watchpoint's hit, with the values just before and just after the access.
//!
//! A debugger knows only the value that it saw last, which may be of any time. So LLDB's script shows these instead.

use rewarp_api::isa::Execution;
use rewarp_api::{AllocationKind, DeviceMemory};
use rewarp_schema::{DeviceAddr, Step};

use super::watchpoints::{Armed, Scripted};
use super::{Reason, Session, StopKind};
use crate::engine::{Cause, LaunchTrack};
use crate::target::Side;
use crate::{Error, Result};

/// The values of larger watchpoints are neither compared nor shown.
const MOST_BYTES: u64 = 1 << 24;

/// A hit for the script to judge.
#[derive(serde::Serialize)]
pub struct Hit {
    id: u32,
    /// The target that the watchpoint belongs to.
    side: Side,
    /// The values before and after the access, in hexadecimal, whichever way the motion goes. `None` if unavailable.
    old: Option<String>,
    new: Option<String>,
    /// The watchpoint stops only for changes, and this access has changed nothing.
    pub is_passed: bool,
}

/// The same bytes at two times.
struct Values {
    old: Option<Vec<u8>>,
    new: Option<Vec<u8>>,
}

/// Device bytes, as one block sees them.
#[derive(Clone, Copy)]
struct Span {
    block: u64,
    start: DeviceAddr,
    len: u64,
}

/// `None` unless `read` gives all `len` bytes.
fn whole(len: u64, read: impl FnOnce(&mut [u8]) -> usize) -> Option<Vec<u8>> {
    if len > MOST_BYTES {
        return None;
    }
    let mut bytes = vec![0; len as usize];
    if read(&mut bytes) == bytes.len() { Some(bytes) } else { None }
}

impl Span {
    fn of(armed: &Armed, scripted: &Scripted) -> Option<Self> {
        let start = DeviceAddr(armed.watchpoint.real_address(scripted.address)?);
        Some(Self { block: armed.on_device.as_ref()?.block, start, len: scripted.size })
    }

    fn in_launch(self, execution: &dyn Execution) -> Option<Vec<u8>> {
        whole(self.len, |into| execution.read(self.block, self.start, into))
    }

    fn in_memory(self, memory: &DeviceMemory) -> Option<Vec<u8>> {
        whole(self.len, |into| memory.read_allocated(self.start, into))
    }

    /// The values before and after one instruction: the next if `is_next`, and else the last. The track stays where it
    /// is.
    fn around(self, track: &mut LaunchTrack, is_next: bool) -> Result<Values> {
        let here = track.step();
        let before = if is_next { here } else { Step(here.0.saturating_sub(1)) };
        let mut read = |step| {
            track.seek(step)?;
            Ok::<_, Error>(self.in_launch(track.execution()))
        };
        let old = read(before);
        let new = read(Step(before.0 + 1));
        track.seek(here)?;
        Ok(Values { old: old?, new: new? })
    }
}

impl Session {
    /// If a watchpoint is the cause, leaves the stop for the targets to pick up, and returns true.
    pub(super) fn report_hit(&mut self, cause: &Cause) -> bool {
        self.run.other_copy_hits = self.changed_by_copy(cause);
        let changed = self.run.other_copy_hits.pop();
        self.report_watch(changed.as_ref().unwrap_or(cause))
    }

    /// Once the debugger has passed a copy's hit, reports the next watchpoint that the copy changed, if there is one.
    pub(super) fn report_other_copy_hit(&mut self) -> bool {
        while let Some(cause) = self.run.other_copy_hits.pop() {
            self.side = if self.engine.launch().is_some() { Side::Gpu } else { Side::Cpu };
            self.run.ends_in = None;
            if self.report_watch(&cause) {
                return true;
            }
        }
        false
    }

    fn report_watch(&mut self, cause: &Cause) -> bool {
        let index = self.watchpoints.armed.iter().position(|armed| match cause {
            Cause::HostWatch(watch) => armed.on_host.as_ref() == Some(watch),
            Cause::DeviceWatch(watch, _) | Cause::CopyWatch { watch, .. } => {
                armed.on_device.as_ref() == Some(watch)
            }
            _ => false,
        });
        let Some(index) = index else { return false };
        let Armed { watchpoint, scripted, .. } = &self.watchpoints.armed[index];
        let remark = match cause {
            Cause::CopyWatch { .. } => Some("a runtime call writes the watched device memory".into()),
            Cause::DeviceWatch(..) if watchpoint.side == Side::Cpu => {
                let verb = if watchpoint.access.reads { "accesses" } else { "writes" };
                Some(format!(
                    "this thread {verb} {:#x}, which the cpu target watches",
                    watchpoint.range.start
                ))
            }
            _ => None,
        };
        // The target in which the access is made.
        let place = self.side;

        if let Some(scripted) = scripted.clone() {
            let id = scripted.id;
            let text =
                remark.map_or(format!("watchpoint {id}"), |remark| format!("watchpoint {id}: {remark}"));
            self.views[place as usize].pending = Some(Reason::Note(StopKind::Watchpoint, text));
            let Values { old, new } = self.values(index, &scripted, cause);
            let is_passed = scripted.changes_only && old.is_some() && old == new;
            let old = old.map(hex::encode);
            self.run.hit = Some(Hit { id, side: scripted.side, old, new: new.map(hex::encode), is_passed });
            return true;
        }

        self.views[place as usize].pending = remark.map(|text| Reason::Note(StopKind::Watchpoint, text));
        // The debugger judges the hit in the watchpoint's own target, where that can read the new value.
        if !self.is_pinned_in_launch(watchpoint.side, watchpoint.range.start) {
            self.side = watchpoint.side;
            self.views[self.side as usize].pending =
                Some(Reason::Watch(watchpoint.range.start, watchpoint.access));
            self.run.ends_in = Some(place);
        }
        true
    }

    /// One copy or fill may write the memory of several watchpoints. Returns a cause for each whose value it changes,
    /// the first one last.
    fn changed_by_copy(&self, cause: &Cause) -> Vec<Cause> {
        let mut causes = Vec::new();
        let &Cause::CopyWatch { record: Some(record), .. } = cause else { return causes };
        let Some(timeline) = self.engine.timeline() else { return causes };
        let [old, new] = timeline.memory_around(record);
        for armed in self.watchpoints.armed.iter().rev() {
            let Some(watch) = armed.on_device.as_ref().filter(|it| it.writes && armed.on_host.is_none())
            else {
                continue;
            };
            let len = watch.range.end.0 - watch.range.start.0;
            let span = Span { block: watch.block, start: watch.range.start, len };
            if span.in_memory(&old) != span.in_memory(&new) {
                causes.push(Cause::CopyWatch { watch: watch.clone(), record: Some(record) });
            }
        }
        causes
    }

    /// Whether the CPU target watches pinned memory while a kernel runs. That target does not see the kernel's writes
    /// until the launch has ended.
    fn is_pinned_in_launch(&self, side: Side, address: u64) -> bool {
        let Some(execution) = self.engine.execution() else { return false };
        let allocation = execution.memory().allocation_at(DeviceAddr(address));
        side == Side::Cpu && allocation.is_some_and(|it| it.kind == AllocationKind::Pinned)
    }

    /// The values around the hit of the armed watchpoint `index`.
    fn values(&mut self, index: usize, scripted: &Scripted, cause: &Cause) -> Values {
        let is_backward = self.run.is_backward();
        let armed = &self.watchpoints.armed[index];
        let span = Span::of(armed, scripted);
        // The memory need not have been allocated at the last stop, so a recording is asked for both values.
        if let (Some(span), Ok(timeline)) = (span, self.engine.timeline_mut()) {
            let found = match *cause {
                Cause::DeviceWatch(..) => {
                    timeline.launch_track().and_then(|it| span.around(it, is_backward)).map(Some)
                }
                Cause::CopyWatch { record: Some(record), .. } => {
                    let [old, new] = timeline.memory_around(record);
                    Ok(Some(Values { old: span.in_memory(&old), new: span.in_memory(&new) }))
                }
                _ => Ok(None),
            };
            match found {
                Ok(Some(values)) => return values,
                Ok(None) => {}
                Err(error) => {
                    tracing::warn!("the values around a watchpoint's hit are taken from the stops: {error}")
                }
            }
        }
        // Every write makes a stop, so the value at the last stop is the value on the other side of this write.
        let earlier = armed.value.clone();
        let now = self.watched_value(armed, scripted);
        if is_backward { Values { old: now, new: earlier } } else { Values { old: earlier, new: now } }
    }

    fn watched_value(&self, armed: &Armed, scripted: &Scripted) -> Option<Vec<u8>> {
        if let (Some(span), Some(execution)) = (Span::of(armed, scripted), self.engine.execution())
            && (armed.on_host.is_none() || self.engine.timeline().is_none())
        {
            return span.in_launch(execution);
        }
        whole(scripted.size, |into| {
            self.with_target(scripted.side, |target| target.read(scripted.address, into))
        })
    }

    pub(super) fn remember_watched_values(&mut self) {
        let mut all = std::mem::take(&mut self.watchpoints.armed);
        for armed in &mut all {
            armed.value = armed.scripted.as_ref().and_then(|scripted| self.watched_value(armed, scripted));
        }
        self.watchpoints.armed = all;
    }
}
