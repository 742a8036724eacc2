//! A loaded module, as the runtime and the software device see it.
//!
//! Instructions have four to twelve bytes in the file, and four each among the module's addresses. A dual instruction
//! counts as two.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use rewarp_api::DeviceMemory;
use rewarp_api::check::{Checked, Request};
use rewarp_api::isa::{self, Execution, IsaError, Kernel, Launch, Module, SourceLine};
use rewarp_schema::{CodeAddr, DeviceAddr};
use rewarp_simt::{Change, Code, Flow, Formula, Grid, Meanings, Pc, Program, Successors, Usage, Wave};

use crate::debug::{Lines, Numbers};
use crate::decode::decode;
use crate::dispatch::{self, Entry};
use crate::exec::{self, Context, Placed, Run};
use crate::load::Data;
use crate::registers::{EXEC, LANES, Layout, NAMED, Row, SCALARS, scalar_words};
use crate::table::memory::{Kind, Transfer};
use crate::table::{Action, Table};

/// The scalar registers that the calling convention gives these jobs.
const STACK_POINTER: usize = 32;
const FRAME_POINTER: usize = 33;

/// What one instruction of the module is in the file.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Piece {
    /// An instruction, or the half of a dual one that runs first.
    First,
    /// The other half. Its address is that of the instruction's second word.
    Second,
    /// See [`Op::end`].
    End,
}

/// An instruction, which is compiled when a wave first reaches it.
pub struct Op {
    pc: Pc,
    /// Its address in the file.
    pub address: u64,
    /// The rows of two masks, which together are the lanes on whose behalf it runs.
    masks: [u16; 2],
    piece: Piece,
    run: OnceLock<Run>,
}

impl Op {
    pub fn new(pc: Pc, address: u64, masks: [u16; 2], piece: Piece) -> Op {
        Op { pc, address, masks, piece, run: OnceLock::new() }
    }

    /// What follows a function's last instruction, and stops a wave that runs past it.
    ///
    /// Its address is odd, so that it sorts after that instruction and is no other's.
    pub fn end(pc: Pc, end: u64) -> Op {
        Op::new(pc, (end - 1) | 1, [EXEC as u16; 2], Piece::End)
    }

    pub fn is_end(&self) -> bool {
        self.piece == Piece::End
    }
}

/// What this crate keeps for each function, beside the software device's `Function`.
#[derive(Clone, Copy)]
pub struct Routine {
    pub layout: Layout,
    /// For a kernel, its index in `Amdgpu::entries`.
    pub entry: Option<usize>,
}

/// The section `.text`, with its address in the file.
#[derive(Default)]
pub struct Text {
    pub start: u64,
    pub bytes: Vec<u8>,
}

pub struct Amdgpu {
    pub file: Vec<u8>,
    pub table: &'static Table,
    pub text: Text,
    pub code: Code<Op>,
    /// The first instruction of each function.
    pub starts: Arc<[Pc]>,
    pub routines: Vec<Routine>,
    pub kernels: Vec<Kernel>,
    /// One for each kernel.
    pub entries: Vec<Entry>,
    pub data: Data,
    /// The memory through which kernels call the host.
    pub services: Range<u64>,
    /// The addresses of the heap and of the grid's barrier, or 0 if the module needs none.
    pub heap: u64,
    pub barrier: u64,
    /// What each `s_getpc` gives, so that adding a distance in the file leads to where its target now lies.
    pub distances: HashMap<Pc, u64>,
    pub initial_data: Vec<(DeviceAddr, Vec<u8>)>,
    pub lines: OnceLock<Lines>,
    pub numbers: OnceLock<Numbers>,
    pub meanings: OnceLock<Meanings>,
}

impl Amdgpu {
    /// An instruction's address in the file.
    pub fn address(&self, pc: Pc) -> u64 {
        let op = &self.code.sites[pc as usize].op;
        if op.piece == Piece::Second { op.address - 4 } else { op.address }
    }

    /// The first instruction at or after an address in the file.
    pub fn pc_from(&self, address: u64) -> Pc {
        self.code.sites.partition_point(|site| site.op.address < address) as Pc
    }

