//! Fills in the `Meaning` of each instruction, which is all that the checks know of it.
//!
//! That says which registers it reads and writes, and whether it moves, selects or computes. Much is told from the
//! instruction's name.

mod halves;
mod memory;
mod pointers;

use rewarp_api::flow::Arithmetic;
use rewarp_api::isa;
use rewarp_simt::{Float, Halves, Input, Meaning, Meanings, Pairs, Pc, Role, SharedVariable};

use crate::decode::{Encoding, Operand};
use crate::exec::Placed;
use crate::module::Amdgpu;
use crate::registers::{SCC, VCC, constant};
use crate::table::memory::Kind;
use crate::table::scalar::{Condition, Control, In, Scalar};
use crate::table::{Action, Family, Form, Kernel, Lane, Type};

/// Instructions whose results are their inputs' bits, rearranged.
const MOVES: [&str; 13] = [
    "v_mov",
    "v_pk_mov",
    "v_accvgpr",
    "v_perm",
    "v_pack",
    "v_lshl_or",
    "v_and_or",
    "v_or",
    "v_bfi",
    "s_mov",
    "s_pack",
    "s_or_b32",
    "s_bitset",
];
/// The integer instructions that can overflow, by the beginnings of their names.
const ARITHMETIC: [(Arithmetic, &[&str]); 5] = [
    (Arithmetic::Add, &["v_add_u", "v_add_i", "v_add_co", "s_add_", "s_addk"]),
    (Arithmetic::Subtract, &["v_sub_u", "v_sub_i", "v_sub_co", "v_subrev_u", "v_subrev_co", "s_sub_"]),
    (Arithmetic::Multiply, &["v_mul_lo", "v_mul_u32_u24", "v_mul_i32_i24", "s_mul_i32", "s_mulk"]),
    (Arithmetic::MultiplyAdd, &["v_mad_u", "v_mad_i"]),
    (Arithmetic::ShiftLeft, &["v_lshlrev_b", "s_lshl_b"]),
];
const HALF: Float = Float { bits: 16, fraction: 10 };
const SINGLE: Float = Float { bits: 32, fraction: 23 };
const DOUBLE: Float = Float { bits: 64, fraction: 52 };
const CONDITION: Input = Input::Register(SCC as u32, 1);

pub fn describe(module: &Amdgpu) -> Meanings {
    let mut shared = vec![Vec::new(); module.routines.len()];
    for (function, variable) in crate::debug::shared_variables(module) {
        shared[function].push(variable);
    }
    let has_names: Vec<_> = shared.iter().map(|it| !it.is_empty()).collect();
    for entry in &module.entries {
        let size = entry.described.shared_bytes;
        let rest = [(0, Some(size)), (size, None)];
        shared[entry.function].extend(rest.map(|(start, size)| SharedVariable {
            name: String::new(),
            start,
            size,
        }));
    }
    let arrays = crate::debug::arrays(module);
    let mut instructions = Vec::new();
    for pc in 0..module.code.sites.len() as Pc {
        let Some(placed) = module.placed(pc) else {
            instructions.push(Meaning::default());
            continue;
        };
        let meaning = placed.meaning();
        let function = module.code.function_index(pc);
        let is_optimised = !arrays.contains_key(&function);
        let pointers = placed.pointers(&meaning, is_optimised);
        let may_be_exchange = is_optimised && placed.may_be_exchange();
        instructions.push(Meaning { pointers, may_be_exchange, meets: placed.joins_lanes(), ..meaning });
        if placed.it.encoding == Encoding::Shared && has_names[function] {
            instructions[pc as usize].pointers.one_variable =
                pointers::has_one_variable(module, &instructions, pc);
        }
    }
    if module.table.is_rdna() {
        for (index, function) in module.code.functions.iter().enumerate() {
            let own = &mut instructions[function.code.start as usize..function.code.end as usize];
            halves::follow_loads(own, !arrays.contains_key(&index));
        }
    }
    rewarp_simt::mark_refusals(&module.code.functions, &["__ocml_", "__clc_"], &mut instructions);
    let is_one_wave = |(_, it): &(_, &isa::Kernel)| {
        it.max_threads_per_block.is_some_and(|most| most as usize <= module.table.width())
    };
    let single_waves = module.entries.iter().zip(&module.kernels).filter(is_one_wave);
    let variables = pointers::variables(module);
    Meanings {
        shared_arguments: Default::default(),
        instructions,
        arrays,
        has_cluster_barrier: false,
        symbols: variables.iter().map(|(bytes, symbol)| (bytes.start, symbol.clone())).collect(),
        variables: variables.into_iter().map(|(bytes, _)| bytes).collect(),
        single_waves: single_waves.map(|(entry, _)| entry.function).collect(),
        shared,
        heap: module.heap,
        services: if module.services.is_empty() { Vec::new() } else { vec![module.services.start] },
    }
}

