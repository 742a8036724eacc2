//! Answers frequent calls inside the program, so that they take no stop and make no event.
//!
//! The answer is ordinary code, which the recorder writes over the function's trap. So replay needs to know nothing of it.

mod stub_code;
mod stubs;
mod zeros;

use std::collections::HashMap;

use rewarp_api::plugin::Shortcut;
use rewarp_host::Result;
use rewarp_host::record::{Program, TrapId};
use rewarp_schema::{HostAddr, Tid};

use self::stubs::Stubs;
use self::zeros::Zeros;

/// A function gets a shortcut after this many calls, which cost about as much as the change of code.
const CALLS_BEFORE: u32 = 32;

/// Asks the plugin which shortcut, if any, a function may now take in a thread.
pub type Ask<'a> = &'a dyn Fn(TrapId, Tid) -> Option<Shortcut>;

/// A function with a trap.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Function {
    pub at: HostAddr,
    pub id: TrapId,
}

#[derive(Clone, Default)]
pub struct Shortcuts {
    /// How often each function that could have a stub has been called.
    calls: HashMap<Function, u32>,
    zeros: Zeros,
    stubs: Stubs,
}

/// How a thread has come to a trap.
pub enum Entry {
    /// The thread is at the function's own trap.
    Direct(Function),
    /// The function's stub could not answer. The thread has been put back at the function.
    Declined(Function),
    /// The function has just got its stub, which is to answer this call too.
    Redirected,
}

impl Shortcuts {
    /// Works out how the thread has come to the trap `id`, before the plugin answers.
    pub fn enter(&mut self, program: &mut dyn Program, id: TrapId, ask: Ask) -> Result<Entry> {
        let mut registers = program.general_registers();
        if let Some(function) = self.stubs.declined_at(HostAddr(registers.rip)) {
            registers.rip = function.at.0;
            program.set_general_registers(&registers);
            return Ok(Entry::Declined(function));
        }
        let function = Function { at: HostAddr(registers.rip), id };
        // Once a push has a stub, the plugin no longer knows all that has been pushed, and in which order.
        if self.stubs.has_push()
            && let Some(kind @ (Shortcut::PushesConfiguration | Shortcut::PopsConfiguration)) =
                ask(id, program.tid())
            && self.stubs.install(program, function, kind)?
        {
            return Ok(Entry::Redirected);
        }
        Ok(Entry::Direct(function))
    }

    /// Withdraws and adds shortcuts after a call, which may have changed what any function would answer.
    pub fn update(&mut self, program: &mut dyn Program, entry: &Entry, ask: Ask) -> Result<()> {
        let tid = program.tid();
        self.zeros.withdraw(program, |id| ask(id, tid) == Some(Shortcut::ReturnsZero))?;
        self.stubs.withdraw_words(program, ask)?;
        let (&Entry::Direct(function) | &Entry::Declined(function)) = entry else { return Ok(()) };
        match (ask(function.id, tid), entry) {
            (Some(Shortcut::ReturnsZero), Entry::Direct(_)) => self.zeros.count(program, function),
            (Some(Shortcut::GivesWord(word)), Entry::Declined(_)) => {
                self.stubs.give_word(program, function, word)
            }
            (Some(kind @ (Shortcut::GivesWord(_) | Shortcut::PushesConfiguration)), Entry::Direct(_)) => {
                let calls = self.calls.entry(function).or_default();
                *calls = calls.saturating_add(1);
                if *calls == CALLS_BEFORE && self.stubs.install(program, function, kind)? {
                    *calls = 0;
                }
                Ok(())
            }
            _ => Ok(()),
        }
    }
}
