//! Has the program's own interpreter evaluate an expression, in a throw-away copy of the process.
//!
//! The copy's thread is made to call CPython's C API: it takes the GIL, loads the *inspector* (the scripts in
//! `python/rewarp_inspector`), and asks that. The copy is dropped afterwards, so an expression cannot change the
//! recording. Of the syscalls that a copy cannot make, a few are answered here.

use std::cell::LazyCell;
use std::collections::BTreeSet;
use std::sync::atomic::AtomicBool;

use rewarp_api::DeviceMemory;
use rewarp_host::replay::{DetourGoal, DetourStop, Machine};
use rewarp_schema::{DeviceAddr, HostAddr, Tid};

use super::{Interpreter, Object, with_reader};
use crate::tensor::{Description, Tensor};
use crate::timeline::HostTrack;
use crate::{Error, Result};

const INSPECTOR: &str = concat!(
    include_str!("../../python/rewarp_inspector/arrays.py"),
    include_str!("../../python/rewarp_inspector/copies.py"),
    include_str!("../../python/rewarp_inspector/expressions.py"),
    include_str!("../../python/rewarp_inspector/requests.py"),
);
/// The inspector reads the device's memory with `pread` from this descriptor.
const DEVICE_MEMORY: u64 = 0x7fff_fff0;
const MOST_READ_BYTES: u64 = 1 << 30;
/// The start symbols of `PyRun_String`.
const PY_FILE_INPUT: u64 = 257;
const PY_EVAL_INPUT: u64 = 258;
/// Nothing is mapped here, so a call that returns to it stops.
const RETURN_ADDRESS: u64 = 0x10;
/// A call leaves this many bytes free below the thread's stack pointer, where its own code may keep data.
const STACK_GAP: u64 = 1024;
const STACK_ALIGNMENT: u64 = 16;
const SYSCALL: [u8; 2] = [0x0f, 0x05];
const DIRECTION_FLAG: u64 = 1 << 10;

#[derive(Clone, Copy)]
pub enum Request<'a> {
    Locals,
    /// The tensors that the frame's variables are or hold, each with an expression for it.
    Tensors,
    Value(&'a str),
    /// The members of a value. Each one's name is the text to append to the expression, such as `.weight`.
    Members(&'a str),
    /// A breakpoint's condition. There is an answer only if it holds.
    Condition(&'a str),
}

#[derive(Default)]
pub struct Answer {
    pub name: String,
    pub text: String,
    /// The address of its object.
    pub object: u64,
    pub tensor: Option<Description>,
    pub has_members: bool,
    /// It was computed on the CPU, from copies of a device's arrays.
    pub is_from_copies: bool,
}

/// Where an expression is evaluated.
pub struct Context<'a> {
    pub interpreter: &'a Interpreter,
    pub thread_pointer: u64,
    /// Which frame is meant, as the number of its callers.
    pub callers: usize,
    /// In a launch, the device's memory at that step. Otherwise it is as the work that has been asked for leaves it.
    pub launch_memory: Option<DeviceMemory>,
}

/// Calls functions of the C API on one thread.
struct Caller<'a> {
    machine: &'a mut Machine,
    interpreter: &'a Interpreter,
    thread: Tid,
    interrupt: &'a AtomicBool,
    /// Reads device memory, and returns how many bytes were readable. It returns `None` if the host's copy is the
    /// newer.
    read_device: &'a dyn Fn(DeviceAddr, &mut [u8]) -> Option<usize>,
}

