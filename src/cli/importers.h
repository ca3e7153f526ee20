#pragma once

// What `import` does with each kind of file. Each writes the output, and says what it understood.

#include "cli/options.h"
#include "formats/counts_file.h"
#include "render/table.h"

namespace switchyard::cli {

struct ImportReport {
  std::vector<Row> rows;
  std::vector<std::string> notes = {};
};

/// `kind` is ids, logits, or empty.
ImportReport import_arrays(const Options& options, std::vector<std::vector<Array>> files,
                           const std::string& kind);
ImportReport import_logs(const Options& options, std::span<const std::string> files);
ImportReport import_counts(const Options& options, const std::string& file, Grid grid);
ImportReport import_placement(const Options& options, const std::string& file, const Grid& grid);
ImportReport import_slurm(const Options& options, const std::string& file);
ImportReport import_astra(const Options& options, const std::string& file);

}  // namespace switchyard::cli
