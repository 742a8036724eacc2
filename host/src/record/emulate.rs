//! Syscalls that the recorder answers itself, or has to know of before the kernel sees them.

use std::os::unix::fs::FileTypeExt;

use super::Recorder;
use super::advice::prepare_madvise;
use super::ending::Leaving;
use super::remap::check_mremap;
use super::syscall::Call;
use super::thread::Thread;
use crate::Result;
use crate::layout::{RESERVED, overlap, span};
use crate::registers::arguments;
use crate::sys::abi::CloneArgs;
use crate::sys::{affinity, failure, procfs};

const UNTRACED: u64 = libc::CLONE_UNTRACED as u64;

impl Recorder<'_> {
    /// Notes, rewrites or answers a call before it is made. Returns the result, if the kernel is not to see the call.
    pub fn prepare(&mut self, thread: &mut Thread, call: &mut Call) -> Result<Option<i64>> {
        let [first, second, third, ..] = call.args;
        let reaches_reserved = overlap(&span(first, second), &RESERVED);
        match call.number {
            libc::SYS_sched_yield => return Ok(Some(0)),
            libc::SYS_sched_getaffinity | libc::SYS_sched_setaffinity => {
                return self.affinity(thread, call).map(Some);
            }
            libc::SYS_clone => call.args[0] &= !UNTRACED,
            // The flag cannot be taken out without writing the program's memory. After `ENOSYS`, the C library uses
            // `clone`.
            libc::SYS_clone3 if thread.space().memory.get::<CloneArgs>(first).flags & UNTRACED != 0 => {
                return Ok(Some(failure(libc::ENOSYS)));
            }
            libc::SYS_prctl if first as i32 == libc::PR_GET_DUMPABLE => {
                return Ok(Some(thread.memory.borrow().dumpable.into()));
            }
            libc::SYS_prctl if first as i32 == libc::PR_SET_DUMPABLE && second <= 1 => {
                thread.memory.borrow_mut().dumpable = second == 1;
                return Ok(Some(0));
            }
            libc::SYS_set_tid_address => thread.clear_tid = first,
            libc::SYS_set_robust_list => thread.robust_list = first,
            libc::SYS_close => thread.slow_fds.borrow_mut().add(first),
            libc::SYS_dup2 | libc::SYS_dup3 => thread.slow_fds.borrow_mut().add(second),
            libc::SYS_close_range => thread.slow_fds.borrow_mut().add_all(),
            libc::SYS_exit => self.prepare_to_leave(thread, Leaving::Thread),
            libc::SYS_exit_group | libc::SYS_execve | libc::SYS_execveat => {
                self.finish_device_work(thread)?;
                self.prepare_to_leave(thread, Leaving::Process)
            }
            libc::SYS_kill => return self.prepare_kill(thread, call),
            // What goes from a pipe straight to the output cannot be seen.
            libc::SYS_splice if self.streams.of(thread, third).is_some() => {
                return Ok(Some(failure(libc::EINVAL)));
            }
            libc::SYS_mmap => return self.prepare_mmap(thread, call),
            libc::SYS_mremap => check_mremap(call)?,
            libc::SYS_madvise => return Ok(prepare_madvise(thread, call)),
            libc::SYS_munmap if reaches_reserved => {
                return self.unmap_around_reserved(thread, span(first, second)).map(Some);
            }
            libc::SYS_mprotect | libc::SYS_pkey_mprotect if reaches_reserved => {
                return Ok(Some(failure(libc::ENOMEM)));
            }
            _ => {}
        }
        Ok(None)
    }

    /// Answers an `ioctl` that the table lacks with `ENOTTY`. On a device that is not among the ordinary ones it ends
    /// the recording, since a program cannot do without a device's own commands.
    pub fn unknown_ioctl(&mut self, thread: &mut Thread) -> Result<()> {
        const ORDINARY: [&str; 6] =
            ["/dev/null", "/dev/zero", "/dev/tty", "/dev/pt", "/dev/random", "/dev/urandom"];
        let [fd, command, ..] = arguments(&thread.registers);
        let Ok(kind) = std::fs::metadata(thread.fd_path(fd)).map(|file| file.file_type()) else {
            return self.fail(thread, libc::EBADF);
        };
        let path = std::fs::read_link(thread.fd_path(fd)).unwrap_or_default();
        let is_device = kind.is_char_device() || kind.is_block_device();
        if !is_device || ORDINARY.iter().any(|start| path.to_string_lossy().starts_with(start)) {
            return self.fail(thread, libc::ENOTTY);
        }
        Err(super::mappings::device_error(&format!("sends ioctl {:#x} to", command as u32), &path))
    }

    /// Answers `sched_getaffinity` and `sched_setaffinity`. The program sees the cores that it would have had, while it
    /// really stays on one.
    fn affinity(&mut self, thread: &mut Thread, call: &Call) -> Result<i64> {
        let [id, len, at, ..] = call.args;
        let mut mask = vec![0; size_of::<libc::cpu_set_t>().min(len as u32 as usize)];
        if thread.space().memory.read(at, &mut mask).is_err() {
            return Ok(failure(libc::EFAULT));
        }
        let tid = match id as i32 {
            0 => Some(thread.tid()),
            id => self.outer_id(thread, id),
        };
        let Some(tid) = tid else { return Ok(failure(libc::ESRCH)) };
        let mut outside_the_recording = None;
        let own = match self.threads.get_mut(&tid) {
            Some(other) => &mut other.affinity,
            None if tid == thread.tid() => &mut thread.affinity,
            None if procfs::run_state(tid).is_some() => &mut outside_the_recording,
            None => return Ok(failure(libc::ESRCH)),
        };
        let allowed = affinity::allowed_mask();
        if call.number == libc::SYS_sched_setaffinity {
            mask.resize(allowed.len(), 0);
            for (wanted, allowed) in mask.iter_mut().zip(&allowed) {
                *wanted &= allowed;
            }
            if mask.iter().all(|&byte| byte == 0) {
                return Ok(failure(libc::EINVAL));
            }
            *own = Some(mask);
            return Ok(0);
        }
        let answer = own.clone().unwrap_or(allowed);
        if mask.len() < answer.len() || !len.is_multiple_of(size_of::<u64>() as u64) {
            return Ok(failure(libc::EINVAL));
        }
        thread.space().memory.write(at, &answer)?;
        self.log.bytes(&thread.memory, at, &answer)?;
        Ok(answer.len() as i64)
    }
}
