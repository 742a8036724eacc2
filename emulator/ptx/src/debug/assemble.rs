//! Fills in the labels of a unit's DWARF sections.
//!
//! PTX gives DWARF as bytes mixed with the names of labels and variables. Once those are replaced by addresses, an
//! ordinary reader of DWARF can parse it.

use std::collections::HashMap;

use rewarp_simt::{Home, window};

use crate::load::{Linked, Symbol};
use crate::syntax::Unit;
use crate::types::Space;

/// Marks an offset in a frame's local memory, which has no fixed address.
const IN_FRAME: u64 = 1 << 62;

/// Where an address from the assembled sections points. Returns `None` for a name that the module lacks, which became
/// 0.
pub fn home(address: u64) -> Option<Home> {
    match address {
        IN_FRAME.. => Some(Home::Local(address - IN_FRAME)),
        0x1_0000_0000.. => Some(Home::Generic(address)),
        _ => None,
    }
}

/// Assembles the DWARF sections of unit number `index`. They are keyed by name, without the leading dot.
pub fn sections<'a>(linked: &Linked<'a>, index: usize, unit: &Unit<'a>) -> HashMap<&'a str, Vec<u8>> {
    let address = |symbol: &Symbol| match *symbol {
        Symbol::Static { space: Space::Shared, address, .. } => window::SHARED + address,
        Symbol::Static { address, .. } => address,
        Symbol::Frame { offset, .. } => IN_FRAME + u64::from(offset),
        Symbol::Function(function) => linked.entry(function),
        Symbol::Label(pc) => rewarp_api::disguise::instruction_address(linked.base, pc).0,
        Symbol::Register(..) | Symbol::Targets(_) => 0,
    };
    let inner = linked.definitions.iter().filter(|it| it.unit == index).flat_map(|it| it.layout.symbols());
    let labels = unit
        .sections
        .iter()
        .flat_map(|section| &section.labels)
        .map(|(name, &offset)| (*name, offset as u64));
    let names: HashMap<_, _> = inner.map(|(name, symbol)| (name, address(symbol))).chain(labels).collect();
    let value = |name| {
        names
            .get(name)
            .copied()
            .or_else(|| linked.find_in_unit(index, name).as_ref().map(address))
            .unwrap_or(0)
    };
    let assembled = unit.sections.iter().map(|section| {
        let mut bytes = section.bytes.clone();
        for it in &section.references {
            let field = &mut bytes[it.offset..][..it.size];
            let mut addend = [0; 8];
            addend[..it.size].copy_from_slice(field);
            let sum = u64::from_le_bytes(addend)
                .wrapping_add(value(it.name))
                .wrapping_sub(it.minus.map_or(0, value));
            field.copy_from_slice(&sum.to_le_bytes()[..it.size]);
        }
        (section.name, bytes)
    });
    assembled.collect()
}
