//! Finds the instructions that can run one after another before any of them is looked at.
//!
//! All but the last only compute, and none overwrites a value that the checks need of an earlier one. So their tags
//! can be followed afterward, and only if there are any.

use std::ops::Range;

use super::taint::classify;
use super::{Float, Input, Meaning, Role};
use crate::{Access, AccessKind, Mask, Row, window};

const MAX_INSTRUCTIONS: usize = 64;

#[derive(Default)]
pub struct Batch {
    pub instructions: u64,
    /// The first instruction overwrites an input that the checks need.
    pub overwrites_input: bool,
    /// The rows and the formats of the floating-point results, and whether they are pairs.
    numbers: Vec<(u32, Float, bool)>,
}

/// The rows whose values, and not only their tags, decide the tag of the result.
fn deciding(meaning: &Meaning) -> impl Iterator<Item = Range<u32>> {
    let inputs = match meaning.role {
        _ if meaning.floats.is_some() => &meaning.inputs[..],
        Role::Select => meaning.inputs.get(2..).unwrap_or_default(),
        Role::Absorb(_) => &meaning.inputs[..],
        _ => &[],
    };
    inputs.iter().filter_map(|input| match *input {
        Input::Register(row, rows) => Some(row..row + rows),
        Input::Mask(row) => Some(row..row + 2),
        Input::Constant(_) => None,
    })
}

/// Whether all lanes make the same valid read of the kernel's arguments, which is the only access inside a batch.
#[inline(always)]
pub fn reads_an_argument<const W: usize>(access: &Access<W>, argument_bytes: usize) -> bool {
    let address = access.addresses.lead(access.lanes);
    if window::of(address) != window::ARGUMENTS || access.kind != AccessKind::Read {
        return false;
    }
    let size = u64::from(access.size);
    let is_valid =
        address.is_multiple_of(size) && address - window::ARGUMENTS + size <= argument_bytes as u64;
    let same = access.addresses.low.equal_to(address as u32) & access.addresses.in_window_of(address);
    is_valid && access.lanes & !same == 0
}

impl Batch {
    /// The longest batch at the start of `instructions`.
    pub fn of(instructions: &[Meaning]) -> Batch {
        let mut batch = Batch::default();
        // The rows whose values the checks will need, and that later instructions must leave alone.
        let mut needed = Vec::new();
        for meaning in instructions.iter().take(MAX_INSTRUCTIONS) {
            let writes = |rows: &Range<u32>| {
                meaning.results.iter().any(|&(row, count)| row < rows.end && rows.start < row + count)
            };
            let overwrites_own = deciding(meaning).any(|rows| writes(&rows));
            // A mask is read before its instruction, which may overwrite it.
            if batch.instructions > 0
                && (overwrites_own || meaning.members.is_some() || needed.iter().any(writes))
            {
                break;
            }
            batch.instructions += 1;
            batch.overwrites_input |= overwrites_own;
            if !meaning.only_computes
                || meaning.guard.is_some()
                || meaning.refuses
                || meaning.narrows
                || meaning.replaces_nan
            {
                break;
            }
            if !overwrites_own {
                needed.extend(deciding(meaning));
            }
            if let Some((row, format)) = meaning.number() {
                needed.push(row..row + meaning.results[0].1);
                batch.numbers.push((row, format, meaning.pairs.result));
            } else if meaning.keeps_numbers {
                needed.extend(meaning.results.iter().map(|&(row, rows)| row..row + rows));
            }
        }
        batch
    }

    /// Whether a result may be infinite or a NaN in one of `lanes`.
    #[inline(always)]
    pub fn has_special<const W: usize>(&self, registers: &[Row<W>], lanes: Mask) -> bool {
        for &(row, format, is_pair) in &self.numbers {
            if classify(&registers[row as usize..], format, is_pair).lanes() & lanes != 0 {
                return true;
            }
        }
        false
    }
}
