//! Reads clang's offload bundles: containers of one code object for each architecture.
//!
//! A bundle is to HIP what a fat binary is to CUDA. This unpacks one, and picks the code object for a device.

use std::collections::BTreeMap;
use std::io::Read;

use object::{Object, ObjectSection, ObjectSymbol, SectionKind, SymbolKind};
use rewarp_amdgcn::{ARCHITECTURES, processor};
use rewarp_api::PAGE_SIZE;
use rewarp_api::plugin::{BadPointer, Call};
use rewarp_schema::HostAddr;
use zerocopy::FromBytes;

use crate::code::{ELF_MAGIC, IMAGE_LIMIT, Image, elf_size, field};
use crate::dialect::Prepared;
use crate::machine::Machine;
use crate::structures::launches::FatbinWrapper;

const WRAPPER_MAGIC: u32 = 0x4849_5046;
/// The wrapper of a build whose code has been moved out to `.kpack` archives. It is all that such an image holds.
const SPLIT_MAGIC: u32 = 0x4b50_4948;
const MAGIC: &[u8] = b"__CLANG_OFFLOAD_BUNDLE__";
const PACKED_MAGIC: u32 = u32::from_le_bytes(*b"CCOB");
const LONGEST_PACKED_HEADER: u64 = 32;
const HASH_BYTES: usize = 8;
/// The methods of compression.
const ZLIB: u16 = 0;
const ZSTD: u16 = 1;
const ENTRY_LIMIT: u64 = 4096;
const NAME_LIMIT: u64 = 4096;

/// A code object's architecture, and where it lies.
struct Entry {
    architecture: String,
    offset: u64,
    len: u64,
}

/// The entry's name follows.
#[derive(FromBytes)]
#[repr(C)]
struct EntryHeader {
    offset: u64,
    len: u64,
    name_len: u64,
}

/// How a compressed bundle begins. Its sizes follow, in a form that depends on the version.
#[derive(FromBytes)]
#[repr(C)]
struct PackedHeader {
    _magic: u32,
    version: u16,
    method: u16,
}

struct Packed<'a> {
    method: u16,
    /// The size of the whole compressed bundle. The first version does not give it.
    whole_bytes: Option<u64>,
    unpacked_bytes: u64,
    /// From the end of the header on.
    payload: &'a [u8],
}

/// Lists a bundle's code objects for AMD's GPUs. `bytes` reads a part of the bundle, by offset and length.
fn entries(bytes: impl Fn(u64, u64) -> Option<Vec<u8>>) -> Option<Vec<Entry>> {
    const ENTRY_BYTES: u64 = size_of::<EntryHeader>() as u64;
    let header = bytes(0, (MAGIC.len() + size_of::<u64>()) as u64)?;
    let count: u64 = field(header.strip_prefix(MAGIC)?, 0)?;
    if count > ENTRY_LIMIT {
        return None;
    }
    let mut entries = Vec::new();
    let mut at = header.len() as u64;
    for _ in 0..count {
        let EntryHeader { offset, len, name_len } =
            EntryHeader::read_from_bytes(&bytes(at, ENTRY_BYTES)?).ok()?;
        if name_len > NAME_LIMIT || offset.checked_add(len)? > IMAGE_LIMIT {
            return None;
        }
        let name = bytes(at + ENTRY_BYTES, name_len)?;
        at += ENTRY_BYTES + name_len;
        // As in `hipv4-amdgcn-amd-amdhsa--gfx90a:xnack-`.
        let name = String::from_utf8_lossy(&name);
        if let Some((_, target)) = name.split_once("amdhsa-") {
            let architecture = processor(target).unwrap_or(target.trim_start_matches('-')).into();
            entries.push(Entry { architecture, offset, len });
        }
    }
    Some(entries)
}

fn part(bytes: &[u8], offset: u64, len: u64) -> Option<&[u8]> {
    bytes.get(offset as usize..offset.checked_add(len)? as usize)
}

/// Each architecture with its code object. `None` if the image is malformed.
pub fn code_objects(image: &[u8]) -> Option<Vec<(String, &[u8])>> {
    if field(image, 0) == Some(ELF_MAGIC) {
        return Some(vec![(String::new(), image)]);
    }
    let entries = entries(|offset, len| part(image, offset, len).map(Vec::from))?;
    entries.into_iter().map(|it| Some((it.architecture, part(image, it.offset, it.len)?))).collect()
}

