//! Device code: what nvcc's output registers, what the driver API loads, and the symbols in both.

use std::collections::{BTreeMap, HashMap};

use rewarp_api::isa::Kernel;
use rewarp_api::plugin::{Fatal, Out};
use rewarp_api::{Allocation, AllocationKind};
use rewarp_device::{DeviceError, ModuleSource};
use rewarp_schema::ModuleId;

use super::Value;
use crate::code::Image;
use crate::context::Cx;
use crate::dialect::Prepared;
use crate::error::{Code, Result, ensure};

#[derive(Clone, Default)]
pub struct Kernels {
    /// By handle. A registered fat binary's handle is its own address.
    units: BTreeMap<u64, Unit>,
    /// By handle, or by the address of the host's stub: the unit and the linkage name.
    functions: HashMap<u64, (u64, String)>,
    /// By the address of the host's shadow.
    variables: HashMap<u64, (u64, String)>,
    /// The architecture of each module's PTX. CUB picks its tuning by it.
    pub targets: HashMap<ModuleId, u32>,
    /// The inputs of each unfinished link.
    links: HashMap<u64, Vec<Vec<u8>>>,
}

#[derive(Clone, Default)]
struct Unit {
    /// `None` for a registered fat binary, which is read from the program when it is first needed.
    image: Option<Image>,
    /// Each managed variable, and where the program keeps its pointer to it.
    managed: Vec<(String, u64)>,
    /// Variables that point at managed memory, with their values.
    pointers: Vec<(String, u64)>,
    /// By device.
    loaded: BTreeMap<usize, ModuleId>,
    handles: HashMap<String, u64>,
}

impl Kernels {
    /// The oldest name that the program has for a kernel.
    pub fn handle_of(&self, module: ModuleId, kernel: &str) -> Option<u64> {
        let holds = |unit| self.units.get(unit).is_some_and(|it| it.loaded.values().any(|&it| it == module));
        self.functions.iter().filter(|(_, (unit, name))| name == kernel && holds(unit)).map(|it| *it.0).min()
    }

    /// The addresses of the images that the program has registered.
    pub fn registered(&self) -> impl Iterator<Item = u64> {
        self.units.iter().filter(|(_, unit)| unit.image.is_none()).map(|(&at, _)| at)
    }
}

calls! { c;
    Nothing __cudaRegisterFatBinary(at: u64) => {
        c.state.kernels.units.insert(at, Unit::default());
        Value(at)
    };
    Nothing __cudaRegisterFatBinaryEnd | __cudaRegisterHostVar | __cudaRegisterUnifiedTable() => ();
    Nothing __cudaUnregisterFatBinary(unit: u64) => {
        c.forget(unit);
        c.state.device.as_mut().map_or(Ok(()), |device| device.flush_output(c.call.host))?
    };
    Nothing __cudaRegisterFunction(unit: u64, stub: u64, _: u64, name: u64) =>
        _ = c.state.kernels.functions.insert(stub, (unit, c.call.string(name)?));
    Nothing __cudaRegisterVar(unit: u64, shadow: u64, _: u64, name: u64) =>
        _ = c.state.kernels.variables.insert(shadow, (unit, c.call.string(name)?));
    Nothing __cudaRegisterManagedVar(unit: u64, pointer: u64, _: u64, name: u64) => {
        let name = c.call.string(name)?;
        c.unit(unit)?.managed.push((name, pointer))
    };
    Device __cudaInitModule(unit: u64) => c.module(unit).map(|_| Value(1));
    #[Query] Nothing __cudaGetKernel | cudaGetKernel | cudaGetFuncBySymbol(out: Out<u64>, stub: u64) =>
        ensure(c.state.kernels.functions.contains_key(&stub), Code::InvalidDeviceFunction).and_then(|()| c.put(out, stub));
    Context cudaGetSymbolAddress(out: Out<u64>, symbol: u64) => c.symbol(symbol).and_then(|it| c.put(out, it.start.0));
    Context cudaGetSymbolSize(out: Out<u64>, symbol: u64) => c.symbol(symbol).and_then(|it| c.put(out, it.size));

    Context cuModuleLoadData | cuModuleLoadDataEx | cuModuleLoadFatBinary(out: Out<u64>, at: u64) =>
        c.load(out, c.image(at)?);
    Context cuModuleLoad(out: Out<u64>, path: u64) => c.load(out, Image::from_bytes(c.read_file(path)?));
    Device cuLibraryLoadData | cudaLibraryLoadData(out: Out<u64>, at: u64) => c.load(out, c.image(at)?);
    Device cuLibraryLoadFromFile | cudaLibraryLoadFromFile(out: Out<u64>, path: u64) =>
        c.load(out, Image::from_bytes(c.read_file(path)?));
    Device cuModuleUnload | cuLibraryUnload | cudaLibraryUnload(unit: u64) => c.unload(unit);
    #[Query] Device cuModuleGetLoadingMode(out: Out<u32>) => c.put(out, 2);
    #[Query] Device cuLibraryGetModule(out: Out<u64>, unit: u64) => c.unit(unit).map(drop).and_then(|()| c.put(out, unit));
    #[Query] Device cuModuleGetFunction | cuLibraryGetKernel | cudaLibraryGetKernel(out: Out<u64>, unit: u64, name: u64) =>
        c.function_handle(unit, c.call.string(name)?).and_then(|handle| c.put(out, handle));
    #[Query] Device cuKernelGetFunction(out: Out<u64>, kernel: u64) => c.function(kernel).and_then(|_| c.put(out, kernel));
    #[Query] Device cuFuncGetModule | cuKernelGetLibrary(out: Out<u64>, function: u64) =>
        c.put(out, c.state.kernels.functions.get(&function).ok_or(Code::InvalidResourceHandle)?.0);
    #[Query] Device cuModuleGetFunctionCount | cuLibraryGetKernelCount | cudaLibraryGetKernelCount(out: Out<u32>, unit: u64) =>
        c.kernel_names(unit).and_then(|names| c.put(out, names.len() as u32));
    Device cuModuleEnumerateFunctions | cuLibraryEnumerateKernels | cudaLibraryEnumerateKernels(out: u64, count: u32, unit: u64) =>
        (0..count.into()).zip(c.kernel_names(unit)?).try_for_each(|(i, name): (u64, _)| {
            c.function_handle(unit, name).and_then(|handle| c.put(Out::at(out + 8 * i), handle))
        });
    #[Query] Device cuModuleGetGlobal | cuLibraryGetGlobal | cuLibraryGetManaged | cudaLibraryGetGlobal
        | cudaLibraryGetManaged(start: Out<u64>, size: Out<u64>, unit: u64, name: u64) => {
        let variable = c.variable(unit, &c.call.string(name)?)?.ok_or(Code::SymbolNotFound)?;
        c.put_optional(start, variable.start.0).and(c.put_optional(size, variable.size))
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
        c.put(out, at).and(c.put_optional(size, linked.len() as u64))
    };
    Context cuLinkDestroy(link: u64) => ensure(c.state.kernels.links.remove(&link).is_some(), Code::InvalidResourceHandle);
}

