//! Re-executes a trace in a sealed process, under a debugger's control.

mod goal;

use std::path::PathBuf;
use std::sync::Arc;

pub use goal::*;
use rewarp_schema::{Blob, HostAddr, Pid, Tid, Trace};

use crate::{Error, Registers, Result};

enum Unbuilt {}

/// A replay in progress.
pub struct Machine(Unbuilt, std::marker::PhantomData<*const ()>);

/// A saved state of a [`Machine`].
pub struct Checkpoint(Unbuilt);

impl Checkpoint {
    pub fn moment(&self) -> Moment {
        match self.0 {}
    }
}

impl Machine {
    pub fn start(_trace: Arc<Trace>, _options: Options) -> Result<Machine> {
        Err(Error::Unsupported("this build cannot replay".into()))
    }
    pub fn now(&self) -> Moment {
        match self.0 {}
    }
    pub fn current_thread(&self) -> Tid {
        match self.0 {}
    }
    pub fn pid(&self) -> Pid {
        match self.0 {}
    }
    pub fn threads(&self) -> Vec<Thread> {
        match self.0 {}
    }
    pub fn run(&mut self, _goal: &Goal, _output: &mut dyn FnMut(i32, &[u8])) -> Result<Stop> {
        match self.0 {}
    }
    pub fn checkpoint(&mut self) -> Result<Checkpoint> {
        match self.0 {}
    }
    pub fn restore(&mut self, _checkpoint: &Checkpoint) -> Result<()> {
        match self.0 {}
    }
    pub fn registers(&self, _thread: Tid) -> Result<Registers> {
        match self.0 {}
    }
    pub fn read(&self, _at: HostAddr, _buffer: &mut [u8]) -> usize {
        match self.0 {}
    }
    pub fn auxv(&self) -> Vec<u8> {
        match self.0 {}
    }
    pub fn executable(&self) -> PathBuf {
        match self.0 {}
    }
    pub fn mappings(&self) -> Vec<Mapping> {
        match self.0 {}
    }
}

/// Every file that was mapped, whole, under its recorded path.
pub fn files(_trace: &Trace) -> Result<Vec<(PathBuf, Blob)>> {
    Err(Error::Unsupported("this build cannot replay".into()))
}
