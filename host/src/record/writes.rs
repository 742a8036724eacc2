//! Syscalls that write somewhere that replay shows: the output, a mapped file, or a process's memory.

use std::fs;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;

use nix::sys::statfs::{PROC_SUPER_MAGIC, statfs};

use super::Recorder;
use super::streams::Destination;
use super::syscall::Call;
use super::thread::Thread;
use crate::Result;
use crate::layout::span;
use crate::syscalls::written::vector_data;

/// As the offset of `pwritev2`, this stands for the descriptor's position.
const AT_POSITION: u64 = u64::MAX;

impl Recorder<'_> {
    /// Logs what a successful `call` has written to the output, a mapped file, or a process's memory.
    pub fn complete_write(&mut self, thread: &Thread, call: &Call, result: u64) -> Result<()> {
        let truncates = |flags: u64| flags as i32 & libc::O_TRUNC != 0;
        match (call.number, call.args) {
            (
                libc::SYS_write
                | libc::SYS_writev
                | libc::SYS_sendto
                | libc::SYS_sendmsg
                | libc::SYS_sendfile,
                [fd, ..],
            ) => self.log_write(thread, call, fd, AT_POSITION, result),
            (libc::SYS_pwrite64 | libc::SYS_pwritev | libc::SYS_pwritev2, [fd, _, _, offset, ..]) => {
                self.log_write(thread, call, fd, offset, result)
            }
            (libc::SYS_copy_file_range | libc::SYS_splice, [_, _, fd, end_pointer, ..]) => {
                let offset = match end_pointer {
                    0 => AT_POSITION,
                    _ => thread.space().memory.get::<u64>(end_pointer).wrapping_sub(result),
                };
                self.log_write(thread, call, fd, offset, result)
            }
            (libc::SYS_ftruncate, [fd, ..]) => self.log_change_through(thread, fd, 0..0),
            // Some of its modes move the rest of the file.
            (libc::SYS_fallocate, [fd, _, offset, ..]) => {
                self.log_change_through(thread, fd, offset..u64::MAX)
            }
            (libc::SYS_ioctl, [fd, request, ..])
                if [libc::FICLONE, libc::FICLONERANGE].contains(&request) =>
            {
                self.log_change_through(thread, fd, 0..u64::MAX)
            }
            (libc::SYS_open, [_, flags, ..]) | (libc::SYS_openat, [_, _, flags, ..]) if truncates(flags) => {
                self.log_change_through(thread, result, 0..0)
            }
            (libc::SYS_creat, _) => self.log_change_through(thread, result, 0..0),
            (libc::SYS_truncate, _) => self.log_resized_files(thread),
            (libc::SYS_openat2, _) if thread.fd_can_write(result) => self.log_resized_files(thread),
            (libc::SYS_process_vm_writev, [pid, _, _, remote, remote_count, _]) => {
                let Some(tid) = self.outer_id(thread, pid as i32) else { return Ok(()) };
                let ranges = vector_data(&thread.space().memory, remote, remote_count, result);
                ranges.into_iter().try_for_each(|range| self.log_poke(thread, tid, range))
            }
            _ => Ok(()),
        }
    }

    fn log_change_through(&mut self, thread: &Thread, fd: u64, offsets: Range<u64>) -> Result<()> {
        match thread.fd_file(fd) {
            Some(id) if self.files.is_mapped(id) => self.log_own_change(thread, id, offsets),
            _ => Ok(()),
        }
    }

    /// Logs the `count` bytes that `call` has written to `fd` at `offset`, if replay shows them anywhere.
    fn log_write(&mut self, thread: &Thread, call: &Call, fd: u64, offset: u64, count: u64) -> Result<()> {
        let offsets = || match offset {
            AT_POSITION => span(thread.fd_position(fd).unwrap_or(0).saturating_sub(count), count),
            _ => span(offset, count),
        };
        let destination = self.streams.destination(thread, fd);
        let file = match destination {
            Destination::Stream(stream) => self.streams.file(stream),
            Destination::Other(file) => file,
        };
        if let Some(id) = file.filter(|&id| self.files.is_mapped(id)) {
            self.log_own_change(thread, id, offsets())?;
        }
        if let Destination::Stream(stream) = destination {
            return self.log_output(thread, call, stream, count);
        }
        // JIT compilers patch code through `mem`, and `pthread_setname_np` names another thread through `comm`.
        let path = fs::read_link(thread.fd_path(fd)).unwrap_or_default();
        let is_memory = path.ends_with("mem");
        if !is_memory && !path.ends_with("comm") {
            return Ok(());
        }
        let id = path.iter().nth_back(1).and_then(|folder| folder.to_str()?.parse().ok());
        let Some(tid) = id.and_then(|id| self.thread_of_proc_file(thread, fd, id)) else { return Ok(()) };
        if is_memory {
            return self.log_poke(thread, tid, offsets());
        }
        if self.living(thread).any(|other| other.tid() == tid) {
            self.log.select(tid);
            self.log.name(tid);
            self.log.select(thread.tid());
        }
        Ok(())
    }

    /// The thread that `fd` belongs to, if that is a file of the folder `id` in some `/proc`.
    fn thread_of_proc_file(&self, thread: &Thread, fd: u64, id: i32) -> Option<i32> {
        if statfs(thread.fd_path(fd).as_str()).ok()?.filesystem_type() != PROC_SUPER_MAGIC {
            return None;
        }
        let is_recorders_proc = thread.fd_file(fd)?.device == fs::metadata("/proc/self").ok()?.dev();
        if is_recorders_proc { Some(id) } else { self.outer_id(thread, id) }
    }

    /// Logs `range` of the memory of thread `tid`, which `thread` has written. A thread outside the recording is
    /// ignored.
    fn log_poke(&mut self, thread: &Thread, tid: i32, range: Range<u64>) -> Result<()> {
        let Some(target) = self.living(thread).find(|other| other.tid() == tid || other.pid == tid) else {
            return Ok(());
        };
        target.attach_memory();
        let target_tid = target.tid();
        let memory = target.memory.clone();
        self.log.select(target_tid);
        self.log.memory(&memory, range)?;
        self.log.select(thread.tid());
        Ok(())
    }
}
