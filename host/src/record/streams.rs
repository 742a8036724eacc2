//! What the program writes to files: the recording's own output, files that are mapped, and those of `/proc`.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};

use rewarp_schema::host::Effect;
use rewarp_schema::{HostAddr, Tid};

use super::Recorder;
use super::files::{Files, SharedKey};
use super::syscall::{Call, name_of};
use super::thread::Thread;
use crate::Result;
use crate::regions::{Region, span};
use crate::sys::descriptors::same_open_file;
use crate::syscalls::outputs::{message_data, vectored};
use crate::translate::layout::whole_pages;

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
            libc::SYS_copy_file_range | libc::SYS_splice => {
                (third, (offset != 0).then(|| thread.space().memory.word(offset).wrapping_sub(count)))
            }
            libc::SYS_ftruncate | libc::SYS_fallocate => {
                return self.log_file_change(thread, &thread.fd_path(first), || Some(0..u64::MAX));
            }
            libc::SYS_truncate => {
                let mut name = [0; libc::PATH_MAX as usize];
                thread.space().memory.read_some(first, &mut name);
                let name = String::from_utf8_lossy(name.split(|&byte| byte == 0).next().unwrap_or_default());
                let base = if name.starts_with('/') { "root" } else { "cwd" };
                return self.log_file_change(
                    thread,
                    &format!("/proc/{}/{base}/{name}", thread.tid()),
                    || Some(0..u64::MAX),
                );
            }
            libc::SYS_process_vm_writev => {
                let ranges = vectored(&thread.space().memory, offset, call.args[4], count);
                return ranges.into_iter().try_for_each(|range| self.log_poke(thread, first as i32, range));
            }
            _ => return Ok(()),
        };
        let written =
            || Some(span(offset.or_else(|| thread.fd_info(fd, "pos", 10)?.checked_sub(count))?, count));
        self.log_file_change(thread, &thread.fd_path(fd), written)?;
        let Some(fd) = self.streams.of(thread, fd) else { return self.log_proc_write(thread, fd, written) };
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
            digest: thread.space().memory.digest(range),
        }));
        Ok(())
    }

    fn living<'a>(threads: &'a BTreeMap<i32, Thread>, current: &'a Thread, id: i32) -> Option<&'a Thread> {
        let all = || [current].into_iter().chain(threads.values()).filter(|it| it.is_alive());
        all().find(|it| it.tid() == id).or_else(|| all().find(|it| it.pid == id))
    }

    /// `thread` has written the memory of thread `tid`, which may be outside the recording.
    fn log_poke(&mut self, thread: &Thread, tid: i32, range: Range<u64>) -> Result<()> {
        let Some(target) = Self::living(&self.threads, thread, tid) else { return Ok(()) };
        target.memory.borrow_mut().space.memory.use_thread(target.tid());
        self.log.effects.push(Effect::Select(Tid(target.tid())));
        self.log.memory(target, range)?;
        self.log.effects.push(Effect::Select(Tid(thread.tid())));
        Ok(())
    }

    /// JIT compilers patch code through `mem`, and `pthread_setname_np` names another thread through `comm`.
    fn log_proc_write(
        &mut self,
        thread: &Thread,
        fd: u64,
        written: impl Fn() -> Option<Range<u64>>,
    ) -> Result<()> {
        let path = fs::read_link(thread.fd_path(fd))
            .ok()
            .filter(|path| path.starts_with("/proc"))
            .unwrap_or_default();
        let Some(tid) = path.iter().nth_back(1).and_then(|name| name.to_str()?.parse().ok()) else {
            return Ok(());
        };
        if path.ends_with("mem") {
            return self.log_poke(thread, tid, written().unwrap_or_default());
        }
        if let Some(named) = Self::living(&self.threads, thread, tid).filter(|_| path.ends_with("comm")) {
            self.log.effects.extend([
                Effect::Select(Tid(named.tid())),
                name_of(named),
                Effect::Select(Tid(thread.tid())),
            ]);
        }
        Ok(())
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

    /// Logs the `changed` bytes of a file again, wherever they show.
    fn log_file_change(
        &mut self,
        thread: &Thread,
        path: &str,
        changed: impl Fn() -> Option<Range<u64>>,
    ) -> Result<()> {
        let file = self.files.any_show_changes().then(|| fs::metadata(path).ok()).flatten();
        let Some((key, len)) = file.map(|file| (SharedKey::of(&file), file.len())) else { return Ok(()) };
        let Some(old_len) = self.files.resize(key, len) else { return Ok(()) };
        // An append goes to the end whatever its offset, and `open` may have cut the file short.
        let resized = (old_len != len).then(|| old_len.min(len)..whole_pages(len));
        changed()
            .into_iter()
            .chain(resized)
            .try_for_each(|range| self.log_views(thread, range, |files, region| files.offset_of(key, region)))
    }

    /// Logs part of a file or of shared memory again, through every region for which `offset_of` says where in it that starts.
    pub(super) fn log_views(
        &mut self,
        thread: &Thread,
        changed: Range<u64>,
        offset_of: impl Fn(&Files, &Region) -> Option<u64>,
    ) -> Result<()> {
        let mut seen = Vec::new();
        for user in [thread].into_iter().chain(self.threads.values()).filter(|user| user.is_alive()) {
            if seen.contains(&user.memory.as_ptr()) {
                continue;
            }
            seen.push(user.memory.as_ptr());
            user.memory.borrow_mut().space.memory.use_thread(user.tid());
            let view = |region: &Region| {
                let start = offset_of(&self.files, region)?;
                let address =
                    |offset: u64| region.start.saturating_add(offset.saturating_sub(start)).min(region.end);
                Some(address(changed.start)..address(changed.end))
            };
            let views: Vec<_> = user.space().regions.iter().filter_map(view).collect();
            for view in views {
                self.log.effects.push(Effect::Select(Tid(user.tid())));
                self.log.memory(user, view)?;
            }
        }
        self.log.effects.push(Effect::Select(Tid(thread.tid())));
        Ok(())
    }
}
