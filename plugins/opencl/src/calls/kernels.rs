//! Kernels, their arguments and their launches.

use rewarp_api::isa::{self, Launch};
use rewarp_api::plugin::{KernelJob, Out, Plain};
use rewarp_device::Job;
use rewarp_schema::{DeviceAddr, Dim3, ModuleId};

use super::platform::DEVICE;
use super::queues::Events;
use super::{Memory, Query};
use crate::compiler::LAUNCH_VARIABLE;
use crate::constants::*;
use crate::program::{Argument, Range, Signature};
use crate::state::{Cx, Result, at_most, ensure};

/// The size of the largest type.
const LOCAL_ALIGNMENT: u64 = 128;
/// The group size that rewarp aims for when the program leaves it open.
const USUAL_GROUP: u64 = 256;

#[derive(Clone)]
pub struct Kernel {
    pub program: u64,
    module: ModuleId,
    signature: Signature,
    /// As the software device has it, if it has.
    portable: Option<isa::Kernel>,
    arguments: Vec<Option<Argument>>,
}

calls! { c;
    Handle clCreateKernel(program: u64, name: u64) => {
        let signatures = c.signatures(program)?;
        let name = c.call.string(name)?;
        c.create_kernel(program, signatures.into_iter().find(|it| it.name == name).ok_or(CL_INVALID_KERNEL_NAME)?)
    };
    Status clCreateKernelsInProgram(program: u64, capacity: u32, out: u64, count: Out<u32>) => {
        let signatures = c.signatures(program)?;
        ensure(out == 0 || signatures.len() <= capacity as usize, CL_INVALID_VALUE)?;
        let kernels = signatures.into_iter().map(|it| if out == 0 { Ok(0) } else { c.create_kernel(program, it) });
        kernels.collect::<Result<Vec<_>>>().and_then(|kernels| c.list(&kernels, capacity, out, count))
    };
    Handle clCloneKernel(kernel: u64) => {
        let (context, kernel) = c.state.kernels.object(kernel).map(|object| (object.context, object.value.clone()))?;
        c.state.kernels.add(context, kernel)
    };
    Status clRetainKernel(kernel: u64) => c.state.kernels.retain(kernel);
    Status clReleaseKernel(kernel: u64) => if c.state.kernels.release(kernel)? { c.state.kernels.all.remove(&kernel); };
    Status clSetKernelArg(kernel: u64, index: u32, size: u64, value: u64) =>
        c.argument(kernel, index as usize, size, value).and_then(|argument| c.set_argument(kernel, index, argument));
    Status clSetKernelArgSVMPointer(kernel: u64, index: u32, start: u64) => {
        let allocation = c.state.device.memory().allocation_at(DeviceAddr(start));
        ensure(start == 0 || c.is_svm(start, 0), CL_INVALID_ARG_VALUE)?;
        c.set_argument(kernel, index, Argument::Buffer { start, size: allocation.map_or(0, |it| it.range().end - start) })
    };
    // Every kernel can reach all shared virtual memory.
    Status clSetKernelExecInfo(kernel: u64) => c.state.kernels.get(kernel).map(drop);
    #[Query] Status clGetKernelInfo(kernel: u64, query: Query) => {
        let kernel = c.state.kernels.object(kernel)?;
        let answer = info! { query.name;
            CL_KERNEL_FUNCTION_NAME => &*kernel.value.signature.name,
            CL_KERNEL_NUM_ARGS => kernel.value.arguments.len() as u32,
            CL_KERNEL_REFERENCE_COUNT => kernel.references,
            CL_KERNEL_CONTEXT => kernel.context,
            CL_KERNEL_PROGRAM => kernel.value.program,
            CL_KERNEL_ATTRIBUTES => &*match kernel.value.signature.required_group {
                [0, ..] => String::new(),
                [x, y, z] => format!("reqd_work_group_size({x},{y},{z})"),
            },
        };
        c.answer(&query, answer)
    };
    #[Query] Status clGetKernelArgInfo(kernel: u64, index: u32, query: Query) => {
        let it = c.state.kernels.get(kernel)?.signature.parameters.get(index as usize).ok_or(CL_INVALID_ARG_INDEX)?;
        ensure(it.address != 0, CL_KERNEL_ARG_INFO_NOT_AVAILABLE)?;
        let answer = info! { query.name;
            CL_KERNEL_ARG_ADDRESS_QUALIFIER => it.address,
            CL_KERNEL_ARG_ACCESS_QUALIFIER => it.access,
            CL_KERNEL_ARG_TYPE_NAME => &*it.type_name,
            CL_KERNEL_ARG_TYPE_QUALIFIER => it.qualifiers,
            CL_KERNEL_ARG_NAME => &*it.name,
        };
        c.answer(&query, answer)
    };
    #[Query] Status clGetKernelWorkGroupInfo(kernel: u64, device: u64, query: Query) => {
        let it = c.state.kernels.get(kernel)?.clone();
        ensure([0, DEVICE].contains(&device), CL_INVALID_DEVICE)?;
        c.answer(&query, info! { query.name;
            CL_KERNEL_WORK_GROUP_SIZE => c.largest_group(&it),
            CL_KERNEL_COMPILE_WORK_GROUP_SIZE => it.signature.required_group,
            CL_KERNEL_LOCAL_MEM_SIZE => it.local_bytes(),
            CL_KERNEL_PREFERRED_WORK_GROUP_SIZE_MULTIPLE => c.state.description.number(CL_DEVICE_PREFERRED_WORK_GROUP_SIZE_MULTIPLE).max(1),
            CL_KERNEL_PRIVATE_MEM_SIZE => 0u64,
        })
    };
    #[Launch] Status clEnqueueNDRangeKernel(queue: u64, kernel: u64, dimensions: u32, offset: u64, global: u64, local: u64, events: Events) => {
        let kernel = c.kernel_for(queue, kernel)?;
        ensure((1..=3).contains(&dimensions), CL_INVALID_WORK_DIMENSION)?;
        let sizes = |at, rest| -> Result<Option<[u64; 3]>> {
            let given = if at == 0 { return Ok(None) } else { c.call.array(at, dimensions.into())? };
            Ok(Some(std::array::from_fn(|axis| given.get(axis).copied().unwrap_or(rest))))
        };
        let offset = sizes(offset, 0)?.unwrap_or_default();
        let global = sizes(global, 1)?.unwrap_or_default();
        let local = sizes(local, 1)?;
        let job = c.launch(&kernel, dimensions, offset, global, local)?;
        c.command(queue, CL_COMMAND_NDRANGE_KERNEL, job, events, 0, 0)
    };
    #[Launch] Status clEnqueueTask(queue: u64, kernel: u64, events: Events) => {
        let job = c.kernel_for(queue, kernel).and_then(|kernel| c.launch(&kernel, 1, [0; 3], [1; 3], Some([1; 3])))?;
        c.command(queue, CL_COMMAND_TASK, job, events, 0, 0)
    };
}