    /// The device's address for an address in the file, whether of an instruction or of data.
    pub fn moved(&self, address: u64) -> u64 {
        let pc = self.pc_from(address);
        match self.code.sites.get(pc as usize) {
            Some(site) if site.op.address == address => self.code.address(pc).0,
            _ => self.data.address(address).unwrap_or(0),
        }
    }

    pub fn routine(&self, pc: Pc) -> Routine {
        self.routines[self.code.function_index(pc)]
    }

    fn bytes(&self, pc: Pc) -> &[u8] {
        let op = &self.code.sites[pc as usize].op;
        if op.is_end() { &[] } else { &self.text.bytes[(self.address(pc) - self.text.start) as usize..] }
    }

    pub fn placed(&self, pc: Pc) -> Option<Placed<'_>> {
        let mut it = decode(self.table, self.bytes(pc)).ok()?;
        if self.code.sites[pc as usize].op.piece == Piece::Second {
            it = it.other_half()?;
        }
        Some(Placed { module: self, pc, layout: self.routine(pc).layout, it })
    }

    pub fn text(&self, pc: Pc) -> String {
        decode(self.table, self.bytes(pc)).map_or_else(
            |length| {
                let words = self.bytes(pc).as_chunks().0.iter().take(length / 4);
                let words: Vec<_> =
                    words.map(|word| format!("{:#010x}", u32::from_le_bytes(*word))).collect();
                format!(".long {}", words.join(", "))
            },
            |it| it.to_string(),
        )
    }

    /// The frame pointer and the stack pointer, as offsets in one lane's local memory. gfx90a's registers count the
    /// bytes of all lanes. A kernel's own frame begins at 0.
    fn frame(&self, pc: Pc, rows: &[Row]) -> [u32; 2] {
        let scale = if self.table.is_gfx90a() { LANES as u32 } else { 1 };
        if self.routine(pc).entry.is_some() {
            [0; 2]
        } else {
            [FRAME_POINTER, STACK_POINTER].map(|number| rows[SCALARS + number][0] / scale)
        }
    }

    fn grid(
        self: Arc<Self>,
        launch: &Launch,
        mut memory: DeviceMemory,
    ) -> Result<Grid<Self, LANES>, IsaError> {
        let entry = self.entries.iter().find(|entry| entry.described.name == launch.kernel);
        let entry = entry
            .ok_or_else(|| IsaError::Malformed(format!("the module has no kernel {}", launch.kernel)))?;
        if entry.described.arguments.iter().any(|it| it.kind == "hidden_printf_buffer") {
            let why = "the software device lacks buffered `printf`; build without -mprintf-kind=buffered";
            return Err(IsaError::Unsupported(why.into()));
        }
        if self.table.is_rdna() && !entry.descriptor.has_32_lanes() {
            let why = "the software device runs RDNA's code with waves of 32 lanes; build without -mwavefrontsize64";
            return Err(IsaError::Unsupported(why.into()));
        }
        exec::grid::prepare(&self, &entry.described, launch, &mut memory);
        let function = entry.function;
        let shared = entry.shared_bytes(launch);
        let launch = entry.complete(launch, &self);
        Grid::new(self, function, shared, None, &launch, memory)
    }
}

impl Program<LANES> for Amdgpu {
    type Op = Op;

    const TELLS_ORDER: bool = true;
    const ALLOWS_UNALIGNED: bool = true;

    const WAVE: Option<Wave<Self, LANES>> = Some(Wave {
        start: |module, kernel, launch, first, rows| {
            rewarp_simt::with_vector_units(
                #[inline(always)]
                || dispatch::start(module, kernel, launch, first, rows),
            )
        },
        describe_start: dispatch::describe_start,
        mask_row: EXEC as u32,
        active: |module, pc, rows| {
            let [first, second] = module.code.sites[pc as usize].op.masks;
            let words = module.table.mask_words();
            scalar_words(rows, first.into(), words) | scalar_words(rows, second.into(), words)
        },
        frame: Amdgpu::frame,
        stack_bytes: |module, kernel| {
            module.routines[kernel].entry.map_or(0, |entry| module.entries[entry].stack_bytes())
        },
        holds_number: crate::debug::holds_number,
        vector_row: |module, pc| module.routine(pc).layout.vector_row() as u32,
    });

