// Uses each library as its header declares it, in a stream and in a graph. With an argument, it makes that mistake.
#include <cassert>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cublasLt.h>
#include <cublas_v2.h>
#include <cudnn.h>
#include <cufft.h>
#include <cusolverDn.h>
#include <cusparse.h>
#include <string>
#include <vector>

#define OK(call) assert((call) == 0)

const float one = 1, zero = 0;

template <class T> T *upload(std::vector<T> values) {
    T *array;
    OK(cudaMalloc(&array, values.size() * sizeof(T)));
    OK(cublasSetVector(values.size(), sizeof(T), values.data(), 1, array, 1));
    OK(cudaDeviceSynchronize());
    return array;
}

void expect(const float *array, std::vector<float> expected) {
    std::vector<float> found(expected.size());
    OK(cudaDeviceSynchronize());
    OK(cublasGetVector(found.size(), sizeof(float), array, 1, found.data(), 1));
    for (size_t i = 0; i < found.size(); i++) assert(std::fabs(found[i] - expected[i]) < 1e-5);
}

void in_a_graph(cublasHandle_t blas, cudaStream_t stream, float *a) {
    float *c = upload<float>({0, 0, 0, 0}), *factors = upload<float>({2, 1});
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    OK(cublasSetPointerMode(blas, CUBLAS_POINTER_MODE_DEVICE));
    OK(cublasSgemm(blas, CUBLAS_OP_N, CUBLAS_OP_T, 2, 2, 2, factors, a, 2, a, 2, factors + 1, c, 2));
    OK(cublasSetPointerMode(blas, CUBLAS_POINTER_MODE_HOST));
    OK(cudaStreamEndCapture(stream, &graph));
    OK(cudaGraphInstantiate(&executable, graph));
    for (int i = 0; i < 2; i++) OK(cudaGraphLaunch(executable, stream));
    float sum;
    OK(cublasSasum(blas, 4, c, 1, &sum));
    assert(sum == 4 * (20 + 14 + 14 + 13));
}

void light(cudaStream_t stream, float *a) {
    cublasLtHandle_t handle;
    cublasLtMatmulDescOpaque_t operation;
    cublasLtMatrixLayout_t layout;
    cublasLtMatmulPreference_t preference;
    cublasLtMatmulHeuristicResult_t best;
    cublasLtEpilogue_t epilogue = CUBLASLT_EPILOGUE_RELU_BIAS;
    float *bias = upload<float>({0, -15, 1}) + 1, *d = upload<float>({0, 0, 0, 0});
    int count;
    OK(cublasLtCreate(&handle));
    OK(cublasLtMatmulDescInit(&operation, CUBLAS_COMPUTE_32F, CUDA_R_32F));
    OK(cublasLtMatmulDescSetAttribute(&operation, CUBLASLT_MATMUL_DESC_EPILOGUE, &epilogue, sizeof epilogue));
    OK(cublasLtMatmulDescSetAttribute(&operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, &bias, sizeof bias));
    OK(cublasLtMatrixLayoutCreate(&layout, CUDA_R_32F, 2, 2, 2));
    OK(cublasLtMatmulPreferenceCreate(&preference));
    uint32_t reductions = CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE;
    OK(cublasLtMatmulPreferenceSetAttribute(preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, &reductions, sizeof reductions));
    OK(cublasLtMatmulAlgoGetHeuristic(handle, &operation, layout, layout, layout, layout, preference, 1, &best, &count));
    cublasLtMatmulAlgo_t chosen;
    int splits = 4, id = 0;
    OK(cublasLtMatmulAlgoInit(handle, CUBLAS_COMPUTE_32F, CUDA_R_32F, CUDA_R_32F, CUDA_R_32F, CUDA_R_32F, CUDA_R_32F, 10, &chosen));
    OK(cublasLtMatmulAlgoConfigSetAttribute(&chosen, CUBLASLT_ALGO_CONFIG_SPLITK_NUM, &splits, sizeof splits));
    OK(cublasLtMatmulAlgoConfigGetAttribute(&chosen, CUBLASLT_ALGO_CONFIG_SPLITK_NUM, &splits, sizeof splits, nullptr));
    OK(cublasLtMatmulAlgoConfigGetAttribute(&chosen, CUBLASLT_ALGO_CONFIG_ID, &id, sizeof id, nullptr));
    assert(splits == 4 && id == 10);
    OK(cublasLtMatmulAlgoCheck(handle, &operation, layout, layout, layout, layout, &best.algo, &best));
    assert(count == 1 && best.state == CUBLAS_STATUS_SUCCESS);
    OK(cublasLtMatmul(handle, &operation, &one, a, layout, a, layout, &zero, d, layout, d, layout, &best.algo, nullptr, 0, stream));
    expect(d, {5, 15, 0, 14});
}

