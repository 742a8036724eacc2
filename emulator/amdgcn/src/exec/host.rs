//! What device code asks of the host: `printf`, a failed assertion's text, and the heap.
//!
//! The device library writes a packet for a wave, pushes it on a list, and interrupts the host. Here the wave's own
//! interrupt serves the packet. All state is in device memory, so checkpoints hold it.

use std::mem::offset_of;

use rewarp_api::DeviceMemory;
use rewarp_api::isa::{FaultKind, HEAP_VARIABLE, IsaError, Printed, Variable};
use rewarp_schema::DeviceAddr;
use rewarp_simt::library::{Arguments, Heap, Outcome, format};
use rewarp_simt::{Flow, Pc, each};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::{Context, Run, fail};
use crate::abi::{HostcallBuffer, HostcallHeader, Signal};
use crate::load::Place;
use crate::module::Amdgpu;
use crate::registers::{EXEC, LANES, Source, pair};

/// Offsets in the memory for these calls, which begins with a [`HostcallBuffer`].
const READY: u64 = offset_of!(HostcallBuffer, ready_stack) as u64;
const SIGNAL: u64 = 64;
const MAILBOX: u64 = SIGNAL + size_of::<Signal>() as u64;
/// The head of the list of free pieces, and how many pieces have ever been used. A *piece* keeps one part of a message
/// until the last part has come.
const FREE: u64 = MAILBOX + 8;
const USED: u64 = FREE + 8;
const HEADERS: u64 = 256;
const PAYLOADS: u64 = 4096;
const PIECES: u64 = PAYLOADS + PAYLOAD_BYTES * PACKETS;
const BYTES: u64 = 4 << 20;

const PACKETS: u64 = 8;
const HEADER_BYTES: u64 = size_of::<HostcallHeader>() as u64;
/// A packet's payload has a slot for each lane, which holds one part of a message.
const SLOT_BYTES: u64 = 64;
const PAYLOAD_BYTES: u64 = SLOT_BYTES * LANES as u64;
const PRINTF: u32 = 2;

const MALLOC: &str = "__ockl_dm_alloc";
const RELEASE: &str = "__ockl_dm_dealloc";

/// Gives a module that needs them its buffer and its heap.
pub fn place(module: &mut Amdgpu, place: Place<'_>) -> Result<(), IsaError> {
    let mut allocate = |name: &str, size| {
        place(&Variable { name: name.into(), size, align: 256, constant: false, inside: None })
    };
    if module.code.functions.iter().any(|function| function.name == MALLOC) {
        module.heap = allocate(HEAP_VARIABLE, Heap::BYTES)?.0;
    }
    let mut arguments = module.entries.iter().flat_map(|entry| &entry.described.arguments);
    if arguments.any(|argument| argument.kind == "hidden_hostcall_buffer") {
        let start = allocate("<host calls>", BYTES)?.0;
        module.initial_data.push((DeviceAddr(start), empty_buffer(start)));
        module.services = start..start + BYTES;
    }
    Ok(())
}

/// The first bytes of the memory for calls, if that lies at `start`. Every packet but the first is free.
fn empty_buffer(start: u64) -> Vec<u8> {
    let buffer = HostcallBuffer {
        headers: start + HEADERS,
        payloads: start + PAYLOADS,
        doorbell: start + SIGNAL,
        free_stack: PACKETS - 1,
        ready_stack: 0,
        index_mask: PACKETS - 1,
    };
    let mut bytes = buffer.as_bytes().to_vec();
    bytes.resize(SIGNAL as usize, 0);
    bytes.extend(Signal { event_mailbox_ptr: start + MAILBOX, ..Signal::default() }.as_bytes());
    bytes.resize(HEADERS as usize, 0);
    for packet in 0..PACKETS {
        bytes.extend(
            HostcallHeader { next: packet.saturating_sub(1), ..HostcallHeader::default() }.as_bytes(),
        );
    }
    bytes
}

/// The first word of a part of a message.
#[derive(Clone, Copy)]
struct PartHead(u64);

