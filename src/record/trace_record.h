#pragma once

// A run's own routing: in its result while it runs, and as a trace afterwards.

#include "experiment/experiment.h"
#include "layer/execution_context.h"
#include "plan/plan.h"
#include "store/result.h"
#include "store/trace.h"

namespace switchyard {

/// Fails if a token has more choices than a dataset has room for.
void check_width(const Assignments& assignments, std::int32_t width);

class TraceRecord {
 public:
  TraceRecord(const Experiment& experiment, const ExecutionContext& exec);

  /// Threads may add different devices at once.
  void add(const Routed& routed);
  /// Collective. `file` is null on all ranks but the root.
  void write(Pass pass, File* file);

 private:
  const Settings& s_;
  const ExecutionContext& exec_;
  std::int32_t width_;
  std::vector<std::int32_t> padding_;  ///< empty unless the choices are ragged
  std::vector<ExpertId> experts_;
  std::vector<float> scores_;
};

/// The finished steps of a result that has `record.trace`.
TraceShape export_trace(const Result& result, const std::filesystem::path& output, bool replace);

}  // namespace switchyard
