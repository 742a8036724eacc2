//! Reads NVIDIA's fat binaries: containers of PTX and machine code for several architectures.

use std::io::Read;

use rewarp_api::plugin::{Fields, Plain};

pub const MAGIC: u32 = 0xba55_ed50;
pub const HEADER_BYTES: usize = 16;
/// The most bytes of one image, packed or not.
pub const IMAGE_LIMIT: u64 = 2 << 30;

const ENTRY_BYTES: usize = 64;
const LZ4: u64 = 0x2000;
const ZSTD: u64 = 0x8000;
/// No LZ4 block expands further.
const LZ4_RATIO: u64 = 255;

pub const PTX: u16 = 1;
pub const ELF: u16 = 2;
/// rewarp's own kind: linking is put off until the result is loaded, so that its PTX is not lost.
pub const LINK_INPUT: u16 = 0x7277;

pub struct Entry<'a> {
    pub kind: u16,
    /// 80 for `sm_80`.
    pub architecture: u32,
    flags: u64,
    unpacked_bytes: u64,
    payload: &'a [u8],
}

pub fn field<T: Plain>(bytes: &[u8], offset: usize) -> Option<T> {
    Some(T::from_bytes(bytes.get(offset..offset.checked_add(T::BYTES)?)?))
}

/// The size of the whole fat binary that begins with `header`.
pub fn size(header: &[u8]) -> Option<u64> {
    u64::from(field::<u16>(header, 6)?).checked_add(field(header, 8)?).filter(|&size| size <= IMAGE_LIMIT)
}

/// What `cuLinkComplete` hands to the program.
pub fn bundle(inputs: &[Vec<u8>]) -> Vec<u8> {
    let mut bytes = Fields::zeroed(HEADER_BYTES);
    for input in inputs {
        let mut entry = Fields::zeroed(ENTRY_BYTES);
        entry.set(0, LINK_INPUT).set(4, ENTRY_BYTES as u32).set(8, input.len() as u64);
        bytes.0.extend(entry.0.iter().chain(input));
    }
    let len = bytes.0.len() - HEADER_BYTES;
    bytes.set(0, MAGIC).set(4, [1, HEADER_BYTES as u16]).set(8, len as u64);
    bytes.0
}

/// `None` if the container is malformed.
pub fn entries(fatbin: &[u8]) -> Option<Vec<Entry<'_>>> {
    let mut rest = fatbin.get(field::<u16>(fatbin, 6)?.into()..size(fatbin)? as usize)?;
    let mut entries = Vec::new();
    while !rest.is_empty() {
        let header_bytes = Some(field::<u32>(rest, 4)? as usize).filter(|&len| len >= ENTRY_BYTES)?;
        let (header, after) = rest.split_at_checked(header_bytes)?;
        let mut payload;
        (payload, rest) = after.split_at_checked(field::<u64>(header, 8)? as usize)?;
        let flags: u64 = field(header, 40)?;
        if flags & (LZ4 | ZSTD) != 0 {
            payload = payload.get(..field::<u32>(header, 16)? as usize)?;
        }
        let (kind, architecture, unpacked_bytes) =
            (field(header, 0)?, field(header, 28)?, field(header, 56)?);
        entries.push(Entry { kind, architecture, flags, unpacked_bytes, payload });
    }
    Some(entries)
}

impl Entry<'_> {
    pub fn unpack(&self) -> Option<Vec<u8>> {
        let limit = self.unpacked_bytes.min(IMAGE_LIMIT);
        if self.flags & ZSTD != 0 {
            let mut bytes = Vec::new();
            let decoder = zstd::Decoder::with_buffer(self.payload).ok()?.single_frame();
            decoder.take(limit).read_to_end(&mut bytes).ok().map(|_| bytes)
        } else if self.flags & LZ4 != 0 {
            lz4_flex::block::decompress(
                self.payload,
                limit.min(LZ4_RATIO * self.payload.len() as u64) as usize,
            )
            .ok()
        } else {
            Some(self.payload.to_vec())
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const TEXT: &[u8] = b".version 8.0\n.target sm_75\n.address_size 64\n";

    fn container(flags: u64) -> Vec<u8> {
        let payload = match flags {
            LZ4 => lz4_flex::block::compress(TEXT),
            ZSTD => zstd::encode_all(TEXT, 1).unwrap(),
            _ => TEXT.to_vec(),
        };
        let (mut fields, len) = (Fields::zeroed(HEADER_BYTES + ENTRY_BYTES), payload.len() as u64);
        fields.set(0, MAGIC).set(6, HEADER_BYTES as u16).set(8, ENTRY_BYTES as u64 + len);
        fields.set(16, PTX).set(20, ENTRY_BYTES as u32).set(24, len).set(32, len as u32).set(44, 75u32);
        fields.set(56, flags).set(72, TEXT.len() as u64);
        [fields.0, payload].concat()
    }

    #[test]
    fn each_compression_unpacks() {
        for flags in [0, LZ4, ZSTD] {
            let bytes = container(flags);
            let entry = &entries(&bytes).unwrap()[0];
            assert_eq!((entry.kind, entry.architecture, entry.unpack().unwrap()), (PTX, 75, TEXT.to_vec()));
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), cases: 2000, ..Default::default() })]

        #[test]
        fn damage_never_yields_more_than_the_input_allows(
            flags in prop::sample::select(vec![0, LZ4, ZSTD]),
            edits in prop::collection::vec((0..120usize, any::<u8>()), 1..4),
        ) {
            let mut bytes = container(flags);
            edits.into_iter().for_each(|(at, byte)| bytes[at] = byte);
            for code in entries(&bytes).unwrap_or_default().iter().filter_map(Entry::unpack) {
                prop_assert!(code.len() < 1 << 20);
            }
        }
    }
}
