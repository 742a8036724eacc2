//! What device code asks of the host: `printf`, a failed assertion's text, and the heap.
//!
//! The device library writes a packet for a wave, pushes it on a list, and interrupts the host. Here the wave's own
//! interrupt serves the packet. All state is in device memory, so checkpoints hold it.

use rewarp_api::DeviceMemory;
use rewarp_api::isa::{FaultKind, HEAP_VARIABLE, IsaError, Variable};
use rewarp_schema::DeviceAddr;
use rewarp_simt::library::{Arguments, Heap, Outcome, format};
use rewarp_simt::{Flow, Pc, each};

use super::{Context, Run, fail};
use crate::load::Place;
use crate::module::Amdgpu;
use crate::registers::{EXEC, Source, pair};

/// Offsets in the buffer. It begins with the library's structure, whose fifth word is the list of packets to serve.
const READY: u64 = 32;
const SIGNAL: u64 = 64;
const MAILBOX: u64 = 128;
/// The first free piece of a message, and how many pieces have ever been used.
const FREE: u64 = 136;
const USED: u64 = 144;
const HEADERS: u64 = 256;
const PAYLOADS: u64 = 4096;
const PIECES: u64 = PAYLOADS + 4096 * PACKETS;
const BYTES: u64 = 4 << 20;

const PACKETS: u64 = 8;
const HEADER_BYTES: u64 = 24;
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
        let mut words = vec![0; (HEADERS + PACKETS * HEADER_BYTES) as usize / 8];
        words[..6].copy_from_slice(&[
            start + HEADERS,
            start + PAYLOADS,
            start + SIGNAL,
            PACKETS - 1,
            0,
            PACKETS - 1,
        ]);
        words[SIGNAL as usize / 8 + 2] = start + MAILBOX;
        (1..PACKETS).for_each(|packet| words[(HEADERS + packet * HEADER_BYTES) as usize / 8] = packet - 1);
        module.initial_data.push((DeviceAddr(start), words.into_iter().flat_map(u64::to_le_bytes).collect()));
        module.services = start..start + BYTES;
    }
    Ok(())
}

struct Buffer<'a> {
    memory: &'a mut DeviceMemory,
    start: u64,
}

fn damaged<E>(_: E) -> (FaultKind, String) {
    (FaultKind::IllegalAddress, "the buffer for calls to the host has been overwritten".into())
}

