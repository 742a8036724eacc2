//! This process, as the caller of a library's function.

use std::sync::atomic::AtomicBool;

use rewarp_api::plugin::{BadPointer, Fatal, Host};
use rewarp_schema::{EventIndex, HostAddr, Pid, Tid, TraceWriter};

use crate::transfers::host_bytes;

pub struct Process {
    /// The call's floating-point arguments.
    pub vectors: [u64; 2],
}

/// For what no forwarded call needs.
macro_rules! unneeded {
    ($(fn $name:ident $parameters:tt $(-> $result:ty)?;)*) => {
        $(fn $name $parameters $(-> $result)? { unreachable!() })*
    };
}

impl Host for Process {
    fn read(&self, at: HostAddr, into: &mut [u8]) -> Result<(), BadPointer> {
        // SAFETY: the caller passes the pointers that the header asks for.
        into.copy_from_slice(unsafe { host_bytes(at.0..at.0 + into.len() as u64) });
        Ok(())
    }

    fn write(&mut self, at: HostAddr, bytes: &[u8]) -> Result<(), BadPointer> {
        // SAFETY: as in `read`.
        unsafe { host_bytes(at.0..at.0 + bytes.len() as u64) }.copy_from_slice(bytes);
        Ok(())
    }

    fn vector_register(&mut self, number: usize) -> Result<u64, Fatal> {
        Ok(self.vectors[number])
    }

    /// Only one call runs at a time.
    fn tid(&self) -> Tid {
        Tid(0)
    }

    fn reserve(&mut self, len: u64) -> Result<HostAddr, Fatal> {
        Ok(HostAddr(vec![0_u8; len as usize].leak().as_mut_ptr().expose_provenance() as u64))
    }

    fn own_code(&mut self) -> Result<Option<HostAddr>, Fatal> {
        Ok(None)
    }

    fn warn(&mut self, message: &str) {
        eprintln!("the double says that {message}");
    }

    unneeded! {
        fn pid(&self) -> Pid;
        fn event(&self) -> EventIndex;
        fn map(&mut self, _: HostAddr, _: u64, _: bool) -> Result<(), Fatal>;
        fn unmap(&mut self, _: HostAddr, _: u64) -> Result<(), Fatal>;
        fn function(&mut self, _: &str) -> Result<Option<HostAddr>, Fatal>;
        fn is_linked(&self, _: &str) -> bool;
        fn is_beside(&self, _: &str) -> bool;
        fn results(&self) -> &[u64];
        fn observe(&mut self, _: &str, _: bool) -> Result<(), Fatal>;
        fn constant(&mut self, _: &[u8]) -> Result<HostAddr, Fatal>;
        fn print(&mut self, _: &[u8], _: &[u8]) -> Result<(), Fatal>;
        fn interruptible(&mut self, _: &mut dyn FnMut(&AtomicBool));
        fn pausable(&mut self, _: &mut dyn FnMut(&AtomicBool)) -> bool;
        fn trace(&mut self) -> &mut TraceWriter;
    }
}
