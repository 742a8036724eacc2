//! Chooses a launch's work-groups, checks it against the device's limits, and makes its job.

use rewarp_api::isa::Launch;
use rewarp_api::plugin::{KernelJob, Plain};
use rewarp_device::Job;
use rewarp_schema::{DeviceAddr, Dim3};

use super::Kernel;
use crate::compiler::LAUNCH_VARIABLE;
use crate::constants::*;
use crate::program::{Argument, Range};
use crate::state::{Cx, Result, at_most, ensure};

/// The group size that rewarp aims for when the program leaves it open.
const USUAL_GROUP: u64 = 256;

impl Cx<'_, '_> {
    pub(super) fn largest_group(&self, kernel: &Kernel) -> u64 {
        self.state
            .description
            .number(CL_DEVICE_MAX_WORK_GROUP_SIZE)
            .min(kernel.signature.largest_group.unwrap_or(u64::MAX))
    }

    fn group(&self, kernel: &Kernel, global: [u64; 3], given: Option<[u64; 3]>) -> Result<[u64; 3]> {
        let required = Some(kernel.signature.required_group).filter(|it| it[0] > 0);
        let largest = self.largest_group(kernel);
        let mut room = largest.min(USUAL_GROUP);
        let group = given.filter(|it| it[0] > 0).or(required).unwrap_or_else(|| {
            [0, 1, 2].map(|axis| {
                let size = (1..=room.min(self.state.description.group_limit(axis)))
                    .rfind(|it| global[axis].is_multiple_of(*it))
                    .unwrap_or(1);
                room /= size;
                size
            })
        });
        let items = group.iter().fold(1u64, |count, &size| count.saturating_mul(size));
        at_most(CL_INVALID_WORK_GROUP_SIZE, "the number of work-items in a group", items, largest)?;
        for (axis, &size) in group.iter().enumerate() {
            at_most(
                CL_INVALID_WORK_ITEM_SIZE,
                "a local size",
                size,
                self.state.description.group_limit(axis),
            )?;
        }
        let divides = (0..3).all(|axis| global[axis].is_multiple_of(group[axis]));
        ensure(divides && required.is_none_or(|required| required == group), CL_INVALID_WORK_GROUP_SIZE)?;
        Ok(group)
    }

    /// Logs the bounds of the arguments that are sub-buffers, so that `check` can find an overrun. One is left out if
    /// another argument covers its start too.
    fn note_sub_buffers(&mut self, arguments: &[Argument]) -> Result {
        let buffers = arguments.iter().filter_map(|argument| match *argument {
            Argument::Buffer { start, size } => Some(DeviceAddr(start)..DeviceAddr(start + size)),
            _ => None,
        });
        let mut parts = Vec::new();
        for own in buffers.clone() {
            let whole = self.state.device.memory().allocation_at(own.start);
            let is_part = whole.is_some_and(|it| it.size > own.end.0 - own.start.0);
            if is_part && !buffers.clone().any(|other| other != own && other.contains(&own.start)) {
                parts.push(own);
            }
        }
        if !parts.is_empty() {
            rewarp_device::log_confined(self.call.host, parts)?;
        }
        Ok(())
    }

    pub(super) fn launch(
        &mut self,
        kernel: &Kernel,
        dimensions: u32,
        offset: [u64; 3],
        global: [u64; 3],
        local: Option<[u64; 3]>,
    ) -> Result<Job> {
        let arguments: Vec<_> =
            kernel.arguments.iter().cloned().collect::<Option<_>>().ok_or(CL_INVALID_KERNEL_ARGS)?;
        if global.contains(&0) {
            return Ok(Job::Marker);
        }
        let group = self.group(kernel, global, local)?;
        let groups = [0, 1, 2].map(|axis| global[axis] / group[axis]);
        ensure(groups.iter().all(|&count| count <= u32::MAX.into()), CL_INVALID_GLOBAL_WORK_SIZE)?;
        let room = self.state.description.number(CL_DEVICE_LOCAL_MEM_SIZE);
        at_most(CL_OUT_OF_RESOURCES, "the size of local memory in bytes", kernel.local_bytes(), room)?;
        self.note_sub_buffers(&arguments)?;
        let [grid, block] = [groups, group].map(|[x, y, z]| Dim3 { x: x as u32, y: y as u32, z: z as u32 });
        let (packed, dynamic_shared_bytes) = kernel.pack(&arguments);
        let name = kernel.signature.name.clone();
        let variables = self
            .state
            .device
            .module(kernel.module)
            .variables
            .iter()
            .filter(|(name, _)| name == LAUNCH_VARIABLE);
        let preset = variables
            .map(|(_, it)| (it.start, [offset[0], offset[1], offset[2], dimensions.into()].to_bytes()))
            .collect();
        let native = borsh::to_vec(&Range { dimensions, offset, arguments }).unwrap_or_default();
        let launch = Launch {
            kernel: name.clone(),
            grid,
            block,
            dynamic_shared_bytes,
            arguments: packed,
            cluster: None,
            shuffle: None,
            schedule: Default::default(),
        };
        Ok(Job::Kernel(KernelJob { native, preset, ..KernelJob::new(kernel.module, name, launch) }))
    }
}
