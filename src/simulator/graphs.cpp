#include "simulator/graphs.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace switchyard {
namespace {

// Assumed: how many operators a framework calls in the forward pass of each part.
constexpr double kAttentionLaunches = 10, kLatentLaunches = 16, kDenseLaunches = 5;
constexpr double kRouteLaunches = 12, kPermuteLaunches = 4, kExpertLaunches = 5;
/// Assumed: fp8 halves the time of attention's GEMMs, which is half of all.
constexpr double kFp8Attention = 0.75;
/// Assumed: in training, a narrower head than this is no faster, as its softmax sets the time.
constexpr double kSoftmaxWidth = 128;

/// Lists the operations of one pass through one block. Backward, each part has the transfers of
/// its forward pass in the same order, since a gather's gradient is a scatter.
class GraphBuilder {
 public:
  GraphBuilder(const JobSpec& job, const BlockShard& shard, const ShardKernels& kernels,
               Transfers& transfers)
      : job_(job),
        mesh_(job.mesh()),
        extra_(job.software.overheads),
        shard_(shard),
        layer_(shard.block.feed_forward),
        kernels_(kernels),
        times_(kernels.blocks()),
        transfers_(transfers),
        serving_(serves(job.workload)),
        element_(job.cost.activation_bytes()) {}

  PassGraph build(PassKind kind) {
    gather_and_scatter_weights(kind);
    if (kind == PassKind::backward || kind == PassKind::inputs) recompute();
    kind_ = kind;
    whole_block();
    return std::move(graph_);
  }

 private:
  [[nodiscard]] bool forward() const { return kind_ == PassKind::forward; }
  /// How many GEMMs this pass has for each of the forward pass.
  [[nodiscard]] double gemms() const { return kind_ == PassKind::backward ? 2 : 1; }
  /// 1 if activations or their gradients pass through the block, and 0 if not.
  [[nodiscard]] double flows() const { return kind_ == PassKind::weights ? 0 : 1; }
  [[nodiscard]] bool quantises() const { return is_quantised(job_.cost.precision); }
  [[nodiscard]] double held_experts() const {
    return std::ceil(1.0 * layer_.experts / mesh_.expert.size);
  }

  /// Adds an operation after the last, and after any that ran beside that.
  std::int32_t add(Operation op) {
    op.after = {last_, std::exchange(beside_, -1)};
    graph_.push_back(op);
    return last_ = static_cast<std::int32_t>(graph_.size()) - 1;
  }
  /// Adds two that start together.
  void add_both(const Operation& transfer, const Operation& compute) {
    const std::int32_t first = add(transfer);
    add(compute);
    graph_.back().after = graph_[first].after;
    beside_ = first;
  }

  /// The host's time for so many operators. `fixed` shapes can be captured in a partial graph.
  [[nodiscard]] double launching(double operators, bool fixed) const {
    const CudaGraphs graphs = job_.software.cuda_graphs;
    if (graphs == CudaGraphs::full || (graphs == CudaGraphs::partial && fixed)) return 0;
    return gemms() * operators * extra_.launch_time;
  }

  /// Further passes over so many activations, as casts and unfused operators make them.
  [[nodiscard]] double passing(double elements) const {
    if (serving_) return 0;
    return flows() * extra_.activation_passes * elements * element_ / kernels_.memory_bandwidth();
  }
  /// To add a micro-batch's gradients to the step's, which are in fp32.
  [[nodiscard]] double accumulating(double weights) const {
    if (forward() || kind_ == PassKind::inputs) return 0;
    return extra_.gradient_passes * 4 * weights / kernels_.memory_bandwidth();
  }
  [[nodiscard]] double factor(double in_training) const {
    return job_.workload == Workload::decode ? extra_.decode_factor : serving_ ? 1 : in_training;
  }

  /// No software makes a kernel faster than reading its `bytes`.
  [[nodiscard]] Estimate scaled(Estimate seconds, double times, double bytes) const {
    seconds.value =
        std::max(times * seconds.value, std::min(seconds.value, times_.streaming(bytes)));
    return seconds;
  }
  /// Of the KV cache, in decoding.
  [[nodiscard]] double bytes_read(const AttentionShape& shape) const {
    if (job_.workload != Workload::decode) return 0;
    const Decoding& own = job_.decoding;
    const double keys =
        shape.window > 0 ? std::min(shape.window, own.context_length) : own.context_length;
    return job_.tokens / (own.draft_tokens + 1) * keys / mesh_.context.size * shape.cached_width() *
           weight_bytes(own.cache_precision);
  }

