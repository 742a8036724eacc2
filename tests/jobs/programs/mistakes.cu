// Among three ranks, rank 1 makes the mistake that ARGV[1] names. A comment marks each line that its finding must give.
#include "job.h"
#include <csignal>

__global__ void divide(float *values, int by) { values[threadIdx.x] = values[threadIdx.x] * by / by; }

int main(int, char **arguments) {
    auto [rank, size, id] = start(3);
    auto is = [=](const char *mistake) { return !strcmp(arguments[1], mistake); };
    auto errs = [&, rank = rank](const char *mistake) { return rank == 1 && is(mistake); };
    ncclComm_t comm;
    if (is("join")) alarm(2);
    if (errs("join")) pause();
    OK(ncclCommInitRank(&comm, size, id, rank)); // join
    float *a = upload(std::vector<float>(8, rank + 1)), *b = upload(std::vector<float>(8, 1));

    if (errs("slow")) sleep(3);
    divide<<<1, 8>>>(a, !errs("nan"));
    if (errs("count"))
        ncclAllReduce(a, a, 4, ncclFloat, ncclSum, comm, 0); // count
    else if (errs("type"))
        ncclAllReduce(a, a, 8, ncclInt, ncclSum, comm, 0); // type
    else if (!errs("order") && !errs("skip"))
        ncclAllReduce(a, a, 8, ncclFloat, ncclSum, comm, 0); // count type order skip
    ncclBcast(b, 8, ncclFloat, errs("root"), comm, 0); // root order
    if (errs("order")) ncclAllReduce(a, a, 8, ncclFloat, ncclSum, comm, 0);

    if (!errs("same")) ncclAllReduce(b, b, 2, ncclFloat, ncclSum, comm, 0); // same
    for (int step = 0; step < 3; step++) ncclAllReduce(b, b, 2, ncclFloat, ncclSum, comm, 0);

    if (is("deadlock") || is("unravel")) {
        OK(cudaDeviceSynchronize());
        alarm(is("unravel") && rank != 0 ? 20 : 3);
        ncclSend(a, 8, ncclFloat, (rank + 1) % size, comm, 0); // deadlock
        ncclRecv(b, 8, ncclFloat, (rank + size - 1) % size, comm, 0);
    }
    if (is("stopped")) {
        OK(cudaDeviceSynchronize());
        if (rank != 1) ncclAllReduce(a, a, 8, ncclFloat, ncclSum, comm, 0);
        raise(SIGTERM);
    }
    if (errs("overrun")) b += 1;
    if (is("overrun")) ncclAllReduce(a, b, 8, ncclFloat, ncclSum, comm, 0); // overrun
    cudaDeviceSynchronize();
    float result = 0;
    cudaMemcpy(&result, a + 3, sizeof result, cudaMemcpyDeviceToHost);
    ncclCommDestroy(comm);
    printf("%g\n", result);
}
