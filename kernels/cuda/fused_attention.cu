// The softmax is taken a tile of keys at a time, as in FlashAttention (Dao and others, 2022).
//
// A block owns 64 queries or keys of one head, 16 to a warp, and the other side streams past it in
// tiles. So each result is summed by one thread, in order. For that, the backward pass has a kernel
// for the queries and one for the keys, and both compute the scores again.

#include <cmath>

#include "kernels/cuda/fused_attention.h"
#include "kernels/cuda/ptx.h"
#include "kernels/cuda/warp.h"

namespace switchyard::kernels::cuda {
namespace {

using std::uint32_t;

constexpr int kTileRows = 64, kWarpRows = 16;
constexpr int kThreads = kTileRows / kWarpRows * kLanes;
constexpr float kLog2OfE = 1.44269504F;

/// A block's own rows of a window.
struct OwnRows {
  int first_query, queries, first_key, keys;
  int first;
};

/// What the backward pass needs of one query's softmax.
struct alignas(8) Summary {
  float log_total;      ///< to base 2
  float mean_gradient;  ///< Σ weight · its gradient
};

struct Operands {
  const OwnRows* tiles;
  Matrix query, key_value;
  Matrix out;  ///< or its gradient
  Matrix grad_query, grad_key_value;
  Summary* summaries;  ///< [head, row]
  int group;
  bool causal;
  float scale;
};

__device__ int lane() { return static_cast<int>(threadIdx.x % kLanes); }
__device__ int warp_top() { return static_cast<int>(threadIdx.x / kLanes * kWarpRows); }

/// A warp's 16 rows of sums, laid out as `ptx::multiply_add` has them.
template <int kColumns>
struct Sums {
  float at[kColumns / 8][4] = {};

  /// Of the tile, for this lane's upper or lower half.
  __device__ static int row(int half) { return warp_top() + lane() / 4 + 8 * half; }

  /// Calls visit(half, column, j, i) for each of this lane's at[j][i].
  template <class Visit>
  __device__ __forceinline__ static void for_each(const Visit& visit) {
#pragma unroll
    for (int j = 0; j < kColumns / 8; ++j) {
#pragma unroll
      for (int i = 0; i < 4; ++i) visit(i / 2, 8 * j + lane() % 4 * 2 + i % 2, j, i);
    }
  }
};
using Pairs = Sums<kTileRows>;

/// Over the four lanes that share a row.
__device__ float row_sum(float x) {
  x += __shfl_xor_sync(~0U, x, 1);
  return x + __shfl_xor_sync(~0U, x, 2);
}

__device__ float row_highest(float x) {
  x = fmaxf(x, __shfl_xor_sync(~0U, x, 1));
  return fmaxf(x, __shfl_xor_sync(~0U, x, 2));
}

/// One head's columns of one window's rows.
template <int kWidth>
struct Head {
  std::byte* data;
  std::int64_t stride;
  int rows;

  __device__ Head(Matrix m, int first_row, int count, int head)
      : data(m.row(first_row) + head * kWidth * 2), stride(m.row_bytes()), rows(count) {}

  __device__ __forceinline__ void store(int first, const Sums<kWidth>& sums, float upper,
                                        float lower) const {
    sums.for_each([&](int half, int column, int j, int i) {
      const int row = first + sums.row(half);
      const float factor = half == 0 ? upper : lower;
      if (i % 2 == 1 || row >= rows) return;
      *reinterpret_cast<uint32_t*>(data + row * stride + column * 2) =
          ptx::bf16_pair(sums.at[j][i] * factor, sums.at[j][i | 1] * factor);
    });
  }
};

/// 64 rows of a head, in shared memory.
template <int kWidth>
struct Tile {
  static constexpr int kPieces = kWidth / 8, kBytes = kTileRows * kWidth * 2;
  uint32_t base;

  __device__ explicit Tile(int number) {
    extern __shared__ __align__(128) std::byte tiles[];
    base = ptx::shared_address(tiles) + number * kBytes;
  }

  /// A row's pieces of 16 bytes are permuted, so that 8 rows' pieces lie in different banks.
  __device__ uint32_t at(int row, int piece) const {
    return base + (row * kPieces + (piece ^ (row & 7))) * 16;
  }

