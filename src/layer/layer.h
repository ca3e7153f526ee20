#pragma once

#include <memory>
#include <span>
#include <vector>

#include "layer/experts.h"
#include "layer/latent.h"
#include "layer/layout_on_gpu.h"
#include "layer/norm.h"
#include "layer/shared_gate.h"
#include "routing/source.h"

namespace switchyard {

/// Which parameter a gradient belongs to.
enum class Weights : std::uint8_t {
  norm_weight,
  router,
  in,
  out,
  shared_in,
  shared_out,
  noise,
  shared_gate,
  latent_down,
  latent_up
};

/// A gradient summed over all devices.
struct Gradient {
  Weights weights;
  ExpertId expert;  ///< 0 where there is only one
  kernels::Matrix value;
};

/// One rank's part of x + MoE(RMSNorm(x)). Its rows are its devices' tokens, device after device.
/// Whatever takes a `Meter` is collective, as is `output_norms`.
class Layer {
 public:
  /// Without a `source`, the layer routes with its own gate.
  Layer(const ExecutionContext& exec, const LayerSpec& spec, std::int32_t number,
        const Placement& placement, Source* source, Saved& saved, Workspace& workspace);

  /// `out` may be `x`.
  void forward(Pass pass, kernels::Matrix x, const GateContext& context, kernels::Matrix out,
               Meter& meter);
  /// Turns `grad`, in place, from the gradient of `out` into that of `x`.
  /// The weights' gradients join the workspace's sums, which the caller finishes.
  void backward(kernels::Matrix x, kernels::Matrix grad, Meter& meter);

  /// The gradients whose totals are on this rank. Each is on exactly one.
  [[nodiscard]] std::vector<Gradient> gradients();
  /// Right after `forward`: the length of what each [device, token, choice] added to the output.
  [[nodiscard]] std::vector<float> output_norms();
  [[nodiscard]] std::vector<WeightSet*> weights();
  /// Only of a layer without a source.
  [[nodiscard]] Router& router() { return *router_; }
  [[nodiscard]] const Saved& saved() const { return saved_; }
  [[nodiscard]] bool was_planned_on_gpu() const { return gpu_planned_; }
  [[nodiscard]] std::int64_t rows_moved() const { return layout_.rows_moved; }

 private:
  void route(Pass pass, kernels::Matrix normed, const GateContext& context);
  void count_loads(Pass pass, const GateContext& context);
  void draw_expert_dropout(Pass pass, bool training, Meter& meter);
  void admit(Pass pass, bool padded);
  /// Room for a number for each expert row, which `return_row_values` takes to their assignments.
  [[nodiscard]] kernels::Span<float> row_values();
  void return_row_values(std::span<float> by_assignment, Meter* meter);
  void dispatch(kernels::Matrix normed, Meter& meter);
  void apply_experts(Meter& meter);
  void combine(kernels::Matrix out, Meter& meter);
  [[nodiscard]] ExpertBatch expert_batch(std::int32_t chunk) const;
  /// Where the shared experts leave their output, or their input's gradient.
  [[nodiscard]] kernels::Tensor& shared_rows() const {
    return exec_.pacing.overlaps() ? work_.shared : work_.tokens;
  }
  void apply_shared(bool padded, Meter& meter);
  void backward_experts(Meter& meter);
  /// Whether the gradient of the experts' first matrices is left until the host turns to the
  /// router's, so that the GPU has work meanwhile.
  [[nodiscard]] bool defers_gradient() const {
    return gpu_planned_ && router_ && exec_.pacing.chunks == 1;
  }
  /// Of a layer in several chunks, from the gradients of all of them.
  void sum_expert_gradients(kernels::Matrix grad_rows);
  void backward_shared(kernels::Matrix grad, Meter& meter);
  void add_shared_gradient(kernels::Matrix grad_normed, Meter& meter);
  void backward_choices(kernels::Matrix grad, kernels::Matrix grad_normed, Meter& meter);
  void backward_router(kernels::Matrix grad_normed);
  /// Calls visit(which, set) for each set of weights.
  template <class Visit>
  void for_each_set(const Visit& visit);

  const ExecutionContext& exec_;
  LayerSpec spec_;
  const Placement& placement_;
  Source* source_;
  Saved& saved_;
  Workspace& work_;
  Norm norm_;
  std::unique_ptr<Router> router_;
  Hosted hosted_;
  DispatchLayout layout_;
  LayoutOnHost on_host_;
  std::unique_ptr<LayoutOnGpu> on_gpu_;
  bool gpu_planned_ = false;  ///< the last forward pass
  Experts experts_;
  std::unique_ptr<Experts> shared_;
  std::unique_ptr<SharedGate> shared_gate_;
  std::unique_ptr<LatentProjections> latent_;
};

}  // namespace switchyard
