#pragma once

#include <map>
#include <span>
#include <vector>

#include "kernels/tensor.h"

namespace switchyard {

/// The keys and values of the tokens that some sequences have so far, in each layer of a decoder.
/// It belongs to no model, so one model may read the prompts and another, of fewer rows, go on.
///
/// Decoding spends its time reading the cache, which is fastest from consecutive memory. So a layer
/// is stored in planes, one for each key head: [plane, sequence, token, key | value].
class KvCache {
 public:
  /// Consecutive rows of a pass, which continue one sequence.
  struct Run {
    std::int32_t sequence = 0;
    std::int64_t tokens = 0;
  };

  /// Each sequence starts with `room` for so many tokens, which grows as it must.
  KvCache(kernels::Backend& backend, std::int32_t sequences, std::int64_t room)
      : backend_(backend), lengths_(sequences), room_(room), queries_(backend), results_(backend) {}

  [[nodiscard]] std::int64_t length(std::int32_t sequence) const { return lengths_[sequence]; }
  /// Forgets all but its first so many tokens.
  void truncate(std::int32_t sequence, std::int64_t length) { lengths_[sequence] = length; }

  /// The runs are the first of the pass's `rows`, and the rest is padding. No sequence has two.
  void begin_pass(std::span<const Run> runs, std::int64_t rows);
  [[nodiscard]] bool is_first_pass() const { return passes_ == 1; }
  /// No sequence is longer.
  [[nodiscard]] std::int64_t room() const { return room_; }
  /// Keeps `in`'s keys and values, which are of this pass's rows. Each query then attends to all of
  /// its sequence's. `in.windows` is not read.
  void attend(std::int32_t layer, kernels::Attending in, kernels::Matrix out);

 private:
  /// This pass as the planes see it. To the kernel, each plane of a run is a window of its own.
  struct ByPlane {
    std::int64_t planes = 0;
    std::vector<kernels::Window> windows = {};
    /// Gathers: from [row, plane] to [plane, row], and back; and from [row, half, plane] to [plane,
    /// row, half].
    std::vector<std::int32_t> queries = {}, results = {}, halves = {};
  };

  /// A plane's row 0 is zeros, for padding to attend to.
  static std::int64_t first_row(std::int64_t sequence, std::int64_t room) {
    return 1 + sequence * room;
  }
  [[nodiscard]] kernels::Tensor allocate(std::int64_t room, std::int64_t planes,
                                         kernels::Matrix like) const;
  [[nodiscard]] std::int64_t plane_rows(std::int64_t room) const {
    return first_row(std::ssize(lengths_), room);
  }
  void grow(std::int64_t room);
  void lay_out(std::int64_t planes, std::int64_t rows);

  kernels::Backend& backend_;
  std::vector<std::int64_t> lengths_;
  std::int64_t room_;
  std::int64_t passes_ = 0;
  std::size_t runs_ = 0;  ///< how many of the windows, from the first, are no padding
  std::vector<kernels::Window> windows_;
  ByPlane by_plane_;
  std::map<std::int32_t, kernels::Tensor> layers_;
  kernels::Tensor queries_, results_;
};

}  // namespace switchyard
