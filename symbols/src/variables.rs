//! Finds a variable's type and place in DWARF, where both are simple.
//!
//! The server uses this to evaluate a breakpoint's condition, and to name a kernel's parameters. Anything harder is
//! left to the debugger.

use gimli::{AttributeValue, EntriesTreeNode, Operation, Reader as _, UnitOffset, UnitRef};

use super::{Member, Reader, Scalar, Symbols, Type};

type Entry<'a> = gimli::DebuggingInformationEntry<'a, 'a, Reader>;

/// Types and scopes are followed only this deep, since either may be circular in a damaged file.
pub(crate) const MOST_DEPTH: u32 = 32;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Place {
    /// By its DWARF number.
    Register(u16),
    Memory(Address),
    /// It has this value, and no place.
    Constant(u64),
}

/// How to work out an address.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Address {
    Constant(u64),
    Register(u16),
    Load(Box<Address>),
    Sum(Box<[Address; 2]>),
    And(Box<[Address; 2]>),
}

#[derive(Clone, Debug)]
pub struct Variable {
    pub name: String,
    pub kind: Type,
    pub place: Option<Place>,
}

impl Variable {
    /// Looks up `name` among the members of the object that this `this` pointer points to. A lambda's captures are
    /// members, and the enclosing `this` may be one of them.
    fn member(self, name: &str) -> Option<Self> {
        let unknown = Variable { name: name.into(), kind: Type::Other, place: None };
        let Type::Pointer(class) = self.kind else { return Some(unknown) };
        let Type::Struct { mut members, .. } = *class else { return Some(unknown) };
        let find = |name: &str| members.iter().position(|member| member.name == name);
        let Member { name: found, offset, kind } =
            members.swap_remove(find(name).or(find("this")).or(find("__this"))?);
        let start = match self.place {
            Some(Place::Register(number)) => Some(Address::Register(number)),
            Some(Place::Memory(at)) => Some(Address::Load(at.into())),
            _ => None,
        };
        let place = start
            .zip(offset)
            .map(|(start, offset)| Place::Memory(Address::Sum(Box::new([start, Address::Constant(offset)]))));
        let member = Variable { name: found, kind, place };
        if member.name == name { Some(member) } else { member.member(name) }
    }
}

impl Symbols {
    /// What `name` means at `pc`. It may have `::` in it.
    pub fn variable(&self, pc: u64, name: &str) -> Option<Variable> {
        let mut search = Search::new(self, pc)?;
        search.run()?;
        let local = |name: &str| search.variable(search.local(name)?);
        local(name).or_else(|| local("this")?.member(name)).or_else(|| search.global(name))
    }

    /// Whether the function that `pc` is in has such a variable or parameter there.
    pub fn has_local(&self, pc: u64, name: &str) -> bool {
        Search::new(self, pc)
            .is_some_and(|mut search| search.run().and_then(|()| search.local(name)).is_some())
    }

    /// The parameters of the function that begins at `pc`, in order.
    pub fn parameters(&self, pc: u64) -> Vec<Variable> {
        let Some(mut search) = Search::new(self, pc) else { return Vec::new() };
        search.run();
        search.parameters.iter().map_while(|&offset| search.variable(offset)).collect()
    }
}

/// A walk through one unit's DWARF, down to the innermost scope that holds `pc`.
pub(crate) struct Search<'a> {
    pub(crate) unit: UnitRef<'a, Reader>,
    pc: u64,
    /// The variables that are visible at `pc`, outermost first.
    locals: Vec<UnitOffset>,
    parameters: Vec<UnitOffset>,
    frame_base: Option<Place>,
}

impl<'a> Search<'a> {
    fn new(symbols: &'a Symbols, pc: u64) -> Option<Self> {
        let unit = symbols.dwarf.as_ref()?.find_dwarf_and_unit(pc).skip_all_loads()?;
        Some(Self { unit, pc, locals: Vec::new(), parameters: Vec::new(), frame_base: None })
    }

