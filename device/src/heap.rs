//! The heaps that `malloc` takes from in kernels: one for each device, which all its modules share.

use rewarp_api::isa::HEAP_VARIABLE;
use rewarp_api::plugin::{Fatal, Host};
use rewarp_api::{Allocation, AllocationKind, PAGE_SIZE};

use crate::{Device, DeviceError};

/// How far a heap can grow. Those of eight devices fit the window of addresses with plenty to spare.
const ROOM: u64 = 128 << 30;

#[derive(Default)]
pub(super) struct Heap {
    /// The heap's memory, which is allocated when the first module needs it.
    allocation: Option<Allocation>,
    /// The size that the program has chosen.
    bytes: Option<u64>,
}

impl Device {
    /// The heap of the GPU with the ordinal `device`. The first call allocates it.
    pub(super) fn heap(
        &mut self,
        host: &mut dyn Host,
        device: u32,
        default_bytes: u64,
    ) -> Result<Allocation, DeviceError> {
        let heap = self.heaps.entry(device).or_default();
        if let Some(allocation) = heap.allocation {
            return Ok(allocation);
        }
        let size = heap.bytes.unwrap_or(default_bytes);
        let kind = AllocationKind::Variable;
        let allocation = Allocation { start: self.allocate(host, size, kind)?, size, kind };
        // Code holds the heap's address, so it can only grow where it is.
        self.addresses.leave_room(self.capacity.min(ROOM));
        self.heaps.entry(device).or_default().allocation = Some(allocation);
        Ok(allocation)
    }

    /// Sets the size of a device's heap. Returns false, and changes nothing, if a kernel has already allocated from it.
    pub fn resize_heap(&mut self, host: &mut dyn Host, device: u32, size: u64) -> Result<bool, DeviceError> {
        let mut allocation = self.heaps.entry(device).or_default().allocation;
        if let Some(heap) = allocation.as_mut().filter(|heap| heap.size != size) {
            let mut head = [0; PAGE_SIZE];
            self.backend.read(heap.start, &mut head)?;
            if head != [0; PAGE_SIZE] {
                return Ok(false);
            }
            if size.saturating_sub(heap.size) > self.free_bytes() {
                return Err(DeviceError::OutOfMemory);
            }
            self.free(host, heap.start)?;
            if let Err(error) = self.adopt(host, Allocation { size, ..*heap }) {
                self.adopt(host, *heap)?;
                return Err(error);
            }
            heap.size = size;
            for (name, variable) in self.modules.iter_mut().flat_map(|module| &mut module.variables) {
                if name == HEAP_VARIABLE && variable.start == heap.start {
                    *variable = *heap;
                }
            }
        }
        self.heaps.insert(device, Heap { allocation, bytes: Some(size) });
        Ok(true)
    }

    /// Frees a device's heap, unless a module that is still loaded has it.
    pub fn release_heap(&mut self, host: &mut dyn Host, device: u32) -> Result<(), Fatal> {
        let heap = self.heaps.entry(device).or_default();
        let mut variables = self.modules.iter().flat_map(|module| &module.variables);
        match heap.allocation.take_if(|heap| !variables.any(|(_, it)| it == heap)) {
            Some(allocation) => self.free(host, allocation.start),
            None => Ok(()),
        }
    }
}
