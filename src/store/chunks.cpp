#include "store/chunks.h"

#include <libdeflate.h>

#include <memory>
#include <new>

#include "core/interrupt.h"

namespace switchyard::h5 {
namespace {

/// All first bytes, then all second bytes, and so on.
template <std::size_t kSize>
void shuffle(std::span<const std::byte> values, std::byte* __restrict out) {
  const std::size_t count = values.size() / kSize;
  for (std::size_t i = 0; i < count; ++i) {
    for (std::size_t b = 0; b < kSize; ++b) out[b * count + i] = values[i * kSize + b];
  }
}

template <std::size_t kSize>
void unshuffle(std::span<const std::byte> planes, std::byte* __restrict out) {
  const std::size_t count = planes.size() / kSize;
  for (std::size_t i = 0; i < count; ++i) {
    for (std::size_t b = 0; b < kSize; ++b) out[i * kSize + b] = planes[b * count + i];
  }
}

std::vector<std::byte> deflated(const std::vector<std::byte>& bytes) {
  const std::unique_ptr<libdeflate_compressor, void (*)(libdeflate_compressor*)> compressor(
      libdeflate_alloc_compressor(1), libdeflate_free_compressor);
  if (!compressor) throw std::bad_alloc();
  std::vector<std::byte> out(libdeflate_zlib_compress_bound(compressor.get(), bytes.size()));
  out.resize(libdeflate_zlib_compress(compressor.get(), bytes.data(), bytes.size(), out.data(),
                                      out.size()));
  return out;
}

/// As it is in the file, with the mask of the filters that it skipped. Empty if it is not there.
std::vector<std::uint32_t> stored_chunk(hid_t dataset, const Shape64& start) {
  const std::vector<hsize_t> at(start.begin(), start.end());
  hsize_t bytes = 0;
  if (H5Dget_chunk_storage_size(dataset, at.data(), &bytes) < 0 || bytes == 0) return {};
  std::vector<std::uint32_t> words(2 + bytes / sizeof(std::uint32_t));
  check(H5Dread_chunk(dataset, H5P_DEFAULT, at.data(), words.data(), &words[1]));
  return words;
}

/// The sides of a chunk, and then its filters. Empty if the dataset has no chunks.
Shape64 chunking_of(hid_t dataset, std::size_t axes) {
  const Handle properties(H5Dget_create_plist(dataset));
  if (H5Pget_layout(properties) != H5D_CHUNKED) return {};
  std::vector<hsize_t> sides(axes);
  if (std::cmp_not_equal(H5Pget_chunk(properties, static_cast<int>(axes), sides.data()), axes))
    return {};
  Shape64 chunking(sides.begin(), sides.end());
  for (int i = 0; i < check(H5Pget_nfilters(properties)); ++i)
    chunking.push_back(
        H5Pget_filter2(properties, i, nullptr, nullptr, nullptr, 0, nullptr, nullptr));
  return chunking;
}

}  // namespace

bool next_chunk(Shape64& start, const Shape64& chunk, const Shape64& shape) {
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    start[axis] += chunk[axis];
    if (start[axis] < shape[axis]) return true;
    start[axis] = 0;
  }
  return false;
}

bool same_chunks(hid_t first, hid_t second, const Shape64& shape) {
  const Shape64 chunk = chunking_of(first, shape.size());
  if (chunk.empty() || chunk != chunking_of(second, shape.size()) ||
      check(H5Tequal(Handle(H5Dget_type(first)), Handle(H5Dget_type(second)))) == 0)
    return false;
  Shape64 start(shape.size());
  do {
    check_interrupt();
    const std::vector<std::uint32_t> stored = stored_chunk(first, start);
    if (stored.empty() || stored != stored_chunk(second, start)) return false;
  } while (next_chunk(start, chunk, shape));
  return true;
}

bool read_chunk(hid_t dataset, const Slab& box, hid_t type, void* out) {
  const std::size_t size = H5Tget_size(type);
  Shape64 usual = box.count;
  usual.insert(usual.end(), {H5Z_FILTER_SHUFFLE, H5Z_FILTER_DEFLATE});
  if ((size != 4 && size != 8) || chunking_of(dataset, box.count.size()) != usual ||
      !std::ranges::equal(box.start, box.count, [](auto at, auto n) { return at % n == 0; }) ||
      check(H5Tequal(Handle(H5Dget_type(dataset)), type)) == 0)
    return false;
  const std::vector<std::uint32_t> stored = stored_chunk(dataset, box.start);
  const std::unique_ptr<libdeflate_decompressor, void (*)(libdeflate_decompressor*)> decompressor(
      libdeflate_alloc_decompressor(), libdeflate_free_decompressor);
  static thread_local std::vector<std::byte> planes;
  planes.resize(box.size() * size);
  if (stored.empty() || stored[0] != 0 || !decompressor ||
      libdeflate_zlib_decompress(decompressor.get(), &stored[1], 4 * (stored.size() - 1),
                                 planes.data(), planes.size(), nullptr) != LIBDEFLATE_SUCCESS)
    return false;
  (size == 8 ? unshuffle<8> : unshuffle<4>)(planes, static_cast<std::byte*>(out));
  return true;
}

void ChunkWriter::write(const Shape64& start, std::span<const std::byte> values) {
  std::vector<std::byte> shuffled(values.size());
  (value_size_ == 8   ? shuffle<8>
   : value_size_ == 4 ? shuffle<4>
                      : shuffle<1>)(values, shuffled.data());
  if (std::ssize(pending_) == threads_) write_oldest();
  pending_.emplace_back(std::vector<hsize_t>(start.begin(), start.end()),
                        std::async(threads_ > 1 ? std::launch::async : std::launch::deferred,
                                   deflated, std::move(shuffled)));
}

void ChunkWriter::write_oldest() {
  const std::vector<std::byte> chunk = pending_.front().second.get();
  check(H5Dwrite_chunk(dataset_, H5P_DEFAULT, 0, pending_.front().first.data(), chunk.size(),
                       chunk.data()));
  pending_.pop_front();
}

void ChunkWriter::finish() {
  while (!pending_.empty()) write_oldest();
}

}  // namespace switchyard::h5
