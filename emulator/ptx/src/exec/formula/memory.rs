//! The formulas of plain loads and stores.

use rewarp_simt::{Address, Formula, Space};

use super::{pack, register_value, sources, unpack};
use crate::exec::Note;
use crate::load::Register;
use crate::types::Type;

/// Where a load or a store goes, and the type of its elements.
#[derive(Clone, Debug)]
pub struct Access {
    pub space: Space,
    pub base: Option<Register>,
    pub offset: u64,
    pub ty: Type,
}

impl Access {
    fn address(&self, f: &mut Formula) -> Option<Address> {
        if !(8..=64).contains(&self.ty.bits()) {
            return None;
        }
        let space = self.space;
        Some(match self.base {
            Some(register) => Address {
                space,
                base: register_value(f, register),
                offset: (self.offset as i64).try_into().ok()?,
            },
            None => Address { space, base: f.wide_constant(self.offset), offset: 0 },
        })
    }

    pub(super) fn load(&self, f: &mut Formula, note: &Note) -> Option<()> {
        if note.writes.iter().any(|register| register.rows() > 2) {
            return None;
        }
        let address = self.address(f)?;
        let words = f.load(address, self.ty.bytes() * note.writes.len() as u32)?;
        for (register, index) in note.writes.iter().zip(0..) {
            let value = unpack(f, &words, index, self.ty.bits(), self.ty.is_signed());
            (register.row..register.row + register.rows())
                .zip(value)
                .for_each(|(row, word)| f.set(row, word));
        }
        Some(())
    }

    pub(super) fn store(&self, f: &mut Formula, note: &Note) -> Option<()> {
        let address = self.address(f)?;
        let values = sources(f, note)?;
        let words = pack(f, &values, self.ty.bits());
        f.store(address, self.ty.bytes() * values.len() as u32, words)
    }
}
