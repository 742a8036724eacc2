//! Lets the program defer the calls that are sure to succeed, and that give it nothing back.
//!
//! A call that has succeeded on a GPU earns a *permit* for others like it. Any row that is not known to leave those
//! successful withdraws all permits, so each takes one stop again. The calls of libraries such as cuBLAS keep them.

use std::mem::offset_of;

use rewarp_api::plugin::{Pattern, Place, Role, Rule};
use rewarp_device::Job;

use super::Row;
use super::events::INTERPROCESS;
use super::launches::{Request, launch_attribute};
use crate::context::Cx;
use crate::error::Result;
use crate::machine::attribute::MAX_GRID_DIM_X;
use crate::structures::launches::{DriverLaunchConfig, LaunchAttribute, LaunchConfig};

/// Besides queries and launches, the rows whose first names start with one of these keep the permits. A few of them
/// withdraw the permits themselves where they must. So does any change of the thread's context.
const KEEPERS: [&str; 16] = [
    "__cudaPushCallConfiguration",
    "__cudaPopCallConfiguration",
    "cudaMemcpy",
    "cuMemcpy",
    "cudaMemset",
    "cuMemset",
    "cudaEvent",
    "cudaStreamWaitEvent",
    "cudaStreamSynchronize",
    "cudaDeviceSynchronize",
    "cuCtxSynchronize",
    "cudaSetDevice",
    "cuCtxSetCurrent",
    "cudaFuncSetAttribute",
    "cudaOccupancy",
    "cuOccupancy",
];

const WORD: usize = size_of::<u64>();
const NUMBER: usize = size_of::<u32>();

pub fn keeps_permits(row: &Row) -> bool {
    matches!(row.role, Role::Query | Role::ClearsError | Role::Launch)
        || KEEPERS.iter().any(|start| row.names[0].starts_with(start))
}

/// Where a launch's call has the parts that may differ from one call to the next.
pub struct LaunchPlaces {
    pub grid: [Place; 3],
    /// The pointer to the list of pointers to the arguments.
    pub parameters: Place,
}

/// The places of three numbers in a row.
pub fn three_from(first: Place) -> [Place; 3] {
    [first, first.plus(NUMBER), first.plus(2 * NUMBER)]
}

impl Cx<'_, '_> {
    pub fn can_permit(&self) -> bool {
        self.is_on_gpu() && self.state.captures == 0 && !self.call.host.is_deferred()
    }

    pub fn withdraw_permits(&mut self) {
        self.call.host.withdraw_permits();
        self.state.launchables.clear();
    }

    fn permit_same_call(&mut self) {
        let pattern = self.call.pattern();
        self.call.host.permit(pattern);
    }

    /// Permits a copy or fill again, with the same arguments, if only the device has the memory at `addresses`.
    pub fn permit_transfer(&mut self, addresses: &[u64]) {
        let is_own = |&address: &u64| self.allocation_at(address).is_some_and(|it| !it.is_mirrored());
        if self.can_permit() && addresses.iter().all(is_own) {
            self.permit_same_call();
        }
    }

    /// Permits the same record of an event, or wait for it, again. Frameworks make many events for one record and one
    /// wait, and destroying one that has a permit withdraws all. So an event must have been used more than that.
    pub fn permit_for_event(&mut self, handle: u64) -> Result {
        let can_permit = self.can_permit();
        let event = self.event(handle)?;
        event.uses = event.uses.saturating_add(1);
        if can_permit && event.may_have_permit() && event.flags & INTERPROCESS == 0 {
            self.permit_same_call();
        }
        Ok(())
    }

    /// Permits the launches that differ from this one only in their arguments and, as a rule, their grids.
    pub fn permit_launches(
        &mut self,
        mut pattern: Pattern,
        places: LaunchPlaces,
        request: &Request,
        job: &Job,
    ) -> Result {
        let Job::Kernel(job) = job else { return Ok(()) };
        if request.extra != 0 || job.needs_cpu || !self.device()?.0.module(job.module).is_native {
            return Ok(());
        }
        let kernel = &self.launchable(request.function)?.kernel;
        if !request.is_cooperative && job.launch.cluster.is_none() && kernel.clusters.size.is_none() {
            for (place, limit) in places.grid.into_iter().zip(MAX_GRID_DIM_X..) {
                let most = self.limit(limit).min(u32::MAX.into()) as u32;
                pattern.rules.insert(place, Rule::Within(1..=most));
            }
        }
        let list = pattern.follow(places.parameters, kernel.parameters.len() * WORD);
        for (index, parameter) in kernel.parameters.iter().enumerate() {
            pattern.follow_to_data(list.plus(index * WORD), parameter.len());
        }
        self.call.host.permit(pattern);
        Ok(())
    }

    /// Adds a launch's configuration to `pattern`, and returns the places of its grid. Padding is left out, since it
    /// may hold anything.
    pub fn follow_configuration(
        &self,
        pattern: &mut Pattern,
        pointer: Place,
        attributes: &[LaunchAttribute],
    ) -> [Place; 3] {
        // The driver's structure has the same layout, but for a narrower size of shared memory.
        let config = pattern.follow(pointer, size_of::<LaunchConfig>());
        let sizes_end = match self.driver {
            true => offset_of!(DriverLaunchConfig, _shared_padding),
            false => offset_of!(LaunchConfig, stream),
        };
        pattern.keep(config, sizes_end);
        pattern.keep(config.plus(offset_of!(LaunchConfig, stream)), WORD);
        pattern.keep(config.plus(offset_of!(LaunchConfig, attribute_count)), NUMBER);
        let list = pattern.follow(config.plus(offset_of!(LaunchConfig, attributes)), size_of_val(attributes));
        for (index, attribute) in attributes.iter().enumerate() {
            let place = list.plus(index * size_of::<LaunchAttribute>());
            let numbers = match attribute.id {
                launch_attribute::CLUSTER_DIMENSION => 3,
                launch_attribute::COOPERATIVE | launch_attribute::DEVICE_UPDATABLE_KERNEL_NODE => 1,
                _ => 0,
            };
            pattern.keep(place.plus(offset_of!(LaunchAttribute, id)), NUMBER);
            pattern.keep(place.plus(offset_of!(LaunchAttribute, value)), numbers * NUMBER);
        }
        three_from(config.plus(offset_of!(LaunchConfig, grid)))
    }
}
