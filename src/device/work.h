#pragma once

// What each kind of kernel has to do, in terms that no fitted constant enters.
// docs/reference/kernels.md derives them.

#include <span>

#include "device/precision.h"

namespace switchyard {

enum class Kernel : std::uint8_t { gemm, experts, prefill, decode, latent_prefill, latent_decode };

[[nodiscard]] inline std::vector<std::string> kernel_names() {
  return {"gemm", "experts", "prefill", "decode", "latent-prefill", "latent-decode"};
}

struct Work {
  Kernel kernel = Kernel::gemm;
  Precision precision = Precision::bf16;  ///< of the weights, or of the KV cache
  Precision arithmetic = precision;

  // All that a roofline knows: the arithmetic that is asked for, and one pass over each tensor.
  double least_flops = 0, least_bytes = 0;

  double flops = 0;           ///< of whole tiles
  double idle_flops = 0;      ///< what the multiprocessors without a tile could have done
  double streamed_bytes = 0;  ///< weights or cache, read while the arithmetic goes on
  double reread_bytes = 0;    ///< the weights again, for each further tile of an expert's rows
  double input_bytes = 0, hidden_bytes = 0, output_bytes = 0;  ///< of one pass over each
  double blocks = 0;       ///< experts, or thread blocks on each multiprocessor
  double filled = 0;       ///< from 0 to 1, as the keys grow past a few tiles
  double serial_keys = 0;  ///< that a multiprocessor would read in turn, if none were split
  double unmeasured = 0;   ///< a further spread, for a form that no table of measurements has

  /// Adds `share` of another call of the same kernel.
  void add(const Work& other, double share);
};

/// `groups` times an m × k input by k × n weights.
struct Gemm {
  double m = 0, n = 0, k = 0;
  Precision precision = Precision::bf16;
  double groups = 1;
  bool quantises = true;  ///< its input comes in bf16, whatever the precision
};

/// A fused MoE kernel: gathering rows, the grouped GEMMs, the activation and the weighted sum.
struct GroupedExperts {
  double width = 0, d_ff = 0;
  double matrices = 3;  ///< of one expert
  Precision precision = Precision::bf16;
  double tokens = 0;             ///< that it reads and writes
  std::span<const double> rows;  ///< of each expert on the device
  double even_rows = 0;          ///< of an expert under an even load, which the tile is chosen for
};

/// Scores, softmax and values, without projections.
struct AttentionCall {
  double sequences = 1;
  double queries = 1, keys = 1;  ///< of one sequence
  double heads = 1, kv_heads = 1;
  double key_width = 128, value_width = 128;  ///< of one head
  bool latent = false;
  bool causal = true;
  double window = 0;  ///< the most keys that a query reads; 0 for all
  Precision precision = Precision::bf16;
};

[[nodiscard]] Work work_of(const Gemm& gemm, double multiprocessors);
[[nodiscard]] Work work_of(const GroupedExperts& experts);
[[nodiscard]] Work prefill_work(const AttentionCall& attention, double multiprocessors);
/// One query a sequence. Latent attention is in its absorbed form, where the values are part of the
/// one key that all heads share.
[[nodiscard]] Work decode_work(const AttentionCall& attention, double multiprocessors);
/// A norm, a residual or a permutation: a GEMM without arithmetic.
[[nodiscard]] Work elementwise_work(double bytes);

}  // namespace switchyard
