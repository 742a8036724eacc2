//! What compiled code leaves to Rust: loads that are not plain, stores, and instructions that have no formula.

use std::ops::Range;

use rewarp_schema::DeviceAddr;

use super::Space;
use super::run::{Call, Place, bytes_of};
use super::transfers::{gather, lay_out};
use crate::{Addresses, Mask, Pc, Program, Row, vector, window, with_vector_units};

pub(super) enum Service {
    Load(LoadSite),
    Call(CallSite),
}

/// See `Load`, whose values lie at these places.
pub(super) struct LoadSite {
    pub space: Space,
    pub size: u32,
    /// The bytes of all lanes.
    pub reach: u32,
    pub alignment: u32,
    pub base: [Place; 2],
    pub stride: Option<u32>,
    pub offset: i32,
    pub is_irregular: Place,
    pub lanes: Place,
    /// The first of the scratch rows that hold a copy of the bytes, if one is needed.
    pub buffer: usize,
}

/// See `Interpreted`.
pub(super) struct CallSite {
    pub pc: Pc,
    pub inputs: Vec<(usize, Place)>,
    pub results: Vec<usize>,
    /// The first of the scratch rows that take the results.
    pub buffer: usize,
    pub lanes: Place,
}

pub(super) enum Targets {
    Consecutive(Place),
    /// In this scratch row and the next.
    Listed(usize),
}

pub(super) struct StoreSite {
    pub pc: Pc,
    pub space: Space,
    pub size: u32,
    pub alignment: u32,
    pub to: Targets,
    /// The scratch rows that are stored.
    pub words: Range<usize>,
    pub lanes: Place,
}

impl<P: Program<W>, const W: usize> Call<'_, '_, P, W> {
    /// Returns a pointer to a load's bytes, or `None` if the interpreter must make it.
    #[inline(always)]
    pub(super) fn serve(&mut self, index: usize) -> Option<*const u8> {
        match &self.region.services[index] {
            Service::Load(site) => self.load(site),
            Service::Call(site) => {
                self.interpret(site);
                None
            }
        }
    }

    #[inline(always)]
    fn row(&self, place: Place) -> Row<W> {
        match place {
            Place::Register(row) => self.context.registers[row as usize],
            Place::Scratch(row) => self.workspace.scratch[row as usize],
            _ => Row([self.workspace.scalar(place) as u32; W]),
        }
    }

    #[inline(always)]
    fn addresses(&self, site: &LoadSite) -> Addresses<W> {
        let mut addresses = Addresses { low: self.row(site.base[0]), high: self.row(site.base[1]) };
        let stride = site.stride.unwrap_or(0);
        // An address in shared memory has only a low word.
        let carried = if site.space == Space::Shared { 0 } else { u32::MAX };
        for lane in 0..W {
            let base = addresses.low[lane].wrapping_add(stride.wrapping_mul(lane as u32));
            let sum = base.wrapping_add_signed(site.offset);
            let carry = u32::from(sum < base).wrapping_add_signed(site.offset >> 31);
            addresses.low[lane] = sum;
            addresses.high[lane] = addresses.high[lane].wrapping_add(carry & carried);
        }
        addresses
    }

    #[inline(always)]
    fn load(&mut self, site: &LoadSite) -> Option<*const u8> {
        let lanes: Mask = self.workspace.scalar(site.lanes);
        let is_regular = self.workspace.scalar(site.is_irregular) == 0;
        let addresses = self.addresses(site);
        let buffer = bytes_of(&mut self.workspace.scratch[site.buffer..][..site.size.div_ceil(4) as usize]);
        if lanes == 0 {
            return Some(buffer.as_ptr());
        }
        let start = addresses.get(0);
        // Lanes whose low words overflow do not follow each other.
        let is_whole = (start as u32).checked_add(site.reach - 1).is_some();
        if is_regular && is_whole && start & u64::from(site.alignment - 1) == 0 {
            if let Some(bytes) = self.context.readable(site.space, start, site.reach) {
                return Some(bytes.as_ptr());
            }
            let copy = &mut buffer[..site.reach as usize];
            if site.space.has_global(start)
                && self.context.global.copy_across_pages(DeviceAddr(start), copy).is_some()
            {
                return Some(buffer.as_ptr());
            }
        }
        if site.stride == Some(0) {
            return None;
        }
        self.context.lanes = lanes;
        match site.size {
            1 => gather::<1, W>(self.context, site, addresses, buffer),
            2 => gather::<2, W>(self.context, site, addresses, buffer),
            4 => gather::<4, W>(self.context, site, addresses, buffer),
            8 => gather::<8, W>(self.context, site, addresses, buffer),
            _ => gather::<16, W>(self.context, site, addresses, buffer),
        }?;
        Some(buffer.as_ptr())
    }

