//! Gives each shared variable one offset, such that no two overlap in any kernel that reaches both.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use rewarp_simt::SharedVariable;

use super::link::Owner;
use super::{Linked, Symbol};
use crate::syntax::{Declaration, Linkage, Operand, Statement};
use crate::types::Space;

/// Larger layouts are cut to this, which no launch accepts.
const TOO_LARGE: u64 = 1 << 30;

/// The size of OpenCL's largest type.
const POINTEE_ALIGNMENT: u32 = 128;

/// The bytes that come before the first variable, as on hardware. Cooperative groups use some of them.
pub const RESERVED_SHARED_BYTES: u32 = 1024;

/// A kernel's shared memory.
#[derive(Clone, Debug)]
pub struct SharedUse {
    /// The size of its static variables, were they packed.
    pub used: u32,
    /// Where its static variables end.
    pub end: u32,
    /// Where its dynamic shared memory begins.
    pub dynamic: u32,
    pub variables: Vec<SharedVariable>,
    /// Where the arguments lie that point into dynamic shared memory. A launch gives them as offsets into it.
    pub pointers: Vec<usize>,
}

impl Default for SharedUse {
    fn default() -> Self {
        let variables = vec![SharedVariable { name: String::new(), start: 64, size: Some(512) }];
        SharedUse {
            variables,
            pointers: Vec::new(),
            used: 0,
            end: RESERVED_SHARED_BYTES,
            dynamic: RESERVED_SHARED_BYTES,
        }
    }
}

pub fn lay_out<'a>(linked: &mut Linked<'a>, variables: &[(Owner, &'a Declaration<'a>)]) {
    // Until the layout is known, a variable's address is its index.
    for (index, &(owner, it)) in variables.iter().enumerate() {
        linked.define(owner, it, Symbol::Static { space: Space::Shared, address: index as u64 });
    }
    let users = if variables.is_empty() { Vec::new() } else { kernels_reaching(linked, variables.len()) };
    let is_dynamic =
        |index: &usize| variables[*index].1.linkage == Linkage::External && variables[*index].1.size == 0;
    let (dynamic, mut fixed): (Vec<_>, Vec<_>) = (0..variables.len()).partition(is_dynamic);
    fixed.sort_by_key(|&index| Reverse(users[index].len()));
    let floor = |linked: &Linked<'_>, index: usize| {
        users[index].iter().map(|&it| u64::from(linked.definitions[it].shared.end)).max()
    };
    for index in fixed {
        let (owner, it) = variables[index];
        let address = floor(linked, index).unwrap_or(0).next_multiple_of(it.align);
        linked.define(owner, it, Symbol::Static { space: Space::Shared, address });
        for &kernel in &users[index] {
            let shared = &mut linked.definitions[kernel].shared;
            shared.end = (address + it.size).min(TOO_LARGE) as u32;
            shared.used = (u64::from(shared.used).next_multiple_of(it.align) + it.size).min(TOO_LARGE) as u32;
            shared.dynamic = shared.end;
            shared.variables.push(described(it, address));
        }
    }
    let alignment = dynamic.iter().map(|&index| variables[index].1.align).fold(16, u64::max);
    let address = dynamic
        .iter()
        .filter_map(|&index| floor(linked, index))
        .max()
        .unwrap_or(0)
        .next_multiple_of(alignment);
    for index in dynamic {
        let (owner, it) = variables[index];
        linked.define(owner, it, Symbol::Static { space: Space::Shared, address });
        for &kernel in &users[index] {
            let shared = &mut linked.definitions[kernel].shared;
            shared.dynamic = address as u32;
            shared.variables.push(described(it, address));
        }
    }
    for kernel in linked.definitions.iter_mut().filter(|it| it.syntax.is_kernel) {
        let parameters = kernel.syntax.parameters.iter().zip(&kernel.layout.arguments);
        let shared = &mut kernel.shared;
        shared.pointers.extend(parameters.filter(|it| it.0.points_to_shared).map(|it| it.1.start));
        if !shared.pointers.is_empty() {
            shared.dynamic = shared.dynamic.next_multiple_of(POINTEE_ALIGNMENT);
            shared.variables.push(SharedVariable { name: String::new(), start: shared.dynamic, size: None });
        }
    }
}

fn described(it: &Declaration<'_>, address: u64) -> SharedVariable {
    let name = crate::debug::base_name(it.name).unwrap_or_else(|| it.name.into());
    SharedVariable { name, start: address as u32, size: Some(it.size as u32).filter(|&size| size != 0) }
}

/// Whether it is a call through a pointer, which names a prototype too.
pub(super) fn is_indirect(statement: &Statement<'_>) -> bool {
    match statement {
        Statement::Instruction(it) if it.opcode.starts_with("call") => {
            it.operands.iter().filter(|operand| matches!(operand, Operand::Name(..))).count() > 1
        }
        _ => false,
    }
}

/// For each variable, the kernels that can reach it. An indirect call can reach any function.
fn kernels_reaching(linked: &Linked<'_>, variables: usize) -> Vec<BTreeSet<usize>> {
    let definitions = &linked.definitions;
    let anywhere = definitions.len();
    let mut calls = vec![BTreeSet::new(); anywhere + 1];
    let mut uses = vec![BTreeSet::new(); anywhere + 1];
    calls[anywhere].extend((0..anywhere).filter(|&function| !definitions[function].syntax.is_kernel));
    for (function, definition) in definitions.iter().enumerate() {
        for (scope, name) in definition.mentions().filter(|(_, name)| !name.starts_with('%')) {
            match linked.find(definition, scope, name) {
                Some(Symbol::Function(callee)) => calls[function].extend([callee]),
                Some(Symbol::Static { space: Space::Shared, address, .. }) => {
                    uses[function].extend([address as usize])
                }
                _ => {}
            }
        }
        if definition.body().iter().any(is_indirect) {
            calls[function].insert(anywhere);
        }
    }
    let mut users = vec![BTreeSet::new(); variables];
    for kernel in (0..anywhere).filter(|&function| definitions[function].syntax.is_kernel) {
        let mut seen = BTreeSet::from([kernel]);
        let mut open = vec![kernel];
        while let Some(function) = open.pop() {
            open.extend(calls[function].iter().filter(|&&callee| seen.insert(callee)));
            uses[function].iter().for_each(|&variable| users[variable].extend([kernel]));
        }
    }
    users
}
