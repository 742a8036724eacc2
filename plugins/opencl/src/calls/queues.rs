//! Command queues, and the order of commands.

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

pub struct Queue {
    stream: StreamId,
    pub properties: u64,
    property_list: Vec<u8>,
    /// What every later command comes after.
    barrier: Option<OperationId>,
    /// The commands that no later one of this queue is known to come after.
    open: BTreeSet<OperationId>,
}

/// What a failed user event needs to end the commands that depend on it.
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
    Status clRetainCommandQueue(queue: u64) => c.s.queues.retain(queue);
    Status clReleaseCommandQueue(queue: u64) => c.s.queues.release(queue).map(drop);
    #[Query] Status clGetCommandQueueInfo(queue: u64, query: Query) => {
        let queue = c.s.queues.object(queue)?;
        let answer = info! { query.name;
            CL_QUEUE_CONTEXT => queue.context,
            CL_QUEUE_DEVICE => DEVICE,
            CL_QUEUE_REFERENCE_COUNT => queue.references,
            CL_QUEUE_PROPERTIES => queue.it.properties,
            CL_QUEUE_PROPERTIES_ARRAY => queue.it.property_list.clone(),
            CL_QUEUE_DEVICE_DEFAULT => 0u64,
        };
        c.answer(&query, answer)
    };
    Status clFlush(queue: u64) => c.s.queues.get(queue).map(drop);
    Status clFinish(queue: u64) => {
        let open = c.s.queues.get(queue)?.open.iter().copied().collect();
        // A command that a user event ended counts as finished.
        c.finish_after(open, 0).or_else(|stop| if matches!(stop, Stop::Error(CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST)) { Ok(0) } else { Err(stop) })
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
        self.s.contexts.get(context)?;
        ensure(device == DEVICE, CL_INVALID_DEVICE)?;
        ensure(properties < 16, CL_INVALID_VALUE)?;
        ensure(
            properties & !self.s.description.number(CL_DEVICE_QUEUE_ON_HOST_PROPERTIES) == 0,
            CL_INVALID_QUEUE_PROPERTIES,
        )?;
        let stream = StreamId(self.s.queues.all.len() as u64 + 1);
        Ok(self
            .s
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
        let context = self.s.queues.object(handle)?.context;
        ensure((events.count == 0) == (events.list == 0), CL_INVALID_EVENT_WAIT_LIST)?;
        let mut after = Vec::new();
        for event in
            self.call.array(events.list, events.count.into()).map_err(|_| CL_INVALID_EVENT_WAIT_LIST)?
        {
            let event = self.s.events.object(event).map_err(|_| CL_INVALID_EVENT_WAIT_LIST)?;
            ensure(event.context == context, CL_INVALID_CONTEXT)?;
            after.push(event.it.operation);
        }
        if after.iter().any(|operation| self.s.order.failed.contains(operation)) {
            job = Job::Marker;
        }
        let waited = after.clone();
        let queued = Span::now();
        let queue = self.s.queues.get(handle)?;
        let in_order = queue.properties & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE == 0;
        let joins = events.count == 0 && matches!(command, CL_COMMAND_MARKER | CL_COMMAND_BARRIER);
        after.extend(queue.barrier.iter().chain(queue.open.iter().filter(|_| joins)));
        after.iter().for_each(|operation| _ = queue.open.remove(operation));
        let operation = self.s.device.submit(self.call.host, queue.stream, after, job)?;
        queue.open.insert(operation);
        if in_order || command == CL_COMMAND_BARRIER {
            queue.barrier = Some(operation);
        }
        if waited.iter().any(|operation| self.s.order.failed.contains(operation)) {
            self.s.order.failed.insert(operation);
        } else if !waited.is_empty() && !self.s.device.is_complete(operation) {
            self.s.order.waiting.insert(operation, waited);
        }
        if !events.out.is_null() {
            let event = self
                .s
                .events
                .add(context, Event { operation, queue: handle, command, queued, user_status: None });
            self.call.put(events.out, event)?;
        }
        Ok(operation)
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
        if !self.s.device.await_all(self.call.host, &operations)? {
            return Err(Stop::Finish(operations, value));
        }
        self.s.device.flush_output(self.call.host)?;
        ensure(self.s.device.fault().is_none(), CL_OUT_OF_RESOURCES)?;
        ensure(
            !operations.iter().any(|it| self.s.order.failed.contains(it)),
            CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST,
        )?;
        Ok(value)
    }

    /// Ends every command whose wait list leads to `gate`.
    pub fn fail_dependents(&mut self, gate: OperationId) {
        let Order { waiting, failed } = &mut self.s.order;
        failed.insert(gate);
        for (operation, _) in waiting
            .extract_if(.., |_, waited| waited.iter().any(|it| failed.contains(it)))
            .collect::<Vec<_>>()
        {
            self.s.device.cancel(operation);
            self.fail_dependents(operation);
        }
    }

    /// Runs `jobs` and then `destructors` once all commands so far are done, since any may use the object.
    pub fn destroy(&mut self, jobs: Vec<Job>, destructors: Vec<Callback>) -> Result<u64> {
        let mut after: Vec<_> =
            self.s.queues.all.values().flat_map(|queue| queue.it.open.iter().copied()).collect();
        let waits =
            !destructors.is_empty() && after.iter().all(|&operation| self.s.device.is_complete(operation));
        for job in jobs.into_iter().chain(destructors.into_iter().rev().map(Job::Callback)) {
            after = vec![self.s.device.submit(self.call.host, NO_QUEUE, after, job)?];
        }
        if waits { self.finish_after(after, 0) } else { Ok(0) }
    }
}
