#include "comm/all_to_all_buffer.h"

namespace switchyard {

void AllToAllBuffer::open(Transport& transport, std::span<const std::int64_t> counts) {
  const std::int32_t self = index(transport.rank());
  const std::int32_t ranks = transport.ranks();
  count_to_.assign(counts.begin(), counts.end());
  for (auto* list : {&count_from_, &start_to_, &start_from_}) list->resize(ranks);
  for (auto* list : {&to_, &from_}) list->reserve(ranks);
  transport.all_to_all(count_to_, count_from_);

  size_ = 0;
  const auto lay_out = [&](const auto& count, auto& start) {
    for (std::int32_t r = 0; r < ranks; ++r) {
      if (r != self) start[r] = std::exchange(size_, size_ + count[r]);
    }
  };
  lay_out(count_to_, start_to_);
  leaving_ = start_to_[self] = start_from_[self] = size_;
  outgoing_ = size_ += count_to_[self];
  lay_out(count_from_, start_from_);
  size_ = narrow<std::int32_t>(size_);
}

void AllToAllBuffer::list_transfers(RankId self, std::byte* buffer, std::int64_t row_bytes) {
  const auto list = [&](const auto& count, const auto& start, std::vector<Transfer>& transfers) {
    transfers.clear();
    // Each rank begins with its neighbour, so that not all of them call on rank 0 first.
    for (std::size_t ahead = 1; ahead < count.size(); ++ahead) {
      const std::size_t r = (index(self) + ahead) % count.size();
      if (count[r] > 0) transfers.push_back({RankId(r), buffer + start[r] * row_bytes, count[r]});
    }
  };
  list(count_to_, start_to_, to_);
  list(count_from_, start_from_, from_);
}

std::int64_t AllToAllBuffer::deliver(Transport& transport, std::byte* buffer,
                                     std::int64_t row_bytes) {
  list_transfers(transport.rank(), buffer, row_bytes);
  transport.exchange(to_, from_, row_bytes);
  return leaving_ * row_bytes;
}

std::int64_t AllToAllBuffer::reply(Transport& transport, std::byte* buffer,
                                   std::int64_t row_bytes) {
  list_transfers(transport.rank(), buffer, row_bytes);
  transport.exchange(from_, to_, row_bytes);
  return (size_ - outgoing_) * row_bytes;
}

}  // namespace switchyard
