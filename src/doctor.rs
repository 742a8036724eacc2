//! `rewarp doctor`

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::{Command, ExitCode};

use anyhow::Result;
use rewarp_api::plugin::Diagnosis;

use crate::status;

pub fn run() -> Result<ExitCode> {
    let needed = [("recording", round_trip()), ("LLDB", found(rewarp_replayer::find_lldb()))]
        .map(|(subject, finding)| Diagnosis { subject, finding });
    let gdb = found(rewarp_replayer::find_gdb()).map_err(|fix| format!("only `--gdb` needs it: {fix}"));
    let plugins = rewarp_plugins::all().iter().flat_map(|plugin| plugin.diagnose());
    let optional: Vec<_> = [Diagnosis { subject: "GDB", finding: gdb }].into_iter().chain(plugins).collect();
    for (diagnoses, lack) in [(&needed[..], "MISSING"), (&optional, "absent")] {
        for Diagnosis { subject, finding } in diagnoses {
            let (verdict, text) = finding.as_ref().map_or_else(|fix| (lack, fix), |found| ("ok", found));
            writeln!(io::stdout(), "{verdict:<8}{subject}: {text}")?;
        }
    }
    Ok(status::of_findings(needed.iter().any(|it| it.finding.is_err())))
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
            .map_err(|it| it.to_string())?;
        if !output.status.success() {
            let cause = String::from_utf8_lossy(&output.stderr);
            return Err(format!(
                "{}; rewarp needs ptrace: kernel.yama.ptrace_scope of 0 or 1, and in a container --cap-add SYS_PTRACE",
                cause.trim().trim_start_matches("rewarp: ")
            ));
        }
    }
    Ok("a test program recorded and replayed".into())
}