impl Cx<'_, '_> {
    fn unit(&mut self, handle: u64) -> Result<&mut Unit> {
        Ok(self.state.kernels.units.get_mut(&handle).ok_or(Code::InvalidResourceHandle)?)
    }

    fn image(&self, at: u64) -> Result<Image> {
        Ok((self.state.dialect.read_image)(self.call, at)?)
    }

    /// Has a variable of a unit hold `target` once it is loaded.
    pub fn point_at(&mut self, unit: u64, name: String, target: u64) -> Result {
        self.unit(unit).map(|unit| unit.pointers.push((name, target)))
    }

    fn forget(&mut self, unit: u64) -> Option<Unit> {
        let kernels = &mut self.state.kernels;
        kernels.functions.retain(|_, (owner, _)| *owner != unit);
        kernels.variables.retain(|_, (owner, _)| *owner != unit);
        kernels.units.remove(&unit)
    }

    fn read_file(&self, path: u64) -> Result<Vec<u8>> {
        let path = self.program_path(path)?;
        ensure(path.is_file(), Code::FileNotFound)?;
        Ok(std::fs::read(path).map_err(|_| Code::FileNotFound)?)
    }

    fn add_to_link(&mut self, link: u64, input: Vec<u8>) -> Result {
        self.state.kernels.links.get_mut(&link).ok_or(Code::InvalidResourceHandle)?.push(input);
        Ok(())
    }

    fn load(&mut self, out: Out<u64>, image: Image) -> Result {
        let handle = self.state.handle();
        self.state.kernels.units.insert(handle, Unit { image: Some(image), ..Unit::default() });
        self.module(handle).inspect_err(|_| _ = self.forget(handle))?;
        self.put(out, handle)
    }

    fn unload(&mut self, unit: u64) -> Result {
        for ordinal in self.unit(unit)?.loaded.keys().copied().collect::<Vec<_>>() {
            self.wait(self.state.streams.outstanding(ordinal))?;
        }
        let loaded = self.forget(unit).unwrap_or_default().loaded;
        let (device, host) = self.device()?;
        Ok(loaded.into_values().try_for_each(|module| device.unload_module(host, module))?)
    }

    pub fn unload_all(&mut self, ordinal: usize) -> Result {
        // The program keeps its pointers to managed variables, so their modules stay.
        let units = self.state.kernels.units.values_mut().filter(|unit| unit.managed.is_empty());
        let loaded: Vec<_> = units.filter_map(|unit| unit.loaded.remove(&ordinal)).collect();
        let (device, host) = self.device()?;
        Ok(loaded.into_iter().try_for_each(|module| device.unload_module(host, module))?)
    }

