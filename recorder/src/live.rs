//! Live mode: runs a program natively with the same plugins as a recording, and tells a debugger what it does on the
//! device.
//!
//! The plugins run on a thread of their own. Before each launch, and before a call returns, they send the debugger a
//! [`Report`] and wait for its answer.

use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, OnceLock};

use rewarp_api::DeviceMemory;
use rewarp_api::isa::Module;
use rewarp_api::plugin::{Finished, KernelJob, Observer, Options};
use rewarp_host::live::{Goal, Live, Stop, Waker};
use rewarp_host::record::{CodeMapping, Command, Program, Runtime, RuntimeError, TrapId, TrapOutcome};
use rewarp_schema::device::ModuleRecord;
use rewarp_schema::{DeviceAddr, DeviceRecord, OperationId, Outcome, Pid};

use crate::router::Router;

/// A module that the program has just loaded.
pub struct NewModule {
    pub record: ModuleRecord,
    /// The module's code, as the program handed it over.
    pub source: Vec<u8>,
    /// `None` if the module has machine code only.
    pub code: Option<Arc<dyn Module>>,
}

/// What has happened on the device since the last report. The call waits until [`Report::answer`] is used.
pub struct Report {
    pub news: News,
    pub memory: DeviceMemory,
    /// The launch that is about to begin. With none, the call is about to return.
    pub launch: Option<(OperationId, KernelJob)>,
    /// Takes the launch's result, if the debugger has run it. Dropping it lets the call go on.
    pub answer: Sender<Finished>,
}

#[derive(Default)]
pub struct News {
    pub modules: Vec<NewModule>,
    /// Source text that is in no file.
    pub attachments: Vec<(PathBuf, Vec<u8>)>,
    pub records: Vec<DeviceRecord>,
    /// The launches that this call has asked for.
    pub submitted: Vec<OperationId>,
}

pub struct LiveProgram {
    pub host: Live<Observed>,
    /// A report is ready at each [`Stop::Runtime`].
    pub reports: Receiver<Report>,
}

/// The router, with the first process's device observed.
pub struct Observed {
    router: Router,
    /// The process to observe, if any.
    pid: Arc<OnceLock<Pid>>,
    reporter: Reporter,
}

struct Reporter {
    news: News,
    /// The operation that has begun last.
    operation: OperationId,
    reports: Sender<Report>,
    waker: Waker,
}

impl LiveProgram {
    /// Stops before the program's first instruction.
    pub fn start(command: Command, options: Options) -> rewarp_host::Result<Self> {
        Self::begin(command, options, true)
    }

    /// Runs the program to its end, with no debugger.
    pub fn run(command: Command, options: Options) -> rewarp_host::Result<Outcome> {
        let mut program = Self::begin(command, options, false)?;
        let _forwarding = program.host.forward_signals();
        loop {
            if let Stop::Ended(outcome) = program.host.run(&Goal::default())? {
                return program.host.finish().map(|()| outcome);
            }
        }
    }

    fn begin(mut command: Command, options: Options, observes: bool) -> rewarp_host::Result<Self> {
        let catalog = crate::prepare(&mut command)?;
        let (sender, reports) = mpsc::channel();
        let pid = Arc::new(OnceLock::new());
        let observed = pid.clone();
        let host = Live::start(&command, move |waker| Observed {
            router: Router::new(catalog, options),
            pid: observed,
            reporter: Reporter { news: News::default(), operation: OperationId(0), reports: sender, waker },
        })?;
        if observes {
            pid.get_or_init(|| host.pid());
        }
        Ok(Self { host, reports })
    }

    /// Changes device memory between calls. Returns whether that was done.
    pub fn write_device(&self, at: DeviceAddr, bytes: Vec<u8>) -> bool {
        let pid = self.host.pid();
        let poke = move |observed: &mut Observed| {
            observed.router.device(pid).is_some_and(|device| device.poke(at, &bytes))
        };
        self.host.with_runtime(poke).unwrap_or(false)
    }
}

impl Reporter {
    fn report(&mut self, memory: DeviceMemory, launch: Option<KernelJob>) -> Option<Finished> {
        let (answer, answered) = mpsc::channel();
        let news = std::mem::take(&mut self.news);
        let launch = launch.map(|job| (self.operation, job));
        self.reports.send(Report { news, memory, launch, answer }).ok()?;
        self.waker.wake();
        answered.recv().ok()
    }
}

impl Observer for Reporter {
    fn logged(&mut self, record: &DeviceRecord) {
        self.news.records.push(record.clone());
    }

    fn loaded(&mut self, record: &ModuleRecord, source: &[u8], code: Option<Arc<dyn Module>>) {
        self.news.modules.push(NewModule { record: record.clone(), source: source.into(), code });
    }

    fn attached(&mut self, path: &Path, text: &[u8]) {
        self.news.attachments.push((path.into(), text.into()));
    }

    fn submitted(&mut self, launch: OperationId) {
        self.news.submitted.push(launch);
    }

    fn beginning(&mut self, operation: OperationId) {
        self.operation = operation;
    }

    fn launching(&mut self, job: &KernelJob, memory: &DeviceMemory) -> Option<Finished> {
        self.report(memory.clone(), Some(job.clone()))
    }
}

impl Runtime for Observed {
    fn code_mapped(&mut self, program: &mut dyn Program, mapping: &CodeMapping) -> Result<(), RuntimeError> {
        self.router.code_mapped(program, mapping)
    }

    fn trap(&mut self, program: &mut dyn Program, id: TrapId) -> Result<TrapOutcome, RuntimeError> {
        let pid = program.pid();
        let observer = if self.pid.get() == Some(&pid) { Some(&mut self.reporter as _) } else { None };
        let outcome = self.router.observed_trap(program, id, observer)?;
        if !self.reporter.news.records.is_empty() || !self.reporter.news.submitted.is_empty() {
            let memory = self.router.device(pid).map(|device| device.memory().clone());
            self.reporter.report(memory.unwrap_or_default(), None);
        }
        Ok(outcome)
    }

    fn forked(&mut self, parent: Pid, child: Pid) {
        self.router.forked(parent, child);
    }

    fn address_space_ended(&mut self, pid: Pid) {
        self.router.address_space_ended(pid);
    }
}
