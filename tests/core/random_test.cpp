#include "core/random.h"

#include <Random123/philox.h>
#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include <cmath>
#include <set>

#include "core/blocks.h"
#include "core/functions.h"

namespace switchyard {
namespace {

RC_GTEST_PROP(RandomStream, IsRandom123sPhilox,
              (std::uint64_t seed, std::uint32_t step, std::uint32_t owner, std::uint32_t block)) {
  const auto words = r123::Philox4x32()(
      {{3U << 26 | 5U << 14, step, owner, block}},
      {{static_cast<std::uint32_t>(seed), static_cast<std::uint32_t>(seed >> 32)}});
  RC_ASSERT(
      std::ranges::equal(RandomStream(seed, Purpose::router, {step, 5}, owner).at(block), words));
}

RC_GTEST_PROP(RandomStream, ReadsItsBlocksInOrder, (std::uint64_t seed, std::uint8_t before)) {
  // Across the end of the block number's low word.
  const std::uint64_t first = (1ULL << 32) - before % 20;
  RandomStream stream(seed, Purpose::router, {7, 5}, 3);
  stream.seek(first);
  for (std::uint64_t i = 0; i < 80; ++i) {
    const std::uint32_t word = stream.next();
    RC_ASSERT(word == stream.at(first + i / 4)[i % 4]);
  }
}

TEST(RandomStream, DependsOnEveryPartOfItsName) {
  const std::set first_words = {RandomStream(0, Purpose::router, {0, 0}, 0).next(),
                                RandomStream(1, Purpose::router, {0, 0}, 0).next(),
                                RandomStream(1ULL << 32, Purpose::router, {0, 0}, 0).next(),
                                RandomStream(0, Purpose::sampler, {0, 0}, 0).next(),
                                RandomStream(0, Purpose::router, {1, 0}, 0).next(),
                                RandomStream(0, Purpose::router, {0, 1}, 0).next(),
                                RandomStream(0, Purpose::router, {0, 0}, 1).next()};
  EXPECT_EQ(first_words.size(), 7);
}

TEST(RandomStream, FillsWithTheDeviationAskedFor) {
  std::vector<float> values(100'000);
  RandomStream(3, Purpose::router).fill(values, 2);
  double sum = 0;
  double squares = 0;
  for (const double value : values) sum += value, squares += value * value;
  // Five standard errors: 2/√n for the mean, and 4·√(0.8/n) for a uniform variable's variance.
  EXPECT_NEAR(sum / 1e5, 0, 0.032);
  EXPECT_NEAR(squares / 1e5, 4, 0.057);
}

RC_GTEST_PROP(Shuffle, IsAPermutation, (std::uint64_t seed)) {
  const int size = *rc::gen::inRange(1, 700);
  const Shuffle shuffle(RandomStream(seed, Purpose::placement), size);
  std::set<std::int64_t> seen;
  for (int i = 0; i < size; ++i) seen.insert(shuffle(i));
  RC_ASSERT(std::ssize(seen) == size && *seen.begin() == 0 && *seen.rbegin() == size - 1);
}

RC_GTEST_PROP(Blocks, HoldEachItemOnce, ()) {
  const Blocks blocks{*rc::gen::inRange(1, 200), *rc::gen::inRange(1, 200)};
  for (int item = 0; item < blocks.items; ++item) {
    const int part = blocks.part_of(item);
    RC_ASSERT(blocks.first(part) <= item && item < blocks.first(part) + blocks.size(part));
  }
  RC_ASSERT(blocks.first(blocks.parts) == blocks.items);
}

TEST(Power, AgreesWithTheStandardLibrary) {
  for (const double base : {1e-9, 0.3, 1.0, 2.0, 2047.0, 65536.0}) {
    for (const double exponent : {-16.0, -1.0, -0.37, 0.0, 2.5}) {
      EXPECT_NEAR(power(base, exponent) / std::pow(base, exponent), 1, 1e-13);
    }
  }
}

}  // namespace
}  // namespace switchyard
