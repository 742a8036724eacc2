//! Finds the calls that a host thread is in.

use rewarp_host::record::trap_at;
use rewarp_schema::HostAddr;

use super::cache::Locate;
use super::stubs::{STUB, is_called_by_stub, is_stub};
use super::{Scope, SymbolCache, Unwinding};
use crate::engine::{Engine, Process};
use crate::scratch::Scratch;

const MOST_FRAMES: usize = 128;

/// The calls that the current thread is in, innermost first, without those that a compiler made for a launch.
pub fn host_frames(engine: &dyn Engine, scratch: &Scratch, symbols: &mut SymbolCache) -> Vec<Scope> {
    let addresses = return_addresses(engine.process(), symbols, &|path| scratch.copy_of(path));
    frames_of(&addresses, engine, scratch, symbols)
}

pub fn frames_of(
    addresses: &[u64],
    engine: &dyn Engine,
    scratch: &Scratch,
    symbols: &mut SymbolCache,
) -> Vec<Scope> {
    let (mappings, mut frames) = (engine.process().mappings(), Vec::new());
    let mut is_callers_stub = false;
    for pc in addresses.iter().map(|it| it.wrapping_sub(1)) {
        let loaded = symbols.host(scratch, &mappings, pc);
        let name = loaded.symbols.function(pc.wrapping_sub(loaded.bias)).map(|it| it.1.clone());
        // Any of these may be inlined.
        for frame in loaded.frames(pc) {
            let is_stub = frame.function.contains(STUB)
                || (is_callers_stub && is_stub(&loaded, pc, |at, into| engine.process().read(at, into)));
            is_callers_stub = is_called_by_stub(&frame.function);
            if is_stub { frames.clear() } else { frames.push(frame) }
        }
        if name.is_some_and(|name| name == "main") {
            break;
        }
    }
    frames
}

pub fn return_addresses(process: &dyn Process, symbols: &mut SymbolCache, locate: Locate) -> Vec<u64> {
    let Some(at) = process.registers(process.current_thread()).map(|it| it.general) else {
        return Vec::new();
    };
    let word = |address| {
        let mut bytes = [0; 8];
        (process.read(HostAddr(address), &mut bytes) == 8).then(|| u64::from_le_bytes(bytes))
    };
    let mappings = process.mappings();
    let mut caller = |frame: Unwinding, pc: u64| {
        let loaded = symbols.host_in(locate, &mappings, pc);
        loaded.symbols.caller(pc.wrapping_sub(loaded.bias), frame, word)
    };
    // A trap stands for a whole runtime function.
    let first = match word(at.rip).and_then(|code| trap_at(&code.to_le_bytes())) {
        Some(_) => word(at.rsp).map(|pc| Unwinding { pc, sp: at.rsp.wrapping_add(8), fp: at.rbp }),
        None => caller(Unwinding { pc: at.rip, sp: at.rsp, fp: at.rbp }, at.rip),
    };
    let frames = std::iter::successors(first, |&frame| caller(frame, frame.pc.wrapping_sub(1)));
    frames.take(MOST_FRAMES).map(|frame| frame.pc).collect()
}
