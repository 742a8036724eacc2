// rocPRIM's reduce, scan and sort, against the C++ library's.
#include <algorithm>
#include <cstdio>
#include <numeric>
#include <vector>

// Debian's rocPRIM is older than HIP 7, clang 22 and gfx1100. It is told that this is RDNA 2, whose waves are alike.
#if HIP_VERSION_MAJOR >= 7
#include <chrono>
#define __gfx1030__ 1
#define __AMDGCN_WAVEFRONT_SIZE 32
#define __llvm_amdgcn_rcp_f16(x) (1 / (x))
#define __llvm_amdgcn_rcp_2f16(x) (x)
#define gcnArch major
namespace rocprim { constexpr unsigned warpSize = 32; }
#endif

#include <rocprim/device/device_radix_sort.hpp>
#include <rocprim/device/device_reduce.hpp>
#include <rocprim/device/device_scan.hpp>

constexpr size_t N = 9001;

// Runs `algorithm` once to learn how much storage it needs, and once in earnest.
template <class Algorithm> void expect(const char *name, const std::vector<int> &wanted, int *out, Algorithm algorithm) {
    size_t bytes = 0;
    void *storage = nullptr;
    std::vector<int> found(wanted.size());
    bool worked = !algorithm(nullptr, bytes) && !hipMalloc(&storage, bytes) && !algorithm(storage, bytes) &&
                  !hipMemcpy(found.data(), out, found.size() * sizeof(int), hipMemcpyDeviceToHost) && !hipFree(storage);
    printf("%s %s\n", name, !worked ? "failed" : found == wanted ? "agrees" : "differs");
}

int main() {
    std::vector<int> values(N), sums(N);
    unsigned state = 1;
    for (int &value : values) value = int(state = state * 1664525 + 1013904223) >> 14;
    int *in, *out;
    hipMalloc(&in, N * sizeof(int)), hipMalloc(&out, N * sizeof(int));
    hipMemcpy(in, values.data(), N * sizeof(int), hipMemcpyHostToDevice);

    std::partial_sum(values.begin(), values.end(), sums.begin());
    expect("reduce", {sums.back()}, out, [&](void *storage, size_t &bytes) { return rocprim::reduce(storage, bytes, in, out, N); });
    expect("scan", sums, out, [&](void *storage, size_t &bytes) { return rocprim::inclusive_scan(storage, bytes, in, out, N); });
    std::sort(values.begin(), values.end());
    expect("sort", values, out, [&](void *storage, size_t &bytes) { return rocprim::radix_sort_keys(storage, bytes, in, out, N); });
    hipFree(in), hipFree(out);
}
