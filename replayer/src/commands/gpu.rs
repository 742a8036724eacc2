//! The `gpu` commands.

use std::fmt::Write;

use regex_lite::Regex;
use rewarp_api::isa::{LaneId, LaneState, Space};
use rewarp_schema::{Dim3, LaunchIndex, Step};

use super::grid::{self, Filter, Grouping};
use super::{launches, table};
use crate::engine::{EventKind, EventTrigger, no_kernel};
use crate::position::{AFTER_LAUNCH, Destination};
use crate::session::Session;
use crate::symbols::demangle;
use crate::target::{Target, ThreadId, lane_name};
use crate::{Error, Result, printable};

const MOST_BYTES_READ: u64 = 1 << 16;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the launches, with their arguments
    Launches {
        /// Only the kernels whose names match this regular expression
        kernel: Option<Regex>,
        /// Show the host's calls that made each, which in a recording takes a replay of the host
        #[arg(long, short)]
        backtraces: bool,
    },
    /// Go to the start of a launch, and show its arguments and the host's calls that made it
    Launch {
        number: u64,
        /// Go to its end, where memory is the recorded memory
        #[arg(long)]
        after: bool,
    },
    /// List the blocks of the running launch
    Blocks(Words),
    /// List the warps of the running launch
    Warps(Words),
    /// List the threads of the running launch
    Lanes(Words),
    /// Select any thread of the grid, at its same visit of the current line
    Focus {
        /// [block X[,Y,Z]] [thread X[,Y,Z]]
        #[arg(value_name = "COORDINATES")]
        words: Vec<String>,
    },
    /// Print an expression's value in each lane of the warp
    Print {
        #[arg(allow_hyphen_values = true)]
        expression: Vec<String>,
    },
    /// Stop at launches, copies or failed calls; with no arguments, list what is set
    BreakOn {
        kind: Option<EventKind>,
        /// Only where the kernel's name, or the description of the call, matches this regular expression
        pattern: Option<Regex>,
        /// Remove the stops of this kind, or all of them
        #[arg(long, conflicts_with = "pattern")]
        delete: bool,
    },
    /// Show bytes of one address space, as the selected thread sees it
    Read {
        space: SpaceName,
        #[arg(value_parser = number)]
        address: u64,
        #[arg(default_value_t = 64, value_parser = number)]
        bytes: u64,
    },
    /// Show the selected thread's real registers
    Registers,
    /// List the device's buffers
    Allocations,
    /// Show the real instructions around the selected thread's pc
    Disassemble {
        /// Show the whole function
        #[arg(long)]
        function: bool,
    },
}

