//! `madvise`, some of whose advice changes what memory holds.

use std::ops::Range;

use libc::*;
use rewarp_schema::HostAddr;
use rewarp_schema::host::{Backing, Effect};

use super::Recorder;
use super::syscall::Call;
use super::thread::Thread;
use crate::Result;
use crate::error::Attempt;
use crate::layout::{PAGE, RESERVED, overlap, span};
use crate::sys::{failure, procfs};

/// Refuses or rewrites advice that replay could not repeat. Returns the result, if the kernel is not to see the call.
pub fn prepare_madvise(thread: &Thread, call: &mut Call) -> Option<i64> {
    let [at, len, advice, ..] = call.args;
    let range = span(at, len);
    // Advice with a higher number poisons pages or installs guards, or is too new to be known.
    if advice as i32 > MADV_COLLAPSE {
        return Some(failure(EINVAL));
    }
    if overlap(&range, &RESERVED) {
        return Some(failure(ENOMEM));
    }
    // `MADV_FREE` would free the pages at a time of the kernel's choosing, so it becomes `MADV_DONTNEED`. It is valid
    // only for anonymous memory.
    if advice as i32 == MADV_FREE {
        if thread.regions_within(range).iter().any(|region| region.source.backing != Backing::Zeros) {
            return Some(failure(EINVAL));
        }
        call.args[2] = MADV_DONTNEED as u64;
    }
    None
}

impl Recorder<'_> {
    /// Logs what `advice` has done to memory, after the kernel has taken it for all of `range`.
    pub fn log_advice(&mut self, thread: &Thread, range: Range<u64>, advice: i32) -> Result<()> {
        match advice {
            MADV_DONTNEED | MADV_DONTNEED_LOCKED => {
                let effect = Effect::Discard { at: HostAddr(range.start), len: range.end - range.start };
                self.log.effect(&thread.memory, effect);
                if let Some(Some(tracker)) = thread.memory.borrow().write_tracker.get() {
                    tracker.note_discarded(range);
                }
            }
            MADV_REMOVE => {
                for region in thread.regions_within(range) {
                    let offsets = span(region.offset, region.len());
                    if let Some(view) = &region.view {
                        self.log_own_change(thread, view.id, offsets)?;
                    } else if let Some(number) = region.shared() {
                        let bytes = Default::default();
                        self.log.effects.push(Effect::WriteShared {
                            number,
                            offset: offsets.start,
                            len: region.len(),
                            bytes,
                        });
                    }
                }
            }
            MADV_POPULATE_WRITE => self.log_populated(thread, range)?,
            MADV_DONTFORK | MADV_WIPEONFORK => thread.memory.borrow_mut().has_fork_advice = true,
            _ => {}
        }
        Ok(())
    }

    /// Logs what a failed `madvise` did before it failed. The kernel goes through the areas in order, past any holes,
    /// up to the first that refuses. Giving the advice again, area by area, changes nothing and finds that area.
    pub fn log_failed_advice(&mut self, thread: &mut Thread, range: Range<u64>, advice: i32) -> Result<()> {
        if !range.start.is_multiple_of(PAGE) || !range.end.is_multiple_of(PAGE) {
            return Ok(());
        }
        if !matches!(advice, MADV_DONTNEED | MADV_DONTNEED_LOCKED | MADV_REMOVE) {
            return self.log_advice(thread, range, advice);
        }
        for area in procfs::areas_within(thread.tid(), &range).to("read the program's memory map")? {
            let args = [area.range.start, area.range.end - area.range.start, advice as u64];
            if thread.tracee.inject(SYS_madvise, &args).is_err() {
                break;
            }
            self.log_advice(thread, area.range, advice)?;
        }
        Ok(())
    }

    /// Logs what `MADV_DONTFORK` and `MADV_WIPEONFORK` have done to a new process.
    pub fn log_fork_advice(&mut self, parent: &Thread, child: &Thread) -> Result<()> {
        if !parent.memory.borrow().has_fork_advice {
            return Ok(());
        }
        let advice = procfs::fork_advice(parent.tid()).to("read the program's memory map")?;
        for range in advice.left_out {
            self.log.unmap(&child.memory, range);
        }
        advice.wiped.into_iter().try_for_each(|range| self.log_advice(child, range, MADV_DONTNEED))
    }
}
