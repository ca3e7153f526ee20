#include "gpu/kernel_cases.h"

#include <algorithm>
#include <deque>
#include <numeric>

#include "core/random.h"
#include "kernels/scalar.h"
#include "kernels/tensor.h"

namespace switchyard::testing {
namespace {

using kernels::Dtype;
using kernels::Matrix;
using Values = std::vector<float>;

/// Matrices on a back end, which last as long as this does.
class Matrices {
 public:
  explicit Matrices(const Rig& rig) : backend_(*rig.backend) {}

  Matrix of(const Values& values, std::int64_t columns, Dtype dtype) {
    const Matrix m =
        memory_.emplace_back(backend_).shape_exactly(std::ssize(values) / columns, columns, dtype);
    backend_.upload(values.data(), m);
    return m;
  }
  /// What a kernel fails to write stays `kUnwritten`.
  Matrix result(std::int64_t rows, std::int64_t columns, Dtype dtype) {
    return of(Values(rows * columns, kUnwritten), columns, dtype);
  }

  static constexpr float kUnwritten = 96;

 private:
  kernels::Backend& backend_;
  std::deque<kernels::Tensor> memory_;
};

Values small_integers(std::int64_t count, std::uint64_t seed) {
  RandomStream stream(seed, Purpose::activations);
  Values values(count);
  std::ranges::generate(values, [&] { return static_cast<float>(stream.below(9)) - 4; });
  return values;
}

/// Experts' GEMMs in bf16. The factors are small integers, so every order of summation gives the
/// exact sum. A row lies unused after each expert's, and no GEMM may read or write it.
struct RaggedExperts {
  std::int64_t inputs, outputs;
  std::vector<std::int64_t> loads;

  enum class Pass : std::uint8_t { forward, transposed, gradient };

  [[nodiscard]] std::int64_t rows() const {
    return std::reduce(loads.begin(), loads.end()) + std::ssize(loads);
  }
  [[nodiscard]] Values tokens() const { return small_integers(rows() * inputs, 1); }
  /// The weights, or the gradient of the outputs.
  [[nodiscard]] Values second(Pass pass) const {
    return small_integers((pass == Pass::gradient ? rows() : std::ssize(loads) * inputs) * outputs,
                          2);
  }

  [[nodiscard]] Values found(Pass pass, const Rig& rig) const {
    Matrices matrices(rig);
    const bool gradient = pass == Pass::gradient;
    const Matrix out = gradient ? matrices.result(std::ssize(loads) * inputs, outputs, Dtype::fp32)
                                : matrices.result(rows(), outputs, Dtype::bf16);
    const Matrix copy = matrices.result(out.rows, out.columns, out.dtype);
    // From here nothing waits, so a stream that started early or was not joined can show.
    const Matrix a = matrices.of(tokens(), inputs, Dtype::bf16);
    const Matrix b = matrices.of(second(pass), outputs, Dtype::bf16);
    std::deque<std::array<std::int64_t, 2>> bounds;
    std::vector<kernels::WeightGradient> sums;
    std::vector<kernels::GemmGroup> groups;
    for (std::int64_t e = 0, first = 0; e < std::ssize(loads); first += loads[e++] + 1) {
      bounds.push_back({first, first + loads[e]});
      if (gradient) {
        sums.push_back({bounds.back().data(), 1, out.row(e * inputs)});
      } else {
        groups.push_back({first, loads[e], b.row(e * inputs)});
      }
    }
    if (gradient) {
      rig.backend->weight_gradients(a, b, sums);
    } else {
      rig.backend->multiply(a, groups, {inputs, outputs, Dtype::bf16, pass == Pass::transposed},
                            out);
    }
    rig.backend->copy(out, copy);
    return rig.values(copy);
  }

  [[nodiscard]] Values expected(Pass pass) const {
    const Values a = tokens();
    const Values b = second(pass);
    const bool gradient = pass == Pass::gradient;
    Values out(gradient ? std::ssize(loads) * inputs * outputs : rows() * outputs);
    for (std::int64_t e = 0, row = 0; e < std::ssize(loads); ++e, ++row) {
      for (const std::int64_t end = row + loads[e]; row < end; ++row) {
        for (std::int64_t i = 0; i < inputs; ++i) {
          for (std::int64_t o = 0; o < outputs; ++o) {
            const std::int64_t weight =
                e * inputs * outputs + (pass == Pass::transposed ? o * inputs + i : i * outputs + o);
            const std::int64_t output = row * outputs + o;
            out[gradient ? weight : output] += a[row * inputs + i] * b[gradient ? output : weight];
          }
        }
      }
      if (!gradient) std::fill_n(&out[row * outputs], outputs, Matrices::kUnwritten);
    }
    if (!gradient) {
      for (float& value : out) value = kernels::from_bf16(kernels::to_bf16(value));
    }
    return out;
  }
};

void add_gemms(const char* name, const RaggedExperts& experts, std::vector<KernelCase>& all) {
  using enum RaggedExperts::Pass;
  for (const auto& [check, pass] : {std::pair{"grouped GEMMs against integers", forward},
                                    {"transposed weights against integers", transposed},
                                    {"weight gradients against integers", gradient}}) {
    all.push_back({check, name, std::bind_front(&RaggedExperts::found, experts, pass),
                   [experts, own = pass](const Rig&) { return experts.expected(own); }, 0});
  }
}

}  // namespace

std::vector<KernelCase> kernel_cases() {
  std::vector<KernelCase> all;
  // Hopper's tiles are 128 × 256, in steps 64 deep, and bands have 16 rows of them.
  add_gemms("RaggedAndEmptyLoads", {136, 264, {700, 3, 0, 256, 1, 256, 129, 64, 0, 65, 19}}, all);
  add_gemms("SeveralBandsOfTiles", {16, 520, {2500, 5}}, all);
  add_gemms("DeeperThanThePipeline", {2312, 24, {130, 0, 400}}, all);
  RaggedExperts many{72, 40, std::vector<std::int64_t>(300)};
  std::ranges::generate(many.loads, [i = 0]() mutable { return i++ * 37 % 150; });
  add_gemms("MoreTilesThanBlocks", many, all);
  add_gemms("WidthsThatDoNotAlign", {36, 50, {300, 0, 7, 300}}, all);
  return all;
}

}  // namespace switchyard::testing
