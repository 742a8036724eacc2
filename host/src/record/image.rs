//! Logs the memory and registers with which a program starts.

use std::fs::{self, File, Metadata};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::rc::Rc;

use libc::user_regs_struct;
use rewarp_schema::host::{Cause, Effect, Image, Mapping};
use zerocopy::IntoBytes;

use super::aside::PROBATION;
use super::files::Sharing;
use super::log::zeros;
use super::thread::{AddressSpace, MemoryRef, Thread};
use super::{CodeMapping, Recorder};
use crate::error::Attempt;
use crate::layout::{NO_SYSCALL, PAGE, RESERVED};
use crate::space::Space;
use crate::sys::abi::AuxiliaryEntry;
use crate::sys::memory::Memory;
use crate::sys::process;
use crate::sys::procfs::{self, Area};
use crate::sys::tracee::{Tracee, zeroed_registers};
use crate::{Error, Result};

pub const STACK_NAME: &str = "[stack]";
/// The most that a stack is taken to grow.
const STACK_BYTES: u64 = 4 << 30;
/// The code segment of 64-bit programs.
const USER_CS: u64 = 0x33;

/// A process at the end of a successful `execve`.
pub struct NewImage {
    pub memory: MemoryRef,
    pub entry: user_regs_struct,
    /// What the kernel has mapped, without rewarp's own memory.
    areas: Vec<Area>,
}

/// Replay maps a stack as far down as it could grow.
pub fn stack_extent(thread: &Thread, stack: Range<u64>) -> Range<u64> {
    let lowest = stack.end.saturating_sub(STACK_BYTES).max(RESERVED.end).min(stack.start);
    match thread.space().regions.within(lowest..stack.start).last() {
        Some(below) => (below.end + PAGE).min(stack.start)..stack.end,
        None => lowest..stack.end,
    }
}

