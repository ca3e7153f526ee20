#include "layer/tree_sum.h"

#include <bit>

#include "core/random.h"
#include "kernels/cpu/cpu.h"
#include "support/checks.h"
#include "support/world.h"

namespace switchyard::testing {
namespace {

/// The tree itself: split at the largest power of two below the count.
float pairwise(std::span<const float> leaves) {  // NOLINT(misc-no-recursion)
  if (leaves.size() == 1) return leaves[0];
  const std::size_t half = std::bit_floor(leaves.size() - 1);
  return pairwise(leaves.first(half)) + pairwise(leaves.subspan(half));
}

TEST(TreeSum, GivesTheBitsOfOneTreeHoweverTheLeavesAreSpread) {
  const auto backend = kernels::make_cpu_backend(kernels::Threads(1));
  for (int total = world().ranks(); total < 40; ++total) {
    std::vector<float> values(total);
    RandomStream(total, Purpose::activations).fill(values, 1);
    const ExecutionContext exec{*backend, world(), kernels::Threads(1),
                                Hosting(total, world().ranks())};
    TreeSum sum(exec, std::array{TokenLeaves(1).leaves(exec, total)}, 1, 1);
    for (const TreeSum::Piece& piece : sum.pieces()) {
      const float part = pairwise(std::span(values).subspan(piece.first, piece.leaves));
      backend->upload(&part, piece.value);
    }
    kernels::Tensor scratch(*backend);
    sum.finish(scratch);
    const auto found = sum.total(0);
    EXPECT_EQ(found.has_value(), world().is_root());
    if (!found) continue;
    std::vector<float> value(1);
    backend->download(*found, value.data());
    EXPECT_TRUE(same_bits(value, {pairwise(values)})) << total << " leaves";
  }
}

}  // namespace
}  // namespace switchyard::testing
