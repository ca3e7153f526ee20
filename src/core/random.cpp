#include "core/random.h"

#include <algorithm>
#include <bit>
#include <numbers>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

namespace switchyard {
namespace {

/// Two blocks' words. Each is the low half of a lane, and the high half is ignored.
using Pair [[gnu::vector_size(16)]] = std::uint64_t;

std::uint64_t wide_product(std::uint64_t word, std::uint32_t factor) {
  return (word & 0xFFFFFFFF) * factor;
}

Pair wide_product(Pair words, std::uint32_t factor) {
#ifdef __SSE2__  // compilers do not find this instruction
  return Pair(_mm_mul_epu32(__m128i(words), _mm_set1_epi64x(factor)));
#else
  return Pair{wide_product(words[0], factor), wide_product(words[1], factor)};
#endif
}

/// Salmon et al. 2011, on several counters in step, so that their chains of products overlap. It is
/// written out so that the layer builds with no library.
template <class Word, std::size_t kCounters>
void philox(std::array<std::uint32_t, 2> key, Word (&counters)[kCounters][4]) {
#pragma GCC unroll 10
  for (int round = 0; round < 10; ++round, key[0] += 0x9E3779B9, key[1] += 0xBB67AE85) {
    for (auto& words : counters) {
      const Word first = wide_product(words[0], 0xD2511F53);
      const Word second = wide_product(words[2], 0xCD9E8D57);
      words[0] = second >> 32 ^ words[1] ^ key[0];
      words[2] = first >> 32 ^ words[3] ^ key[1];
      words[1] = second;
      words[3] = first;
    }
  }
}

}  // namespace

// The counter is (purpose: 6 bits, layer: 12, the micro-batch or the block's high 14), step, owner,
// the block's low 32.
RandomStream::RandomStream(std::uint64_t seed, Purpose purpose, Pass pass, std::int64_t owner)
    : key_{static_cast<std::uint32_t>(seed), static_cast<std::uint32_t>(seed >> 32)},
      name_{static_cast<std::uint32_t>(purpose) << 26 |
                static_cast<std::uint32_t>(pass.layer) << 14 |
                static_cast<std::uint32_t>(pass.micro_batch),
            static_cast<std::uint32_t>(pass.step), static_cast<std::uint32_t>(owner)} {}

std::array<std::uint32_t, 4> RandomStream::at(std::uint64_t block) const {
  std::uint64_t counter[1][4] = {{name_[0] | block >> 32, name_[1], name_[2], block}};
  philox(key_, counter);
  std::array<std::uint32_t, 4> words{};
  for (int i = 0; i < 4; ++i) words[i] = static_cast<std::uint32_t>(counter[0][i]);
  return words;
}

void RandomStream::refill() {
  constexpr std::size_t kPairs = 4;
  static_assert(sizeof words_ == kPairs * 2 * sizeof at(0));
  Pair counters[kPairs][4];
  for (auto& words : counters) {
    words[3] = Pair{block_, block_ + 1};
    words[0] = name_[0] | words[3] >> 32;
    words[1] = Pair{} | name_[1];
    words[2] = Pair{} | name_[2];
    block_ += 2;
  }
  philox(key_, counters);
#pragma GCC unroll 32
  for (std::size_t i = 0; i < words_.size(); ++i)
    words_[i] = static_cast<std::uint32_t>(counters[i / 8][i % 4][i / 4 % 2]);
  used_ = 0;
}

std::uint64_t RandomStream::below(std::uint64_t n) {
  const std::uint64_t high = next();
  const std::uint64_t word = high << 32 | next();
  return static_cast<std::uint64_t>(static_cast<__uint128_t>(word) * n >> 64);
}

void RandomStream::fill(std::span<float> values, float deviation) {
  // A uniform variable on (−a, a) has deviation a/√3.
  const float step = deviation * std::numbers::sqrt3_v<float> * 0x1p-31F;
  for (float& value : values) value = static_cast<float>(static_cast<std::int32_t>(next())) * step;
}

Shuffle::Shuffle(const RandomStream& stream, std::int64_t size)
    : stream_(stream),
      size_(size),
      half_bits_(std::max(3, (static_cast<int>(std::bit_width(size_ - 1)) + 1) / 2)) {}

std::int64_t Shuffle::operator()(std::int64_t i) const {
  // A Feistel network permutes a power of four; following its cycle leads back below `size`.
  const std::uint64_t mask = (std::uint64_t{1} << half_bits_) - 1;
  auto value = static_cast<std::uint64_t>(i);
  do {
    std::uint64_t left = value >> half_bits_;
    std::uint64_t right = value & mask;
    for (std::uint64_t round = 0; round < 8; round += 2) {
      left ^= stream_.at(right << 3 | round)[0] & mask;
      right ^= stream_.at(left << 3 | (round + 1))[0] & mask;
    }
    value = left << half_bits_ | right;
  } while (value >= size_);
  return static_cast<std::int64_t>(value);
}

}  // namespace switchyard
