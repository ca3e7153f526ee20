#include "model/spans.h"

#include <algorithm>
#include <cmath>

namespace switchyard {
namespace {

/// `parts` lengths of 1 or more that add up to `total`. Each gap is a border with the chance that
/// the borders left have among the gaps left.
std::vector<std::int32_t> draw_lengths(std::int32_t total, std::int32_t parts,
                                       RandomStream& stream) {
  std::vector<std::int32_t> lengths{1};
  for (std::int32_t gaps = total - 1; gaps > 0; --gaps) {
    if (stream.below(gaps) < parts - lengths.size()) lengths.push_back(0);
    ++lengths.back();
  }
  return lengths;
}

}  // namespace

SpanRule::Sizes SpanRule::sizes_of(std::int32_t tokens) const {
  // A half rounds to even, as in T5's own code.
  const auto rounded = [](double x) { return std::max(1, static_cast<int>(std::nearbyint(x))); };
  const std::int32_t noise = std::min(rounded(tokens * density), tokens / 2);
  return {tokens, noise, rounded(noise / mean_length)};
}

SpanRule::Sizes SpanRule::filling(std::int32_t length) const {
  // One more token of text makes the input one longer or leaves it, so every length is met.
  std::int32_t tokens = std::max(kLeastTokens, length - 1);
  while (sizes_of(tokens + 1).input() <= length) ++tokens;
  return sizes_of(tokens);
}

Corrupted corrupt(std::span<const std::int32_t> text, const SpanRule& rule, const Marks& marks,
                  RandomStream stream) {
  const auto [tokens, noise, spans] = rule.sizes_of(static_cast<std::int32_t>(text.size()));
  const std::vector<std::int32_t> kept = draw_lengths(tokens - noise, spans, stream);
  const std::vector<std::int32_t> cut = draw_lengths(noise, spans, stream);
  Corrupted out{{}, {marks.start}};
  const auto take = [&](std::int32_t count, std::vector<std::int32_t>& to) {
    to.insert(to.end(), text.begin(), text.begin() + count);
    text = text.subspan(count);
  };
  for (std::int32_t i = 0; i < spans; ++i) {
    take(kept[i], out.input);
    out.input.push_back(marks.first_sentinel - i);
    out.output.push_back(marks.first_sentinel - i);
    take(cut[i], out.output);
  }
  out.input.push_back(marks.end);
  out.output.push_back(marks.end);
  return out;
}

}  // namespace switchyard
