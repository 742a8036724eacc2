//! Has the program's own interpreter evaluate an expression, in a throw-away copy of the process.

use std::collections::BTreeSet;
use std::sync::atomic::AtomicBool;

use rewarp_host::replay::{DetourGoal, DetourStop, Machine};
use rewarp_schema::{HostAddr, Tid};

use super::{Interpreter, Object, with_reader};
use crate::tensor::{Description, Tensor};
use crate::timeline::HostTrack;
use crate::{Error, Result};

const INSPECTOR: &str = include_str!("../../python/rewarp_inspector.py");
/// The start symbols of `PyRun_String`.
const PY_FILE_INPUT: u64 = 257;
const PY_EVAL_INPUT: u64 = 258;
/// Nothing is mapped here, so a call that returns to it stops.
const RETURN_ADDRESS: u64 = 0x10;
/// What the thread's own code may be using below its stack pointer, and more.
const STACK_GAP: u64 = 1024;
const STACK_ALIGNMENT: u64 = 16;
const SYSCALL: [u8; 2] = [0x0f, 0x05];
const DIRECTION_FLAG: u64 = 1 << 10;

#[derive(Clone, Copy)]
pub enum Request<'a> {
    Locals,
    /// Those that the variables are or hold, each with an expression for it.
    Tensors,
    Value(&'a str),
    /// It has an answer only if it holds.
    Condition(&'a str),
}

pub struct Answer {
    pub name: String,
    pub text: String,
    pub tensor: Option<Description>,
}

/// Calls functions of the C API on one thread.
struct Caller<'a> {
    machine: &'a mut Machine,
    interpreter: &'a Interpreter,
    thread: Tid,
    interrupt: &'a AtomicBool,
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
            DetourStop::Refused(what) => format!(
                "the expression needs {what}, which cannot be made in a recording; \
                 a tensor on a GPU can be printed and indexed, but not computed with"
            ),
            DetourStop::Unavailable(path) => {
                format!("the expression needs a page of {path:?} that neither the trace nor this machine has")
            }
            DetourStop::Fault(_) | DetourStop::Reached => {
                "the interpreter crashed in the copy; `py next` goes to where it is at rest".into()
            }
        };
        Err(Error::refused(why))
    }

    /// To take a lock, CPython reads the clock for a deadline, and does without one.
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
            let reads_clock = code == SYSCALL && registers.general.rax == libc::SYS_clock_gettime as u64;
            if !reads_clock || !matches!(stop, DetourStop::Refused(_)) {
                return Ok(stop);
            }
            registers.general.rax = -i64::from(libc::ENOSYS) as u64;
            registers.general.rip += SYSCALL.len() as u64;
            self.machine.detour_set_registers(self.thread, &registers)?;
        }
    }

    /// `None` if it raises an exception.
    fn run_string(&mut self, text: &str, start: u64, namespace: u64) -> Result<Option<Object>> {
        let bytes = [text.as_bytes(), &[0]].concat();
        let at = self.machine.detour_allocate(bytes.len() as u64, libc::PROT_READ | libc::PROT_WRITE)?;
        self.machine.detour_write(at, &bytes)?;
        let result = self.call("PyRun_StringFlags", [at.0, start, namespace, namespace, 0])?;
        Ok(if result == 0 { None } else { Some(Object(result)) })
    }

    /// `None` if the thread would have to wait for another to give up the GIL.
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

/// The inspector gives an exception's text, which is empty if there was none, and then three fields for each answer.
fn parse(reply: &[u8]) -> Result<Vec<Answer>> {
    let reply = String::from_utf8_lossy(reply);
    let fields: Vec<_> = reply.split('\0').collect();
    if let Some(exception) = fields.first().filter(|text| !text.is_empty()) {
        return Err(Error::refused(crate::printable(exception)));
    }
    let answer = |[name, text, tensor]: &[&str; 3]| Answer {
        name: name.to_string(),
        text: text.to_string(),
        tensor: serde_json::from_str(tensor).ok(),
    };
    Ok(fields[1..].as_chunks().0.iter().map(answer).collect())
}

/// In the frame of thread `thread_pointer` that has `callers` frames behind it.
pub fn evaluate(
    host: &mut HostTrack,
    interpreter: &Interpreter,
    thread_pointer: u64,
    callers: usize,
    request: Request,
) -> Result<Vec<Answer>> {
    let (function, expression) = match request {
        Request::Locals => ("local_values", ""),
        Request::Tensors => ("named_tensors", ""),
        Request::Value(text) => ("value", text),
        Request::Condition(text) => ("condition", text),
    };
    // A string in JSON is one in Python too.
    let question =
        format!("reply({function}, {thread_pointer}, {callers}, {})", serde_json::json!(expression));
    let interrupt = &host.interrupt();
    let machine = host.machine_mut()?;
    machine.end_detour()?;
    let mut threads: Vec<_> = machine.threads().into_iter().map(|thread| thread.tid).collect();
    threads.sort_by_key(|&tid| !machine.general_registers(tid).is_ok_and(|it| it.fs_base == thread_pointer));
    for thread in threads {
        let reply = Caller { machine, interpreter, thread, interrupt }.ask(&question);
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
