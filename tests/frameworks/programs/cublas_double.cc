// A test double of cuBLAS and cuBLASLt, over the driver's double. It has what together.cu calls, for square floats,
// and says which of its functions have computed.
#include <cmath>
#include <cstdio>
#include <cstring>
#include <cublasLt.h>
#include <cublas_v2.h>
#include <cuda.h>
#include <dlfcn.h>
#include <vector>

#define DRIVER(name) ((decltype(&name))dlsym(dlopen("libcuda.so.1", RTLD_LAZY), SYMBOL(name)))
#define SYMBOL(name) #name

using Floats = std::vector<float>;

struct cublasContext {
    cudaStream_t stream;
    bool has_device_scalars;
};

struct Product {
    cublasLtEpilogue_t epilogue;
    const float *bias;
};

struct Preference {
    uint32_t alignment = 256, reductions = CUBLASLT_REDUCTION_SCHEME_MASK;
};

static Floats load(const void *array, size_t count, cudaStream_t stream) {
    Floats values(count);
    DRIVER(cuMemcpyDtoHAsync)(values.data(), (CUdeviceptr)array, count * sizeof(float), stream);
    DRIVER(cuStreamSynchronize)(stream);
    return values;
}

static cublasStatus_t store(const char *function, void *array, Floats values, cudaStream_t stream) {
    DRIVER(cuMemcpyHtoDAsync)((CUdeviceptr)array, values.data(), values.size() * sizeof(float), stream);
    DRIVER(cuStreamSynchronize)(stream);
    fprintf(stderr, "the double has run %s\n", function);
    return CUBLAS_STATUS_SUCCESS;
}

static Floats multiply(Floats a, Floats b, int n, bool transposes_b) {
    Floats c(n * n);
    for (int i = 0; i < n * n; i++)
        for (int k = 0; k < n; k++) c[i] += a[k * n + i % n] * b[transposes_b ? k * n + i / n : i / n * n + k];
    return c;
}

cublasStatus_t cublasCreate(cublasHandle_t *out) { return *out = new cublasContext(), CUBLAS_STATUS_SUCCESS; }
cublasStatus_t cublasSetStream(cublasHandle_t it, cudaStream_t stream) { return it->stream = stream, CUBLAS_STATUS_SUCCESS; }
cublasStatus_t cublasSetPointerMode(cublasHandle_t it, cublasPointerMode_t mode) { return it->has_device_scalars = mode, CUBLAS_STATUS_SUCCESS; }
cublasStatus_t cublasSetMathMode(cublasHandle_t, cublasMath_t) { return CUBLAS_STATUS_SUCCESS; }
cublasStatus_t cublasSetAtomicsMode(cublasHandle_t, cublasAtomicsMode_t) { return CUBLAS_STATUS_SUCCESS; }

cublasStatus_t cublasSgemm(cublasHandle_t it, cublasOperation_t, cublasOperation_t transb, int n, int, int, const float *alpha,
                           const float *a, int, const float *b, int, const float *beta, float *c, int ldc) {
    if (ldc != n) return CUBLAS_STATUS_INVALID_VALUE;
    auto scalar = [&](const float *at) { return it->has_device_scalars ? load(at, 1, it->stream)[0] : *at; };
    Floats result = multiply(load(a, n * n, it->stream), load(b, n * n, it->stream), n, transb);
    Floats old = load(c, n * n, it->stream);
    for (int i = 0; i < n * n; i++) result[i] = scalar(alpha) * result[i] + scalar(beta) * old[i];
    return store(__func__, c, result, it->stream);
}

cublasStatus_t cublasSasum(cublasHandle_t it, int n, const float *x, int, float *result) {
    if (!it->has_device_scalars) return CUBLAS_STATUS_NOT_SUPPORTED;
    float sum = 0;
    for (float value : load(x, n, it->stream)) sum += std::fabs(value);
    return store(__func__, result, {sum}, it->stream);
}

cublasStatus_t cublasLtCreate(cublasLtHandle_t *) { return CUBLAS_STATUS_SUCCESS; }
cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t) { return CUBLAS_STATUS_SUCCESS; }
cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t it) { return delete (Product *)it, CUBLAS_STATUS_SUCCESS; }

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t *out, cudaDataType, uint64_t rows, uint64_t, int64_t) {
    return *out = (cublasLtMatrixLayout_t)rows, CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t *out, cublasComputeType_t, cudaDataType_t) {
    return *out = (cublasLtMatmulDesc_t) new Product(), CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t it, cublasLtMatmulDescAttributes_t name, const void *value, size_t size) {
    Product *product = (Product *)it;
    memcpy(name == CUBLASLT_MATMUL_DESC_EPILOGUE ? (void *)&product->epilogue : &product->bias, value, size);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t it) { return delete (Preference *)it, CUBLAS_STATUS_SUCCESS; }

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t *out) {
    return *out = (cublasLtMatmulPreference_t) new Preference(), CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t it, cublasLtMatmulPreferenceAttributes_t name,
                                                    const void *value, size_t size) {
    if (name == CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES) memcpy(&((Preference *)it)->alignment, value, size);
    if (name == CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK) memcpy(&((Preference *)it)->reductions, value, size);
    return CUBLAS_STATUS_SUCCESS;
}

// The algorithm is the preference that it was chosen by.
cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t, cublasLtMatmulDesc_t, cublasLtMatrixLayout_t, cublasLtMatrixLayout_t,
                                              cublasLtMatrixLayout_t, cublasLtMatrixLayout_t, cublasLtMatmulPreference_t it, int,
                                              cublasLtMatmulHeuristicResult_t results[], int *count) {
    memcpy(&results->algo, it, sizeof(Preference));
    return *count = 1, CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t, cublasLtMatmulDesc_t it, const void *alpha, const void *a, cublasLtMatrixLayout_t,
                              const void *b, cublasLtMatrixLayout_t, const void *, const void *, cublasLtMatrixLayout_t, void *d,
                              cublasLtMatrixLayout_t layout, const cublasLtMatmulAlgo_t *algo, void *, size_t, cudaStream_t stream) {
    Product *product = (Product *)it;
    Preference chosen = algo ? *(const Preference *)algo : Preference();
    if ((size_t)product->bias % chosen.alignment) return CUBLAS_STATUS_NOT_SUPPORTED;
    fprintf(stderr, "the double reduces by the schemes %u\n", chosen.reductions);
    if (product->epilogue != CUBLASLT_EPILOGUE_RELU_BIAS) return CUBLAS_STATUS_NOT_SUPPORTED;
    int n = (size_t)layout;
    Floats result = multiply(load(a, n * n, stream), load(b, n * n, stream), n, false);
    Floats bias = load(product->bias, n, stream);
    for (int i = 0; i < n * n; i++) result[i] = std::fmax(0, *(const float *)alpha * result[i] + bias[i % n]);
    return store(__func__, d, result, stream);
}
