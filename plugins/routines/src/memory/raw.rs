//! The accesses of `Memory` that move bytes as they are, without reading them as numbers.

use super::runs::Runs;
use super::{Error, Memory, Result};
use crate::operand::Operand;
use rewarp_schema::DeviceAddr;

/// Bytes are copied in pieces of this size.
const PIECE: u64 = 1 << 20;

impl Memory {
    /// Faults and is noted as a load or a store of the operand would be.
    pub fn touch(&mut self, operand: &Operand, writes: bool) -> Result {
        let runs = Runs::of(operand, writes, &self.device)?;
        self.note(operand.buffer, writes, &runs);
        Ok(())
    }

    /// Copies bytes without noting them among [`Memory::uses`].
    pub fn copy_unseen(&mut self, from: DeviceAddr, to: DeviceAddr, len: u64) -> Result {
        let mut buffer = Vec::new();
        for offset in (0..len).step_by(PIECE as usize) {
            buffer.resize(PIECE.min(len - offset) as usize, 0);
            let source = DeviceAddr(from.0.wrapping_add(offset));
            let target = DeviceAddr(to.0.wrapping_add(offset));
            self.device.read(source, &mut buffer).map_err(|_| Error::Unavailable(source))?;
            self.device.write(target, &buffer).map_err(|_| Error::Unavailable(target))?;
        }
        Ok(())
    }
}
