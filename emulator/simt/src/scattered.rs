//! The slow path of a warp's load or store, which goes lane by lane.
//!
//! It takes the accesses whose lanes lie in different places, and all that fault. Every lane is checked before any is
//! written, so a fault changes nothing.

use rewarp_api::PAGE_SIZE;
use rewarp_api::isa::FaultKind;
use rewarp_schema::DeviceAddr;

use crate::window::{self, LOCAL_BYTES};
use crate::{AccessKind, Addresses, Context, Flow, Row, each};

impl<const W: usize> Context<'_, W> {
    /// Reads on behalf of a library function, unobserved. False if the bytes are not all there.
    pub fn peek(&self, lane: usize, address: u64, into: &mut [u8]) -> bool {
        let there = self.holds(address, into.len() as u64);
        there
            && into
                .iter_mut()
                .zip(address..)
                .all(|(byte, at)| self.read_checked(lane, at, std::slice::from_mut(byte)))
    }

    #[inline(never)]
    pub(crate) fn load_scattered(
        &mut self,
        addresses: &Addresses<W>,
        size: u32,
        into: &mut [Row<W>],
    ) -> Result<(), Flow> {
        self.probe(addresses, size, AccessKind::Read)?;
        for lane in each(self.lanes) {
            for (index, row) in into.iter_mut().enumerate() {
                let mut word = [0; 4];
                let address = addresses.get(lane) + 4 * index as u64;
                match size {
                    _ if self.allows_unaligned && !address.is_multiple_of(4) => {
                        self.peek(lane, address, &mut word[..size.min(4) as usize])
                    }
                    4.. => self.read_checked(lane, address, &mut word),
                    _ => self.read_checked(lane, address, &mut word[..size as usize]),
                };
                row[lane] = u32::from_le_bytes(word);
            }
        }
        Ok(())
    }

    #[inline(never)]
    pub(crate) fn store_scattered(
        &mut self,
        addresses: &Addresses<W>,
        size: u32,
        from: &[Row<W>],
    ) -> Result<(), Flow> {
        self.probe(addresses, size, AccessKind::Write)?;
        for lane in each(self.lanes) {
            for (index, row) in from.iter().enumerate() {
                let word = row[lane].to_le_bytes();
                let address = addresses.get(lane) + 4 * index as u64;
                match size {
                    _ if self.allows_unaligned && !address.is_multiple_of(4) => (0..size.min(4) as usize)
                        .for_each(|at| self.write_checked(lane, address + at as u64, &word[at..=at])),
                    4.. => self.write_checked(lane, address, &word),
                    _ => self.write_checked(lane, address, &word[..size as usize]),
                }
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn holds(&self, address: u64, size: u64) -> bool {
        let offset = u64::from(address as u32);
        match window::of(address) {
            window::SHARED => self.shared_at(address, size as usize).is_some(),
            window::LOCAL => offset % u64::from(LOCAL_BYTES) + size <= 4 * self.locals.len() as u64,
            window::ARGUMENTS => offset + size <= self.launch.arguments.len() as u64,
            _ => self.global.check(DeviceAddr(address), size).is_ok(),
        }
    }

    /// Like [`Context::probe`], but observers are shown the access if it faults.
    pub fn require(&mut self, addresses: &Addresses<W>, size: u32, kind: AccessKind) -> Result<(), Flow> {
        let outcome = self.probe(addresses, size, kind);
        if outcome.is_err() && self.is_observed() {
            self.observe(addresses, size, kind);
        }
        outcome
    }

    /// Faults as the access would, without making it.
    pub fn probe(&mut self, addresses: &Addresses<W>, size: u32, kind: AccessKind) -> Result<(), Flow> {
        for lane in each(self.lanes) {
            let address = addresses.get(lane);
            if let Err((fault, problem)) = self.probe_one(address, size, kind) {
                let message = format!("the {size}-byte {} at {address:#x} {problem}", kind.noun());
                return Err(self.fail(fault, lane, message));
            }
        }
        Ok(())
    }

    /// Checks one lane's access. The error's text completes a sentence about the access.
    #[inline(always)]
    fn probe_one(
        &mut self,
        address: u64,
        size: u32,
        kind: AccessKind,
    ) -> Result<(), (FaultKind, &'static str)> {
        let illegal = |problem| Err((FaultKind::IllegalAddress, problem));
        let must_be_aligned = !self.allows_unaligned || kind == AccessKind::Atomic;
        if must_be_aligned && !address.is_multiple_of(size.into()) {
            return Err((FaultKind::Misaligned, "is misaligned"));
        }
        match window::of(address) {
            window::ARGUMENTS if kind != AccessKind::Read => return illegal("changes a kernel argument"),
            window::SHARED | window::LOCAL | window::ARGUMENTS if self.holds(address, size.into()) => {
                return Ok(());
            }
            window::SHARED => return illegal(self.shared_problem(address)),
            window::LOCAL => return illegal("is outside the thread's local memory"),
            window::LIBRARY_HEAP => {
                let problem = "is in the device library's own heap, which the software device lacks; \
                    `malloc` works in a code object that is not stripped";
                return Err((FaultKind::Unsupported, problem));
            }
            _ => {}
        }
        if kind != AccessKind::Read && self.global.is_read_only(DeviceAddr(address), size.into()) {
            return illegal("is in memory that the device may only read");
        }
        // Libraries update a byte or a half through the whole word around it.
        let may_overhang = size == 4 && address.is_multiple_of(4) && kind != AccessKind::Write;
        if !self.holds(address, if may_overhang { 1 } else { size.into() }) {
            if self.global.may_be_drivers(DeviceAddr(address)) {
                let problem = "is in memory of the GPU's driver, such as the heap of `malloc`, which no trace holds; \
                    record with --device soft";
                return Err((FaultKind::Unsupported, problem));
            }
            return illegal("is outside every allocation");
        }
        if self.global.page(DeviceAddr(address)).is_err() {
            return Err((FaultKind::Unsupported, "needs memory that cannot be loaded from the trace"));
        }
        self.effects.touch(address, size as usize, kind);
        Ok(())
    }

    /// Reads bytes that are there and aligned. False if their page cannot be loaded.
    #[inline(always)]
    pub(crate) fn read_checked(&self, lane: usize, address: u64, into: &mut [u8]) -> bool {
        let offset = address as u32 as usize;
        let length = into.len();
        match window::of(address) {
            window::SHARED => match self.shared_at(address, length) {
                Some(bytes) => into.copy_from_slice(bytes),
                None => return false,
            },
            window::ARGUMENTS => into.copy_from_slice(&self.launch.arguments[offset..][..length]),
            window::LOCAL => {
                for (byte, at) in into.iter_mut().zip(offset % LOCAL_BYTES as usize..) {
                    *byte = self.locals[at / 4][lane].to_le_bytes()[at % 4];
                }
            }
            _ => match self.global.page(DeviceAddr(address)) {
                Ok(page) => into.copy_from_slice(&page[offset % PAGE_SIZE..][..length]),
                Err(_) => return false,
            },
        }
        true
    }

    #[inline(always)]
    pub(crate) fn write_checked(&mut self, lane: usize, address: u64, from: &[u8]) {
        let offset = address as u32 as usize;
        match window::of(address) {
            window::SHARED => {
                if let Some(bytes) = self.shared_at_mut(address, from.len()) {
                    bytes.copy_from_slice(from);
                }
            }
            window::LOCAL => {
                for (&byte, at) in from.iter().zip(offset % LOCAL_BYTES as usize..) {
                    let word = &mut self.locals[at / 4][lane];
                    let shift = at % 4 * 8;
                    *word = *word & !(0xff << shift) | u32::from(byte) << shift;
                }
            }
            _ => {
                if let Ok(page) = self.global.page_mut(DeviceAddr(address)) {
                    page[offset % PAGE_SIZE..][..from.len()].copy_from_slice(from);
                }
            }
        }
    }
}
