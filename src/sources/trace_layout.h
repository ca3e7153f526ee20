#pragma once

#include <vector>

#include "experiment/experiment.h"
#include "store/trace.h"

namespace switchyard {

/// Which of a trace's tokens each device has at each step.
class TraceLayout {
 public:
  /// Refuses a trace that is too short.
  TraceLayout(const Experiment& experiment, const Trace& trace);

  /// Its tokens, in order.
  [[nodiscard]] std::vector<TokenRun> runs(std::int64_t step, DeviceId device) const;
  /// All that the experiment may read.
  [[nodiscard]] TokenRun used() const { return used_; }
  /// Whether tokens come more than once.
  [[nodiscard]] bool reuses() const {
    return !pieces_.empty() || needed_ > static_cast<double>(part_.count);
  }
  [[nodiscard]] std::vector<std::string> notes() const;

 private:
  void list_documents(const Trace& trace);
  [[nodiscard]] std::int64_t batches() const;

  const Settings& s_;
  TokenRun part_, used_;
  double needed_;  ///< tokens; their number may pass 2⁶³
  bool has_documents_;
  /// For resampling: the documents, with those that are longer than a device's batch cut up.
  std::vector<std::vector<TokenRun>> pieces_;
  /// The pieces of each domain, if a device is to have only one.
  std::vector<std::vector<std::size_t>> domains_;
};

}  // namespace switchyard
