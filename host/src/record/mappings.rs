//! Syscalls that change the memory map.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use libc::{PROT_EXEC, PROT_READ, PROT_WRITE};
use rewarp_schema::HostAddr;
use rewarp_schema::host::{Backing, Effect, Mapping};

use super::files::SharedKey;
use super::syscall::Call;
use super::thread::Thread;
use super::{CodeMapping, Recorder};
use crate::error::Attempt;
use crate::regions::span;
use crate::space::reserved_error;
use crate::sys::shared::next_data;
use crate::translate::layout::{PAGE, RESERVED, USER_END, overlap, whole_pages};
use crate::{Error, Result};

const ACCESS: i32 = PROT_READ | PROT_WRITE | PROT_EXEC;
const DEV_ZERO: u64 = libc::makedev(1, 5);
/// Advice from here on poisons pages or installs guards.
const MADV_EXOTIC: i32 = libc::MADV_HWPOISON;

pub fn device_error(action: &str, path: &Path) -> Error {
    Error::Unsupported(format!(
        "the program {action} the device {}, which cannot be recorded; reach a GPU through a runtime that rewarp knows, such as CUDA's",
        path.display()
    ))
}

pub fn zeros(range: Range<u64>, prot: i32, name: &str) -> Mapping {
    Mapping {
        at: HostAddr(range.start),
        len: range.end - range.start,
        prot,
        offset: 0,
        path: name.into(),
        backing: Backing::Zeros,
    }
}

