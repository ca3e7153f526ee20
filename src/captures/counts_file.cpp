#include "captures/counts_file.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "captures/count_entries.h"
#include "captures/counts_table.h"
#include "captures/json_record.h"
#include "formats/json.h"
#include "formats/text_file.h"

namespace switchyard {
namespace {

Counts shaped(std::vector<std::int64_t> shape, const std::string& origin) {
  if (shape.empty() || shape.size() > 3)
    refuse("{}: has {} axes; it needs [layer, expert] or [step, layer, expert]", origin,
           shape.size());
  shape.insert(shape.begin(), 3 - shape.size(), 1);
  return {shape[0], shape[1], shape[2], {}};
}

Grid json_grid(const std::filesystem::path& file) {
  const std::string origin = file.string();
  const nlohmann::json root = parse_json(read_text(file, kJsonLimit), origin, "is not JSON");
  const auto* const counts = member(root, std::array{"logical_count"});
  const auto* const slots = member(root, std::array{"phy2log", "physical_to_logical_map"});
  if (member(root, std::array{"model_type", "architectures"}) != nullptr) {
    refuse("{}: is a model's config; name it in an experiment as model.config, or with --config",
           origin);
  }
  if (counts == nullptr && slots == nullptr && !root.is_array()) {
    refuse(
        "{}: has none of \"logical_count\", \"phy2log\" and \"physical_to_logical_map\", and is "
        "no list of lists",
        origin);
  }
  const char* const key = counts != nullptr  ? "logical_count"
                          : slots != nullptr ? "phy2log"
                                             : "list";
  Numbers numbers = numbers_of(counts != nullptr  ? *counts
                               : slots != nullptr ? *slots
                                                  : root,
                               fmt::format("{}: {}", origin, key));
  Grid grid{shaped(numbers.shape, origin),
            counts != nullptr  ? Grid::Meaning::counts
            : slots != nullptr ? Grid::Meaning::placement
                               : Grid::Meaning::unknown,
            fmt::format("a JSON {}", key)};
  grid.numbers.values = std::move(numbers.values);
  if (const auto* const devices = member(root, std::array{"devices"});
      devices != nullptr && is_whole(*devices, 1, 1 << 20))
    grid.devices = devices->get<std::int64_t>();
  return grid;
}

/// A record has a layer, and either an expert and its count or a list of each.
Grid records_grid(const std::filesystem::path& file, const GivenFields& given) {
  CountEntries entries;
  RecordFields record(given);
  bool by_place = false;
  for_each_record(file, [&](const nlohmann::json& json, const std::string& where, auto /*line*/) {
    record.look_at(json);
    if (!record.fields().has(Field::layer)) {
      if (record[Field::experts] == nullptr || record[Field::count] == nullptr) return;
      record.fields().refuse_without(Field::layer, where);
    }
    record.fields().check(where);
    if (!record.has_counts())
      record.fields().refuse_without(
          record.fields().has(Field::count) ? Field::experts : Field::count, where);
    const Numbers counts = numbers_of(*record[Field::count], where + ": the counts");
    const nlohmann::json* const named = record[Field::experts];
    by_place = named == nullptr;
    const Numbers experts = by_place ? counts : numbers_of(*named, where + ": the experts");
    if (counts.shape.size() > 1 || experts.shape != counts.shape)
      refuse("{}: needs one count for each expert", where);
    const nlohmann::json* const step = record[Field::step];
    for (std::size_t i = 0; i < counts.values.size(); ++i) {
      entries.add(step != nullptr && step->is_number() ? step->get<double>() : 0, record.layer(),
                  by_place ? static_cast<double>(i) : experts.values[i], counts.values[i], where);
    }
  });
  if (entries.empty()) {
    refuse(R"({}: has no records like {{"layer": 0, "expert": 3, "count": 12}})", file.string());
  }
  Grid grid = entries.grid(file.string(), "JSON records");
  if (by_place) {
    grid.listed.clear();
    grid.omits_idle = false;
  }
  return grid;
}

/// Keeps `experts` of each row, from `first` on. Those that it lacks are 0.
void reframe(Grid& grid, std::int64_t first, std::int64_t experts, const std::string& origin) {
  Counts& counts = grid.numbers;
  const std::int64_t rows = counts.steps * counts.layers;
  check_count_limit(rows * experts, origin);
  std::vector<double> values(rows * experts);
  for (std::int64_t row = 0; row < rows; ++row) {
    std::copy_n(&counts.values[row * counts.experts + first], counts.experts - first,
                &values[row * experts]);
  }
  counts = {counts.steps, counts.layers, experts, std::move(values)};
  grid.listed.erase(grid.listed.begin(), grid.listed.begin() + first);
  grid.listed.resize(experts);
}

void cover_experts(Grid& grid, std::int64_t experts, std::string_view flag,
                   const std::string& origin) {
  if (grid.listed.empty()) return;
  const std::int64_t highest = grid.numbers.experts - 1;
  // Where expert 0 may just be idle, it decides that models have even numbers of experts.
  const bool from_one =
      std::ranges::count(grid.listed, false) == 1 && (!grid.omits_idle || highest % 2 == 0);
  if (!grid.listed[0] && (experts > 0 ? highest == experts : from_one)) {
    reframe(grid, 1, highest, origin);
    grid.notes.push_back(fmt::format("the experts 1 to {} are numbered from 0", highest));
  }
  if (experts > grid.numbers.experts && grid.omits_idle) reframe(grid, 0, experts, origin);

  std::vector<std::size_t> idle;
  for (std::size_t expert = 0; expert < grid.listed.size(); ++expert) {
    if (!grid.listed[expert]) idle.push_back(expert);
  }
  if (!idle.empty()) {
    const std::size_t shown = std::min<std::size_t>(idle.size(), 16);
    grid.notes.push_back(fmt::format(
        "{} not listed, and so without load: {}{}", counted(std::ssize(idle), "expert"),
        fmt::join(std::span(idle).first(shown), ", "), shown < idle.size() ? ", …" : ""));
  }
  if (experts == 0 && (grid.omits_idle || !idle.empty())) {
    grid.notes.push_back(fmt::format(
        "the number of experts is taken from the highest listed; if the model has more, add {}",
        flag));
  }
}

}  // namespace

bool Grid::has_gaps() const { return std::ranges::count(listed, false) > 0; }

void check_count_limit(std::int64_t counts, const std::string& where) {
  constexpr std::int64_t kMostCounts = 1 << 25;
  if (counts > kMostCounts)
    refuse("{}: has more than the limit of {} in text; use .npy", where,
           counted(kMostCounts, "count"));
}

std::string drop_empty_steps(Counts& counts) {
  const std::int64_t each = counts.layers * counts.experts;
  std::int64_t kept = 0;
  for (std::int64_t step = 0; step < counts.steps; ++step) {
    const auto own = std::span(counts.values).subspan(step * each, each);
    if (std::ranges::count(own, 0) == each) continue;
    if (kept != step) std::ranges::copy(own, &counts.values[kept * each]);
    ++kept;
  }
  if (kept == counts.steps || kept == 0) return {};
  counts.values.resize(kept * each);
  const std::int64_t all = std::exchange(counts.steps, kept);
  return fmt::format("{} of {} hold only zeros, and were left out", with_commas(all - kept),
                     counted(all, "step"));
}

void settle_counts(Grid& grid, std::int64_t experts, std::string_view flag,
                   const std::string& origin) {
  Counts& counts = grid.numbers;
  counts.check(origin);
  if (std::string note = drop_empty_steps(counts); !note.empty())
    grid.notes.push_back(std::move(note));
  cover_experts(grid, experts, flag, origin);
  const std::vector<double> sums = counts.sum(0, counts.steps);
  std::vector<double> totals;
  bool numbered = counts.layers > 2;
  for (std::int64_t layer = 0; layer < counts.layers; ++layer) {
    const auto own = std::span(sums).subspan(layer * counts.experts, counts.experts);
    numbered = numbered && own[0] == sums[0] + static_cast<double>(layer);
    if (const double total = std::reduce(own.begin(), own.end()); total > 0)
      totals.push_back(total);
  }
  if (numbered)
    grid.notes.emplace_back(
        "expert 0's counts go up by 1 a row; if that column numbers the layers, head it \"layer\"");
  if (const auto [least, most] = std::ranges::minmax(totals); most > 1.001 * least) {
    grid.notes.push_back(
        fmt::format("the layers of {} have from {:.6g} to {:.6g} assignments, where a model's all "
                    "have equally many",
                    origin, least, most));
  }
}

Grid read_grid(const std::filesystem::path& file, const GivenFields& given, bool of_slots) {
  std::vector<std::string> lines = first_lines(file, 2);
  if (lines.empty()) refuse("{}: is empty", file.string());
  if (!opens_json(lines[0])) return table_grid(file, given, of_slots);
  const std::string_view first = trimmed(lines[0]);
  const bool next_opens = lines.size() > 1 && trimmed(lines[1]).starts_with('{');
  const bool records =
      first.starts_with('[')
          ? (first == "[" ? next_opens : opens_long_value(first))
          : first.ends_with('}') &&
                (next_opens || (first.size() < 1 << 20 && first.find("\"layer\"") != first.npos));
  lines = {};
  return records ? records_grid(file, given) : json_grid(file);
}

bool adds_up_as_counts(const Array& array) {
  if (array.shape.size() != 3 || !array.holds_integers() ||
      std::ranges::count(array.shape, 0) > 0 || array.shape[1] * array.shape[2] > 1 << 20)
    return false;
  const std::int64_t width = array.shape[2];
  const std::vector<double> values =
      array.arranged("tlx").read(0, std::min<std::int64_t>(array.shape[0], 16));
  std::int64_t agreements = 0;  // of layers that have other numbers, and yet the same total
  for (auto step = values.begin(); step != values.end(); step += array.shape[1] * width) {
    std::span<const double> first;
    for (std::int64_t layer = 0; layer < array.shape[1]; ++layer) {
      const std::span<const double> row(step + layer * width, width);
      const double total = std::reduce(row.begin(), row.end());
      if (total <= 0) continue;
      if (first.empty()) first = row;
      if (total != std::reduce(first.begin(), first.end())) return false;
      agreements += width > 64 || !std::ranges::is_permutation(row, first) ? 1 : 0;
    }
  }
  return agreements >= 4 && width >= 4;
}

Grid grid_of(const Array& array) {
  Grid grid{shaped(array.shape, array.origin()), Grid::Meaning::unknown, array.outline()};
  const Counts& size = grid.numbers;
  const Array view = array.arranged(std::string_view("tlx").substr(3 - array.shape.size()));
  if (size.steps * size.layers * size.experts > 1 << 27)
    refuse("{}: has more than the limit of 134,217,728 counts", array.origin());
  grid.numbers.values = view.read(0, size.steps);
  return grid;
}

}  // namespace switchyard
