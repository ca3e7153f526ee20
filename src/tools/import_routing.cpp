#include <cmath>
#include <cstring>

#include "captures/route_log.h"
#include "core/error.h"
#include "core/files.h"
#include "core/text.h"
#include "families/model_config.h"
#include "formats/placement_file.h"
#include "formats/text_table.h"
#include "routing/assignments.h"
#include "tools/importers.h"

namespace switchyard {
namespace {

TraceRequest trace_request(const ImportRequest& request) {
  TraceRequest trace{{},
                     request.skip_warmup,
                     request.document_tokens,
                     request.replace,
                     request.skip_repeats,
                     request.dense_layers};
  if (!request.config.empty()) {
    const std::string file = config_file(request.config).string();
    trace.label.config = read_file(file, kConfigLimit);
    const ModelConfig config =
        parse_model_config(trace.label.config, file, [&](const std::string& key) {
          // A run of the trace notes what else is in doubt.
          if (key == "model.experts") return request.experts > 0;
          if (key == "routing.top_k") return request.top_k > 0;
          return key != "whole.moe_layers" || request.dense_layers.has_value();
        });
    trace.has_experts = config.has_experts;
    for (const Node& node : config.settings) {
      if (node.key == "model.experts") trace.label.experts = node.integer(1, kMaxExperts);
      if (node.key == "model.layers") trace.layers = node.integer(1, 4096);
      if (node.key == "routing.top_k") trace.label.top_k = node.integer(1, kMaxTopK);
    }
  }
  if (request.experts > 0) trace.label.experts = request.experts;
  if (request.top_k > 0) trace.label.top_k = request.top_k;
  return trace;
}

ImportReport trace_report(const std::string& source, const WrittenTrace& trace) {
  const TraceShape& shape = trace.shape;
  const bool counts = shape.kind == TraceKind::counts;
  constexpr std::array kKinds = {"expert ids", "router logits", "counts, which runs sample from"};
  return {
      {{"read", source},
       {"trace of", kKinds[static_cast<int>(shape.kind)] +
                        std::string(shape.has_weights ? " with their weights" : "")},
       {counts ? "steps" : "tokens",
        with_commas(shape.rows) +
            (trace.documents > 0 ? " in " + counted(trace.documents, "document") : "")},
       {"layers", with_commas(shape.layers)},
       {"experts", with_commas(trace.label.experts) +
                       (trace.label.top_k > 0 ? fmt::format(", top {}", trace.label.top_k) : "")}},
      trace.notes};
}

std::string and_others(const std::string& first, std::size_t files) {
  return files == 1
             ? first
             : fmt::format("{}, and {}", first, counted(std::int64_t(files) - 1, "more file"));
}

/// A letter an axis, as `Array::arranged` takes them.
std::string axes_of(const ImportRequest& request, const Array& array, bool one_of_many) {
  const std::size_t count = array.shape.size();
  if (!request.axes) {
    if (count == 2) return "tx";
    if (count == 3 && one_of_many) return "dtx";
    // No model has so many layers; PyTorch stacks its layers first.
    if (count == 3 && array.shape[1] <= 128) return "tlx";
    refuse(
        "{}: is {}, which is not plainly [token, layer, choice]; name its axes, as with --axes "
        "{}",
        array.origin(), array.outline(),
        std::string(count == 4 ? "document,token,layer," : "layer,token,") +
            (array.holds_integers() ? "choice" : "expert"));
  }
  const std::vector<std::string> names = {"document", "token", "layer", "choice", "expert"};
  const std::string& typed = *request.axes;
  std::string axes;
  for (const std::string_view name : Cells(typed).text) {
    const char letter = "dtlxx"[find_name(name, names, "--axes", "axis")];
    if (axes.find(letter) != std::string::npos) refuse("--axes names an axis twice");
    axes += letter;
  }
  if (axes.size() != count)
    refuse("{}: is {}, but --axes names {} axes", array.origin(), array.outline(), axes.size());
  return axes;
}

std::string axes_text(const std::string& axes, TraceKind kind) {
  std::vector<std::string> names;
  for (const char letter : axes) {
    names.emplace_back(std::array{
        "document", "token", "layer",
        kind == TraceKind::ids ? "choice" : "expert"}[std::string_view("dtlx").find(letter)]);
  }
  return fmt::format("[{}]", joined(names, ", "));
}

}  // namespace

ImportReport import_arrays(const ImportRequest& request, std::vector<std::vector<Array>> files) {
  const bool layers = request.each == ImportRequest::Each::layer;
  if (request.each && !layers) {
    for (std::vector<Array>& arrays : std::exchange(files, {})) {
      for (Array& array : arrays) files.push_back({std::move(array)});
    }
  }
  // A request may have generated nothing.
  const auto idle = [](const std::vector<Array>& own) {
    return !own[0].shape.empty() && own[0].shape[0] == 0;
  };
  if (!layers && !std::ranges::all_of(files, idle)) std::erase_if(files, idle);
  const Array first = files[0][0];
  const std::size_t tensors = files[0].size();
  const std::size_t count = files.size();
  for (const Array& other : files[0]) {
    if (other.outline() == first.outline()) continue;
    refuse("{} is {}, but \"{}\" is {}; choose the router's tensors with --tensor TEXT",
           first.origin(), first.outline(), other.name, other.outline());
  }
  if (first.shape.size() == 2 && tensors == 1 && !request.kind && !request.axes && !layers) {
    refuse(
        "{}: is {}, which may be one layer's tokens or every layer's counts; add --as {} or --as "
        "counts",
        first.origin(), first.outline(), first.holds_integers() ? "ids" : "logits");
  }
  if (first.holds_integers() && !request.kind && !request.axes && !first.shape.empty() &&
      first.shape.back() > 32) {
    refuse("{}: is {}, which has many choices for a token; add --as ids or --as counts",
           first.origin(), first.outline());
  }
  const bool ids = !request.kind ? first.holds_integers() : request.kind == FileKind::ids;
  const TraceKind kind = ids ? TraceKind::ids : TraceKind::logits;
  const std::string axes = axes_of(request, first, tensors > 1);
  if (count > 1 && tensors == 1 && axes.find('l') == std::string::npos && !request.each)
    refuse("{}: has no axis of layers; say what each file is, with --each layer or --each document",
           first.origin());
  if (tensors > 1 && axes.find('l') != std::string::npos && !request.each)
    refuse("{}: is one of several; say what each is, with --each document or --each layer",
           first.origin());
  // A shell lists layer-10 before layer-2.
  if (layers) {
    std::ranges::stable_sort(files, [](const auto& a, const auto& b) {
      return strverscmp(a[0].file.c_str(), b[0].file.c_str()) < 0;
    });
  }

  std::vector<Recording> recordings;
  std::vector<Array> views;
  for (const std::vector<Array>& arrays : files) {
    for (const Array& array : arrays) {
      if (array.shape.size() != axes.size())
        refuse("{} is {}, but {} is {}", array.origin(), array.outline(), first.origin(),
               first.outline());
      views.push_back(array.arranged(axes));
    }
    if (!layers || &arrays == &files.back())
      recordings.push_back(recording_of(std::exchange(views, {}), kind));
  }
  const std::string source = fmt::format(
      "{}: {} as {}{}", first.origin(), first.outline(), axes_text(axes, kind),
      tensors > 1
          ? fmt::format(", the first of {} layers (or with --each document, documents)", tensors)
          : "");
  return trace_report(and_others(source, count),
                      write_trace(recordings, trace_request(request), request.output));
}

ImportReport import_logs(const ImportRequest& request) {
  const std::vector<std::string>& files = request.files;
  const TraceRequest trace = trace_request(request);
  const std::int64_t layers = request.layers > 0 ? request.layers : std::ssize(trace.has_experts);
  const std::vector<Recording> recordings =
      read_route_logs(files, {request.fields, layers, trace.label.top_k}, request.output);
  return trace_report(and_others(files[0] + ": a route log", files.size()),
                      write_trace(recordings, trace, request.output));
}

ImportReport import_counts(const ImportRequest& request, const std::string& file, Grid grid) {
  const TraceRequest trace = trace_request(request);
  settle_counts(grid, trace.label.experts, "--experts N", file);
  ImportReport found = trace_report(fmt::format("{}: counts in {}", file, grid.description),
                                    write_trace(grid.numbers, file, trace, request.output));
  found.notes.insert(found.notes.begin(), grid.notes.begin(), grid.notes.end());
  return found;
}

ImportReport import_placement(const ImportRequest& request, const std::string& file,
                              const Grid& grid) {
  const Counts& slots = grid.numbers;
  if (slots.steps != 1) refuse("{}: has three axes, but phy2log is [layer, slot]", file);
  if (grid.devices == 0 && request.devices == 0) {
    refuse("{}: has {} a layer, but does not say how many devices share them; add --devices N",
           file, counted(slots.experts, "slot"));
  }
  const auto devices = request.devices > 0 ? request.devices : narrow<std::int32_t>(grid.devices);
  if (slots.experts % devices != 0)
    refuse("{}: its {} cannot be shared equally by {}", file, counted(slots.experts, "slot"),
           counted(devices, "device"));
  PlacementFile placement{std::vector<SlotTable>(slots.layers, {devices, {}}), devices,
                          request.dense_layers.value_or(std::vector<std::int64_t>())};
  if (!placement.dense_layers.empty() && placement.dense_layers.back() >= slots.layers)
    refuse("{}: has only {}, fewer than --dense-layers names", file,
           counted(slots.layers, "layer"));
  for (std::int64_t i = 0; i < std::ssize(slots.values); ++i) {
    const double id = slots.values[i];
    if (!(id >= -1 && id < kMaxExperts) || id != std::floor(id))
      refuse("{}: slot {} of layer {} is {}, which is no expert's number", file, i % slots.experts,
             i / slots.experts, id);
    placement.layers[i / slots.experts].experts.push_back(ExpertId{static_cast<std::int32_t>(id)});
  }
  const auto experts = std::max(1, static_cast<std::int32_t>(std::ranges::max(slots.values)) + 1);
  for (std::size_t layer = 0; layer < placement.layers.size(); ++layer) {
    if (const ExpertId gap = placement.layers[layer].missing({{}, devices}, experts);
        gap != ExpertId::none)
      refuse("{}: layer {} has no slot for expert {}, of {}; is it phy2log?", file, layer,
             index(gap), experts);
  }
  write_text(request.output, to_phy2log(placement), request.replace);
  return {
      {{"read", fmt::format("{}: a placement in {}", file, grid.description)},
       {"layers", with_commas(slots.layers)},
       {"experts", fmt::format("{} in {}", with_commas(experts), counted(slots.experts, "slot"))},
       {"devices", fmt::format("{}, with {} each", with_commas(devices),
                               counted(slots.experts / devices, "slot"))}},
      grid.notes};
}

}  // namespace switchyard
