//! Makes backtraces of the host's current thread, with Python's frames and PyTorch's operator where there are any.

use rewarp_schema::HostAddr;

use super::cache::Locate;
use super::python::Interpreter;
use super::{Autograd, Calls, Scope, SymbolCache, Unwinding};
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

/// The CPython that the process has mapped, if any.
pub fn interpreter(
    process: &dyn Process,
    scratch: &Scratch,
    symbols: &mut SymbolCache,
) -> Option<Interpreter> {
    let mappings = process.mappings();
    let files = mappings.iter().filter_map(|it| Some((it.path.as_deref()?, it.start.0)));
    with_calls(process, symbols, &|path| scratch.copy_of(path), |calls| calls.interpreter(files))
}

/// The functions of PyTorch's autograd, if the process has mapped them.
pub fn autograd(process: &dyn Process, scratch: &Scratch, symbols: &mut SymbolCache) -> Option<Autograd> {
    let mappings = process.mappings();
    let files = mappings.iter().filter_map(|it| Some((it.path.as_deref()?, it.start.0)));
    with_calls(process, symbols, &|path| scratch.copy_of(path), |calls| calls.autograd(files))
}

/// Innermost first, without the calls that a compiler made for a launch, and with Python's frames for the interpreter's.
pub fn host_frames(process: &dyn Process, scratch: &Scratch, symbols: &mut SymbolCache) -> Vec<Scope> {
    let locate: Locate = &|path| scratch.copy_of(path);
    let addresses = return_addresses(process, symbols, locate);
    let interpreter = interpreter(process, scratch, symbols);
    let thread_pointer = process.registers(process.current_thread()).map_or(0, |it| it.general.fs_base);
    with_calls(process, symbols, locate, |calls| {
        calls.frames_with_python(&addresses, interpreter.as_ref(), thread_pointer)
    })
}

pub fn operator_of(frames: &[Scope]) -> Option<String> {
    super::operator(frames.iter().map(|frame| frame.function.as_str()))
}

/// Whether the frames are in a node of PyTorch's backward pass.
pub fn is_backward(frames: &[Scope]) -> bool {
    super::is_in_backward_pass(frames.iter().map(|frame| frame.function.as_str()))
}

/// The user's innermost Python frame, after the operator that it has called if there is one.
pub fn caller_in_python(frames: &[Scope]) -> Option<String> {
    let frame = frames.iter().find(|frame| frame.is_users() && frame.is_python())?;
    Some(match operator_of(frames) {
        Some(operator) => format!("{operator}, from {frame}"),
        None => format!("from {frame}"),
    })
}

/// The frames of return addresses that were saved earlier.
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
