#pragma once

#include <memory>

#include "comm/transport.h"
#include "gpu/module.h"

namespace switchyard {

/// What a rank asks for.
struct GpuRequest {
  std::int32_t local_rank = 0;  ///< among the ranks of its host
  Seconds timeout{600};
  std::string module = "libswitchyard_cuda.so";  ///< a path, or a name for the dynamic linker
};

/// A rank's GPU, and the transport of rows that are on it. Those go through NCCL; meetings and
/// counts go through the hosts' transport.
class GpuTransport final : public Transport {
 public:
  /// Collective, as is the destructor. Loads the module. Refuses a rank with no GPU of its own.
  GpuTransport(Transport& hosts, const GpuRequest& request);

  [[nodiscard]] kernels::Backend& backend() const { return gpu_->backend(); }
  [[nodiscard]] const GpuFacts& facts() const { return gpu_->facts(); }

  [[nodiscard]] std::string library() const override { return facts().libraries; }
  void exchange(std::span<const Transfer> sends, std::span<const Transfer> receives,
                std::int64_t row_bytes) override;

  [[nodiscard]] RankId rank() const override { return hosts_.rank(); }
  [[nodiscard]] std::int32_t ranks() const override { return hosts_.ranks(); }
  [[nodiscard]] Seconds waited() const override { return hosts_.waited(); }
  void barrier() override { hosts_.barrier(); }
  [[nodiscard]] SharedError share(const Error& error) override { return hosts_.share(error); }
  void abort(const std::string& what) override { hosts_.abort(what); }
  void sum(std::span<std::int64_t> values) override { hosts_.sum(values); }
  void all_to_all(std::span<const std::int64_t> out, std::span<std::int64_t> in) override {
    hosts_.all_to_all(out, in);
  }
  void all_gather(std::span<const std::byte> mine, std::span<std::byte> all) override {
    hosts_.all_gather(mine, all);
  }

 private:
  Transport& hosts_;
  std::unique_ptr<Gpu> gpu_;
};

}  // namespace switchyard
