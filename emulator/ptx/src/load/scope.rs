//! The names that a function declares, and where each lies in its frame.
//!
//! Each register gets one or more *rows*, of a word for every lane, and each local variable some bytes of local
//! memory.

use std::ops::Range;

use rewarp_simt::{Function as Frame, Pc, window};
use rustc_hash::FxHashMap;

use crate::syntax::{Declaration, Function, Statement};
use crate::types::{Space, Type};

/// The row of the carry flag. The next row counts the bytes that `alloca` has used, and the two after it take what is
/// written to `_`.
pub const CARRY_ROW: u32 = Frame::FREE_ROW;
const SINK_ROW: u32 = CARRY_ROW + 2;
const FIRST_ROW: u64 = SINK_ROW as u64 + 2;
const ARENA_BYTES: u32 = 16 << 10;
/// Larger frames are cut to this, which no launch or call accepts.
const TOO_LARGE: u64 = 1 << 24;
/// Names are not sought in scopes further out than this.
const MAX_SCOPE_DEPTH: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Register {
    pub row: u32,
    pub ty: Type,
}

impl Register {
    pub const SINK: Register = Register { row: SINK_ROW, ty: Type::B64 };
    pub const ARENA_USED: Register = Register { row: CARRY_ROW + 1, ty: Type::B32 };
    pub const CARRY: Register = Register { row: CARRY_ROW, ty: Type::Pred };

    pub fn rows(self) -> u32 {
        self.ty.bits().div_ceil(32)
    }

    pub fn nth(self, index: u32) -> Register {
        Register { row: self.row.saturating_add(index.saturating_mul(self.rows())), ..self }
    }
}

#[derive(Clone, Debug)]
pub enum Symbol {
    /// The first of so many registers.
    Register(Register, u32),
    /// In shared memory `address` counts from the block's start. Elsewhere it is generic.
    Static {
        space: Space,
        address: u64,
    },
    /// In the frame's local memory.
    Frame {
        offset: u32,
        size: u32,
    },
    Function(usize),
    Label(Pc),
    Targets(Vec<Pc>),
}

/// Where an argument or a result lies, in rows from the start of a frame.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Place {
    Registers(Range<u32>),
    Locals(Range<u32>),
    Constant(u64),
}

impl Symbol {
    pub fn place(&self) -> Option<Place> {
        match *self {
            Symbol::Register(first, count) => Some(Place::Registers(first.row..first.nth(count).row)),
            Symbol::Frame { offset, size } => Some(Place::Locals(offset / 4..(offset + size).div_ceil(4))),
            _ => None,
        }
    }
}

#[derive(Default)]
struct Scope<'a> {
    parent: Option<usize>,
    declared: Vec<&'a Declaration<'a>>,
    names: FxHashMap<&'a str, Symbol>,
    /// `name<count>`
    families: FxHashMap<&'a str, (Register, u32)>,
    /// Where the scopes inside this one begin, in register rows and local bytes.
    end: (u64, u64),
}

#[derive(Default)]
pub struct Layout<'a> {
    scopes: Vec<Scope<'a>>,
    pub instruction_scopes: Vec<usize>,
    pub register_rows: u32,
    pub local_bytes: u32,
    /// The local memory that `alloca` hands out.
    pub arena: Range<u32>,
    /// A kernel's parameters.
    pub arguments: Vec<Range<usize>>,
    pub parameters: Vec<Place>,
    pub results: Vec<Place>,
    /// The variables that the function declares outside its frame, each with its scope.
    pub statics: Vec<(usize, &'a Declaration<'a>)>,
}

impl<'a> Layout<'a> {
    /// Frames are multiples of `alignment`, so that each begins aligned for any variable.
    pub fn new(function: &'a Function<'a>, entry: Pc, alignment: u64) -> Self {
        let mut layout = Layout { scopes: vec![Scope::default()], ..Layout::default() };
        if function.is_kernel {
            layout.lay_out_arguments(function);
        } else {
            layout.scopes[0].declared.extend(function.results.iter().chain(&function.parameters));
        }
        layout.collect(function.body.as_deref().unwrap_or_default(), entry);
        (0..layout.scopes.len()).for_each(|scope| layout.allocate(scope));
        let allocates = |statement: &Statement<'_>| matches!(statement, Statement::Instruction(it) if it.opcode.starts_with("alloca"));
        if function.body.iter().flatten().any(allocates) {
            layout.arena = layout.local_bytes..layout.local_bytes + ARENA_BYTES;
            layout.local_bytes = layout.arena.end;
        }
        layout.local_bytes = u64::from(layout.local_bytes).next_multiple_of(alignment) as u32;
        let places =
            |all: &[Declaration<'_>]| all.iter().filter_map(|it| layout.find(0, it.name)?.place()).collect();
        let parameters = places(&function.parameters);
        layout.results = places(&function.results);
        layout.parameters = parameters;
        layout
    }

    fn lay_out_arguments(&mut self, function: &'a Function<'a>) {
        let mut end = 0_u64;
        for Declaration { name, size, align, .. } in &function.parameters {
            let start = end.next_multiple_of(*align);
            end = (start + size).min(TOO_LARGE).max(start);
            self.arguments.push(start as usize..end as usize);
            self.define(
                0,
                name,
                Symbol::Static { space: Space::Parameter, address: window::ARGUMENTS + start },
            );
        }
    }

    fn collect(&mut self, body: &'a [Statement<'a>], entry: Pc) {
        let mut scope = 0;
        let mut tables = Vec::new();
        for statement in body {
            match statement {
                Statement::Open => {
                    self.scopes.push(Scope { parent: Some(scope), ..Scope::default() });
                    scope = self.scopes.len() - 1;
                }
                Statement::Close => scope = self.scopes[scope].parent.unwrap_or(0),
                Statement::Declare(it)
                    if matches!(it.space, Space::Register | Space::Local | Space::Parameter) =>
                {
                    self.scopes[scope].declared.push(it);
                }
                Statement::Declare(it) => self.statics.push((scope, it)),
                Statement::Label(name) => {
                    self.define(scope, name, Symbol::Label(entry + self.instruction_scopes.len() as Pc));
                }
                Statement::BranchTargets(name, labels) => tables.push((scope, name, labels)),
                Statement::Location(_) => {}
                Statement::Instruction(_) => self.instruction_scopes.push(scope),
            }
        }
        for (scope, name, labels) in tables {
            if let Some(targets) = labels.iter().map(|label| self.label(scope, label)).collect() {
                self.define(scope, name, Symbol::Targets(targets));
            }
        }
    }

