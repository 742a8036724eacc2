// A test double of NCCL, over the driver's double. Ranks meet through files in the current folder, and only floats are summed.
// As in the real library, joining blocks, and so may the end of a group.
#include <algorithm>
#include <cuda.h>
#include <dlfcn.h>
#include <fstream>
#include <functional>
#include <map>
#include <nccl.h>
#include <sstream>
#include <string>
#include <unistd.h>
#include <vector>

#define DRIVER(name) ((decltype(&name))dlsym(dlopen("libcuda.so.1", RTLD_LAZY), SYMBOL(name)))
#define SYMBOL(name) #name

using std::string, std::to_string;

struct ncclComm {
    string name;
    int rank, size, collectives;
    std::map<int, int> sent, received;
};

// The second halves of the open group's calls.
static thread_local std::vector<std::function<void()>> later;

static void post(string name, string bytes) {
    std::ofstream(name + ".new") << bytes;
    rename((name + ".new").c_str(), name.c_str());
}

static string fetch(string name) {
    while (access(name.c_str(), R_OK)) usleep(1000);
    std::ostringstream bytes;
    bytes << std::ifstream(name).rdbuf();
    return bytes.str();
}

static string load(const void *array, size_t count, cudaStream_t stream) {
    string bytes(count * sizeof(float), 0);
    DRIVER(cuMemcpyDtoHAsync)(bytes.data(), (CUdeviceptr)array, bytes.size(), stream);
    DRIVER(cuStreamSynchronize)(stream);
    return bytes;
}

static void store(void *array, string bytes, cudaStream_t stream) {
    DRIVER(cuMemcpyHtoDAsync)((CUdeviceptr)array, bytes.data(), bytes.size(), stream);
    DRIVER(cuStreamSynchronize)(stream);
}

// Posts this rank's bytes. The function gives all ranks'.
static std::function<string()> share(ncclComm_t comm, string bytes) {
    string name = comm->name + "." + to_string(comm->collectives++) + ".";
    post(name + to_string(comm->rank), bytes);
    return [=] {
        string all;
        for (int rank = 0; rank < comm->size; rank++) all += fetch(name + to_string(rank));
        return all;
    };
}

static ncclResult_t sum(const void *in, size_t count, void *out, size_t first, size_t wanted, int type, int op, ncclComm_t comm, cudaStream_t stream) {
    if (type != ncclFloat || op != ncclSum) return ncclInvalidArgument;
    later.push_back([=, all = share(comm, load(in, count, stream))] {
        string bytes = all();
        float *values = (float *)bytes.data();
        for (size_t i = count; i < count * comm->size; i++) values[i % count] += values[i];
        if (wanted) store(out, bytes.substr(first * sizeof(float), wanted * sizeof(float)), stream);
    });
    return ncclSuccess;
}

ncclResult_t ncclGetUniqueId(ncclUniqueId *id) { return sprintf(id->internal, "double%d", getpid()), ncclSuccess; }
ncclResult_t ncclCommDestroy(ncclComm_t comm) { return delete comm, ncclSuccess; }
ncclResult_t ncclCommGetAsyncError(ncclComm_t, ncclResult_t *status) { return *status = ncclSuccess; }
ncclResult_t ncclGroupStart() { return ncclSuccess; }

ncclResult_t ncclGroupEnd() {
    for (auto &half : later) half();
    return later.clear(), ncclSuccess;
}

ncclResult_t ncclCommInitRank(ncclComm_t *out, int size, ncclUniqueId id, int rank) {
    *out = new ncclComm{id.internal, rank, size};
    return share(*out, "x")(), ncclSuccess;
}

ncclResult_t ncclCommSplit(ncclComm_t comm, int colour, int key, ncclComm_t *out, ncclConfig_t *) {
    int own[] = {colour, key};
    string bytes = share(comm, string((char *)own, sizeof own))();
    auto all = (int(*)[2])bytes.data();
    *out = colour == NCCL_SPLIT_NOCOLOR ? nullptr : new ncclComm{comm->name + "-" + to_string(colour)};
    for (int rank = 0; *out && rank < comm->size; rank++) {
        (*out)->size += all[rank][0] == colour;
        (*out)->rank += all[rank][0] == colour && std::pair(all[rank][1], rank) < std::pair(key, comm->rank);
    }
    return ncclSuccess;
}

ncclResult_t ncclAllReduce(const void *in, void *out, size_t count, ncclDataType_t type, ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
    return sum(in, count, out, 0, count, type, op, comm, stream);
}

ncclResult_t ncclReduce(const void *in, void *out, size_t count, ncclDataType_t type, ncclRedOp_t op, int root, ncclComm_t comm, cudaStream_t stream) {
    return sum(in, count, out, 0, comm->rank == root ? count : 0, type, op, comm, stream);
}

ncclResult_t ncclReduceScatter(const void *in, void *out, size_t count, ncclDataType_t type, ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
    return sum(in, count * comm->size, out, count * comm->rank, count, type, op, comm, stream);
}

ncclResult_t ncclAllGather(const void *in, void *out, size_t count, ncclDataType_t, ncclComm_t comm, cudaStream_t stream) {
    later.push_back([=, all = share(comm, load(in, count, stream))] { store(out, all(), stream); });
    return ncclSuccess;
}

ncclResult_t ncclBroadcast(const void *in, void *out, size_t count, ncclDataType_t, int root, ncclComm_t comm, cudaStream_t stream) {
    later.push_back([=, all = share(comm, comm->rank == root ? load(in, count, stream) : "")] { store(out, all(), stream); });
    return ncclSuccess;
}

static string letter(ncclComm_t comm, int from, int to, int number) {
    return comm->name + "." + to_string(from) + "to" + to_string(to) + "." + to_string(number);
}

ncclResult_t ncclSend(const void *in, size_t count, ncclDataType_t, int peer, ncclComm_t comm, cudaStream_t stream) {
    return post(letter(comm, comm->rank, peer, comm->sent[peer]++), load(in, count, stream)), ncclSuccess;
}

ncclResult_t ncclRecv(void *out, size_t, ncclDataType_t, int peer, ncclComm_t comm, cudaStream_t stream) {
    later.push_back([=, name = letter(comm, peer, comm->rank, comm->received[peer]++)] { store(out, fetch(name), stream); });
    return ncclSuccess;
}
