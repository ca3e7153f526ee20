#pragma once

#include <cstdint>
#include <vector>

namespace switchyard {

/// Some devices' rows cut into runs: each is one document's part of one sequence, or padding.
struct Documents {
  static constexpr std::int32_t kPadding = -1;

  std::vector<std::int64_t> bounds{0};  ///< the first row of each, then the number of rows
  std::vector<std::int32_t> domain;     ///< of each, or `kPadding`
  std::vector<std::int32_t> of_row;

  [[nodiscard]] std::int64_t count() const { return std::ssize(domain); }

  void add(std::int64_t rows, std::int32_t its_domain) {
    of_row.resize(of_row.size() + rows, static_cast<std::int32_t>(count()));
    domain.push_back(its_domain);
    bounds.push_back(std::ssize(of_row));
  }
};

}  // namespace switchyard
