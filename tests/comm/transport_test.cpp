#include <gmock/gmock.h>

#include <numeric>

#include "comm/all_to_all_buffer.h"
#include "support/checks.h"
#include "support/world.h"

namespace switchyard::testing {
namespace {

TEST(AllToAllBuffer, DeliversUnevenCountsAndReturnsEachReplyToItsPlace) {
  const int self = index(world().rank());
  const auto count = [](int from, int to) { return (from + 2 * to) % 3; };
  std::vector<std::int64_t> counts(world().ranks());
  for (int to = 0; to < world().ranks(); ++to) counts[to] = count(self, to);
  AllToAllBuffer all_to_all;
  all_to_all.open(world(), counts);
  std::vector<int> rows(all_to_all.size());
  for (int to = 0; to < world().ranks(); ++to) {
    std::fill_n(rows.begin() + all_to_all.start_to(RankId{to}), counts[to], 10 * self + to);
  }
  all_to_all.deliver(world(), rows);
  for (int from = 0; from < world().ranks(); ++from) {
    EXPECT_EQ(all_to_all.count_from(RankId{from}), count(from, self));
    for (int& row :
         std::span(rows).subspan(all_to_all.start_from(RankId{from}), count(from, self))) {
      EXPECT_EQ(std::exchange(row, row + 100), 10 * from + self);
    }
  }
  all_to_all.reply(world(), rows);
  for (int to = 0; to < world().ranks(); ++to) {
    EXPECT_THAT(std::span(rows).subspan(all_to_all.start_to(RankId{to}), counts[to]),
                ::testing::Each(100 + 10 * self + to));
  }
}

TEST(Transport, OneRanksErrorEndsAllWithItsMessage) {
  const auto work = [] {
    if (index(world().rank()) == world().ranks() - 1) refuse("the last rank's own words");
    std::ignore = broadcast(world(), 1);
  };
  EXPECT_EQ(error_of([&] { together(world(), work); }), "the last rank's own words");
  EXPECT_EQ(broadcast(world(), 7), 7) << "the ranks are still in step";
}

TEST(Transport, ARowMayBeLongerThanAnIntCounts) {
  EXPECT_NO_THROW(world().exchange({}, {}, std::int64_t{5} << 30));
}

// As a checkpoint gathers a matrix. Needs 4.5 GB, as the next does.
TEST(Transport, DISABLED_OneRowMayPassTwoGibibytes) {
  ASSERT_EQ(world().ranks(), 2);
  for (const std::int64_t size : {std::int64_t{1} << 29, (std::int64_t{1} << 29) + 9999}) {
    std::vector<std::uint32_t> words(world().is_root() ? 0 : size);
    std::iota(words.begin(), words.end(), 0U);
    gather_to_root(world(), words, size);
    ASSERT_EQ(std::ssize(words), world().is_root() ? size : 0);
    for (std::uint32_t i = 0; i < words.size(); ++i) ASSERT_EQ(words[i], i);
  }
}

// Needs 4.5 GB; `scripts/test --large` runs it.
TEST(Transport, DISABLED_AnExchangeMayPassTwoGibibytes) {
  ASSERT_EQ(world().ranks(), 2);
  constexpr std::int64_t kWords = 1024;
  constexpr std::int64_t kRows = (std::int64_t{1} << 31) / (4 * kWords) + 9999;
  AllToAllBuffer all_to_all;
  all_to_all.open(world(), std::vector<std::int64_t>{0, world().is_root() ? kRows : 0});
  std::vector<std::uint32_t> words(all_to_all.size() * kWords);
  if (world().is_root()) std::iota(words.begin(), words.end(), 0U);
  const auto sent =
      all_to_all.deliver(world(), reinterpret_cast<std::byte*>(words.data()), 4 * kWords);
  EXPECT_EQ(sent, world().is_root() ? kRows * 4 * kWords : 0);
  ASSERT_EQ(words.size(), kRows * kWords);
  for (std::uint32_t i = 0; i < words.size(); ++i) ASSERT_EQ(words[i], i);
}

}  // namespace
}  // namespace switchyard::testing
