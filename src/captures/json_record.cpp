#include "captures/json_record.h"

#include "core/interrupt.h"
#include "formats/json.h"
#include "formats/text_file.h"

namespace switchyard {

void RecordFields::look_at(const nlohmann::json& record) {
  std::vector<std::string_view> keys;
  values_.clear();
  for (auto item = record.begin(); record.is_object() && item != record.end(); ++item) {
    if (item->is_null()) continue;
    keys.emplace_back(item.key());
    values_.push_back(&*item);
  }
  if (!std::ranges::equal(keys, fields_.names())) fields_ = Fields(keys, given_);
}

std::int64_t RecordFields::layer() const {
  const nlohmann::json* const layer = (*this)[Field::layer];
  if (layer == nullptr) return 0;
  if (layer->is_string()) return layer_in(layer->get_ref<const std::string&>());
  return is_whole(*layer, 0, 1e6) ? layer->get<std::int64_t>() : -1;
}

bool RecordFields::has_counts() const {
  const nlohmann::json* const count = (*this)[Field::count];
  const nlohmann::json* const experts = (*this)[Field::experts];
  if (count == nullptr || fields_.has(Field::token)) return false;
  if (count->is_number())
    return experts != nullptr && experts->is_number() && fields_.has(Field::layer);
  // A list of "tokens" is of their ids.
  return count->is_array() && fields_.has(Field::layer) &&
         folded(fields_.names()[fields_[Field::count][0]]) != "tokens";
}

bool RecordFields::has_choices() const {
  const nlohmann::json* const experts = (*this)[Field::experts];
  return experts != nullptr && (experts->is_array() || fields_.has(Field::layer)) && !has_counts();
}

bool opens_long_value(std::string_view line) {
  line = trimmed(line);
  if (line == "{" || line == "[") return true;
  return line.starts_with('[') && trimmed(line.substr(1)).starts_with('{');
}

void for_each_record(
    const std::filesystem::path& file,
    const std::function<void(const nlohmann::json&, const std::string&, std::int64_t)>& visit) {
  const std::string origin = file.string();
  if (const auto lines = first_lines(file, 1); !lines.empty() && opens_long_value(lines[0])) {
    const nlohmann::json root = parse_json(read_text(file, kJsonLimit), origin, "is not JSON");
    if (!root.is_array()) return visit(root, origin, 1);
    for (std::int64_t i = 1; i <= std::ssize(root); ++i) {
      check_interrupt();
      visit(root[i - 1], fmt::format("{}, record {}", origin, i), i);
    }
    return;
  }
  bool begun = false;
  for_each_line(file, [&](std::string_view line, std::int64_t number) {
    begun = begun || trimmed(line).starts_with('{');
    if (!begun || trimmed(line).starts_with('#')) return;
    const std::string where = fmt::format("{}:{}", origin, number);
    visit(parse_json(line, where, "is not one JSON object on one line"), where, number);
  });
}

}  // namespace switchyard
