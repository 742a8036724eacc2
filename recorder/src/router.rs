//! Redirects runtimes as they are mapped, and hands their traps to plugins.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::os::unix::fs::MetadataExt;

use rewarp_api::plugin::{Call, DeviceControl, Fatal, Host, Observer, Options, Reply, Session};
use rewarp_device::log_call;
use rewarp_host::record::{
    CodeMapping, Program, Runtime, RuntimeError, TrapId, TrapOutcome, trap_at, trap_code,
};
use rewarp_schema::device::Span;
use rewarp_schema::{HostAddr, OperationId, Pid, Tid};

use crate::catalog::Catalog;
use crate::detour::{Detour, Purpose, RETURNED, WORKER_IDLE, WORKER_STARTED};
use crate::process::{Caller, Space, fatal};
use crate::symbols::{self, Findings};

pub struct Router {
    catalog: Catalog,
    options: Options,
    processes: HashMap<Pid, (Space, Runtimes)>,
    /// By device, inode and time of change.
    files: HashMap<(u64, u64, i64, i64), Findings>,
    warned: HashSet<String>,
}

/// The runtimes of one process, and what its threads are doing in them.
#[derive(Default)]
struct Runtimes {
    /// By plugin.
    sessions: BTreeMap<usize, Box<dyn Session>>,
    /// By thread and stack pointer, since a signal handler may call the runtime during a wait.
    waits: HashMap<(Tid, u64), Vec<OperationId>>,
    detours: HashMap<Tid, Vec<Detour>>,
    spare_buffer: Option<(HostAddr, u64)>,
    /// Where `pthread_create` puts the worker's handle.
    worker_handle: Option<HostAddr>,
    worker_runs: bool,
}

impl Router {
    pub fn new(catalog: Catalog, options: Options) -> Self {
        Self { catalog, options, processes: HashMap::new(), files: HashMap::new(), warned: HashSet::new() }
    }

    pub fn observed_trap(
        &mut self,
        program: &mut dyn Program,
        id: TrapId,
        observer: Option<&mut dyn Observer>,
    ) -> Result<TrapOutcome, RuntimeError> {
        let observer = observer.map(|observer| observer as _);
        let (space, runtimes) = self.processes.entry(program.pid()).or_default();
        let (catalog, warned) = (&self.catalog, &mut self.warned);
        let mut caller = Caller { program, space, catalog, warned, observer, stdout: Vec::new() };
        runtimes.trap(&mut caller, id, &self.options).map_err(|Fatal(reason)| RuntimeError(reason))
    }

    /// The first device that a process has used.
    pub fn device(&mut self, pid: Pid) -> Option<&mut dyn DeviceControl> {
        self.processes.get_mut(&pid)?.1.devices().next().map(|(_, device)| device)
    }
}

impl Runtime for Router {
    fn code_mapped(&mut self, program: &mut dyn Program, mapping: &CodeMapping) -> Result<(), RuntimeError> {
        let Ok(file) = mapping.file.metadata() else { return Ok(()) };
        let key = (file.dev(), file.ino(), file.ctime(), file.ctime_nsec());
        let findings =
            self.files.entry(key).or_insert_with(|| symbols::inspect(&mapping.file, &self.catalog));
        if let Some(reason) = findings.refusal {
            return Err(RuntimeError(format!("cannot record {}: {reason}", mapping.path.display())));
        }
        let (space, _) = self.processes.entry(program.pid()).or_default();
        let address = |offset: u64| {
            offset
                .checked_sub(mapping.offset)
                .filter(|&at| at < mapping.len)
                .map(|at| HostAddr(mapping.start.0 + at))
        };
        space.libc.extend(findings.libc.iter().filter_map(|&(name, offset)| Some((name, address(offset)?))));
        let mut is_stand_in = None;
        for (id, at) in findings.traps.iter().filter_map(|&(id, offset)| Some((id, address(offset)?))) {
            let mut code = [0; 7];
            if !*is_stand_in
                .get_or_insert_with(|| program.read(at, &mut code).is_ok() && trap_at(&code) == Some(id))
            {
                program.write(at, &trap_code(id))?;
            }
            space.traps.insert(id, at);
        }
        Ok(())
    }

