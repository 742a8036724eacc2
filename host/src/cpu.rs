//! The CPU as a recorded program sees it: `cpuid`, and the other instructions whose results are logged.

use std::arch::x86_64::__cpuid_count;
use std::collections::HashMap;

use iced_x86::{Instruction, Mnemonic};
use libc::user_regs_struct;

use crate::record::Cpu;
use crate::registers::general_register;
use crate::sys::cpu::{enabled_components, random, time_stamp};
use crate::{Error, Result};

const EAX: usize = 0;
const EBX: usize = 1;
const ECX: usize = 2;
const EDX: usize = 3;
const ARITHMETIC_FLAGS: u64 = 0x8d5;

/// One word of feature bits.
struct Word {
    leaf: u32,
    register: usize,
    /// The features of x86-64-v3, and a few more that all such machines have.
    portable: &'static [(u32, &'static str)],
    /// Later extensions that replay has to execute.
    native: &'static [(u32, &'static str)],
    /// Offered, but not needed at replay: hints, and instructions that are logged.
    harmless: u32,
}

/// In the order of `Image::features`. Whatever is not here is hidden, such as transactions and protection keys.
#[rustfmt::skip]
const WORDS: [Word; 6] = [
    Word { leaf: 1, register: ECX, harmless: 1 << 30 | 1 << 31, native: &[], portable: &[
        (0, "sse3"), (1, "pclmulqdq"), (9, "ssse3"), (12, "fma"), (13, "cx16"), (19, "sse4.1"), (20, "sse4.2"),
        (22, "movbe"), (23, "popcnt"), (25, "aes"), (26, "xsave"), (27, "osxsave"), (28, "avx"), (29, "f16c")] },
    Word { leaf: 1, register: EDX, harmless: !0, native: &[], portable: &[] },
    Word { leaf: 7, register: EBX, harmless: 1 << 9 | 1 << 18,
        portable: &[(0, "fsgsbase"), (3, "bmi1"), (5, "avx2"), (8, "bmi2")], native: &[
        (16, "avx512f"), (17, "avx512dq"), (19, "adx"), (21, "avx512ifma"), (23, "clflushopt"), (24, "clwb"),
        (28, "avx512cd"), (29, "sha"), (30, "avx512bw"), (31, "avx512vl")] },
    Word { leaf: 7, register: ECX, harmless: 1 << 22, portable: &[], native: &[
        (1, "avx512vbmi"), (6, "avx512vbmi2"), (8, "gfni"), (9, "vaes"), (10, "vpclmulqdq"), (11, "avx512vnni"),
        (12, "avx512bitalg"), (14, "avx512vpopcntdq")] },
    Word { leaf: 7, register: EDX, harmless: 1 << 4, portable: &[], native: &[(14, "serialize"), (23, "avx512fp16")] },
    Word { leaf: 0x8000_0001, register: ECX, harmless: 1 << 8 | 1 << 22,
        portable: &[(0, "lahf"), (5, "lzcnt")], native: &[(6, "sse4a")] },
];

fn real(leaf: u32, subleaf: u32) -> [u32; 4] {
    let result = __cpuid_count(leaf, subleaf);
    [result.eax, result.ebx, result.ecx, result.edx]
}

/// AMD's CPUs run `loop` as fast as any branch, and Intel's do not.
pub fn has_fast_loop() -> bool {
    static AMD: std::sync::LazyLock<bool> =
        std::sync::LazyLock::new(|| real(0, 0)[EBX].to_le_bytes() == *b"Auth");
    *AMD
}

/// The features among `offered` that this machine lacks.
pub fn missing(offered: &[u32]) -> Vec<&'static str> {
    let lacking = WORDS.iter().zip(offered).flat_map(|(word, offered)| {
        let absent = offered & !real(word.leaf, 0)[word.register];
        word.portable.iter().chain(word.native).filter(move |(bit, _)| absent >> bit & 1 != 0)
    });
    lacking.map(|&(_, name)| name).collect()
}

