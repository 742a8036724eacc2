//! The instruction set extensions: which are offered to a program, which it has used, and which this CPU has.
//!
//! The translator notes which extensions the program's instructions need. Replay can then name the one that this
//! machine lacks, and need not crash on it.

use std::sync::LazyLock;

use iced_x86::CpuidFeature::{self, *};
use iced_x86::Instruction;

use super::{Cpu, EAX, EBX, ECX, EDX, estimates, real};

/// Features, each with the number of its bit.
type Bits = &'static [(u32, CpuidFeature)];

/// One register of one leaf of `cpuid`, and the features that its bits stand for.
pub(super) struct Word {
    pub leaf: u32,
    pub subleaf: u32,
    pub register: usize,
    /// The features of x86-64-v3, and a few more that all such machines have.
    portable: Bits,
    /// Later extensions.
    native: Bits,
    /// Features that are never offered. A program that was compiled for them may use them all the same.
    hidden: Bits,
    /// Offered, but not needed at replay: hints, and instructions that are logged.
    harmless: u32,
}

const NONE: Word =
    Word { leaf: 7, subleaf: 0, register: EAX, portable: &[], native: &[], hidden: &[], harmless: 0 };

/// In the order of `Image::features`. Whatever is not here is hidden too, such as transactions and protection keys.
#[rustfmt::skip]
pub(super) const WORDS: [Word; 7] = [
    Word { leaf: 1, register: ECX, harmless: 1 << 27 | 1 << 30 | 1 << 31, portable: &[
        (0, SSE3), (1, PCLMULQDQ), (9, SSSE3), (12, FMA), (13, CMPXCHG16B), (19, SSE4_1), (20, SSE4_2),
        (22, MOVBE), (23, POPCNT), (25, AES), (26, XSAVE), (28, AVX), (29, F16C)], ..NONE },
    Word { leaf: 1, register: EDX, harmless: !0, ..NONE },
    Word { register: EBX, harmless: 1 << 9 | 1 << 18,
        portable: &[(0, FSGSBASE), (3, BMI1), (5, AVX2), (8, BMI2)], native: &[
        (16, AVX512F), (17, AVX512DQ), (19, ADX), (21, AVX512_IFMA), (23, CLFLUSHOPT), (24, CLWB),
        (28, AVX512CD), (29, SHA), (30, AVX512BW), (31, AVX512VL)], ..NONE },
    Word { register: ECX, harmless: 1 << 22, hidden: &[(5, WAITPKG), (27, MOVDIRI), (28, MOVDIR64B)], native: &[
        (1, AVX512_VBMI), (6, AVX512_VBMI2), (8, GFNI), (9, VAES), (10, VPCLMULQDQ), (11, AVX512_VNNI),
        (12, AVX512_BITALG), (14, AVX512_VPOPCNTDQ)], ..NONE },
    Word { register: EDX, harmless: 1 << 4, native: &[(14, SERIALIZE), (23, AVX512_FP16)],
        hidden: &[(8, AVX512_VP2INTERSECT)], ..NONE },
    Word { leaf: 0x8000_0001, subleaf: 0, register: ECX, harmless: 1 | 1 << 8 | 1 << 22,
        portable: &[(5, LZCNT)], native: &[(6, SSE4A)], hidden: &[(11, XOP), (16, FMA4), (21, TBM)] },
    Word { subleaf: 1, hidden: &[(4, AVX_VNNI), (5, AVX512_BF16), (23, AVX_IFMA)], ..NONE },
];

impl Word {
    fn rows(&self) -> impl Iterator<Item = &(u32, CpuidFeature)> {
        self.portable.iter().chain(self.native).chain(self.hidden)
    }

    pub fn offered(&self, choice: Cpu) -> u32 {
        let native = if choice == Cpu::Native { self.native } else { &[] };
        self.portable.iter().chain(native).fold(self.harmless, |mask, (bit, _)| mask | 1 << bit)
    }
}

/// The features that this CPU has. They are asked for once, since `cpuid` is slow in a virtual machine.
fn present() -> &'static [CpuidFeature] {
    static PRESENT: LazyLock<Vec<CpuidFeature>> = LazyLock::new(|| {
        let mut present = Vec::new();
        for word in &WORDS {
            let bits = real(word.leaf, word.subleaf)[word.register];
            present.extend(word.rows().filter(|(bit, _)| bits >> bit & 1 != 0).map(|&(_, feature)| feature));
        }
        present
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
    let has_it =
        |(word, bits): (&Word, &u32)| word.rows().any(|&(bit, it)| it == AVX512F && bits >> bit & 1 != 0);
    WORDS.iter().zip(offered).any(has_it)
}

/// What instructions need of the CPU: a bit for each of [`all`], and [`ESTIMATES`].
#[derive(Clone, Copy, Default, PartialEq, Eq, borsh::BorshSerialize, borsh::BorshDeserialize)]
pub struct Needs(u64);

const ESTIMATES: u64 = 1 << 63;

fn all() -> impl Iterator<Item = CpuidFeature> {
    WORDS.iter().flat_map(Word::rows).map(|&(_, feature)| feature)
}

fn bits(features: &[CpuidFeature]) -> u64 {
    static BITS: LazyLock<[u64; 256]> = LazyLock::new(|| {
        let mut bits = [0; 256];
        for (place, feature) in all().enumerate() {
            bits[feature as usize] = 1 << place;
        }
        bits
    });
    features.iter().fold(0, |bits, &feature| bits | BITS[feature as usize])
}

impl Needs {
    /// All that this CPU can meet.
    pub fn possible() -> Self {
        Self(bits(present()) | ESTIMATES)
    }

    pub fn of(instruction: &Instruction) -> Self {
        let features = bits(instruction.cpuid_features());
        if estimates::is_estimate(instruction) { Self(features | ESTIMATES) } else { Self(features) }
    }

    pub fn with(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    /// Whether the two have any need in common.
    pub fn meets(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    /// Removes what `instruction` needs, and returns that.
    pub fn take(&mut self, instruction: &Instruction) -> Self {
        let taken = self.0 & Self::of(instruction).0;
        self.0 &= !taken;
        Self(taken)
    }

    pub fn feature_names(self) -> impl Iterator<Item = String> {
        all().filter(move |&feature| self.0 & bits(&[feature]) != 0).map(name)
    }

    pub fn has_estimates(self) -> bool {
        self.0 & ESTIMATES != 0
    }
}