    fn run(&mut self) -> Option<()> {
        let unit = self.unit.unit;
        self.scope(unit.entries_tree(None).ok()?.root().ok()?, 0)
    }

    fn local(&self, name: &str) -> Option<UnitOffset> {
        self.locals.iter().copied().rfind(|&it| self.name(it).is_some_and(|it| it == name))
    }

    fn scope(&mut self, node: EntriesTreeNode<Reader>, depth: u32) -> Option<()> {
        let tag = node.entry().tag();
        let mut inner = None;
        let is_local = ![gimli::DW_TAG_compile_unit, gimli::DW_TAG_namespace].contains(&tag);
        if tag == gimli::DW_TAG_subprogram {
            self.frame_base = self.place(node.entry(), gimli::DW_AT_frame_base);
        } else if tag == gimli::DW_TAG_inlined_subroutine {
            self.locals.clear();
        }
        let mut children = node.children();
        while let Some(child) = children.next().ok()? {
            let entry = child.entry();
            match entry.tag() {
                gimli::DW_TAG_variable | gimli::DW_TAG_formal_parameter if is_local => {
                    self.locals.push(entry.offset());
                    if tag == gimli::DW_TAG_subprogram && entry.tag() == gimli::DW_TAG_formal_parameter {
                        self.parameters.push(entry.offset());
                    }
                }
                gimli::DW_TAG_template_value_parameter => self.locals.push(entry.offset()),
                gimli::DW_TAG_namespace if depth < MOST_DEPTH => self.scope(child, depth + 1)?,
                _ if self.holds_pc(entry) => inner = Some(entry.offset()),
                _ => {}
            }
        }
        let unit = self.unit.unit;
        match inner {
            Some(offset) if depth < MOST_DEPTH => {
                self.scope(unit.entries_tree(Some(offset)).ok()?.root().ok()?, depth + 1)
            }
            _ => Some(()),
        }
    }

    fn holds_pc(&self, entry: &Entry) -> bool {
        let Ok(mut ranges) = self.unit.die_ranges(entry) else { return false };
        std::iter::from_fn(|| ranges.next().ok()?).any(|range| (range.begin..range.end).contains(&self.pc))
    }

    /// An attribute of an entry, or of the entry that it is a copy of.
    pub(crate) fn attribute(
        &self,
        mut offset: UnitOffset,
        name: gimli::DwAt,
    ) -> Option<AttributeValue<Reader>> {
        for _ in 0..MOST_DEPTH {
            let entry = self.unit.entry(offset).ok()?;
            if let Some(value) = entry.attr_value(name).ok()? {
                return Some(value);
            }
            offset = self.reference(entry.attr_value(gimli::DW_AT_abstract_origin).ok()??)?;
        }
        None
    }

    pub(crate) fn reference(&self, value: AttributeValue<Reader>) -> Option<UnitOffset> {
        match value {
            AttributeValue::UnitRef(offset) => Some(offset),
            AttributeValue::DebugInfoRef(offset) => offset.to_unit_offset(&self.unit.header),
            _ => None,
        }
    }

    pub(crate) fn name(&self, offset: UnitOffset) -> Option<String> {
        let name = self.unit.attr_string(self.attribute(offset, gimli::DW_AT_name)?).ok()?;
        Some(name.to_string_lossy().ok()?.into_owned())
    }

    fn variable(&self, offset: UnitOffset) -> Option<Variable> {
        Some(Variable {
            name: self.name(offset).unwrap_or_default(),
            kind: self.type_of(offset),
            place: self
                .place(&self.unit.entry(offset).ok()?, gimli::DW_AT_location)
                .or_else(|| self.constant(offset)),
        })
    }

    fn constant(&self, offset: UnitOffset) -> Option<Place> {
        let value = self.attribute(offset, gimli::DW_AT_const_value)?;
        value.udata_value().or(value.sdata_value().map(|it| it as u64)).map(Place::Constant)
    }

