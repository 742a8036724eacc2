//! Describes one x86-64 instruction as assignments: what it writes, and from which operands.
//!
//! A device's instruction set gives these through `DataFlow`. Making the same for the host lets one trail cross both.
//! [`Pending::of`] reads the operands before the instruction runs, and [`Pending::finish`] reads the results after.

use iced_x86::{
    Decoder, DecoderOptions, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register,
};
use rewarp_api::flow::{Arithmetic, Assignment, Float, Operand, Relation};
use rewarp_host::Registers;
use rewarp_host::record::trap_at;
use rewarp_schema::HostAddr;

use crate::engine::{MOST_INSTRUCTION_BYTES, Process};
use crate::number::{DOUBLE, SINGLE, integer};
use crate::target::FXSAVE_XMM;

/// Registers are given addresses from here up, where no memory is.
pub const REGISTERS: u64 = 1 << 63;
const REGISTER_BYTES: u64 = 64;

/// The names of the instructions that only move bits contain one of these.
const MOVES: [&str; 18] = [
    "mov",
    "push",
    "pop",
    "stos",
    "lods",
    "xchg",
    "cdqe",
    "cwde",
    "unpck",
    "shuf",
    "perm",
    "blend",
    "broadcast",
    "insert",
    "extract",
    "pinsr",
    "pextr",
    "align",
];
/// The names of floating-point arithmetic begin with one of these, after any `v`.
const ARITHMETIC: [&str; 13] =
    ["add", "sub", "mul", "div", "sqrt", "min", "max", "fm", "fnm", "rcp", "rsqrt", "round", "cvt"];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Place {
    Register(Register),
    Memory(u64, usize),
}

fn register_value(registers: &Registers, register: Register) -> Option<Vec<u8>> {
    let it = &registers.general;
    let number = register.full_register().number();
    let general = [
        it.rax, it.rcx, it.rdx, it.rbx, it.rsp, it.rbp, it.rsi, it.rdi, it.r8, it.r9, it.r10, it.r11, it.r12,
        it.r13, it.r14, it.r15,
    ];
    let whole = match register {
        Register::FS => return Some(it.fs_base.to_le_bytes().into()),
        _ if register.is_gpr() => general[number].to_le_bytes()[high_byte(register)..].into(),
        _ if register.is_vector_register() && number < 16 => {
            [&registers.fxsave[FXSAVE_XMM + 16 * number..][..16], &registers.ymm_high[16 * number..][..16]]
                .concat()
        }
        _ => return None,
    };
    Some(whole[..register.size().min(whole.len())].into())
}

/// The register's offset in its full register: 1 for `ah`, `ch`, `dh` and `bh`, and else 0.
fn high_byte(register: Register) -> usize {
    usize::from((Register::AH..=Register::BH).contains(&register))
}

impl Place {
    fn address(self) -> u64 {
        match self {
            Place::Register(it) => {
                REGISTERS + it.full_register() as u64 * REGISTER_BYTES + high_byte(it) as u64
            }
            Place::Memory(address, _) => address,
        }
    }

    fn read(self, process: &dyn Process, registers: &Registers) -> Option<Vec<u8>> {
        match self {
            Place::Register(register) => register_value(registers, register),
            Place::Memory(address, len) => {
                let mut bytes = vec![0; len];
                if process.read(HostAddr(address), &mut bytes) == len { Some(bytes) } else { None }
            }
        }
    }
}

/// An instruction that is about to be executed.
pub struct Pending {
    writes: Vec<Place>,
    from: Vec<Operand>,
    relation: Relation,
    arithmetic: Option<Arithmetic>,
    /// For an instruction that changes only the lowest element of its register, the size of that element in bytes.
    scalar: Option<usize>,
}

/// The instruction at `pc`, and whether it is a trap into a runtime.
pub fn decode(process: &dyn Process, pc: u64) -> (Instruction, bool) {
    let mut code = [0; MOST_INSTRUCTION_BYTES];
    let len = process.read(HostAddr(pc), &mut code);
    (Decoder::with_ip(64, &code[..len], pc, DecoderOptions::NONE).decode(), trap_at(&code[..len]).is_some())
}

pub fn name(instruction: &Instruction) -> String {
    format!("{:?}", instruction.mnemonic()).to_lowercase()
}

fn format_of(name: &str) -> Option<Float> {
    match name.get(name.len().checked_sub(2)?..)? {
        "ss" | "ps" => Some(SINGLE),
        "sd" | "pd" => Some(DOUBLE),
        _ => None,
    }
}

/// How an instruction's results follow from its operands, judged by its mnemonic without any leading `v`.
fn relation(name: &str, results: usize) -> Relation {
    let (before, after) = match name.split_once('2') {
        Some(halves) if name.starts_with("cvt") => halves,
        _ => (name, name),
    };
    match format_of(before).zip(format_of(after)) {
        Some((from, to))
            if ARITHMETIC.iter().any(|it| name.starts_with(it)) && !name.starts_with("addsub") =>
        {
            Relation::Float(from, to)
        }
        _ if MOVES.iter().any(|it| name.contains(it)) && !name.contains("msk") && name != "popcnt" => {
            Relation::Rearrangement
        }
        _ => Relation::Other { carries: results > 1 },
    }
}

