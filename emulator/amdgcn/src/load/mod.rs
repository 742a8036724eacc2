//! Loads a code object, which is an ELF file, as a module for the software device.
//!
//! It reads the kernels from the metadata, places the data in device memory, and divides the code into functions.

mod data;
mod functions;
pub mod metadata;
mod scan;

use std::collections::HashMap;
use std::fmt::Display;
use std::sync::{Arc, OnceLock};

use object::{Object, ObjectSection, ObjectSymbol};
use rewarp_api::disguise::instruction_address;
use rewarp_api::isa::{IsaError, Variable};
use rewarp_schema::{CodeAddr, DeviceAddr};
use rewarp_simt::Code;
use zerocopy::FromBytes;

pub use data::Data;
use functions::Functions;
use metadata::{Described, File};

use crate::ARCHITECTURES;
use crate::abi::KernelDescriptor;
use crate::dispatch::Entry;
use crate::exec::host;
use crate::module::{Amdgpu, Text};
use crate::table::{Architecture, Table};

/// The runtime's callback that gives a variable its address in device memory.
pub type Place<'a> = &'a mut dyn FnMut(&Variable) -> Result<DeviceAddr, IsaError>;

pub fn malformed(why: impl Display) -> IsaError {
    IsaError::Malformed(format!("the AMD code object is damaged: {why}"))
}

fn table_for(processor: &str) -> Result<&'static Table, IsaError> {
    match processor {
        "gfx90a" => Ok(Table::of(Architecture::Gfx90a)),
        "gfx942" => Ok(Table::of(Architecture::Gfx942)),
        "gfx1100" | "gfx1101" | "gfx1102" | "gfx1103" => Ok(Table::of(Architecture::Gfx1100)),
        _ => {
            let options = format!(
                "--offload-arch={}, or for one of {}",
                ARCHITECTURES[0],
                ARCHITECTURES[1..].join(", ")
            );
            Err(IsaError::Unsupported(format!("the code object is for {processor}; build with {options}")))
        }
    }
}

fn text(file: &File<'_>) -> Result<Text, IsaError> {
    match file.section_by_name(".text") {
        Some(section) if section.address() < 1 << 48 && section.address() % 4 == 0 => {
            Ok(Text { start: section.address(), bytes: section.data().map_err(malformed)?.into() })
        }
        _ => Ok(Text::default()),
    }
}

/// A kernel, before its function is known.
struct Declared {
    described: Described,
    descriptor: KernelDescriptor,
    /// The address in the file of its first instruction.
    start: u64,
}

fn declare(file: &File<'_>, kernels: Vec<Described>) -> Result<Vec<Declared>, IsaError> {
    let symbols: HashMap<_, _> =
        file.dynamic_symbols().filter_map(|it| Some((it.name().ok()?, it.address()))).collect();
    let descriptor_at = |address: u64| {
        let size = size_of::<KernelDescriptor>() as u64;
        let bytes = file.sections().find_map(|section| section.data_range(address, size).ok()?)?;
        KernelDescriptor::read_from_bytes(bytes).ok()
    };
    let declare = |described: Described| {
        if let Some(&address) = symbols.get(described.symbol.as_str())
            && let Some(descriptor) = descriptor_at(address)
        {
            let start = address.wrapping_add_signed(descriptor.kernel_code_entry_byte_offset);
            return Ok(Declared { described, descriptor, start });
        }
        Err(malformed(format!("{} has no descriptor", described.name)))
    };
    kernels.into_iter().map(declare).collect()
}

pub fn load(code: &[u8], base: CodeAddr, place: Place<'_>) -> Result<Amdgpu, IsaError> {
    let file = metadata::open(code)?;
    let (processor, described) = metadata::read(&file)?;
    let table = table_for(&processor)?;
    let text = text(&file)?;
    let declared = declare(&file, described)?;
    let mut starts: Vec<_> = declared.iter().map(|it| it.start).collect();
    starts.sort_unstable();
    let mut pointers = data::pointers(&file)?;
    let pointed: Vec<_> = pointers.iter().map(|it| it.target).collect();
    let Functions { sites, mut functions, mut routines, located } =
        Functions::read(&file, table, &text, &starts, &pointed);

    let mut kernels = Vec::new();
    let mut entries = Vec::new();
    for Declared { described, descriptor, start } in declared {
        let function = functions.binary_search_by_key(&start, |it| sites[it.code.start as usize].op.address);
        let function = function.map_err(|_| malformed(format!("{} has no code", described.name)))?;
        kernels.push(described.kernel(instruction_address(base, functions[function].code.start)));
        let entry = Entry { function, descriptor, described };
        functions[function].local_bytes = entry.first_stack_bytes();
        routines[function].entry = Some(entries.len());
        entries.push(entry);
    }
    let mut module = Amdgpu {
        file: code.into(),
        table,
        text,
        starts: functions.iter().map(|it| it.code.start).collect::<Arc<[_]>>(),
        code: Code::new(base, sites, functions),
        routines,
        kernels,
        entries,
        data: Data::place(&file, place)?,
        services: 0..0,
        heap: 0,
        barrier: 0,
        distances: Default::default(),
        initial_data: Vec::new(),
        lines: OnceLock::new(),
        numbers: OnceLock::new(),
        meanings: OnceLock::new(),
    };
    module.distances =
        located.iter().map(|it| (it.pc, module.moved(it.target).wrapping_sub(it.distance))).collect();
    for pointer in &mut pointers {
        if pointer.target != 0 {
            pointer.target = module.moved(pointer.target);
        }
    }
    module.initial_data = module.data.contents(&file, &pointers)?;
    host::place(&mut module, place)?;
    crate::exec::grid::place(&mut module, place)?;
    Ok(module)
}
