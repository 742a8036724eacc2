//! Replays a trace from one send to the next, and gives the bytes that the program sends.
//!
//! A *send* is a syscall that hands the program's data to the kernel, from where it may come back: a write, a message,
//! or the arguments and variables of an `exec`. A trace holds only what came back, so this takes a replay.

use std::mem::offset_of;
use std::ops::Range;
use std::sync::Arc;

use rewarp_schema::host::{Cause, Effect};
use rewarp_schema::{EventIndex, HostEvent, Pid, Trace};

use super::{Goal, Machine, Options, Output};
use crate::Result;
use crate::layout::span;
use crate::sys::abi::MsgHdr;
use crate::sys::memory::Memory;
use crate::syscalls::written::{message_data, vector_data};

/// Of one send, no more than this is given.
const SENT_LIMIT: u64 = 64 << 20;
/// The kernel's `MAX_ARG_STRLEN`.
const STRING_LIMIT: usize = 128 << 10;

/// Where a send's bytes are. Each number is the place of an argument.
#[derive(Clone, Copy)]
enum Data {
    Buffer { pointer: usize, len: usize },
    Vectors { pointer: usize, count: usize },
    Message { pointer: usize },
    Strings { arguments: usize, variables: usize },
}

fn data_of(number: u32) -> Option<Data> {
    Some(match i64::from(number) {
        libc::SYS_write | libc::SYS_pwrite64 | libc::SYS_sendto | libc::SYS_mq_timedsend => {
            Data::Buffer { pointer: 1, len: 2 }
        }
        libc::SYS_writev | libc::SYS_pwritev | libc::SYS_pwritev2 | libc::SYS_vmsplice => {
            Data::Vectors { pointer: 1, count: 2 }
        }
        libc::SYS_sendmsg => Data::Message { pointer: 1 },
        libc::SYS_execve => Data::Strings { arguments: 1, variables: 2 },
        libc::SYS_execveat => Data::Strings { arguments: 2, variables: 3 },
        _ => return None,
    })
}

pub struct Sends {
    machine: Machine,
    events: Range<u64>,
}

impl Sends {
    pub fn start(trace: Arc<Trace>) -> Result<Self> {
        let events = 1..trace.event_count();
        let mut machine = Machine::start(trace, Options::default())?;
        // With no process to debug, a run stops at no signal, and goes past the end of the first process.
        machine.pid = Pid(0);
        Ok(Self { machine, events })
    }

    /// After the last send, it replays the rest of the trace, and gives `None`.
    pub fn next(&mut self, output: Output) -> Result<Option<Vec<u8>>> {
        for index in self.events.by_ref().map(EventIndex) {
            let event = self.machine.trace.event(index)?;
            let Cause::Syscall(number) = event.cause else { continue };
            let Some(data) = data_of(number) else { continue };
            self.machine.run(&Goal { before_event: Some(index), ..Goal::default() }, output)?;
            let registers = self.machine.world.thread(event.tid)?.registers;
            let memory = &self.machine.world.process(event.tid)?.space.memory;
            let args = [registers.rdi, registers.rsi, registers.rdx, registers.r10];
            return Ok(Some(data.read(memory, args, bytes_taken(&event))));
        }
        self.machine.run(&Goal::default(), output)?;
        Ok(None)
    }
}

/// A send may take only a part of what it is offered, and its result says how much.
fn bytes_taken(event: &HostEvent) -> u64 {
    const RAX: usize = offset_of!(libc::user_regs_struct, rax) / size_of::<u64>();
    let result = event.effects.iter().find_map(|effect| match *effect {
        Effect::Register { index, value } if usize::from(index) == RAX => Some(value as i64),
        _ => None,
    });
    match result {
        Some(..0) => 0,
        // `mq_timedsend` gives 0, and a register that has not changed has no effect.
        Some(0) | None => SENT_LIMIT,
        Some(bytes) => SENT_LIMIT.min(bytes as u64),
    }
}

impl Data {
    fn read(self, memory: &Memory, args: [u64; 4], limit: u64) -> Vec<u8> {
        let ranges = match self {
            Data::Buffer { pointer, len } => vec![span(args[pointer], args[len].min(limit))],
            Data::Vectors { pointer, count } => vector_data(memory, args[pointer], args[count], limit),
            Data::Message { pointer } => message_data(memory, &memory.get::<MsgHdr>(args[pointer]), limit),
            Data::Strings { arguments, variables } => {
                return [strings(memory, args[arguments]), strings(memory, args[variables])].concat();
            }
        };
        ranges.into_iter().flat_map(|range| readable(memory, range)).collect()
    }
}

fn readable(memory: &Memory, range: Range<u64>) -> Vec<u8> {
    let mut bytes = vec![0; (range.end - range.start) as usize];
    let len = memory.read_some(range.start, &mut bytes);
    bytes.truncate(len);
    bytes
}

/// The strings of a list of pointers that ends with null, each with its NUL.
fn strings(memory: &Memory, mut list: u64) -> Vec<u8> {
    let mut all = Vec::new();
    loop {
        let string: u64 = memory.get(list);
        if string == 0 || all.len() as u64 > SENT_LIMIT {
            return all;
        }
        // Most strings are short, so the longest is not read at first.
        let mut bytes = readable(memory, span(string, libc::PATH_MAX as u64));
        if !bytes.contains(&0) {
            bytes = readable(memory, span(string, STRING_LIMIT as u64));
        }
        all.extend(bytes.into_iter().take_while(|&byte| byte != 0));
        all.push(0);
        list = list.wrapping_add(size_of::<u64>() as u64);
    }
}
