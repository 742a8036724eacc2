//! The CUDA or HIP state of one process, and the dispatch of its calls.
//!
//! [`State`] is the plugin's session. It finds a call's row by its name, runs that with a `Cx`, and turns the outcome
//! into a return value, an error code or a wait.

use std::collections::{BTreeSet, HashMap};

use rewarp_api::isa::Isa;
use rewarp_api::plugin::{Call, DeviceControl, Fatal, Options, Reply, Session, Shortcut};
use rewarp_device::{Device, log_failure};
use rewarp_schema::{ModuleId, OperationId, Tid};
use rustc_hash::FxHashMap;

use crate::calls::{
    CaptureMode, Configuration, Event, Graphs, Kernels, Launchables, Mappings, Memory, Needs, Pools, Row,
    Settings, Streams, Textures, keeps_permits,
};
use crate::context::Cx;
use crate::dialect::Dialect;
use crate::error::{Code, OF_ANOTHER_DEVICE, Stop};
use crate::machine::Machine;
use crate::management::{self, Management, tools};
use crate::vendor::Answers;
use crate::vendor::protocol::Environment;

/// Handles look like pointers, to memory that no program has.
const FIRST_HANDLE: u64 = 0x1ffe_0000_0000;

pub struct State {
    pub dialect: &'static Dialect,
    pub isa: &'static dyn Isa,
    pub options: Options,
    /// All devices share one space of addresses and one queue of work.
    pub device: Option<Device>,
    pub machines: Vec<Machine>,
    pub threads: FxHashMap<Tid, Thread>,
    /// The device of each context.
    pub contexts: FxHashMap<u64, usize>,
    /// The ordinals of the devices that have had memory or a module.
    pub devices_in_use: BTreeSet<usize>,
    /// One for each machine.
    pub settings: Vec<Settings>,
    /// The attributes of streams and kernel nodes that change nothing, by owner and then by number.
    pub hints: HashMap<u64, HashMap<u32, [u64; 8]>>,
    pub memory: Memory,
    pub pools: Pools,
    pub nccl: crate::calls::nccl::State,
    pub mappings: Mappings,
    pub streams: Streams,
    pub events: HashMap<u64, Event>,
    /// How many captures have begun and not ended.
    pub captures: usize,
    pub kernels: Kernels,
    /// The value that the driver was last given for each attribute of a kernel, by its module, name and number.
    pub last_attributes: HashMap<(ModuleId, String, u32), i32>,
    pub launchables: Launchables,
    pub graphs: Graphs,
    pub textures: Textures,
    pub libraries: crate::libraries::State,
    pub clients: crate::clients::State,
    pub nvtx: crate::nvtx::State,
    pub programs: crate::hip::rtc::Programs,
    pub management: Management,
    /// What a vendor's driver was started with.
    pub environment: Environment,
    pub answers: Answers,
    /// The error of a fault that the program has learned of. Every later call returns it.
    pub sticky: Option<Code>,
    /// This process was forked from one that had used CUDA, so CUDA does not work in it.
    pub forked: bool,
    next_handle: u64,
}

#[derive(Default)]
pub struct Thread {
    pub last_error: Code,
    /// Its stack of contexts. The last is current.
    pub contexts: Vec<u64>,
    /// The device that it uses until it chooses one.
    pub default_device: usize,
    pub capture_mode: CaptureMode,
    pub configurations: Vec<Configuration>,
    /// The operations that the current call still waits for, having done its work.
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
            threads: FxHashMap::default(),
            contexts: FxHashMap::default(),
            devices_in_use: BTreeSet::new(),
            settings: Vec::new(),
            hints: HashMap::new(),
            pools: Pools::default(),
            nccl: Default::default(),
            mappings: Mappings::default(),
            management: Management::default(),
            environment: Environment::new(),
            answers: Answers::default(),
            events: HashMap::new(),
            captures: 0,
            memory: Memory::default(),
            streams: Streams::default(),
            kernels: Kernels::default(),
            last_attributes: HashMap::new(),
            launchables: Launchables::default(),
            graphs: Graphs::default(),
            textures: Textures::default(),
            libraries: Default::default(),
            clients: Default::default(),
            nvtx: Default::default(),
            programs: HashMap::new(),
            sticky: None,
            forked: false,
            next_handle: FIRST_HANDLE,
        }
    }

    pub fn current_device(&self, tid: Tid) -> usize {
        let Some(thread) = self.threads.get(&tid) else { return 0 };
        let chosen = thread.contexts.last().and_then(|context| self.contexts.get(context));
        chosen.copied().unwrap_or(thread.default_device)
    }

    /// A new handle, for any kind of object.
    pub fn handle(&mut self) -> u64 {
        self.next_handle += 16;
        self.next_handle
    }
}

impl Cx<'_, '_> {
    fn run(&mut self, row: Option<&Row>) -> Result<u64, Stop> {
        if let Some(operations) = self.thread().finishing.take()
            && !self.call.host.is_deferred()
        {
            return self.finish_after(operations).map(|()| 0);
        }
        let row = row.ok_or(Stop::Unsupported(String::new()))?;
        if row.needs == Needs::Nothing {
            return (row.run)(self);
        }
        self.enter(row.needs)?;
        if row.role == rewarp_api::plugin::Role::Allocation {
            self.tensors().forget_freed();
        }
        let value = (row.run)(self)?;
        if self.release < self.state.dialect.keeps_errors_from {
            self.thread().last_error = Code::Success;
        }
        Ok(value)
    }

