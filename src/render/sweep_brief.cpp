// A sweep on one screen: the answer, and one table.

#include <fmt/core.h>

#include <cmath>
#include <functional>
#include <map>
#include <set>

#include "core/error.h"
#include "render/phrases.h"
#include "render/run_labels.h"
#include "render/summary_text.h"

namespace switchyard {
namespace {

struct BriefColumn {
  std::string heading;
  std::function<std::string(const Summary&)> cell;
  bool spare = false;  ///< left out where the table would be too wide
};

bool are_jobs(Runs runs) {
  return std::ranges::all_of(runs, [](const Summary& run) { return run.settings.has_workload(); });
}

bool is_tie(const Estimate& ratio) { return ratio.value > 1 && ratio.holds(1); }

Estimate step_of(const Summary& run, bool jobs) {
  if (!run.modelled) return {kNaN, Spread::even(kNaN)};
  return jobs ? run.modelled->full.step() : run.modelled->step();
}

std::string validation_cell(const Summary& run) {
  if (!run.training) return "-";
  if (!run.training->domain_loss.empty()) return nats(run.training->validation_loss);
  return run.training->diverged ? "diverged" : "unfinished";
}

/// The weaker of the network's and the compute's, since a step's time rests on both.
std::string basis_cell(const Summary& run) {
  if (!run.modelled) return "-";
  for (const char* kind : {"data sheet", "extrapolated"})
    if (run.modelled->basis.kind == kind || run.modelled->compute_basis.kind == kind) return kind;
  return run.modelled->basis.kind;
}

/// Beside a loss of the run's own, which is of other text, it is only worth its room in a ranking.
bool shows_trained_loss(Runs runs) {
  const bool several =
      differ(runs, [](const Summary& run) { return run.settings.routing.checkpoint; });
  return std::ranges::any_of(runs, [&](const Summary& run) {
    return run.trained && !std::isnan(run.trained->validation_loss) && (several || !run.inference);
  });
}

bool fits_memory(const Summary& run) {
  return !run.modelled || memory_warning(run.settings, *run.modelled).empty();
}

/// Those with something to show.
std::vector<BriefColumn> brief_columns(Runs runs, std::span<const Estimate> ratios) {
  using Run = const Summary&;
  const bool jobs = are_jobs(runs);
  const bool trained = shows_trained_loss(runs);
  const bool same_work = !differ(runs, [](Run run) {
    return run.modelled
               ? run.modelled->full.tokens / static_cast<double>(run.modelled->full_devices)
               : 0;
  });
  const auto of_job = [jobs](std::string (*cell)(const Modelled&)) {
    return [=](Run run) { return jobs && run.modelled ? cell(*run.modelled) : "-"; };
  };
  std::vector<BriefColumn> all = {
      {"validation\nloss", validation_cell},
      {"loss as\ntrained",
       [=](Run run) { return nats(trained && run.trained ? run.trained->validation_loss : kNaN); }},
      {"loss", [](Run run) { return nats(run.inference ? run.inference->all.loss : kNaN); }},
      {"KL from\ndropless",
       [](Run run) {
         return nats(run.inference ? std::abs(run.inference->all.divergence) : kNaN);
       }},
      {"dropped", [](Run run) { return percent(run.drop_rate); }},
      {"expert\nimbalance", [](Run run) { return times(run.expert_imbalance); }, true},
      {"modelled\nstep", [=](Run run) { return seconds(step_of(run, jobs).value); }},
      {"80% range", [=](Run run) { return range_text(step_of(run, jobs), seconds); }},
      {"tokens/s\na device", of_job([](const Modelled& job) {
         return with_commas(std::llround(job.tokens_per_device()));
       }),
       same_work},
      {"over the\nfastest", [=](Run run) { return over_fastest(ratios[&run - runs.data()]); }},
      {"routing\ncosts", of_job([](const Modelled& job) { return routing_cost_text(job.full); }),
       true},
      {"measured\nstep",
       [](Run run) { return seconds(run.timing ? run.timing->step_seconds : kNaN); }, true}};
  std::erase_if(all, [&](const BriefColumn& column) {
    return std::ranges::all_of(runs, [&](Run run) { return column.cell(run) == "-"; });
  });
  return all;
}

/// `rows` has the labels, with one header row.
std::string brief_table(Runs runs, std::vector<Row> rows, std::span<const BriefColumn> figures) {
  const std::string align = std::string(rows[0].size(), 'l') + 'r';
  rows.resize(runs.size() + 1);
  for (const BriefColumn& column : figures) {
    rows[0].push_back(column.heading);
    for (std::size_t i = 0; i < runs.size(); ++i) rows[i + 1].push_back(column.cell(runs[i]));
  }
  return columns(with_stacked_headings(std::move(rows)), align);
}

/// The name of a routing source in place of its description, where that tells the runs apart.
std::vector<Row> brief_labels(Runs runs) {
  const std::vector<Row> labels = labels_of(runs);
  const std::size_t at = std::ranges::find(labels[0], "routing") - labels[0].begin();
  const auto source = [](const Summary& run) { return value_of(run.settings, "routing.source"); };
  std::vector<Row> shorter = labels;
  if (at == labels[0].size() || !differ(runs, source)) return shorter;
  shorter[0][at] = "routing.source";
  for (std::size_t i = 0; i < runs.size(); ++i) shorter[i + 1][at] = source(runs[i]);
  return std::set(shorter.begin(), shorter.end()).size() == shorter.size() ? shorter : labels;
}

/// "routing.top_k=1, seed=0".
std::string name_of_run(const std::vector<Row>& labels, std::size_t run) {
  std::vector<std::string> parts;
  parts.reserve(labels[0].size());
  for (std::size_t i = 0; i < labels[0].size(); ++i)
    if (!labels[run + 1][i].empty()) parts.push_back(labels[0][i] + '=' + labels[run + 1][i]);
  return joined(parts, ", ");
}

/// The first `shown` runs. Settings that are too wide to stand beside the figures go below them.
std::string fitted_table(Runs runs, std::size_t shown, const std::vector<Row>& labels,
                         std::vector<BriefColumn> figures) {
  for (std::vector<BriefColumn> fewer = figures;;) {
    std::string table = brief_table(runs.first(shown), labels, fewer);
    if (width_of(table) <= kScreenColumns) return table;
    const auto spare = std::ranges::find_if(fewer, &BriefColumn::spare);
    if (spare == fewer.end()) break;
    fewer.erase(spare);
  }
  std::vector<Row> numbers = {{"run"}};
  std::vector<Row> names;
  for (std::size_t i = 0; i < shown; ++i) {
    numbers.push_back({std::to_string(i + 1)});
    names.push_back({fmt::format("run {}", i + 1), name_of_run(labels, i)});
  }
  std::erase_if(figures, [](const BriefColumn& column) { return column.spare; });
  return brief_table(runs.first(shown), numbers, figures) + labelled_lines(names);
}

std::string sweep_headline(Runs runs, const std::vector<Row>& labels,
                           std::span<const Estimate> ratios) {
  const bool jobs = are_jobs(runs);
  const auto span_of = [&](auto figure, std::string (*format)(double)) {
    std::vector<double> values;
    for (const Summary& run : runs)
      if (const double value = figure(run); !std::isnan(value)) values.push_back(value);
    if (values.empty()) return std::string();
    const auto [least, most] = std::ranges::minmax(values);
    return format(least) + (format(least) == format(most) ? "" : " to " + format(most));
  };
  std::vector<std::string> answers;
  const std::string losses = span_of(
      [](const Summary& run) {
        return run.training    ? run.training->validation_loss
               : run.inference ? run.inference->all.loss
                               : kNaN;
      },
      nats);
  if (!losses.empty()) answers.push_back(fmt::format("The loss is {} nats a token.", losses));
  const std::string drops = span_of([](const Summary& run) { return run.drop_rate; }, percent);
  answers.push_back(drops == percent(0) ? "Nothing is dropped."
                                        : fmt::format("Capacity drops {} of assignments.", drops));
  const std::string steps =
      span_of([&](const Summary& run) { return step_of(run, jobs).value; }, seconds);
  if (steps.empty()) return joined(answers, " ");
  answers.push_back(fmt::format("As modelled, {} takes {}.",
                                jobs ? "the job's step" : "a step of the MoE layers", steps));
  if (std::ranges::count(ratios, 1.0, &Estimate::value) == 1 && !labels[0].empty()) {
    const std::size_t best = std::ranges::find(ratios, 1.0, &Estimate::value) - ratios.begin();
    const auto ties = std::ranges::count_if(ratios, is_tie);
    answers.push_back(fmt::format(
        "The fastest has {}{}{}{}.", name_of_run(labels, best),
        runs[best].drop_rate > 0 ? ", and drops " + percent(runs[best].drop_rate) : "",
        fits_memory(runs[best]) ? "" : ", but does not fit a device's memory",
        ties > 0 ? fmt::format("; {} cannot be told from it", counted(ties, "other")) : ""));
  }
  return joined(answers, " ");
}

/// "calibrated", or "calibrated in 3 runs, extrapolated in 1".
std::string bases_text(Runs runs, Basis Modelled::* basis) {
  std::map<std::string, std::int64_t> counts;
  std::set<std::string> reasons;
  for (const Summary& run : runs) {
    if (!run.modelled) continue;
    ++counts[((*run.modelled).*basis).kind];
    reasons.insert(((*run.modelled).*basis).reason);
  }
  if (counts.size() == 1)
    return counts.begin()->first + (reasons.size() == 1 ? ": " : "; in one run, ") +
           *reasons.begin();
  std::vector<std::string> parts;
  parts.reserve(counts.size());
  for (const auto& [kind, count] : counts)
    parts.push_back(fmt::format("{} in {}", kind, counted(count, "run")));
  return joined(parts, ", ");
}

std::vector<Row> trust_rows(Runs runs) {
  std::set<std::string> libraries;
  for (const Summary& run : runs)
    if (run.modelled && !run.modelled->library.empty()) libraries.insert(run.modelled->library);
  std::vector<Row> rows = {{"network", bases_text(runs, &Modelled::basis)},
                           {"compute", bases_text(runs, &Modelled::compute_basis)}};
  if (!libraries.empty())
    rows.push_back({"library", joined(std::vector(libraries.begin(), libraries.end()), ", ")});
  return rows;
}

}  // namespace

std::string brief_runs(Runs runs, std::int64_t lines) {
  constexpr std::size_t kFewestShown = 4;
  const std::vector<Row> labels = brief_labels(runs);
  const std::vector<Estimate> ratios = steps_over_fastest(runs);
  std::vector<BriefColumn> figures = brief_columns(runs, ratios);
  if (differ(runs, basis_cell)) figures.push_back({"modelled\nbasis", basis_cell});
  if (differ(runs, fits_memory))
    figures.push_back({"fits", [](const Summary& run) { return fits_memory(run) ? "yes" : "no"; }});
  std::string legend = std::ranges::any_of(ratios, is_tie) ? kTieLegend : "";
  if (shows_trained_loss(runs))
    legend +=
        "  A loss as trained is the training run's own. Drops or other routing here do not change "
        "it.\n";
  std::string notes;
  for (const std::string& note : joint_notes(runs)) notes += wrapped("Note: ", note + '.');

  const std::string start = wrapped("", sweep_headline(runs, labels, ratios)) + '\n';
  std::vector<Row> below = trust_rows(runs);
  const std::size_t trust = below.size();
  std::ranges::move(common_setup(runs), std::back_inserter(below));
  // Warnings never give way. The lines on what ran do, but for the first; and then the last runs.
  for (std::size_t shown = std::min<std::size_t>(runs.size(), lines);;) {
    std::string text = start + fitted_table(runs, shown, labels, figures);
    if (shown < runs.size())
      text += fmt::format("  and {}\n", counted(std::ssize(runs.subspan(shown)), "more run"));
    text += legend;
    text += '\n' + labelled_lines(below) + notes;
    if (std::ranges::count(text, '\n') <= lines) return text;
    if (below.size() > trust + 1) {
      below.pop_back();
    } else if (shown > kFewestShown) {
      --shown;
    } else {
      return text;
    }
  }
}

}  // namespace switchyard
