#include "captures/survey.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "core/blocks.h"
#include "core/error.h"
#include "core/interrupt.h"
#include "routing/assignments.h"

namespace switchyard {
namespace {

constexpr std::size_t kMostDistinctTokens = 1 << 18;

std::uint64_t mixed_in(std::uint64_t hash, std::uint64_t word) {
  hash = (hash ^ word ^ word >> 32) * 0x9E3779B97F4A7C15;
  return (hash ^ hash >> 29) + 1;
}

std::uint64_t row_hash(std::span<const double> row) {
  std::uint64_t hash = 0;
  for (const double x : row) hash = mixed_in(hash, std::bit_cast<std::uint64_t>(x));
  return hash;
}

}  // namespace

Filling filling_of(const TokenBlock& block, std::int64_t at, const TraceShape& shape) {
  const auto row = std::span(block.values).subspan(at, shape.width);
  const bool ids = shape.kind == TraceKind::ids;
  if (std::ranges::all_of(row, [&](double x) { return ids ? x == -1 : std::isnan(x); }))
    return Filling::padding;
  const bool weighted = shape.width == 1 && shape.has_weights && block.weights[at] > 0;
  return weighted || std::ranges::any_of(row, [](double x) { return x != 0; }) ? Filling::routed
                                                                               : Filling::zeros;
}

void for_each_token_block(const Recording& recording,
                          const std::function<void(std::int64_t, TokenBlock)>& visit) {
  const TraceShape& shape = recording.shape;
  const std::int64_t most = divide_up(1 << 19, shape.layers * shape.width);
  for (std::int64_t first = 0; first < shape.rows; first += most) {
    check_interrupt();
    visit(first, recording.read(first, std::min(most, shape.rows - first)));
  }
}

Survey::Survey(const TraceShape& shape, std::int64_t experts)
    : layers(shape.layers), shape_(shape), limit_(experts > 0 ? experts : kMaxExperts) {}

std::string Survey::check(std::span<const double> row) {
  if (shape_.kind == TraceKind::ids) {
    for (const double id : row) {
      highest = std::max(highest, id);
      if (id >= -1 && id < static_cast<double>(limit_) && id == std::floor(id)) continue;
      return fmt::format("{} is not an expert's number; those are 0 to {}, and -1 is none", id,
                         limit_ - 1);
    }
    return {};
  }
  highest = 0;
  whole = whole && std::ranges::all_of(row, [](double x) { return x == std::floor(x); });
  const double sum = std::reduce(row.begin(), row.end());
  probabilities &= std::ranges::min(row) >= 0 && (sum == 0 || std::abs(sum - 1) < 0.02);
  const auto wild = std::ranges::find_if(row, [](double x) { return !(x < 1e30); });
  return wild == row.end() ? ""
                           : fmt::format("the logit of expert {} is {}", wild - row.begin(), *wild);
}

std::pair<std::uint64_t, Filling> Survey::add_token(const TokenBlock& block, std::int64_t at,
                                                    const Recording& recording,
                                                    std::int64_t token) {
  std::uint64_t hash = 0;
  Filling fullest = Filling::padding;
  double first_choice = 0;
  std::int64_t routed = 0;
  std::int64_t agreeing = 0;
  for (std::int64_t i = 0; i < shape_.layers; ++i, at += shape_.width) {
    const auto row = std::span(block.values).subspan(at, shape_.width);
    const std::uint64_t own = row_hash(row);
    hash = mixed_in(hash, own);
    if (shape_.has_weights)
      hash = mixed_in(hash, row_hash(std::span(block.weights).subspan(at, shape_.width)));
    const Filling filling = filling_of(block, at, shape_);
    fullest = std::max(fullest, filling);
    if (filling == Filling::padding) continue;
    if (const std::string fault = check(row); !fault.empty())
      refuse("{}: token {}, layer {}: {}", recording.origin, token, i, fault);
    Layer& layer = layers[i];
    ++(filling == Filling::zeros ? layer.zeros : layer.routed);
    layer.run = std::exchange(layer.last, own) == own ? layer.run + 1 : 1;
    if (filling == Filling::zeros) continue;
    layer.longest = std::max(layer.longest, layer.run);
    const auto again = [&](const double& id) {
      return id >= 0 && std::find(row.data(), &id, id) != &id;
    };
    layer.twice += shape_.kind == TraceKind::ids && std::ranges::any_of(row, again) ? 1 : 0;
    if (routed++ == 0) first_choice = row[0];
    agreeing += row[0] == first_choice ? 1 : 0;
  }
  one_expert_tokens_ += routed > 1 && agreeing == routed ? 1 : 0;
  return {hash, fullest};
}

std::vector<IdenticalRun> Survey::read(const Recording& recording) {
  const std::int64_t each = shape_.layers * shape_.width;
  std::vector<IdenticalRun> runs(1);  // the last is still growing
  std::uint64_t last = 0;
  std::uint64_t all = 0;
  for_each_token_block(recording, [&](std::int64_t token, const TokenBlock& block) {
    for (std::int64_t at = 0; at < std::ssize(block.values); at += each, ++token) {
      const auto [hash, filling] = add_token(block, at, recording, token);
      all = mixed_in(all, hash);
      if (std::exchange(last, hash) != hash || token == 0) {
        if (runs.back().count < kShortestRun) runs.pop_back();
        runs.push_back({token, 0, filling == Filling::zeros});
      }
      if (filling == Filling::padding) continue;
      ++runs.back().count;
      ++tokens;
      if (filling == Filling::zeros) {
        ++zero_tokens;
      } else if (copies_.size() < kMostDistinctTokens || copies_.contains(hash)) {
        ++copies_[hash];
      }
    }
  });
  if (runs.back().count < kShortestRun) runs.pop_back();
  if (recording.shape.rows >= kShortestRun && !recordings_.insert(all).second)
    ++repeated_recordings;
  return runs;
}

bool Survey::zeros_are_unfilled(std::span<const std::int64_t> kept) const {
  if (shape_.kind == TraceKind::logits) return !probabilities;  // a score of 0 marks padding
  if (shape_.width > 1) return true;
  // With Top-1 a token may choose expert 0 in every layer, but only about as often as the other
  // tokens' choices make likely. That says nothing if the layers mostly choose alike.
  const std::int64_t others = tokens - zero_tokens;
  if (kept.size() < 2 || others < kShortestRun || 2 * one_expert_tokens_ > others) return false;
  auto expected = static_cast<double>(tokens);
  for (const std::int64_t i : kept) {
    const std::int64_t zeros = std::max<std::int64_t>(0, layers[i].zeros - zero_tokens);
    expected *= static_cast<double>(zeros + 1) / static_cast<double>(others + 1);
  }
  return static_cast<double>(zero_tokens) > 10 * expected + 8;
}

std::int64_t Survey::outstanding_copies() const {
  std::int64_t most = 0;
  std::int64_t next = 0;
  for (const auto& [hash, count] : copies_) {
    next = std::max(next, std::min(most, count));
    most = std::max(most, count);
  }
  return most >= kShortestRun && 4 * most >= tokens && most > 10 * next ? most : 0;
}

}  // namespace switchyard
