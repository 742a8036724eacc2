//! Shared virtual memory. Both sides see it at one address all the time, so maps only order work.

use rewarp_api::AllocationKind;
use rewarp_device::{Job, linear};
use rewarp_schema::DeviceAddr;
use rewarp_schema::device::Region;

use super::platform::callback;
use super::queues::Events;
use super::transfers::copy_job;
use crate::constants::*;
use crate::state::{Cx, Result, ensure};

calls! { c;
    #[Allocation] Pointer clSVMAlloc(context: u64, flags: u64, size: u64) => {
        c.state.contexts.get(context)?;
        let offered = c.state.description.number(CL_DEVICE_SVM_CAPABILITIES) != 0 && flags & (CL_MEM_SVM_FINE_GRAIN_BUFFER | CL_MEM_SVM_ATOMICS) == 0;
        ensure(offered && (1..=c.state.description.number(CL_DEVICE_MAX_MEM_ALLOC_SIZE)).contains(&size), CL_INVALID_VALUE)?;
        c.allocate(size, AllocationKind::Managed)
    };
    Pointer clSVMFree(_: u64, pointer: u64) => if c.is_svm(pointer, 0) { c.state.device.free(c.call.host, DeviceAddr(pointer))? };
    Status clEnqueueSVMFree(queue: u64, count: u32, list: u64, function: u64, data: u64, events: Events) => {
        let pointers = c.call.array::<u64>(list, count.into())?;
        let jobs = match callback(function, [queue, count.into(), 0, data]) {
            Ok(mut callback) => {
                callback.arguments[2] = c.call.host.constant(&c.call.bytes(list, 8 * u64::from(count))?)?.0;
                vec![Job::Callback(callback)]
            }
            Err(_) => pointers.into_iter().filter(|&it| c.is_svm(it, 0)).map(|it| Job::Free(DeviceAddr(it))).collect(),
        };
        c.enqueue(queue, CL_COMMAND_SVM_FREE, Job::Marker, events)?;
        c.destroy(jobs, Vec::new())
    };
    Status clEnqueueSVMMemcpy(queue: u64, blocking: u32, to: u64, from: u64, len: u64, events: Events) => {
        let job = copy_job(c.anywhere(from, len)?, c.anywhere(to, len)?)?;
        c.command(queue, CL_COMMAND_SVM_MEMCPY, job, events, blocking, 0)
    };
    Status clEnqueueSVMMemFill(queue: u64, to: u64, pattern: u64, pattern_len: u64, len: u64, events: Events) =>
        c.command(queue, CL_COMMAND_SVM_MEMFILL, c.fill_job(c.anywhere(to, len)?, to, pattern, pattern_len)?, events, 0, 0);
    Status clEnqueueSVMMap(queue: u64, blocking: u32, _: u64, pointer: u64, len: u64, events: Events) =>
        c.anywhere(pointer, len).and_then(|_| c.command(queue, CL_COMMAND_SVM_MAP, Job::Marker, events, blocking, 0));
    Status clEnqueueSVMUnmap(queue: u64, pointer: u64, events: Events) =>
        c.anywhere(pointer, 1).and_then(|_| c.command(queue, CL_COMMAND_SVM_UNMAP, Job::Marker, events, 0, 0));
    Status clEnqueueSVMMigrateMem(queue: u64, _: u32, _: u64, _: u64, _: u64, events: Events) =>
        c.command(queue, CL_COMMAND_SVM_MIGRATE_MEM, Job::Marker, events, 0, 0);
}

impl Cx<'_, '_> {
    pub fn is_svm(&self, at: u64, len: u64) -> bool {
        let allocation = self.state.device.memory().allocation_at(DeviceAddr(at));
        allocation.is_some_and(|it| it.kind == AllocationKind::Managed && it.holds(DeviceAddr(at), len))
    }

    fn anywhere(&self, at: u64, len: u64) -> Result<Region> {
        let region = linear(!self.is_svm(at, 0), at, len);
        self.state.device.check(self.call.host, &region)?;
        Ok(region)
    }
}
