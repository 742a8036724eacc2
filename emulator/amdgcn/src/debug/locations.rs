//! Translates where a variable lies, from the compiler's DWARF expression into one for the debug image.
//!
//! A variable whose location is not understood gets none, so a debugger says that it is unavailable and shows no
//! wrong value.

use std::collections::HashMap;
use std::ops::Range;

use gimli::write::{self, Address, AttributeValue, Expression, Location, LocationList};
use gimli::{AArch64, Operation, constants as c};
use object::{Object, ObjectSymbol};
use rewarp_simt::Home;

use super::entries::Entry;
use super::{FRAME_POINTER, Lines, Reader, STACK_POINTER, Unit};
use crate::decode::{Operand, code};
use crate::module::{Amdgpu, Routine};

/// The compiler's numbers for address spaces. It gives all shared variables the address 0, which is of no use.
const SHARED_SPACE: u64 = 2;
const PRIVATE_SPACE: u64 = 1;
/// Offsets in the record that the debug image's `sp` points to: of the frame's address, and of the wave's stack
/// pointer.
const FRAME_IN_RECORD: i64 = 0;
const STACK_IN_RECORD: i64 = 8;

pub struct Locations<'m, 'a> {
    module: &'m Amdgpu,
    unit: Unit<'a>,
    /// The function whose entries are being translated.
    routine: Option<Routine>,
    /// The offset in the call record of the address that the function's variables are counted from.
    frame: Option<i64>,
    /// The function's addresses after the prologue.
    body: Option<Range<u64>>,
    managed: HashMap<u64, u64>,
}

/// Maps the address of each `__managed__` variable's initial value to the address of the pointer to the variable. The
/// compiler's DWARF gives only the former.
fn managed_pointers(file: &[u8]) -> HashMap<u64, u64> {
    let Ok(file) = object::File::parse(file) else { return HashMap::new() };
    let pointer = |initial: object::Symbol| {
        Some((
            initial.address(),
            file.symbol_by_name(initial.name().ok()?.strip_suffix(".managed")?)?.address(),
        ))
    };
    file.symbols().filter_map(pointer).collect()
}

/// Finds a register by its DWARF number. The ranges are `s0` to `s63`, the further scalar registers, the vector
/// registers in waves of 32 and of 64 lanes, and the accumulation registers.
fn register(number: u16) -> Option<Operand> {
    let code = match number {
        32..96 => number - 32,
        1088..1130 => number - 1088 + 64,
        1536..1792 => number - 1536 + code::VECTOR,
        2560..2816 => number - 2560 + code::VECTOR,
        3072..3328 => number - 3072 + code::ACCUMULATOR,
        _ => return None,
    };
    Some(Operand { code, words: 1 })
}

impl<'m, 'a> Locations<'m, 'a> {
    pub fn new(module: &'m Amdgpu, unit: Unit<'a>) -> Self {
        Locations {
            module,
            unit,
            routine: None,
            frame: None,
            body: None,
            managed: managed_pointers(&module.file),
        }
    }

    /// Begins a function. A declaration, as of a local class's method, changes nothing.
    pub fn enter(&mut self, function: &Entry<'a, '_>, code: Option<&Range<u64>>) {
        let Some(pc) = code.and_then(|code| self.module.code.pc(rewarp_schema::CodeAddr(code.start))) else {
            return;
        };
        let base = function.attr_value(c::DW_AT_frame_base).ok().flatten().and_then(|it| it.exprloc_value());
        self.routine = Some(self.module.routine(pc));
        let code = &self.module.code;
        let rows = &Lines::of(self.module).rows;
        let end = code.function_at(pc).code.end;
        let start = (pc..end).find(|&pc| rows[pc as usize].ends_prologue);
        self.body = start.map(|start| code.address(start).0..code.address(end).0);
        self.frame = match base.and_then(|it| self.operations(it)).as_deref() {
            _ if self.module.routine(pc).entry.is_some() => Some(FRAME_IN_RECORD),
            Some([Operation::Register { register: FRAME_POINTER }]) => Some(FRAME_IN_RECORD),
            Some([Operation::Register { register: STACK_POINTER }]) => Some(STACK_IN_RECORD),
            _ => None,
        };
    }

    /// The translated `DW_AT_location` of a variable. A location list is added to the unit `into`.
    pub fn of(&self, entry: &Entry<'a, '_>, into: &mut write::Unit) -> Option<AttributeValue> {
        let value = entry.attr_value(c::DW_AT_location).ok()??;
        let size = self.size(entry);
        if let Some(expression) = value.exprloc_value() {
            // A parameter is in the frame only once the prologue has copied it there.
            let is_copied = entry.tag() == c::DW_TAG_formal_parameter
                && matches!(self.operations(expression)?[..], [Operation::FrameOffset { .. }, ..]);
            let within = if is_copied { self.body.clone() } else { None };
            return Some(rewarp_simt::location(into, self.convert(expression, size)?, within));
        }
        let mut list = self.unit.attr_locations(value).ok()??;
        let list = std::iter::from_fn(|| list.next().ok()?).filter_map(|it| {
            let range = self.module.moved_range(it.range)?;
            let [begin, end] = [range.start, range.end].map(Address::Constant);
            Some(Location::StartEnd { begin, end, data: self.convert(it.data, size)? })
        });
        let list = LocationList(list.collect());
        if list.0.is_empty() {
            return None;
        }
        Some(AttributeValue::LocationListRef(into.locations.add(list)))
    }

