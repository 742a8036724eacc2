//! The CPU target: one x86-64 Linux process.
//!
//! Most of this file is the table of registers, and where each lies in the kernel's structures. Its memory includes
//! the device's, which `device_view.rs` looks up.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::LazyLock;

use rewarp_host::Registers;
use rewarp_schema::Tid;

use super::{Library, Region, Register, ShadowCache, Target, Thread, ThreadId, link_map};
use crate::engine::{Change, Engine};
use crate::scratch::Scratch;

pub struct Cpu<'a> {
    pub engine: &'a dyn Engine,
    /// The selected thread. A device variable's name means the copy on this thread's current device.
    pub thread: rewarp_schema::Tid,
    pub scratch: &'a Scratch,
    pub shadow_cache: &'a ShadowCache,
    /// The only libraries to list, by their recorded paths. With `None`, all are listed.
    pub listed_files: Option<&'a HashSet<PathBuf>>,
}

/// Offsets in the `fxsave` area: the byte of the status word that has the stack's top, the abridged tags, and the
/// registers, which take 16 bytes each.
const FXSAVE_STATUS_HIGH: usize = 3;
const FXSAVE_TAGS: usize = 4;
const FXSAVE_X87: usize = 32;
pub const FXSAVE_XMM: usize = 160;

/// What the x87 tag word says of a register.
const TAG_VALID: u16 = 0;
const TAG_ZERO: u16 = 1;
const TAG_SPECIAL: u16 = 2;
const TAG_EMPTY: u16 = 3;

/// Where a register's value is.
#[derive(Clone, Copy)]
enum Source {
    General(fn(&mut libc::user_regs_struct) -> &mut u64),
    /// An offset and a length in the `fxsave` area.
    Saved(usize, usize),
    /// The x87 tag word, of which `fxsave` keeps one bit a register.
    Tags,
    YmmHigh(usize),
}

struct Table {
    registers: Vec<Register>,
    sources: Vec<Source>,
}

static TABLE: LazyLock<Table> = LazyLock::new(|| {
    let mut table = Table { registers: Vec::new(), sources: Vec::new() };
    let mut add = |feature, group, name: &str, bits, kind, source| {
        // LLDB knows the other generic names, and all the DWARF numbers.
        let generic = if name == "fs_base" { Some("tp") } else { None };
        table.registers.push(Register {
            name: name.into(),
            bits,
            feature,
            group,
            kind,
            dwarf: None,
            generic,
        });
        table.sources.push(source);
    };
    macro_rules! general {
        ($feature:expr, $bits:expr, $kind:expr, $($name:ident)*) => {$(
            add($feature, "general", stringify!($name), $bits, $kind, Source::General(|it| &mut it.$name));
        )*};
    }
    let core = "org.gnu.gdb.i386.core";
    let sse = "org.gnu.gdb.i386.sse";
    general!(core, 64, "int64", rax rbx rcx rdx rsi rdi);
    general!(core, 64, "data_ptr", rbp rsp);
    general!(core, 64, "int64", r8 r9 r10 r11 r12 r13 r14 r15);
    general!(core, 64, "code_ptr", rip);
    general!(core, 32, "int32", eflags cs ss ds es fs gs);
    for i in 0..8 {
        add(core, "float", &format!("st{i}"), 80, "i387_ext", Source::Saved(FXSAVE_X87 + 16 * i, 10));
    }
    for (name, source) in [
        ("fctrl", Source::Saved(0, 2)),
        ("fstat", Source::Saved(2, 2)),
        ("ftag", Source::Tags),
        ("fiseg", Source::Saved(12, 4)),
        ("fioff", Source::Saved(8, 4)),
        ("foseg", Source::Saved(20, 4)),
        ("fooff", Source::Saved(16, 4)),
        ("fop", Source::Saved(6, 2)),
    ] {
        add(core, "float", name, 32, "int32", source);
    }
    for i in 0..16 {
        add(sse, "vector", &format!("xmm{i}"), 128, "vec128", Source::Saved(FXSAVE_XMM + 16 * i, 16));
    }
    add(sse, "vector", "mxcsr", 32, "int32", Source::Saved(24, 4));
    add("org.gnu.gdb.i386.linux", "system", "orig_rax", 64, "int64", Source::General(|it| &mut it.orig_rax));
    general!("org.gnu.gdb.i386.segments", 64, "int64", fs_base gs_base);
    for i in 0..16 {
        add("org.gnu.gdb.i386.avx", "vector", &format!("ymm{i}h"), 128, "uint128", Source::YmmHigh(i));
    }
    table
});

