#include "layer/noise.h"

#include <cmath>

#include "kernels/scalar.h"

namespace switchyard {
namespace {

/// values_of(device) gives a function that draws that device's next value.
template <class ValuesOf>
void draw_by_device(const ExecutionContext& exec, const LayerSpec& spec, kernels::Matrix out,
                    const ValuesOf& values_of) {
  exec.threads.for_each(exec.devices().count, [&](std::int64_t i, int /*worker*/) {
    std::vector<float> values(spec.tokens * out.columns);
    std::ranges::generate(values, values_of(index(exec.devices()[i])));
    exec.backend.upload(values.data(), out.slice(i * spec.tokens, spec.tokens));
  });
}

float dropout_factor(RandomStream& stream, double rate) {
  return stream.uniform() < rate ? 0 : static_cast<float>(1 / (1 - rate));
}

}  // namespace

float next_normal(RandomStream& stream) {
  // Marsaglia's polar method.
  while (true) {
    const double x = 2 * stream.uniform() - 1;
    const double y = 2 * stream.uniform() - 1;
    if (const auto square = static_cast<float>(x * x + y * y); square > 0 && square < 1)
      return static_cast<float>(x) * std::sqrt(-2 * kernels::logarithm(square) / square);
  }
}

void draw_input_factors(const ExecutionContext& exec, const LayerSpec& spec, Pass pass,
                        kernels::Matrix out) {
  draw_by_device(exec, spec, out, [&](std::int32_t device) {
    return [&gate = spec.gate, jitter = RandomStream(spec.seed, Purpose::gate_jitter, pass, device),
            dropout = RandomStream(spec.seed, Purpose::input_dropout, pass, device)]() mutable {
      const auto factor = static_cast<float>(1 + gate.jitter * (2 * jitter.uniform() - 1));
      return gate.input_dropout > 0 ? factor * dropout_factor(dropout, gate.input_dropout) : factor;
    };
  });
}

void draw_token_dropout(const ExecutionContext& exec, const LayerSpec& spec, Pass pass,
                        std::int64_t place, double rate, kernels::Matrix out) {
  // A stream's name has room for 4,096 layers, and its owner for 2,048 times the devices.
  constexpr std::int64_t kLayers = 4096;
  pass.layer = static_cast<std::int32_t>(place % kLayers);
  draw_by_device(exec, spec, out, [&](std::int32_t device) {
    return [rate, stream = RandomStream(spec.seed, Purpose::dropout, pass,
                                        place / kLayers * spec.devices() + device)]() mutable {
      return dropout_factor(stream, rate);
    };
  });
}

void draw_normal(const ExecutionContext& exec, const LayerSpec& spec, Pass pass,
                 kernels::Matrix out) {
  draw_by_device(exec, spec, out, [&](std::int32_t device) {
    return [stream = RandomStream(spec.seed, Purpose::gate_noise, pass, device)]() mutable {
      return next_normal(stream);
    };
  });
}

void draw_dropout(const ExecutionContext& exec, const LayerSpec& spec, Pass pass, double rate,
                  std::span<const Origin> origins, kernels::Matrix out) {
  constexpr std::int64_t kRows = 64;
  const std::int64_t blocks = divide_up(out.columns, 4);
  exec.threads.for_each(divide_up(out.rows, kRows), [&](std::int64_t task, int /*worker*/) {
    const kernels::Matrix part = out.slice(task * kRows, std::min(kRows, out.rows - task * kRows));
    std::vector<float> values;
    values.reserve(part.rows * part.columns);
    for (const Origin& origin : origins.subspan(task * kRows, part.rows)) {
      RandomStream stream(spec.seed, Purpose::expert_dropout, pass, index(origin.source));
      stream.seek(origin.order * blocks);
      for (std::int64_t j = 0; j < out.columns; ++j) values.push_back(dropout_factor(stream, rate));
    }
    exec.backend.upload(values.data(), part);
  });
}

}  // namespace switchyard
