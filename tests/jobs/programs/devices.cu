// One thread drives two devices. Work stays pending while the host goes on, and an abort ends it.
#include "job.h"

using Ints = std::vector<int>;

static ncclResult_t status_of(ncclComm_t comm) {
    ncclResult_t status;
    OK(ncclCommGetAsyncError(comm, &status));
    return status;
}

int main(int count, char **) {
    ncclComm_t comms[2];
    cudaStream_t streams[2];
    int *buffers[2];
    OK(ncclCommInitAll(comms, 2, nullptr));
    for (int i = 0; i < 2; i++) {
        OK(cudaSetDevice(i));
        OK(cudaStreamCreateWithFlags(&streams[i], cudaStreamNonBlocking));
        buffers[i] = upload(Ints{i + 1, 10});
    }
    OK(ncclAllReduce(buffers[0], buffers[0], 2, ncclInt, ncclSum, comms[0], streams[0]));
    EXPECT(cudaStreamQuery(streams[0]) == cudaErrorNotReady);
    OK(ncclAllReduce(buffers[1], buffers[1], 2, ncclInt, ncclSum, comms[1], streams[1]));
    OK(ncclGroupStart());
    for (int i = 0; i < 2; i++) OK(ncclAllReduce(buffers[i], buffers[i], 2, ncclInt, ncclSum, comms[i], streams[i]));
    OK(ncclGroupEnd());
    for (int i = 0; i < 2; i++) {
        OK(cudaStreamSynchronize(streams[i]));
        EXPECT(download(buffers[i], 2) == (Ints{6, 40}));
        OK(ncclCommDestroy(comms[i]));
    }

    ncclUniqueId id;
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    OK(ncclGetUniqueId(&id));
    OK(cudaSetDevice(0));
    EXPECT(ncclCommInitRankConfig(&comms[0], 2, id, 0, &config) == ncclInProgress && status_of(comms[0]) == ncclInProgress);
    OK(cudaSetDevice(1));
    OK(ncclCommInitRank(&comms[1], 2, id, 1));
    while (status_of(comms[0]) == ncclInProgress) {}
    OK(status_of(comms[0]));

    if (count > 1) {
        EXPECT(ncclSend(buffers[0], 2, ncclInt, 2, comms[0], streams[0]) == ncclInvalidArgument);
        EXPECT(ncclSend(buffers[0], 2, ncclInt, 1, comms[0], streams[1]) == ncclUnhandledCudaError);
        EXPECT(ncclGroupEnd() == ncclInvalidUsage);
        OK(ncclRecv(buffers[0], 2, ncclInt, 1, comms[0], streams[0]));
        EXPECT(cudaStreamQuery(streams[0]) == cudaErrorNotReady);
        OK(ncclCommAbort(comms[0]));
        OK(cudaStreamSynchronize(streams[0]));
        OK(ncclBcast(buffers[1], 2, ncclInt, 0, comms[1], streams[1]));
        OK(cudaStreamSynchronize(streams[1]));
        EXPECT(status_of(comms[1]) == ncclRemoteError);
    }
    puts("ok");
}
