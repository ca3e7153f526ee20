#include "routers/registry.h"

#include <algorithm>

#include "core/exception.h"
#include "routers/built_in.h"

namespace switchyard {
namespace {

RouterPart added_part(const std::string& name, const RouterSettings& given) {
  const auto found = added_routers().find(name);
  if (found == added_routers().end()) {
    return {.name = name, .select = [name](const RouterInput&) -> std::vector<Choice> {
              throw Error(
                  Cause::bad_input,
                  "this model routes with \"" + name +
                      "\", which this program lacks; use the script or program that adds it");
            }};
  }
  RouterPart part = found->second;
  for (auto& [key, value] : part.settings) {
    if (given.contains(key)) value = given.at(key);
  }
  return part;
}

}  // namespace

std::map<std::string, RouterPart>& added_routers() {
  static std::map<std::string, RouterPart> routers;
  return routers;
}

bool is_plain_name(std::string_view name) {
  return !name.empty() && name.size() <= 64 && name.front() >= 'a' &&
         name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-_") == std::string_view::npos;
}

bool is_built_in(const std::string& rule) { return std::ranges::count(kBuiltInRules, rule) > 0; }

std::vector<RouterPart> parts_for(const GateRule& gate) {
  std::vector<RouterPart> parts;
  if (gate.locality > 0) parts.push_back(locality(gate.locality));
  if (gate.exploration == Exploration::sample) parts.push_back(sampled_exploration());
  for (const RouterPart& rule : {expert_choice(), top_p(gate.top_p), hash_routing(), sinkhorn()}) {
    if (rule.name == gate.rule) parts.push_back(rule);
  }
  if (!is_built_in(gate.rule)) parts.push_back(added_part(gate.rule, gate.settings));
  if (gate.quantile_balancing && gate.adapt) parts.push_back(quantile_balancing());
  if (gate.entropy_weight > 0) parts.push_back(entropy_loss(gate.entropy_weight));
  for (const std::string& name : gate.losses) parts.push_back(added_part(name, gate.settings));
  return parts;
}

bool is_ragged(const GateRule& gate) {
  if (is_built_in(gate.rule)) return gate.rule == "expert-choice" || gate.rule == "top-p";
  return static_cast<bool>(added_part(gate.rule, {}).select);
}

bool compares_tokens(const GateRule& gate) {
  return gate.rule == "expert-choice" || gate.rule == "sinkhorn";
}

}  // namespace switchyard
