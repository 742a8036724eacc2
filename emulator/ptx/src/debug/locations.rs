//! Translates where a variable lies, from the compiler's DWARF expression into one for the debug image.
//!
//! The compiler names PTX registers and address spaces, which a debugger does not know. In the image, both are memory
//! at generic addresses.

use gimli::write::{Address, AttributeValue as Out, Expression, Location, LocationList};
use gimli::{AttributeValue as In, Reader, UnitRef};
use rewarp_simt::{Home, Pc, Successors, window};

use super::entries::{Bytes, Entry, Scope};
use super::tracking::{Claim, Holder, track};
use super::{Builder, assemble};
use crate::exec::Given;
use crate::load::{Linked, Register, Symbol};

pub struct Variable<'a, 'b, 'c> {
    pub builder: &'a mut Builder<'b>,
    pub linked: &'a Linked<'a>,
    pub scope: Option<&'a Scope>,
    pub unit: UnitRef<'a, Bytes<'c>>,
    pub entry: &'a Entry<'a, 'c>,
}

enum Translated {
    Register(Register),
    Other(Expression),
}

impl Variable<'_, '_, '_> {
    /// The variable's `DW_AT_location` for the image, or `None` if it is nowhere available.
    pub fn location(self) -> gimli::Result<Option<Out>> {
        let Some(given) = self.entry.attr_value(gimli::DW_AT_location)? else { return Ok(None) };
        let module = self.builder.module;
        let mut claims = Vec::new();
        let mut others = Vec::new();
        if let Some(expression) = given.exprloc_value() {
            if let Some(list) = self.argument_in_register(expression.0) {
                return Ok(Some(Out::LocationListRef(self.builder.image.dwarf.unit.locations.add(list))));
            }
            let translated = self.translate(expression.0, false);
            let mut body = None;
            if let (Some(bytes), Some(scope), false) =
                (self.local_bytes(expression.0), self.scope, self.is_address(expression.0))
            {
                self.builder.locals.entry(scope.function).or_default().push(bytes);
                // A parameter is in the frame only once the prologue has copied it there.
                let end = module.code.functions[scope.function].code.end;
                let is_parameter = self.entry.tag() == gimli::DW_TAG_formal_parameter;
                let start = if is_parameter { self.builder.prologue_end(scope.function) } else { None };
                body = start.filter(|&start| scope.code.start < start).map(|start| start..end);
            }
            match (translated, self.scope) {
                (Some(Translated::Other(expression)), _) => {
                    let body = body.map(|code| self.builder.addresses(code));
                    let unit = &mut self.builder.image.dwarf.unit;
                    return Ok(Some(rewarp_simt::location(unit, expression, body)));
                }
                (Some(Translated::Register(register)), Some(scope)) => {
                    claims.push(Claim { code: scope.code.clone(), holder: Some(Holder::Row(register.row)) })
                }
                _ => return Ok(None),
            }
        }
        let Some(scope) = self.scope else { return Ok(None) };
        let list = match given {
            In::LocationListsRef(offset) => Some(offset.0 as u64),
            _ => given.udata_value(),
        };
        if let Some(offset) = list {
            let mut entries = self.unit.locations(gimli::LocationListsOffset(offset as usize))?;
            let whole = &module.code.functions[scope.function].code;
            let pc = |address: u64| {
                (address.saturating_sub(module.code.base.0) / 4).clamp(whole.start.into(), whole.end.into())
                    as Pc
            };
            while let Some(entry) = entries.next()? {
                let holder = self.translate(entry.data.0, true).map(|translated| match translated {
                    Translated::Register(register) => Holder::Row(register.row),
                    Translated::Other(expression) => {
                        Holder::Other(others.iter().position(|it| *it == expression).unwrap_or_else(|| {
                            others.push(expression);
                            others.len() - 1
                        }))
                    }
                });
                claims.push(Claim { code: pc(entry.range.begin)..pc(entry.range.end), holder });
            }
        }
        let pieces =
            track(module, scope.code.clone(), &claims, list.is_none()).into_iter().map(|(code, holder)| {
                let mut data = Expression::new();
                match holder {
                    Holder::Row(row) => Home::Row(row).push(&mut data),
                    Holder::Other(index) => data = others[index].clone(),
                }
                let range = self.builder.addresses(code);
                Location::StartEnd {
                    begin: Address::Constant(range.start),
                    end: Address::Constant(range.end),
                    data,
                }
            });
        let pieces: Vec<_> = pieces.collect();
        if pieces.is_empty() {
            return Ok(None);
        }
        let list = self.builder.image.dwarf.unit.locations.add(LocationList(pieces));
        Ok(Some(Out::LocationListRef(list)))
    }

    /// The places of an argument that the kernel loads once, at its start, into a register that keeps it.
    ///
    /// From then on the kernel reads only that register, so that is what an assignment must change.
    fn argument_in_register(&self, mut bytes: Bytes<'_>) -> Option<LocationList> {
        if bytes.read_u8().ok()? != gimli::DW_OP_addr.0 {
            return None;
        }
        let address = bytes.read_u64().ok()?;
        if !bytes.is_empty() || window::of(address) != window::ARGUMENTS {
            return None;
        }
        let module = self.builder.module;
        let code = module.code.functions[self.scope?.function].code.clone();
        let note = |pc: Pc| &module.notes[pc as usize];
        let loads_it = |&pc: &Pc| matches!(note(pc).given, Some(Given::Argument(at)) if at == address as u32);
        let [load] = code.clone().filter(loads_it).collect::<Vec<_>>()[..] else { return None };
        let [register] = note(load).writes[..] else { return None };
        let writes_it = |&pc: &Pc| note(pc).writes.iter().any(|written| written.row == register.row);
        let falls_through = |pc: Pc| matches!(module.code.sites[pc as usize].successors, Successors::Next);
        if self.size()? != u64::from(register.ty.bytes())
            || code.clone().filter(writes_it).count() > 1
            || !(code.start..=load).all(falls_through)
        {
            return None;
        }
        let places =
            [(code.start..load + 1, Home::Generic(address)), (load + 1..code.end, Home::Row(register.row))];
        let locations = places.map(|(code, home)| {
            let mut data = Expression::new();
            home.push(&mut data);
            let range = self.builder.addresses(code);
            Location::StartEnd {
                begin: Address::Constant(range.start),
                end: Address::Constant(range.end),
                data,
            }
        });
        Some(LocationList(locations.into()))
    }

    /// Whether the variable's value is the address of this place in the frame. nvcc describes such a pointer or
    /// reference as if the variable itself lay there.
    fn is_address(&self, expression: Bytes<'_>) -> bool {
        let (Some(bytes), Some(scope), true) =
            (self.local_bytes(expression), self.scope, self.builder.is_from_nvcc)
        else {
            return false;
        };
        let next = |entry: &Entry<'_, '_>| {
            let link = entry
                .attr_value(gimli::DW_AT_type)
                .ok()?
                .or(entry.attr_value(gimli::DW_AT_abstract_origin).ok()?);
            match link? {
                In::UnitRef(offset) => Some(offset),
                In::DebugInfoRef(offset) => Some(gimli::UnitOffset(
                    offset.0.checked_sub(self.unit.header.offset().as_debug_info_offset()?.0)?,
                )),
                _ => None,
            }
        };
        let mut offset = Some(self.entry.offset());
        let mut is_this = false;
        for _ in 0..32 {
            let Some(entry) = offset.and_then(|offset| self.unit.entry(offset).ok()) else { break };
            is_this |= matches!(entry.attr_value(gimli::DW_AT_name), Ok(Some(In::String(name))) if name.slice() == b"this");
            let is_taken = || {
                self.builder
                    .locals
                    .get(&scope.function)
                    .into_iter()
                    .flatten()
                    .any(|it| it.contains(&bytes.start))
            };
            let inlined = self.entry.attr_value(gimli::DW_AT_abstract_origin).is_ok_and(|it| it.is_some());
            match entry.tag() {
                gimli::DW_TAG_reference_type | gimli::DW_TAG_rvalue_reference_type => {
                    return inlined || is_taken();
                }
                gimli::DW_TAG_pointer_type => return inlined && is_this || is_taken(),
                gimli::DW_TAG_array_type => break,
                _ => offset = next(&entry),
            }
        }
        false
    }

    /// Where the variable lies, if that is plainly in the frame's local memory.
    fn local_bytes(&self, mut bytes: Bytes<'_>) -> Option<std::ops::Range<u32>> {
        bytes.read_u8().ok().filter(|&op| op == gimli::DW_OP_addr.0)?;
        let Home::Local(mut start) = assemble::home(bytes.read_u64().ok()?)? else { return None };
        if bytes.read_u8().is_ok_and(|op| op == gimli::DW_OP_plus_uconst.0) {
            start = start.checked_add(bytes.read_uleb128().ok()?)?;
        }
        if !bytes.is_empty() {
            return None;
        }
        let end = start.checked_add(self.size()?)?;
        Some(start.try_into().ok()?..end.try_into().ok()?)
    }

    /// The register with this DWARF number. The number's bytes are the register's name in ASCII.
    fn register(&self, number: u64) -> Option<Register> {
        let name = number.to_be_bytes();
        let name = str::from_utf8(&name).ok()?.trim_start_matches('\0');
        match self.linked.definitions[self.scope?.function].layout.find(0, name)? {
            Symbol::Register(register, _) => Some(register),
            _ => None,
        }
    }

    /// The size of the variable's type, where its entries state one.
    fn size(&self) -> Option<u64> {
        let mut offset = self.entry.offset();
        let mut count = 1_u64;
        for _ in 0..32 {
            let entry = self.unit.entry(offset).ok()?;
            let attribute = |name| entry.attr_value(name).ok().flatten();
            match entry.tag() {
                gimli::DW_TAG_pointer_type
                | gimli::DW_TAG_reference_type
                | gimli::DW_TAG_rvalue_reference_type => return count.checked_mul(8),
                gimli::DW_TAG_array_type => {
                    let mut tree = self.unit.entries_tree(Some(offset)).ok()?;
                    let mut dimensions = tree.root().ok()?.children();
                    while let Some(dimension) = dimensions.next().ok()? {
                        count = count.checked_mul(
                            dimension.entry().attr_value(gimli::DW_AT_count).ok()??.udata_value()?,
                        )?;
                    }
                }
                _ if let Some(size) = attribute(gimli::DW_AT_byte_size) => {
                    return count.checked_mul(size.udata_value()?);
                }
                _ => {}
            }
            offset = match attribute(gimli::DW_AT_type).or_else(|| attribute(gimli::DW_AT_abstract_origin))? {
                In::UnitRef(offset) => offset,
                In::DebugInfoRef(offset) => offset.to_unit_offset(&self.unit.header)?,
                _ => return None,
            };
        }
        None
    }

    /// Translates one expression, which is `in_list` if it is an entry of a location list. gimli's own reader of
    /// operations cannot be used: it allows a register's number only 16 bits.
    fn translate(&self, mut bytes: Bytes<'_>, in_list: bool) -> Option<Translated> {
        let mut out = Expression::new();
        let mut in_register = None::<Register>;
        let mut is_constant = false;
        let whole = bytes.len();
        let is_address = self.is_address(bytes);
        while !bytes.is_empty() {
            let first = bytes.len() == whole;
            let op = gimli::DwOp(bytes.read_u8().ok()?);
            is_constant = first && matches!(op, gimli::DW_OP_constu | gimli::DW_OP_consts);
            match op {
                gimli::DW_OP_addr => assemble::home(bytes.read_u64().ok()?)?.push(&mut out),
                gimli::DW_OP_regx => {
                    let register = self.register(bytes.read_uleb128().ok()?)?;
                    if first && bytes.is_empty() {
                        let fits = self.size()? <= register.ty.bytes().into();
                        return if fits { Some(Translated::Register(register)) } else { None };
                    }
                    Home::Row(register.row).push(&mut out);
                    in_register = Some(register);
                    continue;
                }
                gimli::DW_OP_bregx => {
                    let register = self.register(bytes.read_uleb128().ok()?)?;
                    Home::Row(register.row).push(&mut out);
                    out.op_deref_size(register.ty.bytes().min(8) as u8);
                    out.op_consts(bytes.read_sleb128().ok()?);
                    out.op(gimli::DW_OP_plus);
                }
                gimli::DW_OP_piece => {
                    let size = bytes.read_uleb128().ok()?;
                    if in_register.take().is_some_and(|register| size > register.ty.bytes().into()) {
                        return None;
                    }
                    out.op_piece(size);
                }
                gimli::DW_OP_plus_uconst => out.op_plus_uconst(bytes.read_uleb128().ok()?),
                gimli::DW_OP_constu => out.op_constu(bytes.read_uleb128().ok()?),
                gimli::DW_OP_consts => out.op_consts(bytes.read_sleb128().ok()?),
                gimli::DW_OP_deref => out.op_deref(),
                gimli::DW_OP_plus | gimli::DW_OP_minus | gimli::DW_OP_stack_value => out.op(op),
                _ => {
                    tracing::debug!("a variable is unavailable: its location has {op}");
                    return None;
                }
            }
            if in_register.is_some() {
                return None;
            }
        }
        // DWARF 2 has no way to say that what it gives is the value and not its address.
        if is_constant && in_list || is_address {
            out.op(gimli::DW_OP_stack_value);
        }
        if whole == 0 || in_register.is_some() { None } else { Some(Translated::Other(out)) }
    }
}
