//! Finds the calls that an engine's current thread is in.

use rewarp_schema::HostAddr;

use super::cache::Locate;
use super::{Calls, Scope, SymbolCache, Unwinding};
use crate::engine::Process;
use crate::scratch::Scratch;

fn with_calls<T>(
    process: &dyn Process,
    symbols: &mut SymbolCache,
    locate: Locate,
    look: impl FnOnce(&mut Calls) -> T,
) -> T {
    let mappings = process.mappings();
    look(&mut Calls {
        loaded: &mut |pc| symbols.host_in(locate, &mappings, pc),
        read: &|at, into| process.read(HostAddr(at), into),
    })
}

/// Innermost first, without the calls that a compiler made for a launch.
pub fn host_frames(process: &dyn Process, scratch: &Scratch, symbols: &mut SymbolCache) -> Vec<Scope> {
    let addresses = return_addresses(process, symbols, &|path| scratch.copy_of(path));
    frames_of(&addresses, process, scratch, symbols)
}

pub fn frames_of(
    addresses: &[u64],
    process: &dyn Process,
    scratch: &Scratch,
    symbols: &mut SymbolCache,
) -> Vec<Scope> {
    with_calls(process, symbols, &|path| scratch.copy_of(path), |calls| calls.frames(addresses))
}

pub fn return_addresses(process: &dyn Process, symbols: &mut SymbolCache, locate: Locate) -> Vec<u64> {
    let Some(at) = process.registers(process.current_thread()).map(|it| it.general) else {
        return Vec::new();
    };
    let at_trap = process.is_runtime_call(HostAddr(at.rip));
    let start = Unwinding { pc: at.rip, sp: at.rsp, fp: at.rbp };
    with_calls(process, symbols, locate, |calls| calls.return_addresses(start, at_trap).collect())
}
