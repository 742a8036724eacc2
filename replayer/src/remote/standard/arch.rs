//! The architecture that gdbstub is told of.
//!
//! gdbstub wants one that is fixed when it is compiled, but a device's registers depend on its code. So this one
//! treats all registers as plain bytes.

use std::num::NonZeroUsize;

use gdbstub::arch;

/// Both targets have 64-bit addresses, and describe their registers at run time.
pub enum AnyArch {}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct RegisterBytes(pub Vec<Option<u8>>);

#[derive(Debug)]
pub struct RegisterNumber(pub usize);

impl arch::Arch for AnyArch {
    type Usize = u64;
    type Registers = RegisterBytes;
    type BreakpointKind = usize;
    type RegId = RegisterNumber;
}

impl arch::Registers for RegisterBytes {
    type ProgramCounter = u64;

    /// Only tracepoints use it, and they are not offered.
    fn pc(&self) -> u64 {
        0
    }

    fn gdb_serialize(&self, write_byte: impl FnMut(Option<u8>)) {
        self.0.iter().copied().for_each(write_byte);
    }

    fn gdb_deserialize(&mut self, bytes: &[u8]) -> Result<(), ()> {
        self.0 = bytes.iter().copied().map(Some).collect();
        Ok(())
    }
}

impl arch::RegId for RegisterNumber {
    fn from_raw_id(number: usize) -> Option<(Self, Option<NonZeroUsize>)> {
        Some((Self(number), None))
    }
}
