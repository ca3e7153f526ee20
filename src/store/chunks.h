#pragma once

#include <deque>
#include <future>
#include <span>
#include <vector>

#include "store/file.h"
#include "store/handle.h"

namespace switchyard::h5 {

/// Moves `start` to the next chunk of a dataset. False after the last.
bool next_chunk(Shape64& start, const Shape64& chunk, const Shape64& shape);

/// Whether two datasets of that shape have one type, and chunks that are stored alike.
[[nodiscard]] bool same_chunks(hid_t first, hid_t second, const Shape64& shape);

/// Reads a box that is one whole chunk of that type, several times as fast as HDF5's filters would.
/// False for any other box, and for a chunk that is damaged.
[[nodiscard]] bool read_chunk(hid_t dataset, const Slab& box, hid_t type, void* out);

/// Writes whole chunks as HDF5's shuffle and deflate filters would, but with libdeflate and on
/// several threads: the filters take as long over a traffic matrix as routing it does.
class ChunkWriter {
 public:
  ChunkWriter(hid_t dataset, std::size_t value_size, int threads)
      : dataset_(dataset), value_size_(value_size), threads_(threads) {}

  /// `values` have the size of a chunk, which starts at `start`.
  void write(const Shape64& start, std::span<const std::byte> values);
  void finish();

 private:
  void write_oldest();

  hid_t dataset_;
  std::size_t value_size_;
  int threads_;
  std::deque<std::pair<std::vector<hsize_t>, std::future<std::vector<std::byte>>>> pending_;
};

}  // namespace switchyard::h5
