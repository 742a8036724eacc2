//! The C structures that hold the parameters of graphs and their nodes.

use super::memory::MemPoolProps;

/// The values of `cudaGraphNodeType`.
pub mod node_type {
    pub const KERNEL: u32 = 0;
    pub const MEMCPY: u32 = 1;
    pub const MEMSET: u32 = 2;
    pub const HOST: u32 = 3;
    pub const GRAPH: u32 = 4;
    pub const EMPTY: u32 = 5;
    pub const WAIT_EVENT: u32 = 6;
    pub const EVENT_RECORD: u32 = 7;
    pub const MEM_ALLOC: u32 = 10;
    pub const MEM_FREE: u32 = 11;
    pub const CONDITIONAL: u32 = 13;
}

structures! {
    KernelNodeParams = "cudaKernelNodeParams" | "CUDA_KERNEL_NODE_PARAMS_v1" {
        function: u64 = "func",
        grid: [u32; 3] = "gridDim" | "gridDimX",
        block: [u32; 3] = "blockDim" | "blockDimX",
        shared_bytes: u32 = "sharedMemBytes",
        _padding: u32,
        parameters: u64 = "kernelParams",
        extra: u64 = "extra",
    }

    /// `kernel` counts where the function is null.
    KernelNodeParamsV2 = "CUDA_KERNEL_NODE_PARAMS_v2" {
        first: KernelNodeParams,
        kernel: u64 = "kern",
        context: u64 = "ctx",
    }

    MemsetParams = "cudaMemsetParams" | "CUDA_MEMSET_NODE_PARAMS" {
        to: u64 = "dst",
        pitch: u64 = "pitch",
        value: u32 = "value",
        element_bytes: u32 = "elementSize",
        width: u64 = "width",
        height: u64 = "height",
    }

    HostNodeParams = "cudaHostNodeParams" | "CUDA_HOST_NODE_PARAMS" {
        function: u64 = "fn",
        data: u64 = "userData",
    }

    MemAllocNodeParams = "cudaMemAllocNodeParams" | "CUDA_MEM_ALLOC_NODE_PARAMS" {
        pool: MemPoolProps = "poolProps.",
        access: u64 = "accessDescs",
        access_count: u64 = "accessDescCount",
        size: u64 = "bytesize",
        address: u64 = "dptr",
    }

    /// The parameters of the node's type begin at `own`. A copy's have a head, and go on at `copy`.
    NodeParams = "cudaGraphNodeParams" | "CUgraphNodeParams" {
        node_type: u32 = "type",
        _reserved: [u32; 3],
        own: [u64; 2] = "kernel",
        copy: [u64; 1] = "memcpy.copyParams",
    }

    ConditionalNodeParams = "cudaConditionalNodeParams" | "CUDA_CONDITIONAL_NODE_PARAMS" {
        handle: u64 = "handle",
        kind: u32 = "type",
        size: u32 = "size",
        bodies: u64 = "phGraph_out",
    }

    InstantiateParams = "cudaGraphInstantiateParams" | "CUDA_GRAPH_INSTANTIATE_PARAMS" {
        flags: u64 = "flags",
        upload_stream: u64 = "uploadStream" | "hUploadStream",
        error_node: u64 = "errNode_out" | "hErrNode_out",
        result: u32 = "result_out",
        _padding: u32,
    }

    UpdateResultInfo = "cudaGraphExecUpdateResultInfo" | "CUgraphExecUpdateResultInfo" {
        result: u32 = "result",
        _padding: u32,
        error_node: u64 = "errorNode",
        error_from_node: u64 = "errorFromNode",
    }
}
