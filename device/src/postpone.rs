//! Postpones a kernel that waits for the host or for another stream.
//!
//! A launch runs from start to end with nothing beside it, so one that waits for a flag would never end. Such a
//! try is thrown away. The program and the other streams go on, and the runtime's callback thread comes back for
//! another try, with twice the patience. The trace holds only the try that ends.
//!
//! Nobody sees what a discarded try wrote. So a kernel that signals, and then waits for the answer, is refused.

use std::time::{Duration, Instant};

use rewarp_api::plugin::{Callback, DeviceControl, Fatal, Host, KernelJob};
use rewarp_api::{DeviceMemory, PAGE_SIZE};
use rewarp_schema::OperationId;

use crate::cpu::Ran;
use crate::job::Job;
use crate::queue::Postponed;
use crate::run::Turn;
use crate::{Device, polling};

/// A kernel that may have signalled is refused once it has waited this long.
const LONGEST_WAIT: Duration = Duration::from_secs(10);
/// How long the callback thread rests between looks at the clock.
const REST: Duration = Duration::from_millis(1);
/// Between tries, the program runs for as long as the last try took. While a thread waits for the device, that time is
/// divided by this.
const SHARE_WHILE_BLOCKED: u32 = 8;

impl Device {
    /// Lets kernels be postponed. The callback thread calls the plugin's `idle_function`, which must do nothing.
    pub fn allow_postponing(&mut self, idle_function: &'static str) {
        self.idle_function = Some(idle_function);
    }

    /// Notes that a thread's call cannot return before `operations` are complete.
    pub fn note_blocked(&mut self, operations: &[OperationId]) {
        self.queue.blocking = operations.to_vec();
    }

    /// Whether the latest call that had to wait is still waiting.
    pub(super) fn is_blocked(&self) -> bool {
        self.queue.blocking.iter().any(|&it| !self.is_complete(it))
    }

    /// The message that refuses a waiting launch, if it has waited too long and a partner may be waiting for its
    /// writes.
    pub(super) fn refusal(
        &self,
        job: &KernelJob,
        ran: &Ran,
        before: &DeviceMemory,
        waited: Duration,
    ) -> Option<String> {
        if waited < LONGEST_WAIT {
            return None;
        }
        let written: Vec<_> = polling::changed_pages(&ran.memory, before).collect();
        let partner = if written.iter().any(|&page| self.mirror.overlaps(page.0..page.0 + PAGE_SIZE as u64)) {
            "the host"
        } else if written.iter().any(|&page| self.shares.holds(page)) {
            "another process"
        } else if !written.is_empty() && !self.queue.postponed.is_empty() {
            "another kernel"
        } else {
            return None;
        };
        Some(format!(
            "cannot run the kernel {}: it still waits for memory to change, and {partner} may be waiting for it in \
             turn. Signals in both directions are not supported, since a kernel's writes show only when it ends; \
             split the kernel where it waits",
            job.name
        ))
    }

    pub(super) fn postpone(
        &mut self,
        host: &mut dyn Host,
        turn: &Turn,
        job: KernelJob,
        took: Duration,
    ) -> Result<(), Fatal> {
        let id = turn.id;
        tracing::info!("the kernel {} waits for memory to change, and is postponed", job.name);
        self.queue.put_back(id, Job::Kernel(job));
        self.queue
            .postponed
            .insert(id, Postponed { ended: Instant::now(), took, was_first: turn.waited.is_zero() });
        // Whatever `--chaos` holds back may be what it waits for.
        self.queue.want_all();
        self.come_back(host, id)
    }

    /// A call that does nothing. When the callback thread returns from it, the device gets a turn.
    pub(super) fn idle_callback(&self, host: &mut dyn Host) -> Result<Callback, Fatal> {
        let function = host.function(self.idle_function.unwrap_or_default())?;
        let function = function.ok_or_else(|| Fatal("the runtime has no function to idle in".into()))?;
        Ok(Callback { function, arguments: [0; 4] })
    }

    /// Asks for a turn of the callback thread, which ends in `callback_returned` with `id`.
    pub(super) fn come_back(&mut self, host: &mut dyn Host, id: OperationId) -> Result<(), Fatal> {
        let callback = self.idle_callback(host)?;
        self.queue.callbacks.push_back((id, callback));
        Ok(())
    }

    /// Makes a postponed kernel ready, once the program has had its share of time.
    pub(super) fn try_again(&mut self, host: &mut dyn Host, id: OperationId) -> Result<(), Fatal> {
        let Some(&Postponed { ended, took, was_first }) = self.queue.postponed.get(&id) else {
            return Ok(());
        };
        let is_blocked = self.is_blocked();
        // One of the two threads is the callback thread.
        let is_last_try =
            is_blocked && !self.has_callbacks() && self.shares.is_empty() && thread_count(host) <= 2;
        let share = if is_blocked { took / SHARE_WHILE_BLOCKED } else { took };
        if !is_last_try && ended.elapsed() < share {
            std::thread::sleep(REST);
            return self.come_back(host, id);
        }
        self.queue.postponed.remove(&id);
        // One try can look idle by chance, so the warning waits for a second and longer one.
        if is_last_try
            && !was_first
            && let Some(job) = self.queue.kernel_of(id)
        {
            host.warn(&format!(
                "the kernel {} seems to wait for memory that nothing is left to change; Ctrl-C shows where",
                job.name
            ));
            job.patience = None;
        }
        self.queue.ready.insert(id);
        Ok(())
    }
}

pub(super) fn thread_count(host: &dyn Host) -> usize {
    std::fs::read_dir(format!("/proc/{}/task", host.tid())).map_or(usize::MAX, Iterator::count)
}
