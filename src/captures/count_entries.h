#pragma once

#include <map>

#include "captures/counts_file.h"

namespace switchyard {

/// Counts that come one at a time. Those of the same step, layer and expert add up.
class CountEntries {
 public:
  void add(double step, std::int64_t layer, double expert, double count, const std::string& where);
  [[nodiscard]] bool empty() const { return rows_.empty(); }
  [[nodiscard]] Grid grid(const std::string& origin, std::string description) const;

 private:
  /// By step and layer, and then by expert. NaN is an expert that is not listed.
  std::map<std::pair<double, std::int64_t>, std::vector<double>> rows_;
  std::int64_t size_ = 0;
};

}  // namespace switchyard
