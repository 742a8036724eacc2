//! [`PtxProgram`]: decoded functions, in the form in which the software device runs them.
//!
//! It implements that device's `Program` trait, mostly by passing each question on to `exec/` or `meaning/`.

use std::sync::{Arc, OnceLock};

use rewarp_schema::DeviceAddr;
use rewarp_simt::{
    Change, Code, Flow, Formula, Mask, Meanings, Meeting, Passing, Pc, Program, SharedVariable, Stacks,
    Usage, Votes,
};

use crate::exec::{Context, LANES, Note, Op, Row};
use crate::load::{Lines, NamedRegister, Place, member};

/// How a function is called.
pub struct Routine {
    pub parameters: Vec<Place>,
    pub results: Vec<Place>,
    pub registers: Vec<NamedRegister>,
    /// A kernel's shared variables.
    pub shared: Vec<SharedVariable>,
    /// See [`Meanings::shared_arguments`].
    pub shared_arguments: Vec<(String, usize)>,
}

/// All of a module's functions, or one kernel that needs no other.
pub struct PtxProgram {
    /// The text of the whole module.
    pub text: Arc<str>,
    pub code: Code<Op>,
    pub notes: Vec<Note>,
    pub routines: Vec<Routine>,
    pub lines: Lines,
    /// For all of a module: the addresses that its variables were given, in order, and whether DWARF describes any.
    pub placed: Vec<DeviceAddr>,
    pub has_variables: bool,
    pub meanings: OnceLock<Meanings>,
    pub heap: u64,
    /// Whether it was built for a GPU before Volta, whose lanes run in lockstep.
    pub is_for_lockstep: bool,
}

impl PtxProgram {
    /// An instruction's opcode, with its modifiers. Returns `None` if it has spaces, which only the decoder drops.
    fn opcode(&self, pc: Pc) -> Option<&str> {
        let Note { span, opcode, .. } = &self.notes[pc as usize];
        // The `ret` at a function's end may not be in the text.
        if span.is_empty() {
            Some("ret")
        } else {
            self.text.get(opcode.clone()).filter(|it| !it.contains(char::is_whitespace))
        }
    }

    pub fn instruction_text(&self, pc: Pc) -> String {
        let words: Vec<_> = self.text[self.notes[pc as usize].span.clone()].split_whitespace().collect();
        let remark =
            self.notes[pc as usize].unsupported.as_ref().map(|why| format!(" // unsupported: {why}"));
        if words.is_empty() { "ret".into() } else { words.join(" ") + &remark.unwrap_or_default() }
    }
}

impl Program<LANES> for PtxProgram {
    type Op = Op;
    const TELLS_ORDER: bool = true;

    #[inline(always)]
    fn code(&self) -> &Code<Op> {
        &self.code
    }

    #[inline(always)]
    fn execute(&self, op: &Op, context: &mut Context<'_>) -> Flow {
        (op.run)(context)
    }

    fn describe(&self, pc: Pc, formula: &mut Formula) -> Option<()> {
        crate::exec::describe(formula, self.opcode(pc)?, &self.notes[pc as usize])
    }

    fn usage(&self, pc: Pc) -> Option<Usage> {
        crate::exec::usage(self.opcode(pc)?, &self.notes[pc as usize])
    }

    fn meeting(&self, op: &Op, registers: &[Row], lanes: Mask) -> Meeting<LANES> {
        op.meeting(registers, lanes)
    }

    fn pass(&self, op: &Op, passing: Passing, stacks: &mut Stacks<LANES>) {
        op.pass(&self.routines[passing.function], passing, stacks);
    }

    #[inline(always)]
    fn release(&self, op: &Op, votes: Votes, registers: &mut [Row], lanes: Mask) {
        op.release(votes, registers, lanes);
    }

    fn change<'a>(&self, op: &'a Op) -> Option<&'a Change> {
        op.change()
    }

    fn meanings(&self) -> &Meanings {
        self.meanings.get_or_init(|| crate::meaning::describe(self))
    }

    fn register(&self, function: usize, name: &str) -> Option<(u32, u32)> {
        let name = format!("%{}", name.trim_start_matches('%'));
        let declared = &self.routines[function].registers;
        let single = declared.iter().find(|it| it.name == name && it.family.is_none());
        let family = |name: &str| {
            declared.iter().find_map(|it| if it.name == name { Some((it.first, it.family?)) } else { None })
        };
        let register = single.map(|it| it.first).or_else(|| member(&name, family))?;
        Some((register.row, register.ty.bytes()))
    }
}
