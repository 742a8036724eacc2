// Copies, a fill and kernels that all run in one call, and a store of the value that is there already.
__global__ void put(int *cell) {
  *cell = 30;  // put
}

__global__ void clobber(int *cells) {
  cells[0] = -1;  // clobber
}

int main() {
  int *staged, *cells, *copy, got;
  cudaStream_t stream;
  cudaGraph_t graph;
  cudaGraphExec_t exec;
  cudaStreamCreate(&stream);
  cudaMallocHost(&staged, 4);
  cudaMalloc(&cells, 12);
  cudaMalloc(&copy, 4);
  cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
  cudaMemcpyAsync(cells, staged, 4, cudaMemcpyHostToDevice, stream);
  cudaMemsetAsync(cells + 1, 1, 4, stream);
  put<<<1, 1, 0, stream>>>(cells + 2);
  cudaMemsetAsync(copy, 1, 4, stream);
  cudaMemcpyAsync(copy, cells, 4, cudaMemcpyDeviceToDevice, stream);
  clobber<<<1, 1, 0, stream>>>(cells);
  cudaStreamEndCapture(stream, &graph);
  cudaGraphInstantiate(&exec, graph);
  for (int step = 1; step <= 2; step++) {
    *staged = step;  // stage
    cudaGraphLaunch(exec, stream);  // run
    cudaStreamSynchronize(stream);
  }
  cudaMemcpy(&got, copy, 4, cudaMemcpyDeviceToHost);
  return got != 2;  // end
}
