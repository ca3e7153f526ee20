// Experts' GEMMs on one thread, as a share of the core's multiply-add peak in the same run.

#include <benchmark/benchmark.h>

#include <algorithm>
#include <vector>

#include "kernels/cpu/cpu.h"
#include "kernels/tensor.h"
#include "peak.h"

namespace switchyard::kernels {
namespace {

/// Arguments: inputs, outputs, an expert's rows, and 1 for the weights' gradient.
void expert_gemms(benchmark::State& state) {
  const WeightShape shape{state.range(0), state.range(1), Dtype::fp32};
  const std::int64_t rows = state.range(2);
  const std::int64_t size = shape.inputs * shape.outputs;
  // Enough experts that their weights come from memory, as they do in a layer.
  const std::int64_t experts = (32 << 20) / size;
  const auto backend = make_cpu_backend(Threads(1));
  const std::vector values(std::max(size, experts * rows * std::max(shape.inputs, shape.outputs)),
                           0.5F);
  Tensor weights(*backend);
  Tensor in(*backend);
  Tensor out(*backend);
  std::byte* packed = weights.reserve(experts * backend->packed_bytes(shape));
  std::vector<GemmGroup> gemms;
  std::vector<WeightGradient> sums;
  std::vector<std::int64_t> bounds(experts + 1, experts * rows);
  for (std::int64_t e = 0; e < experts; ++e, packed += backend->packed_bytes(shape)) {
    backend->pack(values.data(), false, shape, packed);
    bounds[e] = e * rows;
    gemms.push_back({e * rows, rows, packed});
    sums.push_back({&bounds[e], 1, packed});
  }
  backend->upload(values.data(), in.shape(experts * rows, shape.inputs, Dtype::fp32));
  backend->upload(values.data(), out.shape(experts * rows, shape.outputs, Dtype::fp32));
  std::vector<double> rates;
  double most = 0;
  while (state.KeepRunning()) {
    const double seconds = seconds_of([&] {
      state.range(3) == 1 ? backend->weight_gradients(in.view(), out.view(), sums)
                          : backend->multiply(in.view(), gemms, shape, out.view());
    });
    state.SetIterationTime(seconds);
    rates.push_back(static_cast<double>(2 * experts * rows * size) / seconds);
    most = std::max(most, peak());
  }
  std::ranges::sort(rates);
  state.counters["peak"] = most;
  state.counters["share"] = rates[rates.size() / 2] / most;
  state.SetLabel(backend->instruction_set());
}

void shapes(benchmark::internal::Benchmark* all) {
  for (const auto& [inputs, outputs] : {std::pair(768, 3072), {3072, 768}, {256, 256}}) {
    for (const int gradient : {0, 1}) {
      for (const int rows : {16, 64, 256}) all->Args({inputs, outputs, rows, gradient});
    }
  }
}

BENCHMARK(expert_gemms)
    ->Apply(shapes)
    ->ArgNames({"in", "out", "rows", "gradient"})
    ->UseManualTime()
    ->Unit(benchmark::kMillisecond);

}  // namespace
}  // namespace switchyard::kernels
