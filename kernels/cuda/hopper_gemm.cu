// A grouped GEMM for Hopper. At ragged loads on an H100, cuBLAS's has under half the rate of its
// dense GEMM, and it cannot give float32 from bf16.
//
// One block stays on each multiprocessor, and works through tiles of 128 × 256 sums. One of its
// threads has TMA load the factors, up to four steps ahead, and two warpgroups multiply 64 rows
// each. Blocks run in clusters of two, which share the loads of b. Each matrix has a tensor map of
// its own, so TMA deals with all ragged edges. One thread adds all of a sum's terms, in order.

#include <cudaTypedefs.h>

#include <algorithm>
#include <stdexcept>

#include "kernels/cuda/hopper_gemm.h"
#include "kernels/cuda/hopper_ptx.h"
#include "kernels/cuda/warp.h"

namespace switchyard::kernels::cuda {
namespace {

using std::uint32_t;

constexpr int kTileRows = 128, kTileColumns = 256;
/// Factors move in square panels, whose rows are the 128 bytes that TMA can swizzle.
constexpr int kPanel = 64, kRowBytes = 128, kPanelBytes = kPanel * kRowBytes;
constexpr int kPanelsOfA = kTileRows / kPanel, kPanelsOfB = kTileColumns / kPanel;
constexpr int kStages = 4, kStageBytes = (kPanelsOfA + kPanelsOfB) * kPanelBytes;
/// Results leave in strips of one warp's rows. A warp fills one while TMA reads another.
constexpr int kWarps = 8, kWarpRows = 16, kStripBytes = kWarpRows * kRowBytes;
/// The swizzle repeats after 8 rows, and goes by the address.
constexpr int kSwizzleBytes = 8 * kRowBytes;
constexpr int kSharedBytes =
    kSwizzleBytes + kStages * kStageBytes + 2 * kWarps * kStripBytes + 2 * kStages * 8;
constexpr int kThreads = (kWarps + 1) * kLanes;

struct Maps {
  CUtensorMap a, b, c;
};

/// A GEMM, in jobs of a tile for each block of a cluster. The two lie one above the other. In a
/// last, odd row of tiles they lie side by side, and share nothing.
struct alignas(16) Extent {
  int rows, columns, steps;
  int end;  ///< the jobs of this GEMM and of all before it

  [[nodiscard]] constexpr int down() const { return (rows + kTileRows - 1) / kTileRows; }
  [[nodiscard]] constexpr int across() const { return (columns + kTileColumns - 1) / kTileColumns; }
  [[nodiscard]] constexpr int stacked_jobs() const { return down() / 2 * across(); }
  [[nodiscard]] constexpr int jobs() const {
    return stacked_jobs() + down() % 2 * ((across() + 1) / 2);
  }
};

struct Work {
  const Maps* maps;
  const Extent* extents;
  int jobs;
  float scale;
};

struct Tile {
  const Maps* maps;
  Extent of;
  int row, column;
  bool shares_b;
  bool has_new_maps;
};

__device__ int block_in_cluster() { return static_cast<int>(blockIdx.x % 2); }

/// Calls visit(tile) for each of this block's tiles.
template <class Visit>
__device__ __forceinline__ void for_each_tile(const Work& work, const Visit& visit) {
  // Jobs go down bands of so many, so that those under way cover a square, and share the L2 cache.
  constexpr int kBand = 8;
  int gemm = -1;
  Extent of{};
  for (int job = blockIdx.x / 2; job < work.jobs; job += gridDim.x / 2) {
    const bool is_new = job >= of.end;
    while (job >= of.end) of = work.extents[++gemm];
    const int own = job - (of.end - of.jobs());
    const bool stacked = own < of.stacked_jobs();
    int down = of.down() - 1;
    int across = 2 * (own - of.stacked_jobs()) + block_in_cluster();
    if (stacked) {
      const int top = own / (kBand * of.across()) * kBand;
      const int height = min(kBand, of.down() / 2 - top);
      const int in_band = own - top * of.across();
      down = 2 * (top + in_band % height) + block_in_cluster();
      across = in_band / height;
    }
    visit(Tile{work.maps + gemm, of, down * kTileRows, across * kTileColumns, stacked, is_new});
  }
}

/// Addresses in shared memory. Steps are counted over all of a block's tiles.
struct Shared {
  uint32_t base;

