// cuBLAS stores column by column, so it sees each matrix transposed, and is asked for cᵀ = bᵀ·aᵀ.

#include "kernels/cuda/blas.h"

#include <algorithm>
#include <array>
#include <stdexcept>

#include "kernels/cuda/hopper_gemm.h"

namespace switchyard::kernels::cuda {
namespace {

constexpr float kZero = 0;

void check(cublasStatus_t status, const char* function) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  if (status == CUBLAS_STATUS_ALLOC_FAILED) cuda::check(cudaErrorMemoryAllocation, function);
  throw std::runtime_error(std::string(function) + " failed: " + cublasGetStatusString(status));
}

/// Our Hopper kernel needs three tensor maps from the host for each GEMM. So many GEMMs of one
/// size, as the heads of T5's attention are, go faster in one batched call of cuBLAS.
constexpr std::size_t kLongList = 256;

cudaDataType type_of(Dtype dtype) { return dtype == Dtype::fp32 ? CUDA_R_32F : CUDA_R_16BF; }
cublasOperation_t operation(bool transposed) { return transposed ? CUBLAS_OP_T : CUBLAS_OP_N; }

/// As cuBLAS names them: m, n, k, lda, ldb, ldc.
std::array<int, 6> sizes_of(const Gemm& p) {
  return {static_cast<int>(p.columns),  static_cast<int>(p.rows),     static_cast<int>(p.depth),
          static_cast<int>(p.b.stride), static_cast<int>(p.a.stride), static_cast<int>(p.c.stride)};
}

/// cuBLAS cannot see the addresses in a list, and takes them to be aligned. TMA needs the same.
bool can_be_listed(const GemmKind& kind, const Gemm& p) {
  const auto aligned = [](Operand operand, Dtype dtype) {
    return reinterpret_cast<std::uintptr_t>(operand.data) % 16 == 0 &&
           operand.stride * size_of(dtype) % 16 == 0;
  };
  return aligned(p.a, kind.factors) && aligned(p.b, kind.factors) && aligned(p.c, kind.result);
}

/// The GEMMs' addresses, in arrays on the GPU.
struct Addresses {
  void **b, **a, **c;
};

Addresses addresses_of(Call& call, Span<const Gemm> gemms) {
  const auto list = [&](Operand Gemm::* which) {
    std::vector<void*> all;
    for (const Gemm& p : gemms) all.push_back((p.*which).data);
    return call.stage<void*>(all);
  };
  return {list(&Gemm::b), list(&Gemm::a), list(&Gemm::c)};
}

void single(cublasHandle_t handle, const GemmKind& kind, const Gemm& p) {
  const auto [m, n, k, lda, ldb, ldc] = sizes_of(p);
  const cudaDataType type = type_of(kind.factors);
  check(cublasGemmEx(handle, operation(kind.b_is_transposed), operation(kind.a_is_transposed), m, n,
                     k, &kind.scale, p.b.data, type, lda, p.a.data, type, ldb, &kZero, p.c.data,
                     type_of(kind.result), ldc, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT),
        "cublasGemmEx");
}

/// GEMMs of the same sizes, for one call.
struct Batch {
  Span<const Gemm> alike;
  Addresses at = {};  ///< if there are several

