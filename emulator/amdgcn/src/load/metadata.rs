//! Reads the ELF note in which a code object describes its processor, its kernels and their arguments.

use object::elf::FileHeader64;
use object::read::elf::{ElfFile64, ProgramHeader};
use object::{LittleEndian, elf};
use rewarp_api::isa::{IsaError, Kernel};
use rewarp_schema::CodeAddr;
use serde::Deserialize;

use super::malformed;

pub type File<'a> = ElfFile64<'a, LittleEndian>;

const NT_AMDGPU_METADATA: u32 = 32;
const MAX_ARGUMENT_BYTES: usize = 1 << 20;

#[derive(Deserialize)]
struct Metadata {
    #[serde(rename = "amdhsa.kernels", default)]
    kernels: Vec<Described>,
    #[serde(rename = "amdhsa.target", default)]
    target: String,
}

/// A kernel, as the metadata describes it.
#[derive(Clone, Deserialize)]
pub struct Described {
    #[serde(rename = ".name")]
    pub name: String,
    /// The symbol of its descriptor.
    #[serde(rename = ".symbol")]
    pub symbol: String,
    #[serde(rename = ".args", default)]
    pub arguments: Vec<Argument>,
    #[serde(rename = ".group_segment_fixed_size")]
    pub shared_bytes: u32,
    #[serde(rename = ".max_flat_workgroup_size")]
    max_threads: Option<u32>,
}

#[derive(Clone, Deserialize)]
pub struct Argument {
    #[serde(rename = ".offset")]
    pub offset: usize,
    #[serde(rename = ".size")]
    pub size: usize,
    #[serde(rename = ".value_kind")]
    pub kind: String,
}

impl Described {
    pub fn kernel(&self, entry: CodeAddr) -> Kernel {
        let explicit = self.arguments.iter().filter(|it| !it.kind.starts_with("hidden_"));
        Kernel {
            name: self.name.clone(),
            entry,
            parameters: explicit.map(|it| it.offset..it.offset + it.size).collect(),
            shared_parameters: Vec::new(),
            static_shared_bytes: self.shared_bytes,
            max_threads_per_block: self.max_threads,
            clusters: Default::default(),
        }
    }
}

pub fn open(code: &[u8]) -> Result<File<'_>, IsaError> {
    let file = File::parse(code).map_err(malformed)?;
    let header: &FileHeader64<_> = file.elf_header();
    if header.e_machine.get(LittleEndian) != elf::EM_AMDGPU || header.e_type.get(LittleEndian) != elf::ET_DYN
    {
        return Err(malformed("it is not a linked AMDGPU ELF file"));
    }
    // The header's ABI version is 0 for a code object of version 2.
    match u32::from(header.e_ident.abi_version) + 2 {
        4..=6 => Ok(file),
        version => Err(IsaError::Unsupported(format!(
            "the code object has version {version}; build with -mcode-object-version=4, 5 or 6"
        ))),
    }
}

/// The processor's name, and the kernels.
pub fn read(file: &File<'_>) -> Result<(String, Vec<Described>), IsaError> {
    let mut target = None;
    let mut kernels = Vec::new();
    for segment in file.elf_program_headers() {
        let Some(mut notes) = segment.notes(LittleEndian, file.data()).map_err(malformed)? else { continue };
        while let Some(note) = notes.next().map_err(malformed)? {
            if note.name() == b"AMDGPU" && note.n_type(LittleEndian) == NT_AMDGPU_METADATA {
                let metadata: Metadata = rmp_serde::from_slice(note.desc()).map_err(malformed)?;
                target = Some(metadata.target);
                kernels.extend(metadata.kernels);
            }
        }
    }
    if kernels
        .iter()
        .flat_map(|it| &it.arguments)
        .any(|it| it.offset.saturating_add(it.size) > MAX_ARGUMENT_BYTES)
    {
        return Err(malformed("a kernel's arguments are too large"));
    }
    let target = target.ok_or_else(|| malformed("it has no metadata"))?;
    Ok((crate::processor(&target).unwrap_or(&target).into(), kernels))
}
