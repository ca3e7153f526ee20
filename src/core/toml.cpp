#include "core/toml.h"

#include <toml++/toml.h>

#include <algorithm>
#include <cmath>
#include <sstream>

#include "core/error.h"
#include "core/text.h"
#include "core/toml_limits.h"

namespace switchyard {
namespace {

std::string dotted(const std::string& table, std::string_view name) {
  return table.empty() ? std::string(name) : fmt::format("{}.{}", table, name);
}

Node convert(const toml::node& from, const std::string& key, const std::string& origin,
             bool has_lines) {
  const bool located = has_lines && !key.empty();
  Node node{false, key, located ? fmt::format("{}:{}", origin, from.source().begin.line) : origin};
  if (const auto* table = from.as_table()) {
    std::vector<std::pair<std::string_view, const toml::node*>> entries;
    for (const auto& [name, entry] : *table) entries.emplace_back(name.str(), &entry);
    std::ranges::stable_sort(entries, [](const auto& a, const auto& b) {
      return a.second->source().begin < b.second->source().begin;
    });
    auto& converted = node.value.emplace<Node::Table>().entries;
    for (const auto& [name, entry] : entries) {
      converted.push_back(convert(*entry, dotted(key, name), origin, has_lines));
    }
  } else if (const auto* array = from.as_array()) {
    auto& items = node.value.emplace<Node::List>().items;
    for (const toml::node& item : *array) items.push_back(convert(item, key, origin, has_lines));
  } else if (const auto* flag = from.as_boolean()) {
    node.value = flag->get();
  } else if (const auto* integer = from.as_integer()) {
    node.value = integer->get();
  } else if (const auto* number = from.as_floating_point()) {
    node.value = number->get();
  } else if (const auto* text = from.as_string()) {
    node.value = text->get();
  } else {
    refuse("{} is a date or a time, which no key takes; put text in quotes", node.subject());
  }
  return node;
}

template <class T>
const T& get(const Node& node, std::string_view expected) {
  if (!node.is<T>()) {
    refuse("{} must be {}, not {}", node.subject(), expected,
           node.is<Node::Table>() ? "a table" : abridged(node.toml(), 200));
  }
  return std::get<T>(node.value);
}

std::string_view line_of(std::string_view text, std::size_t line) {
  for (; line > 1 && text.find('\n') != std::string_view::npos; --line) {
    text.remove_prefix(text.find('\n') + 1);
  }
  return trimmed(text.substr(0, std::min<std::size_t>(text.find('\n'), 100)));
}

}  // namespace

bool Node::flag() const { return get<bool>(*this, "true or false"); }

std::int64_t Node::integer(std::int64_t least, std::int64_t most) const {
  const auto* real = std::get_if<double>(&value);
  const bool whole = real != nullptr && std::abs(*real) < 0x1p53 && *real == std::floor(*real);
  const auto n =
      whole ? static_cast<std::int64_t>(*real) : get<std::int64_t>(*this, "a whole number");
  if (n < least || n > most) {
    refuse("{} must be from {} to {}, not {}", subject(), with_commas(least), with_commas(most), n);
  }
  return n;
}

double Node::number(double least, double most) const {
  const double x = is<std::int64_t>() ? static_cast<double>(std::get<std::int64_t>(value))
                                      : get<double>(*this, "a number");
  if (!(x >= least && x <= most))
    refuse("{} must be from {} to {}, not {}", subject(), least, most, x);
  return x;
}

const std::string& Node::text() const { return get<std::string>(*this, "text in quotes"); }

std::size_t Node::choice(std::span<const std::string> names) const {
  return find_name(get<std::string>(*this, "one of " + joined(names, ", ")), names, where, key);
}

const std::vector<Node>& Node::list() const { return get<List>(*this, "a list in [ ]").items; }

const std::vector<Node>& Node::table() const { return get<Table>(*this, "a table").entries; }

const Node* Node::find(std::string_view name) const {
  const auto found = std::ranges::find(table(), dotted(key, name), &Node::key);
  return found == table().end() ? nullptr : &*found;
}

const Node& Node::require(std::string_view name, std::string_view example) const {
  const Node* found = find(name);
  if (found == nullptr) {
    refuse("{}: {} is missing; add it, as in {}", where, dotted(key, name), example);
  }
  return *found;
}

void Node::allow_only(std::span<const std::string> names) const {
  std::vector<std::string> known;
  for (const std::string& name : names) known.push_back(dotted(key, name));
  for (const Node& entry : table()) {
    if (std::ranges::find(known, entry.key) == known.end()) {
      refuse("{}: unknown key \"{}\"; {}", entry.where, entry.key, suggestion(entry.key, known));
    }
  }
}

std::string Node::toml() const {
  if (is<bool>()) return flag() ? "true" : "false";
  if (is<std::int64_t>()) return fmt::format("{}", std::get<std::int64_t>(value));
  if (is<double>()) {
    // The shortest decimal that reads back the same, which is the one that was typed.
    const std::string digits = fmt::format("{}", std::get<double>(value));
    return digits.find_first_of(".en") == std::string::npos ? digits + ".0" : digits;
  }
  if (is<std::string>()) {
    std::ostringstream quoted;
    quoted << toml::toml_formatter(toml::value(text()), toml::format_flags::allow_unicode_strings);
    return quoted.str();
  }
  std::vector<std::string> items;
  if (is<Table>()) {
    for (const Node& entry : table()) {
      items.push_back(entry.key.substr(entry.key.rfind('.') + 1) + " = " + entry.toml());
    }
    return "{" + joined(items, ", ") + "}";
  }
  for (const Node& item : list()) items.push_back(item.toml());
  return "[" + joined(items, ", ") + "]";
}

Node parse_toml(std::string_view text, const std::string& origin) {
  if (text.find('\0') != std::string_view::npos) {
    refuse("{}: is not UTF-8 text; save it as TOML in UTF-8", origin);
  }
  if (const auto excess = toml_excess(text))
    refuse("{}:{}: {}", origin, excess->line, excess->what);
  try {
    return convert(toml::parse(text), "", origin, true);
  } catch (const toml::parse_error& error) {
    const std::size_t line = error.source().begin.line;
    refuse(
        "{}:{}: `{}` is not TOML (text needs straight quotes, decimals a point, comments a #). {}",
        origin, line, printable(line_of(text, line)), error.description());
  }
}

Node parse_value(std::string_view text, const std::string& key, const std::string& where) {
  Node bare{std::string(trimmed(text)), key, where};
  if (const auto excess = toml_excess(fmt::format("value = {}", text))) {
    // Bare text, such as a path, may have any number of dots.
    if (!trimmed(text).starts_with('[') && !trimmed(text).starts_with('{')) return bare;
    refuse("{} {}", bare.subject(), excess->what);
  }
  // People type .5, which TOML lacks.
  const bool fraction = trimmed(text).starts_with('.');
  try {
    const toml::table document =
        toml::parse(fmt::format("value = {}{}", fraction ? "0" : "", trimmed(text)));
    const toml::node& value = *document.get("value");
    const bool plain = document.size() == 1 && text.find('#') == std::string_view::npos &&
                       !value.is_date() && !value.is_time() && !value.is_date_time();
    return plain || value.is_string() ? convert(value, key, where, false) : bare;
  } catch (const toml::parse_error&) {
    return bare;
  }
}

}  // namespace switchyard
