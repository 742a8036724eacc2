//! What an instruction set offers: modules that load, launches that run, and a debugger's view of both.
//!
//! Stock LLDB has no GPU architecture, so device code poses as AArch64 in [`Module::debug_image`] and
//! [`Module::registers`].

mod execution;

use std::ops::Range;
use std::sync::Arc;

use borsh::{BorshDeserialize, BorshSerialize};
pub use execution::{Execution, Goal, Issue, LaneState, Printed, Sample, Watch};
use rewarp_schema::{CodeAddr, DeviceAddr};

use crate::DeviceMemory;
use crate::check::{Checked, Request};
pub use crate::launch::{Fault, FaultKind, LaneId, Launch, Space, Stop};

/// Why a module cannot be loaded or a launch cannot begin. The text names the cause and the fix.
#[derive(Clone, Debug, thiserror::Error)]
pub enum IsaError {
    #[error("{0}")]
    Malformed(String),
    #[error("{0}")]
    Unsupported(String),
}

/// One instruction set of the software device.
pub trait Isa: Send + Sync {
    /// The name that traces store with each module.
    fn name(&self) -> &'static str;

    /// The target triple that debuggers are given.
    fn triple(&self) -> &'static str;

    /// Loads `code` with its instructions from `base` upward. `place` gives each variable its address.
    fn load(
        &self,
        code: &[u8],
        base: CodeAddr,
        place: &mut dyn FnMut(&Variable) -> Result<DeviceAddr, IsaError>,
    ) -> Result<Arc<dyn Module>, IsaError>;

    /// The kernels in `code`, if possible even where the software device cannot run them.
    fn kernels_in(&self, code: &[u8]) -> Result<Vec<Kernel>, IsaError> {
        Ok(self.load(code, CodeAddr(0), &mut |_| Ok(DeviceAddr(0)))?.kernels().to_vec())
    }
}

/// The variable that device `malloc` takes from. It may be placed with any size.
pub const HEAP_VARIABLE: &str = "<device heap>";

/// A variable of each module that calls through pointers, which translates a GPU's function pointers. It holds zeros
/// unless a driver has loaded the module. Then its first word is 1, and pairs of words follow: a function's address on
/// the GPU, and its address in the portable code.
pub const FUNCTIONS_VARIABLE: &str = "<functions on the GPU>";

/// A module-level variable in global or constant memory.
#[derive(Clone, Debug, BorshSerialize, BorshDeserialize)]
pub struct Variable {
    pub name: String,
    pub size: u64,
    pub align: u64,
    pub constant: bool,
    /// Its address within a variable that was placed before it, whose memory it shares. Machine code reaches
    /// its data by distances, which placing each variable apart would change.
    pub inside: Option<DeviceAddr>,
}

/// What a runtime must know to launch a kernel.
#[derive(Clone, Debug, BorshSerialize, BorshDeserialize)]
pub struct Kernel {
    /// The linkage name.
    pub name: String,
    pub entry: CodeAddr,
    /// Where each parameter lies in [`Launch::arguments`].
    pub parameters: Vec<Range<usize>>,
    /// The starts of the parameters whose argument is an offset in dynamic shared memory, as OpenCL's `local` ones.
    pub shared_parameters: Vec<usize>,
    pub static_shared_bytes: u32,
    pub max_threads_per_block: Option<u32>,
    pub clusters: ClusterDemands,
}

/// What a kernel's code demands of the clusters that its blocks form. The default demands nothing.
#[derive(Clone, Copy, Debug, Default, BorshSerialize, BorshDeserialize)]
pub struct ClusterDemands {
    pub are_required: bool,
    pub size: Option<[u32; 3]>,
    pub most_blocks: Option<u32>,
}

/// A place in the source.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SourceLine {
    pub file: Arc<str>,
    pub line: u32,
}

/// A register as a debugger sees it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Register {
    pub name: String,
    pub bits: u32,
    pub dwarf: Option<u32>,
    /// LLDB's generic name: `pc`, `sp`, `fp`, `ra`, `flags` or `arg1`.
    pub generic: Option<&'static str>,
    /// Part of the AArch64 disguise, and not a register of the real instruction set.
    pub stand_in: bool,
}

/// Loaded device code.
pub trait Module: Send + Sync {
    fn kernels(&self) -> &[Kernel];

    /// The addresses of the module's instructions.
    fn code_range(&self) -> Range<CodeAddr>;

    /// The first contents of the variables that do not start as zeros.
    fn initial_data(&self) -> Vec<(DeviceAddr, Vec<u8>)>;

    /// Starts a launch, stopped before its first instruction.
    fn begin(self: Arc<Self>, launch: &Launch, memory: DeviceMemory) -> Result<Box<dyn Execution>, IsaError>;

    /// Runs a launch and looks for mistakes.
    fn check(
        self: Arc<Self>,
        launch: &Launch,
        memory: DeviceMemory,
        request: Request<'_>,
    ) -> Result<Checked, IsaError>;

    /// An ELF file with stand-in text, symbols, CFI and DWARF, linked at the module's own addresses.
    fn debug_image(&self) -> Result<Vec<u8>, IsaError>;

    /// The registers that [`Execution::register`] knows. The stand-ins come first, and never vary.
    fn registers(&self) -> Vec<Register>;

    /// The types that the code declares. `None` for code that has none, such as machine code.
    fn declarations(&self) -> Option<&dyn crate::declarations::Declarations> {
        None
    }

    /// The line of `pc`, as in the debug image's line table.
    fn line(&self, pc: CodeAddr) -> Option<SourceLine>;

    /// The linkage name and the addresses of the function that holds `pc`.
    fn function(&self, pc: CodeAddr) -> Option<(String, Range<CodeAddr>)>;

    /// The real instructions in `range`.
    fn disassemble(&self, range: Range<CodeAddr>) -> Vec<(CodeAddr, String)>;

    /// What may make the kernel with this linkage name give other bits elsewhere. By default, nothing does.
    fn arithmetic(&self, _kernel: &str) -> crate::arithmetic::Arithmetic {
        Default::default()
    }

    /// If the launch is a call to a library, which has no code to step through: its arguments, by name.
    fn library_arguments(&self, _launch: &Launch) -> Option<String> {
        None
    }
}
