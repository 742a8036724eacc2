//! Exit statuses, and the last line of a command that fails.

use std::io::ErrorKind;
use std::process::ExitCode;

use rewarp_schema::Outcome;

use crate::text::printable;

pub const FOUND: u8 = 1;
pub const ERROR: u8 = 2;
const UNCHECKED: u8 = 3;

/// rewarp's own failure, in the commands that otherwise give the program's status. The next two are a shell's.
pub const REWARP_FAILED: u8 = 125;
const NOT_EXECUTABLE: u8 = 126;
const NOT_FOUND: u8 = 127;

/// The status that a shell would give for the program. Says why, if rewarp stopped it.
pub fn of_program(outcome: &Outcome) -> ExitCode {
    match outcome {
        Outcome::Exited(code) => ExitCode::from(*code as u8),
        Outcome::Signaled(signal) => ExitCode::from((*signal as u8).wrapping_add(128)),
        Outcome::Failed(reason) => {
            eprintln!("rewarp: {}", printable(reason));
            ExitCode::from(REWARP_FAILED)
        }
    }
}

/// The option of the commands that examine a trace.
#[derive(clap::Args)]
pub struct Leniency {
    /// Exit with 0, not 3, if nothing is found but something could not be examined
    #[arg(long)]
    allow_unchecked: bool,
}

/// What `check`, `verify` or `diff` came to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    /// All that was asked for was examined, and nothing was found.
    Clean,
    Found,
    /// Nothing was found, but something could not be examined.
    Unchecked,
}

impl Verdict {
    pub fn of(found: bool, has_gaps: bool) -> Self {
        if found {
            Self::Found
        } else if has_gaps {
            Self::Unchecked
        } else {
            Self::Clean
        }
    }
}

/// A report as JSON, with its verdict as one more field.
#[derive(serde::Serialize)]
pub struct Judged<'a, R> {
    pub verdict: Verdict,
    #[serde(flatten)]
    pub report: &'a R,
}

impl Leniency {
    pub fn status(&self, verdict: Verdict) -> ExitCode {
        match verdict {
            Verdict::Clean => ExitCode::SUCCESS,
            Verdict::Found => ExitCode::from(FOUND),
            Verdict::Unchecked if self.allow_unchecked => ExitCode::SUCCESS,
            Verdict::Unchecked => ExitCode::from(UNCHECKED),
        }
    }
}

pub fn of_debugger(succeeded: bool) -> ExitCode {
    ExitCode::from(if succeeded { 0 } else { ERROR })
}

pub fn usage(error: &clap::Error) -> ExitCode {
    // There is nowhere left to report a failure to print.
    let _ = error.print();
    if !error.use_stderr() {
        return ExitCode::SUCCESS;
    }
    let is_record = std::env::args_os().nth(1).is_some_and(|verb| verb == "record");
    let runs_program = is_record || std::env::args_os().any(|argument| argument == "--run");
    ExitCode::from(if runs_program { REWARP_FAILED } else { ERROR })
}

/// Whether the error comes from the limit on a file's size.
fn is_too_large(error: &(dyn std::error::Error + 'static)) -> bool {
    error.downcast_ref::<std::io::Error>().is_some_and(|error| error.kind() == ErrorKind::FileTooLarge)
}

pub fn failed(error: &anyhow::Error, status: u8) -> ExitCode {
    if error.downcast_ref::<std::io::Error>().is_some_and(|error| error.kind() == ErrorKind::BrokenPipe) {
        return ExitCode::from(status);
    }
    let mut line = String::new();
    for cause in error.chain().map(ToString::to_string) {
        // Many errors already end with their cause.
        if !line.ends_with(&cause) {
            line = if line.is_empty() { cause } else { format!("{line}: {cause}") };
        }
    }
    if error.chain().any(is_too_large)
        && let Some(limit) = rewarp_host::file_size_limit()
    {
        line += &format!("; `ulimit -f` allows files of only {limit} bytes, so raise it");
    }
    eprintln!("rewarp: {}", printable(&line));
    ExitCode::from(match error.downcast_ref() {
        Some(rewarp_host::Error::NotFound(_)) if status == REWARP_FAILED => NOT_FOUND,
        Some(rewarp_host::Error::NotExecutable { .. }) if status == REWARP_FAILED => NOT_EXECUTABLE,
        _ => status,
    })
}
