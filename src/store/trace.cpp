#include "store/trace.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "core/text.h"

namespace switchyard {
namespace {

constexpr const char* kTraceFormat = "switchyard-trace";
constexpr std::int64_t kTraceVersion = 1;
constexpr std::array kValues = {"expert_ids", "router_logits", "counts"};
constexpr std::array kAxes = {"[token, layer, choice]", "[token, layer, expert]",
                              "[step, layer, expert]"};
constexpr const char* kWeights = "gate_weights";
constexpr const char* kDocument = "document";
constexpr const char* kTokenDomain = "token_domain";
constexpr const char* kPaddingDataset = "padding";
constexpr const char* kBiasDataset = "router_bias";
constexpr double kMostCounts = 1 << 27;

const char* values_of(TraceKind kind) { return kValues[static_cast<int>(kind)]; }

/// Refuses an output that it does not fit.
Schema trace_schema(const std::filesystem::path& path, const TraceShape& shape, bool replace) {
  const bool ids = shape.kind == TraceKind::ids;
  const std::vector<std::string> axes = {shape.kind == TraceKind::counts ? "step" : "token",
                                         "layer", ids ? "choice" : "expert"};
  Schema schema{{{axes[0], shape.rows, "in the order of recording", {}, {}, true},
                 {axes[1], shape.layers, "MoE layer"},
                 {axes[2], shape.width, ids ? "best first" : "routed expert"}},
                {}};
  const std::array<Dataset, 3> values = {
      {{kValues[0], Type::int32, axes, "1", "the experts that a token chose; -1 = none"},
       {kValues[1], Type::float32, axes, "1", "NaN where a token does not reach the layer"},
       {kValues[2], Type::float64, axes, "assignments", "asked of each expert"}}};
  schema.datasets.push_back(values[static_cast<int>(shape.kind)]);
  if (shape.has_weights)
    schema.datasets.push_back({kWeights, Type::float32, axes, "1", "the score of each choice"});
  if (shape.has_documents)
    schema.datasets.push_back({kDocument, Type::int64, {axes[0]}, "1", "the token's document"});
  if (shape.has_padding)
    schema.datasets.push_back(
        {kPaddingDataset, Type::int32, {axes[0], axes[1]}, "1", "1 for padding"});
  check_output(path, replace, schema.bytes(), "save fewer tokens");
  return schema;
}

Attributes attributes_of(const TraceLabel& label) {
  Attributes attributes = {{"format", kTraceFormat}, {"format_version", kTraceVersion}};
  if (label.experts > 0) attributes["experts"] = label.experts;
  if (label.top_k > 0) attributes["top_k"] = label.top_k;
  if (!label.config.empty()) attributes["config"] = label.config;
  if (!label.model.empty()) attributes["model"] = label.model;
  return attributes;
}

void check_size(const Shape64& shape, const std::string& origin) {
  const double size = 1.0 * double(shape[0]) * double(shape[1]) * double(shape[2]);
  if (size > 0 && size <= kMostCounts && shape[1] <= 4096 && shape[2] <= 65536) return;
  refuse(
      "{}: has counts of the shape [step, layer, expert] = [{}]; there may be from 1 to 4,096 "
      "layers and 65,536 experts, and {:.3g} counts in all",
      origin, fmt::join(shape, ", "), kMostCounts);
}

}  // namespace

std::vector<double> Counts::sum(std::int64_t first, std::int64_t end) const {
  std::vector<double> sums(layers * experts);
  for (std::size_t i = first * sums.size(); i < end * sums.size(); ++i)
    sums[i % sums.size()] += values[i];
  return sums;
}

void Counts::check(const std::string& origin) const {
  check_size({steps, layers, experts}, origin);
  for (std::int64_t i = 0; i < std::ssize(values); ++i) {
    if (values[i] >= 0 && values[i] <= 1e18) continue;
    refuse("{}: the count of expert {} in layer {} is {}; it must be from 0 to 1e18", origin,
           i % experts, i / experts % layers, values[i]);
  }
  if (std::ranges::max(values) == 0) refuse("{}: every count is 0", origin);
}

Trace::Trace(const Input& input) : file_(input, "a trace") {
  const auto* const found =
      std::ranges::find_if(kValues, [&](const char* dataset) { return file_.has(dataset); });
  if (found == kValues.end() && file_.text("format") == "switchyard-result") {
    refuse("{}: is a result; `switchyard export {} --as trace` writes its routing as a trace",
           name(), name());
  }
  if (found == kValues.end()) {
    refuse(
        "{}: has no dataset \"expert_ids\"; a trace holds expert_ids[token, layer, choice], "
        "router_logits or counts",
        name());
  }
  if (file_.text("format") == kTraceFormat) file_.expect_format(kTraceFormat, kTraceVersion, "");
  const auto kind = TraceKind(found - kValues.begin());
  const Shape64 sizes = file_.shape(*found);
  if (sizes.size() != 3 || std::ranges::count(sizes, 0) > 0) {
    refuse("{}: {} has shape ({}); it needs three axes, {}, none empty", name(), *found,
           fmt::join(sizes, ", "), kAxes[static_cast<int>(kind)]);
  }
  if (kind == TraceKind::ids && !file_.holds_integers(*found)) {
    refuse("{}: expert_ids must hold integers; save it with a type such as int32", name());
  }
  const auto has = [&](const char* dataset, const Shape64& expected) {
    if (!file_.has(dataset)) return false;
    if (file_.shape(dataset) == expected) return true;
    refuse("{}: {} has shape ({}), but {} has ({}); they must agree", name(), dataset,
           fmt::join(file_.shape(dataset), ", "), *found, fmt::join(sizes, ", "));
  };
  const auto labels_tokens = [&](const char* dataset) {
    return kind != TraceKind::counts && file_.has(dataset) && file_.holds_integers(dataset) &&
           has(dataset, {sizes[0]});
  };
  shape_ = {kind,
            sizes[0],
            sizes[1],
            sizes[2],
            kind == TraceKind::ids && has(kWeights, sizes),
            labels_tokens(kDocument),
            labels_tokens(kTokenDomain),
            kind == TraceKind::ids && file_.has(kPaddingDataset) &&
                (file_.shape(kPaddingDataset) == Shape64{sizes[0]} ||
                 has(kPaddingDataset, {sizes[0], sizes[1]}))};
  if (kind == TraceKind::logits) has(kBiasDataset, {sizes[1], sizes[2]});
  label_ = {kind == TraceKind::ids ? file_.integer("experts").value_or(0) : sizes[2],
            file_.integer("top_k").value_or(kind == TraceKind::ids && is_labelled() ? sizes[2] : 0),
            file_.text("config").value_or(""), file_.text("model").value_or(""),
            shape_.has_weights && file_.integer("final_weights") == 1};
}

std::vector<float> Trace::values(const Slab& box) const {
  return file_.read<float>(values_of(shape_.kind), box);
}

std::vector<float> Trace::weights(const Slab& box) const {
  return file_.read<float>(kWeights, box);
}

std::vector<std::int64_t> Trace::documents(std::int64_t first, std::int64_t count) const {
  return file_.read<std::int64_t>(kDocument, {{first}, {count}});
}

std::vector<std::int64_t> Trace::domains(std::int64_t first, std::int64_t count) const {
  return file_.read<std::int64_t>(kTokenDomain, {{first}, {count}});
}

std::vector<std::string> Trace::domain_names() const {
  return file_.has("domain") ? file_.labels("domain") : std::vector<std::string>();
}

std::vector<float> Trace::padding(std::int64_t first, std::int64_t count,
                                  std::int64_t layer) const {
  const bool by_layer = file_.shape(kPaddingDataset).size() == 2;
  return file_.read<float>(kPaddingDataset,
                           by_layer ? Slab{{first, layer}, {count, 1}} : Slab{{first}, {count}});
}

std::vector<float> Trace::bias() const {
  if (shape_.kind != TraceKind::logits || !file_.has(kBiasDataset)) return {};
  std::vector<float> bias = file_.read_at<float>(kBiasDataset);
  if (!std::ranges::all_of(bias, [](float x) { return std::isfinite(x); }))
    refuse("{}: router_bias has a value that is not finite", name());
  return bias;
}

Counts Trace::counts() const {
  check_size({shape_.rows, shape_.layers, shape_.width}, name());
  Counts counts{shape_.rows, shape_.layers, shape_.width, file_.read_at<double>(kValues[2])};
  counts.check(name());
  return counts;
}

TraceWriter::TraceWriter(const std::filesystem::path& path, const TraceShape& shape,
                         const TraceLabel& label, bool replace)
    : kind_(shape.kind),
      replace_(replace),
      schema_(trace_schema(path, shape, replace)),
      staged_(path),
      file_(staged_, schema_, attributes_of(label), File::Layout::allocated) {}

void TraceWriter::write(std::int64_t first, std::span<const double> values,
                        std::span<const double> weights, std::span<const std::int64_t> documents,
                        std::span<const double> padding) {
  file_.write(values_of(kind_), {}, values, first);
  if (!weights.empty()) file_.write(kWeights, {}, weights, first);
  if (!documents.empty()) file_.write(kDocument, {}, documents, first);
  if (!padding.empty()) file_.write(kPaddingDataset, {}, padding, first);
}

void TraceWriter::commit() {
  file_.close();
  staged_.commit(replace_);
}

}  // namespace switchyard
