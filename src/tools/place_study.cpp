#include "tools/place_study.h"

#include <fmt/format.h>

#include <cmath>

#include "core/error.h"
#include "kernels/cpu/cpu.h"
#include "placement/policies.h"
#include "run/modes.h"
#include "run/placer.h"
#include "sources/trace_source.h"
#include "store/series.h"
#include "tools/load_windows.h"
#include "tools/loads.h"

namespace switchyard {
namespace {

template <class T>
void preset(UnresolvedConfig& unresolved, const std::string& key, T value,
            const std::string& where) {
  if (!unresolved.given().contains(key)) unresolved.set(Node{std::move(value), key, where});
}

/// How many of so many steps or tokens are held out.
std::int64_t held_of(std::int64_t count, const PlaceRequest& request) {
  if (!request.held_out.empty() || !request.more_loads.empty() || request.held_out_share == 0 ||
      count < 2)
    return 0;
  return std::clamp<std::int64_t>(std::llround(request.held_out_share * double(count)), 1,
                                  count - 1);
}

/// The loads that are fitted, or those that are held out.
struct LoadPart {
  std::string what;
  std::vector<double> counts = {};        ///< [layer, expert]
  std::optional<Experiment> replay = {};  ///< or the plan of a trace's tokens
};

class Study {
 public:
  Study(const PlaceRequest& request, const kernels::Threads& threads)
      : request_(request),
        threads_(threads),
        loads_(read_loads(request.loads)),
        unresolved_(request.unresolved) {
    describe_model();
    choose_devices();
    out_.notes.insert(out_.notes.begin(), loads_.notes.begin(), loads_.notes.end());
    Experiment& x = out_.experiment = resolve(unresolved_);
    if (!x.places.contains("model.d_model")) {
      x.topology.memory = {INFINITY};
      out_.notes.push_back(
          fmt::format("no model is named, so memory sets no limit{}; name yours with --set "
                      "model.config=FILE or "
                      "--set model.preset=NAME",
                      loads_.counts ? "" : ", and times are for experts of 768 × 3072"));
    }
    rule_ = placing_rule(x);
    rule_.slots.fill = request.fill || x.settings.placement.replica >= Replica::sglang;
    std::ranges::copy(rule_.notes, std::back_inserter(out_.notes));
    out_.for_time = rule_.detail != Profile::Detail::loads;
  }

  PlaceStudy run() {
    auto [seen, held] = loads_.counts ? split_counts(*loads_.counts) : split_tokens();
    if (seen.replay) windows_ = trace_windows(*seen.replay);
    for (const std::filesystem::path& file : request_.more_loads) add_domain(file, seen);
    out_.windows = std::ssize(windows_.front());
    if (!request_.held_out.empty()) held = other_part();
    out_.seen = trial(seen);
    if (held) out_.held_out = trial(*held);
    for (SlotTable& table : out_.tables) table = table.widened(out_.experiment.slots_per_device());
    for (std::int64_t layer = 0; layer < settings().model.layers && loads_.counts; ++layer) {
      if (std::isnan(out_.seen.layers[layer].before)) out_.dense_layers.push_back(layer);
    }
    if (!out_.dense_layers.empty()) {
      out_.notes.push_back(
          fmt::format("layers without any load are marked as dense, and a run passes over them: {}",
                      fmt::join(out_.dense_layers, ", ")));
    }
    return std::move(out_);
  }

 private:
  [[nodiscard]] const Settings& settings() const { return out_.experiment.settings; }

