//! Events: marks in a stream that others wait for, and that tell the time.

use rewarp_api::plugin::Out;
use rewarp_device::Job;
use rewarp_schema::OperationId;

use super::capture::Capture;
use super::graphs::Action;
use crate::context::Cx;
use crate::error::{Code, Result, ensure};

const DISABLE_TIMING: u32 = 2;
const INTERPROCESS: u32 = 4;
/// Asks a capturing stream for a node of its own.
const EXTERNAL: u32 = 1;

#[derive(Default)]
pub struct Event {
    flags: u32,
    pub recorded: Option<OperationId>,
    /// The place in a capture at which it was last recorded.
    pub captured: Option<Capture>,
}

calls! { c;
    Context cudaEventCreate(out: Out<u64>) => c.create_event(out, 0);
    Context cudaEventCreateWithFlags | cuEventCreate(out: Out<u64>, flags: u32) => c.create_event(out, flags);
    Context cudaEventDestroy | cuEventDestroy(event: u64) =>
        ensure(c.state.streams.events.remove(&event).is_some(), Code::InvalidResourceHandle);
    Context cudaEventRecord | cuEventRecord(event: u64, stream: u64) => c.record(event, stream, 0);
    Context cudaEventRecordWithFlags | cuEventRecordWithFlags(event: u64, stream: u64, flags: u32) =>
        c.record(event, stream, flags);
    Context cudaStreamWaitEvent | cuStreamWaitEvent(stream: u64, event: u64, flags: u32) => c.wait_event(stream, event, flags);
    Context cudaEventSynchronize | cuEventSynchronize(event: u64) => c.event_work(event).and_then(|work| c.finish_after(work));
    #[Query] Context cudaEventQuery | cuEventQuery(event: u64) =>
        c.event_work(event).and_then(|work| ensure(c.poll(&work)?, Code::NotReady));
    Context cudaEventElapsedTime | cuEventElapsedTime(out: Out<f32>, start: u64, end: u64) => {
        let nanoseconds = c.time(end)? as i64 - c.time(start)? as i64;
        c.put(out, nanoseconds as f32 / 1e6)
    };
}

impl Cx<'_, '_> {
    pub fn create_event(&mut self, out: Out<u64>, flags: u32) -> Result {
        ensure(flags < 8 && (flags & INTERPROCESS == 0 || flags & DISABLE_TIMING != 0), Code::InvalidValue)?;
        let handle = self.state.handle();
        self.put(out, handle)?;
        self.state.streams.events.insert(handle, Event { flags, ..Event::default() });
        Ok(())
    }

    pub fn event(&mut self, handle: u64) -> Result<&mut Event> {
        Ok(self.state.streams.events.get_mut(&handle).ok_or(Code::InvalidResourceHandle)?)
    }

    fn event_work(&mut self, handle: u64) -> Result<Vec<OperationId>> {
        let event = self.event(handle)?;
        ensure(event.captured.is_none(), Code::CapturedEvent)?;
        Ok(event.recorded.into_iter().collect())
    }

    fn time(&mut self, handle: u64) -> Result<u64> {
        let event = self.event(handle)?;
        let operation = event.recorded.filter(|_| event.flags & DISABLE_TIMING == 0);
        let operation = operation.ok_or(Code::InvalidResourceHandle)?;
        Ok(self.device()?.0.times(operation).ok_or(Code::NotReady)?.ended())
    }

    pub fn record(&mut self, event: u64, stream: u64, flags: u32) -> Result {
        self.event(event)?;
        let stream = self.stream(stream)?;
        match self.state.streams.get(stream)?.capture.clone() {
            Some(_) if flags == EXTERNAL => return self.capture(stream, Action::Record(event)),
            Some(capture) => self.event(event)?.captured = Some(capture),
            None => {
                let operation = self.submit(stream, Job::Marker, Vec::new())?;
                let event = self.event(event)?;
                (event.recorded, event.captured) = (Some(operation), None);
            }
        }
        Ok(())
    }

    fn wait_event(&mut self, stream: u64, event: u64, flags: u32) -> Result {
        let stream = self.stream(stream)?;
        let Event { recorded, captured, .. } = self.event(event)?;
        match (*recorded, captured.clone()) {
            _ if flags == EXTERNAL && self.is_capturing(stream) => self.capture(stream, Action::Wait(event)),
            (_, Some(capture)) => self.join_capture(stream, capture),
            (Some(_), None) if self.is_capturing(stream) => {
                self.forbid_capture(Code::StreamCaptureIsolation, |other, _| other == stream)
            }
            (Some(operation), None) => self.submit(stream, Job::Marker, vec![operation]).map(drop),
            (None, None) => Ok(()),
        }
    }
}
