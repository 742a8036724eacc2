//! Takes back the answers that came only because a job was falling apart.
//!
//! When one rank of a deadlock is killed, the call that waits for it fails. That rank's next call may then answer a
//! third rank, and so on round the ring. Those ranks still waited in vain, and the finding must name them.

use super::{CallIndex, Job};

impl Job {
    /// Whether `call` was answered by a rank whose own wait in that communicator had failed.
    fn is_released_by_aftermath(&self, call: CallIndex) -> bool {
        let collective = &self.calls[call].collective;
        self.meeting_of(collective).iter().any(|&other| {
            let other = &self.calls[other];
            let stuck = self.processes[other.process].stuck_in.map(|it| &self.calls[it].collective);
            other.is_aftermath && stuck.is_some_and(|it| it.communicator == collective.communicator)
        })
    }

    /// Marks the calls that had waited for long and were then released, and what their processes did afterwards as aftermath.
    pub(super) fn find_released(&mut self) {
        let is_candidate = |job: &Job, call: CallIndex| {
            let call = &job.calls[call];
            call.is_overdue && !call.is_aftermath && !call.is_stuck()
        };
        if !self.processes.iter().any(|process| process.has_failed) {
            return;
        }
        let overdue: Vec<_> = (0..self.calls.len()).filter(|&call| is_candidate(self, call)).collect();
        while let Some(&released) =
            overdue.iter().find(|&&call| is_candidate(self, call) && self.is_released_by_aftermath(call))
        {
            let call = &mut self.calls[released];
            call.is_released = true;
            let process = call.process;
            let arrived = call.arrived;
            self.processes[process].stuck_in.get_or_insert(released);
            for later in self.calls[released + 1..].iter_mut().filter(|it| it.process == process) {
                later.is_aftermath |= later.began >= arrived;
            }
        }
    }
}
