//! Logs the memory and registers with which a program starts.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::rc::Rc;

use libc::user_regs_struct;
use rewarp_schema::host::{Cause, Effect, Image, Mapping};

use super::Recorder;
use super::mappings::zeros;
use super::syscall::name_of;
use super::thread::{AddressSpace, Thread};
use crate::error::Attempt;
use crate::space::Space;
use crate::sys::process;
use crate::sys::tracee::{Tracee, zeroed_registers};
use crate::translate::layout::{NO_SYSCALL, PAGE, RESERVED, USER_END};
use crate::{Error, Result};

/// The most that a stack is taken to grow.
const STACK_BYTES: u64 = 4 << 30;
/// The code segment of 64-bit programs.
const USER_CS: u64 = 0x33;

pub struct MapsLine {
    pub range: Range<u64>,
    pub prot: i32,
    pub offset: u64,
    pub shared: bool,
    pub inode: u64,
    pub path: PathBuf,
}

pub fn read_maps(tid: i32) -> Result<Vec<MapsLine>> {
    let parse = |line: &[u8]| {
        let mut fields = line.splitn(6, |&byte| byte == b' ');
        let mut text = || str::from_utf8(fields.next()?).ok();
        let hex = |digits| u64::from_str_radix(digits, 16).ok();
        let ((start, end), access, offset, _, inode) =
            (text()?.split_once('-')?, text()?, text()?, text()?, text()?);
        Some(MapsLine {
            range: hex(start)?..hex(end)?,
            prot: access
                .bytes()
                .zip([1, 2, 4])
                .filter(|(letter, _)| *letter != b'-')
                .map(|(_, bit)| bit)
                .sum(),
            shared: access.ends_with('s'),
            offset: hex(offset)?,
            inode: inode.parse().ok()?,
            path: OsStr::from_bytes(fields.next().unwrap_or_default().trim_ascii_start()).into(),
        })
    };
    let maps = fs::read(format!("/proc/{tid}/maps")).to("read the program's memory map")?;
    Ok(maps
        .split(|&byte| byte == b'\n')
        .filter_map(parse)
        .filter(|line| line.range.end <= USER_END)
        .collect())
}

/// Replay maps a stack as far down as it could grow.
pub fn stack_extent(thread: &Thread, stack: Range<u64>) -> Range<u64> {
    let lowest = stack.end.saturating_sub(STACK_BYTES).max(RESERVED.end).min(stack.start);
    let below = thread.space().regions.within(lowest..stack.start).last();
    below.map_or(lowest, |region| (region.end + PAGE).min(stack.start))..stack.end
}

impl Recorder<'_> {
    pub(super) fn start(&mut self, mut tracee: Tracee) -> Result<()> {
        let pid = tracee.tid;
        let (memory, entry, maps) =
            self.take_over(&mut tracee).inspect_err(|_| process::kill_and_reap(pid))?;
        let mut thread = Thread::new(tracee, pid, Rc::new(memory.into()), zeroed_registers());
        let result = self
            .log_image(&mut thread, entry, maps)
            .and_then(|()| self.log.finish(&mut thread, Cause::Start));
        thread.registers = entry;
        self.threads.insert(pid, thread);
        result
    }

    /// The thread is at the end of a successful `execve`. Returns its memory, registers and map.
    pub(super) fn take_over(
        &mut self,
        tracee: &mut Tracee,
    ) -> Result<(AddressSpace, user_regs_struct, Vec<MapsLine>)> {
        let entry = user_regs_struct { orig_rax: NO_SYSCALL, ..tracee.registers().to("read registers")? };
        if entry.cs != USER_CS {
            let path = fs::read_link(format!("/proc/{}/exe", tracee.tid)).unwrap_or_default();
            return Err(Error::Unsupported(format!(
                "{} is a 32-bit program, which cannot be recorded; build it for x86-64",
                path.display()
            )));
        }
        let maps = read_maps(tracee.tid)?;
        let space = Space::install(tracee, &self.context, self.mode)?;
        let program_break = tracee.inject(libc::SYS_brk, &[0]).to("find the program's heap")?;
        Ok((
            AddressSpace { space, program_break, fork_advice: Vec::new(), scratch: Vec::new(), dumpable: 1 },
            entry,
            maps,
        ))
    }

    pub(super) fn log_image(
        &mut self,
        thread: &mut Thread,
        entry: user_regs_struct,
        maps: Vec<MapsLine>,
    ) -> Result<()> {
        let proc = |name: &str| format!("/proc/{}/{name}", thread.pid);
        let (exe, path) = (proc("exe"), fs::read_link(proc("exe")).to("name the program")?);
        let about = fs::metadata(&exe).to("read the program's file")?;
        let uid = nix::unistd::geteuid();
        if about.mode() & libc::S_ISUID != 0 && about.uid() != uid.as_raw() && !uid.is_root() {
            return Err(Error::Unsupported(format!(
                "{} is setuid, which cannot be recorded; record it as its owner",
                path.display()
            )));
        }
        let arguments = fs::read(proc("cmdline")).to("read the program's arguments")?;
        let auxv = hide_vdso(thread, entry.rsp)?;
        self.log.effects.push(Effect::Exec(Box::new(Image {
            path,
            arguments,
            auxv,
            features: self.processor.features(),
        })));
        self.log.effects.push(name_of(thread));
        self.log.registers(&zeroed_registers(), &entry);
        let mut code = Vec::new();
        for MapsLine { range, prot, offset, inode, path, .. } in maps {
            if range.contains(&entry.rsp) {
                self.map(thread, zeros(stack_extent(thread, range.clone()), prot, "[stack]"));
                self.log.memory(thread, entry.rsp..range.end)?;
            } else if inode != 0 {
                let file = if inode == about.ino() { File::open(&exe) } else { File::open(&path) }
                    .to("open the program's file")?;
                code.extend(self.map_file(
                    thread,
                    Mapping { offset, path, ..zeros(range.clone(), prot, "") },
                    file,
                )?);
                // The kernel has cleared the start of `.bss`.
                if prot & libc::PROT_WRITE != 0 {
                    self.log.memory(thread, range.end - PAGE..range.end)?;
                }
            } else if path.as_os_str().as_bytes().starts_with(b"[v") {
                // Some kernels seal the vDSO. It is hidden all the same.
                let _ = thread.tracee.inject(libc::SYS_munmap, &[range.start, range.end - range.start]);
            } else {
                self.map(thread, zeros(range, prot, ""));
            }
        }
        code.iter().try_for_each(|code| self.code_mapped(thread, code))
    }
}

/// Without the vDSO, libraries make real syscalls for the time. Returns the auxiliary vector as it then is.
fn hide_vdso(thread: &Thread, stack: u64) -> Result<Vec<u8>> {
    let memory = &thread.space().memory;
    let mut at = stack + 8 * (memory.word(stack) + 2);
    while memory.word(at) != 0 {
        at += 8;
    }
    let mut auxv = Vec::new();
    for at in (at + 8..).step_by(16) {
        if memory.word(at) == libc::AT_SYSINFO_EHDR {
            memory.write(at, &u128::from(libc::AT_IGNORE).to_le_bytes())?;
        }
        auxv.extend([memory.word(at), memory.word(at + 8)].into_iter().flat_map(u64::to_le_bytes));
        if memory.word(at) == libc::AT_NULL {
            break;
        }
    }
    Ok(auxv)
}