  /// Rows beyond the window are zeros.
  __device__ __forceinline__ void start_loading(const Head<kWidth>& from, int first) const {
    const int piece = threadIdx.x % kPieces;
#pragma unroll
    for (int top = 0; top < kTileRows; top += kThreads / kPieces) {
      const int row = top + threadIdx.x / kPieces;
      const bool present = first + row < from.rows;
      ptx::start_copy(from.data + (present ? first + row : 0) * from.stride + piece * 16,
                      at(row, piece), present);
    }
  }

  /// The dot products of the warp's own rows with all of the other tile's.
  __device__ __forceinline__ Pairs compare(Tile other) const {
    Pairs pairs;
#pragma unroll
    for (int piece = 0; piece < kPieces; piece += 2) {
      uint32_t a[4], b[4];
      ptx::load_matrices<false>(at(warp_top() + lane() % 16, piece + lane() / 16), a);
#pragma unroll
      for (int j = 0; j < kTileRows / 8; j += 2) {
        ptx::load_matrices<false>(
            other.at(8 * (j + lane() / 16) + lane() % 8, piece + lane() / 8 % 2), b);
        ptx::multiply_add(pairs.at[j], a, b[0], b[1]);
        ptx::multiply_add(pairs.at[j + 1], a, b[2], b[3]);
      }
    }
    return pairs;
  }

  /// sums += weights · this tile, with the weights rounded to bf16.
  __device__ __forceinline__ void mix(const Pairs& weights, Sums<kWidth>& sums) const {
#pragma unroll
    for (int j = 0; j < kTileRows / 8; j += 2) {
      const auto pair = [&](int right, int i) {
        return ptx::bf16_pair(weights.at[j + right][i], weights.at[j + right][i + 1]);
      };
      const uint32_t a[] = {pair(0, 0), pair(0, 2), pair(1, 0), pair(1, 2)};
#pragma unroll
      for (int piece = 0; piece < kPieces; piece += 2) {
        uint32_t b[4];
        ptx::load_matrices<true>(at(8 * j + lane() % 16, piece + lane() / 16), b);
        ptx::multiply_add(sums.at[piece], a, b[0], b[1]);
        ptx::multiply_add(sums.at[piece + 1], a, b[2], b[3]);
      }
    }
  }
};

/// Tiles 0 to 3 of shared memory are for `stream`, and a block's own follow.
constexpr int kStreamedTiles = 4;

/// Calls visit(first row, tile of a, tile of b) for the rows from `first` up to `end`, while the
/// next tiles load. Loads that were started before are done by the first call.
template <int kWidth, class Visit>
__device__ __forceinline__ void stream(const Head<kWidth>& a, const Head<kWidth>& b, int first,
                                       int end, const Visit& visit) {
  const auto start_loading = [&](int row, int into) {
    Tile<kWidth>(into).start_loading(a, row);
    Tile<kWidth>(into + 1).start_loading(b, row);
  };
  start_loading(first, 0);
  for (int row = first, now = 0; row < end; row += kTileRows, now ^= 2) {
    ptx::wait_for_copies();
    __syncthreads();
    if (row + kTileRows < end) start_loading(row + kTileRows, now ^ 2);
    visit(row, Tile<kWidth>(now), Tile<kWidth>(now + 1));
  }
  __syncthreads();
}

/// A block's view of its window and head.
template <int kWidth>
struct Block {
  const Operands& in;
  OwnRows own = in.tiles[blockIdx.x];
  int head = blockIdx.y;

  __device__ Head<kWidth> queries(Matrix m) const {
    return {m, own.first_query, own.queries, head};
  }
  __device__ Head<kWidth> keys(Matrix m) const {
    return {m, own.first_key, own.keys, head / in.group};
  }
  __device__ Head<kWidth> values(Matrix m) const {
    m.data += m.row_bytes() / 2;
    return keys(m);
  }
  __device__ Summary& summary(int query) const {
    return in.summaries[head * in.query.rows + own.first_query + query];
  }
  /// How many keys a query sees.
  __device__ int seen(int query) const {
    return in.causal ? min(own.keys, own.keys - own.queries + query + 1) : own.keys;
  }

