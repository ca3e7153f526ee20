#include "tools/import.h"
#include "cli/options.h"
#include "core/interrupt.h"
#include "core/text.h"
#include "formats/slurm.h"
#include "render/phrases.h"
#include "routing/assignments.h"

namespace switchyard::cli {
namespace {

Usage import_usage() {
  return {
      "import",
      "FILE... -o OUT [OPTIONS]",
      "Turns another tool's file into a trace (.h5), a placement (.json) or a topology (.toml), "
      "and\n"
      "prints what it understood. It tells these kinds apart, and --as overrides it:\n"
      "  ids        expert ids as [token, layer, choice], in .npy (as from vLLM) or safetensors\n"
      "  logits     router logits as [token, layer, expert] or a tensor a layer, in the same\n"
      "  log        a route log in JSON or CSV, or vLLM's or SGLang's responses; may be gzipped\n"
      "  counts     tokens by layer and expert, in CSV, .npy or SGLang's logical_count JSON\n"
      "  phy2log    a placement from EPLB or SGLang, in JSON, .npy or CSV\n"
      "  slurm      Slurm's topology.conf or topology.yaml, or what `scontrol show topology` "
      "prints\n"
      "  astra-sim  ASTRA-sim's network YAML",
      {{"output,o", "FILE", "what to write"},
       {"as", "KIND", "what the file is"},
       {"config", "FILE", "routing: the model's config.json, which the trace then carries"},
       {"experts", "N", "routing: of a layer (default: by the config, or the highest id)"},
       {"top-k", "N", "logits, counts and SGLang's ids: the experts that a token chose"},
       {"layers", "N", "SGLang's ids: the model's layers, dense ones too (default: by the config)"},
       {"column", "FIELD=NAME",
        "logs and counts: a field's column or key, as in experts=picks; may be repeated", true},
       {"axes", "A,B,C", "arrays: their axes, from document, token, layer, and choice or expert"},
       {"tensor", "TEXT", "safetensors: only the tensors with this in their names"},
       {"each", "WHAT", "several files or tensors: whether each is a document or a layer"},
       {"document-tokens", "N", "routing: each so many tokens are a document"},
       {"skip-warmup", "", "routing: leave out identical tokens at the start"},
       {"skip-repeats", "", "routing: leave out runs of identical tokens anywhere"},
       {"devices", "N", "phy2log: the devices that share its slots"},
       {"dense-layers", "LIST",
        "routing and phy2log: its layers without experts, such as 0-2 or none"},
       {"like", "T", "topologies: the machine to take devices, and for Slurm links, from"},
       {"topology", "NAME", "slurm: which one of topology.yaml (default: the cluster's default)"},
       {"per-node", "N", "slurm: devices of a node"},
       {"links", "N", "slurm: network links of a node"},
       {"bandwidth", "RATE", "slurm: of one, such as \"400 Gb/s\""},
       {"oversubscription", "X", "slurm: what a leaf takes in over what it passes up (default 1)"},
       {"nodes", "HOSTS", "slurm: only these, such as gpu[001-128]"},
       {"trim", "", "slurm: cut an uneven tree to its largest even part"},
       {"force", "", "replace the output if it exists"}},
      "  switchyard import request-*.npy --config config.json -o trace.h5\n"
      "  switchyard import routes.jsonl --skip-warmup -o trace.h5\n"
      "  switchyard import phy2log.json --devices 32 -o placement.json\n"
      "  switchyard import topology.conf --like dgx-h100 -o ours.toml"};
}

GivenFields given_fields(const Options& options) {
  GivenFields fields;
  for (const std::string& text : options.all("column")) {
    const std::size_t equals = text.find('=');
    const Field field =
        equals == std::string::npos
            ? Field::experts
            : Field(find_name(text.substr(0, equals), kFieldNames, "--column", "field"));
    fields[field] = text.substr(equals + 1);
  }
  return fields;
}

ImportRequest request_of(const Options& options) {
  ImportRequest request{options.operands(1, SIZE_MAX), options.required("output", "trace.h5"),
                        options.has("force")};
  if (options.has("as")) request.kind = FileKind(options.value("as", "").choice(kFileKindNames));

  request.config = options.text("config");
  request.experts = options.count("experts", kMaxExperts);
  request.top_k = options.count("top-k", kMaxTopK);
  request.document_tokens = options.count("document-tokens", std::int64_t{1} << 40);
  request.layers = options.count("layers", 4096);
  request.skip_warmup = options.has("skip-warmup");
  request.skip_repeats = options.has("skip-repeats");
  request.fields = given_fields(options);
  if (options.has("axes")) request.axes = options.text("axes");
  if (options.has("tensor")) request.tensor = options.text("tensor");
  if (options.has("each")) {
    request.each = ImportRequest::Each(
        options.value("each", "").choice(std::vector<std::string>{"document", "layer"}));
  }

  request.devices = static_cast<std::int32_t>(options.count("devices", 1 << 20));
  if (options.has("dense-layers")) {
    request.dense_layers = folded(options.text("dense-layers")) == "none"
                               ? std::vector<std::int64_t>()
                               : options.numbers("dense-layers");
  }

  request.like = options.text("like");
  request.topology = options.text("topology");
  request.per_node = static_cast<std::int32_t>(options.count("per-node", 1024));
  request.links = static_cast<std::int32_t>(options.count("links", 1024));
  if (options.has("bandwidth"))
    request.bandwidth = parse_bandwidth(options.text("bandwidth"), "--bandwidth");
  if (options.has("oversubscription"))
    request.oversubscription = options.value("oversubscription", "").number(1e-3, 1e3);
  request.nodes = expand_hosts(options.text("nodes"), "--nodes");
  request.trim = options.has("trim");
  return request;
}

void check_flags(const Options& options, const Recognised& files) {
  using enum FileKind;
  const FileKind kind = files.kind.value_or(ids);
  const bool tokens = kind == ids || kind == logits || kind == log;
  options.only_with({"config", "experts", "top-k"}, tokens || kind == counts, "routing");
  options.only_with({"document-tokens", "skip-warmup", "skip-repeats"}, tokens,
                    "the routing of tokens");
  options.only_with({"layers"}, kind == log, "SGLang's responses");
  options.only_with({"column"}, files.is_text() && (kind == log || kind == counts),
                    "logs and tables of counts");
  options.only_with({"axes", "each"}, tokens && !files.is_text(), "arrays of ids or logits");
  options.only_with({"devices"}, kind == phy2log, "phy2log");
  options.only_with({"dense-layers"}, tokens || kind == counts || kind == phy2log,
                    "routing and phy2log");
  options.only_with({"like"}, kind == slurm || kind == astra_sim, "a topology");
  options.only_with(
      {"per-node", "links", "bandwidth", "oversubscription", "nodes", "trim", "topology"},
      kind == slurm, "Slurm's topologies");
}

}  // namespace

int import_file(Arguments arguments) {
  const Options options(import_usage(), arguments);
  if (options.helped()) return 0;
  catch_interrupts();
  const ImportRequest request = request_of(options);
  check_output(request.output, request.replace);
  const ImportReport found =
      import_files(request, [&](const Recognised& files) { check_flags(options, files); });
  fmt::print("{}\n{}{}", printable(request.output), columns(found.rows, "l"),
             note_lines(found.notes));
  return 0;
}

}  // namespace switchyard::cli
