#pragma once

#include <chrono>
#include <cstdint>
#include <string>

#include "comm/transport.h"
#include "core/progress.h"

namespace switchyard {

/// The root's progress, on standard error: a bar on a terminal, and now and then a line in a log.
class ProgressBar {
 public:
  explicit ProgressBar(const Transport& transport);
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar() { clear(); }

  /// Begins another piece of work. In a log, its label is a line of its own.
  void begin(const std::string& label);
  /// Of a run's steps. A log gets a line a minute.
  void update(std::int64_t done, std::int64_t total);
  /// For other work. A log gets a line after two seconds, and then ever more rarely.
  [[nodiscard]] StageProgress stages();
  void clear();

 private:
  using Clock = std::chrono::steady_clock;

  /// Starts the clock if it has not been, and says whether so long has passed since the last line.
  [[nodiscard]] bool is_due(std::int64_t done, Seconds in_log);
  void show(std::string status, std::int64_t done, std::int64_t total);

  bool speaks_;
  bool terminal_;
  bool drawn_ = false;
  std::string label_;
  std::int64_t first_ = -1;
  Clock::time_point start_, shown_;
  Seconds pause_{2};  ///< before the next line of `stages`
};

}  // namespace switchyard
