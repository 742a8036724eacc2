//! Has the recorded program do work for its runtime: print a kernel's output, and run callbacks on a worker thread.
//!
//! Plugins live in the recorder, but these things must happen in the program. So each is a *detour* (see
//! `detour.rs`): a call that one of its threads is made to make.

use std::collections::HashMap;

use rewarp_api::plugin::{Fatal, Host, Options};
use rewarp_host::record::TrapOutcome;
use rewarp_schema::{HostAddr, Tid};

use crate::detour::{Buffer, Detour, Purpose, WORKER_IDLE, WORKER_STARTED};
use crate::process::{Caller, fatal};
use crate::runtimes::Runtimes;

const PTHREAD_T_BYTES: usize = size_of::<libc::pthread_t>();

#[derive(Default)]
pub struct Detours {
    /// Each thread's detours in progress, the innermost last.
    by_thread: HashMap<Tid, Vec<Detour>>,
    /// A buffer that an earlier print has finished with, for the next one to reuse.
    spare_buffer: Option<Buffer>,
    /// Where `pthread_create` puts the worker's handle.
    worker_handle: Option<HostAddr>,
    worker_runs: bool,
}

impl Runtimes {
    pub fn detour(
        &mut self,
        caller: &mut Caller<'_>,
        function: HostAddr,
        arguments: [u64; 4],
        purpose: Purpose,
    ) -> Result<(), Fatal> {
        let detour = caller.detour(function, arguments, purpose)?;
        self.detours.by_thread.entry(caller.tid()).or_default().push(detour);
        Ok(())
    }

    /// Handles the return from a thread's innermost detour: restores its registers, and goes on with what the detour
    /// was for.
    pub fn returned(&mut self, caller: &mut Caller<'_>, options: &Options) -> Result<TrapOutcome, Fatal> {
        let detour = self.detours.by_thread.get_mut(&caller.tid()).and_then(Vec::pop);
        let Detour { resume, purpose } =
            detour.ok_or_else(|| Fatal("a runtime callback returned twice".into()))?;
        let result = caller.program.general_registers().rax;
        caller.program.set_general_registers(&resume);
        match purpose {
            Purpose::Print(buffer) => self.detours.spare_buffer = Some(buffer),
            Purpose::StartWorker if result as i32 != 0 => {
                let cause = std::io::Error::from_raw_os_error(result as i32);
                return Err(Fatal(format!("cannot start a thread for the runtime's callbacks: {cause}")));
            }
            Purpose::StartWorker | Purpose::DetachWorker => {}
            Purpose::Call { trap, results } => {
                caller.results = results;
                caller.results.push(result);
                return self.call(caller, trap, options);
            }
            Purpose::Callback { plugin, operation } => {
                if let Some((_, device)) = self.devices().find(|(owner, _)| *owner == plugin) {
                    device.callback_returned(caller, operation)?;
                }
            }
        }
        Ok(TrapOutcome::Done)
    }

    /// Prints through the program's own `printf`, so that the text keeps its place in the program's buffer.
    pub fn print(&mut self, caller: &mut Caller<'_>) -> Result<(), Fatal> {
        let mut text = std::mem::take(&mut caller.stdout);
        let Ok(printf) = caller.libc("printf") else {
            return caller.program.output(libc::STDOUT_FILENO, &text).map_err(fatal);
        };
        text.retain(|&byte| byte != 0);
        text.push(0);
        let len = (text.len() as u64).next_power_of_two();
        let buffer = match self.detours.spare_buffer.take_if(|spare| spare.len >= len) {
            Some(spare) => spare,
            None => Buffer { at: caller.reserve(len)?, len },
        };
        caller.program.write(buffer.at, &text).map_err(fatal)?;
        let format = caller.constant(b"%s\0")?;
        self.detour(caller, printf, [format.0, buffer.at.0, 0, 0], Purpose::Print(buffer))
    }

    /// Starts the worker thread if callbacks are waiting, and returns whether it did. The worker lives only while
    /// there are callbacks, so it never keeps a process alive.
    pub fn start_worker_if_needed(&mut self, caller: &mut Caller<'_>) -> Result<bool, Fatal> {
        if self.detours.worker_runs || !self.devices().any(|(_, device)| device.has_callbacks()) {
            return Ok(false);
        }
        let handle = match self.detours.worker_handle {
            Some(handle) => handle,
            None => caller.reserve(PTHREAD_T_BYTES as u64)?,
        };
        self.detours.worker_handle = Some(handle);
        self.detours.worker_runs = true;
        let arguments = [handle.0, 0, caller.trap_address(WORKER_STARTED)?.0, handle.0];
        self.detour(caller, caller.libc("pthread_create")?, arguments, Purpose::StartWorker)?;
        Ok(true)
    }

    /// Has a new worker detach itself, and then ask for its first callback. Its argument points to its own handle.
    pub fn detach_worker(&mut self, caller: &mut Caller<'_>) -> Result<TrapOutcome, Fatal> {
        let mut registers = caller.program.general_registers();
        let mut handle = [0; PTHREAD_T_BYTES];
        caller.program.read(HostAddr(registers.rdi), &mut handle).map_err(fatal)?;
        registers.rip = caller.trap_address(WORKER_IDLE)?.0;
        caller.program.set_general_registers(&registers);
        match caller.libc("pthread_detach") {
            Ok(detach) => {
                self.detour(caller, detach, [u64::from_le_bytes(handle), 0, 0, 0], Purpose::DetachWorker)?
            }
            Err(_) => {
                tracing::debug!("the program lacks pthread_detach, so the stacks of workers are not reused")
            }
        }
        Ok(TrapOutcome::Done)
    }

    /// Sends the idle worker into the next callback that is ready. It waits if none is, and ends if none is left.
    pub fn next_callback(&mut self, caller: &mut Caller<'_>) -> Result<TrapOutcome, Fatal> {
        // The end of the last callback may have started a kernel.
        if !self.resume_kernel(caller)? {
            return Ok(TrapOutcome::Blocked);
        }
        let next = self.devices().find_map(|(plugin, device)| Some((plugin, device.take_callback()?)));
        if let Some((plugin, (operation, callback))) = next {
            self.detour(
                caller,
                callback.function,
                callback.arguments,
                Purpose::Callback { plugin, operation },
            )?;
        } else if self.devices().any(|(_, device)| device.has_callbacks()) {
            return Ok(TrapOutcome::Blocked);
        } else {
            self.detours.worker_runs = false;
            caller.emulate_return(0)?;
        }
        Ok(TrapOutcome::Done)
    }
}