    /// Executes an instruction on registers of its own.
    #[inline(always)]
    fn interpret(&mut self, site: &CallSite) {
        self.context.lanes = self.workspace.scalar(site.lanes);
        if self.context.lanes == 0 {
            return;
        }
        if self.workspace.stand_ins.len() < self.region.frame_rows {
            self.workspace.stand_ins.resize(self.region.frame_rows, Row::ZERO);
        }
        for &(row, place) in &site.inputs {
            self.workspace.stand_ins[row] = self.row(place);
        }
        let op = &self.program.code().sites[site.pc as usize].op;
        self.program.execute(op, &mut self.context.with_registers(&mut self.workspace.stand_ins));
        for (to, &row) in self.workspace.scratch[site.buffer..].iter_mut().zip(&site.results) {
            *to = self.workspace.stand_ins[row];
        }
    }

    /// Makes the region's stores. An error is the instruction whose store faults, or is not in its space.
    #[inline(always)]
    pub(super) fn store_all(&mut self) -> Result<(), Pc> {
        with_vector_units(
            #[inline(always)]
            || {
                for site in &self.region.stores {
                    self.context.lanes = self.workspace.scalar(site.lanes);
                    if self.context.lanes != 0 && self.store_whole(site).is_none() {
                        self.store(site).ok_or(site.pc)?;
                    }
                }
                Ok(())
            },
        )
    }

    /// Makes a store in which all lanes take part and follow each other, within one page.
    #[inline(always)]
    fn store_whole(&mut self, site: &StoreSite) -> Option<()> {
        let width = self.program.width();
        let lanes = self.context.lanes;
        let scratch = &self.workspace.scratch;
        if lanes != Row::<W>::ALL >> (W - width) {
            return None;
        }
        let start = match site.to {
            Targets::Consecutive(start) => self.workspace.scalar(start),
            Targets::Listed(row) => {
                let [low, high] = [&scratch[row], &scratch[row + 1]];
                let steps = Row::from_fn(|lane| site.size.wrapping_mul(lane as u32));
                if !vector::follows(low, high, 0, &steps, u32::MAX, lanes) {
                    return None;
                }
                u64::from(high[0]) << 32 | u64::from(low[0])
            }
        };
        if start & u64::from(site.alignment - 1) != 0 {
            return None;
        }
        let bytes = self.context.writable(site.space, start, site.size * width as u32)?;
        lay_out(&scratch[site.words.clone()], site.size, bytes);
        Some(())
    }

    #[inline(always)]
    fn store(&mut self, site: &StoreSite) -> Option<()> {
        let scratch = &self.workspace.scratch;
        let addresses = match site.to {
            Targets::Consecutive(start) => {
                let start = self.workspace.scalar(start);
                let low =
                    Row::from_fn(|lane| (start as u32).wrapping_add(site.size.wrapping_mul(lane as u32)));
                Addresses { low, high: Row([(start / window::BYTES) as u32; W]) }
            }
            Targets::Listed(row) => Addresses { low: scratch[row], high: scratch[row + 1] },
        };
        if !self.context.stays_in(site.space, &addresses, site.size) {
            return None;
        }
        self.context.store(&addresses, site.size, &scratch[site.words.clone()]).ok()
    }
}
