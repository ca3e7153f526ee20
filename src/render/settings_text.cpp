#include "render/settings_text.h"

#include <fmt/core.h>

#include "config/settings.h"

namespace switchyard {
namespace {

std::string default_of(const Setting& setting) {
  if (!setting.derived.empty()) return setting.derived;
  const auto value = setting.get(Settings());
  if (!value) return "none";
  if (!value->is<std::string>()) return value->toml();
  return fmt::format("\"{}\"", preferred_name(value->text(), setting.key));
}

/// Its meaning, and the second names of the key and of its values.
std::string meaning_of(const Setting& setting) {
  std::string text = setting.help;
  for (const Alias& alias : kAliases) {
    if (alias.released == setting.key && alias.of.empty())
      text += fmt::format(" Stored as `{}`, which also works.", alias.released);
    if (alias.of == setting.key)
      text += fmt::format(" `{}` is stored as `{}`.", alias.preferred, alias.released);
  }
  return text;
}

std::string_view section_of(std::string_view key) {
  return key.substr(0, key.find('.') == std::string_view::npos ? 0 : key.find('.'));
}

}  // namespace

std::string settings_list() {
  std::string text;
  for (const Setting& setting : declared_settings()) {
    text += fmt::format("{} (default: {})\n    {}\n    Values: {}\n", preferred_name(setting.key),
                        default_of(setting), meaning_of(setting), setting.codec.accepts);
  }
  return text;
}

std::string settings_page() {
  std::string text =
      "# Settings\n\nEvery key of an experiment file, of `--set` and of `--vary`. "
      "`switchyard list settings --markdown` writes this page.\n";
  for (const Section& section : declared_sections()) {
    text += fmt::format(
        "\n## {}\n\n{}\n\n| key | default | values | meaning |\n|---|---|---|---|\n",
        section.name.empty() ? "Top level" : fmt::format("[{}]", section.name), section.purpose);
    for (const Setting& setting : declared_settings()) {
      const std::string key = preferred_name(setting.key);
      if (section_of(key) != section.name) continue;
      text += fmt::format("| `{}` | {} | {} | {} |\n", key, default_of(setting),
                          setting.codec.accepts, meaning_of(setting));
    }
  }
  return text;
}

}  // namespace switchyard
