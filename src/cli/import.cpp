#include "cli/importers.h"
#include "core/interrupt.h"
#include "formats/route_log.h"
#include "formats/text_table.h"
#include "render/phrases.h"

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
      "  log        a route log in JSON Lines or CSV, which may be gzipped\n"
      "  counts     tokens by layer and expert, in CSV, .npy or SGLang's logical_count JSON\n"
      "  phy2log    a placement from EPLB or SGLang, in JSON, .npy or CSV\n"
      "  slurm      Slurm's topology.conf\n"
      "  astra-sim  ASTRA-sim's network YAML",
      {{"output,o", "FILE", "what to write"},
       {"as", "KIND", "what the file is"},
       {"config", "FILE", "routing: the model's config.json, which the trace then carries"},
       {"experts", "N", "routing: of a layer (default: by the config, or the highest id)"},
       {"top-k", "N", "logits and counts: the experts that a token chose"},
       {"axes", "A,B,C", "arrays: their axes, from document, token, layer, and choice or expert"},
       {"tensor", "TEXT", "safetensors: only the tensors with this in their names"},
       {"each", "WHAT", "several files or tensors: whether each is a document or a layer"},
       {"document-tokens", "N", "routing: each so many tokens are a document"},
       {"skip-warmup", "", "routing: leave out identical tokens at the start"},
       {"devices", "N", "phy2log: the devices that share its slots"},
       {"dense-layers", "LIST", "phy2log: its lists for layers without experts, such as 0-2"},
       {"like", "T", "topologies: the machine to take devices, and for Slurm links, from"},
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

/// Empty for a grid of numbers.
std::string kind_of_text(const std::string& file) {
  for (const std::string& line : first_lines(file)) {
    const std::string start = folded(line.substr(0, 20));
    if (opens_route_log(line)) return "log";
    for (const char* key : {"switchname", "blockname", "ringname"}) {
      if (start.starts_with(key)) return "slurm";
    }
    for (const char* key : {"topology:", "npus-count:"}) {
      if (start.starts_with(key)) return "astra-sim";
    }
  }
  return {};
}

/// A grid that does not say what it is goes by the output's name.
std::string kind_of_grid(const Grid& grid, const std::string& file, const std::string& output) {
  if (grid.meaning == Grid::Meaning::counts) return "counts";
  if (grid.meaning == Grid::Meaning::placement || folded(output).ends_with(".json"))
    return "phy2log";
  if (grid.numbers.layers > 128) {
    refuse(
        "{}: has {}, which are many for layers. For counts add --as counts; a route log needs a "
        "header such as token,layer,expert_0,expert_1",
        file, counted(grid.numbers.layers, "row"));
  }
  return "counts";
}

std::vector<Array> chosen_arrays(const std::string& file, const Options& options) {
  std::vector<Array> arrays = read_arrays(file);
  if (arrays.empty() || !options.has("tensor")) return arrays;
  const std::string text = options.text("tensor");
  const std::string first = arrays.front().name;
  const bool exact = std::ranges::count(arrays, text, &Array::name) > 0;
  std::erase_if(arrays, [&](const Array& array) {
    return exact ? array.name != text : array.name.find(text) == std::string::npos;
  });
  if (arrays.empty())
    refuse("{}: has no tensor with \"{}\" in its name; its first is \"{}\"", file, text, first);
  return arrays;
}

void check_flags(const Options& options, const std::string& kind, bool arrays) {
  const bool tokens = kind.empty() || kind == "ids" || kind == "logits" || kind == "log";
  options.only_with({"config", "experts", "top-k"}, tokens || kind == "counts", "routing");
  options.only_with({"document-tokens", "skip-warmup"}, tokens, "the routing of tokens");
  options.only_with({"axes", "each"}, tokens && arrays, "arrays of ids or logits");
  options.only_with({"devices", "dense-layers"}, kind == "phy2log", "phy2log");
  options.only_with({"like"}, kind == "slurm" || kind == "astra-sim", "a topology");
  options.only_with({"per-node", "links", "bandwidth", "oversubscription", "nodes", "trim"},
                    kind == "slurm", "Slurm's topology.conf");
}

ImportReport import_files(const Options& options, const std::vector<std::string>& files) {
  const std::vector<std::string> kinds = {"ids",     "logits", "log",      "counts",
                                          "phy2log", "slurm",  "astra-sim"};
  std::string kind = options.has("as") ? kinds[options.value("as", "").choice(kinds)] : "";
  const std::string& file = files.front();
  const std::string output = options.text("output");
  std::vector<std::vector<Array>> arrays;
  for (const std::string& name : files) {
    if (!std::filesystem::is_regular_file(name) && std::filesystem::exists(name))
      refuse("{}: is not a plain file; name files, as with FOLDER/*.npy", name);
    check_not_input(output, name);
    if (is_hdf5(name))
      refuse("{}: is HDF5; an experiment reads a trace as it is, with routing.trace", name);
    arrays.push_back(chosen_arrays(name, options));
    if (arrays.back().empty() != arrays.front().empty())
      refuse("{} and {} are not of one kind; import them apart", file, name);
  }
  const bool text = arrays[0].empty();
  if (kind.empty())
    kind = text ? kind_of_text(file) : folded(output).ends_with(".json") ? "phy2log" : "";
  if (text && kind == "ids") kind = "log";
  if (text ? kind == "logits" : kind == "log" || kind == "slurm" || kind == "astra-sim")
    refuse("{}: is {}, so it cannot be read as {}", file, text ? "text" : "an array", kind);

  std::optional<Grid> grid;
  if (kind == "counts" || kind == "phy2log" || (text && kind.empty())) {
    if (arrays[0].size() > 1)
      refuse("{}: has several tensors; choose one with --tensor NAME", file);
    grid = text ? read_grid(file, kind == "phy2log" || folded(output).ends_with(".json"))
                : grid_of(arrays[0][0]);
    if (kind.empty()) kind = kind_of_grid(*grid, file, output);
  }
  check_flags(options, kind, !text);
  if (kind == "log") return import_logs(options, files);
  if (!text && !grid) return import_arrays(options, std::move(arrays), kind);
  if (files.size() > 1) refuse("{}: is {}, of which one file is imported at a time", file, kind);
  if (grid && kind == "counts") return import_counts(options, file, std::move(*grid));
  if (grid) return import_placement(options, file, *grid);
  return (kind == "slurm" ? import_slurm : import_astra)(options, file);
}

}  // namespace

int import_file(Arguments arguments) {
  const Options options(import_usage(), arguments);
  if (options.helped()) return 0;
  catch_interrupts();
  const std::vector<std::string>& files = options.operands(1, SIZE_MAX);
  const std::string output = options.required("output", "trace.h5");
  check_output(output, options.has("force"));
  const ImportReport found = import_files(options, files);
  fmt::print("{}\n{}{}", printable(output), columns(found.rows, "l"), note_lines(found.notes));
  return 0;
}

}  // namespace switchyard::cli
