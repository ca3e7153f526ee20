#include "simulator/memory.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "core/functions.h"

namespace switchyard {
namespace {

/// The bytes that a micro-batch's forward pass through a block leaves for its backward pass.
struct Kept {
  double fixed = 0;
  double a_row = 0;  ///< for each routed token that the device is sent

  [[nodiscard]] double with(double rows) const { return fixed + a_row * rows; }
};

Kept kept_by(const JobSpec& job, const BlockShard& shard, const Recompute& again) {
  const FeedForwardShape& layer = shard.block.feed_forward;
  const double element = job.cost.activation_bytes();
  // A quantised GEMM keeps its input as it has cast it.
  const double input = is_quantised(job.cost.precision) ? 1 : element;
  const double state = shard.own_tokens * layer.d_model;
  if (shard.vocabulary > 0) {
    const double sequences = job.tokens / job.sequence_length;
    return {4 * shard.vocabulary * (job.workload == Workload::prefill ? sequences : shard.tokens)};
  }
  if (again.full) return {state * element};

  const double norm = state * (element + (again.has(Module::layernorm) ? 0 : input));
  Kept kept{norm};
  for (const AttentionShape& shape : shard.block.attention) {
    const double keys = shape.cross ? job.tokens / job.layout.context : shard.tokens;
    const double latents =
        shape.query_rank + shape.kv_rank + (shape.is_latent() ? shape.rope_width : 0);
    const double queries = shape.stated ? shape.width() : 1.0 * shape.heads * shape.head_width;
    kept.fixed += norm + element * (shard.own_tokens * latents +
                                    shard.tokens * (2 * shape.width() - queries));
    if (!shape.is_latent() || !again.has(Module::mla_up_proj))
      kept.fixed += element * (shard.tokens * queries + keys * shape.key_value_width());
  }
  const double before_activation = (layer.matrices() - 1) * element;
  if (!layer.is_moe()) {
    if (!again.has(Module::mlp))
      kept.fixed += shard.tokens * layer.d_ff * (before_activation + input);
    return kept;
  }
  if (again.has(Module::moe)) return kept;
  if (!again.has(Module::shared_experts)) {
    kept.fixed +=
        shard.tokens * (layer.shared_width() * (before_activation + input) + layer.latent * input);
  }
  kept.a_row = layer.routed_width() * input +
               layer.d_ff * (before_activation + (again.has(Module::moe_act) ? 0 : input));
  return kept;
}

/// Of one sequence in a block, on one device.
double cache_bytes(const JobSpec& job, const BlockShard& shard) {
  const double length =
      job.workload == Workload::decode ? job.decoding.context_length : job.sequence_length;
  double elements = 0;
  for (const AttentionShape& shape : shard.block.attention) {
    // Sparse attention reads few keys, but any of them.
    const bool forgets = shape.window > 0 && shape.index_width == 0;
    elements += (forgets ? std::min<double>(length, shape.window) : length) * shape.cached_width();
  }
  return elements * weight_bytes(job.decoding.cache_precision) / job.layout.context;
}

/// The chance that a normal variable is so many deviations above its mean, to 1e-5 (Abramowitz and
/// Stegun, 26.2.16). Unlike erfc, it is bitwise identical everywhere.
double normal_tail(double deviations) {
  const double z = std::min(std::abs(deviations), 30.0);
  const double t = 1 / (1 + 0.33267 * z);
  const double tail =
      0.3989423 * exponential(-z * z / 2) * t * (0.4361836 + t * (-0.1201676 + t * 0.9372980));
  return deviations < 0 ? 1 - tail : tail;
}

double even_rows(const JobSpec& job) { return 1.0 * job.cost.tokens * job.cost.even_choices(); }

/// Walks through a stage's turns, to where it holds the most bytes under even routing.
std::vector<InFlight> peak_in_flight(const JobSpec& job, const JobBlocks& blocks, Pipeline pipeline,
                                     std::int32_t stage) {
  const std::vector<std::int32_t> chunks = pipeline.chunks_on(stage);
  if (pipeline.schedule == PipelineSchedule::gpipe)
    return std::vector(chunks.size(), InFlight{pipeline.micro_batches});
  // By chunk, of one micro-batch.
  std::vector<double> kept(chunks.size()), whole(chunks.size());
  for (std::size_t c = 0; c < chunks.size(); ++c) {
    for (const JobBlock& block : blocks.of(chunks[c])) {
      const BlockShard& shard = blocks.shards[block.shard];
      kept[c] += kept_by(job, shard, shard.recompute).with(even_rows(job));
      whole[c] += kept_by(job, shard, {}).with(even_rows(job));
    }
  }
  // A step of a few rounds has the same peak as a longer one.
  pipeline.micro_batches = std::min(pipeline.micro_batches, 4 * pipeline.stages);
  std::vector<InFlight> live(chunks.size()), peak = live;
  double held = 0, most = -1;
  const auto count = [&](const Task& task) {
    const std::size_t c = std::ranges::lower_bound(chunks, task.chunk) - chunks.begin();
    const int waiting = task.kind == PassKind::forward   ? 1
                        : task.kind == PassKind::weights ? 0
                                                         : -1;
    const int put_off = task.kind == PassKind::inputs ? 1 : task.kind == PassKind::weights ? -1 : 0;
    live[c].waiting += waiting;
    live[c].put_off += put_off;
    held += waiting * kept[c] + put_off * whole[c];
    if (held > most) most = held, peak = live;
  };
  for (const Turn& turn : pipeline.turns_of(stage)) {
    // Of a pair, one frees a block as the other fills one. DualPipe's authors count both whole.
    const bool both = pipeline.schedule == PipelineSchedule::dualpipe;
    if (turn.second && !both) count(*turn.second);
    count(turn.first);
    if (turn.second && both) count(*turn.second);
  }
  return peak;
}

}  // namespace

double state_bytes(const JobLayout& layout, Precision precision) {
  return (precision == Precision::fp32 ? 0 : 4) +  // master weights
         (layout.optimizer == Optimizer::adam ? 8 : 0);
}

MemoryModel::MemoryModel(const JobSpec& job, const JobBlocks& blocks, const Pipeline& pipeline,
                         double device_memory)
    : job_(job), blocks_(blocks), pipeline_(pipeline), device_memory_(device_memory) {
  if (serves(job.workload)) return;
  // Without a workload, even a run that only goes forward says what training would need.
  pipeline_.backward = true;
  for (std::int32_t stage = 0; stage < pipeline.stages; ++stage)
    in_flight_.push_back(peak_in_flight(job, blocks, pipeline_, stage));
}

std::vector<ChunkWeights> MemoryModel::weights(
    const std::function<double(std::int32_t)>& experts) const {
  std::vector<ChunkWeights> all;
  for (std::int32_t chunk = 0; chunk < pipeline_.chunks(); ++chunk) {
    const double loose = blocks_.loose_weights[chunk];
    ChunkWeights& own = all.emplace_back(loose, 0, 0);
    bool has_draft = false;
    for (const JobBlock& block : blocks_.of(chunk)) {
      const BlockShard& shard = blocks_.shards[block.shard];
      // One block drafts all of a sequence's tokens.
      if (shard.predicts && serves(job_.workload) && std::exchange(has_draft, true)) continue;
      const double routed =
          block.moe_layer < 0 ? 0 : experts(block.moe_layer) * shard.expert_weights;
      own.dense += shard.dense_weights;
      own.experts += routed;
      own.largest_block = std::max(own.largest_block, shard.dense_weights + routed);
    }
  }
  return all;
}

StageMemory MemoryModel::at_rest(std::int32_t stage, std::span<const ChunkWeights> weights) const {
  const JobLayout& layout = job_.layout;
  const DeviceMesh mesh = job_.mesh();
  double held = 0, sharded = 0, largest = 0, cache = 0, weight_bytes_held = 0;
  for (const std::int32_t chunk : pipeline_.chunks_on(stage)) {
    const ChunkWeights& own = weights[chunk];
    held += own.dense + own.experts;
    weight_bytes_held += own.dense * weight_bytes(job_.dense_precision()) +
                         own.experts * weight_bytes(job_.cost.precision);
    sharded += own.dense / shards_among(mesh.dense_copies(), layout).size +
               own.experts / shards_among(mesh.expert_copies(), layout).size;
    largest = std::max(largest, own.largest_block);
    bool has_draft = false;
    for (const JobBlock& block : blocks_.of(chunk)) {
      const BlockShard& shard = blocks_.shards[block.shard];
      if (!shard.predicts || !std::exchange(has_draft, true)) cache += cache_bytes(job_, shard);
    }
  }
  if (serves(job_.workload)) {
    const double each =
        job_.workload == Workload::decode ? job_.decoding.draft_tokens + 1.0 : job_.sequence_length;
    return {.weights = weight_bytes_held,
            .kv_cache = cache * pipeline_.micro_batches * job_.tokens / each};
  }
  // FSDP holds two whole blocks: the one that runs, and the next.
  const bool gathers = layout.zero_stage == ZeroStage::weights && sharded + 2 * largest < held;
  // DualPipe's two copies of a chunk divide its state.
  const bool dual =
      layout.schedule == PipelineSchedule::dualpipe && layout.zero_stage != ZeroStage::none;
  return {
      weight_bytes_held * (gathers ? (sharded + 2 * largest) / held : 1),
      (layout.zero_stage >= ZeroStage::gradients ? sharded : held) * job_.cost.activation_bytes(),
      sharded * state_bytes(layout, job_.cost.precision) / (dual ? 2 : 1)};
}

MemoryModel::Rows MemoryModel::activations(std::int32_t stage, const RowsOf& rows) const {
  const std::size_t devices = rows(0).mean.size();
  Rows sum{std::vector<double>(devices), std::vector<double>(devices)};
  const bool serving = serves(job_.workload);
  // What is not kept is still there while its block runs.
  std::vector<double> working(devices);
  const Rows* before = nullptr;
  std::size_t shift = 0;
  const std::vector<std::int32_t> chunks = pipeline_.chunks_on(stage);
  for (std::size_t c = 0; c < chunks.size(); ++c) {
    const InFlight live = serving ? InFlight() : in_flight_[stage][c];
    for (const JobBlock& block : blocks_.of(chunks[c])) {
      const BlockShard& shard = blocks_.shards[block.shard];
      const Kept all = kept_by(job_, shard, {});
      const Kept kept = serving ? Kept() : kept_by(job_, shard, shard.recompute);
      const Rows& own = rows(std::max(block.moe_layer, 0));
      // Layers that share a sample do not have their hot experts on the same device.
      if (block.moe_layer >= 0) shift = &own == std::exchange(before, &own) ? shift + 1 : 0;
      for (std::size_t d = 0; d < devices; ++d) {
        const std::size_t like = (d + shift) % devices;
        const double bytes = kept.with(own.mean[like]);
        const double whole = all.with(own.mean[like]);
        sum.mean[d] += live.waiting * bytes + live.put_off * whole;
        sum.variance[d] +=
            (live.waiting * kept.a_row * kept.a_row + live.put_off * all.a_row * all.a_row) *
            own.variance[like];
        working[d] = std::max(working[d], whole - bytes);
      }
    }
  }
  // A peak with passes put off follows one of them, whose blocks have all been counted whole.
  if (!serving && std::ranges::any_of(in_flight_[stage], &InFlight::put_off)) return sum;
  for (std::size_t d = 0; d < devices; ++d) sum.mean[d] += (job_.halves() ? 2 : 1) * working[d];
  return sum;
}

JobMemory MemoryModel::estimate(std::span<const ChunkWeights> weights, const RowsOf& rows) const {
  JobMemory out;
  out.largest_batch = std::numeric_limits<double>::infinity();
  const double whole = job_.layout.tensor * job_.layout.context * job_.layout.pipeline_stages;
  const double sequences =
      pipeline_.micro_batches * job_.tokens / (job_.decoding.draft_tokens + 1) / whole;
  double log_safe = 0;
  for (std::int32_t stage = 0; stage < pipeline_.stages; ++stage) {
    StageMemory& own = out.stages.emplace_back(at_rest(stage, weights));
    const double room = device_memory_ - own.total();
    const Rows found = activations(stage, rows);
    own.activations = std::ranges::max(found.mean);
    out.largest_batch = std::min(out.largest_batch, sequences * (device_memory_ - own.weights) /
                                                        (own.kv_cache + own.activations));
    // A step has a new peak for each set of micro-batches in flight, on each device.
    const double live =
        in_flight_.empty()
            ? 1
            : std::max(1, std::ranges::max(in_flight_[stage], {}, &InFlight::all).all());
    const double peaks = std::ceil(pipeline_.micro_batches / live) * job_.stage_devices /
                         job_.layout.expert_tensor / static_cast<double>(found.mean.size());
    for (std::size_t d = 0; d < found.mean.size(); ++d) {
      const double spare = room - found.mean[d];
      const double deviation = std::sqrt(found.variance[d]);
      if (spare >= 8 * deviation) continue;
      const double chance = deviation > 0 ? normal_tail(spare / deviation) : 1;
      log_safe += peaks * (chance < 1 ? logarithm(1 - chance) : -100);
    }
  }
  out.overflow_chance = log_safe < -40 ? 1 : 1 - exponential(log_safe);
  out.largest_batch = job_.workload == Workload::decode
                          ? std::max(0.0, std::floor(out.largest_batch * whole + 1e-9) / whole)
                          : 0;
  return out;
}

JobMemory MemoryModel::under(const RoutingSamples& samples) const {
  const std::int32_t batches = samples.batches();
  std::vector<Rows> layers(samples.layers);
  for (std::int32_t layer = 0; layer < samples.layers; ++layer) {
    const std::size_t devices = samples.all[layer].of(Piece::rows).size();
    for (std::size_t d = 0; d < devices; ++d) {
      const auto rows = [&](std::int32_t batch) {
        return samples.all[batch * samples.layers + layer].of(Piece::rows)[d];
      };
      double mean = 0, squares = 0;
      for (std::int32_t b = 0; b < batches; ++b) mean += rows(b) / batches;
      for (std::int32_t b = 0; b < batches; ++b) squares += (rows(b) - mean) * (rows(b) - mean);
      layers[layer].mean.push_back(mean);
      // From one batch, all that is known is the variance of independent tokens.
      layers[layer].variance.push_back(samples.alike ? 0
                                       : batches > 1 ? squares / (batches - 1)
                                                     : mean);
    }
  }
  const auto sampled = [&](std::int32_t layer) {
    return samples.layer_for(layer, blocks_.moe_layers);
  };
  return estimate(weights([&](std::int32_t layer) { return samples.all[sampled(layer)].experts; }),
                  [&](std::int32_t layer) -> const Rows& { return layers[sampled(layer)]; });
}

StageMemory MemoryModel::with_experts(double experts) const {
  const Rows even{{even_rows(job_)}, {0}};
  return std::ranges::max(estimate(weights([&](std::int32_t /*layer*/) { return experts; }),
                                   [&](std::int32_t /*layer*/) -> const Rows& { return even; })
                              .stages,
                          {}, [&](const StageMemory& stage) {
                            return job_.trains() || serves(job_.workload) ? stage.total()
                                                                          : stage.weights;
                          });
}

}  // namespace switchyard
