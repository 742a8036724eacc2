//! Loads device code, and gives its variables their memory.

use std::sync::Arc;

use rewarp_schema::device::{Action, ModuleRecord};
use rewarp_schema::{CodeAddr, DeviceAddr, ModuleId};

use super::journal::log;
use super::{Device, DeviceError, Loaded, ModuleSource};
use rewarp_api::isa::{HEAP_VARIABLE, IsaError, Kernel, Module, Variable};
use rewarp_api::plugin::{Fatal, Host};
use rewarp_api::{Allocation, AllocationKind};

const FIRST_CODE: u64 = 0x1_0000_0000;
const CODE_SPACING: u64 = 0x400_0000;

/// The instruction set that is recorded for code that only a GPU can run.
const MACHINE_CODE: &str = "machine code";

pub struct DeviceModule {
    pub id: ModuleId,
    pub kernels: Vec<Kernel>,
    pub variables: Vec<(String, Allocation)>,
    pub portable: Option<Arc<dyn Module>>,
    /// What the vendor's driver calls it.
    pub handle: u64,
}

fn kind_of(variable: &Variable, source: &ModuleSource) -> AllocationKind {
    match () {
        () if source.managed.contains(&variable.name) => AllocationKind::Managed,
        () if variable.constant => AllocationKind::Constant,
        () => AllocationKind::Variable,
    }
}

impl Device {
    pub fn module(&self, id: ModuleId) -> &DeviceModule {
        &self.modules[id.0 as usize]
    }

    pub fn load_module(
        &mut self,
        host: &mut dyn Host,
        source: &ModuleSource,
    ) -> Result<ModuleId, DeviceError> {
        let id = ModuleId(self.modules.len() as u32);
        let base = CodeAddr(FIRST_CODE + u64::from(id.0) * CODE_SPACING);
        let native = self.executor.load(source)?;
        let mut module =
            DeviceModule { id, kernels: Vec::new(), variables: Vec::new(), portable: None, handle: 0 };
        if let Some(native) = &native {
            self.adopt_variables(host, source, native, &mut module)?;
        }
        let mut placed = Vec::new();
        let mut place = |variable: &Variable| {
            let known = module.variables.iter().find(|(name, _)| native.is_some() && *name == variable.name);
            let start = match known {
                Some((_, allocation)) => allocation.start,
                None if let Some(start) = variable.inside => {
                    let (size, kind) = (variable.size, kind_of(variable, source));
                    module.variables.push((variable.name.clone(), Allocation { start, size, kind }));
                    start
                }
                None => {
                    let kind = kind_of(variable, source);
                    let size =
                        self.heap_bytes.filter(|_| variable.name == HEAP_VARIABLE).unwrap_or(variable.size);
                    let start = self.allocate(host, size, kind).map_err(|error| {
                        IsaError::Unsupported(format!("cannot place the variable {}: {error}", variable.name))
                    })?;
                    module.variables.push((variable.name.clone(), Allocation { start, size, kind }));
                    start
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
        if let Some(portable) = &module.portable {
            let from_driver = |at: DeviceAddr| {
                let mut variables = native.iter().flat_map(|native| &native.variables);
                variables.any(|(variable, start, _)| (start.0..start.0 + variable.size).contains(&at.0))
            };
            for (at, bytes) in portable.initial_data().into_iter().filter(|(at, _)| !from_driver(*at)) {
                self.store(host, false, at.0, &bytes)?;
            }
            if module.kernels.is_empty() {
                module.kernels = portable.kernels().to_vec();
            }
        }
        let (isa, code) = match &source.portable {
            Some((isa, code)) if module.portable.is_some() => (isa.name(), code),
            _ => (MACHINE_CODE, &source.native),
        };
        let (bytes, code) = (code, host.trace().store(code).map_err(Fatal::from)?);
        let record =
            ModuleRecord { id, name: source.name.clone(), isa: isa.into(), code, base, variables: placed };
        if let Some(observer) = host.observer() {
            observer.loaded(&record, bytes, module.portable.clone());
        }
        log(host, Action::Loaded(record))?;
        self.log_written(host)?;
        self.modules.push(module);
        Ok(id)
    }

    fn adopt_variables(
        &mut self,
        host: &mut dyn Host,
        source: &ModuleSource,
        native: &Loaded,
        module: &mut DeviceModule,
    ) -> Result<(), DeviceError> {
        (module.handle, module.kernels) = (native.handle, native.kernels.clone());
        for (variable, start, contents) in &native.variables {
            let allocation =
                Allocation { start: *start, size: variable.size, kind: kind_of(variable, source) };
            if allocation.is_mirrored() {
                self.map_foreign(host, allocation)?;
            }
            self.adopt(host, allocation)?;
            self.store(host, false, start.0, contents)?;
            module.variables.push((variable.name.clone(), allocation));
        }
        Ok(())
    }

    /// Gives the program the pages of a managed variable that a driver placed. Variables share pages.
    fn map_foreign(&self, host: &mut dyn Host, allocation: Allocation) -> Result<(), Fatal> {
        const PAGE: u64 = rewarp_api::PAGE_SIZE as u64;
        for page in (allocation.start.0 / PAGE * PAGE..allocation.range().end).step_by(PAGE as usize) {
            let neighbour = self.memory.allocation_below(DeviceAddr(page + PAGE - 1));
            if !neighbour.is_some_and(|other| other.is_mirrored() && other.range().end > page) {
                host.map(rewarp_schema::HostAddr(page), PAGE, true)?;
            }
        }
        Ok(())
    }

    /// Frees a module's variables. Its code keeps its addresses.
    pub fn unload_module(&mut self, host: &mut dyn Host, id: ModuleId) -> Result<(), Fatal> {
        let variables = std::mem::take(&mut self.modules[id.0 as usize].variables);
        for (_, allocation) in variables {
            // One that lies inside another goes with it.
            if self.memory.allocation_below(allocation.start) == Some(allocation) {
                self.free(host, allocation.start)?;
            }
        }
        Ok(())
    }
}
