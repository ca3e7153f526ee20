#pragma once

#include <string>
#include <vector>

#include "config/settings.h"
#include "gpu/gpu_transport.h"
#include "kernels/threads.h"

namespace switchyard {

/// What one rank has to work with.
struct Process {
  std::string host;
  double host_memory = 0;  ///< bytes, for all ranks on the host
  double own_memory = 0;   ///< bytes that this process alone may map
  std::int32_t host_cores = 1;
  std::int32_t threads = 1;
};

inline constexpr const char* kNoNativeKernels =
    "native kernels need AMX on all ranks, or AVX-512 BF16 on all, so the portable ones run";

/// The processes that run experiments together. Nothing here but `native_set` changes a result's
/// bits.
struct Job {
  /// Collective. With `threads` 0, a host's ranks share its cores. An empty `instruction_set` is
  /// the fastest.
  Job(Transport& transport, std::int32_t threads, std::string instruction_set, std::string command);

  Transport& transport;
  std::string instruction_set;
  std::string native_set;  ///< for native kernels; empty unless all ranks have the same
  std::string command;
  std::vector<Process> processes;  ///< by rank
  bool bound_too_tightly = false;  ///< some rank has more threads than cores that it may use
  GpuRequest gpu_request;

  [[nodiscard]] kernels::Threads threads() const {
    return kernels::Threads(processes[index(transport.rank())].threads);
  }
  [[nodiscard]] std::unique_ptr<kernels::Backend> cpu_backend(Kernels choice,
                                                              kernels::Dtype precision) const;
  /// Whether any host runs more threads than it has cores.
  [[nodiscard]] bool oversubscribed() const;
  /// This rank's GPU. The first call is collective, and then so is the job's end.
  [[nodiscard]] GpuTransport& gpu() const;

 private:
  mutable std::unique_ptr<GpuTransport> gpu_;
};

}  // namespace switchyard
