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

std::unique_ptr<ColumnMap> key_value_map(kernels::Backend& backend, const AttentionShape& shape,
                                         std::int32_t heads, Half half) {
  if (shape.kv_heads == heads && !shape.is_latent() && half == Half::both) return nullptr;
  const HeadPieces n(shape);
  const std::int32_t group = heads / shape.kv_heads;
  const std::int32_t key = half == Half::values ? 0 : n.own_key;
  const std::int32_t value = half == Half::keys ? 0 : n.value;
  std::vector<std::int32_t> source;
  add_heads(source, heads, n.head, n.rope, key,
            [&](std::int32_t head) { return head / group * key; });
  add_heads(source, heads, n.head, 0, value,
            [&](std::int32_t head) { return shape.kv_heads * key + head / group * value; });
  return std::make_unique<ColumnMap>(backend, shape.kv_heads * (key + value), source);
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
