// The GEMMs as cuBLAS's manual defines them: C = α·op(A)·op(B) + β·C, stored column by column.
//
// SIMULATED_GEMMS names a file that gets a line for each GEMM: its stream's address, its factors'
// and its result's bits an element, then m, n and k.

#include <cublas_v2.h>

#include <cstdint>
#include <cstdlib>
#include <fstream>
#include <vector>

#include "gpu/simulator.h"
#include "kernels/scalar.h"

struct cublasContext {
  cudaStream_t stream = nullptr;
};

namespace switchyard::simulator {
namespace {

struct Columns {
  const void* data;
  cudaDataType type;
  std::int64_t leading;
  cublasOperation_t operation = CUBLAS_OP_N;

  [[nodiscard]] std::int64_t element() const { return type == CUDA_R_32F ? 4 : 2; }
  [[nodiscard]] std::int64_t at(std::int64_t i, std::int64_t j) const {
    return operation == CUBLAS_OP_N ? i + j * leading : j + i * leading;
  }

  /// Of op(X), which is rows × columns.
  void check(int rows, int columns, std::int64_t alignment) const {
    require(rows > 0 && columns > 0, "no size is 0");
    require(leading >= (operation == CUBLAS_OP_N ? rows : columns),
            "a leading dimension covers a column");
    require(reinterpret_cast<std::uintptr_t>(data) % std::max(alignment, element()) == 0,
            "a matrix is aligned");
    require_on_gpu(data, (at(rows - 1, columns - 1) + 1) * element());
  }

  float operator()(std::int64_t i, std::int64_t j) const {
    return type == CUDA_R_32F
               ? static_cast<const float*>(data)[at(i, j)]
               : kernels::from_bf16(static_cast<const std::uint16_t*>(data)[at(i, j)]);
  }
};

struct Problem {
  int m, n, k;
  float alpha, beta;
  Columns a, b, c;

  void compute(std::int64_t alignment) const {
    a.check(m, k, alignment);
    b.check(k, n, alignment);
    c.check(m, n, alignment);
    require(a.type == b.type && (c.type == a.type || c.type == CUDA_R_32F),
            "the types are a supported mix");
    void* const out = const_cast<void*>(c.data);
    for (int j = 0; j < n; ++j) {
      for (int i = 0; i < m; ++i) {
        double sum = 0;
        for (int l = 0; l < k; ++l) sum += double{a(i, l)} * b(l, j);
        const float value = alpha * static_cast<float>(sum) + (beta == 0 ? 0 : beta * c(i, j));
        if (c.type == CUDA_R_32F) {
          static_cast<float*>(out)[c.at(i, j)] = value;
        } else {
          static_cast<std::uint16_t*>(out)[c.at(i, j)] = kernels::to_bf16(value);
        }
      }
    }
  }
};

void log(cublasHandle_t handle, const Problem& p) {
  static const char* const path = std::getenv("SIMULATED_GEMMS");
  if (path == nullptr) return;
  static std::ofstream file(path);
  file << handle->stream << ' ' << 8 * p.a.element() << ' ' << 8 * p.c.element() << ' ' << p.m
       << ' ' << p.n << ' ' << p.k << '\n';
}

float scalar(const void* values, int i = 0) { return static_cast<const float*>(values)[i]; }

/// The problems' addresses are in arrays on the GPU, and are read when their turn comes.
cublasStatus_t enqueue_list(cublasHandle_t handle, std::vector<Problem> problems,
                            const void* const* a, const void* const* b, const void* const* c,
                            cublasComputeType_t compute) {
  require(compute == CUBLAS_COMPUTE_32F && !problems.empty(), "there are float32 sums to do");
  for (const Problem& problem : problems) log(handle, problem);
  enqueue(handle->stream, [=, all = std::move(problems)]() mutable {
    for (const void* const* list : {a, b, c})
      require_on_gpu(static_cast<const void*>(list), all.size() * sizeof(void*));
    for (std::size_t i = 0; i < all.size(); ++i) {
      all[i].a.data = a[i];
      all[i].b.data = b[i];
      all[i].c.data = c[i];
      all[i].compute(16);
    }
    return true;
  });
  return CUBLAS_STATUS_SUCCESS;
}

}  // namespace
}  // namespace switchyard::simulator

