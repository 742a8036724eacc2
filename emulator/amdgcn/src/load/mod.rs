//! Loads a code object.

mod data;
mod functions;
pub mod metadata;

use std::fmt::Display;
use std::sync::{Arc, OnceLock};

use object::{Object, ObjectSection, ObjectSymbol};
use rewarp_api::isa::{IsaError, Variable};
use rewarp_schema::{CodeAddr, DeviceAddr};
use rewarp_simt::Code;

pub use data::Data;
use functions::Functions;
use metadata::File;

use crate::ARCHITECTURES;
use crate::dispatch::{Descriptor, Entry};
use crate::exec::host;
use crate::module::{Amdgpu, Text};
use crate::table::{Architecture, Table};

pub type Place<'a> = &'a mut dyn FnMut(&Variable) -> Result<DeviceAddr, IsaError>;

pub fn malformed(why: impl Display) -> IsaError {
    IsaError::Malformed(format!("the AMD code object is damaged: {why}"))
}

fn descriptor(file: &File<'_>, address: Option<u64>) -> Option<Descriptor> {
    let bytes = file.sections().find_map(|section| section.data_range(address?, 64).ok()?)?;
    Some(Descriptor::read(address?, bytes.try_into().ok()?))
}

pub fn load(code: &[u8], base: CodeAddr, place: Place<'_>) -> Result<Amdgpu, IsaError> {
    let file = metadata::open(code)?;
    let (processor, described) = metadata::read(&file)?;
    let table = Table::of(match &processor[..] {
        "gfx90a" => Architecture::Gfx90a,
        "gfx942" => Architecture::Gfx942,
        _ => {
            let options = ARCHITECTURES.map(|it| format!("--offload-arch={it}")).join(" or ");
            return Err(IsaError::Unsupported(format!(
                "the code object is for {processor}; build with {options}"
            )));
        }
    });
    let text = match file
        .section_by_name(".text")
        .filter(|it| it.address() < 1 << 48 && it.address() % 4 == 0)
    {
        Some(section) => Text { start: section.address(), bytes: section.data().map_err(malformed)?.into() },
        None => Text::default(),
    };
    let symbols: std::collections::HashMap<_, _> =
        file.dynamic_symbols().filter_map(|it| Some((it.name().ok()?, it.address()))).collect();
    let descriptors = described.iter().map(|it| {
        descriptor(&file, symbols.get(&it.symbol[..]).copied())
            .ok_or_else(|| malformed(format!("{} has no descriptor", it.name)))
    });
    let descriptors: Vec<_> = descriptors.collect::<Result<_, _>>()?;
    let mut starts: Vec<_> = descriptors.iter().map(|it| it.entry).collect();
    starts.sort_unstable();
    let pointers = data::pointers(&file)?;
    let pointed: Vec<_> = pointers.iter().map(|it| it.1).collect();
    let Functions { sites, mut functions, mut routines, located } =
        Functions::read(&file, table, &text, &starts, &pointed);

    let (mut kernels, mut entries) = (Vec::new(), Vec::new());
    for (described, descriptor) in described.into_iter().zip(descriptors) {
        let function =
            functions.binary_search_by_key(&descriptor.entry, |it| sites[it.code.start as usize].op.address);
        let function = function.map_err(|_| malformed(format!("{} has no code", described.name)))?;
        functions[function].local_bytes = descriptor.first_bytes();
        routines[function].entry = Some(entries.len());
        kernels.push(described.kernel(CodeAddr(base.0 + 4 * u64::from(functions[function].code.start))));
        entries.push(Entry { function, descriptor, described });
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
    module.distances = located
        .iter()
        .map(|&(pc, target, distance)| (pc, module.moved(target).wrapping_sub(distance)))
        .collect();
    let pointers: Vec<_> = pointers
        .iter()
        .map(|&(at, target)| (at, if target == 0 { 0 } else { module.moved(target) }))
        .collect();
    module.initial_data = module.data.contents(&file, &pointers)?;
    host::place(&mut module, place)?;
    crate::exec::grid::place(&mut module, place)?;
    Ok(module)
}
