#pragma once

#include <cmath>
#include <fstream>
#include <map>
#include <memory>
#include <unordered_map>

#include "captures/recording.h"

namespace switchyard {

/// One token's choices in one layer.
struct LogRow {
  std::int64_t layer = 0;
  std::string document = {};  ///< empty if the log names none, as may `token` be
  std::string token = {};
  std::vector<double> experts = {}, weights = {};
};

/// Numbers that wait on the disk. All logs share one, since a process may open only so many files.
class SpoolFile {
 public:
  /// It is made beside `output`.
  explicit SpoolFile(const std::filesystem::path& output);

  /// Returns the place of the first, counted in numbers.
  std::int64_t append(std::span<const double> numbers);
  void read(std::int64_t place, std::span<double> numbers);

 private:
  void check() const;

  StagedFile name_;
  std::fstream file_;
  std::int64_t size_ = 0;
};

/// Takes a log's rows as they come, and gives them back token by token. The i-th row of each layer
/// is the i-th token. They wait in a file, so that a log need not fit in memory.
class LogSpool {
 public:
  LogSpool(std::string origin, std::shared_ptr<SpoolFile> file)
      : origin_(std::move(origin)), file_(std::move(file)) {}

  void add(const LogRow& row, std::int64_t line);
  /// A row with one expert, which joins the row before if that is of the same token and layer.
  /// `choice` is its rank, or NaN.
  void add_choice(LogRow row, double choice, std::int64_t line);
  /// Rows with the named token and the experts of their layer's row before.
  [[nodiscard]] std::int64_t doubled() const { return doubled_; }
  /// Refuses layers that do not have the same tokens. A log without any has no rows.
  [[nodiscard]] TraceShape finish();
  [[nodiscard]] std::vector<std::int64_t> layers() const;
  [[nodiscard]] TokenBlock read(std::int64_t first, std::int64_t count);

 private:
  static constexpr std::int64_t kBlockRows = 256;

  struct Layer {
    std::int64_t rows = 0;
    std::size_t order = 0;  ///< a hash of the tokens' names
    LogRow last;
    std::vector<double> pending;
    std::vector<std::int64_t> blocks;  ///< where they begin in the file
  };

  /// The experts, the weights and the document.
  [[nodiscard]] std::int64_t row_size() const { return (has_weights_ ? 2 : 1) * top_k_ + 1; }
  void flush(Layer& layer);
  void close_open_row();

  std::string origin_;
  std::shared_ptr<SpoolFile> file_;
  std::map<std::int64_t, Layer> layers_;
  std::unordered_map<std::string, std::size_t> documents_;
  std::int64_t top_k_ = 0, first_line_ = 0, doubled_ = 0;
  bool has_weights_ = false;

  LogRow open_;  ///< may get more choices
  std::int64_t open_line_ = 0;
  double first_choice_ = NAN, last_choice_ = NAN;
};

}  // namespace switchyard
