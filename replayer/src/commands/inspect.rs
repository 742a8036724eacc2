//! The `gpu` commands that show values, memory, registers and instructions.

use std::fmt::Write;

use rewarp_api::isa::{LaneState, Space};
use rewarp_schema::Dim3;

use super::{grid, launches, table};
use crate::condition::{Value, register_type};
use crate::engine::no_kernel;
use crate::session::Session;
use crate::symbols::{Scalar, demangle, shorten};
use crate::target::{Target, ThreadId};
use crate::{Error, Result, printable};

const MOST_BYTES_READ: u64 = 1 << 16;
const ROW_BYTES: usize = 16;
/// How many instructions are shown before the thread's, and from it on.
const INSTRUCTIONS_BEFORE: usize = 4;
const INSTRUCTIONS_AFTER: usize = 8;

struct LaneValue {
    thread: Dim3,
    text: String,
}

/// `gpu print`: evaluates an expression in the innermost frame of each lane of the warp. It serves a debugger with no
/// script, and what LLDB cannot evaluate.
pub fn print(session: &mut Session, text: &str) -> Result<String> {
    let (_, execution) = session.engine.running()?;
    let LaneState::Live { pc: here, .. } = execution.lane(session.focus()) else { return Err(no_kernel()) };
    let expression = session.compile(text, here)?;
    let (record, execution) = session.engine.running()?;
    let mut values = Vec::new();
    for lane in (1..).map_while(|id| session.gpu().lane(ThreadId(id))) {
        let text = match execution.lane(lane) {
            LaneState::Live { pc, .. } if pc == here => {
                expression.value(execution, lane).map_or("(unavailable)".into(), |value| value.to_string())
            }
            LaneState::Live { .. } => "(elsewhere)".into(),
            _ => "(exited)".into(),
        };
        values.push(LaneValue { thread: record.launch.block.point_at(lane.thread.into()), text });
    }
    let line = |run: &[LaneValue]| match run {
        [first, .., last] => format!("thread{}-{}: {}\n", first.thread, last.thread, first.text),
        _ => format!("thread{}: {}\n", run[0].thread, run[0].text),
    };
    Ok(values.chunk_by(|a, b| a.text == b.text).map(line).collect())
}

pub fn read(session: &Session, space: Space, address: u64, len: u64) -> Result<String> {
    if len > MOST_BYTES_READ {
        return Err(Error::refused(format!(
            "`gpu read` shows at most {MOST_BYTES_READ} bytes; ask for fewer"
        )));
    }
    let generic = session.gpu().generic(session.focus(), space, address).ok_or_else(no_kernel)?;
    let mut bytes = vec![0; len as usize];
    let found = session.gpu().read(generic, &mut bytes);
    if found == 0 && len > 0 {
        let space = format!("{space:?}").to_lowercase();
        return Err(Error::refused(format!("there is no {space} memory at {address:#x} here")));
    }
    let mut text = String::new();
    for (row, at) in bytes[..found].chunks(ROW_BYTES).zip((address..).step_by(ROW_BYTES)) {
        let row: Vec<_> = row.iter().map(|byte| format!("{byte:02x}")).collect();
        let _ = writeln!(text, "{at:#014x}: {}", row.join(" "));
    }
    if generic != address {
        let _ = writeln!(text, "In expressions, that is the generic address {generic:#x}.");
    }
    Ok(text)
}

pub fn registers(session: &Session) -> Result<String> {
    let (record, execution) = session.engine.running()?;
    let module = session.engine.modules().get(record.module).map_err(Error::Refused)?;
    let pc = if let LaneState::Live { pc, .. } = execution.lane(session.focus()) { Some(pc) } else { None };
    let rows = module.registers().into_iter().filter(|register| !register.stand_in).filter_map(|register| {
        let mut bytes = execution.register(session.focus(), &register.name)?;
        let number =
            pc.and_then(|pc| register_type(&**module, pc, &register)).and_then(|scalar| match scalar {
                Scalar::Unsigned(_) => None,
                _ => Value::from_bytes(scalar, &bytes),
            });
        bytes.reverse();
        Some([
            register.name,
            format!("0x{}", hex::encode(bytes)),
            number.map(|it| it.to_string()).unwrap_or_default(),
        ])
    });
    Ok(table::format(["register", "value", "as a number"], rows))
}

/// A lane's register, as a C type and the bytes in hexadecimal. `None` if it has no such register.
pub fn register(session: &Session, thread: ThreadId, name: &str) -> Option<[String; 2]> {
    let (record, execution) = session.engine.running().ok()?;
    let module = session.engine.modules().get(record.module).ok()?;
    let lane = session.gpu().lane(thread)?;
    let LaneState::Live { pc, .. } = execution.lane(lane) else { return None };
    let register =
        module.registers().into_iter().find(|it| !it.stand_in && it.name.trim_start_matches('%') == name)?;
    let kind = match register_type(&**module, pc, &register)? {
        Scalar::Float(4) => "float",
        Scalar::Float(_) => "double",
        Scalar::Signed(_) => "int",
        Scalar::Unsigned(8) => "unsigned long",
        Scalar::Unsigned(_) => "unsigned short",
    };
    Some([kind.into(), hex::encode(execution.register(lane, &register.name)?)])
}

pub fn allocations(session: &Session) -> Result<String> {
    let memory = session.engine.device_memory()?;
    let rows = memory.allocations().iter().map(|allocation| {
        [
            allocation.start.to_string(),
            allocation.size.to_string(),
            format!("{:?}", allocation.kind).to_lowercase(),
            launches::origin(session, allocation.start),
        ]
    });
    Ok(table::format(["address", "bytes", "kind", "origin"], rows))
}

pub fn disassemble(session: &Session, whole: bool) -> Result<String> {
    let (_, execution) = session.engine.running()?;
    let LaneState::Live { pc, .. } = execution.lane(session.focus()) else {
        return Err(Error::refused("the selected thread is not running; select another"));
    };
    let (_, module) = session.engine.modules().at(pc).ok_or_else(no_kernel)?;
    let (name, range) = module.function(pc).ok_or_else(no_kernel)?;
    let mut instructions = module.disassemble(range);
    if !whole {
        let here = instructions.partition_point(|&(at, _)| at < pc);
        instructions.truncate(here + INSTRUCTIONS_AFTER);
        instructions.drain(..here.saturating_sub(INSTRUCTIONS_BEFORE));
    }
    let mut text = format!("{}:\n", printable(&shorten(&demangle(&name))));
    let mut last_line = None;
    for (at, instruction) in instructions {
        let line = module.line(at);
        if line != last_line
            && let Some(line) = &line
        {
            let _ = writeln!(text, "    ; {}", printable(&grid::short_line(line)));
        }
        last_line = line;
        let arrow = if at == pc { "->" } else { "  " };
        let _ = writeln!(text, "{arrow}  {at}: {}", printable(&instruction));
    }
    Ok(text)
}
