#include "evaluation/k_means.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "kernels/tensor.h"

namespace switchyard {
namespace {

constexpr int kMostRounds = 100;

void scale_to_unit_length(std::span<float> rows, std::int64_t width) {
  for (std::int64_t first = 0; first < std::ssize(rows); first += width) {
    const auto row = rows.subspan(first, width);
    const double length = std::sqrt(std::inner_product(row.begin(), row.end(), row.begin(), 0.0));
    for (float& value : row) value = length > 0 ? static_cast<float>(value / length) : 0;
  }
}

/// The rows, in the back end.
class Points {
 public:
  Points(kernels::Backend& backend, std::span<const float> rows, std::int64_t width)
      : backend_(backend) {
    backend.upload(rows.data(), rows_.shape(std::ssize(rows) / width, width, kernels::Dtype::fp32));
  }

  /// [row, centre]
  std::vector<float> cosines(std::span<const float> centres) {
    const kernels::Matrix rows = rows_.view();
    const kernels::WeightShape shape{rows.columns, std::ssize(centres) / rows.columns};
    std::byte* const packed = centres_.reserve(backend_.packed_bytes(shape));
    backend_.pack(centres.data(), true, shape, packed);
    backend_.multiply(rows, std::array{kernels::GemmGroup{0, rows.rows, packed}}, shape,
                      groups_.shape(rows.rows, shape.outputs, kernels::Dtype::fp32));
    std::vector<float> values(rows.rows * shape.outputs);
    backend_.download(groups_.view(), values.data());
    return values;
  }

 private:
  kernels::Backend& backend_;
  kernels::Tensor rows_{backend_}, centres_{backend_}, groups_{backend_};
};

/// Each is a row, drawn in proportion to its distance from those before.
std::vector<float> first_centres(Points& points, std::span<const float> rows, std::int64_t width,
                                 std::int32_t count, RandomStream& stream) {
  std::vector<float> centres;
  std::vector<double> distance(rows.size() / width, 2);
  std::vector<double> sums(distance.size());
  for (std::int32_t c = 0; c < count; ++c) {
    std::partial_sum(distance.begin(), distance.end(), sums.begin());
    if (sums.back() == 0) break;
    const auto centre = rows.subspan(
        (std::ranges::upper_bound(sums, stream.uniform() * sums.back()) - sums.begin()) * width,
        width);
    centres.insert(centres.end(), centre.begin(), centre.end());
    std::ranges::transform(distance, points.cosines(centre), distance.begin(),
                           [](double old, float cosine) {
                             return cosine > 1 - 1e-5 ? 0 : std::min(old, 1.0 - cosine);
                           });
  }
  return centres;
}

}  // namespace

std::vector<std::int32_t> cluster_rows(kernels::Backend& backend, std::vector<float> rows,
                                       std::int64_t width, std::int32_t count,
                                       RandomStream stream) {
  const std::int64_t n = std::ssize(rows) / width;
  std::vector<double> mean(width);
  for (std::size_t i = 0; i < rows.size(); ++i) mean[i % width] += rows[i] / static_cast<double>(n);
  for (std::size_t i = 0; i < rows.size(); ++i) rows[i] -= static_cast<float>(mean[i % width]);
  scale_to_unit_length(rows, width);

  Points points(backend, rows, width);
  std::vector<float> centres = first_centres(points, rows, width, count, stream);
  const std::int64_t k = std::ssize(centres) / width;
  std::vector<std::int32_t> cluster(n, -1);
  bool moved = true;
  for (int round = 0; round < kMostRounds && std::exchange(moved, false); ++round) {
    const std::vector<float> cosines = points.cosines(centres);
    std::ranges::fill(centres, 0);
    for (std::int64_t i = 0; i < n; ++i) {
      const auto own = std::span(cosines).subspan(i * k, k);
      const auto nearest = static_cast<std::int32_t>(std::ranges::max_element(own) - own.begin());
      moved = std::exchange(cluster[i], nearest) != nearest || moved;
      for (std::int64_t j = 0; j < width; ++j) centres[nearest * width + j] += rows[i * width + j];
    }
    scale_to_unit_length(centres, width);
  }
  return cluster;
}

}  // namespace switchyard
