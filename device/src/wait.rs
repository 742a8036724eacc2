//! Waits for device work, and answers whether it is complete.
//!
//! Plugins build calls such as a stream's synchronization on this. A wait that succeeds is logged, since the race
//! checker must know what each thread has waited for. The recorder's own view of the device, `DeviceControl`, is
//! implemented here too.

use std::collections::HashSet;

use rewarp_api::DeviceMemory;
use rewarp_api::plugin::{Callback, Deferral, DeviceControl, Fatal, Host};
use rewarp_schema::device::{Action, Span, Work};
use rewarp_schema::{DeviceAddr, OperationId};

use crate::Device;
use crate::exchange::ARRIVAL;
use crate::journal::log;
use crate::lag::CATCH_UP;
use crate::overdue::WATCH;
use crate::run::Done;
use crate::values::LOOK;

impl Device {
    /// Whether an operation is known to be complete, without asking the device.
    pub fn is_complete(&self, id: OperationId) -> bool {
        !self.queue.is_pending(id) && !self.flight.holds(id)
    }

    /// The operations that a vendor's device has been given, and is not known to have finished.
    pub fn in_flight(&self) -> Vec<OperationId> {
        self.flight.all()
    }

    /// When a complete operation ran.
    pub fn times(&self, id: OperationId) -> Option<Span> {
        self.queue.times.get(&id).copied()
    }

    /// Now and then, forgets the times of all but the latest operations, and those that the program's events name.
    pub fn forget_old_times(&mut self, named: impl Iterator<Item = OperationId>) {
        const LATEST: usize = 4096;
        let times = &mut self.queue.times;
        if times.len() < 2 * self.queue.kept_times + 4 * LATEST {
            return;
        }
        let named: HashSet<_> = named.collect();
        let oldest = times.keys().max().map_or(0, |newest| newest.0.saturating_sub(LATEST as u64));
        times.retain(|id, _| id.0 >= oldest || named.contains(id));
        self.queue.kept_times = times.len().max(named.len());
    }

    /// Waits for `operations`, unless the program must go on for them to end. Returns whether they are complete.
    /// If so, the trace notes that this thread knows it.
    pub fn await_all(&mut self, host: &mut dyn Host, operations: &[OperationId]) -> Result<bool, Fatal> {
        self.demand(host, operations)?;
        self.block_on(host, operations)?;
        self.conclude_wait(host, operations)
    }

    /// Like [`Device::await_all`], but it does not wait for a vendor's device.
    pub fn query_all(&mut self, host: &mut dyn Host, operations: &[OperationId]) -> Result<bool, Fatal> {
        self.demand(host, operations)?;
        if !self.flight.among(operations).is_empty() {
            self.poll(host)?;
        }
        self.conclude_wait(host, operations)
    }

    /// Runs whatever has become ready, and returns whether `operations` are complete. If so, it brings their results to
    /// the program and to other processes, and logs the wait.
    fn conclude_wait(&mut self, host: &mut dyn Host, operations: &[OperationId]) -> Result<bool, Fatal> {
        self.look_at_values(host)?;
        self.take_arrivals(host)?;
        self.pump(host)?;
        let is_complete = operations.iter().all(|&id| self.is_complete(id));
        if is_complete && !operations.is_empty() {
            self.lag.end_burst();
            self.catch_up_if_stale(host)?;
            self.look_at_shares(host)?;
            log(host, Action::Awaited(operations.to_vec()))?;
        }
        Ok(is_complete)
    }
}

impl DeviceControl for Device {
    fn memory(&self) -> &DeviceMemory {
        self.memory_for_debugger()
    }

    fn poke(&mut self, at: DeviceAddr, bytes: &[u8]) -> bool {
        let is_device_only = self.layout.allocation_at(at).is_some_and(|it| !it.is_mirrored());
        is_device_only
            && (self.is_software() || self.layout.write(at, bytes).is_ok())
            && self.backend.write(at, bytes).is_ok()
    }

    /// Work in flight counts as complete, so that the blocked call is made again and waits for it. That does not hold
    /// while any work is overdue, since the callback thread then watches the device.
    fn is_complete(&self, id: OperationId) -> bool {
        let is_watched = self.flight.holds(id) && self.flight.is_overdue();
        !self.queue.is_pending(id) && !is_watched
    }

    fn resume(&mut self, host: &mut dyn Host) -> Result<(), Fatal> {
        self.pump(host)
    }

    fn deferral(&self) -> Option<Deferral> {
        self.terms_of_deferral()
    }

    fn end_of_deferred(&mut self) {
        self.backend.flush();
    }

    fn bytes_in_use(&self) -> u64 {
        self.in_use
    }

    fn come_to_rest(&mut self, host: &mut dyn Host) -> Result<bool, Fatal> {
        match self.rest(host) {
            Ok(is_at_rest) => Ok(is_at_rest),
            Err(error) => self.survive(host, Err(error)).map(|()| false),
        }
    }

    fn store_all(&mut self, host: &mut dyn Host) -> Result<(), Fatal> {
        self.restate(host).map_err(|error| Fatal(format!("cannot take a keyframe: {error}")))
    }

    fn finish(&mut self, host: &mut dyn Host) -> Result<(), Fatal> {
        self.demand_all(host)
    }

    fn give_up(&mut self, host: &mut dyn Host) -> Result<(), Fatal> {
        self.log_unrun(host)
    }

    fn has_callbacks(&self) -> bool {
        !self.queue.callbacks.is_empty() || self.queue.exchanges.is_waiting() || self.lag.is_behind()
    }

    fn take_callback(&mut self) -> Option<(OperationId, Callback)> {
        self.arrival_callback().or_else(|| self.queue.callbacks.pop_front()).or_else(|| self.lag.callback())
    }

    fn callback_returned(&mut self, host: &mut dyn Host, id: OperationId) -> Result<(), Fatal> {
        if id == WATCH {
            self.watch(host)?;
        } else if id == ARRIVAL {
            self.take_arrivals(host)?;
        } else if id == CATCH_UP {
            self.stop_lagging(host)?;
        } else if id == LOOK {
            self.watch_values(host)?;
        } else if self.queue.postponed.contains_key(&id) {
            self.try_again(host, id)?;
        } else {
            self.complete(host, id, Span::now(), Done::new(Work::Callback, None))?;
        }
        self.pump(host)
    }
}