impl PartHead {
    const ID_SHIFT: u32 = 8;

    fn is_first(self) -> bool {
        self.0 & 1 != 0
    }

    fn is_last(self) -> bool {
        self.0 & 2 != 0
    }

    /// How many words follow it.
    fn length(self) -> u64 {
        self.0 >> 5 & 7
    }

    /// The host's answer to the message's previous part. Here that is the offset of the piece that keeps that part.
    fn previous(self) -> u64 {
        self.0 >> Self::ID_SHIFT
    }
}

struct Buffer<'a> {
    memory: &'a mut DeviceMemory,
    start: u64,
}

fn damaged<E>(_: E) -> (FaultKind, String) {
    (FaultKind::IllegalAddress, "the buffer for calls to the host has been overwritten".into())
}

impl Buffer<'_> {
    fn read<T: FromBytes + IntoBytes>(&self, offset: u64) -> Outcome<T> {
        let mut value = T::new_zeroed();
        self.memory
            .read(DeviceAddr(self.start.wrapping_add(offset)), value.as_mut_bytes())
            .map_err(damaged)?;
        Ok(value)
    }

    fn get(&self, offset: u64) -> Outcome {
        self.read(offset)
    }

    fn set(&mut self, offset: u64, value: impl IntoBytes + Immutable) -> Outcome<()> {
        self.memory.write(DeviceAddr(self.start.wrapping_add(offset)), value.as_bytes()).map_err(damaged)
    }

    fn new_piece(&mut self) -> Outcome {
        let free = self.get(FREE)?;
        if free != 0 {
            self.set(FREE, self.get(free)?)?;
            return Ok(free);
        }
        let used = self.get(USED)?;
        if used >= (BYTES - PIECES) / SLOT_BYTES {
            return Err((FaultKind::Unsupported, "too much `printf` text is under way at once".into()));
        }
        self.set(USED, used + 1)?;
        Ok(PIECES + SLOT_BYTES * used)
    }

    /// Keeps one lane's part of a message, and returns the message if that was its end.
    fn receive(&mut self, slot: u64) -> Outcome<Option<Message>> {
        let mut piece = self.new_piece()?;
        self.set(piece, self.read::<[u8; SLOT_BYTES as usize]>(slot)?)?;
        if !PartHead(self.get(slot)?).is_last() {
            self.set(slot, piece << PartHead::ID_SHIFT)?;
            return Ok(None);
        }
        let mut words = Vec::new();
        for _ in 0..BYTES / SLOT_BYTES {
            let head = PartHead(self.get(piece)?);
            for index in (1..=head.length()).rev() {
                words.push(self.get(piece + 8 * index)?);
            }
            self.set(piece, self.get(FREE)?)?;
            self.set(FREE, piece)?;
            if head.is_first() {
                return Ok(Some(Message(words)));
            }
            piece = head.previous();
        }
        Err(damaged(()))
    }

    /// Serves the packets that are ready.
    fn serve(&mut self) -> Outcome<Printed> {
        let mut printed = Printed::default();
        let mut next = self.get(READY)?;
        self.set(READY, 0_u64)?;
        for _ in 0..PACKETS {
            if next == 0 {
                break;
            }
            let packet = next % PACKETS;
            let header: HostcallHeader = self.read(HEADERS + packet * HEADER_BYTES)?;
            if header.service != PRINTF {
                let message = format!("the software device lacks host call service {}", header.service);
                return Err((FaultKind::Unsupported, message));
            }
            for lane in each(header.activemask) {
                self.print(PAYLOADS + packet * PAYLOAD_BYTES + lane as u64 * SLOT_BYTES, &mut printed)?;
            }
            next = header.next;
            self.set(HEADERS + packet * HEADER_BYTES, HostcallHeader { control: 0, ..header })?;
        }
        Ok(printed)
    }

    fn print(&mut self, slot: u64, printed: &mut Printed) -> Outcome<()> {
        let Some(mut message) = self.receive(slot)? else { return Ok(()) };
        let is_error = message.number(8, 8) & 1 != 0;
        let template = message.string(usize::MAX)?.unwrap_or_default();
        let text = format(&template, &mut message)?;
        self.set(slot, text.len() as u64)?;
        let stream = if is_error { &mut printed.stderr } else { &mut printed.stdout };
        stream.extend(text);
        Ok(())
    }
}

