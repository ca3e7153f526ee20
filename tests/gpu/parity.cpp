// Holds a real GPU to the cases of the test suite, with no library but CUDA's.
// Usage: gpu_parity MODULE SIMULATED_MODULE

#include <cstdio>
#include <numeric>

#include "gpu/kernel_cases.h"
#include "layer/reference.h"
#include "layer/variants.h"
#include "model/lessons.h"
#include "support/distance.h"

namespace switchyard::testing {
namespace {

template <class T>
double farthest(const Outcome<float>& found, const Outcome<T>& expected) {
  if (found.dropped != expected.dropped || found.gradients.size() != expected.gradients.size())
    return INFINITY;
  double most = std::max(distance(found.output, expected.output),
                         distance(found.grad_input, expected.grad_input));
  for (const auto& [key, values] : found.gradients)
    most = std::max(most, distance(values, expected.gradients.at(key)));
  return most;
}

/// Two messages to this same rank, which must be matched in order.
double exchange_error(const Rig& rig) {
  constexpr std::int64_t kWidth = 37;
  std::vector<float> sent(1000 * kWidth);
  std::iota(sent.begin(), sent.end(), 1.0F);
  kernels::Tensor from(*rig.backend);
  kernels::Tensor to(*rig.backend);
  const kernels::Matrix out = from.shape(1000, kWidth, kernels::Dtype::fp32);
  const kernels::Matrix in = to.shape_like(out);
  rig.backend->upload(sent.data(), out);
  rig.backend->clear(in);
  const RankId self = RankId::root;
  rig.tensor_transport.exchange(
      {std::array{Transfer{self, out.row(3), 997}, Transfer{self, out.data, 3}},
       std::array{Transfer{self, in.data, 997}, Transfer{self, in.row(997), 3}}, out.row_bytes()});
  std::ranges::rotate(sent, sent.begin() + 3 * kWidth);
  return distance(rig.values(in), sent);
}

/// The sum over one rank, between two kernels that only events keep in order with it.
double all_reduce_error(const Rig& rig) {
  std::vector<float> values(std::size_t{1} << 16);
  std::iota(values.begin(), values.end(), 1.0F);
  kernels::Tensor tensor(*rig.backend);
  const kernels::Matrix m = tensor.shape(256, 256, kernels::Dtype::fp32);
  const std::unique_ptr<Request> request = rig.tensor_transport.request();
  rig.backend->upload(values.data(), m);
  request->start_all_reduce(std::array{std::span(reinterpret_cast<float*>(m.data), values.size())},
                            Notices::sent);
  request->wait();
  rig.backend->add(m, m, m);
  for (float& value : values) value *= 2;
  const double error = distance(rig.values(m), values);
  rig.backend->finish();
  const ExchangeTimes times = request->times();
  return times.begun <= times.met && times.met <= times.ended && times.ended <= Clock::now()
             ? error
             : INFINITY;
}

/// Of matrices that end inside a pack, start off a 16-byte boundary, and span several warps.
std::vector<std::uint64_t> some_digests(const Rig& rig) {
  std::vector<float> values(std::size_t{1000} * 101);
  RandomStream(1, Purpose::activations).fill(values, 1);
  std::vector<std::uint64_t> all;
  for (const kernels::Dtype dtype : {kernels::Dtype::fp32, kernels::Dtype::bf16}) {
    kernels::Tensor tensor(*rig.backend);
    const kernels::Matrix m = tensor.shape(1000, 101, dtype);
    rig.backend->upload(values.data(), m);
    const auto found = rig.backend->digests(std::array{m, m.slice(1, 3), m.slice(0, 1)});
    if (!found) throw std::logic_error("a GPU gave no digests");
    all.insert(all.end(), found->begin(), found->end());
  }
  return all;
}

int failures_of(const Rig& rig, const Rig& simulated) {
  int failures = 0;
  const auto report = [&](const char* what, const char* name, double error, double limit,
                          bool repeats) {
    const bool passes = error <= limit && repeats;
    failures += passes ? 0 : 1;
    std::printf("| %s | %s | %.1e | %.0e | %s |\n", what, name, error, limit,
                passes    ? "ok"
                : repeats ? "FAILS"
                          : "FAILS to repeat its bits");
    std::fflush(stdout);
  };
  std::printf("| check | case | relative error | limit | |\n|---|---|---|---|---|\n");
  for (const Variant& variant : variants()) {
    const Problem problem = problem_with(variant.change);
    const Outcome<float> found = after_a_step(Driver(problem, rig));
    report("layer against float64", variant.name, farthest(found, Reference(problem).evaluate()),
           variant.tolerance, farthest(found, after_a_step(Driver(problem, rig))) == 0);
  }
  for (const Variant& variant : plain_variants()) {
    const Problem problem = problem_with(variant.change);
    const auto outcome = [&](Pacing pacing) {
      Rig paced = rig;
      paced.pacing = pacing;
      Driver driver(problem, paced);
      driver.step();
      if (driver.was_planned_on_gpu() == pacing.host_plans)
        throw std::logic_error("the wrong side planned");
      return driver.outcome();
    };
    report("the GPU's plan against the host's", variant.name,
           farthest(outcome({}), outcome({.host_plans = true})), 0, true);
    report("three chunks against float64", variant.name,
           farthest(outcome({3}), Reference(problem).evaluate()), variant.tolerance,
           farthest(outcome({3}), outcome({3})) == 0);
  }
  for (const Lesson& lesson : lessons()) {
    const auto found = learn(lesson, rig);
    report("training against the host", lesson.name,
           testing::farthest(found, learn(lesson, simulated)), lesson.tolerance,
           testing::farthest(found, learn(lesson, rig)) == 0);
  }
  for (const Lesson& recital : recitals()) {
    const auto found = recite(recital, rig);
    report("decoding against the host, without a KV cache", recital.name,
           testing::farthest(found, recite(recital, simulated, false)), recital.tolerance,
           testing::farthest(found, recite(recital, rig)) == 0);
  }
  for (const KernelCase& own : kernel_cases()) {
    const std::vector<float> found = own.found(rig);
    report(own.check, own.name, distance(found, own.expected(simulated)), own.tolerance,
           found == own.found(rig));
  }
  report("checksum against the host", "Digests",
         some_digests(rig) == some_digests(simulated) ? 0 : 1, 0, true);
  report("NCCL", "TwoMessagesToItself", exchange_error(rig), 0, true);
  report("NCCL", "AllReduceBesideKernels", all_reduce_error(rig), 0, true);
  return failures;
}

}  // namespace
}  // namespace switchyard::testing

int main(int argc, char** argv) try {
  using namespace switchyard;
  if (argc != 3) throw std::invalid_argument("usage: gpu_parity MODULE SIMULATED_MODULE");
  Transport alone;
  const int failures =
      testing::failures_of(testing::gpu_rig(alone, argv[1], 2), testing::gpu_rig(alone, argv[2]));
  std::printf("\n%d failed.\n\n", failures);
  return failures == 0 ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 2;
}
