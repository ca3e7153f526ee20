#pragma once

#include <cstdint>
#include <optional>
#include <span>

namespace switchyard {

/// How a capacity factor becomes slots; docs/reference/moe-layer.md has the formulas.
enum class Rule : std::uint8_t { standard, switch_transformer, deepspeed, tutel, fairseq };
/// Who shares a pool of slots.
enum class Scope : std::uint8_t { source, expert, device };
/// Which of a source's assignments are served first.
enum class Priority : std::uint8_t { choice, token, weight, batch, random };

struct Capacity {
  std::optional<double> factor = 1.25;  ///< none: dropless
  Rule rule = Rule::standard;
  Scope scope = Scope::source;
  Priority priority = Priority::choice;
  std::int32_t slots = 0;         ///< if positive, replaces the rule
  std::int32_t group_tokens = 0;  ///< if positive, each so many tokens have slots of their own

  [[nodiscard]] bool dropless() const { return !factor.has_value(); }
  [[nodiscard]] bool pooled() const { return !dropless() && scope != Scope::source; }
  /// How many groups a device's tokens fall into.
  [[nodiscard]] std::int32_t token_groups(std::int32_t tokens) const {
    return group_tokens > 0 ? tokens / group_tokens : 1;
  }
};

/// The slots of one expert for `tokens` tokens: at least one, or 0 if dropless. Exact: the factor
/// counts as the decimal that was typed, so 1.1 × 100 is 110.
[[nodiscard]] std::int64_t slots_for(const Capacity& capacity, std::int64_t tokens,
                                     std::int32_t experts, std::int32_t top_k);

/// One source's part in a pool.
struct Share {
  std::int32_t source = 0;  ///< breaks ties, lowest first
  std::int32_t count = 0;   ///< the demand; after `share_pool`, the slots granted
  std::int64_t remainder = 0;
  std::int32_t tag = 0;  ///< the caller's own
};

/// Shares an overfull pool in proportion to demand, by largest remainder. Reorders `shares`.
void share_pool(std::int64_t slots, std::span<Share> shares);

}  // namespace switchyard
