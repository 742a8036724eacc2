//! The device code that a program has registered or loaded, and its modules on each device.
//!
//! A *unit* is one fat binary, module or library, as the program handed it over. It is loaded on a device only when
//! that first needs it. This file also maps the host's names for kernels and variables to the device's.

use std::collections::{BTreeMap, HashMap};

use rewarp_api::isa::Kernel;
use rewarp_api::plugin::{Fatal, Out};
use rewarp_api::{Allocation, AllocationKind};
use rewarp_device::{DeviceError, ModuleSource};
use rewarp_schema::{DeviceAddr, ModuleId};

use crate::clients::{kept_sources, point_at};
use crate::code::Image;
use crate::context::Cx;
use crate::dialect::Prepared;
use crate::error::{Code, Result, Stop, ensure};
use crate::vendor::protocol::Query;

#[derive(Clone, Default)]
pub struct Kernels {
    /// The units by their handles. A registered fat binary's handle is its own address.
    pub units: BTreeMap<u64, Unit>,
    /// The kernels, by handle or by the address of the host's stub.
    pub functions: HashMap<u64, Symbol>,
    /// The variables, by the address of each one's *shadow*: the variable that the compiler makes for it on the host.
    pub variables: HashMap<u64, Symbol>,
    /// The attributes that the program has set, by function and by attribute's number.
    pub attributes: HashMap<(u64, u32), i32>,
    /// The architecture of each module's PTX. CUB picks its tuning by it.
    pub targets: HashMap<ModuleId, u32>,
    /// Kernels' names for people, by their linkage names.
    pub display_names: HashMap<String, String>,
    /// The inputs of each unfinished link.
    pub links: HashMap<u64, Vec<Vec<u8>>>,
}

#[derive(Clone)]
pub struct Symbol {
    pub unit: u64,
    /// The linkage name.
    pub name: String,
}

/// A fat binary, a module or a library.
#[derive(Clone, Default)]
pub struct Unit {
    /// `None` for a registered fat binary, which is read from the program when it is first needed.
    pub image: Option<Image>,
    /// It is from `cuLibraryLoadData` or the like, so its kernels belong to no context.
    pub is_library: bool,
    /// Each managed variable, and where the program keeps its pointer to it.
    pub managed: Vec<(String, u64)>,
    /// Variables that point at managed memory, with their values.
    pub pointers: Vec<(String, u64)>,
    /// Its module on each device that has loaded it, by ordinal.
    pub loaded: BTreeMap<usize, ModuleId>,
    /// The handles that its kernels have been given, by name.
    pub handles: HashMap<String, u64>,
}

impl Kernels {
    /// The handle or stub by which the program knows a kernel. Of several, it is the lowest.
    pub fn handle_of(&self, module: ModuleId, kernel: &str) -> Option<u64> {
        let holds = |unit| self.units.get(&unit).is_some_and(|it| it.loaded.values().any(|&it| it == module));
        let named = self.functions.iter().filter(|(_, symbol)| symbol.name == kernel && holds(symbol.unit));
        named.map(|(&handle, _)| handle).min()
    }

    /// The addresses of the images that the program has registered.
    pub fn registered(&self) -> impl Iterator<Item = u64> {
        self.units.iter().filter(|(_, unit)| unit.image.is_none()).map(|(&at, _)| at)
    }

    pub fn is_of_library(&self, function: u64) -> bool {
        let unit = self.functions.get(&function).and_then(|symbol| self.units.get(&symbol.unit));
        unit.is_some_and(|unit| unit.is_library)
    }

    /// Whether the function's module is one that all devices share, and lies on another than this.
    pub fn is_shared_from_another(&self, function: u64, ordinal: usize) -> bool {
        let unit = self.functions.get(&function).and_then(|symbol| self.units.get(&symbol.unit));
        unit.is_some_and(|unit| !unit.loaded.contains_key(&ordinal))
    }

