//! A replay of one process on the host, with the symbols that a backtrace needs.
//!
//! Device records say which event made a call, but not which line. The checks that need a line, or that watch the
//! host's own accesses, drive a [`Replay`] to that event and ask it.

use std::collections::HashMap;
use std::path::PathBuf;
use std::rc::Rc;

use rewarp_analysis::DeviceLog;
use rewarp_host::replay::{Goal, Machine, Mapping, Options, Stop};
use rewarp_schema::{Blob, EventIndex, HostAddr, Trace};
use rewarp_symbols::{Calls, Loaded, Scope, Symbols, Unwinding};

use crate::error::Error;
use crate::finding::Frame;
use crate::frames::{frame_of, read_file};

const MAX_FRAMES: usize = 64;
const MAX_DEBUG_BYTES: u64 = 4 << 30;

/// Where the current thread stands.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stopped {
    /// At the entry of a runtime's function, which is left out of its backtrace.
    InCall,
    AfterAccess,
}

/// One process's replay, with its symbols.
pub struct Replay<'a> {
    pub machine: Machine,
    trace: &'a Trace,
    files: HashMap<PathBuf, Blob>,
    symbols: HashMap<PathBuf, Rc<Symbols>>,
}

impl<'a> Replay<'a> {
    pub fn start(log: &'a DeviceLog) -> Result<Self, Error> {
        let options = Options { process: log.pid(), ..Options::default() };
        Ok(Replay {
            machine: Machine::start(log.trace().clone(), options)?,
            trace: log.trace(),
            files: rewarp_host::replay::files(log.trace())?.into_iter().collect(),
            symbols: HashMap::new(),
        })
    }

    /// Runs to `goal`, and does not stop for signals on the way.
    pub fn run(&mut self, goal: &Goal<'_>) -> Result<Stop, Error> {
        loop {
            match self.machine.run(goal, &mut |_, _| {})? {
                Stop::Signal(_) => {}
                stop => return Ok(stop),
            }
        }
    }

    /// Runs to just before `event`. Returns false if the process ends first.
    pub fn go_to(&mut self, event: EventIndex) -> Result<bool, Error> {
        let stop = self.run(&Goal { before_event: Some(event), ..Goal::default() })?;
        Ok(stop != Stop::End && self.machine.now().event == event)
    }

    /// Calls `look` with a view of the process's symbols and memory. Each file is parsed at its first use.
    pub fn with_calls<T>(&mut self, look: impl FnOnce(&mut Calls) -> T) -> T {
        let machine = &self.machine;
        let mappings = machine.mappings();
        let parse = |path: &PathBuf| {
            let bytes = self.files.get(path).and_then(|blob| self.trace.read_blob(blob).ok());
            let read = |debug_file: &_| read_file(self.trace, debug_file, MAX_DEBUG_BYTES);
            Rc::new(Symbols::parse_host(path, &bytes.unwrap_or_default(), read))
        };
        let mut find = |pc: u64| {
            let mapping = mappings.iter().find(|it| pc.wrapping_sub(it.start.0) < it.len)?;
            let symbols = self.symbols.entry(mapping.path.clone()?).or_insert_with_key(parse).clone();
            Loaded::mapped(symbols, mapping.offset.checked_add(pc - mapping.start.0)?, pc)
        };
        look(&mut Calls {
            loaded: &mut |pc| find(pc).unwrap_or_default(),
            read: &|at, into| machine.read(HostAddr(at), into),
        })
    }

    /// The current thread's registers from which its stack is unwound.
    fn unwinding(&self) -> Option<Unwinding> {
        let registers = self.machine.registers(self.machine.current_thread()).ok()?.general;
        Some(Unwinding { pc: registers.rip, sp: registers.rsp, fp: registers.rbp })
    }

    /// Finds the stack frame that holds `address`, and returns the registers that its caller will have once it
    /// returns. The thread must be stopped in a call of the runtime.
    pub fn caller_of_frame_holding(&mut self, address: u64) -> Option<Unwinding> {
        let at = self.unwinding().filter(|it| it.sp <= address)?;
        self.with_calls(|calls| calls.callers(at, true).find(|caller| address < caller.sp))
    }

    fn c_library(&self) -> impl Iterator<Item = Mapping> + use<> {
        let is_c_library =
            |path: &PathBuf| path.file_name().is_some_and(|it| it.to_string_lossy().starts_with("libc."));
        self.machine.mappings().into_iter().filter(move |it| it.path.as_ref().is_some_and(is_c_library))
    }

    pub fn c_library_function(&mut self, name: &str) -> Option<HostAddr> {
        let start = self.c_library().next()?.start;
        let Loaded { symbols, bias } = self.with_calls(|calls| (calls.loaded)(start.0));
        Some(HostAddr(symbols.function_named(name)?.code.start.wrapping_add(bias)))
    }

    /// Whether the instruction just executed is one of the user's own lines, and so no call of the system or a runtime.
    pub fn is_in_program(&mut self) -> bool {
        let pc = self.machine.now().pc.0;
        self.with_calls(|calls| (calls.loaded)(pc).frames(pc).iter().any(Scope::is_users))
    }

    pub fn is_in_c_library(&self) -> bool {
        let pc = self.machine.now().pc;
        self.c_library().any(|it| pc.0.wrapping_sub(it.start.0) < it.len)
    }

    /// The current thread's return addresses, innermost first.
    pub fn return_addresses(&mut self, stopped: Stopped, most: usize) -> Vec<u64> {
        let Some(at) = self.unwinding() else { return Vec::new() };
        let mut addresses = Vec::new();
        if stopped == Stopped::AfterAccess {
            addresses.push(at.pc);
        }
        let callers = most - addresses.len();
        self.with_calls(|calls| {
            addresses.extend(calls.return_addresses(at, stopped == Stopped::InCall).take(callers))
        });
        addresses
    }

    pub fn backtrace(&mut self, stopped: Stopped) -> Vec<Frame> {
        let addresses = self.return_addresses(stopped, MAX_FRAMES);
        let mappings = self.machine.mappings();
        let files = mappings.iter().filter_map(|it| Some((it.path.as_deref()?, it.start.0)));
        let registers = self.machine.general_registers(self.machine.current_thread());
        let thread_pointer = registers.map_or(0, |it| it.fs_base);
        let scopes = self.with_calls(|calls| {
            let interpreter = calls.interpreter(files);
            calls.frames_with_python(&addresses, interpreter.as_ref(), thread_pointer)
        });
        scopes.into_iter().map(frame_of).collect()
    }
}
