#include "captures/count_entries.h"

#include <fmt/format.h>

#include <cmath>
#include <set>

#include "core/error.h"
#include "routing/assignments.h"

namespace switchyard {

void CountEntries::add(double step, std::int64_t layer, double expert, double count,
                       const std::string& where) {
  if (layer < 0) refuse("{}: the layer is not a whole number from 0", where);
  if (expert < 0 || expert >= kMaxExperts || expert != std::floor(expert))
    refuse("{}: {} is not an expert's number; those are 0 to 65,535", where, expert);
  if (count < 0) refuse("{}: the count is negative", where);
  std::vector<double>& row = rows_[{step, layer}];
  const std::int64_t at = std::llround(expert);
  if (at >= std::ssize(row)) {
    check_count_limit(size_ += at + 1 - std::ssize(row), where);
    row.resize(at + 1, NAN);
  }
  row[at] = count + (std::isnan(row[at]) ? 0 : row[at]);
}

Grid CountEntries::grid(const std::string& origin, std::string description) const {
  std::map<double, std::int64_t> steps;
  std::set<std::int64_t> numbers;
  std::int64_t experts = 0;
  for (const auto& [key, row] : rows_) {
    steps.try_emplace(key.first, std::ssize(steps));
    numbers.insert(key.second);
    experts = std::max(experts, std::ssize(row));
  }
  const std::vector layers(numbers.begin(), numbers.end());
  Grid grid{{std::ssize(steps), std::ssize(layers), experts, {}},
            Grid::Meaning::counts,
            std::move(description)};
  check_count_limit(std::ssize(steps) * std::ssize(layers), origin);
  check_count_limit(std::ssize(steps) * std::ssize(layers) * experts, origin);
  grid.numbers.values.resize(steps.size() * layers.size() * experts);
  grid.listed.resize(experts);
  grid.omits_idle = true;  // until it lists one
  for (const auto& [key, row] : rows_) {
    const std::int64_t layer = std::ranges::lower_bound(layers, key.second) - layers.begin();
    const std::int64_t first = (steps[key.first] * std::ssize(layers) + layer) * experts;
    for (std::int64_t expert = 0; expert < std::ssize(row); ++expert) {
      if (std::isnan(row[expert])) continue;
      grid.numbers.values[first + expert] = row[expert];
      grid.listed[expert] = true;
      grid.omits_idle = grid.omits_idle && row[expert] > 0;
    }
  }
  if (layers.back() + 1 != std::ssize(layers))
    grid.notes.push_back(fmt::format("the layers {} are numbered from 0", fmt::join(layers, ", ")));
  return grid;
}

}  // namespace switchyard
