#pragma once

// Experiments, results and predictions as values, with no file written and nothing printed. Each
// function throws a `std::runtime_error` with the program's own message. Call one at a time.

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

namespace switchyard::api {

/// By dotted key. Values are as after `--set`: {{"routing.top_k", "2"}, {"mode", "plan"}}.
using Settings = std::map<std::string, std::string>;

struct Experiment {
  Settings settings;  ///< all that have a value, defaults included
  std::vector<std::string> notes;

  struct Source;
  std::shared_ptr<const Source> source;  ///< what `simulate` runs; changing the others does nothing
};

/// A file, a result to repeat, or a shipped name.
[[nodiscard, gnu::visibility("default")]] Experiment load_experiment(const std::string& name,
                                                                     const Settings& changes = {});

/// A modelled time, and the range that should hold 80% of measurements.
struct ModelledTime {
  double seconds = 0, low_seconds = 0, high_seconds = 0;
};

/// Means a step. They are those that `show` gives of the same plan.
struct Simulation {
  double drop_rate = 0;
  double modelled_step_seconds = 0;                     ///< of the MoE layers that were planned
  std::map<std::string, double> modelled_part_seconds;  ///< the same by cause
  ModelledTime modelled_whole_step;                     ///< of the full model
  double modelled_tokens_per_second = 0;
  double modelled_memory_bytes = 0;  ///< on the fullest device
  std::vector<std::string> notes;
};

/// Routes, admits, plans and costs every step in this process, as `mode = "plan"` does.
[[nodiscard, gnu::visibility("default")]] Simulation simulate(const Experiment& experiment);

struct Result {
  std::string path;
  Settings settings;
  /// The numbers of `show --json`, with dots between the names: "modelled_whole.step_seconds".
  std::map<std::string, double> figures;
  std::vector<std::string> notes;
};

[[nodiscard, gnu::visibility("default")]] Result read_result(const std::string& path);

struct Array {
  std::vector<std::int64_t> shape;
  std::vector<double> values;  ///< the last axis varies fastest
};

/// Such as "routing/kept". Steps that have not run hold −1 or NaN.
[[nodiscard, gnu::visibility("default")]] Array read_dataset(const Result& result,
                                                             const std::string& name);

/// Of one all-to-all among the first devices of a topology. `bytes` is [source][destination]. The
/// topology and the library are shipped names or paths; no library means the topology's own.
[[nodiscard, gnu::visibility("default")]] ModelledTime predict_exchange(
    const std::string& topology, const std::vector<std::vector<std::int64_t>>& bytes,
    const std::string& library = {});

}  // namespace switchyard::api
