//! Finds where a variable really is at each instruction.
//!
//! Compilers of PTX let a location last until the next one in the text, whichever way control flows. So only
//! the start of each is believed: there the variable takes the value of that register. From there the value
//! is followed along branches and through moves, and is available where all paths agree on a register.

use std::collections::BTreeSet;
use std::ops::Range;

use rewarp_simt::{Pc, Successors};

use crate::exec::Used;
use crate::program::PtxProgram;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Holder {
    Row(u32),
    /// One of the variable's locations that is not a plain register.
    Other(usize),
}

/// The compiler's claim that a variable is in `holder` during `code`. `None` stands for a location that is not
/// understood.
pub struct Claim {
    pub code: Range<Pc>,
    pub holder: Option<Holder>,
}

/// Everything that holds the variable's value, the compiler's choice first.
type Holders = [Option<Holder>; 6];

fn only(holder: Option<Holder>) -> Holders {
    let mut holders = Holders::default();
    holders[0] = holder;
    holders
}

/// Returns the ranges of instructions in which the variable is available, each with what holds it.
///
/// `sole` means that the compiler gave one location and no list. That claim covers all of `scope`, so its start does
/// not say where the variable gets its value.
pub fn track(
    module: &PtxProgram,
    scope: Range<Pc>,
    claims: &[Claim],
    sole: bool,
) -> Vec<(Range<Pc>, Holder)> {
    let mut claims: Vec<_> = claims.iter().filter(|claim| !claim.code.is_empty()).collect();
    claims.sort_by_key(|claim| claim.code.start);
    let (Some(first), Some(last)) = (claims.first(), claims.last()) else { return Vec::new() };
    let code = first.code.start.min(scope.start)..scope.end.max(last.code.start + 1);
    let claim_at = |pc: Pc| {
        claims[..claims.partition_point(|claim| claim.code.start <= pc)]
            .last()
            .filter(|claim| pc < claim.code.end)
    };
    let writes = |pc: Pc, holder| {
        module.notes[pc as usize].writes.iter().any(|it| Some(Holder::Row(it.row)) == holder)
    };

    // `None` until some path has given the variable a value.
    let mut states = vec![None::<Holders>; code.len()];
    let mut open = BTreeSet::new();
    let merge = |states: &mut Vec<Option<Holders>>, open: &mut BTreeSet<Pc>, pc: Pc, arriving: Holders| {
        let Some(state) = pc.checked_sub(code.start).and_then(|index| states.get_mut(index as usize)) else {
            return;
        };
        let merged = Some(state.map_or(arriving, |old| {
            old.map(|holder| if arriving.contains(&holder) { holder } else { None })
        }));
        if std::mem::replace(state, merged) != merged {
            open.insert(pc);
        }
    };
    let function = &module.code.function_at(code.start).code;
    let starts = |pc: Pc| claim_at(pc).filter(|claim| !sole && claim.code.start == pc);
    for pc in code.clone() {
        let given = claim_at(pc)
            .filter(|claim| starts(pc).is_some() || pc > function.start && writes(pc - 1, claim.holder));
        given.into_iter().for_each(|claim| merge(&mut states, &mut open, pc, only(claim.holder)));
    }
    if sole && open.is_empty() {
        return first.holder.map(|holder| (scope, holder)).into_iter().collect();
    }
    while let Some(pc) = open.pop_first() {
        let note = &module.notes[pc as usize];
        let mut holders = states[(pc - code.start) as usize].unwrap_or_default();
        let copied = note.copies
            && matches!(note.reads[..], [Used::Register(from)] if holders.contains(&Some(Holder::Row(from.row))));
        holders = holders.map(|holder| if writes(pc, holder) { None } else { holder });
        if copied && let Some(free) = holders.iter_mut().find(|holder| holder.is_none()) {
            *free = note.writes.first().map(|it| Holder::Row(it.row));
        }
        let next = [pc + 1];
        let successors = match &module.code.sites[pc as usize].successors {
            Successors::Listed(targets) => &targets[..],
            _ => &next,
        };
        for &to in successors.iter().filter(|&&to| starts(to).is_none()) {
            let renewed = claim_at(to).filter(|claim| to == pc + 1 && writes(pc, claim.holder));
            merge(&mut states, &mut open, to, renewed.map_or(holders, |claim| only(claim.holder)));
        }
    }

    let mut found: Vec<(Range<Pc>, Holder)> = Vec::new();
    for (pc, state) in code.clone().zip(states) {
        if claim_at(pc).is_none() {
            continue;
        }
        let Some(holder) = state.unwrap_or_default().into_iter().flatten().next() else { continue };
        match found.last_mut() {
            Some((code, last)) if code.end == pc && *last == holder => code.end += 1,
            _ => found.push((pc..pc + 1, holder)),
        }
    }
    found
}
