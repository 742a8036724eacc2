//! Recognises the host functions that a compiler makes up for device code, even before that code is loaded.
//!
//! Such a *stub* has the kernel's name, and only hands its launch to the runtime. Breakpoints and steps must not stop
//! in one.

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction};

use crate::{Function, Loaded, demangle};

/// In the name of every function that hands a launch to the runtime.
pub(crate) const STUB: &str = "__device_stub_";
/// A longer function is the user's, and is not searched.
const MOST_STUB_BYTES: u64 = 1 << 16;

/// Whether this is one of nvcc's generated launch functions. nvcc calls them from a stub that is named like the kernel,
/// and has its lines.
pub(crate) fn is_called_by_stub(name: &str) -> bool {
    // nvcc's names end in the kernel's linkage name, and clang's in its plain name.
    let is_linkage_name =
        |rest: &str| rest.trim_start_matches(['N', 'L']).starts_with(|it: char| it.is_ascii_digit());
    name.split("__device_stub__Z").skip(1).any(is_linkage_name) || name.contains("__wrapper__device_stub_")
}

impl Loaded {
    /// Whether the host code at `pc` belongs to a stub. `read` fetches the process's memory.
    pub fn is_stub(&self, pc: u64, read: impl Fn(u64, &mut [u8]) -> usize) -> bool {
        let symbols = &self.symbols;
        let at = pc.wrapping_sub(self.bias);
        let Some(Function { code: range, name }) = symbols.function(at) else { return false };
        let here = symbols.scopes(at);
        // nvcc gives a device function a host body that declares only `___`.
        if name.contains(STUB)
            || here.iter().any(|it| it.function.contains(STUB))
            || symbols.has_local(at, "___")
        {
            return true;
        }
        let mut code = vec![0; (range.end - range.start).min(MOST_STUB_BYTES) as usize];
        read(range.start.wrapping_add(self.bias), &mut code);
        let instructions: Vec<_> =
            Decoder::with_ip(64, &code, range.start, DecoderOptions::NONE).into_iter().collect();
        let calls = instructions.iter().filter(|it| it.flow_control() == FlowControl::Call).count();
        let launches_from_here = |it: &Instruction| {
            if !matches!(it.flow_control(), FlowControl::Call | FlowControl::UnconditionalBranch) {
                return false;
            }
            let callee =
                symbols.function(it.near_branch_target()).map(|it| demangle(&it.name)).unwrap_or_default();
            if here.is_empty() {
                // The user's function would set up the launch by a call of its own.
                return calls <= 1 && is_called_by_stub(&callee);
            }
            let scopes = symbols.scopes(it.ip());
            let callees = scopes.iter().skip(1).map(|it| &it.function).chain([&callee]);
            scopes
                .iter()
                .zip(callees)
                .any(|(caller, callee)| is_called_by_stub(callee) && here.iter().any(|it| it.id == caller.id))
        };
        instructions.iter().any(launches_from_here)
    }
}
