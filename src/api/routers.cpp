// The functions of switchyard/router.h.

#include <cmath>

#include "core/error.h"
#include "core/random.h"
#include "core/text.h"
#include "routers/device_tokens.h"
#include "routers/ranking.h"
#include "routers/registry.h"

namespace switchyard {
namespace {

/// A small batch on which a part's loss is a function of the logits alone: its choices, its state
/// and its sums stay as they first are, just as the gradient takes them to.
class LossProbe {
 public:
  static constexpr std::int32_t kTokens = 12, kExperts = 8, kChoices = 2;

  LossProbe(const RouterPart& part, const RouterSettings& settings)
      : part_(part),
        state_(part.start ? part.start(kExperts, settings)
                          : std::vector<float>(part.count ? kExperts : 0)),
        sums_(part.count ? state_.size() : 0),
        tokens_(tokens_for(settings)) {
    tokens_.facts.state = state_;
    for (std::int32_t e = 0; e < kExperts; ++e)
      tokens_.expert_nodes[e] = (tokens_.expert_devices[e] = e) / 4;
    score();
    std::vector<Choice> choices =
        part.select ? part.select(tokens_.input()) : std::vector<Choice>();
    for (std::int32_t t = 0; t < kTokens && !part.select; ++t) {
      for (const std::int32_t e : highest(tokens_.input().logits_of(t), kChoices))
        choices.push_back({t, e});
    }
    if (const std::string fault = tokens_.accept(choices, 0); !fault.empty())
      fail("select of the router \"{}\" {}", part.name, fault);
    if (part.count) part.count(tokens_.input(), sums_);
    tokens_.facts.sums = sums_;
  }

  /// With one logit moved.
  double loss(std::size_t i, float by, std::vector<float>& gradient) {
    const float before = std::exchange(tokens_.logits[i], tokens_.logits[i] + by);
    score();
    gradient.assign(tokens_.logits.size(), 0);
    const double value = part_.loss(tokens_.input(), gradient);
    tokens_.logits[i] = before;
    return value;
  }

 private:
  static DeviceTokens tokens_for(const RouterSettings& settings) {
    std::vector<float> logits(std::size_t{kTokens} * kExperts);
    RandomStream(0, Purpose::router).fill(logits, 1);
    Documents documents;
    documents.add(5, 0);
    documents.add(kTokens - 5, 1);
    std::vector<std::int32_t> ids(kTokens);
    for (std::int32_t t = 0; t < kTokens; ++t) ids[t] = t * t % 7;
    RouterInput shape;
    shape.experts = kExperts;
    shape.top_k = kChoices;
    shape.settings = &settings;
    return {shape, {{}, true, logits, documents, {}, ids}, 0, kTokens, DeviceId{}, {}};
  }

  void score() {
    tokens_.scores.clear();
    for (std::int32_t t = 0; t < kTokens; ++t) {
      for (const double share : softmax_of(tokens_.input().logits_of(t)))
        tokens_.scores.push_back(static_cast<float>(share));
    }
  }

  const RouterPart& part_;
  std::vector<float> state_;
  std::vector<double> sums_;
  DeviceTokens tokens_;
};

}  // namespace

void add_router(RouterPart part) {
  const auto needs = [&](bool holds, const std::string& what) {
    if (!holds) refuse("the router \"{}\" needs {}", part.name, what);
  };
  constexpr const char* kPlain =
      "of up to 64 lower-case letters, digits, \"-\" and \"_\", with a letter first";
  needs(is_plain_name(part.name), fmt::format("a name {}", kPlain));
  part.name = folded(part.name);
  needs(!is_built_in(part.name) && std::ranges::count(kOtherBuiltInParts, part.name) == 0,
        "a name that no built-in one has");
  for (const auto& [name, value] : part.settings)
    needs(is_plain_name(name) && std::isfinite(value),
          fmt::format("for its setting \"{}\" a finite default, and a name {}", name, kPlain));
  needs(part.adjust || part.select || part.loss || part.count,
        "one of adjust, select, loss and count");
  needs(part.count || !part.update, "a count for its update to read");
  needs(!part.state_is_bias || (part.scope == StateScope::global && (part.start || part.count)),
        "a state of the scope global, to be the router bias");
  needs(!part.source.empty(),
        "its source, whose hash results record; SWITCHYARD_SOURCE gives a file's");
  const std::string name = part.name;
  added_routers().insert_or_assign(name, std::move(part));
}

double check_gradient(const RouterPart& part, const RouterSettings& settings) {
  // Logits are float32, so a smaller step would drown in their rounding.
  constexpr float kStep = 0x1p-7F;
  if (!part.loss) refuse("the router \"{}\" has no loss to check", part.name);
  RouterSettings values = part.settings;
  for (const auto& [name, value] : settings) {
    if (!values.contains(name)) refuse("the router \"{}\" has no setting \"{}\"", part.name, name);
    values[name] = value;
  }
  LossProbe probe(part, values);
  std::vector<float> claimed, unused;
  probe.loss(0, 0, claimed);
  double difference = 0, of_claimed = 0, of_found = 0;
  for (std::size_t i = 0; i < claimed.size(); ++i) {
    const double found =
        (probe.loss(i, kStep, unused) - probe.loss(i, -kStep, unused)) / (2 * kStep);
    difference += (found - claimed[i]) * (found - claimed[i]);
    of_claimed += double{claimed[i]} * claimed[i];
    of_found += found * found;
  }
  if (of_claimed + of_found == 0)
    refuse(
        "the loss of the router \"{}\" does not change with the logits, so nothing was checked; is "
        "its weight 0?",
        part.name);
  return std::isfinite(difference) ? std::sqrt(difference / std::max(of_claimed, of_found))
                                   : INFINITY;
}

}  // namespace switchyard
