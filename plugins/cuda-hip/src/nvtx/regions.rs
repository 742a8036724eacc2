//! NVTX's calls by which a program's own pool declares the parts that it gives out of a buffer.
//!
//! The checks can then find an overrun from one part into the next. The handle of a heap or a region is its address.

use std::collections::HashMap;

use rewarp_cuda_libraries::Tensors;

use crate::calls::{Value, calls};
use crate::context::Cx;
use crate::error::{Code, Result, ensure};
use crate::structures::nvtx::{FreedRegions, Heap, NewRegions, ResizedRegions, VirtualRange};

pub const VIRTUAL_ADDRESS: u32 = 1;

/// The size of each heap, by its start.
pub type Heaps = HashMap<u64, u64>;

calls! { c;
    Nothing nvtxMemHeapRegister(_: u64, heap: u64) => c.register_heap(heap);
    Nothing nvtxMemHeapUnregister(_: u64, heap: u64) => {
        if let Some(size) = c.state.nvtx.heaps.remove(&heap) {
            c.tensors().forget(heap..heap.saturating_add(size));
        }
    };
    Nothing nvtxMemHeapReset(_: u64, heap: u64) => {
        if let Some(&size) = c.state.nvtx.heaps.get(&heap) {
            c.tensors().forget(heap..heap.saturating_add(size));
        }
    };
    Nothing nvtxMemRegionsRegister(_: u64, batch: u64) => c.register_regions(batch);
    Nothing nvtxMemRegionsResize(_: u64, batch: u64) => c.resize_regions(batch);
    Nothing nvtxMemRegionsUnregister(_: u64, batch: u64) => c.unregister_regions(batch);
}

/// The addresses of the elements of an array.
fn places(first: u64, stride: u64, count: u64) -> Result<impl Iterator<Item = u64>> {
    ensure(stride > 0, Code::InvalidValue)?;
    Ok((first..u64::MAX).step_by(stride as usize).take(count as usize))
}

impl Cx<'_, '_> {
    pub fn tensors(&mut self) -> &mut Tensors {
        &mut self.state.libraries.libraries.tensors
    }

    fn register_heap(&mut self, at: u64) -> Result<Value> {
        let heap: Heap = self.call.get(at)?;
        ensure(heap.kind == VIRTUAL_ADDRESS, Code::InvalidValue)?;
        let range: VirtualRange = self.call.get(heap.description)?;
        self.state.nvtx.heaps.insert(range.start, range.size);
        Ok(Value(range.start))
    }

    fn declare_region(&mut self, at: u64) -> Result<u64> {
        let range: VirtualRange = self.call.get(at)?;
        self.tensors().give_out(range.start, range.size);
        Ok(range.start)
    }

    fn register_regions(&mut self, at: u64) -> Result {
        let batch: NewRegions = self.call.get(at)?;
        ensure(batch.kind == VIRTUAL_ADDRESS, Code::InvalidValue)?;
        let mut handles = Vec::new();
        for place in places(batch.elements, batch.stride, batch.count)? {
            handles.extend(self.declare_region(place)?.to_le_bytes());
        }
        if batch.handles != 0 {
            self.call.write(batch.handles, &handles)?;
        }
        Ok(())
    }

    fn resize_regions(&mut self, at: u64) -> Result {
        let batch: ResizedRegions = self.call.get(at)?;
        ensure(batch.kind == VIRTUAL_ADDRESS, Code::InvalidValue)?;
        for place in places(batch.elements, batch.stride, batch.count)? {
            self.declare_region(place)?;
        }
        Ok(())
    }

    fn unregister_regions(&mut self, at: u64) -> Result {
        let batch: FreedRegions = self.call.get(at)?;
        for place in places(batch.elements, batch.stride, batch.count)? {
            let start = self.call.get(place)?;
            self.tensors().take_back(start);
        }
        Ok(())
    }
}
