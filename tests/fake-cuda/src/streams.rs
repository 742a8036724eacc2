//! Streams and events, and the thread that does their work. It takes the streams in turn, a slice of a kernel at a time.

use std::collections::VecDeque;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use crate::driver::error::*;
use crate::driver::{Driver, PROGRESS, Result, in_context, lock, require, wait_until};
use crate::kernels::Running;
use crate::settings::Switch;

/// When one recording of an event was reached.
type Moment = Arc<OnceLock<Instant>>;

pub enum Work {
    Transfer(Box<dyn FnOnce(&mut Driver) + Send>),
    Kernel(Box<Running>),
    Record(Moment),
    Wait(Moment),
}

struct Stream {
    gpu: usize,
    queue: VecDeque<Work>,
    /// The thread has taken its first work out.
    is_running: bool,
}

struct Event {
    gpu: usize,
    recorded: Option<Moment>,
}

/// A handle is a place in one of these lists, plus 1. There is no default stream, since none may be used.
#[derive(Default)]
pub struct Streams {
    streams: Vec<Stream>,
    events: Vec<Event>,
    turn: usize,
}

impl Stream {
    fn is_idle(&self) -> bool {
        self.queue.is_empty() && !self.is_running
    }

    fn is_ready(&self) -> bool {
        self.queue.front().is_some_and(|work| !matches!(work, Work::Wait(moment) if moment.get().is_none()))
    }
}

impl Streams {
    pub fn is_idle(&self) -> bool {
        self.streams.iter().all(Stream::is_idle)
    }

    pub fn create_stream(&mut self, gpu: usize) -> u64 {
        self.streams.push(Stream { gpu, queue: VecDeque::new(), is_running: false });
        self.streams.len() as u64
    }

    pub fn create_event(&mut self, gpu: usize) -> u64 {
        self.events.push(Event { gpu, recorded: None });
        self.events.len() as u64
    }

    pub fn gpu_of(&self, stream: u64) -> Result<usize> {
        self.streams.get((stream as usize).wrapping_sub(1)).map(|it| it.gpu).ok_or(INVALID_HANDLE)
    }

    fn event(&mut self, handle: u64) -> Result<&mut Event> {
        self.events.get_mut((handle as usize).wrapping_sub(1)).ok_or(INVALID_HANDLE)
    }

    /// `None` until the event has been reached.
    fn time(&mut self, event: u64) -> Result<Option<Instant>> {
        Ok(self.event(event)?.recorded.as_ref().ok_or(INVALID_HANDLE)?.get().copied())
    }

    pub fn query(&mut self, event: u64) -> Result {
        require(self.event(event)?.recorded.is_none() || self.time(event)?.is_some(), NOT_READY)
    }

    pub fn milliseconds(&mut self, start: u64, end: u64) -> Result<f32> {
        require(self.event(start)?.gpu == self.event(end)?.gpu, INVALID_HANDLE)?;
        let start = self.time(start)?.ok_or(NOT_READY)?;
        let end = self.time(end)?.ok_or(NOT_READY)?;
        Ok(((end - start).as_secs_f64() * 1e3 - (start - end).as_secs_f64() * 1e3) as f32)
    }

    fn next(&mut self) -> Option<(usize, Work)> {
        let count = self.streams.len();
        self.turn =
            (1..=count).map(|step| (self.turn + step) % count).find(|&it| self.streams[it].is_ready())?;
        Some((self.turn, self.streams[self.turn].queue.pop_front()?))
    }
}

impl Driver {
    pub fn enqueue(&mut self, stream: u64, work: Work) -> Result {
        self.streams.gpu_of(stream)?;
        if Switch::Instant.is_on() {
            self.perform(work);
        } else {
            self.streams.streams[stream as usize - 1].queue.push_back(work);
            PROGRESS.notify_all();
        }
        Ok(())
    }

    fn perform(&mut self, work: Work) {
        match work {
            Work::Transfer(transfer) => transfer(self),
            Work::Record(moment) => moment.set(Instant::now()).unwrap(),
            Work::Wait(_) | Work::Kernel(_) => {}
        }
    }

    pub fn record(&mut self, event: u64, stream: u64) -> Result {
        require(self.streams.event(event)?.gpu == self.streams.gpu_of(stream)?, INVALID_HANDLE)?;
        let moment = Moment::default();
        self.streams.event(event)?.recorded = Some(moment.clone());
        self.enqueue(stream, Work::Record(moment))
    }

    pub fn wait_for_event(&mut self, stream: u64, event: u64) -> Result {
        match self.streams.event(event)?.recorded.clone() {
            Some(moment) => self.enqueue(stream, Work::Wait(moment)),
            None => Ok(()),
        }
    }
}

pub fn synchronize_stream(stream: u64) -> Result {
    lock().streams.gpu_of(stream)?;
    wait_until(|driver| driver.streams.streams[stream as usize - 1].is_idle())
}

pub fn synchronize_event(event: u64) -> Result {
    let moment = in_context(|driver, _| Ok(driver.streams.event(event)?.recorded.clone()))?;
    wait_until(|_| moment.as_ref().is_none_or(|it| it.get().is_some()))
}

/// The device's thread. It ends at a fault.
pub fn serve() {
    let mut driver = lock();
    while driver.fault.is_none() {
        match driver.streams.next() {
            None => driver = PROGRESS.wait(driver).unwrap(),
            Some((place, Work::Kernel(mut kernel))) => {
                driver.streams.streams[place].is_running = true;
                kernel.catch_up(&mut driver);
                drop(driver);
                let stop = kernel.run_slice();
                driver = lock();
                driver.streams.streams[place].is_running = false;
                if !kernel.publish(&mut driver, stop) {
                    driver.streams.streams[place].queue.push_front(Work::Kernel(kernel));
                }
                PROGRESS.notify_all();
            }
            Some((_, work)) => {
                driver.perform(work);
                PROGRESS.notify_all();
            }
        }
    }
}
