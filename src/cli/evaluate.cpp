#include <algorithm>
#include <cmath>
#include <numeric>

#include "cli/model_command.h"
#include "config/version.h"
#include "core/error.h"
#include "render/evaluation_text.h"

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

std::vector<Document> held_out_in(const Corpus& corpus, std::span<const std::int32_t> domains) {
  std::vector<Document> documents = held_out_of(corpus);
  std::erase_if(documents,
                [&](const Document& d) { return !std::ranges::binary_search(domains, d.domain); });
  return documents;
}

void save_subset(const Options& options, const ModelCommand& command, const Subset& subset) {
  const SavedModel smaller = command.saved.cut_to(subset);
  const std::vector<std::string>& domains = smaller.file().domains();
  LoadedModel model = command.load(smaller, {.domains = domains, .devices = 1, .to_save = true});
  save_model(options.text("output"), options.has("force"), *model, nullptr, smaller.file().step(),
             {{{"experiment", to_toml(smaller.settings())},
               {"version", kBuild.version},
               {"commit", kBuild.commit},
               {"command", options.typed()}},
              smaller.file().tokenizer(),
              domains});
}

void check_usage(const Options& options) {
  for (const char* name : {"select", "documents", "output"}) {
    if (options.has(name) && !options.has("keep"))
      refuse("evaluate: --{} is about a subset; add --keep 0.25, say", name);
  }
  if (!options.has("output")) return;
  const std::filesystem::path output = options.text("output");
  const std::string& named = options.operands(1, 1).front();
  for (const std::string& input :
       {named, checkpoint_named(named).string(), options.text("corpus")}) {
    if (exists(output) && std::filesystem::exists(input) && equivalent(output, input))
      refuse("evaluate: -o {} would replace a file that is read; name another", output.string());
  }
  check_output(output, options.has("force"));
}

}  // namespace

int evaluate(Arguments arguments) {
  const Options options(evaluate_usage(), arguments);
  if (options.helped()) return 0;
  check_usage(options);
  Transport alone;
  const Job job(alone, options.threads(), {}, options.typed());
  const ModelCommand command(options, job);
  const Settings& s = command.saved.settings();
  const Corpus corpus({options.required("corpus", "corpus.h5")});
  command.saved.check_tokenizer(corpus);
  const std::int64_t most = options.value("tokens", std::to_string(s.train.validation_tokens))
                                .integer(1, std::int64_t{1} << 40);
  const auto clusters = static_cast<std::int32_t>(
      options.value("clusters", options.has("keep") ? "0" : "8").integer(0, 1024));
  const auto seed = static_cast<std::uint64_t>(
      options.value("seed", "0").integer(0, std::numeric_limits<std::int64_t>::max()));
  Evaluation found{command.saved, corpus, domains_asked(options, corpus), {}};
  if (options.has("keep")) found.rule = subset_rule(options, s, seed);

  const auto score = [&](Transformer& model, std::span<const std::int32_t> domains) {
    return validate(model, corpus,
                    chunks_of(held_out_in(corpus, domains), model.spec().text_length(), most));
  };
  LoadedModel whole = command.load(command.saved, {corpus.domains()});
  found.kept = found.whole = score(*whole, found.domains);
  if (clusters > 0)
    found.clustering =
        cluster_tokens(*whole, corpus, held_out_in(corpus, found.domains), clusters, seed);
  if (found.rule) {
    found.chosen.resize(corpus.domains().size());
    for (const std::int32_t& d : found.domains) {
      found.chosen[d] = choose_subset(*whole, corpus, d, *found.rule);
      LoadedModel smaller =
          command.load(command.saved.cut_to(found.chosen[d].subset), {corpus.domains()});
      found.kept.loss[d] = score(*smaller, {&d, 1}).loss[d];
    }
  }
  if (options.has("output")) {
    save_subset(options, command, found.chosen[found.domains.front()].subset);
    found.saved_as = options.text("output");
  }
  fmt::print("{}", options.has("json") ? to_json(found) : describe_evaluation(found));
  return 0;
}

}  // namespace switchyard::cli
