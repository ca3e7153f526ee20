#include "tools/exchange_benchmark.h"

#include <cmath>

#include "core/error.h"

namespace switchyard {

std::vector<ExchangeSample> time_even_exchanges(const Job& job, ExchangeTimer& timer,
                                                SizeRange sizes, const Progress& progress) {
  const std::int32_t ranks = job.transport.ranks();
  const DeviceId self{index(job.transport.rank())};
  const auto even = [&](double size) {
    const std::int64_t each = std::llround(std::clamp(std::floor(size / ranks), 1.0, 1e18));
    std::vector<Flow> flows;
    for (std::int32_t r = 0; r < ranks; ++r) {
      flows.insert(flows.end(), {{self, DeviceId{r}, each}, {DeviceId{r}, self, each}});
    }
    return flows;
  };
  timer.check(even(sizes.most));

  std::vector<ExchangeSample> samples;
  const auto count = 1 + static_cast<std::int64_t>(
                             std::log(sizes.most / sizes.least) / std::log(sizes.factor) + 1e-9);
  for (std::int64_t i = 0; i < count; ++i) {
    const std::vector<Flow> flows = even(sizes.least * std::pow(sizes.factor, i));
    samples.push_back({static_cast<double>(flows[0].amount * ranks), timer.seconds(flows)});
    progress(i + 1, count);
  }
  return samples;
}

ExchangeSample time_matrix(const Job& job, ExchangeTimer& timer, const std::string& file) {
  const ByteMatrix matrix = read_matrix(file);
  if (matrix.devices != job.transport.ranks()) {
    refuse("{}: has {}, but there are {}; start a rank for each row", file,
           counted(matrix.devices, "row"), counted(job.transport.ranks(), "rank"));
  }
  timer.check(matrix.flows);
  return {largest_buffer(matrix.flows, matrix.devices), timer.seconds(matrix.flows)};
}

std::vector<ExchangeSample> time_pairs(const Job& job, ExchangeTimer& timer, double bytes,
                                       const Progress& progress) {
  const std::int64_t ranks = job.transport.ranks();
  const double size = std::clamp(std::floor(bytes), 1.0, 1e18);
  timer.check(std::array{Flow{DeviceId{0}, DeviceId{1}, std::llround(size)}});
  std::vector<ExchangeSample> samples;
  for (std::int64_t at = 0; at < ranks * ranks; ++at) {
    const Flow flow{DeviceId(at / ranks), DeviceId(at % ranks), std::llround(size)};
    if (flow.from != flow.to) samples.push_back({size, timer.seconds({&flow, 1}), flow});
    progress(at + 1, ranks * ranks);
  }
  return samples;
}

std::vector<RatedPair> rate_pairs(const Job& job, const std::vector<ExchangeSample>& samples) {
  const auto host = [&](DeviceId rank) { return job.processes[index(rank)].host; };
  std::vector<RatedPair> pairs;
  for (const bool local : {false, true}) {
    std::vector<double> rates;
    for (const ExchangeSample& sample : samples) {
      const Flow flow = sample.pair.value_or(Flow{});
      if ((host(flow.from) == host(flow.to)) != local) continue;
      pairs.push_back({0, rates.emplace_back(sample.rate()), flow});
    }
    // One slow host is in half the pairs of four, so the usual rate is taken from the upper half.
    const double usual = quantile(rates, 0.75);
    for (RatedPair& pair : std::span(pairs).last(rates.size())) pair.share = pair.rate / usual;
  }
  std::ranges::sort(pairs, {}, &RatedPair::share);
  return pairs;
}

std::string to_csv(const std::vector<ExchangeSample>& samples, const char* pattern, double ranks,
                   std::size_t hosts) {
  std::string text =
      "pattern,ranks,hosts,source,destination,bytes_per_rank,time_us,min_us,p10_us,"
      "p90_us,p99_us,max_us,iterations,algbw_gb_per_s,busbw_gb_per_s\n";
  for (const ExchangeSample& sample : samples) {
    text += fmt::format(
        "{},{},{},{},{:.0f}", pattern, ranks, hosts,
        sample.pair ? fmt::format("{},{}", index(sample.pair->from), index(sample.pair->to)) : ",",
        sample.size);
    for (const double share : {0.5, 0.0, 0.1, 0.9, 0.99, 1.0}) {
      text += fmt::format(",{:.3f}", 1e6 * sample.at(share));
    }
    text += fmt::format(",{},{:.6g},{:.6g}\n", sample.seconds.size(), sample.rate() / 1e9,
                        sample.rate() / 1e9 * (sample.pair ? 1 : (ranks - 1) / ranks));
  }
  return text;
}

}  // namespace switchyard