  __device__ uint32_t a(uint32_t step, int panel) const {
    return base + step % kStages * kStageBytes + panel * kPanelBytes;
  }
  __device__ uint32_t b(uint32_t step, int panel) const { return a(step, kPanelsOfA + panel); }
  __device__ uint32_t strip(int number) const {
    return base + kStages * kStageBytes + number * kStripBytes;
  }
  __device__ ptx::Barrier loaded(uint32_t step) const {
    return {strip(2 * kWarps) + step % kStages * 8};
  }
  /// By the warps of both blocks, since either block's loads may overwrite the stage.
  __device__ ptx::Barrier used(uint32_t step) const { return {loaded(step).address + kStages * 8}; }
};

/// How a factor's panels lie. The rows of one that is `kAcross` are steps in depth.
template <bool kAcross>
struct Factor {
  static constexpr bool kIsAcross = kAcross;

  __device__ static ptx::Box panel(const CUtensorMap& map, int first, int depth) {
    return kAcross ? ptx::Box{&map, first, depth} : ptx::Box{&map, depth, first};
  }
  /// PTX's matrix descriptor, in units of 16 bytes: the start, the stride from panel to panel, that
  /// from 8 rows to the next 8, and the swizzle.
  __device__ static std::uint64_t descriptor(uint32_t panels, int depth) {
    const uint32_t start = panels % (1 << 18) + depth * (kAcross ? kRowBytes : 2);
    return start / 16 | std::uint64_t{kPanelBytes / 16} << 16 |
           std::uint64_t{kSwizzleBytes / 16} << 32 | std::uint64_t{1} << 62;
  }
};

template <class A, class B>
__device__ void load_factors(const Work& work, Shared shared) {
  uint32_t step = 0;
  for_each_tile(work, [&](const Tile& tile) {
    if (tile.has_new_maps) {
      ptx::acquire(&tile.maps->a);
      ptx::acquire(&tile.maps->b);
    }
    for (int depth = 0; depth < tile.of.steps * kPanel; depth += kPanel, ++step) {
      shared.used(step).wait(step / kStages - 1);
      const ptx::Barrier done = shared.loaded(step);
      done.arrive_and_expect(kStageBytes);
      for (int i = 0; i < kPanelsOfB; ++i) {
        const ptx::Box panel = B::panel(tile.maps->b, tile.column + i * kPanel, depth);
        if (!tile.shares_b) {
          ptx::load(panel, shared.b(step, i), done);
        } else if (i % 2 == block_in_cluster()) {
          ptx::load_for_both(panel, shared.b(step, i), done);
        }
      }
      for (int i = 0; i < kPanelsOfA; ++i)
        ptx::load(A::panel(tile.maps->a, tile.row + i * kPanel, depth), shared.a(step, i), done);
    }
  });
}

/// Writes a warp's rows of a tile.
template <Dtype kResult>
__device__ __forceinline__ void store_sums(const ptx::Sums& sums, float scale, const Tile& tile,
                                           Shared shared, int warp) {
  constexpr int kColumns = kRowBytes / size_of(kResult);
  const int lane = threadIdx.x % kLanes;
  const int row = tile.row + warp * kWarpRows;
  if (row >= tile.of.rows) return;
#pragma unroll
  for (int s = 0; s < kTileColumns / kColumns; ++s) {
    const uint32_t strip = shared.strip(2 * warp + s % 2);
    // The swizzle permutes a row's pieces of 16 bytes.
    const auto at = [&](int r, int piece) { return strip + r * kRowBytes + (piece ^ r % 8) * 16; };
    const auto sum = [&](int i) { return sums[s * kColumns / 2 + i] * scale; };
    if (lane == 0) ptx::wait_for_stores<1>();
    __syncwarp();
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      if constexpr (kResult == Dtype::bf16) {
        const auto pair = [&](int i) { return ptx::bf16_pair(sum(8 * j + i), sum(8 * j + i + 1)); };
        ptx::store_matrices(at(lane % 16, 2 * j + lane / 16), pair(0), pair(2), pair(4), pair(6));
      } else {
        const uint32_t to = at(lane / 4, 2 * j + lane % 4 / 2) + lane % 2 * 8;
        ptx::store_pair(to, sum(4 * j), sum(4 * j + 1));
        ptx::store_pair(to + 8 * kRowBytes, sum(4 * j + 2), sum(4 * j + 3));
      }
    }
    ptx::publish_shared();
    __syncwarp();
    if (lane == 0) ptx::store(strip, {&tile.maps->c, tile.column + s * kColumns, row});
  }
}

template <class A, class B, Dtype kResult>
__device__ __forceinline__ void multiply_tiles(const Work& work, Shared shared, int warp) {
  const int lane = threadIdx.x % kLanes;
  const int panel = warp * kWarpRows / kPanel;
  const auto release = [&](uint32_t step) {
    if (lane < 2) shared.used(step).arrive_in(lane);
  };
  uint32_t step = 0;
  ptx::Sums sums = {};
  for_each_tile(work, [&](const Tile& tile) {
    if (tile.has_new_maps && lane == 0) ptx::acquire(&tile.maps->c);
    __syncwarp();
    if (tile.row + panel * kPanel >= tile.of.rows || tile.column >= tile.of.columns) {
      for (int i = 0; i < tile.of.steps; ++i, ++step) {
        shared.loaded(step).wait(step / kStages);
        __syncwarp();
        release(step);
      }
      return;
    }
    for (int i = 0; i < tile.of.steps; ++i, ++step) {
      shared.loaded(step).wait(step / kStages);
      ptx::begin_products();
#pragma unroll
      for (int depth = 0; depth < kPanel; depth += 16) {
        ptx::product<A::kIsAcross, B::kIsAcross>(sums, A::descriptor(shared.a(step, panel), depth),
                                                 B::descriptor(shared.b(step, 0), depth),
                                                 i + depth > 0);
      }
      ptx::end_products();
      if (i > 0) release(step - 1);
    }
    ptx::wait_for_products(sums);
    release(step - 1);
    store_sums<kResult>(sums, work.scale, tile, shared, warp);
  });
  if (lane == 0) ptx::wait_for_stores<0>();
}

template <bool kAAcross, bool kBAcross, Dtype kResult>
__global__ void __cluster_dims__(2, 1, 1) __launch_bounds__(kThreads, 1) grouped_gemm(Work work) {
  using A = Factor<kAAcross>;
  using B = Factor<kBAcross>;
  extern __shared__ std::byte memory[];
  const Shared shared{(ptx::shared_address(memory) + kSwizzleBytes - 1) & ~(kSwizzleBytes - 1U)};
  if (threadIdx.x < kStages) {
    shared.loaded(threadIdx.x).init(1);
    shared.used(threadIdx.x).init(2 * kWarps);
  }
  ptx::sync_cluster();
  // The shuffle tells the compiler that a warp's lanes agree.
  if (const int warp = __shfl_sync(~0U, threadIdx.x / kLanes, 0); warp < kWarps) {
    multiply_tiles<A, B, kResult>(work, shared, warp);
  } else if (threadIdx.x % kLanes == 0) {
    load_factors<A, B>(work, shared);
  }
  ptx::sync_cluster();  // the other block may still arrive at this one's barriers
}

/// For boxes of `box_rows` rows of 128 bytes.
CUtensorMap map_of(Operand matrix, std::int64_t rows, std::int64_t columns, Dtype dtype,
                   cuuint32_t box_rows) {
  // The module is not linked to the driver, so that it loads without one.
  static const auto encode = [] {
    void* found = nullptr;
    check(cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &found, 12000,
                                           cudaEnableDefault, nullptr),
          "looking for tensor maps");
    return reinterpret_cast<PFN_cuTensorMapEncodeTiled_v12000>(found);
  }();
  const cuuint64_t sizes[] = {static_cast<cuuint64_t>(columns), static_cast<cuuint64_t>(rows)};
  const auto stride = static_cast<cuuint64_t>(matrix.stride * size_of(dtype));
  const cuuint32_t box[] = {static_cast<cuuint32_t>(kRowBytes / size_of(dtype)), box_rows};
  const cuuint32_t every[] = {1, 1};
  CUtensorMap map;
  if (encode == nullptr ||
      encode(
          &map,
          dtype == Dtype::bf16 ? CU_TENSOR_MAP_DATA_TYPE_BFLOAT16 : CU_TENSOR_MAP_DATA_TYPE_FLOAT32,
          2, matrix.data, sizes, &stride, box, every, CU_TENSOR_MAP_INTERLEAVE_NONE,
          CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_256B,
          CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE) != CUDA_SUCCESS)
    throw std::runtime_error("CUDA failed while making a tensor map");
  return map;
}

