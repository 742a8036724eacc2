//! Loads device code, and gives its variables their memory.
//!
//! A module may have *portable* code, which the software device runs, and *native* code for a vendor's driver. If the
//! driver loads it, the driver chooses where its variables lie, and the portable code is given the same addresses.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

use rewarp_api::isa::{FUNCTIONS_VARIABLE, HEAP_VARIABLE, Isa, IsaError, Kernel, Module, Variable};
use rewarp_api::plugin::{Fatal, Host};
use rewarp_api::{Allocation, AllocationKind, PAGE_SIZE};
use rewarp_schema::device::{Action, ModuleRecord};
use rewarp_schema::{Blob, CodeAddr, DeviceAddr, ModuleId};

use crate::backend::Loaded;
use crate::cpu::pointers;
use crate::journal::log;
use crate::{Device, DeviceError};

/// The address of the first module's code. Each later module's lies `CODE_SPACING` further on.
const FIRST_CODE: u64 = 0x1_0000_0000;
const CODE_SPACING: u64 = 0x400_0000;

/// The instruction set that is recorded for code that only a GPU can run.
const MACHINE_CODE: &str = "machine code";

/// Device code that has been loaded.
pub struct DeviceModule {
    pub id: ModuleId,
    pub kernels: Vec<Kernel>,
    pub variables: Vec<(String, Allocation)>,
    pub portable: Option<Arc<dyn Module>>,
    /// A vendor's driver has loaded it. Otherwise its kernels run on the CPU.
    pub is_native: bool,
    pub is_unloaded: bool,
    /// For each kernel whose parameters the driver lays out differently, their layout in the portable code. A trace
    /// stores arguments in that layout.
    pub stepped_parameters: HashMap<String, Vec<Range<usize>>>,
    /// For each kernel that has been asked about, whether its result depends on the order of its atomics.
    pub(crate) depend_on_order: HashMap<String, bool>,
}

impl DeviceModule {
    /// Where a launch's arguments hold each of the kernel's parameters.
    pub fn parameters<'a>(&'a self, kernel: &'a Kernel) -> &'a [Range<usize>] {
        self.stepped_parameters.get(&kernel.name).unwrap_or(&kernel.parameters)
    }

    /// Finds the kernels whose parameters the driver lays out differently. The driver aligns each parameter within its
    /// constant bank, where the first need not lie at a multiple of 64.
    fn compare_parameters(&mut self, portable: &dyn Module) {
        let native: HashMap<_, _> = self.kernels.iter().map(|it| (&it.name, &it.parameters)).collect();
        for kernel in portable.kernels() {
            let sizes = |ranges: &[Range<usize>]| ranges.iter().map(Range::len).collect::<Vec<_>>();
            if let Some(&ranges) = native.get(&kernel.name)
                && *ranges != kernel.parameters
                && sizes(ranges) == sizes(&kernel.parameters)
            {
                self.stepped_parameters.insert(kernel.name.clone(), kernel.parameters.clone());
            }
        }
    }
}

/// Device code as the program gave it.
#[derive(Clone, Default)]
pub struct ModuleSource {
    pub name: String,
    /// Code that the software device runs, if the program has any.
    pub portable: Option<(&'static dyn Isa, Vec<u8>)>,
    /// What [`crate::vendor::Driver::load`] gets, in the plugin's own encoding. If it is empty, no driver loads the module.
    pub native: Vec<u8>,
    /// The variables that the program touches directly.
    pub managed: Vec<String>,
}

fn kind_of(variable: &Variable, source: &ModuleSource) -> AllocationKind {
    if source.managed.contains(&variable.name) {
        AllocationKind::Managed
    } else if variable.constant {
        AllocationKind::Constant
    } else {
        AllocationKind::Variable
    }
}

impl Device {
    pub fn module(&self, id: ModuleId) -> &DeviceModule {
        &self.modules[id.0 as usize]
    }

    /// Loads code for the first GPU.
    pub fn load_module(
        &mut self,
        host: &mut dyn Host,
        source: &ModuleSource,
    ) -> Result<ModuleId, DeviceError> {
        self.load_module_on(host, 0, source)
    }

