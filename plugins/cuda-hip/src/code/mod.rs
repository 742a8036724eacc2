//! Reads device code in all the forms in which programs hand it over, and finds the PTX inside it.
//!
//! An [`Image`] is a fat binary, a cubin or PTX text. A driver gets it as it is, but the software device can run only
//! PTX.

mod choice;
mod cubin;
mod fatbin;

use cubin::Ptx;
pub use fatbin::{IMAGE_LIMIT, bundle, field};
use object::LittleEndian as LE;
use object::elf::{EM_X86_64, FileHeader64, SHT_NOBITS, SectionHeader64};
use rewarp_api::plugin::{BadPointer, Call};
use rewarp_schema::HostAddr;

use crate::dialect::Prepared;
use crate::machine::Machine;
use crate::structures::launches::FatbinWrapper;

const MACHINE_CODE_ONLY: &str = "it has GPU machine code but no PTX, and the software device runs only PTX; \
    build it with `-gencode arch=compute_75,code=compute_75`, `-lineinfo` or `-G`, or record on a GPU";

const WRAPPER_MAGIC: u32 = 0x4662_43b1;
pub const ELF_MAGIC: u32 = u32::from_le_bytes(*b"\x7fELF");
/// The version of a wrapper that lists the fat binaries that its own was linked from.
const WITH_PARTS: u32 = 2;

const ARCHIVE_MAGIC: &[u8] = b"!<arch>\n";

/// `CUjitInputType`
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LinkInput {
    Cubin = 0,
    Ptx = 1,
    Fatbin = 2,
    /// A host's object file, with device code in it.
    Object = 3,
    /// An archive of those.
    Library = 4,
}

/// A fat binary, a cubin or PTX text.
#[derive(Clone, Debug, Default)]
pub struct Image {
    pub bytes: Vec<u8>,
    /// The images that this one was linked from. With no `bytes`, they are still to be linked.
    pub parts: Vec<Vec<u8>>,
}

impl Image {
    /// Reads the image at `at` from the program. The APIs give no size: each format tells its own.
    pub fn read(call: &Call<'_>, at: u64) -> Result<Self, BadPointer> {
        if call.get::<u32>(at)? != WRAPPER_MAGIC {
            return read_bare(call, at).map(Self::from_bytes);
        }
        let wrapper: FatbinWrapper = call.get(at)?;
        let has_parts = wrapper.version == WITH_PARTS && wrapper.parts != 0;
        let parts = if has_parts { read_list(call, wrapper.parts)? } else { Vec::new() };
        Ok(Self { bytes: read_bare(call, wrapper.data)?, parts })
    }

    pub fn from_bytes(bytes: Vec<u8>) -> Self {
        if field(&bytes, 0) != Some(fatbin::MAGIC) {
            return Self { bytes, parts: Vec::new() };
        }
        let entries = fatbin::entries(&bytes).unwrap_or_default();
        let inputs = entries.iter().filter(|entry| entry.kind == fatbin::LINK_INPUT);
        let parts: Vec<_> = inputs.filter_map(|entry| entry.unpack()).collect();
        if parts.is_empty() { Self { bytes, parts } } else { Self { bytes: Vec::new(), parts } }
    }

    /// The oldest of the architectures that a fat binary has code for.
    pub fn oldest_architecture(&self) -> Option<u32> {
        fatbin::entries(&self.bytes)?.iter().map(|entry| entry.architecture).min()
    }

    /// The PTX of the image's parts, or else its own. A part without PTX is left out, as it may be a library that no
    /// kernel calls. A kernel that does call it faults, and names the function.
    fn ptx(&self, machine: &Machine) -> Result<Ptx, String> {
        let mut units = Vec::new();
        let mut losses = Vec::new();
        for part in &self.parts {
            match ptx_of(part, machine) {
                Ok(ptx) => {
                    units.push(ptx.text);
                    losses.extend(ptx.losses);
                }
                Err(why) => tracing::info!("a part of the device code is left out: {why}"),
            }
        }
        if units.is_empty() { ptx_of(&self.bytes, machine) } else { Ok(Ptx { text: units.join(&0), losses }) }
    }

    /// Whether the driver must link the parts. Linked code is machine code for one generation of GPUs, so for another
    /// it must be linked again.
    fn needs_linking(&self, machine: &Machine) -> bool {
        if self.bytes.is_empty() {
            return true;
        }
        if !machine.is_real || self.parts.is_empty() {
            return false;
        }
        let own = machine.architecture() as u32;
        let compatible = own / 10 * 10..=own;
        let entries = fatbin::entries(&self.bytes).unwrap_or_default();
        !entries.iter().any(|entry| compatible.contains(&entry.architecture))
    }

    /// Finds the code that the software device and a driver get for `machine`. `None` if the image is malformed.
    pub fn prepare(self, machine: &Machine) -> Option<Prepared> {
        let ptx = self.ptx(machine);
        let is_well_formed = match field::<u32>(&self.bytes, 0) {
            Some(fatbin::MAGIC) => fatbin::entries(&self.bytes).is_some(),
            Some(ELF_MAGIC) => true,
            _ => !self.parts.is_empty() || ptx.is_ok(),
        };
        if !is_well_formed {
            return None;
        }
        let native = if self.needs_linking(machine) { bundle(&self.parts) } else { self.bytes };
        Some(match ptx {
            Ok(Ptx { text, losses }) => {
                Prepared { managed: managed_variables(&text), portable: Ok(text), native, losses }
            }
            Err(why) => Prepared { portable: Err(why), native, managed: Vec::new(), losses: Vec::new() },
        })
    }
}