  /// GEMMs that take `seconds` forward, have so many `weights`, and leave so many `elements`.
  [[nodiscard]] Operation gemm_work(Activity activity, Estimate seconds, double weights,
                                    double elements, double launch) const {
    const bool quantised = quantises() && activity != Activity::output;
    seconds = scaled(
        seconds, gemms() * factor(quantised ? extra_.quantised_gemm_factor : extra_.gemm_factor),
        weights * weight_bytes(job_.dense_precision()));
    seconds.value += passing(elements) + accumulating(weights);
    return {.activity = activity, .seconds = seconds, .launch = launch};
  }

  [[nodiscard]] Operation transfer(DeviceGroup group, Collective collective, double bytes,
                                   JobPart part) const {
    const LinkTime found = transfers_.among(group, collective, bytes);
    return {.activity = collective == Collective::all_gather   ? Activity::all_gather
                        : collective == Collective::all_reduce ? Activity::all_reduce
                                                               : Activity::reduce_scatter,
            .seconds = found.seconds,
            .source = ErrorSource::collectives,
            .stream = found.stream,
            .part = part,
            .together = group.size * group.stride};
  }

  /// A server leaves all tokens on every device of a tensor group that has all experts among it.
  /// It then dispatches nothing, and adds up each layer's outputs.
  [[nodiscard]] bool all_reduces() const {
    const bool has_all = mesh_.tensor.size == mesh_.expert.size * mesh_.expert_tensor.size;
    return serving_ && (!layer_.is_moe() || (has_all && !job_.cost.has_fused_exchange()));
  }

  /// GEMMs under tensor parallelism: after an all-gather of the tokens, or before the
  /// reduce-scatter of their outputs.
  void add_with(Collective collective, const Operation& work) {
    const bool before = collective == Collective::all_gather;
    if (mesh_.tensor.size == 1 || flows() == 0 || (before && all_reduces())) {
      add(work);
      return;
    }
    Operation exposed =
        transfer(mesh_.tensor, all_reduces() ? Collective::all_reduce : collective,
                 shard_.tokens * layer_.d_model * element_, JobPart::tensor_parallel);
    const double share = job_.overlap.tensor ? extra_.tensor_exposed : 1;
    Operation hidden = exposed;
    hidden.seconds.value *= 1 - share;
    exposed.seconds.value *= share;
    exposed.holds_compute = true;
    if (before) add(exposed);
    if (share < 1) {
      add_both(hidden, work);
    } else {
      add(work);
    }
    if (!before) add(exposed);
  }
  /// The same around a feed-forward network, of which `first` is before the activation.
  void add_between(const Operation& work, double first) {
    for (const bool gather : {true, false}) {
      Operation part = work;
      const double share = gather == forward() ? first : 1 - first;
      part.seconds.value *= share;
      part.launch *= share;
      add_with(gather ? Collective::all_gather : Collective::reduce_scatter, part);
    }
  }

  /// With its norm on a device's own tokens, not on all that `seconds` counts.
  [[nodiscard]] Estimate with_own_norm(Estimate seconds) const {
    seconds.value += times_.norm(shard_.own_tokens).value - times_.norm(shard_.tokens).value;
    return seconds;
  }

  [[nodiscard]] AttentionTimes attention_times(const AttentionShape& shape) const {
    const double context = mesh_.context.size;
    const double keys = shape.cross ? job_.tokens / context : shard_.tokens;
    if (job_.workload == Workload::decode) {
      const double queries = shard_.predicts ? 1 : job_.decoding.draft_tokens + 1;
      return {
          times_.attention(shape, shard_.tokens, keys, 1).projections,
          times_.decoding(shape, job_.tokens / (job_.decoding.draft_tokens + 1), queries,
                          job_.decoding.context_length / context, job_.decoding.cache_precision)};
    }
    const double length = job_.sequence_length * keys * context / job_.tokens;
    AttentionTimes own = times_.attention(shape, shard_.tokens, keys, length);
    if (context > 1) {
      own.core = 1 / context *
                 times_.attention(shape, context * shard_.tokens, context * keys, length).core;
    }
    return own;
  }

