//! `rewarp doctor`: says what this machine has and lacks for recording and debugging, each lack with its fix.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::{Command, ExitCode};

use anyhow::Result;
use rewarp_api::plugin::Diagnosis;

use crate::status;

pub fn run() -> Result<ExitCode> {
    let needed = [
        Diagnosis { subject: "recording", finding: round_trip() },
        Diagnosis { subject: "LLDB", finding: found(rewarp_replayer::find_lldb()) },
    ];
    let gdb = found(rewarp_replayer::find_gdb()).map_err(|fix| format!("only `--gdb` needs it: {fix}"));
    let mut optional = vec![Diagnosis { subject: "GDB", finding: gdb }];
    for plugin in rewarp_plugins::all() {
        optional.extend(plugin.diagnose());
    }
    print(&needed, "MISSING")?;
    print(&optional, "absent")?;
    let is_ready = needed.iter().all(|diagnosis| diagnosis.finding.is_ok());
    Ok(if is_ready { ExitCode::SUCCESS } else { ExitCode::from(status::FOUND) })
}

/// `lack` is the word for something that this machine does not have.
fn print(diagnoses: &[Diagnosis], lack: &str) -> io::Result<()> {
    for Diagnosis { subject, finding } in diagnoses {
        match finding {
            Ok(found) => writeln!(io::stdout(), "{:<8}{subject}: {found}", "ok")?,
            Err(fix) => writeln!(io::stdout(), "{lack:<8}{subject}: {fix}")?,
        }
    }
    Ok(())
}

fn found(debugger: rewarp_replayer::Result<PathBuf>) -> Result<String, String> {
    debugger.map(|path| path.display().to_string()).map_err(|error| error.to_string())
}

/// Records and replays a real program, which tries all that rewarp needs of the kernel.
fn round_trip() -> Result<String, String> {
    let folder =
        tempfile::tempdir().map_err(|error| format!("{error}; set TMPDIR to a folder that you can write"))?;
    for arguments in [&["record", "-o", "trace", "--", "/bin/sh", "-c", ":"][..], &["verify", "trace"]] {
        let output = Command::new("/proc/self/exe")
            .args(arguments)
            .current_dir(&folder)
            .output()
            .map_err(|error| error.to_string())?;
        if !output.status.success() {
            // An error names its own fix. `verify` tells of a divergence on standard output.
            let said = if output.stderr.is_empty() { &output.stdout } else { &output.stderr };
            let said = String::from_utf8_lossy(said);
            let lines: Vec<&str> = said.lines().map(|line| line.trim_start_matches("rewarp: ")).collect();
            return Err(format!(
                "`rewarp {}` failed ({}): {}",
                arguments[0],
                output.status,
                lines.join("; ")
            ));
        }
    }
    Ok("a test program recorded and replayed".into())
}
