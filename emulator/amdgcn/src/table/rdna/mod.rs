//! The instructions of gfx1100. Most are CDNA's, with other opcodes and often other names.
//!
//! So its table is made from CDNA's, by giving each row the opcode and the name that `opcodes.txt` lists, and adding
//! the few that are new.

mod scalar;
mod vector;

use std::collections::HashMap;

use super::memory::{self, Kind};
use super::{Action, Family, SATURATING, Spec, Table};

pub use vector::{DUAL, SIGNED};

/// Each line has a family and an opcode, and then the instructions from that opcode on.
const OPCODES: &str = include_str!("opcodes.txt");

fn family(name: &str) -> Option<Family> {
    use Family::*;
    [Sop1, Sop2, Sopc, Sopk, Sopp, Smem, Vector, Ds, Memory].into_iter().find(|it| format!("{it:?}") == name)
}

/// Replaces CDNA's rows with RDNA's.
pub(super) fn convert(table: &mut Table) {
    let mut by_name = HashMap::new();
    for ((family, _), spec) in table.rows.drain() {
        // A load into shared memory has the name of a plain load, and RDNA lacks it.
        if !matches!(spec.action, Action::Memory(it) if matches!(it.kind, Kind::IntoShared)) {
            by_name.insert((family, spec.name.clone(), spec.saturates), spec);
        }
    }
    for line in OPCODES.lines() {
        let mut words = line.split(' ');
        let Some(family) = words.next().and_then(family) else { continue };
        let Some(first) = words.next().and_then(|it| u32::from_str_radix(it, 16).ok()) else { continue };
        for (opcode, word) in (first..).zip(words) {
            let (mnemonic, name) = word.split_once('=').unwrap_or((word, word));
            for (opcode, saturates) in [(opcode, false), (opcode + SATURATING, true)] {
                if let Some(spec) = by_name.remove(&(family, name.to_owned(), saturates)) {
                    table.rows.insert((family, opcode), Spec { mnemonic: mnemonic.into(), ..spec });
                }
            }
        }
    }
    scalar::rows(table);
    vector::rows(table);
    memory::rdna_rows(table);
}
