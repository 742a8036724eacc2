//! Gathers what all launches of one function on one device have in common, so that each launch need not ask again.

use std::ops::Range;
use std::sync::Arc;

use rewarp_api::isa::Kernel;
use rewarp_schema::{Dim3, ModuleId};
use rewarp_symbols::demangle;
use rustc_hash::FxHashMap;

use super::functions::attribute::{MAX_DYNAMIC_SHARED_BYTES, MAX_THREADS, REQUIRED_CLUSTER_SIZE};
use crate::context::Cx;
use crate::error::{Result, unsupported};
use crate::machine::attribute::CLUSTER_LAUNCH;
use crate::structures::launches::dim3;

pub struct Launchable {
    pub module: ModuleId,
    pub kernel: Kernel,
    pub display_name: String,
    /// Where the code that is stepped expects the arguments, if the driver has them elsewhere.
    pub stepped_parameters: Option<Vec<Range<usize>>>,
    pub uses_textures: bool,
    pub most_threads: u64,
    pub most_dynamic_shared_bytes: u64,
    /// The size of clusters that is set in the kernel's attributes.
    pub cluster: Option<Dim3>,
}

/// By the function's handle and the device's ordinal. [`Cx::withdraw_permits`] forgets them.
pub type Launchables = FxHashMap<(u64, usize), Arc<Launchable>>;

impl Cx<'_, '_> {
    pub fn launchable(&mut self, function: u64) -> Result<Arc<Launchable>> {
        let key = (function, self.ordinal());
        if let Some(known) = self.state.launchables.get(&key) {
            return Ok(known.clone());
        }
        let (module, kernel) = self.function(function)?;
        if self.is_on_gpu() && self.state.kernels.is_shared_from_another(function, self.ordinal()) {
            return unsupported("for a kernel whose module has managed variables, on a second GPU,");
        }
        let names = &mut self.state.kernels.display_names;
        let launchable = Arc::new(Launchable {
            module,
            display_name: names.entry(kernel.name.clone()).or_insert_with(|| demangle(&kernel.name)).clone(),
            stepped_parameters: self.device()?.0.module(module).stepped_parameters.get(&kernel.name).cloned(),
            uses_textures: self.may_use_textures(module, &kernel.name)?,
            most_threads: self.function_attribute(function, MAX_THREADS)? as u64,
            most_dynamic_shared_bytes: self.function_attribute(function, MAX_DYNAMIC_SHARED_BYTES)? as u64,
            cluster: self.cluster_in_attributes(function)?,
            kernel,
        });
        self.state.launchables.insert(key, launchable.clone());
        Ok(launchable)
    }

    fn cluster_in_attributes(&mut self, function: u64) -> Result<Option<Dim3>> {
        let mut set = [0; 3];
        if self.limit(CLUSTER_LAUNCH) != 0 {
            for (size, attribute) in set.iter_mut().zip(REQUIRED_CLUSTER_SIZE) {
                *size = self.function_attribute(function, attribute)? as u32;
            }
        }
        Ok(if set == [0; 3] { None } else { Some(dim3(set.map(|size| size.max(1)))) })
    }
}