using namespace switchyard::simulator;

cublasStatus_t cublasCreate(cublasHandle_t* handle) {
  *handle = new cublasContext;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasDestroy(cublasHandle_t handle) {
  delete handle;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t streamId) {
  // Streams that share a handle share its workspace, and then results need not repeat.
  require(handle->stream == nullptr, "a cuBLAS handle serves one stream");
  handle->stream = streamId;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetMathMode(cublasHandle_t /*handle*/, cublasMath_t mode) {
  require((mode & CUBLAS_TF32_TENSOR_OP_MATH) == 0, "float32 factors are not rounded");
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasGetVersion(cublasHandle_t /*handle*/, int* version) {
  *version = CUBLAS_VERSION;
  return CUBLAS_STATUS_SUCCESS;
}

const char* cublasGetStatusString(cublasStatus_t /*status*/) { return "a simulated fault"; }

cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t transa,
                            cublasOperation_t transb, int m, int n, int k, const void* alpha,
                            const void* A, cudaDataType Atype, int lda, const void* B,
                            cudaDataType Btype, int ldb, const void* beta, void* C,
                            cudaDataType Ctype, int ldc, cublasComputeType_t computeType,
                            cublasGemmAlgo_t /*algo*/) {
  require(computeType == CUBLAS_COMPUTE_32F, "sums are float32");
  const Problem problem{m,
                        n,
                        k,
                        scalar(alpha),
                        scalar(beta),
                        {A, Atype, lda, transa},
                        {B, Btype, ldb, transb},
                        {C, Ctype, ldc}};
  log(handle, problem);
  enqueue(handle->stream, [problem] {
    problem.compute(1);
    return true;
  });
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasGemmBatchedEx(cublasHandle_t handle, cublasOperation_t transa,
                                   cublasOperation_t transb, int m, int n, int k, const void* alpha,
                                   const void* const Aarray[], cudaDataType Atype, int lda,
                                   const void* const Barray[], cudaDataType Btype, int ldb,
                                   const void* beta, void* const Carray[], cudaDataType Ctype,
                                   int ldc, int batchCount, cublasComputeType_t computeType,
                                   cublasGemmAlgo_t /*algo*/) {
  const Problem each{m,
                     n,
                     k,
                     scalar(alpha),
                     scalar(beta),
                     {nullptr, Atype, lda, transa},
                     {nullptr, Btype, ldb, transb},
                     {nullptr, Ctype, ldc}};
  return enqueue_list(handle, std::vector(batchCount, each), Aarray, Barray, Carray, computeType);
}

cublasStatus_t cublasGemmGroupedBatchedEx(
    cublasHandle_t handle, const cublasOperation_t transa_array[],
    const cublasOperation_t transb_array[], const int m_array[], const int n_array[],
    const int k_array[], const void* alpha_array, const void* const Aarray[], cudaDataType_t Atype,
    const int lda_array[], const void* const Barray[], cudaDataType_t Btype, const int ldb_array[],
    const void* beta_array, void* const Carray[], cudaDataType_t Ctype, const int ldc_array[],
    int group_count, const int ep_size[], cublasComputeType_t computeType) {
  require(Ctype == Atype, "a grouped call has one type");
  std::vector<Problem> all;
  for (int g = 0; g < group_count; ++g) {
    all.insert(all.end(), ep_size[g],
               {m_array[g],
                n_array[g],
                k_array[g],
                scalar(alpha_array, g),
                scalar(beta_array, g),
                {nullptr, Atype, lda_array[g], transa_array[g]},
                {nullptr, Btype, ldb_array[g], transb_array[g]},
                {nullptr, Ctype, ldc_array[g]}});
  }
  return enqueue_list(handle, std::move(all), Aarray, Barray, Carray, computeType);
}
