//! The calls that load device code and look up its kernels and variables.
//!
//! These are the hidden ones by which nvcc's output registers its code, and the driver API's modules, libraries and
//! links. `units.rs` keeps what they load.

use rewarp_api::plugin::Out;

use super::Value;
use super::units::{Symbol, Unit};
use crate::code::Image;
use crate::context::Cx;
use crate::error::{Code, Result, ensure};

/// `CU_MODULE_LAZY_LOADING`
const LAZY_LOADING: u32 = 2;

calls! { c;
    Nothing __cudaRegisterFatBinary(at: u64) => {
        c.state.kernels.units.insert(at, Unit::default());
        Value(at)
    };
    Nothing __cudaRegisterFatBinaryEnd | __cudaRegisterHostVar | __cudaRegisterUnifiedTable() => ();
    Nothing __cudaUnregisterFatBinary(unit: u64) => {
        c.state.kernels.forget(unit);
        if let Some(device) = &mut c.state.device {
            device.demand_all(c.call.host)?;
            device.flush_output(c.call.host)?;
        }
    };
    Nothing __cudaRegisterFunction(unit: u64, stub: u64, _: u64, name: u64) =>
        _ = c.state.kernels.functions.insert(stub, Symbol { unit, name: c.call.string(name)? });
    Nothing __cudaRegisterVar(unit: u64, shadow: u64, _: u64, name: u64) =>
        _ = c.state.kernels.variables.insert(shadow, Symbol { unit, name: c.call.string(name)? });
    Nothing __cudaRegisterManagedVar(unit: u64, pointer: u64, _: u64, name: u64) => {
        let name = c.call.string(name)?;
        c.unit(unit)?.managed.push((name, pointer))
    };
    Device __cudaInitModule(unit: u64) => c.module(unit).map(|_| Value(1));
    #[Query] Nothing __cudaGetKernel | cudaGetKernel | cudaGetFuncBySymbol(out: Out<u64>, stub: u64) => {
        ensure(c.state.kernels.functions.contains_key(&stub), Code::InvalidDeviceFunction)?;
        c.put(out, stub)
    };
    Context cudaGetSymbolAddress(out: Out<u64>, symbol: u64) => c.symbol(symbol).and_then(|it| c.put(out, it.start.0));
    Context cudaGetSymbolSize(out: Out<u64>, symbol: u64) => c.symbol(symbol).and_then(|it| c.put(out, it.size));

    Context cuModuleLoadData | cuModuleLoadDataEx | cuModuleLoadFatBinary(out: Out<u64>, at: u64) =>
        c.load(out, c.image(at)?, false);
    Context cuModuleLoad(out: Out<u64>, path: u64) => c.load(out, Image::from_bytes(c.read_file(path)?), false);
    Device cuLibraryLoadData | cudaLibraryLoadData(out: Out<u64>, at: u64) => c.load(out, c.image(at)?, true);
    Device cuLibraryLoadFromFile | cudaLibraryLoadFromFile(out: Out<u64>, path: u64) =>
        c.load(out, Image::from_bytes(c.read_file(path)?), true);
    Device cuModuleUnload | cuLibraryUnload | cudaLibraryUnload(unit: u64) => c.unload(unit);
    #[Query] Device cuModuleGetLoadingMode(out: Out<u32>) => c.put(out, LAZY_LOADING);
    #[Query] Device cuLibraryGetModule(out: Out<u64>, unit: u64) => c.unit(unit).map(drop).and_then(|()| c.put(out, unit));
    #[Query] Device cuModuleGetFunction | cuLibraryGetKernel | cudaLibraryGetKernel(out: Out<u64>, unit: u64, name: u64) =>
        c.function_handle(unit, c.call.string(name)?).and_then(|handle| c.put(out, handle));
    #[Query] Device cuKernelGetFunction(out: Out<u64>, kernel: u64) => c.function(kernel).and_then(|_| c.put(out, kernel));
    #[Query] Device cuFuncGetModule | cuKernelGetLibrary(out: Out<u64>, function: u64) =>
        c.put(out, c.state.kernels.functions.get(&function).ok_or(Code::InvalidResourceHandle)?.unit);
    #[Query] Device cuModuleGetFunctionCount | cuLibraryGetKernelCount | cudaLibraryGetKernelCount(out: Out<u32>, unit: u64) =>
        c.kernel_names(unit).and_then(|names| c.put(out, names.len() as u32));
    Device cuModuleEnumerateFunctions | cuLibraryEnumerateKernels | cudaLibraryEnumerateKernels(out: u64, count: u32, unit: u64) =>
        for (at, name) in (out..).step_by(size_of::<u64>()).zip(c.kernel_names(unit)?).take(count as usize) {
            let handle = c.function_handle(unit, name)?;
            c.put(Out::at(at), handle)?;
        };
    #[Query] Device cuModuleGetGlobal | cuLibraryGetGlobal | cuLibraryGetManaged | cudaLibraryGetGlobal
        | cudaLibraryGetManaged(start: Out<u64>, size: Out<u64>, unit: u64, name: u64) => {
        let variable = c.variable(unit, &c.call.string(name)?)?.ok_or(Code::SymbolNotFound)?;
        c.put_optional(start, variable.start.0)?;
        c.put_optional(size, variable.size)
    };

    Context cuLinkCreate(_: u32, _: u64, _: u64, out: Out<u64>) => {
        let link = c.state.handle();
        c.state.kernels.links.insert(link, Vec::new());
        c.put(out, link)
    };
    Context cuLinkAddData(link: u64, _: u32, at: u64, len: u64) => c.add_to_link(link, c.call.bytes(at, len)?);
    Context cuLinkAddFile(link: u64, _: u32, path: u64) => c.add_to_link(link, c.read_file(path)?);
    Context cuLinkComplete(link: u64, out: Out<u64>, size: Out<u64>) => {
        let linked = crate::code::bundle(c.state.kernels.links.get(&link).ok_or(Code::InvalidResourceHandle)?);
        let at = c.call.host.constant(&linked)?.0;
        c.put(out, at)?;
        c.put_optional(size, linked.len() as u64)
    };
    Context cuLinkDestroy(link: u64) => ensure(c.state.kernels.links.remove(&link).is_some(), Code::InvalidResourceHandle);
}

