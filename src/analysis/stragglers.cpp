#include "analysis/stragglers.h"

#include <algorithm>
#include <cmath>

#include "core/numbers.h"

namespace switchyard {
namespace {

/// Time a row alone would call an idle rank slow: it streams all its weights for a few rows. One
/// pass over an expert's weights costs as much as some number of rows that depends on the machine,
/// about its FLOP/s over its memory bandwidth. A rank is slow only if it is at both extremes.
constexpr double kRowsPerPass[] = {0, 64};

constexpr double kMoreWork = 1.2;        // times the others' median
constexpr double kSlower = 1.3;          // times what its work explains
constexpr double kShareOfStep = 0.03;    // the least excess that matters
constexpr double kLeastExcess = 200e-6;  // seconds: less is lost in a scheduler's noise
constexpr double kShareOfSteps = 0.75;

/// The median of all values but one, for each one in turn. NaN values take no part.
std::vector<double> medians_of_others(const std::vector<double>& values) {
  std::vector<double> sorted = values;
  std::erase_if(sorted, [](double x) { return std::isnan(x); });
  std::ranges::sort(sorted);
  std::vector<double> medians;
  for (const double own : values) {
    const auto left_out = std::isnan(own) ? sorted.end() : std::ranges::lower_bound(sorted, own);
    const std::int64_t others = std::ssize(sorted) - (left_out == sorted.end() ? 0 : 1);
    const auto other = [&](std::int64_t i) {
      return sorted[i < left_out - sorted.begin() ? i : i + 1];
    };
    medians.push_back(others == 0 ? kNaN : (other((others - 1) / 2) + other(others / 2)) / 2);
  }
  return medians;
}

double median(std::vector<double> values) {
  values.push_back(kNaN);
  return medians_of_others(values).back();
}

/// For each rank, the longest that its experts would take at the pace of the others.
std::vector<double> explained_seconds(const std::vector<RankStep>& ranks, double row_passes) {
  std::vector<double> explained(ranks.size(), kNaN);
  for (const double rows_per_pass : kRowsPerPass) {
    const auto work = [&](const RankStep& rank) {
      return rank.rows * row_passes + rank.weight_passes * rows_per_pass;
    };
    std::vector<double> pace(ranks.size());
    std::ranges::transform(ranks, pace.begin(), [&](const RankStep& rank) {
      return rank.rows > 0 ? rank.expert_seconds / work(rank) : kNaN;
    });
    const std::vector<double> others = medians_of_others(pace);
    for (std::size_t r = 0; r < ranks.size(); ++r) {
      explained[r] = std::fmax(explained[r], others[r] * std::max(1.0, work(ranks[r])));
    }
  }
  return explained;
}

}  // namespace

std::vector<RankFinding> judge_ranks(std::span<const std::vector<RankStep>> steps,
                                     std::span<const std::int32_t> devices, double row_passes) {
  std::vector<std::vector<double>> explained;
  for (const auto& ranks : steps) explained.push_back(explained_seconds(ranks, row_passes));

  const auto count = static_cast<double>(steps.size());
  std::vector<RankFinding> findings(devices.size());
  std::vector<double> rows;
  for (std::size_t r = 0; r < findings.size(); ++r) {
    RankFinding& finding = findings[r];
    std::vector<double> per_row;
    std::vector<double> slowdowns;
    double slow_steps = 0;
    for (std::size_t s = 0; s < steps.size(); ++s) {
      const RankStep& step = steps[s][r];
      for (const auto field :
           {&RankStep::seconds, &RankStep::wait_seconds, &RankStep::expert_seconds, &RankStep::rows,
            &RankStep::weight_passes}) {
        finding.mean.*field += step.*field / count;
      }
      per_row.push_back(step.rows > 0 ? step.expert_seconds / step.rows : kNaN);
      slowdowns.push_back(step.expert_seconds / explained[s][r]);
      const double excess = step.expert_seconds - explained[s][r];
      if (slowdowns.back() > kSlower &&
          excess > std::max(kLeastExcess, kShareOfStep * step.seconds)) {
        ++slow_steps;
      }
    }
    finding.seconds_per_row = median(per_row);
    finding.slowdown = median(slowdowns);
    finding.slow = std::ssize(steps) >= kStepsToJudge && slow_steps >= kShareOfSteps * count;
    rows.push_back(finding.mean.rows);
  }

  const std::vector<double> other_rows = medians_of_others(rows);
  const std::vector<double> other_devices = medians_of_others({devices.begin(), devices.end()});
  for (std::size_t r = 0; r < findings.size(); ++r) {
    findings[r].more_work =
        rows[r] > kMoreWork * other_rows[r] || devices[r] > kMoreWork * other_devices[r];
  }
  return findings;
}

}  // namespace switchyard
