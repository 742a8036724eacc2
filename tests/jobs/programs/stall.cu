// Rank 1 never comes to a collective. A watchdog keeps each rank's window moving, and ends the job.
#include "job.h"
#include <csignal>
#include <thread>

static void watch() {
    for (int look = 0; look < 200; look++) usleep(10000);
    raise(SIGTERM);
}

int main() {
    auto [rank, size, id] = start(2);
    ncclComm_t comm;
    OK(ncclCommInitRank(&comm, size, id, rank));
    float *values = upload(std::vector<float>(8, 1));
    OK(ncclAllReduce(values, values, 8, ncclFloat, ncclSum, comm, 0));
    OK(cudaDeviceSynchronize());
    std::thread(watch).detach();
    if (rank == 1) pause(); // stall
    OK(ncclAllReduce(values, values, 8, ncclFloat, ncclSum, comm, 0));
    cudaDeviceSynchronize(); // stall
    puts("the collective has ended");
}
