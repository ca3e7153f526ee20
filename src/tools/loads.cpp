#include "tools/loads.h"

#include "captures/counts_file.h"
#include "captures/route_log.h"
#include "config/unresolved.h"
#include "core/error.h"
#include "store/series.h"

namespace switchyard {
namespace {

Loads loads_of(const Result& result) {
  const Settings s = settings_of(result);
  if (result.steps_done() < 1) refuse("{}: has no finished step", result.name());
  // Steps are added up in blocks, of which some can be held out.
  constexpr std::int64_t kMostBlocks = 100;
  const std::int64_t blocks = std::min(kMostBlocks, result.steps_done());
  const std::int64_t each = std::int64_t{s.model.layers} * s.model.experts;
  Counts counts{blocks, s.model.layers, s.model.experts, std::vector<double>(blocks * each)};
  std::int64_t pass = 0;
  for_each_pass(result, "routing/kept", [&](std::span<const double> kept) {
    const std::int64_t block = pass / counts.layers * blocks / result.steps_done();
    for (std::size_t e = 0; e < kept.size(); ++e)
      counts.values.at(block * each + pass % counts.layers * counts.experts + e) += kept[e];
    ++pass;
  });
  counts.check(result.name());
  return {"the assignments that a run kept", std::move(counts), s};
}

}  // namespace

Loads read_loads(const std::filesystem::path& file, std::int64_t experts) {
  if (is_shipped_trace(file.native())) return {.description = "a shipped trace", .is_trace = true};
  if (exists(file) && !is_regular_file(file))
    refuse("{}: is not a plain file; save the loads to one", file.string());
  if (is_hdf5(file) && is_result(file)) return loads_of(Result(file));
  if (is_hdf5(file)) {
    const Trace trace({file});
    if (trace.shape().kind != TraceKind::counts)
      return {.description = "a trace of tokens", .is_trace = true};
    Counts counts = trace.counts();
    std::vector<std::string> notes;
    if (std::string note = drop_empty_steps(counts); !note.empty())
      notes.push_back(std::move(note));
    return {"a trace of counts", std::move(counts), {}, std::move(notes), true};
  }
  const std::vector<Array> arrays = read_arrays(file);
  if (arrays.empty()
          ? is_route_log(file, {})
          : arrays.size() > 1 || (arrays[0].shape.size() > 2 && !adds_up_as_counts(arrays[0]))) {
    refuse(
        "{}: is not a table of counts; make a trace of it with `switchyard import`, adding --as "
        "counts if it is [step, layer, expert]",
        file.string());
  }
  Grid grid = arrays.empty() ? read_grid(file) : grid_of(arrays[0]);
  if (grid.meaning == Grid::Meaning::placement)
    refuse("{}: is a placement, not counts of tokens", file.string());
  const bool numbered = !grid.listed.empty();
  settle_counts(grid, experts, "--set model.experts=N", file.string());
  return {.description = "counts in " + grid.description,
          .counts = std::move(grid.numbers),
          .notes = std::move(grid.notes),
          .numbers_experts = numbered,
          .needs_experts = experts == 0 && grid.has_gaps()};
}

}  // namespace switchyard
