//! Lets a program's code go once nothing can run it, so that a long run which builds many keeps only those in use.
//!
//! A program object lasts as long as its kernels do, and its module until its last launch has ended.

use std::collections::{BTreeMap, HashSet, VecDeque};

use rewarp_schema::{ModuleId, OperationId, StoredFile};

use crate::state::{Cx, Result, State};
use crate::vendor;

#[derive(Default)]
pub struct Modules {
    /// Those that are loaded, each with the sources that the trace holds for it.
    pub sources: BTreeMap<ModuleId, Vec<StoredFile>>,
    /// The launches from the oldest that may not have ended.
    launches: VecDeque<(OperationId, ModuleId)>,
}

impl State {
    pub fn note_launch(&mut self, operation: OperationId, module: ModuleId) {
        let launches = &mut self.modules.launches;
        while launches.pop_front_if(|(oldest, _)| self.device.is_complete(*oldest)).is_some() {}
        launches.push_back((operation, module));
    }
}

impl Cx<'_, '_> {
    pub fn release_program(&mut self, program: u64) -> Result {
        if self.state.programs.release(program)? { self.unload_unused() } else { Ok(()) }
    }

    pub fn release_kernel(&mut self, kernel: u64) -> Result {
        if self.state.kernels.release(kernel)?
            && let Some(gone) = self.state.kernels.all.remove(&kernel)
            && self.state.programs.object(gone.value.program)?.references == 0
            && !self.state.kernels.all.values().any(|other| other.value.program == gone.value.program)
        {
            self.unload_unused()?;
        }
        Ok(())
    }

    /// Drops the programs that are released and have no kernels, and unloads the modules that nothing needs.
    pub fn unload_unused(&mut self) -> Result {
        let State { programs, kernels, modules, device, .. } = &mut *self.state;
        let with_kernels: HashSet<_> = kernels.all.values().map(|kernel| kernel.value.program).collect();
        programs.all.retain(|handle, program| program.references > 0 || with_kernels.contains(handle));
        modules.launches.retain(|&(operation, _)| !device.is_complete(operation));

        let executables = programs.all.values().filter_map(|program| program.value.executable.as_ref());
        let mut needed: HashSet<_> = executables.map(|executable| executable.module).collect();
        needed.extend(modules.launches.iter().map(|&(_, module)| module));
        for (module, sources) in modules.sources.extract_if(.., |module, _| !needed.contains(module)) {
            device.unload_module(self.call.host, module)?;
            if let Some(remote) = device.remote() {
                vendor::unload(remote, module);
            }
            for source in &sources {
                self.call.host.trace().detach(source);
            }
        }
        Ok(())
    }
}
