//! The CPU as a recorded program sees it: `cpuid`, and the other instructions whose results are logged.
//!
//! `cpuid`, `rdtsc` and their like would give other results at replay. So the recorder executes them on the program's
//! behalf, and logs the result. By default `cpuid` also hides the newer extensions, so that a trace replays on other
//! machines.

pub mod estimates;
mod features;

use std::arch::x86_64::__cpuid_count;
use std::collections::HashMap;
use std::sync::LazyLock;

pub use features::{Needs, has_wide_state, is_present};
use iced_x86::{Instruction, Mnemonic};
use libc::user_regs_struct;

use self::features::WORDS;
use crate::registers::general_register;
use crate::sys::abi::XState;
use crate::sys::cpu::{enabled_components, random, time_stamp};
use crate::{Error, Result};

const EAX: usize = 0;
const EBX: usize = 1;
const ECX: usize = 2;
const EDX: usize = 3;

const CARRY_FLAG: u64 = 1;
pub const PARITY_FLAG: u64 = 1 << 2;
pub const ZERO_FLAG: u64 = 1 << 6;
pub const TRAP_FLAG: u64 = 1 << 8;
pub const DIRECTION_FLAG: u64 = 1 << 10;
pub const RESUME_FLAG: u64 = 1 << 16;
/// Carry, parity, adjust, zero, sign and overflow.
pub const ARITHMETIC_FLAGS: u64 = 0x8d5;

/// XSAVE components.
pub const X87: u64 = 1;
pub const SSE: u64 = 1 << 1;
pub const AVX: u64 = 1 << 2;
const AVX512: u64 = 0b111 << 5;
pub const COMPONENTS_PORTABLE: u64 = X87 | SSE | AVX;
pub const COMPONENTS_WIDE: u64 = COMPONENTS_PORTABLE | AVX512;

/// Leaves of `cpuid`.
const VENDOR_LEAF: u32 = 0;
const EXTENDED_FEATURES_LEAF: u32 = 7;
const XSAVE_LEAF: u32 = 0xd;
const ADDRESS_SIZES_LEAF: u32 = 0x8000_0008;
/// Processor trace, Key Locker, the two of AMX, and AVX10.
const HIDDEN_LEAVES: [u32; 5] = [0x14, 0x19, 0x1d, 0x1e, 0x24];

/// What `cpuid` offers the program.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Cpu {
    /// At most x86-64-v3, so that the trace replays on other machines.
    #[default]
    Portable,
    Native,
}

fn real(leaf: u32, subleaf: u32) -> [u32; 4] {
    let result = __cpuid_count(leaf, subleaf);
    [result.eax, result.ebx, result.ecx, result.edx]
}

/// AMD's CPUs run `loop` as fast as any branch, and Intel's do not.
pub fn has_fast_loop() -> bool {
    static AMD: LazyLock<bool> = LazyLock::new(|| real(VENDOR_LEAF, 0)[EBX].to_le_bytes() == *b"Auth");
    *AMD
}

/// Whether this CPU has `pext`, and is not one of AMD's before Zen 3, which take hundreds of cycles for it.
pub fn has_fast_pext() -> bool {
    const SIGNATURE_LEAF: u32 = 1;
    const ZEN_3_EXTENDED_FAMILY: u32 = 0xa;
    static IS_FAST: LazyLock<bool> = LazyLock::new(|| {
        let is_intel = real(VENDOR_LEAF, 0)[EBX].to_le_bytes() == *b"Genu";
        let extended_family = __cpuid_count(SIGNATURE_LEAF, 0).eax >> 20 & 0xff;
        is_x86_feature_detected!("bmi2") && (is_intel || extended_family >= ZEN_3_EXTENDED_FAMILY)
    });
    *IS_FAST
}

/// Where this machine's XSAVE area has the state of AVX-512.
#[derive(Clone, Copy)]
pub struct WideOffsets {
    pub masks: Option<usize>,
    /// The upper halves of `zmm0` to `zmm15`.
    pub zmm_high: Option<usize>,
    pub zmm_from_16: Option<usize>,
}

pub fn wide_offsets() -> WideOffsets {
    static OFFSETS: LazyLock<WideOffsets> = LazyLock::new(|| {
        let offset = |component| Some(real(XSAVE_LEAF, component)[EBX] as usize).filter(|&at| at != 0);
        WideOffsets { masks: offset(5), zmm_high: offset(6), zmm_from_16: offset(7) }
    });
    *OFFSETS
}