    /// Returns an error to the program. In the trace, `remark` follows its name.
    fn fail(&mut self, function: &str, code: Code, remark: &str) -> Result<Reply, Fatal> {
        let error = (self.state.dialect.error)(code, self.driver);
        // Work after a fault never runs, and the program learns of the fault when it waits.
        if self.call.host.is_deferred() && self.fault().is_some() {
            return Ok(Reply::Return(0));
        }
        if code != Code::NotReady {
            self.withdraw_permits();
            if !self.is_separate_driver() {
                self.thread().last_error = error.code;
            }
            log_failure(self.call.host, function, &(error.name + remark))?;
        }
        Ok(Reply::Return(error.code as u64))
    }
}

impl Session for State {
    fn call(&mut self, symbol: &str, call: &mut Call<'_>) -> Result<Reply, Fatal> {
        let dialect = self.dialect;
        let is_management = management::is_own(symbol);
        if is_management || symbol == tools::HSA_START {
            match tools::run_outside(call.host)? {
                Some(reply) => return Ok(reply),
                None if !is_management => return Ok(tools::refuse_hsa(call.host)),
                None => {}
            }
        }
        let function = (dialect.resolve)(symbol, call.host);
        let mut cx = Cx {
            call,
            state: self,
            driver: function.driver,
            per_thread: function.per_thread,
            revision: function.revision,
            release: function.release,
            acting_device: None,
        };
        if crate::clients::is_own(symbol) {
            return cx.observe_client(symbol);
        }
        if crate::nvtx::is_own(symbol) {
            return cx.call_nvtx(symbol);
        }
        if crate::calls::nccl::is_function(symbol) {
            return cx.call_nccl(symbol);
        }
        if function.row.is_none() && rewarp_cuda_libraries::is_function(symbol) {
            return cx.call_library(symbol);
        }
        let current = cx.ordinal();
        let context = cx.current_context();
        let outcome = if is_management { cx.manage(symbol) } else { cx.run(function.row) };
        cx.acting_device = None;
        let selected = cx.ordinal();
        let is_same_context = selected == current && cx.current_context() == context;
        if !is_same_context || !function.row.is_none_or(keeps_permits) {
            cx.withdraw_permits();
        }
        if selected != current {
            rewarp_device::log_selected(cx.call.host, selected)?;
        }
        match outcome {
            Ok(value) => Ok(Reply::Return(value)),
            Err(Stop::Wait(operations)) => {
                if let Some(device) = &mut self.device {
                    device.note_blocked(&operations);
                }
                Ok(Reply::Wait(operations))
            }
            Err(Stop::Fatal(fatal)) => Err(fatal),
            Err(Stop::Error(code)) => cx.fail(function.name, code, ""),
            Err(Stop::Explained(code, why)) => cx.fail(function.name, code, &format!(" ({why})")),
            Err(Stop::WrongDevice) => cx.fail(function.name, Code::InvalidResourceHandle, OF_ANOTHER_DEVICE),
            Err(Stop::Unsupported(detail)) => {
                let what = format!("{} {detail}", function.name);
                let error = (dialect.error)(Code::NotSupported, function.driver).name;
                cx.call
                    .host
                    .warn(&format!("{} is not supported, so the program gets {error}", what.trim_end()));
                cx.fail(function.name, Code::NotSupported, "")
            }
        }
    }

    fn device(&mut self) -> Option<&mut dyn DeviceControl> {
        Some(self.device.as_mut()?)
    }

    fn shortcut(&self, function: &str, tid: Tid) -> Option<Shortcut> {
        let has_no_error = |thread: &Thread| thread.last_error == Code::Success;
        let name = function.trim_start_matches('_');
        match name.strip_prefix("cuda").or(name.strip_prefix("hip"))? {
            "GetLastError" | "ExtGetLastError" | "PeekAtLastError"
                if self.sticky.is_none() && self.threads.values().all(has_no_error) =>
            {
                Some(Shortcut::ReturnsZero)
            }
            // In some releases, a call that succeeds clears the thread's error.
            "GetDevice" if self.device.is_some() && self.threads.get(&tid).is_none_or(has_no_error) => {
                Some(Shortcut::GivesWord(self.current_device(tid) as u32))
            }
            "PushCallConfiguration" => Some(Shortcut::PushesConfiguration),
            "PopCallConfiguration" => Some(Shortcut::PopsConfiguration),
            _ => None,
        }
    }

    fn thread_ended(&mut self, tid: Tid) {
        self.threads.remove(&tid);
    }

    fn forked(&self) -> Box<dyn Session> {
        Box::new(Self {
            kernels: self.kernels.clone(),
            management: self.management.forked(),
            nvtx: self.nvtx.forked(),
            next_handle: self.next_handle,
            forked: self.forked || self.device.is_some(),
            ..Self::new(self.dialect, self.isa, &self.options)
        })
    }
}