  void attention_core(const AttentionShape& shape) {
    if (flows() == 0) return;
    double passes = (forward() ? 1 : times_.attention_backward()) *
                    (job_.software.fp8_attention ? kFp8Attention : 1);
    if (!serving_ && !shape.stated && job_.cost.rule.kernels == KernelTimes::fitted)
      passes *= std::max(1.0, kSoftmaxWidth / shape.head_width);
    const Operation core{
        .activity = Activity::attention,
        .seconds = scaled(attention_times(shape).core, passes * factor(extra_.attention_factor),
                          bytes_read(shape)),
        .launch = launching(mesh_.context.size, true),
        .source = ErrorSource::attention};
    if (mesh_.context.size == 1) {
      add(core);
      return;
    }
    // A ring passes the keys and values round; backward, their gradients too. Decoding leaves its
    // cache where it is, and sends the queries.
    const double width =
        job_.workload == Workload::decode ? 2 * shape.width() : shape.key_value_width();
    Operation ring =
        transfer(mesh_.context, Collective::all_gather,
                 shard_.tokens * mesh_.context.size * width * element_, JobPart::context_parallel);
    ring.activity = Activity::keys_and_values;
    ring.seconds.value *= forward() ? 1 : 2;
    add_both(ring, core);
  }

  void attention(const AttentionShape& shape) {
    const double d = shape.d_model;
    const Operation all = gemm_work(
        Activity::projections, with_own_norm(attention_times(shape).projections),
        shape.gemm_weights(),
        2 * d * shard_.own_tokens + shard_.tokens * (2 * shape.width() + shape.key_value_width()),
        launching(shape.is_latent() ? kLatentLaunches : kAttentionLaunches, true));
    const double output = std::min(0.5, d * shape.width() / std::max(shape.gemm_weights(), 1.0));
    const auto share = [&](bool of_output) {
      Operation part = all;
      part.seconds.value *= of_output ? output : 1 - output;
      part.launch *= of_output ? output : 1 - output;
      return part;
    };
    add_with(Collective::all_gather, share(!forward()));
    attention_core(shape);
    add_with(Collective::reduce_scatter, share(forward()));
  }

  [[nodiscard]] double before_activation() const { return 1 - 1 / layer_.matrices(); }

  void dense() {
    add_between(gemm_work(Activity::dense, with_own_norm(times_.dense(shard_.tokens, layer_.d_ff)),
                          layer_.network_weights(),
                          2 * shard_.own_tokens * layer_.d_model +
                              shard_.tokens * layer_.matrices() * layer_.d_ff,
                          launching(kDenseLaunches, true)),
                before_activation());
  }

  void shared() {
    if (layer_.shared_weights() == 0) return;
    add_between(gemm_work(Activity::shared, times_.shared(shard_.tokens), layer_.shared_weights(),
                          shard_.tokens * layer_.matrices() * layer_.shared_width(),
                          launching(kDenseLaunches, true)),
                before_activation());
  }

  void route() {
    add(gemm_work(Activity::route, times_.router(shard_.own_tokens), 0,
                  2 * shard_.own_tokens * layer_.d_model, launching(kRouteLaunches, true)));
  }

  [[nodiscard]] Operation exchange(Activity activity, Piece piece) const {
    return {.activity = activity,
            .piece = piece,
            .times = 1,
            .launch = launching(1, false) / gemms(),
            .source = ErrorSource::exchange,
            .stream = transfers_.stream_of(mesh_.expert),
            .part = JobPart::all_to_all,
            .together = mesh_.expert.size * mesh_.expert.stride};
  }

  void permute() {
    const bool fused = job_.cost.has_fused_exchange();
    add({.activity = Activity::permute,
         .piece = Piece::source_permute,
         .times = 1,
         .launch = launching(fused ? 0 : kPermuteLaunches, false) / gemms()});
  }

  /// An expert-tensor group gathers the rows that have arrived, and scatters its outputs.
  void share_rows(Collective collective) {
    const DeviceGroup group = mesh_.expert_tensor;
    if (group.size == 1 || flows() == 0 || all_reduces()) return;
    const double chunks = job_.cost.rule.chunks;
    const double even = shard_.own_tokens * group.size * job_.cost.even_choices();
    Operation op = transfer(group, collective, even * layer_.routed_width() * element_ / chunks,
                            JobPart::tensor_parallel);
    op.holds_compute = true;
    op.piece = Piece::arrived;
    op.times = std::exchange(op.seconds.value, 0) / even;
    add(op);
  }

