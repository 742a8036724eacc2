//! Keeps a vendor's shared library from running its constructors and destructors, where none of its code is needed.
//!
//! cuBLASLt alone has 7,000 constructors, which would take seconds and put 50 MB of its pages in the trace. The loader
//! calls a library's `DT_INIT` function just before it reads how many there are. So that function gets a trap, at which
//! the counts become zero.

use object::LittleEndian as LE;
use object::elf::{self, Dyn64, ProgramHeader64};
use object::read::elf::{Dyn, ProgramHeader};
use rewarp_api::plugin::Fatal;
use rewarp_host::record::TrapId;
use rewarp_schema::HostAddr;

use crate::process::{Caller, fatal};
use crate::symbols::{Data, offset_in_file};

/// The trap on such a library's `DT_INIT` function.
pub const STARTING: TrapId = TrapId(3);
const LONGEST_SONAME: u64 = 64;

/// Where a library's start is stopped.
pub struct Dormant {
    /// The offset of its `DT_INIT` function in the file.
    pub start: u64,
    /// How far the sizes of its lists of constructors and destructors lie from that function, in memory.
    pub sizes: Vec<u64>,
}

/// `None` unless the file has one of these `sonames`, and a `DT_INIT` function.
pub fn find(data: Data, segments: &[ProgramHeader64<LE>], sonames: &[&str]) -> Option<Dormant> {
    let segment = segments.iter().find(|it| it.p_type(LE) == elf::PT_DYNAMIC)?;
    let entries = segment.dynamic(LE, data).ok()??;
    let value = |tag| entries.iter().find(|it| it.tag32(LE) == Some(tag)).map(|it| it.d_val(LE));
    let name = offset_in_file(segments, value(elf::DT_STRTAB)?.checked_add(value(elf::DT_SONAME)?)?)?;
    let soname =
        object::ReadRef::read_bytes_at_until(data, name..name.saturating_add(LONGEST_SONAME), 0).ok()?;
    if !sonames.iter().any(|it| it.as_bytes() == soname) {
        return None;
    }
    let start = value(elf::DT_INIT)?;
    let mut sizes = Vec::new();
    for (index, entry) in entries.iter().enumerate() {
        if matches!(entry.tag32(LE), Some(elf::DT_INIT_ARRAYSZ | elf::DT_FINI_ARRAYSZ)) {
            let within = index * size_of::<Dyn64<LE>>() + std::mem::offset_of!(Dyn64<LE>, d_val);
            sizes.push(segment.p_vaddr(LE).wrapping_add(within as u64).wrapping_sub(start));
        }
    }
    Some(Dormant { start: offset_in_file(segments, start)?, sizes })
}

impl Caller<'_> {
    /// Answers the trap [`STARTING`].
    pub fn skip_constructors(&mut self) -> Result<(), Fatal> {
        let start = HostAddr(self.program.general_registers().rip);
        for distance in self.space.dormant.remove(&start).unwrap_or_default() {
            let size = HostAddr(start.0.wrapping_add(distance));
            self.program.write(size, &0_u64.to_le_bytes()).map_err(fatal)?;
        }
        self.emulate_return(0)
    }
}
