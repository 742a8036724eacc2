// Every collective among ARGV[1] ranks, each against what the host works out. ARGV[2] leaves out what the library's double lacks.
#include "job.h"

using Floats = std::vector<float>;
const int N = 5;

static float value(int rank, int i) { return 10 * rank + i + 1; }

template <class Make> Floats make(int count, Make at) {
    Floats values;
    for (int i = 0; i < count; i++) values.push_back(at(i));
    return values;
}

__global__ void twice(float *values) { values[threadIdx.x] *= 2; }

static void patterns(ncclComm_t comm, cudaStream_t stream, int rank, int size) {
    auto sum = [=](int i) { return 10 * size * (size - 1) / 2 + size * (i + 1); };
    auto gathered = [](int i) { return value(i / N, i % N); };
    int root = size - 1, next = (rank + 1) % size, last = (rank + size - 1) % size;
    float *in = upload(make(N * size, [=](int i) { return value(rank, i); })), *out = upload(Floats(N * size));

    OK(ncclAllReduce(in, out, N, ncclFloat, ncclSum, comm, stream));
    twice<<<1, N, 0, stream>>>(out);
    OK(ncclAllReduce(out, out, N, ncclFloat, ncclSum, comm, stream));
    EXPECT(download(out, N) == make(N, [=](int i) { return 2 * size * sum(i); }));
    OK(ncclReduce(in, rank == root ? out : nullptr, N, ncclFloat, ncclSum, root, comm, stream));
    EXPECT(rank != root || download(out, N) == make(N, sum));
    OK(ncclBroadcast(rank == root ? in : nullptr, out, N, ncclFloat, root, comm, stream));
    EXPECT(download(out, N) == make(N, [=](int i) { return value(root, i); }));
    OK(ncclReduceScatter(in, out, N, ncclFloat, ncclSum, comm, stream));
    EXPECT(download(out, N) == make(N, [=](int i) { return sum(rank * N + i); }));
    OK(ncclBcast(out, N, ncclFloat, 0, comm, stream));
    EXPECT(download(out, N) == make(N, sum));
    OK(ncclAllGather(in, out, N, ncclFloat, comm, stream));
    EXPECT(download(out, N * size) == make(N * size, gathered));
    OK(ncclAlltoAll(in, out, N, ncclFloat, comm, stream));
    EXPECT(download(out, N * size) == make(N * size, [=](int i) { return value(i / N, rank * N + i % N); }));
    OK(ncclGather(in, out, N, ncclFloat, root, comm, stream));
    EXPECT(rank != root || download(out, N * size) == make(N * size, gathered));
    OK(ncclScatter(in, out, N, ncclFloat, root, comm, stream));
    EXPECT(download(out, N) == make(N, [=](int i) { return value(root, rank * N + i); }));

    OK(ncclGroupStart());
    OK(ncclSend(in, N, ncclFloat, next, comm, stream));
    OK(ncclRecv(out, N, ncclFloat, last, comm, stream));
    OK(ncclGroupEnd());
    EXPECT(download(out, N) == make(N, [=](int i) { return value(last, i); }));

    cudaGraph_t graph;
    cudaGraphExec_t executable;
    OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    OK(ncclAllReduce(in, in, N, ncclFloat, ncclSum, comm, stream));
    OK(cudaStreamEndCapture(stream, &graph));
    OK(cudaGraphInstantiate(&executable, graph, nullptr, nullptr, 0));
    for (int round = 0; round < 2; round++) OK(cudaGraphLaunch(executable, stream));
    EXPECT(download(in, N) == make(N, [=](int i) { return size * sum(i); }));
}

template <class T> T reduced(ncclComm_t comm, T own, ncclDataType_t type, ncclRedOp_t op) {
    T *buffer = upload(std::vector<T>{own});
    OK(ncclAllReduce(buffer, buffer, 1, type, op, comm, 0));
    return download(buffer, 1)[0];
}

// For three ranks.
static void arithmetic(ncclComm_t comm, int rank) {
    const float cancelling[] = {1e8f, 1, -1e8f};
    EXPECT(reduced(comm, cancelling[rank], ncclFloat, ncclSum) == 0);
    EXPECT(reduced<int8_t>(comm, 100, ncclInt8, ncclSum) == 44);
    EXPECT(reduced<int8_t>(comm, 1 - rank, ncclInt8, ncclMin) == -1);
    EXPECT(reduced<uint8_t>(comm, 1 - rank, ncclUint8, ncclMax) == 255);
    EXPECT(reduced<int32_t>(comm, -4 * rank - 1, ncclInt32, ncclAvg) == -5);
    EXPECT(reduced<uint32_t>(comm, 65537, ncclUint32, ncclProd) == 65537u * 65537u * 65537u);
    EXPECT(reduced<int64_t>(comm, (1ll << 60) + rank, ncclInt64, ncclSum) == (3ll << 60) + 3);
    EXPECT(reduced<uint64_t>(comm, (uint64_t)rank << 62, ncclUint64, ncclMax) == 1ull << 63);
    EXPECT(reduced<double>(comm, rank + 2, ncclDouble, ncclProd) == 24);
    EXPECT(reduced<float>(comm, 3 * rank, ncclFloat, ncclAvg) == 3);
    EXPECT(reduced<uint16_t>(comm, 0x3c00, ncclHalf, ncclSum) == 0x4200);
    EXPECT(reduced<uint16_t>(comm, 0x7bff, ncclHalf, ncclSum) == 0x7c00);
    EXPECT(reduced<uint16_t>(comm, 0x3f80, ncclBfloat16, ncclSum) == 0x4040);

    float factor = rank, *on_device = upload(Floats{factor});
    for (auto residence : {ncclScalarHostImmediate, ncclScalarDevice}) {
        ncclRedOp_t op;
        OK(ncclRedOpCreatePreMulSum(&op, residence == ncclScalarDevice ? on_device : &factor, ncclFloat, residence, comm));
        EXPECT(reduced<float>(comm, 5, ncclFloat, op) == 15);
        OK(ncclRedOpDestroy(op, comm));
    }
}

int main(int count, char **arguments) {
    auto [rank, size, id] = start(atoi(arguments[1]));
    ncclComm_t comm, part;
    cudaStream_t stream;
    OK(cudaStreamCreate(&stream));
    OK(ncclCommInitRank(&comm, size, id, rank));
    patterns(comm, stream, rank, size);
    if (size == 3 && count == 2) arithmetic(comm, rank);

    // All but rank 0, in reverse. They go on after it has ended.
    OK(ncclCommSplit(comm, rank ? 7 : NCCL_SPLIT_NOCOLOR, -rank, &part, nullptr));
    OK(ncclCommDestroy(comm));
    EXPECT(!part == !rank);
    if (part) {
        int own_rank, own_size;
        OK(ncclCommUserRank(part, &own_rank));
        OK(ncclCommCount(part, &own_size));
        EXPECT(own_size == size - 1 && own_rank == size - 1 - rank);
        patterns(part, stream, own_rank, own_size);
        OK(ncclCommFinalize(part));
        OK(ncclCommDestroy(part));
    }
    if (getenv("RANK")) puts("ok");
}
