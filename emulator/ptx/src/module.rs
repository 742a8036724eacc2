//! A loaded module, as the runtime sees it.
//!
//! Loading only links. A kernel that needs no other function is decoded alone, when it is first asked for, and all
//! other functions together.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use rewarp_api::DeviceMemory;
use rewarp_api::check::{Checked, Request};
use rewarp_api::disguise::{INSTRUCTION_BYTES, instruction_address};
use rewarp_api::isa::{self, ClusterDemands, Execution, IsaError, Kernel, Launch, Module, SourceLine};
use rewarp_schema::{CodeAddr, DeviceAddr};
use rewarp_simt::Grid;

use crate::exec::LANES;
use crate::load::{self, Definition, Linked, NamedRegister, Placer, malformed, parse_units};
use crate::program::PtxProgram;
use crate::syntax::{self, Bodies, Demands, Unit};

/// A module's code must fit in 64 MiB of addresses.
const MAX_INSTRUCTIONS: u32 = 1 << 24;
/// Above so many instructions, a module without debug info is not decoded for its debug image.
const LARGE_MODULE: u32 = 1 << 14;
/// Debuggers are offered no more registers of one family than this, since they ask about each.
const MAX_LISTED_REGISTERS: u32 = 256;

type Units<'a> = Vec<Unit<'a>>;

self_cell::self_cell! {
    struct Parsed {
        owner: Arc<str>,
        #[covariant]
        dependent: Units,
    }
}

self_cell::self_cell! {
    /// The text, its outline, and that outline linked.
    struct Outline {
        owner: Parsed,
        #[covariant]
        dependent: Linked,
    }
}

/// A program, once it has been decoded.
type Decoded = OnceLock<Result<Arc<PtxProgram>, IsaError>>;

pub struct PtxModule {
    outline: Outline,
    /// The addresses that the variables were given, in order.
    placed: Vec<DeviceAddr>,
    kernels: Vec<Kernel>,
    initial_data: Vec<(DeviceAddr, Vec<u8>)>,
    has_variables: bool,
    /// For each function, the place for its own program if it is decoded alone.
    alone: Vec<Option<Decoded>>,
    whole: Decoded,
}

/// A GPU fails a launch that the kernel's directives rule out.
fn check_demands(demands: &Demands, launch: &Launch) -> Result<(), IsaError> {
    if let Some(directive) = &demands.unsupported {
        return Err(IsaError::Unsupported(format!("the software device lacks its directive .{directive}")));
    }
    if let Some(block) = demands.block.filter(|&block| block != launch.block) {
        let message =
            format!("its .reqntid demands blocks of {block} threads, and the launch has {}", launch.block);
        return Err(IsaError::Malformed(message));
    }
    Ok(())
}

fn kernel_of(definition: &Definition<'_>, base: CodeAddr) -> Kernel {
    Kernel {
        name: definition.syntax.name.into(),
        entry: instruction_address(base, definition.code.start),
        parameters: definition.layout.arguments.clone(),
        shared_parameters: definition.shared.pointers.clone(),
        static_shared_bytes: definition.shared.used,
        max_threads_per_block: definition.syntax.demands.max_threads,
        clusters: ClusterDemands {
            are_required: definition.syntax.demands.is_explicit_cluster,
            size: definition.syntax.demands.cluster.map(|size| [size.x, size.y, size.z]),
            most_blocks: definition.syntax.demands.max_cluster_blocks,
        },
    }
}

