#pragma once

#include <array>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "network/even_pattern.h"

namespace switchyard {

/// The parameters of a tier that can be fitted.
/// The last is fitted only where the points show a protocol for small messages.
enum class FitParameter : std::uint8_t {
  efficiency,
  latency,
  message_cost,
  ramp,
  small_efficiency
};
inline constexpr std::array<std::string_view, 4> kFitParameterNames = {"efficiency", "latency",
                                                                       "message_cost", "ramp"};

[[nodiscard]] double value_of(const Tier& tier, FitParameter parameter);

struct Finding {
  int tier = 0;
  FitParameter parameter{};
  bool fitted = false;      ///< if not, it keeps its value
  bool determined = false;  ///< clearly other values fit clearly worse, whatever the others are
};

struct Fit {
  Topology topology;  ///< with its `calibration`, but for the source
  std::vector<Finding> findings;
  std::vector<std::string> outliers = {};  ///< where the points are that took no part
};

/// Fits the bottleneck model to even exchanges on one machine.
class Calibrator {
 public:
  explicit Calibrator(Topology machine) : machine_(std::move(machine)) {}

  [[nodiscard]] Fit fit(std::span<const Measurement> points);
  /// The same as `Predictor::even` on `fitted`, which differs from the machine only in its fit
  /// parameters.
  [[nodiscard]] double predict(const Topology& fitted, const Measurement& point);
  /// The outermost tier that a point's messages cross.
  [[nodiscard]] int outermost(const Measurement& point) { return pattern_of(point).outermost; }

 private:
  class Search;

  const EvenPattern& pattern_of(const Measurement& point);

  Topology machine_;
  std::map<std::pair<std::int32_t, std::int32_t>, EvenPattern> patterns_;
};

}  // namespace switchyard
