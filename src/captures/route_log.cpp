#include "captures/route_log.h"

#include <fmt/format.h>

#include <cmath>

#include "captures/log_spool.h"
#include "formats/json.h"
#include "formats/text_table.h"

namespace switchyard {
namespace {

constexpr std::array kExpertNames = {
    "topk_ids",         "expert_ids",     "experts",   "topk_experts",
    "selected_experts", "routed_experts", "expert_id", "expert"};
constexpr std::array kWeightNames = {"topk_weights",    "gate_weights", "weights", "weight",
                                     "routing_weights", "scores",       "score"};
constexpr std::array kLayerNames = {"layer", "layer_id", "layer_idx", "layer_index"};
constexpr std::array kDocumentNames = {"req_id", "request_id", "document", "doc_id", "seq_id"};
constexpr std::array kTokenNames = {"token_idx", "token_index", "position", "token"};
constexpr std::array kChoiceNames = {"choice", "k"};

std::int64_t layer_number(double value, const std::string& where) {
  if (!(value >= 0 && value < 1e6) || value != std::floor(value))
    refuse("{}: the layer is not a whole number from 0", where);
  return static_cast<std::int64_t>(value);
}

/// Returns false for a line that is about something else.
bool add_json(std::string_view line, const std::string& where, std::int64_t number,
              LogSpool& spool) {
  const nlohmann::json record = parse_json(line, where, "is not one JSON object on one line");
  const nlohmann::json* const ids = member(record, kExpertNames);
  const nlohmann::json* const layer = member(record, kLayerNames);
  if (ids == nullptr && layer != nullptr)
    refuse("{}: names a layer, but no experts as \"topk_ids\" or \"expert_ids\"", where);
  if (ids == nullptr || (!ids->is_array() && layer == nullptr)) return false;
  const auto name = [&](std::span<const char* const> keys) {
    const nlohmann::json* const value = member(record, keys);
    return value != nullptr && value->is_primitive() ? value->dump() : "";
  };
  Numbers experts = numbers_of(*ids, where + ": the experts");
  const nlohmann::json* const given = member(record, kWeightNames);
  const Numbers weights =
      given != nullptr ? numbers_of(*given, where + ": the weights") : Numbers();
  if (given != nullptr && weights.shape != experts.shape)
    refuse("{}: the weights do not have the shape of the experts", where);
  if (experts.shape.empty()) experts.shape = {1};
  if (layer != nullptr && experts.shape.size() == 3)
    refuse("{}: names one layer, but its experts are [token, layer, choice]", where);

  // With a layer, the experts are [choice] or [token, choice]; without, [token, layer, choice] or
  // the last one or two of those.
  const std::int64_t k = experts.shape.back();
  const std::int64_t layers =
      layer != nullptr || experts.shape.size() == 1 ? 1 : experts.shape.end()[-2];
  const std::int64_t first_layer =
      layer == nullptr ? 0 : layer_number(layer->is_number() ? layer->get<double>() : -1, where);
  LogRow row{0, name(kDocumentNames), name(kTokenNames)};
  for (std::int64_t at = 0; at < std::ssize(experts.values); at += k) {
    row.layer = first_layer + at / k % layers;
    row.experts.assign(&experts.values[at], &experts.values[at] + k);
    if (given != nullptr) row.weights.assign(&weights.values[at], &weights.values[at] + k);
    spool.add(row, number);
  }
  return true;
}

/// A table with a column for each choice, a list in one cell, or a row for each choice.
class LogTable {
 public:
  explicit LogTable(const Cells& header)
      : separator_(header.separator),
        size_(header.text.size()),
        experts_(columns_named(header, kExpertNames)),
        weights_(columns_named(header, kWeightNames)),
        layer_(columns_named(header, kLayerNames)),
        document_(columns_named(header, kDocumentNames)),
        token_(columns_named(header, kTokenNames)),
        choice_(columns_named(header, kChoiceNames)) {}

  /// A table of counts may also have columns named expert_0, expert_1, …, but none for tokens.
  [[nodiscard]] bool is_log(const Cells& header) const {
    const bool by_token = !token_.empty() || !document_.empty() || !weights_.empty();
    return !experts_.empty() && columns_named(header, kCountNames).empty() &&
           (by_token || (experts_.size() == 1 && size_ == 1 + layer_.size() + choice_.size()));
  }

  void add(std::string_view line, const std::string& where, std::int64_t number, LogSpool& spool) {
    const Cells cells(line, separator_);
    if (cells.text.empty()) return;
    if (cells.text.size() > size_)
      refuse("{}: has more cells than the header; put a list in quotes", where);
    const auto text = [&](const std::vector<std::size_t>& columns) {
      return std::string(
          columns.empty() || columns[0] >= cells.text.size() ? "" : cells.text[columns[0]]);
    };
    LogRow row{layer_.empty() ? 0 : layer_number(cells.number(layer_[0]).value_or(-1), where),
               text(document_), text(token_), numbers(cells, experts_, false, where),
               numbers(cells, weights_, true, where)};
    const double choice = choice_.empty() ? NAN : cells.number(choice_[0]).value_or(NAN);
    const bool same_token = row.layer == open_.layer && row.document == open_.document &&
                            row.token == open_.token && !(choice <= last_choice_);
    last_choice_ = choice;
    if (open_line_ > 0 && row.experts.size() == 1 && same_token &&
        !(token_.empty() && choice_.empty())) {
      open_.experts.push_back(row.experts[0]);
      open_.weights.insert(open_.weights.end(), row.weights.begin(), row.weights.end());
      return;
    }
    if (open_line_ == 0) first_choice_ = choice;
    if (row.experts.size() == 1 && choice > first_choice_)
      refuse("{}: a token's choices are not together; sort the log by token and layer", where);
    finish(spool);
    open_ = std::move(row);
    open_line_ = number;
  }