  /// Of one chunk of the tokens.
  void experts() {
    const double chunks = job_.cost.rule.chunks;
    const bool fused = job_.software.fused_experts;
    share_rows(Collective::all_gather);
    Operation work{
        .activity = Activity::experts,
        .seconds = {accumulating(held_experts() * shard_.expert_weights)},
        .piece = Piece::experts,
        .times = gemms() * factor(fused ? extra_.fused_expert_factor : extra_.expert_factor),
        .least_piece = times_.streaming(held_experts() * shard_.expert_weights *
                                        weight_bytes(job_.cost.precision)),
        .launch = launching(kExpertLaunches, false),
        .source = ErrorSource::experts};
    // Quantised GEMMs need each expert's rows padded, which a fused library does as it moves them.
    const bool pads = quantises() && !job_.cost.has_fused_exchange() &&
                      job_.cost.exchange.format != DispatchFormat::padded;
    if (pads && !fused && !serving_ && job_.software.cuda_graphs != CudaGraphs::full)
      work.launch += gemms() * held_experts() * extra_.padding_launch_time;
    add(work);
    add({.activity = Activity::permute,
         .piece = Piece::expert_permute,
         .times = 2 * flows() * factor(1),
         .source = ErrorSource::experts});
    const double elements =
        (2.0 * layer_.routed_width() + layer_.matrices() * layer_.d_ff) / chunks;
    if (const double each = fused ? 0 : passing(elements); each > 0) {
      add({.activity = Activity::experts,
           .piece = Piece::rows,
           .times = each,
           .source = ErrorSource::experts});
    }
    share_rows(Collective::reduce_scatter);
  }

  /// All chunks set out, each is computed when it has arrived, and then all come back.
  void routed(bool shared_beside) {
    if (flows() == 0 || all_reduces()) {
      for (std::int32_t chunk = 0; chunk < job_.cost.rule.chunks; ++chunk) experts();
      return;
    }
    if (forward()) {
      // Unless every buffer is padded, the host sizes them by the counts.
      Operation counts = exchange(Activity::counts, Piece::counts);
      counts.blocks_host = job_.cost.exchange.format != DispatchFormat::padded;
      add(counts);
    }
    permute();
    const std::int32_t permuted = last_;
    std::vector<std::int32_t> ready(job_.cost.rule.chunks);
    for (std::int32_t& chunk : ready)
      chunk = add(exchange(forward() ? Activity::dispatch : Activity::combine, Piece::out));
    last_ = permuted;
    if (shared_beside) shared();
    for (std::int32_t& chunk : ready) {
      beside_ = chunk;
      experts();
      chunk = last_;
    }
    for (const std::int32_t chunk : ready) {
      last_ = chunk;
      add(exchange(forward() ? Activity::combine : Activity::dispatch, Piece::back));
    }
    permute();
  }

  void moe() {
    const bool beside = job_.overlap.shared_experts && flows() > 0 && !all_reduces();
    if (forward()) route();
    routed(beside);
    if (!beside) shared();
    // The shared experts' all-reduce is also that of the routed ones.
    if (all_reduces() && layer_.shared_weights() == 0) add_with(Collective::reduce_scatter, {});
    if (!forward()) route();
  }

  void output() {
    const bool prefills = job_.workload == Workload::prefill;
    const double tokens = prefills ? std::ceil(job_.tokens / job_.sequence_length) : shard_.tokens;
    Operation work =
        gemm_work(Activity::output, kernels_.output().output(tokens, shard_.vocabulary),
                  layer_.d_model * shard_.vocabulary, tokens * shard_.vocabulary,
                  launching(kAttentionLaunches, false));
    add_with(Collective::all_gather, work);
  }

  void whole_block() {
    if (shard_.vocabulary > 0) return output();
    const auto feed_forward = [&] { layer_.is_moe() ? moe() : dense(); };
    if (shard_.predicts) {
      const double width = 1.0 * layer_.d_model / mesh_.tensor.size;
      add(gemm_work(Activity::projections, times_.gemm(shard_.tokens, width, 2.0 * layer_.d_model),
                    2 * width * layer_.d_model, 2 * shard_.own_tokens * layer_.d_model,
                    launching(kDenseLaunches, false)));
    }
    if (!forward()) feed_forward();
    for (const AttentionShape& shape : shard_.block.attention) attention(shape);
    if (forward()) feed_forward();
    if (serving_) add({.activity = Activity::dense, .seconds = {extra_.block_time}});
  }

