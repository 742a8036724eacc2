//! What the program writes to files: the recording's own output, and files that are mapped shared.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt};

use rewarp_schema::host::Effect;
use rewarp_schema::{HostAddr, Tid};

use super::Recorder;
use super::files::SharedKey;
use super::syscall::{Call, name_of};
use super::thread::Thread;
use crate::Result;
use crate::regions::span;
use crate::sys::descriptors::same_open_file;
use crate::syscalls::outputs::{message_data, vectored};

const NAME_BYTES: u64 = 16;
const DEV_NULL: u64 = libc::makedev(1, 3);

/// The files behind the recorder's standard output and error.
pub struct Streams([Option<SharedKey>; 2]);

impl Streams {
    pub fn new() -> Self {
        Self(
            [1, 2]
                .map(|fd| fs::metadata(format!("/proc/self/fd/{fd}")).ok().map(|file| SharedKey::of(&file))),
        )
    }

    /// Which of the two a descriptor of the program leads to.
    pub fn of(&self, thread: &Thread, fd: u64) -> Option<i32> {
        let order = if fd as i32 == 2 { [2, 1] } else { [1, 2] };
        if same_open_file(thread.tid(), fd as i32, order[0]) == Some(true) {
            return Some(order[0]);
        }
        // The program may have opened /dev/stdout, and containers often forbid `kcmp`.
        let file = fs::metadata(thread.fd_path(fd)).ok().filter(|file| file.rdev() != DEV_NULL)?;
        order.into_iter().find(|&own| self.0[own as usize - 1] == Some(SharedKey::of(&file)))
    }
}

impl Recorder<'_> {
    /// `call` has succeeded.
    pub(super) fn complete_write(&mut self, thread: &Thread, call: &Call, count: u64) -> Result<()> {
        let [first, data, third, offset, ..] = call.args;
        let (fd, offset) = match call.number {
            libc::SYS_write
            | libc::SYS_writev
            | libc::SYS_sendto
            | libc::SYS_sendmsg
            | libc::SYS_sendfile => (first, None),
            libc::SYS_pwrite64 | libc::SYS_pwritev | libc::SYS_pwritev2 => {
                (first, Some(offset).filter(|&it| it != !0))
            }
            libc::SYS_copy_file_range => {
                (third, (offset != 0).then(|| thread.space().memory.word(offset).wrapping_sub(count)))
            }
            libc::SYS_ftruncate | libc::SYS_fallocate => {
                return self.log_file_change(thread, first, |_| Some(0..u64::MAX));
            }
            _ => return Ok(()),
        };
        self.log_file_change(thread, fd, |thread| {
            Some(span(offset.or_else(|| thread.fd_info(fd, "pos", 10)?.checked_sub(count))?, count))
        })?;
        let Some(fd) = self.streams.of(thread, fd) else {
            if count <= NAME_BYTES {
                self.log_renaming(thread, fd);
            }
            return Ok(());
        };
        let ranges = match call.number {
            libc::SYS_sendfile => return self.log_copied_output(thread, fd, data, third, count),
            libc::SYS_copy_file_range => return self.log_copied_output(thread, fd, first, data, count),
            libc::SYS_write | libc::SYS_pwrite64 | libc::SYS_sendto => vec![span(data, count)],
            libc::SYS_sendmsg => message_data(&thread.space().memory, data, count),
            _ => vectored(&thread.space().memory, data, third, count),
        };
        let outputs = ranges.into_iter().filter(|range| !range.is_empty());
        self.log.effects.extend(outputs.map(|range| Effect::Output {
            fd,
            at: HostAddr(range.start),
            len: range.end - range.start,
        }));
        Ok(())
    }

    /// `pthread_setname_np` names another thread by writing to `/proc/PID/task/TID/comm`.
    fn log_renaming(&mut self, thread: &Thread, fd: u64) {
        let path = fs::read_link(thread.fd_path(fd))
            .ok()
            .filter(|path| path.starts_with("/proc") && path.ends_with("comm"));
        let tid = path.and_then(|path| path.parent()?.file_name()?.to_str()?.parse::<i32>().ok());
        if let Some(named) = [thread]
            .into_iter()
            .chain(self.threads.values())
            .find(|it| Some(it.tid()) == tid && it.is_alive())
        {
            self.log.effects.extend([
                Effect::Select(Tid(named.tid())),
                name_of(named),
                Effect::Select(Tid(thread.tid())),
            ]);
        }
    }

    /// The kernel has copied `count` bytes from `source`, up to the offset at `pointer` or else its position.
    fn log_copied_output(
        &mut self,
        thread: &Thread,
        fd: i32,
        source: u64,
        pointer: u64,
        count: u64,
    ) -> Result<()> {
        let end = if pointer == 0 {
            thread.fd_info(source, "pos", 10)
        } else {
            Some(thread.space().memory.word(pointer))
        };
        let (Some(end), Ok(file)) = (end, File::open(thread.fd_path(source))) else { return Ok(()) };
        let mut piece = vec![0; count.min(1 << 20) as usize];
        for at in (end.saturating_sub(count)..end).step_by(1 << 20) {
            let len = file.read_at(&mut piece[..(end - at).min(1 << 20) as usize], at).unwrap_or(0);
            let bytes = self.log.trace.store(&piece[..len])?;
            self.log.effects.push(Effect::OutputStored { fd, bytes });
        }
        Ok(())
    }

    /// Logs the `changed` bytes of a file again, wherever it is mapped shared.
    fn log_file_change(
        &mut self,
        thread: &Thread,
        fd: u64,
        changed: impl FnOnce(&Thread) -> Option<std::ops::Range<u64>>,
    ) -> Result<()> {
        let file = self.files.any_shared().then(|| fs::metadata(thread.fd_path(fd)).ok()).flatten();
        let Some(number) = file.and_then(|file| self.files.shared(SharedKey::of(&file))) else {
            return Ok(());
        };
        let Some(changed) = changed(thread) else { return Ok(()) };
        self.log_shared(thread, number, changed)
    }

    /// Logs part of some shared memory again, through every mapping of it that can still be read.
    pub(super) fn log_shared(
        &mut self,
        thread: &Thread,
        number: u32,
        changed: std::ops::Range<u64>,
    ) -> Result<()> {
        let mut seen = Vec::new();
        for user in [thread].into_iter().chain(self.threads.values()).filter(|user| user.is_alive()) {
            if seen.contains(&user.memory.as_ptr()) {
                continue;
            }
            seen.push(user.memory.as_ptr());
            user.memory.borrow_mut().space.memory.use_thread(user.tid());
            let regions: Vec<_> = user
                .space()
                .regions
                .iter()
                .filter(|region| region.shared() == Some(number))
                .cloned()
                .collect();
            for region in regions {
                let address = |offset: u64| {
                    region.start.saturating_add(offset.saturating_sub(region.offset)).min(region.end)
                };
                self.log.effects.push(Effect::Select(Tid(user.tid())));
                self.log.memory(user, address(changed.start)..address(changed.end))?;
            }
        }
        self.log.effects.push(Effect::Select(Tid(thread.tid())));
        Ok(())
    }
}
