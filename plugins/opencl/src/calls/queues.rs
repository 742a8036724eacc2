//! Command queues, and the order of commands.
//!
//! The device knows only operations that come after other operations. This file works that order out from the queue's
//! kind, its barriers and each command's wait list. Every `clEnqueue...` call ends here.

use std::collections::{BTreeMap, BTreeSet};

use rewarp_api::plugin::{Argument, BadPointer, Call, Callback, Out};
use rewarp_device::Job;
use rewarp_schema::device::Span;
use rewarp_schema::{OperationId, StreamId};

use super::platform::DEVICE;
use super::{Event, Query};
use crate::constants::*;
use crate::state::{Cx, Result, Stop, ensure};

/// For work that belongs to no queue.
pub const NO_QUEUE: StreamId = StreamId(0);

/// The four `CL_QUEUE_` bits: out of order, profiling, on the device, and the default on the device.
const KNOWN_PROPERTIES: u64 = 0xf;

pub struct Queue {
    stream: StreamId,
    pub properties: u64,
    property_list: Vec<u8>,
    /// What every later command comes after.
    barrier: Option<OperationId>,
    /// The commands that no later command of this queue depends on yet.
    open: BTreeSet<OperationId>,
}

impl Queue {
    /// What a command with this wait list comes after. A marker or barrier without one waits for all.
    fn dependencies(&mut self, command: u32, waited: &[OperationId]) -> Vec<OperationId> {
        let mut after = waited.to_vec();
        after.extend(self.barrier);
        if waited.is_empty() && matches!(command, CL_COMMAND_MARKER | CL_COMMAND_BARRIER) {
            after.extend(&self.open);
        }
        for operation in &after {
            self.open.remove(operation);
        }
        after
    }

    fn add(&mut self, command: u32, operation: OperationId) {
        self.open.insert(operation);
        let is_in_order = self.properties & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE == 0;
        if is_in_order || command == CL_COMMAND_BARRIER {
            self.barrier = Some(operation);
        }
    }
}

/// The wait lists of commands, kept so that a user event which fails can end the commands that depend on it.
#[derive(Default)]
pub struct Order {
    waiting: BTreeMap<OperationId, Vec<OperationId>>,
    pub failed: BTreeSet<OperationId>,
}

/// The last three parameters of a `clEnqueue...` function.
#[derive(Clone, Copy)]
pub struct Events {
    pub count: u32,
    pub list: u64,
    pub out: Out<u64>,
}

impl Argument for Events {
    fn take(call: &mut Call<'_>) -> Result<Self, BadPointer> {
        Ok(Self { count: call.argument()?, list: call.argument()?, out: call.argument()? })
    }
}

calls! { c;
    Handle clCreateCommandQueue(context: u64, device: u64, properties: u64) => c.create_queue(context, device, properties, Vec::new());
    Handle clCreateCommandQueueWithProperties(context: u64, device: u64, list: u64) => {
        let (pairs, bytes) = c.properties(list)?;
        ensure(pairs.iter().all(|pair| pair[0] == u64::from(CL_QUEUE_PROPERTIES)), CL_INVALID_VALUE)?;
        c.create_queue(context, device, pairs.last().map_or(0, |pair| pair[1]), bytes)
    };
    Status clRetainCommandQueue(queue: u64) => c.state.queues.retain(queue);
    Status clReleaseCommandQueue(queue: u64) => c.state.queues.release(queue).map(drop);
    #[Query] Status clGetCommandQueueInfo(queue: u64, query: Query) => {
        let queue = c.state.queues.object(queue)?;
        let answer = info! { query.name;
            CL_QUEUE_CONTEXT => queue.context,
            CL_QUEUE_DEVICE => DEVICE,
            CL_QUEUE_REFERENCE_COUNT => queue.references,
            CL_QUEUE_PROPERTIES => queue.value.properties,
            CL_QUEUE_PROPERTIES_ARRAY => queue.value.property_list.clone(),
            CL_QUEUE_DEVICE_DEFAULT => 0u64,
        };
        c.answer(&query, answer)
    };
    Status clFlush(queue: u64) => {
        c.state.queues.get(queue)?;
        c.permit_same(&[], 0)
    };
    Status clFinish(queue: u64) => {
        let open = c.state.queues.get(queue)?.open.iter().copied().collect();
        match c.finish_after(open, 0) {
            // A command that a user event ended counts as finished.
            Err(Stop::Error(CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST)) => Ok(0),
            result => result,
        }
    };
    Status clEnqueueMarkerWithWaitList(queue: u64, events: Events) => c.enqueue(queue, CL_COMMAND_MARKER, Job::Marker, events).map(drop);
    Status clEnqueueBarrierWithWaitList(queue: u64, events: Events) => c.enqueue(queue, CL_COMMAND_BARRIER, Job::Marker, events).map(drop);
    Status clEnqueueMarker(queue: u64, out: Out<u64>) => {
        ensure(!out.is_null(), CL_INVALID_VALUE)?;
        c.enqueue(queue, CL_COMMAND_MARKER, Job::Marker, Events { count: 0, list: 0, out }).map(drop)
    };
    Status clEnqueueBarrier(queue: u64) =>
        c.enqueue(queue, CL_COMMAND_BARRIER, Job::Marker, Events { count: 0, list: 0, out: Out::at(0) }).map(drop);
    Status clEnqueueWaitForEvents(queue: u64, count: u32, list: u64) =>
        c.enqueue(queue, CL_COMMAND_BARRIER, Job::Marker, Events { count, list, out: Out::at(0) }).map(drop);
    Status clEnqueueMigrateMemObjects(queue: u64, count: u32, list: u64, flags: u64, events: Events) => {
        ensure(count > 0 && flags & !(CL_MIGRATE_MEM_OBJECT_HOST | CL_MIGRATE_MEM_OBJECT_CONTENT_UNDEFINED) == 0, CL_INVALID_VALUE)?;
        c.call.array(list, count.into())?.into_iter().try_for_each(|memory| c.memory_for(queue, memory).map(drop))?;
        c.enqueue(queue, CL_COMMAND_MIGRATE_MEM_OBJECTS, Job::Marker, events).map(drop)
    };
}

