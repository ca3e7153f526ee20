#include "captures/route_log.h"

#include <fmt/format.h>

#include <cmath>

#include "captures/json_record.h"
#include "captures/log_table.h"
#include "captures/responses.h"
#include "core/interrupt.h"
#include "formats/json.h"

namespace switchyard {
namespace {

/// `experts` is [token, layer, choice], or the last one or two of those axes. `row` has the rest.
void add_rows(const Numbers& experts, const Numbers& weights, std::int64_t layers, LogRow row,
              std::int64_t line, LogSpool& spool) {
  const std::int64_t k = experts.shape.back();
  const std::int64_t first_layer = row.layer;
  for (std::int64_t at = 0; at < std::ssize(experts.values); at += k) {
    if (at / k % 4096 == 4095) check_interrupt();
    row.layer = first_layer + at / k % layers;
    row.experts.assign(&experts.values[at], &experts.values[at] + k);
    if (!weights.values.empty()) row.weights.assign(&weights.values[at], &weights.values[at] + k);
    spool.add(row, line);
  }
}

void add_record(const RecordFields& record, const std::string& where, std::int64_t line,
                LogSpool& spool) {
  const auto name = [&](Field field) {
    const nlohmann::json* const value = record[field];
    return value != nullptr && value->is_primitive() ? value->dump() : "";
  };
  Numbers experts = numbers_of(*record[Field::experts], where + ": the experts");
  const nlohmann::json* const given = record[Field::weights];
  const Numbers weights =
      given != nullptr ? numbers_of(*given, where + ": the weights") : Numbers();
  if (given != nullptr && weights.shape != experts.shape) {
    refuse("{}: the weights do not have the shape of the experts; `--column weights=` ignores them",
           where);
  }
  const bool one_layer = record[Field::layer] != nullptr;
  if (one_layer && experts.shape.size() == 3)
    refuse("{}: names one layer, but its experts are [token, layer, choice]", where);

  LogRow row{record.layer(), name(Field::document), name(Field::token)};
  if (experts.shape.empty()) {
    row.experts = experts.values;
    row.weights = weights.values;
    const nlohmann::json* const choice = record[Field::choice];
    const nlohmann::json* const token = record[Field::token];
    if (choice != nullptr && choice->is_number())
      return spool.add_choice(std::move(row), choice->get<double>(), line);
    // A token's text may come twice in a row, but its position does not.
    if (token != nullptr && token->is_number()) return spool.add_choice(std::move(row), NAN, line);
    return spool.add(row, line);
  }
  // Beside a layer, two axes are [token, choice].
  add_rows(experts, weights, one_layer || experts.shape.size() == 1 ? 1 : experts.shape.end()[-2],
           std::move(row), line, spool);
}

void note_unread(const Fields& fields, std::vector<std::string>& notes) {
  if (const std::vector<std::string> unread = fields.unread(); !unread.empty()) {
    notes.push_back(fmt::format("fields that were not read: {}; --column {}=NAME would read one",
                                joined(unread, ", ").substr(0, 200),
                                fields.has(Field::layer) ? "FIELD" : "layer"));
  }
}

void read_records(const std::filesystem::path& file, const LogHints& hints, LogSpool& spool,
                  std::vector<std::string>& notes) {
  RecordFields fields(hints.fields);
  std::int64_t sequences = 0;
  std::int64_t others = 0;
  std::int64_t without_prompt = 0;
  std::optional<bool> by_layer;  // as the first record with experts is
  for_each_record(file, [&](const nlohmann::json& record, const std::string& where, auto line) {
    if (is_response(record)) {
      const ResponseIds found = ids_of_response(record, {hints.layers, hints.top_k}, where);
      without_prompt += found.lacks_prompt ? 1 : 0;
      for (const Numbers& ids : found.sequences)
        add_rows(ids, {}, ids.shape[1], {0, std::to_string(sequences++)}, line, spool);
      return;
    }
    fields.look_at(record);
    if (!fields.has_choices()) {
      if (fields[Field::layer] != nullptr) {
        fields.fields().check(where);
        fields.fields().refuse_without(Field::experts, where);
      }
      ++others;
      return;
    }
    if (!by_layer) {
      by_layer = fields[Field::layer] != nullptr;
      fields.fields().check(where);
      note_unread(fields.fields(), notes);
    }
    if (by_layer != (fields[Field::layer] != nullptr))
      refuse("{}: some records name their layer, and others do not", where);
    add_record(fields, where, line, spool);
  });
  if (others > 0)
    notes.push_back(fmt::format("passed over {} without experts", counted(others, "record")));
  if (without_prompt > 0) {
    notes.push_back(fmt::format("in {}, routed_experts has fewer tokens than the usage counts",
                                counted(without_prompt, "response")));
  }
}

void read_log_table(const std::filesystem::path& file, const GivenFields& given, LogSpool& spool,
                    std::vector<std::string>& notes) {
  std::optional<LogTable> table;
  std::optional<std::pair<Fields, std::string>> likeliest;  // of the lines without experts
  std::string header;
  for_each_line(file, [&](std::string_view line, std::int64_t number) {
    const std::string where = fmt::format("{}:{}", file.string(), number);
    if (line == header) return;
    if (table) return table->add(line, where, number, spool);
    if (trimmed(line).starts_with('#')) return;
    const Cells cells(line);
    const LogTable named(cells, given);
    if (named.fields().has(Field::experts) && (cells.separator != ' ' || named.is_log())) {
      named.fields().check(where);
      note_unread(named.fields(), notes);
      table = named;
      header = line;
    } else if (!likeliest && cells.separator != ' ' &&
               (named.is_log() || named.fields().has(Field::layer))) {
      likeliest.emplace(named.fields(), where);
    }
  });
  if (table) return table->finish();
  if (!likeliest) return;
  if (given.contains(Field::experts)) likeliest->first.check(likeliest->second);
  likeliest->first.refuse_without(Field::experts, likeliest->second);
}

bool holds_json(const std::filesystem::path& file) {
  return std::ranges::any_of(first_lines(file), [](const std::string& line) {
    return trimmed(line).starts_with('{') || opens_long_value(line);
  });
}

/// Such a key is also there, as null, where a server was not asked to fill it.
bool names_routed_experts(std::string_view line) {
  return line.find("\"routed_experts\"") != std::string_view::npos ||
         line.find("\"prompt_routed_experts\"") != std::string_view::npos;
}

}  // namespace

bool is_route_log(const std::filesystem::path& file, const GivenFields& given) {
  RecordFields fields(given);
  for (const std::string& line : first_lines(file)) {
    if (opens_long_value(line)) {
      const std::string text = read_text(file, kJsonLimit);
      if (names_routed_experts(text) || trimmed(line) == "{") return names_routed_experts(text);
      const std::size_t next = text.find_first_not_of(" \t\r\n", text.find('[') + 1);
      if (next == std::string::npos || text[next] != '{') return false;
      fields.look_at(parse_json(text, file.string(), "is not JSON").front());
      return !fields.fields().has(Field::count) || fields.fields().has(Field::token);
    }
    if (!trimmed(line).starts_with('{')) {
      if (LogTable(Cells(line), given).is_log()) return true;
      continue;
    }
    if (names_routed_experts(line)) return true;
    const auto has_key = [&](const char* key) { return line.find(key) != std::string::npos; };
    if (has_key("\"logical_count\"") || has_key("\"phy2log\"") ||
        has_key("\"physical_to_logical_map\"") || !trimmed(line).ends_with('}'))
      continue;
    if (line.size() > kLineLimit) return true;  // and not worth parsing twice
    const nlohmann::json record = parse_json(line, file.string(), "is not JSON");
    fields.look_at(record);
    if (fields.has_counts()) return false;
    if (fields.has_choices() || fields[Field::layer] != nullptr || record.contains("meta_info") ||
        record.contains("choices"))
      return true;
  }
  return false;
}

std::vector<Recording> read_route_logs(std::span<const std::string> files, const LogHints& hints,
                                       const std::filesystem::path& output) {
  const auto waiting = std::make_shared<SpoolFile>(output);
  std::vector<Recording> recordings;
  std::vector<std::int64_t> first_layers;
  for (const std::string& file : files) {
    const auto spool = std::make_shared<LogSpool>(file, waiting);
    std::vector<std::string> notes;
    if (holds_json(file)) {
      read_records(file, hints, *spool, notes);
    } else {
      read_log_table(file, hints.fields, *spool, notes);
    }
    const TraceShape shape = spool->finish();
    if (shape.rows == 0) {
      refuse(
          R"({}: has no token's experts; write lines like {{"layer": 0, "topk_ids": [3, 1]}}, or a )"
          "table with a header like token,layer,expert_0,expert_1. A server sends routed_experts "
          "if it has --enable-return-routed-experts",
          file);
    }
    if (3 * spool->doubled() > shape.rows * shape.layers)
      notes.emplace_back(
          "many rows repeat the one before, token and all, as when several ranks log the same");
    const std::vector<std::int64_t> layers = spool->layers();
    if (first_layers.empty()) first_layers = layers;
    if (layers != first_layers && layers.size() == first_layers.size()) {
      refuse("{}: has other layers than {}; join the logs of the same tokens in one file", file,
             files.front());
    }
    if (layers.back() + 1 != std::ssize(layers))
      notes.push_back(
          fmt::format("the log's layers {} are numbered from 0", fmt::join(layers, ", ")));
    recordings.push_back(
        {file, shape, [spool](std::int64_t first, std::int64_t n) { return spool->read(first, n); },
         std::move(notes)});
  }
  return recordings;
}

}  // namespace switchyard
