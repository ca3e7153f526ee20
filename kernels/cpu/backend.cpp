#include "kernels/cpu/backend.h"

#include <sys/mman.h>

#include <cstdlib>
#include <cstring>
#include <new>
#include <stdexcept>

#include "kernels/cpu/cpu.h"

namespace switchyard::kernels {
namespace cpu {

void load(const VectorCode& code, const std::byte* from, Dtype dtype, std::int64_t n, float* to) {
  if (dtype == Dtype::bf16) {
    code.widen(reinterpret_cast<const std::uint16_t*>(from), n, to);
  } else if (n > 0) {
    std::memcpy(to, from, n * sizeof(float));
  }
}

void store(const VectorCode& code, const float* from, std::int64_t n, std::byte* to, Dtype dtype) {
  if (dtype == Dtype::bf16) {
    code.narrow(from, n, reinterpret_cast<std::uint16_t*>(to));
  } else if (n > 0 && from != floats(to)) {
    std::memcpy(to, from, n * sizeof(float));
  }
}

CpuBackend::CpuBackend(Threads threads, const VectorCode& code, const NativeCode* native)
    : threads_(threads), code_(code), native_(native) {}

std::int64_t CpuBackend::working_set() const { return std::int64_t{threads_.count()} << 21; }

bool CpuBackend::outgrow_cache(Matrix a, Matrix b) const {
  return a.rows * (a.row_bytes() + b.row_bytes()) > 2 * working_set();
}

std::byte* CpuBackend::allocate(std::int64_t bytes) {
  constexpr std::int64_t kHugePage = 2 << 20;
  const std::int64_t alignment = bytes >= 2 * kHugePage ? kHugePage : 64;
  const std::int64_t rounded = (bytes / alignment + 1) * alignment;
  void* memory = std::aligned_alloc(alignment, rounded);
  if (memory == nullptr) throw std::bad_alloc();
#ifdef MADV_HUGEPAGE
  // Weights are streamed once a step: small pages would cost a TLB miss every 16 panel rows.
  if (alignment == kHugePage) madvise(memory, rounded, MADV_HUGEPAGE);
#endif
  return static_cast<std::byte*>(memory);
}

void CpuBackend::release(std::byte* memory) noexcept { std::free(memory); }

void CpuBackend::upload(const float* from, Matrix to) {
  store(code_, from, to.rows * to.columns, to.data, to.dtype);
}

void CpuBackend::download(Matrix from, float* to) {
  load(code_, from.data, from.dtype, from.rows * from.columns, to);
}

}  // namespace cpu

std::vector<std::string> cpu_instruction_sets() {
  std::vector<std::string> names;
  for (const auto* code : cpu::supported_vector_code()) names.emplace_back(code->name);
  return names;
}

std::vector<std::string> native_instruction_sets() {
  std::vector<std::string> names;
  for (const auto* native : cpu::supported_native_code()) names.emplace_back(native->name);
  return names;
}

std::unique_ptr<Backend> make_cpu_backend(Threads threads, const std::string& instruction_set) {
  for (const auto* code : cpu::supported_vector_code()) {
    if (instruction_set.empty() || instruction_set == code->name) {
      return std::make_unique<cpu::CpuBackend>(threads, *code);
    }
  }
  for (const auto* native : cpu::supported_native_code()) {
    if (instruction_set == native->name)
      return std::make_unique<cpu::CpuBackend>(threads, *cpu::supported_vector_code().front(),
                                               native);
  }
  throw std::invalid_argument("this processor does not run " + instruction_set);
}

}  // namespace switchyard::kernels
