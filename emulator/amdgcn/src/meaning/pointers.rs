//! Tells the checks what each instruction does to pointers.
//!
//! In machine code a pointer is two plain registers. To know which buffer an address is meant for, the checks follow
//! it through the copies and the sums that are listed here.

use std::ops::Range;

use object::{Object, ObjectSymbol, SymbolKind};
use rewarp_simt::{Input, Meaning, Pc, Pointers, Role, Sum};

use crate::debug::Lines;
use crate::decode::{Encoding, Operand};
use crate::exec::Placed;
use crate::load::metadata;
use crate::module::Amdgpu;
use crate::table::scalar::Control;
use crate::table::{Action, Lane, Type};

/// The copies, sums and differences: the beginnings of their names, the indices of the sources that are added, and the
/// index of the source that is subtracted.
const SUMS: [(&[&str], &[usize], Option<usize>); 6] = [
    (&["v_mov_b32", "v_mov_b64", "s_mov_b", "v_accvgpr", "v_writelane"], &[0], None),
    (
        &["v_addc_co", "v_add_u32", "s_addc_u32", "s_add_i32", "s_add_u32", "v_or_b32", "s_or_b"],
        &[0, 1],
        None,
    ),
    (&["v_add3_u32"], &[0, 1, 2], None),
    (&["v_mad_u64_u32", "v_mad_i64_i32"], &[2], None),
    (&["v_subb_co", "v_sub_u32", "s_subb_u32", "s_sub_i32"], &[0], Some(1)),
    (&["v_subbrev_co", "v_subrev_u32"], &[1], Some(0)),
];
/// How many instructions back the computation of an address is looked for.
const REACH: usize = 256;

/// Where the module's variables lie, in order, with their symbols.
pub fn variables(module: &Amdgpu) -> Vec<(Range<u64>, String)> {
    let Ok(file) = metadata::open(&module.file) else { return Vec::new() };
    let symbols = file.symbols().filter(|it| it.kind() == SymbolKind::Data && it.size() > 0);
    let placed = symbols.filter_map(|it| {
        let start = module.data.address(it.address())?;
        Some((start..start.checked_add(it.size())?, it.name().unwrap_or_default().to_owned()))
    });
    let mut all: Vec<_> = placed.collect();
    all.sort_by_key(|(bytes, _)| (bytes.start, std::cmp::Reverse(bytes.end)));
    all.dedup_by_key(|(bytes, _)| bytes.start);
    all
}

