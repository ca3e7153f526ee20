#include "routers/device_tokens.h"

#include <cmath>

#include "core/reuse.h"

namespace switchyard {
namespace {

std::int32_t nearest_copy(const Placement& placement, ExpertId expert, DeviceId from,
                          std::int32_t node_size) {
  const DeviceRange group = placement.group_of(from);
  const ReplicaRule own_then_node{{1, node_size}};
  return index(
      group[nearest(placement.group(from).replicas(expert), group.first, from, own_then_node)[0]]);
}

bool is_constant(const Choice& choice) { return !std::isnan(choice.weight); }

}  // namespace

DeviceTokens::DeviceTokens(const RouterInput& shape, const ScoredRows& scored, std::int64_t first,
                           std::int32_t rows, DeviceId device, RouterSite site)
    : facts(shape), all_rows(rows) {
  const Documents& all = scored.documents;
  logits.reserve(std::size_t(rows) * facts.experts);
  for (std::int32_t r = 0, document = -1; r < rows; ++r) {
    const std::int64_t row = first + r;
    const std::int32_t run = all.of_row[row];
    if (all.domain[run] == Documents::kPadding) continue;
    if (all.bounds[run] == row) ++document;
    row_of.push_back(r);
    documents.push_back(document);
    domains.push_back(all.domain[run]);
    if (!scored.ids.empty()) ids.push_back(scored.ids[row]);
    const auto own = scored.logits.subspan(row * facts.experts, facts.experts);
    logits.insert(logits.end(), own.begin(), own.end());
  }
  facts.step = scored.pass.step;
  facts.micro_batch = scored.pass.micro_batch;
  facts.layer = scored.pass.layer;
  facts.training = scored.training;
  facts.tokens = static_cast<std::int32_t>(row_of.size());
  facts.device = site.devices > 0 ? index(device) : 0;
  facts.node = facts.device / site.node_size;

  expert_devices.assign(facts.experts, facts.device);
  const bool placed = scored.placement != nullptr && site.devices > 0 && facts.tokens > 0;
  for (std::int32_t e = 0; placed && e < scored.placement->experts(); ++e)
    expert_devices[e] = nearest_copy(*scored.placement, ExpertId{e}, device, site.node_size);
  for (const std::int32_t holder : expert_devices) expert_nodes.push_back(holder / site.node_size);
}

RouterInput DeviceTokens::input(bool for_the_choice) const {
  RouterInput in = facts;
  in.logits = for_the_choice && !adjusted_logits.empty() ? adjusted_logits : logits;
  in.scores = for_the_choice && !adjusted_scores.empty() ? adjusted_scores : scores;
  in.ids = ids;
  in.documents = documents;
  in.domains = domains;
  in.expert_devices = expert_devices;
  in.expert_nodes = expert_nodes;
  in.choices = choices;
  return in;
}

std::string DeviceTokens::accept(std::vector<Choice> answer, std::int32_t most_a_token) {
  using std::to_string;
  const RouterInput in = input();
  const auto gave = [](const Choice& c) {
    return "gave token " + to_string(c.token) + " the expert " + to_string(c.expert);
  };
  for (const Choice& c : answer) {
    if (c.token < 0 || c.token >= in.tokens)
      return gave(c) + ", but the tokens are 0 to " + to_string(in.tokens - 1);
    if (c.expert < 0 || c.expert >= in.experts)
      return gave(c) + ", but the experts are 0 to " + to_string(in.experts - 1);
    if (!in.allows(c.token, c.expert))
      return gave(c) + ", which is outside its pool; choose no expert whose logit is -1e30";
    if (c.weight < 0 || std::isinf(c.weight))
      return gave(c) + " with the weight " + to_string(c.weight) + "; it must be finite, from 0";
    if (is_constant(c) != is_constant(answer.front()))
      return gave(c) + ", and only some of its choices a weight that is not NaN; give all or none";
  }
  Buckets by_token;
  by_token.sort(answer.size(), in.tokens, [&](std::size_t i) { return answer[i].token; });
  std::vector<std::int32_t> last_taker(in.experts, -1);
  choices.clear();
  for (std::int32_t t = 0; t < in.tokens; ++t) {
    for (std::int32_t place = 0; const std::int32_t i : by_token[t]) {
      if (std::exchange(last_taker[answer[i].expert], t) == t) return gave(answer[i]) + " twice";
      if (most_a_token == 0 || place++ < most_a_token) choices.push_back(answer[i]);
    }
  }
  return {};
}

void DeviceTokens::write(std::int32_t spares, Assignments& out) {
  std::vector<std::int32_t> taken(facts.tokens);
  std::int32_t width = 1;
  for (const Choice& c : choices) width = std::max(width, ++taken[c.token] - spares);
  out.reset(all_rows, width, spares);
  for (std::int32_t row = 0; row < all_rows; ++row) out.pad(row);
  for (const std::int32_t row : row_of) out.real[row] = 1;
  out.constant_scores = !choices.empty() && is_constant(choices.front());

  std::ranges::fill(taken, 0);
  std::size_t kept = 0;
  for (const Choice c : choices) {
    const std::int64_t row = row_of[c.token];
    const std::int32_t place = taken[c.token]++;
    const float score =
        is_constant(c) ? c.weight : scores[std::int64_t{c.token} * facts.experts + c.expert];
    if (place >= width) {
      out.spare_expert[row * spares + place - width] = ExpertId{c.expert};
      out.spare_score[row * spares + place - width] = score;
      continue;
    }
    out.expert[row * width + place] = ExpertId{c.expert};
    out.score[row * width + place] = score;
    out.state[row * width + place] = State::wanted;
    choices[kept++] = c;
  }
  choices.resize(kept);
}

}  // namespace switchyard