  /// Calls visit(scores, keys, values) for each tile of keys that the block's own queries see.
  /// The scores are to base 2.
  template <class Visit>
  __device__ __forceinline__ void score_keys(Tile<kWidth> query, const Visit& visit) const {
    stream(keys(in.key_value), values(in.key_value), 0, seen(own.first + kTileRows - 1),
           [&](int first, Tile<kWidth> key, Tile<kWidth> value) {
             Pairs scores = query.compare(key);
             scores.for_each([&](int half, int column, int j, int i) {
               scores.at[j][i] = first + column < seen(own.first + scores.row(half))
                                     ? scores.at[j][i] * (in.scale * kLog2OfE)
                                     : -INFINITY;
             });
             visit(scores, key, value);
           });
  }
};

/// The softmax of a lane's two rows, over the keys so far. Every query sees the first key.
struct RunningSoftmax {
  float top[2] = {-INFINITY, -INFINITY};
  float total[2] = {};  ///< of this lane's columns
  float fading[2];      ///< what the last tile has multiplied all earlier weights by

  /// Turns scores into weights, which are not yet divided by their total.
  __device__ __forceinline__ void take(Pairs& scores) {
    float highest[] = {top[0], top[1]};
    scores.for_each([&](int half, int, int j, int i) {
      highest[half] = fmaxf(highest[half], scores.at[j][i]);
    });
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float raised = row_highest(highest[half]);
      fading[half] = ptx::power_of_two(top[half] - raised);
      top[half] = raised;
      total[half] *= fading[half];
    }
    scores.for_each([&](int half, int, int j, int i) {
      total[half] += scores.at[j][i] = ptx::power_of_two(scores.at[j][i] - top[half]);
    });
  }
};

template <int kWidth>
__global__ void __launch_bounds__(kThreads) mix_values(const __grid_constant__ Operands in) {
  const Block<kWidth> block{in};
  const Tile<kWidth> query(kStreamedTiles);
  query.start_loading(block.queries(in.query), block.own.first);
  RunningSoftmax softmax;
  Sums<kWidth> out;
  block.score_keys(query, [&](Pairs& scores, Tile<kWidth>, Tile<kWidth> value) {
    softmax.take(scores);
    out.for_each([&](int half, int, int j, int i) { out.at[j][i] *= softmax.fading[half]; });
    value.mix(scores, out);
  });
  block.queries(in.out).store(block.own.first, out, 1 / row_sum(softmax.total[0]),
                              1 / row_sum(softmax.total[1]));
}

/// Leaves the queries' summaries too.
template <int kWidth>
__global__ void __launch_bounds__(kThreads) query_gradients(const __grid_constant__ Operands in) {
  const Block<kWidth> block{in};
  const Tile<kWidth> query(kStreamedTiles), grad_out(kStreamedTiles + 1);
  query.start_loading(block.queries(in.query), block.own.first);
  grad_out.start_loading(block.queries(in.out), block.own.first);

  RunningSoftmax softmax;
  float weighed[2] = {};
  block.score_keys(query, [&](Pairs& scores, Tile<kWidth>, Tile<kWidth> value) {
    const Pairs grad = grad_out.compare(value);
    softmax.take(scores);
    weighed[0] *= softmax.fading[0];
    weighed[1] *= softmax.fading[1];
    scores.for_each([&](int half, int, int j, int i) {
      weighed[half] = fmaf(scores.at[j][i], grad.at[j][i], weighed[half]);
    });
  });
  Summary own[2];
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const float total = row_sum(softmax.total[half]);
    own[half] = {softmax.top[half] + log2f(total), row_sum(weighed[half]) / total};
    const int row = block.own.first + Pairs::row(half);
    if (lane() % 4 == 0 && row < block.own.queries) block.summary(row) = own[half];
  }

  Sums<kWidth> sums;
  block.score_keys(query, [&](Pairs& scores, Tile<kWidth> key, Tile<kWidth> value) {
    Pairs grad = grad_out.compare(value);
    grad.for_each([&](int half, int, int j, int i) {
      grad.at[j][i] = ptx::power_of_two(scores.at[j][i] - own[half].log_total) *
                      (grad.at[j][i] - own[half].mean_gradient);
    });
    key.mix(grad, sums);
  });
  block.queries(in.grad_query).store(block.own.first, sums, in.scale, in.scale);
}

