#pragma once

#include <memory>
#include <string>
#include <vector>

#include "kernels/backend.h"
#include "kernels/threads.h"

namespace switchyard::kernels {

/// The instruction sets that this processor runs, fastest first. All give the same bits.
[[nodiscard]] std::vector<std::string> cpu_instruction_sets();
/// Its own bf16 instructions, fastest first, if it has any. Each has bits of its own.
[[nodiscard]] std::vector<std::string> native_instruction_sets();

/// The CPU back end, on the fastest of the first kind unless one of the above is named.
[[nodiscard]] std::unique_ptr<Backend> make_cpu_backend(Threads threads,
                                                        const std::string& instruction_set = {});

}  // namespace switchyard::kernels