impl Caller<'_> {
    fn call(&mut self, name: &str, arguments: [u64; 5]) -> Result<u64> {
        let lacks = || Error::refused(format!("this Python does not export {name}"));
        let mut registers = self.machine.registers(self.thread)?;
        let general = &mut registers.general;
        general.rip = self.interpreter.function(name).ok_or_else(lacks)?;
        let aligned = general.rsp.wrapping_sub(STACK_GAP) / STACK_ALIGNMENT * STACK_ALIGNMENT;
        general.rsp = aligned.wrapping_sub(size_of::<u64>() as u64);
        general.eflags &= !DIRECTION_FLAG;
        [general.rdi, general.rsi, general.rdx, general.rcx, general.r8] = arguments;
        self.machine.detour_write(HostAddr(general.rsp), &RETURN_ADDRESS.to_le_bytes())?;
        self.machine.detour_set_registers(self.thread, &registers)?;

        let stop = self.run()?;
        let after = self.machine.general_registers(self.thread)?;
        let why = match stop {
            _ if after.rip == RETURN_ADDRESS => return Ok(after.rax),
            DetourStop::Interrupted => return Err(Error::Interrupted),
            DetourStop::Refused(what) => {
                format!("the expression needs {what}, which cannot be made in a recording")
            }
            DetourStop::Unavailable(path) => {
                format!("the expression needs a page of {path:?} that neither the trace nor this machine has")
            }
            DetourStop::Fault(_) | DetourStop::Reached => {
                "the interpreter crashed in the copy; `py next` goes to where it is at rest".into()
            }
        };
        Err(Error::refused(why))
    }

    /// The result of a syscall that the copy cannot make, if the expression can go on all the same.
    fn answer(&mut self, call: &libc::user_regs_struct) -> Result<Option<i64>> {
        // To take a lock, CPython reads the clock for a deadline, and does without one.
        if call.rax == libc::SYS_clock_gettime as u64 {
            return Ok(Some(-i64::from(libc::ENOSYS)));
        }
        // JAX's locks note their owner.
        if call.rax == libc::SYS_gettid as u64 {
            return Ok(Some(self.thread.0.into()));
        }
        if call.rax != libc::SYS_pread64 as u64 || call.rdi != DEVICE_MEMORY || call.rdx > MOST_READ_BYTES {
            return Ok(None);
        }
        let mut bytes = vec![0; call.rdx as usize];
        let on_device = (self.read_device)(DeviceAddr(call.r10), &mut bytes);
        if on_device.unwrap_or_else(|| self.machine.read(HostAddr(call.r10), &mut bytes)) < bytes.len() {
            return Ok(Some(-i64::from(libc::EFAULT)));
        }
        self.machine.detour_write(HostAddr(call.rsi), &bytes)?;
        Ok(Some(bytes.len() as i64))
    }

    fn run(&mut self) -> Result<DetourStop> {
        let breakpoints = &BTreeSet::new();
        let goal = DetourGoal {
            thread: self.thread,
            single_step: false,
            breakpoints,
            interrupt: Some(self.interrupt),
        };
        loop {
            let stop = self.machine.detour_run(&goal, &mut |_, _| {})?;
            let mut registers = self.machine.registers(self.thread)?;
            let mut code = [0; SYSCALL.len()];
            self.machine.read(HostAddr(registers.general.rip), &mut code);
            if code != SYSCALL || !matches!(stop, DetourStop::Refused(_)) {
                return Ok(stop);
            }
            let Some(result) = self.answer(&registers.general)? else { return Ok(stop) };
            registers.general.rax = result as u64;
            registers.general.rip += SYSCALL.len() as u64;
            self.machine.detour_set_registers(self.thread, &registers)?;
        }
    }

    /// Runs Python source, and returns its value, or `None` if it raises an exception.
    fn run_string(&mut self, text: &str, start: u64, namespace: u64) -> Result<Option<Object>> {
        let bytes = [text.as_bytes(), &[0]].concat();
        let at = self.machine.detour_allocate(bytes.len() as u64, libc::PROT_READ | libc::PROT_WRITE)?;
        self.machine.detour_write(at, &bytes)?;
        let result = self.call("PyRun_StringFlags", [at.0, start, namespace, namespace, 0])?;
        Ok(if result == 0 { None } else { Some(Object(result)) })
    }

    /// Evaluates `question` with the inspector loaded. Returns `None` if this thread would have to wait for the GIL.
    fn ask(&mut self, question: &str) -> Result<Option<Vec<u8>>> {
        match self.call("PyGILState_Ensure", [0; 5]) {
            Err(Error::Refused(_)) => return Ok(None),
            taken => taken?,
        };
        // The thread may be in the middle of an instruction, where the collector would find its frame in disorder.
        self.call("PyGC_Disable", [0; 5])?;
        self.call("PyErr_Clear", [0; 5])?;
        let namespace = self.call("PyDict_New", [0; 5])?;
        let failed =
            || Error::refused("the interpreter cannot run code here; `py next` goes to where it can");
        self.run_string(INSPECTOR, PY_FILE_INPUT, namespace)?.ok_or_else(failed)?;
        let answer = self.run_string(question, PY_EVAL_INPUT, namespace)?.ok_or_else(failed)?;
        with_reader(self.machine, self.interpreter, |reader| reader.bytes(answer))
            .ok_or_else(failed)
            .map(Some)
    }
}

