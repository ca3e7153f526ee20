#include <algorithm>
#include <cmath>
#include <numeric>

#include "cli/options.h"
#include "core/error.h"
#include "render/evaluation_text.h"
#include "run/memory.h"

namespace switchyard::cli {
namespace {

Usage evaluate_usage() {
  return {"evaluate",
          "CHECKPOINT --corpus CORPUS.h5 [--keep FRACTION] [--select METHOD] [--json] [OPTIONS]",
          "Gives a checkpoint's loss on each domain's held-out documents, and clusters their "
          "tokens by\n"
          "router scores. With --keep, each domain is scored again with a subset of the experts, "
          "chosen\n"
          "on its training documents.",
          {{"corpus", "FILE", "the text, with the checkpoint's tokenizer"},
           {"keep", "FRACTION", "the share of each layer's routed experts to keep, such as 0.25"},
           {"select", "METHOD", "how to choose them: mean (score; default), easy-ep or random"},
           {"documents", "N", "documents to choose them on (default 16)"},
           {"domain", "NAME", "score only this domain"},
           {"output,o", "FILE", "save that domain's subset as a smaller checkpoint"},
           {"force", "", "replace the output if it exists"},
           {"tokens", "N", "the most to score of each domain (default: as in its training run)"},
           {"clusters", "N", "clusters of tokens; 0 for none (default 8; 0 with --keep)"},
           {"seed", "N", "for the documents, random subsets and clusters (default 0)"},
           {"json", "", "an object with every figure"},
           {"threads", "N", "threads (default: all cores)"}},
          "  switchyard evaluate train.ckpt --corpus corpus.h5\n"
          "  switchyard evaluate train.ckpt --corpus corpus.h5 --keep 0.25 --domain python -o "
          "python.ckpt"};
}

SubsetRule subset_rule(const Options& options, const Settings& s, std::uint64_t seed) {
  const double share = options.value("keep", "").number(0, 1);
  const std::string method = folded(options.text("select", "mean"));
  const SubsetRule rule{Selector(find_name(method == "mean-score" ? "mean" : method, kSelectorNames,
                                           "--select", "method")),
                        static_cast<std::int32_t>(std::lround(share * s.model.experts)),
                        options.value("documents", "16").integer(1, 1 << 20), seed};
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
  if (options.has("output")) check_output(options.text("output"), options.has("force"));
}

}  // namespace

int evaluate(Arguments arguments) {
  const Options options(evaluate_usage(), arguments);
  if (options.helped()) return 0;
  check_usage(options);
  Transport alone;
  const Job job(alone, options.threads(), {}, options.typed());
  const SavedModel saved({checkpoint_named(options.operands(1, 1).front())});
  check_weights_fit(saved, job);
  const Settings& s = saved.settings();
  const Corpus corpus({options.required("corpus", "corpus.h5")});
  saved.check_tokenizer(corpus);

  EvaluationRequest request{
      domains_asked(options, corpus),
      options.value("tokens", std::to_string(s.train.validation_tokens))
          .integer(1, std::int64_t{1} << 40),
      static_cast<std::int32_t>(
          options.value("clusters", options.has("keep") ? "0" : "8").integer(0, 1024)),
      static_cast<std::uint64_t>(options.value("seed", "0").integer(0, INT64_MAX))};
  if (options.has("keep")) request.rule = subset_rule(options, s, request.seed);
  const Evaluation found = evaluate_model(saved, corpus, request, job.threads());
  if (options.has("output")) {
    save_subset(saved, found.chosen[found.domains.front()].subset, options.text("output"),
                options.has("force"), options.typed(), job.threads());
  }
  fmt::print("{}", options.has("json") ? to_json(found) : describe_evaluation(found));
  if (options.has("output") && !options.has("json"))
    fmt::print("\nThe subset is saved as {}.\n", printable(options.text("output")));
  return 0;
}

}  // namespace switchyard::cli
