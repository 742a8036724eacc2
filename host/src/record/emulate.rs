//! Syscalls that the recorder answers itself, or has to know of before the kernel sees them.

use std::os::unix::fs::FileTypeExt;

use super::Recorder;
use super::syscall::{Call, arguments};
use super::thread::Thread;
use crate::Result;
use crate::sys::{affinity, process};

impl Recorder<'_> {
    /// Gives the result, for a call that the kernel is not to see.
    pub(super) fn prepare(&mut self, thread: &mut Thread, call: &mut Call) -> Result<Option<i64>> {
        let args = call.args;
        match call.number {
            libc::SYS_sched_yield => return Ok(Some(0)),
            libc::SYS_sched_getaffinity | libc::SYS_sched_setaffinity => {
                return self.affinity(thread, call).map(Some);
            }
            libc::SYS_clone => call.args[0] &= !(libc::CLONE_UNTRACED as u64),
            libc::SYS_clone3 if thread.space().memory.word(args[0]) & libc::CLONE_UNTRACED as u64 != 0 => {
                return Ok(Some(-i64::from(libc::ENOSYS)));
            }
            libc::SYS_prctl if args[0] as i32 == libc::PR_GET_DUMPABLE => {
                return Ok(Some(thread.memory.borrow().dumpable));
            }
            libc::SYS_prctl if args[0] as i32 == libc::PR_SET_DUMPABLE && args[1] <= 1 => {
                thread.memory.borrow_mut().dumpable = args[1] as i64;
                return Ok(Some(0));
            }
            libc::SYS_set_tid_address => thread.clear_tid = args[0],
            libc::SYS_set_robust_list => thread.robust_list = args[0],
            libc::SYS_close => thread.slow_fds.borrow_mut().add(args[0]),
            libc::SYS_dup2 | libc::SYS_dup3 => thread.slow_fds.borrow_mut().add(args[1]),
            libc::SYS_close_range => drop(thread.slow_fds.take()),
            libc::SYS_exit => self.note_held_futexes(thread, false),
            libc::SYS_exit_group | libc::SYS_execve | libc::SYS_execveat => {
                self.note_held_futexes(thread, true)
            }
            // What goes from a pipe straight to the output cannot be seen.
            libc::SYS_splice if self.streams.of(thread, args[2]).is_some() => {
                return Ok(Some(-i64::from(libc::EINVAL)));
            }
            _ => return self.prepare_mapping(thread, call),
        }
        Ok(None)
    }

    /// Only a device has commands of its own that a program cannot do without.
    pub(super) fn unknown_ioctl(&mut self, thread: &mut Thread) -> Result<()> {
        let [fd, command, ..] = arguments(&thread.registers);
        let Ok(kind) = std::fs::metadata(thread.fd_path(fd)).map(|file| file.file_type()) else {
            return self.fail(thread, libc::EBADF);
        };
        let path = std::fs::read_link(thread.fd_path(fd)).unwrap_or_default();
        let ordinary = ["/dev/null", "/dev/zero", "/dev/tty", "/dev/pt", "/dev/random", "/dev/urandom"]
            .iter()
            .any(|it| path.to_string_lossy().starts_with(it));
        if ordinary || !kind.is_char_device() && !kind.is_block_device() {
            return self.fail(thread, libc::ENOTTY);
        }
        Err(super::mappings::device_error(&format!("sends ioctl {:#x} to", command as u32), &path))
    }

    /// The program sees the cores that it would have had, while it really stays on one.
    fn affinity(&mut self, thread: &mut Thread, call: &Call) -> Result<i64> {
        let [tid, len, at, ..] = call.args;
        let (tid, mut mask) = (tid as i32, vec![0; (len as u32).min(128) as usize]);
        let invalid = -i64::from(libc::EINVAL);
        if thread.space().memory.read(at, &mut mask).is_err() {
            return Ok(-i64::from(libc::EFAULT));
        }
        let target =
            if tid == 0 || tid == thread.tid() { Some(&mut *thread) } else { self.threads.get_mut(&tid) };
        // The id is that of a process outside the recording.
        let mut elsewhere = None;
        let own = match target {
            Some(target) => &mut target.affinity,
            None if process::state(tid).is_some() => &mut elsewhere,
            None => return Ok(-i64::from(libc::ESRCH)),
        };
        let all = affinity::allowed_mask();
        if call.number == libc::SYS_sched_setaffinity {
            mask.resize(all.len(), 0);
            mask.iter_mut().zip(&all).for_each(|(wanted, allowed)| *wanted &= allowed);
            if mask.iter().all(|&byte| byte == 0) {
                return Ok(invalid);
            }
            *own = Some(mask);
            return Ok(0);
        }
        let answer = own.clone().unwrap_or(all);
        if mask.len() < answer.len() || len % 8 != 0 {
            return Ok(invalid);
        }
        thread.space().memory.write(at, &answer)?;
        self.log.bytes(thread, at, &answer)?;
        Ok(answer.len() as i64)
    }
}
