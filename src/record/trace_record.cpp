#include "record/trace_record.h"

#include "comm/all_to_all_buffer.h"
#include "core/error.h"
#include "core/interrupt.h"

namespace switchyard {

TraceRecord::TraceRecord(const Experiment& experiment, const ExecutionContext& exec)
    : s_(experiment.settings),
      exec_(exec),
      experts_(std::size_t(exec.devices().count) * s_.batch.tokens_per_device *
               s_.routing.gate.top_k),
      scores_(experiment.scores == Scores::none ? 0 : experts_.size()) {}

void TraceRecord::add(const Routed& routed) {
  const std::int32_t tokens = s_.batch.tokens_per_device;
  Assignments padded;  // T5's decoder has fewer tokens
  if (routed.asked.tokens < tokens)
    padded.spread(routed.asked, tokens / s_.batch.sequence_length, tokens);
  const Assignments& asked = padded.tokens > 0 ? padded : routed.asked;
  const std::int64_t first =
      std::int64_t{index(routed.device) - index(exec_.devices().first)} * asked.size();
  for (std::int32_t i = 0; i < asked.size(); ++i) {
    const bool wanted = asked.state[i] == State::wanted;
    experts_[first + i] = wanted ? asked.expert[i] : ExpertId::none;
    if (!scores_.empty()) scores_[first + i] = wanted ? asked.score[i] : 0;
  }
}

void TraceRecord::write(Pass pass, File* file) {
  const auto write = [&]<class T>(const char* dataset, std::vector<T> values) {
    gather_to_root(exec_.transport, values, s_.routing.gate.top_k);
    if (file == nullptr) return;
    file->write<T>(dataset, {pass.step, pass.layer}, values,
                   std::int64_t{pass.micro_batch} * s_.devices * s_.batch.tokens_per_device);
  };
  write("trace/expert_ids", experts_);
  if (!scores_.empty()) write("trace/gate_weights", scores_);
}

TraceShape export_trace(const Result& result, const std::filesystem::path& output, bool replace) {
  if (!result.has("trace")) {
    refuse("{}: did not keep its routing; run it again with --set record.trace=true",
           result.name());
  }
  const Settings s = settings_of(result);
  const std::int64_t layers = s.model.layers;
  const std::int64_t k = s.routing.gate.top_k;
  const std::int64_t tokens =
      std::int64_t{s.batches_a_step()} * s.devices * s.batch.tokens_per_device;
  const TraceShape shape{TraceKind::ids,
                         result.steps_done() * tokens,
                         layers,
                         k,
                         result.has("trace/gate_weights"),
                         true};
  TraceLabel label{s.model.experts, k};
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
      const auto stored = result.read<double>(
          dataset, {{first / tokens, 0, first % tokens, 0}, {1, layers, count, k}});
      std::vector<double> turned(stored.size());
      for (std::int64_t row = 0; row < layers * count; ++row)
        std::copy_n(&stored[row * k], k, &turned[(row % count * layers + row / count) * k]);
      return turned;
    };
    std::vector<std::int64_t> documents(count);
    for (std::int64_t t = 0; t < count; ++t)
      documents[t] = (first + t) / std::max(1, s.batch.sequence_length);
    writer.write(first, by_token("trace/expert_ids"),
                 shape.has_weights ? by_token("trace/gate_weights") : std::vector<double>(),
                 documents);
  }
  writer.commit();
  return shape;
}

}  // namespace switchyard
