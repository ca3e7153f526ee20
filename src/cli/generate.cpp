#include "cli/ranks.h"
#include "core/error.h"
#include "evaluation/generation.h"
#include "formats/json_output.h"
#include "kernels/cpu/cpu.h"
#include "run/memory.h"

namespace switchyard::cli {
namespace {

Usage generate_usage() {
  return {
      "generate",
      "MODEL --prompt TEXT [--max-tokens N] [OPTIONS]",
      "Continues a prompt with a model's likeliest tokens, and prints only the continuation. "
      "MODEL\n"
      "is a checkpoint, or a Hugging Face folder of T5 or Switch Transformers. Under mpirun, each\n"
      "rank holds its share of the experts.",
      {{"prompt", "TEXT", "the text to continue; for T5, the encoder's input"},
       {"max-tokens", "N", "the most tokens to add (default 64)"},
       {"temperature", "T", "draw the tokens, with logits divided by T (default 0: the likeliest)"},
       {"top-k", "N", "draw only from the N likeliest"},
       {"top-p", "SHARE", "draw only from the fewest that have this share of the chances"},
       {"seed", "N", "of the draws (default 0)"},
       {"domain", "NAME", "the prompt's domain, for a model that routes by domain"},
       {"json", "", "an object with the text, and the ids of the prompt and the new tokens"},
       {"logits", "", "add each new token's logits to that object"},
       {"backend", "NAME", "cpu (default) or cuda"},
       {"threads", "N", "threads of each rank (default: its share of the cores)"}},
      "  switchyard generate train.ckpt --prompt \"In the beginning\" --max-tokens 40\n"
      "  switchyard generate t5-small --prompt \"translate English to German: Good morning.\""};
}

Sampling sampling_of(const Options& options) {
  const bool limited = options.has("top-k") || options.has("top-p");
  const Sampling sampling{
      options.value("temperature", limited ? "1" : "0").number(0, 1e6),
      options.has("top-k") ? options.value("top-k", "").integer(1, 1 << 24) : 0,
      options.value("top-p", "1").number(0, 1),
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

void generate_command(const Options& options, const Job& job) {
  const std::string prompt = options.required("prompt", "\"In the beginning\"");
  const std::int64_t count = options.value("max-tokens", "64").integer(0, 1 << 20);
  const Sampling sampling = sampling_of(options);
  options.only_with({"logits"}, options.has("json"), "--json");
  const bool on_gpu =
      options.value("backend", "cpu").choice(std::vector<std::string>{"cpu", "cuda"}) == 1;
  const SavedModel saved({checkpoint_named(options.operands(1, 1).front())});
  check_weights_fit(saved, job);
  const std::vector<std::string> domain = domain_of(options, saved.file());
  const auto cpu = kernels::make_cpu_backend(job.threads());
  Json logits = Json::array();
  const Continuation found =
      continue_prompt(saved, on_gpu ? job.gpu().backend() : *cpu, job.threads(),
                      {.domains = domain,
                       .ranks = &job.transport,
                       .tensor_ranks = on_gpu ? &job.gpu() : &job.transport},
                      {prompt, count, sampling, [&](std::span<const float> row) {
                         if (options.has("logits")) logits.push_back(row);
                       }});
  if (!job.transport.is_root()) return;

  Json all = {
      {"text", found.text}, {"prompt_tokens", found.prompt_tokens}, {"tokens", found.tokens}};
  if (options.has("logits")) all["logits"] = std::move(logits);
  fmt::print("{}\n", options.has("json") ? dump(all) : found.text);
}

}  // namespace

int generate(Arguments arguments) {
  return with_ranks(generate_usage(), arguments, generate_command);
}

}  // namespace switchyard::cli
