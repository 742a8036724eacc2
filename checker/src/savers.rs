//! The C library's functions that put a buffer in a file, at which a replay can stop to see what is saved.

use std::collections::BTreeSet;
use std::ops::Range;

use rewarp_schema::HostAddr;

use crate::backtrace::Replay;

#[derive(Clone, Copy)]
pub struct Savers {
    fwrite: Option<HostAddr>,
    write: Option<HostAddr>,
}

impl Savers {
    pub fn find(host: &mut Replay<'_>) -> Savers {
        let mut named = |names: [&str; 2]| names.into_iter().find_map(|name| host.c_library_function(name));
        Savers { fwrite: named(["fwrite", "_IO_fwrite"]), write: named(["write", "__write"]) }
    }

    pub fn entries(self) -> BTreeSet<HostAddr> {
        self.fwrite.into_iter().chain(self.write).collect()
    }

    /// The buffer, if the host stands at the entry of one.
    pub fn given(self, host: &Replay<'_>) -> Option<Range<u64>> {
        let registers = host.machine.general_registers(host.machine.current_thread()).ok()?;
        let pc = Some(host.machine.now().pc);
        let (start, len) = if pc == self.fwrite {
            (registers.rdi, registers.rsi.saturating_mul(registers.rdx))
        } else if pc == self.write {
            (registers.rsi, registers.rdx)
        } else {
            return None;
        };
        Some(start..start.saturating_add(len))
    }
}
