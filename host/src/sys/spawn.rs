//! Starts a program under ptrace and seccomp, stopped before its first instruction.
//!
//! The child of `fork` waits until it is traced, installs its filter, and only then calls `execve`.

use std::ffi::{CStr, CString};
use std::io::{self, Write};
use std::os::fd::AsRawFd;

use super::process::kill_and_reap;
use super::tracee::{Status, Tracee};
use super::{check, seccomp};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Confinement {
    /// Every syscall stops, except the fast path's.
    Recorded,
    /// Every syscall stops, and the process has no descriptor and a process group of its own.
    Sealed,
    /// Only mapping a file's code stops.
    Live,
}

pub enum Failure {
    Exec(io::Error),
    Ptrace(io::Error),
    Seccomp(io::Error),
    System(io::Error),
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Failure::System(error)
    }
}

/// Starts the program at `path`, and leaves its thread stopped at the end of its `execve`.
pub fn spawn(
    path: &CStr,
    args: &[CString],
    env: &[CString],
    confinement: Confinement,
) -> Result<Tracee, Failure> {
    let args = pointers(args);
    let env = pointers(env);
    let mut filter = match confinement {
        Confinement::Recorded => seccomp::stop_off_the_fast_path(),
        Confinement::Sealed => seccomp::stop_at_every_syscall(),
        Confinement::Live => seccomp::stop_at_mapping_code(),
    };
    let filter = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    // The child waits for a byte from this pipe, which comes once it is traced.
    let (gate, mut opener) = io::pipe()?;
    // SAFETY: the child makes only async-signal-safe calls, on memory prepared above, and never returns.
    let pid = unsafe {
        let pid = check(libc::fork())?;
        if pid == 0 {
            libc::close(opener.as_raw_fd());
            if libc::read(gate.as_raw_fd(), [0u8].as_mut_ptr().cast(), 1) != 1 {
                libc::_exit(libc::EPIPE);
            }
            if confine(confinement, &filter) {
                libc::execve(path.as_ptr(), args.as_ptr(), env.as_ptr());
            }
            libc::_exit(*libc::__errno_location());
        }
        pid
    };
    let tracee = Tracee::seize(pid).map_err(Failure::Ptrace).inspect_err(|_| kill_and_reap(pid))?;
    opener.write_all(&[0]).inspect_err(|_| kill_and_reap(pid))?;
    await_exec(tracee)
}

fn pointers(list: &[CString]) -> Vec<*const libc::c_char> {
    list.iter().map(|text| text.as_ptr()).chain([std::ptr::null()]).collect()
}

/// Sets up the child and installs its filter. Returns whether the filter is in place. Only a child that is about to
/// `execve` may call it.
unsafe fn confine(confinement: Confinement, filter: &libc::sock_fprog) -> bool {
    const READ_PERSONALITY: libc::c_ulong = 0xffff_ffff;
    // SAFETY: the calls read only their arguments, and the child has no more use for its descriptors.
    unsafe {
        // Rust's runtime ignores `SIGPIPE`, and the program would inherit that.
        libc::signal(libc::SIGPIPE, libc::SIG_DFL);
        // Containers often refuse this. Addresses then differ between runs, and a trace holds those of its own.
        libc::personality((libc::personality(READ_PERSONALITY) | libc::ADDR_NO_RANDOMIZE) as _);
        if confinement == Confinement::Sealed {
            libc::setpgid(0, 0);
            libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 });
            if libc::syscall(libc::SYS_close_range, 0, u32::MAX, 0) != 0 {
                for fd in 0..libc::sysconf(libc::_SC_OPEN_MAX) as i32 {
                    libc::close(fd);
                }
            }
        }
        if libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0 {
            return false;
        }
        let install = |flags: libc::c_ulong| {
            libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, filter) == 0
        };
        // The flag only saves time, and gVisor does not know it.
        install(libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW) || install(0)
    }
}

/// Follows the child to the end of its `execve`. A child that fails exits with its `errno`.
fn await_exec(mut tracee: Tracee) -> Result<Tracee, Failure> {
    let mut tried_exec = false;
    loop {
        match tracee.wait()? {
            Status::Exec => tracee.resume_syscall()?,
            Status::SyscallDone => return Ok(tracee),
            Status::Signal(signal) => tracee.resume(signal)?,
            Status::Gone(status) => {
                let error = io::Error::from_raw_os_error(libc::WEXITSTATUS(status));
                return Err(if tried_exec { Failure::Exec(error) } else { Failure::Seccomp(error) });
            }
            _ => {
                tried_exec |= tracee.registers()?.orig_rax == libc::SYS_execve as u64;
                tracee.resume(0)?;
            }
        }
    }
}
