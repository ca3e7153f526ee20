#include "families/linear_layers.h"

#include <cmath>

#include "families/usual_keys.h"

namespace switchyard {
namespace {

/// Of the convolution along the sequence that comes before the state.
double convolution_taps(const ConfigReader& config) {
  return config.size({"linear_attn_config.short_conv_kernel_size", "linear_conv_kernel_dim",
                      "short_conv_kernel_size", "mamba_d_conv", "conv_kernel"},
                     4);
}

/// Queries, keys, values and the output; a forget gate and an output gate; and a step for each
/// head.
LinearLayer delta_attention(const ConfigReader& config, double heads, double head_width,
                            int full_rank_gates) {
  const double d = config.size(usual::kWidth);
  const double width = heads * head_width;
  const double gates =
      full_rank_gates * d * width + (2 - full_rank_gates) * head_width * (d + width);
  return {4 * d * width + gates + d * heads + 3 * width * convolution_taps(config), width,
          head_width};
}

}  // namespace

LinearLayer mamba1(const ConfigReader& config) {
  const double d = config.size(usual::kWidth);
  const double width = config.size({"mamba_expand"}) * d;
  const double state = config.size({"mamba_d_state"});
  const auto usual_rank = static_cast<std::int64_t>(std::ceil(d / 16));
  const double step_rank = config.text({"mamba_dt_rank"}) == "auto"
                               ? static_cast<double>(usual_rank)
                               : config.size({"mamba_dt_rank"}, usual_rank);
  return {width * (3 * d + 2 * step_rank + 3 * state + convolution_taps(config)), width, state};
}

LinearLayer mamba2(const ConfigReader& config) {
  const double d = config.size(usual::kWidth);
  const double heads = config.size({"mamba_num_heads", "mamba_n_heads"});
  const double width = config.find({"mamba_head_dim"}) != nullptr
                           ? heads * config.size({"mamba_head_dim"})
                           : config.size({"mamba_expand"}) * d;
  const double state = config.size({"ssm_state_size", "mamba_d_state"});
  const double convolved = width + 2 * config.size({"mamba_n_groups", "n_groups"}) * state;
  return {d * (2 * width + convolved + heads) + convolved * convolution_taps(config), width, state};
}

LinearLayer gated_delta_net(const ConfigReader& config) {
  const double d = config.size(usual::kWidth);
  const double state = config.size({"linear_key_head_dim"});
  const double keys = config.size({"linear_num_key_heads"}) * state;
  const double heads = config.size({"linear_num_value_heads"});
  const double width = heads * config.size({"linear_value_head_dim"});
  return {d * (2 * keys + 3 * width + 2 * heads) + (2 * keys + width) * convolution_taps(config),
          width, state};
}

LinearLayer kimi_delta_attention(const ConfigReader& config) {
  return delta_attention(config, config.size({"linear_attn_config.num_heads", "linear_num_heads"}),
                         config.size({"linear_attn_config.head_dim", "linear_head_dim"}),
                         config.flag({"linear_attn_config.use_full_rank_gate"}, false) ? 1 : 0);
}

LinearLayer full_rank_delta_attention(const ConfigReader& config) {
  return delta_attention(config, config.size({"linear_num_heads", "num_attention_heads"}),
                         config.size({"linear_head_dim", "head_dim"}), 2);
}

LinearLayer lightning_attention(const ConfigReader& config) {
  const std::int64_t d = config.count(usual::kWidth);
  const double head_width = config.size(usual::kHeadWidth, d / config.count(usual::kHeads));
  const double width = config.size(usual::kHeads) * head_width;
  return {5 * static_cast<double>(d) * width, width, head_width};
}

LinearLayer short_convolution(const ConfigReader& config) {
  const double d = config.size(usual::kWidth);
  const double taps = config.size({"conv_L_cache"}, 3);
  return {d * (4 * d + taps), d, taps};
}

}  // namespace switchyard