    fn trap(&mut self, program: &mut dyn Program, id: TrapId) -> Result<TrapOutcome, RuntimeError> {
        let at = HostAddr(program.general_registers().rip);
        let outcome = self.observed_trap(program, id, None)?;
        let (space, runtimes) = self.processes.entry(program.pid()).or_default();
        let returns_zero = |id| {
            let (plugin, function) = self.catalog.function(id)?;
            Some(runtimes.sessions.get(&plugin)?.returns_zero(function))
        };
        let updated = space.shortcuts.update(program, at, id, |id| returns_zero(id) == Some(true));
        updated.map(|()| outcome).map_err(RuntimeError::from)
    }

    fn forked(&mut self, parent: Pid, child: Pid) {
        if let Some((space, runtimes)) = self.processes.get(&parent) {
            let sessions = runtimes.sessions.iter().map(|(&plugin, it)| (plugin, it.forked())).collect();
            self.processes.insert(child, (space.clone(), Runtimes { sessions, ..Runtimes::default() }));
        }
    }

    fn address_space_ended(&mut self, pid: Pid) {
        self.processes.remove(&pid);
    }
}

impl Runtimes {
    fn trap(&mut self, caller: &mut Caller<'_>, id: TrapId, options: &Options) -> Result<TrapOutcome, Fatal> {
        match id {
            RETURNED => self.returned(caller)?,
            WORKER_STARTED => self.detach_worker(caller)?,
            WORKER_IDLE => self.next_callback(caller)?,
            _ if self.call(caller, id, options)? == TrapOutcome::Blocked => return Ok(TrapOutcome::Blocked),
            _ => {}
        }
        // Detours stack: the one that is added last runs first.
        if !self.worker_runs && self.devices().any(|(_, device)| device.has_callbacks()) {
            self.start_worker(caller)?;
        }
        if !caller.stdout.is_empty() {
            self.print(caller)?;
        }
        Ok(TrapOutcome::Done)
    }

    fn devices(&mut self) -> impl Iterator<Item = (usize, &mut dyn DeviceControl)> {
        self.sessions.iter_mut().filter_map(|(&plugin, session)| Some((plugin, session.device()?)))
    }

    fn call(&mut self, caller: &mut Caller<'_>, id: TrapId, options: &Options) -> Result<TrapOutcome, Fatal> {
        let catalog = caller.catalog;
        let unknown = || Fatal(format!("the program reached the unknown trap {}", id.0));
        let (plugin, function) = catalog.function(id).ok_or_else(unknown)?;
        let rival = self.devices().map(|(owner, _)| owner).find(|&owner| owner != plugin);
        let session = self.sessions.entry(plugin).or_insert_with(|| catalog.plugins[plugin].start(options));
        let registers = caller.program.general_registers();
        let waiter = (caller.tid(), registers.rsp);
        if let (Some(operations), Some(device)) = (self.waits.get(&waiter), session.device())
            && !operations.iter().all(|&operation| device.is_complete(operation))
        {
            return Ok(TrapOutcome::Blocked);
        }
        self.waits.remove(&waiter);
        caller.prepare()?;
        let arguments =
            [registers.rdi, registers.rsi, registers.rdx, registers.rcx, registers.r8, registers.r9];
        let began = Span::now();
        let (started, mut call) =
            (session.device().is_some(), Call::new(caller, arguments, HostAddr(registers.rsp)));
        // The call that starts a device may start a driver's process, which should have all cores.
        let reply = if started {
            session.call(function, &mut call)
        } else {
            rewarp_host::on_all_cores(|| session.call(function, &mut call))
        }?;
        if let Some(rival) = rival.filter(|_| session.device().is_some()) {
            let [first, second] = [rival, plugin].map(|it| catalog.plugins[it].name());
            return Err(Fatal(format!(
                "cannot record a process that uses both {first} and {second}; run them in separate processes"
            )));
        }
        if session.device().is_some() {
            log_call(caller, function, began)?;
        }
        match reply {
            Reply::Return(value) => caller.emulate_return(value)?,
            // What the call has done so far is one event. The thread stays at the trap, and blocks there.
            Reply::Wait(operations) => _ = self.waits.insert(waiter, operations),
        }
        Ok(TrapOutcome::Done)
    }

