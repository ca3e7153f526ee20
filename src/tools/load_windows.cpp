#include "tools/load_windows.h"

#include <map>
#include <set>

#include "core/blocks.h"
#include "core/error.h"
#include "core/interrupt.h"
#include "placement/drift.h"
#include "sources/trace_source.h"

namespace switchyard {
namespace {

constexpr std::int64_t kWindowBlock = 4096;
constexpr std::int64_t kMostWindowBlocks = 128;  // of a longer trace, so many are spread over it

/// The window of each token. A trace without documents is cut into sequences.
std::vector<std::int32_t> windows_of(const Trace& trace, std::span<const TokenRun> blocks) {
  constexpr std::int64_t kSequence = 512;
  std::map<std::int64_t, std::map<std::int64_t, std::int32_t>> domains;  // and their documents
  std::vector<const std::int32_t*> own;
  for (const auto [first, count] : blocks) {
    const TraceShape& shape = trace.shape();
    const auto documents =
        shape.has_documents ? trace.documents(first, count) : std::vector<std::int64_t>();
    const auto domain =
        shape.has_domains ? trace.domains(first, count) : std::vector<std::int64_t>(count);
    for (std::int64_t t = 0; t < count; ++t)
      own.push_back(
          &domains[domain[t]][shape.has_documents ? documents[t] : (first + t) / kSequence]);
  }
  const std::int64_t each = std::max<std::int64_t>(1, kMostWindows / std::ssize(domains));
  std::int64_t next = 0;
  for (auto& [domain, documents] : domains) {
    const std::int64_t runs = std::min(each, std::ssize(documents));
    std::int64_t i = 0;
    for (auto& [document, window] : documents)
      window =
          static_cast<std::int32_t>((next + i++ * runs / std::ssize(documents)) % kMostWindows);
    next += runs;
  }
  std::vector<std::int32_t> windows(own.size());
  std::ranges::transform(own, windows.begin(), [](const std::int32_t* window) { return *window; });
  return windows;
}

std::vector<TokenRun> blocks_to_count(const Experiment& replay, const Trace& trace) {
  const TokenRun part = replay.trace_part.value_or(TokenRun{0, trace.shape().rows});
  const std::int64_t stride =
      divide_up(divide_up(part.count, kWindowBlock), kMostWindowBlocks) * kWindowBlock;
  std::vector<TokenRun> blocks;
  for (std::int64_t first = part.first; first < part.end(); first += stride)
    blocks.push_back({first, std::min(kWindowBlock, part.end() - first)});
  return blocks;
}

/// Routes the blocks as the experiment does. `window_of` has each of their tokens' windows.
Windows count_windows(const Experiment& replay, std::span<const TokenRun> blocks,
                      std::span<const std::int32_t> window_of) {
  Experiment x = replay;
  Settings& s = x.settings;
  s.workload = Workload::none;
  s.job.reset();
  s.routing.batches = 1;
  s.steps = s.devices = s.placement.ep_size = 1;
  s.routing.resample = false;
  s.batch.domains = Mixture::mixed;
  Windows windows(s.model.layers, std::vector(std::ranges::max(window_of) + 1,
                                              std::vector<double>(s.model.experts)));
  Assignments asked;
  const std::int32_t* window = window_of.data();
  for (const TokenRun block : blocks) {
    check_interrupt();
    x.trace_part = block;
    s.batch.tokens_per_device = static_cast<std::int32_t>(block.count);
    const auto source = trace_source(x);
    for (std::int32_t layer = 0; layer < s.model.layers; ++layer) {
      asked.reset(s.batch.tokens_per_device, s.routing.gate.top_k);
      source->route({0, layer}, {}, asked);
      for (std::int32_t i = 0; i < asked.size(); ++i) {
        if (asked.state[i] == State::wanted)
          ++windows[layer][window[i / asked.width]][index(asked.expert[i])];
      }
    }
    window += block.count;
  }
  return windows;
}

}  // namespace

void add_windows(const Counts& counts, std::int64_t steps, std::int64_t most, double weight,
                 Windows& windows) {
  const Blocks runs{static_cast<std::int32_t>(steps),
                    static_cast<std::int32_t>(std::min(steps, most))};
  windows.resize(counts.layers);
  for (std::int32_t run = 0; run < runs.parts; ++run) {
    std::vector<double> sums = counts.sum(runs.first(run), runs.first(run + 1));
    for (double& sum : sums) sum *= weight;
    for (std::int64_t layer = 0; layer < counts.layers; ++layer) {
      const auto first = sums.begin() + layer * counts.experts;
      windows[layer].emplace_back(first, first + counts.experts);
    }
  }
}

Windows trace_windows(const Experiment& replay) {
  const Trace trace(replay.inputs.at("routing.trace"));
  const std::vector<TokenRun> blocks = blocks_to_count(replay, trace);
  return count_windows(replay, blocks, windows_of(trace, blocks));
}

DomainWindows domain_windows(const Experiment& replay) {
  constexpr std::size_t kMostDomains = 1024;
  const Trace trace(replay.inputs.at("routing.trace"));
  const std::vector<TokenRun> blocks = blocks_to_count(replay, trace);
  std::vector<std::int64_t> of_token;
  for (const auto [first, count] : blocks)
    std::ranges::copy(trace.domains(first, count), std::back_inserter(of_token));
  const std::set<std::int64_t> distinct(of_token.begin(), of_token.end());
  if (distinct.size() > kMostDomains)
    refuse("{}: token_domain names {} domains, above 1,024", trace.name(), distinct.size());
  const std::vector numbers(distinct.begin(), distinct.end());
  std::vector<std::int32_t> window_of(of_token.size());
  std::ranges::transform(of_token, window_of.begin(), [&](std::int64_t number) {
    return static_cast<std::int32_t>(std::ranges::lower_bound(numbers, number) - numbers.begin());
  });
  return {numbers, count_windows(replay, blocks, window_of)};
}

}  // namespace switchyard