/// The images in a list of pointers that ends with null.
fn read_list(call: &Call<'_>, list: u64) -> Result<Vec<Vec<u8>>, BadPointer> {
    let mut images = Vec::new();
    loop {
        match call.get(list + (size_of::<u64>() * images.len()) as u64)? {
            0 => return Ok(images),
            image => images.push(read_bare(call, image)?),
        }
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

/// The size of the ELF file at `at`, which is the end of its last table or section.
pub fn elf_size(call: &Call<'_>, at: u64) -> Option<u64> {
    let bytes = call.bytes(at, size_of::<FileHeader64<LE>>() as u64).ok()?;
    let (header, _) = object::from_bytes::<FileHeader64<LE>>(&bytes).ok()?;
    let segments_bytes = u64::from(header.e_phentsize.get(LE)) * u64::from(header.e_phnum.get(LE));
    let sections_bytes = u64::from(header.e_shentsize.get(LE)) * u64::from(header.e_shnum.get(LE));
    let segments_end = header.e_phoff.get(LE).checked_add(segments_bytes)?;
    let tables_end = header.e_shoff.get(LE).checked_add(sections_bytes)?.max(segments_end);

    let table = call.bytes(at.checked_add(header.e_shoff.get(LE))?, sections_bytes).ok()?;
    let mut size = tables_end;
    for entry in table.chunks_exact(size_of::<SectionHeader64<LE>>()) {
        let (section, _) = object::from_bytes::<SectionHeader64<LE>>(entry).ok()?;
        let start = section.sh_offset.get(LE);
        let end = start.saturating_add(section.sh_size.get(LE));
        // NVIDIA's own section types for shared and global memory have a size but no bytes.
        let has_bytes =
            || section.sh_type.get(LE) != SHT_NOBITS && call.bytes(at.wrapping_add(end - 1), 1).is_ok();
        if start >= tables_end && end > size && has_bytes() {
            size = end;
        }
    }
    Some(size)
}

fn ptx_of(image: &[u8], machine: &Machine) -> Result<Ptx, String> {
    let architecture = machine.architecture() as u32;
    let ptx = match field::<u32>(image, 0) {
        Some(fatbin::MAGIC) if machine.is_real => return choice::ptx_run_by_gpu(image, architecture),
        Some(fatbin::MAGIC) => return choice::ptx_for(image, architecture),
        Some(ELF_MAGIC) => cubin::ptx_in(image),
        _ => text(image),
    };
    Ok(ptx.ok_or(MACHINE_CODE_ONLY)?)
}

/// The PTX text up to the first NUL. `None` if it has no `.version` directive, and so is no PTX.
fn text(bytes: &[u8]) -> Option<Ptx> {
    const DIRECTIVE: &[u8] = b".version";
    let text = bytes.split(|&byte| byte == 0).next()?;
    if !text.windows(DIRECTIVE.len()).any(|word| word == DIRECTIVE) {
        return None;
    }
    Some(Ptx { text: text.to_vec(), losses: Vec::new() })
}

/// The names in declarations such as `.global .attribute(.managed) .u32 name[4];`.
fn managed_variables(ptx: &[u8]) -> Vec<String> {
    let ptx = String::from_utf8_lossy(ptx);
    let declarations = ptx.split(".attribute(.managed)").skip(1);
    let names = declarations.filter_map(|rest| rest.split([';', '[', '=']).next()?.split_whitespace().last());
    names.map(String::from).collect()
}

/// The architecture that PTX was written for: 75 for `.target sm_75`.
pub fn target(ptx: &[u8]) -> Option<u32> {
    let line =
        ptx.split(|&byte| byte == b'\n').find_map(|line| line.trim_ascii().strip_prefix(b".target"))?;
    let digits = line.trim_ascii().strip_prefix(b"sm_")?.split(|byte| !byte.is_ascii_digit()).next()?;
    str::from_utf8(digits).ok()?.parse().ok()
}

impl LinkInput {
    pub fn of(image: &[u8]) -> Self {
        match field(image, 0) {
            Some(ELF_MAGIC)
                if field(image, std::mem::offset_of!(FileHeader64<LE>, e_machine)) == Some(EM_X86_64) =>
            {
                Self::Object
            }
            Some(ELF_MAGIC) => Self::Cubin,
            Some(fatbin::MAGIC) => Self::Fatbin,
            _ if image.starts_with(ARCHIVE_MAGIC) => Self::Library,
            _ => Self::Ptx,
        }
    }
}

/// The variables in an image's machine code, and whether each is constant.
pub fn variable_names(image: &[u8]) -> Vec<(String, bool)> {
    if field(image, 0) == Some(fatbin::MAGIC) {
        let entries = fatbin::entries(image).unwrap_or_default();
        let cubins = entries.iter().filter(|it| it.kind != fatbin::PTX).filter_map(|it| it.unpack());
        return cubins.flat_map(|bytes| cubin::variable_names(&bytes)).collect();
    }
    cubin::variable_names(image)
}