  void describe_model() {
    const std::string file = request_.loads.string();
    const auto fix = [&](const char* key, auto value) { unresolved_.set(Node{value, key, file}); };
    fix("mode", std::string("plan"));
    fix("placement.policy", std::string("contiguous"));
    fix("placement.every", std::int64_t{0});
    preset(unresolved_, "capacity.factor", std::string("dropless"), file);
    if (loads_.counts) fix("placement.objective", std::string("load"));
    if (loads_.is_trace) {
      fix("routing.source", std::string("trace"));
      fix("routing.trace", file);
      if (const Trace trace(trace_input(request_.loads)); !trace.is_labelled())
        describe_plain(trace);
      return;
    }
    if (!loads_.counts) return;
    const Counts& counts = *loads_.counts;
    fix("routing.source", std::string("uniform"));
    fix("model.layers", counts.layers);
    const bool named = unresolved_.given().contains("model.preset") ||
                       unresolved_.given().contains("model.config");
    if (!named) preset(unresolved_, "model.experts", counts.experts, file);
    for (const Setting& setting : declared_settings()) {
      const std::string& key = setting.key;
      const bool of_model =
          std::ranges::count(kTraceModelKeys, key) > 0 || key == "execute.backward";
      if (loads_.run && !named && of_model && setting.get(*loads_.run) &&
          !key.starts_with("routing.") && !key.starts_with("balance."))
        preset(unresolved_, key, setting.get(*loads_.run).value_or(Node()).value, file);
    }
  }

  /// A file with nothing but a dataset has the shape of that.
  void describe_plain(const Trace& trace) {
    const TraceShape& shape = trace.shape();
    preset(unresolved_, "model.layers", shape.layers, trace.name());
    if (shape.kind != TraceKind::ids) return;
    preset(unresolved_, "routing.top_k", shape.width, trace.name());
    for (const char* key : {"model.experts", "model.preset", "model.config"}) {
      if (unresolved_.given().contains(key)) return;
    }
    float highest = 0;
    const std::int64_t block = divide_up(1 << 20, shape.layers * shape.width);
    for (std::int64_t first = 0; first < shape.rows; first += block) {
      const Slab box{{first, 0, 0},
                     {std::min(block, shape.rows - first), shape.layers, shape.width}};
      highest = std::max(highest, std::ranges::max(trace.values(box)));
    }
    preset(unresolved_, "model.experts", std::int64_t(std::min(highest, 1e9F)) + 1, trace.name());
    out_.notes.emplace_back(
        "the number of experts is taken from the highest id; --set model.experts=N overrides it");
  }

  void choose_devices() {
    UnresolvedConfig first = unresolved_;
    first.set(Node{std::int64_t{1}, "devices", "--devices"});
    const Experiment x = resolve(first);
    const Settings& s = x.settings;
    const auto named = [&](const char* key) { return request_.unresolved.given().contains(key); };
    if (loads_.numbers_experts &&
        (named("model.experts") || named("model.preset") || named("model.config")))
      loads_ = read_loads(request_.loads, s.model.experts);
    if (loads_.needs_experts) {
      refuse(
          "{}: leaves out idle experts, so it does not say how many there are; add --set "
          "model.experts=N",
          request_.loads.string());
    }
    if (loads_.counts && s.model.experts != loads_.counts->experts) {
      refuse("{}, but {} has {}", x.cite("model.experts"), request_.loads.string(),
             counted(loads_.counts->experts, "expert"));
    }
    const std::int32_t all = x.topology.devices();
    const std::int64_t devices = request_.devices > 0 ? request_.devices
                                 : unresolved_.given().contains("devices")
                                     ? unresolved_.settings().devices
                                 : s.placement.slots > 0 && s.placement.slots % all == 0 ? all
                                 : loads_.run ? std::min(all, loads_.run->placement.ep_size)
                                              : default_ep_size(all, s.model.experts);
    for (const char* key : {"devices", "placement.group_size"})
      unresolved_.set(Node{devices, key, "--devices"});
    unresolved_.set(Node{std::string("optimized"), "placement.policy", "switchyard place"});
  }

  [[nodiscard]] std::pair<LoadPart, std::optional<LoadPart>> split_counts(const Counts& counts) {
    const std::int64_t fitted = counts.steps - held_of(counts.steps, request_);
    add_windows(counts, fitted, windows_a_file(), 1, windows_);
    const LoadPart seen{fmt::format("{}: {}", request_.loads.string(), loads_.description),
                        counts.sum(0, fitted)};
    if (fitted == counts.steps) return {seen, {}};
    return {seen, LoadPart{fmt::format("the last {:.0f}% of its steps",
                                       100 - 100.0 * double(fitted) / double(counts.steps)),
                           counts.sum(fitted, counts.steps)}};
  }

