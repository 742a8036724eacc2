//! Keeps secrets out of a core.
//!
//! A core of a recording is made from a replay in which the secrets are overwritten, as in `pack`. So it holds nothing
//! that the program computed from them. A running program has no such replay, so there only the secrets' own bytes can
//! be found and overwritten.

use std::collections::BTreeMap;
use std::sync::Arc;

use rewarp_analysis::secrets::{self, Overwritten, Searcher, Secret};
use rewarp_schema::Trace;

use super::SavedThread;
use crate::{Error, Result};

/// The trace with these secrets overwritten, if it replays the same. Its keyframes may still hold parts of them.
pub fn trace_without(trace: &Arc<Trace>, unwanted: &[Secret]) -> Result<Arc<Trace>> {
    let names = secrets::names(unwanted);
    let why = match secrets::overwrite(trace, unwanted)? {
        Overwritten::Done(cleaned) => return Ok(cleaned.trace),
        Overwritten::Needed(needed) => {
            format!("the run depends on what looks like a secret: {}", secrets::names(&needed))
        }
        Overwritten::BeginsInMidRun => {
            format!("the trace begins in mid-run, so its memory may hold {names} in any form")
        }
        Overwritten::Unproven(error) => {
            format!("only a replay can show that the run does without {names}, and {error}")
        }
    };
    Err(Error::refused(format!(
        "no core was written, since {why}. Record again with `--unset` or made-up values, or add --keep-secrets"
    )))
}

/// Overwrites the bytes of secrets on their way into a core.
pub struct Eraser {
    /// There are no secrets to overwrite.
    is_idle: bool,
    in_memory: Searcher,
    in_registers: Searcher,
}

impl Eraser {
    pub fn new(unwanted: &[Secret]) -> Self {
        Self {
            is_idle: unwanted.is_empty(),
            in_memory: Searcher::for_memory(unwanted),
            in_registers: Searcher::for_registers(unwanted),
        }
    }

    pub fn erase(&self, bytes: &mut [u8]) {
        self.in_memory.overwrite(bytes);
    }

    /// Like `erase`, for a piece of memory at address `start`. A secret may straddle either end, so `read` fetches the
    /// bytes on both sides.
    pub fn erase_at(&self, start: u64, bytes: &mut [u8], read: impl Fn(u64, &mut [u8]) -> usize) {
        if self.is_idle {
            return;
        }
        let margin = self.in_memory.overlap();
        let end = margin + bytes.len();
        let mut around = vec![0; end + margin];
        read(start.wrapping_sub(margin as u64), &mut around[..margin]);
        around[margin..end].copy_from_slice(bytes);
        read(start.wrapping_add(bytes.len() as u64), &mut around[end..]);
        self.erase(&mut around);
        bytes.copy_from_slice(&around[margin..end]);
    }

    /// They are searched together, since one of 32 bits holds too little of a value to know it by.
    pub(super) fn erase_lane_registers(&self, registers: &mut BTreeMap<usize, Vec<u8>>) {
        if self.is_idle {
            return;
        }
        let mut joined: Vec<u8> = registers.values().flatten().copied().collect();
        self.in_registers.overwrite(&mut joined);
        for (byte, erased) in registers.values_mut().flatten().zip(joined) {
            *byte = erased;
        }
    }

    pub(super) fn erase_registers(&self, thread: &mut SavedThread) {
        self.in_registers.overwrite(zerocopy::IntoBytes::as_mut_bytes(&mut thread.general));
        self.in_registers.overwrite(&mut thread.fxsave);
        self.in_registers.overwrite(&mut thread.ymm_high);
    }
}