    #[inline(always)]
    fn code(&self) -> &Code<Op> {
        &self.code
    }

    #[inline(always)]
    fn execute(&self, op: &Op, context: &mut Context<'_>) -> Flow {
        op.run.get_or_init(|| exec::compile(self, op.pc))(context)
    }

    fn describe(&self, pc: Pc, formula: &mut Formula) -> Option<()> {
        self.placed(pc)?.describe(formula)
    }

    fn usage(&self, pc: Pc) -> Option<Usage> {
        // What cannot be decoded faults.
        self.placed(pc).map_or(Some(Usage::new()), |placed| placed.usage())
    }

    #[inline(always)]
    fn width(&self) -> usize {
        self.table.width()
    }

    fn change<'a>(&self, op: &'a Op) -> Option<&'a Change> {
        match &decode(self.table, self.bytes(op.pc)).ok()?.spec.action {
            Action::Memory(Transfer { kind: Kind::Atomic { update, .. }, .. }) => Some(update),
            _ => None,
        }
    }

    fn meanings(&self) -> &Meanings {
        self.meanings.get_or_init(|| crate::meaning::describe(self))
    }

    fn register(&self, function: usize, name: &str) -> Option<(u32, u32)> {
        let (row, words) = self.routines[function].layout.find(name)?;
        Some((row as u32, 4 * words.min(self.table.mask_words().into())))
    }
}

impl Module for Amdgpu {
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

    fn arithmetic(&self, kernel: &str) -> rewarp_api::arithmetic::Arithmetic {
        crate::arithmetic::of(self, kernel)
    }

    fn registers(&self) -> Vec<isa::Register> {
        let most = self.routines.iter().fold(Layout::default(), |all, it| all.union(it.layout));
        let mask_words = u32::from(self.table.mask_words());
        let families = [("s", most.scalars), ("v", most.vectors), ("a", most.accumulators)];
        let numbered = families
            .into_iter()
            .flat_map(|(family, count)| (0..count).map(move |it| (format!("{family}{it}"), 1)));
        let own =
            NAMED.iter().map(|&(name, _, words)| (name.to_owned(), words.min(mask_words))).chain(numbered);
        let own = own.map(|(name, words)| isa::Register {
            name,
            bits: 32 * words,
            dwarf: None,
            generic: None,
            stand_in: false,
        });
        // A stand-in register has the name `v0` too. It is renamed and not dropped, since GDB finds a floating-point
        // result by its number.
        let renamed =
            |it: isa::Register| if it.name == "v0" { isa::Register { name: "q0".into(), ..it } } else { it };
        rewarp_simt::stand_in_registers().into_iter().map(renamed).chain(own).collect()
    }

    fn line(&self, pc: CodeAddr) -> Option<SourceLine> {
        Lines::of(self).line(self.code.pc_around(pc)?)
    }

    fn function(&self, pc: CodeAddr) -> Option<(String, Range<CodeAddr>)> {
        let function = self.code.function_at(self.code.pc_around(pc)?);
        Some((
            function.name.clone(),
            self.code.address(function.code.start)..self.code.address(function.code.end),
        ))
    }

    /// A comment gives each instruction's address in the file, and where a branch goes here.
    fn disassemble(&self, range: Range<CodeAddr>) -> Vec<(CodeAddr, String)> {
        let line = |pc: Pc| {
            let target = match &self.code.sites[pc as usize].successors {
                Successors::Listed(targets) if let Some(&to) = targets.first() => {
                    format!(", to {:#x}", self.code.address(to).0)
                }
                _ if self.code.sites[pc as usize].op.piece == Piece::Second => ", second step".into(),
                _ => String::new(),
            };
            (self.code.address(pc), format!("{} // {:#x}{target}", self.text(pc), self.address(pc)))
        };
        self.code.pcs_in(range).filter(|&pc| !self.code.sites[pc as usize].op.is_end()).map(line).collect()
    }
}
