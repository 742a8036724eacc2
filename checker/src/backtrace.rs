//! A replay of one process on the host, with the symbols that a backtrace needs.
//!
//! Device records say which event made a call, but not which line. The checks that need a line, or that watch the
//! host's own accesses, drive a [`Replay`] to that event and ask it.

use std::collections::HashMap;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use rewarp_analysis::DeviceLog;
use rewarp_host::replay::{Goal, Machine, Mapping, Moment, Stop};
use rewarp_schema::{Blob, EventIndex, HostAddr, Pid, Tid, Trace};
use rewarp_symbols::{Calls, Loaded, Scope, Symbols, Unwinding};

use crate::error::Error;
use crate::finding::Frame;
use crate::frames::{frame_of, read_file};

const MAX_FRAMES: usize = 64;
const MAX_KNOWN_STACKS: usize = 4096;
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
    pub trace: &'a Trace,
    files: HashMap<PathBuf, Blob>,
    symbols: HashMap<PathBuf, Rc<Symbols>>,
    /// The mappings of files, in order, and the moment at which they were listed.
    mappings: Rc<[Mapping]>,
    listed_at: Option<Moment>,
    /// The native frames of stacks that have been seen, by their return addresses. A long run repeats a few.
    known_stacks: HashMap<Vec<u64>, Vec<Frame>>,
}

impl<'a> Replay<'a> {
    pub fn start(log: &'a DeviceLog) -> Result<Self, Error> {
        Self::towards(log.trace(), log.pid(), EventIndex(0))
    }

    /// Starts from the last keyframe before `event`.
    pub fn towards(trace: &'a Arc<Trace>, process: Option<Pid>, event: EventIndex) -> Result<Self, Error> {
        Ok(Replay {
            machine: Machine::start_towards(trace.clone(), process, event)?,
            trace,
            files: rewarp_host::replay::files(trace)?.into_iter().collect(),
            symbols: HashMap::new(),
            mappings: Rc::default(),
            listed_at: None,
            known_stacks: HashMap::new(),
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

    /// Like [`Replay::go_to`], but from the nearest keyframe if that lies ahead.
    pub fn skip_to(&mut self, event: EventIndex) -> Result<bool, Error> {
        self.machine.skip_towards(event)?;
        self.go_to(event)
    }

    /// The process's mappings of files, in order.
    pub fn mappings(&mut self) -> Rc<[Mapping]> {
        let now = Some(self.machine.now());
        if self.listed_at != now {
            let mappings: Rc<[_]> =
                self.machine.mappings().into_iter().filter(|it| it.path.is_some()).collect();
            let is_code = |it: &&Mapping| it.prot & libc::PROT_EXEC != 0;
            if mappings.iter().filter(is_code).ne(self.mappings.iter().filter(is_code)) {
                self.known_stacks.clear();
            }
            self.mappings = mappings;
            self.listed_at = now;
        }
        self.mappings.clone()
    }

    /// Calls `look` with a view of the process's symbols and memory. Each file is parsed at its first use.
    pub fn with_calls<T>(&mut self, look: impl FnOnce(&mut Calls) -> T) -> T {
        let mappings = self.mappings();
        let machine = &self.machine;
        let parse = |path: &PathBuf| {
            let bytes = self.files.get(path).and_then(|blob| self.trace.read_blob(blob).ok());
            let read = |debug_file: &_| read_file(self.trace, debug_file, MAX_DEBUG_BYTES);
            Rc::new(Symbols::parse_host(path, &bytes.unwrap_or_default(), read))
        };
        let mut find = |pc: u64| {
            let below = &mappings[..mappings.partition_point(|it| it.start.0 <= pc)];
            let mapping = below.last().filter(|it| pc - it.start.0 < it.len)?;
            let symbols = self.symbols.entry(mapping.path.clone()?).or_insert_with_key(parse).clone();
            Loaded::mapped(symbols, mapping.offset.checked_add(pc - mapping.start.0)?, pc)
        };
        look(&mut Calls {
            loaded: &mut |pc| find(pc).unwrap_or_default(),
            read: &|at, into| machine.read(HostAddr(at), into),
        })
    }

    /// The registers from which a thread's stack is unwound.
    fn unwinding(&self, thread: Tid) -> Option<Unwinding> {
        let registers = self.machine.general_registers(thread).ok()?;
        Some(Unwinding { pc: registers.rip, sp: registers.rsp, fp: registers.rbp })
    }

    /// Finds the stack frame that holds `address`, and returns the registers that its caller will have once it
    /// returns. The thread must be stopped in a call of the runtime.
    pub fn caller_of_frame_holding(&mut self, address: u64) -> Option<Unwinding> {
        let at = self.unwinding(self.machine.current_thread()).filter(|it| it.sp <= address)?;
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
        self.return_addresses_of(self.machine.current_thread(), stopped, most)
    }

    fn return_addresses_of(&mut self, thread: Tid, stopped: Stopped, most: usize) -> Vec<u64> {
        let Some(at) = self.unwinding(thread) else { return Vec::new() };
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
        self.backtrace_of(self.machine.current_thread(), stopped)
    }

    pub fn backtrace_of(&mut self, thread: Tid, stopped: Stopped) -> Vec<Frame> {
        let addresses = self.return_addresses_of(thread, stopped, MAX_FRAMES);
        let mappings = self.mappings();
        let files = mappings.iter().filter_map(|it| Some((it.path.as_deref()?, it.start.0)));
        let registers = self.machine.general_registers(thread);
        let thread_pointer = registers.map_or(0, |it| it.fs_base);
        let (native, python) = self.with_calls(|calls| {
            let interpreter = calls.interpreter(files);
            calls.split_at_python(&addresses, interpreter.as_ref(), thread_pointer)
        });
        let mut frames = self.native_frames(native);
        frames.extend(python.into_iter().map(frame_of));
        frames
    }

    fn native_frames(&mut self, addresses: &[u64]) -> Vec<Frame> {
        if let Some(frames) = self.known_stacks.get(addresses) {
            return frames.clone();
        }
        let scopes = self.with_calls(|calls| calls.frames(addresses));
        let frames: Vec<_> = scopes.into_iter().map(frame_of).collect();
        if self.known_stacks.len() == MAX_KNOWN_STACKS {
            self.known_stacks.clear();
        }
        self.known_stacks.insert(addresses.to_vec(), frames.clone());
        frames
    }
}
