#pragma once

// What `import_files` does with each kind of file. Each writes the output.

#include "tools/import.h"

namespace switchyard {

ImportReport import_arrays(const ImportRequest& request, std::vector<std::vector<Array>> files);
ImportReport import_logs(const ImportRequest& request);
ImportReport import_counts(const ImportRequest& request, const std::string& file, Grid grid);
ImportReport import_placement(const ImportRequest& request, const std::string& file,
                              const Grid& grid);
ImportReport import_slurm(const ImportRequest& request, const std::string& file);
ImportReport import_astra(const ImportRequest& request, const std::string& file);

}  // namespace switchyard
