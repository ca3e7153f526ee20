#include "tools/export.h"
#include <fmt/format.h>
#include "checkpoint/model_export.h"

#include "cli/options.h"
#include "config/architectures.h"
#include "core/files.h"
#include "core/interrupt.h"
#include "formats/placement_file.h"
#include "record/trace_record.h"
#include "render/phrases.h"
#include "run/placer.h"
#include "tools/domain_loads.h"

namespace switchyard::cli {
namespace {

Usage export_usage() {
  return {
      "export",
      "RESULT.h5 --as KIND -o OUT [OPTIONS]",
      "Writes a part of a result for another tool. KIND is one of\n"
      "  matrix    one layer's dispatch in bytes, which nccl-tests' alltoallv_perf replays\n"
      "  phy2log   the placement, with the expert of each slot as in EPLB\n"
      "  sglang    the same for SGLang's --init-expert-location; also from a placement file\n"
      "  timeline  measured ranks, or modelled devices or stages, which Perfetto opens\n"
      "  trace     the routing of a run with record.trace = true, to share or replay\n"
      "  domains   the assignments that each domain asks of each expert, as JSON\n"
      "  transformers  a T5 or a released model, also from its checkpoint, as a Hugging Face "
      "folder",
      {{"as", "KIND", "what to write"},
       {"output,o", "FILE", "where"},
       {"step", "N",
        "of a matrix (default: the first kept), a placement (the last), or the "
        "start of a timeline (0)"},
       {"layer", "N", "of a matrix (default 0)"},
       {"dense-layers", "LIST", "for SGLang: the model's layers without experts, such as 0-2"},
       {"of", "WHAT",
        "a timeline's tracks: ranks (if measured), stages (of a workload) or devices"},
       {"steps", "N", "of a timeline (default: as many as keep it small)"},
       {"tracks", "N", "the first so many ranks, stages or devices of a timeline (default: all)"},
       {"shard-size", "SIZE", "the most in one of a model's files (default 5GB)"},
       {"force", "", "replace the output if it exists"}},
      "  switchyard export first.h5 --as matrix -o dispatch.txt\n"
      "  switchyard export first.h5 --as timeline --of devices -o timeline.json"};
}

/// Returns lines that say how to use it.
std::string write_for_sglang(const PlacementFile& file, const std::string& origin,
                             const Options& options) {
  const std::string output = options.text("output");
  const SglangMap map = to_sglang(file, origin, options.numbers("dense-layers"));
  write_text(output, map.json, options.has("force"));
  const bool even = file.replica == "even" && map.redundant * std::ssize(file.layers) > map.filled;
  std::string text = fmt::format(
      "\nLaunch SGLang with\n  --init-expert-location {} --ep-size {} --ep-num-redundant-experts "
      "{} --ep-dispatch-algorithm {}",
      printable(shell_word(output)), map.devices, map.redundant, even ? "dynamic" : "static");
  if (even) {
    text +=
        "\nIt was placed for replicas that share evenly. SGLang's default, static, sends to the "
        "nearest, and recent "
        "releases do so with dynamic too; `switchyard place --replica sglang` places for that.";
  }
  if (map.filled > 0)
    text += fmt::format("\n{} now repeat an expert of the same device, which moves no load.",
                        counted(map.filled, "empty slot"));
  if (!output.ends_with(".json")) text += "\nSGLang reads it only under a name that ends in .json.";
  if (!file.unlisted_layers.empty()) {
    const bool other =
        options.has("dense-layers") && options.numbers("dense-layers") != file.unlisted_layers;
    text += fmt::format(
        "\nIts model's dense layers are {}, {}.", fmt::join(file.unlisted_layers, ", "),
        other ? "which is not what --dense-layers says" : "and lists were added for them");
  } else if (!options.has("dense-layers") && file.dense_layers.empty())
    text += "\nSGLang wants a list for each dense layer too; if it lacks them, add --dense-layers.";
  return text;
}

/// Each returns what it wrote, in words.
class Exporter {
 public:
  Exporter(const Options& options, const std::string& input)
      : options_(options),
        result_(input),
        s_(settings_of(result_)),
        last_(result_.steps_done() - 1) {
    if (last_ < 0) refuse("{}: has no finished step", input);
  }

  [[nodiscard]] std::string matrix() const {
    const std::int64_t layer = number("layer", 0, 0, s_.model.layers - 1);
    const auto [text, step, size] = export_matrix(
        result_, options_.has("step") ? std::optional(number("step", 0, 0, last_)) : std::nullopt,
        layer);
    write(text);
    return fmt::format(
        "the dispatch of step {}, layer {}, in bytes. Replay it on {} with\n"
        "  NCCL_TESTS_ALLTOALLV_MATRIX_FILE={} alltoallv_perf -b {} -e {}{}",
        step, layer, counted(s_.devices, "GPU"), shell_word(printable(options_.text("output"))),
        size, size,
        s_.row_bytes() % 16 == 0 ? "" : "\nIt rounds each entry down to a multiple of 16.");
  }

