//! Replays simple syscalls and clock readings inside the process, without a stop.
//!
//! Before a run, the next few events are put in the context's buffer, as far as they only write memory and set results.
//! A fixed routine then checks each as [`Machine::apply`] would, and applies it. On any mismatch it stops the thread, and the
//! ordinary path reports the divergence.

use std::mem::offset_of;
use std::rc::Rc;

use iced_x86::code_asm::*;
use libc::user_regs_struct;
use rewarp_schema::host::{Cause, Effect};
use rewarp_schema::{EventIndex, HostEvent};
use zerocopy::{Immutable, IntoBytes};

use super::run::touches;
use super::{Goal, Machine};
use crate::Result;
use crate::layout::*;
use crate::regions::written_by;
use crate::registers::{DIGEST_MULTIPLIER, DIGEST_ROTATION};
use crate::translate::routines::{Assembled, Routines};

/// A run may end at any time, so the queue starts short and doubles.
const FEWEST_EVENTS: usize = 4;
const MOST_EVENTS: usize = 2048;
const MOST_WRITTEN_BYTES: u64 = 256 << 10;

/// The registers that an event may set, by their places in `user_regs_struct`, and their slots.
const RESULTS: [(usize, u64); 3] = [
    (offset_of!(user_regs_struct, rax), SAVED_RAX),
    (offset_of!(user_regs_struct, rcx), SAVED_RCX),
    (offset_of!(user_regs_struct, rdx), SAVED_RDX),
];

/// One event in the buffer. Each of its writes follows, as an address, a length and the bytes.
#[derive(IntoBytes, Immutable)]
#[repr(C)]
struct Header {
    ticks: u64,
    pc: u64,
    digest: u32,
    is_syscall: u32,
    /// Where in the buffer its last write ends.
    end: u64,
}

/// The events that are in the buffer.
#[derive(Default)]
pub struct Queue {
    first: EventIndex,
    /// Where in the buffer each event begins, and then where the last ends.
    offsets: Vec<u64>,
    /// The event after them, which is of the same thread.
    target: Option<Rc<HostEvent>>,
    /// The most events that the queue was allowed when it was filled.
    room: usize,
}

impl Queue {
    /// The place of `event`, if it is queued.
    fn place_of(&self, event: EventIndex) -> Option<usize> {
        let place = usize::try_from(event.0.checked_sub(self.first.0)?).ok()?;
        if place + 1 < self.offsets.len() { Some(place) } else { None }
    }
}

fn add_write(buffer: &mut Vec<u8>, at: u64, bytes: &[u8]) {
    buffer.extend([at, bytes.len() as u64].as_bytes());
    buffer.extend(bytes);
}

impl Machine {
    /// Queues what it can of the events from `next` on. Returns the first that needs a stop.
    pub(super) fn fill_queue(
        &self,
        queue: &mut Queue,
        goal: &Goal,
        next: &Rc<HostEvent>,
    ) -> Result<Rc<HostEvent>> {
        let first = self.world.progress.event;
        if let Some(target) = &queue.target
            && queue.place_of(first).is_some()
        {
            return Ok(target.clone());
        }
        let was_used_up = queue.offsets.len() > queue.room;
        let room = if was_used_up { MOST_EVENTS.min(2 * queue.room) } else { queue.room }.max(FEWEST_EVENTS);
        // A goal may be met just after an event, so that one needs a stop.
        let limits = [goal.before_event.map(|it| it.0), goal.until.map(|it| it.event.0.saturating_sub(1))];
        let last = limits.into_iter().flatten().fold(self.trace.event_count() - 1, u64::min);

        let mut buffer = Vec::new();
        let mut offsets = vec![0];
        let mut event = next.clone();
        for index in (first.0..last).take(room) {
            if !self.is_simple(&event, goal) || buffer.len() as u64 > BUFFER_BYTES / 2 {
                break;
            }
            let following = self.trace.event(EventIndex(index + 1))?;
            let has_needs =
                following.effects.iter().any(|it| matches!(it, Effect::Feature(_) | Effect::Estimates(_)));
            if following.tid != event.tid || has_needs {
                break;
            }
            self.encode(&event, &mut buffer)?;
            offsets.push(buffer.len() as u64);
            event = Rc::new(following);
        }
        self.context.write(BUFFER, &buffer);
        *queue = Queue { first, offsets, target: Some(event.clone()), room };
        Ok(event)
    }

