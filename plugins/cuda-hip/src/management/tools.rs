//! Lets the vendors' tools that list GPUs, such as `nvidia-smi`, work inside a recording.
//!
//! They reach the driver in ways that cannot be recorded. So at a tool's first call into its library, it is run again
//! outside the recording. The recorded process then prints what that run printed, and ends as it did.

use std::ffi::OsStr;
use std::io::{self, Read, Seek};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rewarp_api::plugin::{Export, Fatal, Host, Library, Reply};

const TOOLS: [&str; 4] = ["nvidia-smi", "amdgpu-arch", "offload-arch", "rocminfo"];
/// The only function of AMD's lowest library that is trapped. No other works before it has.
pub const HSA_START: &str = "hsa_init";
/// `HSA_STATUS_ERROR_OUT_OF_RESOURCES`, which it also gives where there is no GPU.
const HSA_REFUSAL: u64 = 0x1008;
/// How long a tool may run. No other process of the recording runs meanwhile, and a tool can be asked to go on for
/// ever.
const PATIENCE: Duration = Duration::from_secs(20);
const REST: Duration = Duration::from_millis(2);
const LIBRARY_PATH: &str = "LD_LIBRARY_PATH";

pub fn hsa_library() -> Library {
    Library {
        stand_ins: &[],
        export: |_, _| Export::Absent,
        aliases: &[],
        markers: &[HSA_START],
        stripped: None,
        functions: vec![HSA_START.into()],
    }
}

/// Refuses `hsa_init` to a program that is none of the tools.
pub fn refuse_hsa(host: &mut dyn Host) -> Reply {
    host.warn("hsa_init is not supported, so the program gets HSA_STATUS_ERROR_OUT_OF_RESOURCES; use HIP");
    Reply::Return(HSA_REFUSAL)
}

/// If the process is one of the tools, runs it outside the recording, and replies with its exit. Otherwise `None`.
pub fn run_outside(host: &mut dyn Host) -> Result<Option<Reply>, Fatal> {
    let process = Path::new("/proc").join(host.tid().to_string());
    let Ok(executable) = std::fs::read_link(process.join("exe")) else { return Ok(None) };
    let Some(tool) = TOOLS.into_iter().find(|&tool| executable.file_name() == Some(tool.as_ref())) else {
        return Ok(None);
    };
    let ran = run(&process, &executable).map_err(|error| Fatal(format!("cannot run {tool}: {error}")))?;
    host.print(&ran.stdout, &ran.stderr)?;
    if ran.status.is_none() {
        host.warn(&format!(
            "{tool} was ended, since it runs outside the recording and may take only {PATIENCE:?}"
        ));
    }
    Ok(Some(Reply::Exit(ran.status.unwrap_or(1))))
}

struct Ran {
    stdout: Vec<u8>,
    stderr: Vec<u8>,
    /// `None` if it did not end by itself.
    status: Option<i32>,
}

/// The words of a file in `/proc`, each of which ends with a NUL.
fn words(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    bytes.split_inclusive(|&byte| byte == 0).map(|word| word.strip_suffix(&[0]).unwrap_or(word))
}

fn run(process: &Path, executable: &Path) -> io::Result<Ran> {
    let mut command = Command::new(executable);
    let arguments = std::fs::read(process.join("cmdline"))?;
    let mut arguments = words(&arguments).map(OsStr::from_bytes);
    // LLVM's tools choose what they are by their name.
    std::os::unix::process::CommandExt::arg0(&mut command, arguments.next().unwrap_or_default());
    command.args(arguments).current_dir(process.join("cwd")).env_clear();
    for setting in words(&std::fs::read(process.join("environ"))?) {
        let mut parts = setting.splitn(2, |&byte| byte == b'=').map(OsStr::from_bytes);
        if let (Some(name), Some(value)) = (parts.next(), parts.next()) {
            command.env(name, value);
        }
    }
    // The program's own library path leads to the stand-ins, so the recorder's is used.
    command.env(LIBRARY_PATH, std::env::var_os(LIBRARY_PATH).unwrap_or_default());

    let mut files = [tempfile::tempfile()?, tempfile::tempfile()?];
    let child =
        command.stdin(Stdio::null()).stdout(files[0].try_clone()?).stderr(files[1].try_clone()?).spawn()?;
    let mut ran = Ran { stdout: Vec::new(), stderr: Vec::new(), status: wait(child)? };
    for (file, bytes) in files.iter_mut().zip([&mut ran.stdout, &mut ran.stderr]) {
        file.rewind()?;
        file.read_to_end(bytes)?;
    }
    Ok(ran)
}

fn wait(mut child: Child) -> io::Result<Option<i32>> {
    let began = Instant::now();
    while child.try_wait()?.is_none() {
        if began.elapsed() > PATIENCE {
            child.kill()?;
        }
        std::thread::sleep(REST);
    }
    Ok(child.wait()?.code())
}
