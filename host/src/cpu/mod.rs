//! The CPU as a recorded program sees it: `cpuid`, and the other instructions whose results are logged.

pub mod estimates;
mod features;

use std::arch::x86_64::__cpuid_count;
use std::collections::HashMap;

pub use features::{Needs, has_wide_state, is_present};
use iced_x86::{Instruction, Mnemonic};
use libc::user_regs_struct;

use self::features::WORDS;
use crate::record::Cpu;
use crate::registers::general_register;
use crate::sys::cpu::{enabled_components, random, time_stamp};
use crate::{Error, Result};

const EAX: usize = 0;
const EBX: usize = 1;
const ECX: usize = 2;
const EDX: usize = 3;
const ARITHMETIC_FLAGS: u64 = 0x8d5;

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

/// Where this machine's XSAVE area has the mask registers, the upper halves of `zmm0` to `zmm15`, and the other `zmm`s.
pub fn wide_offsets() -> [Option<usize>; 3] {
    static OFFSETS: std::sync::LazyLock<[Option<usize>; 3]> = std::sync::LazyLock::new(|| {
        [5, 6, 7].map(|it| Some(real(0xd, it)[EBX] as usize).filter(|&at| at != 0))
    });
    *OFFSETS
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
        WORDS.iter().map(|word| self.cpuid(word.leaf.0, word.leaf.1)[word.register]).collect()
    }

    fn components(&self) -> u64 {
        enabled_components() & if self.choice == Cpu::Portable { 0x07 } else { 0xe7 }
    }

    fn cpuid(&mut self, leaf: u32, subleaf: u32) -> [u32; 4] {
        if let Some(&answer) = self.answers.get(&(leaf, subleaf)) {
            return answer;
        }
        let mut answer = real(leaf, subleaf);
        // Only leaf 7 of these has subleaves.
        for word in WORDS.iter().filter(|word| word.leaf == (leaf, if leaf == 7 { subleaf } else { 0 })) {
            answer[word.register] &= word.offered(self.choice);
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
