//! The instruction set extensions: which are offered to a program, which it has used, and which this CPU has.

use iced_x86::CpuidFeature::{self, *};
use iced_x86::Instruction;

use super::{EAX, EBX, ECX, EDX, estimates, real};
use crate::record::Cpu;

type Bits = &'static [(u32, CpuidFeature)];

/// One word of feature bits.
pub(super) struct Word {
    pub leaf: (u32, u32),
    pub register: usize,
    /// The features of x86-64-v3, and a few more that all such machines have.
    portable: Bits,
    /// Later extensions.
    native: Bits,
    /// Never offered, but a program that was compiled for them does not ask.
    hidden: Bits,
    /// Offered, but not needed at replay: hints, and instructions that are logged.
    harmless: u32,
}

const NONE: Word = Word { leaf: (7, 0), register: EAX, portable: &[], native: &[], hidden: &[], harmless: 0 };

/// In the order of `Image::features`. Whatever is not here is hidden too, such as transactions and protection keys.
#[rustfmt::skip]
pub(super) const WORDS: [Word; 7] = [
    Word { leaf: (1, 0), register: ECX, harmless: 1 << 27 | 1 << 30 | 1 << 31, portable: &[
        (0, SSE3), (1, PCLMULQDQ), (9, SSSE3), (12, FMA), (13, CMPXCHG16B), (19, SSE4_1), (20, SSE4_2),
        (22, MOVBE), (23, POPCNT), (25, AES), (26, XSAVE), (28, AVX), (29, F16C)], ..NONE },
    Word { leaf: (1, 0), register: EDX, harmless: !0, ..NONE },
    Word { register: EBX, harmless: 1 << 9 | 1 << 18,
        portable: &[(0, FSGSBASE), (3, BMI1), (5, AVX2), (8, BMI2)], native: &[
        (16, AVX512F), (17, AVX512DQ), (19, ADX), (21, AVX512_IFMA), (23, CLFLUSHOPT), (24, CLWB),
        (28, AVX512CD), (29, SHA), (30, AVX512BW), (31, AVX512VL)], ..NONE },
    Word { register: ECX, harmless: 1 << 22, hidden: &[(5, WAITPKG), (27, MOVDIRI), (28, MOVDIR64B)], native: &[
        (1, AVX512_VBMI), (6, AVX512_VBMI2), (8, GFNI), (9, VAES), (10, VPCLMULQDQ), (11, AVX512_VNNI),
        (12, AVX512_BITALG), (14, AVX512_VPOPCNTDQ)], ..NONE },
    Word { register: EDX, harmless: 1 << 4, native: &[(14, SERIALIZE), (23, AVX512_FP16)],
        hidden: &[(8, AVX512_VP2INTERSECT)], ..NONE },
    Word { leaf: (0x8000_0001, 0), register: ECX, harmless: 1 | 1 << 8 | 1 << 22,
        portable: &[(5, LZCNT)], native: &[(6, SSE4A)], hidden: &[(11, XOP), (16, FMA4), (21, TBM)] },
    Word { leaf: (7, 1), hidden: &[(4, AVX_VNNI), (5, AVX512_BF16), (23, AVX_IFMA)], ..NONE },
];

impl Word {
    pub fn offered(&self, choice: Cpu) -> u32 {
        let native = if choice == Cpu::Native { self.native } else { &[] };
        self.portable.iter().chain(native).fold(self.harmless, |mask, (bit, _)| mask | 1 << bit)
    }
}

/// Those that this CPU has. In a virtual machine, `cpuid` is slow.
fn present() -> &'static [CpuidFeature] {
    static PRESENT: std::sync::LazyLock<Vec<CpuidFeature>> = std::sync::LazyLock::new(|| {
        let of_word = |word: &Word| {
            let bits = real(word.leaf.0, word.leaf.1)[word.register];
            let rows = word.portable.iter().chain(word.native).chain(word.hidden);
            rows.filter(move |(bit, _)| bits >> bit & 1 != 0).map(|&(_, feature)| feature)
        };
        WORDS.iter().flat_map(of_word).collect()
    });
    &PRESENT
}

fn name(feature: CpuidFeature) -> String {
    format!("{feature:?}").to_lowercase()
}

pub fn is_present(feature: &str) -> bool {
    present().iter().any(|&it| name(it) == feature)
}

/// Whether a program that was offered these features may have AVX-512 state.
pub fn has_wide_state(offered: &[u32]) -> bool {
    offered.get(2).is_some_and(|word| word >> 16 & 1 != 0)
}

/// What a recording has yet to use, and notes in the trace when it does.
#[derive(Clone, Copy, Default)]
pub struct Unused {
    /// A bit for each `CpuidFeature`.
    features: [u64; 4],
    estimates: bool,
}

impl Unused {
    pub fn all() -> Self {
        let mut features = [0; 4];
        present().iter().for_each(|&it| features[it as usize / 64] |= 1 << (it as usize % 64));
        Self { features, estimates: true }
    }

    fn holds(&self, feature: CpuidFeature) -> bool {
        self.features[feature as usize / 64] >> (feature as usize % 64) & 1 != 0
    }

    pub fn is_needed_by(&self, instruction: &Instruction) -> bool {
        instruction.cpuid_features().iter().any(|&it| self.holds(it))
            || self.estimates && estimates::is_estimate(instruction)
    }

    /// Returns the names of the features that `instruction` is the first to use, and whether it is the first estimate.
    pub fn take(&mut self, instruction: &Instruction) -> (Vec<String>, bool) {
        let new: Vec<_> = instruction.cpuid_features().iter().copied().filter(|&it| self.holds(it)).collect();
        new.iter().for_each(|&it| self.features[it as usize / 64] &= !(1 << (it as usize % 64)));
        let estimates = estimates::is_estimate(instruction) && std::mem::take(&mut self.estimates);
        (new.into_iter().map(name).collect(), estimates)
    }
}
