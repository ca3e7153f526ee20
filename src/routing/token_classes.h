#pragma once

// What the fitted sampler keeps of a trace. docs/reference/routers.md has the method.

#include <span>
#include <vector>

#include "routing/assignments.h"

namespace switchyard {

inline constexpr std::int32_t kMostClasses = 64;

/// One layer's tokens in classes, whose members have one topic and choose similar experts.
struct TokenClasses {
  std::int32_t experts = 0;
  std::vector<double> tokens;                  ///< of each class
  std::vector<std::vector<double>> chances;    ///< [class][expert]: that a member chooses it
  std::vector<std::vector<double>> by_domain;  ///< [domain][class]: tokens
  /// That two tokens of a document have one class for no reason but their document.
  double correlation = 0;
};

/// All count from 0, and have an entry for each token.
struct TokenLabels {
  std::vector<std::int32_t> document, domain, topic;
};

/// Tokens without a choice are left out, and there is one with. All choose below `experts`.
[[nodiscard]] TokenClasses fit_classes(const Assignments& asked, const TokenLabels& labels,
                                       std::int32_t experts);

}  // namespace switchyard
