#include "cli/options.h"

#include <boost/program_options/options_description.hpp>
#include <boost/program_options/parsers.hpp>
#include <boost/program_options/value_semantic.hpp>
#include <set>
#include <sstream>

#include "config/aliases.h"
#include "core/error.h"
#include "core/ledger.h"
#include "core/text.h"
#include "formats/slurm.h"

namespace switchyard::cli {
namespace {

namespace po = boost::program_options;

std::string long_name(const Option& option) { return option.name.substr(0, option.name.find(',')); }

}  // namespace

std::string shell_word(const std::string& word) {
  const auto plain = [](unsigned char c) {
    return std::isalnum(c) != 0 ||
           std::string_view("-_./=,:+").find(char(c)) != std::string_view::npos;
  };
  if (!word.empty() && std::ranges::all_of(word, plain)) return word;
  std::string quoted = "'";
  for (const char c : word) quoted += c == '\'' ? std::string("'\\''") : std::string(1, c);
  return quoted + "'";
}

Options::Options(const Usage& usage, Arguments arguments)
    : command_("switchyard " + usage.command), synopsis_(usage.synopsis), typed_(command_) {
  for (const std::string& word : arguments) typed_ += fmt::format(" {}", shell_word(word));
  po::options_description description("Options", 100);
  std::vector<std::string> names = {"--help"};
  for (const Option& option : usage.options) {
    names.push_back("--" + long_name(option));
    if (option.value.empty()) {
      description.add_options()(option.name.c_str(), option.help.c_str());
    } else {
      description.add_options()(option.name.c_str(),
                                po::value<std::string>()->value_name(option.value),
                                option.help.c_str());
    }
  }
  for (const Alias& alias : kAliases) {
    if (alias.of != usage.command) continue;
    description.add_options()(std::string(alias.released).c_str(),
                              po::value<std::string>()->value_name("VALUE"),
                              fmt::format("the same as --{}", alias.preferred).c_str());
  }
  description.add_options()("help,h", "print this help");
  std::ostringstream table;
  table << description;
  help_ = fmt::format("Usage: {} {}\n\n{}\n\n{}\nExamples:\n{}\n", command_, synopsis_,
                      usage.description, table.str(), usage.examples);

  try {
    // No abbreviations: one that works today would break when an option is added.
    const auto parsed =
        po::command_line_parser(std::vector(arguments.begin(), arguments.end()))
            .options(description)
            .style(po::command_line_style::default_style & ~po::command_line_style::allow_guessing)
            .run();
    for (const po::option& option : parsed.options) {
      auto& into = option.position_key >= 0
                       ? operands_
                       : values_[preferred_name(option.string_key, usage.command)];
      into.insert(into.end(), option.value.begin(), option.value.end());
    }
  } catch (const po::unknown_option& error) {
    refuse("{}: unknown option \"{}\"; {}", command_, error.get_option_name(),
           suggestion(error.get_option_name(), names));
  } catch (const po::error& error) {
    refuse("{}: {}; see `{} --help`", command_, error.what(), command_);
  }
  for (const Option& option : usage.options) {
    if (!option.repeats && all(long_name(option)).size() > 1) {
      refuse("{}: --{} is given twice; give it once", command_, long_name(option));
    }
  }
  // Every command reads its operands. Only a result that is resumed is also written.
  if (has("resume")) return;
  for (const std::string& operand : operands_) protect_input(operand);
}

bool Options::helped(bool speak) const {
  if (has("help") && speak) fmt::print("{}", help_);
  return has("help");
}

std::vector<std::string> Options::all(const std::string& name) const {
  return has(name) ? values_.at(name) : std::vector<std::string>();
}

std::string Options::text(const std::string& name, const std::string& fallback) const {
  return has(name) ? values_.at(name).front() : fallback;
}

Node Options::value(const std::string& name, const std::string& fallback) const {
  return parse_value(text(name, fallback), "--" + name, command_);
}

std::string Options::required(const std::string& name, const std::string& example) const {
  if (!has(name))
    refuse("{}: --{} is missing; add it, as in --{} {}", command_, name, name, example);
  return text(name);
}

double Options::share(const std::string& name) const {
  const std::string typed(trimmed(text(name, "0")));
  if (typed.ends_with('%'))
    return parse_value(typed.substr(0, typed.size() - 1), "--" + name, command_).number(0, 100) /
           100;
  const double share = value(name, "0").number(0, 100);
  if (share >= 1) refuse("--{0} {1} is a share, below 1; for percent, write {1}%", name, typed);
  return share;
}

Bytes Options::size(const std::string& name, const std::string& fallback) const {
  std::string typed(trimmed(text(name, fallback)));
  const char last = typed.empty() ? ' ' : static_cast<char>(std::toupper(typed.back()));
  if (std::isdigit(static_cast<unsigned char>(last)) != 0) typed += " B";
  if (last == 'K' || last == 'M' || last == 'G')
    typed.replace(typed.size() - 1, 1, last + std::string("iB"));
  return parse_bytes(typed, fmt::format("{}: --{}", command_, name));
}

std::vector<std::int64_t> Options::numbers(const std::string& name) const {
  std::set<std::int64_t> all;
  for (const std::string& digits :
       expand_hosts(has(name) ? "[" + text(name) + "]" : "", "--" + name))
    all.insert(parse_value(digits, "--" + name, command_).integer(0, 1 << 20));
  return {all.begin(), all.end()};
}

std::int32_t Options::threads() const { return count("threads", 1024); }

void Options::exclude(const std::string& a, const std::string& b) const {
  if (has(a) && has(b)) refuse("{}: --{} and --{} exclude each other; give one", command_, a, b);
}

void Options::only_with(std::initializer_list<const char*> names, bool holds,
                        std::string_view what) const {
  for (const char* name : names) {
    if (has(name) && !holds) refuse("{}: --{} is only for {}; leave it out", command_, name, what);
  }
}

const std::vector<std::string>& Options::operands(std::size_t least, std::size_t most) const {
  if (operands_.size() < least) refuse("too few arguments; usage: {} {}", command_, synopsis_);
  if (operands_.size() > most) {
    refuse("unexpected argument \"{}\"; usage: {} {}", operands_[most], command_, synopsis_);
  }
  return operands_;
}

}  // namespace switchyard::cli
