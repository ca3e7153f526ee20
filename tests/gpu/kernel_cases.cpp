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
                e * inputs * outputs +
                (pass == Pass::transposed ? o * inputs + i : i * outputs + o);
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

Values random_values(std::int64_t count, std::uint64_t seed, Dtype dtype) {
  Values values(count);
  RandomStream(seed, Purpose::activations).fill(values, 1);
  if (dtype == Dtype::bf16) {
    for (float& value : values) value = kernels::from_bf16(kernels::to_bf16(value));
  }
  return values;
}

/// A float32 router's three GEMMs with bf16 tokens, at a shape where its weights are split.
struct SplitRouter {
  static constexpr std::int64_t kTokens = 301, kWidth = 2048, kExperts = 8;
  enum class Result : std::uint8_t { logits, grad_tokens, grad_weights };

  Values tokens = random_values(kTokens * kWidth, 1, Dtype::bf16);
  Values weights = random_values(kWidth * kExperts, 2, Dtype::fp32);
  Values grad_logits = random_values(kTokens * kExperts, 3, Dtype::fp32);

  static Values found(Result which, const Rig& rig) {
    const SplitRouter given;
    Matrices matrices(rig);
    const Matrix x = matrices.of(given.tokens, kWidth, Dtype::bf16);
    const Matrix w = matrices.of(given.weights, kExperts, Dtype::fp32);
    const Matrix g = matrices.of(given.grad_logits, kExperts, Dtype::fp32);
    const std::array all{kernels::GemmGroup{0, kTokens, w.data}};
    if (which == Result::logits) {
      rig.backend->multiply(x, all, {kWidth, kExperts, Dtype::fp32}, g);
      return rig.values(g);
    }
    if (which == Result::grad_tokens) {
      rig.backend->multiply(g, all, {kExperts, kWidth, Dtype::fp32, true}, x);
      return rig.values(x);
    }
    const std::array<std::int64_t, 2> bounds{0, kTokens};
    rig.backend->weight_gradients(x, g,
                                  std::array{kernels::WeightGradient{bounds.data(), 1, w.data}});
    return rig.values(w);
  }

  static Values expected(Result which, const Rig& /*simulated*/) {
    const auto [x, w, g] = SplitRouter();
    std::vector<double> logits(g.size()), grad_x(x.size()), grad_w(w.size());
    for (std::int64_t t = 0; t < kTokens; ++t) {
      for (std::int64_t i = 0; i < kWidth; ++i) {
        for (std::int64_t e = 0; e < kExperts; ++e) {
          logits[t * kExperts + e] += double{x[t * kWidth + i]} * w[i * kExperts + e];
          grad_x[t * kWidth + i] += double{g[t * kExperts + e]} * w[i * kExperts + e];
          grad_w[i * kExperts + e] += double{x[t * kWidth + i]} * g[t * kExperts + e];
        }
      }
    }
    for (double& value : grad_x)
      value = kernels::from_bf16(kernels::to_bf16(static_cast<float>(value)));
    const auto& sums = which == Result::logits        ? logits
                       : which == Result::grad_tokens ? grad_x
                                                      : grad_w;
    return {sums.begin(), sums.end()};
  }
};

void add_router(std::vector<KernelCase>& all) {
  using enum SplitRouter::Result;
  // A single bf16 term would be off by 2e-3. In the tokens' gradient, a few elements round the
  // other way.
  for (const auto& [name, which, tolerance] : {std::tuple{"Logits", logits, 1e-5},
                                               {"GradientOfTheTokens", grad_tokens, 3e-4},
                                               {"GradientOfTheWeights", grad_weights, 1e-5}}) {
    all.push_back({"a float32 router against float64", name,
                   std::bind_front(SplitRouter::found, which),
                   std::bind_front(SplitRouter::expected, which), tolerance});
  }
}

