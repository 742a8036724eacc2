// Names its ranges, and the arrays of its own pool, through NVTX.
#include <nvtx3/nvToolsExtMem.h>
#include <nvtx3/nvtx3.hpp>
#include <thread>

struct Solver {
    static constexpr const char *name = "solver";
};

__global__ void fill(float *array) {
    array[threadIdx.x] = 1; // BUG out-of-bounds
}

__global__ void first(float *array) {
    array[0] = 1; // BUG use-after-free
}

__global__ void last(float *end) { end[-1] = 1; }

void use_pool() {
    float *pool;
    cudaMalloc(&pool, 1024);
    nvtxMemVirtualRangeDesc_t whole = {1024, pool}, parts[] = {{128, pool}, {128, pool + 32}};
    nvtxMemHeapDesc_t heap = {NVTX_EXT_COMPATID_MEM, sizeof heap};
    heap.usage = NVTX_MEM_HEAP_USAGE_TYPE_SUB_ALLOCATOR;
    heap.type = NVTX_MEM_TYPE_VIRTUAL_ADDRESS;
    heap.typeSpecificDescSize = sizeof whole;
    heap.typeSpecificDesc = &whole;
    nvtxMemHeapHandle_t handle = nvtxMemHeapRegister(nullptr, &heap);
    nvtxMemRegionHandle_t handles[2];
    nvtxMemRegionsRegisterBatch_t added = {
        NVTX_EXT_COMPATID_MEM, sizeof added, NVTX_MEM_TYPE_VIRTUAL_ADDRESS, handle, 2, sizeof parts[0], parts, handles};
    nvtxMemRegionsRegister(nullptr, &added);
    fill<<<1, 33>>>(pool);
    last<<<1, 1>>>(pool + 32);

    nvtxMemRegionRef_t second;
    second.handle = handles[1];
    nvtxMemRegionsUnregisterBatch_t freed = {
        NVTX_EXT_COMPATID_MEM, sizeof freed, NVTX_MEM_REGION_REF_TYPE_HANDLE, 1, sizeof second, &second};
    nvtxMemRegionsUnregister(nullptr, &freed);
    first<<<1, 1>>>(pool + 32);

    nvtxMemVirtualRangeDesc_t larger = {256, pool};
    nvtxMemRegionsResizeBatch_t resized = {
        NVTX_EXT_COMPATID_MEM, sizeof resized, NVTX_MEM_TYPE_VIRTUAL_ADDRESS, 1, sizeof larger, &larger};
    nvtxMemRegionsResize(nullptr, &resized);
    last<<<1, 1>>>(pool + 64);
    nvtxMemHeapUnregister(nullptr, handle);
    cudaDeviceSynchronize();
}

int main() {
    bool is_right = nvtxRangePop() < 0 && nvtxRangePushA("outer") == 0;
    nvtxRangeId_t load = nvtxRangeStartW(L"l\u00f6ad");
    {
        nvtx3::registered_string_in<Solver> step{"step"};
        nvtx3::scoped_range_in<Solver> range{step};
        is_right &= nvtxRangePushA("inner") == 1;
        use_pool();
        is_right &= nvtxRangePop() == 1;
    }
    std::thread([&] { nvtxRangeEnd(load); }).join();
    nvtx3::mark("done");
    return !is_right;
}
