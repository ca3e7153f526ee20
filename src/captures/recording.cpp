#include "captures/recording.h"

#include <fmt/format.h>

#include <cmath>
#include <cstring>
#include <numeric>
#include <unordered_map>

#include "core/blocks.h"
#include "core/error.h"
#include "core/interrupt.h"
#include "core/text.h"
#include "routing/assignments.h"

namespace switchyard {
namespace {

/// So many identical tokens at the start are no text.
constexpr std::int64_t kWarmUp = 32;

template <class Visit>
void for_each_token_block(const Recording& recording, std::int64_t first, const Visit& visit) {
  const TraceShape& shape = recording.shape;
  const std::int64_t most = divide_up(1 << 19, shape.layers * shape.width);
  for (; first < shape.rows; first += most) {
    check_interrupt();
    visit(first, recording.read(first, std::min(most, shape.rows - first)));
  }
}

/// What a first reading finds.
class Survey {
 public:
  Survey(const TraceShape& shape, std::int64_t experts)
      : repeats(shape.layers),
        used(shape.layers),
        shape_(shape),
        limit_(experts > 0 ? experts : kMaxExperts) {}

  /// Returns how many tokens at the start are the same as the first.
  std::int64_t read(const Recording& recording) {
    const std::int64_t each = shape_.layers * shape_.width;
    const TokenBlock start = recording.read(0, 1);
    const auto same = [&](const std::vector<double>& one, const std::vector<double>& all, auto at) {
      return one.empty() || std::memcmp(one.data(), &all[at], each * sizeof(double)) == 0;
    };
    std::int64_t alike = 0;
    for_each_token_block(recording, 0, [&](std::int64_t first, const TokenBlock& block) {
      for (std::int64_t at = 0; at < std::ssize(block.values); at += shape_.width) {
        const std::int64_t token = first + at / each;
        if (at % each == 0 && token == alike && same(start.values, block.values, at) &&
            same(start.weights, block.weights, at))
          ++alike;
        const std::int64_t layer = at % each / shape_.width;
        const auto row = std::span(block.values).subspan(at, shape_.width);
        if (const std::string fault = add(row, layer); !fault.empty())
          refuse("{}: token {}, layer {}: {}", recording.origin, token, layer, fault);
      }
    });
    return alike;
  }

  double highest = -1;
  bool probabilities = true, whole = true;
  std::vector<std::int64_t> repeats;  ///< by layer: tokens that name an expert twice
  std::vector<bool> used;             ///< by layer: whether it has anything but zeros

 private:
  std::string add(std::span<const double> row, std::int64_t layer) {
    if (std::ranges::count(row, 0) < std::ssize(row)) used[layer] = true;
    if (shape_.kind == TraceKind::ids) {
      const auto again = [&](const double& id) {
        return id >= 0 && std::find(row.data(), &id, id) != &id;
      };
      repeats[layer] += std::ranges::any_of(row, again) ? 1 : 0;
      for (const double id : row) {
        highest = std::max(highest, id);
        if (id >= -1 && id < static_cast<double>(limit_) && id == std::floor(id)) continue;
        return fmt::format("{} is not an expert's number; those are 0 to {}, and -1 is none", id,
                           limit_ - 1);
      }
      return {};
    }
    if (std::ranges::all_of(row, [](double x) { return std::isnan(x); })) return {};
    highest = 0;
    whole = whole && std::ranges::all_of(row, [](double x) { return x == std::floor(x); });
    const double sum = std::reduce(row.begin(), row.end());
    probabilities &= std::ranges::min(row) >= 0 && (sum == 0 || std::abs(sum - 1) < 0.02);
    const auto wild = std::ranges::find_if(row, [](double x) { return !(x < 1e30); });
    return wild == row.end()
               ? ""
               : fmt::format("the logit of expert {} is {}", wild - row.begin(), *wild);
  }

