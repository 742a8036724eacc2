//! Every buffer that there has been, with the calls that made and freed it.
//!
//! The pass over the device records keeps this list up to date. Findings use it to say which buffer an address
//! belongs to, and to tell an overrun from a use after free or from a host pointer.

use std::collections::BTreeMap;
use std::ops::Range;

use rewarp_api::check::{Access, Kind};
use rewarp_schema::EventIndex;
use rewarp_schema::device::MemoryKind;

use crate::draft::{Draft, Place};

/// The addresses of device memory, and of the windows of shared and local memory. The range begins below the first
/// buffer, by as much as a 32-bit index that has wrapped can reach.
const DEVICE_ADDRESSES: Range<u64> = 0x2000_0000_0000 - (1 << 36)..0x3800_0000_0000;
/// Where a process can have memory. Anything lower is a null pointer with an offset.
const HOST_ADDRESSES: Range<u64> = 0x1_0000..1 << 47;
/// An address at most this far outside a buffer is taken to be meant for it.
const NEAR: u64 = 1 << 20;

pub struct Buffer {
    pub bytes: Range<u64>,
    pub kind: MemoryKind,
    pub allocated: EventIndex,
    pub freed: Option<EventIndex>,
    /// Whether it is the heap that kernels allocate from.
    pub is_heap: bool,
}

impl Buffer {
    /// Adds to `draft` the offset of `address` in the buffer, and the calls that allocated and freed the buffer.
    pub fn mention(&self, draft: &mut Draft, address: u64) {
        let offset = address.wrapping_sub(self.bytes.start) as i64;
        let size = self.bytes.end - self.bytes.start;
        let what = match self.kind {
            _ if self.is_heap => "the heap for `malloc` and `new` in kernels, which has",
            MemoryKind::Variable | MemoryKind::Constant => "a variable of",
            _ => "a buffer of",
        };
        let text = format!("the address is at offset {offset} of {what} {size} bytes, allocated");
        draft.context.push(Place::Call(self.allocated).remark(text));
        if let Some(event) = self.freed {
            draft.context.push(Place::Call(event).remark("and freed"));
        }
    }

    fn distance_to(&self, address: u64) -> u64 {
        address.saturating_sub(self.bytes.end).max(self.bytes.start.saturating_sub(address))
    }
}

/// The buffers, by their first address. A freed buffer stays until any of its addresses is used again.
#[derive(Default)]
pub struct Buffers {
    by_start: BTreeMap<u64, Buffer>,
    /// Whether the program has used any device but the first.
    pub has_several_devices: bool,
}

impl Buffers {
    pub fn add(&mut self, buffer: Buffer) {
        while let Some((&start, old)) = self.by_start.range(..buffer.bytes.end).next_back()
            && old.bytes.end > buffer.bytes.start
        {
            self.by_start.remove(&start);
        }
        self.by_start.insert(buffer.bytes.start, buffer);
    }

    /// Marks the buffer at `start` as freed by `event`, and returns its bytes.
    pub fn free(&mut self, start: u64, event: EventIndex) -> Option<Range<u64>> {
        let buffer = self.by_start.get_mut(&start)?;
        buffer.freed = Some(event);
        Some(buffer.bytes.clone())
    }

    pub fn mark_heap(&mut self, start: u64) {
        if let Some(buffer) = self.by_start.get_mut(&start) {
            buffer.is_heap = true;
        }
    }

    pub fn holding(&self, address: u64) -> Option<&Buffer> {
        let (_, buffer) = self.by_start.range(..=address).next_back()?;
        if buffer.bytes.contains(&address) { Some(buffer) } else { None }
    }

    fn near(&self, address: u64) -> Option<&Buffer> {
        let below = self.by_start.range(..=address).next_back();
        let above = self.by_start.range(address..).next();
        let (_, nearest) = below.into_iter().chain(above).min_by_key(|(_, it)| it.distance_to(address))?;
        if nearest.distance_to(address) <= NEAR { Some(nearest) } else { None }
    }

    pub fn live(&self) -> impl Iterator<Item = &Buffer> {
        self.by_start.values().filter(|it| it.freed.is_none())
    }

    /// Adds to `draft` the buffer that the access was meant for. An overrun becomes a use after free, or a use of a
    /// host pointer, if the address shows that it is one.
    pub fn explain_access(&self, draft: &mut Draft, access: Access) {
        let address = access.address.0;
        let mut buffer = access.base.and_then(|base| self.holding(base.0)).or_else(|| self.holding(address));
        if draft.kind == Kind::OutOfBounds {
            buffer = buffer.or_else(|| self.near(address));
            let is_hosts = HOST_ADDRESSES.contains(&address) && !DEVICE_ADDRESSES.contains(&address);
            match buffer {
                Some(Buffer { freed: Some(_), .. }) => {
                    draft.kind = Kind::UseAfterFree;
                    draft.message = format!("{access} is in a buffer that has been freed");
                }
                None if is_hosts && access.base.is_none() => {
                    draft.kind = Kind::HostPointer;
                    draft.message = format!("{access} is in host memory, which the device cannot reach");
                }
                None if address < HOST_ADDRESSES.start => {
                    draft.message = format!("{access} is through a null pointer");
                }
                _ => {}
            }
        }
        // With one device, only a graph's memory can be out of a kernel's reach.
        if draft.kind == Kind::WrongDevice && !self.has_several_devices {
            draft.kind = Kind::UseAfterFree;
            draft.message =
                format!("{access} is in a graph's memory, which has been freed or not yet allocated");
        }
        if let Some(buffer) = buffer {
            buffer.mention(draft, address);
        }
    }
}