impl<'a> Packed<'a> {
    fn parse(bytes: &'a [u8]) -> Option<Self> {
        let (header, rest) = PackedHeader::read_from_prefix(bytes).ok()?;
        let (whole_bytes, unpacked_bytes, rest) = match header.version {
            1 => u32::read_from_prefix(rest).map(|(unpacked, rest)| (None, unpacked.into(), rest)).ok()?,
            2 => <[u32; 2]>::read_from_prefix(rest)
                .map(|([whole, unpacked], rest)| (Some(whole.into()), unpacked.into(), rest))
                .ok()?,
            3 => <[u64; 2]>::read_from_prefix(rest)
                .map(|([whole, unpacked], rest)| (Some(whole), unpacked, rest))
                .ok()?,
            _ => return None,
        };
        if whole_bytes.unwrap_or(0).max(unpacked_bytes) > IMAGE_LIMIT {
            return None;
        }
        Some(Self { method: header.method, whole_bytes, unpacked_bytes, payload: rest.get(HASH_BYTES..)? })
    }
}

fn unpack(image: Vec<u8>) -> Option<Vec<u8>> {
    if field(&image, 0) != Some(PACKED_MAGIC) {
        return Some(image);
    }
    let packed = Packed::parse(&image)?;
    let decoder: Box<dyn Read> = match packed.method {
        ZLIB => Box::new(flate2::read::ZlibDecoder::new(packed.payload)),
        ZSTD => Box::new(zstd::Decoder::new(packed.payload).ok()?.single_frame()),
        _ => return None,
    };
    let mut bytes = Vec::new();
    decoder.take(packed.unpacked_bytes).read_to_end(&mut bytes).ok()?;
    Some(bytes)
}

/// The size of the compressed bundle at `at`. Where the header gives none, it is the unpacked size, cut at the first
/// page that cannot be read.
fn packed_size(call: &Call<'_>, at: u64) -> Option<u64> {
    let header = call.bytes(at, LONGEST_PACKED_HEADER).ok()?;
    let packed = Packed::parse(&header)?;
    packed.whole_bytes.or_else(|| {
        let most = LONGEST_PACKED_HEADER + packed.unpacked_bytes;
        let mut pages = (at.next_multiple_of(PAGE_SIZE as u64) - at..most).step_by(PAGE_SIZE);
        Some(pages.find(|&page| call.bytes(at + page, 1).is_err()).unwrap_or(most))
    })
}

/// Reads the image at `at` from the program. The APIs give no size: each format tells its own. Bytes of no known format
/// give an empty image.
pub fn read(call: &Call<'_>, mut at: u64) -> Result<Image, BadPointer> {
    if call.get::<u32>(at)? == WRAPPER_MAGIC {
        at = call.get::<FatbinWrapper>(at)?.data;
    }
    let bytes = |offset: u64, len| call.bytes(at.wrapping_add(offset), len).ok();
    let len = match call.get::<u32>(at)? {
        SPLIT_MAGIC => Some(size_of::<u32>() as u64),
        ELF_MAGIC => elf_size(call, at),
        PACKED_MAGIC => packed_size(call, at),
        _ => entries(bytes).and_then(|all| all.iter().map(|it| it.offset + it.len).max()).or(Some(0)),
    };
    let len = len.filter(|&len| len <= IMAGE_LIMIT).ok_or(BadPointer(HostAddr(at)))?;
    Ok(Image { bytes: call.bytes(at, len)?, parts: Vec::new() })
}

/// The first of an image's architectures that the software device runs.
pub fn runnable_architecture(image: Image) -> Option<&'static str> {
    let image = unpack(image.bytes)?;
    let objects = code_objects(&image)?;
    ARCHITECTURES.into_iter().find(|wanted| objects.iter().any(|it| it.0 == *wanted))
}

