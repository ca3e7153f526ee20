// libFuzzer's target for the parser that FUZZ_PARSER names. A parser may refuse its input, and
// must do nothing worse. scripts/fuzz runs each.

#include <sys/mman.h>
#include <unistd.h>

#include <cmath>
#include <cstdlib>
#include <map>

#include "captures/counts_file.h"
#include "captures/route_log.h"
#include "captures/survey.h"
#include "checkpoint/model_file.h"
#include "config/unresolved.h"
#include "core/error.h"
#include "evaluation/task_file.h"
#include "families/model_config.h"
#include "formats/astra.h"
#include "formats/documents.h"
#include "formats/matrix_file.h"
#include "formats/placement_file.h"
#include "formats/slurm.h"
#include "formats/tokenizer_json.h"
#include "network/outliers.h"
#include "timings/measurements.h"
#include "topology/file.h"
#include "validation/cases.h"

namespace switchyard {
namespace {

namespace fs = std::filesystem;

template <class Read>
void attempt(const Read& read) {
  try {
    read();
  } catch (const Error& error) {
    if (error.cause() != Cause::bad_input) throw;
  }
}

void fuzz_arrays(const fs::path& file, std::string_view /*text*/) {
  for (const Array& array : read_arrays(file)) {
    std::ignore = adds_up_as_counts(array);
    std::ignore = grid_of(array);
  }
}

void fuzz_log(const fs::path& file, std::string_view text) {
  attempt([&] { std::ignore = is_route_log(file, {}); });
  const LogHints hints = text.size() % 2 == 0 ? LogHints{{}, 2, 2} : LogHints();
  for (const Recording& log :
       read_route_logs(std::array{file.string()}, hints, fs::temp_directory_path() / "fuzzed.h5")) {
    Survey survey(log.shape, 0);
    std::ignore = survey.read(log);
  }
}

void fuzz_counts(const fs::path& file, std::string_view text) {
  attempt([&] { std::ignore = to_phy2log(parse_placement(text, "", 16)); });
  Grid grid = read_grid(file);
  settle_counts(grid, text.size() % 2 == 0 ? 8 : 0, "", "");
}

void fuzz_config(const fs::path& /*file*/, std::string_view text) {
  Settings settings;
  for (const Node& node : parse_model_config(text, "").settings)
    find_setting(node.key, "").codec.read(node, settings);
}

void fuzz_released(const fs::path& /*file*/, std::string_view text) {
  FolderFiles files;
  files["config.json"] = text;
  attempt([&] { std::ignore = files.end_tokens(""); });
  attempt([&] { std::ignore = FolderFiles::parse(text, "").json(); });
  std::ignore = settings_of(parse_released_config(text, ""), "");
  std::ignore = changed_config(text, "", {});
}

/// The input is also the text.
void fuzz_tokenizer(const fs::path& /*file*/, std::string_view text) {
  const auto tokenizer = read_tokenizer_json(text, "");
  std::ignore = tokenizer->decode(tokenizer->encode(text));
}

void fuzz_tasks(const fs::path& file, std::string_view /*text*/) {
  for (const TaskItem& item : read_task_file(file).items) std::ignore = item.solved();
}

/// JSON lines are known by their file's name. The link's target is the same in every process.
void fuzz_documents(const fs::path& file, std::string_view /*text*/) {
  const fs::path link = fs::temp_directory_path() / ("fuzz-" + file.filename().string() + ".jsonl");
  std::error_code there_already;
  fs::create_symlink(file, link, there_already);
  read_documents(link, [](DocumentText document) {
    if (document.input > 0 && document.input >= document.text.size()) std::abort();
  });
}

void fuzz_slurm(const fs::path& file, std::string_view text) {
  std::ignore = read_slurm(file, {.trim = text.size() % 2 == 0});
}

void fuzz_astra(const fs::path& file, std::string_view /*text*/) { std::ignore = read_astra(file); }

void fuzz_measurements(const fs::path& file, std::string_view /*text*/) {
  attempt([&] { std::ignore = read_matrix(file); });
  FileNotes notes;
  std::ignore = lone_outliers(read_measurements(file, 0, notes));
}

/// A row that asks for much work is read, but not predicted.
void fuzz_tables(const fs::path& file, std::string_view /*text*/) {
  static CaseMaker maker({}, {});
  std::ignore = is_benchmark_table(file);
  for (BenchmarkRow& row : read_benchmark_table(file)) {
    const auto* exchange = std::get_if<ExchangeBenchmark>(&row.what);
    if (topology_for_gpu(row.gpu).empty() || (exchange != nullptr && exchange->job.gpus > 32))
      continue;
    if (const auto* run = std::get_if<RunBenchmark>(&row.what);
        run != nullptr && (run->model != "olmoe" || run->gpus > 8 || run->sequence > 64 ||
                           run->training.global_batch > 64 || run->serving.batch > 64))
      continue;
    const Case found = maker.predict(std::move(row));
    if (!found.skipped() && !(found.predicted.low() > 0 && std::isfinite(found.predicted.high())))
      std::abort();
  }
}

void fuzz_settings(const fs::path& /*file*/, std::string_view text) {
  attempt([&] { std::ignore = to_toml(UnresolvedConfig::parse(text, "", {}).settings()); });
  attempt([&] { std::ignore = to_toml(parse_library(text, "library")); });
  std::ignore = to_toml(parse_topology(text, "machine"));
}

}  // namespace
}  // namespace switchyard

extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  using namespace switchyard;
  static const std::map<std::string, void (*)(const fs::path&, std::string_view)> parsers = {
      {"arrays", fuzz_arrays},      {"log", fuzz_log},
      {"counts", fuzz_counts},      {"config", fuzz_config},
      {"released", fuzz_released},  {"tokenizer", fuzz_tokenizer},
      {"tasks", fuzz_tasks},        {"slurm", fuzz_slurm},
      {"astra", fuzz_astra},        {"measurements", fuzz_measurements},
      {"tables", fuzz_tables},      {"settings", fuzz_settings},
      {"documents", fuzz_documents}};
  static const char* const name = std::getenv("FUZZ_PARSER");
  static const auto parser = parsers.at(name == nullptr ? "" : name);
  static const int memory = memfd_create("input", 0);
  static const fs::path file = fmt::format("/proc/self/fd/{}", memory);
  if (ftruncate(memory, 0) != 0 || pwrite(memory, data, size, 0) < 0) std::abort();
  attempt([&] { parser(file, {data, size}); });
  return 0;
}
