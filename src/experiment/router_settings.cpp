#include "experiment/router_settings.h"

#include "core/error.h"
#include "experiment/checks.h"
#include "routers/registry.h"

namespace switchyard {
namespace {

/// Keys that refine top-k, and so mean nothing to another selector.
constexpr std::array kOfTopK = {"routing.expert_groups", "routing.groups_kept",
                                "routing.second_threshold", "routing.reroute_rounds"};

const RouterPart& added(const Experiment& x, const char* key, const std::string& name) {
  if (const auto found = added_routers().find(name); found != added_routers().end())
    return found->second;
  const bool is_rule = key == std::string_view("routing.rule");
  std::vector<std::string> known(kBuiltInRules.begin(),
                                 is_rule ? kBuiltInRules.end() : kBuiltInRules.begin());
  for (const auto& entry : added_routers()) known.push_back(entry.first);
  refuse(
      "{}, but this program has no router \"{}\"; {}A router of your own runs only in the script "
      "or program that adds it",
      x.cite(key), name, known.empty() ? "" : suggestion(name, known) + ". ");
}

/// Users' own, in the order in which they run.
std::vector<const RouterPart*> added_parts(const Experiment& x) {
  const GateRule& gate = x.settings.routing.gate;
  std::vector<const RouterPart*> parts;
  if (!is_built_in(gate.rule)) parts.push_back(&added(x, "routing.rule", gate.rule));
  for (const std::string& name : gate.losses) {
    const RouterPart& part = added(x, "balance.custom", name);
    if (part.select || part.adjust)
      refuse("{}, but \"{}\" changes the choice; name it in routing.rule", x.cite("balance.custom"),
             name);
    if (std::ranges::count(parts, &part) > 0)
      refuse("{}, but \"{}\" is named already; name it once", x.cite("balance.custom"), name);
    parts.push_back(&part);
  }
  return parts;
}

bool replaces_top_k(const GateRule& gate) {
  return is_built_in(gate.rule) ? gate.rule != kTopK : is_ragged(gate);
}

void derive_part_settings(Experiment& x, std::span<const RouterPart* const> parts) {
  RouterSettings& values = x.settings.routing.gate.settings;
  RouterSettings declared;
  for (const RouterPart* part : parts)
    declared.insert(part->settings.begin(), part->settings.end());
  std::vector<std::string> known;
  for (const auto& [name, part] : added_routers()) {
    for (const auto& setting : part.settings) known.push_back(kRouterSection + setting.first);
  }
  std::erase_if(values, [&](const auto& setting) {
    const std::string key = kRouterSection + setting.first;
    if (declared.contains(setting.first)) return false;
    if (!x.was_given(key)) return true;
    if (std::ranges::count(known, key) == 0) {
      refuse("{}, but no router of this program has that setting{}", x.cite(key),
             known.empty() ? "; the built-in ones are set in [routing]"
                           : "; " + suggestion(key, known));
    }
    // It stays, so that a sweep can cross it with a rule that lacks it.
    x.notes.push_back(key + " does nothing, because no router of this run has it");
    return false;
  });
  for (const auto& [name, value] : declared) {
    if (values.emplace(name, value).second) x.derived.push_back(kRouterSection + name);
  }
}

void derive_code_hash(Experiment& x, std::span<const RouterPart* const> parts) {
  std::vector<std::string> hashes;
  for (const RouterPart* part : parts) hashes.push_back(code_hash_of(*part));
  std::string& recorded = x.settings.routing.code_hash;
  const std::string now = joined(hashes, " ");
  if (!recorded.empty() && !now.empty() && recorded != now) {
    refuse(
        "{}, but this program has {}; restore the router's source, or accept the change with --set "
        "routing.code_hash=\"\"",
        x.cite("routing.code_hash"), now);
  }
  recorded = now;
  std::erase(x.given, "routing.code_hash");
  if (!now.empty() && std::ranges::count(x.derived, "routing.code_hash") == 0)
    x.derived.emplace_back("routing.code_hash");
}

/// A model's own refinements of top-k give way to another rule.
void drop_inherited_refinements(Experiment& x) {
  GateRule& gate = x.settings.routing.gate;
  const bool given =
      std::ranges::any_of(kOfTopK, [&](const char* key) { return x.was_given(key); });
  if (given || (gate.expert_groups == 1 && gate.second_threshold == 0 && gate.reroute_rounds == 0))
    return;
  gate.expert_groups = gate.groups_kept = 1;
  gate.second_threshold = gate.reroute_rounds = 0;
  x.notes.push_back(
      fmt::format("the model's expert groups, random second expert and rerouting belong to top-k, "
                  "so {} runs without them",
                  gate.rule));
}

void check_zero_experts(const Experiment& x) {
  const Settings& s = x.settings;
  if (s.model.zero_experts == 0) return;
  if (s.model.experts + s.model.zero_experts > kMaxExperts)
    refuse("{}, but a router has at most {} in all", x.cite("model.zero_experts"),
           counted(kMaxExperts, "expert"));
  for (const char* key :
       {"routing.expert_groups", "routing.reroute_rounds", "routing.domain_steps"}) {
    if (!is_default(s, key))
      refuse("{} knows only routed experts; remove it, or model.zero_experts", x.cite(key));
  }
}

}  // namespace

void derive_router(Experiment& x) {
  Settings& s = x.settings;
  GateRule& gate = s.routing.gate;
  x.derive("routing.adapt", gate.adapt, s.mode == Mode::train);
  const std::vector<const RouterPart*> parts = added_parts(x);
  derive_part_settings(x, parts);
  derive_code_hash(x, parts);
  if (replaces_top_k(gate)) drop_inherited_refinements(x);
  if (is_ragged(gate))
    x.ragged_width = gate.max_k > 0 ? gate.max_k : std::min(kMaxTopK, s.router_outputs());
}

void check_router(const Experiment& x) {
  const Settings& s = x.settings;
  const GateRule& gate = s.routing.gate;
  for (const char* key : kOfTopK) {
    if (replaces_top_k(gate) && !is_default(s, key))
      refuse("{} refines top-k, but routing.rule is \"{}\"; remove one", x.cite(key), gate.rule);
  }
  const auto parts = added_parts(x);
  const bool has_bias = s.balance.method == BalanceMethod::quantile ||
                        (s.balance.method == BalanceMethod::bias && s.mode == Mode::train);
  if (std::ranges::count(parts, true, &RouterPart::state_is_bias) +
          (has_bias && gate.adapt ? 1 : 0) >
      1)
    refuse(
        "{}, but a router of this run sets the router bias too; keep one, with \"none\" for the "
        "method",
        x.cite("balance.method"));
  check_zero_experts(x);
  if (s.placement.replica == Replica::solver && s.exchange.format == DispatchFormat::padded) {
    refuse("{} shares out tokens, but the padded dispatch format sends every slot; use \"exact\"",
           x.cite("placement.replica"));
  }
}

void note_router(Experiment& x) {
  const Settings& s = x.settings;
  const GateRule& gate = s.routing.gate;
  const auto note = [&](bool holds, const std::string& text) {
    if (holds) x.notes.push_back(text);
  };
  const auto idle = [&](bool holds, std::initializer_list<const char*> keys, const char* because) {
    if (holds) note_idle(x, keys, because);
  };
  note(
      compares_tokens(gate),
      fmt::format("{} compares all of a device's tokens, so in a decoder it looks ahead: a token's "
                  "experts depend on later tokens, which {}generation cannot know",
                  gate.rule, s.has_model() ? "flatters every loss here, and which " : ""));
  note(s.mode == Mode::infer && gate.pool.size != 0,
       "a pool is chosen on the whole document, so it looks ahead, which flatters the loss");
  note(gate.rule == "hash" && !x.inputs.contains("batch.corpus"),
       "without a corpus there are no token ids, so every token is hashed as a word of its own, "
       "and loads are uniform");
  note(
      x.ragged_width > 0 && gate.rule == "top-p" && !s.capacity.dropless() && s.capacity.slots == 0,
      fmt::format(
          "capacity is sized for routing.top_k = {} choices a token, however many top-p takes",
          gate.top_k));
  const bool stateful =
      std::ranges::any_of(added_parts(x), [](const RouterPart* p) { return bool(p->count); });
  note(stateful && !gate.adapt,
       "the router's state stays as it starts; routing.adapt = true lets it change");
  idle(!stateful && s.balance.method != BalanceMethod::quantile && s.mode != Mode::train,
       {"routing.adapt"}, "the router has no state");
  idle(gate.rule != "top-p", {"routing.top_p"}, "routing.rule is not top-p");
  idle(!replaces_top_k(gate), {"routing.max_k"}, "every token has routing.top_k experts");
  idle(gate.rule == "hash", {"routing.locality", "routing.exploration"}, "a hash reads no logit");
  idle(x.ep_groups_fit_nodes(), {"routing.locality"}, "every EP group lies within one node");
  note(gate.rule == "sinkhorn" && gate.locality > 0,
       "sinkhorn gives each expert an even share of every device's tokens, which undoes "
       "routing.locality");
  note(is_built_in(gate.rule) && gate.rule != kTopK &&
           (s.balance.method == BalanceMethod::bias || s.balance.method == BalanceMethod::quantile),
       fmt::format("the router bias steers only top-k, so {} ignores it", gate.rule));
  idle(s.routing.source != SourceName::fitted, {"routing.drift_steps"},
       "routing.source is not fitted");
}

}  // namespace switchyard