  [[nodiscard]] std::int64_t windows_a_file() const {
    return std::max<std::int64_t>(1, kMostWindows / (1 + std::ssize(request_.more_loads)));
  }

  void add_domain(const std::filesystem::path& file, LoadPart& seen) {
    const Loads other = read_loads(file, settings().model.experts);
    if (!other.counts || !loads_.counts) {
      refuse(
          "{}: has tokens, but several --loads must all be counts; record the domains in one trace",
          (other.counts ? request_.loads : file).string());
    }
    check_shape(*other.counts, file);
    const double weight = total(loads_.counts->values) / total(other.counts->values);
    add_windows(*other.counts, other.counts->steps, windows_a_file(), weight, windows_);
    const std::vector<double> sums = other.counts->sum(0, other.counts->steps);
    for (std::size_t i = 0; i < sums.size(); ++i) seen.counts[i] += weight * sums[i];
    seen.what += fmt::format("; {}", file.string());
  }

  void check_shape(const Counts& counts, const std::filesystem::path& file) const {
    const Settings::Model& model = settings().model;
    if (counts.layers == model.layers && counts.experts == model.experts) return;
    refuse("{}: has {} of {}, but {} has {} of {}", file.string(), counted(counts.layers, "layer"),
           counted(counts.experts, "expert"), request_.loads.string(), model.layers, model.experts);
  }

  [[nodiscard]] Drift drift_in(std::size_t layer, std::span<const double> loads) const {
    return drift_of(loads, windows_.at(layer), request_.drift);
  }

  /// Whole batches are replayed in order. Tokens that fill none are resampled.
  LoadPart replay_of(const std::filesystem::path& file, TokenRun run, bool resample) {
    LoadPart part{
        fmt::format("{}: tokens {} to {}{}", file.string(), with_commas(run.first),
                    with_commas(run.end() - 1), resample ? ", resampled by document" : ""),
        {},
        out_.experiment};
    Experiment& x = part.replay.value();
    x.inputs.insert_or_assign("routing.trace", trace_input(file));
    x.trace_part = run;
    x.settings.placement.policy = Policy::contiguous;
    x.settings.routing.resample = resample;
    x.settings.steps =
        resample ? std::max(kProfilingSteps, divide_up(run.count, batch())) : run.count / batch();
    for (const std::string& note : check_trace(x)) {
      if (!note.starts_with("batches") && std::ranges::count(out_.notes, note) == 0)
        out_.notes.push_back(note);
    }
    return part;
  }

  [[nodiscard]] std::int64_t batch() const {
    return std::int64_t{settings().devices} * settings().batch.tokens_per_device;
  }

  std::pair<LoadPart, std::optional<LoadPart>> split_tokens() {
    const Trace trace(trace_input(request_.loads));
    const std::int64_t tokens = trace.shape().rows;
    const bool resample =
        settings().routing.resample || tokens < (held_of(tokens, request_) > 0 ? 2 : 1) * batch();
    const std::int64_t unit = resample ? 1 : batch();
    const std::int64_t end = tokens / unit * unit;
    std::int64_t cut = end - unit * held_of(tokens / unit, request_);
    if (resample && trace.shape().has_documents && cut < end) {
      const std::vector<std::int64_t> documents = trace.documents(0, cut + 1);
      const std::int64_t start = std::ranges::find(documents, documents.back()) - documents.begin();
      if (2 * start >= cut) cut = start;
    }
    const LoadPart seen = replay_of(request_.loads, {0, cut}, resample);
    if (cut == end) return {seen, {}};
    return {seen, replay_of(request_.loads, {cut, end - cut}, resample)};
  }

  LoadPart other_part() {
    const std::filesystem::path& file = request_.held_out;
    const Loads other = read_loads(file, settings().model.experts);
    if (!other.counts) {
      if (loads_.counts)
        refuse("{}: has tokens, but --loads only counts; give counts for both", file.string());
      const std::int64_t tokens = Trace(trace_input(file)).shape().rows;
      return replay_of(file, {0, tokens}, settings().routing.resample || tokens < batch());
    }
    check_shape(*other.counts, file);
    return {fmt::format("{}: {}", file.string(), other.description),
            other.counts->sum(0, other.counts->steps)};
  }

