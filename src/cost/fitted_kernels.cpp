// A model's operations, as the kernels that were measured.

#include <algorithm>
#include <cmath>

#include "cost/compute_model.h"

namespace switchyard {
namespace {

class FittedKernels final : public ComputeModel {
 public:
  FittedKernels(const Device& device, const CostSpec& spec)
      : model_(device), multiprocessors_(device.multiprocessors), spec_(spec) {}

  [[nodiscard]] Estimate router(double tokens) const override {
    return norm(tokens) +
           gemm(tokens, spec_.shape.router_outputs(), spec_.shape.d_model, Precision::fp32);
  }

  [[nodiscard]] Estimate permute(double rows_read_and_written) const override {
    return elementwise(rows_read_and_written * spec_.shape.routed_width());
  }

  [[nodiscard]] ExpertTimes experts(const ExpertLoad& load, double share) const override {
    const double chunks = spec_.rule.chunks;
    std::vector<double> rows(load.by_expert.begin(), load.by_expert.end());
    for (double& own : rows) own /= chunks;
    const Estimate fused = model_.time(
        work_of({1.0 * spec_.shape.routed_width(), 1.0 * spec_.shape.d_ff, spec_.shape.matrices(),
                 spec_.precision, load.arrived / chunks, rows, load.even_rows / chunks}),
        share);
    // The measured kernel gathers and sums its rows, so those passes come out of its time.
    const double each_way =
        std::min(permute((load.arrived + load.computed) / chunks).value, fused.value / 4);
    return {{fused.value - 2 * each_way, fused.spread}, each_way};
  }

  [[nodiscard]] Estimate shared(double tokens) const override {
    const FeedForwardShape& shape = spec_.shape;
    Estimate sum;
    if (shape.shared_experts > 0) sum += feed_forward(tokens, shape.shared_width());
    if (shape.latent > 0)
      sum += gemm(tokens, shape.latent, shape.d_model) + gemm(tokens, shape.d_model, shape.latent);
    return sum;
  }

  [[nodiscard]] Estimate dense(double tokens, double d_ff) const override {
    return norm(tokens) + feed_forward(tokens, d_ff);
  }

  [[nodiscard]] Estimate output(double tokens, double vocabulary) const override {
    if (vocabulary == 0) return {};
    return norm(tokens) + gemm(tokens, vocabulary, spec_.shape.d_model);
  }

  [[nodiscard]] AttentionTimes attention(const AttentionShape& shape, double queries, double keys,
                                         double length) const override {
    AttentionCall core = heads_of(shape);
    core.sequences = keys / length;
    core.keys = length;
    core.queries = queries / core.sequences;
    core.causal = shape.causal;
    core.window = shape.window;
    core.precision = std::min(spec_.precision, Precision::bf16);
    Estimate scores = model_.time(prefill_work(core, multiprocessors_));
    if (shape.index_width > 0) {
      // An indexer is attention without values, over every key.
      const double heads = std::ceil(shape.index_width / kHeadWidth);
      scores += model_.time(
          prefill_work({core.sequences, core.queries, length, heads, 1, shape.index_width / heads,
                        0, false, shape.causal, 0, core.precision},
                       multiprocessors_));
    }
    return {norm(queries) + projections(shape, queries, keys), scores};
  }

  [[nodiscard]] Estimate decoding(const AttentionShape& shape, double sequences, double queries,
                                  double length, Precision cache) const override {
    AttentionCall core = heads_of(shape);
    if (shape.is_latent()) {
      core.kv_heads = 1;
      core.key_width = shape.cached_width();
      core.value_width = shape.kv_rank;
    } else if (shape.stated) {
      core.kv_heads = shape.cached_width() / (core.key_width + core.value_width);
    }
    // A sequence's queries read its cache together, as further heads would.
    core.heads *= queries;
    core.sequences = sequences;
    core.keys = length;
    core.window = shape.window;
    core.precision = cache;
    Estimate scores = model_.time(decode_work(core, multiprocessors_));
    if (shape.index_width > 0) {
      const double heads = std::ceil(shape.index_width / kHeadWidth);
      scores += model_.time(decode_work({sequences, 1, length, heads * queries, 1,
                                         shape.index_width / heads, 0, false, true, 0, cache},
                                        multiprocessors_));
    }
    return scores;
  }

