//! The program's modules of device code, loaded so that they can be run and inspected.
//!
//! A module with machine code only is listed too, with the reason why it cannot run.

use std::collections::BTreeMap;
use std::sync::Arc;

use rewarp_analysis::{DeviceLog, LaunchRecord, NoCode};
use rewarp_api::isa::Module;
use rewarp_schema::device::ModuleRecord;
use rewarp_schema::{CodeAddr, ModuleId};

pub const MACHINE_CODE_ONLY: &str = "it has machine code only";

/// A module's code, or why it cannot run here.
type Code = Result<Arc<dyn Module>, String>;

#[derive(Default)]
pub struct Modules(BTreeMap<ModuleId, (ModuleRecord, Code)>);

impl Modules {
    pub fn load(log: &DeviceLog) -> Self {
        let mut modules = Self::default();
        for record in log.modules() {
            let code = log.code(record.id).map_err(|reason| match reason {
                NoCode::MachineCodeOnly => MACHINE_CODE_ONLY.to_owned(),
                other => other.to_string(),
            });
            modules.add(record.clone(), code);
        }
        modules
    }

    pub fn add(&mut self, record: ModuleRecord, code: Code) {
        self.0.insert(record.id, (record, code));
    }

    pub fn triple(&self) -> &'static str {
        self.records()
            .find_map(|record| rewarp_plugins::isa(&record.isa))
            .unwrap_or(rewarp_plugins::default_isa())
            .triple()
    }

    pub fn records(&self) -> impl Iterator<Item = &ModuleRecord> {
        self.0.values().map(|(record, _)| record)
    }

    /// The modules that can run here.
    pub fn loaded(&self) -> impl Iterator<Item = (&ModuleRecord, &Arc<dyn Module>)> {
        self.0.values().filter_map(|(record, code)| Some((record, code.as_ref().ok()?)))
    }

    pub fn get(&self, id: ModuleId) -> Result<&Arc<dyn Module>, String> {
        self.0.get(&id).ok_or("its module is missing")?.1.as_ref().map_err(Clone::clone)
    }

    pub fn at(&self, pc: CodeAddr) -> Option<(&ModuleRecord, &Arc<dyn Module>)> {
        self.loaded().find(|(_, module)| module.code_range().contains(&pc))
    }

    /// False only if the launch can never execute `pc`.
    pub fn may_reach(&self, record: &LaunchRecord, pc: CodeAddr) -> bool {
        let Ok(module) = self.get(record.module) else { return false };
        let is_other_kernel =
            |name: &str| name != &*record.symbol && module.kernels().iter().any(|it| it.name == name);
        module.code_range().contains(&pc)
            && !module.function(pc).is_some_and(|(name, _)| is_other_kernel(&name))
    }
}
