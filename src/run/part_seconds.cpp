#include "run/part_seconds.h"

#include "cost/layer_cost.h"
#include "plan/phases.h"
#include "store/series.h"

namespace switchyard {

std::vector<double> read_part_seconds(const Result& result) {
  std::vector<double> stored = finished(result, "modelled/part_seconds");
  const std::vector<std::string> names = result.labels("modelled/part");
  const std::size_t width = names.size();
  if (width >= kPartNames.size() || width == 0) return stored;

  std::vector<double> parts(stored.size() / width * kPartNames.size());
  for (std::size_t i = 0; i < stored.size(); ++i) {
    const auto part = std::ranges::find(kPartNames, names[i % width]) - kPartNames.begin();
    parts.at(i / width * kPartNames.size() + part) = stored[i];
  }
  const std::vector<std::string> phases = result.labels("modelled/phase");
  const auto phase = std::ranges::find(phases, info(Phase::gradient_all_reduce).name);
  if (phase == phases.end()) return parts;
  const std::int64_t layers = result.shape("modelled/mean_seconds").at(1);
  std::int64_t pass = 0;
  for_each_pass(result, "modelled/mean_seconds", [&](std::span<const double> seconds) {
    double* const own = &parts.at(pass++ / layers * kPartNames.size());
    double& network = own[static_cast<int>(Part::network)];
    const double moved = std::min(network, seconds[phase - phases.begin()]);
    network -= moved;
    own[static_cast<int>(Part::gradients)] += moved;
  });
  return parts;
}

}  // namespace switchyard
