//! Reads a type from DWARF, as far as a breakpoint's condition needs it: numbers, pointers, arrays and structures.

use std::cell::Cell;

use gimli::{AttributeValue, Operation, UnitOffset};

use crate::variables::{MOST_DEPTH, Search};

/// How deep to follow pointers and members. The first of these depths that keeps a type within [`MOST_PARTS`] is used.
const DEPTHS: [u32; 4] = [12, 8, 4, 1];
const MOST_PARTS: u32 = 4096;

/// A type of number, with its size in bytes.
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
    Reference(Box<Type>),
    /// With the number of elements, if that is known.
    Array(Box<Type>, Option<u64>),
    /// Its own members, and then those of its bases.
    Struct {
        size: u64,
        members: Vec<Member>,
    },
    Other,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Member {
    pub name: String,
    /// `None` for a bit field or a static member, which is listed only because its name hides others.
    pub offset: Option<u64>,
    pub kind: Type,
}

impl Type {
    pub fn size(&self) -> Option<u64> {
        match *self {
            Type::Array(ref of, count) => of.size()?.checked_mul(count?),
            Type::Scalar(scalar) => Some(scalar.size() as u64),
            Type::Pointer(_) | Type::Reference(_) => Some(8),
            Type::Struct { size, .. } => Some(size),
            Type::Other => None,
        }
    }
}

impl Search<'_> {
    /// The type that an entry has.
    pub(crate) fn type_of(&self, offset: UnitOffset) -> Type {
        let within = |depth| {
            let parts = Cell::new(0);
            let kind = self.part(offset, depth, &parts);
            if parts.get() <= MOST_PARTS { kind } else { None }
        };
        DEPTHS.into_iter().find_map(within).unwrap_or(Type::Other)
    }

    fn number(&self, offset: UnitOffset, name: gimli::DwAt) -> Option<u64> {
        self.attribute(offset, name)?.udata_value()
    }

    /// The type of the entry at `offset`, followed `depth` levels deep. `parts` counts the types that have been read.
    fn part(&self, mut offset: UnitOffset, depth: u32, parts: &Cell<u32>) -> Option<Type> {
        parts.set(parts.get().saturating_add(1));
        let depth = if parts.get() <= MOST_PARTS { depth.checked_sub(1) } else { None };
        let inner = |offset| depth.and_then(|it| self.part(offset, it, parts)).unwrap_or(Type::Other);
        for _ in 0..MOST_DEPTH {
            offset = self.reference(self.attribute(offset, gimli::DW_AT_type)?)?;
            let size = self.number(offset, gimli::DW_AT_byte_size);
            let scalar_size = size.filter(|size| [1, 2, 4, 8].contains(size)).map(|size| size as u8);
            return Some(match self.unit.entry(offset).ok()?.tag() {
                gimli::DW_TAG_typedef | gimli::DW_TAG_const_type | gimli::DW_TAG_volatile_type => continue,
                gimli::DW_TAG_restrict_type => continue,
                gimli::DW_TAG_enumeration_type if self.attribute(offset, gimli::DW_AT_type).is_some() => {
                    continue;
                }
                gimli::DW_TAG_enumeration_type => {
                    Type::Scalar(Scalar::Signed(scalar_size.filter(|&it| it >= 4)?))
                }
                gimli::DW_TAG_pointer_type => Type::Pointer(inner(offset).into()),
                gimli::DW_TAG_reference_type | gimli::DW_TAG_rvalue_reference_type => {
                    Type::Reference(inner(offset).into())
                }
                gimli::DW_TAG_array_type => {
                    let dimensions = Some(self.children(offset)).filter(|it| (1..=8).contains(&it.len()))?;
                    let count = |it| {
                        let last = || self.number(it, gimli::DW_AT_upper_bound)?.checked_add(1);
                        self.number(it, gimli::DW_AT_count).or_else(last)
                    };
                    dimensions.into_iter().rfold(inner(offset), |of, it| Type::Array(of.into(), count(it)))
                }
                gimli::DW_TAG_structure_type | gimli::DW_TAG_class_type | gimli::DW_TAG_union_type => {
                    Type::Struct { size: size?, members: self.members(offset, inner)? }
                }
                gimli::DW_TAG_base_type => {
                    let AttributeValue::Encoding(encoding) = self.attribute(offset, gimli::DW_AT_encoding)?
                    else {
                        return None;
                    };
                    Type::Scalar(match (encoding, scalar_size?) {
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

    fn members(&self, class: UnitOffset, type_of: impl Fn(UnitOffset) -> Type) -> Option<Vec<Member>> {
        let mut own = Vec::new();
        let mut inherited = Vec::new();
        let is_union = self.unit.entry(class).ok()?.tag() == gimli::DW_TAG_union_type;
        for member in self.children(class) {
            if ![gimli::DW_TAG_member, gimli::DW_TAG_inheritance]
                .contains(&self.unit.entry(member).ok()?.tag())
            {
                continue;
            }
            let is_plain = [gimli::DW_AT_bit_size, gimli::DW_AT_external]
                .iter()
                .all(|&it| self.attribute(member, it).is_none());
            let offset = match self.member_offset(member) {
                _ if !is_plain => None,
                None if is_union => Some(0),
                offset => offset,
            };
            let kind = if offset.is_some() { type_of(member) } else { Type::Other };
            match (self.name(member), kind) {
                (Some(name), kind) => own.push(Member { name, offset, kind }),
                (None, Type::Struct { members, .. }) => {
                    for inner in members {
                        let offset = offset.zip(inner.offset).and_then(|(base, at)| base.checked_add(at));
                        inherited.push(Member { offset, ..inner });
                    }
                }
                (None, _) => {}
            }
        }
        own.append(&mut inherited);
        Some(own)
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
}
