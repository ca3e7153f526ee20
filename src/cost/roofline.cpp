#include "cost/roofline.h"

#include <algorithm>

namespace switchyard {

Roofline::Roofline(const Topology& topology, const CostSpec& spec)
    : topology_(topology), spec_(spec) {}

double Roofline::seconds(double flops, double bytes, Precision precision) const {
  const FlopsPerSecond peak = precision == Precision::fp32   ? topology_.compute_fp32
                              : precision == Precision::bf16 ? topology_.compute
                                                             : topology_.compute_fp8;
  return std::max(flops / (peak.value * spec_.rule.compute_efficiency),
                  bytes / (topology_.memory_bandwidth.value * spec_.rule.memory_efficiency));
}

double Roofline::gemms(double rows, double weights_a_row, double weights,
                       double row_elements) const {
  return seconds(2 * rows * weights_a_row,
                 weights * static_cast<double>(size_of(spec_.precision)) +
                     rows * row_elements * spec_.activation_bytes(),
                 spec_.precision);
}

double Roofline::router(double tokens) const {
  // It reads the tokens and writes them normed, reads its weights, and writes and reads the logits.
  const double experts = spec_.shape.experts;
  return seconds(2 * tokens * spec_.shape.d_model * experts,
                 2 * tokens * spec_.shape.d_model * spec_.activation_bytes() +
                     4 * experts * (spec_.shape.d_model + 2 * tokens),
                 Precision::fp32);
}

double Roofline::permute(double rows_read_and_written) const {
  return seconds(0, rows_read_and_written * spec_.shape.routed_width() * spec_.activation_bytes(),
                 spec_.precision);
}

double Roofline::experts(double rows, double networks) const {
  return feed_forward(rows, networks, spec_.shape.routed_width(), spec_.shape.d_ff);
}

double Roofline::shared(double tokens) const {
  const FeedForwardShape& shape = spec_.shape;
  const double projections = 2.0 * shape.d_model * shape.latent;
  return (shape.shared_experts > 0 ? dense(tokens, shape.shared_width()) : 0) +
         (shape.latent > 0
              ? gemms(tokens, projections, projections, 2.0 * (shape.d_model + shape.latent))
              : 0);
}

double Roofline::dense(double tokens, double d_ff) const {
  return feed_forward(tokens, 1, spec_.shape.d_model, d_ff);
}

double Roofline::feed_forward(double rows, double networks, double width, double d_ff) const {
  const double weights = spec_.shape.matrices() * (width * d_ff);
  return gemms(rows, weights, networks * weights, 2 * width + spec_.shape.matrices() * d_ff);
}

}  // namespace switchyard