    /// Whether the routine can apply `event`: it only sets results, and writes a little writable memory that is not
    /// watched.
    fn is_simple(&self, event: &HostEvent, goal: &Goal) -> bool {
        let Ok(process) = self.world.process(event.tid) else { return false };
        // No effect takes more of the buffer than a header does, besides its bytes.
        let mut bytes = (event.effects.len() * size_of::<Header>()) as u64;
        let mut is_simple = |effect: &Effect| match *effect {
            Effect::Register { index, .. } if is_rip(index) => event.cause == Cause::Instruction,
            Effect::Register { index, .. } => slot_of(index).is_some(),
            _ => written_by(effect).is_some_and(|range| {
                bytes += MOST_WRITTEN_BYTES.min(range.end - range.start);
                let is_watched = goal.watches.iter().any(|watch| touches(watch, &range));
                !is_watched && process.space.regions.is_writable(range)
            }),
        };
        matches!(event.cause, Cause::Syscall(_) | Cause::Instruction)
            && event.effects.iter().all(&mut is_simple)
            && bytes < MOST_WRITTEN_BYTES
    }

    fn encode(&self, event: &HostEvent, buffer: &mut Vec<u8>) -> Result<()> {
        let start = buffer.len();
        buffer.resize(start + size_of::<Header>(), 0);
        let is_syscall = event.cause != Cause::Instruction;
        if is_syscall {
            add_write(buffer, SAVED_RCX, event.pc.0.wrapping_add(SYSCALL_BYTES).as_bytes());
        }
        for effect in &event.effects {
            match effect {
                Effect::Register { index, value } if let Some(slot) = slot_of(*index) => {
                    add_write(buffer, slot, value.as_bytes())
                }
                Effect::Write { at, bytes } => add_write(buffer, at.0, bytes),
                Effect::WriteStored { at, bytes } => add_write(buffer, at.0, &self.trace.read_blob(bytes)?),
                _ => {}
            }
        }
        let header = Header {
            ticks: event.ticks.0,
            pc: event.pc.0,
            digest: event.digest,
            is_syscall: is_syscall.into(),
            end: buffer.len() as u64,
        };
        buffer[start..][..size_of::<Header>()].copy_from_slice(header.as_bytes());
        Ok(())
    }

    /// Lets the next run, of `budget` ticks, take events from the queue.
    pub(super) fn open_queue(&self, queue: &Queue, budget: u64) {
        let progress = &self.world.progress;
        let Some(place) = queue.place_of(progress.event) else { return };
        self.context.set(BUFFER_USED, queue.offsets[place]);
        self.context.set(BUFFER_ROOM, queue.offsets[queue.offsets.len() - 1]);
        self.context.set(BUDGET_END, progress.ticks.0.saturating_add(budget));
    }

    /// Goes past the events that the run has taken.
    pub(super) fn close_queue(&mut self, queue: &Queue) -> Result<()> {
        let Some(place) = queue.place_of(self.world.progress.event) else { return Ok(()) };
        self.context.set(BUFFER_ROOM, 0);
        // The program can write the context, and then only harms its own replay.
        match queue.offsets.binary_search(&self.context.get(BUFFER_USED)) {
            Ok(reached) if reached > place => self.advance_to(EventIndex(queue.first.0 + reached as u64)),
            _ => Ok(()),
        }
    }
}

fn is_rip(index: u8) -> bool {
    usize::from(index) * size_of::<u64>() == offset_of!(user_regs_struct, rip)
}

fn slot_of(index: u8) -> Option<u64> {
    let offset = usize::from(index) * size_of::<u64>();
    RESULTS.into_iter().find(|&(place, _)| place == offset).map(|(_, slot)| slot)
}

pub fn add_routines(routines: &mut Routines) -> Result<()> {
    routines.add(FAST_RDTSC, |a| a.jmp(FAST_PATH))?;
    routines.add(FAST_RDTSCP, |a| a.jmp(FAST_PATH))?;
    routines.add(FAST_PATH, take_event)
}

