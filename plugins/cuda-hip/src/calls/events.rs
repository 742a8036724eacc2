//! Events: marks in a stream that others wait for, and that tell the time.

use rewarp_api::plugin::Out;
use rewarp_device::Job;
use rewarp_schema::OperationId;

use super::capture::Capture;
use super::graph::Action;
use crate::context::Cx;
use crate::error::{Code, Result, ensure, ensure_same_device};

const BLOCKING_SYNC: u32 = 1;
pub const DISABLE_TIMING: u32 = 2;
pub const INTERPROCESS: u32 = 4;
/// The flag that makes a record or a wait in a capturing stream a node of its own.
const EXTERNAL: u32 = 1;

#[derive(Clone, Default)]
pub struct Event {
    pub device: usize,
    pub flags: u32,
    pub recorded: Option<OperationId>,
    /// The place in a capture at which it was last recorded.
    pub captured: Option<Capture>,
    /// How often it has been recorded or waited for.
    pub uses: u32,
}

impl Event {
    pub fn may_have_permit(&self) -> bool {
        self.uses > 2
    }
}

calls! { c;
    Context cudaEventCreate(out: Out<u64>) => c.create_event(out, 0);
    Context cudaEventCreateWithFlags | cuEventCreate(out: Out<u64>, flags: u32) => c.create_event(out, flags);
    Context cudaEventDestroy | cuEventDestroy(event: u64) => {
        if c.state.events.remove(&event).ok_or(Code::InvalidResourceHandle)?.may_have_permit() {
            c.withdraw_permits();
        }
    };
    Context cudaEventRecord | cuEventRecord(event: u64, stream: u64) => c.record(event, stream, 0);
    Context cudaEventRecordWithFlags | cuEventRecordWithFlags(event: u64, stream: u64, flags: u32) =>
        c.record(event, stream, flags);
    Context cudaStreamWaitEvent | cuStreamWaitEvent(stream: u64, event: u64, flags: u32) => {
        c.wait_event(stream, event, flags)?;
        c.permit_for_event(event)
    };
    Context cudaEventSynchronize | cuEventSynchronize(event: u64) => {
        let work = c.event_work(event)?;
        c.finish_after(work)
    };
    #[Query] Context cudaEventQuery | cuEventQuery(event: u64) => {
        let work = c.event_work(event)?;
        ensure(c.poll(&work)?, Code::NotReady)
    };
    Context cudaEventElapsedTime | cuEventElapsedTime(out: Out<f32>, start: u64, end: u64) => {
        ensure_same_device(c.event(start)?.device, c.event(end)?.device)?;
        let nanoseconds = c.time(end)? as i64 - c.time(start)? as i64;
        c.put(out, nanoseconds as f32 / 1e6)
    };
}

impl Cx<'_, '_> {
    pub fn create_event(&mut self, out: Out<u64>, flags: u32) -> Result {
        ensure(flags & !(BLOCKING_SYNC | DISABLE_TIMING | INTERPROCESS) == 0, Code::InvalidValue)?;
        ensure(flags & INTERPROCESS == 0 || flags & DISABLE_TIMING != 0, Code::InvalidValue)?;
        let handle = self.state.handle();
        self.put(out, handle)?;
        self.state.events.insert(handle, Event { device: self.ordinal(), flags, ..Event::default() });
        Ok(())
    }

    pub fn event(&mut self, handle: u64) -> Result<&mut Event> {
        Ok(self.state.events.get_mut(&handle).ok_or(Code::InvalidResourceHandle)?)
    }

    /// What a wait for the event waits for.
    fn event_work(&mut self, handle: u64) -> Result<Vec<OperationId>> {
        let event = self.event(handle)?.clone();
        if let Some(capture) = event.captured {
            return self.invalidate(&capture, Code::CapturedEvent);
        }
        self.forbid_unsafe_call()?;
        Ok(Vec::from_iter(event.recorded))
    }

    fn time(&mut self, handle: u64) -> Result<u64> {
        let event = self.event(handle)?;
        ensure(event.flags & DISABLE_TIMING == 0, Code::InvalidResourceHandle)?;
        let operation = event.recorded.ok_or(Code::InvalidResourceHandle)?;
        Ok(self.device()?.0.times(operation).ok_or(Code::NotReady)?.ended())
    }

    fn record(&mut self, event: u64, stream: u64, flags: u32) -> Result {
        let awaited = self.begin_recording(event, stream, flags)?;
        match awaited {
            Some(operation) => self.finish_after(vec![operation]),
            None => self.permit_for_event(event),
        }
    }

    /// Returns what the call must wait for at its end, since other processes take it to be complete: see `ipc.rs`.
    pub fn begin_recording(&mut self, event: u64, stream: u64, flags: u32) -> Result<Option<OperationId>> {
        ensure(flags <= EXTERNAL, Code::InvalidValue)?;
        ensure_same_device(self.event(event)?.device, self.stream_device(stream)?)?;
        let stream = self.stream(stream)?;
        match self.state.streams.get(stream)?.capture.clone() {
            Some(_) if flags == EXTERNAL => self.capture(stream, Action::Record(event))?,
            Some(capture) => self.event(event)?.captured = Some(capture),
            None => {
                let operation = self.submit(stream, Job::Marker, Vec::new())?;
                self.note_recorded(event, operation)?;
                return Ok((self.event(event)?.flags & INTERPROCESS != 0).then_some(operation));
            }
        }
        Ok(None)
    }

    pub fn note_recorded(&mut self, event: u64, operation: OperationId) -> Result {
        let event = self.event(event)?;
        event.recorded = Some(operation);
        event.captured = None;
        Ok(())
    }

    /// Has a stream wait for an event, which may be another device's.
    fn wait_event(&mut self, stream: u64, handle: u64, flags: u32) -> Result {
        ensure(flags <= EXTERNAL, Code::InvalidValue)?;
        let stream = self.stream(stream)?;
        let event = self.event(handle)?.clone();
        if flags == EXTERNAL && self.is_capturing(stream) {
            return self.capture(stream, Action::Wait(handle));
        }
        if let Some(capture) = event.captured {
            return self.join_capture(stream, capture);
        }
        let Some(operation) = event.recorded else { return Ok(()) };
        self.forbid_capture(Code::StreamCaptureIsolation, |other, _| other == stream)?;
        self.submit(stream, Job::Marker, vec![operation]).map(drop)
    }
}
