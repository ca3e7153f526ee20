#pragma once

// A measured row, as what the cost model is asked: on its machine, with its library.

#include <map>
#include <memory>

#include "network/trust.h"
#include "timings/benchmark_table.h"

namespace switchyard {

struct Machine {
  explicit Machine(Topology given) : topology(std::move(given)), kernels(topology.device) {}

  Topology topology;
  KernelModel kernels;
};

struct RingCase {
  RingLoad load;
  Collective collective;
};

struct ExchangeCase {
  ExchangePattern pattern;
  std::int32_t sms = 0;  ///< 0 for the library's own
};

struct Case {
  BenchmarkRow row;
  std::shared_ptr<const Machine> machine = nullptr;
  std::variant<Work, ExchangeCase, RingCase> model = {};
  Estimate predicted = {};
  std::string group = {};  ///< rows that one set of constants predicts
  std::string shape = {};  ///< rows that cross-validation leaves out together
  double size = 0;         ///< tokens, or the bytes of a collective

  [[nodiscard]] bool skipped() const { return !row.skipped.empty(); }
  [[nodiscard]] bool is_evidence() const { return !skipped() && row.seconds > 0 && !row.suspect; }
  /// Modelled over measured time, less one. NaN without a measurement.
  [[nodiscard]] double error() const { return predicted.value / row.seconds - 1; }
  /// One of three classes of size, in words.
  [[nodiscard]] std::pair<int, std::string> size_class() const;
};

/// A warning, if the measurements are so far from the predictions that a unit is likely wrong.
[[nodiscard]] std::optional<std::string> doubt_of_units(std::span<const Case> cases);

/// The shipped topology that a table's `gpu` stands for, such as dgx-h100 for h100; or else empty.
[[nodiscard]] std::string topology_for_gpu(std::string_view gpu);

/// Predicts rows. No measurement, and no name of a series, enters a prediction.
class CaseMaker {
 public:
  /// Each takes the place of what a row names.
  CaseMaker(const std::optional<Topology>& topology, std::optional<Library> library);

  [[nodiscard]] Case predict(BenchmarkRow row);

 private:
  [[nodiscard]] std::shared_ptr<const Machine> machine_for(const std::string& gpu);
  static void fill(const ExpertsBenchmark& benchmark, Case& out);
  static void fill(const Gemm& gemm, Case& out);
  static void fill(const AttentionBenchmark& benchmark, Case& out);
  void fill(const ExchangeBenchmark& benchmark, Case& out);
  void fill(const CollectiveBenchmark& benchmark, Case& out);

  std::shared_ptr<const Machine> given_;
  std::optional<Library> library_;
  std::map<std::string, std::shared_ptr<const Machine>> machines_;  ///< by `gpu`
};

}  // namespace switchyard
