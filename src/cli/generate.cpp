#include "cli/arithmetic.h"
#include "cli/ranks.h"
#include "core/error.h"
#include "evaluation/generation.h"
#include "formats/json_output.h"
#include "routers/registry.h"
#include "run/memory.h"

namespace switchyard::cli {
namespace {

Usage generate_usage() {
  return {
      "generate",
      "MODEL --prompt TEXT [--max-tokens N] [OPTIONS]",
      "Continues a prompt with a model's likeliest tokens, and prints only the continuation. "
      "MODEL\n"
      "is a checkpoint or a Hugging Face folder. Under mpirun, each rank holds its share of the\n"
      "experts. No chat template is added.",
      {{"prompt", "TEXT",
        "the text to continue; for T5, the encoder's input. Repeat it for a batch", true},
       {"max-tokens", "N", "the most tokens to add (default 64)"},
       {"ignore-end", "", "go on past an end token"},
       {"temperature", "T",
        "draw the tokens, with logits divided by T (default 0, the likeliest; 1 with --top-k or "
        "--top-p)"},
       {"top-k", "N", "draw only from the N likeliest tokens; this is not the router's k"},
       {"top-p", "SHARE", "draw only from the fewest that have this share of the chances"},
       {"seed", "N", "of the draws (default 0)"},
       {"domain", "NAME", "the prompt's domain, for a model that routes by domain"},
       {"json", "",
        "an object with the text, and the ids of the prompt and the new tokens; a list for a "
        "batch"},
       {"logits", "", "add each new token's logits to that object"},
       {"timing", "", "say on standard error how long loading, the prompt and the new tokens took"},
       {"precision", "NAME", "of the activations: fp32 (default) or bf16"},
       kKernelsOption,
       {"backend", "NAME", "cpu (default) or cuda"},
       {"threads", "N", "threads of each rank (default: its share of the cores)"}},
      "  switchyard generate train.ckpt --prompt \"In the beginning\" --max-tokens 40\n"
      "  switchyard generate t5-small --prompt \"translate English to German: Good morning.\""};
}

Sampling sampling_of(const Options& options) {
  const bool limited = options.has("top-k") || options.has("top-p");
  const Sampling sampling{
      options.value("temperature", limited ? "1" : "0").number(0, 1e6),
      options.count("top-k", 1 << 24), options.value("top-p", "1").number(0, 1),
      static_cast<std::uint64_t>(
          options.value("seed", "0").integer(0, std::numeric_limits<std::int64_t>::max()))};
  options.only_with({"seed"}, limited || options.has("temperature"), "--temperature");
  return sampling;
}

std::vector<std::string> domain_of(const Options& options, const ModelFile& file) {
  if (file.domains().empty()) {
    if (options.has("domain"))
      refuse("{} does not route by domain; leave --domain out", file.name());
    return {};
  }
  if (!options.has("domain")) {
    refuse("{} routes by domain; name the prompt's with --domain, one of {}", file.name(),
           joined(file.domains(), ", "));
  }
  return {file.domains()[find_name(options.text("domain"), file.domains(), "--domain", "domain")]};
}

Json json_of(const Continuation& found, bool logits) {
  Json all = {
      {"text", found.text}, {"prompt_tokens", found.prompt_tokens}, {"tokens", found.tokens}};
  if (logits) all["logits"] = found.logits;
  return all;
}

void print_timing(const Generation& found, Seconds opening, const std::string& instruction_set) {
  std::int64_t read = 0;
  std::int64_t added = 0;
  for (const Continuation& one : found.continuations) {
    read += std::ssize(one.prompt_tokens);
    added += std::max<std::int64_t>(0, std::ssize(one.tokens) - 1);
  }
  fmt::print(stderr,
             "measured with {}: loaded in {:.3f} s, read {} tokens in {:.3f} s, added {} more in "
             "{:.3f} s\n",
             instruction_set, (opening + found.loading).count(), read, found.reading.count(), added,
             found.adding.count());
}

void generate_command(const Options& options, const Job& job) {
  const auto start = std::chrono::steady_clock::now();
  std::ignore = options.required("prompt", "\"In the beginning\"");
  GenerationRequest request{options.all("prompt"),
                            options.value("max-tokens", "64").integer(0, 1 << 20),
                            sampling_of(options), options.has("logits"), options.has("ignore-end")};
  options.only_with({"logits"}, options.has("json"), "--json");
  const bool on_gpu =
      options.value("backend", "cpu").choice(std::vector<std::string>{"cpu", "cuda"}) == 1;
  options.only_with({"kernels"}, !on_gpu, "--backend cpu");
  const SavedModel saved(model_named(options.operands(1, 1).front()));
  if (const auto change = saved.router_change(); change && job.transport.is_root())
    fmt::print(stderr, "note: {}\n", printable(*change));
  const Arithmetic arithmetic(options, job, kernels::Dtype::fp32);
  if (on_gpu) {
    check_weights_fit_gpu(saved, job, arithmetic.precision);
  } else {
    check_weights_fit(saved, job, arithmetic.precision);
  }
  const std::vector<std::string> domain = domain_of(options, saved.file());
  const bool streams = !options.has("json") && request.prompts.size() == 1;
  if (streams) {
    request.stream = [](std::string_view text) {
      fmt::print("{}", text);
      std::fflush(stdout);
    };
  }
  kernels::Backend& backend = on_gpu ? job.gpu().backend() : *arithmetic.cpu;
  const Seconds opening = std::chrono::steady_clock::now() - start;
  const Generation found = continue_prompts(saved, backend, job.threads(),
                                            {.domains = domain,
                                             .precision = arithmetic.precision,
                                             .ranks = &job.transport,
                                             .tensor_ranks = on_gpu ? &job.gpu() : &job.transport},
                                            request);
  if (!job.transport.is_root()) return;

  Json all = Json::array();
  for (const Continuation& one : found.continuations) {
    if (options.has("json")) {
      all.push_back(json_of(one, request.keep_logits));
    } else {
      fmt::print("{}\n", streams ? "" : one.text);
    }
  }
  if (options.has("json")) fmt::print("{}\n", dump(all.size() == 1 ? all.front() : all));
  std::fflush(stdout);
  if (std::ranges::any_of(found.continuations, [&](const Continuation& one) {
        return std::ssize(one.prompt_tokens) + std::ssize(one.tokens) - 1 > saved.context();
      })) {
    fmt::print(stderr, "note: the model was made for sequences of only {}\n",
               counted(saved.context(), "token"));
  }
  if (const GateRule& gate = saved.settings().routing.gate; compares_tokens(gate))
    fmt::print(stderr, "note: {} needs later tokens, so top-k routed these\n", gate.rule);
  if (options.has("timing")) print_timing(found, opening, backend.instruction_set());
}

}  // namespace

int generate(Arguments arguments) {
  return with_ranks(generate_usage(), arguments, generate_command);
}

}  // namespace switchyard::cli