impl Placed<'_> {
    /// The row of word number `index` of a register operand.
    fn word(&self, operand: Operand, index: u32) -> Option<u32> {
        self.rows(operand).filter(|&(_, words)| index < words).map(|(row, _)| row + index)
    }

    fn sums(&self, meaning: &Meaning) -> Vec<Sum> {
        let it = &self.it;
        let sources = self.it.sources;
        let Some((to, words)) = self.rows(it.results[0]) else { return Vec::new() };
        let (added, taken): (&[usize], _) = match it.encoding {
            Encoding::Sdwa(_) | Encoding::Dpp(_) => return Vec::new(),
            _ if self.is(&["v_pk_mov"]) => {
                let half = |index: u32| {
                    let from =
                        self.word(sources[index as usize], u32::from(it.modifiers.op_sel) >> index & 1);
                    Sum { to: to + index, terms: Vec::from_iter(from), less: None }
                };
                return vec![half(0), half(1)];
            }
            // A shift by 32 takes a pointer apart, or puts it together.
            _ if self.is(&["v_lshrrev_b64", "s_lshr_b64", "v_lshlrev_b64", "s_lshl_b64"]) => {
                let value = sources[usize::from(self.is(&["v_"]))];
                let up = u32::from(self.is(&["v_lshl", "s_lshl"]));
                return vec![Sum {
                    to: to + up,
                    terms: Vec::from_iter(self.word(value, 1 - up)),
                    less: None,
                }];
            }
            _ if self.is(&["v_lshl_add_u64"]) && meaning.inputs[1] == Input::Constant(0) => (&[0, 2], None),
            _ if self.is(&["v_lshl_add_u64"]) => (&[2], None),
            _ if let Some(&(_, added, taken)) = SUMS.iter().find(|(names, ..)| self.is(names)) => {
                (added, taken)
            }
            _ => return Vec::new(),
        };
        let sum = |word: u32| Sum {
            to: to + word,
            terms: added.iter().filter_map(|&index| self.word(sources[index], word)).collect(),
            less: taken.and_then(|index| self.word(sources[index], word)),
        };
        // Only a copy can leave a high word in the low half of a pair.
        (u32::from(words == 2 && meaning.role != Role::Move)..words).map(sum).collect()
    }

    /// What the instruction does to pointers. The halves of 64-bit sums are matched only in unoptimised code. There
    /// both have their terms in the same order, and a variable's address is one of the terms.
    pub(super) fn pointers(&self, meaning: &Meaning, is_optimised: bool) -> Pointers {
        let [a, b, c, base] = self.it.sources;
        let mut pointers = Pointers { sums: self.sums(meaning), ..Pointers::default() };
        match (&self.it.spec.action, self.it.encoding) {
            (Action::ScalarLoad(_), _) => pointers.address = self.word(a, 1),
            (Action::Memory(_), Encoding::Global | Encoding::Flat) => {
                pointers.address = self.word(base, 1).or(self.word(a, 1))
            }
            (
                Action::Control(Control::IndexOn | Control::Relative { .. })
                | Action::Lane(Lane::Relative { writes: true, .. }),
                _,
            ) => pointers.scrambles = true,
            // This is the second of the two sums after an `s_getpc`, which completes an address in the module.
            _ if self.pc >= 2 && self.module.distances.contains_key(&(self.pc - 2)) => {
                pointers.locates = self.word(self.it.results[0], 0).and_then(|row| row.checked_sub(1));
                pointers.may_be_displaced = is_optimised;
            }
            _ if is_optimised => {}
            _ if self.is(&["v_add_co_u32", "s_add_u32"]) => {
                pointers.low_words = vec![self.input(a, Type::B32), self.input(b, Type::B32)]
            }

            _ if self.is(&["v_addc_co_u32", "s_addc_u32"]) => {
                pointers.high_words = [self.word(a, 0), self.word(b, 0)]
            }
            _ if self.is(&["v_lshl_add_u64"]) => {
                pointers.low_words = vec![self.input(a, Type::B32), self.input(c, Type::B32)];
                pointers.high_words = [self.word(a, 1), self.word(c, 1)];
            }
            _ => {}
        }
        if crate::exec::host::allocates(self.module, self.pc) {
            pointers.allocates = Some(self.layout.vector_row() as u32);
        }
        pointers
    }
}

/// Whether all lanes of an access to shared memory mean the same variable. They do if the instruction stands for a
/// single access in the source, and no select leads to its address.
pub fn has_one_variable(module: &Amdgpu, all: &[Meaning], pc: Pc) -> bool {
    // An instruction that stands for those of two branches has no column.
    if Lines::of(module).rows[pc as usize].column == 0 {
        return false;
    }
    let function = module.code.function_at(pc);
    let mut wanted = Vec::from_iter(all[pc as usize].address);
    for meaning in all[function.code.start as usize..pc as usize].iter().rev().take(REACH) {
        let before = wanted.len();
        wanted.retain(|row| {
            !meaning.results.iter().any(|&(first, count)| (first..first + count).contains(row))
        });
        if wanted.len() == before || meaning.role == Role::Load {
            continue;
        }
        if meaning.role == Role::Select {
            return false;
        }
        wanted.extend(meaning.inputs.iter().filter_map(|input| match *input {
            Input::Register(row, _) => Some(row),
            _ => None,
        }));
    }
    true
}
