//! Runs a program and routes its runtime calls to plugins.

use rewarp_host::record::{CodeMapping, Command, Program, Runtime, RuntimeError, TrapId, TrapOutcome};
use rewarp_schema::{Outcome, TraceWriter};

struct Router;

impl Runtime for Router {
    fn code_mapped(&mut self, _: &mut dyn Program, _: &CodeMapping) -> Result<(), RuntimeError> {
        Ok(())
    }

    fn trap(&mut self, _: &mut dyn Program, id: TrapId) -> Result<TrapOutcome, RuntimeError> {
        Err(RuntimeError(format!("the program reached the unknown trap {}", id.0)))
    }
}

/// Records `command` until its last process has ended. The caller finishes the trace.
pub fn record(command: Command, trace: &mut TraceWriter) -> rewarp_host::Result<Outcome> {
    rewarp_host::record::record(&command, trace, &mut Router)
}
