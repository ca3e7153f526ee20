#include "captures/counts_file.h"

#include <cmath>
#include <map>
#include <numeric>
#include <set>

#include "core/files.h"
#include "formats/json.h"
#include "formats/text_table.h"

namespace switchyard {
namespace {

constexpr std::int64_t kGridLimit = 1 << 29;

Counts shaped(std::vector<std::int64_t> shape, const std::string& origin) {
  if (shape.empty() || shape.size() > 3)
    refuse("{}: has {} axes; it needs [layer, expert] or [step, layer, expert]", origin,
           shape.size());
  shape.insert(shape.begin(), 3 - shape.size(), 1);
  return {shape[0], shape[1], shape[2], {}};
}

Grid json_grid(const std::filesystem::path& file) {
  const std::string origin = file.string();
  const nlohmann::json root = parse_json(read_file(file, kGridLimit), origin, "is not JSON");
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
  if (root.is_array() && !root.empty() && root.front().is_object())
    refuse("{}: is a JSON array of objects; a route log has one a line, as `jq -c '.[]'` writes",
           origin);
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

bool is_total(std::string_view name) { return folded(name) == "total" || folded(name) == "sum"; }

bool names_layers(std::string_view name) {
  const std::string own = folded(name);
  return own.starts_with("layer") && own.size() < 14 &&
         own.find_first_of("0123456789") == std::string::npos;
}

/// "layer 3", "L3" or "model.layers.3.mlp".
bool is_layer(std::string_view label) {
  const std::string own = folded(label);
  const std::size_t digit = own.find_first_of("0123456789");
  return digit != std::string::npos && (own.find("layer") < digit || (digit == 1 && own[0] == 'l'));
}

class TableReader {
 public:
  TableReader(std::string origin, bool of_slots)
      : origin_(std::move(origin)), of_slots_(of_slots) {}

  void add(std::string_view line, std::int64_t number) {
    const bool comment = trimmed(line) == "#" || trimmed(line).starts_with("# ");
    if (comment && rows_ > 0) return;
    // numpy writes a header as a comment.
    line = comment ? trimmed(line).substr(1) : line.substr(0, line.find(" # "));
    const Cells cells = rows_ > 0 ? Cells(line, separator_) : Cells(line);
    if (cells.text.empty() || is_total(cells.text[0])) return;
    where_ = fmt::format("{}:{}", origin_, number);
    if (rows_ == 0 && (comment || is_heading(cells))) return read_heading(cells, comment);
    separator_ = cells.separator;
    if (rows_++ == 0 && is_layer(cells.text[0])) passed_over_.insert(0);
    long_form_ ? add_entry(cells) : add_row(cells);
  }

  Grid finish() {
    if (rows_ == 0)
      refuse("{}: has no numbers; a table has a row a layer, and a column an expert", origin_);
    grid_.numbers.steps = 1;
    grid_.description = "a table";
    if (!long_form_) {
      grid_.numbers.layers = rows_;
      return std::move(grid_);
    }
    Counts& counts = grid_.numbers;
    counts.layers = std::ssize(entries_);
    if (counts.layers * counts.experts > 1 << 24)
      refuse("{}: has more than the limit of 16,777,216 layers times experts", origin_);
    for (const auto& [layer, by_expert] : entries_) {
      counts.values.resize(counts.values.size() + counts.experts);
      for (const auto& [expert, count] : by_expert)
        counts.values.end()[expert - counts.experts] = count;
    }
    grid_.meaning = Grid::Meaning::counts;
    return std::move(grid_);
  }

 private:
  /// A title, or a header of names or of the experts' numbers.
  bool is_heading(const Cells& cells) {
    const std::size_t size = cells.text.size() - (is_total(cells.text.back()) ? 1 : 0);
    const bool corner = cells.text[0].empty() || names_layers(cells.text[0]);
    const double start = !corner ? 0 : cells.number(1) == 1.0 ? 0 : -1;
    std::size_t numbers = 0;
    bool counting = width_ == 0 && size > (corner ? 1 : 3) && (corner || !of_slots_);
    for (std::size_t i = corner ? 1 : 0; i < size; ++i) {
      // A number with marks between its thousands is refused later, and not passed over here.
      const bool digits =
          !cells.text[i].empty() && cells.text[i][0] >= '0' && cells.text[i][0] <= '9';
      numbers += digits || cells.number(i) ? 1 : 0;
      counting = counting && cells.number(i) == start + static_cast<double>(i);
    }
    if (counting && !corner)
      grid_.notes.push_back(
          fmt::format("{} counts 0, 1, 2, …, so it was read as a header", where_));
    return counting || (!cells.number(0) && (cells.separator == ' ' || 2 * numbers <= size) &&
                        !(is_layer(cells.text[0]) && numbers + 1 == size));
  }

  /// Of several, the last that names the layers' column counts, or else the first.
  void read_heading(const Cells& cells, bool comment) {
    const std::vector<std::size_t> expert =
        columns_named(cells, std::array{"expert", "expert_id", "expert_idx"});
    const std::vector<std::size_t> count = columns_named(cells, kCountNames);
    const auto layer = std::ranges::find_if(cells.text, names_layers);
    const bool words = cells.separator == ' ' && layer != cells.text.begin();
    const bool long_form = expert.size() == 1 && count.size() == 1 && !words;
    const bool labelled = layer != cells.text.end() && !words && cells.text.size() > 2;
    if (!long_form && !labelled && (words || comment || width_ > 0 || cells.text.size() < 3))
      return;
    if (!long_form && expert.size() == 1 && cells.text[expert[0]].back() > '9')
      refuse(
          "{}: has a column of experts, but none named \"count\"; or it should have a row a layer",
          where_);
    long_form_ = long_form;
    expert_ = expert;
    count_ = count;
    layer_.assign(layer == cells.text.end() ? 0 : 1, layer - cells.text.begin());
    width_ = cells.text.size();
    passed_over_.clear();
    for (std::size_t i = 0; i < width_; ++i) {
      const std::string_view name = cells.text[i];
      if (names_layers(name) || is_total(name) || (i == 0 && name.empty())) passed_over_.insert(i);
    }
    order_ = by_their_numbers(cells, [&](std::size_t i) { return !passed_over_.contains(i); });
    const auto numbered = [&](std::size_t i) {
      return !cells.text[i].empty() &&
             std::isdigit(static_cast<unsigned char>(cells.text[i].back())) != 0;
    };
    if (const auto odd = std::ranges::find_if_not(order_, numbered);
        labelled && !long_form && odd != order_.end() &&
        std::ranges::count_if(order_, numbered) > 1) {
      refuse("{}: the column \"{}\" is not an expert's; keep only those, and a row a layer", where_,
             cells.text[*odd].substr(0, 40));
    }
  }

  [[nodiscard]] double number(const Cells& cells, std::size_t i) const {
    const std::string_view text = i < cells.text.size() ? cells.text[i] : "";
    const std::optional<double> value = cells.number(i);
    // Beside semicolons, 15.352 and 15,352 may each be a fraction or have a thousands' mark.
    const bool ambiguous =
        cells.separator != ',' && cells.separator != ' ' && text.size() > 4 && text.size() < 8 &&
        text[0] != '0' &&
        text.find_first_of(cells.separator == ';' ? ".," : ",") == text.size() - 4;
    if (!value || ambiguous) {
      refuse(
          "{}: column {} is \"{}\"; write plain numbers, with no other columns and no marks "
          "between thousands",
          where_, i + 1, text.substr(0, 40));
    }
    return *value;
  }

  void add_row(const Cells& cells) {
    // A heading that names no labels may have been a title with commas in it.
    if (rows_ == 1 && (width_ == 0 || passed_over_.empty())) width_ = cells.text.size();
    if (cells.text.size() != width_) {
      refuse("{}: has {}, but the first row has {}; is the file cut off?", where_,
             counted(std::ssize(cells.text), "number"), width_);
    }
    if (order_.size() + passed_over_.size() != width_) {
      order_.clear();
      for (std::size_t i = 0; i < width_; ++i) {
        if (!passed_over_.contains(i)) order_.push_back(i);
      }
    }
    for (const std::size_t i : order_) grid_.numbers.values.push_back(number(cells, i));
    grid_.numbers.experts = std::ssize(order_);
  }

  void add_entry(const Cells& cells) {
    const double expert = number(cells, expert_[0]);
    if (expert < 0 || expert >= 65536 || expert != std::floor(expert))
      refuse("{}: {} is not an expert's number; those are 0 to 65,535", where_, expert);
    const double count = number(cells, count_[0]);
    if (count < 0) refuse("{}: the count is negative", where_);
    entries_[layer_.empty() ? 0 : number(cells, layer_[0])][std::llround(expert)] += count;
    grid_.numbers.experts = std::max<std::int64_t>(grid_.numbers.experts, std::llround(expert) + 1);
  }

  std::string origin_, where_;
  bool of_slots_;
  Grid grid_;
  char separator_ = ',';
  std::int64_t rows_ = 0;
  std::size_t width_ = 0;              ///< the cells of a row, once a header or a row has shown it
  std::set<std::size_t> passed_over_;  ///< columns of labels and totals
  std::vector<std::size_t> order_;     ///< the other columns, by expert
  bool long_form_ = false;
  std::vector<std::size_t> layer_, expert_, count_;
  std::map<double, std::map<std::int64_t, double>> entries_;
};

}  // namespace

void check_counts(Grid& grid, const std::string& origin) {
  const Counts& counts = grid.numbers;
  counts.check(origin);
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

Grid read_grid(const std::filesystem::path& file, bool of_slots) {
  const std::vector<std::string> lines = first_lines(file);
  if (lines.empty()) refuse("{}: is empty", file.string());
  const std::string_view start = trimmed(lines.front());
  if (start.starts_with('{') || start.starts_with('[')) return json_grid(file);
  TableReader reader(file.string(), of_slots);
  for_each_line(file,
                [&](std::string_view line, std::int64_t number) { reader.add(line, number); });
  return reader.finish();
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
