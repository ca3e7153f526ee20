#include "tools/file_kind.h"

#include <algorithm>

#include "captures/route_log.h"
#include "core/error.h"
#include "core/text.h"
#include "formats/text_file.h"

namespace switchyard {
namespace {

/// None for a grid of numbers.
std::optional<FileKind> kind_of_text(const std::string& file, const GivenFields& fields) {
  const std::vector<std::string> lines = first_lines(file);
  const auto has = [&](std::initializer_list<std::string_view> starts) {
    return std::ranges::any_of(lines, [&](const std::string& line) {
      const std::string own = folded(trimmed(line).substr(0, 40));
      const std::string_view key =
          std::string_view(own).substr(std::min(own.find_first_not_of('-'), own.size()));
      return std::ranges::any_of(starts, [&](auto start) { return key.starts_with(start); });
    });
  };
  if (has({"switchname", "blockname", "ringname",
           "cluster-default:", "tree:", "block:", "flat:", "ring:", "torus3d:"}))
    return FileKind::slurm;
  if (has({"topology:", "npus-count:"})) return FileKind::astra_sim;
  return is_route_log(file, fields) ? std::optional(FileKind::log) : std::nullopt;
}

FileKind kind_of_grid(const Grid& grid, const std::string& file, bool wants_placement) {
  if (grid.meaning == Grid::Meaning::counts) return FileKind::counts;
  if (grid.meaning == Grid::Meaning::placement || wants_placement) return FileKind::phy2log;
  if (grid.numbers.layers > 128) {
    refuse(
        "{}: has {}, which are many for layers. For counts add --as counts; a route log needs a "
        "header such as token,layer,expert_0,expert_1",
        file, counted(grid.numbers.layers, "row"));
  }
  return FileKind::counts;
}

std::vector<Array> chosen_arrays(const std::string& file,
                                 const std::optional<std::string>& tensor) {
  std::vector<Array> arrays = read_arrays(file);
  if (arrays.empty() || !tensor) return arrays;
  const std::string& text = *tensor;
  const std::string first = arrays.front().name;
  const bool exact = std::ranges::count(arrays, text, &Array::name) > 0;
  std::erase_if(arrays, [&](const Array& array) {
    return exact ? array.name != text : array.name.find(text) == std::string::npos;
  });
  if (arrays.empty())
    refuse("{}: has no tensor with \"{}\" in its name; its first is \"{}\"", file, text, first);
  return arrays;
}

}  // namespace

Recognised recognise(const std::vector<std::string>& files, const KindHints& hints) {
  using enum FileKind;
  const std::string& file = files.front();
  Recognised found{hints.kind, {}, {}};
  auto& [kind, arrays, grid] = found;
  for (const std::string& name : files) {
    if (!std::filesystem::is_regular_file(name) && std::filesystem::exists(name))
      refuse("{}: is not a plain file; name files, as with FOLDER/*.npy", name);
    if (is_hdf5(name))
      refuse("{}: is HDF5; an experiment reads a trace as it is, with routing.trace", name);
    arrays.push_back(chosen_arrays(name, hints.tensor));
    if (arrays.back().empty() != arrays.front().empty())
      refuse("{} and {} are not of one kind; import them apart", file, name);
  }

  const bool text = found.is_text();
  if (!kind && text) kind = kind_of_text(file, hints.fields);
  if (!kind && !text && !hints.has_axes && arrays[0].size() == 1 && adds_up_as_counts(arrays[0][0]))
    kind = counts;
  if (!kind && !text && hints.wants_placement) kind = phy2log;
  if (text && kind == ids) kind = log;
  if (kind && (text ? kind == logits : kind == log || kind == slurm || kind == astra_sim)) {
    refuse("{}: is {}, so it cannot be read as {}", file, text ? "text" : "an array",
           kFileKindNames[static_cast<int>(*kind)]);
  }
  if (kind == counts || kind == phy2log || (text && !kind)) {
    if (arrays[0].size() > 1)
      refuse("{}: has several tensors; choose one with --tensor NAME", file);
    grid = text ? read_grid(file, hints.fields, kind == phy2log || hints.wants_placement)
                : grid_of(arrays[0][0]);
    if (!kind) kind = kind_of_grid(*grid, file, hints.wants_placement);
  }
  return found;
}

}  // namespace switchyard