impl Buffer<'_> {
    fn get(&self, offset: u64) -> Outcome {
        let mut word = [0; 8];
        self.memory.read(DeviceAddr(self.start.wrapping_add(offset)), &mut word).map_err(damaged)?;
        Ok(u64::from_le_bytes(word))
    }

    fn set(&mut self, offset: u64, value: u64) -> Outcome<()> {
        self.memory.write(DeviceAddr(self.start.wrapping_add(offset)), &value.to_le_bytes()).map_err(damaged)
    }

    /// Keeps the part of a message that is at `slot`, and returns the offset of the copy.
    fn keep(&mut self, slot: u64) -> Outcome {
        let piece = match (self.get(FREE)?, self.get(USED)?) {
            (0, used) if used < (BYTES - PIECES) / 64 => {
                self.set(USED, used + 1).map(|()| PIECES + 64 * used)?
            }
            (0, _) => {
                return Err((FaultKind::Unsupported, "too much `printf` text is under way at once".into()));
            }
            (free, _) => self.set(FREE, self.get(free)?).map(|()| free)?,
        };
        (0..64).step_by(8).try_for_each(|at| self.set(piece + at, self.get(slot + at)?)).map(|()| piece)
    }

    /// Takes one lane's part of a message, and returns the message if that was its end.
    ///
    /// A part's first word has a flag for the first part and one for the last, its length in bits 5 to 7, and above
    /// them what the host answered to the part before: here, where that part is kept.
    fn receive(&mut self, slot: u64) -> Outcome<Option<Vec<u64>>> {
        let (mut piece, head) = (self.keep(slot)?, self.get(slot)?);
        if head & 2 == 0 {
            return self.set(slot, piece << 8).map(|()| None);
        }
        let mut words = Vec::new();
        for _ in 0..BYTES / 64 {
            let head = self.get(piece)?;
            for index in (1..=head >> 5 & 7).rev() {
                words.push(self.get(piece + 8 * index)?);
            }
            self.set(piece, self.get(FREE)?)?;
            self.set(FREE, piece)?;
            if head & 1 == 1 {
                return Ok(Some(words));
            }
            piece = head >> 8;
        }
        Err(damaged(()))
    }

    /// Serves the packets that are ready, and returns what they print on the two streams.
    fn serve(&mut self) -> Outcome<[Vec<u8>; 2]> {
        let (mut next, mut printed) = (self.get(READY)?, [Vec::new(), Vec::new()]);
        self.set(READY, 0)?;
        for _ in 0..PACKETS {
            if next == 0 {
                break;
            }
            let (header, payload) =
                (HEADERS + next % PACKETS * HEADER_BYTES, PAYLOADS + next % PACKETS * 4096);
            let service = self.get(header + 16)? as u32;
            if service != PRINTF {
                return Err((
                    FaultKind::Unsupported,
                    format!("the software device lacks host call service {service}"),
                ));
            }
            for slot in each(self.get(header + 8)?).map(|lane| payload + 64 * lane as u64) {
                let Some(mut message) = self.receive(slot)?.map(Message) else { continue };
                let (stream, text) =
                    (message.number(8, 8) & 1, message.string(usize::MAX)?.unwrap_or_default());
                let text = format(&text, &mut message)?;
                self.set(slot, text.len() as u64)?;
                printed[stream as usize].extend(text);
            }
            // This clears the flag that the wave waits for.
            self.set(header + 16, service.into())?;
            next = self.get(header)?;
        }
        Ok(printed)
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

pub fn serve(start: u64) -> Run {
    Box::new(move |context| {
        attempt(context, |context| {
            let [output, errors] = Buffer { memory: context.global, start }.serve()?;
            context.print(&output);
            context.errors().into_iter().for_each(|all| all.extend(&errors));
            Ok(Flow::Next)
        })
    })
}

/// HIP's `assert` prints its text and then traps.
pub fn trap(context: &mut Context<'_>) -> Flow {
    let errors = context.errors().map(|text| String::from_utf8_lossy(text).into_owned()).unwrap_or_default();
    match errors.rsplit_once("Device-side assertion `").and_then(|(_, rest)| rest.strip_suffix("' failed.\n"))
    {
        Some(condition) => fail(context, FaultKind::Assert, format!("assertion `{condition}` failed")),
        None => fail(context, FaultKind::Trap, "the kernel executed a trap".into()),
    }
}

/// The library's allocator takes 2 MiB for each size of block, so the device's own heap stands in for it.
pub fn heap_call(module: &Amdgpu, pc: Pc) -> Option<Run> {
    let function = Some(module.code.function_at(pc))
        .filter(|it| it.code.start == pc && [MALLOC, RELEASE].contains(&&it.name[..]))?;
    let (allocates, start, row) =
        (function.name == MALLOC, module.heap, module.routine(pc).layout.vector_row());
    Some(Box::new(move |context| {
        attempt(context, |context| {
            let (rows, mut heap) = (&mut *context.registers, Heap { memory: context.global, start });
            let mut results = [rows[row], rows[row + 1]];
            for lane in each(pair(rows, EXEC)) {
                let argument = Source::Row(row).lane(rows, true, lane);
                let result = if allocates { heap.malloc(argument)? } else { heap.free(argument)? };
                (results[0][lane], results[1][lane]) = (result as u32, (result >> 32) as u32);
            }
            rows[row..row + 2].copy_from_slice(&results);
            Ok(Flow::Return)
        })
    }))
}
