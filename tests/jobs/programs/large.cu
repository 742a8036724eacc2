// Changes so much memory that its later snapshots must be recomputed.
#include "job.h"

const int N = 1 << 20;

__global__ void add(int *values, int amount) { values[threadIdx.x] += amount; }

int main() {
    auto [rank, size, id] = start(2);
    ncclComm_t comm;
    OK(ncclCommInitRank(&comm, size, id, rank));
    int *values = upload(std::vector<int>(N, rank + 1)), first = 3;
    OK(ncclAllReduce(values, values, N, ncclInt, ncclSum, comm, 0));
    for (int step = 0; step < 11; step++) {
        add<<<1, 32>>>(values, rank);
        OK(ncclAllReduce(values, values, N, ncclInt, ncclSum, comm, 0));
        first = 2 * first + 1;
    }
    EXPECT(download(values, 1)[0] == first && download(values + N - 1, 1)[0] == 3 << 11);
    puts("ok");
}
