#pragma once

// A job's blocks, as the devices of its stages share them.

#include <vector>

#include "simulator/job_spec.h"

namespace switchyard {

/// A device's share of a block, or of the output projection with its loss.
struct BlockShard {
  Block block;            ///< with a device's heads and widths
  double vocabulary = 0;  ///< above 0, this is the output projection, and `block` is empty
  bool predicts = false;  ///< a block of multi-token prediction, which first joins two states
  Recompute recompute = {};
  double tokens = 0;      ///< of a micro-batch, in its GEMMs
  double own_tokens = 0;  ///< in its norms and its router, under sequence parallelism
  double dense_weights = 0;
  double expert_weights = 0;  ///< of one routed expert
};

struct JobBlock {
  std::int32_t shard = 0;       ///< among `JobBlocks::shards`
  std::int32_t moe_layer = -1;  ///< whose routing it has
  std::int32_t number = 0;      ///< of its random delays: the MoE layers first, then the rest
};

struct JobBlocks {
  explicit JobBlocks(const JobSpec& job);

  std::vector<BlockShard> shards;  ///< each once, however many blocks are like it
  std::vector<JobBlock> all;
  std::vector<std::int32_t> firsts;  ///< of each chunk in `all`, and then their end
  std::int32_t moe_layers = 0;
  /// By chunk, a device's weights that are in no block, such as the embedding.
  std::vector<double> loose_weights;

  [[nodiscard]] std::span<const JobBlock> of(std::int32_t chunk) const {
    return std::span(all).subspan(firsts[chunk], firsts[chunk + 1] - firsts[chunk]);
  }
};

/// How many of the model's blocks each chunk has. Where they do not divide evenly, the stages that
/// have the most arithmetic get fewer.
[[nodiscard]] std::vector<std::int64_t> split_blocks(const JobSpec& job);

/// The forward arithmetic of a model for one token, as Megatron counts it for MFU: GEMMs, and
/// attention's scores and values under the causal mask. It has `choices` routed experts a layer.
[[nodiscard]] double flops_a_token(const JobSpec& job, double choices);

}  // namespace switchyard
