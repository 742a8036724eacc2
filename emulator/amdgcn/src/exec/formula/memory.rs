//! The formulas of scalar loads, and of plain loads and stores in global and shared memory.

use rewarp_simt::Operation::And;
use rewarp_simt::{Address, Formula, Space, window};

use crate::decode::Encoding;
use crate::exec::Placed;
use crate::table::memory::{Kind, Transfer};

impl Placed<'_> {
    pub(super) fn describe_scalar_load(&self, f: &mut Formula, words: u32) -> Option<()> {
        let row = self.first_row(self.it.results[0])?;
        self.first_row(self.it.sources[0])?;
        let base = self.scalar_value(f, self.it.sources[0])?;
        let more = [self.scalar_value(f, self.it.sources[1])?[0], f.constant(0)];
        let offset = f.wide_constant(i64::from(self.it.immediate) as u64);
        let sum = f.add_wide(base, more);
        let [low, high] = f.add_wide(sum, offset);
        // Most scalar loads read the kernel's arguments.
        let base = [f.apply_constant(And, low, !3), f.guess_constant(high, (window::ARGUMENTS >> 32) as u32)];
        let loaded = f.load(Address { space: Space::Global, base, offset: 0 }, 4 * words)?;
        (row..).zip(loaded).for_each(|(row, word)| f.set(row, word));
        Some(())
    }

    pub(super) fn describe_access(&self, f: &mut Formula, transfer: Transfer) -> Option<()> {
        let it = &self.it;
        let [address, data, more, scalar] = it.sources;
        self.narrow_to_exec(f);
        let vector = self.integer_value(f, address)?;
        let (space, base) = match it.encoding {
            Encoding::Shared => (Space::Shared, vector),
            Encoding::Global if address.words == 2 => (Space::Global, vector),
            Encoding::Global => {
                let scalar = self.scalar_value(f, scalar)?;
                (Space::Global, f.add_wide(vector, scalar))
            }
            _ => return None,
        };
        let pieces = self.pieces(transfer);
        let addresses = pieces.offsets[..pieces.count].iter().map(|&offset| Address { space, base, offset });
        let words = transfer.bytes.div_ceil(4);
        match transfer.kind {
            // A load that bypasses the caches may be a poll.
            Kind::Load { signed, half: None } if !it.modifiers.glc && !it.modifiers.scc => {
                let mut loaded = Vec::new();
                for address in addresses {
                    loaded.extend(f.load(address, transfer.bytes)?);
                }
                if signed {
                    loaded[0] = f.extend(loaded[0], 8 * transfer.bytes, true);
                }
                (self.first_row(it.results[0])?..).zip(loaded).for_each(|(row, word)| f.set(row, word));
            }
            Kind::Store { high: false } => {
                for (address, operand) in addresses.zip([data, more]) {
                    let first = self.first_row(operand)?;
                    let stored = (first..first + words).map(|row| f.row(row)).collect();
                    f.store(address, transfer.bytes, stored)?;
                }
            }
            _ => return None,
        }
        Some(())
    }
}
