#pragma once

#include <vector>

#include "routing/assignments.h"

namespace switchyard::testing {

using Choices = std::vector<std::vector<int>>;

/// A list of experts for each token; −1 is no choice. Scores default to 1.
inline Assignments choosing(const Choices& tokens, const std::vector<float>& scores = {}) {
  Assignments made;
  made.reset(static_cast<int>(tokens.size()), static_cast<int>(tokens.front().size()));
  for (int i = 0; i < made.size(); ++i) {
    made.expert[i] = ExpertId{tokens[i / made.width][i % made.width]};
    made.score[i] = scores.empty() ? 1 : scores[i];
    if (made.expert[i] == ExpertId::none) made.state[i] = State::absent;
  }
  return made;
}

/// The expert that serves each choice, or −1.
inline Choices served(const Assignments& kept) {
  Choices tokens(kept.tokens);
  for (int i = 0; i < kept.size(); ++i) {
    tokens[i / kept.width].push_back(kept.state[i] == State::wanted ? index(kept.expert[i]) : -1);
  }
  return tokens;
}

}  // namespace switchyard::testing
