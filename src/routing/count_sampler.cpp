#include "routing/count_sampler.h"

namespace switchyard {
namespace {

class CountSampler final : public Source {
 public:
  CountSampler(std::uint64_t seed, std::span<const double> counts, std::int32_t experts,
               std::int32_t k, GroupLimit limit)
      : seed_(seed), experts_(experts) {
    for (std::size_t first = 0; first < counts.size(); first += experts)
      layers_.emplace_back(counts.subspan(first, experts), k, limit);
  }

  void route(Pass pass, DeviceId device, Assignments& out) const override {
    SystematicDraw layer = layers_[pass.layer];
    RandomStream stream(seed_, Purpose::sampler, pass, index(device));
    const std::int32_t tokens_an_order = experts_ / out.width;
    for (std::int64_t token = 0; token < out.tokens; ++token) {
      if (token % tokens_an_order == 0) layer.shuffle_experts(stream);
      layer.shuffle_groups(stream);
      layer.draw(stream, std::span(out.expert).subspan(token * out.width, out.width));
    }
    std::ranges::fill(out.score, 1.0F / static_cast<float>(out.width));
  }

 private:
  std::uint64_t seed_;
  std::int32_t experts_;
  std::vector<SystematicDraw> layers_;
};

}  // namespace

std::unique_ptr<Source> count_sampler(std::uint64_t seed, std::span<const double> counts,
                                      std::int32_t experts, std::int32_t k, GroupLimit limit) {
  return std::make_unique<CountSampler>(seed, counts, experts, k, limit);
}

}  // namespace switchyard
