#include "analysis/comparison.h"

#include <fmt/core.h>

#include <bit>
#include <cmath>
#include <cstring>

#include "config/unresolved.h"
#include "core/hash.h"
#include "experiment/result_schema.h"
#include "topology/file.h"

namespace switchyard {
namespace {

std::vector<SetupDifference> setup_differences(const Result& a, const Result& b) {
  std::vector<SetupDifference> found;
  const auto add = [&](const std::string& key, const auto& of) {
    if (of(a) != of(b)) found.push_back({key, of(a), of(b)});
  };
  const std::array settings{settings_of(a), settings_of(b)};
  for (const Setting& setting : settings_in({&settings[0], &settings[1]})) {
    if (!tells_apart(setting, settings[0], settings[1])) continue;
    add(setting.key,
        [&](const Result& r) { return value_of(settings[&r == &b ? 1 : 0], setting.key); });
  }
  add("topology", [](const Result& r) {
    const Topology topology = parse_topology(r.required("topology"), r.name());
    return fmt::format("{} (hash {})", topology.name, fingerprint(to_toml(topology)).substr(0, 8));
  });
  for (const auto& input : kInputNames) {
    add(input.first, [&](const Result& r) {
      const auto hash = r.text(input.second + "_xxh128");
      return hash ? "hash " + *hash : "";
    });
  }
  return found;
}

/// What only a later format than the `other`'s has is no difference.
std::set<std::string> comparable(const Result& result, const Result& other) {
  std::set<std::string> paths;
  for (const std::string& path : result.datasets()) {
    if (path == "steps_done" || path.starts_with("measured/") || path.starts_with("inputs/"))
      continue;
    // Nor is the full model, where only one of them simulated it.
    if (path.starts_with("modelled/whole_") &&
        (!other.stores_full_model() || result.has(kJobPartSeconds) != other.has(kJobPartSeconds)))
      continue;
    // Nor are ranges, spans and loads by domain, which earlier results lack.
    if ((path.find("range_") != std::string::npos || path.starts_with("modelled/span_") ||
         path == "infer/load") &&
        !other.has(path))
      continue;
    // Where one has no part for the gradients, the steps and their phases still tell.
    if (path == "modelled/part_seconds" && other.has(path) &&
        result.shape(path).back() != other.shape(path).back())
      continue;
    if (!path.starts_with("validation/") || result.validated()) paths.insert(path);
  }
  return paths;
}

class DatasetComparer {
 public:
  DatasetComparer(const Result& a, const Result& b, const std::string& path,
                  const std::function<void(std::int64_t)>& advance)
      : a_(a), b_(b), advance_(advance), shape_(a.shape(path)), found_{path} {}

  DatasetDifference compare() {
    const std::string& path = found_.dataset;
    const std::vector<std::int64_t> steps = steps_of(a_);
    const std::vector<std::int64_t> theirs = steps_of(b_);
    Shape64 other = b_.shape(path);
    if (has_steps(a_) && !other.empty()) other[0] = shape_[0];
    found_.reshaped = other != shape_;
    if (found_.reshaped) return found_;
    if (steps == theirs && a_.has_same_chunks(b_, path)) return found_;
    if (!has_steps(a_)) compare_under(a_.slab(path), 0, 0);
    steps_ = steps;
    steps_.erase(std::ranges::lower_bound(steps_, std::min(a_.steps_done(), b_.steps_done())),
                 steps_.end());
    // Each run of steps that both have.
    for (auto ours = steps_.begin(); ours != steps_.end();) {
      const auto same = std::ranges::lower_bound(theirs, *ours);
      const std::int64_t count = std::mismatch(ours, steps_.end(), same, theirs.end()).first - ours;
      Slab box = a_.slab(path, {ours - steps_.begin()});
      box.count[0] = count;
      if (count > 0) compare_under(box, 0, (same - theirs.begin()) - box.start[0]);
      ours += std::max<std::int64_t>(count, 1);
    }
    return found_;
  }

 private:
  [[nodiscard]] bool has_steps(const Result& result) const {
    return !shape_.empty() && result.axis_name(found_.dataset, 0).ends_with("step");
  }

  [[nodiscard]] std::vector<std::int64_t> steps_of(const Result& result) const {
    if (!has_steps(result)) return {};
    const std::string& path = found_.dataset;
    return result.read_at<std::int64_t>(path.substr(0, path.find('/') + 1) +
                                        result.axis_name(path, 0));
  }

  /// A box, cut along `axis` and those after it into pieces like its chunks. The other file
  /// has it `shift` further along the first axis.
  void compare_under(Slab box, std::size_t axis, std::int64_t shift) {
    if (box.size() <= kChunkElements) {
      return a_.holds_integers(found_.dataset) ? compare_values<std::int64_t>(box, shift)
                                               : compare_values<double>(box, shift);
    }
    const std::int64_t end = box.start[axis] + box.count[axis];
    const std::int64_t each =
        std::max<std::int64_t>(1, kChunkElements / (box.size() / box.count[axis]));
    for (; box.start[axis] < end; box.start[axis] += each) {
      box.count[axis] = std::min(each, end - box.start[axis]);
      compare_under(box, axis + 1, shift);
    }
  }

