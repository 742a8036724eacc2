//! The commands that the server runs for a debugger, as `monitor` commands.

mod gpu;
mod grid;
mod launches;
mod table;

use std::path::PathBuf;

use clap::Parser;
pub use launches::launch_arguments;
use serde_json::json;

use crate::engine::Output;
use crate::origin::Reading;
use crate::position::Place;
use crate::session::{Bookmark, Session};
use crate::stepping::{Frame, StepKind};
use crate::symbols::{is_helper_name, is_toolkit_file};
use crate::target::{Side, executable_bias};
use crate::{Error, Result, printable};

#[derive(Parser)]
#[command(multicall = true, disable_help_subcommand = false)]
enum Command {
    /// Print the position, as text that means the same on every machine
    When,
    /// Go to a position, passing all breakpoints
    Goto {
        /// `start`, `end`, a bookmark, what `when` prints, or LAUNCH:STEP:BLOCK:THREAD as in `L3:1234:0:7`
        position: String,
    },
    /// Name the position for `goto`, or list the bookmarks
    Bookmark { name: Option<String> },
    /// Write a core of both targets, which `rewarp replay` opens
    SaveCore { file: PathBuf },
    /// Look at launches, threads and memory on the device
    #[command(subcommand)]
    Gpu(gpu::Command),
    #[command(hide = true)]
    Targets,
    #[command(hide = true)]
    IsStub { address: u64 },
    #[command(hide = true)]
    IsToolkitFile { path: PathBuf },
    #[command(hide = true)]
    IsHelperName { function: String },
    #[command(hide = true)]
    Select { json: String },
    #[command(hide = true)]
    Settle,
    #[command(hide = true)]
    EnterLaunch,
    #[command(hide = true)]
    Last { address: u64, bytes: u64 },
    /// With no memory, it asks about the address of the selected lane's next access
    #[command(hide = true)]
    Origin {
        #[arg(requires_all = ["bytes", "reading"])]
        address: Option<u64>,
        bytes: Option<u64>,
        reading: Option<Reading>,
    },
    #[command(hide = true)]
    Take { side: Side },
    #[command(hide = true)]
    Continue {
        #[arg(long)]
        reverse: bool,
    },
    #[command(hide = true)]
    Back {
        kind: StepKind,
        inlined: usize,
        #[arg(long, num_args = 2)]
        waits_in: Vec<u64>,
        #[arg(long, num_args = 2)]
        made_by: Vec<u64>,
    },
}

/// Returns the text to show. The program's own output goes to `output`.
pub fn run(session: &mut Session, line: &str, output: Output) -> Result<String> {
    let words = shlex::split(line).ok_or_else(|| Error::refused("a quotation is not closed"))?;
    let command = match Command::try_parse_from(words) {
        Ok(command) => command,
        Err(error) if error.use_stderr() => {
            return Err(Error::refused(error.to_string().trim_start_matches("error: ").trim_end()));
        }
        Err(help) => return Ok(help.to_string()),
    };
    match command {
        Command::When => return Ok(printable(&session.describe_position()?) + "\n"),
        Command::Goto { position } => match session.bookmarks.get(&position) {
            Some(&bookmark) => session.go_to_bookmark(bookmark)?,
            None => session.go_to_place(position.parse().map_err(Error::Refused)?)?,
        },
        Command::Bookmark { name: Some(name) } if name.parse::<Place>().is_ok() => {
            return Err(Error::refused(format!("{name:?} is a position already; choose another name")));
        }
        Command::Bookmark { name: Some(name) } => {
            let position = session.engine.timeline_mut()?.position();
            session.bookmarks.insert(name.clone(), Bookmark { position, lane: session.focus() });
            return Ok(format!("{name} is {position}\n"));
        }
        Command::Bookmark { name: None } => {
            let rows = session.bookmarks.iter().map(|(name, it)| [name.clone(), it.position.to_string()]);
            return Ok(table::format(["bookmark", "position"], rows));
        }
        Command::SaveCore { file } => session.save_core(&file)?,
        Command::Gpu(command) => return gpu::run(session, command),
        Command::Targets => return Ok(targets(session)?.to_string()),
        Command::IsStub { address } => return Ok(session.is_host_stub(address).to_string()),
        Command::IsToolkitFile { path } => return Ok(is_toolkit_file(path).to_string()),
        Command::IsHelperName { function } => return Ok(is_helper_name(&function).to_string()),
        Command::Select { json } => {
            let selection = serde_json::from_str(&json).map_err(|error| Error::refused(error.to_string()))?;
            return Ok(json!(session.select(selection)).to_string());
        }
        Command::Take { side } => return Ok(session.take_stop(side).to_string()),
        Command::Last { address, bytes } => session.last_write(address, bytes)?,
        Command::Origin { address, bytes, reading } => {
            let steps = session.origin(address.zip(bytes), reading.unwrap_or(Reading::Unsigned))?;
            return Ok(table::format(["position", "where", "thread", "what happens to the value"], steps));
        }
        Command::Settle => return Ok(json!(session.settle()).to_string()),
        Command::EnterLaunch => session.triggers.next_launch = true,
        Command::Continue { reverse } => session.run_on(reverse, output)?,
        Command::Back { kind, inlined, waits_in, made_by } => {
            let [waits_in, made_by] =
                [waits_in, made_by].map(|it| it.first_chunk().map(|&[address, level]| (address, level)));
            session.step_back(kind, Frame { inlined, waits_in, made_by })?;
        }
    }
    Ok(String::new())
}

/// What a script needs to connect its debugger.
fn targets(session: &Session) -> Result<serde_json::Value> {
    let describe = |side| {
        session.with_target(side, |target| {
            let libraries: Vec<_> = target.libraries().into_iter().map(|library| library.path).collect();
            json!({
                "triple": target.triple(),
                "file": target.executable(),
                "bias": executable_bias(target).unwrap_or(0),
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
        "is_live": session.scratch.is_this_machines(),
    }))
}
