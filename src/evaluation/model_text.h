#pragma once

#include "checkpoint/saved_model.h"
#include "formats/tokenizer.h"

namespace switchyard {

/// Between text and a model's ids. T5's sentinels are spelt <extra_id_0> to <extra_id_99>, and its
/// end </s>, as in transformers.
class ModelText {
 public:
  explicit ModelText(const SavedModel& saved);

  /// For T5, with the end token last.
  [[nodiscard]] std::vector<std::int32_t> encode(std::string_view text) const;
  /// Of a text that goes on: without what would mark its end.
  [[nodiscard]] std::vector<std::int32_t> encode_open(std::string_view text) const;
  /// A first space is kept. Ids that stand for no text, such as the end, give none.
  [[nodiscard]] std::string decode(std::span<const std::int32_t> ids) const;

 private:
  [[nodiscard]] bool is_sentinel(std::int32_t id) const;

  std::unique_ptr<const Tokenizer> tokenizer_;
  bool marked_;
  Marks marks_;
};

}  // namespace switchyard
