//! Answers frequent calls such as `cudaGetLastError` inside the program, for as long as they would only return zero.

use rewarp_host::Result;
use rewarp_host::record::{Program, TrapId, trap_code};
use rewarp_schema::HostAddr;

/// A change of code costs about as much as this many calls.
const CALLS_BEFORE: u32 = 32;

/// `mov eax, 0; ret`, which takes the place of the trap.
const RETURN_ZERO: [u8; 6] = [0xb8, 0, 0, 0, 0, 0xc3];

#[derive(Clone)]
struct Shortcut {
    at: HostAddr,
    id: TrapId,
    /// Since the function last had more to say.
    calls: u32,
}

#[derive(Clone, Default)]
pub struct Shortcuts(Vec<Shortcut>);

impl Shortcuts {
    /// The trap `id` at `at` has just been answered.
    pub fn update(
        &mut self,
        program: &mut dyn Program,
        at: HostAddr,
        id: TrapId,
        returns_zero: impl Fn(TrapId) -> bool,
    ) -> Result<()> {
        let shortcuts = &mut self.0;
        for Shortcut { at, id, .. } in shortcuts.extract_if(.., |it| !returns_zero(it.id)) {
            // Its library may have been unloaded.
            let mut code = [0; RETURN_ZERO.len()];
            if program.read(at, &mut code).is_ok() && code == RETURN_ZERO {
                program.write(at, &trap_code(id))?;
            }
        }
        if !returns_zero(id) {
            return Ok(());
        }
        let shortcut = match shortcuts.iter().position(|it| it.at == at) {
            Some(place) => &mut shortcuts[place],
            None => shortcuts.push_mut(Shortcut { at, id, calls: 0 }),
        };
        shortcut.id = id;
        shortcut.calls += 1;
        if shortcut.calls < CALLS_BEFORE { Ok(()) } else { program.write(at, &RETURN_ZERO) }
    }
}
