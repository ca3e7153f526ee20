#pragma once

// The codecs of settings whose values are of no common kind. Each is named after its setting.

#include "config/settings.h"

namespace switchyard::codecs {

inline constexpr std::int64_t kMaxSteps = 10'000'000;

[[nodiscard]] Setting::Codec capacity_factor();
[[nodiscard]] Setting::Codec routing_rule();
[[nodiscard]] Setting::Codec custom_losses();
[[nodiscard]] Setting::Codec eval_factor();
[[nodiscard]] Setting::Codec matrix_steps();
[[nodiscard]] Setting::Codec delay();
[[nodiscard]] Setting::Codec random_delay_steps();
[[nodiscard]] Setting::Codec dense_blocks();
[[nodiscard]] Setting::Codec stragglers();
[[nodiscard]] Setting::Codec workload();
[[nodiscard]] Setting::Codec recompute();
[[nodiscard]] Setting::Codec schedule();
[[nodiscard]] Setting::Codec chunk_blocks();
[[nodiscard]] Setting::Codec short_time(double Overheads::* field);
/// For a key that stands for the job's size, where there is a workload.
[[nodiscard]] Setting::Codec of_job(Setting::Codec codec, std::int32_t Settings::JobSizes::* size);

}  // namespace switchyard::codecs
