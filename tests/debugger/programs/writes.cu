// Does the operations in its arguments, in one stream or in graphs. writes.rs makes them, and knows who wrote what.
#include <cstring>

int *buffers[4];
// The operation in progress.
int number;

__global__ void store(int *buffer, int index, int value) {
  if (threadIdx.x == index) buffer[index] = value;
}

__global__ void store_indirectly(int **table, int which, int index, int value) {
  if (threadIdx.x == index) table[which][index] = value;
}

__global__ void move(int *buffer, int index, const int *from) {
  if (threadIdx.x == index) buffer[index] = *from;
}

cudaStream_t stream;
bool in_graphs;

void begin() {
  if (in_graphs) cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
}

void finish() {
  if (in_graphs) {
    cudaGraph_t graph;
    cudaGraphExec_t exec;
    cudaStreamEndCapture(stream, &graph);
    cudaGraphInstantiate(&exec, graph);
    cudaGraphLaunch(exec, stream);
  }
  cudaStreamSynchronize(stream);
}

void done() {}

int main(int count, char **words) {
  int **table;
  in_graphs = !strcmp(words[1], "graphs");
  cudaStreamCreate(&stream);
  cudaMalloc(&buffers[0], 16);
  cudaMalloc(&buffers[1], 16);
  cudaMallocHost(&buffers[2], 16);
  cudaMallocManaged(&buffers[3], 16);
  cudaMalloc(&table, sizeof buffers);
  cudaMemcpy(table, buffers, sizeof buffers, cudaMemcpyHostToDevice);
  begin();
  for (number = 0; number < count - 2; number++) {
    const char *word = words[number + 2];
    int which = word[1] - '0', index = word[2] - '0', value = word[3] - '0';
    int *to = buffers[which] + index;
    int *from = strchr("mc", word[0]) ? buffers[value] + (word[4] - '0') : nullptr;
    switch (word[0]) {
      case 's': store<<<1, 4, 0, stream>>>(buffers[which], index, value); break;
      case 'i': store_indirectly<<<1, 4, 0, stream>>>(table, which, index, value); break;
      case 'm': move<<<1, 4, 0, stream>>>(buffers[which], index, from); break;
      case 'c': cudaMemcpyAsync(to, from, 8, cudaMemcpyDefault, stream); break;
      case 'f': cudaMemsetAsync(to, 0, 4, stream); break;
      case 'h':
        finish();
        if (value) *to = 1; else *to = 0;  // host
        begin();
    }
  }
  finish();
  done();
  return cudaGetLastError();
}
