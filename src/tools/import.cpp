#include "tools/import.h"

#include "core/error.h"
#include "core/text.h"
#include "tools/importers.h"

namespace switchyard {

ImportReport import_files(const ImportRequest& request,
                          const std::function<void(const Recognised&)>& recognised) {
  Recognised found = recognise(
      request.files, {request.kind, request.tensor, folded(request.output).ends_with(".json"),
                      request.fields, request.axes.has_value()});
  recognised(found);

  const std::string& file = request.files.front();
  const FileKind kind = found.kind.value_or(FileKind::ids);
  if (kind == FileKind::log) return import_logs(request);
  if (!found.is_text() && !found.grid) return import_arrays(request, std::move(found.arrays));
  if (request.files.size() > 1) {
    refuse("{}: is {}, of which one file is imported at a time", file,
           kFileKindNames[static_cast<int>(kind)]);
  }
  if (!found.grid) return (kind == FileKind::slurm ? import_slurm : import_astra)(request, file);
  return kind == FileKind::counts ? import_counts(request, file, std::move(*found.grid))
                                  : import_placement(request, file, *found.grid);
}

}  // namespace switchyard
