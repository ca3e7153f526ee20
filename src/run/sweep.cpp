#include "run/sweep.h"

#include <cctype>

#include "core/error.h"
#include "core/hash.h"
#include "experiment/result_schema.h"
#include "store/lock.h"

namespace switchyard {
namespace {

constexpr std::size_t kMaxPoints = 100'000;
constexpr std::size_t kMaxName = 200;

std::string tag(std::string_view text) { return fingerprint(text).substr(0, 8); }

/// A value in letters that every file system and shell takes as they are. A file counts by its own
/// name, so that a sweep can be moved; a tag tells apart values that would otherwise look alike.
std::vector<std::string> labels_of(const SweepAxis& axis) {
  const bool is_path = find_setting(axis.key, "sweep").codec.is_path;
  std::vector<std::string> plain;
  std::map<std::string, int> uses;
  for (const Node& value : axis.values) {
    std::string label =
        is_path ? std::filesystem::path(value.text()).filename().string() : value.bare();
    std::erase(label, ' ');
    std::ranges::replace_if(
        label, [](unsigned char c) { return std::isalnum(c) == 0 && c != '.' && c != '-'; }, '_');
    ++uses[folded(label)];
    plain.push_back(label);
  }
  for (std::size_t i = 0; i < plain.size(); ++i) {
    if (uses[folded(plain[i])] > 1) plain[i] += fmt::format("-{}", tag(axis.values[i].toml()));
  }
  return plain;
}

}  // namespace

UnresolvedConfig Point::applied_to(UnresolvedConfig base) const {
  for (const Node& value : values) base.set(value);
  return base;
}

Experiment Point::resolve(const UnresolvedConfig& base) const {
  return switchyard::resolve(applied_to(base));
}

std::vector<Point> sweep_points(const UnresolvedConfig& unresolved) {
  std::vector<Point> points(1);
  for (const SweepAxis& axis : unresolved.sweep()) {
    if (points.size() * axis.values.size() > kMaxPoints) {
      refuse("{}: the sweep has more than the limit of {}; list fewer values", unresolved.origin(),
             counted(kMaxPoints, "point"));
    }
    const std::vector<std::string> labels = labels_of(axis);
    std::vector<Point> longer;
    for (const Point& point : points) {
      for (std::size_t i = 0; i < axis.values.size(); ++i) {
        Point& next = longer.emplace_back(point);
        next.values.push_back(axis.values[i]);
        next.name += fmt::format("{}{}={}", next.name.empty() ? "" : ",", axis.key, labels[i]);
      }
    }
    points = std::move(longer);
  }
  for (Point& point : points) {
    if (point.name.empty()) point.name = "run";
    if (point.name.size() > kMaxName) {
      point.name = fmt::format("{}-{}", point.name.substr(0, kMaxName), tag(point.name));
    }
  }
  return points;
}

Sweep::Sweep(const Job& job, UnresolvedConfig unresolved, std::filesystem::path folder)
    : job_(job),
      runner_(job),
      unresolved_(std::move(unresolved)),
      folder_(std::move(folder)),
      points_(sweep_points(unresolved_)),
      claim_(folder_) {}

std::filesystem::path Sweep::file(const Point& point) const {
  return folder_ / (point.name + ".h5");
}

Sweep::Found Sweep::inspect(const Point& point, const Experiment& experiment) {
  if (!std::filesystem::exists(file(point))) return {Status::missing};
  try {
    const Result earlier(file(point));
    if (auto reason = runner_.difference(experiment, earlier)) return {Status::foreign, *reason};
    if (auto cause = earlier.divergence()) return {Status::diverged, *cause};
    return {earlier.finished(experiment.settings.steps) ? Status::finished : Status::partial};
  } catch (const Error& error) {
    if (error.cause() != Cause::bad_input) throw;
    return {Status::foreign, fmt::format("it cannot be read ({})", error.what())};
  }
}

Sweep::Status Sweep::status_of(const Point& point, const Experiment& experiment) {
  const Found found = job_.transport.is_root() ? inspect(point, experiment) : Found{};
  if (found.status == Status::foreign && !replace_) {
    refuse(
        "{} is not a result of this sweep: {}. Name another folder with -o, or run such points "
        "again with --force",
        file(point).string(), found.reason);
  }
  const auto status = Status(broadcast(job_.transport, static_cast<std::int64_t>(found.status)));
  if (status == Status::diverged)
    diverged_.push_back(fmt::format("{}: {}", point.name, found.reason));
  return status;
}

void Sweep::keep_recorded_models() {
  enum Keep : std::uint8_t { nothing, times, shape };
  // One file speaks for those of the other shards.
  bool seen_one = false;
  const auto needed_for = [&](const Point& point) {
    if ((seen_one && !owns(point)) || !std::filesystem::exists(file(point))) return nothing;
    seen_one = true;
    if (inspect(point, point.resolve(unresolved_)).status != Status::foreign) return nothing;
    try {
      UnresolvedConfig kept = point.applied_to(unresolved_);
      const Result result(file(point));
      kept.keep_times_of(result);
      if (inspect(point, resolve(kept)).status != Status::foreign)
        return replace_ ? nothing : times;
      kept.keep_shape_of(result);
      return inspect(point, resolve(kept)).status != Status::foreign ? shape : nothing;
    } catch (const Error& error) {
      if (error.cause() != Cause::bad_input) throw;
      return nothing;  // `status_of` says what is wrong with the file
    }
  };
  for (std::int64_t at = 0;; ++at) {
    Keep keep = nothing;
    while (job_.transport.is_root() && at < std::ssize(points_) &&
           (keep = needed_for(points_[at])) == nothing)
      ++at;
    keep = Keep(broadcast(job_.transport, std::int64_t{keep}));
    if (keep == nothing) break;
    at = broadcast(job_.transport, at);
    const Result result(file(points_[at]));
    const auto axis = std::ranges::find_if(unresolved_.sweep(), reshapes, &SweepAxis::released_key);
    if (keep == times) {
      unresolved_.keep_times_of(result);
    } else if (axis == unresolved_.sweep().end()) {
      unresolved_.keep_shape_of(result);
    } else if (!replace_) {
      refuse(
          "{} is from a release in which its model had another shape, and new points over {} would "
          "not be comparable. Its results still open, repeat and resume with `switchyard run`; "
          "name another folder with -o for a new sweep",
          result.name(), axis->key);
    }
  }
  const auto topologies = std::ranges::find(unresolved_.sweep(), "topology", &SweepAxis::key);
  const std::size_t earlier = unresolved_.earlier_topologies().size();
  if (job_.transport.is_root() && topologies != unresolved_.sweep().end() && earlier > 0 &&
      earlier < topologies->values.size()) {
    fmt::print(stderr,
               "warning: some points keep a topology of an earlier release, and others may get "
               "today's; before you compare their modelled times, run them again with --force\n");
  }
}

void Sweep::claim_folder(const SweepTerms& terms) {
  std::set<std::filesystem::path> replaced;
  if (replace_)
    for (const Point& point : points_) replaced.insert(file(point).filename());
  claim_.enter(
      terms, [&](const std::filesystem::path& path) { return replaced.contains(path.filename()); });
}

std::int64_t Sweep::prepare(Shard shard, bool replace) {
  Transport& transport = job_.transport;
  replace_ = replace;
  shard_ = shard;
  keep_recorded_models();
  const Experiment first = points_.front().resolve(unresolved_);
  SweepTerms terms{{}, {first.given.begin(), first.given.end()}, first.settings};
  for (const SweepAxis& axis : unresolved_.sweep()) terms.axes.insert(axis.released_key());
  for (auto i = static_cast<std::size_t>(shard.index); i < points_.size(); i += shard.count) {
    const Experiment experiment = points_[i].resolve(unresolved_);
    const Status status = status_of(points_[i], experiment);
    if (status == Status::finished || status == Status::diverged) {
      if (transport.is_root()) OutputLock::tidy(file(points_[i]));
      continue;
    }
    std::ignore = runner_.check(experiment);
    if (transport.is_root()) {
      check_output(file(points_[i]), true, result_schema(experiment, transport.ranks()).bytes(),
                   kToShrinkFile);
      terms.add_inputs(experiment);
    }
    to_run_.push_back(i);
  }
  if (transport.is_root() && !to_run_.empty()) claim_folder(terms);
  transport.barrier();
  return std::ssize(to_run_);
}

std::vector<std::string> Sweep::run(
    const std::function<Progress(const Point&, std::int64_t)>& started) {
  std::int64_t number = 0;
  for (const std::size_t i : to_run_) {
    const Point& point = points_[i];
    std::optional<OutputLock> lock;
    const bool taken =
        job_.transport.is_root() && !lock.emplace(file(point), OutputLock::IfTaken::give_up).held();
    if (broadcast(job_.transport, taken ? 1 : 0) == 1) {
      ++taken_;
      continue;
    }
    // Another job may have been at it since it was prepared.
    const Experiment experiment = point.resolve(unresolved_);
    const Status status = status_of(point, experiment);
    if (status == Status::finished || status == Status::diverged) continue;
    const Existing existing = status == Status::partial ? Existing::resume
                              : replace_                ? Existing::replace
                                                        : Existing::refuse;
    try {
      together(job_.transport,
               [&] { runner_.run(experiment, file(point), existing, started(point, number++)); });
    } catch (const SharedError& error) {
      if (error.cause() != Cause::divergence) throw;
      diverged_.push_back(fmt::format("{}: {}", point.name, error.what()));
    }
  }
  return diverged_;
}

bool Sweep::has_ended(const Point& point) {
  if (!std::filesystem::exists(file(point))) return false;
  const Status status = inspect(point, point.resolve(unresolved_)).status;
  return status == Status::finished || status == Status::diverged;
}

}  // namespace switchyard
