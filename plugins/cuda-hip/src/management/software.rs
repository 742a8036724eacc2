//! The answers that NVML, NVIDIA's management library, gives for the software device.

use rewarp_api::plugin::Plain;

use super::table::{Parameter, Row};
use super::{INSUFFICIENT_SIZE, INVALID_ARGUMENT, NOT_FOUND, NOT_SUPPORTED, SUCCESS};
use crate::context::Cx;
use crate::machine::Machine;
use crate::machine::attribute::{PCI_BUS_ID, PCI_DEVICE_ID, PCI_DOMAIN_ID};
use crate::vendor::protocol::{Argument, Forwarded};

/// The first of NVIDIA's drivers for the release of CUDA that rewarp answers as.
pub const DRIVER_VERSION: &str = "580.65.06";
pub const LIBRARY_VERSION: &str = "13.580.65.06";
/// The sizes of the two texts of an `nvmlPciInfo_t`.
const SHORT_BUS_ID_BYTES: usize = 16;
const BUS_ID_BYTES: usize = 32;

/// A call to NVML, with what is needed to answer it.
pub struct Question<'a> {
    pub machines: Vec<Machine>,
    /// The index of the GPU that the call is about, or else 0.
    pub index: usize,
    free_bytes: u64,
    arguments: &'a [Argument],
}

/// What goes to each pointer, in order, or an `nvmlReturn_t`.
type Outputs = Result<Vec<Vec<u8>>, u32>;
pub type Answer = fn(&Question<'_>) -> Outputs;

impl Question<'_> {
    pub fn machine(&self) -> &Machine {
        &self.machines[self.index]
    }

    fn buffer(&self) -> &[u8] {
        let mut buffers = self
            .arguments
            .iter()
            .filter_map(|it| if let Argument::Buffer(bytes) = it { Some(bytes) } else { None });
        buffers.next().map_or(&[], |bytes| bytes)
    }

    fn find(&self, is_named: impl Fn(&Machine, &str) -> bool) -> Outputs {
        let name = String::from_utf8_lossy(self.buffer()).to_lowercase();
        let index = self.machines.iter().position(|machine| is_named(machine, name.trim_end_matches('\0')));
        int(index.ok_or(NOT_FOUND)? as u32)
    }
}

pub fn answer(c: &mut Cx<'_, '_>, row: &Row, arguments: Vec<Argument>) -> Forwarded {
    match outputs(c, row, &arguments).and_then(|outputs| placed(row, &arguments, outputs)) {
        Ok(buffers) => Forwarded { code: SUCCESS, buffers },
        Err(code) => Forwarded { code, buffers: Vec::new() },
    }
}

fn outputs(c: &mut Cx<'_, '_>, row: &Row, arguments: &[Argument]) -> Outputs {
    let machines = c.software_machines();
    let index = if let Some(&Argument::Gpu(index)) = arguments.first() { index as usize } else { 0 };
    let mut free_bytes = machines.get(index).ok_or(INVALID_ARGUMENT)?.bytes;
    if index < c.state.machines.len() {
        free_bytes = c.free_bytes(index).unwrap_or(free_bytes);
    }
    row.software.ok_or(NOT_SUPPORTED)?(&Question { machines, index, free_bytes, arguments })
}

/// Spreads `outputs` over the parameters that take them, and gives the others empty buffers. Fails if one does not fit.
fn placed(row: &Row, arguments: &[Argument], outputs: Vec<Vec<u8>>) -> Outputs {
    let mut outputs = outputs.into_iter();
    let mut buffers = Vec::new();
    for (parameter, argument) in row.parameters.iter().zip(arguments) {
        let is_output = matches!(
            parameter,
            Parameter::Out(_) | Parameter::Versioned | Parameter::OutText | Parameter::FoundGpu
        );
        let output = if is_output { outputs.next().unwrap_or_default() } else { Vec::new() };
        if matches!(argument, Argument::Buffer(room) if room.len() < output.len()) {
            return Err(INSUFFICIENT_SIZE);
        }
        buffers.push(output);
    }
    Ok(buffers)
}

pub fn int(value: u32) -> Outputs {
    Ok(vec![value.to_bytes()])
}

pub fn text(text: &str) -> Outputs {
    Ok(vec![[text.as_bytes(), &[0]].concat()])
}

/// A versioned structure of zeros.
pub fn nothing(question: &Question<'_>) -> Outputs {
    let mut structure = question.buffer().to_vec();
    structure.iter_mut().skip(size_of::<u32>()).for_each(|byte| *byte = 0);
    Ok(vec![structure])
}

pub fn uuid(machine: &Machine) -> String {
    let digits = format!("{:032x}", u128::from_be_bytes(machine.uuid));
    format!(
        "GPU-{}-{}-{}-{}-{}",
        &digits[..8],
        &digits[8..12],
        &digits[12..16],
        &digits[16..20],
        &digits[20..]
    )
}

pub fn by_index(question: &Question<'_>) -> Outputs {
    match question.arguments[0] {
        Argument::Word(index) if (index as u32 as usize) < question.machines.len() => int(index as u32),
        _ => Err(INVALID_ARGUMENT),
    }
}

pub fn by_uuid(question: &Question<'_>) -> Outputs {
    question.find(|machine, name| uuid(machine).to_lowercase() == name)
}

/// Finds a GPU by its PCI bus id, in which the domain may have any number of digits.
pub fn by_bus_id(question: &Question<'_>) -> Outputs {
    question.find(|machine, name| machine.bus_id().trim_start_matches('0') == name.trim_start_matches('0'))
}

pub fn capability(question: &Question<'_>) -> Outputs {
    let architecture = question.machine().architecture();
    Ok(vec![(architecture / 10).to_bytes(), (architecture % 10).to_bytes()])
}

/// An `nvmlPciInfo_t`.
pub fn pci(question: &Question<'_>) -> Outputs {
    let machine = question.machine();
    let padded =
        |text: String, len: usize| Vec::from_iter(text.bytes().chain(std::iter::repeat(0)).take(len));
    let [domain, bus, device] = [PCI_DOMAIN_ID, PCI_BUS_ID, PCI_DEVICE_ID].map(|it| machine.limit(it) as u32);
    let short_id = padded(machine.bus_id(), SHORT_BUS_ID_BYTES);
    let id = padded(format!("0000{}", machine.bus_id()), BUS_ID_BYTES);
    Ok(vec![[short_id, [domain, bus, device, 0, 0].to_bytes(), id].concat()])
}

/// An `nvmlMemory_t`.
pub fn memory(question: &Question<'_>) -> Outputs {
    let total = question.machine().bytes;
    Ok(vec![[total, question.free_bytes, total - question.free_bytes].to_bytes()])
}

/// An `nvmlMemory_v2_t`, which begins with the version that the program has put there.
pub fn versioned_memory(question: &Question<'_>) -> Outputs {
    let version = u64::from_bytes(&question.buffer()[..size_of::<u64>()]);
    let total = question.machine().bytes;
    let reserved = 0;
    Ok(vec![[version, total, reserved, question.free_bytes, total - question.free_bytes].to_bytes()])
}