    pub fn forget(&mut self, unit: u64) -> Option<Unit> {
        self.functions.retain(|_, symbol| symbol.unit != unit);
        self.variables.retain(|_, symbol| symbol.unit != unit);
        self.units.remove(&unit)
    }
}

impl Cx<'_, '_> {
    pub fn unit(&mut self, handle: u64) -> Result<&mut Unit> {
        Ok(self.state.kernels.units.get_mut(&handle).ok_or(Code::InvalidResourceHandle)?)
    }

    pub fn image(&self, at: u64) -> Result<Image> {
        Ok((self.state.dialect.read_image)(self.call, at)?)
    }

    /// Has a variable of a unit hold `target` once it is loaded.
    pub fn point_at(&mut self, unit: u64, name: String, target: u64) -> Result {
        self.unit(unit)?.pointers.push((name, target));
        Ok(())
    }

    /// The device of each variable, by its address. All devices share a module that has managed variables.
    pub fn variable_owners(&self) -> HashMap<DeviceAddr, usize> {
        let mut owners = HashMap::new();
        let Some(device) = &self.state.device else { return owners };
        for unit in self.state.kernels.units.values().filter(|unit| unit.managed.is_empty()) {
            for (&ordinal, &module) in &unit.loaded {
                owners.extend(device.module(module).variables.iter().map(|(_, it)| (it.start, ordinal)));
            }
        }
        // A module with managed variables shares its heap with all devices, though other modules may have that heap
        // too.
        for unit in self.state.kernels.units.values().filter(|unit| !unit.managed.is_empty()) {
            for (_, variable) in unit.loaded.values().flat_map(|&module| &device.module(module).variables) {
                owners.remove(&variable.start);
            }
        }
        owners
    }

    pub fn unload_all(&mut self, ordinal: usize) -> Result {
        // The program keeps its pointers to managed variables, so their modules stay.
        let units = self.state.kernels.units.values_mut().filter(|unit| unit.managed.is_empty());
        let loaded: Vec<_> = units.filter_map(|unit| unit.loaded.remove(&ordinal)).collect();
        loaded.into_iter().try_for_each(|module| self.unload_module(module))?;
        let (device, host) = self.device()?;
        Ok(device.release_heap(host, ordinal as u32)?)
    }

    pub fn unload_module(&mut self, module: ModuleId) -> Result {
        let (device, host) = self.device()?;
        device.unload_module(host, module)?;
        self.give_back(&Query::Unload(module))
    }

    /// The unit's module on the current device, which is loaded if need be.
    pub fn module(&mut self, handle: u64) -> Result<ModuleId> {
        let ordinal = self.ordinal();
        let unit = self.unit(handle)?;
        // All devices share a managed variable, and so its module.
        let shared = if unit.managed.is_empty() { None } else { unit.loaded.values().next() };
        if let Some(&module) = unit.loaded.get(&ordinal).or(shared) {
            return Ok(module);
        }
        let unit = unit.clone();
        let module = self.load_unit(handle, &unit)?;
        self.unit(handle)?.loaded.insert(ordinal, module);
        self.connect_managed(handle, unit)?;
        Ok(module)
    }

