#include "record/trace_record.h"

#include "comm/all_to_all_buffer.h"
#include "core/error.h"
#include "core/interrupt.h"

namespace switchyard {

TraceRecord::TraceRecord(const Experiment& experiment, const ExecutionContext& exec)
    : s_(experiment.settings),
      exec_(exec),
      width_(experiment.choice_width()),
      padding_(experiment.ragged_width > 0
                   ? std::size_t(exec.devices().count) * s_.batch.tokens_per_device
                   : 0),
      experts_(std::size_t(exec.devices().count) * s_.batch.tokens_per_device * width_),
      scores_(experiment.scores == Scores::none ? 0 : experts_.size()) {}

void check_width(const Assignments& assignments, std::int32_t width) {
  if (assignments.width <= width) return;
  fail("a token has {}, but at most {} are recorded; limit them with routing.max_k",
       counted(assignments.width, "expert"), width);
}

void TraceRecord::add(const Routed& routed) {
  const std::int32_t tokens = s_.batch.tokens_per_device;
  Assignments padded;  // T5's decoder has fewer tokens
  if (routed.asked.tokens < tokens)
    padded.spread(routed.asked, tokens / s_.batch.sequence_length, tokens);
  const Assignments& asked = padded.tokens > 0 ? padded : routed.asked;
  check_width(asked, width_);
  const std::int64_t first =
      std::int64_t{index(routed.device) - index(exec_.devices().first)} * tokens;
  for (std::int64_t t = 0; t < tokens; ++t) {
    if (!padding_.empty()) padding_[first + t] = asked.real[t] == 0 ? 1 : 0;
    for (std::int64_t j = 0, i = t * asked.width, at = (first + t) * width_; j < width_;
         ++j, ++i, ++at) {
      const bool chosen = j < asked.width && is_served(asked.state[i]);
      experts_[at] = chosen ? ExpertId{asked.column(i)} : ExpertId::none;
      if (!scores_.empty()) scores_[at] = chosen ? asked.score[i] : 0;
    }
  }
}

void TraceRecord::write(Pass pass, File* file) {
  const auto write = [&]<class T>(const char* dataset, std::vector<T> values, std::int32_t width) {
    gather_to_root(exec_.transport, values, width);
    if (file == nullptr) return;
    file->write<T>(dataset, {pass.step, pass.layer}, values,
                   std::int64_t{pass.micro_batch} * s_.devices * s_.batch.tokens_per_device);
  };
  write("trace/expert_ids", experts_, width_);
  if (!scores_.empty()) write("trace/gate_weights", scores_, width_);
  if (!padding_.empty()) write("trace/padding", padding_, 1);
}

namespace {

/// The most choices that any token of a result has.
std::int64_t widest_token(const Result& result) {
  const Shape64 shape = result.shape("trace/expert_ids");
  std::int64_t widest = 1;
  for (std::int64_t pass = 0; pass < result.steps_done() * shape[1]; ++pass) {
    check_interrupt();
    const auto ids =
        result.read_at<std::int32_t>("trace/expert_ids", {pass / shape[1], pass % shape[1]});
    for (std::int64_t i = 0; i < std::ssize(ids); ++i) {
      if (ids[i] >= 0) widest = std::max(widest, i % shape[3] + 1);
    }
  }
  return widest;
}

}  // namespace

TraceShape export_trace(const Result& result, const std::filesystem::path& output, bool replace) {
  if (!result.has("trace")) {
    refuse("{}: did not keep its routing; run it again with --set record.trace=true",
           result.name());
  }
  const Settings s = settings_of(result);
  const std::int64_t layers = s.model.layers;
  const bool ragged = result.has("trace/padding");
  const std::int64_t k = ragged ? widest_token(result) : s.routing.gate.top_k;
  const std::int64_t tokens =
      std::int64_t{s.batches_a_step()} * s.devices * s.batch.tokens_per_device;
  const TraceShape shape{TraceKind::ids,
                         result.steps_done() * tokens,
                         layers,
                         k,
                         result.has("trace/gate_weights"),
                         true,
                         false,
                         ragged};
  TraceLabel label{s.model.experts, s.routing.gate.top_k};
  for (const char* key : kTraceModelKeys) {
    if (const auto value = find_setting(key, "switchyard").get(s))
      label.model += fmt::format("{} = {}\n", key, value->toml());
  }
  TraceWriter writer(output, shape, label, replace);
  const std::int64_t block = divide_up(1 << 20, layers * k);
  for (std::int64_t first = 0, count = 0; first < shape.rows; first += count) {
    check_interrupt();
    count = std::min(block, tokens - first % tokens);
    const auto by_token = [&](const char* dataset) {
      Slab box{{first / tokens, 0, first % tokens, 0}, {1, layers, count, k}};
      box.start.resize(result.shape(dataset).size());
      box.count.resize(box.start.size());
      const auto stored = result.read<double>(dataset, box);
      const std::int64_t each = std::ssize(stored) / (layers * count);
      std::vector<double> turned(stored.size());
      for (std::int64_t row = 0; row < layers * count; ++row)
        std::copy_n(&stored[row * each], each,
                    &turned[(row % count * layers + row / count) * each]);
      return turned;
    };
    std::vector<std::int64_t> documents(count);
    for (std::int64_t t = 0; t < count; ++t)
      documents[t] = (first + t) / std::max(1, s.batch.sequence_length);
    writer.write(first, by_token("trace/expert_ids"),
                 shape.has_weights ? by_token("trace/gate_weights") : std::vector<double>(),
                 documents, ragged ? by_token("trace/padding") : std::vector<double>());
  }
  writer.commit();
  return shape;
}

}  // namespace switchyard
