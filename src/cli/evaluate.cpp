#include <algorithm>
#include <cmath>
#include <numeric>

#include "checkpoint/saving.h"
#include "cli/arithmetic.h"
#include "cli/ranks.h"
#include "core/error.h"
#include "render/evaluation_text.h"
#include "render/progress.h"
#include "render/task_text.h"
#include "run/memory.h"

namespace switchyard::cli {
namespace {

Usage evaluate_usage() {
  return {
      "evaluate",
      "MODEL (--corpus CORPUS.h5 | --tasks ITEMS.jsonl) [--keep FRACTION] [--json] [OPTIONS]",
      "With a corpus, gives a model's loss on each domain's held-out documents, and clusters "
      "their\n"
      "tokens by router scores. With tasks, gives its accuracy on multiple-choice items. With "
      "--keep,\n"
      "they are scored again with a subset of the experts, chosen on each domain's training\n"
      "documents or on the shots. MODEL is a checkpoint or a Hugging Face folder. Under mpirun, "
      "the\n"
      "ranks share the text and the experts.",
      {{"corpus", "FILE", "the text, with the model's tokenizer"},
       {"tasks", "FILE", "JSON Lines with the columns of ARC, HellaSwag, MMLU and others"},
       {"shots", "N", "solved items before each question (default 0)"},
       {"shots-from", "FILE", "take its first items as shots (default: the task's own, unscored)"},
       {"items", "N", "score only the first so many"},
       {"keep", "FRACTION", "the share of each layer's routed experts to keep, such as 0.25"},
       {"select", "METHOD", "how to choose them: mean (score; default), easy-ep or random"},
       {"documents", "N", "documents to choose them on (default 16)"},
       {"domain", "NAME", "score only this domain"},
       {"output,o", "FILE", "save the subset as a smaller checkpoint"},
       {"force", "", "replace the output if it exists"},
       {"tokens", "N",
        "the most to score of each domain (default: as in its training run; 4096 for a released "
        "model)"},
       {"sequence-length", "N",
        "tokens that are read together (default: as in its training run; up to 2048 for a released "
        "model)"},
       {"clusters", "N", "clusters of tokens; 0 for none (default 8; 0 with --keep)"},
       {"seed", "N", "for the documents, random subsets and clusters (default 0)"},
       {"json", "", "an object with every figure"},
       {"precision", "NAME",
        "of the activations: fp32 or bf16 (default: as in its training run, or fp32)"},
       kKernelsOption,
       {"threads", "N", "threads of each rank (default: its share of the cores)"}},
      "  switchyard evaluate train.ckpt --corpus corpus.h5\n"
      "  switchyard evaluate train.ckpt --corpus corpus.h5 --keep 0.25 --domain python -o "
      "python.ckpt\n"
      "  switchyard evaluate granite --tasks arc-test.jsonl --shots 5 --shots-from "
      "arc-train.jsonl"};
}

std::uint64_t seed_of(const Options& options) {
  return static_cast<std::uint64_t>(options.value("seed", "0").integer(0, INT64_MAX));
}

SubsetRule subset_rule(const Options& options, const Settings& s) {
  if (s.model.zero_experts > 0)
    refuse("--keep chooses among routed experts, but the model has zero-computation ones too");
  const double share = options.value("keep", "").number(0, 1);
  const std::string method = folded(options.text("select", "mean"));
  const SubsetRule rule{Selector(find_name(method == "mean-score" ? "mean" : method, kSelectorNames,
                                           "--select", "method")),
                        static_cast<std::int32_t>(std::lround(share * s.model.experts)),
                        options.value("documents", "16").integer(1, 1 << 20), seed_of(options)};
  if (const std::int32_t k = s.routing.gate.top_k; rule.experts < k) {
    refuse("--keep {} leaves {} of {}, but a token chooses {}; keep {:.4g} or more",
           options.text("keep"), rule.experts, counted(s.model.experts, "expert"), k,
           1.0 * k / s.model.experts);
  }
  return rule;
}

std::vector<std::int32_t> domains_asked(const Options& options, const Corpus& corpus) {
  if (options.has("domain")) {
    return {static_cast<std::int32_t>(
        find_name(options.text("domain"), corpus.domains(), "--domain", "domain"))};
  }
  std::vector<std::int32_t> all(corpus.domains().size());
  std::iota(all.begin(), all.end(), 0);
  if (options.has("output") && all.size() > 1) {
    refuse("evaluate: each domain has a subset of its own, so -o needs --domain, one of {}",
           joined(corpus.domains(), ", "));
  }
  return all;
}

void check_usage(const Options& options) {
  for (const char* name : {"select", "documents", "output"}) {
    if (options.has(name) && !options.has("keep"))
      refuse("evaluate: --{} is about a subset; add --keep 0.25, say", name);
  }
  options.exclude("corpus", "tasks");
  const bool tasks = options.has("tasks");
  if (!tasks) std::ignore = options.required("corpus", "corpus.h5");
  options.only_with({"shots", "shots-from", "items"}, tasks, "--tasks");
  options.only_with({"documents", "domain", "tokens", "clusters", "sequence-length"}, !tasks,
                    "--corpus");
  options.only_with({"shots-from"}, options.has("shots"), "--shots");
}

/// What to print, and the subset to save.
struct Findings {
  std::string text;
  Subset subset;
};

Findings on_corpus(const Options& options, const SavedModel& saved, const ModelRunner& runner,
                   const std::optional<SubsetRule>& rule) {
  const Settings& s = saved.settings();
  const Corpus corpus({options.text("corpus")});
  saved.check_tokenizer(corpus);
  const EvaluationRequest request{
      domains_asked(options, corpus),
      options.value("tokens", std::to_string(s.train.validation_tokens))
          .integer(1, std::int64_t{1} << 40),
      options.has("sequence-length")
          ? static_cast<std::int32_t>(
                options.value("sequence-length", "").integer(SpanRule::kLeastInput, 1 << 15))
          : 0,
      static_cast<std::int32_t>(options.value("clusters", rule ? "0" : "8").integer(0, 1024)),
      seed_of(options),
      rule};
  check_length(s, request.sequence_length,
               "--sequence-length is " + options.text("sequence-length"));
  const Evaluation found = evaluate_model(saved, corpus, request, runner);
  return {options.has("json") ? to_json(found) : describe_evaluation(found),
          rule ? found.chosen[found.domains.front()].subset : Subset()};
}

Findings on_tasks(const Options& options, const SavedModel& saved, const ModelRunner& runner,
                  const std::optional<SubsetRule>& rule) {
  TaskRequest request{read_task_file(options.text("tasks")),
                      {},
                      options.value("shots", "0").integer(0, 1024),
                      options.value("items", "1000000000").integer(1, 1'000'000'000),
                      rule};
  if (rule && rule->selector != Selector::random && request.shots == 0)
    refuse("evaluate: with --tasks, the subset is chosen on the shots; add --shots 5, say");
  if (options.has("shots-from")) {
    const TaskFile& examples = request.examples.emplace(read_task_file(options.text("shots-from")));
    if (equivalent(std::filesystem::path(examples.name), request.task.name))
      refuse(
          "--shots-from names the task itself, whose first items would see their answers; leave it "
          "out");
    if (examples.form != request.task.form) {
      refuse("{}: has the columns of {}, but {} has those of {}", examples.name, examples.form,
             request.task.name, request.task.form);
    }
  }
  const TaskEvaluation found = evaluate_task(saved, request, runner);
  return {options.has("json") ? to_json(found) : describe_task(found), found.subset};
}

void evaluate_command(const Options& options, const Job& job) {
  check_usage(options);
  const bool root = job.transport.is_root();
  if (root && options.has("output")) check_output(options.text("output"), options.has("force"));
  const SavedModel saved(model_named(options.operands(1, 1).front()));
  if (const auto change = saved.router_change(); change && job.transport.is_root())
    fmt::print(stderr, "note: {}\n", printable(*change));
  const Settings& s = saved.settings();
  const Arithmetic arithmetic(options, job, s.execute.precision);
  const auto rule = options.has("keep") ? std::optional(subset_rule(options, s)) : std::nullopt;
  const bool both_at_once = rule && options.has("corpus");
  check_weights_fit(saved, job, arithmetic.precision,
                    both_at_once ? 1 + 1.0 * rule->experts / s.model.experts : 1);

  ProgressBar bar(job.transport);
  const ModelRunner runner{*arithmetic.cpu, job.threads(), job.transport, arithmetic.precision,
                           bar.stages()};
  const Findings found =
      (options.has("tasks") ? on_tasks : on_corpus)(options, saved, runner, rule);
  bar.clear();
  if (!root) return;
  if (options.has("output"))
    copy_model(saved.cut_to(found.subset), options.text("output"), options.has("force"),
               options.typed());
  fmt::print("{}", found.text);
  if (options.has("output") && !options.has("json"))
    fmt::print("\nThe subset is saved as {}.\n", printable(options.text("output")));
}

}  // namespace

int evaluate(Arguments arguments) {
  return with_ranks(evaluate_usage(), arguments, evaluate_command);
}

}  // namespace switchyard::cli
