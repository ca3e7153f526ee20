#include "gpu/module.h"

#include <bit>
#include <stdexcept>

#include "comm/nccl.h"
#include "kernels/cuda/backend.h"

namespace switchyard {
namespace {

using kernels::cuda::check;

class CudaGpu final : public Gpu {
 public:
  CudaGpu(int device, const cudaDeviceProp& properties, const kernels::cuda::Timeout& timeout)
      : backend_(device, properties, timeout) {
    std::size_t free = 0;
    std::size_t total = 0;
    check(cudaMemGetInfo(&free, &total), "asking for the free memory");
    facts_ = {properties.name, backend_.libraries() + ", NCCL " + Nccl::version(),
              std::bit_cast<decltype(facts_.uuid)>(properties.uuid), static_cast<double>(free)};
  }

  [[nodiscard]] const GpuFacts& facts() const override { return facts_; }
  [[nodiscard]] kernels::Backend& backend() override { return backend_; }
  [[nodiscard]] NcclId make_nccl_id() override { return Nccl::make_nccl_id(); }

  void join(std::size_t communicator, const NcclId& nccl_id, RankId rank,
            std::int32_t ranks) override {
    nccl_.join(communicator, nccl_id, rank, ranks);
  }
  [[nodiscard]] bool has_joined(std::size_t communicator) const override {
    return nccl_.has_joined(communicator);
  }
  void leave() override { nccl_.leave(); }
  [[nodiscard]] std::unique_ptr<Request> request(std::size_t communicator) override {
    return nccl_.request(communicator);
  }

 private:
  kernels::cuda::CudaBackend backend_;
  GpuFacts facts_;
  Nccl nccl_{backend_.stream()};
};

}  // namespace

Gpu* switchyard_open_gpu(int local_rank, const kernels::cuda::Timeout& timeout) {
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaErrorInsufficientDriver || status == cudaErrorStubLibrary) {
    throw std::runtime_error("there is no NVIDIA driver, or it is too old for CUDA " +
                             std::to_string(CUDART_VERSION / 1000));
  }
  if (status == cudaErrorNoDevice || (status == cudaSuccess && count == 0))
    throw std::runtime_error("no GPU is visible");
  check(status, "looking for GPUs");
  const int device = local_rank % count;
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, device), "describing the GPU");
  if (properties.major < 8) {
    throw std::runtime_error(std::string(properties.name) +
                             " is older than compute capability 8.0 (A100)");
  }
  return new CudaGpu(device, properties, timeout);
}

}  // namespace switchyard