  [[nodiscard]] Estimate gemm(double m, double n, double k) const override {
    return gemm(m, n, k, spec_.precision);
  }

  /// With the residual sum before it: two tensors are read, and two written.
  [[nodiscard]] Estimate norm(double tokens) const override {
    return elementwise(4 * tokens * spec_.shape.d_model);
  }

  [[nodiscard]] Estimate elementwise(double elements) const override {
    return model_.time(elementwise_work(elements * spec_.activation_bytes()));
  }

  [[nodiscard]] double streaming(double bytes) const override {
    return model_.time(elementwise_work(bytes)).value - model_.time(elementwise_work(0)).value;
  }

  /// FlashAttention's backward pass has five GEMMs for the forward pass's two.
  [[nodiscard]] double attention_backward() const override { return 2.5; }

  [[nodiscard]] double row_price(double rows, double experts) const override {
    // Time rises in steps, so the slope is taken over some whole tiles.
    constexpr double kMore = 256;
    const double even = rows / experts;
    const auto seconds = [&](double each) {
      const std::vector<double> by_expert(static_cast<std::size_t>(experts), each);
      const ExpertTimes times =
          this->experts({each * experts, each * experts, experts, by_expert, even}, 1);
      return (spec_.backward ? 3 : 1) * times.experts.value +
             (spec_.backward ? 4 : 2) * times.permute;
    };
    const double more = kMore * spec_.rule.chunks;
    return spec_.rule.chunks * (seconds(even + more) - seconds(even)) / (more * experts);
  }

 private:
  /// Assumed where only the width of all heads together is known.
  static constexpr double kHeadWidth = 128;

  static AttentionCall heads_of(const AttentionShape& shape) {
    if (shape.stated) {
      const double heads = std::ceil(shape.width() / kHeadWidth);
      return {.heads = heads,
              .kv_heads = heads,
              .key_width = shape.width() / heads,
              .value_width = shape.width() / heads};
    }
    return {.heads = 1.0 * shape.heads,
            .kv_heads = 1.0 * shape.kv_heads,
            .key_width = 1.0 * shape.head_width,
            .value_width = 1.0 * shape.value_width,
            .latent = shape.is_latent()};
  }

  [[nodiscard]] Estimate projections(const AttentionShape& shape, double queries,
                                     double keys) const {
    const double d = shape.d_model;
    if (shape.stated) {
      const double out = std::min(shape.width(), shape.gemm_weights() / d);
      return gemm((queries + keys) / 2, shape.gemm_weights() / d - out, d) + gemm(queries, d, out);
    }
    const double q = 1.0 * shape.heads * shape.head_width;
    const double v = 1.0 * shape.heads * shape.value_width;
    // From the hidden state, one GEMM gives queries, keys and values, or their latents.
    const double to_queries = shape.query_rank > 0 ? shape.query_rank : q;
    const double to_keys = shape.is_latent()
                               ? shape.kv_rank + shape.rope_width
                               : 1.0 * shape.kv_heads * (shape.head_width + shape.value_width);
    return (shape.cross ? gemm(queries, to_queries, d) + gemm(keys, to_keys, d)
                        : gemm(queries, to_queries + to_keys, d)) +
           gemm(queries, q, shape.query_rank) +
           gemm(keys, q - 1.0 * shape.heads * shape.rope_width + v, shape.kv_rank) +
           gemm(queries, d, v);
  }

  [[nodiscard]] Estimate feed_forward(double tokens, double d_ff) const {
    const double d = spec_.shape.d_model;
    const double matrices = spec_.shape.matrices();
    return gemm(tokens, (matrices - 1) * d_ff, d) + elementwise(tokens * matrices * d_ff) +
           gemm(tokens, d, d_ff);
  }

  [[nodiscard]] Estimate gemm(double m, double n, double k, Precision precision) const {
    if (n * k == 0) return {};
    return model_.time(work_of({m, n, k, precision}, multiprocessors_));
  }

  KernelModel model_;
  double multiprocessors_;
  const CostSpec& spec_;
};

}  // namespace

std::unique_ptr<ComputeModel> fitted_kernels(const Device& device, const CostSpec& spec) {
  return std::make_unique<FittedKernels>(device, spec);
}

}  // namespace switchyard