    /// The unit's module on the current device, which is loaded if need be.
    fn module(&mut self, handle: u64) -> Result<ModuleId> {
        let (ordinal, unit) = (self.ordinal(), self.unit(handle)?);
        // All devices share a managed variable, and so its module.
        let shared = unit.loaded.values().next().filter(|_| !unit.managed.is_empty());
        if let Some(&module) = unit.loaded.get(&ordinal).or(shared) {
            return Ok(module);
        }
        let Unit { image, managed, pointers, .. } = unit.clone();
        let registered = image.is_none();
        let image = image.map_or_else(|| self.image(handle), Ok)?;
        let prepared = (self.state.dialect.prepare)(image, &self.state.machines[ordinal]);
        ensure(prepared.is_some() || registered, Code::InvalidKernelImage)?;
        let Prepared { portable, native } = prepared.ok_or_else(|| {
            Fatal("cannot load the program's device code: it is damaged, or in an unknown format".into())
        })?;
        let source = ModuleSource {
            name: format!("{} at {handle:#x}", if registered { "the fat binary" } else { "the module" }),
            portable: portable.as_ref().ok().map(|code| (self.state.isa, code.clone())),
            native,
            managed: managed.iter().map(|it| it.0.clone()).collect(),
        };
        let (device, host) = self.device()?;
        let (code, reason) = match (device.load_module(host, &source), portable) {
            (Ok(id), Err(reason)) if device.module(id).handle == 0 => (Code::NoKernelImageForDevice, reason),
            (Ok(id), portable) => {
                self.unit(handle)?.loaded.insert(ordinal, id);
                let target = portable.ok().and_then(|code| crate::code::target(&code));
                self.state.kernels.targets.extend(target.map(|target| (id, target)));
                return self.connect_managed(handle, managed, pointers).map(|()| id);
            }
            (Err(DeviceError::Code(error)), _) => (Code::InvalidPtx, error.to_string()),
            (Err(other), _) => return Err(other.into()),
        };
        let message = format!("cannot load the program's device code: {reason}");
        // Programs that launch with `<<<>>>` seldom check, and would go on to a wrong result.
        if registered {
            return Err(Fatal(message).into());
        }
        host.warn(&message);
        Err(code.into())
    }

    /// Tells the program where the module's managed variables lie, and the module where the program's do.
    fn connect_managed(
        &mut self,
        unit: u64,
        own: Vec<(String, u64)>,
        pointers: Vec<(String, u64)>,
    ) -> Result {
        for (name, pointer) in own {
            let variable = self.variable(unit, &name)?.ok_or(Code::InvalidSymbol)?;
            self.put(Out::at(pointer), variable.start.0)?;
        }
        for (name, target) in pointers {
            // The compiler drops a pointer that no kernel uses.
            let Some(variable) = self.variable(unit, &name)? else { continue };
            let (device, host) = self.device()?;
            device.initialize(host, variable.start, &target.to_le_bytes())?;
        }
        Ok(())
    }

    fn kernel_names(&mut self, unit: u64) -> Result<Vec<String>> {
        let module = self.module(unit)?;
        Ok(self.device()?.0.module(module).kernels.iter().map(|kernel| kernel.name.clone()).collect())
    }

    fn function_handle(&mut self, unit: u64, name: String) -> Result<u64> {
        ensure(self.kernel_names(unit)?.contains(&name), Code::SymbolNotFound)?;
        let fresh = self.state.handle();
        let handle = *self.unit(unit)?.handles.entry(name.clone()).or_insert(fresh);
        self.state.kernels.functions.insert(handle, (unit, name));
        Ok(handle)
    }

    pub fn function(&mut self, handle: u64) -> Result<(ModuleId, Kernel)> {
        let (unit, name) =
            self.state.kernels.functions.get(&handle).cloned().ok_or(Code::InvalidDeviceFunction)?;
        let module = self.module(unit)?;
        let kernel = self.device()?.0.module(module).kernels.iter().find(|kernel| kernel.name == name);
        Ok((module, kernel.ok_or(Code::InvalidDeviceFunction)?.clone()))
    }

    fn variable(&mut self, unit: u64, name: &str) -> Result<Option<Allocation>> {
        let module = self.module(unit)?;
        let variables = &self.device()?.0.module(module).variables;
        Ok(variables.iter().find(|variable| variable.0 == name).map(|variable| variable.1))
    }

    fn symbol(&mut self, shadow: u64) -> Result<Allocation> {
        // A managed variable has no shadow: the program names it by its one address.
        let found = match self.state.kernels.variables.get(&shadow).cloned() {
            Some((unit, name)) => self.variable(unit, &name)?,
            None => self
                .allocation_at(shadow)
                .filter(|it| it.kind == AllocationKind::Managed && it.start.0 == shadow),
        };
        Ok(found.ok_or(Code::InvalidSymbol)?)
    }

    /// The address of `len` bytes at `offset` in a variable.
    pub fn symbol_range(&mut self, shadow: u64, offset: u64, len: u64) -> Result<u64> {
        let variable = self.symbol(shadow)?;
        ensure(offset <= variable.size && len <= variable.size - offset, Code::InvalidValue)?;
        Ok(variable.start.0 + offset)
    }
}
