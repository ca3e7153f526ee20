#include "simulator/blocks.h"

#include <algorithm>
#include <map>
#include <utility>

#include "architecture/counts.h"
#include "core/blocks.h"

namespace switchyard {
namespace {

std::int32_t part_of(std::int32_t size, std::int32_t parts) {
  return static_cast<std::int32_t>(divide_up(size, parts));
}

/// A layer with one expert, on every device, needs no router and no exchange.
bool is_dense(const JobSpec& job, const FeedForwardShape& shape) {
  return !shape.is_moe() || (shape.experts == 1 && shape.shared_experts == 0 && shape.latent == 0 &&
                             job.cost.ep_size == 1);
}

Block shard_of(const JobSpec& job, Block block) {
  const std::int32_t tensor = job.layout.tensor;
  for (AttentionShape& shape : block.attention) {
    const double all = std::exchange(shape.kv_heads, part_of(shape.kv_heads, tensor));
    shape.heads = part_of(shape.heads, tensor);
    if (!shape.stated) continue;
    shape.stated->cached *= shape.kv_heads / all;
    shape.stated->width /= tensor;
    shape.stated->weights /= tensor;
  }
  FeedForwardShape& shape = block.feed_forward;
  if (is_dense(job, shape)) shape.experts = 0;
  shape.shared_d_ff = part_of(shape.shared_d_ff > 0 ? shape.shared_d_ff : shape.d_ff, tensor);
  shape.d_ff = part_of(shape.d_ff, shape.is_moe() ? job.layout.expert_tensor : tensor);
  return block;
}

/// Tells apart the blocks of one model.
std::vector<double> signature_of(const BlockShard& shard) {
  const FeedForwardShape& layer = shard.block.feed_forward;
  std::vector<double> numbers = {shard.tokens,           shard.vocabulary,
                                 double(shard.predicts), double(shard.recompute.full),
                                 double(layer.d_ff),     double(layer.experts)};
  for (const AttentionShape& shape : shard.block.attention) {
    numbers.insert(numbers.end(), {double(shape.cross), double(shape.causal), double(shape.window),
                                   double(shape.index_width), shape.width(), shape.gemm_weights()});
  }
  return numbers;
}

double block_flops(const JobSpec& job, const Block& block, double choices) {
  const bool decodes = job.workload == Workload::decode;
  const double own = block.side == Side::decoder ? job.cost.decoder_length : 1;
  double flops = 0;
  for (const AttentionShape& shape : block.attention) {
    const double keys =
        decodes ? job.decoding.context_length : job.sequence_length * (shape.cross ? 1 : own);
    const double read = shape.window > 0 ? std::min<double>(keys, shape.window) : keys;
    const double mean = shape.causal && !decodes ? read - read * read / keys / 2 : read;
    flops += 2 * shape.gemm_weights() + 4 * mean * shape.width();
  }
  const FeedForwardShape& layer = block.feed_forward;
  flops += 2 * (layer.is_moe() ? choices * layer.network_weights() + layer.shared_weights()
                               : layer.network_weights());
  return own * flops;
}

/// The output projection, and in training any multi-token prediction.
double output_flops(const JobSpec& job, double choices) {
  const double d = job.model.d_model;
  const double head = 2 * d * job.model.vocabulary * job.cost.decoder_length;
  // Prefill needs the logits of a sequence's last token alone.
  if (job.workload == Workload::prefill) return head / job.sequence_length;
  return head +
         job.mtp_layers * (head + 4 * d * d + block_flops(job, job.model.blocks.back(), choices));
}

}  // namespace

double flops_a_token(const JobSpec& job, double choices) {
  double flops = output_flops(job, choices);
  for (const Block& block : job.model.blocks) flops += block_flops(job, block, choices);
  return flops;
}

std::vector<std::int64_t> split_blocks(const JobSpec& job) {
  const JobLayout& layout = job.layout;
  if (!layout.chunk_blocks.empty()) return layout.chunk_blocks;
  const std::int32_t chunks = layout.chunks();
  const std::int32_t depth = job.model.depth();
  std::vector<std::int64_t> sizes(chunks, divide_up(depth, chunks));
  const double output = output_flops(job, job.cost.even_choices());
  // In units of a mean block. The embedding counts for little, but breaks ties.
  std::vector<double> extra(chunks);
  extra.front() += 0.01;
  extra.back() +=
      std::max(0.02, output * depth / (flops_a_token(job, job.cost.even_choices()) - output));
  std::vector<double> stages(layout.pipeline_stages);
  for (std::int32_t c = 0; c < chunks; ++c) stages[c % layout.pipeline_stages] += extra[c];
  for (std::int64_t spare = sizes[0] * chunks - depth; spare > 0; --spare) {
    const auto weight = [&](std::int32_t c) {
      return std::tuple(sizes[c] > 0, stages[c % layout.pipeline_stages], extra[c], c);
    };
    std::int32_t heaviest = 0;
    for (std::int32_t c = 1; c < chunks; ++c) {
      if (weight(c) > weight(heaviest)) heaviest = c;
    }
    --sizes[heaviest];
    --extra[heaviest];
    --stages[heaviest % layout.pipeline_stages];
  }
  return sizes;
}

JobBlocks::JobBlocks(const JobSpec& job)
    : moe_layers(job.model.moe_layers()), loose_weights(job.layout.chunks()) {
  const JobLayout& layout = job.layout;
  const double d = job.model.d_model;
  std::map<std::vector<double>, std::int32_t> known;
  std::int32_t moe_layer = 0;
  std::int32_t other = moe_layers;
  double tokens = job.tokens;
  const auto add = [&](BlockShard shard, std::int32_t routed_as, std::int32_t number) {
    shard.tokens =
        tokens / layout.context * (shard.block.side == Side::decoder ? job.cost.decoder_length : 1);
    shard.own_tokens = shard.tokens / layout.tensor;
    if (shard.vocabulary == 0) {
      const ParameterCount count = count_parameters(shard.block);
      shard.dense_weights = count.replicated() + (shard.predicts ? 2 * d * d / layout.tensor : 0);
      shard.expert_weights = count.one_expert;
    }
    const auto [entry, fresh] = known.try_emplace(signature_of(shard), shards.size());
    all.push_back({entry->second, shard.block.feed_forward.is_moe() ? routed_as : -1, number});
    if (fresh) shards.push_back(std::move(shard));
  };

  const ParameterCount whole = count_parameters(job.model);
  double loose = whole.total();
  auto block = job.model.blocks.begin();
  for (const std::int64_t size : split_blocks(job)) {
    firsts.push_back(static_cast<std::int32_t>(all.size()));
    for (std::int64_t i = 0; i < size; ++i, ++block) {
      BlockShard shard{.block = shard_of(job, *block), .recompute = layout.recompute};
      if (layout.recompute_blocks > 0 && i >= layout.recompute_blocks) shard.recompute.full = false;
      const std::int32_t number = block->feed_forward.is_moe() ? moe_layer++ : other++;
      Block counted = *block;
      counted.feed_forward.experts = shard.block.feed_forward.experts;
      loose -= count_parameters(counted).total();
      add(std::move(shard), number, number);
    }
  }
  const BlockShard output{.block = {Side::decoder, {}, {job.model.d_model}},
                          .vocabulary = 1.0 * job.model.vocabulary / layout.tensor};
  const std::int32_t further =
      job.workload == Workload::decode ? job.decoding.draft_tokens : job.mtp_layers;
  for (std::int32_t i = 0; i <= further; ++i) {
    if (i > 0) {
      // A draft is one token of each sequence.
      tokens = job.tokens / (job.decoding.draft_tokens + 1);
      add({shard_of(job, job.model.blocks.back()), 0, true, layout.recompute}, moe_layers - 1,
          other++);
    }
    if (output.vocabulary > 0) add(output, -1, other++);
  }
  firsts.push_back(static_cast<std::int32_t>(all.size()));

  // A tied table is on the first stage and on the last.
  const double table = d * job.model.vocabulary;
  const bool untied = !job.model.tied_embeddings;
  loose_weights.front() += (loose - (untied ? table : 0)) / layout.tensor;
  if (untied || layout.pipeline_stages > 1) loose_weights.back() += table / layout.tensor;
}

}  // namespace switchyard
