//! A loaded module, as the runtime and the software device see it.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use rewarp_api::DeviceMemory;
use rewarp_api::check::{Checked, Request};
use rewarp_api::isa::{self, Execution, IsaError, Kernel, Launch, Module, SourceLine};
use rewarp_schema::{CodeAddr, DeviceAddr};
use rewarp_simt::{
    Change, Code, Flow, Formula, Grid, Mask, Meanings, Meeting, Passing, Pc, Program, SharedVariable, Stacks,
    Votes,
};

use crate::exec::{Context, LANES, Note, Op, Row};
use crate::load::{Lines, NamedRegister, Place, SharedUse, member};
use crate::syntax::Demands;

/// Debuggers are offered no more registers of one family than this, since they ask about each.
const MAX_LISTED_REGISTERS: u32 = 256;

/// How a function is called.
pub struct Routine {
    pub parameters: Vec<Place>,
    pub results: Vec<Place>,
    pub registers: Vec<NamedRegister>,
    /// A kernel's shared variables.
    pub shared: Vec<SharedVariable>,
}

/// How a kernel is started.
pub struct Entry {
    pub function: usize,
    pub shared: SharedUse,
    pub demands: Demands,
}

impl Entry {
    /// A GPU fails a launch that the kernel's directives rule out.
    fn check(&self, launch: &Launch) -> Result<(), IsaError> {
        if let Some(directive) = &self.demands.unsupported {
            return Err(IsaError::Unsupported(format!(
                "the software device lacks its directive .{directive}"
            )));
        }
        if let Some(block) = self.demands.block.filter(|&block| block != launch.block) {
            let message = format!(
                "its .reqntid demands blocks of {block} threads, and the launch has {}",
                launch.block
            );
            return Err(IsaError::Malformed(message));
        }
        Ok(())
    }
}

pub struct PtxModule {
    pub text: String,
    /// The addresses that the variables were given, in order.
    pub placed: Vec<DeviceAddr>,
    pub code: Code<Op>,
    pub notes: Vec<Note>,
    pub routines: Vec<Routine>,
    pub kernels: Vec<Kernel>,
    /// One for each kernel.
    pub entries: Vec<Entry>,
    pub lines: Lines,
    pub meanings: OnceLock<Meanings>,
    pub heap: u64,
    /// Whether it was built for a GPU before Volta, whose lanes run in lockstep.
    pub is_for_lockstep: bool,
    pub initial_data: Vec<(DeviceAddr, Vec<u8>)>,
}

impl PtxModule {
    fn grid(self: Arc<Self>, launch: &Launch, memory: DeviceMemory) -> Result<Grid<Self, LANES>, IsaError> {
        let index = self.kernels.iter().position(|kernel| kernel.name == launch.kernel);
        let index = index
            .ok_or_else(|| IsaError::Malformed(format!("the module has no kernel {}", launch.kernel)))?;
        self.entries[index].check(launch)?;
        let &Entry { function, ref shared, .. } = &self.entries[index];
        let mut launch = launch.clone();
        for &at in &shared.pointers {
            if let Some(word) = launch.arguments.get_mut(at..).and_then(|rest| rest.first_chunk_mut()) {
                let start = rewarp_simt::window::SHARED + u64::from(shared.dynamic);
                *word = u64::from_le_bytes(*word).wrapping_add(start).to_le_bytes();
            }
        }
        let shared_bytes = match launch.dynamic_shared_bytes {
            0 => shared.end.into(),
            bytes => u64::from(shared.dynamic) + u64::from(bytes),
        };
        let cluster = self.entries[index].demands.cluster.or(launch.cluster);
        Grid::new(self, function, shared_bytes, cluster, &launch, memory)
    }

    fn instruction_text(&self, pc: Pc) -> String {
        let words: Vec<_> = self.text[self.notes[pc as usize].span.clone()].split_whitespace().collect();
        let remark =
            self.notes[pc as usize].unsupported.as_ref().map(|why| format!(" // unsupported: {why}"));
        if words.is_empty() { "ret".into() } else { words.join(" ") + &remark.unwrap_or_default() }
    }
}

impl Program<LANES> for PtxModule {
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

    fn describe(&self, pc: Pc, formula: &mut Formula) -> bool {
        let note = &self.notes[pc as usize];
        let opcode = self.text[note.span.clone()].get(..note.opcode_bytes);
        opcode.and_then(|opcode| crate::exec::describe(formula, opcode, note)).is_some()
    }

    fn meeting(&self, op: &Op, registers: &[Row], lanes: Mask) -> Meeting<LANES> {
        op.meeting(registers, lanes)
    }

    fn pass(&self, op: &Op, passing: Passing, stacks: &mut Stacks<LANES>) {
        op.pass(&self.routines[passing.function], passing, stacks);
    }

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

impl Module for PtxModule {
    fn kernels(&self) -> &[Kernel] {
        &self.kernels
    }

    fn code_range(&self) -> Range<CodeAddr> {
        self.code.base..self.code.address(self.code.sites.len() as Pc)
    }

    fn initial_data(&self) -> Vec<(DeviceAddr, Vec<u8>)> {
        self.initial_data.clone()
    }

    fn begin(self: Arc<Self>, launch: &Launch, memory: DeviceMemory) -> Result<Box<dyn Execution>, IsaError> {
        Ok(Box::new(self.grid(launch, memory)?))
    }

    fn check(
        self: Arc<Self>,
        launch: &Launch,
        memory: DeviceMemory,
        request: Request<'_>,
    ) -> Result<Checked, IsaError> {
        Ok(self.grid(launch, memory)?.check(request))
    }

    fn debug_image(&self) -> Result<Vec<u8>, IsaError> {
        crate::debug::image(self)
    }

    fn declarations(&self) -> Option<&dyn rewarp_api::declarations::Declarations> {
        Some(self)
    }

    fn registers(&self) -> Vec<isa::Register> {
        let mut all = rewarp_simt::stand_in_registers();
        let mut seen = HashSet::new();
        let declared = self.routines.iter().flat_map(|routine| &routine.registers);
        for NamedRegister { name, first, family } in declared.filter(|it| it.name.starts_with('%')) {
            let names = match *family {
                Some(count) => {
                    (0..count.min(MAX_LISTED_REGISTERS)).map(|index| format!("{name}{index}")).collect()
                }
                None => vec![name.clone()],
            };
            for name in names.into_iter().filter(|name| seen.insert(name.clone())) {
                all.push(isa::Register {
                    name,
                    bits: 8 * first.ty.bytes(),
                    dwarf: None,
                    generic: None,
                    stand_in: false,
                });
            }
        }
        all
    }

    fn line(&self, pc: CodeAddr) -> Option<SourceLine> {
        self.lines.line(self.code.pc(CodeAddr(pc.0 & !3))?)
    }

    fn function(&self, pc: CodeAddr) -> Option<(String, Range<CodeAddr>)> {
        let function = self.code.function_at(self.code.pc(CodeAddr(pc.0 & !3))?);
        Some((
            function.name.clone(),
            self.code.address(function.code.start)..self.code.address(function.code.end),
        ))
    }

    fn disassemble(&self, range: Range<CodeAddr>) -> Vec<(CodeAddr, String)> {
        let index = |address: CodeAddr| {
            address.0.saturating_sub(self.code.base.0).div_ceil(4).min(self.notes.len() as u64) as Pc
        };
        (index(range.start)..index(range.end))
            .map(|pc| (self.code.address(pc), self.instruction_text(pc)))
            .collect()
    }
}
