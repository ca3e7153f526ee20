#pragma once

// Turns another tool's files into a trace, a placement or a topology.

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "core/units.h"
#include "tools/file_kind.h"

namespace switchyard {

/// What is 0 or empty is left to the files. Messages name each part by its flag of `import`.
struct ImportRequest {
  /// What each of several files or tensors is.
  enum class Each : std::uint8_t { document, layer };

  std::vector<std::string> files;
  std::string output;
  bool replace = false;
  std::optional<FileKind> kind = {};

  // Routing.
  std::string config = {};
  std::int64_t experts = 0, top_k = 0, layers = 0, document_tokens = 0;
  bool skip_warmup = false, skip_repeats = false;
  GivenFields fields = {};
  std::optional<std::string> axes = {}, tensor = {};
  std::optional<Each> each = {};

  // Placements.
  std::int32_t devices = 0;
  std::optional<std::vector<std::int64_t>> dense_layers = {};  ///< of routing too

  // Topologies.
  std::string like = {}, topology = {};
  std::int32_t per_node = 0, links = 0;
  std::optional<BytesPerSecond> bandwidth = {};
  std::optional<double> oversubscription = {};
  std::vector<std::string> nodes = {};
  bool trim = false;
};

/// What was understood of the files.
struct ImportReport {
  std::vector<std::vector<std::string>> rows;  ///< a name and its value
  std::vector<std::string> notes = {};
};

/// Writes the output. Before that, `recognised` is told what the files are, and may refuse.
ImportReport import_files(const ImportRequest& request,
                          const std::function<void(const Recognised&)>& recognised);

}  // namespace switchyard