/// Gathering, activating, normalising and summing, forward and back, as a layer does. The results
/// of each, one after another.
Values through_rows(std::int64_t width, kernels::Activation f, const Rig& rig) {
  constexpr std::int64_t kTokens = 23, kRows = 70;
  const std::int64_t wide = width * inputs_of(f);
  kernels::Backend& backend = *rig.backend;
  Matrices matrices(rig);
  const auto random = [&](std::int64_t rows, std::int64_t columns, Dtype dtype = Dtype::bf16) {
    return matrices.of(random_values(rows * columns, rows + columns, dtype), columns, dtype);
  };
  const Matrix pre = random(kRows, wide), hidden = random(kRows, width);
  const Matrix normed = random(kRows, width), grad = random(kRows, width);
  const Matrix terms = random(kRows, width, Dtype::fp32), sums = random(kTokens, wide);
  const kernels::Norming norm{random(1, width, Dtype::fp32)};
  std::vector<std::int32_t> index(kRows), members(kRows), starts{0};
  std::ranges::generate(index, [i = 0]() mutable { return i++ * 7 % (kTokens + 1) - 1; });
  std::ranges::generate(members, [i = 0]() mutable { return i++ * 3 % kRows; });
  for (std::int32_t token = 1; token <= kTokens; ++token)
    starts.push_back(std::min<std::int32_t>(kRows, starts.back() + token % 10));
  Values weights = random_values(kRows, 1, Dtype::fp32), all(kRows);

  backend.gather_rows({random(9, wide), random(kTokens - 9, wide)}, index, pre);
  backend.activate(f, pre, weights, hidden);
  backend.rms_norm(hidden, norm, normed);
  backend.rms_norm_backward(hidden, norm, random(kRows, width), grad, terms);
  backend.activate_backward(f, pre, weights, grad, all);
  backend.sum_rows(pre, {starts, members}, sums);
  for (const Matrix& m : {pre, hidden, normed, grad, terms, sums})
    std::ranges::copy(rig.values(m), std::back_inserter(all));
  return all;
}

void add_rows(std::vector<KernelCase>& all) {
  using enum kernels::Activation;
  for (const auto& [name, width, f] : {std::tuple{"PackedSwiglu", 520, swiglu},
                                       {"PackedRelu", 520, relu},
                                       {"GegluAtAnOddWidth", 301, geglu}}) {
    const auto found = std::bind_front(through_rows, width, f);
    all.push_back({"bf16 rows against the host", name, found, found, 0});
  }
}

/// Attention in bf16. A real GPU fuses heads that are 64 or 128 wide.
struct Heads {
  std::int64_t width, heads, key_heads, angles;
  bool causal;
  std::vector<std::pair<std::int64_t, std::int64_t>> sizes;  ///< of windows: queries and keys

  /// The output, and where no heads share a key the gradients too.
  Values operator()(const Rig& rig) const {
    std::vector<kernels::Window> windows;
    std::int64_t queries = 0, keys = 0;
    for (const auto& [own_queries, own_keys] : sizes) {
      windows.push_back({queries, own_queries, keys, own_keys});
      queries += own_queries;
      keys += own_keys;
    }
    Matrices matrices(rig);
    std::uint64_t seed = 0;
    const auto random = [&](std::int64_t rows, std::int64_t columns, Dtype dtype = Dtype::bf16) {
      return matrices.of(random_values(rows * columns, ++seed, dtype), columns, dtype);
    };
    const kernels::Attending in{random(queries, heads * width),
                                random(keys, 2 * key_heads * width),
                                windows,
                                heads,
                                causal,
                                angles > 0 ? random(keys, 2 * angles, Dtype::fp32) : Matrix(),
                                0.1F};
    std::vector results{matrices.result(queries, heads * width, Dtype::bf16)};
    rig.backend->attend(in, results[0]);
    if (heads == key_heads) {
      results.push_back(matrices.result(queries, heads * width, Dtype::bf16));
      results.push_back(matrices.result(keys, 2 * heads * width, Dtype::bf16));
      rig.backend->attend_backward(in, random(queries, heads * width), {results[1], results[2]});
    }
    Values all;
    for (const Matrix& m : results) std::ranges::copy(rig.values(m), std::back_inserter(all));
    return all;
  }
};

void add_attention(std::vector<KernelCase>& all) {
  // Fused tiles have 64 queries and 64 keys. They round the softmax to bf16 before its division,
  // and the host after.
  for (const auto& [name, heads] :
       {std::pair{"CausalWithRope", Heads{128, 2, 2, 64, true, {{150, 150}, {1, 1}, {64, 64}}}},
        {"CausalAfterAPrefix", {64, 2, 2, 12, true, {{70, 201}, {65, 65}}}},
        {"CrossAttention", {64, 3, 3, 0, false, {{130, 33}, {5, 140}}}},
        {"DecodingWithGroupedQueries", {128, 4, 2, 0, true, {{1, 193}, {3, 64}, {1, 1}}}}}) {
    all.push_back({"fused attention against the host's GEMMs", name, heads, heads, 6e-3});
  }
  // Here Hopper's GEMM has rows that end off a 16-byte boundary, and every kind of operand.
  const Heads unfused{40, 2, 2, 20, true, {{131, 261}, {1, 1}, {13, 13}}};
  all.push_back({"attention's GEMMs against the host's", "RaggedWindows", unfused, unfused, 1e-3});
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
  add_router(all);
  add_rows(all);
  add_attention(all);
  return all;
}

}  // namespace switchyard::testing
