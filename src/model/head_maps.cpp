#include "model/head_maps.h"

#include <numeric>

namespace switchyard {
namespace {

/// The widths within a head, counted in the widest pieces that make up all of them.
struct HeadPieces {
  explicit HeadPieces(const AttentionShape& shape) {
    const std::int32_t shared = shape.is_latent() ? shape.rope_width : 0;
    const std::int32_t piece = std::gcd(shape.head_width, std::gcd(shared, shape.value_width));
    head = shape.head_width / piece;
    rope = shared / piece;
    own_key = head - rope;
    value = shape.value_width / piece;
  }
  std::int32_t head, rope, own_key, value;
};

/// For each head: `before` zeros, `count` pieces from first(head) on, and zeros up to `width`.
template <class First>
void add_heads(std::vector<std::int32_t>& source, std::int32_t heads, std::int32_t width,
               std::int32_t before, std::int32_t count, const First& first) {
  for (std::int32_t head = 0; head < heads; ++head) {
    for (std::int32_t i = -before; i < width - before; ++i)
      source.push_back(i < 0 || i >= count ? ColumnMap::kZeros : first(head) + i);
  }
}

}  // namespace

std::unique_ptr<ColumnMap> key_value_map(kernels::Backend& backend, const AttentionShape& shape) {
  if (shape.kv_heads == shape.heads && !shape.is_latent()) return nullptr;
  const HeadPieces n(shape);
  const std::int32_t group = shape.heads / shape.kv_heads;
  const std::int32_t keys = shape.kv_heads * n.own_key;
  std::vector<std::int32_t> source;
  add_heads(source, shape.heads, n.head, n.rope, n.own_key,
            [&](std::int32_t head) { return head / group * n.own_key; });
  add_heads(source, shape.heads, n.head, 0, n.value,
            [&](std::int32_t head) { return keys + head / group * n.value; });
  return std::make_unique<ColumnMap>(backend, keys + shape.kv_heads * n.value, source);
}

std::unique_ptr<ColumnMap> rope_key_map(kernels::Backend& backend, const AttentionShape& shape) {
  const HeadPieces n(shape);
  std::vector<std::int32_t> source;
  add_heads(source, shape.heads, n.head, 0, n.rope, [](std::int32_t) { return 0; });
  source.resize(2 * source.size(), ColumnMap::kZeros);
  return std::make_unique<ColumnMap>(backend, n.rope, source);
}

std::unique_ptr<ColumnMap> output_map(kernels::Backend& backend, const AttentionShape& shape) {
  if (shape.value_width == shape.head_width) return nullptr;
  const HeadPieces n(shape);
  std::vector<std::int32_t> source;
  add_heads(source, shape.heads, n.value, 0, n.value,
            [&](std::int32_t head) { return head * n.head; });
  return std::make_unique<ColumnMap>(backend, shape.heads * n.head, source);
}

}  // namespace switchyard
