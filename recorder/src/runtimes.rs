//! The runtimes of one process, and the calls that its threads make to them.
//!
//! This file takes one call from its trap to its return. A plugin may answer at once. Or the call may have to wait
//! for the device, and its thread then stays at the trap and tries again.

use std::collections::BTreeMap;

use libc::user_regs_struct;
use rewarp_api::plugin::{Call, Callback, DeviceControl, Fatal, Host, Options, Reply, Session, Shortcut};
use rewarp_device::log_call;
use rewarp_host::record::{Continuation, TrapId, TrapOutcome};
use rewarp_schema::device::Span;
use rewarp_schema::{HostAddr, OperationId, Tid};
use rustc_hash::FxHashMap;

use crate::callbacks::Detours;
use crate::catalog::{Catalog, Handling, PluginIndex};
use crate::detour::{Purpose, RETURNED, WORKER_IDLE, WORKER_STARTED};
use crate::dormant::STARTING;
use crate::permits::permit_of;
use crate::process::Caller;

/// Names a call in progress. A signal handler may call the runtime during a wait, so the thread is not enough.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct CallSite {
    tid: Tid,
    stack: u64,
}

/// Why a call has not returned. Its thread stays at the trap, where it can take signals.
enum Wait {
    /// The plugin is asked again once these are complete.
    Operations(Vec<OperationId>),
    /// The plugin has answered `result`, but a kernel of the call is paused. A signal handler may never return to the
    /// call, so `registers` tell it from a later one at the same place.
    PausedKernel { result: u64, registers: Box<user_regs_struct> },
}

#[derive(Default)]
pub struct Runtimes {
    sessions: BTreeMap<PluginIndex, Box<dyn Session>>,
    waits: FxHashMap<CallSite, Wait>,
    pub detours: Detours,
}

impl Runtimes {
    /// The runtimes of a child that `fork` has made of this process.
    pub fn forked(&self) -> Self {
        let sessions = self.sessions.iter().map(|(&plugin, session)| (plugin, session.forked())).collect();
        Self { sessions, ..Self::default() }
    }

    pub fn shortcut(&self, catalog: &Catalog, id: TrapId, thread: Tid) -> Option<Shortcut> {
        let (plugin, function) = catalog.function(id)?;
        self.sessions.get(&plugin)?.shortcut(function, thread)
    }

    pub fn thread_ended(&mut self, tid: Tid) {
        self.sessions.values_mut().for_each(|session| session.thread_ended(tid));
    }

    pub fn devices(&mut self) -> impl Iterator<Item = (PluginIndex, &mut dyn DeviceControl)> {
        self.sessions.iter_mut().filter_map(|(&plugin, session)| Some((plugin, session.device()?)))
    }

    pub fn trap(
        &mut self,
        caller: &mut Caller<'_>,
        id: TrapId,
        options: &Options,
    ) -> Result<TrapOutcome, Fatal> {
        // The thread has gone on from a deferred call, so it can make no detour.
        if caller.is_deferred() {
            return self.call(caller, id, options);
        }
        let outcome = match id {
            RETURNED => self.returned(caller, options)?,
            WORKER_STARTED => self.detach_worker(caller)?,
            WORKER_IDLE => self.next_callback(caller)?,
            STARTING => caller.skip_constructors().map(|()| TrapOutcome::Done)?,
            _ => self.call(caller, id, options)?,
        };
        // Detours stack: the one that is added last runs first.
        let mut is_diverted = self.start_worker_if_needed(caller)?;
        if !caller.stdout.is_empty() {
            self.print(caller)?;
            is_diverted = true;
        }
        Ok(if is_diverted { TrapOutcome::Done } else { outcome })
    }

    /// Lets a paused kernel go on. Returns false if it has paused again.
    pub fn resume_kernel(&mut self, caller: &mut Caller<'_>) -> Result<bool, Fatal> {
        for (_, device) in self.devices() {
            device.resume(caller)?;
        }
        Ok(!caller.has_paused_kernel())
    }