  void finish(LogSpool& spool) {
    if (open_line_ > 0) spool.add(open_, std::exchange(open_line_, 0));
  }

 private:
  static std::vector<double> numbers(const Cells& cells, const std::vector<std::size_t>& columns,
                                     bool decimals, const std::string& where) {
    std::vector<double> values;
    for (const std::size_t column : columns) {
      if (const auto one = cells.number(column); one && (decimals || *one == std::floor(*one))) {
        values.push_back(*one);
        continue;
      }
      std::string list(column < cells.text.size() ? cells.text[column] : "");
      std::ranges::replace_if(
          list,
          [](char c) { return std::string_view("[](),;|").find(c) != std::string_view::npos; },
          ' ');
      const Cells items(list, ' ');
      for (std::size_t i = 0; i < std::max<std::size_t>(1, items.text.size()); ++i) {
        const auto value = items.number(i);
        if (!value) refuse("{}: column {} is not a number, nor a list of them", where, column + 1);
        values.push_back(*value);
      }
    }
    return values;
  }

  char separator_;
  std::size_t size_;
  std::vector<std::size_t> experts_, weights_, layer_, document_, token_, choice_;
  LogRow open_;
  std::int64_t open_line_ = 0;
  double first_choice_ = NAN, last_choice_ = NAN;
};

/// The names in a log's header, or in its first record, that mean nothing here.
std::vector<std::string> unread_fields(std::string_view line) {
  std::vector<std::string> names;
  if (!trimmed(line).starts_with('{')) {
    for (const std::string_view name : Cells(line).text) names.emplace_back(name);
  } else {
    for (const nlohmann::json record = nlohmann::json::parse(line);
         const auto& item : record.items())
      names.push_back(item.key());
  }
  std::erase_if(names, [](const std::string& name) {
    using Known = std::span<const char* const>;
    const Cells one(name, '\n');
    return name == "type" ||
           std::ranges::any_of(std::array<Known, 6>{kExpertNames, kWeightNames, kLayerNames,
                                                    kDocumentNames, kTokenNames, kChoiceNames},
                               [&](Known known) { return !columns_named(one, known).empty(); });
  });
  return names;
}

}  // namespace

bool opens_route_log(std::string_view line) {
  if (!trimmed(line).starts_with('{')) {
    const Cells header(line);
    return LogTable(header).is_log(header);
  }
  const auto record = nlohmann::json::parse(line, nullptr, false);
  const nlohmann::json* const ids = member(record, kExpertNames);
  return ids != nullptr && (ids->is_array() || member(record, kLayerNames) != nullptr);
}

Recording read_route_log(const std::filesystem::path& file, const std::filesystem::path& output) {
  const auto spool = std::make_shared<LogSpool>(file.string(), output);
  std::optional<LogTable> table;
  std::string header;
  std::vector<std::string> unread;
  bool json = false;
  std::int64_t others = 0;
  for_each_line(file, [&](std::string_view line, std::int64_t number) {
    const std::string where = fmt::format("{}:{}", file.string(), number);
    if (trimmed(line).starts_with('#') || line == header) return;
    if (table) return table->add(line, where, number, *spool);
    json = json || trimmed(line).starts_with('{');
    if (json) {
      const bool first = spool->empty();
      others += add_json(line, where, number, *spool) ? 0 : 1;
      if (first && !spool->empty()) unread = unread_fields(line);
    } else if (const Cells cells(line); !columns_named(cells, kExpertNames).empty() &&
                                        (cells.separator != ' ' || opens_route_log(line))) {
      table.emplace(cells);
      header = line;
      unread = unread_fields(line);
    }
  });
  if (table) table->finish(*spool);
  const std::vector<std::int64_t> layers = spool->layers();
  if (layers.empty()) {
    refuse(
        R"({}: has no token's experts; write lines like {{"layer": 0, "topk_ids": [3, 1]}}, or a )"
        "table with a header like token,layer,expert_0,expert_1",
        file.string());
  }
  Recording recording{file.string(), spool->finish(), [spool](std::int64_t first, std::int64_t n) {
                        return spool->read(first, n);
                      }};
  if (!unread.empty())
    recording.notes.push_back("fields that were not read: " + joined(unread, ", ").substr(0, 200));
  if (3 * spool->doubled() > recording.shape.rows * recording.shape.layers)
    recording.notes.emplace_back(
        "many rows repeat the one before, token and all; did several ranks log the same?");
  if (others > 0)
    recording.notes.push_back(
        fmt::format("passed over {} without experts", counted(others, "line")));
  if (layers.back() + 1 != std::ssize(layers)) {
    recording.notes.push_back(
        fmt::format("the log's layers {} are numbered from 0", fmt::join(layers, ", ")));
  }
  return recording;
}

}  // namespace switchyard
