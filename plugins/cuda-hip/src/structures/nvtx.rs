//! The C structures that NVTX hands to a tool.

super::structures! {
    EventAttributes = "nvtxEventAttributes_t" {
        _looks: [u32; 8],
        message_type: u32 = "messageType",
        _padding: u32,
        message: u64 = "message",
    }
    CallbackTable = "NvtxExportTableCallbacks" {
        _size: u64,
        get_functions: u64 = "GetModuleFunctionTable",
    }
    Extension = "nvtxExtModuleInfo_t" {
        _version: u32,
        module_and_compatibility: [u16; 2] = "moduleId",
        segment_count: u64 = "segmentsCount",
        segments: u64 = "segments",
    }
    Segment = "nvtxExtModuleSegment_t" {
        _id: u64,
        slot_count: u64 = "slotCount",
        slots: u64 = "functionSlots",
    }
    VirtualRange = "nvtxMemVirtualRangeDesc_t" {
        size: u64 = "size",
        start: u64 = "ptr",
    }
    Heap = "nvtxMemHeapDesc_t" {
        _head: [u32; 3],
        kind: u32 = "type",
        _description_bytes: u64,
        description: u64 = "typeSpecificDesc",
    }
    NewRegions = "nvtxMemRegionsRegisterBatch_t" {
        _head: u32,
        kind: u32 = "regionType",
        _heap: u64,
        count: u64 = "regionCount",
        stride: u64 = "regionDescElementSize",
        elements: u64 = "regionDescElements",
        handles: u64 = "regionHandleElementsOut",
    }
    ResizedRegions = "nvtxMemRegionsResizeBatch_t" {
        _head: u32,
        kind: u32 = "regionType",
        count: u64 = "regionDescCount",
        stride: u64 = "regionDescElementSize",
        elements: u64 = "regionDescElements",
    }
    FreedRegions = "nvtxMemRegionsUnregisterBatch_t" {
        _head: u64,
        count: u64 = "refCount",
        stride: u64 = "refElementSize",
        elements: u64 = "refElements",
    }
}