/// Rebuilds the x87 tag word, which has two bits a register, from the one bit that `fxsave` keeps and the register's
/// value.
fn tags(fxsave: &[u8; 512]) -> u16 {
    let top = usize::from(fxsave[FXSAVE_STATUS_HIGH] >> 3 & 7);
    let tag = |physical: usize| {
        let value = &fxsave[FXSAVE_X87 + 16 * ((physical + 8 - top) % 8)..][..10];
        let exponent = u16::from_le_bytes([value[8], value[9]]) & 0x7fff;
        let has_integer_bit = value[7] >= 0x80;
        match exponent {
            _ if fxsave[FXSAVE_TAGS] >> physical & 1 == 0 => TAG_EMPTY,
            0 if value[..8] == [0; 8] => TAG_ZERO,
            1..0x7fff if has_integer_bit => TAG_VALID,
            _ => TAG_SPECIAL,
        }
    };
    (0..8).map(|physical| tag(physical) << (2 * physical)).sum()
}

fn value(registers: &Registers, source: Source) -> Vec<u8> {
    match source {
        Source::General(read) => read(&mut { registers.general }).to_le_bytes().into(),
        Source::Saved(offset, len) => registers.fxsave[offset..][..len].into(),
        Source::Tags => tags(&registers.fxsave).to_le_bytes().into(),
        Source::YmmHigh(i) => registers.ymm_high[16 * i..][..16].into(),
    }
}

impl Cpu<'_> {
    /// The thread's registers with one replaced.
    pub fn changed(&self, thread: ThreadId, number: usize, bytes: &[u8]) -> Option<Change<'static>> {
        let thread = Tid(thread.0 as i32);
        let mut registers = self.engine.process().registers(thread)?;
        let mut word = [0; 8];
        word.iter_mut().zip(bytes).for_each(|(to, from)| *to = *from);
        match *TABLE.sources.get(number)? {
            Source::General(place) => *place(&mut registers.general) = u64::from_le_bytes(word),
            Source::Saved(offset, len) => {
                registers.fxsave[offset..][..len].copy_from_slice(bytes.get(..len)?)
            }
            Source::Tags => {
                let tags = u16::from_le_bytes([word[0], word[1]]);
                let in_use = (0..8).filter(|physical| tags >> (2 * physical) & 3 != TAG_EMPTY);
                registers.fxsave[FXSAVE_TAGS] = in_use.map(|physical| 1 << physical).sum();
            }
            Source::YmmHigh(i) => registers.ymm_high[16 * i..][..16].copy_from_slice(bytes.get(..16)?),
        }
        Some(Change::HostRegisters(thread, registers.into()))
    }
}

impl Target for Cpu<'_> {
    fn triple(&self) -> &str {
        "x86_64-unknown-linux-gnu"
    }

    fn pid(&self) -> u32 {
        self.engine.process().pid().0 as u32
    }

    fn threads(&self) -> Vec<Thread> {
        let threads = self.engine.process().threads().into_iter().map(|thread| Thread {
            id: ThreadId(thread.tid.0 as u32),
            pc: self.engine.process().registers(thread.tid).map_or(0, |registers| registers.general.rip),
            name: thread.name,
        });
        let threads: Vec<_> = threads.collect();
        if threads.is_empty() {
            return vec![Thread { id: ThreadId(self.pid().max(1)), name: "no thread".into(), pc: 0 }];
        }
        threads
    }

    fn registers(&self) -> &[Register] {
        &TABLE.registers
    }

    fn register(&self, thread: ThreadId, number: usize) -> Option<Vec<u8>> {
        let Some(registers) = self.engine.process().registers(Tid(thread.0 as i32)) else {
            // GDB cannot resume without a pc, and so would never hear of the program's end.
            let is_pc = TABLE.registers.get(number)?.kind == "code_ptr";
            let has_ended = self.engine.process().threads().is_empty();
            return if is_pc && has_ended { Some(vec![0; 8]) } else { None };
        };
        let mut bytes = value(&registers, *TABLE.sources.get(number)?);
        bytes.resize(TABLE.registers[number].bits as usize / 8, 0);
        Some(bytes)
    }

    fn read(&self, address: u64, into: &mut [u8]) -> usize {
        self.read_through(address, into)
    }

    fn libraries(&self) -> Vec<Library> {
        link_map::libraries(self)
    }

    fn executable_bias(&self) -> Option<u64> {
        link_map::executable_bias(self.engine.process())
    }

    fn auxv(&self) -> Option<Vec<u8>> {
        Some(self.engine.process().auxv())
    }

    fn executable(&self) -> Option<PathBuf> {
        self.scratch.copy_of(&self.engine.process().executable())
    }

    fn region(&self, address: u64) -> Option<Region> {
        let mappings = self.engine.process().mappings();
        if let Some(it) = mappings.iter().find(|it| address.wrapping_sub(it.start.0) < it.len) {
            let path = it.path.as_ref().and_then(|path| self.scratch.copy_of(path));
            return Some(Region { start: it.start.0, len: it.len, prot: it.prot, path });
        }
        let next = mappings.iter().map(|it| it.start.0).filter(|&start| start > address).min();
        Some(Region { start: address, len: next.unwrap_or(u64::MAX) - address, ..Region::default() })
    }
}
