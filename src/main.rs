//! The `rewarp` command: parses the command line and hands it to one verb.

mod info;
mod output;
mod record;
mod replay;
mod status;
mod text;

use std::process::ExitCode;

use clap::Parser;

/// A record-and-replay debugger for programs that span CPU and GPU.
#[derive(Parser)]
#[command(name = "rewarp", version)]
enum Verb {
    /// Run a program and write one self-contained trace
    Record(record::Args),
    /// Open a trace in a debugger, or run it again
    Replay(replay::Args),
    /// Describe a trace: command line, outcome, devices, launches and sizes
    Info(info::Args),
}

fn main() -> ExitCode {
    let verb = match Verb::try_parse() {
        Ok(verb) => verb,
        Err(error) => return status::usage(&error),
    };
    let failure = match &verb {
        Verb::Record(_) => status::REWARP_FAILED,
        Verb::Replay(args) if args.run => status::REWARP_FAILED,
        _ => status::ERROR,
    };
    let result = match verb {
        Verb::Record(args) => record::run(args),
        Verb::Replay(args) => replay::run(args),
        Verb::Info(args) => info::run(args),
    };
    result.unwrap_or_else(|error| status::failed(&error, failure))
}
