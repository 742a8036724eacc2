//! The [`Host`] trait: what a plugin can do with the program that has called it.
//!
//! A plugin runs in the recorder, not in the program. Whatever it changes through this trait is logged with the call,
//! and so is replayed without the plugin.

use std::sync::atomic::AtomicBool;

use rewarp_schema::{EventIndex, HostAddr, Pid, Tid, TraceWriter};

use super::error::{BadPointer, Fatal};
use super::observer::Observer;
use super::pattern::Pattern;

/// The calling process, stopped.
pub trait Host {
    fn pid(&self) -> Pid;
    fn tid(&self) -> Tid;
    /// The event that this call makes.
    fn event(&self) -> EventIndex;
    fn read(&self, at: HostAddr, into: &mut [u8]) -> Result<(), BadPointer>;
    fn write(&mut self, at: HostAddr, bytes: &[u8]) -> Result<(), BadPointer>;
    /// The low half of a vector register, in which a call has a floating-point argument.
    fn vector_register(&mut self, number: usize) -> Result<u64, Fatal>;
    /// Maps zeroed memory that the program can read and write, or else only reserves the range.
    fn map(&mut self, at: HostAddr, len: u64, accessible: bool) -> Result<(), Fatal>;
    fn unmap(&mut self, at: HostAddr, len: u64) -> Result<(), Fatal>;
    /// The pages of a range from [`Host::map`] that may have been written since they were last asked about, or else
    /// since it was mapped. `None` if that cannot be told.
    fn written_pages(&mut self, _at: HostAddr, _len: u64) -> Option<Vec<std::ops::Range<u64>>> {
        None
    }
    /// Where the program can call one of the plugin's functions.
    fn function(&mut self, name: &str) -> Result<Option<HostAddr>, Fatal>;
    /// Whether a library that the program has loaded holds this function of the plugin.
    fn is_linked(&self, name: &str) -> bool;
    /// Whether the file that holds the function being called also holds the function `name`.
    fn is_beside(&self, name: &str) -> bool;
    /// Where the program's own code for the function of this call can be run. A stand-in has none.
    fn own_code(&mut self) -> Result<Option<HostAddr>, Fatal>;
    /// The return values of the functions that this call has had the thread run so far, through [`super::Reply::Call`].
    fn results(&self) -> &[u64];
    /// Starts or stops observing a function of [`super::Plugin::observed_on_request`].
    fn observe(&mut self, name: &str, is_wanted: bool) -> Result<(), Fatal>;
    /// Memory that the program can write, and that is never given back.
    fn reserve(&mut self, len: u64) -> Result<HostAddr, Fatal>;
    /// Where the program can read `bytes` for as long as it runs.
    fn constant(&mut self, bytes: &[u8]) -> Result<HostAddr, Fatal>;
    /// Prints as the vendor's runtime would: standard output goes through the program's own buffer.
    fn print(&mut self, stdout: &[u8], stderr: &[u8]) -> Result<(), Fatal>;
    /// Tells the user, unless this very message was given before.
    fn warn(&mut self, message: &str);
    /// Runs `work` with a flag that is set when the user interrupts.
    fn interruptible(&mut self, work: &mut dyn FnMut(&AtomicBool));
    /// Like [`Host::interruptible`], for work that can go on later. Returns true if the work is to pause, perhaps
    /// before it has begun, so that the program can take a signal. The call then returns to the program only after
    /// [`DeviceControl::resume`].
    fn pausable(&mut self, work: &mut dyn FnMut(&AtomicBool)) -> bool;
    /// Lets this thread defer the later calls of the present function that fit `pattern`. They must be sure to end as
    /// this one does, which is by returning 0 or by [`super::Reply::Proceed`] with the same arguments, and must write
    /// nothing to the program.
    fn permit(&mut self, _pattern: Pattern) {}
    /// Withdraws all of the process's permits, since one of those calls might now end otherwise.
    fn withdraw_permits(&mut self) {}
    /// Whether the program has gone on since this call. Only what its pattern copies then reads as it was at the call.
    fn is_deferred(&self) -> bool {
        false
    }
    fn trace(&mut self) -> &mut TraceWriter;
    /// The live debugger, if one has this process.
    fn observer(&mut self) -> Option<&mut dyn Observer> {
        None
    }
}