  TraceShape shape_;
  std::int64_t limit_;
};

/// vLLM and SGLang keep a row of zeros for each dense layer.
std::vector<std::int64_t> moe_layers(const std::vector<bool>& used,
                                     std::vector<std::string>& notes) {
  std::vector<std::int64_t> kept;
  std::vector<std::int64_t> idle;
  for (std::int64_t layer = 0; layer < std::ssize(used); ++layer)
    (used[layer] ? kept : idle).push_back(layer);
  if (idle.empty()) return kept;
  notes.push_back(fmt::format("left out as dense, since they hold only zeros: the layers {}",
                              fmt::join(idle, ", ")));
  return kept;
}

std::vector<double> only_layers(std::span<const double> values, const TraceShape& from,
                                std::span<const std::int64_t> layers) {
  std::vector<double> kept;
  for (std::size_t first = 0; first < values.size(); first += from.layers * from.width) {
    for (const std::int64_t layer : layers) {
      const auto row = values.subspan(first + layer * from.width, from.width);
      kept.insert(kept.end(), row.begin(), row.end());
    }
  }
  return kept;
}

/// A row without any score is padding.
void take_logarithms(std::span<double> scores, std::int64_t width) {
  for (; !scores.empty(); scores = scores.subspan(width)) {
    const bool padding = std::ranges::count(scores.first(width), 0) == width;
    for (double& score : scores.first(width)) score = padding ? NAN : std::log(score);
  }
}

void check_alike(std::span<const Recording> recordings) {
  const auto outline = [](const TraceShape& s) {
    return fmt::format("{} of {}{}", counted(s.layers, "layer"),
                       counted(s.width, s.kind == TraceKind::ids ? "choice" : "logit"),
                       s.has_weights ? " with weights" : "");
  };
  const Recording& first = recordings.front();
  const std::int64_t widest = first.shape.kind == TraceKind::ids ? kMaxTopK : kMaxExperts;
  if (first.shape.layers > 4096 || first.shape.width > widest) {
    refuse("{}: has {}, above the limits of 4,096 and {}; name its axes with --axes", first.origin,
           outline(first.shape), with_commas(widest));
  }
  for (const Recording& other : recordings) {
    if (outline(other.shape) == outline(first.shape)) continue;
    refuse("{}: has {}, but {} has {}", other.origin, outline(other.shape), first.origin,
           outline(first.shape));
  }
}

TraceLabel complete(TraceLabel label, std::int64_t layers, const TraceShape& shape,
                    std::vector<std::string>& notes) {
  if (layers > 0 && layers != shape.layers) {
    notes.push_back(fmt::format("the config has {}, but the trace {}", counted(layers, "MoE layer"),
                                shape.layers));
  }
  if (shape.kind == TraceKind::ids) {
    if (label.top_k > 0 && label.top_k != shape.width) {
      refuse(
          "the input has {} a token, not the {} that were named; in a log with a row for each "
          "choice, a token's rows must be together, and have a column \"token\"",
          counted(shape.width, "choice"), label.top_k);
    }
    label.top_k = shape.width;
    return label;
  }
  if (label.experts > 0 && label.experts != shape.width) {
    refuse("the input has {}, not the {} that were named", counted(shape.width, "expert"),
           label.experts);
  }
  label.experts = shape.width;
  if (label.top_k == 0)
    notes.emplace_back(
        "the file does not say how many experts a token chooses; add --top-k N or "
        "--config FILE, or set routing.top_k in the experiment");
  return label;
}

/// Returns the tokens to skip.
std::int64_t warm_up(const Recording& recording, std::int64_t alike, bool skip,
                     std::vector<std::string>& notes) {
  if (alike < kWarmUp) return 0;
  notes.push_back(fmt::format(
      "the first {} of {} are identical, as in a warm-up; {}", counted(alike, "token"),
      recording.origin,
      skip ? "they were skipped" : "they were kept, and --skip-warmup leaves them out"));
  return skip ? alike : 0;
}

}  // namespace

Recording recording_of(std::vector<Array> arrays, TraceKind kind) {
  const Array& one = arrays.front();
  TraceShape shape{kind, one.shape[0] * one.shape[1], 0, one.shape[3], false, one.shape[0] > 1};
  for (const Array& array : arrays) {
    shape.layers += array.shape[2];
    if (array.shape[0] == one.shape[0] && array.shape[1] == one.shape[1] &&
        array.shape[3] == one.shape[3] && array.holds_integers() == one.holds_integers())
      continue;
    refuse("{}: differs in type or shape from {}, so they are not layers of one recording",
           array.origin(), one.origin());
  }
  return {one.file.string(), shape,
          [arrays = std::move(arrays), shape](std::int64_t first, std::int64_t count) {
            TokenBlock block{std::vector<double>(count * shape.layers * shape.width), {}, {}};
            std::int64_t at = 0;
            for (const Array& array : arrays) {
              const std::vector<double> own = array.read(first, count);
              const std::int64_t each = array.shape[2] * shape.width;
              for (std::int64_t t = 0; t < count; ++t)
                std::copy_n(&own[t * each], each,
                            &block.values[t * shape.layers * shape.width + at]);
              at += each;
            }
            for (std::int64_t t = first; t < first + count && shape.has_documents; ++t)
              block.documents.push_back(t / arrays.front().shape[1]);
            return block;
          }};
}

WrittenTrace write_trace(std::span<const Recording> recordings, const TraceRequest& request,
                         const std::filesystem::path& output) {
  check_alike(recordings);
  const TraceShape& from = recordings.front().shape;
  WrittenTrace out{from, request.label, 0, {}};
  Survey survey(from, request.label.experts);
  std::vector<std::int64_t> skipped;
  out.shape.rows = 0;
  for (const Recording& recording : recordings) {
    out.notes.insert(out.notes.end(), recording.notes.begin(), recording.notes.end());
    skipped.push_back(warm_up(recording, survey.read(recording), request.skip_warmup, out.notes));
    out.shape.rows += recording.shape.rows - skipped.back();
  }
  if (from.width == 1) survey.used.assign(from.layers, true);  // all may have chosen expert 0
  const std::vector<std::int64_t> layers = moe_layers(survey.used, out.notes);
  if (out.shape.rows == 0 || layers.empty() || survey.highest < 0)
    refuse("{}: has no routing but padding, zeros or a warm-up", recordings.front().origin);
  std::int64_t repeats = 0;
  for (const std::int64_t layer : layers) repeats += survey.repeats[layer];
  if (repeats > 0) {
    out.notes.push_back(
        fmt::format("in {} a token names an expert twice, which no router does; padding must be -1",
                    counted(repeats, "place")));
  }
  if (from.kind == TraceKind::logits && survey.whole)
    out.notes.emplace_back(
        "every logit is a whole number; if these are ids or counts, say so with --as");
  const bool logarithms = from.kind == TraceKind::logits && survey.probabilities;
  if (logarithms)
    out.notes.emplace_back("each row sums to 1, so these are scores; their logarithms were stored");
  if (from.kind == TraceKind::ids && out.label.experts == 0) {
    out.label.experts = static_cast<std::int64_t>(survey.highest) + 1;
    out.notes.emplace_back(
        "the number of experts is taken from the highest id; if the model has more, add --experts "
        "N");
  }
  out.shape.layers = std::ssize(layers);
  out.shape.has_documents |= recordings.size() > 1 || request.document_tokens > 0;
  out.label = complete(out.label, request.layers, out.shape, out.notes);

  TraceWriter writer(output, out.shape, out.label, request.replace);
  std::int64_t written = 0;
  for (std::size_t i = 0; i < recordings.size(); ++i) {
    std::unordered_map<std::int64_t, std::int64_t> numbers;
    for_each_token_block(recordings[i], skipped[i], [&](std::int64_t first, TokenBlock block) {
      const std::int64_t count = std::ssize(block.values) / (from.layers * from.width);
      block.documents.resize(out.shape.has_documents ? count : 0);
      for (std::int64_t t = 0; t < std::ssize(block.documents); ++t) {
        const std::int64_t length = request.document_tokens;
        if (length > 0) block.documents[t] = (first + t - skipped[i]) / length;
        const auto [entry, added] = numbers.try_emplace(block.documents[t], out.documents);
        out.documents += added ? 1 : 0;
        block.documents[t] = entry->second;
      }
      if (logarithms) take_logarithms(block.values, from.width);
      writer.write(std::exchange(written, written + count), only_layers(block.values, from, layers),
                   only_layers(block.weights, from, layers), block.documents);
    });
  }
  writer.commit();
  return out;
}

WrittenTrace write_trace(const Counts& counts, const TraceRequest& request,
                         const std::filesystem::path& output) {
  const TraceShape from{TraceKind::counts, counts.steps, counts.layers, counts.experts};
  WrittenTrace out{from, {}, 0, {}};
  std::vector<bool> used(counts.layers);
  for (std::int64_t i = 0; i < std::ssize(counts.values); ++i) {
    if (counts.values[i] > 0) used[i / counts.experts % counts.layers] = true;
  }
  const std::vector<std::int64_t> layers = moe_layers(used, out.notes);
  out.shape.layers = std::ssize(layers);
  out.label = complete(request.label, request.layers, out.shape, out.notes);
  TraceWriter writer(output, out.shape, out.label, request.replace);
  writer.write(0, only_layers(counts.values, from, layers));
  writer.commit();
  return out;
}

}  // namespace switchyard
