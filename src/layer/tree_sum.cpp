#include "layer/tree_sum.h"

#include <algorithm>
#include <bit>

namespace switchyard {
namespace {

constexpr int kMaxHeight = 40;

}  // namespace

std::int64_t Leaves::subtree_at(std::int64_t at) const {
  // Subtrees start at multiples of their width, and those at the end are cut short by `total`.
  std::int64_t width = 1;
  while (at % (2 * width) == 0 && at + width < total && std::min(at + 2 * width, total) <= end) {
    width *= 2;
  }
  return std::min(width, total - at);
}

std::int64_t Leaves::subtrees() const {
  std::int64_t count = 0;
  for (std::int64_t at = first; at < end; at += subtree_at(at)) ++count;
  return count;
}

TreeSum::TreeSum(const ExecutionContext& exec, std::span<const Leaves> sums, std::int64_t rows,
                 std::int64_t columns)
    : exec_(exec), rows_(rows), columns_(columns), memory_(exec.backend), totals_(sums.size()) {
  std::int64_t count = 0;
  for (const Leaves& leaves : sums) count += leaves.subtrees();
  std::byte* const memory = memory_.reserve(count * rows * columns * std::int64_t{sizeof(float)});
  const kernels::Matrix all{memory, count * rows, columns, kernels::Dtype::fp32};

  std::vector<Level> levels(kMaxHeight);
  for (std::size_t sum = 0; sum < sums.size(); ++sum) {
    const Leaves& leaves = sums[sum];
    const std::size_t before = pieces_.size();
    for (std::int64_t at = leaves.first; at < leaves.end; at += pieces_.back().leaves) {
      pieces_.push_back(
          {sum, at, leaves.subtree_at(at), all.slice(std::ssize(pieces_) * rows, rows)});
    }
    if (leaves.first == 0) totals_[sum] = pieces_[before].value;
    schedule(leaves, std::span(pieces_).subspan(before), levels);
  }

  std::vector<std::int64_t> work(kMaxHeight);
  std::ranges::transform(levels, work.begin(), [](const Level& level) {
    return std::ssize(level.sends) + std::ssize(level.local);
  });
  exec.transport.sum(work);
  for (int height = 0; height < kMaxHeight; ++height) {
    if (work[height] > 0) levels_.push_back(std::move(levels[height]));
  }
}

void TreeSum::schedule(const Leaves& leaves, std::span<const Piece> own,
                       std::vector<Level>& levels) const {
  // A subtree's sum lives in the piece at its first leaf. A piece takes in its right sibling for as
  // long as it is a left child, and is then handed to its left sibling.
  for (const Piece& piece : own) {
    int height = static_cast<int>(std::bit_width(static_cast<std::uint64_t>(piece.leaves - 1)));
    for (; (std::int64_t{1} << height) < leaves.total; ++height) {
      const std::int64_t sibling = piece.first ^ (std::int64_t{1} << height);
      Level& level = levels[height];
      if (sibling < piece.first) {
        if (sibling < leaves.first) {
          level.sends.push_back({leaves.rank_of(sibling), piece.value.data, rows_});
        }
        break;
      }
      if (sibling < leaves.end) {
        level.local.emplace_back(piece.value,
                                 std::ranges::find(own, sibling, &Piece::first)->value);
      } else if (sibling < leaves.total) {
        level.receives.push_back({leaves.rank_of(sibling), nullptr, rows_});
        level.receivers.push_back(piece.value);
      }
    }
  }
}

std::int64_t TreeSum::finish(kernels::Tensor& scratch) {
  std::int64_t bytes = 0;
  for (Level& level : levels_) {
    const std::int64_t count = std::ssize(level.receives);
    const kernels::Matrix arrived = scratch.shape(count * rows_, columns_, kernels::Dtype::fp32);
    for (std::int64_t i = 0; i < count; ++i) level.receives[i].data = arrived.row(i * rows_);
    exec_.tensor_transport.exchange(level.sends, level.receives, arrived.row_bytes());
    bytes += std::ssize(level.sends) * rows_ * arrived.row_bytes();
    for (std::int64_t i = 0; i < count; ++i) {
      exec_.backend.add(level.receivers[i], arrived.slice(i * rows_, rows_), level.receivers[i]);
    }
    for (const auto& [left, right] : level.local) exec_.backend.add(left, right, left);
  }
  return bytes;
}

void TreeSum::spread() {
  for (auto level = levels_.rbegin(); level != levels_.rend(); ++level) {
    for (std::size_t i = 0; i < level->receives.size(); ++i) {
      level->receives[i].data = level->receivers[i].data;
    }
    exec_.tensor_transport.exchange(level->receives, level->sends,
                                    columns_ * std::int64_t{sizeof(float)});
    for (const auto& [left, right] : level->local) exec_.backend.copy(left, right);
  }
}

Leaves TokenLeaves::leaves(const ExecutionContext& exec, std::int32_t devices) const {
  return {devices * each_, index(exec.devices().first) * each_, exec.devices().end() * each_,
          [hosting = exec.hosting, each = each_](std::int64_t leaf) {
            return hosting.rank_of(DeviceId(leaf / each));
          }};
}

std::vector<std::int64_t> TokenLeaves::bounds(const ExecutionContext& exec) const {
  std::vector<std::int64_t> rows(exec.devices().count * each_ + 1);
  for (std::int64_t leaf = 0; leaf < std::ssize(rows); ++leaf) rows[leaf] = row(leaf);
  return rows;
}

}  // namespace switchyard
