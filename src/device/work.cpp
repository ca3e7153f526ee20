#include "device/work.h"

#include <algorithm>
#include <cmath>

namespace switchyard {
namespace {

/// The side of a tile of a GEMM's output, or of attention's scores.
constexpr double kTile = 128;
/// The heights of tile that a grouped GEMM is tuned among.
constexpr double kLeastRows = 16, kMostRows = 256;
/// Query heads that one thread block serves in decoding.
constexpr double kBlockHeads = 64;
/// Keys at which half of decoding's fill time is paid.
constexpr double kFillKeys = 512;
/// Assumed.
constexpr double kUnmeasuredForm = 0.2;

double tiles(double length, double tile = kTile) { return std::ceil(length / tile); }

/// The score tiles of one head. Query tile i ends at key tile i + 1 under a causal mask, and reads
/// at most `reach` tiles.
double score_tiles(double query_tiles, double reach, bool causal) {
  if (!causal) return query_tiles * reach;
  const double growing = std::min(query_tiles, reach);
  return growing * (growing + 1) / 2 + (query_tiles - growing) * reach;
}

bool is_windowed(const AttentionCall& a) { return a.window > 0 && a.window < a.keys; }

double unmeasured_in(const AttentionCall& a) {
  const bool usual_width = a.latent || (a.key_width == kTile && a.value_width == kTile);
  return usual_width && a.causal && !is_windowed(a) ? 0 : kUnmeasuredForm;
}

}  // namespace

void Work::add(const Work& other, double share) {
  for (const auto term :
       {&Work::least_flops, &Work::least_bytes, &Work::flops, &Work::idle_flops,
        &Work::streamed_bytes, &Work::reread_bytes, &Work::input_bytes, &Work::hidden_bytes,
        &Work::output_bytes, &Work::blocks, &Work::filled, &Work::serial_keys, &Work::unmeasured})
    this->*term += share * other.*term;
}

Work work_of(const Gemm& g, double multiprocessors) {
  const double value = weight_bytes(g.precision);
  const double activation = activation_bytes(g.precision);
  const double waves = tiles(g.groups * tiles(g.m) * tiles(g.n), multiprocessors);
  Work work{Kernel::gemm, g.precision};
  work.flops = 2 * g.groups * tiles(g.m) * kTile * g.n * g.k;
  work.idle_flops = 2 * waves * multiprocessors * kTile * kTile * g.k - work.flops;
  work.streamed_bytes = g.groups * (g.m + g.n) * g.k * value;
  if (is_quantised(g.precision) && g.quantises)
    work.input_bytes = g.groups * g.m * g.k * (activation + value);
  work.output_bytes = g.groups * g.m * g.n * activation;
  work.least_flops = 2 * g.groups * g.m * g.n * g.k;
  work.least_bytes = g.groups * (g.n * value + g.m * activation) * g.k + work.output_bytes;
  return work;
}

Work work_of(const GroupedExperts& e) {
  double height = kLeastRows;
  while (height < std::min(e.even_rows, kMostRows)) height *= 2;
  double rows = 0, active = 0, row_tiles = 0;
  for (const double own : e.rows) {
    // In a chunk, or on a replica, less than one row is the chance of having one.
    const double present = std::min(own, 1.0);
    rows += own;
    active += present;
    row_tiles += present * tiles(own, height);
  }
  const double weights = e.matrices * e.width * e.d_ff;
  const double activation = activation_bytes(e.precision);
  Work work{Kernel::experts, e.precision};
  work.flops = 2 * row_tiles * height * weights;
  work.streamed_bytes = active * weights * weight_bytes(e.precision);
  work.reread_bytes = (row_tiles - active) * weights * weight_bytes(e.precision);
  work.input_bytes = e.tokens * e.width * activation;
  work.hidden_bytes = rows * e.matrices * e.d_ff * activation;
  work.output_bytes = rows * e.width * activation;
  work.blocks = static_cast<double>(e.rows.size());
  work.least_flops = 2 * rows * weights;
  work.least_bytes = work.streamed_bytes + work.hidden_bytes + 2 * work.output_bytes;
  return work;
}

Work prefill_work(const AttentionCall& a, double multiprocessors) {
  const double width = a.key_width + a.value_width;
  const double read = is_windowed(a) ? a.window : a.keys;
  // A window begins inside a tile.
  const double reach = std::min(tiles(a.keys), tiles(read) + 1);
  const double tile_flops = 2 * kTile * kTile * width;
  Work work{a.latent ? Kernel::latent_prefill : Kernel::prefill, a.precision,
            std::min(a.precision, Precision::bf16)};
  work.flops = a.sequences * a.heads * score_tiles(tiles(a.queries), reach, a.causal) * tile_flops;
  // One thread block takes a whole row of tiles, so the longest row bounds a small call.
  const double longest = reach * tile_flops * multiprocessors;
  work.idle_flops = std::sqrt(work.flops * work.flops + longest * longest) - work.flops;
  work.input_bytes = a.sequences * (a.queries * a.heads + a.keys * a.kv_heads) * width *
                     activation_bytes(a.precision);
  work.blocks = a.sequences * a.heads * tiles(a.queries) / multiprocessors;
  work.unmeasured = unmeasured_in(a);
  work.least_flops = 2 * a.sequences * a.heads * score_tiles(a.queries, read, a.causal) * width;
  work.least_bytes = work.input_bytes;
  return work;
}

Work decode_work(const AttentionCall& a, double multiprocessors) {
  const double width = a.key_width + a.value_width;
  const double read = is_windowed(a) ? a.window : a.keys;
  Work work{a.latent ? Kernel::latent_decode : Kernel::decode, a.precision,
            std::min(a.precision, Precision::bf16)};
  work.flops = work.least_flops = 2 * a.sequences * a.heads * read * width;
  work.streamed_bytes = a.sequences * a.kv_heads * read * (a.latent ? a.key_width : width) *
                        weight_bytes(a.precision);
  work.input_bytes = a.sequences * a.heads * width * activation_bytes(a.precision);
  work.blocks =
      a.sequences * a.kv_heads * tiles(a.heads / a.kv_heads, kBlockHeads) / multiprocessors;
  work.filled = read / (read + kFillKeys);
  work.serial_keys = read * std::max(work.blocks, 1.0);
  work.unmeasured = unmeasured_in(a);
  work.least_bytes = work.streamed_bytes + work.input_bytes;
  return work;
}

Work elementwise_work(double bytes) {
  return {.least_bytes = bytes, .streamed_bytes = bytes, .unmeasured = kUnmeasuredForm};
}

}  // namespace switchyard
