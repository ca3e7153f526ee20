#pragma once

#include <vector>

#include "kernels/backend.h"

namespace switchyard {

/// Multiplies rows, in place, by one constant.
class RowScale {
 public:
  RowScale(kernels::Backend& backend, float factor) : backend_(backend), factor_(factor) {}

  void operator()(kernels::Matrix rows) {
    if (factor_ == 1) return;
    factors_.resize(rows.rows, factor_);
    backend_.scale_rows(rows, factors_, rows);
  }

 private:
  kernels::Backend& backend_;
  float factor_;
  std::vector<float> factors_;
};

}  // namespace switchyard
