#include "kernels/cuda/backend.h"

#include <nvtx3/nvToolsExt.h>

#include <algorithm>

#include "kernels/cuda/sizes.h"

namespace switchyard::kernels::cuda {
namespace {

/// Calls visit(first, part) for parts of a matrix that are small enough to stage, each as one row.
template <class Visit>
void for_each_part(Matrix m, const Visit& visit) {
  constexpr std::int64_t kElements = 2 << 20;
  for (std::int64_t first = 0; first < m.rows * m.columns; first += kElements) {
    visit(first, Matrix{m.data + first * size_of(m.dtype), 1,
                        std::min(kElements, m.rows * m.columns - first), m.dtype});
  }
}

Matrix one_row(float* values, std::int64_t size) {
  return {reinterpret_cast<std::byte*>(values), 1, size, Dtype::fp32};
}

}  // namespace

CudaBackend::CudaBackend(int device, const cudaDeviceProp& properties, Timeout timeout)
    : stream_(device, std::move(timeout)),
      architecture_("sm_" + std::to_string(10 * properties.major + properties.minor)),
      // Each batch of results costs the host a wait, so they are large: 200 MB on an H100.
      working_set_(std::min(std::int64_t{4} * properties.l2CacheSize, kLargestWorkingSet)) {}

// A GPU with a small cache has little memory too, and slower tensor cores.
std::int64_t CudaBackend::least_depth() const {
  return std::min(working_set_ >> 16, kLargestLeastDepth);
}

std::string CudaBackend::libraries() const {
  int runtime = 0;
  check(cudaRuntimeGetVersion(&runtime), "asking its version");
  return "CUDA " + std::to_string(runtime / 1000) + '.' + std::to_string(runtime / 10 % 100) +
         ", cuBLAS " + blas_.version();
}

std::byte* CudaBackend::allocate(std::int64_t bytes) {
  const Call call(stream_);
  void* memory = nullptr;
  check(cudaMalloc(&memory, std::max<std::int64_t>(bytes, 1)), "allocating");
  return static_cast<std::byte*>(memory);
}

void CudaBackend::release(std::byte* memory) noexcept {
  try {
    const Call call(stream_);
    call.wait_for_all();
    check(cudaFree(memory), "freeing memory");
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
    // A failed kernel fails every later call too, so the next that may throw reports it.
  }
}

void CudaBackend::upload(const float* from, Matrix to) {
  for_each_part(to, [&](std::int64_t first, Matrix part) {
    Call call(stream_);
    float* const staged = call.stage<float>({from + first, static_cast<std::size_t>(part.columns)});
    convert(call, one_row(staged, part.columns), part);
  });
}

void CudaBackend::download(Matrix from, float* to) {
  for_each_part(from, [&](std::int64_t first, Matrix part) {
    Call call(stream_);
    float* const result = call.result<float>({to + first, static_cast<std::size_t>(part.columns)});
    convert(call, part, one_row(result, part.columns));
    call.fetch();
  });
}

void CudaBackend::clear(Matrix out) {
  const Call call(stream_);
  if (const std::int64_t bytes = out.rows * out.row_bytes(); bytes > 0)
    check(cudaMemsetAsync(out.data, 0, bytes, call.stream()), "clearing memory");
}

void CudaBackend::copy(Matrix from, Matrix out) {
  const Call call(stream_);
  if (const std::int64_t bytes = out.rows * out.row_bytes(); bytes > 0) {
    check(cudaMemcpyAsync(out.data, from.data, bytes, cudaMemcpyDeviceToDevice, call.stream()),
          "copying");
  }
}

Matrix CudaBackend::as_factor(Dtype dtype, Matrix rows, Tensor& spare) {
  if (rows.dtype == dtype) return rows;
  const Call call(stream_);
  convert(call, rows, spare.shape(rows.rows, rows.columns, dtype));
  return spare.view();
}

void CudaBackend::finish() { Call(stream_).finish(); }

void CudaBackend::mark(std::size_t slot, const char* next) {
  const Call call(stream_);
  marks_.resize(std::max(marks_.size(), slot + 1));
  marks_[slot].record(call.stream());
  if (std::exchange(in_range_, next != nullptr)) nvtxRangePop();
  if (in_range_) nvtxRangePushA(next);
}

Instant CudaBackend::reached(std::size_t slot) { return Call(stream_).instant_of(marks_.at(slot)); }

}  // namespace switchyard::kernels::cuda
