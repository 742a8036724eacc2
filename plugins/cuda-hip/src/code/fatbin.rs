//! Reads NVIDIA's fat binaries: containers of PTX and machine code for several architectures.

use std::io::Read;

use rewarp_api::plugin::Plain;
use zerocopy::{FromBytes, Immutable, IntoBytes};

pub const MAGIC: u32 = 0xba55_ed50;
pub const HEADER_BYTES: usize = size_of::<Header>();
/// The most bytes of one image, packed or not.
pub const IMAGE_LIMIT: u64 = 2 << 30;

/// The flags of an entry.
const LZ4: u64 = 0x2000;
const ZSTD: u64 = 0x8000;
const FOR_ONE_ARCHITECTURE: u64 = 0x10_0000;
const FOR_FAMILY: u64 = 0x20_0000;
/// No LZ4 block expands further.
const LZ4_RATIO: u64 = 255;

pub const PTX: u16 = 1;
pub const ELF: u16 = 2;
/// rewarp's own kind: linking is put off until the result is loaded, so that its PTX is not lost.
pub const LINK_INPUT: u16 = 0x7277;

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Header {
    magic: u32,
    version: u16,
    header_bytes: u16,
    entries_bytes: u64,
}

#[derive(Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct EntryHeader {
    kind: u16,
    _version: u16,
    header_bytes: u32,
    /// The size of the payload, with its padding.
    payload_bytes: u64,
    packed_bytes: u32,
    _options: u32,
    _code_version: u32,
    architecture: u32,
    _name: [u32; 2],
    flags: u64,
    _reserved: u64,
    unpacked_bytes: u64,
}

pub struct Entry<'a> {
    pub kind: u16,
    /// 80 for `sm_80`.
    pub architecture: u32,
    flags: u64,
    unpacked_bytes: u64,
    payload: &'a [u8],
}

/// The GPUs that code runs on, from the most to the fewest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reach {
    General,
    Family,
    OneArchitecture,
}

impl Reach {
    /// As in `sm_90a`.
    pub fn suffix(self) -> &'static str {
        match self {
            Self::General => "",
            Self::Family => "f",
            Self::OneArchitecture => "a",
        }
    }
}

pub fn field<T: Plain>(bytes: &[u8], offset: usize) -> Option<T> {
    Some(T::from_bytes(bytes.get(offset..offset.checked_add(T::BYTES)?)?))
}

/// The size of the whole fat binary that begins with `bytes`.
pub fn size(bytes: &[u8]) -> Option<u64> {
    let (header, _) = Header::read_from_prefix(bytes).ok()?;
    header.entries_bytes.checked_add(header.header_bytes.into()).filter(|&size| size <= IMAGE_LIMIT)
}

/// A fat binary of these entries.
fn wrap(entries: &[u8]) -> Vec<u8> {
    let header = Header {
        magic: MAGIC,
        version: 1,
        header_bytes: HEADER_BYTES as u16,
        entries_bytes: entries.len() as u64,
    };
    [header.as_bytes(), entries].concat()
}

impl EntryHeader {
    fn new(kind: u16, payload: &[u8]) -> Self {
        Self {
            kind,
            header_bytes: size_of::<Self>() as u32,
            payload_bytes: payload.len() as u64,
            ..Self::default()
        }
    }
}

/// What `cuLinkComplete` hands to the program.
pub fn bundle(inputs: &[Vec<u8>]) -> Vec<u8> {
    let mut entries = Vec::new();
    for input in inputs {
        entries.extend(EntryHeader::new(LINK_INPUT, input).as_bytes());
        entries.extend(input);
    }
    wrap(&entries)
}

/// The entries of a fat binary. `None` if it is malformed.
pub fn entries(fatbin: &[u8]) -> Option<Vec<Entry<'_>>> {
    let (header, _) = Header::read_from_prefix(fatbin).ok()?;
    let mut rest = fatbin.get(header.header_bytes.into()..size(fatbin)? as usize)?;
    let mut entries = Vec::new();
    while !rest.is_empty() {
        let (header, _) = EntryHeader::read_from_prefix(rest).ok()?;
        if (header.header_bytes as usize) < size_of::<EntryHeader>() {
            return None;
        }
        let mut payload;
        (payload, rest) =
            rest.get(header.header_bytes as usize..)?.split_at_checked(header.payload_bytes as usize)?;
        if header.flags & (LZ4 | ZSTD) != 0 {
            payload = payload.get(..header.packed_bytes as usize)?;
        }
        let EntryHeader { kind, architecture, flags, unpacked_bytes, .. } = header;
        entries.push(Entry { kind, architecture, flags, unpacked_bytes, payload });
    }
    Some(entries)
}

impl Entry<'_> {
    pub fn reach(&self) -> Reach {
        if self.flags & FOR_ONE_ARCHITECTURE != 0 {
            Reach::OneArchitecture
        } else if self.flags & FOR_FAMILY != 0 {
            Reach::Family
        } else {
            Reach::General
        }
    }

    pub fn unpack(&self) -> Option<Vec<u8>> {
        let limit = self.unpacked_bytes.min(IMAGE_LIMIT);
        if self.flags & ZSTD != 0 {
            let mut bytes = Vec::new();
            let decoder = zstd::Decoder::with_buffer(self.payload).ok()?.single_frame();
            decoder.take(limit).read_to_end(&mut bytes).ok()?;
            Some(bytes)
        } else if self.flags & LZ4 != 0 {
            let limit = limit.min(LZ4_RATIO * self.payload.len() as u64);
            lz4_flex::block::decompress(self.payload, limit as usize).ok()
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
        let header = EntryHeader {
            packed_bytes: payload.len() as u32,
            architecture: 75,
            flags,
            unpacked_bytes: TEXT.len() as u64,
            ..EntryHeader::new(PTX, &payload)
        };
        wrap(&[header.as_bytes(), &payload].concat())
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
