#include "sources/custom_source.h"

#include <cmath>

#include "config/job_sizes.h"
#include "core/error.h"
#include "experiment/custom_gate.h"

namespace switchyard {
namespace {

class CustomSource final : public Source {
 public:
  explicit CustomSource(const Experiment& experiment)
      : s_(experiment.settings), gate_(custom_gates().at(s_.routing.custom)) {
    if (const auto corpus = experiment.inputs.find("batch.corpus");
        corpus != experiment.inputs.end())
      sequences_ = sequences_of(corpus_.emplace(corpus->second), s_, tokens_read(s_));
  }

  void route(Pass pass, DeviceId device, Assignments& out) const override {
    Text text;
    if (sequences_) sequences_->append(pass.step * s_.devices + index(device), text);
    std::vector<std::int32_t> domains = text.documents.of_row;
    for (std::int32_t& domain : domains) domain = text.documents.domain[domain];
    std::vector<std::int32_t> experts(out.size(), -1);
    std::ranges::fill(out.score, 1 / static_cast<float>(out.width));
    gate_({static_cast<std::uint64_t>(s_.seed), pass.step, pass.layer, index(device), out.tokens,
           s_.router_outputs(), out.width, text.ids, domains},
          {experts, out.score});
    for (std::int32_t i = 0; i < out.size(); ++i) {
      const auto earlier = std::span(experts).subspan(i - i % out.width, i % out.width);
      if (experts[i] < 0 || experts[i] >= s_.router_outputs() ||
          std::ranges::count(earlier, experts[i]) > 0 || !std::isfinite(out.score[i]) ||
          out.score[i] < 0) {
        fail(
            "step {}, layer {}: the gate \"{}\" gave token {} of device {} the expert {} with "
            "weight "
            "{}; a token needs {} from 0 to {}, with finite weights from 0",
            pass.step, pass.layer, s_.routing.custom, i / out.width, index(device), experts[i],
            out.score[i], counted(out.width, "different expert"), s_.router_outputs() - 1);
      }
      out.expert[i] = ExpertId{experts[i]};
    }
  }

 private:
  const Settings& s_;
  const Gate& gate_;
  std::optional<Corpus> corpus_;
  std::optional<Sequences> sequences_;
};

}  // namespace

std::unique_ptr<Source> custom_source(const Experiment& experiment) {
  return std::make_unique<CustomSource>(experiment);
}

}  // namespace switchyard
