#pragma once

// What `switchyard alltoall` measures. Whatever takes an `ExchangeTimer` is collective.

#include "core/numbers.h"
#include "formats/matrix_file.h"
#include "run/run.h"
#include "tools/exchange_timer.h"

namespace switchyard {

/// The times of one exchange.
struct ExchangeSample {
  double size = 0;  ///< the most that a rank sends or receives, its own part included
  std::vector<double> seconds;
  std::optional<Flow> pair = {};

  [[nodiscard]] double at(double share) const { return quantile(seconds, share); }
  [[nodiscard]] double rate() const { return size / at(0.5); }
};

/// Bytes of a rank's whole buffer, each `factor` times the last.
struct SizeRange {
  double least, most, factor;
};

[[nodiscard]] std::vector<ExchangeSample> time_even_exchanges(const Job& job, ExchangeTimer& timer,
                                                              SizeRange sizes,
                                                              const Progress& progress);

/// `file` is a square table of bytes, with a row for each rank.
[[nodiscard]] ExchangeSample time_matrix(const Job& job, ExchangeTimer& timer,
                                         const std::string& file);

/// From each rank to each other, one pair at a time.
[[nodiscard]] std::vector<ExchangeSample> time_pairs(const Job& job, ExchangeTimer& timer,
                                                     double bytes, const Progress& progress);

struct RatedPair {
  static constexpr double kSlowShare = 0.7;

  double share;  ///< of the usual rate of its kind
  double rate;
  Flow flow;

  [[nodiscard]] bool is_slow() const { return share < kSlowShare; }
};

/// The slowest first. Pairs on one host are compared with each other, and so are pairs across
/// hosts.
[[nodiscard]] std::vector<RatedPair> rate_pairs(const Job& job,
                                                const std::vector<ExchangeSample>& samples);

/// `calibrate` reads those whose `pattern` is "even".
[[nodiscard]] std::string to_csv(const std::vector<ExchangeSample>& samples, const char* pattern,
                                 double ranks, std::size_t hosts);

}  // namespace switchyard
