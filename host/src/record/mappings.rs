//! Syscalls that change the memory map.

use std::fs::{self, File, Metadata};
use std::ops::Range;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;

use libc::{PROT_EXEC, PROT_READ, PROT_WRITE};
use rewarp_schema::HostAddr;
use rewarp_schema::host::{Backing, Effect, Mapping};

use super::files::{SMALL_BYTES, SharedKey, Sharing};
use super::image::stack_extent;
use super::log::zeros;
use super::syscall::Call;
use super::thread::{RegionOf, Thread};
use super::{CodeMapping, Recorder};
use crate::error::Attempt;
use crate::layout::{PAGE, RESERVED, USER_END, overlap, span, whole_pages};
use crate::regions::{FileId, Region};
use crate::space::reserved_error;
use crate::sys::{failure, procfs};
use crate::{Error, Result};

const ACCESS: i32 = PROT_READ | PROT_WRITE | PROT_EXEC;
const DEV_ZERO: u64 = libc::makedev(1, 5);

pub fn device_error(action: &str, path: &Path) -> Error {
    Error::Unsupported(format!(
        "the program {action} the device {}, which cannot be recorded; reach a GPU through a runtime that rewarp knows, such as CUDA's",
        path.display()
    ))
}

impl Thread {
    pub fn regions_within(&self, range: Range<u64>) -> Vec<Region> {
        self.space().regions.within(range).collect()
    }
}

