#pragma once

#include <optional>
#include <string>

#include "experiment/experiment.h"

namespace switchyard {

/// Whether a key means anything to its routing source.
[[nodiscard]] bool applies(const std::string& key, const Experiment& x);

void require_divisor(const Experiment& x, const std::string& key, std::int32_t part,
                     const std::string& whole_key, std::int32_t whole);

/// A group that lacks an expert.
struct Gap {
  DeviceRange group;
  ExpertId expert;
};
[[nodiscard]] std::optional<Gap> first_gap(const SlotTable& table, std::int32_t ep_size,
                                           std::int32_t experts);

/// Refuses settings that are each valid but cannot hold together.
void check_combinations(const Experiment& experiment);

/// Adds a note for each of the keys that the user moved from its default, that it does nothing.
void note_idle(Experiment& experiment, std::initializer_list<const char*> keys,
               const char* because);

/// Adds a note for each setting that does less than a user may think.
void note_surprises(Experiment& experiment);

}  // namespace switchyard
