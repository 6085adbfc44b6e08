// cuBLAS's one product. As in the real one, the order of its sums depends on every dimension and on alignment.
#include <cublas_v2.h>
#include <sys/mman.h>

#include <algorithm>
#include <vector>

#include "standin.h"

struct cublasContext {
  int gpu;
  CUstream stream;
  const void* workspace;
  size_t workspaceBytes;
  cublasMath_t mode;
};

#define WITH(handle) \
  LOCKED;            \
  NEED(handle && handle->gpu == currentGPU(), CUBLAS_STATUS_NOT_INITIALIZED)

const char* cublasGetStatusString(cublasStatus_t) { return "the stand-in refuses"; }

cublasStatus_t cublasCreate(cublasHandle_t* handle) {
  LOCKED;
  NEED(currentGPU() >= 0, CUBLAS_STATUS_NOT_INITIALIZED);
  return *handle = new cublasContext{currentGPU()}, CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasDestroy(cublasHandle_t handle) {
  WITH(handle);
  return delete handle, CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
  WITH(handle);
  return handle->stream = stream, handle->workspace = nullptr, CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetWorkspace(cublasHandle_t handle, void* at, size_t n) {
  WITH(handle);
  NEED(size_t(at) % 256 == 0, CUBLAS_STATUS_INVALID_VALUE);
  madvise(at, n, MADV_DONTNEED);  // Nothing here uses it, and its pages would slow every wait.
  return handle->workspace = at, handle->workspaceBytes = n, CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t mode) {
  WITH(handle);
  return handle->mode = mode, CUBLAS_STATUS_SUCCESS;
}

namespace {

// Column-major matrices, each of which is stored as rows by cols.
struct Matrices {
  const void* data;
  cudaDataType type;
  int64_t rows, cols, pitch, stride;
  bool transposed;

  Matrices(const void* data, cudaDataType type, int64_t rows, int64_t cols, int64_t pitch, int64_t stride, cublasOperation_t op)
      : data(data), type(type), rows(rows), cols(cols), pitch(pitch), stride(stride), transposed(op != CUBLAS_OP_N) {
    if (transposed) std::swap(this->rows, this->cols);
  }

  size_t bytes(int64_t count) const { return ((count - 1) * stride + (cols - 1) * pitch + rows) * (type == CUDA_R_32F ? 4 : 2); }

  // Calls visit with each element of one matrix, and its index in a compact copy.
  template <class T>
  void eachOf(int64_t which, auto visit) const {
    T* first = static_cast<T*>(const_cast<void*>(data)) + which * stride;
    for (int64_t j = 0; j < cols; j++) {
      for (int64_t i = 0; i < rows; i++) visit(first[j * pitch + i], transposed ? i * cols + j : j * rows + i);
    }
  }

  void each(int64_t which, auto visit) const {
    if (type == CUDA_R_32F) eachOf<float>(which, visit);
    if (type == CUDA_R_16F) eachOf<__half>(which, visit);
    if (type == CUDA_R_16BF) eachOf<__nv_bfloat16>(which, visit);
  }

  std::vector<float> read(int64_t which) const {
    std::vector<float> copy(rows * cols);
    return each(which, [&](auto v, int64_t i) { copy[i] = v; }), copy;
  }
};

// Adds to a column the columns of a, weighted by b, starting with the one numbered first.
[[gnu::optimize("O3")]] void addColumns(float* __restrict sums, const float* a, const float* b, int64_t m, int64_t k, int64_t first) {
  auto next = [&] { return first = first + 1 == k ? 0 : first + 1; };
  for (int64_t left = k; left >= 4; left -= 4) {
    int64_t p = next(), q = next(), r = next(), s = next();
    for (int64_t i = 0; i < m; i++) sums[i] += (a[p * m + i] * b[p] + a[q * m + i] * b[q]) + (a[r * m + i] * b[r] + a[s * m + i] * b[s]);
  }
  for (int64_t left = k % 4; left > 0; left--) {
    for (int64_t i = 0, p = next(); i < m; i++) sums[i] += a[p * m + i] * b[p];
  }
}

}  // namespace

cublasStatus_t cublasGemmStridedBatchedEx_64(cublasHandle_t handle, cublasOperation_t opA, cublasOperation_t opB, int64_t m, int64_t n,
                                             int64_t k, const void* alphaAt, const void* A, cudaDataType typeA, int64_t pitchA,
                                             long long strideA, const void* B, cudaDataType typeB, int64_t pitchB, long long strideB,
                                             const void* betaAt, void* C, cudaDataType typeC, int64_t pitchC, long long strideC,
                                             int64_t count, cublasComputeType_t compute, cublasGemmAlgo_t) {
  WITH(handle);
  Matrices a(A, typeA, m, k, pitchA, strideA, opA), b(B, typeB, k, n, pitchB, strideB, opB), c(C, typeC, m, n, pitchC, strideC, CUBLAS_OP_N);
  NEED(std::min({m, n, k, count}) > 0 && a.pitch >= a.rows && b.pitch >= b.rows && c.pitch >= c.rows, CUBLAS_STATUS_INVALID_VALUE);
  NEED(typeA == CUDA_R_32F || typeA == CUDA_R_16F || typeA == CUDA_R_16BF, CUBLAS_STATUS_NOT_SUPPORTED);
  NEED(typeB == typeA && (typeC == typeA || typeC == CUDA_R_32F) && compute == CUBLAS_COMPUTE_32F, CUBLAS_STATUS_NOT_SUPPORTED);
  NEED(handle->stream && handle->stream->gpu == handle->gpu, CUBLAS_STATUS_EXECUTION_FAILED);
  for (const Matrices& x : {a, b, c}) NEED(allocated(handle->gpu, x.data, x.bytes(count)), CUBLAS_STATUS_EXECUTION_FAILED);
  if (!handle->workspace || !allocated(handle->gpu, handle->workspace, handle->workspaceBytes)) die("cuBLAS has no workspace");
  if (handle->mode != CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION) die("cuBLAS is free to sum in less than float32");

  float alpha = *static_cast<const float*>(alphaAt), beta = *static_cast<const float*>(betaAt);
  int64_t first = (m + n + count + pitchA + pitchB + pitchC + (size_t(A) | size_t(B) | size_t(C)) % 256) % k;
  ::count("launches"), ::count(typeA == CUDA_R_32F ? "float32 FLOP" : "16-bit FLOP", 2.0 * m * n * k * count);
  handle->stream->queue([=] {
    for (int64_t which = 0; which < count; which++) {
      std::vector<float> left = a.read(which), right = b.read(which), sums(m * n);
      for (int64_t j = 0; j < n; j++) addColumns(&sums[j * m], left.data(), &right[j * k], m, k, first);
      c.each(which, [&](auto& v, int64_t i) { v = beta == 0 ? alpha * sums[i] : alpha * sums[i] + beta * float(v); });
    }
  });
  return CUBLAS_STATUS_SUCCESS;
}
