#pragma once

#include <gtest/gtest.h>

#include <filesystem>
#include <optional>

#include "kernels/bf16_models.h"
#include "kernels/cpu/backend.h"
#include "kernels/cpu/cpu.h"
#include "support/rig.h"

namespace switchyard::testing {

[[nodiscard]] inline Rig cpu_rig(Transport& transport, int threads = 1,
                                 const std::string& instruction_set = {}) {
  for (const auto* model : {&kModelledAvx512, &kModelledAmx}) {
    if (instruction_set != model->name) continue;
    const auto& code = *kernels::cpu::supported_vector_code().front();
    return {transport,
            std::make_unique<kernels::cpu::CpuBackend>(kernels::Threads(threads), code, model),
            transport, threads};
  }
  return {transport, kernels::make_cpu_backend(kernels::Threads(threads), instruction_set),
          transport, threads};
}

/// The CUDA back end on a simulated GPU, and on a real one.
inline const std::vector<std::string> kGpus = {"simulated", "cuda"};

[[nodiscard]] inline std::vector<std::string> with_gpus(std::vector<std::string> instruction_sets) {
  instruction_sets.insert(instruction_sets.end(), kGpus.begin(), kGpus.end());
  return instruction_sets;
}

/// This processor's, and the software models of all.
[[nodiscard]] inline std::vector<std::string> native_sets() {
  std::vector<std::string> names = kernels::native_instruction_sets();
  names.insert(names.end(), {kModelledAvx512.name, kModelledAmx.name});
  return names;
}

/// A test on a back end that may be absent.
class OnBackend : public ::testing::Test {
 protected:
  /// For `SetUp`. `name` is an instruction set or one of `kGpus`.
  void open(const std::string& name, Transport& transport, int threads) {
    on_cpu = std::ranges::count(kGpus, name) == 0;
    portable = on_cpu && std::ranges::count(native_sets(), name) == 0;
    if (on_cpu) {
      rig_ = std::make_unique<Rig>(cpu_rig(transport, threads, name));
      return;
    }
    const std::filesystem::path build = SWITCHYARD_BUILD;
    const auto module = (name == "cuda" ? build : build / name) / GpuRequest().module;
    if (!exists(module)) GTEST_SKIP() << "this build found no CUDA toolkit";
    try {
      rig_ = std::make_unique<Rig>(gpu_rig(transport, module, threads));
    } catch (const Error& error) {
      if (name != "cuda" || error.cause() != Cause::bad_input) throw;
      GTEST_SKIP() << error.what();
    }
  }

  [[nodiscard]] const Rig& rig() const { return *rig_; }

  bool on_cpu = true;
  bool portable = true;  ///< the order of every sum is fixed

 private:
  std::unique_ptr<Rig> rig_;
};

}  // namespace switchyard::testing
