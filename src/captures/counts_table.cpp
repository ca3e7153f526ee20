#include "captures/counts_table.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include "captures/count_entries.h"
#include "core/error.h"
#include "core/text.h"
#include "formats/text_table.h"
#include "routing/assignments.h"

namespace switchyard {
namespace {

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
  TableReader(std::string origin, GivenFields given, bool of_slots)
      : origin_(std::move(origin)), given_(std::move(given)), of_slots_(of_slots) {}

  void add(std::string_view line, std::int64_t number) {
    const bool comment = trimmed(line) == "#" || trimmed(line).starts_with("# ");
    // A header comes again where files were joined.
    if (rows_ > 0 && (comment || line == header_)) return;
    // numpy writes a header as a comment.
    line = comment ? trimmed(line).substr(1) : line.substr(0, line.find(" # "));
    const Cells cells = rows_ > 0 ? Cells(line, separator_) : Cells(line);
    if (cells.text.empty() || is_total(cells.text[0])) return;
    where_ = fmt::format("{}:{}", origin_, number);
    if (rows_ == 0 && (comment || is_heading(cells))) {
      if (read_heading(cells, comment)) header_ = line;
      return;
    }
    if (rows_ == 0 && !long_form_ && !given_.empty())
      refuse("{}: has no header with the names that --column gives", where_);
    separator_ = cells.separator;
    if (rows_++ == 0 && is_layer(cells.text[0])) {
      passed_over_.insert(0);
      layer_column_ = 0;
    }
    long_form_ ? add_entry(cells, *long_form_) : add_row(cells, line);
  }

  Grid finish() {
    if (rows_ == 0)
      refuse("{}: has no numbers; a table has a row a layer, and a column an expert", origin_);
    if (long_form_) return entries_.grid(origin_, "a table");
    grid_.numbers.steps = 1;
    grid_.numbers.layers = rows_;
    grid_.description = "a table";
    check_blanks();
    sort_layers();
    if (!of_slots_) spread_experts();
    return std::move(grid_);
  }

 private:
  /// A title, or a header of names or of the experts' numbers.
  bool is_heading(const Cells& cells) {
    const std::size_t size = cells.text.size() - (is_total(cells.text.back()) ? 1 : 0);
    const bool corner = cells.text[0].empty() || names_layers(cells.text[0]);
    std::size_t numbers = 0;
    bool counting = width_ == 0 && size > (corner ? 1 : 3) && (corner || !of_slots_);
    for (std::size_t i = corner ? 1 : 0; i < size; ++i) {
      // A number with marks between its thousands is refused later, and not passed over here.
      const bool digits =
          !cells.text[i].empty() && cells.text[i][0] >= '0' && cells.text[i][0] <= '9';
      numbers += digits || cells.number(i) ? 1 : 0;
      // After a corner, experts may be missing.
      const double before = i > 1 ? cells.number(i - 1).value_or(-1) : -1;
      counting = counting && (corner ? cells.number(i) > before : cells.number(i) == double(i));
    }
    if (counting && !corner)
      grid_.notes.push_back(
          fmt::format("{} counts 0, 1, 2, …, so it was read as a header", where_));
    return counting || (!cells.number(0) && (cells.separator == ' ' || 2 * numbers <= size) &&
                        !(is_layer(cells.text[0]) && numbers + 1 == size));
  }

