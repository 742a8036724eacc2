//! The answers to cuBLASLt's queries about an algorithm. rewarp offers only one, which can do every product.
//!
//! A program may give it any number and settings. Those are kept for the program to read back, and change nothing.

use super::ALGORITHM_BYTES;
use super::preference::{IMPL_MASK, REDUCTION_SCHEME_MASK};
use crate::context::{Cx, Slot};
use crate::error::{Result, ensure, unsupported};
use crate::object::Object;
use crate::parameters::*;
use crate::record::to_words;
use crate::row::{Attribute, Attributes};

attributes! {
    setting "CUBLASLT_ALGO_CONFIG_" {
        ID = 0: i32 = 0,
        TILE_ID = 1: u32 = 0,
        SPLITK_NUM = 2: i32 = 1,
        REDUCTION_SCHEME = 3: u32 = 0,
        CTA_SWIZZLING = 4: u32 = 0,
        CUSTOM_OPTION = 5: u32 = 0,
        STAGES_ID = 6: u32 = 0,
        INNER_SHAPE_ID = 7: u16 = 0,
        CLUSTER_SHAPE_ID = 8: u16 = 0,
    }
    // Capabilities without a type are empty lists. The algorithm has every pointer mode and epilogue, and uses fused
    // multiply-adds.
    capability "CUBLASLT_ALGO_CAP_" {
        SPLITK_SUPPORT = 0: i32 = 0,
        REDUCTION_SCHEME_MASK = 1: u32 = 0,
        CTA_SWIZZLING_SUPPORT = 2: u32 = 0,
        STRIDED_BATCH_SUPPORT = 3: i32 = 1,
        OUT_OF_PLACE_RESULT_SUPPORT = 4: i32 = 1,
        UPLO_SUPPORT = 5: i32 = 0,
        TILE_IDS = 6,
        CUSTOM_OPTION_MAX = 7: i32 = 0,
        CUSTOM_MEMORY_ORDER = 10: i32 = 0,
        POINTER_MODE_MASK = 11: u32 = 0x1f,
        EPILOGUE_MASK = 12: u32 = 0x3ff,
        STAGES_IDS = 13,
        LD_NEGATIVE = 14: i32 = 0,
        NUMERICAL_IMPL_FLAGS = 15: u64 = 1,
        MIN_ALIGNMENT_A_BYTES = 16: u32 = 1,
        MIN_ALIGNMENT_B_BYTES = 17: u32 = 1,
        MIN_ALIGNMENT_C_BYTES = 18: u32 = 1,
        MIN_ALIGNMENT_D_BYTES = 19: u32 = 1,
    }
}

/// The reduction schemes and implementations that the program's preferences have ruled out, as bit masks. They affect
/// rounding, so the real library must be told. They travel from the query to the product in the opaque bytes of the
/// algorithm that the program is given.
#[derive(Clone, Copy, Default)]
pub struct Excluded {
    reductions: u64,
    implementations: u64,
}

impl Excluded {
    pub const WORDS: usize = 2;
    const ALL_REDUCTIONS: u64 = 7;

    pub fn by(preferences: &Object) -> Self {
        Self {
            reductions: !preferences.word_or(REDUCTION_SCHEME_MASK, u64::MAX) & Self::ALL_REDUCTIONS,
            implementations: !preferences.word_or(IMPL_MASK, u64::MAX),
        }
    }

    pub fn of(words: &[u64]) -> Self {
        match *words {
            [reductions, implementations] => Self { reductions, implementations },
            _ => Self::default(),
        }
    }

    pub fn words(self) -> [u64; Self::WORDS] {
        [self.reductions, self.implementations]
    }

    /// The preferences that rule these out again, as attributes and values. Defaults are left out.
    pub fn preferences(self) -> Vec<(&'static str, u64)> {
        let mut preferences = Vec::new();
        if self.reductions != 0 {
            preferences.push((REDUCTION_SCHEME_MASK, !self.reductions & Self::ALL_REDUCTIONS));
        }
        if self.implementations != 0 {
            preferences.push((IMPL_MASK, !self.implementations));
        }
        preferences
    }
}

calls! { cx;
    #[Query] "cublasLtMatmulAlgoGetIds"(handle: Host, compute: Int32, scale: Int32, a: Int32, b: Int32, c: Int32, d: Int32, room: Size,
        ids: Host, count: Host) => {
        ensure(room > 0)?;
        cx.put(ids, 0_i32)?;
        cx.put(count, 1_i32)
    };
    #[Query] "cublasLtMatmulAlgoInit"(handle: Host, compute: Int32, scale: Int32, a: Int32, b: Int32, c: Int32, d: Int32, id: Int32, algo: Host) => {
        cx.write(algo, &[0; ALGORITHM_BYTES])?;
        cx.put(place(algo, find(setting::ALL, 0)?), id as u32)
    };
    #[Query] "cublasLtMatmulAlgoConfigSetAttribute"(algo: Host, number: Int32, value: Host, bytes: LongSize) => {
        let attribute = find(setting::ALL, number)?;
        ensure(bytes == attribute.bytes)?;
        let value = to_words(&cx.read(value, bytes)?).next().unwrap_or_default();
        cx.put(place(algo, attribute), value as u32 ^ attribute.default as u32)
    };
    #[Query] "cublasLtMatmulAlgoConfigGetAttribute"(algo: Host, number: Int32, out: Host, room: LongSize, written: Host) => {
        let attribute = find(setting::ALL, number)?;
        let value = i64::from(cx.array::<u32>(place(algo, attribute), 1)?[0]) ^ attribute.default;
        cx.put_value(attribute, value, out, room, written)
    };
    #[Query] "cublasLtMatmulAlgoCapGetAttribute"(algo: Host, number: Int32, out: Host, room: LongSize, written: Host) => {
        let attribute = find(capability::ALL, number)?;
        cx.put_value(attribute, attribute.default, out, room, written)
    };
}

pub(super) fn find(all: Attributes, number: i64) -> Result<&'static Attribute> {
    all.find(number).map_or_else(|| unsupported(format!("with the attribute {number}")), Ok)
}

/// Where an algorithm keeps a setting, after its [`Excluded`]. It keeps the bits that differ from the default, so that an
/// algorithm of zeros has every default.
fn place(algorithm: Slot, setting: &Attribute) -> Slot {
    let offset = Excluded::WORDS * size_of::<u64>() + setting.number as usize * size_of::<u32>();
    Slot { word: algorithm.word.wrapping_add(offset as u64), ..algorithm }
}

impl Cx<'_> {
    /// Gives the program an attribute's value. If `room` is 0, it asks only for the size.
    fn put_value(
        &mut self,
        attribute: &Attribute,
        value: i64,
        out: Slot,
        room: usize,
        written: Slot,
    ) -> Result {
        if room > 0 {
            ensure(room >= attribute.bytes)?;
            self.write(out, &value.to_le_bytes()[..attribute.bytes])?;
        }
        self.put_optional(written, attribute.bytes as u64)
    }
}
