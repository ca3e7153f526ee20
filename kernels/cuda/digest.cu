// Hashes of matrices, made where the matrices are. Fetching them would take longer than a step.

#include <numeric>

#include "kernels/cuda/backend.h"
#include "kernels/cuda/launch.h"
#include "kernels/cuda/row.h"

namespace switchyard::kernels::cuda {
namespace {

using std::int64_t;
using std::uint64_t;

/// Elements that one warp hashes.
constexpr int64_t kHashedAtOnce = 32768;

/// Output number `place` of SplitMix64 (Steele, Lea and Flood, 2014), seeded with an element's
/// bits. It is one-to-one, so a change in one element always changes the sum of these.
SWITCHYARD_KERNEL inline uint64_t scrambled(float element, int64_t place) {
  uint64_t z =
      bits_as<std::uint32_t>(element) + static_cast<uint64_t>(place + 1) * 0x9E3779B97F4A7C15;
  z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9;
  z = (z ^ z >> 27) * 0x94D049BB133111EB;
  return z ^ z >> 31;
}

struct Hashed {
  Matrix values;
  int64_t first_sum;
};

int64_t sums_of(Matrix m) { return stretches(m, kHashedAtOnce); }

void hash_parts(Call& call, const std::vector<Hashed>& all, uint64_t* sums) {
  launch_over(
      call, all, [](const Hashed& m) { return sums_of(m.values); },
      [=] SWITCHYARD_KERNEL(Warp warp, const Hashed& m, int64_t part) {
        const int64_t first = part * kHashedAtOnce;
        const Row x = stretch(m.values, part, kHashedAtOnce);
        const uint64_t sum = warp.sum<kPack, uint64_t>(x.size(), [&](int64_t i) {
          const Pack pack = x.load(i);
          uint64_t terms = 0;
          for (int j = 0; j < kPack; ++j)
            terms += i + j < x.size() ? scrambled(pack[j], first + i + j) : 0;
          return terms;
        });
        warp.once([&] { sums[m.first_sum + part] = sum; });
      });
}

}  // namespace

std::optional<std::vector<uint64_t>> CudaBackend::digests(Span<const Matrix> matrices) {
  std::vector<Hashed> all;
  int64_t count = 0;
  for (const Matrix& m : matrices) all.push_back({m, std::exchange(count, count + sums_of(m))});
  std::vector<uint64_t> sums(count);
  Call call(stream_);
  hash_parts(call, all, call.result<uint64_t>(sums));
  call.fetch();
  std::vector<uint64_t> found;
  for (const Hashed& m : all) {
    const auto first = sums.begin() + m.first_sum;
    found.push_back(std::accumulate(first, first + sums_of(m.values), uint64_t{0}));
  }
  return found;
}

}  // namespace switchyard::kernels::cuda