impl Cx<'_, '_> {
    fn read_file(&self, path: u64) -> Result<Vec<u8>> {
        let path = self.program_path(path)?;
        ensure(path.is_file(), Code::FileNotFound)?;
        Ok(std::fs::read(path).map_err(|_| Code::FileNotFound)?)
    }

    fn add_to_link(&mut self, link: u64, input: Vec<u8>) -> Result {
        self.state.kernels.links.get_mut(&link).ok_or(Code::InvalidResourceHandle)?.push(input);
        Ok(())
    }

    fn load(&mut self, out: Out<u64>, image: Image, is_library: bool) -> Result {
        let handle = self.state.handle();
        self.state.kernels.units.insert(handle, Unit { image: Some(image), is_library, ..Unit::default() });
        if let Err(error) = self.module(handle) {
            self.state.kernels.forget(handle);
            return Err(error);
        }
        self.put(out, handle)
    }

    fn unload(&mut self, unit: u64) -> Result {
        for ordinal in self.unit(unit)?.loaded.keys().copied().collect::<Vec<_>>() {
            self.wait(self.state.streams.outstanding(ordinal))?;
        }
        let loaded = self.state.kernels.forget(unit).unwrap_or_default().loaded;
        loaded.into_values().try_for_each(|module| self.unload_module(module))
    }

    fn kernel_names(&mut self, unit: u64) -> Result<Vec<String>> {
        let module = self.module(unit)?;
        Ok(self.device()?.0.module(module).kernels.iter().map(|kernel| kernel.name.clone()).collect())
    }

    fn function_handle(&mut self, unit: u64, name: String) -> Result<u64> {
        ensure(self.kernel_names(unit)?.contains(&name), Code::SymbolNotFound)?;
        let fresh = self.state.handle();
        let handle = *self.unit(unit)?.handles.entry(name.clone()).or_insert(fresh);
        self.state.kernels.functions.insert(handle, Symbol { unit, name });
        Ok(handle)
    }
}
