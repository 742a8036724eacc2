//! Joins units: picks one definition for each name, and gives variables and functions their addresses.
//!
//! A *unit* is the PTX of one source file. A module has several if the program was built with separate compilation.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

use rewarp_api::disguise::instruction_address;
use rewarp_api::isa::{FUNCTIONS_VARIABLE, IsaError, Variable};
use rewarp_schema::{CodeAddr, DeviceAddr};
use rewarp_simt::{Function as Frame, Pc};

use super::shared::{self, SharedUse};
use super::{Layout, Placer, Symbol, malformed};
use crate::syntax::{Declaration, Function, Initial, Instruction, Linkage, Statement, Unit};
use crate::types::Space;

const WORKSPACE_BYTES: u64 = 256;
const MAX_LOCAL_ALIGNMENT: u64 = 4096;

/// A function with a body.
pub struct Definition<'a> {
    pub unit: usize,
    pub syntax: &'a Function<'a>,
    pub layout: Layout<'a>,
    pub code: Range<Pc>,
    pub shared: SharedUse,
}

impl<'a> Definition<'a> {
    pub fn body(&self) -> &'a [Statement<'a>] {
        self.syntax.body.as_deref().unwrap_or_default()
    }

    pub fn instructions(&self) -> impl Iterator<Item = &'a Instruction<'a>> + use<'a> {
        self.body().iter().filter_map(|statement| match statement {
            Statement::Instruction(instruction) => Some(instruction),
            _ => None,
        })
    }

    /// Every name among the operands, with the scope in which it stands.
    pub fn mentions(&self) -> impl Iterator<Item = (usize, &'a str)> {
        let instructions = self.instructions().zip(&self.layout.instruction_scopes);
        instructions.flat_map(|(instruction, &scope)| instruction.names().map(move |name| (scope, name)))
    }
}

/// Who can see a variable's name.
#[derive(Clone, Copy)]
pub enum Owner {
    Unit(usize),
    Scope { function: usize, scope: usize },
}

pub struct Linked<'a> {
    pub base: CodeAddr,
    pub definitions: Vec<Definition<'a>>,
    /// Where each definition begins.
    pub entries: Arc<[Pc]>,
    /// Under a unit's number for its internal names, and under `None` for those that all units share.
    names: HashMap<(Option<usize>, &'a str), Symbol>,
    initialised: Vec<(usize, &'a Declaration<'a>, DeviceAddr)>,
    /// The address of the memory that `malloc` hands out, or 0.
    pub heap: u64,
    /// The address of the memory through which a cooperative launch synchronises, or 0.
    pub workspace: u64,
    /// Where [`FUNCTIONS_VARIABLE`] lies, if anywhere.
    pub gpu_functions: Option<DeviceAddr>,
    /// What an address of shared memory counts from. OpenCL's `local` pointers are generic, so debuggers can follow them.
    pub shared_base: u64,
    /// Each unit's version of PTX.
    pub versions: Vec<f64>,
    /// Every frame is a multiple of this.
    alignment: u64,
}

/// The unit that alone can see a name, if only one can.
fn scope_of(unit: usize, linkage: Linkage) -> Option<usize> {
    if linkage == Linkage::Internal { Some(unit) } else { None }
}

