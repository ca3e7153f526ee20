#pragma once

// --precision and --kernels, of the commands that run a saved model.

#include "cli/options.h"
#include "core/error.h"
#include "run/job.h"

namespace switchyard::cli {

inline const Option kKernelsOption{
    "kernels", "NAME",
    "portable (default), or native: with bf16, the processor's own instructions"};

struct Arithmetic {
  kernels::Dtype precision;
  std::unique_ptr<kernels::Backend> cpu;

  Arithmetic(const Options& options, const Job& job, kernels::Dtype usual)
      : precision(kernels::Dtype(
            options.value("precision", usual == kernels::Dtype::bf16 ? "bf16" : "fp32")
                .choice(std::vector<std::string>{"fp32", "bf16"}))) {
    const auto choice = Kernels(options.value("kernels", "portable")
                                    .choice(std::vector<std::string>{"portable", "native"}));
    cpu = job.cpu_backend(choice, precision);
    if (choice == Kernels::portable || !job.transport.is_root()) return;
    if (precision != kernels::Dtype::bf16) {
      fmt::print(stderr, "note: --kernels native does nothing without --precision bf16\n");
    } else if (job.native_set.empty()) {
      fmt::print(stderr, "note: {}\n", kNoNativeKernels);
    }
  }
};

}  // namespace switchyard::cli
