// A kernel that holds a secret in its arguments and in shared memory. Then it runs the program that it is given.
#include <unistd.h>

#include <cstdlib>
#include <cstring>

struct Token {
  char text[24];
};

__global__ void hold(Token token) {
  __shared__ Token kept;
  kept = token;
  __syncthreads();
}

int main(int, char **words) {
  Token token{};
  strncpy(token.text, getenv("SERVICE_TOKEN"), sizeof token.text - 1);
  hold<<<1, 1>>>(token);
  cudaDeviceSynchronize();
  return words[1] ? execv(words[1], words + 1) : 0;
}
