#include "sources/trace_layout.h"

#include <map>
#include <unordered_map>

#include "config/job_sizes.h"
#include "core/error.h"
#include "core/interrupt.h"

namespace switchyard {

TraceLayout::TraceLayout(const Experiment& experiment, const Trace& trace)
    : s_(experiment.settings),
      part_(experiment.trace_part.value_or(TokenRun{0, trace.shape().rows})),
      used_(part_),
      needed_(static_cast<double>(s_.steps * s_.devices) * s_.batches_a_step() * tokens_read(s_)),
      has_documents_(trace.shape().has_documents) {
  if (s_.batch.domains == Mixture::one && trace.shape().has_domains && !s_.routing.resample) {
    refuse("{} deals the trace's documents out by domain, so it needs routing.resample = true",
           experiment.cite("batch.domains"));
  }
  if (s_.routing.resample) {
    list_documents(trace);
  } else if (reuses() && !s_.routing.repeat) {
    const TraceShape& shape = trace.shape();
    refuse(
        "{}: the trace is too short: as [token, layer, {}] = [{}, {}, {}] it has {} tokens, and "
        "{} of {} × {} need {:.0f}; lower those, or set routing.resample = true to draw its "
        "documents again, or routing.repeat = true",
        trace.name(), shape.kind == TraceKind::ids ? "choice" : "expert", shape.rows, shape.layers,
        shape.width, shape.rows, counted(s_.steps, "step"), counted(s_.devices, "device"),
        counted(tokens_read(s_), "token"), needed_);
  } else if (!reuses() && s_.placement.policy != Policy::optimized) {
    used_.count = static_cast<std::int64_t>(needed_);
  }
}

void TraceLayout::list_documents(const Trace& trace) {
  constexpr std::int64_t kBlock = 1 << 20;
  struct Open {
    std::size_t piece = 0;
    std::int64_t room = 0;
  };
  std::unordered_map<std::int64_t, Open> open;
  const bool by_domain = s_.batch.domains == Mixture::one && trace.shape().has_domains;
  std::map<std::int64_t, std::vector<std::size_t>> domains;
  for (std::int64_t first = part_.first; first < part_.end(); first += kBlock) {
    check_interrupt();
    const std::int64_t count = std::min(kBlock, part_.end() - first);
    const auto named = has_documents_ ? trace.documents(first, count) : std::vector<std::int64_t>();
    const auto domain = by_domain ? trace.domains(first, count) : std::vector<std::int64_t>();
    for (std::int64_t token = first; token < first + count; ++token) {
      Open& own = open[has_documents_ ? named[token - first] : token / s_.batch.sequence_length];
      if (own.room == 0) {
        // Each sequence that is decoded is another document's.
        own = {pieces_.size(),
               s_.workload == Workload::decode ? s_.batch.sequence_length : tokens_read(s_)};
        if (by_domain) domains[domain[token - first]].push_back(pieces_.size());
        pieces_.emplace_back();
      }
      std::vector<TokenRun>& piece = pieces_[own.piece];
      if (piece.empty() || piece.back().end() != token) piece.push_back({token, 0});
      ++piece.back().count;
      --own.room;
    }
  }
  for (auto& entry : domains) domains_.push_back(std::move(entry.second));
}

std::int64_t TraceLayout::batches() const {
  return std::max<std::int64_t>(1, part_.count / s_.devices / tokens_read(s_));
}

std::vector<TokenRun> TraceLayout::runs(std::int64_t step, DeviceId device) const {
  std::vector<TokenRun> runs;
  std::int64_t left = tokens_read(s_);
  const auto take = [&](TokenRun run) {
    if (left > 0) left -= runs.emplace_back(run.first, std::min(run.count, left)).count;
  };
  if (!pieces_.empty()) {
    RandomStream stream(s_.seed, Purpose::trace_documents, {step, 0}, index(device));
    const auto* const own = domains_.empty() ? nullptr : &domains_[index(device) % domains_.size()];
    while (left > 0) {
      std::ranges::for_each(pieces_[own != nullptr ? (*own)[stream.below(own->size())]
                                                   : stream.below(pieces_.size())],
                            take);
    }
    return runs;
  }
  // A profiling pass takes the last batches, which a shorter run never reaches.
  if (step >= kProfilingStep) step = batches() - 1 - (step - kProfilingStep) % batches();
  const auto next = static_cast<std::int64_t>(__int128_t{step * s_.devices + index(device)} *
                                              tokens_read(s_) % part_.count);
  take({part_.first + next, part_.count - next});
  while (left > 0) take(part_);
  return runs;
}

std::vector<std::string> TraceLayout::notes() const {
  std::vector<std::string> notes;
  const double times = needed_ / static_cast<double>(part_.count);
  if (!pieces_.empty()) {
    notes.push_back(fmt::format(
        "batches are drawn from the trace's {} in {}, so each is used about {:.3g} times",
        counted(part_.count, "token"),
        counted(std::ssize(pieces_), has_documents_ ? "document" : "sequence"), times));
    if (!domains_.empty())
      notes.push_back(fmt::format("the devices take the trace's {} in turn, one each",
                                  counted(std::ssize(domains_), "domain")));
  } else if (reuses()) {
    notes.push_back(fmt::format("the trace's {} are used {:.3g} times over",
                                counted(part_.count, "token"), times));
  }
  if (s_.placement.policy == Policy::optimized &&
      (reuses() || batches() - kProfilingSteps < s_.steps * s_.batches_a_step())) {
    notes.emplace_back(
        "the placement is fitted to tokens that the run also replays; `switchyard place` shows "
        "what is left of its gain on others");
  }
  return notes;
}

}  // namespace switchyard