    fn size(&self, variable: &Entry<'a, '_>) -> Option<u64> {
        let origin = match variable.attr_value(c::DW_AT_abstract_origin).ok()? {
            Some(gimli::AttributeValue::UnitRef(offset)) => Some(self.unit.entry(offset).ok()?),
            _ => None,
        };
        super::shared::measure(self.unit, origin.as_ref().unwrap_or(variable)).map(|it| it.size)
    }

    fn operations(&self, expression: gimli::Expression<Reader<'a>>) -> Option<Vec<Operation<Reader<'a>>>> {
        let mut operations = expression.operations(self.unit.encoding());
        std::iter::from_fn(|| operations.next().transpose()).collect::<Result<_, _>>().ok()
    }

    fn convert(&self, expression: gimli::Expression<Reader<'a>>, size: Option<u64>) -> Option<Expression> {
        let operations = self.operations(expression)?;
        let mut out = Expression::new();
        for part in operations.split_inclusive(|it| matches!(it, Operation::Piece { .. })) {
            match *part {
                [ref place @ .., Operation::Piece { size_in_bits, bit_offset: None }]
                    if size_in_bits % 8 == 0 =>
                {
                    self.place(place, Some(size_in_bits / 8), &mut out)?;
                    out.op_piece(size_in_bits / 8);
                }
                _ => self.place(part, size, &mut out)?,
            }
        }
        Some(out)
    }

    /// Translates the location of a whole variable or of one piece, which has `size` bytes, and appends it to `out`.
    fn place(
        &self,
        operations: &[Operation<Reader<'a>>],
        size: Option<u64>,
        out: &mut Expression,
    ) -> Option<()> {
        use Operation::*;
        // The compiler names an address space by ending the expression with a read from it, which is not meant to be
        // made.
        let (operations, space) = match *operations {
            [ref rest @ .., UnsignedConstant { value }, Swap, Deref { space: true, .. }] => {
                (rest, Some(value))
            }
            _ => (operations, None),
        };
        let data = |address: u64| {
            if address == 0 || space == Some(SHARED_SPACE) { None } else { self.module.data.address(address) }
        };
        let global = |address, out: &mut Expression| {
            let pointer = self.managed.get(&address).copied();
            Home::Generic(data(pointer.unwrap_or(address))?).push(out);
            if pointer.is_some() {
                out.op_deref();
            }
            Some(())
        };
        match *operations {
            [] => {}
            [FrameOffset { offset }, ref rest @ ..] => {
                out.op_breg(AArch64::SP, self.frame?);
                out.op_deref();
                out.op_plus_uconst(u64::try_from(offset).ok()?);
                for operation in rest {
                    match *operation {
                        PlusConstant { value } => out.op_plus_uconst(value),
                        _ => return None,
                    }
                }
            }
            [Address { address }] => global(address, out)?,
            [AddressIndex { index }] => global(self.unit.address(index).ok()?, out)?,
            [Register { register: number }] if space.is_none() => {
                Home::Row(self.routine?.layout.row(register(number.0)?)? as u32).push(out);
            }
            // The compiler ends a value in a register with that read too, so the register seems to hold an address.
            [RegisterOffset { register: number, offset: 0, .. }]
                if space == Some(PRIVATE_SPACE)
                    && size? <= 4
                    && ![STACK_POINTER, FRAME_POINTER].contains(&number) =>
            {
                Home::Row(self.routine?.layout.row(register(number.0)?)? as u32).push(out);
            }
            [ImplicitValue { data }] => out.op_implicit_value(data.slice().into()),
            [UnsignedConstant { value }, StackValue]
            | [
                UnsignedConstant { value },
                UnsignedConstant { .. },
                Swap,
                Deref { space: true, .. },
                StackValue,
            ] => {
                out.op_constu(value);
                out.op(c::DW_OP_stack_value);
            }
            [SignedConstant { value }, StackValue]
            | [
                SignedConstant { value },
                UnsignedConstant { .. },
                Swap,
                Deref { space: true, .. },
                StackValue,
            ] => {
                out.op_consts(value);
                out.op(c::DW_OP_stack_value);
            }
            _ => {
                tracing::debug!(?operations, "a variable with this location is unavailable");
                return None;
            }
        }
        Some(())
    }
}