    /// Loads code for the GPU with the ordinal `device`, gives its variables their memory and first values, and logs
    /// it.
    pub fn load_module_on(
        &mut self,
        host: &mut dyn Host,
        device: u32,
        source: &ModuleSource,
    ) -> Result<ModuleId, DeviceError> {
        let id = ModuleId(self.modules.len() as u32);
        let base = CodeAddr(FIRST_CODE + u64::from(id.0) * CODE_SPACING);
        let native = self.load_natively(host, id, source)?;
        let mut module = DeviceModule {
            id,
            kernels: Vec::new(),
            variables: Vec::new(),
            portable: None,
            is_native: false,
            is_unloaded: false,
            stepped_parameters: HashMap::new(),
            depend_on_order: HashMap::new(),
        };
        if let Some(native) = &native {
            self.adopt_variables(host, source, native, &mut module)?;
        }
        let mut placed = Vec::new();
        let mut place = |variable: &Variable| {
            let by_driver =
                module.variables.iter().find(|(name, _)| native.is_some() && *name == variable.name);
            let start = match by_driver {
                Some((_, allocation)) => allocation.start,
                None => {
                    let allocation =
                        self.place(host, device, variable, kind_of(variable, source)).map_err(|error| {
                            IsaError::Unsupported(format!(
                                "cannot place the variable {}: {error}",
                                variable.name
                            ))
                        })?;
                    module.variables.push((variable.name.clone(), allocation));
                    allocation.start
                }
            };
            placed.push((variable.name.clone(), start));
            Ok(start)
        };
        let portable = source.portable.as_ref().map(|(isa, code)| isa.load(code, base, &mut place));
        module.portable = match (portable, &native) {
            (Some(Ok(portable)), _) => Some(portable),
            (Some(Err(error)), None) => return Err(error.into()),
            (Some(Err(error)), Some(_)) => {
                host.warn(&format!("the kernels of {} cannot be stepped: {error}", source.name));
                None
            }
            (None, _) => None,
        };
        if let Some(portable) = &module.portable.clone() {
            let from_driver = |at: DeviceAddr| {
                let mut variables = native.iter().flat_map(|native| &native.variables);
                variables.any(|(variable, start)| (start.0..start.0 + variable.size).contains(&at.0))
            };
            for (at, bytes) in portable.initial_data().into_iter().filter(|(at, _)| !from_driver(*at)) {
                self.store(host, false, at.0, &bytes)?;
            }
            if module.is_native {
                self.pair_functions(host, &module, &**portable, from_driver)?;
                module.compare_parameters(&**portable);
            }
            if module.kernels.is_empty() {
                module.kernels = portable.kernels().to_vec();
            }
        }
        let named: HashSet<_> = placed.iter().map(|(name, _)| name.clone()).collect();
        let drivers = native.iter().flat_map(|native| &native.variables);
        let others = drivers.filter(|(variable, _)| !named.contains(&variable.name));
        placed.extend(others.map(|(variable, start)| (variable.name.clone(), *start)));
        let (isa, code) = match &source.portable {
            Some((isa, code)) if module.portable.is_some() => (isa.name(), code),
            _ => (MACHINE_CODE, &source.native),
        };
        let stored = host.trace().store(code).map_err(Fatal::from)?;
        let mut stored_native = Blob::default();
        if module.is_native {
            stored_native = host.trace().store(&source.native).map_err(Fatal::from)?;
        }
        let record = ModuleRecord {
            id,
            name: source.name.clone(),
            isa: isa.into(),
            code: stored,
            base,
            variables: placed,
            native: stored_native,
        };
        if let Some(observer) = host.observer() {
            observer.loaded(&record, code, module.portable.clone());
        }
        log(host, Action::Loaded(record))?;
        self.log_written(host)?;
        self.modules.push(module);
        Ok(id)
    }