impl Recorder<'_> {
    /// Keeps the program away from rewarp's memory. Gives the result, for a call that the kernel is not to see.
    pub(super) fn prepare_mapping(&mut self, thread: &mut Thread, call: &mut Call) -> Result<Option<i64>> {
        let [at, len, third, flags, to, _] = call.args;
        let is_socket = |fd| std::fs::metadata(thread.fd_path(fd)).is_ok_and(|it| it.file_type().is_socket());
        let touched = match call.number {
            // The kernel would fill it as packets come.
            libc::SYS_mmap if flags as i32 & libc::MAP_ANONYMOUS == 0 && is_socket(to) => {
                return Ok(Some(-i64::from(libc::ENODEV)));
            }
            libc::SYS_mmap if flags as i32 & libc::MAP_FIXED != 0 => span(at, len),
            libc::SYS_mremap if flags as i32 & libc::MREMAP_FIXED != 0 => span(to, third),
            libc::SYS_munmap | libc::SYS_mprotect | libc::SYS_pkey_mprotect | libc::SYS_mremap => {
                span(at, len)
            }
            libc::SYS_madvise if third as i32 >= MADV_EXOTIC => return Ok(Some(-i64::from(libc::EINVAL))),
            libc::SYS_madvise => {
                // The kernel would free the pages at a time of its own choosing.
                if third as i32 == libc::MADV_FREE {
                    call.args[2] = libc::MADV_DONTNEED as u64;
                }
                span(at, len)
            }
            _ => 0..0,
        };
        if !overlap(&touched, &RESERVED) {
            return Ok(None);
        }
        // To a program that goes through all of its addresses, rewarp's are a hole.
        match call.number {
            libc::SYS_munmap if at % PAGE != 0 || touched.end > USER_END => {
                Ok(Some(-i64::from(libc::EINVAL)))
            }
            libc::SYS_munmap => {
                for Range { start, end } in [at..RESERVED.start, RESERVED.end..whole_pages(touched.end)] {
                    if start < end {
                        thread.tracee.inject(libc::SYS_munmap, &[start, end - start]).to("unmap memory")?;
                        self.log.effect(thread, Effect::Unmap { at: HostAddr(start), len: end - start });
                    }
                }
                Ok(Some(0))
            }
            libc::SYS_mmap | libc::SYS_mremap => Err(reserved_error()),
            _ => Ok(Some(-i64::from(libc::ENOMEM))),
        }
    }

    /// A call that fails on a hole in its range has done part of its work.
    pub(super) fn complete_around_hole(&mut self, thread: &mut Thread, call: &Call) -> Result<()> {
        let (range, mut args) = (span(call.args[0], whole_pages(call.args[1])), call.args);
        let parts: Vec<_> = thread.space().regions.within(range.clone()).collect();
        if parts.iter().map(|part| part.end - part.start).sum::<u64>() == range.end - range.start {
            return Ok(());
        }
        (args[0], args[1]) = (range.start, 0);
        for part in parts {
            match call.number {
                libc::SYS_madvise => {}
                libc::SYS_mprotect if part.start == args[0] + args[1] => {}
                _ => break,
            }
            (args[0], args[1]) = (part.start, part.end - part.start);
            self.complete_mapping(thread, &Call::new(call.number, args, &[]), 0)?;
        }
        Ok(())
    }

    pub(super) fn complete_mapping(&mut self, thread: &mut Thread, call: &Call, result: u64) -> Result<()> {
        let [first, len, third, flags, ..] = call.args;
        let (at, len) = (HostAddr(first), whole_pages(len));
        match call.number {
            libc::SYS_mmap => self.mapped(thread, call, result)?,
            libc::SYS_munmap => self.log.effect(thread, Effect::Unmap { at, len }),
            libc::SYS_mprotect | libc::SYS_pkey_mprotect => {
                let whole_stack = third as i32 & libc::PROT_GROWSDOWN != 0;
                let start = thread
                    .space()
                    .regions
                    .at(first)
                    .filter(|_| whole_stack)
                    .map_or(first, |region| region.start);
                let (len, prot) = (first + len - start, third as i32 & ACCESS);
                self.log.effect(thread, Effect::Protect { at: HostAddr(start), len, prot });
            }
            libc::SYS_mremap => {
                let old = thread.space().regions.at(first).cloned();
                let new_len = whole_pages(third);
                self.log.effect(thread, Effect::Remap { at, len, to: HostAddr(result), new_len });
                let Some(old) = old else { return Ok(()) };
                if flags as i32 & libc::MREMAP_DONTUNMAP != 0 {
                    self.map(thread, zeros(span(first, len), old.prot, ""));
                }
                if old.source.backing != Backing::Zeros && new_len > len {
                    self.log.memory(thread, result + len..result + new_len)?;
                }
            }
            libc::SYS_brk => {
                let old =
                    whole_pages(std::mem::replace(&mut thread.memory.borrow_mut().program_break, result));
                match whole_pages(result) {
                    new if new > old => self.map(thread, zeros(old..new, PROT_READ | PROT_WRITE, "[heap]")),
                    new if new < old => {
                        self.log.effect(thread, Effect::Unmap { at: HostAddr(new), len: old - new })
                    }
                    _ => {}
                }
            }
            libc::SYS_madvise => match third as i32 {
                libc::MADV_DONTNEED | libc::MADV_DONTNEED_LOCKED => {
                    self.log.effect(thread, Effect::Discard { at, len });
                    let regions = thread.space().regions.within(span(first, len)).collect::<Vec<_>>();
                    for region in regions.iter().filter(|it| self.files.is_followed(it)) {
                        self.log.memory(thread, region.start..region.end)?;
                    }
                }
                libc::MADV_REMOVE => self.log.memory(thread, span(first, len))?,
                libc::MADV_DONTFORK | libc::MADV_WIPEONFORK => {
                    thread.memory.borrow_mut().fork_advice.push(span(first, len))
                }
                _ => {}
            },
            libc::SYS_shmat => {
                let maps = super::image::read_maps(thread.tid())?;
                if let Some(line) = maps.into_iter().find(|line| line.range.start == result) {
                    let backing = Backing::Shared(self.files.share(Some(SharedKey::SystemV(first as i32))));
                    self.check_outsiders(thread)?;
                    self.map(thread, Mapping { backing, ..zeros(line.range.clone(), line.prot, "[shm]") });
                    self.log.memory(thread, line.range)?;
                }
            }
            libc::SYS_shmdt => {
                let len = thread.space().regions.at(first).map_or(0, |region| region.source.len);
                self.log.effect(thread, Effect::Unmap { at, len });
            }
            _ => {}
        }
        Ok(())
    }

    pub(super) fn map(&mut self, thread: &Thread, mapping: Mapping) {
        self.log.effect(thread, Effect::Map(Box::new(mapping)));
    }

    fn mapped(&mut self, thread: &mut Thread, call: &Call, at: u64) -> Result<()> {
        let [_, len, prot, flags, fd, offset] = call.args;
        let (range, flags) = (span(at, whole_pages(len)), flags as i32);
        let mut mapping = zeros(range.clone(), prot as i32 & ACCESS, "");
        let shared = flags & libc::MAP_SHARED != 0;
        let about = (flags & libc::MAP_ANONYMOUS == 0).then(|| std::fs::metadata(thread.fd_path(fd)));
        let about = about.transpose().to("read a mapped file")?;
        let Some(about) = about.filter(|it| !(it.file_type().is_char_device() && it.rdev() == DEV_ZERO))
        else {
            if shared {
                mapping.backing = Backing::Shared(self.files.share(None));
            } else if flags & libc::MAP_GROWSDOWN != 0 {
                mapping = zeros(super::image::stack_extent(thread, range), mapping.prot, "");
            }
            self.map(thread, mapping);
            return Ok(());
        };
        (mapping.path, mapping.offset) =
            (std::fs::read_link(thread.fd_path(fd)).to("name a mapped file")?, offset);
        if !about.is_file() {
            return Err(device_error("maps", &mapping.path));
        }
        let key = SharedKey::of(&about);
        let writable = || {
            thread.fd_info(fd, "flags", 8).is_some_and(|flags| flags as i32 & libc::O_ACCMODE == libc::O_RDWR)
        };
        if shared && (self.files.shared(key).is_some() || self.files.is_live(&about) || writable()) {
            // Shared memory starts as zeros, so the holes of a file that is new to the trace need no logging.
            let file =
                self.files.shared(key).is_none().then(|| File::open(thread.fd_path(fd)).ok()).flatten();
            mapping.backing = Backing::Shared(self.files.share(Some(key)));
            self.files.note_length(&about);
            if file.is_some() || self.outsiders_due.is_none() {
                self.check_outsiders(thread)?;
            }
            self.map(thread, mapping);
            let address = |place: u64| range.end.min(at.saturating_add(place.saturating_sub(offset)));
            let Some(file) = file else {
                return self.log.memory(thread, at..address(whole_pages(about.len())));
            };
            let runs = std::iter::successors(next_data(&file, offset), |last| next_data(&file, last.end));
            return runs
                .into_iter()
                .try_for_each(|run| self.log.memory(thread, address(run.start)..address(run.end)));
        }
        let changing = writable() || self.files.is_live(&about) && thread.can_write(key);
        let code =
            self.map_file(thread, mapping, File::open(thread.fd_path(fd)).to("open a mapped file")?)?;
        if let Some(region) = thread.space().regions.at(at).filter(|_| changing) {
            self.files.note_length(&about);
            self.files.follow(key, &region.source, offset);
        }
        code.map_or(Ok(()), |code| self.code_mapped(thread, &code))
    }

    /// Logs a private mapping of `file`. Returns it if it is code.
    pub(super) fn map_file(
        &mut self,
        thread: &Thread,
        mapping: Mapping,
        file: File,
    ) -> Result<Option<CodeMapping>> {
        let Mapping { at: start, len, offset, prot, .. } = mapping;
        let path: PathBuf = mapping.path.clone();
        let (contents, within) = self.files.store(self.log.trace, &path, &file, offset, len.max(PAGE))?;
        self.map(thread, Mapping { backing: Backing::File(contents), offset: within, ..mapping });
        Ok((prot & PROT_EXEC != 0).then_some(CodeMapping { path, file, start, len, offset }))
    }
}