pub fn prepare(image: Image, machine: &Machine) -> Option<Prepared> {
    if field(&image.bytes, 0) == Some(SPLIT_MAGIC) {
        let reason =
            "it lies in `.kpack` archives, which are not supported; use a build of ROCm that is not split";
        return Some(Prepared {
            portable: Err(reason.into()),
            native: Vec::new(),
            managed: Vec::new(),
            losses: Vec::new(),
        });
    }
    let native = unpack(image.bytes)?;
    let objects = code_objects(&native)?;
    let own = ARCHITECTURES.into_iter().filter(|it| machine.target.starts_with(it));
    let found =
        own.chain(ARCHITECTURES).chain([""]).find_map(|wanted| objects.iter().find(|it| it.0 == wanted));
    let portable = found.map(|it| it.1.to_vec()).ok_or_else(|| {
        let has: Vec<_> = objects.iter().map(|it| it.0.escape_default().to_string()).collect();
        format!(
            "it has code for {}, and the software device runs {}; add `--offload-arch={}` to the build",
            if has.is_empty() { "no AMD GPU".into() } else { has.join(", ") },
            ARCHITECTURES.join(", "),
            ARCHITECTURES[0]
        )
    });
    Some(Prepared { portable, native, managed: Vec::new(), losses: Vec::new() })
}

/// A variable of a code object.
pub struct Symbol {
    pub address: u64,
    pub size: u64,
    pub is_constant: bool,
}

/// The variables of a code object, by name.
pub fn variables(code: &[u8]) -> BTreeMap<String, Symbol> {
    let Ok(file) = object::read::elf::ElfFile64::<object::LittleEndian>::parse(code) else {
        return BTreeMap::new();
    };
    let variables = file.dynamic_symbols().filter(|it| it.kind() == SymbolKind::Data).filter_map(|symbol| {
        let is_constant =
            file.section_by_index(symbol.section_index()?).ok()?.kind() == SectionKind::ReadOnlyData;
        let name = symbol.name().ok().filter(|name| !name.ends_with(".kd"))?;
        Some((name.into(), Symbol { address: symbol.address(), size: symbol.size(), is_constant }))
    });
    variables.collect()
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::hip::machine::posing_as;

    fn bundle() -> Vec<u8> {
        let names = [
            "host-x86_64-unknown-linux-",
            "hipv4-amdgcn-amd-amdhsa--gfx9-4-generic:xnack+",
            "hip-amdgcn-amd-amdhsa-gfx90a",
        ];
        let mut bytes = [MAGIC, &3u64.to_le_bytes()].concat();
        for (name, offset) in names.into_iter().zip(256u64..) {
            bytes.extend([offset, 1, name.len() as u64].map(u64::to_le_bytes).concat());
            bytes.extend(name.bytes());
        }
        bytes.resize(256, 0);
        [&bytes[..], b"abc"].concat()
    }

    fn packed(version: u16, zstd: bool) -> Vec<u8> {
        let contents = bundle();
        let mut zlib = flate2::write::ZlibEncoder::new(Vec::new(), Default::default());
        zlib.write_all(&contents).unwrap();
        let payload = if zstd { zstd::encode_all(&contents[..], 0) } else { zlib.finish() }.unwrap();
        let len = contents.len() as u64;
        let sizes =
            [&len.to_le_bytes()[..4], &(len << 32).to_le_bytes(), &(u128::from(len) << 64).to_le_bytes()];
        [
            b"CCOB",
            &version.to_le_bytes()[..],
            &[zstd.into(), 0],
            sizes[version as usize - 1],
            &[0; 8],
            &payload,
        ]
        .concat()
    }

    fn code_for(architecture: &'static str, bytes: Vec<u8>) -> Option<Vec<u8>> {
        prepare(Image { bytes, parts: Vec::new() }, &posing_as(architecture, 0))?.portable.ok()
    }

    #[test]
    fn each_form_gives_the_code_of_the_machine() {
        for bytes in [bundle(), packed(1, false), packed(2, true), packed(3, true), packed(3, false)] {
            assert_eq!(code_for("gfx942", bytes.clone()).unwrap(), b"b");
            assert_eq!(code_for("gfx90a", bytes).unwrap(), b"c");
        }
    }

    #[test]
    fn code_in_archives_is_refused_by_name() {
        let prepared = prepare(Image { bytes: b"HIPK".into(), parts: Vec::new() }, &posing_as("gfx942", 0));
        assert!(prepared.unwrap().portable.unwrap_err().contains(".kpack"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]
        #[test]
        fn damage_never_yields_more_than_the_input_holds(at in 0..259usize, byte: u8, len in 0..400usize, compress: bool) {
            let mut bytes = if compress { packed(3, true) } else { bundle() };
            let at = at % bytes.len();
            bytes[at] = byte;
            bytes.truncate(len);
            prop_assert!(code_for("gfx942", bytes).is_none_or(|code| code.len() <= 259));
        }
    }
}
