#include "captures/log_spool.h"

#include <cmath>
#include <cstring>
#include <numeric>

#include "core/error.h"
#include "core/files.h"
#include "core/text.h"
#include "routing/assignments.h"

namespace switchyard {

SpoolFile::SpoolFile(const std::filesystem::path& output)
    : name_(output),
      file_(name_.path(), std::ios::binary | std::ios::in | std::ios::out | std::ios::trunc) {}

void SpoolFile::check() const {
  if (!file_) fail_to_write(name_.target().string(), errno);
}

std::int64_t SpoolFile::append(std::span<const double> numbers) {
  file_.seekp(size_ * std::int64_t{sizeof(double)});
  file_.write(reinterpret_cast<const char*>(numbers.data()), std::ssize(std::as_bytes(numbers)));
  check();
  return std::exchange(size_, size_ + std::ssize(numbers));
}

void SpoolFile::read(std::int64_t place, std::span<double> numbers) {
  file_.seekg(place * std::int64_t{sizeof(double)});
  file_.read(reinterpret_cast<char*>(numbers.data()), std::ssize(std::as_bytes(numbers)));
  check();
}

void LogSpool::add_choice(LogRow row, double choice, std::int64_t line) {
  const bool same_token = open_line_ > 0 && row.layer == open_.layer &&
                          row.document == open_.document && row.token == open_.token &&
                          !(choice <= last_choice_) && std::ssize(open_.experts) <= kMaxTopK;
  last_choice_ = choice;
  if (same_token) {
    open_.experts.push_back(row.experts[0]);
    open_.weights.insert(open_.weights.end(), row.weights.begin(), row.weights.end());
    return;
  }
  if (std::isnan(first_choice_)) first_choice_ = choice;
  if (choice > first_choice_) {
    refuse("{}:{}: a token's choices are not together; sort the log by token and layer", origin_,
           line);
  }
  close_open_row();
  open_ = std::move(row);
  open_line_ = line;
}

void LogSpool::close_open_row() {
  if (const std::int64_t line = std::exchange(open_line_, 0); line > 0) add(open_, line);
}

void LogSpool::add(const LogRow& row, std::int64_t line) {
  close_open_row();
  if (row.layer < 0) refuse("{}:{}: the layer is not a whole number from 0", origin_, line);
  if (top_k_ == 0) {
    top_k_ = std::ssize(row.experts);
    has_weights_ = !row.weights.empty();
    first_line_ = line;
  }
  if (row.experts.empty() || std::ssize(row.experts) != top_k_ ||
      std::ssize(row.weights) != (has_weights_ ? top_k_ : 0) || top_k_ > kMaxTopK) {
    refuse(
        "{}:{}: has {} and {}; each token needs as many experts as line {} has, from 1 to {}, and "
        "a weight for each or none at all",
        origin_, line, counted(std::ssize(row.experts), "expert"),
        counted(std::ssize(row.weights), "weight"), first_line_, kMaxTopK);
  }
  for (const double id : row.experts) {
    if (id >= -1 && id < kMaxExperts && id == std::floor(id)) continue;
    refuse("{}:{}: {} is not an expert's number; those start at 0, and -1 is none", origin_, line,
           id);
  }
  for (const double weight : row.weights) {
    if (weight >= 0 && weight < 1e30) continue;
    refuse("{}:{}: a weight is {}; it must be finite and not negative", origin_, line, weight);
  }

  Layer& layer = layers_[row.layer];
  if (layers_.size() > 4096)
    refuse("{}:{}: has more than the limit of 4,096 layers", origin_, line);
  const std::size_t document =
      documents_.try_emplace(row.document, documents_.size()).first->second;
  layer.order =
      (layer.order * 1'000'003 + document) * 1'000'003 + std::hash<std::string>()(row.token);
  const LogRow last = std::exchange(layer.last, row);
  doubled_ += int{!row.token.empty() && last.token == row.token && last.experts == row.experts};
  // A trace has the best choice first, which an unsorted top-k does not.
  std::vector<std::size_t> order(top_k_);
  std::iota(order.begin(), order.end(), 0);
  if (has_weights_)
    std::ranges::stable_sort(order, std::greater(), [&](std::size_t i) { return row.weights[i]; });
  for (const auto* values : {&row.experts, &row.weights}) {
    for (std::size_t i = 0; i < values->size(); ++i) layer.pending.push_back((*values)[order[i]]);
  }
  layer.pending.push_back(static_cast<double>(document));
  if (++layer.rows % kBlockRows == 0) flush(layer);
}

void LogSpool::flush(Layer& layer) {
  layer.blocks.push_back(file_->append(layer.pending));
  layer.pending.clear();
}

TraceShape LogSpool::finish() {
  close_open_row();
  if (layers_.empty()) return {};
  const auto& [number, first] = *layers_.begin();
  for (auto& [other_number, other] : layers_) {
    flush(other);
    other.pending.shrink_to_fit();
    if (other.rows != first.rows) {
      refuse("{}: layer {} has {}, but layer {} has {}; is the log cut off?", origin_, other_number,
             counted(other.rows, "token"), number, with_commas(first.rows));
    }
    if (other.order != first.order) {
      refuse("{}: layers {} and {} list other tokens, or in another order; sort the log by token",
             origin_, number, other_number);
    }
  }
  return {TraceKind::ids, first.rows,   std::ssize(layers_),
          top_k_,         has_weights_, documents_.size() > 1};
}

std::vector<std::int64_t> LogSpool::layers() const {
  std::vector<std::int64_t> numbers;
  numbers.reserve(layers_.size());
  for (const auto& entry : layers_) numbers.push_back(entry.first);
  return numbers;
}

TokenBlock LogSpool::read(std::int64_t first, std::int64_t count) {
  const std::int64_t each = std::ssize(layers_) * top_k_;
  TokenBlock block{std::vector<double>(count * each),
                   std::vector<double>(has_weights_ ? count * each : 0),
                   std::vector<std::int64_t>(count)};
  std::vector<double> rows(count * row_size());
  std::int64_t at = 0;
  for (const auto& [number, layer] : layers_) {
    for (std::int64_t t = first, taken = 0; t < first + count; t += taken) {
      taken = std::min(kBlockRows - t % kBlockRows, first + count - t);
      file_->read(layer.blocks[t / kBlockRows] + t % kBlockRows * row_size(),
                  std::span(rows).subspan((t - first) * row_size(), taken * row_size()));
    }
    for (std::int64_t t = 0; t < count; ++t) {
      const double* const row = &rows[t * row_size()];
      std::copy_n(row, top_k_, &block.values[t * each + at]);
      if (has_weights_) std::copy_n(row + top_k_, top_k_, &block.weights[t * each + at]);
      block.documents[t] = static_cast<std::int64_t>(row[row_size() - 1]);
    }
    at += top_k_;
  }
  return block;
}

}  // namespace switchyard
