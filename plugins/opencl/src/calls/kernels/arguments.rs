//! Reads a kernel's arguments from the program, and packs them for the software device.

use rewarp_api::plugin::Plain;

use super::Kernel;
use crate::calls::Memory;
use crate::constants::*;
use crate::program::Argument;
use crate::state::{Cx, Result, ensure};

/// Each `local` argument is aligned to the size of OpenCL's largest type.
const LOCAL_ALIGNMENT: u64 = 128;

impl Kernel {
    /// The arguments as the software device takes them, and the local memory that they add.
    pub(super) fn pack(&self, arguments: &[Argument]) -> (Vec<u8>, u32) {
        let mut packed = Vec::new();
        let mut local_end = 0_u64;
        for (index, argument) in arguments.iter().enumerate() {
            let bytes = match *argument {
                Argument::Value(ref bytes) => bytes.clone(),
                Argument::Buffer { start, .. } | Argument::Image { descriptor: start, .. } => {
                    start.to_bytes()
                }
                Argument::Local(size) => {
                    local_end = local_end.next_multiple_of(LOCAL_ALIGNMENT) + size;
                    (local_end - size).to_bytes()
                }
                Argument::Sampler { normalized, addressing, filter } => {
                    sampler_flags(normalized, addressing, filter).to_bytes()
                }
            };
            let place = self.portable.as_ref().and_then(|kernel| kernel.parameters.get(index).cloned());
            let place = place.unwrap_or_else(|| {
                packed.len().next_multiple_of(8)..packed.len().next_multiple_of(8) + bytes.len()
            });
            packed.resize(place.start, 0);
            packed.extend(bytes);
            packed.resize(place.end, 0);
        }
        (packed, local_end as u32)
    }
}

/// A sampler in terms of OpenCL C's `CLK_` constants.
fn sampler_flags(normalized: bool, addressing: u32, filter: u32) -> u32 {
    const CLK_FILTER_NEAREST: u32 = 0x10;
    const CLK_FILTER_LINEAR: u32 = 0x20;
    // The `CLK_ADDRESS_` constants have the order of the `CL_ADDRESS_` ones, but count in twos.
    let addressing = 2 * (addressing - CL_ADDRESS_NONE);
    let filter = if filter == CL_FILTER_NEAREST { CLK_FILTER_NEAREST } else { CLK_FILTER_LINEAR };
    u32::from(normalized) | addressing | filter
}

fn bound(&Memory { start, size, image, .. }: &Memory) -> Argument {
    image.map_or(Argument::Buffer { start, size }, |(image, descriptor)| Argument::Image {
        start,
        size,
        image,
        descriptor,
    })
}

impl Cx<'_, '_> {
    pub(super) fn set_argument(&mut self, kernel: u64, index: u32, argument: Argument) -> Result {
        let slot =
            self.state.kernels.get(kernel)?.arguments.get_mut(index as usize).ok_or(CL_INVALID_ARG_INDEX)?;
        // With another amount of local memory, a launch that has a permit may fail.
        if let Argument::Local(size) = argument
            && !matches!(slot, Some(Argument::Local(old)) if *old == size)
        {
            self.call.host.withdraw_permits();
        }
        *slot = Some(argument);
        Ok(())
    }

    pub(super) fn argument(&mut self, kernel: u64, index: usize, size: u64, value: u64) -> Result<Argument> {
        let kernel = self.state.kernels.get(kernel)?;
        let parameter = kernel.signature.parameters.get(index).ok_or(CL_INVALID_ARG_INDEX)?;
        if parameter.address == 0 {
            return self.undescribed_argument(size, value);
        }
        if parameter.address == CL_KERNEL_ARG_ADDRESS_LOCAL {
            ensure(value == 0, CL_INVALID_ARG_VALUE).and(ensure(size > 0, CL_INVALID_ARG_SIZE))?;
            return Ok(Argument::Local(size));
        }
        let is_image = parameter.access != CL_KERNEL_ARG_ACCESS_NONE;
        let is_sampler = parameter.type_name == "sampler_t";
        let is_buffer = !is_image && !is_sampler && parameter.address != CL_KERNEL_ARG_ADDRESS_PRIVATE;
        ensure(value != 0 || is_buffer, CL_INVALID_ARG_VALUE)?;
        if !(is_buffer || is_image || is_sampler) {
            let expected = kernel
                .portable
                .as_ref()
                .and_then(|kernel| kernel.parameters.get(index))
                .map(|it| it.len() as u64);
            ensure(
                expected.map_or(
                    (1..=self.state.description.number(CL_DEVICE_MAX_PARAMETER_SIZE)).contains(&size),
                    |it| it == size,
                ),
                CL_INVALID_ARG_SIZE,
            )?;
            return Ok(Argument::Value(self.call.bytes(value, size).map_err(|_| CL_INVALID_ARG_VALUE)?));
        }
        ensure(size == 8, CL_INVALID_ARG_SIZE)?;
        let handle = if value == 0 { 0 } else { self.call.get(value).map_err(|_| CL_INVALID_ARG_VALUE)? };
        match handle {
            _ if is_sampler => self.state.samplers.get(handle).cloned(),
            0 if is_buffer => Ok(Argument::Buffer { start: 0, size: 0 }),
            _ => {
                let memory = self.state.memories.get(handle)?;
                ensure(memory.image.is_some() == is_image, CL_INVALID_MEM_OBJECT).map(|()| bound(memory))
            }
        }
    }

    /// Reads an argument whose kind a vendor's binary does not give. The value then decides, since handles are unlike
    /// ordinary numbers.
    fn undescribed_argument(&mut self, size: u64, value: u64) -> Result<Argument> {
        if value == 0 {
            return Ok(Argument::Local(size));
        }
        ensure(
            (1..=self.state.description.number(CL_DEVICE_MAX_PARAMETER_SIZE)).contains(&size),
            CL_INVALID_ARG_SIZE,
        )?;
        let bytes = self.call.bytes(value, size).map_err(|_| CL_INVALID_ARG_VALUE)?;
        let handle = bytes[..].try_into().map_or(0, u64::from_le_bytes);
        let object =
            self.state.memories.get(handle).map(|it| bound(it)).or(self.state.samplers.get(handle).cloned());
        Ok(object.unwrap_or(Argument::Value(bytes)))
    }
}