void others(float *a) {
    float *y = upload<float>({0, 0, 0, 0, 0, 0});
    cufftHandle plan;
    OK(cufftPlan1d(&plan, 4, CUFFT_R2C, 1));
    OK(cufftExecR2C(plan, a, (cufftComplex *)y));
    expect(y, {11, 0, 2, 1, 1, 0});

    cudnnHandle_t dnn;
    cudnnTensorDescriptor_t tensor;
    cudnnActivationDescriptor_t clip;
    OK(cudnnCreate(&dnn));
    OK(cudnnCreateTensorDescriptor(&tensor));
    OK(cudnnSetTensor4dDescriptor(tensor, CUDNN_TENSOR_NHWC, CUDNN_DATA_FLOAT, 1, 2, 2, 1));
    OK(cudnnCreateActivationDescriptor(&clip));
    OK(cudnnSetActivationDescriptor(clip, CUDNN_ACTIVATION_CLIPPED_RELU, CUDNN_PROPAGATE_NAN, 2.5));
    OK(cudnnActivationForward(dnn, clip, &one, tensor, a, &zero, tensor, y));
    expect(y, {2.5, 2, 2, 2.5});

    cusparseHandle_t sparse;
    cusparseSpMatDescr_t swap;
    cusparseDnVecDescr_t from, to;
    OK(cusparseCreate(&sparse));
    OK(cusparseCreateCsr(&swap, 2, 2, 2, upload<int>({0, 1, 2}), upload<int>({1, 0}), upload<float>({1, 10}), CUSPARSE_INDEX_32I,
                         CUSPARSE_INDEX_32I, CUSPARSE_INDEX_BASE_ZERO, CUDA_R_32F));
    OK(cusparseCreateDnVec(&from, 2, a, CUDA_R_32F));
    OK(cusparseCreateDnVec(&to, 2, y, CUDA_R_32F));
    OK(cusparseSpMV(sparse, CUSPARSE_OPERATION_NON_TRANSPOSE, &one, swap, from, &zero, to, CUDA_R_32F, CUSPARSE_SPMV_ALG_DEFAULT, nullptr));
    expect(y, {2, 40});

    cusolverDnHandle_t solver;
    int elements;
    OK(cusolverDnCreate(&solver));
    OK(cusolverDnSpotrf_bufferSize(solver, CUBLAS_FILL_MODE_LOWER, 2, a, 2, &elements));
    OK(cusolverDnSpotrf(solver, CUBLAS_FILL_MODE_LOWER, 2, a, 2, upload(std::vector<float>(elements)), elements, upload<int>({0})));
    expect(a, {2, 1, 2, std::sqrt(2.0f)});
}

void make(std::string mistake, cublasHandle_t blas, float *a) {
    float *c = upload<float>({0, 0, 0, 0}), *fresh, huge = 1e38f;
    OK(cudaMalloc(&fresh, 4 * sizeof(float)));
    if (mistake == "out-of-bounds") {
        OK(cublasSgemm(blas, CUBLAS_OP_N, CUBLAS_OP_N, 2, 2, 2, &one, a, 2, a, 3, &zero, c, 2)); // BUG out-of-bounds
    } else if (mistake == "uninitialized") {
        OK(cublasSgemm(blas, CUBLAS_OP_N, CUBLAS_OP_N, 2, 2, 2, &one, a, 2, a, 2, &one, fresh, 2)); // BUG uninitialized
    } else if (mistake == "stream-race") {
        OK(cudaMemsetAsync(c, 0, 4 * sizeof(float)));
        OK(cublasSaxpy(blas, 4, &one, a, 1, c, 1)); // BUG stream-race
    } else if (mistake == "nan") {
        OK(cublasSscal(blas, 4, &huge, a, 1));
        OK(cublasSgemm(blas, CUBLAS_OP_N, CUBLAS_OP_N, 2, 2, 2, &one, a, 2, c, 2, &zero, fresh, 2)); // BUG nan
    } else {
        for (int i = 0; i < 2; i++) assert(cublasSrotmg(blas, a, a, a, a, a) == CUBLAS_STATUS_NOT_SUPPORTED);
    }
    cudaDeviceSynchronize();
}

int main(int argc, char **argv) {
    cublasHandle_t blas;
    cudaStream_t stream;
    OK(cublasCreate(&blas));
    OK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    OK(cublasSetStream(blas, stream));
    float *a = upload<float>({4, 2, 2, 3});
    if (getenv("UNSTORED")) {
        void *ballast;
        OK(cudaMalloc(&ballast, 2 << 20));
        for (int value = 1; value <= 17; value++) OK(cudaMemset(ballast, value, 2 << 20));
    }
    if (argc > 1) {
        make(argv[1], blas, a);
        return 0;
    }
    in_a_graph(blas, stream, a);
    light(stream, a);
    others(a);
    puts("ok");
}
