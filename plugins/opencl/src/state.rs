//! The OpenCL state of one process, and the dispatch of its calls.
//!
//! [`Process`] is the plugin's session. It finds each call's row in `calls/`, runs that with a [`Cx`], and turns the
//! outcome into an error code, a wait or a result.

use std::collections::HashMap;

use rewarp_api::isa::Isa;
use rewarp_api::plugin::{
    Backend, BadPointer, Call, DeviceControl, Fatal, Host, Options, Out, Reply, Session,
};
use rewarp_device::vendor::Remote;
use rewarp_device::{Device, DeviceError, Software, log_failure};
use rewarp_schema::device::DeviceInfo;
use rewarp_schema::{OperationId, Tid};

use crate::calls::{self, Event, Kernel, Memory, Modules, Order, Program, Queue, Returns};
use crate::constants::*;
use crate::description::Description;
use crate::naming::Names;
use crate::objects::Objects;
use crate::program::Argument;
use crate::vendor;

/// Why a call does not succeed now.
#[derive(Debug)]
pub enum Stop {
    Error(i32),
    /// An error code, with a remark that the trace shows after its name.
    Explained(i32, String),
    Unsupported,
    /// The call has done its work. It returns this value once these operations are complete.
    Finish(Vec<OperationId>, u64),
    Fatal(Fatal),
}

pub type Result<T = (), E = Stop> = std::result::Result<T, E>;

pub fn ensure(condition: bool, error: i32) -> Result {
    if condition { Ok(()) } else { Err(error.into()) }
}

/// Fails with `error` if `amount` is over `limit`. `what` names the amount in the remark.
pub fn at_most(error: i32, what: &str, amount: u64, limit: u64) -> Result {
    if amount <= limit {
        return Ok(());
    }
    Err(Stop::Explained(
        error,
        format!(" ({what} is {amount}, which is {} over the limit of {limit})", amount - limit),
    ))
}

impl From<i32> for Stop {
    fn from(error: i32) -> Self {
        Self::Error(error)
    }
}

impl From<Fatal> for Stop {
    fn from(fatal: Fatal) -> Self {
        Self::Fatal(fatal)
    }
}

impl From<BadPointer> for Stop {
    fn from(_: BadPointer) -> Self {
        CL_INVALID_VALUE.into()
    }
}

impl From<DeviceError> for Stop {
    fn from(error: DeviceError) -> Self {
        match error {
            DeviceError::OutOfMemory => CL_MEM_OBJECT_ALLOCATION_FAILURE.into(),
            DeviceError::Memory(_) | DeviceError::Pointer(_) => CL_INVALID_VALUE.into(),
            DeviceError::Code(error) => Fatal(error.to_string()).into(),
            DeviceError::Backend(_) => CL_OUT_OF_RESOURCES.into(),
            DeviceError::Fatal(fatal) => fatal.into(),
        }
    }
}

/// A session, which starts its device at the first call.
pub struct Process {
    pub ptx: &'static dyn Isa,
    pub options: Options,
    pub state: Option<State>,
    /// Set in the child of a `fork`, until it has been warned that it cannot use its parent's objects.
    pub forked: bool,
}

pub struct State {
    pub ptx: &'static dyn Isa,
    pub device: Device,
    pub description: Description,
    /// A context's value is the bytes of its list of properties.
    pub contexts: Objects<Vec<u8>>,
    pub queues: Objects<Queue>,
    pub events: Objects<Event>,
    pub memories: Objects<Memory>,
    pub samplers: Objects<Argument>,
    pub programs: Objects<Program>,
    pub modules: Modules,
    pub source_names: Names,
    pub kernels: Objects<Kernel>,
    pub order: Order,
    finishing: HashMap<Tid, (Vec<OperationId>, u64)>,
}

/// One call in progress.
pub struct Cx<'a, 'b> {
    pub call: &'a mut Call<'b>,
    pub state: &'a mut State,
    /// Where a function that returns a pointer puts its error code.
    pub error_out: Out<i32>,
}

/// Starts the vendor's runtime. Returns `None` if kernels are to run on the software device.
fn start_vendor(backend: Backend, host: &mut dyn Host) -> Result<Option<(Remote, Description)>, Fatal> {
    if backend == Backend::Soft {
        return Ok(None);
    }
    match vendor::start() {
        Ok(started) => Ok(Some(started)),
        Err(why) if backend == Backend::Vendor => {
            Err(Fatal(format!("found no OpenCL device ({why}); install a runtime, or use --device soft")))
        }
        Err(why) => {
            host.warn(&format!("found no OpenCL device ({why}), so kernels run on the software device"));
            Ok(None)
        }
    }
}

