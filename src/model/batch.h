#pragma once

#include <span>
#include <vector>

#include "layer/gate_context.h"
#include "model/spec.h"

namespace switchyard {

/// What one side of a model reads on a rank's devices, device after device.
struct Text {
  /// The target of a document's last token, and of padding.
  static constexpr std::int32_t kNoTarget = -1;

  std::vector<std::int32_t> ids;
  std::vector<std::int32_t> targets;
  std::vector<float> real;  ///< 1 for a token, 0 for padding
  Documents documents;
  std::vector<kernels::Window> windows;  ///< one for each of those

  [[nodiscard]] std::int64_t rows() const { return std::ssize(ids); }
  /// Of a text without padding, which must outlive it. An empty one tells the gate nothing.
  [[nodiscard]] GateContext gate_context() const {
    return {.documents = documents.count() > 0 ? &documents : nullptr, .ids = ids};
  }
  /// Adds the first `count` of `tokens` as a run; one more, if there is one, is its last target.
  /// A run must not cross the end of a sequence.
  void add(std::span<const std::int32_t> tokens, std::int64_t count, std::int32_t domain);
  /// Adds padding up to row `end`.
  void pad(std::int64_t end, std::int32_t sequence_length);
};

/// The decoder's text and, in T5, the encoder's.
struct Batch : Text {
  Text source;
  std::vector<kernels::Window> across;  ///< from the decoder's rows to the encoder's

  [[nodiscard]] const Text& of(Side side) const {
    return side == Side::encoder ? source : static_cast<const Text&>(*this);
  }
  /// Adds a sequence to each side of T5, and pads both. `output` begins with the start token, and
  /// all that follow are targets. Both are empty for a sequence of padding.
  void add_pair(const ModelSpec& spec, std::span<const std::int32_t> input,
                std::span<const std::int32_t> output, std::int32_t domain);
  /// Adds padding until it has so many sequences.
  void fill(const ModelSpec& spec, std::int64_t sequences);
};

}  // namespace switchyard