impl Recorder<'_> {
    /// Refuses an `mmap` that replay could not repeat. Returns the result, if the kernel is not to see the call.
    pub fn prepare_mmap(&mut self, thread: &Thread, call: &Call) -> Result<Option<i64>> {
        let [at, len, _, flags, fd, _] = call.args;
        let flags = flags as i32;
        // The kernel would drop the pages, or fill them with packets, at times of its own choosing.
        if flags & libc::MAP_TYPE == libc::MAP_DROPPABLE {
            return Ok(Some(failure(libc::EINVAL)));
        }
        let is_socket = || fs::metadata(thread.fd_path(fd)).is_ok_and(|it| it.file_type().is_socket());
        if flags & libc::MAP_ANONYMOUS == 0 && is_socket() {
            return Ok(Some(failure(libc::ENODEV)));
        }
        if flags & libc::MAP_FIXED != 0 && overlap(&span(at, len), &RESERVED) {
            return Err(reserved_error());
        }
        Ok(None)
    }

    /// Does a `munmap` of a range that holds rewarp's memory. To the program, that is a hole.
    pub fn unmap_around_reserved(&mut self, thread: &mut Thread, range: Range<u64>) -> Result<i64> {
        if !range.start.is_multiple_of(PAGE) || range.end > USER_END {
            return Ok(failure(libc::EINVAL));
        }
        for part in [range.start..RESERVED.start, RESERVED.end..whole_pages(range.end)] {
            if !part.is_empty() {
                thread
                    .tracee
                    .inject(libc::SYS_munmap, &[part.start, part.end - part.start])
                    .to("unmap memory")?;
                self.log_munmap(thread, part)?;
            }
        }
        Ok(0)
    }

    /// Logs what a successful `call` has done to the memory map.
    pub fn complete_mapping(&mut self, thread: &mut Thread, call: &Call, result: u64) -> Result<()> {
        let [at, len, ..] = call.args;
        let range = span(at, whole_pages(len));
        match call.number {
            libc::SYS_mmap => self.log_mmap(thread, call, result),
            libc::SYS_munmap => self.log_munmap(thread, range),
            libc::SYS_mprotect | libc::SYS_pkey_mprotect => {
                self.log_mprotect(thread, range, call.args[2] as i32)
            }
            libc::SYS_mremap => self.log_mremap(thread, call, result),
            libc::SYS_madvise if call.args[2] as i32 == libc::MADV_HUGEPAGE => {
                thread.forbid_huge_pages(range);
                Ok(())
            }
            libc::SYS_madvise => self.log_advice(thread, range, call.args[2] as i32),
            libc::SYS_mlock | libc::SYS_mlock2 => self.log_populated(thread, span(at, len)),
            libc::SYS_mlockall => self.log_populated(thread, 0..USER_END),
            libc::SYS_brk => self.log_brk(thread, result),
            libc::SYS_shmat => self.log_shmat(thread, call.args[0] as i32, result),
            libc::SYS_shmdt => self.log_vanished(thread, at..USER_END, |region| region.shared().is_some()),
            _ => Ok(()),
        }
    }

    /// Logs what a failed `call` did to the memory map before it failed. The kernel's map tells how far it got.
    pub fn complete_failed_mapping(&mut self, thread: &mut Thread, call: &Call) -> Result<()> {
        let [at, len, _, flags, ..] = call.args;
        let range = span(at, whole_pages(len));
        match call.number {
            libc::SYS_mmap if flags as i32 & libc::MAP_FIXED != 0 => {
                self.log_vanished(thread, range, |_| true)
            }
            libc::SYS_mremap => self.log_failed_mremap(thread, call),
            libc::SYS_madvise => self.log_failed_advice(thread, range, call.args[2] as i32),
            libc::SYS_mlock | libc::SYS_mlock2 => self.log_populated(thread, span(at, len)),
            libc::SYS_mprotect | libc::SYS_pkey_mprotect if at.is_multiple_of(PAGE) => {
                for area in procfs::areas_within(thread.tid(), &range).to("read the program's memory map")? {
                    if thread.regions_within(area.range.clone()).iter().any(|region| region.prot != area.prot)
                    {
                        self.log_mprotect(thread, area.range, area.prot)?;
                    }
                }
                Ok(())
            }
            _ => Ok(()),
        }
    }

    /// Unmaps what the kernel no longer has of the regions in `range` that pass `test`.
    pub fn log_vanished(
        &mut self,
        thread: &Thread,
        range: Range<u64>,
        test: fn(&Region) -> bool,
    ) -> Result<()> {
        let areas = procfs::areas(thread.tid()).to("read the program's memory map")?;
        let present: rangemap::RangeSet<u64> = areas.into_iter().map(|area| area.range).collect();
        for region in thread.regions_within(range).into_iter().filter(test) {
            // The kernel has only the part of the stack that has been used.
            if region.source.path.as_os_str() != super::image::STACK_NAME {
                present.gaps(&region.range()).for_each(|gap| self.log.unmap(&thread.memory, gap));
            }
        }
        Ok(())
    }

    /// Logs the private copies of pages that the kernel may have made in `range`, by faulting it in for writing.
    pub fn log_populated(&mut self, thread: &Thread, range: Range<u64>) -> Result<()> {
        let pages = crate::layout::page_of(range.start)..whole_pages(range.end);
        for region in thread.regions_within(pages) {
            if matches!(region.source.backing, Backing::CopyOnWrite(_)) && region.prot & PROT_WRITE != 0 {
                self.log_copied_pages(&RegionOf {
                    tid: thread.tid(),
                    memory: thread.memory.clone(),
                    region,
                })?;
            }
        }
        Ok(())
    }

    fn log_munmap(&mut self, thread: &Thread, range: Range<u64>) -> Result<()> {
        let regions = thread.regions_within(range.clone());
        let files: Vec<FileId> = regions.into_iter().filter_map(|region| Some(region.view?.id)).collect();
        self.log.unmap(&thread.memory, range);
        files.into_iter().try_for_each(|id| self.release_if_unmapped(id))
    }

    fn log_mprotect(&mut self, thread: &Thread, mut range: Range<u64>, prot: i32) -> Result<()> {
        if prot & libc::PROT_GROWSDOWN != 0
            && let Some(stack) = thread.space().regions.at(range.start)
        {
            range.start = stack.start;
        }
        let effect =
            Effect::Protect { at: HostAddr(range.start), len: range.end - range.start, prot: prot & ACCESS };
        self.log.effect(&thread.memory, effect);
        if prot & PROT_WRITE != 0 {
            self.log_writable_views(thread, range.clone())?;
        }
        // Locked pages are faulted in as they become writable.
        self.log_populated(thread, range)
    }

    fn log_brk(&mut self, thread: &Thread, program_break: u64) -> Result<()> {
        let old_end =
            whole_pages(std::mem::replace(&mut thread.memory.borrow_mut().program_break, program_break));
        let end = whole_pages(program_break);
        if end > old_end {
            self.log.map(&thread.memory, zeros(old_end..end, PROT_READ | PROT_WRITE, "[heap]"), None);
        } else if end < old_end {
            self.log_munmap(thread, end..old_end)?;
        }
        Ok(())
    }

    fn log_shmat(&mut self, thread: &Thread, id: i32, at: u64) -> Result<()> {
        let areas = procfs::areas(thread.tid()).to("read the program's memory map")?;
        let Some(area) = areas.into_iter().find(|area| area.range.start == at) else { return Ok(()) };
        self.map_shared_memory(thread, zeros(area.range, area.prot, "[shm]"), SharedKey::SystemV(id))
    }

    /// Logs a mapping of shared memory that can be read only through the program.
    fn map_shared_memory(&mut self, thread: &Thread, mapping: Mapping, key: SharedKey) -> Result<()> {
        let range = span(mapping.at.0, mapping.len);
        self.release_unused_shared_memory(thread);
        let backing = Backing::Shared(self.files.numbers.of(key));
        self.log.map(&thread.memory, Mapping { backing, ..mapping }, None);
        self.log.memory(&thread.memory, range)?;
        self.add_suspect(thread, key, Sharing::SharedWritable)
    }

    fn log_mmap(&mut self, thread: &mut Thread, call: &Call, at: u64) -> Result<()> {
        let [_, len, prot, flags, fd, offset] = call.args;
        let flags = flags as i32;
        let range = span(at, whole_pages(len));
        let mut mapping = zeros(range.clone(), prot as i32 & ACCESS, "");
        let shared = flags & libc::MAP_SHARED != 0;
        self.release_unused_shared_memory(thread);
        if flags & libc::MAP_ANONYMOUS == 0 {
            let about = fs::metadata(thread.fd_path(fd)).to("read a mapped file")?;
            if !(about.file_type().is_char_device() && about.rdev() == DEV_ZERO) {
                mapping.path = fs::read_link(thread.fd_path(fd)).to("name a mapped file")?;
                mapping.offset = offset;
                return self.log_file_mmap(thread, mapping, fd, &about, shared);
            }
        }
        if shared {
            mapping.backing = Backing::Shared(self.files.numbers.fresh());
        } else if flags & libc::MAP_GROWSDOWN != 0 {
            mapping = zeros(stack_extent(thread, range), mapping.prot, super::image::STACK_NAME);
        }
        self.log.map(&thread.memory, mapping, None);
        Ok(())
    }

    fn log_file_mmap(
        &mut self,
        thread: &mut Thread,
        mapping: Mapping,
        fd: u64,
        about: &Metadata,
        shared: bool,
    ) -> Result<()> {
        if !about.is_file() {
            return Err(device_error("maps", &mapping.path));
        }
        // A large file gets its mirror only when `mprotect` lets the program write it.
        let may_write = mapping.prot & PROT_WRITE != 0 || about.len() <= SMALL_BYTES;
        let sharing = match shared {
            false => Sharing::Private,
            true if may_write && thread.fd_can_write(fd) => Sharing::SharedWritable,
            true => Sharing::SharedReadOnly,
        };
        let file = match File::open(thread.fd_path(fd)) {
            Ok(file) => file,
            // A program may map a file that it has made with no permissions.
            Err(error) if shared => {
                tracing::warn!(%error, path = ?mapping.path, "writes to this file by syscalls will not be seen");
                return self.map_shared_memory(thread, mapping, SharedKey::File(FileId::of(about)));
            }
            Err(error) => return Err(Error::system("open a mapped file", error)),
        };
        self.map_file(thread, mapping.clone(), &file, sharing)?;
        thread.forbid_huge_pages(span(mapping.at.0, mapping.len));
        self.log_populated(thread, span(mapping.at.0, mapping.len))?;
        if mapping.prot & PROT_EXEC != 0 && sharing != Sharing::SharedWritable {
            self.code_mapped(thread, &CodeMapping::new(mapping, file))?;
        }
        Ok(())
    }
}