/// Whether a program that was offered these features may have AVX-512 state.
pub fn has_wide_state(offered: &[u32]) -> bool {
    offered.get(2).is_some_and(|word| word >> 16 & 1 != 0)
}

pub struct Processor {
    choice: Cpu,
    /// In a virtual machine, `cpuid` is slower than a stop.
    answers: HashMap<(u32, u32), [u32; 4]>,
}

impl Processor {
    pub fn new(choice: Cpu) -> Self {
        Self { choice, answers: HashMap::new() }
    }

    pub fn features(&mut self) -> Vec<u32> {
        WORDS.iter().map(|word| self.cpuid(word.leaf, 0)[word.register]).collect()
    }

    fn components(&self) -> u64 {
        enabled_components() & if self.choice == Cpu::Portable { 0x07 } else { 0xe7 }
    }

    fn cpuid(&mut self, leaf: u32, subleaf: u32) -> [u32; 4] {
        if let Some(&answer) = self.answers.get(&(leaf, subleaf)) {
            return answer;
        }
        let mut answer = real(leaf, subleaf);
        for word in WORDS.iter().filter(|word| word.leaf == leaf) {
            let native = if self.choice == Cpu::Native { word.native } else { &[] };
            answer[word.register] &=
                word.portable.iter().chain(native).fold(word.harmless, |mask, (bit, _)| mask | 1 << bit);
        }
        match (leaf, subleaf) {
            (7, 0) => answer[EAX] = 0,
            // Plain `xsave` alone has a layout that does not depend on what is in use.
            (7, _) | (0xd, 1) | (0x14 | 0x19 | 0x1d | 0x1e | 0x24, _) => answer = [0; 4],
            (0xd, 0) if self.components() == 7 => answer = [7, 832, 832, 0],
            (0xd, 0) => answer[EAX] = self.components() as u32,
            (0x8000_0008, _) => answer[EBX] = 0,
            _ => {}
        }
        *self.answers.entry((leaf, subleaf)).or_insert(answer)
    }

    /// Does what a logged instruction does.
    pub fn execute(&mut self, instruction: &Instruction, registers: &mut user_regs_struct) -> Result<()> {
        let r = registers;
        let split =
            |r: &mut user_regs_struct, value: u64| (r.rax, r.rdx) = (value & 0xffff_ffff, value >> 32);
        let set = |r: &mut user_regs_struct, value: u64| {
            let register = instruction.op0_register();
            if let Some(whole) = general_register(r, register) {
                *whole = match register.size() {
                    2 => *whole & !0xffff | value & 0xffff,
                    4 => value & 0xffff_ffff,
                    _ => value,
                };
            }
        };
        let core = || nix::sched::sched_getcpu().unwrap_or(0) as u64;
        match instruction.mnemonic() {
            Mnemonic::Cpuid => {
                [r.rax, r.rbx, r.rcx, r.rdx] = self.cpuid(r.rax as u32, r.rcx as u32).map(u64::from)
            }
            Mnemonic::Rdtsc => split(r, time_stamp()),
            Mnemonic::Rdtscp => {
                split(r, time_stamp());
                r.rcx = core();
            }
            Mnemonic::Xgetbv => split(r, self.components()),
            Mnemonic::Rdpkru => split(r, 0),
            Mnemonic::Rdpid => set(r, core()),
            Mnemonic::Rdrand | Mnemonic::Rdseed => {
                set(r, random());
                r.eflags = r.eflags & !ARITHMETIC_FLAGS | 1;
            }
            // A clear zero flag says that the segment cannot be read.
            Mnemonic::Lsl => r.eflags &= !0x40,
            other => {
                let name = format!("{other:?}").to_lowercase();
                return Err(Error::Unsupported(format!(
                    "the program reads performance counters with {name}, which cannot be recorded"
                )));
            }
        }
        r.rip = instruction.next_ip();
        Ok(())
    }
}
