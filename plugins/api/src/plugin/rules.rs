//! What the analysis of a trace must know of the runtime API that made it.
//!
//! The checker knows no API by name. It asks the plugin what a function is for, whether an error is a mistake, and
//! how long memory stays in use.

/// How long an API holds on to memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MemoryRules {
    /// A released buffer lives on for as long as any command uses it, so a release races with nothing.
    pub buffers_outlive_commands: bool,
    /// A copy may still use ordinary host memory after its call has returned.
    pub copies_outlive_calls: bool,
}

/// What a function is for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Role {
    /// It asks a question, to which an error is one of the answers.
    Query,
    /// It launches a kernel. The program's source may not name the function, as with `<<<...>>>`.
    Launch,
    /// It launches a graph, whose copies use the addresses that they were given when it was made.
    GraphLaunch,
    /// It gives the program memory, which has no values unless the call writes them, and which the program must free.
    Allocation,
    /// It returns the thread's last error, and clears it.
    ClearsError,
    #[default]
    Other,
}

/// The [`Role`] in a row of a table of calls, where most rows give none.
#[macro_export]
macro_rules! role {
    () => {
        $crate::plugin::Role::Other
    };
    ($role:ident) => {
        $crate::plugin::Role::$role
    };
}

/// What it means that a call returned an error.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Failure {
    /// The answer to a query, or a request for what already holds.
    Harmless,
    /// The call reports a kernel's fault, as every call after that fault may.
    StickyFault,
    /// An allocation found no memory. A program may free some and try again.
    OutOfMemory,
    /// The call named memory, a stream or an event of a device that it cannot use.
    WrongDevice,
    #[default]
    Mistake,
}
