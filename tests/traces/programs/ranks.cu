// Each rank of an MPI job squares its number on the device, and all learn the sum.
#include <cstdio>
#include <mpi.h>

__global__ void square(int *value) { *value *= *value; }

int main(int argc, char **argv) {
  int rank, sum, *value;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  cudaMallocManaged(&value, sizeof *value);
  *value = rank + 3;
  square<<<1, 1>>>(value);
  cudaDeviceSynchronize();
  MPI_Allreduce(value, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
  printf("rank %d of sum %d\n", rank, sum);
  MPI_Finalize();
}
