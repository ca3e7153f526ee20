#include "experiment/result_schema.h"

#include <fmt/format.h>

#include <bit>

#include "cost/layer_cost.h"
#include "plan/phases.h"
#include "routers/registry.h"

namespace switchyard {
namespace {

using enum Type;
using Datasets = std::vector<Dataset>;

// clang-format off
Datasets counts() {
  const std::vector<std::string> pass = {"step", "layer"};
  return {
    {"routing/demand", int64, {"step", "layer", "expert"}, "assignments", "asked for, before capacity"},
    {"routing/kept", int64, {"step", "layer", "expert"}, "assignments", "served, after capacity and rerouting"},
    {"routing/unserved", int64, pass, "tokens", "tokens that no expert serves: none chose them, or they lost every choice"},
    {"routing/tokens", int64, pass, "tokens", "tokens that are not padding"},
    {"routing/rerouted", int64, pass, "assignments", "kept by another expert than the one asked"},
    {"routing/slots", float64, pass, "slots", "of one expert in the capacity's scope, mean over devices; NaN if dropless"},
    {"routing/effective_factor", float64, pass, "1", "slots * experts / (top_k * tokens); NaN if dropless"},
    {"routing/busiest_load", int64, pass, "assignments", "the most that the experts of any one device serve"},
    {"placement/expert", int32, {"layer", "device", "slot"}, "1", "the expert in each slot at the start; -1 = empty"},
    {"traffic/tier_bytes", int64, {"step", "layer", "tier"}, "bytes", "dispatch payload by the outermost tier crossed, relays included; entry 0 stays on its device"},
    {"traffic/combine_bytes", int64, pass, "bytes", "combine payload that leaves a device"},
    {"traffic/padding_bytes", int64, pass, "bytes", "the part of the dispatch payload leaving a device that is empty slots"},
    {"traffic/index_bytes", int64, pass, "bytes", "beside the payload: a 4-byte index and weight for each assignment that leaves a device"},
    {"balance/local", float64, pass, "1", "unweighted auxiliary loss, mean over devices; NaN if the source has no scores"},
    {"balance/global", float64, pass, "1", "the same with the counts of all devices"},
  };
}

Datasets by_device() {
  const std::vector<std::string> axes = {"step", "layer", "device"};
  return {
    {"traffic/sent", int64, axes, "bytes", "dispatch payload to other devices, relayed tokens included"},
    {"traffic/received", int64, axes, "bytes", "dispatch payload from other devices, tokens to relay included"},
    {"routing/load", int64, axes, "assignments", "served by the device's experts"},
    {"routing/dropped", int64, axes, "assignments", "lost by the device's own tokens"},
    {"modelled/seconds", float64, {"step", "layer", "device", "modelled/phase"}, "s", "predicted time on the topology; waiting is a phase of its own"},
  };
}

Datasets modelled() {
  const std::vector<std::string> pass = {"step", "layer"};
  return {
    {"modelled/step_seconds", float64, {"step"}, "s", "predicted time of the layers, until the last device is done"},
    {"modelled/part_seconds", float64, {"step", "part"}, "s", "the same, split by cause"},
    {"modelled/mean_seconds", float64, {"step", "layer", "modelled/phase"}, "s", "predicted time, mean over devices"},
    {"modelled/all_to_all_seconds", float64, pass, "s", "dispatch and combine, forward and backward, of the device that spends longest on them"},
    {"modelled/slowdown", float64, pass, "1", "how many times as long the slowest device's compute takes, with stragglers and random delays"},
    {"modelled/critical_device", int32, pass, "1", "the device with the longest compute"},
    {"modelled/critical_device_seconds", float64, pass, "s", "that compute, forward"},
    {"modelled/critical_expert", int32, pass, "1", "that device's busiest expert; -1 = none"},
    {"modelled/critical_link", int32, {"step", "layer", "link_part"}, "1", "the busiest link: its tier, from 0, and the first device behind each end; -1 = a switch, or no link"},
    {"modelled/critical_link_seconds", float64, pass, "s", "how long it is busy in one exchange"},
    {kStepBudget.seconds, float64, {"step", "error_source"}, "s", "the step, split by the model that its time comes from"},
    {kStepBudget.spread, float64, {"step", "error_source", "side"}, "1", "how far the 80% range of each of those reaches, as the natural logarithm of a ratio"},
    {kFullModelBudget.seconds, float64, {"step", "error_source"}, "s", "a step of the full model, split by the model that its time comes from"},
    {kFullModelBudget.spread, float64, {"step", "error_source", "side"}, "1", "how far the 80% range of each of those reaches, as the natural logarithm of a ratio"},
    {kJobPartSeconds, float64, {"step", "job_part"}, "s", "a step of the full model, split by cause; a mean over the pipeline stages"},
    {kTurnSeconds, float64, {"step", "turn"}, "s", "the mean stage's time in each kind of turn, under even routing"},
    {kStageBytes, float64, {"step", "stage", "memory_part"}, "bytes", "on the fullest device of each pipeline stage"},
  };
}

Datasets spans() {
  return {
    {kSpanKeys, int32, {"span", "span_key"}, "1", fmt::format("step 0 of the full model; -1 = none. Streams: {}. Activities: {}", fmt::join(kStreamNames, ", "), fmt::join(kActivityNames, ", "))},
    {kSpanSeconds, float64, {"span", "span_time"}, "s", "when each of those spans starts, and how long it lasts"},
  };
}

Datasets measured() {
  const std::vector<std::string> axes = {"step", "layer", "rank"};
  return {
    {"measured/seconds", float64, {"step", "layer", "rank", "phase"}, "s", "wall time; waiting is a phase of its own, and an exchange has only what compute does not hide"},
    {"measured/step_seconds", float64, {"step"}, "s", "the slowest rank's time for the whole step, recording apart"},
    {"measured/bytes", int64, axes, "bytes", "routed tokens really sent to other ranks, in all of the layer's exchanges"},
    {"measured/dispatch_bytes", int64, axes, "bytes", "the part of those in the forward dispatch"},
    {"measured/gradient_bytes", int64, axes, "bytes", "partial sums of weight gradients sent to other ranks"},
    {"measured/rows", int64, axes, "rows", "routed tokens that the rank's experts computed, padding included"},
    {"measured/weight_passes", int64, axes, "1", "times that an expert's weights were read or its gradient was written"},
    {"execute/checksum", int64, {"step"}, "1", "a hash of the bits of every output and gradient; in training, of the updated weights"},
  };
}

Datasets phase_spans(const std::string& group, const std::string& who) {
  const std::vector<std::string> axes = {group + "/span_step", "layer", who, group + "/phase_span"};
  return {
    {group + "/span_start", float64, axes, "s", "when a stretch of a phase starts, from its step's start; NaN = none"},
    {group + "/span_seconds", float64, axes, "s", "how long it lasts"},
    {group + "/span_phase", int32, axes, "1", "its place on this group's phase axis"},
    {group + "/span_track", int32, axes, "1", "0 = one thing after another; beside those, 1 = an exchange of tokens, 2 = the gradient all-reduce"},
  };
}

Datasets training() {
  const std::vector<std::string> pass = {"step", "layer"};
  return {
    {"train/loss", float64, {"step"}, "nats", "mean cross-entropy a token, before the step's update"},
    {"train/learning_rate", float64, {"step"}, "1", "of the step's update"},
    {"train/gradient_norm", float64, {"step"}, "1", "of all weights, before clipping"},
    {"train/balance_loss", float64, pass, "1", "unweighted, at the scope that is balanced: global for the method bias, local for none"},
    {"train/z_loss", float64, pass, "1", "unweighted: the mean square of the logsumexp of the router's logits"},
    {"train/divergence", byte, {"character"}, "1", "ASCII text, then zeros: the step and cause, if the run diverged"},
    {"routing/entropy", float64, pass, "bits", "of the demand over the experts; log2(experts) if it is even"},
    {"routing/dead_experts", int64, pass, "experts", "those that no token asked for"},
    {"validation/loss", float64, {"domain"}, "nats", "mean cross-entropy a token on held-out documents, after the last step"},
    {"validation/targets", int64, {"domain"}, "tokens", "that were predicted"},
    {"validation/load", int64, {"domain", "layer", "expert"}, "assignments", "asked for on those documents"},
  };
}

Datasets inference(bool divergence) {
  const std::vector<std::string> axes = {"step", "domain"};
  Datasets all = {
    {"infer/loss", float64, {"step"}, "nats", "mean cross-entropy a predicted token"},
    {"infer/targets", int64, axes, "tokens", "that were predicted"},
    {"infer/domain_loss", float64, axes, "nats", "their mean cross-entropy; NaN without any"},
    {"infer/load", int64, {"step", "domain", "layer", "expert"}, "assignments", "asked for by each domain's tokens, before drops"},
  };
  if (!divergence) return all;
  all.push_back({"infer/dropless_loss", float64, axes, "nats", "the same for the model without drops, and with its own gate"});
  all.push_back({"infer/divergence", float64, axes, "nats", "mean Kullback-Leibler divergence of a token's prediction from that model's: KL(dropless, this run)"});
  return all;
}

Datasets placing() {
  return {
    {"placement/history", int32, {"placement_step", "layer", "position", "slot"}, "1", "each EP group's experts from that step on; -1 = empty"},
    {"placement/moved_bytes", int64, {"step", "layer"}, "bytes", "weights and optimiser's state that are modelled as moving before the step"},
  };
}

Datasets trace(bool weights, bool ragged) {
  const std::vector<std::string> axes = {"step", "layer", "trace/token", "choice"};
  Datasets all = {{"trace/expert_ids", int32, axes, "1", "the experts that each token asked for; -1 = none"}};
  if (weights) all.push_back({"trace/gate_weights", float32, axes, "1", "their scores"});
  if (ragged) all.push_back({"trace/padding", int32, {"step", "layer", "trace/token"}, "1", "1 for padding, which tells it from a token without an expert"});
  return all;
}

Datasets tensors(const Settings& s) {
  const bool backward = s.execute.backward;
  Datasets all = {
    {"tensors/expert_ids", int32, {"token", "choice"}, "1", "the expert that served each choice; -1 = none"},
    {"tensors/gate_weights", float32, {"token", "choice"}, "1", "the weight that each choice was given"},
  };
  const auto add = [&](bool present, const std::string& name, const std::vector<std::string>& axes, const std::string& what) {
    if (!present) return;
    all.push_back({"tensors/" + name, float32, axes, "1", what});
    if (backward) all.push_back({"tensors/grad_" + name, float32, axes, "1", "gradient of " + what});
  };
  const bool gated = s.model.activation != kernels::Activation::relu;
  const bool shared = s.model.shared_experts > 0;
  const bool latent = s.execute.expert_latent > 0;
  const std::string routed = latent ? "latent" : "d";
  add(true, "input", {"token", "d"}, "the input, after the norm");
  add(true, "output", {"token", "d"}, "the output, before the residual");
  add(s.has_routers(), "router", {"d", s.model.zero_experts > 0 ? "router_output" : "expert"}, "the gate's weights");
  add(true, "w_in", {"expert", routed, "ff"}, "the experts' first matrix; if gated, its linear half");
  add(gated, "w_gate", {"expert", routed, "ff"}, "the activated half of the experts' first matrix");
  add(true, "w_out", {"expert", "ff", routed}, "the experts' second matrix");
  add(latent, "latent_down", {"d", "latent"}, "the projection before dispatch");
  add(latent, "latent_up", {"latent", "d"}, "the projection after combine");
  add(shared, "shared_w_in", {"d", "shared_ff"}, "w_in of the shared experts, side by side");
  add(shared && gated, "shared_w_gate", {"d", "shared_ff"}, "w_gate of the shared experts, side by side");
  add(shared, "shared_w_out", {"shared_ff", "d"}, "w_out of the shared experts, stacked");
  return all;
}
// clang-format on

bool has_spans(const Settings& s) { return s.has_workload() || s.whole.layout.pipeline_stages > 1; }

SpanRoom room_for(const Settings& s, std::int64_t tracks, std::int64_t a_batch) {
  constexpr std::int64_t kMostSteps = 32, kUsualSlots = 1 << 18, kMostSlots = 1 << 22;
  const std::int64_t slots = a_batch * s.batches_a_step();
  const std::int64_t a_step = slots * s.model.layers * tracks;
  // A large job has those of its first two steps, of which one is warm.
  const std::int64_t steps = std::clamp<std::int64_t>(kUsualSlots / a_step, 2, kMostSteps);
  return {steps * a_step <= kMostSlots ? std::min(steps, s.steps) : 0, slots};
}

std::vector<Axis> axes(const Experiment& experiment, std::int64_t ranks) {
  const Settings& s = experiment.settings;
  const std::vector<std::string> tiers = distance_names(experiment.topology);
  const auto& matrix_steps = s.record.matrix_steps;
  std::vector<std::int64_t> placings;
  for (std::int64_t step = 0; s.placement.every > 0 && step < s.steps; step += s.placement.every)
    placings.push_back(step);
  const std::int64_t tokens = std::int64_t{s.devices} * s.batch.tokens_per_device;
  const SpanRoom measured_room = measured_span_room(experiment, ranks);
  const SpanRoom modelled_room = modelled_span_room(experiment);
  return {
      {"step", s.steps, "step"},
      {"placement_step",
       std::ssize(placings),
       "step before which experts are placed",
       {},
       placings},
      {"position", s.placement.ep_size, "a device's place in its EP group"},
      {"trace/token",
       tokens * s.batches_a_step(),
       "batch after batch, device after device",
       {},
       {},
       true},
      {"layer", s.model.layers, "MoE layer"},
      {"expert", s.model.experts, "routed expert"},
      {"device", s.devices, "device of the topology"},
      {"slot", experiment.slots_per_device(), "a device's place for an expert"},
      {"tier", std::ssize(tiers), "the outermost tier crossed", tiers},
      {"matrix_step", std::ssize(matrix_steps), "step whose matrix is kept", {}, matrix_steps},
      {"source", s.devices, "the token's device"},
      {"destination", s.devices, "the expert's device"},
      {"domain", std::ssize(experiment.domains), "of the corpus", experiment.domains},
      {"character", 160, "position in the text", {}, {}, true},
      {"rank", ranks, "process"},
      {"phase", MeasuredPhases::size(), "part of a layer", MeasuredPhases::names()},
      {"modelled/phase", ModelledPhases::size(), "part of a layer", ModelledPhases::names()},
      {"part", kPartNames.size(), "cause of time", {kPartNames.begin(), kPartNames.end()}},
      {"error_source",
       kErrorSourceNames.size(),
       "a model of time",
       {kErrorSourceNames.begin(), kErrorSourceNames.end()}},
      {"job_part",
       kJobPartNames.size(),
       "cause of time",
       {kJobPartNames.begin(), kJobPartNames.end()}},
      {"turn",
       kTurnKinds,
       "what a stage does",
       {kActivityNames.begin(), kActivityNames.begin() + kTurnKinds}},
      {"stage", s.whole.layout.pipeline_stages, "pipeline stage"},
      {"memory_part",
       kMemoryPartNames.size(),
       "what is kept",
       {kMemoryPartNames.begin(), kMemoryPartNames.end()}},
      {"span",
       has_spans(s) ? most_spans(experiment.job_spec()) : 0,
       "turn or operation",
       {},
       {},
       true},
      {"measured/span_step", measured_room.steps, "step"},
      {"measured/phase_span", measured_room.slots, "in the order of their starts", {}, {}, true},
      {"modelled/span_step", modelled_room.steps, "step"},
      {"modelled/phase_span", modelled_room.slots, "in the order of their starts", {}, {}, true},
      {"span_key", 5, "what names a span", {"stage", "stream", "activity", "micro_batch", "place"}},
      {"span_time", 2, "of a span", {"start", "duration"}},
      {"side", 2, "of a modelled figure", {"below", "above"}},
      {"link_part", 3, "what names a link", {"tier", "from", "to"}},
      {"token", tokens, "device after device"},
      {"choice", experiment.choice_width(), "best first"},
      {"d", s.execute.d_model, "executed model width"},
      {"latent", s.execute.expert_latent, "executed width of routed tokens"},
      {"router_output", s.router_outputs(), "routed experts, then zero-computation experts"},
      {"ff", s.execute.d_ff, "executed hidden width"},
      {"shared_ff", std::int64_t{s.execute.d_ff} * s.model.shared_experts,
       "hidden width of all shared experts"}};
}

}  // namespace

SpanRoom measured_span_room(const Experiment& experiment, std::int64_t ranks) {
  const Settings& s = experiment.settings;
  if (s.mode == Mode::plan) return {};
  const std::int64_t hops = experiment.layer_spec().exchange.hops();
  // Each way, a hop has copying, waiting and moving, and waiting may cut the last in two.
  const std::int64_t pass = 20 + s.execute.chunks * (2 + 8 * hops);
  const std::int64_t gradients =
      (s.execute.overlaps() ? 32 : 2) *
      static_cast<std::int64_t>(std::bit_width(std::uint64_t(ranks - 1)));
  return room_for(s, ranks, s.execute.backward ? 2 * pass + gradients : pass);
}

SpanRoom modelled_span_room(const Experiment& experiment) {
  const Settings& s = experiment.settings;
  if (s.cost.chunks == 1 || !s.record.per_device || s.has_workload()) return {};
  const std::int64_t hops = experiment.layer_spec().exchange.hops();
  return room_for(s, s.devices,
                  (s.execute.backward ? 2 : 1) * (12 + s.cost.chunks * (4 + 4 * hops)));
}

double matrix_bytes(const Settings& settings) {
  return 8.0 * settings.model.layers * settings.devices * settings.devices;
}

double per_device_bytes(const Settings& settings) {
  const std::int64_t series = std::ssize(by_device()) - 1 + std::int64_t{ModelledPhases::size()};
  return 8.0 * static_cast<double>(series * settings.steps) * settings.model.layers *
         settings.devices;
}

Schema result_schema(const Experiment& experiment, std::int64_t ranks) {
  const Settings& s = experiment.settings;
  Schema schema{axes(experiment, ranks), counts()};
  const auto add = [&](bool present, const Datasets& more) {
    if (present) schema.datasets.insert(schema.datasets.end(), more.begin(), more.end());
  };
  add(true, modelled());
  for (const FullModelDataset& one : kFullModelDatasets) {
    add(one.only == Workload::none || (serves(s.workload) && s.workload >= one.only),
        {{one.path, float64, {"step"}, one.units, one.description}});
  }
  add(has_spans(s), spans());
  add(s.record.per_device, by_device());
  add(!s.record.matrix_steps.empty(), {{"traffic/matrix",
                                        int64,
                                        {"matrix_step", "layer", "source", "destination"},
                                        "bytes",
                                        "dispatch payload before any relay, diagonal included"}});
  add(s.mode != Mode::plan, measured());
  add(measured_span_room(experiment, ranks).steps > 0, phase_spans("measured", "rank"));
  add(modelled_span_room(experiment).steps > 0, phase_spans("modelled", "device"));
  add(s.mode == Mode::train, training());
  add(s.mode == Mode::infer, inference(s.record.divergence));
  add(s.record.tensors, tensors(s));
  add(s.placement.every > 0, placing());
  add(s.record.trace, trace(experiment.scores != Scores::none, experiment.ragged_width > 0));
  add(s.model.zero_experts > 0, {{"routing/zero_choices",
                                  int64,
                                  {"step", "layer"},
                                  "assignments",
                                  "of zero-computation experts, which routing/demand leaves out"}});
  add(std::ranges::any_of(parts_for(s.routing.gate),
                          [](const RouterPart& part) { return bool(part.loss); }),
      {{"balance/router_loss",
        float64,
        {"step", "layer"},
        "1",
        "the entropy loss and users' own, weighted; mean over devices and batches"}});
  add(experiment.inputs.contains("train.teacher"),
      {{"train/teacher_divergence",
        float64,
        {"step"},
        "nats",
        "mean Kullback-Leibler divergence of a token's prediction from the teacher's: KL(teacher, "
        "student)"}});
  for (const auto& [key, input] : experiment.inputs) {
    if (input.shipped || input.is_folder() || input.size() > kEmbedLimit) continue;
    const std::string& name = kInputNames.at(key);
    schema.axes.push_back({name + "_byte", input.size(), "position in the file", {}, {}, true});
    add(true, {{"inputs/" + name, byte, {name + "_byte"}, "1", "a copy of the file " + key}});
  }
  return schema;
}

}  // namespace switchyard
