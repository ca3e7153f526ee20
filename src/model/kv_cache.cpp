#include "model/kv_cache.h"

namespace switchyard {

using kernels::Matrix;

kernels::Tensor KvCache::allocate(std::int64_t room, Matrix like) const {
  kernels::Tensor tensor(backend_);
  const std::int64_t rows = first_row(std::ssize(lengths_), room);
  tensor.reserve(rows * like.row_bytes());
  backend_.clear(tensor.shape(rows, like.columns, like.dtype).slice(0, 1));
  return tensor;
}

void KvCache::grow(std::int64_t room) {
  for (auto& [layer, old] : layers_) {
    kernels::Tensor larger = allocate(room, old.view());
    for (std::int64_t s = 0; s < std::ssize(lengths_); ++s) {
      if (lengths_[s] == 0) continue;
      backend_.copy(old.view().slice(first_row(s, room_), lengths_[s]),
                    larger.view().slice(first_row(s, room), lengths_[s]));
    }
    old = std::move(larger);
  }
  room_ = room;
}

void KvCache::begin_pass(std::span<const Run> runs, std::int64_t rows) {
  for (const auto& [sequence, tokens] : runs) {
    if (const std::int64_t length = lengths_[sequence] + tokens; length > room_)
      grow(std::max(length, 2 * room_));
  }
  ++passes_;
  runs_ = runs.size();
  windows_.clear();
  std::int64_t row = 0;
  for (const auto& [sequence, tokens] : runs) {
    windows_.push_back({row, tokens, first_row(sequence, room_), lengths_[sequence] += tokens});
    row += tokens;
  }
  for (; row < rows; ++row) windows_.push_back({row, 1, 0, 1});
}

Matrix KvCache::append(std::int32_t layer, Matrix rows) {
  if (!layers_.contains(layer)) layers_.emplace(layer, allocate(room_, rows));
  const Matrix all = layers_.at(layer).view();
  for (const kernels::Window& w : windows().first(runs_))
    backend_.copy(rows.slice(w.first_query, w.queries),
                  all.slice(w.first_key + w.place_of(0), w.queries));
  return all;
}

}  // namespace switchyard
