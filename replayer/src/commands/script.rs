//! The commands that only rewarp's scripts send. Those that ask something are answered in JSON.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use serde_json::json;

use super::table;
use crate::engine::Output;
use crate::number::Reading;
use crate::origin::Route;
use crate::session::Session;
use crate::stepping::{Call, Frame, StepKind};
use crate::symbols::{is_helper_name, is_toolkit_file};
use crate::target::{Location, Side, ThreadId};
use crate::{Error, Result, python};

#[derive(clap::Subcommand)]
pub enum Command {
    /// What a script needs to connect its debugger
    #[command(hide = true)]
    Targets,
    #[command(hide = true)]
    IsStub { address: u64 },
    #[command(hide = true)]
    IsToolkitFile { path: PathBuf },
    #[command(hide = true)]
    IsHelperName { function: String },
    /// Whether what the CPU target shows there is out of the host's own reach
    #[command(hide = true)]
    IsElsewhere { address: u64 },
    #[command(hide = true)]
    IsManagedPointer { address: u64 },
    /// The type and the bytes of a GPU thread's register
    #[command(hide = true)]
    Register { thread: u32, name: String },
    /// What the user has selected and set, before a motion
    #[command(hide = true)]
    Select { json: String },
    /// The watchpoints whose hits the script judges, whenever they have changed
    #[command(hide = true)]
    Watchpoints { json: String },
    /// What the script must do next, after a motion
    #[command(hide = true)]
    Settle,
    /// Picks up a target's stop without a resume, if the debugger need not judge it
    #[command(hide = true)]
    Take { side: Side },
    /// Makes the CPU target list all of its libraries again
    #[command(hide = true)]
    ListLibraries,
    /// Makes this motion stop at the next launch
    #[command(hide = true)]
    EnterLaunch,
    /// Lets the debugger's steps of the focused lane pass the rest of its line
    #[command(hide = true)]
    PassLine { kind: StepKind, inlined: usize },
    #[command(hide = true)]
    Until {
        #[arg(required = true)]
        lines: Vec<u32>,
    },
    #[command(hide = true)]
    Continue {
        #[arg(long)]
        reverse: bool,
    },
    /// A reverse step. Each call is a return address and a level
    #[command(hide = true)]
    Back {
        kind: StepKind,
        inlined: usize,
        #[arg(long, num_args = 2)]
        waits_in: Vec<u64>,
        #[arg(long, num_args = 2)]
        made_by: Vec<u64>,
    },
    /// The selected thread's Python frames, the innermost first
    #[command(hide = true)]
    PythonFrames,
    /// The names and values of the selected Python frame's variables, or of an expression's members
    #[command(hide = true)]
    PythonVariables { parent: Option<String> },
    /// The subcommands or the options that may follow these words
    #[command(hide = true)]
    Completions {
        #[arg(allow_hyphen_values = true)]
        words: Vec<String>,
    },
    #[command(hide = true)]
    Last { address: u64, bytes: u64 },
    /// With no memory, it asks about the address of the selected lane's next access
    #[command(hide = true)]
    Origin {
        #[arg(requires_all = ["bytes", "reading"])]
        start: Option<u64>,
        bytes: Option<u64>,
        reading: Option<Reading>,
        /// Follow this operand, counted from 1, of the latest operation. Again for the operation before it
        #[arg(long, value_name = "N")]
        operand: Vec<NonZeroUsize>,
        /// Follow the address of the next load that a kernel makes from global or shared memory
        #[arg(long)]
        address: bool,
    },
}

fn call(words: &[u64]) -> Option<Call> {
    let &[return_address, level] = words.first_chunk()?;
    Some(Call { return_address, level })
}

pub fn run(session: &mut Session, command: Command, output: Output) -> Result<String> {
    match command {
        Command::Targets => return Ok(targets(session)?.to_string()),
        Command::IsStub { address } => return Ok(session.is_host_stub(address).to_string()),
        Command::IsToolkitFile { path } => return Ok(is_toolkit_file(path).to_string()),
        Command::IsHelperName { function } => return Ok(is_helper_name(&function).to_string()),
        Command::IsElsewhere { address } => {
            let is_own = matches!(session.cpu().locate(address), Location::Host(at) | Location::Mirrored(at) if at == address);
            return Ok((!is_own).to_string());
        }
        Command::IsManagedPointer { address } => {
            return Ok(session.cpu().is_managed_pointer(address).to_string());
        }
        Command::Register { thread, name } => {
            return Ok(json!(super::inspect::register(session, ThreadId(thread), &name)).to_string());
        }
        Command::Select { json } => {
            let selection = serde_json::from_str(&json).map_err(|error| Error::refused(error.to_string()))?;
            return Ok(json!(session.select(selection)).to_string());
        }
        Command::Watchpoints { json } => {
            let scripted = serde_json::from_str(&json).map_err(|error| Error::refused(error.to_string()))?;
            session.set_scripted_watchpoints(scripted);
        }
        Command::Settle => return Ok(json!(session.settle()).to_string()),
        Command::Take { side } => return Ok(session.take_stop(side).to_string()),
        Command::ListLibraries => session.list_all_libraries(),
        Command::EnterLaunch => session.triggers.next_launch = true,
        Command::PassLine { kind, inlined } => session.pass_line(inlined, kind == StepKind::Over),
        Command::Until { lines } => session.run_until(&lines, output)?,
        Command::Continue { reverse } => session.run_on(reverse, output)?,
        Command::Back { kind, inlined, waits_in, made_by } => {
            session.step_back(kind, Frame { inlined, waits_in: call(&waits_in), made_by: call(&made_by) })?;
        }
        Command::PythonFrames => {
            let frames = session.python_stack().map(|stack| stack.frames).unwrap_or_default();
            let describe = |it: &python::Frame| json!({ "name": it.code.name, "file": it.code.file, "line": it.line(), "is_users": it.code.is_users });
            return Ok(json!(frames.iter().map(describe).collect::<Vec<_>>()).to_string());
        }
        Command::PythonVariables { parent } => {
            return Ok(json!(super::python::variables(session, parent.as_deref())?).to_string());
        }
        Command::Completions { words } => return Ok(json!(super::completions(&words)).to_string()),
        Command::Last { address, bytes } => session.last_write(session.side, address, bytes)?,
        Command::Origin { start, bytes, reading, operand, address } => {
            let route = Route { operands: operand.into(), address };
            let steps = session.origin(
                session.side,
                start.zip(bytes),
                reading.unwrap_or(Reading::Unsigned),
                route,
            )?;
            return Ok(table::origin(steps));
        }
    }
    Ok(String::new())
}

fn targets(session: &Session) -> Result<serde_json::Value> {
    let describe = |side| {
        session.with_target(side, |target| {
            let libraries: Vec<_> = target.libraries().into_iter().map(|library| library.path).collect();
            json!({
                "triple": target.triple(),
                "file": target.executable(),
                "bias": target.executable_bias().unwrap_or(0),
                "socket": session.socket(side),
                "libraries": libraries,
                "registers": target.registers().len(),
                "silent_address": side.silent_address(),
            })
        })
    };
    Ok(json!({
        "attached": session.scratch.unpack_attachments()?,
        "cpu": describe(Side::Cpu),
        "gpu": describe(Side::Gpu),
        "longest_kernel_name": session.engine.launches().iter().map(|it| it.name.len()).max().unwrap_or(0),
        "is_core": session.engine.check_runs().is_err(),
        "is_live": session.scratch.is_this_machines(),
    }))
}