    /// Fills in [`FUNCTIONS_VARIABLE`], from the variables that start out pointing at functions.
    fn pair_functions(
        &mut self,
        host: &mut dyn Host,
        module: &DeviceModule,
        portable: &dyn Module,
        from_driver: impl Fn(DeviceAddr) -> bool,
    ) -> Result<(), DeviceError> {
        let Some((_, table)) = module.variables.iter().find(|(name, _)| name == FUNCTIONS_VARIABLE) else {
            return Ok(());
        };
        let mut pairs = BTreeMap::new();
        for (at, own) in portable.initial_data().into_iter().filter(|(at, _)| from_driver(*at)) {
            let mut on_gpu = vec![0; own.len()];
            self.backend.read(at, &mut on_gpu)?;
            let words =
                pointers(&own).zip(pointers(&on_gpu)).filter(|(own, on_gpu)| own != on_gpu && on_gpu.0 != 0);
            pairs.extend(words.filter(|(own, _)| portable.code_range().contains(&CodeAddr(own.0))));
        }
        let words = pairs.into_iter().flat_map(|(own, on_gpu)| [on_gpu.0, own.0]);
        let bytes: Vec<_> =
            [1].into_iter().chain(words).flat_map(u64::to_le_bytes).take(table.size as usize).collect();
        self.store(host, false, table.start.0, &bytes)
    }

    /// Has the vendor's driver load the module's native code. `None` if no driver loads it.
    fn load_natively(
        &mut self,
        host: &mut dyn Host,
        id: ModuleId,
        source: &ModuleSource,
    ) -> Result<Option<Loaded>, DeviceError> {
        match self.backend.load(id, &source.native) {
            Ok(loaded) => Ok(loaded),
            // A fault here is an earlier launch's, and no flaw of this module.
            Err(failure) if failure.fault().is_some() => Err(self.notice(host, failure)),
            Err(failure) => Err(IsaError::Malformed(failure.message).into()),
        }
    }

    /// Finds the memory for a variable that no driver has placed.
    fn place(
        &mut self,
        host: &mut dyn Host,
        device: u32,
        variable: &Variable,
        kind: AllocationKind,
    ) -> Result<Allocation, DeviceError> {
        if let Some(start) = variable.inside {
            return Ok(Allocation { start, size: variable.size, kind });
        }
        if variable.name == HEAP_VARIABLE {
            return self.heap(host, device, variable.size);
        }
        Ok(Allocation { start: self.allocate(host, variable.size, kind)?, size: variable.size, kind })
    }

    /// Takes a module's kernels and variables from the driver that has loaded it, with the variables' first values.
    fn adopt_variables(
        &mut self,
        host: &mut dyn Host,
        source: &ModuleSource,
        native: &Loaded,
        module: &mut DeviceModule,
    ) -> Result<(), DeviceError> {
        module.is_native = true;
        module.kernels = native.kernels.clone();
        for (variable, start) in &native.variables {
            let allocation =
                Allocation { start: *start, size: variable.size, kind: kind_of(variable, source) };
            if allocation.is_mirrored() {
                self.map_foreign(host, allocation)?;
            }
            self.adopt(host, allocation)?;
            let mut contents = vec![0; variable.size as usize];
            self.backend.read(*start, &mut contents)?;
            self.store(host, false, start.0, &contents)?;
            module.variables.push((variable.name.clone(), allocation));
        }
        Ok(())
    }

    /// Gives the program the pages of a managed variable that a driver placed. Variables share pages.
    fn map_foreign(&self, host: &mut dyn Host, allocation: Allocation) -> Result<(), Fatal> {
        const PAGE: u64 = PAGE_SIZE as u64;
        for page in (allocation.start.0 / PAGE * PAGE..allocation.range().end).step_by(PAGE as usize) {
            let neighbour = self.layout.allocation_below(DeviceAddr(page + PAGE - 1));
            if !neighbour.is_some_and(|other| other.is_mirrored() && other.range().end > page) {
                host.map(rewarp_schema::HostAddr(page), PAGE, true)?;
            }
        }
        Ok(())
    }

    /// Frees a module's code and variables. No other code gets its addresses, and the heap is its device's.
    pub fn unload_module(&mut self, host: &mut dyn Host, id: ModuleId) -> Result<(), Fatal> {
        let module = &mut self.modules[id.0 as usize];
        module.is_unloaded = true;
        module.portable = None;
        let variables = std::mem::take(&mut module.variables);
        for (_, allocation) in variables.into_iter().filter(|(name, _)| name != HEAP_VARIABLE) {
            // A variable that lies inside another is freed with that one.
            if self.layout.allocation_below(allocation.start) == Some(allocation) {
                self.free(host, allocation.start)?;
            }
        }
        log(host, Action::Unloaded(id))
    }
}
