#include "simulator/full_model.h"

#include <algorithm>
#include <cmath>

#include "architecture/counts.h"
#include "core/error.h"
#include "cost/slowdowns.h"

namespace switchyard {
namespace {

/// Beyond so many EP groups, neighbours share a lane.
constexpr std::int32_t kMostGroupLanes = 256;

}  // namespace

Estimate FullModelStep::step() const {
  return Estimate{step_seconds, budget.total().spread}.widened(software_spread > 0 ? software_spread
                                                                                   : 0);
}

FullModelStep mean_step(std::span<const FullModelStep> steps) {
  using F = FullModelStep;
  F mean = steps.back();
  const auto count = static_cast<double>(steps.size());
  for (const auto figure : {&F::step_seconds, &F::all_to_all_seconds, &F::tokens, &F::activations,
                            &F::even_step_seconds, &F::flops, &F::overflow_chance}) {
    double sum = 0;
    for (const F& step : steps) sum += step.*figure;
    mean.*figure = sum / count;
  }
  mean.budget = {};
  mean.parts = {};
  mean.turns = {};
  for (StageMemory& stage : mean.stages) stage.activations = 0;
  for (const F& step : steps) {
    mean.budget += step.budget;
    mean.parts.add(step.parts, 1 / count);
    mean.turns.add(step.turns, 1 / count);
    for (std::size_t s = 0; s < mean.stages.size(); ++s)
      mean.stages[s].activations += step.stages.at(s).activations / count;
  }
  mean.budget = mean.budget.scaled_to(mean.step_seconds);
  return mean;
}

double expert_bytes(const JobSpec& job) {
  const double share = 1.0 / shards_among(job.mesh().expert_copies(), job.layout).size;
  const Precision precision = job.cost.precision;
  return job.cost.shape.network_weights() *
         (weight_bytes(precision) +
          (job.trains() ? share * state_bytes(job.layout, precision) : 0));
}

std::int64_t most_spans(const JobSpec& job) {
  constexpr std::int64_t kMost = 200'000;
  const Pipeline pipeline = pipeline_of(job);
  // Serving is played for some rounds.
  const std::int64_t micro_batches = serves(job.workload)
                                         ? 4 * (pipeline.micro_batches + pipeline.stages + 32)
                                         : pipeline.micro_batches;
  const std::int64_t blocks =
      job.model.depth() + 2 * (job.mtp_layers + job.decoding.draft_tokens) + 1;
  return std::min(kMost, 3 * (micro_batches * pipeline.chunks() + pipeline.stages) +
                             blocks * 6 * (30 + 7 * job.cost.rule.chunks));
}

FullModel::FullModel(JobSpec job, const Topology& machine)
    : job_(std::move(job)),
      machine_(with_nodes_of(machine, job_.layout.node_devices)),
      blocks_(job_),
      memory_(job_, blocks_, pipeline_of(job_), machine.memory.value),
      kernels_(job_, machine.device),
      transfers_(job_, machine_, {}) {}

void FullModel::set_overheads(const Overheads& overheads) {
  job_.software.overheads = overheads;
  graphs_.clear();
  even_.reset();
}

std::vector<ChunkUpdate> FullModel::updates(const RoutingSamples& samples,
                                            Transfers& transfers) const {
  const JobLayout& layout = job_.layout;
  std::vector<ChunkUpdate> all(layout.chunks());
  if (!job_.trains()) return all;
  const auto sample = [&](std::int32_t layer) -> const LayerSample& {
    return samples.all[samples.layer_for(layer, blocks_.moe_layers)];
  };
  const std::vector<ChunkWeights> weights =
      memory_.weights([&](std::int32_t layer) { return sample(layer).experts; });
  const DeviceMesh mesh = job_.mesh();
  const double element = job_.cost.activation_bytes();
  const bool dual = layout.schedule == PipelineSchedule::dualpipe;
  for (std::int32_t chunk = 0; chunk < layout.chunks(); ++chunk) {
    ChunkUpdate& own = all[chunk];
    const auto add = [](std::array<double, kStreams>& sum, const LinkTime& transfer) {
      sum[static_cast<int>(transfer.stream)] += transfer.seconds.value;
    };
    for (const auto& [copies, count] : {std::pair(mesh.dense_copies(), weights[chunk].dense),
                                        std::pair(mesh.expert_copies(), weights[chunk].experts)}) {
      const DeviceGroup shards = shards_among(copies, layout);
      const double bytes = count * element;
      if (layout.zero_stage == ZeroStage::states)
        add(own.reduce, transfers.among(shards, Collective::reduce_scatter, bytes));
      add(own.reduce, transfers.among({copies.size / shards.size, copies.stride * shards.size},
                                      Collective::all_reduce, bytes / shards.size));
      if (layout.zero_stage != ZeroStage::weights)
        add(own.gather, transfers.among(shards, Collective::all_gather, bytes));
      if (dual && count > 0) {
        // The chunk's two stages each take half of the other's shard, and give back its update.
        const LinkTime half =
            transfers.between(chunk, layout.pipeline_stages - 1 - chunk, bytes / shards.size / 2);
        add(own.reduce, half);
        add(own.gather, half);
      }
      // It reads the gradient, reads and writes its state, and writes the weight.
      const double updated = count / shards.size / (dual ? 2 : 1);
      own.optimizer += kernels_.blocks().streaming(
          updated * (2 * state_bytes(layout, job_.cost.precision) + 2 * element));
    }
    // Under ZeRO-2 and FSDP the blocks move their own weights, but the embedding is no block.
    if (layout.zero_stage >= ZeroStage::gradients) {
      const double output = chunk + 1 == layout.chunks()
                                ? 1.0 * job_.model.d_model * job_.model.vocabulary / layout.tensor
                                : 0;
      const double bytes = std::max(0.0, blocks_.loose_weights[chunk] - output) * element;
      const DeviceGroup shards = shards_among(mesh.dense_copies(), layout);
      add(own.reduce, transfers.among(shards, Collective::reduce_scatter, bytes));
      if (layout.zero_stage == ZeroStage::weights)
        add(own.gather, transfers.among(shards, Collective::all_gather, bytes));
    }
    // Replicas inside an EP group add up their gradients too.
    for (const JobBlock& block : blocks_.of(chunk)) {
      if (block.moe_layer < 0) continue;
      own.reduce[static_cast<int>(transfers.stream_of(mesh.expert))] +=
          sample(block.moe_layer).replica_all_reduce;
    }
  }
  return all;
}

std::vector<double> FullModel::slowdowns(std::int32_t stage, Pass pass) const {
  std::vector<Straggler> own;
  for (Straggler straggler : job_.stragglers) {
    if (job_.workload != Workload::none) straggler.device -= stage * job_.stage_devices;
    if (straggler.device >= 0 && straggler.device < job_.stage_devices) own.push_back(straggler);
  }
  std::vector<double> factors =
      compute_slowdowns(job_.cost.seed, job_.cost.rule.random_delay, own, job_.stage_devices, pass);
  const std::size_t each = job_.layout.expert_tensor;
  for (std::size_t lane = 0; lane < factors.size() / each && each > 1; ++lane)
    factors[lane] = std::ranges::max(std::span(factors).subspan(lane * each, each));
  factors.resize(factors.size() / each);
  return factors;
}

PlayedStep FullModel::play(const RoutingSamples& samples, Lanes lanes,
                           std::optional<std::int64_t> slow_step, std::vector<Span>* spans) {
  if (graphs_.empty()) graphs_ = block_graphs(job_, blocks_, kernels_, transfers_);
  std::optional<Transfers> slow_links;
  BlockGraphs slow_graphs;
  if (slow_step && has_slow_links(job_.stragglers, *slow_step))
    slow_graphs =
        block_graphs(job_, blocks_, kernels_, slow_links.emplace(job_, machine_, slow_step));
  Transfers& transfers = slow_links ? *slow_links : transfers_;
  const std::optional<Library>& library = job_.cost.libraries.exchange;
  const double taken = library ? 1.0 * library->sms / machine_.device.multiprocessors : 0;
  StepPlan plan{job_,
                blocks_,
                slow_links ? slow_graphs : graphs_,
                transfers,
                samples,
                updates(samples, transfers),
                std::min(1.0, taken + job_.software.overheads.exchange_exposed)};

  const std::int32_t routed = job_.cost.exchange.devices;
  const std::int32_t groups = routed / job_.cost.ep_size;
  std::int32_t merged = routed;
  if (lanes == Lanes::groups)
    merged = job_.cost.ep_size * static_cast<std::int32_t>(divide_up(groups, kMostGroupLanes));
  plan.lanes = static_cast<std::int32_t>(divide_up(routed, merged));
  plan.lane_devices = plan.lanes == 1 ? job_.stage_devices : merged * job_.layout.expert_tensor;
  if (lanes == Lanes::devices) {
    merged = 1;
    plan.lane_devices = job_.layout.expert_tensor;
    plan.lanes = job_.stage_devices / plan.lane_devices;
    plan.slowdowns = [&](std::int32_t stage, std::int32_t block, std::int32_t micro_batch) {
      return slowdowns(stage, {slow_step.value(), blocks_.all[block].number, micro_batch});
    };
  }
  plan.pieces = samples.in_lanes(merged, slow_links.has_value());
  return play_step(plan, spans);
}

ErrorBudget FullModel::budget(const RoutingSamples& samples, const PlayedStep& played) {
  using enum ErrorSource;
  // The operations' own times say how compute divides, and what each spread is.
  ErrorBudget own;
  std::vector<std::int32_t> counts(blocks_.shards.size());
  for (const JobBlock& block : blocks_.all) ++counts[block.shard];
  const LayerSample& typical = samples.all.front();
  for (std::size_t shard = 0; shard < counts.size(); ++shard) {
    for (const PassGraph& graph : std::span(graphs_[shard]).first(2)) {
      for (const Operation& op : graph) {
        Estimate seconds = op.seconds;
        if (op.piece != Piece::none)
          seconds.value += op.of_piece(std::ranges::max(typical.of(op.piece)));
        if (op.source == experts || op.activity == Activity::permute)
          seconds.spread = typical.expert_spread;
        own[op.source] += counts[shard] * seconds;
      }
    }
  }
  if (job_.trains()) {
    own[collectives] +=
        transfers_
            .among(job_.mesh().dense_copies(), Collective::all_reduce,
                   count_parameters(job_.model).replicated() * job_.cost.activation_bytes() /
                       job_.layout.chunks() / job_.layout.tensor)
            .seconds;
  }
  ErrorBudget budget;
  for (const ErrorSource source : {experts, dense, attention})
    budget[source] = own[source].widened(job_.trains() ? kBackwardSpread : 0);
  const PartSeconds& parts = played.parts;
  budget =
      budget.scaled_to(parts[JobPart::compute] + parts[JobPart::optimizer] + parts[JobPart::host]);
  budget[exchange] = {parts[JobPart::all_to_all], typical.exchange_spread};
  budget[collectives] = {parts[JobPart::tensor_parallel] + parts[JobPart::context_parallel] +
                             parts[JobPart::pipeline_sends] + parts[JobPart::data_parallel],
                         own[collectives].spread};
  return budget;
}

double FullModel::moving_seconds(const RoutingSamples& samples) const {
  std::vector<double> stages(job_.layout.pipeline_stages);
  for (std::int32_t chunk = 0; chunk < job_.layout.chunks(); ++chunk) {
    for (const JobBlock& block : blocks_.of(chunk)) {
      if (block.moe_layer < 0) continue;
      stages[chunk % stages.size()] +=
          samples.all[samples.layer_for(block.moe_layer, blocks_.moe_layers)].moving;
    }
  }
  return std::ranges::max(stages);
}

std::optional<PlayedStep> FullModel::play_even(const RoutingSamples& like) {
  if (!even_routing_.missing(like).empty()) return std::nullopt;
  const RoutingSamples* const full = even_routing_.same_as(like);
  if (full == nullptr) return play(even_routing_.filled_as(like), Lanes::one);
  if (!even_) even_ = play(*full, Lanes::one);
  return even_;
}

double FullModel::tokens(const RoutingSamples& samples) const {
  const double all = job_.tokens * job_.mesh().data_size() * pipeline_of(job_).micro_batches;
  if (job_.workload == Workload::decode) return all / (job_.decoding.draft_tokens + 1);
  // T5's tokens are those of its encoder, unless only the decoder has MoE layers.
  const std::int32_t encoder = std::min(job_.cost.first_decoder_layer, samples.layers);
  const std::int32_t layers = encoder > 0 ? encoder : samples.layers;
  double filled = 0;
  for (std::int64_t i = 0; i < std::ssize(samples.all); ++i)
    filled += i % samples.layers < layers ? samples.all[i].filled : 0;
  const double full =
      1.0 * layers * samples.batches() * (encoder > 0 ? 1 : job_.cost.decoder_length);
  return std::min(all, all * filled / full);
}

double FullModel::steps_a_pass() const {
  return job_.workload == Workload::decode ? job_.decoding.tokens_a_pass() : 1;
}

double FullModel::seconds(const RoutingSamples& samples) {
  return play(samples, samples.alike ? Lanes::one : Lanes::groups).seconds / steps_a_pass();
}

FullModelStep FullModel::step(const RoutingSamples& samples, std::int64_t step,
                              std::vector<Span>* spans) {
  // Each play adds a cause of delay. With one lane, every device has the most work of any.
  const bool slow_links = has_slow_links(job_.stragglers, step);
  const bool slow_devices = has_slow_devices(job_.cost.rule.random_delay, job_.stragglers, step);
  const bool one_lane = samples.alike || job_.cost.exchange.devices == job_.cost.ep_size;
  const Lanes lanes = one_lane ? Lanes::one : Lanes::groups;
  const bool slow = slow_links || slow_devices;
  const PlayedStep routed = play(samples, lanes, {}, slow ? nullptr : spans);
  const PlayedStep busiest = one_lane && !slow_links ? routed : play(samples, Lanes::one, step);
  const double last = std::max(
      routed.seconds,
      slow ? play(samples, slow_devices ? Lanes::devices : lanes, step, spans).seconds : 0);
  // The engine's maxima would pass over a NaN.
  if (!std::isfinite(busiest.parts.total()))
    fail("the time of an operation is not a number; check the topology's rates");
  const std::optional<PlayedStep> forced = samples.alike ? routed : play_even(samples);
  const PlayedStep even = forced.value_or(busiest);

  PartSeconds parts = even.parts;
  parts[JobPart::imbalance] = routed.seconds - even.seconds;
  parts[JobPart::stragglers] = last - routed.seconds;
  parts[JobPart::moving] = moving_seconds(samples);
  const double share = 1 / steps_a_pass();
  FullModelStep out{count_parameters(job_.model).total(), share * (last + parts[JobPart::moving]),
                    share * busiest.all_to_all};
  out.parts.add(parts, share);
  out.turns.add(even.turns, share);
  if (forced) out.even_step_seconds = out.step_seconds - out.parts[JobPart::imbalance];
  out.budget = budget(samples, busiest).scaled_to(out.step_seconds);
  out.software_spread = job_.cost.rule.kernels == KernelTimes::roofline ? 0
                        : !job_.trains()                                ? kServingSpread
                        : job_.cost.shape.experts > 1                   ? kMoeTrainingSpread
                                                                        : 0;
  out.tokens = tokens(samples);
  double choices = 0;
  for (const LayerSample& one : samples.all) choices += one.choices;
  choices /= static_cast<double>(samples.all.size());
  out.flops = (job_.trains() ? 3 : 1) * flops_a_token(job_, choices) * out.tokens;

  JobMemory memory = memory_.under(samples);
  const StageMemory fullest = std::ranges::max(memory.stages, {}, &StageMemory::total);
  out.weights = fullest.weights;
  out.gradients = fullest.gradients;
  out.optimizer = fullest.optimizer;
  out.activations = fullest.activations;
  out.kv_cache = fullest.kv_cache;
  out.overflow_chance = memory.overflow_chance;
  if (job_.workload == Workload::decode) out.largest_batch = memory.largest_batch;
  out.stages = std::move(memory.stages);
  return out;
}

}  // namespace switchyard