template <bool kAAcross, bool kBAcross, Dtype kResult>
void start(cudaStream_t stream, Work work) {
  const auto kernel = grouped_gemm<kAAcross, kBAcross, kResult>;
  cudaLaunchConfig_t config{dim3(2), dim3(kThreads), kSharedBytes, stream, nullptr, 0};
  // A process has one GPU.
  static const int clusters = [&] {
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, kSharedBytes),
          "asking for shared memory");
    int most = 0;
    check(cudaOccupancyMaxActiveClusters(&most, kernel, &config), "sizing a kernel");
    return most;
  }();
  config.gridDim.x = 2 * std::min(clusters, work.jobs);
  check(cudaLaunchKernelEx(&config, kernel, work), "starting a kernel");
}

template <Dtype kResult>
void start(cudaStream_t stream, const GemmKind& kind, Work work) {
  if (kind.a_is_transposed) return start<true, true, kResult>(stream, work);
  if (kind.b_is_transposed) return start<false, false, kResult>(stream, work);
  start<false, true, kResult>(stream, work);
}

}  // namespace

void multiply_on_hopper(Call& call, const GemmKind& kind, Span<const Gemm> gemms) {
  // The deepest go first, so that the blocks end at about the same time.
  std::vector<Gemm> sorted(gemms.begin(), gemms.end());
  std::stable_sort(sorted.begin(), sorted.end(),
                   [](const Gemm& a, const Gemm& b) { return a.depth > b.depth; });
  const auto factor = [](Operand m, std::int64_t rows, std::int64_t columns, bool transposed) {
    if (transposed) std::swap(rows, columns);
    return map_of(m, rows, columns, Dtype::bf16, kPanel);
  };
  std::vector<Maps> maps;
  std::vector<Extent> extents;
  maps.reserve(sorted.size());
  int jobs = 0;
  for (const Gemm& p : sorted) {
    maps.push_back({factor(p.a, p.rows, p.depth, kind.a_is_transposed),
                    factor(p.b, p.depth, p.columns, kind.b_is_transposed),
                    map_of(p.c, p.rows, p.columns, kind.result, kWarpRows)});
    Extent extent{static_cast<int>(p.rows), static_cast<int>(p.columns),
                  static_cast<int>(divide_up(p.depth, kPanel)), 0};
    extent.end = jobs += extent.jobs();
    extents.push_back(extent);
  }
  const Work work{call.stage<Maps>(maps), call.stage<Extent>(extents), jobs, kind.scale};
  if (kind.result == Dtype::bf16) return start<Dtype::bf16>(call.stream(), kind, work);
  start<Dtype::fp32>(call.stream(), kind, work);
}

}  // namespace switchyard::kernels::cuda