/// Here the rows of pairs are keys, and the columns queries.
template <int kWidth>
__global__ void __launch_bounds__(kThreads) key_gradients(const __grid_constant__ Operands in) {
  const Block<kWidth> block{in};
  const OwnRows& own = block.own;
  const Tile<kWidth> key(kStreamedTiles), value(kStreamedTiles + 1);
  key.start_loading(block.keys(in.key_value), own.first);
  value.start_loading(block.values(in.key_value), own.first);

  Sums<kWidth> of_keys, of_values;
  const int first_to_see = in.causal ? max(0, own.first - (own.keys - own.queries)) : 0;
  stream(block.queries(in.query), block.queries(in.out), first_to_see, own.queries,
         [&](int first, Tile<kWidth> query, Tile<kWidth> grad_out) {
           const auto summary = [&](int column) {
             return block.summary(min(first + column, own.queries - 1));
           };
           Pairs weights = key.compare(query);
           weights.for_each([&](int half, int column, int j, int i) {
             const bool sees = first + column < own.queries &&
                               own.first + weights.row(half) < block.seen(first + column);
             const float exponent =
                 weights.at[j][i] * (in.scale * kLog2OfE) - summary(column).log_total;
             weights.at[j][i] = ptx::power_of_two(sees ? exponent : -INFINITY);
           });
           grad_out.mix(weights, of_values);
           Pairs grad = value.compare(grad_out);
           grad.for_each([&](int, int column, int j, int i) {
             grad.at[j][i] = weights.at[j][i] * (grad.at[j][i] - summary(column).mean_gradient);
           });
           query.mix(grad, of_keys);
         });
  block.keys(in.grad_key_value).store(own.first, of_keys, in.scale, in.scale);
  block.values(in.grad_key_value).store(own.first, of_values, 1, 1);
}

/// A kernel at both widths, and what its blocks own.
struct Kernel {
  void (*narrow)(Operands), (*wide)(Operands);
  std::int64_t Window::* rows;
  int own_tiles;
};

void start(Call& call, const Kernel& kernel, const Attending& in, Operands operands) {
  std::vector<OwnRows> tiles;
  for (const Window& w : in.windows) {
    for (int first = 0; first < w.*kernel.rows; first += kTileRows) {
      tiles.push_back({static_cast<int>(w.first_query), static_cast<int>(w.queries),
                       static_cast<int>(w.first_key), static_cast<int>(w.keys), first});
    }
  }
  if (tiles.empty()) return;
  operands.tiles = call.stage<OwnRows>(tiles);
  const bool wide = in.width() == 128;
  const auto function = wide ? kernel.wide : kernel.narrow;
  const int bytes =
      (kStreamedTiles + kernel.own_tiles) * (wide ? Tile<128>::kBytes : Tile<64>::kBytes);
  check(cudaFuncSetAttribute(function, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes),
        "asking for shared memory");
  void* arguments[] = {&operands};
  check(cudaLaunchKernel(function,
                         dim3(static_cast<unsigned>(tiles.size()), static_cast<unsigned>(in.heads)),
                         dim3(kThreads), arguments, bytes, call.stream()),
        "starting a kernel");
}

Operands operands_of(const Attending& in, Matrix out, const AttendingGradients& grad = {},
                     Summary* summaries = nullptr) {
  return {nullptr,    in.query,       in.key_value, out,
          grad.query, grad.key_value, summaries,    static_cast<int>(in.group()),
          in.causal,  in.scale};
}

}  // namespace

void attend_fused(Call& call, const Attending& in, Matrix out) {
  start(call, {mix_values<64>, mix_values<128>, &Window::queries, 1}, in, operands_of(in, out));
}

void attend_fused_backward(Call& call, const Attending& in, Matrix grad_out,
                           const AttendingGradients& grad, Tensor& scratch) {
  std::byte* const summaries = scratch.shape(in.heads * in.query.rows, 2, Dtype::fp32).data;
  const Operands operands = operands_of(in, grad_out, grad, reinterpret_cast<Summary*>(summaries));
  start(call, {query_gradients<64>, query_gradients<128>, &Window::queries, 2}, in, operands);
  start(call, {key_gradients<64>, key_gradients<128>, &Window::keys, 2}, in, operands);
}

}  // namespace switchyard::kernels::cuda
