//! The `rewarp` command: parses the command line and hands it to one verb.

mod check;
mod completions;
mod core;
mod dap;
mod debugger;
mod device;
mod diff;
mod doctor;
mod extract;
mod info;
mod input;
mod live;
mod log;
mod manual;
mod output;
mod pack;
mod progress;
mod record;
mod replay;
mod reproduce;
mod serve_vendor;
mod status;
mod text;
mod timeline;
mod verify;
mod window;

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
    /// Debug a running program, and write no trace
    Live(live::Args),
    /// Describe a trace: command line, outcome, devices, launches and sizes
    Info(info::Args),
    /// Find GPU and CPU-GPU faults in a trace
    Check(check::Args),
    /// Check the file, replay the host, and re-execute every launch against its snapshot
    Verify(verify::Args),
    /// Find the first launch and bytes at which two runs differ
    Diff(diff::Args),
    /// Add sources and debug info, compress hard, and list what the file reveals
    Pack(pack::Args),
    /// Make one launch a small trace of its own, with nothing of the host
    Extract(extract::Args),
    /// Write a CPU and GPU core of one position in a trace
    Core(core::Args),
    /// Draw calls, streams and memory over time, for Perfetto or as a web page
    Timeline(timeline::Args),
    /// Serve the Debug Adapter Protocol on standard input and output, for an editor
    Dap,
    /// Say what this machine has and lacks, each with its fix
    Doctor,
    /// Print a shell's completion script
    Completions(completions::Args),
    /// Write the man pages
    Manual(manual::Args),
    #[command(name = rewarp_device::vendor::SERVE_VERB, hide = true)]
    ServeVendor(serve_vendor::Args),
}

fn main() -> ExitCode {
    rewarp_host::keep_freed_memory();
    rewarp_host::survive_file_size_limit();
    let verb = match Verb::try_parse() {
        Ok(verb) => verb,
        Err(error) => return status::usage(&error),
    };
    let failure = match &verb {
        Verb::Record(_) => status::REWARP_FAILED,
        Verb::Replay(args) if args.run => status::REWARP_FAILED,
        Verb::Live(args) if args.run => status::REWARP_FAILED,
        _ => status::ERROR,
    };
    if let Err(error) = log::start() {
        return status::failed(&error, failure);
    }
    let result = match verb {
        Verb::Record(args) => record::run(args),
        Verb::Replay(args) => replay::run(args),
        Verb::Live(args) => live::run(args),
        Verb::Info(args) => info::run(args),
        Verb::Check(args) => check::run(args),
        Verb::Verify(args) => verify::run(args),
        Verb::Diff(args) => diff::run(args),
        Verb::Pack(args) => pack::run(args),
        Verb::Extract(args) => extract::run(args),
        Verb::Core(args) => core::run(args),
        Verb::Timeline(args) => timeline::run(args),
        Verb::Dap => dap::run(),
        Verb::Doctor => doctor::run(),
        Verb::Completions(args) => completions::run(args),
        Verb::Manual(args) => manual::run(args),
        Verb::ServeVendor(args) => serve_vendor::run(args),
    };
    result.unwrap_or_else(|error| status::failed(&error, failure))
}