fn arithmetic(mnemonic: Mnemonic) -> Option<Arithmetic> {
    match mnemonic {
        Mnemonic::Add | Mnemonic::Lea | Mnemonic::Xadd => Some(Arithmetic::Add),
        Mnemonic::Sub => Some(Arithmetic::Subtract),
        Mnemonic::Imul | Mnemonic::Mul => Some(Arithmetic::Multiply),
        Mnemonic::Shl | Mnemonic::Sal | Mnemonic::Shlx => Some(Arithmetic::ShiftLeft),
        _ => None,
    }
}

impl Pending {
    pub fn of(process: &dyn Process, registers: &Registers) -> Self {
        let (instruction, is_trap) = decode(process, registers.general.rip);
        if is_trap || instruction.mnemonic() == Mnemonic::Syscall {
            let writes = vec![Place::Register(Register::RAX)];
            return Self {
                writes,
                from: Vec::new(),
                relation: Relation::Unknown,
                arithmetic: None,
                scalar: None,
            };
        }
        let mut factory = InstructionInfoFactory::new();
        let info = factory.info(&instruction);
        let operands = 0..instruction.op_count();
        let named = operands.clone().filter(|&index| instruction.op_kind(index) == OpKind::Register);
        let mut places: Vec<_> = named
            .map(|index| (Place::Register(instruction.op_register(index)), info.op_access(index)))
            .collect();
        let named: Vec<_> = places.iter().map(|it| it.0.address()).collect();
        let addresses = |it: Register| {
            info.used_memory().iter().any(|memory| [memory.base(), memory.index()].contains(&it))
                || it == Register::RCX && instruction.is_string_instruction()
        };
        // The registers that it uses without naming them, apart from those that only give an address or a count.
        let implied = info.used_registers().iter().filter(|it| {
            let is_address =
                addresses(it.register()) && matches!(it.access(), OpAccess::Read | OpAccess::CondRead);
            !is_address && !named.contains(&Place::Register(it.register()).address())
        });
        places.extend(implied.map(|it| (Place::Register(it.register()), it.access())));
        places.extend(info.used_memory().iter().filter_map(|it| {
            let value = |register, _, _| {
                Some(register_value(registers, register).map_or(0, |it| integer(&it, false) as u64))
            };
            let len = Some(it.memory_size().size())
                .filter(|&len| len > 0)
                .unwrap_or(instruction.memory_size().size());
            Some((Place::Memory(it.virtual_address(0, value)?, len), it.access()))
        }));

        let is_read = |access| !matches!(access, OpAccess::None | OpAccess::NoMemAccess | OpAccess::Write);
        let is_written = |access| {
            matches!(
                access,
                OpAccess::Write | OpAccess::CondWrite | OpAccess::ReadWrite | OpAccess::ReadCondWrite
            )
        };
        let writes: Vec<_> = places.iter().filter(|it| is_written(it.1)).map(|it| it.0).collect();
        let read = places.iter().filter(|it| is_read(it.1));
        let read = read.map(|(it, _)| {
            Some(Operand { address: Some(it.address()), value: it.read(process, registers)? })
        });
        let constants = operands.filter_map(|index| instruction.try_immediate(index).ok());
        let from: Option<Vec<_>> = read
            .chain(constants.map(|it| Some(Operand { address: None, value: it.to_le_bytes().into() })))
            .collect();

        let name = name(&instruction);
        let is_scalar = !name.starts_with('v') && (name.ends_with("ss") || name.ends_with("sd"));
        let scalar = if is_scalar { format_of(&name).map(|it| it.bits as usize / 8) } else { None };
        let relation = relation(name.trim_start_matches('v'), writes.len());
        let relation = if from.is_some() { relation } else { Relation::Unknown };
        let mut from = from.unwrap_or_default();
        // A scalar conversion, root or move reads its destination only to keep the upper elements, so that is no
        // operand.
        if scalar.is_some() && from.len() == 2 && ["cvt", "sqrt", "mov"].iter().any(|it| name.starts_with(it))
        {
            from.remove(0);
        }
        Self { writes, from, relation, arithmetic: arithmetic(instruction.mnemonic()), scalar }
    }

    /// Reads the results, once the instruction has been executed.
    pub fn finish(self, process: &dyn Process, registers: &Registers) -> Vec<Assignment> {
        let assignment = |place: &Place| {
            let mut value = place.read(process, registers)?;
            value.truncate(self.scalar.unwrap_or(usize::MAX));
            let to = place.address()..place.address().checked_add(value.len() as u64)?;
            Some(Assignment {
                lane: Default::default(),
                to,
                value,
                from: self.from.clone(),
                relation: self.relation,
                arithmetic: self.arithmetic,
            })
        };
        self.writes.iter().filter_map(assignment).collect()
    }
}
