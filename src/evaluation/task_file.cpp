#include "evaluation/task_file.h"

#include <charconv>

#include "formats/json_section.h"
#include "formats/regex.h"
#include "formats/text_file.h"
#include "formats/unicode.h"

namespace switchyard {
namespace {

using Texts = std::vector<std::string>;

std::string stripped(std::string_view text) {
  return std::string(without_trailing_space(without_leading_space(text)));
}

Texts texts_of(const JsonSection& list) {
  Texts texts;
  for (const JsonSection& item : list.items()) texts.push_back(item.text());
  list.expect(texts.size() >= 2 && texts.size() <= 1024, "a list of 2 to 1,024 choices");
  return texts;
}

/// The first of these members that a row has, or else the first.
JsonSection any_of(const JsonSection& row, std::initializer_list<const char*> keys) {
  for (const char* key : keys) {
    if (!row[key].is_null()) return row[key];
  }
  return row[*keys.begin()];
}

/// Data sets give it as a number or as digits. The first choice is `base`.
std::int32_t number_of(const JsonSection& answer, std::size_t choices, std::int32_t base = 0) {
  const nlohmann::json& value = answer.value();
  std::string digits = value.is_string() ? stripped(answer.text()) : value.dump();
  if (digits.ends_with(".0")) digits.resize(digits.size() - 2);  // as pandas may write it
  std::int64_t number = -1;
  const bool whole = std::from_chars(digits.data(), digits.data() + digits.size(), number).ptr ==
                     digits.data() + digits.size();
  answer.expect(whole && number >= base && number < base + std::int64_t(choices),
                fmt::format("the number of the right choice, from {} to {}; a test split often has "
                            "none, so use the validation split",
                            base, base + choices - 1));
  return static_cast<std::int32_t>(number - base);
}

std::int32_t place_of(const JsonSection& answer, const Texts& labels) {
  const auto found = std::ranges::find(labels, stripped(answer.text()));
  answer.expect(found != labels.end(), "one of " + printable(abridged(joined(labels, ", "), 80)));
  return static_cast<std::int32_t>(found - labels.begin());
}

TaskItem asking(const std::string& context, const Texts& continuations, std::int32_t answer) {
  TaskItem item{{}, answer};
  for (const std::string& text : continuations)
    item.choices.push_back({context, text, length_of(text)});
  return item;
}

std::string as_question(const std::string& question) {
  return "Question: " + question + "\nAnswer:";
}

Texts letters_for(const JsonSection& list) {
  Texts letters;
  const std::size_t count = texts_of(list).size();
  list.expect(count <= 26, "a list of at most 26 choices");
  for (std::size_t i = 0; i < count; ++i) letters.emplace_back(1, 'A' + i);
  return letters;
}

/// The choices are listed in the question, and the model answers with a letter.
TaskItem lettered(std::string question, const JsonSection& list, const JsonSection& answer) {
  const Texts letters = letters_for(list);
  for (std::size_t i = 0; const std::string& text : texts_of(list))
    question += fmt::format("\n{}. {}", letters[i++], text);
  const bool by_letter =
      answer.value().is_string() && answer.text().find_first_of("0123456789") == std::string::npos;
  return asking(question + "\nAnswer:", letters,
                by_letter ? place_of(answer, letters) : number_of(answer, letters.size()));
}

TaskItem labelled(const std::string& context, const JsonSection& row) {
  const Texts texts = texts_of(row["choices"]["text"]);
  const Texts labels = texts_of(row["choices"]["label"]);
  row["choices"]["label"].expect(labels.size() == texts.size(), "as long as \"text\"");
  return asking(context, texts, place_of(row["answerKey"], labels));
}

/// WikiHow's marks are taken out.
std::string without_marks(std::string text) {
  static const std::array<std::pair<Regex, const char*>, 3> kSteps = {
      {{{" [title]", true, ""}, ". "}, {{R"(\[.*?\])", false, ""}, ""}, {{"  ", true, ""}, " "}}};
  text = stripped(text);
  for (const auto& [pattern, by] : kSteps) text = pattern.replace(text, by);
  return text;
}

TaskItem hellaswag(const JsonSection& row) {
  Texts endings = texts_of(row["endings"]);
  std::ranges::transform(endings, endings.begin(), without_marks);
  return asking(without_marks(fmt::format("{}: {} {}", row["activity_label"].text(),
                                          row["ctx_a"].text(), capitalized(row["ctx_b"].text()))),
                endings, number_of(row["label"], endings.size()));
}

/// Each option fills the blank, and the rest of the sentence is scored.
TaskItem winogrande(const JsonSection& row) {
  const std::string& sentence = row["sentence"].text();
  const std::size_t blank = sentence.find('_');
  row["sentence"].expect(blank != std::string::npos, "a sentence with a _ in it");
  TaskItem item{{}, number_of(row["answer"], 2, 1)};
  for (const char* option : {"option1", "option2"}) {
    const std::string context = sentence.substr(0, blank) + row[option].text();
    item.choices.push_back({context, stripped(sentence.substr(blank + 1)), length_of(context)});
  }
  return item;
}

TaskItem boolq(const JsonSection& row) {
  const JsonSection answer = any_of(row, {"label", "answer"});
  return asking(row["passage"].text() + '\n' + as_question(row["question"].text() + '?'),
                {"no", "yes"},
                answer.value().is_boolean() ? int{answer.flag(false)} : number_of(answer, 2));
}

TaskItem mmlu(const JsonSection& row) {
  TaskItem item = lettered(stripped(row["question"].text()), row["choices"], row["answer"]);
  std::string subject = row["subject"].text();
  std::ranges::replace(subject, '_', ' ');
  item.description =
      "The following are multiple choice questions (with answers) about " + subject + ".\n\n";
  return item;
}

TaskItem plain(const JsonSection& row) {
  const JsonSection question = row["question"];
  const JsonSection given = any_of(row, {"query", "context", "prompt"});
  if (!question.is_null() && !given.is_null())
    refuse("{}: has both \"question\" and a context; join them in \"query\"", row.where());
  Texts choices = texts_of(row["choices"]);
  const JsonSection answer = any_of(row, {"gold", "answer", "label"});
  const bool by_text = answer.value().is_string() && std::ranges::count(choices, answer.text()) > 0;
  for (std::size_t i = 0; by_text && i < choices.size(); ++i) {
    answer.expect(answer.text() != std::to_string(i) || answer.text() == choices[i],
                  "a number without quotes, since it could be a choice's text or its place");
  }
  const std::int32_t right =
      by_text
          ? static_cast<std::int32_t>(std::ranges::find(choices, answer.text()) - choices.begin())
          : number_of(answer, choices.size());
  // One space comes between the two, whether or not it was typed on either side.
  std::string context = question.is_null() ? given.text() : as_question(question.text());
  if (context.ends_with(' ')) context.pop_back();
  for (std::string& choice : choices) {
    if (choice.starts_with(' ')) choice.erase(0, 1);
    row["choices"].expect(!choice.empty(), "a list without an empty choice");
  }
  return asking(context, choices, right);
}

struct TaskForm {
  const char* name;
  const char* column;  ///< the first form whose column a row has is its form
  TaskItem (*read)(const JsonSection& row);
};

constexpr TaskForm kTaskForms[] = {
    {"hellaswag", "endings", hellaswag},
    {"winogrande", "option1", winogrande},
    {"piqa", "sol1",
     [](const JsonSection& row) {
       return asking(as_question(row["goal"].text()), {row["sol1"].text(), row["sol2"].text()},
                     number_of(row["label"], 2));
     }},
    {"social_iqa", "answerA",
     [](const JsonSection& row) {
       return asking(fmt::format("Q: {} {}\nA:", row["context"].text(), row["question"].text()),
                     {row["answerA"].text(), row["answerB"].text(), row["answerC"].text()},
                     number_of(row["label"], 3, 1));
     }},
    {"sciq", "distractor1",
     [](const JsonSection& row) {
       return asking(fmt::format("{}\n{}", without_leading_space(row["support"].text()),
                                 as_question(row["question"].text())),
                     {row["distractor1"].text(), row["distractor2"].text(),
                      row["distractor3"].text(), row["correct_answer"].text()},
                     3);
     }},
    {"openbookqa", "question_stem",
     [](const JsonSection& row) { return labelled(row["question_stem"].text(), row); }},
    {"commonsense_qa", "question_concept",
     [](const JsonSection& row) {
       return lettered("Question: " + stripped(row["question"].text()), row["choices"]["text"],
                       row["answerKey"]);
     }},
    {"arc", "answerKey",
     [](const JsonSection& row) { return labelled(as_question(row["question"].text()), row); }},
    {"boolq", "passage", boolq},
    {"mmlu", "subject", mmlu},
    {"plain", "choices", plain}};

}  // namespace

TaskFile read_task_file(const std::filesystem::path& path) {
  TaskFile file{path.string(), {}, {}};
  for_each_line(path, [&](std::string_view line, std::int64_t number) {
    const std::string where = fmt::format("{}:{}", file.name, number);
    const nlohmann::json value =
        parse_json(line, where, "is not JSON Lines, with an item on each line");
    const TaskForm* const form = std::ranges::find_if(
        kTaskForms, [&](const TaskForm& one) { return value.contains(one.column); });
    if (form == std::end(kTaskForms)) {
      refuse(
          R"({}: is no multiple-choice item; one is {{"query": "2 + 2 =", "choices": ["4", "5"], "gold": 0}})",
          where);
    }
    if (!file.items.empty() && file.form != form->name)
      refuse("{}: has the columns of {}, but the first item has those of {}; give each task a file",
             where, form->name, file.form);
    file.form = form->name;
    TaskItem& item = file.items.emplace_back(form->read({value, where}));
    item.line = number;
    if (stripped(item.choices.front().context).empty()) refuse("{}: its question is empty", where);
  });
  if (file.items.empty()) refuse("{}: has no items", file.name);
  return file;
}

}  // namespace switchyard
