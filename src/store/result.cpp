#include "store/result.h"

#include <algorithm>

#include "core/error.h"

namespace switchyard {
namespace {

constexpr const char* kFormat = "switchyard-result";
constexpr std::int64_t kVersion = 2;
constexpr const char* kStepsDone = "steps_done";
constexpr const char* kDivergence = "train/divergence";

Schema with_steps_done(Schema schema) {
  schema.datasets.push_back(
      {kStepsDone, Type::int64, {}, "steps", "rows of the step axis that are complete"});
  return schema;
}

Attributes with_format(Attributes attributes) {
  attributes["format"] = kFormat;
  attributes["format_version"] = kVersion;
  return attributes;
}

}  // namespace

Result::Result(const std::filesystem::path& path) : File(unpinned(path), "a switchyard result") {
  expect_format(kFormat, kVersion, "`switchyard run` and `switchyard sweep` write those");
  steps_done_ = read<std::int64_t>(kStepsDone, {}).front();
}

bool Result::validated() const {
  return has("validation") &&
         std::ranges::count(read_at<std::int64_t>("validation/targets"), -1) == 0;
}

std::optional<std::string> Result::divergence() const {
  if (!has(kDivergence)) return std::nullopt;
  std::string text = read_bytes(kDivergence);
  std::erase(text, '\0');
  return text.empty() ? std::nullopt : std::optional(text);
}

bool is_result(const std::filesystem::path& path) {
  return File(unpinned(path), "a switchyard result").text("format") == kFormat;
}

ResultWriter::ResultWriter(const std::filesystem::path& path, Schema schema, Attributes attributes)
    : schema_(with_steps_done(std::move(schema))),
      attributes_(with_format(std::move(attributes))),
      staged_(path),
      file_(staged_, schema_, attributes_, File::Layout::allocated) {
  commit(0);
}

void ResultWriter::adopt(const Result& earlier, std::int64_t steps) {
  for (const Dataset& dataset : schema_.datasets) {
    if (!earlier.has(dataset.path) || dataset.path.starts_with("validation/") ||
        dataset.path == kDivergence)
      continue;
    Shape64 count = schema_.shape(dataset);
    const Shape64 there = earlier.shape(dataset.path);
    for (std::size_t axis = 0; axis < std::min(count.size(), there.size()); ++axis) {
      count[axis] = std::min(count[axis], there[axis]);
      if (dataset.axes[axis] == "step") count[axis] = std::min(count[axis], steps);
    }
    file_.copy(earlier, dataset, count);
  }
  commit(steps);
}

void ResultWriter::publish(bool replace) {
  file_.flush();
  staged_.commit(replace);
}

void ResultWriter::commit(std::int64_t steps) {
  file_.flush();
  file_.write_one(kStepsDone, {}, steps);
  file_.flush();
}

void ResultWriter::mark_diverged(std::string_view cause) {
  file_.write<char>(kDivergence, {}, cause.substr(0, file_.shape(kDivergence).at(0)));
  file_.flush();
}

void ResultWriter::seal() { file_.close(); }

void ResultWriter::compress(int threads) {
  StagedFile staged(staged_.target());
  File smaller(staged, schema_, attributes_, File::Layout::compressed);
  for (const Dataset& dataset : schema_.datasets)
    smaller.copy(file_, dataset, schema_.shape(dataset), threads);
  smaller.close();
  staged.commit(true);
}

}  // namespace switchyard
