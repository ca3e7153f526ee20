#include "formats/pre_tokenizer.h"

#include "formats/regex.h"
#include "formats/unicode.h"

namespace switchyard {
namespace {

using Words = std::vector<std::string>;

/// What becomes of a pattern's matches.
enum class Delimiter : std::uint8_t { removed, isolated, with_previous, with_next, contiguous };

Regex pattern_of(const JsonSection& step) {
  const JsonSection pattern = step["pattern"];
  const bool literal = pattern["Regex"].is_null();
  return {pattern[literal ? "String" : "Regex"].text(), literal, step.where()};
}

void split(std::span<const Regex::Part> parts, Delimiter delimiter, bool invert, Words& words) {
  const std::size_t first = words.size();
  for (std::size_t i = 0; i < parts.size(); ++i) {
    const bool now = parts[i].matches != invert;
    const bool last = i > 0 && parts[i - 1].matches != invert;
    if (now && delimiter == Delimiter::removed) continue;
    const bool joins = i > 0 && ((delimiter == Delimiter::with_previous && now && !last) ||
                                 (delimiter == Delimiter::with_next && last && !now) ||
                                 (delimiter == Delimiter::contiguous && now == last));
    (joins ? words.back() : words.emplace_back()) += parts[i].text;
  }
  words.erase(std::remove(words.begin() + std::ptrdiff_t(first), words.end(), ""), words.end());
}

PreTokenizer splitter(const Regex& pattern, Delimiter delimiter, bool invert = false) {
  return [=](const std::string& text, bool /*at_start*/, Words& words) {
    split(pattern.parts_of(text), delimiter, invert, words);
  };
}

PreTokenizer read_split(const JsonSection& step) {
  constexpr std::array<std::string_view, 5> kNames = {"Removed", "Isolated", "MergedWithPrevious",
                                                      "MergedWithNext", "Contiguous"};
  const auto number = std::ranges::find(kNames, step["behavior"].text()) - kNames.begin();
  if (number == std::ssize(kNames)) step["behavior"].refuse_text("the library's five behaviours");
  return splitter(pattern_of(step), Delimiter(number), step["invert"].flag(false));
}

PreTokenizer read_byte_level(const JsonSection& step) {
  // GPT-2's.
  const Regex pattern(
      R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)", false,
      step.where());
  return
      [pattern, spaced = step["add_prefix_space"].flag(true),
       splits = step["use_regex"].flag(true)](std::string text, bool /*at_start*/, Words& words) {
        if (spaced && !text.starts_with(' ')) text.insert(0, " ");
        for (const Regex::Part& part :
             splits ? pattern.parts_of(text) : std::vector{Regex::Part{text, true}}) {
          std::string& word = words.emplace_back();
          for (const char byte : part.text) word += byte_alphabet()[byte & 0xFF];
        }
      };
}

PreTokenizer read_metaspace(const JsonSection& step) {
  const std::string mark = step["replacement"].text();
  std::string scheme = step["prepend_scheme"].is_null() ? "always" : step["prepend_scheme"].text();
  if (scheme != "always" && scheme != "first" && scheme != "never")
    step["prepend_scheme"].refuse_text("always, first and never");
  if (!step["add_prefix_space"].flag(true)) scheme = "never";
  return [mark, scheme, space = Regex(" ", true, step.where()),
          marks = Regex(mark, true, step.where()),
          splits = step["split"].flag(true)](std::string text, bool at_start, Words& words) {
    text = space.replace(text, mark);
    if ((scheme == "always" || (scheme == "first" && at_start)) && !text.starts_with(mark))
      text.insert(0, mark);
    if (splits) return split(marks.parts_of(text), Delimiter::with_next, false, words);
    words.push_back(std::move(text));
  };
}

/// Each step may double a text, so that a long list would take all memory.
std::vector<JsonSection> steps_of(const JsonSection& section, const char* list) {
  constexpr std::size_t kMostSteps = 12;
  if (section.is_null()) return {};
  if (section["type"].text() != "Sequence") return {section};
  std::vector<JsonSection> steps;
  for (const JsonSection& item : section[list].items())
    std::ranges::move(steps_of(item, list), std::back_inserter(steps));
  section[list].expect(steps.size() <= kMostSteps, "a list of at most 12 steps");
  return steps;
}

Normalizer normalizing_step(const JsonSection& step) {
  const std::string type = step["type"].text();
  if (type == "NFC" || type == "NFD" || type == "NFKC" || type == "NFKD")
    return [type](const std::string& text) { return normal_form(text, type); };
  if (type == "Prepend") {
    return [prefix = step["prepend"].text()](const std::string& text) {
      return text.empty() ? text : prefix + text;
    };
  }
  if (type != "Replace") step["type"].refuse_text("NFC, NFD, NFKC, NFKD, Prepend and Replace");
  return [pattern = pattern_of(step), by = step["content"].text()](const std::string& text) {
    return pattern.replace(text, by);
  };
}

PreTokenizer splitting_step(const JsonSection& step) {
  const std::string type = step["type"].text();
  if (type == "Split") return read_split(step);
  if (type == "ByteLevel") return read_byte_level(step);
  if (type == "Metaspace") return read_metaspace(step);
  if (type != "Digits") step["type"].refuse_text("ByteLevel, Split, Metaspace and Digits");
  return splitter({"\\p{N}", false, step.where()}, step["individual_digits"].flag(false)
                                                       ? Delimiter::isolated
                                                       : Delimiter::contiguous);
}

}  // namespace

const std::array<std::string, 256>& byte_alphabet() {
  static const auto alphabet = [] {
    std::array<std::string, 256> all;
    for (int byte = 0, spare = 256; byte < 256; ++byte) {
      const bool visible = (byte > ' ' && byte <= '~') || (byte > 0xA0 && byte != 0xAD);
      all[byte] = to_utf8(visible ? byte : spare++);
    }
    return all;
  }();
  return alphabet;
}

Normalizer read_normalizer(const JsonSection& section) {
  std::vector<Normalizer> steps;
  std::ranges::transform(steps_of(section, "normalizers"), std::back_inserter(steps),
                         normalizing_step);
  return [steps](std::string text) {
    for (const Normalizer& step : steps) text = step(std::move(text));
    return text;
  };
}

PreTokenizer read_pre_tokenizer(const JsonSection& section) {
  std::vector<PreTokenizer> steps;
  std::ranges::transform(steps_of(section, "pretokenizers"), std::back_inserter(steps),
                         splitting_step);
  return [steps](std::string text, bool at_start, Words& words) {
    Words parts{std::move(text)};
    for (const PreTokenizer& step : steps) {
      Words finer;
      for (std::size_t i = 0; i < parts.size(); ++i)
        step(std::move(parts[i]), at_start && i == 0, finer);
      parts = std::move(finer);
    }
    std::ranges::move(parts, std::back_inserter(words));
  };
}

}  // namespace switchyard
