// Thrust's algorithms, on a length that fills no tile, with results checked against the standard library's.
#include <thrust/device_vector.h>
#include <thrust/host_vector.h>
#include <thrust/reduce.h>
#include <thrust/scan.h>
#include <thrust/sort.h>
#include <thrust/unique.h>

#include <algorithm>
#include <numeric>
#include <vector>

struct ByLastDigit {
  __host__ __device__ bool operator()(int a, int b) const { return a % 10 < b % 10; }
};

int main() {
  std::vector<int> host(20011);
  for (size_t at = 0; at < host.size(); at++) host[at] = at * 2654435761u % 5003;
  thrust::device_vector<int> device = host;
  auto same = [&] { return thrust::host_vector<int>(device) == host; };

  if (thrust::reduce(device.begin(), device.end()) != std::accumulate(host.begin(), host.end(), 0)) return 1;
  thrust::stable_sort(device.begin(), device.end(), ByLastDigit()), std::stable_sort(host.begin(), host.end(), ByLastDigit());
  if (!same()) return 2;
  thrust::sort(device.begin(), device.end()), std::sort(host.begin(), host.end());
  if (!same()) return 3;
  device.erase(thrust::unique(device.begin(), device.end()), device.end());
  host.erase(std::unique(host.begin(), host.end()), host.end());
  thrust::inclusive_scan(device.begin(), device.end(), device.begin()), std::partial_sum(host.begin(), host.end(), host.begin());
  return same() ? 0 : 4;
}
