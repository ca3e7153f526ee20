#pragma once

// The processor's own bf16 instructions. They multiply two neighbouring terms at a time, so the
// right-hand factor is stored in pairs. An element's sum depends on its own row and column alone.

#include <cstddef>
#include <cstdint>
#include <vector>

namespace switchyard::kernels::cpu {

/// AMX takes this many rows of `a`, and this many terms, at a time.
inline constexpr std::int64_t kTileRows = 16, kTileDepth = 32;

/// c[rows, kPanel] = a[rows, depth] · panel. Both factors have zeros from `depth` up to a multiple
/// of kTileDepth. `a` and `c` have room for a multiple of kTileRows rows.
struct PairGemm {
  const std::uint16_t* a = nullptr;
  std::int64_t a_stride = 0;
  const std::uint16_t* panel = nullptr;  ///< [ribbon, pair of terms, kRibbon, 2]
  float* c = nullptr;
  std::int64_t rows = 0;
  std::int64_t depth = 0;
  bool resume = false;                  ///< continue the sums that `c` holds
  const std::byte* upcoming = nullptr;  ///< the next panel, which is fetched during this one
};

struct NativeCode {
  const char* name;
  void (*gemm)(const PairGemm& block);
};

/// Those that this processor runs, fastest first. There may be none.
[[nodiscard]] std::vector<const NativeCode*> supported_native_code();

}  // namespace switchyard::kernels::cpu
