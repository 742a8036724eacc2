//! The functions that NVIDIA's driver supplies to device code.
//!
//! These are the likes of `vprintf`, `malloc` and `__assertfail`. PTX calls them but does not define them, so they
//! are implemented here, for one thread at a time.

use rewarp_api::isa::FaultKind;
use rewarp_simt::library::{Arguments, Heap, Outcome, format};
use rewarp_simt::{Flow, each};

use super::control::Call;
use super::lanewise::Value;
use super::{Context, Decoded, Decoder, Row};

/// The most bytes read of one string.
const MAX_STRING: usize = 1 << 16;

/// One thread's call.
struct Caller<'a, 'b> {
    context: &'a mut Context<'b>,
    lane: usize,
    arguments: [u64; 5],
    heap: u64,
    printed: &'a mut Vec<u8>,
}

pub fn call(d: &mut Decoder<'_, '_>, name: &str, call: Call) -> Decoded {
    let function: fn(&mut Caller<'_, '_>) -> Outcome = match name {
        "vprintf" => vprintf,
        "__assertfail" => assert_fail,
        "malloc" => |caller| {
            let bytes = caller.arguments[0];
            let schedule = caller.context.launch.schedule;
            let pointer =
                Heap { memory: caller.context.global, start: caller.heap, schedule }.malloc(bytes)?;
            caller.context.allocates(pointer, bytes);
            Ok(pointer)
        },
        "free" => |caller| {
            Heap {
                memory: caller.context.global,
                start: caller.heap,
                schedule: caller.context.launch.schedule,
            }
            .free(caller.arguments[0])
        },
        "cudaGraphSetConditional" => set_conditional,
        _ if name.starts_with("cuda") || name.starts_with("__cudaCDP") => {
            return Err(format!(
                "the software device lacks the device runtime (dynamic parallelism), here `{name}`"
            ));
        }
        _ => return Err(format!("the function `{name}` is not defined")),
    };
    if let Some(crate::load::Place::Locals(rows)) = call.results.first() {
        d.note.filled = rows.clone();
    }
    let heap = d.linked.heap;
    Ok(Box::new(move |context| {
        let frame = context.local_byte as usize / 4;
        let word = |argument: usize, index| {
            call.arguments.get(argument)?.word(context.registers, &context.locals[frame..], index)
        };
        let words: [[Row; 2]; 5] =
            std::array::from_fn(|argument| [0, 1].map(|index| word(argument, index).unwrap_or(Row::ZERO)));
        context.depend_on_order();
        let before = context.global.clone();
        let mut printed = Vec::new();
        let mut results = [Row::ZERO; 2];
        for lane in each(context.lanes) {
            let arguments =
                std::array::from_fn(|index| u64::join(words[index][0][lane], words[index][1][lane]));
            match function(&mut Caller { context, lane, arguments, heap, printed: &mut printed }) {
                Ok(result) => (results[0][lane], results[1][lane]) = result.split(),
                Err((kind, message)) => {
                    *context.global = before;
                    return context.fail(kind, lane, message);
                }
            }
        }
        context.print(&printed);
        for (index, result) in results.iter().enumerate() {
            let place = call
                .results
                .first()
                .and_then(|it| it.word_mut(context.registers, &mut context.locals[frame..], index));
            place.into_iter().for_each(|row| row.assign(result, context.lanes));
        }
        Flow::Next
    }))
}

impl Caller<'_, '_> {
    fn read(&self, address: u64, into: &mut [u8]) -> Result<(), (FaultKind, String)> {
        if self.context.peek(self.lane, address, into) {
            return Ok(());
        }
        Err((
            FaultKind::IllegalAddress,
            format!("a library function's read at {address:#x} is outside every allocation"),
        ))
    }

    fn string(&self, address: u64, limit: usize) -> Result<Vec<u8>, (FaultKind, String)> {
        let mut text = Vec::new();
        let mut byte = [0];
        while text.len() < limit.min(MAX_STRING) {
            self.read(address.wrapping_add(text.len() as u64), &mut byte)?;
            if byte == [0] {
                break;
            }
            text.extend(byte);
        }
        Ok(text)
    }
}

/// The arguments of `vprintf`, which lie one after another.
struct Packed<'a, 'b, 'c> {
    caller: &'a Caller<'b, 'c>,
    next: u64,
    count: u64,
}

impl Arguments for Packed<'_, '_, '_> {
    fn number(&mut self, size: u64, align: u64) -> u64 {
        let at = self.next.wrapping_add(align - 1) & !(align - 1);
        let mut word = [0; 8];
        self.next = at.wrapping_add(size);
        self.count += 1;
        // Hardware prints rubbish for a missing argument, and does not fault.
        self.caller.context.peek(self.caller.lane, at, &mut word[..size as usize]);
        u64::from_le_bytes(word)
    }

    fn string(&mut self, limit: usize) -> Outcome<Option<Vec<u8>>> {
        Some(self.number(8, 8))
            .filter(|&text| text != 0)
            .map(|text| self.caller.string(text, limit))
            .transpose()
    }
}

/// `cudaGraphSetConditional`. On the software device, a condition's handle is its address.
fn set_conditional(caller: &mut Caller<'_, '_>) -> Outcome {
    let [handle, value, ..] = caller.arguments;
    let written =
        caller.context.global.write(rewarp_schema::DeviceAddr(handle), &(value as u32).to_le_bytes());
    written
        .map(|()| 0)
        .map_err(|_| (FaultKind::IllegalAddress, format!("{handle:#x} is no handle of a graph's condition")))
}

/// Returns how many arguments it used.
fn vprintf(caller: &mut Caller<'_, '_>) -> Outcome {
    let [text, next, ..] = caller.arguments;
    if text == 0 {
        return Ok(u64::MAX);
    }
    let mut arguments = Packed { caller, next, count: 0 };
    let printed = format(&caller.string(text, usize::MAX)?, &mut arguments)?;
    let count = arguments.count;
    caller.printed.extend(printed);
    Ok(count)
}

/// Prints the driver's line for every lane that is here, and faults in the first.
fn assert_fail(caller: &mut Caller<'_, '_>) -> Outcome {
    let [condition, file, line, function, _] = caller.arguments;
    let text = |address| {
        caller.string(address, MAX_STRING).map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
    };
    let condition = text(condition)?;
    let file = text(file)?;
    let function = text(function).unwrap_or_default();
    let context = &mut *caller.context;
    let mut lines = String::new();
    let block = context.launch.grid.point_at(context.block);
    for lane in each(context.lanes) {
        let thread = context.launch.block.point_at(u64::from(context.first_thread) + lane as u64);
        let [block, thread] = [block, thread].map(|it| format!("[{},{},{}]", it.x, it.y, it.z));
        lines += &format!(
            "{file}:{}: {function}: block: {block}, thread: {thread} Assertion `{condition}` failed.\n",
            line as u32
        );
    }
    context.complain(lines.into_bytes());
    Err((FaultKind::Assert, format!("assertion `{condition}` failed")))
}
