//! Finds a recorded module's instruction set, and loads its code once.
//!
//! Everything that re-executes a recorded launch gets its code from here, through `DeviceLog::code`.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use rewarp_schema::device::ModuleRecord;
use rewarp_schema::{ModuleId, Trace};

use rewarp_api::isa::{IsaError, Module, Variable};

/// Why the software device cannot run a recorded module.
#[derive(Clone, Debug, thiserror::Error)]
pub enum NoCode {
    #[error("the trace has no code for it that the software device runs")]
    MachineCodeOnly,
    #[error(transparent)]
    Refused(#[from] IsaError),
    #[error("{0}")]
    Damaged(String),
}

type Code = Result<Arc<dyn Module>, NoCode>;

#[derive(Default)]
pub(crate) struct CodeCache {
    loaded: Mutex<HashMap<ModuleId, Code>>,
}

impl CodeCache {
    pub fn get(&self, trace: &Trace, record: &ModuleRecord) -> Code {
        let mut loaded = self.loaded.lock().unwrap_or_else(PoisonError::into_inner);
        loaded.entry(record.id).or_insert_with(|| load(trace, record)).clone()
    }
}

fn load(trace: &Trace, record: &ModuleRecord) -> Code {
    let isa = rewarp_plugins::isa(&record.isa).ok_or(NoCode::MachineCodeOnly)?;
    let code = trace.read_blob(&record.code).map_err(|error| NoCode::Damaged(error.to_string()))?;

    // Variables are placed in the order in which they were recorded, and two may share a name.
    let mut recorded = record.variables.iter();
    let mut place = |variable: &Variable| match recorded.find(|(name, _)| *name == variable.name) {
        Some(&(_, address)) => Ok(address),
        None => Err(IsaError::Malformed(format!("the trace has no address for {}", variable.name))),
    };
    Ok(isa.load(&code, record.base, &mut place)?)
}
