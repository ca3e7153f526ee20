#include "core/hash.h"

#include <unistd.h>
#include <xxhash.h>

#include <memory>
#include <vector>

#include "core/error.h"
#include "core/interrupt.h"
#include "core/ledger.h"

namespace switchyard {
namespace {

std::string hexadecimal(XXH128_hash_t h) {
  return fmt::format("{:016x}{:016x}", h.high64, h.low64);
}

}  // namespace

std::uint64_t hash(std::span<const std::byte> bytes, std::uint64_t seed) {
  return XXH3_64bits_withSeed(bytes.data(), bytes.size(), seed);
}

std::string fingerprint(std::string_view contents) {
  return hexadecimal(XXH3_128bits(contents.data(), contents.size()));
}

FileFingerprint fingerprint_file(int descriptor, const std::filesystem::path& name,
                                 std::int64_t tail) {
  const std::unique_ptr<XXH3_state_t, decltype(&XXH3_freeState)> state(XXH3_createState(),
                                                                       XXH3_freeState);
  XXH3_128bits_reset(state.get());
  std::vector<char> block(1 << 18);
  std::int64_t at = 0;
  const auto up_to = [&](std::int64_t end) {
    while (at < end) {
      const ssize_t got =
          pread(descriptor, block.data(), std::min(std::ssize(block), end - at), at);
      if (got < 0) fail("{}: could not be read to its end", name.string());
      if (got == 0) break;
      XXH3_128bits_update(state.get(), block.data(), got);
      at += got;
      check_interrupt();
    }
    return hexadecimal(XXH3_128bits_digest(state.get()));
  };
  const std::int64_t size = stamp_of(descriptor).size;
  std::string before_tail = up_to(size - tail);
  return {up_to(size), std::move(before_tail)};
}

}  // namespace switchyard