  /// The first part that is tried is the one that the tables are fitted to.
  Trial trial(const LoadPart& part) {
    const Settings& s = settings();
    Trial found{part.what, std::vector<Imbalance>(s.model.layers)};
    const bool fitting = out_.tables.empty();
    std::vector<std::vector<double>> loads;
    for (auto at = part.counts.begin(); at != part.counts.end(); at += s.model.experts)
      loads.emplace_back(at, at + s.model.experts);
    if (part.replay) loads = replay(*part.replay, fitting, found);

    out_.tables.resize(loads.size());
    greedy_.resize(loads.size());
    threads_.for_each(std::ssize(loads), [&](std::int64_t layer, int /*worker*/) {
      const std::vector<double>& own = loads[layer];
      const Balanced best = place_balanced(own, rule_.slots);
      if (fitting) greedy_[layer] = place_greedy(own, rule_.slots);
      if (fitting && !part.replay)
        out_.tables[layer] = place_for_drift(own, rule_.slots, drift_in(layer, own), best.table);
      const double mean = total(own) / s.devices;
      const auto of = [&](const SlotTable& table) {
        return ratio(busiest_load(table, own, rule_.slots.replica), mean);
      };
      const auto under = [&](const ReplicaRule& rule) {
        return ratio(busiest_load(out_.tables[layer], own, rule), mean);
      };
      const std::int32_t node = out_.experiment.topology.node_size();
      Imbalance& figures = found.layers[layer];
      figures = {of(place_contiguous(s.model.experts, s.devices)),
                 of(greedy_[layer]),
                 part.replay ? figures.after : of(out_.tables[layer]),
                 ratio(best.bound, mean),
                 under(sglang_rule(node)),
                 under(earlier_sglang_rule(node))};
    });
    return found;
  }

  /// Runs the plan before and after. Returns each layer's loads.
  std::vector<std::vector<double>> replay(const Experiment& x, bool fitting, Trial& found) {
    Transport alone;
    const auto backend = kernels::make_cpu_backend(threads_);
    const ExecutionContext exec{*backend, alone, threads_, Hosting(x.settings.devices, 1)};
    std::vector<Placement> placements = x.placements();
    const ProfilingPass before = profile_routing(
        x, exec, placements, fitting ? rule_.detail : Profile::Detail::loads, 0, x.settings.steps);
    if (fitting) {
      std::vector<Drift> drifts;
      drifts.reserve(before.profiles.size());
      for (const Profile& profile : before.profiles)
        drifts.push_back(drift_in(drifts.size(), profile.loads()));
      out_.tables = fit_tables(x, rule_, before.profiles, threads_, drifts);
    }
    std::ranges::transform(out_.tables, placements.begin(),
                           [&](const SlotTable& table) { return x.placement_of(table); });
    const ProfilingPass after =
        profile_routing(x, exec, placements, Profile::Detail::loads, 0, x.settings.steps);
    found.seconds_before = before.modelled.total();
    found.seconds_after = after.modelled.total();
    found.speed_up = time_ratio({before.modelled, {}}, {after.modelled, {}});
    std::vector<std::vector<double>> loads;
    for (const Profile& profile : after.profiles) {
      found.layers[loads.size()].after = profile.imbalance();
      loads.push_back(profile.loads());
    }
    return loads;
  }

  const PlaceRequest& request_;
  kernels::Threads threads_;
  Loads loads_;
  UnresolvedConfig unresolved_;
  PlacingRule rule_;
  Windows windows_;
  std::vector<SlotTable> greedy_;
  PlaceStudy out_;
};

}  // namespace

Imbalance Trial::mean() const {
  Imbalance means;
  for (const auto field :
       {&Imbalance::before, &Imbalance::greedy, &Imbalance::after, &Imbalance::bound,
        &Imbalance::in_sglang, &Imbalance::in_earlier_sglang}) {
    std::vector<double> values(layers.size());
    std::ranges::transform(layers, values.begin(), field);
    means.*field = switchyard::mean(values);
  }
  return means;
}

PlaceStudy study_placement(const PlaceRequest& request, const kernels::Threads& threads) {
  return Study(request, threads).run();
}

}  // namespace switchyard
