#pragma once

#include <span>
#include <vector>

#include "core/random.h"
#include "routing/group_limit.h"

namespace switchyard {

/// Each expert's chance of being among a token's k choices, in proportion to its count but at most
/// 1. At least k counts are positive.
[[nodiscard]] std::vector<double> inclusion_chances(std::span<const double> counts, double k);

/// Each expert's chance in a `SystematicDraw`, which a group limit may move from those.
[[nodiscard]] std::vector<double> drawn_chances(std::span<const double> counts, std::int32_t k,
                                                GroupLimit limit);

/// Of the assignments, those that go to other experts than their counts say. A group has a fixed
/// share of the choices of a token that draws it, which an expert that is hot enough outgrows.
[[nodiscard]] double share_moved_by_limit(std::span<const double> counts, std::int32_t k,
                                          GroupLimit limit);

/// Draws k distinct experts a token with just those chances.
class SystematicDraw {
 public:
  SystematicDraw(std::span<const double> counts, std::int32_t k, GroupLimit limit);

  // Neighbours in an order are never drawn together.
  void shuffle_experts(RandomStream& stream);
  void shuffle_groups(RandomStream& stream) { groups_.shuffle(stream); }
  /// Both must have been shuffled.
  void draw(RandomStream& stream, std::span<ExpertId> chosen) const;

 private:
  /// Chances end to end, in fixed point.
  struct Line {
    Line() = default;
    Line(std::span<const double> chances, double total);
    void shuffle(RandomStream& stream);
    [[nodiscard]] std::int32_t at(std::int64_t point) const;

    std::vector<std::int64_t> widths, ends;
    std::vector<std::int32_t> order;
  };

  std::int32_t kept_;
  Line groups_;
  std::vector<Line> experts_;  ///< by group
};

}  // namespace switchyard
