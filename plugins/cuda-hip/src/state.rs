//! The CUDA or HIP state of one process, and the dispatch of its calls.

use std::collections::{BTreeMap, HashMap};

use rewarp_api::isa::Isa;
use rewarp_api::plugin::{Call, DeviceControl, Fatal, Options, Reply, Session};
use rewarp_device::{Device, log_failure};
use rewarp_schema::{Dim3, OperationId, Tid};

use crate::calls::{Graphs, Kernels, Memory, Needs, Streams, Textures};
use crate::context::Cx;
use crate::dialect::{Dialect, Resolved};
use crate::error::{Code, Stop};
use crate::machine::Machine;

/// Handles look like pointers, to memory that no program has.
const FIRST_HANDLE: u64 = 0x1ffe_0000_0000;

pub struct State {
    pub dialect: &'static Dialect,
    pub isa: &'static dyn Isa,
    pub options: Options,
    /// All devices share one memory and one order of work.
    pub device: Option<Device>,
    pub machines: Vec<Machine>,
    pub threads: HashMap<Tid, Thread>,
    /// The device of each context.
    pub contexts: HashMap<u64, usize>,
    /// Values that the program may set and read back, and that change nothing else.
    pub settings: HashMap<(&'static str, u64, u64), u64>,
    /// The attributes of streams and kernel nodes, by owner and number. They change nothing either.
    pub hints: BTreeMap<(u64, u32), [u64; 8]>,
    pub memory: Memory,
    pub streams: Streams,
    pub kernels: Kernels,
    pub graphs: Graphs,
    pub textures: Textures,
    pub programs: crate::hip::rtc::Programs,
    /// The error of a fault that the program has learned of. Every later call returns it.
    pub sticky: Option<Code>,
    /// CUDA does not work in the child of a process that has used it.
    pub forked: bool,
    next_handle: u64,
}

#[derive(Default)]
pub struct Thread {
    pub last_error: Code,
    /// The last is current.
    pub contexts: Vec<u64>,
    /// From `<<<...>>>`: grid, block, shared bytes and stream.
    pub configurations: Vec<(Dim3, Dim3, u64, u64)>,
    /// The current call has done its work, and only waits for these.
    pub finishing: Option<Vec<OperationId>>,
}

impl State {
    pub fn new(dialect: &'static Dialect, isa: &'static dyn Isa, options: &Options) -> Self {
        Self {
            dialect,
            isa,
            options: options.clone(),
            device: None,
            machines: Vec::new(),
            threads: HashMap::new(),
            contexts: HashMap::new(),
            settings: HashMap::new(),
            hints: BTreeMap::new(),
            memory: Memory::default(),
            streams: Streams::default(),
            kernels: Kernels::default(),
            graphs: Graphs::default(),
            textures: Textures::default(),
            programs: HashMap::new(),
            sticky: None,
            forked: false,
            next_handle: FIRST_HANDLE,
        }
    }

    pub fn handle(&mut self) -> u64 {
        self.next_handle += 16;
        self.next_handle
    }
}

impl Session for State {
    fn call(&mut self, function: &str, call: &mut Call<'_>) -> Result<Reply, Fatal> {
        let dialect = self.dialect;
        let Resolved { name, row, driver, per_thread, revision, release } =
            (dialect.resolve)(function, call.host);
        let mut cx = Cx { call, state: self, driver, per_thread, revision, release };
        let result = match (cx.thread().finishing.take(), row) {
            (Some(operations), _) => cx.finish_after(operations).map(|()| 0),
            (None, Some(row)) if row.needs == Needs::Nothing => (row.run)(&mut cx),
            (None, Some(row)) => cx.enter(row.needs).and_then(|()| (row.run)(&mut cx)),
            (None, None) => Err(Stop::Unsupported(String::new())),
        };
        let (code, error) = match result {
            Ok(value) => {
                if release < dialect.keeps_errors_from && row.is_some_and(|row| row.needs != Needs::Nothing) {
                    cx.thread().last_error = Code::Success;
                }
                return Ok(Reply::Return(value));
            }
            Err(Stop::Wait(operations)) => return Ok(Reply::Wait(operations)),
            Err(Stop::Fatal(fatal)) => return Err(fatal),
            Err(Stop::Error(code)) => (dialect.error)(code, driver),
            Err(Stop::Unsupported(what)) => {
                let (what, (code, error)) =
                    (format!("{name} {what}"), (dialect.error)(Code::NotSupported, driver));
                cx.call
                    .host
                    .warn(&format!("{} is not supported, so the program gets {error}", what.trim_end()));
                (code, error)
            }
        };
        if code != Code::NotReady {
            if !cx.is_separate_driver() {
                cx.thread().last_error = code;
            }
            log_failure(cx.call.host, name, &error)?;
        }
        Ok(Reply::Return(code as u64))
    }

    fn device(&mut self) -> Option<&mut dyn DeviceControl> {
        Some(self.device.as_mut()?)
    }

    fn returns_zero(&self, function: &str) -> bool {
        (function.ends_with("GetLastError") || function.ends_with("PeekAtLastError"))
            && self.sticky.is_none()
            && self.threads.values().all(|thread| thread.last_error == Code::Success)
    }

    fn forked(&self) -> Box<dyn Session> {
        let (kernels, next_handle) = (self.kernels.clone(), self.next_handle);
        let forked = self.forked || self.device.is_some();
        Box::new(Self { kernels, next_handle, forked, ..Self::new(self.dialect, self.isa, &self.options) })
    }
}
