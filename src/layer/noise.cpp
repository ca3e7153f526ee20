#include "layer/noise.h"

#include <cmath>

#include "kernels/scalar.h"

namespace switchyard {
namespace {

/// draw(stream) gives the next value of a device.
template <class Draw>
void draw_by_device(const ExecutionContext& exec, const LayerSpec& spec, Purpose purpose, Pass pass,
                    kernels::Matrix out, const Draw& draw) {
  exec.threads.for_each(exec.devices().count, [&](std::int64_t i, int /*worker*/) {
    RandomStream stream(spec.seed, purpose, pass, index(exec.devices()[i]));
    std::vector<float> values(spec.tokens * out.columns);
    for (float& value : values) value = draw(stream);
    exec.backend.upload(values.data(), out.slice(i * spec.tokens, spec.tokens));
  });
}

}  // namespace

void draw_jitter(const ExecutionContext& exec, const LayerSpec& spec, Pass pass,
                 kernels::Matrix out) {
  draw_by_device(exec, spec, Purpose::gate_jitter, pass, out, [&](RandomStream& stream) {
    return static_cast<float>(1 + spec.gate.jitter * (2 * stream.uniform() - 1));
  });
}

void draw_normal(const ExecutionContext& exec, const LayerSpec& spec, Pass pass,
                 kernels::Matrix out) {
  draw_by_device(exec, spec, Purpose::gate_noise, pass, out, [](RandomStream& stream) {
    // Marsaglia's polar method.
    while (true) {
      const double x = 2 * stream.uniform() - 1;
      const double y = 2 * stream.uniform() - 1;
      if (const auto square = static_cast<float>(x * x + y * y); square > 0 && square < 1) {
        return static_cast<float>(x) * std::sqrt(-2 * kernels::logarithm(square) / square);
      }
    }
  });
}

void draw_dropout(const ExecutionContext& exec, const LayerSpec& spec, Pass pass, double rate,
                  std::span<const Origin> origins, kernels::Matrix out) {
  constexpr std::int64_t kRows = 64;
  const std::int64_t blocks = divide_up(out.columns, 4);
  const auto kept = static_cast<float>(1 / (1 - rate));
  exec.threads.for_each(divide_up(out.rows, kRows), [&](std::int64_t task, int /*worker*/) {
    const kernels::Matrix part = out.slice(task * kRows, std::min(kRows, out.rows - task * kRows));
    std::vector<float> values;
    values.reserve(part.rows * part.columns);
    for (const Origin& origin : origins.subspan(task * kRows, part.rows)) {
      RandomStream stream(spec.seed, Purpose::expert_dropout, pass, index(origin.source));
      stream.seek(origin.order * blocks);
      for (std::int64_t j = 0; j < out.columns; ++j)
        values.push_back(stream.uniform() < rate ? 0 : kept);
    }
    exec.backend.upload(values.data(), part);
  });
}

}  // namespace switchyard
