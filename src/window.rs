//! The options `--last` and `--save-on` of `rewarp record`, which keep the end of a run and save it on a signal.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::str::FromStr;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::Duration;

use anyhow::Result;
use nix::sys::signal::Signal;
use rewarp_analysis::secrets::{self, Secret, Source};
use rewarp_host::Diverted;
use rewarp_host::record::Command;
use rewarp_schema::{Copier, TraceWriter};

use crate::output::{self, Name, Replacement};

const LOOK_INTERVAL: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub struct WindowOptions {
    /// Keep at least the last 30s, 10m or 2h of the run, and not much more
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    last: Option<Duration>,
    /// When rewarp gets this signal, such as USR1, copy the trace so far to TRACE-saved-N.rwt and go on
    #[arg(long, value_name = "SIGNAL", value_parser = signal)]
    save_on: Option<Signal>,
}

pub fn duration(text: &str) -> Result<Duration, &'static str> {
    match humantime::parse_duration(text) {
        Ok(duration) if !duration.is_zero() => Ok(duration),
        _ => Err("give a time with its unit, such as `30s`, `10m` or `2h`"),
    }
}

fn signal(text: &str) -> Result<Signal, &'static str> {
    use Signal::*;
    let name = text.to_uppercase();
    let signal = match name.parse::<i32>() {
        Ok(number) => Signal::try_from(number),
        Err(_) => Signal::from_str(&format!("SIG{}", name.trim_start_matches("SIG"))),
    };
    match signal {
        Ok(signal @ (SIGUSR1 | SIGUSR2 | SIGHUP | SIGQUIT | SIGALRM | SIGPWR)) => Ok(signal),
        _ => Err("give one of USR1, USR2, HUP, QUIT, ALRM and PWR; the others have work of their own"),
    }
}

/// Saves a copy at each signal, until it is dropped.
pub struct Saver {
    /// A message here tells the saving thread to end. That closes `stopped` when it has.
    stop: Sender<()>,
    stopped: mpsc::Receiver<()>,
}

impl WindowOptions {
    pub fn needs_file(&self) -> bool {
        self.last.is_some() || self.save_on.is_some()
    }

    /// With `--last`, the names of the variables that look like secrets, for the trace's header. It also warns of them.
    pub fn secret_variables(&self, command: &Command) -> Vec<String> {
        if self.last.is_none() {
            return Vec::new();
        }
        let variables = warn_of_secrets(command).into_iter().filter(|it| it.source == Source::Variable);
        variables.map(|secret| secret.label).collect()
    }

    pub fn apply(&self, trace: &mut TraceWriter, name: &Name) -> Result<Option<Saver>> {
        if let Some(length) = self.last {
            trace.keep_last(length, Box::new(Replacement::of(name.clone())))?;
        }
        self.save_on.map(|signal| Saver::start(signal, trace.copier(), name.clone())).transpose()
    }
}

/// Finds what looks like a secret in the arguments and the environment, and warns now, not after the job has failed.
fn warn_of_secrets(command: &Command) -> Vec<Secret> {
    let variables = command.env.iter().map(|(name, value)| [name.as_os_str(), value].join("=".as_ref()));
    let strings: Vec<OsString> = command.args.iter().cloned().chain(variables).collect();
    let found = secrets::find_in_strings(strings.join("\0".as_ref() as &std::ffi::OsStr).as_bytes());
    if !found.is_empty() {
        eprintln!(
            "rewarp: `pack` cannot take what looks like a secret out of a trace that begins in mid-run: {}. \
             To share this trace, record with --unset",
            secrets::names(&found)
        );
    }
    found
}

impl Saver {
    fn start(signal: Signal, copier: Copier, name: Name) -> Result<Self> {
        let diverted = Diverted::new(signal)?;
        let (stop, stop_receiver) = mpsc::channel();
        let (running, stopped) = mpsc::channel();
        rewarp_host::spawn_without_signals("saver", move || {
            let _running = running;
            let mut is_last_round = false;
            while !is_last_round {
                is_last_round = stop_receiver.recv_timeout(LOOK_INTERVAL) != Err(RecvTimeoutError::Timeout);
                if let Some(path) = name.get()
                    && diverted.take()
                {
                    save(&copier, path);
                }
            }
        })?;
        Ok(Self { stop, stopped })
    }
}

impl Drop for Saver {
    fn drop(&mut self) {
        let _ = self.stop.send(());
        let _ = self.stopped.recv();
    }
}

fn save(copier: &Copier, trace: &Path) {
    let numbered = |number: u64| {
        let mut name = trace.file_stem().unwrap_or_default().to_owned();
        name.push(format!("-saved-{number}.rwt"));
        trace.with_file_name(name)
    };
    let Some(path) = (1..).map(numbered).find(|path| !path.exists()) else { return };
    match output::write(&path, false, |mut file| Ok(copier.copy_to(&mut file)?)) {
        Ok(()) => {
            rewarp_host::remember_own_trace(&path);
            eprintln!("rewarp: saved {}", path.display());
        }
        Err(error) => eprintln!("rewarp: the trace so far is not saved: {error:#}"),
    }
}