/// Parses the inspector's reply, whose fields are separated by NULs. The first is an exception's text, or empty. Then
/// each answer has six.
fn parse(reply: &[u8]) -> Result<Vec<Answer>> {
    let reply = String::from_utf8_lossy(reply);
    let fields: Vec<_> = reply.split('\0').collect();
    if let Some(exception) = fields.first().filter(|text| !text.is_empty()) {
        return Err(Error::refused(crate::printable(exception)));
    }
    let answer = |[name, text, object, tensor, has_members, is_from_copies]: &[&str; 6]| Answer {
        name: name.to_string(),
        text: text.to_string(),
        object: object.parse().unwrap_or_default(),
        tensor: serde_json::from_str(tensor).ok(),
        has_members: *has_members == "1",
        is_from_copies: *is_from_copies == "1",
    };
    Ok(fields[1..].as_chunks().0.iter().map(answer).collect())
}

/// Answers a request on the first thread that can take the GIL, trying the frame's own thread first.
pub fn evaluate(host: &mut HostTrack, context: Context, request: Request) -> Result<Vec<Answer>> {
    let Context { interpreter, thread_pointer, callers, launch_memory } = context;
    let (function, expression) = match request {
        Request::Locals => ("local_values", ""),
        Request::Tensors => ("named_tensors", ""),
        Request::Value(text) => ("value", text),
        Request::Members(text) => ("member_values", text),
        Request::Condition(text) => ("condition", text),
    };
    // A string in JSON is a valid Python literal too.
    let question =
        format!("reply({function}, {thread_pointer}, {callers}, {})", serde_json::json!(expression));
    let interrupt = &host.interrupt();
    let log = host.log.clone();
    let event = host.now().event;
    let is_in_launch = launch_memory.is_some();
    // Device memory may have to be recomputed, so it is fetched only if the expression reads it.
    let memory = LazyCell::new(|| launch_memory.unwrap_or_else(|| log.memory_once_done(event)));
    let read_device = &|at, into: &mut [u8]| {
        let allocation = memory.allocation_at(at)?;
        if allocation.is_mirrored() && !is_in_launch {
            return None;
        }
        Some(memory.read_allocated(at, into))
    };
    let machine = host.machine_mut()?;
    machine.end_detour()?;
    let mut threads: Vec<_> = machine.threads().into_iter().map(|thread| thread.tid).collect();
    threads.sort_by_key(|&tid| !machine.general_registers(tid).is_ok_and(|it| it.fs_base == thread_pointer));
    for thread in threads {
        let reply = Caller { machine, interpreter, thread, interrupt, read_device }.ask(&question);
        let mut answers = reply.and_then(|reply| reply.map(|bytes| parse(&bytes)).transpose());
        if let (Ok(Some(answers)), Request::Value(_)) = (&mut answers, request) {
            let tensors = answers.iter_mut().filter_map(|answer| answer.tensor.as_mut());
            for tensor in tensors.filter(|tensor| tensor.device == "cpu") {
                Tensor::detach(tensor, |at, into| machine.read(HostAddr(at), into));
            }
        }
        machine.end_detour()?;
        if let Some(answers) = answers? {
            return Ok(answers);
        }
    }
    Err(Error::refused("no thread can take the GIL here; `py next` goes to where one has it"))
}
