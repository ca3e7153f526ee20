#pragma once

#include <array>

#include "kernels/cuda/stream.h"

namespace switchyard::kernels::cuda {

/// Queues on which independent work runs side by side, between two points of the main queue.
class SideStreams {
 public:
  /// As many as Transformer Engine's grouped GEMM has.
  static constexpr std::size_t kCount = 4;

  explicit SideStreams(const Call& /*on_its_gpu*/) {
    for (Side& side : sides_) side.stream = make_queue();
  }

  [[nodiscard]] cudaStream_t operator[](std::size_t i) const { return sides_[i].stream.get(); }

  /// What `enqueue` puts on the first `count` of them runs after all that the call has queued or
  /// staged so far, and before all that it queues later. So `enqueue` may stage nothing.
  template <class Enqueue>
  void fork_and_join(const Call& call, std::size_t count, const Enqueue& enqueue) const {
    const Span<const Side> used(sides_.data(), count);
    forked_.record(call.stream());
    for (const Side& side : used) forked_.hold_up(side.stream.get());
    enqueue();
    for (const Side& side : used) {
      side.done.record(side.stream.get());
      side.done.hold_up(call.stream());
    }
  }

 private:
  struct Side {
    Owned<cudaStream_t, cudaStreamDestroy> stream;
    mutable Event done{cudaEventDisableTiming};
  };

  mutable Event forked_{cudaEventDisableTiming};
  std::array<Side, kCount> sides_;
};

}  // namespace switchyard::kernels::cuda
