#pragma once

// The kinds of value that a setting can have. Each takes `field`, a function that leads from the
// `Settings`, const or not, to one member.

#include <algorithm>
#include <type_traits>

#include "config/settings.h"
#include "core/error.h"

// NOLINTNEXTLINE(bugprone-macro-parentheses): it is a member's name
#define FIELD(member) [](auto& settings) -> auto& { return settings.member; }

namespace switchyard::codecs {

template <class Field>
using TypeOf = std::remove_reference_t<std::invoke_result_t<Field, Settings&>>;

/// `parse` turns a `Node` into the member's value, and `print` turns that into a `Setting::Value`.
template <class Field, class Parse, class Print>
Setting::Codec codec(std::string accepts, Field field, const Parse& parse, const Print& print) {
  return {std::move(accepts),
          [=](const Node& node, Settings& settings) {
            field(settings) = static_cast<TypeOf<Field>>(parse(node));
          },
          [=](const Settings& settings) -> std::optional<Setting::Value> {
            return print(field(settings));
          }};
}

template <class Field>
Setting::Codec flag(Field field) {
  return codec(
      "true, false", field, [](const Node& node) { return node.flag(); },
      [](bool on) { return on; });
}

template <class Field>
Setting::Codec integer(Field field, std::int64_t least, std::int64_t most) {
  return codec(
      fmt::format("{} to {}", with_commas(least), with_commas(most)), field,
      [=](const Node& node) { return node.integer(least, most); },
      [](std::int64_t n) { return n; });
}

/// From 1; 0 leaves it unset.
template <class Field>
Setting::Codec count(Field field, std::int64_t most) {
  Setting::Codec made = integer(field, 1, most);
  made.write = [=](const Settings& settings) {
    return field(settings) == 0 ? std::nullopt
                                : std::optional<Setting::Value>(std::int64_t{field(settings)});
  };
  return made;
}

/// Integers from 0, and words that stand for values.
template <class Field>
Setting::Codec integer_or(Field field, std::int64_t most, const std::vector<std::string>& words,
                          const std::vector<std::int64_t>& values) {
  return codec(
      fmt::format("0 to {}; or {}", with_commas(most), joined(words, ", ")), field,
      [=](const Node& node) {
        return node.is<std::string>() ? values[node.choice(words)] : node.integer(0, most);
      },
      [=](std::int64_t n) {
        const std::size_t at = std::ranges::find(values, n) - values.begin();
        return at < words.size() ? Setting::Value(words[at]) : Setting::Value(n);
      });
}

template <class Field>
Setting::Codec number(Field field, double least, double most) {
  return codec(
      fmt::format("a number, {} to {}", least, most), field,
      [=](const Node& node) { return node.number(least, most); }, [](double x) { return x; });
}

/// 0 leaves it unset.
template <class Field>
Setting::Codec positive(Field field, double least = 1e-20, double most = 1e20) {
  Setting::Codec made = number(field, least, most);
  made.write = [=](const Settings& settings) {
    return field(settings) == 0 ? std::nullopt : std::optional<Setting::Value>(field(settings));
  };
  return made;
}

/// `names` are in the order of the enumeration. Where some have released aliases, `key` finds
/// those.
template <class Field>
Setting::Codec choice(Field field, const std::vector<std::string>& names,
                      std::string_view key = {}) {
  const auto parse = [=](const Node& node) {
    for (std::size_t i = 0; i < names.size() && node.is<std::string>(); ++i) {
      if (folded(node.text()) == released_name(names[i], key)) return i;
    }
    return node.choice(names);
  };
  return codec(joined(names, ", "), field, parse, [=](TypeOf<Field> value) {
    return released_name(names[static_cast<std::size_t>(value)], key);
  });
}

/// Empty text leaves it unset.
template <class Field>
Setting::Codec text(Field field, std::string accepts) {
  return codec(
      std::move(accepts), field, [](const Node& node) { return node.text(); },
      [](const std::string& value) {
        return value.empty() ? std::nullopt : std::optional<Setting::Value>(value);
      });
}

template <class Field>
Setting::Codec path(Field field, std::string accepts = "a path") {
  Setting::Codec made = text(field, std::move(accepts));
  made.is_path = true;
  return made;
}

}  // namespace switchyard::codecs
