#include "core/hash.h"

#include <xxhash.h>

#include <memory>
#include <vector>

#include "core/error.h"
#include "core/files.h"
#include "core/interrupt.h"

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

std::string fingerprint_file(const std::filesystem::path& path) {
  std::ifstream file = open_input(path);
  const std::unique_ptr<XXH3_state_t, decltype(&XXH3_freeState)> state(XXH3_createState(),
                                                                       XXH3_freeState);
  XXH3_128bits_reset(state.get());
  std::vector<char> block(1 << 20);
  while (file.read(block.data(), std::ssize(block)) || file.gcount() > 0) {
    XXH3_128bits_update(state.get(), block.data(), file.gcount());
    check_interrupt();
  }
  if (file.bad()) fail("{}: could not be read to its end", path.string());
  return hexadecimal(XXH3_128bits_digest(state.get()));
}

}  // namespace switchyard