    pub fn call(
        &mut self,
        caller: &mut Caller<'_>,
        id: TrapId,
        options: &Options,
    ) -> Result<TrapOutcome, Fatal> {
        let registers = caller.program.general_registers();
        let site = CallSite { tid: caller.tid(), stack: registers.rsp };
        if caller.is_deferred() {
            // A signal's handler has left any earlier call at this place for good.
            self.waits.remove(&site);
        }
        if self.waits.contains_key(&site) && !(self.resume_kernel(caller)? && self.is_over(site)) {
            return Ok(TrapOutcome::Blocked);
        }
        if let Some(Wait::PausedKernel { result, registers: before }) = self.waits.remove(&site)
            && (user_regs_struct { eflags: registers.eflags, ..*before }) == registers
        {
            caller.emulate_return(result)?;
            return Ok(TrapOutcome::Done);
        }
        // A call that must wait is `Done` too, with its thread still at the trap. So what it has done so far becomes an
        // event.
        match self.ask_plugin(caller, id, options)? {
            Reply::Return(result) if caller.has_paused_kernel() => {
                self.waits.insert(site, Wait::PausedKernel { result, registers: Box::new(registers) });
            }
            Reply::Return(result) => {
                if result == 0 && self.devices().any(|(_, device)| device.deferral().is_some()) {
                    give_permit(caller, id, &registers, Continuation::Returns);
                }
                caller.emulate_return(result)?;
            }
            Reply::Exit(status) => caller.exit(status)?,
            Reply::Proceed(arguments) => {
                caller.proceed(arguments)?;
                let own_code = caller.program.general_registers().rip;
                give_permit(caller, id, &registers, Continuation::JumpsTo(own_code));
            }
            Reply::Call(Callback { function, arguments }) => {
                let purpose = Purpose::Call { trap: id, results: std::mem::take(&mut caller.results) };
                self.detour(caller, function, arguments, purpose)?;
            }
            Reply::Wait(operations) => drop(self.waits.insert(site, Wait::Operations(operations))),
        }
        Ok(TrapOutcome::Done)
    }

    fn is_over(&mut self, site: CallSite) -> bool {
        let Some(Wait::Operations(operations)) = self.waits.get(&site) else { return true };
        let mut devices = self.sessions.values_mut().filter_map(|session| session.device());
        devices.all(|device| operations.iter().all(|&operation| device.is_complete(operation)))
    }

    fn ask_plugin(&mut self, caller: &mut Caller<'_>, id: TrapId, options: &Options) -> Result<Reply, Fatal> {
        let catalog = caller.catalog;
        let unknown = || Fatal(format!("the program reached the unknown trap {}", id.0));
        let (plugin, function) = catalog.function(id).ok_or_else(unknown)?;
        let rival = self.devices().map(|(owner, _)| owner).find(|&owner| owner != plugin);
        let session = self.sessions.entry(plugin).or_insert_with(|| catalog.plugins[plugin].start(options));
        caller.prepare()?;
        let user_regs_struct { rdi, rsi, rdx, rcx, r8, r9, rsp, .. } = caller.program.general_registers();
        let deferred_since = caller.program.deferred_since();
        let began = deferred_since.unwrap_or_else(Span::now);
        let mut call = Call::new(caller, [rdi, rsi, rdx, rcx, r8, r9], HostAddr(rsp));
        // The call that starts a device may start a driver's process, which should have all cores.
        let reply = if session.device().is_some() {
            session.call(function, &mut call)?
        } else {
            rewarp_host::on_all_cores(|| session.call(function, &mut call))?
        };
        if session.device().is_none() || catalog.handling(id) != Handling::Answered {
            return Ok(reply);
        }
        if let Some(rival) = rival {
            return Err(Fatal(format!(
                "cannot record a process that uses both {} and {}; run them in separate processes",
                catalog.plugins[rival].name(),
                catalog.plugins[plugin].name()
            )));
        }
        let time = if deferred_since.is_some() { Span { began, nanoseconds: 0 } } else { Span::since(began) };
        log_call(caller, function, time)?;
        Ok(reply)
    }
}

/// Gives the permit that the plugin has asked for, if it has. `registers` are those with which the call began.
fn give_permit(caller: &mut Caller<'_>, id: TrapId, registers: &user_regs_struct, outcome: Continuation) {
    if let Some(pattern) = caller.pattern.take()
        && !caller.is_deferred()
        && let Some(permit) = permit_of(&pattern, caller.program, registers, outcome)
    {
        caller.program.permit(id, &permit);
    }
}
