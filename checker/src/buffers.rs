//! Every buffer that there has been, with the calls that made and freed it.

use std::collections::BTreeMap;
use std::ops::Range;

use rewarp_api::check::Kind;
use rewarp_schema::EventIndex;
use rewarp_schema::device::MemoryKind;

use crate::finding::{Draft, Place};

/// Device memory, and the windows of shared and local memory.
/// It begins below the first buffer by as much as a 32-bit index that has wrapped can reach.
const DEVICE_ADDRESSES: Range<u64> = 0x2000_0000_0000 - (1 << 36)..0x3800_0000_0000;
/// Where a process can have memory. Anything lower is a null pointer with an offset.
const HOST_ADDRESSES: Range<u64> = 0x1_0000..1 << 47;
/// An address at most this far outside a buffer is taken to be meant for it.
const NEAR: u64 = 1 << 20;

#[derive(Clone)]
pub struct Buffer {
    pub bytes: Range<u64>,
    pub kind: MemoryKind,
    pub allocated: EventIndex,
    pub freed: Option<EventIndex>,
}

/// By start. A freed buffer stays until its addresses are used again.
#[derive(Default)]
pub struct Buffers(BTreeMap<u64, Buffer>);

impl Buffers {
    pub fn add(&mut self, buffer: Buffer) {
        while let Some((&start, _)) =
            self.0.range(..buffer.bytes.end).next_back().filter(|(_, it)| it.bytes.end > buffer.bytes.start)
        {
            self.0.remove(&start);
        }
        self.0.insert(buffer.bytes.start, buffer);
    }

    pub fn free(&mut self, start: u64, event: EventIndex) -> Option<Range<u64>> {
        let buffer = self.0.get_mut(&start)?;
        buffer.freed = Some(event);
        Some(buffer.bytes.clone())
    }

    pub fn holding(&self, address: u64) -> Option<&Buffer> {
        self.0.range(..=address).next_back().map(|(_, it)| it).filter(|it| it.bytes.contains(&address))
    }

    fn near(&self, address: u64) -> Option<&Buffer> {
        let neighbours =
            self.0.range(..=address).next_back().into_iter().chain(self.0.range(address..).next());
        let distance =
            |it: &&Buffer| address.saturating_sub(it.bytes.end).max(it.bytes.start.saturating_sub(address));
        neighbours.map(|(_, it)| it).min_by_key(distance).filter(|it| distance(it) <= NEAR)
    }

    pub fn live(&self) -> impl Iterator<Item = &Buffer> {
        self.0.values().filter(|it| it.freed.is_none())
    }

    /// Adds the buffer that an access was meant for, and tells a stale or a host pointer from an overrun.
    pub fn explain(&self, draft: &mut Draft, address: u64, base: Option<u64>) {
        let buffer = base.and_then(|base| self.holding(base)).or_else(|| self.holding(address));
        let buffer = buffer.or_else(|| self.near(address).filter(|_| draft.kind == Kind::OutOfBounds));
        let access =
            draft.message.split_once(" is ").map_or(&draft.message[..], |(access, _)| access).to_owned();
        match (draft.kind, buffer) {
            (Kind::OutOfBounds, Some(Buffer { freed: Some(_), .. })) => {
                (draft.kind, draft.message) =
                    (Kind::UseAfterFree, format!("{access} is in a buffer that has been freed"));
            }
            (Kind::OutOfBounds, None)
                if HOST_ADDRESSES.contains(&address)
                    && !DEVICE_ADDRESSES.contains(&address)
                    && base.is_none() =>
            {
                (draft.kind, draft.message) =
                    (Kind::HostPointer, format!("{access} is in host memory, which the device cannot reach"));
            }
            (Kind::OutOfBounds, None) if address < HOST_ADDRESSES.start => {
                draft.message = format!("{access} is through a null pointer")
            }
            _ => {}
        }
        if let Some(Buffer { bytes, allocated, freed, kind }) = buffer {
            let (offset, size) = (address.wrapping_sub(bytes.start) as i64, bytes.end - bytes.start);
            let what = if matches!(kind, MemoryKind::Variable | MemoryKind::Constant) {
                "variable"
            } else {
                "buffer"
            };
            draft.context.push((
                Place::Call(*allocated),
                format!("the address is at offset {offset} of a {what} of {size} bytes, allocated"),
            ));
            draft.context.extend(freed.map(|event| (Place::Call(event), "and freed".into())));
        }
    }
}
