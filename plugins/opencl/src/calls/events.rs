//! OpenCL's events: their status, their callbacks and their times.
//!
//! An event stands for one operation of the device. A user event is a gate, which stays incomplete until the program
//! sets it.

use rewarp_device::Job;
use rewarp_schema::OperationId;
use rewarp_schema::device::Span;

use super::Query;
use super::platform::callback;
use super::queues::NO_QUEUE;
use crate::constants::*;
use crate::state::{Cx, Result, ensure};

#[derive(Clone, Copy)]
pub struct Event {
    pub operation: OperationId,
    /// 0 for a user event.
    pub queue: u64,
    pub command: u32,
    pub queued: u64,
    pub user_status: Option<i32>,
}

calls! { c;
    Handle clCreateUserEvent(context: u64) => {
        c.state.contexts.get(context)?;
        let operation = c.state.device.submit(c.call.host, NO_QUEUE, Vec::new(), Job::Gate)?;
        c.state.events.add(context, Event { operation, queue: 0, command: CL_COMMAND_USER, queued: Span::now(), user_status: None })
    };
    Status clSetUserEventStatus(event: u64, status: i32) => {
        let event = c.state.events.get(event)?;
        ensure(event.queue == 0, CL_INVALID_EVENT)?;
        ensure(status <= 0, CL_INVALID_VALUE)?;
        ensure(event.user_status.is_none(), CL_INVALID_OPERATION)?;
        event.user_status = Some(status);
        let gate = event.operation;
        if status < 0 {
            c.fail_dependents(gate);
        }
        c.state.device.open_gate(c.call.host, gate)?
    };
    Status clRetainEvent(event: u64) => c.state.events.retain(event);
    Status clReleaseEvent(event: u64) => {
        // An event that has had a callback stays, since the callback is given its handle. For an event, `destructors`
        // only lists those callbacks.
        if c.state.events.release(event)? && c.state.events.object(event)?.destructors.is_empty() {
            c.state.events.all.remove(&event);
        }
    };
    Status clWaitForEvents(count: u32, list: u64) => {
        ensure(count > 0 && list != 0, CL_INVALID_VALUE)?;
        let events = c.call.array(list, count.into())?.into_iter();
        let operations = events.map(|event| c.state.events.get(event).map(|it| it.operation)).collect::<Result<_>>()?;
        c.finish_after(operations, 0)
    };
    Status clSetEventCallback(handle: u64, status: u32, function: u64, data: u64) => {
        let event = c.state.events.object(handle)?;
        ensure(status <= CL_SUBMITTED, CL_INVALID_VALUE)?;
        let callback = callback(function, [handle, status.into(), data, 0])?;
        event.destructors.push(callback);
        let operation = c.state.device.submit(c.call.host, NO_QUEUE, vec![event.value.operation], Job::Callback(callback))?;
        c.state.device.demand(c.call.host, &[operation])?
    };
    #[Query] Status clGetEventInfo(handle: u64, query: Query) => {
        let event = c.state.events.object(handle)?;
        let answer = info! { query.name;
            CL_EVENT_COMMAND_QUEUE => event.value.queue,
            CL_EVENT_CONTEXT => event.context,
            CL_EVENT_COMMAND_TYPE => event.value.command,
            CL_EVENT_REFERENCE_COUNT => event.references,
            CL_EVENT_COMMAND_EXECUTION_STATUS => c.status(handle)?,
        };
        c.answer(&query, answer)
    };
    #[Query] Status clGetEventProfilingInfo(event: u64, query: Query) => {
        let event = *c.state.events.get(event)?;
        let profiles = c.state.queues.get(event.queue).is_ok_and(|queue| queue.properties & CL_QUEUE_PROFILING_ENABLE != 0);
        ensure(profiles, CL_PROFILING_INFO_NOT_AVAILABLE)?;
        let time = c.state.device.times(event.operation).ok_or(CL_PROFILING_INFO_NOT_AVAILABLE)?;
        c.answer(&query, info! { query.name;
            CL_PROFILING_COMMAND_QUEUED | CL_PROFILING_COMMAND_SUBMIT => event.queued.min(time.began),
            CL_PROFILING_COMMAND_START => time.began,
            CL_PROFILING_COMMAND_END | CL_PROFILING_COMMAND_COMPLETE => time.ended(),
        })
    };
}

impl Cx<'_, '_> {
    fn status(&mut self, handle: u64) -> Result<i32> {
        let event = *self.state.events.get(handle)?;
        let complete = self.state.device.query_all(self.call.host, &[event.operation])?;
        Ok(if event.queue == 0 {
            event.user_status.unwrap_or(CL_SUBMITTED as i32)
        } else if !complete {
            CL_QUEUED as i32
        } else if self.state.order.failed.contains(&event.operation) {
            CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST
        } else if self.state.device.fault().is_some() {
            CL_OUT_OF_RESOURCES
        } else {
            CL_COMPLETE as i32
        })
    }
}
