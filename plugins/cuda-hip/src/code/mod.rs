//! Device code in all the forms that programs hand over, and the PTX inside it.

mod fatbin;

pub use fatbin::bundle;
pub use fatbin::{IMAGE_LIMIT, field};
use object::{Object, ObjectSection, ObjectSymbol};
use rewarp_api::plugin::{BadPointer, Call};
use rewarp_schema::HostAddr;

use crate::dialect::Prepared;

const MACHINE_CODE_ONLY: &str = "it has GPU machine code but no PTX, and the software device runs only PTX; \
    build it with `-gencode arch=compute_75,code=compute_75`, `-lineinfo` or `-G`, or record on a GPU";

const WRAPPER_MAGIC: u32 = 0x4662_43b1;
pub const ELF_MAGIC: u32 = u32::from_le_bytes(*b"\x7fELF");
const ELF_HEADER_BYTES: u64 = 64;

/// The architecture that the software device poses as.
const ARCHITECTURE: u32 = 80;

/// A fat binary, a cubin or PTX text.
#[derive(Clone, Debug, Default)]
pub struct Image {
    pub bytes: Vec<u8>,
    /// The images that this one was linked from. With no `bytes`, they are still to be linked.
    pub parts: Vec<Vec<u8>>,
}

impl Image {
    /// The APIs give no size: each format tells its own.
    pub fn read(call: &Call<'_>, at: u64) -> Result<Self, BadPointer> {
        if call.get::<u32>(at)? != WRAPPER_MAGIC {
            return read_bare(call, at).map(Self::from_bytes);
        }
        let wrapper = call.fields(at, 24)?;
        let (mut parts, list) = (Vec::new(), wrapper.get::<u64>(16));
        while wrapper.get::<u32>(4) == 2 && list != 0 {
            match call.get(list + 8 * parts.len() as u64)? {
                0 => break,
                part => parts.push(read_bare(call, part)?),
            }
        }
        Ok(Self { bytes: read_bare(call, wrapper.get(8))?, parts })
    }

    pub fn from_bytes(bytes: Vec<u8>) -> Self {
        let entries = fatbin::entries(&bytes).filter(|_| field(&bytes, 0) == Some(fatbin::MAGIC));
        let parts =
            entries.iter().flatten().filter(|it| it.kind == fatbin::LINK_INPUT).filter_map(|it| it.unpack());
        match parts.collect::<Vec<_>>() {
            parts if parts.is_empty() => Self { bytes, parts },
            parts => Self { bytes: Vec::new(), parts },
        }
    }

    /// PTX units, joined by NUL.
    pub fn ptx(&self) -> Option<Vec<u8>> {
        let units: Vec<_> = self.parts.iter().filter_map(|part| ptx_of(part)).collect();
        if units.is_empty() { ptx_of(&self.bytes) } else { Some(units.join(&0)) }
    }

    /// `None` if this is none of the three formats.
    pub fn prepare(self) -> Option<Prepared> {
        let ptx = self.ptx();
        let well_formed = match field::<u32>(&self.bytes, 0) {
            Some(fatbin::MAGIC) => fatbin::entries(&self.bytes).is_some(),
            Some(ELF_MAGIC) => true,
            _ => !self.parts.is_empty() || ptx.is_some(),
        };
        let native = if self.bytes.is_empty() { bundle(&self.parts) } else { self.bytes };
        well_formed.then(|| Prepared { portable: ptx.ok_or_else(|| MACHINE_CODE_ONLY.into()), native })
    }
}

fn read_bare(call: &Call<'_>, at: u64) -> Result<Vec<u8>, BadPointer> {
    let size = match call.get::<u32>(at)? {
        fatbin::MAGIC => fatbin::size(&call.bytes(at, fatbin::HEADER_BYTES as u64)?),
        ELF_MAGIC => elf_size(call, at),
        _ => return call.c_bytes(at),
    };
    call.bytes(at, size.filter(|&size| size <= fatbin::IMAGE_LIMIT).ok_or(BadPointer(HostAddr(at)))?)
}

/// The end of the last table or section.
pub fn elf_size(call: &Call<'_>, at: u64) -> Option<u64> {
    let header = call.bytes(at, ELF_HEADER_BYTES).ok()?;
    let table = |offset, size, count| {
        let len = u64::from(field::<u16>(&header, size)?) * u64::from(field::<u16>(&header, count)?);
        Some((field::<u64>(&header, offset)?, len))
    };
    let (segments, sections) = (table(32, 54, 56)?, table(40, 58, 60)?);
    let headers = call.bytes(at.checked_add(sections.0)?, sections.1).ok()?;
    let stored = headers.chunks_exact(64).filter(|it| field::<u32>(it, 4) != Some(object::elf::SHT_NOBITS));
    let extents = stored.filter_map(|it| field::<u64>(it, 24).zip(field::<u64>(it, 32)));
    let tables_end =
        [segments, sections].map(|(offset, len)| offset.saturating_add(len)).into_iter().max()?;
    // NVIDIA's own section types for shared and global memory have a size but no bytes.
    let readable = |&end: &u64| end <= tables_end || call.bytes(at.wrapping_add(end - 1), 1).is_ok();
    let ends =
        extents.filter(|&(offset, _)| offset >= tables_end).map(|(offset, len)| offset.saturating_add(len));
    ends.filter(readable).chain([tables_end]).max()
}

