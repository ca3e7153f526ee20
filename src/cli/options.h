#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "cli/commands.h"
#include "core/toml.h"
#include "core/units.h"

namespace switchyard::cli {

struct Option {
  std::string name;   ///< "force", or "output,o" with a short form
  std::string value;  ///< its placeholder in the help; empty for a flag
  std::string help;
  bool repeats = false;
};

/// A command's help, and the options that it takes.
struct Usage {
  std::string command;
  std::string synopsis;
  std::string description;
  std::vector<Option> options;
  std::string examples;
};

/// Quoted, if a shell would not take it as it is.
[[nodiscard]] std::string shell_word(const std::string& word);

[[nodiscard]] inline std::filesystem::path own_program() {
  return std::filesystem::read_symlink("/proc/self/exe");
}

/// A parsed command line.
class Options {
 public:
  Options(const Usage& usage, Arguments arguments);

  /// Whether --help was given. If so, and `speak`, prints it.
  [[nodiscard]] bool helped(bool speak = true) const;

  [[nodiscard]] bool has(const std::string& name) const { return values_.contains(name); }
  [[nodiscard]] std::string text(const std::string& name, const std::string& fallback = {}) const;
  /// For `integer` and `number`, which check its range.
  [[nodiscard]] Node value(const std::string& name, const std::string& fallback) const;
  [[nodiscard]] std::vector<std::string> all(const std::string& name) const;
  /// A whole number from 1 to `most`; `otherwise` if it is not given.
  template <class Int>
  [[nodiscard]] Int count(const std::string& name, Int most, Int otherwise = 0) const {
    return has(name) ? static_cast<Int>(value(name, "").integer(1, most)) : otherwise;
  }
  /// What `load` makes of its value; none if it is not given.
  template <class T>
  [[nodiscard]] std::optional<T> loaded(const std::string& name,
                                        T (*load)(const std::string&)) const {
    return has(name) ? std::optional(load(text(name))) : std::nullopt;
  }
  /// Refuses a command line without it.
  [[nodiscard]] std::string required(const std::string& name, const std::string& example) const;
  /// As 0.01 or 1%; 0 if it is not given.
  [[nodiscard]] double share(const std::string& name) const;
  /// Bytes: a number, bare, with a unit, or with nccl-tests' K, M or G, which are powers of two.
  [[nodiscard]] Bytes size(const std::string& name, const std::string& fallback) const;
  /// Numbers such as "0-2,5", in order; none if the option is not given.
  [[nodiscard]] std::vector<std::int64_t> numbers(const std::string& name) const;
  /// The value of --threads, or 0.
  [[nodiscard]] std::int32_t threads() const;
  /// Refuses both together.
  void exclude(const std::string& a, const std::string& b) const;
  /// Refuses each of these options unless it `holds` that they are used for `what`.
  void only_with(std::initializer_list<const char*> names, bool holds, std::string_view what) const;

  /// The words that belong to no option; there must be from `least` to `most`.
  [[nodiscard]] const std::vector<std::string>& operands(std::size_t least, std::size_t most) const;
  /// The command line, quoted for a shell.
  [[nodiscard]] const std::string& typed() const { return typed_; }

 private:
  std::string command_, synopsis_, help_, typed_;
  std::map<std::string, std::vector<std::string>> values_;
  std::vector<std::string> operands_;
};

}  // namespace switchyard::cli
