#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/error.h"
#include "core/interrupt.h"
#include "routing/count_sampler.h"
#include "sources/trace_layout.h"
#include "sources/trace_source.h"

namespace switchyard {
namespace {

using Notes = std::vector<std::string>;

/// Calls visit(box, place), where place(i) names the box's i-th value.
template <class Visit>
void for_each_box(TokenRun used, std::int64_t layers, std::int64_t width, const char* last_axis,
                  const Visit& visit) {
  const std::int64_t block = std::max<std::int64_t>(1, (1 << 20) / (layers * width));
  for (std::int64_t first = used.first; first < used.end(); first += block) {
    check_interrupt();
    visit(Slab{{first, 0, 0}, {std::min(block, used.end() - first), layers, width}},
          [&](std::int64_t i) {
            return fmt::format("[token {}, layer {}, {} {}]", first + i / width / layers,
                               i / width % layers, last_axis, i % width);
          });
  }
}

void check_ids(const Experiment& x, const Trace& trace, TokenRun used, Notes& notes) {
  const Settings& s = x.settings;
  const std::int64_t k = x.choice_width();
  const auto count = static_cast<float>(s.router_outputs());
  std::int64_t passed_over = 0;  // tokens that have experts in some layers only
  std::int64_t twice = 0;
  float highest = -1;
  for_each_box(used, s.model.layers, k, "choice", [&](const Slab& box, const auto& place) {
    const auto ids = trace.values(box);
    const auto weights = trace.shape().has_weights ? trace.weights(box) : std::vector<float>();
    for (std::int64_t token = 0; token < std::ssize(ids) / (s.model.layers * k); ++token) {
      std::int64_t layers = 0;
      for (std::int64_t at = token * s.model.layers; at < (token + 1) * s.model.layers; ++at)
        layers += std::ranges::max(std::span(ids).subspan(at * k, k)) >= 0 ? 1 : 0;
      passed_over += layers > 0 && layers < s.model.layers ? 1 : 0;
    }
    for (std::int64_t i = 0; i < std::ssize(ids); ++i) {
      if (ids[i] < -1 || ids[i] >= count) {
        refuse(
            "{}: expert_ids{} is {:.0f}; with model.experts = {} it must be from 0 to {}, or -1 "
            "for no assignment",
            trace.name(), place(i), ids[i], count, count - 1);
      }
      if (ids[i] < 0) continue;
      if (!weights.empty() && !(weights[i] >= 0 && std::isfinite(weights[i]))) {
        refuse("{}: gate_weights{} is {}; a weight must be finite and not negative", trace.name(),
               place(i), weights[i]);
      }
      twice += std::count(&ids[i - i % k], &ids[i], ids[i]) > 0 ? 1 : 0;
      highest = std::max(highest, ids[i]);
    }
  });
  if (highest < 0) refuse("{}: every expert id that this run would use is -1", trace.name());
  if (passed_over > 0 && !trace.shape().has_padding) {
    notes.push_back(
        fmt::format("{} have experts in some layers only, and count as padding in the others; if "
                    "they are unserved there, give the trace a dataset \"padding\"",
                    counted(passed_over, "token")));
  }
  if (k < trace.shape().width) {
    notes.push_back(fmt::format("only the first {} of the trace's {} are used (routing.top_k)", k,
                                counted(trace.shape().width, "choice")));
  }
  if (2 * highest < count - 1) {
    if (s.has_workload()) {
      refuse(
          "{}: names no expert above {}, but the model has {}, so a few devices would get all "
          "tokens; use a trace of this model, or routing.source = \"fitted\"",
          trace.name(), highest, count);
    }
    notes.push_back(
        fmt::format("the trace names no expert above {}, but model.experts is {}", highest, count));
  }
  if (twice > 0) {
    notes.push_back(fmt::format("in {} a token names an expert again; each counts as an assignment",
                                counted(twice, "place")));
  }
}

void check_logits(const Experiment& x, const Trace& trace, TokenRun used, Notes& notes) {
  const Settings& s = x.settings;
  const std::int64_t experts = s.router_outputs();
  bool any = false;
  for_each_box(used, s.model.layers, experts, "expert", [&](const Slab& box, const auto& place) {
    const auto logits = trace.values(box);
    for (std::int64_t i = 0; i < std::ssize(logits); ++i) {
      const bool padding = std::isnan(logits[i - i % experts]);
      any = any || !padding;
      if (i % experts == 0 &&
          experts - std::ranges::count(std::span(logits).subspan(i, experts), -INFINITY) <
              s.routing.gate.top_k) {
        refuse("{}: from router_logits{} on, so many are -inf that routing.top_k = {} are not left",
               trace.name(), place(i), s.routing.gate.top_k);
      }
      if (padding ? std::isnan(logits[i]) : logits[i] < INFINITY) continue;
      refuse("{}: router_logits{} is {}; a token's logits are all numbers, or for padding all NaN",
             trace.name(), place(padding ? i - i % experts : i), padding ? NAN : logits[i]);
    }
  });
  if (!any) refuse("{}: every logit that this run would use is NaN", trace.name());
  notes.push_back(fmt::format(
      "the trace's logits are routed again: {} by {}{}; later layers saw the recorded choices",
      s.routing.gate.rule == kTopK ? fmt::format("top {}", s.routing.gate.top_k)
                                   : s.routing.gate.rule,
      value_of(s, "routing.score"), trace.bias().empty() ? "" : ", with its bias"));
}

void check_counts(const Experiment& x, const Trace& trace, Notes& notes) {
  const Settings& s = x.settings;
  const std::int32_t k = s.routing.gate.top_k;
  const std::vector<double> all = trace.counts().sum(0, trace.shape().rows);
  bool capped = false;
  double moved = 0;
  for (std::int32_t layer = 0; layer < s.model.layers; ++layer) {
    const auto counts =
        std::span(all).subspan(std::size_t(layer) * s.router_outputs(), s.router_outputs());
    if (const auto used = std::ssize(counts) - std::ranges::count(counts, 0); used < k) {
      refuse("{}, but layer {} of the trace {} has counts for only {}", x.cite("routing.top_k"),
             layer, trace.name(), counted(used, "expert"));
    }
    capped |= std::ranges::max(counts) * k > 1.001 * std::reduce(counts.begin(), counts.end());
    moved =
        std::max(moved, share_moved_by_limit(
                            counts, k, {s.routing.gate.expert_groups, s.routing.gate.groups_kept}));
  }
  if (moved > 0.001) {
    notes.push_back(fmt::format(
        "to keep tokens in {}, up to {:.2g}% of a layer's assignments go from its hottest experts "
        "to others of their groups; routing.expert_groups = 1 keeps the counts",
        counted(s.routing.gate.groups_kept, "expert group"), 100 * moved));
  }
  notes.emplace_back(
      "the trace has only counts, so tokens are sampled from them, each on its own; real documents "
      "skew a device's tokens more, so drops by source and the per-device dispatch format are "
      "estimates");
  if (capped) {
    notes.push_back(fmt::format(
        "with routing.top_k = {}, an expert's count is more than one a token, and was cut to that",
        k));
  }
}

}  // namespace

std::vector<std::string> check_trace(const Experiment& x) {
  const Settings& s = x.settings;
  const Trace trace(x.inputs.at("routing.trace"));
  const TraceShape& shape = trace.shape();
  if (s.model.layers > shape.layers) {
    refuse("{}, but the trace {} has only {}", x.cite("model.layers"), trace.name(),
           counted(shape.layers, "layer"));
  }
  if (shape.kind == TraceKind::ids && x.choice_width() > shape.width) {
    refuse("{}, but the trace {} has only {} a token", x.cite("routing.top_k"), trace.name(),
           counted(shape.width, "choice"));
  }
  if (shape.kind != TraceKind::ids && s.router_outputs() != shape.width) {
    refuse("{}, but the trace {} has {}{}", x.cite("model.experts"), trace.name(),
           counted(shape.width, "expert"),
           s.model.zero_experts > 0 ? ", which must include model.zero_experts" : "");
  }
  Notes notes;
  if (shape.kind == TraceKind::counts) {
    check_counts(x, trace, notes);
  } else {
    const TraceLayout layout(x, trace);
    notes = layout.notes();
    (shape.kind == TraceKind::ids ? check_ids : check_logits)(x, trace, layout.used(), notes);
  }
  if (const std::int64_t all = std::min<std::int64_t>(shape.layers, s.whole.moe_layers);
      s.job && s.job->layers < all) {
    refuse("{}, but a whole job needs the routing of every layer; set it to {}",
           x.cite("model.layers"), all);
  }
  if (s.model.layers < shape.layers) {
    notes.push_back(fmt::format("only the first {} of the trace's {} are used (model.layers)",
                                s.model.layers, counted(shape.layers, "layer")));
  }
  if (shape.kind != TraceKind::ids && !x.places.contains("routing.top_k"))
    notes.emplace_back(
        "the trace does not say how many experts a token chooses; set routing.top_k");
  return notes;
}

}  // namespace switchyard
