#include "layer/parameters.h"

#include <cmath>

#include "kernels/scalar.h"
#include "layer/noise.h"

namespace switchyard {

void Parameter::draw(std::uint64_t seed, std::int32_t layer, ExpertId expert,
                     std::vector<float>& out) const {
  out.resize(shape.size());
  if (use == Use::norm_weight) return std::fill(out.begin(), out.end(), 1.0F);
  RandomStream stream(seed, purpose, {0, layer}, index(expert));
  if (distribution == InitDistribution::uniform) {
    stream.fill(out, deviation);
  } else {
    for (float& value : out) {
      do value = next_normal(stream);
      while (std::abs(value) > 2);
      value *= deviation;
    }
  }
  if (shape.dtype == kernels::Dtype::bf16) {
    for (float& value : out) value = kernels::from_bf16(kernels::to_bf16(value));
  }
}

Parameter matrix_parameter(const LayerSpec& spec, std::string_view name, Purpose purpose,
                           std::int64_t inputs, std::int64_t outputs) {
  const auto scale = static_cast<float>(spec.learning ? spec.learning->init_scale : 1);
  return {name,
          purpose,
          {inputs, outputs, spec.dtype},
          std::sqrt(scale) / std::sqrt(static_cast<float>(inputs)),
          Parameter::Use::gemm,
          1,
          spec.learning ? spec.learning->init : InitDistribution::uniform};
}

Parameter norm_parameter(const LayerSpec& spec, std::string_view name) {
  return {name, {}, {1, spec.shape.d_model}, 0, Parameter::Use::norm_weight};
}

Parameter router_parameter(const LayerSpec& spec) {
  Parameter router = matrix_parameter(spec, "router", Purpose::router, spec.shape.d_model,
                                      spec.shape.router_outputs());
  router.shape.dtype = spec.router_dtype;
  return router;
}

Parameter noise_parameter(const LayerSpec& spec) {
  return {"router_noise", Purpose::router, {spec.shape.d_model, spec.shape.router_outputs()}, 0};
}

FeedForwardParameters expert_parameters(const LayerSpec& spec) {
  FeedForwardParameters expert{
      matrix_parameter(spec, "w_in", Purpose::expert_in, spec.shape.routed_width(),
                       spec.shape.d_ff * inputs_of(spec.shape.activation)),
      matrix_parameter(spec, "w_out", Purpose::expert_out, spec.shape.d_ff,
                       spec.shape.routed_width())};
  expert.in.matrices = expert.out.matrices = spec.shape.experts;
  return expert;
}

FeedForwardParameters latent_parameters(const LayerSpec& spec) {
  const FeedForwardShape& shape = spec.shape;
  FeedForwardParameters both{
      matrix_parameter(spec, "latent_down", Purpose::latent_down, shape.d_model, shape.latent),
      matrix_parameter(spec, "latent_up", Purpose::latent_up, shape.routed_width(), shape.d_model)};
  both.out.shape.inputs = shape.latent;
  return both;
}

FeedForwardParameters shared_parameters(const LayerSpec& spec) {
  FeedForwardParameters shared{
      matrix_parameter(
          spec, "shared_w_in", Purpose::shared_in, spec.shape.d_model,
          spec.shape.d_ff * inputs_of(spec.shape.activation) * spec.shape.shared_experts),
      matrix_parameter(spec, "shared_w_out", Purpose::shared_out, spec.shape.d_ff,
                       spec.shape.d_model)};
  shared.out.shape.inputs *= spec.shape.shared_experts;
  return shared;
}

}  // namespace switchyard
