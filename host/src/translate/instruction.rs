//! What the translator has to know about single instructions: which need the supervisor, which use the flags, and
//! which registers they leave free.

use iced_x86::{Code, Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind, Register};

use super::{Reason, Untranslatable};
use crate::trap::trap_at;

/// Why `instruction` is left to the supervisor, if it is.
pub fn needs_supervisor(instruction: &Instruction, bytes: &[u8]) -> Option<Reason> {
    use Mnemonic::*;
    Some(match instruction.mnemonic() {
        Syscall => Reason::Syscall,
        Cpuid | Rdtsc | Rdtscp | Rdrand | Rdseed | Rdpid | Rdpmc | Rdpru | Rdpkru | Xgetbv | Lsl => {
            Reason::Logged
        }
        Ud1 => trap_at(bytes).map_or(Reason::Faulting, |id| Reason::Trap(id.0)),
        Int if instruction.immediate8() == 0x80 => Reason::Unsupported(Untranslatable::OldSyscall),
        Sysenter => Reason::Unsupported(Untranslatable::OldSyscall),
        INVALID | Ud0 | Ud2 | Int | Int1 | Int3 | Hlt | Sysret | Sysretq | Sysexit | Sysexitq | Vmcall
        | Vmmcall => Reason::Faulting,
        Xbegin => Reason::Unsupported(Untranslatable::Transaction),
        Retf | Iret | Iretd | Iretq => Reason::Unsupported(Untranslatable::FarBranch),
        Jmp | Call if instruction.is_jmp_far_indirect() || instruction.is_call_far_indirect() => {
            Reason::Unsupported(Untranslatable::FarBranch)
        }
        _ => return None,
    })
}

/// How far ahead a jump back looks for an instruction that overwrites the flags. It belongs to the trace format.
const LOOKAHEAD_INSTRUCTIONS: usize = 12;
pub const LOOKAHEAD_BYTES: usize = 64;

/// Whether `code` soon overwrites the flags without reading them.
pub fn overwrites_flags(code: &[u8]) -> bool {
    let decoder = Decoder::new(64, code, DecoderOptions::NONE);
    let mut uses = decoder.into_iter().take(LOOKAHEAD_INSTRUCTIONS).map(|it| flag_use(&it));
    matches!(uses.find(|it| !matches!(it, FlagUse::Unaffected)), Some(FlagUse::Overwritten))
}

/// Where the straight run of `code` at `start` last jumps back to there.
pub fn loop_end(code: &[u8], start: u64) -> Option<u64> {
    let mut end = None;
    for instruction in Decoder::with_ip(64, code, start, DecoderOptions::NONE) {
        if instruction.near_branch_target() == start {
            end = Some(instruction.next_ip());
        }
        use FlowControl::{Exception, IndirectBranch, Return, UnconditionalBranch};
        if matches!(instruction.flow_control(), UnconditionalBranch | IndirectBranch | Return | Exception) {
            break;
        }
    }
    end
}

enum FlagUse {
    Unaffected,
    /// It sets all six arithmetic flags without reading any.
    Overwritten,
    MaybeRead,
}

fn flag_use(instruction: &Instruction) -> FlagUse {
    use Mnemonic::*;
    match instruction.mnemonic() {
        Add | Sub | Cmp | Test | And | Or | Xor | Neg | Comiss | Comisd | Ucomiss | Ucomisd => {
            FlagUse::Overwritten
        }
        _ if instruction.rflags_read() != 0 || instruction.flow_control() != FlowControl::Next => {
            FlagUse::MaybeRead
        }
        _ => FlagUse::Unaffected,
    }
}

/// A register that an instruction with a memory operand does not use, and that needs no REX prefix.
pub fn spare_register(instruction: &Instruction) -> Register {
    let uses = |register: Register| {
        (0..instruction.op_count()).any(|operand| {
            instruction.op_kind(operand) == OpKind::Register
                && instruction.op_register(operand).full_register() == register
        })
    };
    // No instruction names more than two general registers beside a memory operand.
    [Register::RSI, Register::RDI].into_iter().find(|&register| !uses(register)).unwrap_or(Register::RBP)
}

/// Whether `register`, which needs a REX prefix, can hold the address of the memory operand.
pub fn allows_base(instruction: &Instruction, register: Register) -> bool {
    (0..instruction.op_count())
        .map(|operand| instruction.op_register(operand))
        .all(|other| other.full_register() != register && !(Register::AH..=Register::BH).contains(&other))
}

/// The register that a plain load overwrites whole.
pub fn loaded_register(instruction: &Instruction) -> Option<Register> {
    use Code::*;
    let plain = matches!(
        instruction.code(),
        Mov_r64_rm64 | Mov_r32_rm32 | Movzx_r32_rm8 | Movzx_r32_rm16 | Movsxd_r64_rm32
    );
    if plain { Some(instruction.op0_register().full_register()) } else { None }
}

pub fn changes_segment(instruction: &Instruction) -> bool {
    use Mnemonic::{Lfs, Lgs, Lss, Wrfsbase, Wrgsbase};
    instruction.op0_register().is_segment_register()
        || matches!(instruction.mnemonic(), Wrfsbase | Wrgsbase | Lfs | Lgs | Lss)
}

pub fn is_repeated(instruction: &Instruction) -> bool {
    instruction.is_string_instruction() && (instruction.has_rep_prefix() || instruction.has_repne_prefix())
}
