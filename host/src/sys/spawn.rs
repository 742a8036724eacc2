//! Starts a program under ptrace and seccomp, stopped before its first instruction.

use std::ffi::{CStr, CString};
use std::io::{self, Write};
use std::os::fd::AsRawFd;

use super::check;
use super::tracee::{Status, Tracee};
use crate::translate::layout::UNTRACED;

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
    System(io::Error),
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Failure::System(error)
    }
}

const AUDIT_ARCH_X86_64: u32 = 0xc000_003e;

fn filter(confinement: Confinement) -> Vec<libc::sock_filter> {
    let op = |code: u32, k, jf| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let load = |offset| op(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, offset, 0);
    let unless = |value, skip| op(libc::BPF_JMP | libc::BPF_JEQ, value, skip);
    let answer = |action| op(libc::BPF_RET, action, 0);
    let trace = answer(libc::SECCOMP_RET_TRACE);
    // The offsets are those of `arch` and `instruction_pointer` in `seccomp_data`.
    match confinement {
        Confinement::Sealed => {
            vec![load(4), unless(AUDIT_ARCH_X86_64, 1), trace, answer(libc::SECCOMP_RET_KILL_PROCESS)]
        }
        // The offsets are those of `nr`, and of the arguments `prot` and `flags`.
        Confinement::Live => {
            let has_bit = |bit: i32, jt, jf| libc::sock_filter {
                jt,
                ..op(libc::BPF_JMP | libc::BPF_JSET, bit as u32, jf)
            };
            vec![
                load(0),
                unless(libc::SYS_mmap as u32, 5),
                load(32),
                has_bit(libc::PROT_EXEC, 0, 3),
                load(40),
                has_bit(libc::MAP_ANONYMOUS, 1, 0),
                trace,
                answer(libc::SECCOMP_RET_ALLOW),
            ]
        }
        Confinement::Recorded => {
            let allow = answer(libc::SECCOMP_RET_ALLOW);
            vec![load(8), unless(UNTRACED as u32 + 2, 3), load(12), unless(0, 1), allow, trace]
        }
    }
}

/// The thread is left at the end of its `execve`.
pub fn spawn(
    path: &CStr,
    args: &[CString],
    env: &[CString],
    confinement: Confinement,
) -> Result<Tracee, Failure> {
    let pointers = |list: &[CString]| -> Vec<_> {
        list.iter().map(|it| it.as_ptr()).chain([std::ptr::null()]).collect()
    };
    let (args, env, mut filter) = (pointers(args), pointers(env), filter(confinement));
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    let (gate, mut opener) = io::pipe()?;
    // SAFETY: the child makes only async-signal-safe calls, on memory prepared above, and never returns.
    let pid = unsafe {
        let pid = check(libc::fork())?;
        if pid == 0 {
            libc::close(opener.as_raw_fd());
            if libc::read(gate.as_raw_fd(), [0u8].as_mut_ptr().cast(), 1) != 1 {
                libc::_exit(libc::EPIPE);
            }
            // Rust's runtime ignores it, which the program would inherit.
            libc::signal(libc::SIGPIPE, libc::SIG_DFL);
            libc::personality((libc::personality(0xffff_ffff) | libc::ADDR_NO_RANDOMIZE) as _);
            if confinement == Confinement::Sealed {
                libc::setpgid(0, 0);
                libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 });
                if libc::syscall(libc::SYS_close_range, 0, u32::MAX, 0) != 0 {
                    (0..libc::sysconf(libc::_SC_OPEN_MAX) as i32).for_each(|fd| _ = libc::close(fd));
                }
            }
            if libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0
                && libc::syscall(
                    libc::SYS_seccomp,
                    libc::SECCOMP_SET_MODE_FILTER,
                    libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW,
                    &program,
                ) == 0
            {
                libc::execve(path.as_ptr(), args.as_ptr(), env.as_ptr());
            }
            libc::_exit(*libc::__errno_location());
        }
        pid
    };
    let seized = Tracee::seize(pid).and_then(|tracee| opener.write_all(&[0]).map(|()| tracee));
    let mut tracee = seized.inspect_err(|_| super::process::kill_and_reap(pid))?;
    let mut tried = false;
    loop {
        match tracee.wait()? {
            Status::Event(libc::PTRACE_EVENT_EXEC, _) => tracee.resume_syscall()?,
            Status::SyscallDone => return Ok(tracee),
            Status::Signal(signal) => tracee.resume(signal)?,
            Status::Gone(status) => {
                let error = io::Error::from_raw_os_error(libc::WEXITSTATUS(status));
                return Err(if tried { Failure::Exec(error) } else { Failure::System(error) });
            }
            _ => {
                tried |= tracee.registers()?.orig_rax == libc::SYS_execve as u64;
                tracee.resume(0)?;
            }
        }
    }
}
