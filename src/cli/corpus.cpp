#include "cli/options.h"
#include "core/error.h"
#include "core/interrupt.h"
#include "core/text.h"
#include "data/corpus_builder.h"
#include "render/progress.h"
#include "render/table.h"
#include "run/job.h"

namespace switchyard::cli {
namespace {

Usage corpus_usage() {
  return {
      "corpus",
      "[DOMAIN=]PATH... -o CORPUS.h5 [--vocabulary N | --tokenizer MODEL] [OPTIONS]",
      "Turns UTF-8 text into a corpus for batch.corpus. A path is a text file (one document), "
      "JSON\n"
      "Lines with a \"text\" field (a document a line), either gzipped, or a folder of those. A\n"
      "domain is named after its path unless you name it; paths may share a domain. Lines with\n"
      "an \"input\" and a \"target\" field make a corpus of pairs, for fine-tuning.",
      {{"output,o", "FILE", "the corpus"},
       {"vocabulary", "N", "learn a tokenizer of at most N pieces (default 4096)"},
       {"tokenizer", "FILE",
        "use this tokenizer.json or SentencePiece model, or that of a corpus, a checkpoint or a "
        "model folder"},
       {"held-out", "SHARE",
        "of each domain's documents, kept for validation: to 0.5, and never none (default 0.05)"},
       {"threads", "N", "threads (default: all cores)"},
       {"force", "", "replace the output if it exists"}},
      "  switchyard corpus manual=docs code=src -o corpus.h5 --vocabulary 1024\n"
      "  switchyard corpus web=c4-train.00000-of-01024.json.gz -o c4.h5 --tokenizer spiece.model"};
}

}  // namespace

int corpus(Arguments arguments) {
  const Options options(corpus_usage(), arguments);
  if (options.helped()) return 0;
  options.exclude("vocabulary", "tokenizer");
  const auto& operands = options.operands(1, arguments.size());
  if (!options.has("output")) refuse("switchyard corpus: name the corpus with -o CORPUS.h5");
  catch_interrupts();

  CorpusRequest request;
  request.output = options.text("output");
  request.domains = domains_of(operands, request.output);
  request.replace = options.has("force");
  request.vocabulary =
      static_cast<std::int32_t>(options.value("vocabulary", "4096").integer(16, 1 << 18));
  request.held_out = options.value("held-out", "0.05").number(0, 0.5);
  if (options.has("tokenizer")) request.tokenizer = options.text("tokenizer");
  Transport alone;
  const Job job(alone, options.threads(), {}, {});
  const CorpusReport report = build_corpus(request, job.threads(), ProgressBar(alone).stages());

  const std::string unit = report.pairs ? "pairs" : "documents";
  std::vector<Row> rows = {{"domain", unit, "tokens", "held-out " + unit, "held-out tokens"}};
  for (std::size_t i = 0; i < report.domains.size(); ++i) {
    const DomainCounts& n = report.domains[i];
    rows.push_back({request.domains[i].name, with_commas(n.documents), with_commas(n.tokens),
                    with_commas(n.held_out_documents), with_commas(n.held_out_tokens)});
  }
  fmt::print("{}: a vocabulary of {}\n{}", printable(request.output.string()),
             counted(report.vocabulary, "piece"), columns(rows, "lr"));
  return 0;
}

}  // namespace switchyard::cli
