//! A shortcut for functions such as `cudaGetLastError`, which nearly always return zero.
//!
//! After enough calls, the function's trap is replaced by code that returns zero at once. The trap is put back as
//! soon as the answer would be anything else.

use rewarp_host::Result;
use rewarp_host::record::{Program, TrapId, trap_code};

use super::{CALLS_BEFORE, Function};

/// `mov eax, 0; ret`, which takes the place of the trap.
const RETURN_ZERO: [u8; 6] = [0xb8, 0, 0, 0, 0, 0xc3];

#[derive(Clone)]
struct Counted {
    function: Function,
    /// How many times in a row the function has returned zero.
    calls: u32,
}

#[derive(Clone, Default)]
pub struct Zeros(Vec<Counted>);

impl Zeros {
    /// Puts the trap back on each function that would no longer return zero.
    pub fn withdraw(
        &mut self,
        program: &mut dyn Program,
        returns_zero: impl Fn(TrapId) -> bool,
    ) -> Result<()> {
        for Counted { function, .. } in self.0.extract_if(.., |it| !returns_zero(it.function.id)) {
            // Its library may have been unloaded.
            let mut code = [0; RETURN_ZERO.len()];
            if program.read(function.at, &mut code).is_ok() && code == RETURN_ZERO {
                program.write(function.at, &trap_code(function.id))?;
            }
        }
        Ok(())
    }

    /// Counts a call that has returned zero, and would again. After enough of them, replaces the trap.
    pub fn count(&mut self, program: &mut dyn Program, function: Function) -> Result<()> {
        let counted = match self.0.iter().position(|it| it.function.at == function.at) {
            Some(place) => &mut self.0[place],
            None => self.0.push_mut(Counted { function, calls: 0 }),
        };
        counted.function = function;
        counted.calls += 1;
        if counted.calls < CALLS_BEFORE { Ok(()) } else { program.write(function.at, &RETURN_ZERO) }
    }
}
