//! Translates x86-64 to x86-64 that counts ticks, and stops wherever the outside world comes in.
//!
//! `cache` holds the translations, and `blocks` knows which are valid. `region` picks the blocks to translate, and `block`
//! goes through one. Its instructions go to `rewrite`, `link` and `state`, which keep to the registers that `steal` allows.

pub mod access;
mod block;
mod blocks;
mod cache;
pub mod caches;
pub mod context;
mod emit;
pub mod handover;
mod instruction;
mod link;
mod region;
mod rewrite;
pub mod routines;
pub mod saved;
mod serialize;
pub mod source;
mod state;
mod steal;
mod volatile;
pub mod watch;

pub use cache::{Cache, Exit, unique_number};
pub use instruction::is_repeated;

/// Why translated code stopped. The instruction at the exit's pc has not run yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, borsh::BorshSerialize, borsh::BorshDeserialize)]
pub enum Reason {
    /// Nothing happened: the code goes on, in a translation that the cache has yet to link or make.
    Branch,
    /// The program has rewritten the code since it was translated.
    Stale,
    /// The last tick of the budget is done.
    Budget,
    Syscall,
    /// An instruction whose result is logged.
    Logged,
    Trap(u32),
    /// The instruction can only raise a signal.
    Faulting,
    Unsupported(Untranslatable),
    Breakpoint,
    /// The instruction may be the recording's first to use some feature of the CPU.
    FirstUse,
    /// Replay has to step the instruction: it may touch watched memory, or is an estimate to look up.
    Step,
    /// The thread has just passed a `pause`, so it spins, and another may have what it waits for.
    Spinning,
}

/// An instruction that cannot be translated.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, thiserror::Error, borsh::BorshSerialize, borsh::BorshDeserialize,
)]
pub enum Untranslatable {
    #[error("a 32-bit syscall (int 0x80 or sysenter)")]
    OldSyscall,
    #[error("a hardware transaction (xbegin)")]
    Transaction,
    #[error("a far branch or return")]
    FarBranch,
    #[error("an instruction with an unusual encoding")]
    Encoding,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Watching {
    #[default]
    Nothing,
    Writes,
    Everything,
}

/// What a cache's translations do besides running the program.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Mode {
    /// `xsave` and its relatives move only what x86-64-v3 has.
    pub portable: bool,
    /// Estimates such as `rcpps` stop, since this CPU has other results than the recording's.
    pub foreign_estimates: bool,
    pub watching: Watching,
}
