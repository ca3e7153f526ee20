#pragma once

// All that the program sees of the module that links CUDA, cuBLAS and NCCL.

#include <array>
#include <span>
#include <string>

#include "comm/transfer.h"
#include "kernels/backend.h"
#include "kernels/cuda/timeout.h"

namespace switchyard {

struct GpuFacts {
  std::string name;       ///< "NVIDIA H100 80GB HBM3"
  std::string libraries;  ///< with their versions
  std::array<char, 16> uuid{};
  double free_memory = 0;  ///< bytes, before any tensor
};

/// One GPU. It throws `std::runtime_error`.
class Gpu {
 public:
  Gpu() = default;
  Gpu(const Gpu&) = delete;
  Gpu& operator=(const Gpu&) = delete;
  virtual ~Gpu() = default;

  [[nodiscard]] virtual const GpuFacts& facts() const = 0;
  [[nodiscard]] virtual kernels::Backend& backend() = 0;

  // As in comm/nccl.h. `join` comes once, before any exchange.
  [[nodiscard]] virtual NcclId make_nccl_id() = 0;
  virtual void join(const NcclId& nccl_id, RankId rank, std::int32_t ranks) = 0;
  virtual void exchange(std::span<const Transfer> sends, std::span<const Transfer> receives,
                        std::int64_t row_bytes) = 0;
};

/// Of the n GPUs that this process sees, number `local_rank` mod n. The caller owns it.
extern "C" [[gnu::visibility("default")]] Gpu* switchyard_open_gpu(
    int local_rank, const kernels::cuda::Timeout& timeout);

}  // namespace switchyard