impl State {
    fn start(ptx: &'static dyn Isa, options: &Options, host: &mut dyn Host) -> Result<Self, Fatal> {
        let mut backend = "software";
        let mut owner: Box<dyn rewarp_device::Backend> = Box::<Software>::default();
        let mut description = Description::software();
        if let Some((vendor, its_description)) = start_vendor(options.backend, host)? {
            backend = "vendor";
            owner = Box::new(vendor);
            description = its_description;
        }
        if options.backend == Backend::Auto && backend == "vendor" {
            host.warn(&format!("OpenCL kernels run on {}", description.name()));
        }
        let info = DeviceInfo { runtime: "OpenCL".into(), backend: backend.into(), name: description.name() };
        let mut device =
            Device::start(host, info, description.number(CL_DEVICE_GLOBAL_MEM_SIZE), owner, options)?;
        device.allow_postponing("clUnloadCompiler");
        Ok(Self {
            ptx,
            device,
            description,
            contexts: Objects::new(CL_INVALID_CONTEXT),
            queues: Objects::new(CL_INVALID_COMMAND_QUEUE),
            events: Objects::new(CL_INVALID_EVENT),
            memories: Objects::new(CL_INVALID_MEM_OBJECT),
            samplers: Objects::new(CL_INVALID_SAMPLER),
            programs: Objects::new(CL_INVALID_PROGRAM),
            modules: Modules::default(),
            source_names: Names::default(),
            kernels: Objects::new(CL_INVALID_KERNEL),
            order: Order::default(),
            finishing: HashMap::new(),
        })
    }
}

impl Session for Process {
    fn call(&mut self, function: &str, call: &mut Call<'_>) -> Result<Reply, Fatal> {
        if std::mem::take(&mut self.forked) {
            call.host
                .warn("a process that used OpenCL has forked, and the child starts with no OpenCL objects");
        }
        let state = match &mut self.state {
            Some(state) => state,
            None => self.state.insert(State::start(self.ptx, &self.options, call.host)?),
        };
        let Some(row) = calls::find(function) else {
            return Err(Fatal(format!(
                "the program called {function}, which belongs to an extension that rewarp does not offer"
            )));
        };
        let tid = call.host.tid();
        let mut cx = Cx { call, state, error_out: Out::at(0) };
        let mut finishing = cx.state.finishing.remove(&tid);
        if cx.call.host.is_deferred() {
            finishing = None;
        }
        let result = (row.run)(&mut cx, finishing);
        if !calls::keeps_permits(row) {
            cx.call.host.withdraw_permits();
        }
        let mut remark = String::new();
        let (value, error) = match result {
            Ok(value) => (value, CL_SUCCESS),
            Err(Stop::Error(error)) => (0, error),
            Err(Stop::Fatal(fatal)) => return Err(fatal),
            Err(Stop::Finish(operations, value)) => {
                cx.state.device.note_blocked(&operations);
                cx.state.finishing.insert(tid, (operations.clone(), value));
                return Ok(Reply::Wait(operations));
            }
            Err(Stop::Explained(error, why)) => {
                remark = why;
                (0, error)
            }
            Err(Stop::Unsupported) => {
                cx.call
                    .host
                    .warn(&format!("{function} is not supported, so the program gets CL_INVALID_OPERATION"));
                (0, CL_INVALID_OPERATION)
            }
        };
        if error != CL_SUCCESS {
            log_failure(
                cx.call.host,
                function,
                &format!("{}{remark}", error_name(error).unwrap_or("an error of the vendor's runtime")),
            )?;
        }
        // With nowhere to report a bad pointer, the null result is all that the program gets.
        let _ = cx.call.put_optional(cx.error_out, error);
        Ok(Reply::Return(if row.returns == Returns::Status { error as u32 as u64 } else { value }))
    }

    fn device(&mut self) -> Option<&mut dyn DeviceControl> {
        Some(&mut self.state.as_mut()?.device)
    }

    fn forked(&self) -> Box<dyn Session> {
        Box::new(Self {
            ptx: self.ptx,
            options: self.options.clone(),
            state: None,
            forked: self.state.is_some(),
        })
    }
}
