//! The platform, the device and contexts, and the optional features that are not offered.

use rewarp_api::plugin::{Callback, Out, Plain};
use rewarp_schema::HostAddr;

use super::Query;
use crate::constants::*;
use crate::state::{Cx, Result, Stop, ensure};

const PLATFORM: u64 = 0x1e00_0000_0010;
pub const DEVICE: u64 = 0x1e00_0000_0020;

const PLATFORM_NAMES: std::ops::Range<u32> = 0x900..0xa00;

calls! { c;
    #[Query] Status clGetPlatformIDs(capacity: u32, out: u64, count: Out<u32>) =>
        ensure(out != 0 || !count.is_null(), CL_INVALID_VALUE).and_then(|()| c.list(&[PLATFORM], capacity, out, count));
    #[Query] Status clGetPlatformInfo(platform: u64, query: Query) => {
        ensure([0, PLATFORM].contains(&platform), CL_INVALID_PLATFORM)?;
        ensure(PLATFORM_NAMES.contains(&query.name), CL_INVALID_VALUE)?;
        let answer = c.state.description.0.get(&query.name);
        c.answer(&query, answer.ok_or(CL_INVALID_VALUE)?.clone())
    };
    #[Query] Status clGetDeviceIDs(platform: u64, kind: u64, capacity: u32, out: u64, count: Out<u32>) => {
        ensure([0, PLATFORM].contains(&platform), CL_INVALID_PLATFORM)?;
        ensure(out != 0 || !count.is_null(), CL_INVALID_VALUE)?;
        c.call.put_optional(count, 0)?;
        c.has_device(kind).and_then(|()| c.list(&[DEVICE], capacity, out, count))
    };
    #[Query] Status clGetDeviceInfo(device: u64, query: Query) => {
        ensure(device == DEVICE, CL_INVALID_DEVICE)?;
        ensure(!PLATFORM_NAMES.contains(&query.name), CL_INVALID_VALUE)?;
        let answer = c.state.description.0.get(&query.name).cloned();
        c.answer(&query, if query.name == CL_DEVICE_PLATFORM { PLATFORM.to_bytes() } else { answer.ok_or(CL_INVALID_VALUE)? })
    };
    Status clRetainDevice | clReleaseDevice(device: u64) => ensure(device == DEVICE, CL_INVALID_DEVICE);
    Status clUnloadCompiler | clUnloadPlatformCompiler() => ();
    #[Query] Pointer clGetExtensionFunctionAddress | clGetExtensionFunctionAddressForPlatform() => 0;

    Handle clCreateContext(properties: u64, count: u32, devices: u64, notify: u64, data: u64) => {
        ensure(count > 0 && devices != 0 && (notify != 0 || data == 0), CL_INVALID_VALUE)?;
        c.check_devices(count, devices)?;
        c.create_context(properties)
    };
    Handle clCreateContextFromType(properties: u64, kind: u64, notify: u64, data: u64) =>
        ensure(notify != 0 || data == 0, CL_INVALID_VALUE).and(c.has_device(kind)).and_then(|()| c.create_context(properties));
    Status clRetainContext(context: u64) => c.state.contexts.retain(context);
    Status clReleaseContext(context: u64) => if c.state.contexts.release(context)? {
        let destructors = std::mem::take(&mut c.state.contexts.object(context)?.destructors);
        c.state.device.flush_output(c.call.host)?;
        c.destroy(Vec::new(), destructors)?;
    };
    Status clSetContextDestructorCallback(context: u64, function: u64, data: u64) =>
        c.state.contexts.object(context)?.destructors.push(callback(function, [context, data, 0, 0])?);
    #[Query] Status clGetContextInfo(context: u64, query: Query) => {
        let context = c.state.contexts.object(context)?;
        let answer = info! { query.name;
            CL_CONTEXT_REFERENCE_COUNT => context.references,
            CL_CONTEXT_NUM_DEVICES => 1u32,
            CL_CONTEXT_DEVICES => DEVICE,
            CL_CONTEXT_PROPERTIES => context.value.clone(),
        };
        c.answer(&query, answer)
    };

    #[Query] Status clCreateSubDevices | clEnqueueNativeKernel | clGetPipeInfo | clGetKernelSubGroupInfo | clGetHostTimer
        | clGetDeviceAndHostTimer | clSetDefaultDeviceCommandQueue | clSetProgramReleaseCallback
        | clSetProgramSpecializationConstant | clSetCommandQueueProperty() => unsupported();
    Handle clCreateProgramWithIL(_: u64, _: u64, _: u64) => unsupported();
    Handle clCreateProgramWithBuiltInKernels(_: u64, _: u32, _: u64, _: u64) => unsupported();
    Handle clCreatePipe(_: u64, _: u64, _: u32, _: u32, _: u64) => unsupported();
}

fn unsupported() -> Result {
    Err(Stop::Unsupported)
}

pub fn callback(function: u64, arguments: [u64; 4]) -> Result<Callback> {
    ensure(function != 0, CL_INVALID_VALUE)?;
    Ok(Callback { function: HostAddr(function), arguments })
}

impl Cx<'_, '_> {
    /// The software device stands in for a CPU as well as a GPU.
    fn has_device(&mut self, kind: u64) -> Result {
        let mut own = self.state.description.number(CL_DEVICE_TYPE);
        if self.state.device.is_software() {
            own |= CL_DEVICE_TYPE_CPU;
        }
        ensure(kind & (own | CL_DEVICE_TYPE_DEFAULT) != 0, CL_DEVICE_NOT_FOUND)
    }

    pub fn check_devices(&self, count: u32, devices: u64) -> Result {
        ensure((count == 0) == (devices == 0), CL_INVALID_VALUE)?;
        ensure(
            self.call.array::<u64>(devices, count.into())?.iter().all(|&device| device == DEVICE),
            CL_INVALID_DEVICE,
        )
    }

    fn create_context(&mut self, properties: u64) -> Result<u64> {
        let (pairs, bytes) = self.properties(properties)?;
        for (index, &[name, value]) in pairs.iter().enumerate() {
            ensure(pairs[..index].iter().all(|earlier| earlier[0] != name), CL_INVALID_PROPERTY)?;
            match name as u32 {
                CL_CONTEXT_PLATFORM => ensure(value == PLATFORM, CL_INVALID_PLATFORM)?,
                CL_CONTEXT_INTEROP_USER_SYNC => {}
                _ => return Err(CL_INVALID_PROPERTY.into()),
            }
        }
        Ok(self.state.contexts.add(0, bytes))
    }
}
