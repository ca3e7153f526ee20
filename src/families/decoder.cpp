#include "families/decoder.h"

#include "architecture/stacks.h"
#include "families/mixers.h"
#include "families/usual_keys.h"

namespace switchyard {
namespace {

void read_count(ConfigReader& config, const char* setting, usual::Keys keys) {
  config.read_part(setting, [&] { config.set(setting, config.count(keys)); });
}

void read_experts(ConfigReader& config) {
  read_count(config, "model.experts", usual::kExperts);
  read_count(config, "model.d_model", usual::kWidth);
  read_count(config, "model.d_ff", usual::kExpertWidth);
  read_count(config, "routing.top_k", usual::kTopK);
  if (config.find(usual::kLatent) != nullptr)
    read_count(config, "model.expert_latent", usual::kLatent);
  config.read_part("model.shared_experts", [&] {
    config.set("model.shared_experts", config.count(usual::kShared, 0));
    if (const std::int64_t width = config.count(usual::kSharedWidth, 0))
      set_shared_width(config, width);
  });
  config.read_part("model.activation", [&] {
    const std::string name = config.text(usual::kActivation);
    config.set("model.activation", name.starts_with("gelu") ? "geglu" : "swiglu");
    if (name.starts_with("relu") && find_family(config.out.family) == nullptr) {
      refuse(
          R"({}: with an activation, or "hidden_act", of "{}", the experts may have a gate or none)",
          config.origin(), printable(name.substr(0, 60)));
    }
  });
}

bool has_experts_by_rule(const ConfigReader& config, std::int64_t layer) {
  const std::int64_t step = config.count(usual::kMoeStep, 1);
  const std::int64_t period = config.count({"moe_layer_freq", "expert_layer_period"}, 1);
  const double last = config.number(usual::kLastMoe).value_or(-1);
  // A family's usual dense layers are not all that a shortened model has.
  std::int64_t first = config.count(usual::kFirstMoe, 0);
  if (first >= config.count(usual::kDepth) &&
      member(config.own_keys(), usual::kFirstMoe) == nullptr)
    first = 0;
  return step > 0 && period > 0 && (layer + 1) % step == 0 &&
         layer % period == config.count({"expert_layer_offset"}, 0) && layer >= first &&
         (last < 0 || static_cast<double>(layer) <= last);
}

/// `kOnlyExperts` or `kOnlyDense` for each layer, or its mixer if it has nothing else.
std::string read_feed_forward_kinds(const ConfigReader& config, const Family& family) {
  using mixer::kOnlyDense, mixer::kOnlyExperts;
  std::string kinds = read_mixer_kinds(config, family);
  const std::int64_t depth = std::ssize(kinds);
  if (kinds.find_first_of({kOnlyExperts, kOnlyDense}) != std::string::npos) return kinds;
  if (const auto listed = config.letters(usual::kFeedForwardTypes, depth,
                                         {{"dense", kOnlyDense},
                                          {"sparse", kOnlyExperts},
                                          {"moe", kOnlyExperts},
                                          {"hash_moe", kOnlyExperts}}))
    return *listed;
  if (const auto* frequency = config.find(usual::kMoeFrequency);
      frequency != nullptr && frequency->is_array()) {
    return config.letters(usual::kMoeFrequency, depth, {{"0", kOnlyDense}, {"1", kOnlyExperts}})
        .value_or("");
  }
  const auto only = config.list(usual::kMoeLayers);
  const auto never = config.list(usual::kDenseLayers).value_or(std::vector<double>());
  for (std::int64_t i = 0; i < depth; ++i) {
    const bool has = only ? std::ranges::count(*only, i) > 0 : has_experts_by_rule(config, i);
    kinds[i] = has && std::ranges::count(never, i) == 0 ? kOnlyExperts : kOnlyDense;
  }
  return kinds;
}

/// A regular pattern is said as an interval, and any other as a list.
void read_blocks(ConfigReader& config, const Family& family) {
  MoePattern pattern;
  for (const char kind : read_feed_forward_kinds(config, family)) {
    config.out.has_experts.push_back(kind == mixer::kOnlyExperts);
    if (kind == mixer::kOnlyExperts || kind == mixer::kOnlyDense)
      pattern.push_back(kind == mixer::kOnlyExperts);
  }
  const auto layers = static_cast<std::int32_t>(std::ranges::count(pattern, true));
  if (layers == 0) {
    refuse("{}: none of its {} has experts", config.origin(),
           counted(std::ssize(config.out.has_experts), "layer"));
  }
  config.set("model.layers", std::int64_t{layers});
  if (const auto every = static_cast<std::int32_t>(pattern.size() / layers);
      pattern != decoder_pattern(layers, every)) {
    Node::List dense;
    for (std::int64_t block = 0; block < std::ssize(pattern); ++block) {
      if (!pattern[block]) dense.items.push_back({block});
    }
    config.set("model.dense_blocks", dense);
  } else if (every > 1) {
    config.set("model.moe_every", std::int64_t{every});
  }
  const std::int64_t dense_d_ff = config.count(usual::kDenseWidth, 0);
  if (dense_d_ff > 0 && (layers < std::ssize(pattern) || dense_d_ff != config.get("model.d_ff")))
    config.set("model.dense_d_ff", dense_d_ff);
}

void read_gate(ConfigReader& config, Gating gating) {
  const std::string method = config.text(usual::kMethod);
  const bool sigmoid =
      gating == Gating::sigmoid || gating == Gating::normalized_sigmoid || method == "noaux_tc";
  config.read_part("routing.score", [&] {
    const std::string named = config.text(usual::kScore);
    if (named == "sqrtsoftplus") {
      config.set("routing.score", "sqrt-softplus");
    } else if (named == "sigmoid" || (named.empty() && sigmoid)) {
      config.set("routing.score", "sigmoid");
    } else if (!named.empty() && named != "softmax") {
      refuse(R"({}: its "scoring_func" is "{}", not softmax, sigmoid or sqrtsoftplus)",
             config.origin(), printable(named.substr(0, 60)));
    }
  });
  config.read_part("routing.normalize", [&] {
    if (gating == Gating::normalized_softmax || gating == Gating::normalized_sigmoid ||
        config.flag(usual::kNormalize, sigmoid))
      config.set("routing.normalize", "before");
  });
  config.read_part("routing.scale", [&] {
    if (const auto scale = config.number(usual::kScale)) config.set("routing.scale", *scale);
  });
  config.read_part("routing.expert_groups", [&] {
    if ((method == "greedy" && !sigmoid) || config.count(usual::kGroups, 1) <= 1) return;
    config.set("routing.groups_kept", config.count(usual::kGroupsKept));
    config.set("routing.expert_groups", config.count(usual::kGroups));
    if (method == "group_limited_greedy" && !sigmoid) config.set("routing.group_score", "best");
  });
}

}  // namespace

void set_shared_width(ConfigReader& config, std::int64_t width) {
  const std::int64_t d_ff = config.get("model.d_ff");
  const bool whole = width % d_ff == 0 && width / d_ff <= 64;
  config.set("model.shared_experts", whole ? width / d_ff : 1);
  if (!whole) config.set("model.shared_d_ff", width);
}

void read_decoder(ConfigReader& config, const Family& family) {
  config.assume(family.defaults);
  read_experts(config);
  config.read_part("whole.tied_embeddings", [&] {
    const nlohmann::json* const outer = config.find_outer(usual::kTied);
    config.set("whole.tied_embeddings", outer != nullptr && outer->is_boolean()
                                            ? outer->get<bool>()
                                            : config.flag(usual::kTied, false));
  });
  config.read_part("whole.moe_layers", [&] { read_blocks(config, family); });
  read_gate(config, family.gating);
  config.read_part("whole.attention_weights", [&] { read_mixers(config, family); });
  if (family.finish != nullptr) family.finish(config);
}

}  // namespace switchyard