  /// Of several, the last that names the layers' column counts, or else the first. Returns whether
  /// this one does.
  bool read_heading(const Cells& cells, bool comment) {
    const Fields fields(cells.text, given_);
    const std::vector<std::size_t>& expert = fields[Field::experts];
    const auto layer = std::ranges::find_if(cells.text, names_layers);
    const bool words = cells.separator == ' ' && layer != cells.text.begin();
    const bool long_form = expert.size() == 1 && fields[Field::count].size() == 1 && !words;
    const bool labelled = layer != cells.text.end() && !words && cells.text.size() > 2;
    if (!long_form && !labelled && (words || comment || width_ > 0 || cells.text.size() < 3))
      return false;
    if (long_form || !given_.empty()) fields.check(where_);
    if (!long_form && expert.size() == 1 && cells.text[expert[0]].back() > '9')
      fields.refuse_without(Field::count, where_);
    if (!long_form && expert.empty() && fields[Field::count].size() == 1)
      fields.refuse_without(Field::experts, where_);
    long_form_ = long_form ? std::optional(fields) : std::nullopt;
    layer_column_.reset();
    if (layer != cells.text.end()) layer_column_ = layer - cells.text.begin();
    width_ = cells.text.size();
    passed_over_.clear();
    for (std::size_t i = 0; i < width_; ++i) {
      const std::string_view name = cells.text[i];
      if (names_layers(name) || is_total(name) || (i == 0 && name.empty())) passed_over_.insert(i);
    }
    order_ = by_their_numbers(cells.text, [&](std::size_t i) { return !passed_over_.contains(i); });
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
    experts_.clear();
    for (const std::size_t i : order_) experts_.push_back(last_number(cells.text[i]));
    return true;
  }

  [[nodiscard]] double number(const Cells& cells, std::size_t i) const {
    const std::string_view text = i < cells.text.size() ? cells.text[i] : "";
    const std::optional<double> value = cells.number(i);
    // Beside semicolons, 15.352 and 15,352 may each be a fraction or have a thousands' mark.
    const bool ambiguous =
        cells.separator != ',' && cells.separator != ' ' && text.size() > 4 && text.size() < 8 &&
        text[0] != '0' &&
        text.find_first_of(cells.separator == ';' ? ".," : ",") == text.size() - 4;
    const auto is_list = [](std::string_view cell) { return cell.starts_with('['); };
    if (!value && !long_form_ &&
        (std::ranges::any_of(cells.text, is_list) ||
         (!header_.empty() && text.find_first_of("0123456789") == std::string_view::npos))) {
      refuse(
          "{}: column {} is \"{}\", which is no count; if this is a route log, add --as log "
          "--column experts=NAME",
          where_, i + 1, text.substr(0, 40));
    }
    if (!value || ambiguous) {
      refuse(
          "{}: column {} is \"{}\"; write plain numbers, with no other columns and no marks "
          "between thousands",
          where_, i + 1, text.substr(0, 40));
    }
    return *value;
  }

  void add_row(const Cells& cells, std::string_view line) {
    // A heading that names no labels may have been a title with commas in it.
    if (rows_ == 1 && (width_ == 0 || passed_over_.empty())) width_ = cells.text.size();
    const bool ends_blank =
        !header_.empty() && !of_slots_ && cells.text.size() < width_ &&
        std::cmp_greater_equal(std::ranges::count(line, separator_) + 1, width_);
    if (cells.text.size() != width_ && !ends_blank) {
      refuse("{}: has {}, but the first row has {}; is the file cut off?", where_,
             counted(std::ssize(cells.text), "number"), width_);
    }
    if (order_.size() + passed_over_.size() != width_) {
      order_.clear();
      experts_.clear();
      for (std::size_t i = 0; i < width_; ++i) {
        if (!passed_over_.contains(i)) order_.push_back(i);
      }
    }
    for (const std::size_t i : order_) {
      const bool blank =
          !header_.empty() && !of_slots_ && (i >= cells.text.size() || cells.text[i].empty());
      if (blank && first_blank_.empty()) first_blank_ = fmt::format("{}: column {}", where_, i + 1);
      grid_.numbers.values.push_back(blank ? 0 : number(cells, i));
    }
    check_count_limit(std::ssize(grid_.numbers.values), where_);
    grid_.numbers.experts = std::ssize(order_);
    if (!layer_column_ || *layer_column_ >= cells.text.size()) return;
    if (const std::string_view label = cells.text[*layer_column_];
        !label.empty() && !labels_.emplace(label, rows_ - 1).second) {
      refuse("{}: the layer \"{}\" comes again; add its rows up or, for a route log, add --as log",
             where_, label.substr(0, 40));
    }
  }

