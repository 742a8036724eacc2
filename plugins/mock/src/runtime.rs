//! The mock's runtime API, `abacus.h`, as a `Plugin` and a `Session`.
//!
//! It is the smallest example of those two traits, for `docs/plugins.md`. It has one stream, and every call waits for
//! its work.

use rewarp_api::AllocationKind;
use rewarp_api::isa::Launch;
use rewarp_api::plugin::{
    Backend, Call, DeviceControl, Diagnosis, Export, Fatal, KernelJob, Library, Options, Out, Plugin, Reply,
    Session,
};
use rewarp_device::{Device, DeviceError, Job, ModuleSource, Software, linear, log_failure};
use rewarp_schema::device::{DeviceInfo, Region};
use rewarp_schema::{Dim3, ModuleId, OperationId, StreamId};

use crate::Beads;

const CAPACITY: u64 = 1 << 30;
const FAILED: u64 = -1i64 as u64;

/// Whether a call has succeeded. Any error but a fatal one only fails the call.
type Outcome = Result<bool, DeviceError>;
type Function = fn(&mut Context, &mut Call<'_>) -> Outcome;

const FUNCTIONS: [(&str, Function); 5] = [
    ("abacus_load", Context::load),
    ("abacus_allocate", Context::allocate),
    ("abacus_write", |context, call| context.copy(call, false)),
    ("abacus_read", |context, call| context.copy(call, true)),
    ("abacus_launch", Context::launch),
];

pub struct Abacus;

impl Plugin for Abacus {
    fn name(&self) -> &'static str {
        "abacus"
    }

    fn libraries(&self) -> Vec<Library> {
        vec![Library {
            stand_ins: &["libabacus.so.1"],
            export: |_, _| Export::Plain,
            aliases: &[],
            markers: &["abacus_load", "abacus_launch"],
            stripped: None,
            functions: FUNCTIONS.iter().map(|it| it.0.into()).collect(),
        }]
    }

    fn start(&self, options: &Options) -> Box<dyn Session> {
        Box::new(Process { options: options.clone(), context: None, is_forked: false })
    }

    fn diagnose(&self) -> Vec<Diagnosis> {
        Vec::new()
    }

    fn serve_vendor(&self) -> Result<(), Fatal> {
        Err(no_hardware())
    }
}

fn no_hardware() -> Fatal {
    Fatal("there is no Abacus hardware; use `--device soft`".into())
}

struct Process {
    options: Options,
    context: Option<Context>,
    /// The process was forked from one that had the device, so all its calls fail.
    is_forked: bool,
}

struct Context {
    device: Device,
    modules: Vec<ModuleId>,
    /// The one stream's last operation.
    last: Option<OperationId>,
}

impl Session for Process {
    fn call(&mut self, function: &str, call: &mut Call<'_>) -> Result<Reply, Fatal> {
        let Some((_, answer)) = FUNCTIONS.iter().find(|it| it.0 == function && !self.is_forked) else {
            return Ok(Reply::Return(FAILED));
        };
        let context = match &mut self.context {
            Some(context) => context,
            None if self.options.backend == Backend::Vendor => return Err(no_hardware()),
            none => {
                let info = DeviceInfo {
                    runtime: "abacus".into(),
                    backend: "software".into(),
                    name: "Abacus".into(),
                };
                let device =
                    Device::start(call.host, info, CAPACITY, Box::<Software>::default(), &self.options)?;
                none.insert(Context { device, modules: Vec::new(), last: None })
            }
        };
        let error = match answer(context, call) {
            Ok(true) => return Ok(Reply::Return(0)),
            Ok(false) => "failure".into(),
            Err(DeviceError::Fatal(fatal)) => return Err(fatal),
            Err(error) => error.to_string(),
        };
        log_failure(call.host, function, &error).map(|()| Reply::Return(FAILED))
    }

    fn device(&mut self) -> Option<&mut dyn DeviceControl> {
        Some(&mut self.context.as_mut()?.device)
    }

    fn forked(&self) -> Box<dyn Session> {
        let is_forked = self.is_forked || self.context.is_some();
        Box::new(Process { options: self.options.clone(), context: None, is_forked })
    }
}

impl Context {
    fn load(&mut self, call: &mut Call<'_>) -> Outcome {
        let (out, source): (Out<u64>, u64) = (call.argument()?, call.argument()?);
        let portable = Some((&Beads as _, call.c_bytes(source)?));
        let source = ModuleSource { name: "abacus_load".into(), portable, ..ModuleSource::default() };
        self.modules.push(self.device.load_module(call.host, &source)?);
        call.put(out, self.modules.len() as u64 - 1)?;
        Ok(true)
    }

    fn allocate(&mut self, call: &mut Call<'_>) -> Outcome {
        let (out, bytes): (Out<u64>, u64) = (call.argument()?, call.argument()?);
        let buffer = self.device.allocate(call.host, bytes, AllocationKind::Global)?;
        call.put(out, buffer.0)?;
        Ok(true)
    }

    fn copy(&mut self, call: &mut Call<'_>, to_host: bool) -> Outcome {
        let to = call.argument()?;
        let from = call.argument()?;
        let bytes = call.argument()?;
        let [to, from]: [Region; 2] = [linear(to_host, to, bytes), linear(!to_host, from, bytes)];
        self.device.check(call.host, &to)?;
        self.device.check(call.host, &from)?;
        self.run(call, Job::Copy { from, to })
    }

    fn launch(&mut self, call: &mut Call<'_>) -> Outcome {
        let (handle, blocks, threads): (u64, u32, u32) =
            (call.argument()?, call.argument()?, call.argument()?);
        let arguments = [call.argument::<u64>()?, call.argument()?].map(u64::to_le_bytes).concat();
        let Some(&module) = self.modules.get(handle as usize) else { return Ok(false) };
        if blocks == 0 || threads == 0 {
            return Ok(false);
        }
        let name = self.device.module(module).kernels[0].name.clone();
        let [grid, block] = [blocks, threads].map(|x| Dim3 { x, y: 1, z: 1 });
        let launch = Launch {
            kernel: name.clone(),
            grid,
            block,
            dynamic_shared_bytes: 0,
            arguments,
            cluster: None,
            shuffle: None,
            schedule: Default::default(),
        };
        self.run(call, Job::Kernel(KernelJob::new(module, name, launch)))
    }

    fn run(&mut self, call: &mut Call<'_>, job: Job) -> Outcome {
        let id = self.device.submit(call.host, StreamId(0), Vec::from_iter(self.last), job)?;
        self.last = Some(id);
        Ok(self.device.await_all(call.host, &[id])? && self.device.fault().is_none())
    }
}
