//! The notes that the user gets at the first stop in a launch.
//!
//! They say whether its re-execution agrees with the recording, and which debug info its kernel lacks.

use rewarp_analysis::{Fidelity, LaunchRecord};
use rewarp_schema::{CodeAddr, LaunchIndex, Step};

use super::Session;
use super::program::needs_recording;
use crate::Result;
use crate::symbols::shorten;

/// A longer launch is compared with its recording only on request, since that takes a whole run.
const STEPS_COMPARED_UNASKED: Step = Step(20_000_000);
/// The same limit in threads, for a launch of a vendor's device, whose steps were not counted.
const THREADS_COMPARED_UNASKED: u64 = 1 << 22;

const NO_LINES: &str = "[this kernel has no lines or variables; build it with `-G` (nvcc) or `-g` (others), or `-lineinfo` for lines alone]";
const NO_VARIABLES: &str =
    "[this kernel has lines but no variables; build it with `-G` (nvcc) or `-g` (others) to see them]";

const COPIES: &str = "[each device has its own copy of a device variable; in a host frame, its name means";

impl Session {
    /// Says which device's copy of a variable its name means. It does so once, when a second copy has been loaded.
    pub(super) fn explain_copies(&mut self) {
        if self.has_explained_copies {
            return;
        }
        let modules: Vec<_> = self.engine.modules().records().filter(|it| !it.variables.is_empty()).collect();
        let is_loaded_copy = |index: usize| {
            let module = modules[index];
            modules[..index].iter().any(|earlier| earlier.code == module.code)
                && self.engine.has_loaded(module.id)
        };
        if (0..modules.len()).any(is_loaded_copy) {
            self.has_explained_copies = true;
            let is_known = self.engine.devices().current(self.thread).is_some();
            let which =
                if is_known { "that of the thread's current device" } else { "the copy that was used last" };
            self.note(format!("{COPIES} {which}]"));
        }
    }

    /// How far a launch can be trusted. The first call for a launch re-executes it.
    pub fn fidelity(&mut self, index: LaunchIndex) -> Result<Fidelity> {
        if let Some(known) = self.fidelity.get(&index) {
            return Ok(known.clone());
        }
        let log = self.engine.timeline().ok_or_else(needs_recording)?.log();
        let fidelity = match self.engine.modules().get(log.launch(index)?.module) {
            Ok(module) => rewarp_host::on_all_cores(|| log.verify(index, module.clone()))?,
            Err(reason) => log.without_code(index, reason)?,
        };
        Ok(self.fidelity.entry(index).or_insert(fidelity).clone())
    }

    pub(super) fn introduce_launch(&mut self) {
        let Some(record) = self.engine.launch().cloned() else { return };
        if self.run.introduced.replace(record.index) == Some(record.index) {
            return;
        }
        if self.engine.timeline().is_some() {
            let trust = self.describe_fidelity(&record);
            let launch = &record.launch;
            let title = format!("launch {} of {}", record.index, shorten(&record.name));
            self.note(format!("[{title}, grid {}, block {}: {trust}]", launch.grid, launch.block));
        }
        if let Some(missing) = self.missing_debug_info(&record) {
            tracing::info!("{}: {missing}", record.name);
            self.note(missing);
        }
    }

    fn describe_fidelity(&mut self, record: &LaunchRecord) -> String {
        let index = record.index;
        let is_long = match record.steps {
            Some(steps) => steps > STEPS_COMPARED_UNASKED,
            None => {
                record.launch.grid.count().saturating_mul(record.launch.block.count())
                    > THREADS_COMPARED_UNASKED
            }
        };
        if is_long && !self.fidelity.contains_key(&index) {
            // Even so, say if a vendor's launch starts from recomputed memory that is in doubt.
            if record.steps.is_none()
                && let Some(timeline) = self.engine.timeline()
            {
                let log = timeline.log();
                match rewarp_host::on_all_cores(|| log.doubt(record)) {
                    Ok(Some(doubt)) => return doubt.to_string(),
                    Err(error) => return error.to_string(),
                    Ok(None) => {}
                }
            }
            return format!("not compared with the recording yet; `gpu launch {index} --after` does that");
        }
        match self.fidelity(index) {
            Ok(fidelity) => fidelity.to_string(),
            Err(error) => error.to_string(),
        }
    }

    fn missing_debug_info(&mut self, record: &LaunchRecord) -> Option<&'static str> {
        let modules = self.engine.modules();
        let module = modules.get(record.module).ok()?;
        if module.library_arguments(&record.launch).is_some() {
            return None;
        }
        let kernel = module.kernels().iter().find(|kernel| kernel.name == record.launch.kernel)?;
        let (_, code) = module.function(kernel.entry)?;
        if (code.start.0..code.end.0).all(|pc| module.line(CodeAddr(pc)).is_none()) {
            return Some(NO_LINES);
        }
        // Debug info that names no parameter may still be whole if the kernel has none.
        let symbols = self.symbols.device(modules, kernel.entry).symbols;
        if kernel.parameters.is_empty() || symbols.describes_variables(kernel.entry.0) {
            return None;
        }
        Some(NO_VARIABLES)
    }
}
