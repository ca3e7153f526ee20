#pragma once

#include <span>
#include <string>

#include "comm/transfer.h"
#include "kernels/cuda/stream.h"

struct ncclComm;

namespace switchyard {

/// Messages between GPUs, in order with the kernels of a stream. No call blocks inside NCCL, so
/// each can time out; after that, or after an error, the stream's `Timeout` gives up.
class Nccl {
 public:
  [[nodiscard]] static std::string version();
  [[nodiscard]] static NcclId make_nccl_id();

  /// Collective, as is the destructor. All ranks pass one rank's NCCL id.
  Nccl(kernels::cuda::Stream& stream, const NcclId& nccl_id, RankId rank, std::int32_t ranks);
  Nccl(const Nccl&) = delete;
  Nccl& operator=(const Nccl&) = delete;
  ~Nccl();

  /// Returns once all has been sent and has arrived. A peer may be this rank.
  void exchange(std::span<const Transfer> sends, std::span<const Transfer> receives,
                std::int64_t row_bytes);

 private:
  kernels::cuda::Stream& stream_;
  ncclComm* comm_ = nullptr;
};

}  // namespace switchyard
