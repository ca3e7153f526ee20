#pragma once

// Tells files apart by what is in them.

#include <optional>
#include <string>
#include <vector>

#include "captures/counts_file.h"

namespace switchyard {

enum class FileKind : std::uint8_t { ids, logits, log, counts, phy2log, slurm, astra_sim };
inline const std::vector<std::string> kFileKindNames = {"ids",     "logits", "log",      "counts",
                                                        "phy2log", "slurm",  "astra-sim"};

struct Recognised {
  std::optional<FileKind> kind;            ///< none for arrays, whose type says: ids or logits
  std::vector<std::vector<Array>> arrays;  ///< by file; each is empty for text
  std::optional<Grid> grid;                ///< of counts, or of a placement

  [[nodiscard]] bool is_text() const { return arrays.front().empty(); }
};

/// What is known beside the files.
struct KindHints {
  std::optional<FileKind> kind = {};
  std::optional<std::string> tensor = {};  ///< only those with this in their names count
  bool wants_placement = false;            ///< decides for numbers that do not say what they are
  GivenFields fields = {};
  bool has_axes = false;  ///< the user has named those of ids or logits
};

/// Refuses files of several kinds, and a kind that they cannot be.
[[nodiscard]] Recognised recognise(const std::vector<std::string>& files, const KindHints& hints);

}  // namespace switchyard
