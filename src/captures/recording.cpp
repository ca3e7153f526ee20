#include "captures/recording.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <unordered_map>

#include "captures/dense_layers.h"
#include "captures/survey.h"
#include "core/error.h"
#include "core/text.h"
#include "formats/file_notes.h"
#include "routing/assignments.h"

namespace switchyard {
namespace {

/// Appends some layers of one row of `values`, if it has any.
void append_layers(std::span<const double> values, std::int64_t row, const TraceShape& from,
                   std::span<const std::int64_t> layers, std::vector<double>& kept) {
  if (values.empty()) return;
  for (const std::int64_t layer : layers) {
    const auto own = values.subspan((row * from.layers + layer) * from.width, from.width);
    kept.insert(kept.end(), own.begin(), own.end());
  }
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

/// What goes into the trace.
struct KeptParts {
  std::vector<std::int64_t> layers;
  bool drops_zeros = false;                        ///< tokens that are zeros in every layer
  std::vector<std::vector<IdenticalRun>> skipped;  ///< by recording
};

std::vector<LayerHolds> holdings(const Survey& survey, const TraceShape& shape) {
  std::vector<LayerHolds> holds;
  holds.reserve(survey.layers.size());
  for (const Survey::Layer& layer : survey.layers) {
    holds.push_back(layer.routed > 0                      ? LayerHolds::routing
                    : layer.zeros > 0 && shape.width == 1 ? LayerHolds::expert_zero
                                                          : LayerHolds::nothing);
  }
  return holds;
}

/// Notes the runs of identical tokens, and leaves in `chosen` those to skip. Returns the tokens of
/// them all.
std::int64_t sort_out_runs(std::span<const Recording> recordings, const TraceRequest& request,
                           std::int64_t tokens, KeptParts& chosen,
                           std::vector<std::string>& notes) {
  const auto fate = [](bool skipped, std::string_view flag) {
    return skipped ? "they were skipped"
                   : fmt::format("they were kept, and {} leaves them out", flag);
  };
  const bool skips_start = request.skip_warmup || request.skip_repeats;
  FileNotes warm_ups;
  std::int64_t at_start = 0;
  std::int64_t later = 0;
  std::int64_t later_runs = 0;
  std::string first_later;
  for (std::size_t i = 0; i < recordings.size(); ++i) {
    std::erase_if(chosen.skipped[i], [&](const IdenticalRun& run) {
      if (run.zeros && chosen.drops_zeros) return true;
      if (run.first == 0) {
        at_start += run.count;
        warm_ups.add(recordings[i].origin,
                     fmt::format("the first {} are identical, as in a warm-up; {}",
                                 counted(run.count, "token"), fate(skips_start, "--skip-warmup")));
        return !skips_start;
      }
      later += run.count;
      if (later_runs++ == 0)
        first_later = fmt::format("token {} of {}", run.first, recordings[i].origin);
      return !request.skip_repeats;
    });
  }
  std::ranges::copy(warm_ups.lines(), std::back_inserter(notes));
  if (later > 0) {
    notes.push_back(
        fmt::format("{} of {} are identical, in {} from {} on, as when a capture sticks; {}",
                    with_commas(later), counted(tokens, "token"), counted(later_runs, "run"),
                    first_later, fate(request.skip_repeats, "--skip-repeats")));
  }
  return at_start + later;
}

/// `in_runs` tokens have been noted already.
void note_oddities(const Survey& survey, const TraceShape& shape, const KeptParts& chosen,
                   std::int64_t in_runs, std::vector<std::string>& notes) {
  const std::int64_t dropped = chosen.drops_zeros ? survey.zero_tokens : 0;
  if (dropped > 0) {
    notes.push_back(fmt::format(
        "{} of {} hold only zeros, as where a cache served the prompt, and were left out",
        with_commas(dropped), counted(survey.tokens, "token")));
  }
  std::int64_t twice = 0;
  std::int64_t zeros = 0;
  std::vector<std::int64_t> stuck;
  for (const std::int64_t i : chosen.layers) {
    const Survey::Layer& layer = survey.layers[i];
    twice += layer.twice;
    zeros += std::max<std::int64_t>(0, layer.zeros - dropped);
    if (layer.longest >= std::max({kShortestRun, survey.tokens / 2, 2 * in_runs}))
      stuck.push_back(i);
  }
  if (zeros > 0 && shape.kind == TraceKind::ids && shape.width > 1) {
    notes.push_back(fmt::format("in {} a token has only zeros for a layer, and is padding there",
                                counted(zeros, "place")));
  }
  if (twice > 0) {
    notes.push_back(
        fmt::format("in {} a token names an expert twice, which no router does; padding must be -1",
                    counted(twice, "place")));
  }
  if (const std::int64_t copies = survey.outstanding_copies(); copies > 2 * in_runs) {
    notes.push_back(fmt::format("{} of {} are identical, as a batch's padding is; they were kept",
                                with_commas(copies), counted(survey.tokens, "token")));
  }
  if (!stuck.empty()) {
    notes.push_back(
        fmt::format("half or more of the tokens are identical, one after another, in the file's "
                    "layers {}, as when a capture sticks",
                    fmt::join(stuck, ", ")));
  }
  if (survey.repeated_recordings > 0) {
    notes.push_back(fmt::format(
        "the routing of an earlier file comes again in {}, as when several ranks record the same",
        counted(survey.repeated_recordings, "file")));
  }
  if (shape.kind == TraceKind::logits && survey.whole)
    notes.emplace_back(
        "every logit is a whole number; if these are ids or counts, say so with --as");
}

/// The tokens and layers of a block that are chosen. `first` is its first token.
TokenBlock chosen_part(TokenBlock block, std::int64_t first, const TraceShape& from,
                       const KeptParts& chosen, std::span<const IdenticalRun> skipped) {
  TokenBlock kept;
  const std::int64_t each = from.layers * from.width;
  for (std::int64_t t = 0; t * each < std::ssize(block.values); ++t) {
    const auto after = std::ranges::upper_bound(skipped, first + t, {}, &IdenticalRun::first);
    if (after != skipped.begin() && first + t < after[-1].first + after[-1].count) continue;
    Filling fullest = Filling::padding;
    for (std::int64_t at = t * each; at < (t + 1) * each; at += from.width) {
      const Filling filling = filling_of(block, at, from);
      fullest = std::max(fullest, filling);
      if (filling == Filling::zeros && from.kind == TraceKind::ids && from.width > 1)
        std::fill_n(&block.values[at], from.width, -1);
    }
    if (fullest == Filling::zeros && chosen.drops_zeros) continue;
    append_layers(block.values, t, from, chosen.layers, kept.values);
    append_layers(block.weights, t, from, chosen.layers, kept.weights);
    kept.documents.push_back(block.documents.empty() ? 0 : block.documents[t]);
  }
  return kept;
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
  KeptParts chosen;
  FileNotes of_files;
  out.shape.rows = 0;
  for (const Recording& recording : recordings) {
    for (const std::string& note : recording.notes) of_files.add(recording.origin, note);
    chosen.skipped.push_back(survey.read(recording));
    out.shape.rows += recording.shape.rows;
  }
  out.notes = of_files.lines();
  const std::string& origin = recordings.front().origin;
  chosen.layers = layers_to_keep(holdings(survey, from), survey.tokens, request, origin, out.notes);
  chosen.drops_zeros = survey.zeros_are_unfilled(chosen.layers);
  const std::int64_t in_runs = sort_out_runs(recordings, request, survey.tokens, chosen, out.notes);
  note_oddities(survey, from, chosen, in_runs, out.notes);
  std::int64_t left_out = chosen.drops_zeros ? survey.zero_tokens : 0;
  for (const std::vector<IdenticalRun>& runs : chosen.skipped) {
    for (const IdenticalRun& run : runs) left_out += run.count;
  }
  if (left_out == survey.tokens || chosen.layers.empty()) {
    refuse("{}: has no routing but padding, zeros or a warm-up{}", origin,
           from.width == 1 ? "; if every token chose expert 0, add --dense-layers none" : "");
  }
  out.shape.rows -= left_out;

  const bool logarithms = from.kind == TraceKind::logits && survey.probabilities;
  if (logarithms)
    out.notes.emplace_back("each row sums to 1, so these are scores; their logarithms were stored");
  if (from.kind == TraceKind::ids && out.label.experts == 0) {
    out.label.experts = static_cast<std::int64_t>(survey.highest) + 1;
    out.notes.emplace_back(
        "the number of experts is taken from the highest id; if the model has more, add --experts "
        "N");
  }
  out.shape.layers = std::ssize(chosen.layers);
  out.shape.has_documents |= recordings.size() > 1 || request.document_tokens > 0;
  out.label = complete(out.label, request.layers, out.shape, out.notes);

  TraceWriter writer(output, out.shape, out.label, request.replace);
  std::int64_t written = 0;
  for (std::size_t i = 0; i < recordings.size(); ++i) {
    std::unordered_map<std::int64_t, std::int64_t> numbers;
    const std::int64_t start = written;
    for_each_token_block(recordings[i], [&](std::int64_t first, TokenBlock all) {
      TokenBlock block = chosen_part(std::move(all), first, from, chosen, chosen.skipped[i]);
      const std::int64_t count = std::ssize(block.documents);
      if (count == 0) return;
      block.documents.resize(out.shape.has_documents ? count : 0);
      for (std::int64_t t = 0; t < std::ssize(block.documents); ++t) {
        const std::int64_t length = request.document_tokens;
        if (length > 0) block.documents[t] = (written - start + t) / length;
        const auto [entry, added] = numbers.try_emplace(block.documents[t], out.documents);
        out.documents += added ? 1 : 0;
        block.documents[t] = entry->second;
      }
      if (logarithms) take_logarithms(block.values, from.width);
      writer.write(std::exchange(written, written + count), block.values, block.weights,
                   block.documents);
    });
  }
  writer.commit();
  return out;
}

WrittenTrace write_trace(const Counts& counts, const std::string& origin,
                         const TraceRequest& request, const std::filesystem::path& output) {
  const TraceShape from{TraceKind::counts, counts.steps, counts.layers, counts.experts};
  WrittenTrace out{from, {}, 0, {}};
  std::vector holds(counts.layers, LayerHolds::nothing);
  for (std::int64_t i = 0; i < std::ssize(counts.values); ++i) {
    if (counts.values[i] > 0) holds[i / counts.experts % counts.layers] = LayerHolds::routing;
  }
  const std::vector<std::int64_t> layers = layers_to_keep(holds, 0, request, origin, out.notes);
  if (layers.empty()) refuse("{}: has counts only in the layers of --dense-layers", origin);
  out.shape.layers = std::ssize(layers);
  out.label = complete(request.label, request.layers, out.shape, out.notes);
  TraceWriter writer(output, out.shape, out.label, request.replace);
  std::vector<double> kept;
  for (std::int64_t step = 0; step < counts.steps; ++step)
    append_layers(counts.values, step, from, layers, kept);
  writer.write(0, kept);
  writer.commit();
  return out;
}

}  // namespace switchyard