    fn detour(
        &mut self,
        caller: &mut Caller<'_>,
        to: HostAddr,
        with: [u64; 4],
        why: Purpose,
    ) -> Result<(), Fatal> {
        self.detours.entry(caller.tid()).or_default().push(caller.detour(to, with, why)?);
        Ok(())
    }

    fn returned(&mut self, caller: &mut Caller<'_>) -> Result<(), Fatal> {
        let detour = self.detours.get_mut(&caller.tid()).and_then(Vec::pop);
        let Detour { resume, purpose } =
            detour.ok_or_else(|| Fatal("a runtime callback returned twice".into()))?;
        let result = caller.program.general_registers().rax as i32;
        caller.program.set_general_registers(&resume);
        match purpose {
            Purpose::Print(at, len) => self.spare_buffer = Some((at, len)),
            Purpose::StartWorker if result != 0 => {
                let cause = std::io::Error::from_raw_os_error(result);
                return Err(Fatal(format!("cannot start a thread for the runtime's callbacks: {cause}")));
            }
            Purpose::StartWorker | Purpose::DetachWorker => {}
            Purpose::Callback { plugin, operation } => {
                if let Some((_, device)) = self.devices().find(|(owner, _)| *owner == plugin) {
                    device.callback_returned(caller, operation)?;
                }
            }
        }
        Ok(())
    }

    fn print(&mut self, caller: &mut Caller<'_>) -> Result<(), Fatal> {
        let mut text = std::mem::take(&mut caller.stdout);
        let Ok(printf) = caller.libc("printf") else {
            return caller.program.output(libc::STDOUT_FILENO, &text).map_err(fatal);
        };
        text.retain(|&byte| byte != 0);
        text.push(0);
        let needed = (text.len() as u64).next_power_of_two();
        let (at, len) = match self.spare_buffer.take_if(|(_, len)| *len >= needed) {
            Some(buffer) => buffer,
            None => (caller.reserve(needed)?, needed),
        };
        caller.program.write(at, &text).map_err(fatal)?;
        let format = caller.constant(b"%s\0")?;
        self.detour(caller, printf, [format.0, at.0, 0, 0], Purpose::Print(at, len))
    }

    /// The worker lives only while there are callbacks, so it never keeps a process alive.
    fn start_worker(&mut self, caller: &mut Caller<'_>) -> Result<(), Fatal> {
        let handle = self.worker_handle.map_or_else(|| caller.reserve(8), Ok)?;
        (self.worker_handle, self.worker_runs) = (Some(handle), true);
        let arguments = [handle.0, 0, caller.trap_address(WORKER_STARTED)?.0, handle.0];
        self.detour(caller, caller.libc("pthread_create")?, arguments, Purpose::StartWorker)
    }

    fn detach_worker(&mut self, caller: &mut Caller<'_>) -> Result<(), Fatal> {
        let (mut registers, mut handle) = (caller.program.general_registers(), [0; 8]);
        caller.program.read(HostAddr(registers.rdi), &mut handle).map_err(fatal)?;
        registers.rip = caller.trap_address(WORKER_IDLE)?.0;
        caller.program.set_general_registers(&registers);
        // A static executable may lack the function. Its workers' stacks are then not reused.
        let Ok(detach) = caller.libc("pthread_detach") else { return Ok(()) };
        self.detour(caller, detach, [u64::from_le_bytes(handle), 0, 0, 0], Purpose::DetachWorker)
    }

    fn next_callback(&mut self, caller: &mut Caller<'_>) -> Result<(), Fatal> {
        let next = self.devices().find_map(|(plugin, device)| Some((plugin, device.take_callback()?)));
        let Some((plugin, (operation, callback))) = next else {
            self.worker_runs = false;
            return caller.emulate_return(0);
        };
        self.detour(caller, callback.function, callback.arguments, Purpose::Callback { plugin, operation })
    }
}
