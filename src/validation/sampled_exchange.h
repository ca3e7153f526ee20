#pragma once

#include "network/trust.h"
#include "timings/benchmark_table.h"

namespace switchyard {

/// A benchmark's dispatch and combine, planned as a run plans them, for seeded uniform routing.
struct SampledExchange {
  /// `libraries` has one for the exchange, or none.
  SampledExchange(const ExchangeBenchmark& benchmark, const Network& network,
                  const Libraries& libraries);

  ExchangePattern pattern;
  double gpus_a_token = 0, nodes_a_token = 0;  ///< its own among them
};

}  // namespace switchyard
