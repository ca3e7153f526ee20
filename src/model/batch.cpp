#include "model/batch.h"

#include <algorithm>

namespace switchyard {

void Text::add(std::span<const std::int32_t> tokens, std::int64_t count, std::int32_t domain) {
  windows.push_back({rows(), count, rows(), count});
  ids.insert(ids.end(), tokens.begin(), tokens.begin() + count);
  if (domain != Documents::kPadding)
    targets.insert(targets.end(), tokens.begin() + 1, tokens.end());
  targets.resize(rows(), kNoTarget);
  real.resize(rows(), domain == Documents::kPadding ? 0 : 1);
  documents.add(count, domain);
}

void Text::pad(std::int64_t end, std::int32_t sequence_length) {
  while (rows() < end) {
    const std::int64_t count = std::min(end - rows(), sequence_length - rows() % sequence_length);
    add(std::vector<std::int32_t>(count), count, Documents::kPadding);
  }
}

void Batch::add_pair(const ModelSpec& spec, std::span<const std::int32_t> input,
                     std::span<const std::int32_t> output, std::int32_t domain) {
  const std::int64_t first_query = rows();
  const std::int64_t first_key = source.rows();
  if (!input.empty()) source.add(input, std::ssize(input), domain);
  if (!output.empty()) add(output, std::ssize(output) - 1, domain);
  source.pad(first_key + spec.sequence_length, spec.sequence_length);
  pad(first_query + spec.target_length, spec.target_length);
  across.push_back(
      {first_query, spec.target_length, first_key, std::max<std::int64_t>(1, std::ssize(input))});
}

void Batch::fill(const ModelSpec& spec, std::int64_t sequences) {
  if (!spec.has_encoder()) return pad(sequences * spec.sequence_length, spec.sequence_length);
  while (std::ssize(across) < sequences) add_pair(spec, {}, {}, Documents::kPadding);
}

}  // namespace switchyard
