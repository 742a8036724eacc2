//! Scans before the syscalls that clear entries of a page table, or change a partial file.

use std::ops::Range;

use libc::{FICLONE, FICLONERANGE, MADV_REMOVE, MAP_FIXED, MREMAP_FIXED, O_TRUNC, SHM_REMAP, SIGKILL};

use crate::layout::{HUGE_PAGE, span, whole_pages};
use crate::record::Recorder;
use crate::record::syscall::{Call, Overlap};
use crate::record::thread::Thread;
use crate::sys::pagemap::Pagemap;

impl Thread {
    fn scan_before_clearing(&self, range: Range<u64>) {
        // To change part of a huge page's mapping, the kernel clears all of it.
        let start = range.start - range.start % HUGE_PAGE;
        let range = start..range.end.checked_next_multiple_of(HUGE_PAGE).unwrap_or(u64::MAX);
        let memory = self.memory.borrow();
        if memory.space.regions.has_partial(range.clone()) {
            memory.page_table.scan_before_clearing(range);
        }
    }

    /// Turns huge pages off for the partial files in `range`. Otherwise a write to one page of a private mapping would
    /// clear the entry of the whole huge page around it, unannounced.
    pub fn forbid_huge_pages(&mut self, range: Range<u64>) {
        for region in self.regions_within(range).iter().filter(|region| region.partial().is_some()) {
            let args = [region.start, region.len(), libc::MADV_NOHUGEPAGE as u64];
            if let Err(error) = self.tracee.inject(libc::SYS_madvise, &args) {
                tracing::debug!(%error, "this kernel takes no advice about huge pages");
            }
        }
    }

    /// Stores all touched pages, before the process may end or run another program.
    pub fn scan_before_leaving(&self) {
        self.memory.borrow().page_table.scan_before_clearing(0..u64::MAX);
    }
}

/// The descriptor whose file a call may change.
pub fn written_descriptor(number: i64, args: [u64; 6]) -> Option<u64> {
    match number {
        libc::SYS_write
        | libc::SYS_writev
        | libc::SYS_pwrite64
        | libc::SYS_pwritev
        | libc::SYS_pwritev2
        | libc::SYS_sendfile
        | libc::SYS_ftruncate
        | libc::SYS_fallocate => Some(args[0]),
        libc::SYS_ioctl if [FICLONE, FICLONERANGE].contains(&args[1]) => Some(args[0]),
        libc::SYS_copy_file_range | libc::SYS_splice => Some(args[2]),
        _ => None,
    }
}

/// Whether a call may cut short a file that it names by a path, or punch a hole through a mapping.
pub fn may_cut_some_file(number: i64, args: [u64; 6]) -> bool {
    match number {
        libc::SYS_truncate | libc::SYS_creat | libc::SYS_openat2 => true,
        libc::SYS_open => args[1] as i32 & O_TRUNC != 0,
        libc::SYS_openat => args[2] as i32 & O_TRUNC != 0,
        libc::SYS_madvise => args[2] as i32 == MADV_REMOVE,
        _ => false,
    }
}

impl Recorder<'_> {
    /// Once after each segment that stands alone, clears the entries of large data files. The next such segment then
    /// needs only the pages that have been touched since.
    pub fn untouch_data_files(&mut self, thread: &mut Thread) {
        let lone = self.segments.lone;
        if std::mem::replace(&mut thread.memory.borrow_mut().untouched_after, lone) == lone {
            return;
        }
        for region in thread.regions_within(0..u64::MAX) {
            let is_data = region.partial().is_some_and(|number| self.touched.is_only_data(number));
            // A page that the program has written would lose its contents.
            if is_data && Pagemap::open(thread.tid()).copied(region.range()).is_ok_and(|it| it.is_empty()) {
                thread.scan_before_clearing(region.range());
                let args = [region.start, region.len(), libc::MADV_DONTNEED as u64];
                if let Err(error) = thread.tracee.inject(libc::SYS_madvise, &args) {
                    tracing::info!(%error, "the window keeps all touched pages of a file");
                }
            }
        }
    }

    /// Stores the touched pages whose entries or contents `call`, which is about to be made, could change.
    pub fn scan_before(&mut self, thread: &Thread, call: &Call) {
        if self.touched.started.is_none() {
            return;
        }
        let [at, len, third, flags, target, _] = call.args;
        let range = span(at, whole_pages(len));
        match call.number {
            libc::SYS_munmap | libc::SYS_madvise | libc::SYS_mprotect => thread.scan_before_clearing(range),
            libc::SYS_mmap if flags as i32 & MAP_FIXED != 0 => thread.scan_before_clearing(range),
            libc::SYS_mremap => {
                thread.scan_before_clearing(range);
                if flags as i32 & MREMAP_FIXED != 0 {
                    thread.scan_before_clearing(span(target, whole_pages(third)));
                }
            }
            libc::SYS_shmat if third as i32 & SHM_REMAP != 0 => thread.scan_before_leaving(),
            _ => {}
        }
        let written = written_descriptor(call.number, call.args).and_then(|fd| thread.fd_file(fd));
        let kills = crate::record::kills::signal_sent(call.number, call.args) == Some(SIGKILL);
        if kills
            || may_cut_some_file(call.number, call.args)
            || written.is_some_and(|id| self.files.is_partial(id))
        {
            self.touched.scan_all();
        } else if call.overlap != Overlap::Never {
            self.touched.take_precaution();
        }
    }
}