#[derive(clap::Args)]
pub struct Words {
    /// [block X[,Y,Z]] [thread X[,Y,Z]] [line N] [state active|ready|waiting|exited|not-started]
    #[arg(value_name = "FILTER")]
    words: Vec<String>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum SpaceName {
    Global,
    Shared,
    Local,
    Constant,
}

fn number(text: &str) -> Result<u64, std::num::ParseIntError> {
    text.strip_prefix("0x").map_or_else(|| text.parse(), |digits| u64::from_str_radix(digits, 16))
}

pub fn run(session: &mut Session, command: Command) -> Result<String> {
    match command {
        Command::Launches { kernel, backtraces } => launches::list(session, kernel, backtraces),
        Command::Launch { number, after } => {
            let index = LaunchIndex(number);
            if session.engine.timeline().is_none() && !after {
                return launches::describe_past(session, index);
            }
            let fidelity = after.then(|| session.fidelity(index)).transpose()?;
            let backtrace = session.launch_backtraces(&[index])?.concat();
            session.go(Destination::Launch(index, if after { AFTER_LAUNCH } else { Step(0) }))?;
            let fidelity = fidelity.map(|it| format!("re-execution: {}\n", printable(&it.to_string())));
            Ok(launches::describe(session) + &launches::backtrace(&backtrace) + &fidelity.unwrap_or_default())
        }
        Command::Blocks(it) => grid::list(session, Grouping::Blocks, &Filter::parse(&it.words)?),
        Command::Warps(it) => grid::list(session, Grouping::Warps, &Filter::parse(&it.words)?),
        Command::Lanes(it) => grid::list(session, Grouping::Lanes, &Filter::parse(&it.words)?),
        Command::Focus { words } => focus(session, &words),
        Command::Print { expression } => print(session, &expression.join(" ")),
        Command::BreakOn { kind, pattern, delete } => {
            let events = &mut session.triggers.events;
            match kind {
                _ if delete => events.retain(|it| kind.is_some_and(|kind| it.kind != kind)),
                Some(kind) => events.push(EventTrigger { kind, pattern }),
                None => {}
            }
            let row = |it: &EventTrigger| {
                [
                    format!("{:?}", it.kind).to_lowercase(),
                    it.pattern.as_ref().map_or("any".into(), Regex::to_string),
                ]
            };
            Ok(table::format(["stops at", "matching"], events.iter().map(row)))
        }
        Command::Read { space, address, bytes } => read(session, space, address, bytes),
        Command::Registers => {
            let (record, execution) =
                session.engine.launch().zip(session.engine.execution()).ok_or_else(no_kernel)?;
            let registers = session.engine.modules().get(record.module).map_err(Error::Refused)?.registers();
            let rows = registers.into_iter().filter(|it| !it.stand_in).filter_map(|it| {
                let bytes: Vec<_> =
                    execution.register(session.focus(), &it.name)?.into_iter().rev().collect();
                Some([it.name, format!("0x{}", hex::encode(bytes))])
            });
            Ok(table::format(["register", "value"], rows))
        }
        Command::Allocations => {
            let memory = session.engine.device_memory()?;
            let rows = memory.allocations().iter().map(|it| {
                [
                    it.start.to_string(),
                    it.size.to_string(),
                    format!("{:?}", it.kind).to_lowercase(),
                    launches::origin(session, it.start),
                ]
            });
            Ok(table::format(["address", "bytes", "kind", "origin"], rows))
        }
        Command::Disassemble { function } => disassemble(session, function),
    }
}

fn focus(session: &mut Session, words: &[String]) -> Result<String> {
    let record =
        session.engine.launch().filter(|_| session.engine.execution().is_some()).ok_or_else(no_kernel)?;
    let (launch, now) = (&record.launch, session.focus());
    let filter = Filter::parse(words)?;
    if filter.line.is_some() || filter.state.is_some() {
        return Err(Error::refused("`gpu focus` takes `block X[,Y,Z]` and `thread X[,Y,Z]`"));
    }
    if words.is_empty() {
        return Ok(lane_name(launch, now) + "\n");
    }
    let (block, thread) = filter.indices(launch)?;
    let lane = LaneId { block: block.unwrap_or(now.block), thread: thread.unwrap_or(now.thread) };
    session.focus_on(lane).map(|()| String::new())
}

/// For a debugger with no script, and for what LLDB cannot evaluate. It sees the lanes' innermost frames.
fn print(session: &mut Session, text: &str) -> Result<String> {
    let pc_of = |session: &Session, lane| match session.engine.execution()?.lane(lane) {
        LaneState::Live { pc, .. } => Some(pc),
        _ => None,
    };
    let here = pc_of(session, session.focus()).ok_or_else(no_kernel)?;
    let expression = session.compile(text, here)?;
    let (record, execution) =
        session.engine.launch().zip(session.engine.execution()).ok_or_else(no_kernel)?;
    let lanes = (1..).map_while(|id| session.gpu().lane(ThreadId(id)));
    let value = |lane| match pc_of(session, lane) {
        Some(pc) if pc == here => {
            expression.value(execution, lane).map_or("(unavailable)".into(), |it| it.to_string())
        }
        Some(_) => "(elsewhere)".to_owned(),
        None => "(exited)".into(),
    };
    let values: Vec<_> =
        lanes.map(|lane| (record.launch.block.point_at(lane.thread.into()), value(lane))).collect();
    let line = |run: &[(Dim3, String)]| match run {
        [(first, value), .., (last, _)] => format!("thread{first}-{last}: {value}\n"),
        _ => format!("thread{}: {}\n", run[0].0, run[0].1),
    };
    Ok(values.chunk_by(|a, b| a.1 == b.1).map(line).collect())
}

fn read(session: &Session, space: SpaceName, address: u64, len: u64) -> Result<String> {
    if len > MOST_BYTES_READ {
        return Err(Error::refused(format!(
            "`gpu read` shows at most {MOST_BYTES_READ} bytes; ask for fewer"
        )));
    }
    let space = [Space::Global, Space::Shared, Space::Local, Space::Constant][space as usize];
    let generic = session.gpu().generic(session.focus(), space, address).ok_or_else(no_kernel)?;
    let mut bytes = vec![0; len as usize];
    let found = session.gpu().read(generic, &mut bytes);
    if found == 0 && len > 0 {
        let space = format!("{space:?}").to_lowercase();
        return Err(Error::refused(format!("there is no {space} memory at {address:#x} here")));
    }
    let mut text = String::new();
    for (row, at) in bytes[..found].chunks(16).zip((address..).step_by(16)) {
        let row: Vec<_> = row.iter().map(|byte| format!("{byte:02x}")).collect();
        let _ = writeln!(text, "{at:#014x}: {}", row.join(" "));
    }
    if generic != address {
        let _ = writeln!(text, "In expressions, that is the generic address {generic:#x}.");
    }
    Ok(text)
}

fn disassemble(session: &Session, whole: bool) -> Result<String> {
    let execution = session.engine.execution().ok_or_else(no_kernel)?;
    let LaneState::Live { pc, .. } = execution.lane(session.focus()) else {
        return Err(Error::refused("the selected thread is not running; select another"));
    };
    let (_, module) = session.engine.modules().at(pc).ok_or_else(no_kernel)?;
    let (name, range) = module.function(pc).ok_or_else(no_kernel)?;
    let instructions = module.disassemble(range);
    let here = instructions.partition_point(|&(at, _)| at < pc);
    let shown = if whole { 0..usize::MAX } else { here.saturating_sub(4)..here + 8 };
    let (mut text, mut last_line) = (format!("{}:\n", printable(&demangle(&name))), None);
    for (at, instruction) in instructions.iter().take(shown.end).skip(shown.start) {
        let line = module.line(*at);
        if let Some(line) = line.as_ref().filter(|_| line != last_line) {
            let _ = writeln!(text, "    ; {}", printable(&grid::short_line(line)));
        }
        last_line = line;
        let _ = writeln!(text, "{}  {at}: {}", if *at == pc { "->" } else { "  " }, printable(instruction));
    }
    Ok(text)
}
