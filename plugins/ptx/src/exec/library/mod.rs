//! The functions that NVIDIA's driver supplies to device code.

mod heap;
mod printf;

use rewarp_api::isa::FaultKind;
use rewarp_simt::{Flow, each};

use super::control::Call;
use super::lanewise::Value;
use super::{Context, Decoded, Decoder, Row};

/// The most bytes read of one string.
const MAX_STRING: usize = 1 << 16;

type Outcome = Result<u64, (FaultKind, String)>;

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
        "vprintf" => printf::vprintf,
        "__assertfail" => assert_fail,
        "malloc" => heap::malloc,
        "free" => heap::free,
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
        let (before, mut printed, mut results) = (context.global.clone(), Vec::new(), [Row::ZERO; 2]);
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
        let problem = || {
            (
                FaultKind::IllegalAddress,
                format!("a library function's read at {address:#x} is outside every allocation"),
            )
        };
        self.context.peek(self.lane, address, into).then_some(()).ok_or_else(problem)
    }

    fn string(&self, address: u64, limit: usize) -> Result<Vec<u8>, (FaultKind, String)> {
        let (mut text, mut byte) = (Vec::new(), [0]);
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

/// Prints the driver's line for every lane that is here, and faults in the first.
fn assert_fail(caller: &mut Caller<'_, '_>) -> Outcome {
    let [condition, file, line, function, _] = caller.arguments;
    let text = |address| {
        caller.string(address, MAX_STRING).map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
    };
    let (condition, file, function) = (text(condition)?, text(file)?, text(function).unwrap_or_default());
    let (context, mut lines) = (&mut *caller.context, String::new());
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