  void add_entry(const Cells& cells, const Fields& fields) {
    const auto value = [&](Field field) { return number(cells, fields[field][0]); };
    if (cells.text.size() > width_)
      refuse("{}: has more cells than the header; write numbers without commas", where_);
    std::int64_t layer = 0;
    if (fields.has(Field::layer)) {
      const std::size_t i = fields[Field::layer][0];
      layer = i < cells.text.size() ? layer_in(cells.text[i]) : -1;
    }
    // Steps that are not numbered are added up.
    const double step =
        fields.has(Field::step) ? cells.number(fields[Field::step][0]).value_or(0) : 0;
    entries_.add(step, layer, value(Field::experts), value(Field::count), where_);
  }

  [[nodiscard]] std::span<const double> row(std::int64_t layer) const {
    return std::span(grid_.numbers.values).subspan(layer * order_.size(), order_.size());
  }

  /// A pivot table leaves an idle expert's cell empty. If it was a count that got lost instead, the
  /// layers' totals differ.
  void check_blanks() {
    if (first_blank_.empty()) return;
    std::set<double> totals;
    for (std::int64_t layer = 0; layer < rows_; ++layer)
      totals.insert(std::reduce(row(layer).begin(), row(layer).end()));
    if (rows_ == 1 || totals.size() > 1)
      refuse("{} is empty; write its count, or 0 for an idle expert", first_blank_);
    grid_.omits_idle = true;
  }

  /// Labels that were sorted as text have layer 10 before layer 2.
  void sort_layers() {
    std::map<std::int64_t, std::int64_t> rows;
    std::set<std::string> wordings;
    for (const auto& [label, at] : labels_) {
      rows.emplace(layer_in(label), at);
      std::string wording = label;
      std::erase_if(wording, [](char c) { return c >= '0' && c <= '9'; });
      wordings.insert(wording);
    }
    if (std::ssize(rows) != rows_ || rows.contains(-1) || wordings.size() > 1) return;
    std::vector<double> sorted;
    for (const auto& [layer, at] : rows) std::ranges::copy(row(at), std::back_inserter(sorted));
    grid_.numbers.values = std::move(sorted);
  }

  /// Puts each column at the number in its name.
  void spread_experts() {
    if (experts_.empty() || experts_.front() < 0 || experts_.back() >= kMaxExperts ||
        std::ranges::adjacent_find(experts_, std::greater_equal()) != experts_.end())
      return;
    const std::int64_t experts = experts_.back() + 1;
    check_count_limit(rows_ * experts, origin_);
    std::vector<double> spread(rows_ * experts);
    grid_.listed.resize(experts);
    for (std::size_t i = 0; i < experts_.size(); ++i) {
      grid_.listed[experts_[i]] = true;
      for (std::int64_t layer = 0; layer < rows_; ++layer)
        spread[layer * experts + experts_[i]] = row(layer)[i];
    }
    grid_.numbers = {1, rows_, experts, std::move(spread)};
    grid_.omits_idle |= std::count(grid_.listed.begin() + 1, grid_.listed.end(), false) > 0;
  }

  std::string origin_, where_;
  GivenFields given_;
  bool of_slots_;
  Grid grid_;
  std::string header_;
  char separator_ = ',';
  std::int64_t rows_ = 0;
  std::size_t width_ = 0;  ///< the cells of a row, once a header or a row has shown it

  // Of a table with a row a layer.
  std::set<std::size_t> passed_over_;  ///< columns of labels and totals
  std::vector<std::size_t> order_;     ///< the other columns, by expert
  std::vector<std::int64_t> experts_;  ///< the numbers in their names
  std::optional<std::size_t> layer_column_;
  std::map<std::string, std::int64_t> labels_;  ///< each layer's row
  std::string first_blank_;

  // Of one with a row for each layer and expert.
  std::optional<Fields> long_form_;
  CountEntries entries_;
};

}  // namespace

Grid table_grid(const std::filesystem::path& file, const GivenFields& given, bool of_slots) {
  TableReader reader(file.string(), given, of_slots);
  for_each_line(file,
                [&](std::string_view line, std::int64_t number) { reader.add(line, number); });
  return reader.finish();
}

}  // namespace switchyard
