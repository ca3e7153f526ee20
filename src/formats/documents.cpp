#include "formats/documents.h"

#include <iconv.h>

#include <algorithm>
#include <memory>

#include "core/interrupt.h"
#include "formats/json.h"
#include "formats/text_file.h"

namespace switchyard {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kDocumentLimit = std::size_t{1} << 30;
constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

void check_utf8(std::string& text, const fs::path& path) {
  const std::unique_ptr<void, decltype(&iconv_close)> decoder(iconv_open("UTF-32LE", "UTF-8"),
                                                              iconv_close);
  char* next = text.data();
  for (std::size_t left = text.size(); left > 0;) {
    check_interrupt();
    char discarded[1 << 16];
    char* out = discarded;
    std::size_t room = sizeof discarded;
    if (iconv(decoder.get(), &next, &left, &out, &room) == std::size_t(-1) && errno != E2BIG) {
      refuse("{}:{}: is not UTF-8 text; convert it, as with `iconv -f latin1 -t utf8`",
             path.string(), 1 + std::count(text.data(), next, '\n'));
    }
  }
}

std::string with_plain_line_ends(std::string text) {
  std::size_t kept = 0;
  for (std::size_t i = text.starts_with(kByteOrderMark) ? 3 : 0; i < text.size(); ++i) {
    if (i % (1 << 20) == 0) check_interrupt();
    if (text[i] == '\r' && text[i + 1] == '\n') continue;
    text[kept++] = text[i] == '\r' ? '\n' : text[i];
  }
  text.resize(kept);
  return text;
}

void visit_clean(std::string text, const std::function<void(DocumentText)>& visit) {
  text = with_plain_line_ends(std::move(text));
  if (const auto clean = trimmed(text); !clean.empty()) visit({clean});
}

/// Returns whether the record is a pair.
bool visit_pair(const nlohmann::json& record, const std::string& where,
                const std::function<void(DocumentText)>& visit) {
  for (const auto& [first, second] : {std::pair("input", "target"), std::pair("inputs", "targets"),
                                      std::pair("prompt", "completion")}) {
    if (!record.contains(first) || !record.contains(second)) continue;
    const auto part = [&](const char* key) {
      if (!record[key].is_string() || trimmed(record[key].get_ref<const std::string&>()).empty())
        refuse("{}: \"{}\" must be a string with some text", where, key);
      return with_plain_line_ends(record[key].get<std::string>());
    };
    const std::string input = part(first);
    visit({input + part(second), input.size()});
    return true;
  }
  return false;
}

bool is_json_lines(const fs::path& path) {
  const fs::path inner = folded(path.extension().string()) == ".gz" ? path.stem() : path;
  const std::string extension = folded(inner.extension().string());
  return extension == ".jsonl" || extension == ".ndjson" || extension == ".json";
}

void read_json_lines(const fs::path& path, const std::function<void(DocumentText)>& visit) {
  for_each_line(path, [&](std::string_view line, std::int64_t number) {
    const std::string where = fmt::format("{}:{}", path.string(), number);
    if (trimmed(line).starts_with('[')) {
      refuse("{}: is a JSON array, not JSON Lines; write one object a line, as `jq -c '.[]'` does",
             where);
    }
    const nlohmann::json record = parse_json(line, where, "is not one JSON object on one line");
    if (!record.contains("text") && visit_pair(record, where, visit)) return;
    if (!record.contains("text") || !record["text"].is_string()) {
      refuse(
          R"({}: has no "text" field with a string; each line should be like {{"text": "…"}}, or like {{"input": "…", "target": "…"}})",
          where);
    }
    visit_clean(record["text"].get<std::string>(), visit);
  });
}

}  // namespace

std::vector<fs::path> text_files(const fs::path& path) {
  if (!fs::exists(path)) refuse("{}: No such file or directory", path.string());
  if (fs::is_regular_file(path)) return {path};
  if (!fs::is_directory(path)) {
    refuse("{}: is a pipe or a device, but text is read more than once; save it to a file",
           path.string());
  }
  std::vector<fs::path> files;
  for (auto entry = fs::recursive_directory_iterator(path); entry != fs::end(entry); ++entry) {
    if (entry->path().filename().string().starts_with('.')) {
      entry.disable_recursion_pending();
    } else if (entry->is_regular_file()) {
      files.push_back(entry->path());
    }
  }
  std::ranges::sort(files);
  return files;
}

void read_documents(const fs::path& file, const std::function<void(DocumentText)>& visit) {
  for (const char* packed : {".xz", ".zst", ".bz2", ".zip", ".parquet"}) {
    if (folded(file.extension().string()) != packed) continue;
    refuse("{}: only plain and gzipped files are read; unpack it first", file.string());
  }
  if (is_json_lines(file)) return read_json_lines(file, visit);
  std::string text = read_text(file, kDocumentLimit);
  check_utf8(text, file);
  visit_clean(std::move(text), visit);
}

}  // namespace switchyard