/// The words of a message, last first. Each argument takes whole words, and strings are there themselves.
struct Message(Vec<u64>);

impl Arguments for Message {
    fn number(&mut self, _: u64, _: u64) -> u64 {
        self.0.pop().unwrap_or(0)
    }

    fn string(&mut self, limit: usize) -> Outcome<Option<Vec<u8>>> {
        let bytes = std::iter::from_fn(|| self.0.pop()).flat_map(u64::to_le_bytes);
        let mut text: Vec<_> = bytes.take_while(|&byte| byte != 0).collect();
        text.truncate(limit);
        Ok(Some(text))
    }
}

/// Runs `change`, and undoes what it did to memory if it faults.
fn attempt(context: &mut Context<'_>, change: impl FnOnce(&mut Context<'_>) -> Outcome<Flow>) -> Flow {
    context.depend_on_order();
    let before = context.global.clone();
    change(context).unwrap_or_else(|(kind, message)| {
        *context.global = before;
        fail(context, kind, message)
    })
}

/// Compiles the interrupt by which a wave calls the host. `start` is the address of the memory for calls.
pub fn serve(start: u64) -> Run {
    Box::new(move |context| {
        attempt(context, |context| {
            let printed = Buffer { memory: context.global, start }.serve()?;
            context.print(&printed.stdout);
            if let Some(errors) = context.errors() {
                errors.extend(printed.stderr);
            }
            Ok(Flow::Next)
        })
    })
}

/// Ends the launch at a trap. HIP's `assert` prints its text and then traps, so that text tells a failed assertion.
pub fn trap(context: &mut Context<'_>) -> Flow {
    let errors = context.errors().map(|text| String::from_utf8_lossy(text).into_owned()).unwrap_or_default();
    match errors.rsplit_once("Device-side assertion `").and_then(|(_, rest)| rest.strip_suffix("' failed.\n"))
    {
        Some(condition) => fail(context, FaultKind::Assert, format!("assertion `{condition}` failed")),
        None => fail(context, FaultKind::Trap, "the kernel executed a trap".into()),
    }
}

/// Whether the instruction stands for a whole call of `malloc`.
pub fn allocates(module: &Amdgpu, pc: Pc) -> bool {
    let function = module.code.function_at(pc);
    function.code.start == pc && function.name == MALLOC
}

/// If `pc` begins the device library's `malloc` or `free`, returns a closure that does the whole call on rewarp's heap.
/// The library's own allocator would take 2 MiB for each size of block.
pub fn heap_call(module: &Amdgpu, pc: Pc) -> Option<Run> {
    let function = module.code.function_at(pc);
    if function.code.start != pc || ![MALLOC, RELEASE].contains(&function.name.as_str()) {
        return None;
    }
    let allocates = allocates(module, pc);
    let start = module.heap;
    let row = module.routine(pc).layout.vector_row();
    Some(Box::new(move |context| {
        attempt(context, |context| {
            let rows = &mut *context.registers;
            let mut blocks = Vec::new();
            let mut heap = Heap { memory: context.global, start, schedule: context.launch.schedule };
            let mut results = [rows[row], rows[row + 1]];
            for lane in each(pair(rows, EXEC)) {
                let argument = Source::Row(row).lane(rows, true, lane);
                let result = if allocates { heap.malloc(argument)? } else { heap.free(argument)? };
                blocks.push((result, argument));
                results[0][lane] = result as u32;
                results[1][lane] = (result >> 32) as u32;
            }
            rows[row..row + 2].copy_from_slice(&results);
            if allocates {
                for (pointer, bytes) in blocks {
                    context.allocates(pointer, bytes);
                }
            }
            Ok(Flow::Return)
        })
    }))
}
