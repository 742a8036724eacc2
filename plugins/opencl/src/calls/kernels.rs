//! OpenCL's kernel objects, and the calls that create, query and launch them.
//!
//! A kernel object keeps the arguments that have been set so far. `kernels/arguments.rs` reads those, and
//! `kernels/launches.rs` makes a launch of them.

mod arguments;
mod launches;

use rewarp_api::isa;
use rewarp_api::plugin::Out;
use rewarp_schema::{DeviceAddr, ModuleId};

use super::Query;
use super::permits::Pointer;
use super::platform::DEVICE;
use super::queues::Events;
use crate::constants::*;
use crate::program::{Argument, Signature};
use crate::state::{Cx, Result, ensure};

#[derive(Clone)]
pub struct Kernel {
    pub program: u64,
    module: ModuleId,
    signature: Signature,
    /// The kernel in clang's PTX. It is `None` if only the vendor's runtime could build the program.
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
    Status clReleaseKernel(kernel: u64) => c.release_kernel(kernel);
    Status clSetKernelArg(kernel: u64, index: u32, size: u64, value: Pointer) => {
        let argument = c.argument(kernel, index as usize, size, value.address)?;
        c.permit_argument(&argument, value);
        c.set_argument(kernel, index, argument)
    };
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
    #[Launch] Status clEnqueueNDRangeKernel(queue: u64, kernel: u64, dimensions: u32, offset: Pointer, global: Pointer, local: Pointer, events: Events) => {
        let kernel = c.kernel_for(queue, kernel)?;
        ensure((1..=3).contains(&dimensions), CL_INVALID_WORK_DIMENSION)?;
        if events.count == 0 && events.out.is_null() {
            c.permit_same(&[offset, global, local], dimensions as usize * size_of::<u64>());
        }
        let sizes = |at: Pointer, rest| -> Result<Option<[u64; 3]>> {
            let given = if at.address == 0 { return Ok(None) } else { c.call.array(at.address, dimensions.into())? };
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
}