    fn load_unit(&mut self, handle: u64, unit: &Unit) -> Result<ModuleId> {
        let is_registered = unit.image.is_none();
        let image = unit.image.clone().map_or_else(|| self.image(handle), Ok)?;
        let kept_sources = if is_registered { Vec::new() } else { kept_sources(&image) };
        let prepared = (self.state.dialect.prepare)(image, &self.state.machines[self.ordinal()]);
        ensure(prepared.is_some() || is_registered, Code::InvalidKernelImage)?;
        let Prepared { mut portable, native, mut managed, losses } = prepared.ok_or_else(|| {
            Fatal("cannot load the program's device code: it is damaged, or in an unknown format".into())
        })?;
        if let Ok(ptx) = &mut portable {
            point_at(&kept_sources, ptx);
        }
        managed.extend(unit.managed.iter().map(|(name, _)| name.clone()));
        if let (Err(reason), true) = (&portable, native.is_empty()) {
            return Err(self.cannot_load(unit, Code::NoKernelImageForDevice, reason));
        }
        let mut source = ModuleSource {
            name: format!("{} at {handle:#x}", if is_registered { "the fat binary" } else { "the module" }),
            portable: portable.as_ref().ok().map(|code| (self.state.isa, code.clone())),
            native,
            managed,
        };
        self.state.devices_in_use.insert(self.ordinal());
        if self.is_on_gpu()
            && let Err(error) = crate::vendor::wrap(self.state, self.ordinal(), &mut source)
        {
            return Err(self.cannot_load(unit, Code::InvalidPtx, &error.to_string()));
        }
        let ordinal = self.ordinal() as u32;
        let (device, host) = self.device()?;
        let module = match device.load_module_on(host, ordinal, &source) {
            Ok(module) => module,
            Err(DeviceError::Code(error)) => {
                return Err(self.cannot_load(unit, Code::InvalidPtx, &error.to_string()));
            }
            Err(other) => return Err(other.into()),
        };
        let is_on_gpu = device.module(module).is_native;
        for loss in &losses {
            host.warn(loss);
        }
        match portable {
            Err(reason) if !is_on_gpu => {
                let reason = if is_registered { self.without_ptx(&reason) } else { &reason };
                return Err(self.cannot_load(unit, Code::NoKernelImageForDevice, reason));
            }
            Err(reason) => tracing::info!("the kernels of {} cannot be stepped: {reason}", source.name),
            Ok(code) if let Some(target) = crate::code::target(&code) => {
                self.state.kernels.targets.insert(module, target);
            }
            _ => {}
        }
        Ok(module)
    }

    /// The error for a unit that does not load. It ends the recording if the unit is a registered fat binary.
    fn cannot_load(&mut self, unit: &Unit, code: Code, reason: &str) -> Stop {
        let message = format!("cannot load the program's device code: {reason}");
        // Programs that launch with `<<<>>>` seldom check, and would go on to a wrong result.
        if unit.image.is_none() {
            return Fatal(message).into();
        }
        self.call.host.warn(&message);
        code.into()
    }

    /// Tells the program where the module's managed variables lie, and the module where the program's do.
    fn connect_managed(&mut self, handle: u64, unit: Unit) -> Result {
        for (name, pointer) in unit.managed {
            let variable = self.variable(handle, &name)?.ok_or(Code::InvalidSymbol)?;
            self.put(Out::at(pointer), variable.start.0)?;
        }
        for (name, target) in unit.pointers {
            // The compiler drops a pointer that no kernel uses.
            let Some(variable) = self.variable(handle, &name)? else { continue };
            let (device, host) = self.device()?;
            device.initialize(host, variable.start, &target.to_le_bytes())?;
        }
        Ok(())
    }

    pub fn function(&mut self, handle: u64) -> Result<(ModuleId, Kernel)> {
        let Symbol { unit, name } =
            self.state.kernels.functions.get(&handle).cloned().ok_or(Code::InvalidDeviceFunction)?;
        let module = self.module(unit)?;
        let kernel = self.device()?.0.module(module).kernels.iter().find(|kernel| kernel.name == name);
        Ok((module, kernel.ok_or(Code::InvalidDeviceFunction)?.clone()))
    }

    pub fn variable(&mut self, unit: u64, name: &str) -> Result<Option<Allocation>> {
        let module = self.module(unit)?;
        let variables = &self.device()?.0.module(module).variables;
        Ok(variables.iter().find(|(own, _)| own == name).map(|&(_, allocation)| allocation))
    }

    /// The device variable that the program names by the address `shadow`.
    pub fn symbol(&mut self, shadow: u64) -> Result<Allocation> {
        // A managed variable has no shadow: the program names it by its one address.
        let found = match self.state.kernels.variables.get(&shadow).cloned() {
            Some(Symbol { unit, name }) => self.variable(unit, &name)?,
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
