#pragma once

#include <filesystem>
#include <functional>
#include <string_view>
#include <vector>

namespace switchyard {

/// The file itself, or the files under a folder, hidden ones apart, in the order of their names.
[[nodiscard]] std::vector<std::filesystem::path> text_files(const std::filesystem::path& path);

struct DocumentText {
  std::string_view text;
  std::size_t input = 0;  ///< of a pair, the bytes before its target
};

/// Visits a file's documents: each `text` field, or pair of an `input` and a `target`, of JSON
/// Lines (.jsonl, .ndjson, .json), or else the whole file. Either may be gzipped. Text is UTF-8,
/// with line ends as \n and no space around a document that is no pair.
void read_documents(const std::filesystem::path& file,
                    const std::function<void(DocumentText)>& visit);

}  // namespace switchyard
