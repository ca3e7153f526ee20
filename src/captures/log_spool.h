#pragma once

#include <fstream>
#include <map>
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

/// Takes a log's rows as they come, and gives them back token by token. The i-th row of each layer
/// is the i-th token. They wait in a file, so that a log need not fit in memory.
class LogSpool {
 public:
  /// The file is made beside `output`.
  LogSpool(std::string origin, const std::filesystem::path& output);

  void add(const LogRow& row, std::int64_t line);
  [[nodiscard]] bool empty() const { return layers_.empty(); }
  /// Rows with the named token and the experts of their layer's row before.
  [[nodiscard]] std::int64_t doubled() const { return doubled_; }
  /// Refuses layers that do not have the same tokens.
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

  std::string origin_;
  StagedFile name_;
  std::fstream file_;
  std::map<std::int64_t, Layer> layers_;
  std::unordered_map<std::string, std::size_t> documents_;
  std::int64_t top_k_ = 0, first_line_ = 0, size_ = 0, doubled_ = 0;
  bool has_weights_ = false;
};

}  // namespace switchyard