    /// The variable or enumerator outside all functions that has this name, if there is only one.
    ///
    /// Either the user or the compiler may have left out the outer scopes.
    fn global(&self, name: &str) -> Option<Variable> {
        let wanted: Vec<_> = name.rsplit("::").collect();
        let mut entries = self.unit.entries();
        let mut depth = 0;
        // The entries that the present one lies in, outermost first.
        let mut open = Vec::<Entry>::new();
        let mut found = Vec::new();
        while let Some((change, entry)) = entries.next_dfs().ok()? {
            depth = usize::saturating_add_signed(depth, change);
            open.truncate(depth);
            let is_candidate = [gimli::DW_TAG_variable, gimli::DW_TAG_enumerator].contains(&entry.tag())
                && open.iter().all(|it| it.tag() != gimli::DW_TAG_subprogram);
            if is_candidate && self.name(entry.offset()).is_some_and(|it| it == wanted[0]) {
                let scopes = open.iter().skip(1).rev().map(|it| self.name(it.offset()).unwrap_or_default());
                if scopes.zip(&wanted[1..]).all(|(scope, wanted)| scope == *wanted) {
                    found.push((entry.offset(), entry.tag()));
                }
            }
            open.push(entry.clone());
        }
        // One variable may be declared in two scopes.
        found.dedup_by_key(|&mut (offset, _)| self.variable(offset).and_then(|it| it.place));
        match found[..] {
            [(offset, gimli::DW_TAG_enumerator)] => {
                let Place::Constant(value) = self.constant(offset)? else { return None };
                i32::try_from(value as i64).ok()?;
                Some(Variable {
                    name: name.into(),
                    kind: Type::Scalar(Scalar::Signed(4)),
                    place: Some(Place::Constant(value)),
                })
            }
            [(offset, _)] => self.variable(offset),
            _ => None,
        }
    }

    fn place(&self, entry: &Entry, name: gimli::DwAt) -> Option<Place> {
        let expression = match entry.attr_value(name).ok()?? {
            AttributeValue::Exprloc(expression) => expression,
            value => {
                let mut list = self.unit.attr_locations(value).ok()??;
                let mut entries = std::iter::from_fn(|| list.next().ok()?);
                entries.find(|it| (it.range.begin..it.range.end).contains(&self.pc))?.data
            }
        };
        let mut operations = expression.operations(self.unit.encoding());
        let mut stack = Vec::new();
        let plus = |base, offset| Address::Sum(Box::new([base, Address::Constant(offset)]));
        for _ in 0..MOST_DEPTH {
            let Some(operation) = operations.next().ok()? else { return stack.pop().map(Place::Memory) };
            let address = match operation {
                Operation::Register { register } => {
                    let is_whole = operations.next().ok()?.is_none();
                    return if is_whole { Some(Place::Register(register.0)) } else { None };
                }
                Operation::Address { address: value } | Operation::UnsignedConstant { value } => {
                    Address::Constant(value)
                }
                Operation::RegisterOffset { register, offset, .. } => {
                    plus(Address::Register(register.0), offset as u64)
                }
                Operation::FrameOffset { offset } => match self.frame_base.clone()? {
                    Place::Register(register) => plus(Address::Register(register), offset as u64),
                    Place::Memory(base) => plus(base, offset as u64),
                    Place::Constant(_) => return None,
                },
                Operation::PlusConstant { value } => plus(stack.pop()?, value),
                Operation::Plus => Address::Sum(Box::new([stack.pop()?, stack.pop()?])),
                Operation::And => Address::And(Box::new([stack.pop()?, stack.pop()?])),
                Operation::Deref { size: 8, space: false, .. } => Address::Load(stack.pop()?.into()),
                _ => return None,
            };
            stack.push(address);
        }
        None
    }

    pub(crate) fn children(&self, offset: UnitOffset) -> Vec<UnitOffset> {
        let Ok(mut tree) = self.unit.entries_tree(Some(offset)) else { return Vec::new() };
        let Ok(mut children) = tree.root().map(EntriesTreeNode::children) else { return Vec::new() };
        std::iter::from_fn(|| Some(children.next().ok()??.entry().offset())).collect()
    }
}
