#pragma once

#include "cost/spec.h"

namespace switchyard {

/// A device's time for a forward operation: its arithmetic or its memory traffic, whichever takes
/// longer. The backward pass of a GEMM takes twice as long.
class Roofline {
 public:
  Roofline(const Topology& topology, const CostSpec& spec);

  [[nodiscard]] double seconds(double flops, double bytes, Precision precision) const;
  /// `rows` times matrices of `weights` in all, which are read once. Each row reads and writes
  /// `row_elements` activations.
  [[nodiscard]] double gemms(double rows, double weights_a_row, double weights,
                             double row_elements) const;

  /// The norm and the gate, in float32.
  [[nodiscard]] double router(double tokens) const;
  /// Reads some rows and writes others.
  [[nodiscard]] double permute(double rows_read_and_written) const;
  /// Routed experts, of which `networks` have any of the rows.
  [[nodiscard]] double experts(double rows, double networks) const;
  /// Shared experts, and the projections to and from the routed experts' latent.
  [[nodiscard]] double shared(double tokens) const;
  [[nodiscard]] double dense(double tokens, double d_ff) const;

 private:
  [[nodiscard]] double feed_forward(double rows, double networks, double width, double d_ff) const;

  const Topology& topology_;
  const CostSpec& spec_;
};

}  // namespace switchyard