impl<'a> Linked<'a> {
    pub fn new(units: &'a [Unit<'a>], base: CodeAddr, place: &mut Placer<'_>) -> Result<Self, IsaError> {
        let shared_base =
            if units.iter().any(|unit| unit.is_opencl) { rewarp_simt::window::SHARED } else { 0 };
        let mut linked = Linked {
            base,
            definitions: Vec::new(),
            entries: Arc::default(),
            names: HashMap::new(),
            initialised: Vec::new(),
            heap: 0,
            workspace: 0,
            gpu_functions: None,
            shared_base,
            versions: units.iter().map(|unit| unit.version).collect(),
            alignment: 0,
        };
        linked.define_functions(units);
        linked.entries = linked.definitions.iter().map(|it| it.code.start).collect();
        let mut in_shared = Vec::new();
        for (owner, it) in linked.variables(units) {
            if it.space == Space::Shared {
                in_shared.push((owner, it));
                continue;
            }
            let size = it.size.max(1);
            let constant = it.space == Space::Constant;
            let address =
                place(&Variable { name: it.name.into(), size, align: it.align, constant, inside: None })?;
            linked.define(owner, it, Symbol::Static { space: it.space, address: address.0 });
            let unit = match owner {
                Owner::Unit(unit) => unit,
                Owner::Scope { function, .. } => linked.definitions[function].unit,
            };
            if !it.initial.is_empty() {
                linked.initialised.push((unit, it, address));
            }
        }
        shared::lay_out(&mut linked, &in_shared);
        let mut hidden = |name: &str, size, user: &str| {
            let used = linked.definitions.iter().any(|it| it.mentions().any(|(_, name)| name == user));
            let variable = Variable { name: name.into(), size, align: 256, constant: false, inside: None };
            if used { place(&variable).map(|address| address.0) } else { Ok(0) }
        };
        let heap = hidden(rewarp_api::isa::HEAP_VARIABLE, rewarp_simt::library::Heap::BYTES, "malloc")?;
        linked.workspace = hidden("<cooperative workspace>", WORKSPACE_BYTES, "%envreg1")?;
        linked.heap = heap;
        if linked.definitions.iter().any(|it| it.body().iter().any(shared::is_indirect)) {
            let size = (size_of::<u64>() * (1 + 2 * linked.definitions.len())) as u64;
            let variable =
                Variable { name: FUNCTIONS_VARIABLE.into(), size, align: 8, constant: false, inside: None };
            // A trace of format 1 has none.
            linked.gpu_functions = place(&variable).ok();
        }
        Ok(linked)
    }

    /// Links a module once more, whose variables were `placed` in this order.
    pub fn again(units: &'a [Unit<'a>], base: CodeAddr, placed: &[DeviceAddr]) -> Result<Self, IsaError> {
        let mut placed = placed.iter();
        Linked::new(units, base, &mut |_| placed.next().copied().ok_or_else(|| malformed("it has changed")))
    }

    fn define_functions(&mut self, units: &'a [Unit<'a>]) {
        let all = units
            .iter()
            .enumerate()
            .flat_map(|(unit, it)| it.functions.iter().map(move |function| (unit, function)));
        let mut all: Vec<_> = all.filter(|(_, function)| function.body.is_some()).collect();
        let strong: HashSet<_> =
            all.iter().filter(|(_, it)| it.linkage == Linkage::Visible).map(|(_, it)| it.name).collect();
        all.retain(|(_, it)| it.linkage != Linkage::Weak || !strong.contains(it.name));
        let declared =
            all.iter().flat_map(|(_, it)| it.body.iter().flatten()).filter_map(|statement| match statement {
                Statement::Declare(it) if it.space == Space::Local => Some(it.align.min(MAX_LOCAL_ALIGNMENT)),
                _ => None,
            });
        self.alignment = declared.fold(Frame::LOCAL_ALIGNMENT.into(), u64::max);
        for (unit, syntax) in all {
            let key = (scope_of(unit, syntax.linkage), syntax.name);
            if self.names.contains_key(&key) {
                continue;
            }
            self.names.insert(key, Symbol::Function(self.definitions.len()));
            let entry = self.definitions.last().map_or(0, |last| last.code.end);
            let layout = Layout::new(syntax, entry, self.alignment);
            self.definitions.push(Definition {
                unit,
                syntax,
                code: entry..entry + syntax.length,
                layout,
                shared: SharedUse::default(),
            });
        }
        for (unit, it) in units.iter().enumerate() {
            for &(alias, name) in &it.aliases {
                self.names.extend(self.find_in_unit(unit, name).map(|symbol| ((None, alias), symbol)));
            }
        }
    }

    /// One declaration for each variable.
    fn variables(&self, units: &'a [Unit<'a>]) -> Vec<(Owner, &'a Declaration<'a>)> {
        let outer = units
            .iter()
            .enumerate()
            .flat_map(|(unit, it)| it.variables.iter().map(move |it| (Owner::Unit(unit), it)));
        let mut all: Vec<_> =
            outer.filter(|(_, it)| it.linkage != Linkage::External || it.space == Space::Shared).collect();
        // Of several weak or common definitions, the largest holds what any of the units puts there.
        let weak_size = |it: &Declaration<'_>| if it.linkage == Linkage::Weak { it.size } else { 0 };
        let mut largest = HashMap::new();
        for (_, it) in &all {
            let size = largest.entry(it.name).or_insert(0);
            *size = weak_size(it).max(*size);
        }
        all.retain(|(_, it)| it.linkage != Linkage::Weak || it.size == largest[it.name]);
        all.sort_by_key(|(_, it)| (it.linkage == Linkage::External, it.linkage == Linkage::Weak));
        let mut seen = HashSet::new();
        all.retain(|(_, it)| it.linkage == Linkage::Internal || seen.insert(it.name));
        for (function, definition) in self.definitions.iter().enumerate() {
            all.extend(
                definition.layout.statics.iter().map(|&(scope, it)| (Owner::Scope { function, scope }, it)),
            );
        }
        all
    }

    pub(super) fn define(&mut self, owner: Owner, it: &'a Declaration<'a>, symbol: Symbol) {
        match owner {
            Owner::Unit(unit) => {
                self.names.insert((scope_of(unit, it.linkage), it.name), symbol);
            }
            Owner::Scope { function, scope } => {
                self.definitions[function].layout.define(scope, it.name, symbol)
            }
        }
    }

    pub fn find_in_unit(&self, unit: usize, name: &'a str) -> Option<Symbol> {
        self.names.get(&(Some(unit), name)).or_else(|| self.names.get(&(None, name))).cloned()
    }

    pub fn find(&self, function: &Definition<'a>, scope: usize, name: &'a str) -> Option<Symbol> {
        function.layout.find(scope, name).or_else(|| self.find_in_unit(function.unit, name))
    }

    /// Whether a function neither calls nor names another.
    pub fn stands_alone(&self, function: &Definition<'a>) -> bool {
        let is_function =
            |(scope, name)| matches!(self.find(function, scope, name), Some(Symbol::Function(_)));
        !function.mentions().any(is_function) && !function.body().iter().any(shared::is_indirect)
    }

    /// Completes a definition that was linked as an `outline`, from the function's whole `syntax`. Its instructions are
    /// counted from 0.
    pub fn fill_in(&self, outline: &Definition<'a>, syntax: &'a Function<'a>) -> Definition<'a> {
        let mut layout = Layout::new(syntax, 0, self.alignment);
        for &(scope, variable) in &outline.layout.statics {
            if let Some(symbol) = outline.layout.find(scope, variable.name) {
                layout.define(scope, variable.name, symbol);
            }
        }
        Definition {
            unit: outline.unit,
            syntax,
            layout,
            code: 0..syntax.length,
            shared: outline.shared.clone(),
        }
    }

    pub fn entry(&self, function: usize) -> u64 {
        instruction_address(self.base, self.definitions[function].code.start).0
    }

    pub fn initial_data(&self) -> Result<Vec<(DeviceAddr, Vec<u8>)>, IsaError> {
        let contents = |&(unit, it, address): &(usize, &'a Declaration<'a>, DeviceAddr)| {
            let mut bytes = Vec::new();
            for element in &it.initial {
                let value = match *element {
                    Initial::Number(number) => number.bits(it.ty),
                    Initial::Address { name, offset, byte } => {
                        let target = match self.find_in_unit(unit, name) {
                            Some(Symbol::Static { address, .. }) => address,
                            Some(Symbol::Function(function)) => self.entry(function),
                            // Tables of virtual functions name some that are never defined or called.
                            _ if name.starts_with("__cxa_") || name.starts_with("_Z") => 0,
                            _ => {
                                return Err(malformed(format!(
                                    "`{}` points to `{name}`, which is not defined",
                                    it.name
                                )));
                            }
                        };
                        target.wrapping_add_signed(offset) >> (8 * byte.unwrap_or(0))
                    }
                };
                bytes.extend_from_slice(&u128::from(value).to_le_bytes()[..it.ty.bytes() as usize]);
            }
            Ok((address, bytes))
        };
        self.initialised.iter().map(contents).collect()
    }
}
