//! The driver's contexts. All those of a device share its memory and its streams.
//!
//! `Device` or `Context` at the start of a row is what the call needs first: see [`super::Needs`].

use rewarp_api::plugin::Out;

use crate::context::{Cx, primary_context};
use crate::error::{Code, Result, ensure};

const API_VERSION: u32 = 3020;

calls! { c;
    Device cuDevicePrimaryCtxRetain(out: Out<u64>, device: i32) => c.put(out, primary_context(c.valid_ordinal(device)?));
    Device cuDevicePrimaryCtxRelease(device: i32) => c.machine(device).map(drop);
    Device cuDevicePrimaryCtxReset(device: i32) => c.reset(c.valid_ordinal(device)?);
    Device cuDevicePrimaryCtxSetFlags(device: i32, flags: u32) => {
        let ordinal = c.valid_ordinal(device)?;
        c.state.settings[ordinal].flags = flags
    };
    #[Query] Device cuDevicePrimaryCtxGetState(device: i32, flags: Out<u32>, active: Out<u32>) => {
        c.put(flags, c.state.settings[c.valid_ordinal(device)?].flags)?;
        c.put(active, 1)
    };
    Device cuCtxCreate(out: Out<u64>) => c.create_context(out);
    Device cuCtxDestroy(context: u64) => {
        ensure(context != 0 && context != primary_context(c.context_device(context)?), Code::DeviceUninitialized)?;
        c.state.contexts.remove(&context);
        for thread in c.state.threads.values_mut() {
            thread.contexts.retain(|&it| it != context);
        }
    };
    Device cuCtxSetCurrent(context: u64) => c.make_current(context);
    #[Query] Device cuCtxGetCurrent(out: Out<u64>) => c.put(out, c.current_context().unwrap_or(0));
    Device cuCtxPushCurrent(context: u64) => {
        ensure(c.state.contexts.contains_key(&context), Code::DeviceUninitialized)?;
        c.thread().contexts.push(context)
    };
    Device cuCtxPopCurrent(out: Out<u64>) => {
        let context = c.thread().contexts.pop().ok_or(Code::DeviceUninitialized)?;
        c.put_optional(out, context)
    };
    Context cuCtxSynchronize(context: u64) => c.synchronize(c.context_device(if c.revision > 1 { context } else { 0 })?);
    #[Query] Device cuCtxGetDevice(out: Out<u32>, context: u64) =>
        c.put(out, c.context_device(if c.revision > 1 { context } else { 0 })? as u32);
    #[Query] Device cuCtxGetApiVersion(context: u64, out: Out<u32>) => {
        c.context_or_current(context)?;
        c.put(out, API_VERSION)
    };
    #[Query] Device cuCtxGetId(context: u64, out: Out<u64>) => c.put(out, c.context_or_current(context)?);
}

impl Cx<'_, '_> {
    /// Null means the current context.
    fn context_or_current(&self, context: u64) -> Result<u64> {
        let context = if context == 0 { self.current_context() } else { Some(context) };
        Ok(context.filter(|it| self.state.contexts.contains_key(it)).ok_or(Code::DeviceUninitialized)?)
    }

    pub fn context_device(&self, context: u64) -> Result<usize> {
        Ok(self.state.contexts[&self.context_or_current(context)?])
    }

    /// Skips to the device, which is the last argument. Up to `_v2`, only the flags come between `out` and it. `_v3`
    /// adds an array of limits and its length, and `_v4` has one pointer to parameters in place of those two.
    fn create_context(&mut self, out: Out<u64>) -> Result {
        let before_device = match self.revision {
            1 | 2 => 1,
            3 => 3,
            _ => 2,
        };
        for _ in 0..before_device {
            self.call.argument::<u64>()?;
        }
        let device = self.call.argument()?;
        let ordinal = self.valid_ordinal(device)?;
        let context = self.state.handle();
        self.put(out, context)?;
        self.state.contexts.insert(context, ordinal);
        self.thread().contexts.push(context);
        Ok(())
    }

    pub fn make_current(&mut self, context: u64) -> Result {
        ensure(context == 0 || self.state.contexts.contains_key(&context), Code::DeviceUninitialized)?;
        let stack = &mut self.thread().contexts;
        stack.pop();
        if context != 0 {
            stack.push(context);
        }
        Ok(())
    }
}
