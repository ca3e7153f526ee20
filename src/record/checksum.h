#pragma once

#include <atomic>

#include "core/hash.h"
#include "layer/layer.h"

namespace switchyard {

/// A hash of tensors that does not depend on which rank holds which: the sum of a hash of each
/// piece, seeded with the piece's name.
class Checksum {
 public:
  enum Kind : std::uint8_t { output, stream, grad_stream, grad_weights, weights = 32 };

  explicit Checksum(const ExecutionContext& exec) : exec_(exec) {}

  [[nodiscard]] std::uint64_t value() const { return sum_; }

  void add_tokens(Kind kind, std::int32_t layer, kernels::Matrix rows) {
    const DeviceRange devices = exec_.devices();
    const std::int64_t each = rows.rows / devices.count;
    exec_.threads.for_each(devices.count, [&](std::int64_t i, int /*worker*/) {
      add(kind, layer, index(devices[i]), rows.slice(i * each, each));
    });
  }

  void add_gradients(std::int32_t layer, std::span<const Gradient> gradients) {
    exec_.threads.for_each(std::ssize(gradients), [&](std::int64_t i, int /*worker*/) {
      const Gradient& gradient = gradients[i];
      add(grad_weights + static_cast<int>(gradient.weights), layer, index(gradient.expert),
          gradient.value);
    });
  }

  /// The matrices that this rank speaks for.
  void add_weights(std::span<WeightSet* const> sets) {
    exec_.threads.for_each(std::ssize(sets), [&](std::int64_t s, int /*worker*/) {
      for (std::size_t i = 0; i < sets[s]->ids().size(); ++i) {
        if (sets[s]->owns(i)) add(weights, s, index(sets[s]->ids()[i]), sets[s]->master(i));
      }
    });
  }

 private:
  void add(std::uint64_t kind, std::uint64_t layer, std::uint64_t owner, kernels::Matrix piece) {
    const std::int64_t block = std::max<std::int64_t>(1, 16384 / piece.columns);
    std::vector<float> values;
    std::uint64_t chained = kind << 56 | layer << 32 | owner;
    for (std::int64_t first = 0; first < piece.rows; first += block) {
      const kernels::Matrix part = piece.slice(first, std::min(block, piece.rows - first));
      values.resize(part.rows * part.columns);
      exec_.backend.download(part, values.data());
      chained = hash(std::as_bytes(std::span(values)), chained);
    }
    sum_ += chained;
  }

  const ExecutionContext& exec_;
  std::atomic<std::uint64_t> sum_ = 0;
};

}  // namespace switchyard
