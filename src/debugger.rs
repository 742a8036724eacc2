//! The debugger options that several verbs share.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::{ArgMatches, Args, FromArgMatches};
use rewarp_replayer::{Options, Startup};

#[derive(Args)]
#[group(id = "DebuggerOptions")]
struct Flags {
    /// Start GDB instead of LLDB
    #[arg(long)]
    gdb: bool,
    /// Run the debugger commands in a file after connecting; may repeat
    #[arg(short = 'x', value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Run a debugger command after connecting; may repeat
    #[arg(short = 'e', value_name = "COMMAND")]
    commands: Vec<String>,
    /// Quit after those commands
    #[arg(long)]
    batch: bool,
    /// Start no debugger: print both endpoints, and how to connect
    #[arg(long)]
    serve: bool,
    /// Serve on TCP: the CPU on this port, the GPU on the next. With no address, only to this user on this machine
    #[arg(long, value_name = "[ADDRESS:]PORT", requires = "serve", value_parser = endpoint)]
    listen: Option<SocketAddr>,
}

fn endpoint(text: &str) -> Result<SocketAddr, &'static str> {
    let local = text.parse().map(|port| SocketAddr::from((Ipv4Addr::LOCALHOST, port)));
    local
        .or_else(|_| text.parse())
        .map_err(|_| "give a port, or an IP address and a port, such as 0.0.0.0:1234")
}

/// Keeps `-x` and `-e` in the order in which they were given, which a derived parser loses.
pub struct DebuggerOptions(Options);

impl DebuggerOptions {
    pub fn options(self) -> Result<Options> {
        for startup in &self.0.startup {
            if let Startup::File(path) = startup {
                let about = std::fs::metadata(path)
                    .with_context(|| format!("-x names {path:?}, which cannot be read"))?;
                anyhow::ensure!(!about.is_dir(), "-x names the folder {path:?}; give a file of commands");
            }
        }
        Ok(self.0)
    }
}

impl FromArgMatches for DebuggerOptions {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let flags = Flags::from_arg_matches(matches)?;
        let places = |name| matches.indices_of(name).into_iter().flatten();
        let files = places("files").zip(flags.files.into_iter().map(Startup::File));
        let mut startup: Vec<_> =
            files.chain(places("commands").zip(flags.commands.into_iter().map(Startup::Command))).collect();
        startup.sort_by_key(|&(place, _)| place);

        let mut options = Options::default();
        options.startup = startup.into_iter().map(|(_, startup)| startup).collect();
        options.gdb = flags.gdb;
        options.batch = flags.batch;
        options.serve = flags.serve;
        options.listen = flags.listen;
        Ok(Self(options))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|new| *self = new)
    }
}

impl Args for DebuggerOptions {
    fn augment_args(command: clap::Command) -> clap::Command {
        Flags::augment_args(command)
    }

    fn augment_args_for_update(command: clap::Command) -> clap::Command {
        Flags::augment_args_for_update(command)
    }
}
