#pragma once

// Token-level routing as other tools record it, on its way to a trace.

#include <functional>
#include <optional>

#include "formats/arrays.h"
#include "store/trace.h"

namespace switchyard {

/// Consecutive tokens, as a trace holds them.
struct TokenBlock {
  std::vector<double> values, weights;
  std::vector<std::int64_t> documents;  ///< from 0
};

struct Recording {
  std::string origin;
  TraceShape shape;
  std::function<TokenBlock(std::int64_t first, std::int64_t count)> read;
  std::vector<std::string> notes = {};
};

/// Arranged arrays of the same tokens, whose layers follow each other.
[[nodiscard]] Recording recording_of(std::vector<Array> arrays, TraceKind kind);

/// What the user adds.
struct TraceRequest {
  TraceLabel label;
  bool skip_warmup = false;
  std::int64_t document_tokens = 0;  ///< cuts the tokens into documents of this length
  bool replace = false;
  bool skip_repeats = false;
  std::optional<std::vector<std::int64_t>> dense_layers = {};  ///< of the file

  // By the config.
  std::int64_t layers = 0;             ///< with experts
  std::vector<bool> has_experts = {};  ///< by layer, dense ones too; empty if it does not say
};

struct WrittenTrace {
  TraceShape shape;
  TraceLabel label;
  std::int64_t documents = 0;
  std::vector<std::string> notes;
};

/// Checks the recordings, and writes them one after another. Of several, each that names no
/// documents is one.
WrittenTrace write_trace(std::span<const Recording> recordings, const TraceRequest& request,
                         const std::filesystem::path& output);

/// The same for counts.
WrittenTrace write_trace(const Counts& counts, const std::string& origin,
                         const TraceRequest& request, const std::filesystem::path& output);

}  // namespace switchyard
