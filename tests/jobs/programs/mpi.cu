// MPI hands out the id, and its own all-reduce is the answer to NCCL's.
#include "job.h"
#include <mpi.h>

int main() {
    int rank, size, local_rank;
    MPI_Comm machine;
    MPI_Init(nullptr, nullptr);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &machine);
    MPI_Comm_rank(machine, &local_rank);
    OK(cudaSetDevice(local_rank));

    ncclUniqueId id;
    ncclComm_t comm;
    if (rank == 0) OK(ncclGetUniqueId(&id));
    MPI_Bcast(&id, sizeof id, MPI_BYTE, 0, MPI_COMM_WORLD);
    OK(ncclCommInitRank(&comm, size, id, rank));
    std::vector<int> own{rank + 1, 7 * rank}, sum(2);
    int *buffer = upload(own);
    OK(ncclAllReduce(buffer, buffer, 2, ncclInt, ncclSum, comm, 0));
    MPI_Allreduce(own.data(), sum.data(), 2, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    EXPECT(download(buffer, 2) == sum);
    OK(ncclCommDestroy(comm));
    MPI_Finalize();
    puts("ok");
}