fn ptx_of(image: &[u8]) -> Option<Vec<u8>> {
    match field::<u32>(image, 0)? {
        fatbin::MAGIC => {
            let mut entries = fatbin::entries(image)?;
            entries.retain(|entry| matches!(entry.kind, fatbin::PTX | fatbin::ELF));
            // As a driver picks: the newest that the device can run, and otherwise the oldest.
            entries.sort_by_key(|it| {
                (it.kind, it.architecture > ARCHITECTURE, it.architecture.abs_diff(ARCHITECTURE))
            });
            entries.iter().find_map(|entry| {
                let code = entry.unpack()?;
                if entry.kind == fatbin::PTX { text(&code) } else { ptx_in_cubin(&code) }
            })
        }
        ELF_MAGIC => ptx_in_cubin(image),
        _ => text(image),
    }
}

fn text(bytes: &[u8]) -> Option<Vec<u8>> {
    let text = bytes.split(|&byte| byte == 0).next()?;
    text.windows(8).any(|word| word == b".version").then(|| text.to_vec())
}

/// A cubin that was built with `-G` or `-lineinfo` keeps its PTX, with NUL for line ends.
fn ptx_in_cubin(cubin: &[u8]) -> Option<Vec<u8>> {
    let file = object::read::elf::ElfFile64::<object::LittleEndian>::parse(cubin).ok()?;
    let sections =
        file.sections().filter(|it| it.name().is_ok_and(|name| name.starts_with(".nv_debug_ptx_txt")));
    let lines =
        |bytes: &[u8]| bytes.iter().map(|&byte| if byte == 0 { b'\n' } else { byte }).collect::<Vec<_>>();
    let units: Vec<_> = sections.filter_map(|section| text(&lines(section.data().ok()?))).collect();
    (!units.is_empty()).then(|| units.join(&0))
}

/// The architecture that PTX was written for: 75 for `.target sm_75`.
pub fn target(ptx: &[u8]) -> Option<u32> {
    let line =
        ptx.split(|&byte| byte == b'\n').find_map(|line| line.trim_ascii().strip_prefix(b".target"))?;
    let digits = line.trim_ascii().strip_prefix(b"sm_")?.split(|byte| !byte.is_ascii_digit()).next()?;
    str::from_utf8(digits).ok()?.parse().ok()
}

/// The `CUjitInputType` of an image.
pub fn link_input_kind(image: &[u8]) -> u32 {
    match field(image, 0) {
        Some(ELF_MAGIC) => 0,
        Some(fatbin::MAGIC) => 2,
        _ => 1,
    }
}

/// The variables in an image's machine code, and whether each is constant.
pub fn variable_names(image: &[u8]) -> Vec<(String, bool)> {
    if field(image, 0) == Some(fatbin::MAGIC) {
        let entries = fatbin::entries(image).unwrap_or_default();
        let cubins = entries.iter().filter(|it| it.kind != fatbin::PTX).filter_map(|it| it.unpack());
        return cubins.flat_map(|cubin| variables_in_cubin(&cubin)).collect();
    }
    variables_in_cubin(image)
}

fn variables_in_cubin(cubin: &[u8]) -> Vec<(String, bool)> {
    let Ok(file) = object::read::elf::ElfFile64::<object::LittleEndian>::parse(cubin) else {
        return Vec::new();
    };
    let variables = file.symbols().filter(|symbol| symbol.size() > 0).filter_map(|symbol| {
        let section = file.section_by_index(symbol.section_index()?).ok()?.name().ok()?;
        let constant = section == ".nv.constant3";
        (constant || section.starts_with(".nv.global")).then_some((symbol.name().ok()?.into(), constant))
    });
    variables.collect()
}

/// A kernel's name for people: demangled, without its return type and parameters.
pub fn display_name(linkage_name: &str) -> String {
    let options = cpp_demangle::DemangleOptions::new().no_params().no_return_type();
    let symbol = cpp_demangle::Symbol::new(linkage_name).ok().filter(|_| linkage_name.starts_with("_Z"));
    symbol.and_then(|symbol| symbol.demangle(&options).ok()).unwrap_or_else(|| linkage_name.into())
}
