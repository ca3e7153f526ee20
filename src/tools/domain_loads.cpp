#include "tools/domain_loads.h"

#include "config/unresolved.h"
#include "core/error.h"
#include "formats/json_output.h"
#include "tools/load_windows.h"

namespace switchyard {
namespace {

struct DomainLoads {
  std::string of;
  std::vector<std::string> domains;
  std::vector<std::int64_t> counts;  ///< [domain, layer, expert]
};

DomainLoads inferred_loads(const Result& result) {
  DomainLoads loads{"the text that the model read", result.labels("infer/domain"), {}};
  for (std::int64_t step = 0; step < result.steps_done(); ++step) {
    const auto counts = result.read_at<std::int64_t>("infer/load", {step});
    loads.counts.resize(counts.size());
    // The steps that a resumed run has from an older release hold −1.
    for (std::size_t i = 0; i < counts.size(); ++i)
      loads.counts[i] += std::max<std::int64_t>(counts[i], 0);
  }
  return loads;
}

DomainLoads traced_loads(const Result& result) {
  const Experiment replay = resolve(UnresolvedConfig::load(result.name()));
  const Input& input = replay.inputs.at("routing.trace");
  if (input.hash() != result.required("trace_xxh128"))
    refuse("{} has changed since {} was made; restore it", input.name(), result.name());
  const Trace trace(input);
  if (!trace.shape().has_domains)
    refuse("{}: has no domains; give it a dataset token_domain", trace.name());
  const auto [numbers, windows] = domain_windows(replay);
  const std::vector<std::string> names = trace.domain_names();
  DomainLoads loads{"the tokens of the trace", {}, {}};
  for (std::size_t d = 0; d < numbers.size(); ++d) {
    const bool named = numbers[d] >= 0 && numbers[d] < std::ssize(names);
    loads.domains.push_back(named ? names[numbers[d]] : std::to_string(numbers[d]));
    for (const auto& layer : windows)
      for (const double count : layer[d]) loads.counts.push_back(std::llround(count));
  }
  return loads;
}

DomainLoads domain_loads_of(const Result& result, const Settings& s) {
  if (s.mode == Mode::train && result.validated()) {
    return {"held-out text", result.labels("validation/domain"),
            result.read_at<std::int64_t>("validation/load")};
  }
  if (s.mode == Mode::infer && result.has("infer/load")) return inferred_loads(result);
  if (s.routing.source == SourceName::trace) return traced_loads(result);
  refuse(
      "{}: has no loads by domain; those come from a finished training run, from mode = \"infer\", "
      "or from a trace with domains",
      result.name());
}

}  // namespace

std::string export_domain_loads(const Result& result) {
  const Settings s = settings_of(result);
  const DomainLoads loads = domain_loads_of(result, s);
  if (std::ssize(loads.counts) != std::ssize(loads.domains) * s.model.layers * s.model.experts)
    refuse("{}: is damaged: its loads by domain are not of its model's shape", result.name());
  Json counts = Json::array();
  for (auto at = loads.counts.begin(); at != loads.counts.end();) {
    Json& layers = counts.emplace_back(Json::array());
    for (std::int32_t layer = 0; layer < s.model.layers; ++layer, at += s.model.experts)
      layers.push_back(std::vector(at, at + s.model.experts));
  }
  return dump({{"of", loads.of}, {"domains", loads.domains}, {"counts", counts}}) + '\n';
}

}  // namespace switchyard