  [[nodiscard]] std::int64_t work() const {
    return static_cast<std::int64_t>(alike.size()) * alike[0].rows * alike[0].columns *
           alike[0].depth;
  }
};

void batched(cublasHandle_t handle, const GemmKind& kind, const Batch& batch) {
  const auto& [alike, at] = batch;
  if (alike.size() == 1) return single(handle, kind, alike[0]);
  const auto [m, n, k, lda, ldb, ldc] = sizes_of(alike[0]);
  const cudaDataType type = type_of(kind.factors);
  check(cublasGemmBatchedEx(
            handle, operation(kind.b_is_transposed), operation(kind.a_is_transposed), m, n, k,
            &kind.scale, at.b, type, lda, at.a, type, ldb, &kZero, at.c, type_of(kind.result), ldc,
            static_cast<int>(alike.size()), CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT),
        "cublasGemmBatchedEx");
}

/// The groups lie one after another. Only the addresses are on the GPU.
void grouped(cublasHandle_t handle, Call& call, const GemmKind& kind,
             const std::vector<Span<const Gemm>>& groups) {
  std::array<std::vector<int>, 6> sizes;
  std::vector<int> members;
  for (const Span<const Gemm> group : groups) {
    for (std::size_t i = 0; i < sizes.size(); ++i) sizes[i].push_back(sizes_of(group[0])[i]);
    members.push_back(static_cast<int>(group.size()));
  }
  const auto& [m, n, k, lda, ldb, ldc] = sizes;
  const std::vector of_b(groups.size(), operation(kind.b_is_transposed));
  const std::vector of_a(groups.size(), operation(kind.a_is_transposed));
  const std::vector scales(groups.size(), kind.scale);
  const std::vector zeros(groups.size(), kZero);
  const cudaDataType type = type_of(kind.factors);
  const Addresses at =
      addresses_of(call, {groups.front().begin(),
                          static_cast<std::size_t>(groups.back().end() - groups.front().begin())});
  check(cublasGemmGroupedBatchedEx(
            handle, of_b.data(), of_a.data(), m.data(), n.data(), k.data(), scales.data(), at.b,
            type, lda.data(), at.a, type, ldb.data(), zeros.data(), at.c, type, ldc.data(),
            static_cast<int>(groups.size()), members.data(), CUBLAS_COMPUTE_32F),
        "cublasGemmGroupedBatchedEx");
}

Owned<cublasHandle_t, cublasDestroy> handle_on(cudaStream_t stream) {
  cublasHandle_t handle = nullptr;
  check(cublasCreate(&handle), "cublasCreate");
  Owned<cublasHandle_t, cublasDestroy> owned(handle);
  check(cublasSetStream(handle, stream), "cublasSetStream");
  // Otherwise the parts of a long sum may be added in bf16.
  check(cublasSetMathMode(handle, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION),
        "cublasSetMathMode");
  return owned;
}

}  // namespace

Blas::Blas(Stream& stream, bool is_hopper) : is_hopper_(is_hopper), sides_(Call(stream)) {
  const Call call(stream);
  handle_ = handle_on(call.stream());
  for (std::size_t i = 0; i < side_handles_.size(); ++i) side_handles_[i] = handle_on(sides_[i]);
}

std::string Blas::version() const {
  int number = 0;
  check(cublasGetVersion(handle_.get(), &number), "cublasGetVersion");
  return std::to_string(number / 10000) + '.' + std::to_string(number / 100 % 100) + '.' +
         std::to_string(number % 100);
}

void Blas::multiply(Call& call, const GemmKind& kind, std::vector<Gemm> gemms) const {
  const auto end = std::stable_partition(gemms.begin(), gemms.end(),
                                         [&](const Gemm& p) { return can_be_listed(kind, p); });
  const bool are_alike = std::all_of(
      gemms.begin(), end, [&](const Gemm& p) { return sizes_of(p) == sizes_of(gemms.front()); });
  if (is_hopper_ && kind.factors == Dtype::bf16 && gemms.size() > 1 && end == gemms.end() &&
      !(kind.a_is_transposed && kind.b_is_transposed) && !(are_alike && gemms.size() >= kLongList))
    return multiply_on_hopper(call, kind, gemms);

  const auto smaller = [](const Gemm& a, const Gemm& b) { return sizes_of(a) < sizes_of(b); };
  if (!are_alike) std::stable_sort(gemms.begin(), end, smaller);
  std::vector<Span<const Gemm>> groups;
  for (auto first = gemms.begin(); first != end;) {
    const auto next = std::upper_bound(first, end, *first, smaller);
    groups.emplace_back(&*first, static_cast<std::size_t>(next - first));
    first = next;
  }

  std::vector<Batch> batches;
  std::for_each(end, gemms.end(), [&](const Gemm& p) { batches.push_back({{&p, 1}}); });
  // A grouped call has no float32 result of bf16 factors, as weight gradients and attention's
  // scores are. Nor are they padded to one size, which would give each the largest one's work.
  if (groups.size() > 1 && kind.factors == kind.result) {
    grouped(handle_.get(), call, kind, groups);
  } else {
    for (const Span<const Gemm> group : groups)
      batches.push_back({group, group.size() > 1 ? addresses_of(call, group) : Addresses{}});
  }
  if (batches.empty()) return;
  if (batches.size() == 1) return batched(handle_.get(), kind, batches.front());

  // The longest go first, so that the streams end at about the same time.
  std::stable_sort(batches.begin(), batches.end(),
                   [](const Batch& a, const Batch& b) { return a.work() > b.work(); });
  const std::size_t streams = std::min(batches.size(), side_handles_.size());
  sides_.fork_and_join(call, streams, [&] {
    for (std::size_t i = 0; i < batches.size(); ++i)
      batched(side_handles_[i % streams].get(), kind, batches[i]);
  });
}

}  // namespace switchyard::kernels::cuda
