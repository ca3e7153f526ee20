#include "config/settings.h"

#include <algorithm>

#include "core/error.h"

namespace switchyard {

std::optional<Node> Setting::get(const Settings& settings) const {
  auto value = codec.write(settings);
  if (!value) return std::nullopt;
  return Node{std::move(*value), key};
}

const Setting& find_setting(std::string_view key, std::string_view where) {
  const auto all = declared_settings();
  if (const auto found = std::ranges::find(all, key, &Setting::key); found != all.end())
    return *found;
  std::vector<std::string> keys;
  for (const Setting& setting : all) keys.push_back(setting.key);
  refuse("{}: unknown key \"{}\"; {}", where, key, suggestion(key, keys));
}

namespace {

/// How many consecutive devices add up their counts for balancing.
std::int32_t balance_scope(const Settings& s, const Topology& topology) {
  if (s.balance.method == BalanceMethod::none) return 1;
  const std::string scope = folded(s.balance.scope);
  if (s.balance.method == BalanceMethod::bias || scope == "global") return s.devices;
  if (scope == "local" || scope == "sequence") return 1;
  const int tier = find_tier(topology, scope, topology.name, "balance.scope");
  return std::min(topology.tiers[tier].devices, s.devices);
}

DecoderPart decoder_part(const Settings& s) {
  if (!s.corrupts_spans()) return {};
  const Depth depth = depth_of(s);
  const std::int32_t first = depth.moe_before(depth.encoder_blocks);
  const double sparse = depth.moe_layers() - first;
  return {first,
          1.0 * s.batch.spans.filling(s.batch.sequence_length).target() / s.batch.sequence_length,
          1.0 * depth.decoder_blocks / depth.attention_layers(),
          depth.dense_layers() > 0 ? (depth.decoder_blocks - sparse) / depth.dense_layers()
                                   : 1.0 * depth.decoder_blocks / depth.blocks(),
          sparse / depth.moe_layers()};
}

}  // namespace

double most_peers(const Settings& s) {
  const double choices = 1.0 * s.batch.tokens_per_device * s.routing.gate.top_k;
  const double group = s.placement.ep_size;
  return s.exchange.format == DispatchFormat::padded ? group : std::min(group, choices);
}

CostSpec cost_spec(const Settings& s, const Topology& topology) {
  return {.seed = static_cast<std::uint64_t>(s.seed),
          .tokens = s.batch.tokens_per_device,
          .top_k = s.routing.gate.top_k,
          .experts = s.model.experts,
          .shared_experts = s.model.shared_experts,
          .d_model = s.model.d_model,
          .d_ff = s.model.d_ff,
          .matrices = static_cast<std::int32_t>(inputs_of(s.model.activation)) + 1,
          .precision = s.model.precision,
          .dispatch_precision = s.exchange.dispatch_precision,
          .combine_precision = s.exchange.combine_precision,
          .backward = s.execute.backward,
          .exchange = {s.exchange.format, s.exchange.algorithm, s.devices, topology.node_size()},
          .ep_size = s.placement.ep_size,
          .pooled = s.capacity.pooled(),
          .balance_scope = balance_scope(s, topology),
          .rule = s.cost,
          .stragglers = s.stragglers,
          .decoder = decoder_part(s)};
}

LayerSpec layer_spec(const Settings& s, std::int32_t node_size) {
  return {.seed = static_cast<std::uint64_t>(s.seed),
          .tokens = s.batch.tokens_per_device,
          .experts = s.model.experts,
          .shared_experts = s.model.shared_experts,
          .d_model = s.execute.d_model,
          .d_ff = s.execute.d_ff,
          .activation = s.model.activation,
          .dtype = s.execute.precision,
          .backward = s.execute.backward && s.mode != Mode::plan,
          .gate = s.routing.gate,
          .capacity = s.capacity,
          .exchange = {s.exchange.format, s.exchange.algorithm, s.devices, node_size},
          .router_dtype = s.execute.router_precision};
}

Learning learning_of(const Settings& s, const Topology& topology) {
  const Settings::Balance& balance = s.balance;
  const std::string scope = balance.method == BalanceMethod::loss ? folded(balance.scope) : "";
  const bool alone =
      balance.method == BalanceMethod::none || scope == "local" || scope == "sequence";
  // The losses are means over the layers and the micro-batches.
  const double share = 1.0 / s.model.layers / s.train.micro_batches;
  return {s.train.init_scale,
          s.train.expert_dropout,
          {.block = alone ? 0 : balance_scope(s, topology),
           .sequence = scope == "sequence" ? s.batch.sequence_length : s.batch.tokens_per_device,
           .weight = balance.method == BalanceMethod::loss ? balance.weight * share : 0,
           .local_weight = balance.method == BalanceMethod::none ? 0 : balance.local_weight * share,
           .z_weight = balance.z_weight * share,
           .bias_rate = balance.method == BalanceMethod::bias ? balance.bias_rate : 0}};
}

Depth depth_of(const Settings& s) {
  const Settings::Model& m = s.model;
  if (m.architecture == Architecture::decoder) return {0, m.layers * m.moe_every, 1, m.moe_every};
  return {m.encoder_blocks, m.decoder_blocks, m.moe_every,
          m.decoder_moe_every > 0 ? m.decoder_moe_every : m.moe_every};
}

ModelSpec model_spec(const Settings& s, const LayerSpec& layer, std::int32_t vocabulary) {
  const Settings::Model& m = s.model;
  return {.layer = layer,
          .vocabulary = vocabulary,
          .heads = m.heads,
          .head_width = m.head_width > 0 ? m.head_width : layer.d_model / std::max(1, m.heads),
          .depth = depth_of(s),
          .dense_d_ff = m.dense_d_ff,
          .sequence_length = s.batch.sequence_length,
          .tied = s.whole.tied_embeddings,
          .target_length = s.batch.spans.filling(s.batch.sequence_length).target(),
          .buckets = m.buckets,
          .spans = s.batch.spans,
          .start_token = m.start_token,
          .end_token = m.end_token,
          .encoder_embedding = m.encoder_embedding && m.architecture == Architecture::t5};
}

Sequences sequences_of(const Corpus& corpus, const Settings& s) {
  return {corpus, static_cast<std::uint64_t>(s.seed), s.batch.domains, s.batch.tokens_per_device,
          s.batch.sequence_length};
}

std::string value_of(const Settings& settings, std::string_view key) {
  const auto value = find_setting(key, "switchyard").get(settings);
  return value ? value->bare() : "";
}

bool is_default(const Settings& settings, const std::string& key) {
  return value_of(settings, key) == value_of(Settings(), key);
}

std::string to_toml(const Settings& settings) {
  std::string text;
  std::string_view table;
  for (const Setting& setting : declared_settings()) {
    const auto value = setting.get(settings);
    if (!value) continue;
    const std::string_view key = setting.key;
    const std::size_t dot = key.find('.');
    if (dot != std::string_view::npos && key.substr(0, dot) != table) {
      table = key.substr(0, dot);
      text += fmt::format("\n[{}]\n", table);
    }
    text += fmt::format("{} = {}\n", key.substr(dot + 1), value->toml());
  }
  return text;
}

}  // namespace switchyard
