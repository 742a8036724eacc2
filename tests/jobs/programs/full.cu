// Leaves no room on the device for what its collectives receive.
#include "job.h"

const int N = 1 << 18;

int main() {
    auto [rank, size, id] = start(2);
    ncclComm_t comm;
    OK(ncclCommInitRank(&comm, size, id, rank));
    int *values = upload(std::vector<int>(N, rank + 1));
    void *filler;
    for (size_t bytes = 1ul << 40; bytes >= N; bytes /= 2)
        while (cudaMalloc(&filler, bytes) == cudaSuccess) {}
    EXPECT(cudaGetLastError() == cudaErrorMemoryAllocation);
    for (int step = 0; step < 3; step++) OK(ncclAllReduce(values, values, N, ncclInt, ncclSum, comm, 0));
    EXPECT(download(values, N) == std::vector<int>(N, 12));
    puts("ok");
}
