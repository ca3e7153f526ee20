#pragma once

#include <gtest/gtest.h>

#include <deque>
#include <tuple>
#include <vector>

#include "core/random.h"
#include "kernels/scalar.h"
#include "kernels/tensor.h"
#include "support/backends.h"

namespace switchyard::testing {

using kernels::Dtype;
using kernels::Matrix;
using Floats = std::vector<float>;

/// Runs a test on every instruction set of this processor and on the GPUs, with each thread count
/// and element.
class OnEveryBackend : public OnBackend,
                       public ::testing::WithParamInterface<std::tuple<std::string, int, Dtype>> {
 protected:
  void SetUp() override {
    open(std::get<0>(GetParam()), alone_, std::get<1>(GetParam()));
    if (!IsSkipped()) backend = rig().backend.get();
  }

  [[nodiscard]] static float stored(float x) {
    return dtype() == Dtype::bf16 ? kernels::from_bf16(kernels::to_bf16(x)) : x;
  }
  [[nodiscard]] static Dtype dtype() { return std::get<2>(GetParam()); }

  /// Seeded values that the element holds exactly.
  Floats draw(std::int64_t n) {
    Floats values(n);
    stream_.fill(values, 1);
    for (float& value : values) value = stored(value);
    return values;
  }

  Matrix put(const Floats& values, std::int64_t columns, Dtype as = dtype()) {
    const Matrix matrix =
        tensors_.emplace_back(*backend).shape(std::ssize(values) / columns, columns, as);
    backend->upload(values.data(), matrix);
    return matrix;
  }
  /// Filled with NaN, so that an element that is not written shows.
  Matrix blank(std::int64_t rows, std::int64_t columns, Dtype as = dtype()) {
    return put(Floats(rows * columns, NAN), columns, as);
  }
  std::byte* memory(std::int64_t bytes) { return tensors_.emplace_back(*backend).reserve(bytes); }

  Floats get(Matrix matrix) { return rig().values(matrix); }

  kernels::Backend* backend = nullptr;

 private:
  static inline Transport alone_;
  RandomStream stream_{7, Purpose::activations};
  std::deque<kernels::Tensor> tensors_;
};

inline auto every_backend() {
  std::vector<OnEveryBackend::ParamType> all;
  for (const Dtype dtype : {Dtype::fp32, Dtype::bf16}) {
    for (const std::string& name : with_gpus(kernels::cpu_instruction_sets()))
      all.emplace_back(name, 1, dtype);
    for (const std::string& name : kernels::cpu_instruction_sets())
      all.emplace_back(name, 3, dtype);
  }
  return ::testing::ValuesIn(all);
}

inline auto native_backends() {
  return ::testing::Combine(::testing::ValuesIn(native_sets()), ::testing::Values(1, 3),
                            ::testing::Values(Dtype::bf16));
}

}  // namespace switchyard::testing
