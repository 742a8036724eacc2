//! Shortcuts that let the program answer a frequent call itself, from a small stub of code.
//!
//! The function's trap is replaced by a jump to the stub. That looks the answer up in a table that the recorder
//! fills, and goes to a trap of its own if it is not there.

use libc::{PROT_EXEC, PROT_READ, PROT_WRITE};
use rewarp_api::plugin::Shortcut;
use rewarp_host::Result;
use rewarp_host::record::{Program, trap_code};
use rewarp_schema::{HostAddr, Tid};
use zerocopy::IntoBytes;

use super::stub_code::{self, TID_IN_THREAD_BLOCK, WORDS, Word};
use super::{Ask, Function};

/// Where the stubs lie, just above the translator's memory. A function has room only for a jump through a 32-bit
/// address.
const CODE: u64 = 0x7f00_0000;
const DATA: u64 = CODE + MOST_STUBS * STUB_BYTES;
const MOST_STUBS: u64 = 1024;
/// A stub holds its own address for the jump to use, then its trap, and then its code.
const STUB_BYTES: u64 = 256;
const TRAP_OFFSET: u64 = 8;
const CODE_OFFSET: u64 = 16;
/// The size of a stub's table of words. The launch configuration, which all stubs share, lies before the first table.
const TABLE_BYTES: u64 = WORDS * size_of::<Word>() as u64;
const DATA_BYTES: u64 = (MOST_STUBS + 4) * TABLE_BYTES;

/// A word that a stub gives to one thread.
#[derive(Clone, Copy)]
struct Given {
    stub: usize,
    tid: Tid,
    word: u32,
}

#[derive(Clone, Default)]
pub struct Stubs {
    /// Whether the stubs' memory could be mapped. It is `None` until the first stub is wanted.
    is_mapped: Option<bool>,
    functions: Vec<Function>,
    given: Vec<Given>,
    has_push: bool,
}

fn start_of(stub: usize) -> u64 {
    CODE + stub as u64 * STUB_BYTES
}

fn table_of(stub: usize) -> u64 {
    DATA + (stub as u64 + 1) * TABLE_BYTES
}

impl Given {
    fn address(&self) -> HostAddr {
        HostAddr(table_of(self.stub) + self.tid.0 as u64 % WORDS * size_of::<Word>() as u64)
    }
}

fn map(program: &mut dyn Program) -> Result<()> {
    program.map(HostAddr(CODE), DATA - CODE, PROT_READ | PROT_EXEC)?;
    program.map(HostAddr(DATA), DATA_BYTES, PROT_READ | PROT_WRITE)
}

/// Whether the thread's id lies where stubs look for it.
fn has_known_thread_block(program: &dyn Program) -> bool {
    let mut tid = [0; size_of::<Tid>()];
    let at = HostAddr(program.general_registers().fs_base.wrapping_add(TID_IN_THREAD_BLOCK.into()));
    program.read(at, &mut tid).is_ok() && tid == program.tid().0.to_le_bytes()
}

impl Stubs {
    pub fn has_push(&self) -> bool {
        self.has_push
    }

    /// The function whose stub has its trap at `at`.
    pub fn declined_at(&self, at: HostAddr) -> Option<Function> {
        let stub = at.0.checked_sub(CODE)? / STUB_BYTES;
        self.functions.get(stub as usize).copied()
    }

    /// Gives a function a stub. Returns false if it cannot have one.
    pub fn install(&mut self, program: &mut dyn Program, function: Function, kind: Shortcut) -> Result<bool> {
        // Half the stubs are kept for pushes and pops. Once one push has a stub, all pushes and pops need theirs.
        let is_needed = self.has_push && !matches!(kind, Shortcut::GivesWord(_));
        let most = if is_needed { MOST_STUBS } else { MOST_STUBS / 2 };
        let known = self.functions.iter().position(|&it| it == function);
        let stub = known.unwrap_or(self.functions.len());
        let is_possible = (stub as u64) < most
            && (is_needed || has_known_thread_block(program))
            && *self.is_mapped.get_or_insert_with(|| map(program).is_ok());
        if !is_possible {
            tracing::info!(at = %function.at, "a frequent call goes on taking a stop, since it cannot have a stub");
            return Ok(false);
        }
        let start = start_of(stub);
        if known.is_none() {
            let data = if matches!(kind, Shortcut::GivesWord(_)) { table_of(stub) } else { DATA };
            let places = stub_code::Places { code: start + CODE_OFFSET, trap: start + TRAP_OFFSET, data };
            program.write(HostAddr(start), &places.code.to_le_bytes())?;
            program.write(HostAddr(places.trap), &trap_code(function.id))?;
            program.write(HostAddr(places.code), &stub_code::assemble(kind, &places)?)?;
            self.functions.push(function);
        }
        self.has_push |= kind == Shortcut::PushesConfiguration;
        program.write(function.at, &stub_code::jump_through(start as u32))?;
        Ok(true)
    }

    /// Has the function's stub give `word` to the present thread.
    pub fn give_word(&mut self, program: &mut dyn Program, function: Function, word: u32) -> Result<()> {
        let Some(stub) = self.functions.iter().position(|&it| it == function) else { return Ok(()) };
        let given = Given { stub, tid: program.tid(), word };
        self.given.retain(|other| other.address() != given.address());
        self.given.push(given);
        program.write(given.address(), Word { tid: given.tid.0, word }.as_bytes())
    }

    /// Takes away the words that no longer hold.
    pub fn withdraw_words(&mut self, program: &mut dyn Program, ask: Ask) -> Result<()> {
        let is_outdated =
            |it: &mut Given| ask(self.functions[it.stub].id, it.tid) != Some(Shortcut::GivesWord(it.word));
        for given in self.given.extract_if(.., is_outdated) {
            program.write(given.address(), Word::default().as_bytes())?;
        }
        Ok(())
    }
}
