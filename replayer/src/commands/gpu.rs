//! The `gpu` commands: their arguments, and which function runs each.
//!
//! The comments on [`Command`] are the help that users see.

use regex_lite::Regex;
use rewarp_api::isa::{LaneId, Space};
use rewarp_schema::{LaunchIndex, Step};

use super::grid::{self, Filter, Grouping};
use super::{inspect, launches, table, tensor};
use crate::engine::{EventKind, EventTrigger};
use crate::position::{AFTER_LAUNCH, Destination};
use crate::session::Session;
use crate::target::lane_name;
use crate::{Error, Result, printable};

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
    /// Show an array's shape, type and range, its NaNs and infinities, and a corner of its values
    Tensor(tensor::Args),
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

impl From<SpaceName> for Space {
    fn from(name: SpaceName) -> Self {
        match name {
            SpaceName::Global => Space::Global,
            SpaceName::Shared => Space::Shared,
            SpaceName::Local => Space::Local,
            SpaceName::Constant => Space::Constant,
        }
    }
}

pub fn number(text: &str) -> Result<u64, std::num::ParseIntError> {
    match text.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16),
        None => text.parse(),
    }
}

pub fn run(session: &mut Session, command: Command) -> Result<String> {
    match command {
        Command::Launches { kernel, backtraces } => launches::list(session, kernel, backtraces),
        Command::Launch { number, after } => launch(session, LaunchIndex(number), after),
        Command::Blocks(it) => grid::list(session, Grouping::Blocks, &Filter::parse(&it.words)?),
        Command::Warps(it) => grid::list(session, Grouping::Warps, &Filter::parse(&it.words)?),
        Command::Lanes(it) => grid::list(session, Grouping::Lanes, &Filter::parse(&it.words)?),
        Command::Focus { words } => focus(session, &words),
        Command::Print { expression } => inspect::print(session, &expression.join(" ")),
        Command::BreakOn { kind, pattern, delete } => Ok(break_on(session, kind, pattern, delete)),
        Command::Read { space, address, bytes } => inspect::read(session, space.into(), address, bytes),
        Command::Tensor(args) => tensor::run(session, args),
        Command::Registers => inspect::registers(session),
        Command::Allocations => inspect::allocations(session),
        Command::Disassemble { function } => inspect::disassemble(session, function),
    }
}

fn launch(session: &mut Session, index: LaunchIndex, after: bool) -> Result<String> {
    if session.engine.timeline().is_none() && !after {
        return launches::describe_past(session, index);
    }
    let mut fidelity = String::new();
    if after {
        fidelity = format!("re-execution: {}\n", printable(&session.fidelity(index)?.to_string()));
    }
    let backtrace = session.launch_frames(&[index])?.concat();
    let forward = session.forward_line(index, &backtrace)?;
    session.go(Destination::Launch(index, if after { AFTER_LAUNCH } else { Step(0) }))?;
    Ok(launches::describe(session) + &launches::backtrace(&backtrace, forward) + &fidelity)
}

fn break_on(session: &mut Session, kind: Option<EventKind>, pattern: Option<Regex>, delete: bool) -> String {
    let events = &mut session.triggers.events;
    match kind {
        Some(kind) if delete => events.retain(|trigger| trigger.kind != kind),
        None if delete => events.clear(),
        Some(kind) => events.push(EventTrigger { kind, pattern }),
        None => {}
    }
    let row = |trigger: &EventTrigger| {
        let pattern = trigger.pattern.as_ref().map_or("any".into(), Regex::to_string);
        [format!("{:?}", trigger.kind).to_lowercase(), pattern]
    };
    table::format(["stops at", "matching"], events.iter().map(row))
}

fn focus(session: &mut Session, words: &[String]) -> Result<String> {
    let (record, _) = session.engine.running()?;
    let launch = &record.launch;
    let now = session.focus();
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