    /// Gives a scope's declarations their rows and bytes, after those of its parent. Sibling scopes share their room.
    fn allocate(&mut self, index: usize) {
        let (mut rows, mut bytes) =
            self.scopes[index].parent.map_or((FIRST_ROW, 0), |parent| self.scopes[parent].end);
        let scope = &mut self.scopes[index];
        for it in std::mem::take(&mut scope.declared) {
            if it.space == Space::Register {
                let register = Register { row: rows as u32, ty: it.ty };
                rows += u64::from(register.rows()) * u64::from(it.vector) * u64::from(it.family.unwrap_or(1));
                match it.family {
                    Some(count) if it.vector == 1 => scope.families.extend([(it.name, (register, count))]),
                    _ => drop(scope.names.insert(it.name, Symbol::Register(register, it.vector))),
                }
            } else {
                let offset = bytes.next_multiple_of(it.align.max(4)).min(TOO_LARGE);
                bytes = offset + it.size;
                scope.names.insert(
                    it.name,
                    Symbol::Frame { offset: offset as u32, size: it.size.min(TOO_LARGE) as u32 },
                );
            }
            rows = rows.min(TOO_LARGE);
            bytes = bytes.min(TOO_LARGE);
        }
        scope.end = (rows, bytes);
        self.register_rows = self.register_rows.max(rows as u32);
        self.local_bytes = self.local_bytes.max(bytes as u32);
    }

    pub fn define(&mut self, scope: usize, name: &'a str, symbol: Symbol) {
        self.scopes[scope].names.insert(name, symbol);
    }

    pub fn find(&self, scope: usize, name: &str) -> Option<Symbol> {
        let chain = std::iter::successors(Some(&self.scopes[scope]), |it| Some(&self.scopes[it.parent?]));
        chain.take(MAX_SCOPE_DEPTH).find_map(|scope| {
            let member = || member(name, |family| scope.families.get(family).copied());
            scope.names.get(name).cloned().or_else(|| Some(Symbol::Register(member()?, 1)))
        })
    }

    pub fn label(&self, scope: usize, name: &str) -> Option<Pc> {
        if let Symbol::Label(pc) = self.find(scope, name)? { Some(pc) } else { None }
    }

    /// The names of all scopes, other than those of families of registers.
    pub fn symbols(&self) -> impl Iterator<Item = (&'a str, &Symbol)> {
        self.scopes.iter().flat_map(|scope| &scope.names).map(|(name, symbol)| (*name, symbol))
    }

    /// The registers of the outermost scope.
    pub fn named_registers(&self) -> Vec<NamedRegister> {
        let scope = &self.scopes[0];
        let mut all = Vec::new();
        for (&name, symbol) in &scope.names {
            if let Symbol::Register(first, 1) = *symbol {
                all.push(NamedRegister { name: name.into(), first, family: None });
            }
        }
        for (&name, &(first, count)) in &scope.families {
            all.push(NamedRegister { name: name.into(), first, family: Some(count) });
        }
        all.sort_by_key(|it| (it.first.row, it.name.clone()));
        all
    }
}

/// A register, or a family such as `%r<8>` with its size.
pub struct NamedRegister {
    pub name: String,
    pub first: Register,
    pub family: Option<u32>,
}

/// The register that `name` means as a member of some family.
pub fn member(name: &str, family: impl Fn(&str) -> Option<(Register, u32)>) -> Option<Register> {
    let stem = name.trim_end_matches(|c: char| c.is_ascii_digit()).len();
    (stem..name.len().min(stem + 10)).find_map(|cut| {
        let (first, count) = family(&name[..cut])?;
        let index = name[cut..].parse().ok()?;
        if index < count { Some(first.nth(index)) } else { None }
    })
}
