//! The commands that the server runs for a debugger, such as `goto`, `gpu` and `py`.
//!
//! The debugger sends each as a `monitor` command, and prints the text that comes back. So LLDB and GDB share one
//! implementation.

mod gpu;
mod grid;
mod inspect;
mod launches;
mod python;
mod script;
mod table;
mod tensor;
mod words;

use std::path::PathBuf;

use clap::{CommandFactory, Parser};
pub use launches::{arguments, launch_arguments};

use crate::engine::Output;
use crate::position::Place;
use crate::session::{Bookmark, Session};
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
    SaveCore {
        file: PathBuf,
        /// Keep the values of variables and arguments that look like secrets
        #[arg(long)]
        keep_secrets: bool,
    },
    /// Look at launches, threads and memory on the device
    #[command(subcommand)]
    Gpu(gpu::Command),
    /// Look at Python's frames and values, and move by its lines
    #[command(subcommand)]
    Py(python::Command),
    #[command(flatten)]
    Script(script::Command),
}

/// Returns the text to show. The program's own output goes to `output`.
pub fn run(session: &mut Session, line: &str, output: Output) -> Result<String> {
    let words = words::split(line).ok_or_else(|| Error::refused("a quotation is not closed"))?;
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
        Command::SaveCore { file, keep_secrets } => session.save_core(&file, keep_secrets)?,
        Command::Gpu(command) => return gpu::run(session, command),
        Command::Py(command) => return python::run(session, command, output),
        Command::Script(command) => return script::run(session, command, output),
    }
    Ok(String::new())
}

/// The subcommands or the options that may follow `words`.
fn completions(words: &[String]) -> Vec<String> {
    let all = Command::command();
    let command = words.iter().fold(&all, |command, word| command.find_subcommand(word).unwrap_or(command));
    let subcommands =
        command.get_subcommands().filter(|it| !it.is_hide_set()).map(|it| it.get_name().to_owned());
    let options = command.get_arguments().filter_map(|it| Some(format!("--{}", it.get_long()?)));
    let values = command.get_positionals().flat_map(|it| it.get_possible_values());
    subcommands.chain(options).chain(values.map(|it| it.get_name().to_owned())).collect()
}
