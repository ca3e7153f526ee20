#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

struct pcre2_real_code_8;

namespace switchyard {

/// A tokenizer's regular expression, which is in Oniguruma's syntax, on PCRE2.
class Regex {
 public:
  /// A stretch of a text that is one match, or that lies between two.
  struct Part {
    std::string_view text;
    bool matches;
  };

  /// `where` begins its messages. Refuses what the two libraries would read differently.
  Regex(std::string_view pattern, bool literal, std::string where);

  /// Of valid UTF-8, in order. Several threads may call this at once.
  [[nodiscard]] std::vector<Part> parts_of(std::string_view text) const;
  /// With each match replaced.
  [[nodiscard]] std::string replace(std::string_view text, std::string_view by) const;

 private:
  std::shared_ptr<pcre2_real_code_8> code_;
  std::string where_;
  bool literal_;
};

}  // namespace switchyard
