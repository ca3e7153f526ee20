#include "released/folder_matrix.h"

#include <algorithm>
#include <numeric>

#include "core/transpose.h"

namespace switchyard {

std::int64_t TensorPart::size_of(std::span<const std::int64_t> shape) {
  return std::reduce(shape.begin(), shape.end(), std::int64_t{1}, std::multiplies());
}

std::int64_t FolderMatrix::size() const {
  std::int64_t values = 0;
  for (const TensorPart& part : parts) values += part.count;
  return values;
}

std::vector<float> FolderMatrix::in_order(std::vector<float> stored) const {
  if (order.empty()) return stored;
  std::vector<float> rows(stored.size());
  for (std::int64_t i = 0; i < std::ssize(order); ++i)
    std::copy_n(&stored[order[i] * row_width()], row_width(), &rows[i * row_width()]);
  return rows;
}

std::vector<float> FolderMatrix::as_stored(std::vector<float> matrix) const {
  if (!transposed) return matrix;
  std::vector<float> rows = transpose(matrix, size() / row_width());
  if (order.empty()) return rows;
  for (std::int64_t i = 0; i < std::ssize(order); ++i)
    std::copy_n(&rows[i * row_width()], row_width(), &matrix[order[i] * row_width()]);
  return matrix;
}

FolderMatrix linear_matrix(std::string group, std::int32_t layer,
                           const std::vector<std::string>& modules, std::int64_t inputs,
                           std::int64_t outputs) {
  FolderMatrix matrix{std::move(group), layer, 0, {}, true};
  for (const std::string& module : modules)
    matrix.parts.push_back({module + ".weight", {outputs, inputs}});
  return matrix;
}

}  // namespace switchyard