  /// Forward again, for the activations that were not kept.
  void recompute() {
    const Recompute& again = shard_.recompute;
    if (again.full) return whole_block();
    Estimate small;
    for (const AttentionShape& shape : shard_.block.attention) {
      if (again.has(Module::layernorm)) small += 2 * times_.norm(shard_.own_tokens);
      if (again.has(Module::core_attn)) attention_core(shape);
      if (again.has(Module::mla_up_proj) && shape.is_latent()) {
        const double queries = 1.0 * shape.heads * shape.head_width;
        const double own_keys = shape.key_value_width() - 1.0 * shape.heads * shape.rope_width;
        add(gemm_work(Activity::recompute,
                      times_.gemm(shard_.tokens, queries, shape.query_rank) +
                          times_.gemm(shard_.tokens, own_keys, shape.kv_rank),
                      0, shard_.tokens * (queries + shape.key_value_width()),
                      launching(kLatentLaunches - kAttentionLaunches, true)));
      }
    }
    if (!layer_.is_moe()) {
      if (again.has(Module::mlp) && shard_.vocabulary == 0) dense();
    } else if (again.has(Module::moe)) {
      moe();
    } else {
      if (again.has(Module::shared_experts)) shared();
      if (again.has(Module::moe_act)) {
        small += times_.elementwise(shard_.own_tokens * job_.cost.even_choices() *
                                    mesh_.expert_tensor.size * layer_.matrices() * layer_.d_ff);
      }
    }
    if (small.value > 0)
      add({.activity = Activity::recompute, .seconds = small, .launch = launching(3, false)});
  }

  /// From ZeRO-2 on, each micro-batch scatters its gradients, and FSDP gathers the weights for each
  /// pass. Both run beside the neighbouring block, for which this one stands in.
  void gather_and_scatter_weights(PassKind kind) {
    const ZeroStage zero = job_.layout.zero_stage;
    if (zero < ZeroStage::gradients || serving_) return;
    const std::array parts = {
        std::pair(mesh_.dense_copies(), shard_.dense_weights + layer_.d_model * shard_.vocabulary),
        std::pair(mesh_.expert_copies(), held_experts() * shard_.expert_weights)};
    for (const auto& [copies, weights] : parts) {
      const DeviceGroup group = shards_among(copies, job_.layout);
      if (group.size == 1 || weights == 0) continue;
      if (zero == ZeroStage::weights && kind != PassKind::weights) {
        add(transfer(group, Collective::all_gather, weights * weight_bytes(job_.cost.precision),
                     JobPart::data_parallel));
      }
      if (kind == PassKind::backward || kind == PassKind::weights)
        add(transfer(group, Collective::reduce_scatter, weights * element_,
                     JobPart::data_parallel));
    }
    if (job_.overlap.gradients) last_ = -1;
  }

  const JobSpec& job_;
  DeviceMesh mesh_;
  const Overheads& extra_;
  const BlockShard& shard_;
  const FeedForwardShape& layer_;
  const ShardKernels& kernels_;
  const ComputeModel& times_;
  Transfers& transfers_;
  bool serving_;
  double element_;  ///< bytes of an activation
  PassKind kind_ = PassKind::forward;
  PassGraph graph_;
  std::int32_t last_ = -1, beside_ = -1;
};

}  // namespace

BlockGraphs block_graphs(const JobSpec& job, const JobBlocks& blocks, const ShardKernels& kernels,
                         Transfers& transfers) {
  const bool splits = job.layout.schedule >= PipelineSchedule::zero_bubble;
  const std::size_t kinds = !job.trains() ? 1 : splits ? kPassKinds : 2;
  BlockGraphs graphs(blocks.shards.size());
  for (std::size_t i = 0; i < graphs.size(); ++i) {
    for (std::size_t kind = 0; kind < kinds; ++kind)
      graphs[i][kind] =
          GraphBuilder(job, blocks.shards[i], kernels, transfers).build(PassKind(kind));
  }
  return graphs;
}

}  // namespace switchyard