impl Recorder<'_> {
    /// Logs the first event, for the first process, which stands at the end of its `execve`.
    pub fn start(&mut self, mut tracee: Tracee) -> Result<()> {
        let pid = tracee.tid;
        let image = self.take_over(&mut tracee).inspect_err(|_| process::kill_and_reap(pid))?;
        let mut thread = Thread::new(tracee, pid, image.memory.clone(), zeroed_registers());
        let result =
            self.log_image(&mut thread, &image).and_then(|()| self.log.finish(&mut thread, Cause::Start));
        thread.registers = image.entry;
        self.threads.insert(pid, thread);
        result
    }

    /// Puts rewarp's memory into a process that is at the end of a successful `execve`.
    pub fn take_over(&mut self, tracee: &mut Tracee) -> Result<NewImage> {
        let entry = user_regs_struct { orig_rax: NO_SYSCALL, ..tracee.registers().to("read registers")? };
        if entry.cs != USER_CS {
            let path = fs::read_link(format!("/proc/{}/exe", tracee.tid)).unwrap_or_default();
            return Err(Error::Unsupported(format!(
                "{} is a 32-bit program, which cannot be recorded; build it for x86-64",
                path.display()
            )));
        }
        let areas = procfs::areas(tracee.tid).to("read the program's memory map")?;
        let space = Space::install(tracee, &self.context, &self.caches, self.mode)?;
        let program_break = tracee.inject(libc::SYS_brk, &[0]).to("find the program's heap")?;
        let memory = AddressSpace {
            page_table: self.touched.page_table(tracee.tid, &space.regions),
            space,
            context: self.context.clone(),
            probation: PROBATION,
            guarded: Vec::new(),
            untouched_after: 0,
            program_break,
            has_fork_advice: false,
            scratch: Default::default(),
            dumpable: true,
            write_tracker: Default::default(),
            permits: Default::default(),
        };
        Ok(NewImage { memory: Rc::new(memory.into()), entry, areas })
    }

    pub fn log_image(&mut self, thread: &mut Thread, image: &NewImage) -> Result<()> {
        let exe = format!("/proc/{}/exe", thread.pid);
        let path = fs::read_link(&exe).to("name the program")?;
        let about = fs::metadata(&exe).to("read the program's file")?;
        refuse_setuid(&path, &about)?;
        let arguments =
            fs::read(format!("/proc/{}/cmdline", thread.pid)).to("read the program's arguments")?;
        let auxv = hide_vdso(&thread.space().memory, image.entry.rsp)?;
        let features = self.processor.features();
        thread.image = Rc::new(Image { path, arguments, auxv, features });
        self.log.effects.push(Effect::Exec(Box::new(Image::clone(&thread.image))));
        self.log.name(thread.tid());
        self.log.registers(&zeroed_registers(), &image.entry);
        let mut code = Vec::new();
        for Area { range, prot, offset, inode, path, .. } in &image.areas {
            if range.contains(&image.entry.rsp) {
                let stack = zeros(stack_extent(thread, range.clone()), *prot, STACK_NAME);
                self.log.map(&thread.memory, stack, None);
                self.log.memory(&thread.memory, image.entry.rsp..range.end)?;
            } else if *inode != 0 {
                // The program's own file may have no name.
                let file = if *inode == about.ino() { File::open(&exe) } else { File::open(path) };
                let file = file.to("open the program's file")?;
                let mapping =
                    Mapping { offset: *offset, path: path.clone(), ..zeros(range.clone(), *prot, "") };
                self.map_file(thread, mapping.clone(), &file, Sharing::Private)?;
                thread.forbid_huge_pages(range.clone());
                // The kernel has cleared the start of `.bss`.
                if prot & libc::PROT_WRITE != 0 {
                    self.log.memory(&thread.memory, range.end - PAGE..range.end)?;
                }
                if prot & libc::PROT_EXEC != 0 {
                    code.push(CodeMapping::new(mapping, file));
                }
            } else if path.as_os_str().as_bytes().starts_with(b"[v") {
                // Some kernels seal the vDSO and its variables. They are hidden all the same.
                let _ = thread.tracee.inject(libc::SYS_munmap, &[range.start, range.end - range.start]);
            } else {
                self.log.map(&thread.memory, zeros(range.clone(), *prot, ""), None);
            }
        }
        code.iter().try_for_each(|code| self.code_mapped(thread, code))
    }
}

fn refuse_setuid(path: &Path, about: &Metadata) -> Result<()> {
    let user = nix::unistd::geteuid();
    if about.mode() & libc::S_ISUID != 0 && about.uid() != user.as_raw() && !user.is_root() {
        return Err(Error::Unsupported(format!(
            "{} is setuid, which cannot be recorded; record it as its owner",
            path.display()
        )));
    }
    Ok(())
}

/// Takes the vDSO out of the auxiliary vector, so that libraries make real syscalls for the time. Returns the vector as
/// it then is.
fn hide_vdso(memory: &Memory, stack: u64) -> Result<Vec<u8>> {
    const WORD: u64 = size_of::<u64>() as u64;
    // The stack holds `argc`, the arguments and a null, the environment and a null, and then the vector.
    let argc: u64 = memory.get(stack);
    let mut at = stack + WORD * (argc + 2);
    while memory.get::<u64>(at) != 0 {
        at += WORD;
    }
    at += WORD;
    let mut auxv = Vec::new();
    loop {
        let mut entry: AuxiliaryEntry = memory.get(at);
        if entry.a_type == libc::AT_SYSINFO_EHDR {
            entry = AuxiliaryEntry { a_type: libc::AT_IGNORE, a_un: 0 };
            memory.write(at, entry.as_bytes())?;
        }
        auxv.extend(entry.as_bytes());
        if entry.a_type == libc::AT_NULL {
            return Ok(auxv);
        }
        at += size_of::<AuxiliaryEntry>() as u64;
    }
}
