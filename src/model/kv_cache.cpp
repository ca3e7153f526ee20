#include "model/kv_cache.h"

#include "core/exception.h"

namespace switchyard {

using kernels::Matrix;

kernels::Tensor KvCache::allocate(std::int64_t room, std::int64_t planes, Matrix like) const {
  kernels::Tensor tensor(backend_);
  const std::int64_t rows = planes * plane_rows(room);
  tensor.reserve(rows * like.row_bytes());
  const Matrix all = tensor.shape(rows, like.columns, like.dtype);
  for (std::int64_t p = 0; p < planes; ++p) backend_.clear(all.slice(p * plane_rows(room), 1));
  return tensor;
}

void KvCache::grow(std::int64_t room) {
  for (auto& [layer, old] : layers_) {
    const std::int64_t planes = old.view().rows / plane_rows(room_);
    kernels::Tensor larger = allocate(room, planes, old.view());
    for (std::int64_t p = 0; p < planes; ++p) {
      for (std::int64_t s = 0; s < std::ssize(lengths_); ++s) {
        if (lengths_[s] == 0) continue;
        backend_.copy(old.view().slice(p * plane_rows(room_) + first_row(s, room_), lengths_[s]),
                      larger.view().slice(p * plane_rows(room) + first_row(s, room), lengths_[s]));
      }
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
  by_plane_ = {};
  std::int64_t row = 0;
  for (const auto& [sequence, tokens] : runs) {
    windows_.push_back({row, tokens, first_row(sequence, room_), lengths_[sequence] += tokens});
    row += tokens;
  }
  for (; row < rows; ++row) windows_.push_back({row, 1, 0, 1});
}

void KvCache::lay_out(std::int64_t planes, std::int64_t rows) {
  by_plane_ = {.planes = planes, .results = std::vector<std::int32_t>(planes * rows)};
  for (std::int64_t p = 0; p < planes; ++p) {
    for (const kernels::Window& w : windows_) {
      by_plane_.windows.push_back(
          {p * rows + w.first_query, w.queries, p * plane_rows(room_) + w.first_key, w.keys});
    }
    for (std::int64_t row = 0; row < rows; ++row) {
      by_plane_.queries.push_back(narrow<std::int32_t>(row * planes + p));
      by_plane_.results[row * planes + p] = narrow<std::int32_t>(p * rows + row);
      for (const std::int64_t half : {0, 1})
        by_plane_.halves.push_back(narrow<std::int32_t>((2 * row + half) * planes + p));
    }
  }
}

void KvCache::attend(std::int32_t layer, kernels::Attending in, Matrix out) {
  // A position bias is looked up by head, so with one the heads stay together.
  const std::int64_t planes = in.bias.rows > 0 ? 1 : in.heads / in.group();
  if (planes != by_plane_.planes) lay_out(planes, out.rows);
  if (!layers_.contains(layer))
    layers_.emplace(layer, allocate(room_, planes, in.key_value.cut_rows(planes)));
  const Matrix all = layers_.at(layer).view();
  for (std::int64_t p = 0; p < planes; ++p) {
    for (const auto& w : std::span(by_plane_.windows).subspan(p * windows_.size(), runs_)) {
      backend_.gather_rows(in.key_value.cut_rows(2 * planes),
                           {&by_plane_.halves[2 * w.first_query], std::size_t(2 * w.queries)},
                           all.slice(w.first_key + w.place_of(0), w.queries).cut_rows(2));
    }
  }

  const Matrix queries = in.query.cut_rows(planes);
  in.query = queries_.shape_like(queries);
  in.key_value = all;
  in.windows = by_plane_.windows;
  in.heads /= planes;
  backend_.gather_rows(queries, by_plane_.queries, in.query);
  backend_.attend(in, results_.shape_like(queries));
  backend_.gather_rows(results_.view(), by_plane_.results, out.cut_rows(planes));
}

}  // namespace switchyard