impl Kernel {
    fn own_local_bytes(&self) -> u64 {
        self.portable.as_ref().map_or(0, |kernel| kernel.static_shared_bytes.into())
    }

    fn local_bytes(&self) -> u64 {
        let sizes =
            self.arguments.iter().map(|it| if let Some(Argument::Local(size)) = it { *size } else { 0 });
        sizes.fold(self.signature.local_bytes.unwrap_or(self.own_local_bytes()), u64::saturating_add)
    }

    /// The arguments as the software device takes them, and the local memory that they add.
    fn pack(&self, arguments: &[Argument]) -> (Vec<u8>, u32) {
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
    // The addressing modes have the same order in both, and count in twos there.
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
    fn signatures(&mut self, program: u64) -> Result<Vec<Signature>> {
        Ok(self
            .state
            .programs
            .get(program)?
            .executable
            .as_ref()
            .ok_or(CL_INVALID_PROGRAM_EXECUTABLE)?
            .signatures
            .clone())
    }

    fn create_kernel(&mut self, program: u64, signature: Signature) -> Result<u64> {
        let object = self.state.programs.object(program)?;
        let module = object.value.executable.as_ref().ok_or(CL_INVALID_PROGRAM_EXECUTABLE)?.module;
        let portable = self
            .state
            .device
            .module(module)
            .kernels
            .iter()
            .find(|kernel| kernel.name == signature.name)
            .cloned();
        let arguments = vec![None; signature.parameters.len()];
        Ok(self.state.kernels.add(object.context, Kernel { program, module, signature, portable, arguments }))
    }

    fn kernel_for(&mut self, queue: u64, kernel: u64) -> Result<Kernel> {
        let context = self.state.queues.object(queue)?.context;
        let kernel = self.state.kernels.object(kernel)?;
        ensure(kernel.context == context, CL_INVALID_CONTEXT)?;
        Ok(kernel.value.clone())
    }

    fn set_argument(&mut self, kernel: u64, index: u32, argument: Argument) -> Result {
        *self.state.kernels.get(kernel)?.arguments.get_mut(index as usize).ok_or(CL_INVALID_ARG_INDEX)? =
            Some(argument);
        Ok(())
    }

    fn argument(&mut self, kernel: u64, index: usize, size: u64, value: u64) -> Result<Argument> {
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

    /// A vendor's binary need not say what its parameters are. Then the value does, since handles are unlike numbers.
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

    fn largest_group(&self, kernel: &Kernel) -> u64 {
        self.state
            .description
            .number(CL_DEVICE_MAX_WORK_GROUP_SIZE)
            .min(kernel.signature.largest_group.unwrap_or(u64::MAX))
    }

    fn group(&self, kernel: &Kernel, global: [u64; 3], given: Option<[u64; 3]>) -> Result<[u64; 3]> {
        let required = Some(kernel.signature.required_group).filter(|it| it[0] > 0);
        let largest = self.largest_group(kernel);
        let mut room = largest.min(USUAL_GROUP);
        let group = given.filter(|it| it[0] > 0).or(required).unwrap_or_else(|| {
            [0, 1, 2].map(|axis| {
                let size = (1..=room.min(self.state.description.group_limit(axis)))
                    .rfind(|it| global[axis].is_multiple_of(*it))
                    .unwrap_or(1);
                room /= size;
                size
            })
        });
        let items = group.iter().fold(1u64, |count, &size| count.saturating_mul(size));
        at_most(CL_INVALID_WORK_GROUP_SIZE, "the number of work-items in a group", items, largest)?;
        for (axis, &size) in group.iter().enumerate() {
            at_most(
                CL_INVALID_WORK_ITEM_SIZE,
                "a local size",
                size,
                self.state.description.group_limit(axis),
            )?;
        }
        let divides = (0..3).all(|axis| global[axis].is_multiple_of(group[axis]));
        ensure(divides && required.is_none_or(|required| required == group), CL_INVALID_WORK_GROUP_SIZE)?;
        Ok(group)
    }

    /// Tells the trace of the arguments that are parts of buffers, unless a larger one reaches their starts too.
    fn note_sub_buffers(&mut self, arguments: &[Argument]) -> Result {
        let buffers = arguments.iter().filter_map(|argument| match *argument {
            Argument::Buffer { start, size } => Some(DeviceAddr(start)..DeviceAddr(start + size)),
            _ => None,
        });
        let mut parts = Vec::new();
        for own in buffers.clone() {
            let whole = self.state.device.memory().allocation_at(own.start);
            let is_part = whole.is_some_and(|it| it.size > own.end.0 - own.start.0);
            if is_part && !buffers.clone().any(|other| other != own && other.contains(&own.start)) {
                parts.push(own);
            }
        }
        if !parts.is_empty() {
            rewarp_device::log_confined(self.call.host, parts)?;
        }
        Ok(())
    }

    fn launch(
        &mut self,
        kernel: &Kernel,
        dimensions: u32,
        offset: [u64; 3],
        global: [u64; 3],
        local: Option<[u64; 3]>,
    ) -> Result<Job> {
        let arguments: Vec<_> =
            kernel.arguments.iter().cloned().collect::<Option<_>>().ok_or(CL_INVALID_KERNEL_ARGS)?;
        if global.contains(&0) {
            return Ok(Job::Marker);
        }
        let group = self.group(kernel, global, local)?;
        let groups = [0, 1, 2].map(|axis| global[axis] / group[axis]);
        ensure(groups.iter().all(|&count| count <= u32::MAX.into()), CL_INVALID_GLOBAL_WORK_SIZE)?;
        let room = self.state.description.number(CL_DEVICE_LOCAL_MEM_SIZE);
        at_most(CL_OUT_OF_RESOURCES, "the size of local memory in bytes", kernel.local_bytes(), room)?;
        self.note_sub_buffers(&arguments)?;
        let [grid, block] = [groups, group].map(|[x, y, z]| Dim3 { x: x as u32, y: y as u32, z: z as u32 });
        let (packed, dynamic_shared_bytes) = kernel.pack(&arguments);
        let name = kernel.signature.name.clone();
        let variables = self
            .state
            .device
            .module(kernel.module)
            .variables
            .iter()
            .filter(|(name, _)| name == LAUNCH_VARIABLE);
        let preset = variables
            .map(|(_, it)| (it.start, [offset[0], offset[1], offset[2], dimensions.into()].to_bytes()))
            .collect();
        let native = borsh::to_vec(&Range { dimensions, offset, arguments }).unwrap_or_default();
        let launch = Launch {
            kernel: name.clone(),
            grid,
            block,
            dynamic_shared_bytes,
            arguments: packed,
            cluster: None,
            shuffle: None,
            schedule: Default::default(),
        };
        Ok(Job::Kernel(KernelJob { native, preset, ..KernelJob::new(kernel.module, name, launch) }))
    }
}
