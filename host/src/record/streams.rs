//! What the program writes to the recording's own standard output and error.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt};

use libc::{STDERR_FILENO, STDOUT_FILENO};
use rewarp_schema::HostAddr;
use rewarp_schema::host::Effect;

use super::Recorder;
use super::syscall::Call;
use super::thread::Thread;
use crate::Result;
use crate::layout::span;
use crate::regions::FileId;
use crate::sys::descriptors::same_open_file;
use crate::syscalls::written::{message_data, vector_data};

const DEV_NULL: u64 = libc::makedev(1, 3);
const PIECE_BYTES: u64 = 1 << 20;

/// The files behind the recorder's standard output and error, unless they are `/dev/null`.
pub struct Streams {
    stdout: Option<FileId>,
    stderr: Option<FileId>,
}

impl Streams {
    pub fn new() -> Self {
        let file = |fd: i32| {
            let about = fs::metadata(format!("/proc/self/fd/{fd}")).ok()?;
            if about.rdev() == DEV_NULL { None } else { Some(FileId::of(&about)) }
        };
        Self { stdout: file(STDOUT_FILENO), stderr: file(STDERR_FILENO) }
    }

    pub fn files(&self) -> impl Iterator<Item = FileId> {
        self.stdout.into_iter().chain(self.stderr)
    }

    pub fn file(&self, stream: i32) -> Option<FileId> {
        if stream == STDERR_FILENO { self.stderr } else { self.stdout }
    }

    /// The recording's stream to which the program's `fd` leads, if any: 1 for standard output, or 2 for standard
    /// error.
    pub fn of(&self, thread: &Thread, fd: u64) -> Option<i32> {
        match self.destination(thread, fd) {
            Destination::Stream(stream) => Some(stream),
            Destination::Other(_) => None,
        }
    }

    pub fn destination(&self, thread: &Thread, fd: u64) -> Destination {
        // Both may be one file.
        let [likely, other] = match fd as i32 {
            STDERR_FILENO => [STDERR_FILENO, STDOUT_FILENO],
            _ => [STDOUT_FILENO, STDERR_FILENO],
        };
        if same_open_file(thread.tid(), fd as i32, likely) == Some(true) {
            return Destination::Stream(likely);
        }
        // The program may have opened /dev/stdout, and containers often forbid `kcmp`.
        let file = thread.fd_file(fd);
        match [likely, other].into_iter().find(|&stream| file.is_some() && self.file(stream) == file) {
            Some(stream) => Destination::Stream(stream),
            None => Destination::Other(file),
        }
    }
}

/// Where a descriptor of the program leads.
#[derive(Clone, Copy)]
pub enum Destination {
    Stream(i32),
    Other(Option<FileId>),
}

impl Recorder<'_> {
    /// Logs the `count` bytes that `call` has written to `stream`.
    pub fn log_output(&mut self, thread: &Thread, call: &Call, stream: i32, count: u64) -> Result<()> {
        let [first, second, third, ..] = call.args;
        let memory = &thread.space().memory;
        let ranges = match call.number {
            libc::SYS_sendfile => return self.log_copied_output(thread, stream, second, third, count),
            libc::SYS_copy_file_range => return self.log_copied_output(thread, stream, first, second, count),
            libc::SYS_write | libc::SYS_pwrite64 | libc::SYS_sendto => vec![span(second, count)],
            libc::SYS_sendmsg => message_data(memory, &memory.get(second), count),
            _ => vector_data(memory, second, third, count),
        };
        for range in ranges.into_iter().filter(|range| !range.is_empty()) {
            self.log.effects.push(Effect::Output {
                fd: stream,
                at: HostAddr(range.start),
                len: range.end - range.start,
                digest: memory.digest(range),
            });
        }
        Ok(())
    }

    /// Stores output that the kernel has copied from the descriptor `source`, and that so was never in memory. The
    /// `count` bytes end at the offset behind `pointer`, or if that is null at the descriptor's position.
    fn log_copied_output(
        &mut self,
        thread: &Thread,
        stream: i32,
        source: u64,
        pointer: u64,
        count: u64,
    ) -> Result<()> {
        let end =
            if pointer == 0 { thread.fd_position(source) } else { Some(thread.space().memory.get(pointer)) };
        let (Some(end), Ok(file)) = (end, File::open(thread.fd_path(source))) else {
            tracing::warn!(count, "replay will lack output that the kernel copied from a file");
            return Ok(());
        };
        let mut piece = vec![0; count.min(PIECE_BYTES) as usize];
        for at in (end.saturating_sub(count)..end).step_by(PIECE_BYTES as usize) {
            let wanted = (end - at).min(PIECE_BYTES) as usize;
            let len = file.read_at(&mut piece[..wanted], at).unwrap_or(0);
            let bytes = self.log.trace.store(&piece[..len])?;
            self.log.effects.push(Effect::OutputStored { fd: stream, bytes });
        }
        Ok(())
    }
}