/// Executes the logged instructions on the program's behalf.
pub struct Processor {
    choice: Cpu,
    /// The answers so far, since in a virtual machine `cpuid` is slower than a stop.
    answers: HashMap<(u32, u32), [u32; 4]>,
}

impl Processor {
    pub fn new(choice: Cpu) -> Self {
        Self { choice, answers: HashMap::new() }
    }

    pub fn features(&mut self) -> Vec<u32> {
        WORDS.iter().map(|word| self.cpuid(word.leaf, word.subleaf)[word.register]).collect()
    }

    fn components(&self) -> u64 {
        enabled_components()
            & if self.choice == Cpu::Portable { COMPONENTS_PORTABLE } else { COMPONENTS_WIDE }
    }

    fn cpuid(&mut self, leaf: u32, subleaf: u32) -> [u32; 4] {
        if let Some(&answer) = self.answers.get(&(leaf, subleaf)) {
            return answer;
        }
        let mut answer = real(leaf, subleaf);
        // Of the leaves with feature bits, only this one has subleaves.
        let place = (leaf, if leaf == EXTENDED_FEATURES_LEAF { subleaf } else { 0 });
        for word in WORDS.iter().filter(|word| (word.leaf, word.subleaf) == place) {
            answer[word.register] &= word.offered(self.choice);
        }
        match (leaf, subleaf) {
            // It says that there are no more subleaves.
            (EXTENDED_FEATURES_LEAF, 0) => answer[EAX] = 0,
            // Plain `xsave` alone has a layout that does not depend on what is in use.
            (EXTENDED_FEATURES_LEAF, _) | (XSAVE_LEAF, 1) => answer = [0; 4],
            _ if HIDDEN_LEAVES.contains(&leaf) => answer = [0; 4],
            (XSAVE_LEAF, 0) if self.components() == COMPONENTS_PORTABLE => {
                let bytes = size_of::<XState>() as u32;
                answer = [COMPONENTS_PORTABLE as u32, bytes, bytes, 0];
            }
            (XSAVE_LEAF, 0) => answer[EAX] = self.components() as u32,
            // AMD's later feature bits.
            (ADDRESS_SIZES_LEAF, _) => answer[EBX] = 0,
            _ => {}
        }
        self.answers.insert((leaf, subleaf), answer);
        answer
    }

    /// Does what a logged instruction does.
    pub fn execute(&mut self, instruction: &Instruction, registers: &mut user_regs_struct) -> Result<()> {
        let core = || nix::sched::sched_getcpu().unwrap_or(0) as u64;
        match instruction.mnemonic() {
            Mnemonic::Cpuid => {
                let answer = self.cpuid(registers.rax as u32, registers.rcx as u32);
                [registers.rax, registers.rbx, registers.rcx, registers.rdx] = answer.map(u64::from);
            }
            Mnemonic::Rdtsc => set_edx_eax(registers, time_stamp()),
            Mnemonic::Rdtscp => {
                set_edx_eax(registers, time_stamp());
                registers.rcx = core();
            }
            Mnemonic::Xgetbv => set_edx_eax(registers, self.components()),
            Mnemonic::Rdpkru => set_edx_eax(registers, 0),
            Mnemonic::Rdpid => set_destination(registers, instruction, core()),
            Mnemonic::Rdrand | Mnemonic::Rdseed => {
                set_destination(registers, instruction, random());
                registers.eflags = registers.eflags & !ARITHMETIC_FLAGS | CARRY_FLAG;
            }
            // A clear zero flag says that the segment cannot be read.
            Mnemonic::Lsl => registers.eflags &= !ZERO_FLAG,
            other => {
                let name = format!("{other:?}").to_lowercase();
                return Err(Error::Unsupported(format!(
                    "the program reads performance counters with {name}, which cannot be recorded"
                )));
            }
        }
        registers.rip = instruction.next_ip();
        Ok(())
    }
}

pub fn set_edx_eax(registers: &mut user_regs_struct, value: u64) {
    registers.rax = u64::from(value as u32);
    registers.rdx = value >> 32;
}

fn set_destination(registers: &mut user_regs_struct, instruction: &Instruction, value: u64) {
    let register = instruction.op0_register();
    if let Some(whole) = general_register(registers, register) {
        *whole = match register.size() {
            2 => *whole & !0xffff | value & 0xffff,
            4 => u64::from(value as u32),
            _ => value,
        };
    }
}