fn format(ty: Type) -> Option<Float> {
    match ty {
        Type::F16 => Some(HALF),
        Type::F32 => Some(SINGLE),
        Type::F64 => Some(DOUBLE),
        _ => None,
    }
}

impl Placed<'_> {
    /// A register operand's first row and number of words.
    fn rows(&self, operand: Operand) -> Option<(u32, u32)> {
        Some((self.layout.row(operand)? as u32, operand.words.into()))
    }

    /// The row of each single word of these operands, each with a count of 1.
    fn words(&self, operands: &[Operand]) -> impl Iterator<Item = (u32, u32)> {
        operands
            .iter()
            .filter_map(|&it| self.rows(it))
            .flat_map(|(row, words)| (row..row + words).map(|row| (row, 1)))
    }

    fn input(&self, operand: Operand, ty: Type) -> Input {
        match self.rows(operand) {
            Some((row, words)) if ty == Type::Mask && words == self.it.table.mask_words().into() => {
                Input::Mask(row)
            }
            Some((row, words)) => Input::Register(row, words),
            None => {
                let bits = constant(operand.code, self.it.literal, ty).unwrap_or(0);
                Input::Constant(if ty == Type::B32 { bits as i32 as u64 } else { bits })
            }
        }
    }

    fn inputs(&self, ty: Type) -> Vec<Input> {
        self.it.sources.iter().filter(|it| it.exists()).map(|&it| self.input(it, ty)).collect()
    }

    /// Whether the instruction's name begins with one of `names`.
    fn is(&self, names: &[&str]) -> bool {
        names.iter().any(|name| self.it.spec.name.starts_with(name))
    }

    /// Whether it stands for something that makes a warp's threads wait for each other.
    fn joins_lanes(&self) -> bool {
        let kind = if let Action::Memory(it) = self.it.spec.action { Some(it.kind) } else { None };
        matches!(self.it.encoding, Encoding::Dpp(_))
            || matches!(self.it.spec.action, Action::Lane(Lane::PermuteRow { .. }))
            || matches!(kind, Some(Kind::Swizzle | Kind::Permute { .. } | Kind::Fence))
    }

    fn meaning(&self) -> Meaning {
        let results = self.it.results.iter().filter_map(|&it| self.rows(it)).collect();
        let arithmetic =
            ARITHMETIC.iter().find(|(_, names)| self.is(names)).map(|&(arithmetic, _)| arithmetic);
        let plain = Meaning { inputs: self.inputs(Type::B32), results, arithmetic, ..Meaning::default() };
        let branch = |on| Meaning { role: Role::Branch, inputs: vec![on], ..Meaning::default() };
        match &self.it.spec.action {
            Action::Scalar(scalar) => self.scalar_meaning(*scalar, plain),
            Action::Vector(form, kernel) => self.vector_meaning(*form, kernel, plain),
            Action::Memory(transfer) => self.memory_meaning(*transfer, plain),
            Action::ScalarLoad(_) => Meaning {
                role: Role::Load,
                results: self.words(&self.it.results).collect(),
                strong: self.it.modifiers.glc,
                ..Meaning::default()
            },
            Action::Control(Control::Barrier) => Meaning { role: Role::AlignedBarrier, ..plain },
            Action::Control(Control::Branch(Condition::Scc(_))) => branch(CONDITION),
            Action::Control(Control::Branch(Condition::Vcc(_))) => branch(Input::Mask(VCC as u32)),
            Action::Lane(Lane::Read | Lane::ReadFirst | Lane::PermuteRow { .. }) => {
                Meaning { role: Role::Shuffle, ..plain }
            }
            Action::Matrix(matrix) => Meaning { role: Role::Opaque, product: matrix.sum.float(), ..plain },
            Action::Lane(Lane::Swap | Lane::SwapHalves) => {
                let results = self.words(&[self.it.results[0], self.it.sources[0]]).collect();
                Meaning { role: Role::Opaque, results, ..plain }
            }
            _ => Meaning { role: Role::Opaque, ..plain },
        }
    }

    /// Whether it is an `and` or an `or` of what may be masks.
    fn combines_masks(&self) -> bool {
        if !self.it.table.is_rdna() {
            return self.is(&["s_and_b64", "s_or_b64"]);
        }
        // Here a mask looks like any integer, but no constant is one.
        self.is(&["s_and_b32", "s_or_b32"]) && self.it.sources[..2].iter().all(|&it| self.rows(it).is_some())
    }

    fn scalar_meaning(&self, scalar: Scalar, mut meaning: Meaning) -> Meaning {
        let out = (scalar.compute)(In::default());
        let [a, b, ..] = self.it.sources;
        let exec = self.it.exec();
        if out.exec.is_some() || self.it.results[0] == exec {
            // Whatever narrows `exec` is a branch. Widening it only undoes one.
            let decides = !self.is(&["s_or", "s_xor"]);
            meaning.role = if decides { Role::Branch } else { Role::Opaque };
            meaning.inputs = vec![self.input(if a == exec { b } else { a }, Type::Mask)];
            if self.it.results[0] == exec {
                meaning.results.clear();
            }
            return meaning;
        }
        if self.it.encoding == Encoding::Scalar(Family::Sopk) {
            meaning.inputs.push(Input::Constant((self.it.immediate as u32).into()));
        } else if self.combines_masks() {
            meaning.role = Role::Absorb(self.is(&["s_or"]).into());
            meaning.inputs = self.inputs(Type::Mask);
        } else if self.is(&["s_cselect"]) {
            meaning.role = Role::Select;
            meaning.inputs.push(CONDITION);
        }
        if self.is(&MOVES) && !self.combines_masks() {
            meaning.role = Role::Move;
        }
        if out.scc.is_some() {
            meaning.results.push((SCC as u32, 1));
        }
        meaning
    }

    fn vector_meaning(&self, form: Form, kernel: &Kernel, mut meaning: Meaning) -> Meaning {
        let it = &self.it;
        let m = self.it.modifiers;
        meaning.inputs =
            kernel.sources.iter().zip(it.sources).map(|(&ty, operand)| self.input(operand, ty)).collect();
        let mut halves: Vec<_> = (0..kernel.sources.len()).map(|index| it.half_of_source(index)).collect();
        meaning.role = match it.encoding {
            Encoding::Dpp(_) => Role::Opaque,
            // It writes nothing but `exec`.
            _ if it.results[1] == it.exec() && form == Form::Masking => {
                meaning.results.clear();
                Role::Branch
            }
            _ if self.is(&["v_cndmask"]) => {
                meaning.inputs.swap(0, 1);
                halves.swap(0, 1);
                Role::Select
            }
            _ if self.is(&MOVES) => Role::Move,
            _ if self.is(&["v_and_b32", "v_and_b16", "v_mul_lo"]) => Role::Absorb(0),
            _ => Role::Compute,
        };
        if meaning.role == Role::Move && it.results[0].words == 2 {
            let word =
                |operand: Operand, index: u8| Operand { code: operand.code + u16::from(index & 1), words: 1 };
            let halves = match form {
                Form::PackedMove => [(it.sources[0], m.op_sel), (it.sources[1], m.op_sel >> 1)],
                _ => [(it.sources[0], 0), (it.sources[0], 1)],
            };
            if halves.iter().all(|&(operand, _)| self.rows(operand).is_some()) {
                meaning.inputs =
                    halves.map(|(operand, index)| self.input(word(operand, index), Type::B32)).into();
            }
        }
        // The steps of a division say nothing of where its result came from.
        if self.is(&["v_div_fixup"]) {
            meaning.inputs = vec![meaning.inputs[2], meaning.inputs[1]];
            halves = vec![halves[2], halves[1]];
        }
        if it.table.is_rdna() && it.has_halves() {
            meaning.halves = Some(Box::new(Halves { inputs: halves, result: it.half_of_result() }));
        }
        let is_sdwa = matches!(it.encoding, Encoding::Sdwa(_));
        let is_packed = matches!(form, Form::Packed | Form::PackedAccumulate);
        let is_whole = !is_sdwa && m.op_sel == 0 && !matches!(form, Form::Mixed(_));
        let floats = format(kernel.sources[0]).zip(kernel.result.and_then(format));
        if let Some(parts) = self.parts(form, kernel) {
            self.mix(&mut meaning, parts, form, kernel);
        } else if is_packed {
            meaning.floats = floats;
            meaning.pairs = Pairs { inputs: true, result: true, are_crossed: m.op_sel != 0 };
        } else if is_whole && !self.is(&["v_div_scale"]) {
            meaning.floats = floats;
        }
        meaning.adds = self.is(&["v_add_f", "v_sub_f", "v_subrev_f", "v_fma"]);
        let takes_numbers =
            floats.is_some() || kernel.result == Some(Type::Pair) || matches!(form, Form::Dot);
        meaning.keeps_numbers = meaning.floats.is_none() && takes_numbers
            || self.is(&["v_and_b32", "v_lshrrev_b32", "v_lshlrev_b32", "v_alignbit"])
            || self.is(&["v_pack", "v_perm", "v_lshl_or", "v_and_or", "v_or_b32", "v_mov_b16"]);
        meaning
    }
}
