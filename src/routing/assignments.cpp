#include "routing/assignments.h"

#include "core/exception.h"

namespace switchyard {

void Assignments::reset(std::int32_t token_count, std::int32_t k, std::int32_t spare_count) {
  tokens = token_count;
  width = k;
  spares = spare_count;
  constant_scores = false;
  real.assign(tokens, 1);
  expert.resize(narrow<std::int32_t>(std::int64_t{tokens} * width));
  score.resize(size());
  state.assign(size(), State::wanted);
  spare_expert.resize(std::size_t(tokens) * spares);
  spare_score.resize(spare_expert.size());
}

void Assignments::clear(std::int64_t token) {
  std::fill_n(&expert[token * width], width, ExpertId::none);
  std::fill_n(&score[token * width], width, 0.0F);
  std::fill_n(&state[token * width], width, State::absent);
}

void Assignments::copy(const Assignments& other, std::int64_t from, std::int64_t count,
                       std::int64_t to) {
  const auto copy_part = [&](auto part, std::int64_t each) {
    std::copy_n((other.*part).begin() + from * each, count * each,
                (this->*part).begin() + to * each);
  };
  copy_part(&Assignments::real, 1);
  copy_part(&Assignments::expert, width);
  copy_part(&Assignments::score, width);
  copy_part(&Assignments::state, width);
  copy_part(&Assignments::spare_expert, spares);
  copy_part(&Assignments::spare_score, spares);
}

void Assignments::spread(const Assignments& shorter, std::int32_t sequences,
                         std::int32_t token_count) {
  reset(token_count, shorter.width, shorter.spares);
  const std::int64_t from = shorter.tokens / sequences;
  const std::int64_t to = tokens / sequences;
  for (std::int64_t i = 0; i < sequences; ++i) {
    copy(shorter, i * from, from, i * to);
    for (std::int64_t token = i * to + from; token < (i + 1) * to; ++token) pad(token);
  }
}

void Assignments::mark_zero_experts(std::int32_t routed) {
  for (std::int32_t i = 0; i < size(); ++i) {
    if (index(expert[i]) < routed) continue;
    expert[i] = ExpertId{-2 - index(expert[i])};
    state[i] = State::identity;
  }
}

}  // namespace switchyard