  template <class T>
  void compare_values(const Slab& box, std::int64_t shift) {
    Slab shifted = box;
    if (shift != 0) shifted.start[0] += shift;
    static thread_local std::vector<T> ours, theirs;
    a_.read_into(ours, found_.dataset, box);
    b_.read_into(theirs, found_.dataset, shifted);
    advance_(found_.values += std::ssize(ours));
    if (ours.empty() || std::memcmp(static_cast<const void*>(ours.data()), theirs.data(),
                                    ours.size() * sizeof(T)) == 0)
      return;
    for (std::int64_t i = 0; i < std::ssize(ours); ++i) {
      const auto x = static_cast<double>(ours[i]);
      const auto y = static_cast<double>(theirs[i]);
      // Processors differ in the sign that they give a NaN.
      if (std::bit_cast<std::int64_t>(ours[i]) == std::bit_cast<std::int64_t>(theirs[i]) ||
          (std::isnan(x) && std::isnan(y)))
        continue;
      if (found_.differing++ == 0) {
        note_place(box, i);
        found_.first = fmt::format("{}", ours[i]);
        found_.second = fmt::format("{}", theirs[i]);
      }
      const auto raise = [](double& most, double value) {
        if (std::isnan(value) || value > most) most = value;
      };
      raise(found_.largest, std::abs(x - y));
      raise(found_.largest_relative,
            x == y ? 0 : std::abs(x - y) / std::max(std::abs(x), std::abs(y)));
    }
  }

  void note_place(const Slab& box, std::int64_t offset) {
    Shape64 at = box.start;
    for (std::size_t axis = at.size(); axis-- > 0; offset /= box.count[axis])
      at[axis] += offset % box.count[axis];
    for (std::size_t axis = 0; axis < at.size(); ++axis)
      found_.at.emplace_back(a_.axis_name(found_.dataset, axis), at[axis]);
    if (steps_.empty()) return;
    found_.step = steps_[at[0]];
    found_.at.front() = {"step", steps_[at[0]]};
  }

  const Result &a_, &b_;
  const std::function<void(std::int64_t values)>& advance_;
  Shape64 shape_;
  std::vector<std::int64_t> steps_;  ///< along the first axis, as far as both have finished
  DatasetDifference found_;
};

/// By step, and within one from causes to their effects.
std::pair<std::int64_t, std::int64_t> order_of(const DatasetDifference& found) {
  constexpr std::array kOrder = {"placement", "trace",   "routing/demand", "routing/kept",
                                 "routing",   "traffic", "balance",        "modelled",
                                 "train",     "infer"};
  const auto kind =
      std::ranges::find_if(kOrder, [&](auto* start) { return found.dataset.starts_with(start); });
  const bool at_start = found.dataset.starts_with("placement") || found.reshaped;
  const std::int64_t never = std::numeric_limits<std::int64_t>::max();
  return {found.step.value_or(at_start                               ? -1
                              : found.dataset.starts_with("tensors") ? 0
                                                                     : never),
          kind - kOrder.begin()};
}

}  // namespace

Comparison compare_results(const Result& first, const Result& second,
                           const StageProgress& progress) {
  Comparison found;
  found.setup = setup_differences(first, second);
  found.steps_done = {first.steps_done(), second.steps_done()};
  const std::set<std::string> ours = comparable(first, second);
  const std::set<std::string> theirs = comparable(second, first);
  std::ranges::set_symmetric_difference(ours, theirs, std::back_inserter(found.unmatched));
  std::int64_t done = 0, total = 0;
  for (const std::string& path : ours) total += first.slab(path).size();
  for (const std::string& path : ours) {
    const std::int64_t before = std::exchange(done, done + first.slab(path).size());
    const std::function advance = [&](std::int64_t values) {
      progress("comparing " + path, before + values, total);
    };
    advance(0);
    if (!theirs.contains(path)) continue;
    const bool after_the_end = path.starts_with("validation/") || path == "train/divergence";
    const bool of_step_0 = path.starts_with("tensors/");
    if ((after_the_end && first.steps_done() != second.steps_done()) ||
        (of_step_0 && std::ranges::min(found.steps_done) == 0))
      continue;
    ++found.compared;
    DatasetDifference one = DatasetComparer(first, second, path, advance).compare();
    if (one.reshaped || one.differing > 0) found.datasets.push_back(std::move(one));
  }
  std::ranges::stable_sort(found.datasets, {}, order_of);
  return found;
}

}  // namespace switchyard
