#include "layer/weight_set.h"

#include "core/interrupt.h"

namespace switchyard {

using kernels::Matrix;

namespace {

/// The backward pass multiplies by the transpose of what the forward pass does.
bool needs_packed(const Parameter& parameter, const LayerSpec& spec, bool transposed) {
  return parameter.packed() &&
         (spec.backward || transposed == (parameter.use == Parameter::Use::tied));
}

}  // namespace

WeightSet::Packed::Packed(kernels::Backend& backend, kernels::WeightShape shape_,
                          std::int64_t count)
    : shape(shape_),
      tensor(backend),
      each(backend.packed_bytes(shape)),
      memory(count > 0 ? tensor.reserve(each * count) : nullptr) {}

WeightSet::WeightSet(const ExecutionContext& exec, const LayerSpec& spec, std::int32_t layer,
                     const Parameter& parameter, const Hosted& hosted)
    : backend_(exec.backend),
      parameter_(parameter),
      layer_(layer),
      ids_(hosted.experts),
      first_bound_{0},
      masters_(backend_),
      forward_(backend_, parameter.shape,
               needs_packed(parameter, spec, false) ? std::ssize(ids_) : 0),
      transposed_(backend_, parameter.shape.transposed(),
                  needs_packed(parameter, spec, true) ? std::ssize(ids_) : 0),
      gradient_(exec, std::span(hosted.copies).first(spec.backward ? ids_.size() : 0),
                parameter.shape.inputs, parameter.shape.outputs) {
  for (const Leaves& copies : hosted.copies) {
    first_bound_.push_back(first_bound_.back() + copies.end - copies.first);
    first_leaf_.push_back(copies.first);
  }
  groups_.reserve(ids_.size());
  if (spec.learning || parameter.use != Parameter::Use::gemm) {
    masters_.shape(std::ssize(ids_) * parameter.shape.inputs, parameter.shape.outputs,
                   kernels::Dtype::fp32);
  }
  std::vector<std::vector<float>> drawn(exec.threads.count());
  exec.threads.for_each(std::ssize(ids_), [&](std::int64_t i, int worker) {
    check_interrupt();
    parameter.draw(spec.seed, layer, ids_[i], drawn[worker]);
    assign(i, drawn[worker].data());
  });
}

Matrix WeightSet::master(std::size_t i) const {
  const std::int64_t rows = parameter_.shape.inputs;
  return masters_.view().slice(static_cast<std::int64_t>(i) * rows, rows);
}

void WeightSet::assign(std::size_t i, const float* values) {
  if (masters_.view().rows > 0) backend_.upload(values, master(i));
  if (forward_[i] != nullptr) backend_.pack(values, false, forward_.shape, forward_[i]);
  if (transposed_[i] != nullptr) backend_.pack(values, true, transposed_.shape, transposed_[i]);
}

void WeightSet::list_packings(std::vector<kernels::Packing>& packings) const {
  for (std::size_t i = 0; i < ids_.size() && parameter_.packed(); ++i) {
    packings.push_back({master(i), parameter_.shape.dtype, forward_[i], transposed_[i]});
  }
}

void WeightSet::multiply(const Packed& weights, Matrix a, Matrix out, Bounds bounds) {
  groups_.clear();
  for (std::size_t i = 0; i < ids_.size(); ++i) {
    const std::int64_t first = bounds.empty() ? 0 : bounds[first_bound_[i]];
    const std::int64_t end = bounds.empty() ? a.rows : bounds[first_bound_[i + 1]];
    if (end > first) groups_.push_back({first, end - first, weights[i]});
  }
  backend_.multiply(a, groups_, weights.shape, out);
}

void WeightSet::multiply(Matrix a, Matrix out, Bounds bounds) {
  multiply(forward_, a, out, bounds);
}

void WeightSet::multiply_transposed(Matrix a, Matrix out, Bounds bounds) {
  multiply(transposed_, a, out, bounds);
}

void WeightSet::sum_gradient(Matrix a, Matrix grad_out, Bounds bounds) {
  sums_.clear();
  for (const TreeSum::Piece& piece : gradient_.pieces()) {
    const std::int64_t bound = first_bound_[piece.sum] + piece.first - first_leaf_[piece.sum];
    sums_.push_back({&bounds[bound], piece.leaves, piece.value.data});
  }
  backend_.weight_gradients(a, grad_out, sums_);
}

}  // namespace switchyard
