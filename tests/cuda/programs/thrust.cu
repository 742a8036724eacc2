// Thrust and CUB on 100,000 elements, against the standard library.
#include <algorithm>
#include <cub/device/device_reduce.cuh>
#include <numeric>
#include <thrust/device_vector.h>
#include <thrust/scan.h>
#include <thrust/sort.h>
#include <vector>
#include "check.h"

int main() {
  std::vector<int> host(100000), result(host.size());
  for (size_t i = 0; i < host.size(); i++) host[i] = i * 7919 % 10007 - 5000;
  thrust::device_vector<int> device(host.begin(), host.end()), largest(1);

  EXPECT(thrust::reduce(device.begin(), device.end()) == std::accumulate(host.begin(), host.end(), 0));
  size_t bytes = 0;
  OK(cub::DeviceReduce::Max(nullptr, bytes, device.begin(), largest.begin(), host.size()));
  thrust::device_vector<char> scratch(bytes);
  OK(cub::DeviceReduce::Max(scratch.data().get(), bytes, device.begin(), largest.begin(), host.size()));
  EXPECT(largest[0] == *std::max_element(host.begin(), host.end()));

  thrust::sort(device.begin(), device.end());
  thrust::inclusive_scan(device.begin(), device.end(), device.begin());
  std::sort(host.begin(), host.end());
  std::partial_sum(host.begin(), host.end(), host.begin());
  thrust::copy(device.begin(), device.end(), result.begin());
  EXPECT(result == host);
  puts("ok");
}
