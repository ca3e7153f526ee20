#pragma once

// The software that moves bytes between devices. docs/reference/libraries.md gives the formulas.

#include <array>
#include <optional>

#include "core/constants.h"
#include "device/precision.h"
#include "network/exchange.h"

namespace switchyard {

/// Whether traffic stays inside a node, a unit of the first tier.
enum class Reach : std::uint8_t { node, network };

/// A library's costs in one reach. A constant that is 0 has no effect.
struct ReachCosts {
  double floor = 0;
  double efficiency = 1;
  double ramp = 0;  ///< as a multiple of the start-up time
  double message_cost = 0;
  double lone_penalty = 0;
  // A device's rate is at most these, times the multiprocessors and times the experts.
  double sm_bandwidth = 0, expert_bandwidth = 0;
};

/// Of all-reduce, all-gather and reduce-scatter.
struct RingCosts {
  double floor = 0, latencies = 1;
  double node_efficiency = 1, all_reduce_efficiency = 1, network_efficiency = 1;
  double tree_efficiency = 1;
  double lone_penalty = 0;
  double ramp = 0, node_step = 0;  ///< as multiples of the start-up time
  double network_step = 0;
};

/// Above so many bytes a rank, bandwidth alone sets a time, and errors are of another size.
inline constexpr double kLargeBytes = 64 << 20;

/// The measurements behind some of a library's constants.
struct Evidence {
  /// Each holds 80% of the cross-validated errors: up to `kLargeBytes`, and above.
  double spread = 0, large_spread = 0;
  std::int32_t ranks = 0;                  ///< the most; 0 if nothing was measured
  Bytes least, most;                       ///< a rank
  std::vector<std::string> machines = {};  ///< the topologies that were measured
  std::int32_t nodes = 0;                  ///< of collectives, if all were on one number of nodes
  bool sends = false;                      ///< some were sends
};

struct Library {
  struct Calibration {
    std::string source;
    std::vector<std::string> undetermined;           ///< keys of constants
    std::array<Evidence, 2> exchanges, collectives;  ///< by `Reach`
  };

  std::string name;
  // Unset, the experiment chooses.
  std::optional<DispatchFormat> format;
  std::optional<Algorithm> algorithm;
  bool overlap = false;  ///< the hops of a hierarchical exchange run at once
  /// Its kernels gather the tokens, carry their counts and sum the answers. They send fp8 with a
  /// scale for each block, and combine in bf16.
  bool fused = false;
  std::int32_t sms = 0;  ///< multiprocessors that it keeps while it runs

  double latencies = 1;      ///< how often an exchange meets the latency of its longest way
  double row_overhead = 0;   ///< bytes that a token counts for, beyond its own, on the first tier
  double row_bandwidth = 0;  ///< at which the first token passes
  std::array<ReachCosts, 2> costs;  ///< by `Reach`
  std::optional<RingCosts> collectives;
  Calibration calibration;

  /// The dtype in which it dispatches tokens of this one.
  [[nodiscard]] Precision sends(Precision precision) const {
    return fused && precision == Precision::fp8 ? Precision::fp8_block : precision;
  }
  /// By their dotted keys.
  [[nodiscard]] std::vector<Constant> constants();
};

[[nodiscard]] inline std::vector<std::string> dispatch_format_names() {
  return {"exact", "padded", "per-device"};
}

/// `origin` names the file in messages.
[[nodiscard]] Library parse_library(std::string_view text, const std::string& origin);
[[nodiscard]] std::string to_toml(Library library);
/// `where` begins the message if there is none of that name.
[[nodiscard]] const Library& shipped_library(std::string_view name, std::string_view where = {});

}  // namespace switchyard
