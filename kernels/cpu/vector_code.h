#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "kernels/backend.h"

namespace switchyard::kernels::cpu {

/// Columns of a panel: the right-hand factor of a block GEMM is [depth, kPanel].
inline constexpr std::int64_t kPanel = 64;

/// A panel is fastest to read as [ribbon, depth, kRibbon]: a row of a ribbon is a cache line.
inline constexpr std::int64_t kRibbon = 16;

/// Queries that attention takes at a time.
inline constexpr std::int64_t kQueries = 32;

/// A block GEMM's rows in bands of equal height: 16 rows are 6 + 5 + 5, since a short band
/// cannot hide its latency.
class Bands {
 public:
  static constexpr int kTallest = 6;

  /// There is at least one row.
  explicit Bands(std::int64_t rows)
      : count_(divide_up(rows, kTallest)), height_(rows / count_), taller_(rows % count_) {}

  [[nodiscard]] std::int64_t count() const { return count_; }
  [[nodiscard]] std::int64_t first(std::int64_t band) const {
    return band * height_ + (band < taller_ ? band : taller_);
  }

 private:
  std::int64_t count_, height_, taller_;
};

/// Rows of memory that will be wanted soon.
struct Strip {
  const std::byte* first = nullptr;
  std::int64_t rows = 0;
  std::int64_t row_bytes = 0;
  std::int64_t stride = 0;  ///< in bytes
};

/// c[rows, columns] = a[rows, depth] · panel, each element one fused multiply-add chain.
struct BlockGemm {
  const float* a = nullptr;
  std::int64_t a_row_stride = 0;
  std::int64_t a_depth_stride = 1;
  /// If not 0, from one of `Bands` to the next. Each is then [depth, kTallest], as the two strides
  /// above must say, and nothing is `upcoming`.
  std::int64_t a_band_stride = 0;
  /// Element (k, j) is at k·panel_stride + j / kRibbon·ribbon_stride + j % kRibbon. The last ribbon
  /// is read, and its part of `c` written, to its end.
  const float* panel = nullptr;
  std::int64_t panel_stride = kRibbon;
  std::int64_t ribbon_stride = kRibbon;
  float* c = nullptr;
  std::int64_t c_stride = 0;
  std::int64_t rows = 0;
  std::int64_t depth = 0;
  std::int64_t columns = 0;             ///< at most kPanel
  bool resume = false;                  ///< continue the chains that `c` holds
  bool add = false;                     ///< add the finished chains to what `c` holds
  bool stream = false;                  ///< `c` is 64-byte aligned and will not be read soon
  const std::byte* upcoming = nullptr;  ///< the next panel's memory, fetched during this one
  std::int64_t upcoming_bytes = 0;
  std::array<Strip, 2> wanted;  ///< the next block's other operands, fetched likewise
};

/// The loops that are compiled once for each instruction set. All give bitwise identical results.
struct VectorCode {
  const char* name;
  void (*gemm)(const BlockGemm& block);
  /// The same with a whole bf16 panel in ribbons, which is widened as it is read. That pays for a
  /// few rows. All kPanel columns are written.
  void (*thin_gemm)(const BlockGemm& block, const std::uint16_t* panel);
  /// Makes streamed stores visible to other threads.
  void (*finish_streams)();

  /// Copies the first `columns` of each row to float32 rows that are `stride` apart.
  void (*copy_block)(Matrix from, std::int64_t columns, float* to, std::int64_t stride);
  /// The same to a panel in ribbons, with zeros to the end of the last one.
  void (*to_ribbons)(Matrix from, std::int64_t columns, float* to);
  /// [rows, columns] of float32, to the same or to [columns, rows]. Strides are between rows.
  void (*copy_rows)(const float* from, std::int64_t from_stride, std::int64_t rows,
                    std::int64_t columns, float* to, std::int64_t to_stride);
  void (*transpose)(const float* from, std::int64_t from_stride, std::int64_t rows,
                    std::int64_t columns, float* to, std::int64_t to_stride);
  /// `copy_rows` past the cache, to rows of whole, aligned cache lines.
  void (*stream_rows)(const float* from, std::int64_t from_stride, std::int64_t rows,
                      std::int64_t columns, float* to, std::int64_t to_stride);
  /// Joins the first `columns` of each two bf16 rows into one row of 32-bit words, the earlier in
  /// the lower half. A last, odd row is joined with zeros.
  void (*to_pairs)(Matrix from, std::int64_t columns, float* to, std::int64_t stride);
  void (*widen)(const std::uint16_t* from, std::int64_t n, float* to);
  void (*narrow)(const float* from, std::int64_t n, std::uint16_t* to);
  void (*add)(const float* a, const float* b, std::int64_t n, float* out);
  void (*scale)(const float* x, float factor, std::int64_t n, float* out);
  float (*dot)(const float* a, const float* b, std::int64_t n);

  void (*rms_norm)(const float* x, Norming norm, std::int64_t n, float* out);
  void (*rms_norm_backward)(const float* x, Norming norm, const float* grad_out, std::int64_t n,
                            float* grad_x, float* weight_terms);

  /// In place; 0 for a masked logit. Returns 1 / their sum, or NaN if a logit is not finite.
  float (*element_scores)(Score score, float* x, std::int64_t n);
  /// x = factor·softmax(x). Returns logsumexp(x), or NaN if a value is not finite.
  float (*softmax)(float* x, std::int64_t n, float factor);
  /// The lowest index of the highest value.
  std::int64_t (*best)(const float* x, std::int64_t n);

  void (*activate)(Activation f, const float* pre, float weight, std::int64_t n, float* hidden);
  /// Returns the weight's gradient. `spare` has room for n floats.
  float (*activate_backward)(Activation f, float* pre, float weight, std::int64_t n,
                             float* grad_hidden, float* spare);

  /// Turns the elements j and n + j of each row by the j-th of its [n cosines | n sines], in the
  /// given direction.
  void (*rotate)(float* rows, std::int64_t stride, Matrix angles, float direction);
  /// The softmax of each column of [keys, kQueries]. Column c has the keys up to diagonal + c.
  void (*softmax_columns)(float* x, std::int64_t keys, std::int64_t diagonal);
  /// The same for one query's scores, with the same bits.
  void (*softmax_row)(float* x, std::int64_t keys);
  /// Turns the gradient of that softmax, in place, into that of its input.
  void (*softmax_columns_backward)(const float* softmax, std::int64_t keys, float* grad);

  void (*adamw)(const UpdateRule& rule, const Update& update);
  /// `spare` has room for a row.
  void (*adafactor)(const UpdateRule& rule, const Update& update, float* spare);
};

/// The instruction sets that this processor runs, fastest first.
[[nodiscard]] std::vector<const VectorCode*> supported_vector_code();

}  // namespace switchyard::kernels::cpu
