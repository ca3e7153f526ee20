// T5 and Switch Transformers. released/t5_tensors.cpp has the names of their weights.

#include "families/t5.h"
#include "architecture/stacks.h"

namespace switchyard {
namespace {

void read_sides(ConfigReader& config, bool dense) {
  const std::int64_t encoder = config.count({"num_layers"});
  const std::int64_t decoder = config.count({"num_decoder_layers"}, encoder);
  std::int64_t layers = 0;
  const auto step_of = [&](std::int64_t blocks, const char* step_key, const char* count_key) {
    const std::int64_t wanted = config.count({count_key}, 0);
    const std::int64_t step =
        dense ? 1 : config.count({step_key}, wanted > 0 ? blocks / wanted : blocks);
    if (step == 0) {
      config.out.unsupported = fmt::format("its \"{}\" is 0", step_key);
    } else {
      layers += std::ranges::count(
          switch_pattern(static_cast<std::int32_t>(blocks), static_cast<std::int32_t>(step)), true);
    }
    return step;
  };
  const std::int64_t first = step_of(encoder, "encoder_sparse_step", "num_sparse_encoder_layers");
  const std::int64_t then = step_of(decoder, "decoder_sparse_step", "num_sparse_decoder_layers");
  if (layers == 0)
    refuse("{}: none of its {} has experts", config.origin(), counted(encoder + decoder, "layer"));
  config.set("model.layers", layers);
  config.set("model.encoder_blocks", encoder);
  config.set("model.decoder_blocks", decoder);
  if (first > 0) config.set("model.moe_every", first);
  if (then > 0 && then != first) config.set("model.decoder_moe_every", then);
  if (first > 0 && then > 0) return;
  // No interval says that a side has no experts.
  config.set("whole.moe_layers", layers);
  config.set("whole.dense_layers", encoder + decoder - layers);
}

void read_arithmetic(ConfigReader& config) {
  ModelConfig& out = config.out;
  const std::string named = config.text({"feed_forward_proj"});
  const bool gated = config.flag({"is_gated_act"}, named.starts_with("gated-"));
  std::string f = config.text({"dense_act_fn"});
  if (f.empty()) f = named == "gated-gelu" ? "gelu_new" : named.substr(named.find('-') + 1);
  const bool silu = f == "silu" || f == "swish";
  config.set("model.activation", !gated ? "relu" : silu ? "swiglu" : "geglu");
  if (gated ? !silu && f != "gelu_new" && f != "gelu_pytorch_tanh" : !f.empty() && f != "relu") {
    out.unsupported =
        fmt::format("its activation is {}\"{}\", not relu, gated gelu_new or gated silu",
                    gated ? "gated " : "", f);
  }
  if (const auto* epsilon = config.find({"layer_norm_epsilon"});
      epsilon != nullptr && *epsilon != 1e-6)
    out.unsupported = "its \"layer_norm_epsilon\" is not 1e-06";
  if (config.flag({"router_bias"}, false)) out.unsupported = "its \"router_bias\" is true";
  // Since transformers 5, T5 always says that it is tied, and has a key for what that meant.
  out.ties_output = config.flag({"tie_word_embeddings"}, true);
  out.scales_output = config.flag({"scale_decoder_outputs"}, out.ties_output);
  config.set("whole.tied_embeddings", out.ties_output && out.scales_output);
}

void read_marks(ConfigReader& config) {
  config.out.start_token = config.count({"decoder_start_token_id", "pad_token_id"}, 0);
  if (const auto* end = config.find({"eos_token_id"}); end != nullptr && end->is_array()) {
    config.out.unsupported = "its \"eos_token_id\" is a list, not one token";
  } else {
    config.out.end_token = config.count({"eos_token_id"}, 1);
  }
}

void read_encoder_decoder(ConfigReader& config, std::int64_t experts, bool dense) {
  const std::int64_t d_model = config.count({"hidden_size", "d_model"});
  config.set("model.experts", experts);
  config.set("model.d_model", d_model);
  read_sides(config, dense);
  read_arithmetic(config);
  config.set("model.architecture", "t5");
  config.set("model.d_ff", config.count({"d_ff"}));
  config.set("model.heads", config.count({"num_heads"}, 1));
  config.set("model.head_width", config.count({"d_kv"}, d_model));
  config.set("model.position_buckets", config.count({"relative_attention_num_buckets"}, 32));
  config.set("model.position_distance", config.count({"relative_attention_max_distance"}, 128));
  config.set("routing.top_k", std::int64_t{1});
  config.set("whole.optimizer", "adafactor");
  read_marks(config);
  if (const std::int64_t slots = config.count({"expert_capacity"}, 0);
      slots > 0 && slots < kAmpleCapacity) {
    config.out.notes.push_back(fmt::format(
        "the config's expert_capacity is left to [capacity]; for its rule, set capacity.slots = "
        "{} and capacity.group_tokens to the length of a sequence",
        slots));
  }
}

}  // namespace

void read_t5(ConfigReader& config) { read_encoder_decoder(config, 1, true); }

void read_switch_transformers(ConfigReader& config) {
  read_encoder_decoder(
      config, config.count({"num_local_experts", "num_experts", "n_routed_experts"}), false);
}

}  // namespace switchyard
