#pragma once

#include <map>
#include <string_view>

#include "kernels/tensor.h"

namespace switchyard {

/// What a forward pass keeps for its backward pass. Without a backward pass nothing need be kept,
/// so all layers that ask for the same name get the same tensor.
class KeptTensors {
 public:
  KeptTensors(kernels::Backend& backend, bool backward) : backend_(backend), backward_(backward) {}

  /// `name` must outlive this.
  [[nodiscard]] kernels::Tensor& operator()(std::string_view name) {
    const auto found = tensors_.find(name);
    return found != tensors_.end() && !backward_ ? found->second : own(name);
  }
  /// One that no other layer writes to.
  [[nodiscard]] kernels::Tensor& own(std::string_view name) {
    return tensors_.emplace(name, kernels::Tensor(backend_))->second;
  }

 private:
  kernels::Backend& backend_;
  bool backward_;
  std::multimap<std::string_view, kernels::Tensor> tensors_;
};

}  // namespace switchyard
