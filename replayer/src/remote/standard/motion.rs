//! gdbstub's traits for resuming, stepping, breakpoints and watchpoints, implemented on a session.

use gdbstub::common::{Signal, Tid};
use gdbstub::target::TargetResult;
use gdbstub::target::ext::base::multithread::*;
use gdbstub::target::ext::base::reverse_exec::*;
use gdbstub::target::ext::breakpoints::*;

use super::{Done, Outcome, Stub};
use crate::session::{Access, Resume};
use crate::target::ThreadId;

/// The recording decides which threads run and which signals they get, so only a step matters.
impl MultiThreadResume for Stub<'_> {
    fn resume(&mut self) -> Done {
        Ok(())
    }

    fn clear_resume_actions(&mut self) -> Done {
        Ok(())
    }

    fn set_resume_action_continue(&mut self, _: Tid, _: Option<Signal>) -> Done {
        Ok(())
    }

    supports! {
        support_single_step -> MultiThreadSingleStepOps<'_, Self>;
        support_reverse_step -> ReverseStepOps<'_, Tid, Self>;
        support_reverse_cont -> ReverseContOps<'_, Tid, Self>;
        support_scheduler_locking -> MultiThreadSchedulerLockingOps<'_, Self>;
    }
}

impl MultiThreadSchedulerLocking for Stub<'_> {
    fn set_resume_action_scheduler_lock(&mut self) -> Done {
        Ok(())
    }
}

impl MultiThreadSingleStep for Stub<'_> {
    fn set_resume_action_step(&mut self, tid: Tid, _: Option<Signal>) -> Done {
        self.resume.step.get_or_insert(ThreadId(tid.get() as u32));
        Ok(())
    }
}

impl ReverseStep<Tid> for Stub<'_> {
    fn reverse_step(&mut self, _: Tid) -> Done {
        self.resume = Resume { reverse: true, step: Some(self.thread) };
        Ok(())
    }
}

impl ReverseCont<Tid> for Stub<'_> {
    fn reverse_cont(&mut self) -> Done {
        self.resume.reverse = true;
        Ok(())
    }
}

impl Breakpoints for Stub<'_> {
    supports! {
        support_sw_breakpoint -> SwBreakpointOps<'_, Self>;
        support_hw_watchpoint -> HwWatchpointOps<'_, Self>;
    }
}

impl SwBreakpoint for Stub<'_> {
    fn add_sw_breakpoint(&mut self, address: u64, _: usize) -> TargetResult<bool, Self> {
        self.session.set_breakpoint(self.side, address, true);
        Ok(true)
    }

    fn remove_sw_breakpoint(&mut self, address: u64, _: usize) -> TargetResult<bool, Self> {
        self.session.set_breakpoint(self.side, address, false);
        Ok(true)
    }
}

impl HwWatchpoint for Stub<'_> {
    fn add_hw_watchpoint(&mut self, address: u64, len: u64, kind: WatchKind) -> Outcome<bool> {
        self.watch(address, len, kind, true)
    }

    fn remove_hw_watchpoint(&mut self, address: u64, len: u64, kind: WatchKind) -> Outcome<bool> {
        self.watch(address, len, kind, false)
    }
}

impl Stub<'_> {
    fn watch(&mut self, address: u64, len: u64, kind: WatchKind, present: bool) -> Outcome<bool> {
        let access = Access { reads: kind != WatchKind::Write, writes: kind != WatchKind::Read };
        self.session.set_watchpoint(self.side, address, len, access, present);
        Ok(true)
    }
}