impl PtxModule {
    pub fn load(code: &[u8], base: CodeAddr, place: &mut Placer<'_>) -> Result<Self, IsaError> {
        let text: Arc<str> = String::from_utf8_lossy(code).into();
        let parsed = Parsed::try_new(text, |text| parse_units(text, Bodies::Outlined))?;
        let mut sections = parsed.borrow_dependent().iter().flat_map(|unit| &unit.sections);
        let has_variables = sections.any(|section| section.name == "debug_info");
        let mut placed = Vec::new();
        let outline = Outline::try_new(parsed, |parsed| {
            Linked::new(parsed.borrow_dependent(), base, &mut |it| {
                place(it).inspect(|&address| placed.push(address))
            })
        })?;
        let linked = outline.borrow_dependent();
        if linked.definitions.last().is_some_and(|last| last.code.end > MAX_INSTRUCTIONS) {
            return Err(malformed(format!("it has more than {MAX_INSTRUCTIONS} instructions")));
        }
        // The checks read the bounds of variables from the DWARF of the whole module.
        let own_program = |it: &Definition<'_>| {
            if it.syntax.is_kernel && !has_variables && linked.stands_alone(it) {
                Some(Decoded::new())
            } else {
                None
            }
        };
        let kernels = linked.definitions.iter().filter(|it| it.syntax.is_kernel);
        Ok(PtxModule {
            placed,
            kernels: kernels.map(|it| kernel_of(it, base)).collect(),
            initial_data: linked.initial_data()?,
            has_variables,
            alone: linked.definitions.iter().map(own_program).collect(),
            whole: Decoded::new(),
            outline,
        })
    }

    pub(crate) fn linked(&self) -> &Linked<'_> {
        self.outline.borrow_dependent()
    }

    pub(crate) fn text(&self) -> &Arc<str> {
        self.outline.borrow_owner().borrow_owner()
    }

    /// Whether it has neither lines nor variables.
    fn is_bare(&self) -> bool {
        let units = self.outline.borrow_owner().borrow_dependent();
        !self.has_variables && units.iter().all(|unit| unit.files.is_empty())
    }

    fn addresses(&self, function: &Definition<'_>) -> Range<CodeAddr> {
        let base = self.linked().base;
        instruction_address(base, function.code.start)..instruction_address(base, function.code.end)
    }

    pub(crate) fn function_at(&self, address: CodeAddr) -> Option<usize> {
        let index = address.0.checked_sub(self.linked().base.0)? / INSTRUCTION_BYTES;
        let definitions = &self.linked().definitions;
        let function = definitions.partition_point(|it| u64::from(it.code.end) <= index);
        if function < definitions.len() { Some(function) } else { None }
    }

    fn decode_whole(&self) -> Result<Arc<PtxProgram>, IsaError> {
        tracing::debug!(bytes = self.text().len(), "a whole module is decoded");
        let base = self.linked().base;
        let units = parse_units(self.text(), Bodies::Whole)?;
        let linked = Linked::again(&units, base, &self.placed)?;
        let program = load::decode(self.text().clone(), &units, &linked, &linked.definitions, base);
        Ok(Arc::new(PtxProgram { placed: self.placed.clone(), has_variables: self.has_variables, ..program }))
    }

    fn decode_alone(&self, function: usize) -> Result<Arc<PtxProgram>, IsaError> {
        let outline = &self.linked().definitions[function];
        let body = syntax::parse_body(self.text(), outline.syntax.body_start).map_err(malformed)?;
        let syntax = outline.syntax.with_body(body);
        let definition = self.linked().fill_in(outline, &syntax);
        let units = self.outline.borrow_owner().borrow_dependent();
        let base = self.addresses(outline).start;
        Ok(Arc::new(load::decode(self.text().clone(), units, self.linked(), &[definition], base)))
    }

    fn whole(&self) -> Result<Arc<PtxProgram>, IsaError> {
        self.whole.get_or_init(|| self.decode_whole()).clone()
    }

    /// The program that has this function, and the function's index there.
    fn program_of(&self, function: usize) -> Result<(Arc<PtxProgram>, usize), IsaError> {
        match &self.alone[function] {
            Some(own) => Ok((own.get_or_init(|| self.decode_alone(function)).clone()?, 0)),
            None => Ok((self.whole()?, function)),
        }
    }

    fn grid(&self, launch: &Launch, memory: DeviceMemory) -> Result<Grid<PtxProgram, LANES>, IsaError> {
        let definitions = &self.linked().definitions;
        let kernel = definitions.iter().position(|it| it.syntax.is_kernel && it.syntax.name == launch.kernel);
        let kernel = kernel
            .ok_or_else(|| IsaError::Malformed(format!("the module has no kernel {}", launch.kernel)))?;
        let Definition { syntax, shared, .. } = &definitions[kernel];
        check_demands(&syntax.demands, launch)?;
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
        let (program, function) = self.program_of(kernel)?;
        Grid::new(program, function, shared_bytes, syntax.demands.cluster.or(launch.cluster), &launch, memory)
    }
}

impl Module for PtxModule {
    fn kernels(&self) -> &[Kernel] {
        &self.kernels
    }

    fn code_range(&self) -> Range<CodeAddr> {
        let base = self.linked().base;
        base..self.linked().definitions.last().map_or(base, |last| self.addresses(last).end)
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
        // A framework has thousands of kernels, and decoding them all would take minutes.
        if self.is_bare() && self.linked().definitions.last().is_some_and(|it| it.code.end > LARGE_MODULE) {
            return crate::debug::bare_image(self.linked(), &self.kernels);
        }
        crate::debug::image(&*self.whole()?, &self.kernels)
    }

    fn arithmetic(&self, kernel: &str) -> rewarp_api::arithmetic::Arithmetic {
        crate::arithmetic::of(self, kernel)
    }

    fn declarations(&self) -> Option<&dyn rewarp_api::declarations::Declarations> {
        Some(self)
    }

    fn registers(&self) -> Vec<isa::Register> {
        let mut all = rewarp_simt::stand_in_registers();
        let mut seen = HashSet::new();
        let declared = self.linked().definitions.iter().flat_map(|it| it.layout.named_registers());
        let mut families = HashMap::new();
        for NamedRegister { name, first, family } in declared.filter(|it| it.name.starts_with('%')) {
            let names = match family {
                Some(count) => {
                    let listed: &mut u32 = families.entry(name.clone()).or_default();
                    let new = *listed..count.min(MAX_LISTED_REGISTERS);
                    *listed = new.end.max(new.start);
                    new.map(|index| format!("{name}{index}")).collect()
                }
                None => vec![name],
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
        if self.is_bare() {
            return None;
        }
        let (program, _) = self.program_of(self.function_at(pc)?).ok()?;
        program.lines.line(program.code.pc_around(pc)?)
    }

    fn function(&self, pc: CodeAddr) -> Option<(String, Range<CodeAddr>)> {
        let function = &self.linked().definitions[self.function_at(pc)?];
        Some((function.syntax.name.into(), self.addresses(function)))
    }

    fn disassemble(&self, range: Range<CodeAddr>) -> Vec<(CodeAddr, String)> {
        let mut lines = Vec::new();
        for (index, function) in self.linked().definitions.iter().enumerate() {
            let own = self.addresses(function);
            let wanted = own.start.max(range.start)..own.end.min(range.end);
            if !wanted.is_empty()
                && let Ok((program, _)) = self.program_of(index)
            {
                let pcs = program.code.pcs_in(wanted);
                lines.extend(pcs.map(|pc| (program.code.address(pc), program.instruction_text(pc))));
            }
        }
        lines
    }
}
