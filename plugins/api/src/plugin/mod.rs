//! What a runtime API offers the recorder: the functions to trap, and a session that answers them.
//!
//! A [`Plugin`] describes one API. For each process that uses it, the recorder starts a [`Session`], and hands that
//! every call. The session reads the arguments through [`Call`], and ends with a [`Reply`].

mod call;
mod device;
mod error;
mod host;
mod job;
mod observer;
mod pattern;
mod rules;

use std::ffi::OsString;

pub use call::{Argument, Call, Out, Plain};
pub use device::{Callback, DeviceControl};
pub use error::{BadPointer, Fatal};
pub use host::Host;
pub use job::KernelJob;
pub use observer::{Finished, Observer};
pub use pattern::{Deferral, Followed, Pattern, Place, Rule};
use regex_lite::Regex;
use rewarp_schema::{OperationId, Tid};
pub use rules::{Failure, MemoryRules, Role};

pub use crate::windows::{ALLOCATED_WINDOW, DEVICE_WINDOW, DRIVER_WINDOW, MIRRORED_WINDOW, RESERVED_WINDOW};

/// Where kernels run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Backend {
    /// The vendor's driver where it has a device, and otherwise the software device.
    #[default]
    Auto,
    Vendor,
    Soft,
}

/// The kernels whose memory before and after goes into the trace.
#[derive(Clone, Debug, Default)]
pub enum Snapshots {
    /// All kernels, while that is cheap. Later ones can be recomputed.
    #[default]
    Auto,
    All,
    None,
    Matching(Regex),
}

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub backend: Backend,
    pub snapshots: Snapshots,
    /// How many devices the software device poses as. Zero leaves that to the plugin.
    pub devices: u32,
    /// The compute capability that the software device poses as: 90 for 9.0. By default the program's code decides.
    pub compute_capability: Option<u32>,
    /// Holds device work back until the program waits for it, and shuffles blocks and warps by this seed.
    pub chaos: Option<u64>,
}

/// How a stand-in offers a function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Export {
    Absent,
    Plain,
    Versioned(&'static str),
}

/// A vendor's library whose functions are trapped.
pub struct Library {
    /// The sonames of the stand-ins to generate.
    pub stand_ins: &'static [&'static str],
    pub export: fn(soname: &'static str, function: &str) -> Export,
    /// Other file names for the first stand-in.
    pub aliases: &'static [&'static str],
    /// A file that defines all of these symbols holds a copy of the library.
    pub markers: &'static [&'static str],
    pub stripped: Option<Stripped>,
    /// Every function, the unsupported ones too.
    pub functions: Vec<String>,
}

/// How to find a library that was linked statically, in a file that has lost its symbols.
#[derive(Clone, Copy)]
pub struct Stripped {
    /// A file with this section needs the library.
    pub section: &'static str,
    /// A file that imports all of these may hold it too.
    pub imports: &'static [&'static str],
    /// Given the addresses at which all of a file's functions start, in order, it names those of the library.
    pub recognize: fn(starts: &[u64]) -> Vec<(&'static str, u64)>,
    /// Why an executable cannot be recorded if it has the section, and no function is recognised.
    pub refusal: &'static str,
}

/// One runtime API.
pub trait Plugin: Sync {
    /// The plugin's name. A trace gives it for its runtime, in any case of letters.
    fn name(&self) -> &'static str;

    fn libraries(&self) -> Vec<Library>;

    /// Functions that the session sees each call to, in any file. It answers them with [`Reply::Proceed`].
    fn observed(&self) -> &'static [&'static str] {
        &[]
    }

    /// Functions that are observed only between two calls of [`Host::observe`].
    fn observed_on_request(&self) -> &'static [&'static str] {
        &[]
    }

    /// The sonames of the shared libraries of which no code is to run in the program, not even their constructors.
    fn dormant_libraries(&self) -> Vec<&'static str> {
        Vec::new()
    }

    /// The variables to set for a program that would otherwise start with `environment`.
    fn variables(&self, _environment: &[(OsString, OsString)]) -> Vec<(&'static str, OsString)> {
        Vec::new()
    }

    /// Starts the session of a process that is about to make its first call.
    fn start(&self, options: &Options) -> Box<dyn Session>;

    /// What this machine has and lacks for this runtime.
    fn diagnose(&self) -> Vec<Diagnosis>;

    /// The main function of the child process that holds the vendor's driver.
    fn serve_vendor(&self) -> Result<(), Fatal>;

    fn memory_rules(&self) -> MemoryRules {
        MemoryRules::default()
    }

    /// What a function is for. `function` is its name in the trace.
    fn role(&self, _function: &str) -> Role {
        Role::Other
    }

    /// What it means that a call failed. `function` and `error` are the names in its record.
    fn failure(&self, _function: &str, _error: &str) -> Failure {
        Failure::Mistake
    }
}

/// One thing that recording can use.
pub struct Diagnosis {
    pub subject: &'static str,
    /// What was found, or what is missing and how to get it.
    pub finding: Result<String, String>,
}

/// How a call ends.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reply {
    Return(u64),
    /// Make the call again when these operations are complete.
    Wait(Vec<OperationId>),
    /// Run the program's own function, with these words in its argument registers. See [`Host::own_code`].
    Proceed([u64; 6]),
    /// Have the thread call this function, and then make the call again. See [`Host::results`].
    Call(Callback),
    /// End the program with this status, through the C library's `exit`.
    Exit(i32),
}

/// All that a frequent function does, apart from returning 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shortcut {
    /// It does nothing else, in any thread.
    ReturnsZero,
    /// It stores this word through its one argument, if that is not null.
    GivesWord(u32),
    /// It keeps a grid, a block and two words for the thread's next pop. Grids and blocks are three 32-bit numbers.
    PushesConfiguration,
    /// It stores the grid, the block and the two words of the thread's last push through its four arguments.
    PopsConfiguration,
}

/// The state of one runtime in one process.
pub trait Session {
    fn call(&mut self, function: &str, call: &mut Call<'_>) -> Result<Reply, Fatal>;

    /// The process's device. `None` until the program has used one.
    fn device(&mut self) -> Option<&mut dyn DeviceControl>;

    /// What `function` would now do in `thread`, if that is so little that the recorder may have the program do it.
    /// This is asked again after every other call.
    fn shortcut(&self, _function: &str, _thread: Tid) -> Option<Shortcut> {
        None
    }

    /// A later thread may get the same id.
    fn thread_ended(&mut self, _thread: Tid) {}

    /// The session of a child that `fork` made.
    fn forked(&self) -> Box<dyn Session>;
}
