#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace switchyard {

/// A rank's rows cut into runs: each is one document's part of one sequence, or padding.
struct Documents {
  static constexpr std::int32_t kPadding = -1;

  std::vector<std::int64_t> bounds{0};  ///< the first row of each, then the number of rows
  std::vector<std::int32_t> domain;     ///< of each, or `kPadding`
  std::vector<std::int32_t> of_row;

  [[nodiscard]] std::int64_t count() const { return std::ssize(domain); }
};

/// What the gate is told of its rows. It must last until the backward pass.
struct GateContext {
  std::span<const float> real = {};      ///< 1 for a token, 0 for padding; empty if there is none
  const Documents* documents = nullptr;  ///< a model has them, and all below need them
  bool training = false;                 ///< turns on noise, pools, dropout and balancing
  std::span<const float> domain_mask = {};  ///< [domain, expert], if domains decide the routing
  bool keep_scores = false;
};

}  // namespace switchyard
