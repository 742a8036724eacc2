//! Finds a variable's type and place in DWARF, where both are simple.

use gimli::{AttributeValue, EntriesTreeNode, Operation, Reader as _, UnitOffset, UnitRef};

use super::{Reader, Symbols};

type Entry<'a> = gimli::DebuggingInformationEntry<'a, 'a, Reader>;

/// Types and scopes are followed only this deep, since either may be circular in a damaged file.
const MOST_DEPTH: u32 = 32;
/// Pointers and members are followed this many times.
const TYPE_DEPTH: u32 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scalar {
    Signed(u8),
    Unsigned(u8),
    Float(u8),
}

impl Scalar {
    pub fn size(self) -> usize {
        let (Scalar::Signed(size) | Scalar::Unsigned(size) | Scalar::Float(size)) = self;
        size.into()
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Type {
    Scalar(Scalar),
    Pointer(Box<Type>),
    Array(Box<Type>),
    Struct { size: u64, members: Vec<(String, u64, Type)> },
    Other,
}

impl Type {
    pub fn size(&self) -> Option<u64> {
        match *self {
            Type::Scalar(scalar) => Some(scalar.size() as u64),
            Type::Pointer(_) => Some(8),
            Type::Struct { size, .. } => Some(size),
            Type::Array(_) | Type::Other => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Place {
    /// By its DWARF number.
    Register(u16),
    Memory(Address),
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

impl Symbols {
    /// What `name` means at `pc`.
    pub fn variable(&self, pc: u64, name: &str) -> Option<Variable> {
        let mut search = Search::new(self, pc)?;
        search.run()?;
        let is_it = |&&(offset, _): &&(UnitOffset, bool)| search.name(offset).is_some_and(|it| it == name);
        search.variable(search.visible.iter().rfind(is_it)?.0)
    }

    /// The parameters of the function that begins at `pc`, in order.
    pub fn parameters(&self, pc: u64) -> Vec<Variable> {
        let Some(mut search) = Search::new(self, pc) else { return Vec::new() };
        search.run();
        search.parameters.iter().map_while(|&offset| search.variable(offset)).collect()
    }
}

struct Search<'a> {
    unit: UnitRef<'a, Reader>,
    pc: u64,
    /// Outermost first, each with whether it belongs to a function.
    visible: Vec<(UnitOffset, bool)>,
    parameters: Vec<UnitOffset>,
    frame_base: Option<Place>,
}

impl<'a> Search<'a> {
    fn new(symbols: &'a Symbols, pc: u64) -> Option<Self> {
        let unit = symbols.dwarf.as_ref()?.1.find_dwarf_and_unit(pc).skip_all_loads()?;
        Some(Self { unit, pc, visible: Vec::new(), parameters: Vec::new(), frame_base: None })
    }

    fn run(&mut self) -> Option<()> {
        let unit = self.unit.unit;
        self.scope(unit.entries_tree(None).ok()?.root().ok()?, 0)
    }

    fn scope(&mut self, node: EntriesTreeNode<Reader>, depth: u32) -> Option<()> {
        let (tag, mut inner) = (node.entry().tag(), None);
        let is_local = ![gimli::DW_TAG_compile_unit, gimli::DW_TAG_namespace].contains(&tag);
        if tag == gimli::DW_TAG_subprogram {
            self.frame_base = self.place(node.entry(), gimli::DW_AT_frame_base);
        } else if tag == gimli::DW_TAG_inlined_subroutine {
            self.visible.retain(|&(_, is_local)| !is_local);
        }
        let mut children = node.children();
        while let Some(child) = children.next().ok()? {
            let entry = child.entry();
            match entry.tag() {
                gimli::DW_TAG_variable | gimli::DW_TAG_formal_parameter if tag != gimli::DW_TAG_namespace => {
                    self.visible.push((entry.offset(), is_local));
                    if tag == gimli::DW_TAG_subprogram && entry.tag() == gimli::DW_TAG_formal_parameter {
                        self.parameters.push(entry.offset());
                    }
                }
                gimli::DW_TAG_namespace if depth < MOST_DEPTH => self.scope(child, depth + 1)?,
                _ if self.holds_pc(entry) => inner = Some(entry.offset()),
                _ => {}
            }
        }
        let unit = self.unit.unit;
        match inner.filter(|_| depth < MOST_DEPTH) {
            Some(offset) => self.scope(unit.entries_tree(Some(offset)).ok()?.root().ok()?, depth + 1),
            None => Some(()),
        }
    }

    fn holds_pc(&self, entry: &Entry) -> bool {
        let Ok(mut ranges) = self.unit.die_ranges(entry) else { return false };
        std::iter::from_fn(|| ranges.next().ok()?).any(|range| (range.begin..range.end).contains(&self.pc))
    }

    /// An attribute of an entry, or of the entry that it is a copy of.
    fn attribute(&self, mut offset: UnitOffset, name: gimli::DwAt) -> Option<AttributeValue<Reader>> {
        for _ in 0..MOST_DEPTH {
            let entry = self.unit.entry(offset).ok()?;
            if let Some(value) = entry.attr_value(name).ok()? {
                return Some(value);
            }
            offset = self.reference(entry.attr_value(gimli::DW_AT_abstract_origin).ok()??)?;
        }
        None
    }

    fn reference(&self, value: AttributeValue<Reader>) -> Option<UnitOffset> {
        match value {
            AttributeValue::UnitRef(offset) => Some(offset),
            AttributeValue::DebugInfoRef(offset) => offset.to_unit_offset(&self.unit.header),
            _ => None,
        }
    }

    fn name(&self, offset: UnitOffset) -> Option<String> {
        let name = self.unit.attr_string(self.attribute(offset, gimli::DW_AT_name)?).ok()?;
        Some(name.to_string_lossy().ok()?.into_owned())
    }

    fn variable(&self, offset: UnitOffset) -> Option<Variable> {
        Some(Variable {
            name: self.name(offset).unwrap_or_default(),
            kind: self.type_of(offset, TYPE_DEPTH).unwrap_or(Type::Other),
            place: self.place(&self.unit.entry(offset).ok()?, gimli::DW_AT_location),
        })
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
        let (mut operations, mut stack) = (expression.operations(self.unit.encoding()), Vec::new());
        let plus = |base, offset| Address::Sum(Box::new([base, Address::Constant(offset)]));
        for _ in 0..MOST_DEPTH {
            let Some(operation) = operations.next().ok()? else { return stack.pop().map(Place::Memory) };
            let address = match operation {
                Operation::Register { register } => {
                    return operations.next().ok()?.is_none().then_some(Place::Register(register.0));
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

    fn type_of(&self, mut offset: UnitOffset, depth: u32) -> Option<Type> {
        let inner =
            |offset| depth.checked_sub(1).and_then(|it| self.type_of(offset, it)).unwrap_or(Type::Other);
        let number = |offset, name| self.attribute(offset, name)?.udata_value();
        for _ in 0..MOST_DEPTH {
            offset = self.reference(self.attribute(offset, gimli::DW_AT_type)?)?;
            let size = number(offset, gimli::DW_AT_byte_size);
            return Some(match self.unit.entry(offset).ok()?.tag() {
                gimli::DW_TAG_typedef | gimli::DW_TAG_const_type | gimli::DW_TAG_volatile_type => continue,
                gimli::DW_TAG_restrict_type => continue,
                gimli::DW_TAG_pointer_type => Type::Pointer(inner(offset).into()),
                gimli::DW_TAG_array_type if self.children(offset).len() == 1 => {
                    Type::Array(inner(offset).into())
                }
                gimli::DW_TAG_structure_type | gimli::DW_TAG_class_type => {
                    let members = self.children(offset).into_iter().take(64).filter_map(|member| {
                        let start = self.member_offset(member)?;
                        let is_whole = self.attribute(member, gimli::DW_AT_bit_size).is_none();
                        is_whole.then_some((self.name(member)?, start, inner(member)))
                    });
                    Type::Struct { size: size?, members: members.collect() }
                }
                gimli::DW_TAG_base_type => {
                    let AttributeValue::Encoding(encoding) = self.attribute(offset, gimli::DW_AT_encoding)?
                    else {
                        return None;
                    };
                    Type::Scalar(match (encoding, size.filter(|size| [1, 2, 4, 8].contains(size))? as u8) {
                        (gimli::DW_ATE_float, size @ (4 | 8)) => Scalar::Float(size),
                        (gimli::DW_ATE_signed | gimli::DW_ATE_signed_char, size) => Scalar::Signed(size),
                        (
                            gimli::DW_ATE_unsigned | gimli::DW_ATE_unsigned_char | gimli::DW_ATE_boolean,
                            size,
                        ) => Scalar::Unsigned(size),
                        _ => return None,
                    })
                }
                _ => Type::Other,
            });
        }
        None
    }

    fn member_offset(&self, member: UnitOffset) -> Option<u64> {
        let value = self.attribute(member, gimli::DW_AT_data_member_location)?;
        let Some(expression) = value.exprloc_value() else { return value.udata_value() };
        let mut operations = expression.operations(self.unit.encoding());
        match (operations.next().ok()?, operations.next().ok()?) {
            (Some(Operation::PlusConstant { value }), None) => Some(value),
            _ => None,
        }
    }

    fn children(&self, offset: UnitOffset) -> Vec<UnitOffset> {
        let Ok(mut tree) = self.unit.entries_tree(Some(offset)) else { return Vec::new() };
        let Ok(mut children) = tree.root().map(EntriesTreeNode::children) else { return Vec::new() };
        std::iter::from_fn(|| Some(children.next().ok()??.entry().offset())).collect()
    }
}
