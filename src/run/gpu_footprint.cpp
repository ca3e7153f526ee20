#include "run/gpu_footprint.h"

#include <algorithm>
#include <cmath>

#include "kernels/cuda/sizes.h"
#include "layer/chunks.h"

namespace switchyard {
namespace {

constexpr double kGpuMebibyte = 1 << 20;

/// One communicator's buffers, from the source of NCCL 2.28. The machine is taken to have nodes of
/// 8 GPUs on NVSwitch. PCIe has fewer channels, and a larger NVLink domain has more peers.
double nccl_buffer_bytes(std::int32_t ranks) {
  if (ranks == 1) return 0;
  constexpr std::int32_t kNode = 8;
  // A channel to a peer on the node (transport/p2p.cc): 2 MiB to send, and to receive the three
  // protocols' buffers of 0.5, 4.7 and 4 MiB (init.cc), rounded up to 10.
  constexpr double kConnection = 12 * kGpuMebibyte;
  constexpr double kChannels = 32;
  // Each peer gets as many channels as the worst path has, rounded up to a power of two
  // (graph/paths.cc): all of them over NVSwitch, and 2 once a network is involved.
  const double peers =
      (std::min(ranks, kNode) - 1) * (ranks <= kNode ? kChannels : 2) * kConnection;
  // Peers on other nodes share, each way, 16 chunks of 128 KiB a channel (transport/net.cc).
  const double network = ranks <= kNode ? 0 : 2 * kChannels * 16 * kGpuMebibyte / 8;
  return peers + network;
}

}  // namespace

double tensor_slack() { return 1 + 1.0 / kernels::Tensor::kSlackDivisor; }

double gpu_chunk_rows(std::int32_t tokens_per_device, double rows, std::int64_t width) {
  const TokenLeaves leaves(tokens_per_device);
  const std::int64_t count = Chunks::leaves_a_chunk(
      leaves, width, kernels::cuda::kLargestWorkingSet, kernels::cuda::kLargestLeastDepth);
  return std::min(rows, static_cast<double>(count * leaves.longest()));
}

void GpuScratch::add_router(const LayerSpec& spec, double rows) {
  const double chunk = gpu_chunk_rows(spec.tokens, rows, spec.shape.router_outputs());
  if (spec.dtype == kernels::Dtype::bf16 &&
      kernels::cuda::splits_weights(spec.shape.d_model, spec.shape.router_outputs())) {
    // The bf16 terms of the weights or of the logits' gradient, and their float32 products.
    const auto terms = static_cast<double>(kernels::cuda::kBf16Terms * spec.shape.router_outputs());
    const double longer = std::max<double>(chunk, spec.shape.d_model);
    first_ = std::max(first_, 2 * terms * (spec.backward ? longer : spec.shape.d_model));
    second_ = std::max(second_, 4 * terms * (spec.backward ? longer : chunk));
    return;
  }
  // A float32 router reads a widened copy of bf16 tokens, and their gradient is rounded afterwards.
  const double widened = spec.dtype == kernels::Dtype::bf16 ? 4 * chunk * spec.shape.d_model : 0;
  first_ = std::max(first_, widened);
  second_ =
      std::max({second_, 4 * chunk * spec.shape.router_outputs(), spec.backward ? widened : 0});
}

void GpuScratch::add_sorts(double choices) {
  first_ = std::max(first_, 16 * choices);
  second_ = std::max(second_, 8 * choices);
}

void GpuScratch::add_model(const ModelSpec& spec, double rows) {
  add_router(spec.layer, rows);
  const bool backward = spec.layer.backward;
  const auto element = static_cast<double>(size_of(spec.layer.dtype));
  const double length = spec.sequence_length;
  // Float32 scores and their gradients, and a bf16 copy.
  const double pair = (backward ? 8 : 4) + (spec.layer.dtype == kernels::Dtype::bf16 ? 2 : 0);
  const double row_of_pairs =
      pair * static_cast<double>(kernels::round_up(spec.sequence_length, 8));
  const double most = std::max<double>(kernels::cuda::kLargestWorkingSet, length * row_of_pairs);
  for (const Block& block : spec.architecture.blocks) {
    for (const AttentionShape& shape : block.attention) {
      const bool fused =
          spec.layer.dtype == kernels::Dtype::bf16 &&
          kernels::cuda::fuses_heads(shape.head_width) &&
          (shape.positions == PositionEncoding::rope || shape.positions == PositionEncoding::none);
      // Fused, the backward pass keeps two numbers for each query.
      scores_ = std::max(scores_, fused ? (backward ? 8 * rows * shape.heads : 0)
                                        : std::min(most, rows * shape.heads * row_of_pairs));
      if (shape.positions != PositionEncoding::rope) continue;
      const double head = (backward ? 2 : 1) * element * rows * shape.head_width;
      first_ = std::max(first_, head * shape.heads);
      second_ = std::max(second_, 2 * head * (backward ? shape.heads : shape.kv_heads));
    }
  }
}

double gpu_buffer_bytes(std::int32_t ep_ranks, std::int32_t ranks, bool backward) {
  constexpr double kStaging = 64 * kGpuMebibyte;
  // An allowance, not a measurement: kernels, communicators' own state, and partly filled pages.
  constexpr double kUnseen = 256 * kGpuMebibyte;
  // An all-reduce connects each of 32 channels to the next rank of its ring, and to up to three
  // neighbours in its tree.
  const auto all_reduce = [&](std::int32_t members) {
    return backward && members > 1 ? std::min(members, 4) * 32 * 12 * kGpuMebibyte : 0;
  };
  return kStaging + kUnseen + nccl_buffer_bytes(ep_ranks) + all_reduce(ranks) +
         (ep_ranks > 1 ? all_reduce(ranks / ep_ranks) : 0);
}

double gpu_page_waste(double bytes) {
  constexpr double kPage = 2 * kGpuMebibyte;  // small allocations share one
  return bytes <= kPage / 2 ? 0 : std::ceil(bytes / kPage) * kPage - bytes;
}

}  // namespace switchyard
