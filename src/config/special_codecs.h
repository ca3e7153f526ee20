#pragma once

// The codecs of settings whose values are of no common kind. Each is named after its setting.

#include "config/settings.h"

namespace switchyard::codecs {

inline constexpr std::int64_t kMaxSteps = 10'000'000;

[[nodiscard]] Setting::Codec capacity_factor();
[[nodiscard]] Setting::Codec eval_factor();
[[nodiscard]] Setting::Codec matrix_steps();
[[nodiscard]] Setting::Codec delay();
[[nodiscard]] Setting::Codec random_delay_steps();
[[nodiscard]] Setting::Codec dense_blocks();
[[nodiscard]] Setting::Codec stragglers();

}  // namespace switchyard::codecs
