#include "render/task_text.h"

#include "core/error.h"
#include "formats/json_output.h"
#include "render/evaluation_text.h"
#include "render/phrases.h"

namespace switchyard {

std::string describe_task(const TaskEvaluation& found) {
  const TaskRequest& request = found.request;
  std::vector<Row> head = {
      {"model", model_words(found.model)},
      {"task", fmt::format("{}: {} in the {} form; chance is {}", request.task.name,
                           counted(std::ssize(found.items), "item"), request.task.form,
                           percent(found.chance()))},
      {"shots", request.shots == 0 ? "none"
                : request.examples
                    ? fmt::format("the first {} of {}", request.shots, request.examples->name)
                    : fmt::format("its own first {}, which are not scored", request.shots)}};
  if (request.rule) {
    head.push_back(
        {"subset",
         fmt::format("{} of {} in each layer, chosen {}", request.rule->experts,
                     counted(found.model.settings().model.experts, "expert"),
                     selector_words(request.rule->selector, counted(found.examples, "shot")))});
  }
  const auto with_error = [&](double share) {
    return fmt::format("{} ± {}", percent(share), percent(found.standard_error(share)));
  };
  std::vector<Row> rows = {{"experts", "accuracy", "normalised by length"}};
  const auto add = [&](const char* name, const TaskScores& scores) {
    rows.push_back({name, with_error(scores.accuracy), with_error(scores.normalized_accuracy)});
  };
  add("all", found.full);
  if (request.rule) add("subset", found.kept);
  std::vector<std::string> notes;
  if (found.shortened > 0) {
    notes.push_back(fmt::format("{} lost their first tokens, to fit the model's sequences",
                                counted(found.shortened, "item")));
  }
  return printable(found.model.file().name()) + '\n' + columns(head, "l") +
         "\nAccuracy by log-likelihood, without drops, and its standard error\n" +
         columns(rows, "lr") + note_lines(notes);
}

std::string to_json(const TaskEvaluation& found) {
  const TaskRequest& request = found.request;
  Json all = {{"checkpoint", found.model.file().name()},
              {"task", request.task.name},
              {"form", request.task.form},
              {"items", found.items.size()},
              {"shots", request.shots},
              {"shortened_items", found.shortened},
              {"chance", found.chance()}};
  const auto add = [&](const std::string& prefix, const TaskScores& scores) {
    for (const auto& [name, share] :
         {std::pair("accuracy", scores.accuracy),
          std::pair("normalized_accuracy", scores.normalized_accuracy)}) {
      all[prefix + name] = share;
      all[prefix + name + "_error"] = found.standard_error(share);
    }
  };
  add("", found.kept);
  if (request.rule) {
    add("whole_", found.full);
    all["kept_experts"] = request.rule->experts;
    all["select"] = kSelectorNames[static_cast<int>(request.rule->selector)];
    all["experts"] = found.subset;
  }
  for (std::size_t i = 0; i < found.items.size(); ++i) {
    all["by_item"].push_back({{"line", found.items[i]->line},
                              {"answer", found.items[i]->answer},
                              {"log_likelihoods", found.kept.log_likelihoods[i]}});
  }
  return dump(all, 2) + '\n';
}

}  // namespace switchyard
