#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "store/file.h"

namespace switchyard {

/// What a trace knows of each token: its experts, its router's logits, or nothing but the totals.
enum class TraceKind : std::uint8_t { ids, logits, counts };

/// The axes of a trace's values: [token, layer, choice], [token, layer, expert], or for counts
/// [step, layer, expert].
struct TraceShape {
  TraceKind kind = TraceKind::ids;
  std::int64_t rows = 0, layers = 0, width = 0;
  bool has_weights = false, has_documents = false, has_domains = false;
  bool has_padding = false;  ///< a mask; a token without it may have any number of experts, or none
};

/// What a trace may say of the model that it came from.
struct TraceLabel {
  std::int64_t experts = 0, top_k = 0;  ///< 0 if it does not say
  std::string config = {};              ///< a Hugging Face config.json
  std::string model = {};               ///< settings, as in a preset
  bool final_weights = false;           ///< they are normalised and scaled already
};

/// Assignments, as [step, layer, expert].
struct Counts {
  std::int64_t steps = 0, layers = 0, experts = 0;
  std::vector<double> values;

  /// [layer, expert], over the steps from `first` up to `end`.
  [[nodiscard]] std::vector<double> sum(std::int64_t first, std::int64_t end) const;
  /// Refuses a count that is negative or not finite, and a size past the limits.
  void check(const std::string& origin) const;
};

/// Recorded routing. docs/reference/formats.md has the format.
class Trace {
 public:
  explicit Trace(const Input& input);

  [[nodiscard]] const std::string& name() const { return file_.name(); }
  [[nodiscard]] const TraceShape& shape() const { return shape_; }
  [[nodiscard]] const TraceLabel& label() const { return label_; }
  /// Whether switchyard wrote it, so that its shape is known to be the full model's.
  [[nodiscard]] bool is_labelled() const { return file_.text("format").has_value(); }

  /// Ids or logits. Floats hold every valid id exactly, and clip no other into range.
  [[nodiscard]] std::vector<float> values(const Slab& box) const;
  [[nodiscard]] std::vector<float> weights(const Slab& box) const;
  [[nodiscard]] std::vector<std::int64_t> documents(std::int64_t first, std::int64_t count) const;
  [[nodiscard]] std::vector<std::int64_t> domains(std::int64_t first, std::int64_t count) const;
  /// By their numbers; empty if it does not name them.
  [[nodiscard]] std::vector<std::string> domain_names() const;
  /// 1 for padding, in one layer.
  [[nodiscard]] std::vector<float> padding(std::int64_t first, std::int64_t count,
                                           std::int64_t layer) const;
  /// [layer, expert], added to the scores to pick experts; empty if there is none.
  [[nodiscard]] std::vector<float> bias() const;
  [[nodiscard]] Counts counts() const;

 private:
  File file_;
  TraceShape shape_;
  TraceLabel label_;
};

/// Writes a trace that appears whole, or not at all.
class TraceWriter {
 public:
  TraceWriter(const std::filesystem::path& path, const TraceShape& shape, const TraceLabel& label,
              bool replace);

  /// Whole rows from `first` on. The others are empty where the trace has none.
  void write(std::int64_t first, std::span<const double> values,
             std::span<const double> weights = {}, std::span<const std::int64_t> documents = {},
             std::span<const double> padding = {});
  void commit();

 private:
  TraceKind kind_;
  bool replace_;
  Schema schema_;
  StagedFile staged_;
  File file_;
};

}  // namespace switchyard
