//! `rewarp doctor`

use std::ffi::OsString;
use std::io::{self, Write};
use std::process::{Command, ExitCode, Stdio};

use anyhow::Result;
use rewarp_api::plugin::Diagnosis;

use crate::status;

const LLDB_RELEASE: u32 = 22;

pub fn run() -> Result<ExitCode> {
    let needed = [("recording", round_trip()), ("LLDB", lldb())]
        .map(|(subject, finding)| Diagnosis { subject, finding });
    let gdb = version("gdb".into()).ok_or_else(|| "only `--gdb` needs it: apt-get install gdb".into());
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

/// The first line of `PROGRAM --version`.
fn version(program: OsString) -> Option<String> {
    let output = Command::new(program).arg("--version").stdin(Stdio::null()).output().ok()?;
    String::from_utf8_lossy(&output.stdout)
        .lines()
        .next()
        .filter(|_| output.status.success())
        .map(String::from)
}

fn lldb() -> Result<String, String> {
    let names = (LLDB_RELEASE..LLDB_RELEASE + 20)
        .rev()
        .map(|release| format!("lldb-{release}").into())
        .chain(["lldb".into()]);
    let fix = format!("apt-get install lldb-{LLDB_RELEASE}, or set REWARP_LLDB");
    let found = std::env::var_os("REWARP_LLDB").map_or_else(|| names.into_iter().find_map(version), version);
    let found = found.ok_or_else(|| format!("not found: {fix}"))?;
    let release = found.split_whitespace().find_map(|word| word.split('.').next()?.parse::<u32>().ok());
    if release >= Some(LLDB_RELEASE) { Ok(found) } else { Err(format!("{found} is too old: {fix}")) }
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