  [[nodiscard]] std::string placement(bool sglang) const {
    const std::int64_t step = number("step", last_, 0, last_);
    const PlacementFile file{stored_tables(result_, step, s_.devices),
                             s_.placement.ep_size,
                             {},
                             shown_value(s_, "placement.replica"),
                             sglang ? dense_layers_around(s_) : std::vector<std::int64_t>()};
    if (!sglang) write(to_phy2log(file));
    return fmt::format("the placement of {} at step {}, on {} with {} each{}",
                       counted(s_.model.layers, "layer"), step,
                       counted(sglang ? file.ep_size : s_.devices, "device"),
                       counted(file.layers.front().slots(), "slot"),
                       sglang ? write_for_sglang(file, result_.name(), options_) : "");
  }

  [[nodiscard]] std::string timeline() const {
    const char* const usual = result_.has("measured") ? "ranks"
                              : s_.has_workload()     ? "stages"
                                                      : "devices";
    const std::size_t of =
        options_.value("of", usual).choice(std::vector<std::string>{"ranks", "devices", "stages"});
    if (of == 2) return pipeline();
    const bool measured = of == 0;
    const std::int64_t all = count_tracks(result_, measured);
    TrackRequest request{measured, number("step", 0, 0, last_), 0, number("tracks", all, 1, all)};
    if (options_.has("steps"))
      request.steps = number("steps", 0, 1, last_ + 1 - request.first_step);
    write(export_timeline(result_, request));
    return fmt::format("{} {}, steps {} to {} of {}. Open it in Perfetto, at ui.perfetto.dev",
                       with_commas(request.tracks), timeline_title(measured), request.first_step,
                       request.first_step + request.steps - 1, last_ + 1);
  }

  [[nodiscard]] std::string trace() const {
    const TraceShape shape = export_trace(result_, options_.text("output"), options_.has("force"));
    if (s_.has_model() && !s_.capacity.dropless()) {
      fmt::print(
          stderr,
          "note: this run had a capacity, and what it dropped changed the choices of later "
          "layers; for the model's own routing, record with capacity.factor = \"dropless\"\n");
    }
    return fmt::format("a trace of {} in {}, top {}. It replays as {} of {} with {} each",
                       counted(shape.rows, "token"), counted(shape.layers, "layer"), shape.width,
                       counted((last_ + 1) * s_.batches_a_step(), "step"),
                       counted(s_.devices, "device"), counted(s_.batch.tokens_per_device, "token"));
  }

  [[nodiscard]] std::string domains() const {
    write(export_domain_loads(result_));
    return "assignments by domain, layer and expert, before drops";
  }

 private:
  [[nodiscard]] std::string pipeline() const {
    if (number("step", 0, 0, last_) > 0 || number("steps", 1, 1, last_ + 1) > 1)
      refuse("{}: keeps the stages' spans of step 0 alone; leave out --step and --steps",
             result_.name());
    const std::int32_t all = s_.whole.layout.pipeline_stages;
    const std::int64_t stages = number("tracks", all, 1, all);
    write(export_pipeline(result_, stages));
    return fmt::format("{}, in step 0. Open it in Perfetto, at ui.perfetto.dev",
                       counted(stages, "modelled pipeline stage"));
  }

  [[nodiscard]] std::int64_t number(const char* name, std::int64_t fallback, std::int64_t least,
                                    std::int64_t most) const {
    return options_.value(name, std::to_string(fallback)).integer(least, most);
  }
  void write(std::string_view text) const {
    write_text(options_.text("output"), text, options_.has("force"));
  }

  const Options& options_;
  Result result_;
  Settings s_;
  std::int64_t last_;
};

}  // namespace

int export_result(Arguments arguments) {
  const Options options(export_usage(), arguments);
  if (options.helped()) return 0;
  catch_interrupts();
  const std::string input = options.operands(1, 1).front();
  const std::vector<std::string> kinds = {"matrix", "phy2log", "sglang",      "timeline",
                                          "trace",  "domains", "transformers"};
  std::ignore = options.required("as", joined(kinds, " or "));
  const std::string& kind = kinds[options.value("as", "").choice(kinds)];
  const std::string output = options.required("output", "out.json");
  const bool model = kind == "transformers";
  if (!model) check_output(output, options.has("force"));
  options.only_with({"dense-layers"}, kind == "sglang", "--as sglang");
  options.only_with({"layer"}, kind == "matrix", "--as matrix");
  options.only_with({"of", "steps", "tracks"}, kind == "timeline", "--as timeline");
  options.only_with({"step"}, kind != "trace" && kind != "domains" && !model, "another kind");
  options.only_with({"shard-size"}, model, "--as transformers");

  std::string what = "the same placement, for SGLang";
  if (model) {
    what = export_model(SavedModel(model_named(input)), output, options.has("force"),
                        options.size("shard-size", "5GB").value);
  } else if (kind == "sglang" && !is_hdf5(input)) {
    const PlacementFile file =
        parse_placement(read_file(input, kPlacementLimit), input, kMaxExperts);
    what += write_for_sglang(file, input, options);
  } else {
    const Exporter exporter(options, input);
    what = kind == "matrix"     ? exporter.matrix()
           : kind == "timeline" ? exporter.timeline()
           : kind == "domains"  ? exporter.domains()
           : kind == "trace"    ? exporter.trace()
                                : exporter.placement(kind == "sglang");
  }
  fmt::print("{}: {}\n", printable(output), what);
  return 0;
}

}  // namespace switchyard::cli
