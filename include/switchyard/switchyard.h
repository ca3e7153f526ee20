#pragma once

// The installed library: add routers or gates of your own, and then run the program or use its
// values.

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <utility>

#include "switchyard/router.h"
#include "switchyard/values.h"

namespace switchyard {

/// One device's tokens, at one layer of one step.
struct GateInput {
  std::uint64_t seed = 0;
  std::int64_t step = 0;
  std::int32_t layer = 0;
  std::int32_t device = 0;
  std::int32_t tokens = 0;
  std::int32_t experts = 0;
  std::int32_t top_k = 0;
  /// Each token's id and its document's domain. Both are empty without `batch.corpus`.
  std::span<const std::int32_t> ids;
  std::span<const std::int32_t> domains;
};

/// Both are [token, choice], with the best choice first.
struct GateOutput {
  std::span<std::int32_t> experts;  ///< a token's must differ
  std::span<float> weights;         ///< 1 / top_k, unless the gate changes them
};

/// Routing from token ids alone, with no scorer, for `plan` and `execute`. A `RouterPart` does
/// more. Several threads call it at once. If it depends on its input alone, an experiment is
/// bitwise reproducible on any number of ranks. What it throws ends the run, on all of them, with
/// its message.
using Gate = std::function<void(const GateInput&, const GateOutput&)>;

/// For experiments with routing.source = "custom" and routing.custom = `name`.
[[gnu::visibility("default")]] void add_gate(const std::string& name, Gate gate);

/// The same as a global constant, so that a gate's file needs no call from `main`.
struct NamedGate {
  NamedGate(const std::string& name, Gate gate) { add_gate(name, std::move(gate)); }
};

/// The `switchyard` program, with the routers and gates that were added. Call it once; it returns
/// the status.
[[gnu::visibility("default")]] int run_program(int argc, char** argv);

}  // namespace switchyard