impl Cx<'_, '_> {
    fn create_queue(
        &mut self,
        context: u64,
        device: u64,
        properties: u64,
        property_list: Vec<u8>,
    ) -> Result<u64> {
        self.state.contexts.get(context)?;
        ensure(device == DEVICE, CL_INVALID_DEVICE)?;
        ensure(properties & !KNOWN_PROPERTIES == 0, CL_INVALID_VALUE)?;
        ensure(
            properties & !self.state.description.number(CL_DEVICE_QUEUE_ON_HOST_PROPERTIES) == 0,
            CL_INVALID_QUEUE_PROPERTIES,
        )?;
        let stream = StreamId(self.state.queues.all.len() as u64 + 1);
        Ok(self
            .state
            .queues
            .add(context, Queue { stream, properties, property_list, barrier: None, open: BTreeSet::new() }))
    }

    pub fn enqueue(
        &mut self,
        handle: u64,
        command: u32,
        mut job: Job,
        events: Events,
    ) -> Result<OperationId> {
        let context = self.state.queues.object(handle)?.context;
        let waited = self.wait_list(context, events)?;
        let has_failed = waited.iter().any(|operation| self.state.order.failed.contains(operation));
        if has_failed {
            job = Job::Marker;
        }
        let held = self.state.events.all.values().filter(|event| event.references > 0);
        self.state.device.forget_old_times(held.map(|event| event.value.operation));
        let module = if let Job::Kernel(launch) = &job { Some(launch.module) } else { None };
        let queued = Span::now();
        let queue = self.state.queues.get(handle)?;
        let after = queue.dependencies(command, &waited);
        let operation = self.state.device.submit(self.call.host, queue.stream, after, job)?;
        queue.add(command, operation);
        if let Some(module) = module {
            self.state.note_launch(operation, module);
        }
        if has_failed {
            self.state.order.failed.insert(operation);
        } else if !waited.is_empty() && !self.state.device.is_complete(operation) {
            let waiting = &mut self.state.order.waiting;
            while let Some(oldest) = waiting.first_entry()
                && self.state.device.is_complete(*oldest.key())
            {
                oldest.remove();
            }
            waiting.insert(operation, waited);
        }
        if !events.out.is_null() {
            let event = Event { operation, queue: handle, command, queued, user_status: None };
            self.call.put(events.out, self.state.events.add(context, event))?;
        }
        Ok(operation)
    }

    fn wait_list(&mut self, context: u64, events: Events) -> Result<Vec<OperationId>> {
        ensure((events.count == 0) == (events.list == 0), CL_INVALID_EVENT_WAIT_LIST)?;
        let handles =
            self.call.array(events.list, events.count.into()).map_err(|_| CL_INVALID_EVENT_WAIT_LIST)?;
        let mut operations = Vec::new();
        for handle in handles {
            let event = self.state.events.object(handle).map_err(|_| CL_INVALID_EVENT_WAIT_LIST)?;
            ensure(event.context == context, CL_INVALID_CONTEXT)?;
            operations.push(event.value.operation);
        }
        Ok(operations)
    }

    /// Enqueues, waits if the call is a blocking one, and returns `value`.
    pub fn command(
        &mut self,
        queue: u64,
        command: u32,
        job: Job,
        events: Events,
        blocking: u32,
        value: u64,
    ) -> Result<u64> {
        let operation = self.enqueue(queue, command, job, events)?;
        if blocking == 0 { Ok(value) } else { self.finish_after(vec![operation], value) }
    }

    /// Ends a call that has done its work, once `operations` are complete.
    pub fn finish_after(&mut self, operations: Vec<OperationId>, value: u64) -> Result<u64> {
        if !self.state.device.await_all(self.call.host, &operations)? {
            return Err(Stop::Finish(operations, value));
        }
        self.state.device.flush_output(self.call.host)?;
        ensure(self.state.device.fault().is_none(), CL_OUT_OF_RESOURCES)?;
        ensure(
            !operations.iter().any(|it| self.state.order.failed.contains(it)),
            CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST,
        )?;
        Ok(value)
    }

    /// Ends every command whose wait list leads to `gate`.
    pub fn fail_dependents(&mut self, gate: OperationId) {
        let Order { waiting, failed } = &mut self.state.order;
        failed.insert(gate);
        for (operation, _) in waiting
            .extract_if(.., |_, waited| waited.iter().any(|it| failed.contains(it)))
            .collect::<Vec<_>>()
        {
            self.state.device.cancel(operation);
            self.fail_dependents(operation);
        }
    }

    /// Runs `jobs` and then `destructors` once all commands so far are done, since any may use the object.
    pub fn destroy(&mut self, jobs: Vec<Job>, destructors: Vec<Callback>) -> Result<u64> {
        let mut after: Vec<_> =
            self.state.queues.all.values().flat_map(|queue| queue.value.open.iter().copied()).collect();
        let waits = !destructors.is_empty()
            && after.iter().all(|&operation| self.state.device.is_complete(operation));
        for job in jobs.into_iter().chain(destructors.into_iter().rev().map(Job::Callback)) {
            after = vec![self.state.device.submit(self.call.host, NO_QUEUE, after, job)?];
        }
        if waits { self.finish_after(after, 0) } else { Ok(0) }
    }
}
