#pragma once

#include <array>

#include "kernels/backend.h"
#include "kernels/cuda/blas.h"
#include "kernels/tensor.h"

namespace switchyard::kernels::cuda {

/// Queues each operation on one GPU, and waits only where it returns numbers to the host. Memory
/// and time are in backend.cpp; each .cu file has one family of operations.
class CudaBackend final : public Backend, public Planning {
 public:
  CudaBackend(int device, const cudaDeviceProp& properties, Timeout timeout);

  /// For work that must stay in order with the kernels.
  [[nodiscard]] Stream& stream() { return stream_; }
  [[nodiscard]] std::string libraries() const;

  [[nodiscard]] std::string instruction_set() const override { return architecture_; }
  [[nodiscard]] std::int64_t working_set() const override { return working_set_; }
  [[nodiscard]] std::int64_t least_depth() const override;
  [[nodiscard]] std::byte* allocate(std::int64_t bytes) override;
  void release(std::byte* memory) noexcept override;
  void upload(const float* from, Matrix to) override;
  void download(Matrix from, float* to) override;
  [[nodiscard]] std::optional<std::vector<std::uint64_t>> digests(
      Span<const Matrix> matrices) override;
  void finish() override;
  void mark(std::size_t slot, const char* next) override;
  [[nodiscard]] Instant reached(std::size_t slot) override;

  [[nodiscard]] bool widens_weights() const override { return false; }
  [[nodiscard]] bool packs_plain_rows() const override { return true; }
  [[nodiscard]] Matrix as_factor(Dtype dtype, Matrix rows, Tensor& spare) override;
  [[nodiscard]] std::int64_t packed_bytes(WeightShape shape) const override;
  void pack(const float* weights, bool transpose, WeightShape shape, std::byte* to) override;
  void repack(Span<const Packing> packings) override;
  void multiply(Matrix a, Span<const GemmGroup> gemms, WeightShape shape, Matrix out) override;
  void weight_gradients(Matrix a, Matrix b, Span<const WeightGradient> sums) override;

  void rms_norm(Matrix x, Norming norm, Matrix out) override;
  void rms_norm_backward(Matrix x, Norming norm, Matrix grad_out, Matrix grad_x,
                         Matrix weight_terms) override;
  void choose(Matrix logits, const Selection& selection, const RouterBias& router_bias,
              Chosen chosen) override;
  void choose_backward(Matrix logits, const Selection& selection, const RouterBias& router_bias,
                       const std::int32_t* expert, const float* grad_score) override;
  void add_noise(Matrix spread, Matrix noise, Matrix logits) override;
  void add_noise_backward(Matrix spread, Matrix noise, Matrix grad_logits) override;
  void attend(const Attending& in, Matrix out) override;
  void attend_backward(const Attending& in, Matrix grad_out,
                       const AttendingGradients& grad) override;
  void cross_entropy(Matrix logits, Span<const std::int32_t> target, float weight,
                     Span<float> loss) override;
  void sum_squares(Span<const Matrix> matrices, Span<double> out) override;
  void update(const UpdateRule& rule, Span<const Update> updates) override;
  void activate(Activation f, Matrix pre, Span<const float> weight, Matrix hidden) override;
  void activate_backward(Activation f, Matrix pre, Span<const float> weight, Matrix grad_hidden,
                         Span<float> grad_weight) override;
  void gather_rows(RowSource from, Span<const std::int32_t> index, Matrix out) override;
  void sum_rows(RowSource from, RowLists lists, Matrix out) override;
  void scale_rows(Matrix from, Span<const float> factor, Matrix out) override;
  void dot_rows(Matrix a, Matrix b, Span<float> out) override;
  void clear(Matrix out) override;
  void copy(Matrix from, Matrix out) override;
  void add(Matrix a, Matrix b, Matrix out) override;
  void multiply_elements(Matrix a, Matrix b, Matrix out) override;

  [[nodiscard]] Planning* planning() override { return this; }
  void sort_choices(const Choices& choices, SortedChoices out, Span<std::int32_t> starts) override;
  void fill_runs(Span<const IndexRun> runs) override;
  void map_choices(SortedChoices sorted, std::int64_t width, const RowsOfChoices& out) override;

 private:
  Stream stream_;
  std::string architecture_;
  Blas blas_{stream_, architecture_ == "sm_90"};
  std::int64_t working_set_;
  std::vector<Event> marks_;
  bool in_range_ = false;
  /// Each operation may use all of them.
  std::array<Tensor, 3> scratch_{Tensor(*this), Tensor(*this), Tensor(*this)};
};

/// Copies all elements, rounding them if need be.
void convert(const Call& call, Matrix from, Matrix to);

}  // namespace switchyard::kernels::cuda
