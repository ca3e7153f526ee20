#pragma once

// What keeps the sweeps of one folder comparable: they may list other values, and vary other keys,
// but agree in all that neither varies.

#include <filesystem>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "core/descriptor.h"
#include "experiment/experiment.h"

namespace switchyard {

/// What the points of a sweep have in common. Keys have their released names.
struct SweepTerms {
  std::set<std::string> axes, given;
  Settings settings;  ///< of one point
  /// Hashes of inputs: by key or, where that key is varied, by key and path.
  std::map<std::string, std::string> contents = {};

  void add_inputs(const Experiment& point);
};

/// A sweep's summary.csv. Jobs take turns at the folder through its lock.
[[nodiscard]] inline std::filesystem::path summary_in(const std::filesystem::path& folder) {
  return folder / "summary.csv";
}

/// One job's right to add points to a folder. While a sweep is unfinished, a hidden file has its
/// terms, so that no job needs to read the others' results, or to wait until there are any.
class SweepClaim {
 public:
  explicit SweepClaim(std::filesystem::path folder) : folder_(std::move(folder)) {}

  /// Refuses terms that contradict those of a living job, or of a result that is not `replaced`.
  void enter(const SweepTerms& terms,
             const std::function<bool(const std::filesystem::path&)>& replaced);
  /// Under the summary's lock. Says whether no other job is at work in the folder.
  bool leave();
  /// For the last job of a complete sweep, which leaves no hidden file.
  void forget_terms() const;

 private:
  std::filesystem::path folder_;
  Descriptor presence_;  ///< a lock that all living jobs share
};

}  // namespace switchyard