/// The registers that the routine changes, or that an event may set.
const SAVED: [(AsmRegister64, u64); 7] = [
    (rax, SAVED_RAX),
    (rcx, SAVED_RCX),
    (rdx, SAVED_RDX),
    (rsi, SAVED_RSI),
    (rdi, SAVED_RDI),
    (r11, SAVED_R11),
    (rsp, SAVED_RSP),
];

/// A field of the header, whose place in the buffer is in `rcx`.
fn field(offset: usize) -> AsmMemoryOperand {
    rcx + (BUFFER as usize + offset)
}

/// Emits the routine that checks and applies the next event in the buffer, or else stops the thread.
fn take_event(a: &mut CodeAssembler) -> Assembled {
    let mut decline = a.create_label();
    let mut leave = a.create_label();
    for (register, slot) in SAVED {
        a.mov(qword_ptr(slot), register)?;
    }
    a.mov(esp, OWN_STACK as u32)?;
    a.pushfq()?;
    check_event(a, decline)?;
    apply_event(a)?;
    a.jmp(leave)?;
    a.set_label(&mut decline)?;
    a.mov(qword_ptr(CONTINUE), LEAVE as i32)?;
    a.set_label(&mut leave)?;
    a.popfq()?;
    for (register, slot) in SAVED {
        a.mov(register, qword_ptr(slot))?;
    }
    a.jmp(qword_ptr(CONTINUE))
}

fn check_event(a: &mut CodeAssembler, decline: CodeLabel) -> Assembled {
    a.mov(rcx, qword_ptr(BUFFER_USED))?;
    a.cmp(rcx, qword_ptr(BUFFER_ROOM))?;
    a.jae(decline)?;
    a.mov(rax, qword_ptr(BUDGET_END))?;
    a.sub(rax, qword_ptr(BUDGET))?;
    a.cmp(rax, qword_ptr(field(offset_of!(Header, ticks))))?;
    a.jne(decline)?;
    a.mov(rax, qword_ptr(FAST_PC))?;
    a.cmp(rax, qword_ptr(field(offset_of!(Header, pc))))?;
    a.jne(decline)?;

    // As `registers::digest` does.
    a.mov(r11, DIGEST_MULTIPLIER)?;
    a.xor(eax, eax)?;
    for register in [rax, rcx, rdx, rbx, rsp, rbp, rsi, rdi, r8, r9, r10, r11, r12, r13, r14, r15] {
        match SAVED.into_iter().find(|&(saved, _)| saved == register) {
            Some((_, slot)) => a.xor(rax, qword_ptr(slot))?,
            None => a.xor(rax, register)?,
        }
        a.imul_2(rax, r11)?;
        a.rol(rax, DIGEST_ROTATION)?;
    }
    a.imul_2(rax, r11)?;
    a.shr(rax, u32::BITS)?;
    a.cmp(eax, dword_ptr(field(offset_of!(Header, digest))))?;
    a.jne(decline)
}

fn apply_event(a: &mut CodeAssembler) -> Assembled {
    let mut start = a.create_label();
    let mut next = a.create_label();
    let mut test = a.create_label();
    a.cmp(dword_ptr(field(offset_of!(Header, is_syscall))), 0)?;
    a.je(start)?;
    // As the `syscall` instruction leaves it.
    a.mov(rax, qword_ptr(SAVED_FLAGS))?;
    a.mov(qword_ptr(SAVED_R11), rax)?;
    a.set_label(&mut start)?;
    a.lea(rsi, qword_ptr(field(size_of::<Header>())))?;
    a.mov(rdx, qword_ptr(field(offset_of!(Header, end))))?;
    a.mov(qword_ptr(BUFFER_USED), rdx)?;
    a.add(rdx, BUFFER as i32)?;
    a.cld()?;
    a.jmp(test)?;
    a.set_label(&mut next)?;
    a.lodsq()?;
    a.mov(rdi, rax)?;
    a.lodsq()?;
    a.mov(rcx, rax)?;
    a.rep().movsb()?;
    a.set_label(&mut test)?;
    a.cmp(rsi, rdx)?;
    a.jb(next)
}
