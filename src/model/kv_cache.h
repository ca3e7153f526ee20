#pragma once

#include <map>
#include <span>
#include <vector>

#include "kernels/tensor.h"

namespace switchyard {

/// The keys and values of the tokens that some sequences have so far, in each layer of a decoder.
/// It belongs to no model, so one model may read the prompts and another, of fewer rows, go on.
class KvCache {
 public:
  /// Consecutive rows of a pass, which continue one sequence.
  struct Run {
    std::int32_t sequence = 0;
    std::int64_t tokens = 0;
  };

  /// Each sequence starts with `room` for so many tokens, which grows as it must.
  KvCache(kernels::Backend& backend, std::int32_t sequences, std::int64_t room)
      : backend_(backend), lengths_(sequences), room_(room) {}

  [[nodiscard]] std::int64_t length(std::int32_t sequence) const { return lengths_[sequence]; }
  /// Forgets all but its first so many tokens.
  void truncate(std::int32_t sequence, std::int64_t length) { lengths_[sequence] = length; }

  /// The runs are the first of the pass's `rows`, and the rest is padding. No sequence has two.
  void begin_pass(std::span<const Run> runs, std::int64_t rows);
  [[nodiscard]] bool is_first_pass() const { return passes_ == 1; }
  /// No sequence is longer.
  [[nodiscard]] std::int64_t room() const { return room_; }
  /// From this pass's rows into what `append` returns.
  [[nodiscard]] std::span<const kernels::Window> windows() const { return windows_; }
  /// Takes a layer's keys and values of this pass's rows, and returns all that it has.
  kernels::Matrix append(std::int32_t layer, kernels::Matrix rows);

 private:
  /// Row 0 is zeros, for padding to attend to.
  static std::int64_t first_row(std::int64_t sequence, std::int64_t room) {
    return 1 + sequence * room;
  }
  [[nodiscard]] kernels::Tensor allocate(std::int64_t room, kernels::Matrix like) const;
  void grow(std::int64_t room);

  kernels::Backend& backend_;
  std::vector<std::int64_t> lengths_;
  std::int64_t room_;
  std::int64_t passes_ = 0;
  std::size_t runs_ = 0;  ///< how many of the windows, from the first, are no padding
  std::vector<kernels::Window> windows_;
  std::map<std::int32_t, kernels::Tensor> layers_;
};

}  // namespace switchyard
