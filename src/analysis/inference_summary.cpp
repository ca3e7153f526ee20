#include "analysis/inference_summary.h"

#include "store/series.h"

namespace switchyard {

Inference read_inference(const Result& result) {
  Inference out{{"all", 0, mean(finished(result, "infer/loss"))}, {}};
  // An older release stored no more, also in the steps that a resumed run has from it.
  if (result.steps_done() == 0 || !result.has("infer/targets")) return out;
  const std::vector<double> targets = finished(result, "infer/targets");
  for (const std::string& name : result.labels("infer/domain")) out.domains.push_back({name});
  const std::size_t domains = out.domains.size();
  for (std::size_t i = 0; i < targets.size(); ++i) {
    out.domains[i % domains].targets += std::max(0.0, targets[i]);
    out.all.targets += std::max(0.0, targets[i]);
  }

  const auto read = [&](const char* dataset, double Quality::* figure) {
    if (!result.has(dataset)) return kNaN;
    std::vector<double> sums = finished(result, dataset);
    std::vector<double> by_domain(domains);
    for (std::size_t i = 0; i < sums.size(); ++i)
      by_domain[i % domains] += sums[i] = targets[i] > 0 ? sums[i] * targets[i] : 0;
    for (std::size_t d = 0; d < domains; ++d)
      out.domains[d].*figure = ratio(by_domain[d], out.domains[d].targets);
    // As for the loss, every step counts the same.
    double over_steps = 0;
    for (std::size_t first = 0; first < sums.size(); first += domains) {
      const double tokens = total(std::span(targets).subspan(first, domains));
      over_steps += tokens > 0 ? total(std::span(sums).subspan(first, domains)) / tokens : kNaN;
    }
    return over_steps / static_cast<double>(result.steps_done());
  };
  read("infer/domain_loss", &Quality::loss);
  out.all.dropless_loss = read("infer/dropless_loss", &Quality::dropless_loss);
  out.all.divergence = read("infer/divergence", &Quality::divergence);
  return out;
}

}  // namespace switchyard
