#include "config/job_sizes.h"

#include <cmath>
#include <numeric>

#include "config/architectures.h"
#include "simulator/transfers.h"

namespace switchyard {
namespace {

/// A sampler gives every layer of the full model its own routing.
std::int32_t routed_layers(const Settings& s, std::int32_t stated) {
  using enum SourceName;
  const SourceName source = s.routing.source;
  if (s.placement.policy == Policy::file) return stated;
  if (source == balanced) return even_layers(s);
  const bool samples = source == uniform || source == zipf || source == domains || source == fitted;
  return samples ? std::min<std::int32_t>(s.whole.moe_layers, kMaxBlocks) : stated;
}

}  // namespace

std::int32_t sequence_length_of(const Settings& s) {
  return s.job ? s.job->sequence_length : s.batch.sequence_length;
}

std::int32_t even_layers(const Settings& s) {
  constexpr double kEnoughForEach = 4;
  const double choices = routed_tokens(s) * s.placement.ep_size * s.routing.gate.top_k;
  const bool few = s.has_workload() && choices < kEnoughForEach * s.model.experts;
  return few ? std::min<std::int32_t>(s.whole.moe_layers, kMaxBlocks) : 1;
}

std::int64_t micro_batch_tokens(const Settings& s) {
  const JobLayout& layout = s.whole.layout;
  if (!s.has_workload()) return s.batch.tokens_per_device;
  const std::int64_t halves = serves(s.workload) && s.overlap.micro_batches ? 2 : 1;
  if (s.workload != Workload::decode)
    return divide_up(std::int64_t{s.batch.micro_batch} * sequence_length_of(s), halves);
  const double replica = 1.0 * layout.tensor * layout.context * layout.pipeline_stages;
  const std::int64_t sequences = std::llround(s.decoding.sequences_per_device * replica);
  return divide_up(std::max<std::int64_t>(sequences, 1), halves * layout.micro_batches) *
         (s.decoding.draft_tokens + 1);
}

double routed_tokens(const Settings& s) {
  const JobLayout& layout = s.whole.layout;
  return static_cast<double>(micro_batch_tokens(s) * layout.expert_tensor) /
         (1.0 * layout.tensor * layout.context);
}

std::int32_t scheduled_sequences(const Settings& s) {
  const std::int32_t room = s.batch.tokens_per_device / s.batch.sequence_length;
  return static_cast<std::int32_t>(room / (1 + s.batch.imbalance) + 1e-9);
}

std::int32_t tokens_read(const Settings& s) {
  return s.schedules() ? scheduled_sequences(s) * s.batch.sequence_length
                       : s.batch.tokens_per_device;
}

void narrow_to_routed(Settings& s) {
  if (!s.has_workload()) return;
  const Settings::JobSizes job = s.job.value_or(Settings::JobSizes{
      s.devices, s.model.layers, s.batch.tokens_per_device, s.batch.sequence_length});
  s.job = job;
  const JobLayout& layout = s.whole.layout;
  const std::int32_t devices =
      s.routing.devices > 0 ? s.routing.devices : job.devices / layout.pipeline_stages;
  s.devices = std::max(1, devices / layout.expert_tensor);
  s.model.layers = routed_layers(s, job.layers);
  s.batch.tokens_per_device = static_cast<std::int32_t>(std::ceil(routed_tokens(s)));
  // A device has a part of each sequence. In decoding that is a token, unless a model reads text.
  const std::int32_t part = s.workload != Workload::decode ? job.sequence_length
                            : s.has_tensors()              ? s.batch.tokens_per_device
                                                           : s.decoding.draft_tokens + 1;
  s.batch.sequence_length = std::gcd(part, s.batch.tokens_per_device);
}

Topology routed_topology(const Settings& s, const Topology& machine) {
  const Topology used = with_nodes_of(machine, s.whole.layout.node_devices);
  return with_nodes_of(used, std::max(1, used.node_size() / s.whole.layout.expert_tensor));
}

JobSpec job_spec(const Settings& s, const CostSpec& cost) {
  JobSpec job{
      .workload = s.workload,
      .model = full_architecture(s),
      .mtp_layers = serves(s.workload) ? 0 : s.whole.mtp_layers,
      .layout = s.whole.layout,
      .overlap = s.overlap,
      .decoding = s.decoding,
      .software = s.software,
      .cost = cost,
      .stage_devices = static_cast<std::int32_t>(s.job_devices() / s.whole.layout.pipeline_stages),
      .sequence_length = sequence_length_of(s),
      .tokens = static_cast<double>(micro_batch_tokens(s)),
      .stragglers = s.stragglers};
  if (s.cost.kernels == KernelTimes::roofline) job.software.overheads = Overheads::none();
  if (s.workload != Workload::decode) job.decoding.draft_tokens = 0;
  if (serves(s.workload)) {
    job.layout.schedule = PipelineSchedule::one_f_one_b;
    job.layout.recompute = {};
  }
  return job;
}

}  // namespace switchyard
