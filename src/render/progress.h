#pragma once

#include <chrono>
#include <cstdint>
#include <string>

#include "comm/transport.h"

namespace switchyard {

/// The root's progress, on standard error: a bar on a terminal, and a line a minute in a log.
class ProgressBar {
 public:
  explicit ProgressBar(const Transport& transport);
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar() { clear(); }

  /// Begins another piece of work. In a log, its label is a line of its own.
  void begin(const std::string& label);
  void update(std::int64_t done, std::int64_t total);
  void clear();

 private:
  using Clock = std::chrono::steady_clock;

  bool speaks_;
  bool terminal_;
  bool drawn_ = false;
  std::string label_;
  std::int64_t first_ = -1;
  Clock::time_point start_, shown_;
};

}  // namespace switchyard
