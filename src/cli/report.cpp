// The report is drawn by the Python package; this finds an interpreter and the package for it.

#include <unistd.h>

#include <cstring>

#include "cli/options.h"
#include "config/unresolved.h"
#include "core/ledger.h"
#include "core/text.h"
#include "store/checkpoint.h"

namespace switchyard::cli {
namespace {

namespace fs = std::filesystem;

Usage report_usage() {
  return {
      "report",
      "RESULT.h5|DIR|TABLE.csv... -o REPORT.html [OPTIONS]",
      "Draws results, and all those under folders, into one page that works offline. Of a table\n"
      "of measurements it draws the errors that `validate` finds. It needs\n"
      "Python with h5py, plotly, tomli and xarray; SWITCHYARD_PYTHON may name the interpreter.",
      {{"output,o", "FILE", "the page"},
       {"title", "TEXT", "its heading (default: the names of the results)"},
       {"subsets", "", "also score subsets of each trained model's experts, which takes time"},
       {"topology", "T", "for tables, as in `validate`"},
       {"library", "L", "for tables, as in `validate`"},
       {"force", "", "replace the output if it exists"}},
      "  switchyard report top-k -o top-k.html"};
}

/// That of a wheel's environment, of the checkout, or on the path.
std::string interpreter(const fs::path& folder) {
  if (const char* named = std::getenv("SWITCHYARD_PYTHON")) return named;
  if (exists(folder / "../pyvenv.cfg")) return folder / "python3";
  const fs::path checkouts = folder.parent_path() / ".venv/bin/python3";
  return exists(checkouts) && exists(folder / "../python/switchyard") ? checkouts : "python3";
}

/// Python opens these, so the ledger would not learn of them.
void protect_results(const fs::path& path, bool with_corpus) {
  std::vector files = {path};
  if (is_directory(path)) {
    for (const fs::path& file : fs::recursive_directory_iterator(path)) {
      if (file.extension() == ".h5") files.push_back(file);
    }
  }
  for (const fs::path& file : files) {
    protect_input(file);
    protect_input(checkpoint_beside(file));
    if (with_corpus && is_regular_file(file) && is_result(file))
      protect_input(settings_of(Result(file)).batch.corpus);
  }
}

}  // namespace

int report(Arguments arguments) {
  const Options options(report_usage(), arguments);
  if (options.helped()) return 0;
  const std::vector<std::string>& results = options.operands(1, arguments.size());
  const std::string output = options.required("output", "report.html");
  if (fs::exists(output)) {
    for (const std::string& result : results) protect_results(result, options.has("subsets"));
    for (const char* name : {"topology", "library"}) {
      if (options.has(name)) protect_input(options.text(name));
    }
  }
  check_output(output, options.has("force"));

  // Unlike `python -m`, this imports nothing from the working folder.
  constexpr const char* kStart = R"(import sys
sys.path[:1] = [sys.argv.pop(1)]
try:
    from switchyard._report import main
except ImportError as error:
    sys.exit(f"error: the report needs the Python package {error.name}, which {sys.executable} "
             "lacks; pip install h5py plotly tomli xarray, or set SWITCHYARD_PYTHON")
main(*sys.argv[1:]))";
  const fs::path folder = own_program().parent_path();
  const fs::path installed = folder / "../share/switchyard/python";
  std::vector<std::string> words = {interpreter(folder),
                                    "-c",
                                    kStart,
                                    exists(installed) ? installed : folder / "../python",
                                    output,
                                    staged_name(output),
                                    options.text("title"),
                                    options.has("subsets") ? "subsets" : ""};
  for (const std::string name : {"topology", "library"})
    words.push_back(options.has(name) ? fmt::format("--{}={}", name, options.text(name)) : "");
  words.insert(words.end(), results.begin(), results.end());
  std::vector<char*> pointers(words.size() + 1);
  std::ranges::transform(words, pointers.begin(), [](std::string& word) { return word.data(); });
  setenv("SWITCHYARD", own_program().c_str(), 1);
  execvp(pointers.front(), pointers.data());
  fail("the report needs Python, but {} could not be started: {}; set SWITCHYARD_PYTHON",
       words.front(), std::strerror(errno));
}

}  // namespace switchyard::cli
