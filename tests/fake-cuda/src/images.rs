//! Finds the code for a GPU in an image, as the vendors' guides to compatibility say.

use std::ffi::CStr;

use crate::driver::error::*;
use crate::driver::{Result, require};
use crate::models::CAPABILITY;
use crate::settings::{SETTINGS, Switch};

const FATBIN: u32 = 0xba55_ed50;
const PTX: u16 = 1;
const CUBIN: u16 = 2;
const LZ4: u64 = 0x2000;
const ZSTD: u64 = 0x8000;
const ARCHITECTURE_SPECIFIC: u64 = 0x10_0000;
const BUNDLE: &[u8; 24] = b"__CLANG_OFFLOAD_BUNDLE__";
const ELF: [u8; 4] = *b"\x7fELF";

/// An image, whose size only its own headers tell.
#[derive(Clone, Copy)]
pub struct Image(pub *const u8);

struct Entry {
    kind: u16,
    architecture: u32,
    is_specific: bool,
    at: usize,
}

impl Image {
    fn get<T>(self, offset: usize) -> T {
        // SAFETY: the caller has passed a whole image, and every offset comes from its headers.
        unsafe { self.0.add(offset).cast::<T>().read_unaligned() }
    }

    fn bytes<'a>(self, offset: usize, len: usize) -> &'a [u8] {
        // SAFETY: as in `get`.
        unsafe { std::slice::from_raw_parts(self.0.add(offset), len) }
    }

    pub fn is_fatbin(self) -> bool {
        self.get::<u32>(0) == FATBIN
    }

    pub fn is_elf(self) -> bool {
        self.get::<[u8; 4]>(0) == ELF
    }

    fn entries(self) -> Vec<Entry> {
        let mut entries = Vec::new();
        let mut at = self.get::<u16>(6) as usize;
        let end = at + self.get::<usize>(8);
        while at < end {
            let is_specific = self.get::<u64>(at + 40) & ARCHITECTURE_SPECIFIC != 0;
            entries.push(Entry { kind: self.get(at), architecture: self.get(at + 28), is_specific, at });
            at += self.get::<u32>(at + 4) as usize + self.get::<usize>(at + 8);
        }
        entries
    }

    fn text_of(self, &Entry { at, .. }: &Entry) -> Vec<u8> {
        let start = at + self.get::<u32>(at + 4) as usize;
        let packed = self.bytes(start, self.get::<u32>(at + 16) as usize);
        let text = match self.get::<u64>(at + 40) & (LZ4 | ZSTD) {
            LZ4 => lz4_flex::block::decompress(packed, self.get(at + 56)).unwrap(),
            ZSTD => zstd::decode_all(packed).unwrap(),
            _ => self.bytes(start, self.get(at + 8)).into(),
        };
        text.into_iter().take_while(|&byte| byte != 0).collect()
    }

    /// Machine code runs on later GPUs of its major release, and is preferred. PTX runs on all later ones.
    /// Specific code runs on its own GPU alone. The emulator runs the PTX that machine code was made from.
    pub fn ptx(self) -> Result<Vec<u8>> {
        let substitute = || {
            std::fs::read(std::env::var_os("FAKE_CUDA_PTX").ok_or(NO_BINARY_FOR_GPU)?).map_err(|_| UNKNOWN)
        };
        if self.is_elf() {
            return substitute();
        }
        if !self.is_fatbin() {
            require(!Switch::NoJit.is_on(), JIT_COMPILATION_DISABLED)?;
            // SAFETY: text ends with a NUL.
            return Ok(unsafe { CStr::from_ptr(self.0.cast()) }.to_bytes().into());
        }
        let entries = self.entries();
        let best = |kind: u16, oldest: u32| {
            let runs = |it: &&Entry| {
                (if it.is_specific { CAPABILITY } else { oldest }..=CAPABILITY).contains(&it.architecture)
            };
            entries
                .iter()
                .filter(|it| it.kind == kind)
                .filter(runs)
                .max_by_key(|it| (it.architecture, it.is_specific))
        };
        let Some(cubin) = best(CUBIN, CAPABILITY / 10 * 10) else {
            require(!Switch::NoJit.is_on(), JIT_COMPILATION_DISABLED)?;
            return best(PTX, 0).map(|ptx| self.text_of(ptx)).ok_or(NO_BINARY_FOR_GPU);
        };
        let is_source = |it: &&Entry| {
            (it.kind, it.architecture, it.is_specific) == (PTX, cubin.architecture, cubin.is_specific)
        };
        let other = entries.iter().find(|it| it.kind == PTX && Switch::AnyPtx.is_on());
        entries.iter().find(is_source).or(other).map_or_else(substitute, |ptx| Ok(self.text_of(ptx)))
    }

    /// The code object for the GPU's processor.
    pub fn code_object(self) -> Result<Vec<u8>> {
        if self.is_elf() {
            // Its table of sections comes last.
            let table_bytes = usize::from(self.get::<u16>(0x3a)) * usize::from(self.get::<u16>(0x3c));
            return Ok(self.bytes(0, self.get::<usize>(0x28) + table_bytes).into());
        }
        if self.bytes(0, BUNDLE.len()) != BUNDLE {
            return Err(INVALID_PTX);
        }
        let mut at = BUNDLE.len() + 8;
        for _ in 0..self.get::<u64>(BUNDLE.len()) {
            let [offset, len, name_len] = self.get::<[usize; 3]>(at);
            if String::from_utf8_lossy(self.bytes(at + 24, name_len)).contains(&SETTINGS.processor) {
                return Ok(self.bytes(offset, len).into());
            }
            at += 24 + name_len;
        }
        Err(NO_BINARY_FOR_GPU)
    }
}
