#include "config/sweep_values.h"

#include <algorithm>
#include <filesystem>

#include "core/error.h"
#include "core/text.h"

namespace switchyard {
namespace {

std::vector<std::string> split_at_commas(std::string_view text) {
  std::vector<std::string> values(1);
  int depth = 0;
  bool quoted = false;
  for (const char c : text) {
    quoted = quoted != (c == '"');
    if (!quoted) depth += (c == '[' || c == '{' ? 1 : 0) - (c == ']' || c == '}' ? 1 : 0);
    if (c == ',' && depth == 0 && !quoted) {
      values.emplace_back();
    } else {
      values.back() += c;
    }
  }
  return values;
}

/// How many of the first pieces make one path: the fewest that name a file. If none do, a name like
/// "a=1,b=2.ckpt" still stays whole, so that the error is about the file that was meant.
std::size_t pieces_of_path(std::span<const std::string> pieces) {
  constexpr std::size_t kMostPieces = 64;
  for (std::size_t count = 1; count <= std::min(pieces.size(), kMostPieces); ++count) {
    std::error_code unreadable;
    if (std::filesystem::exists(trimmed(joined(pieces.first(count), ",")), unreadable))
      return count;
  }
  const auto sets_a_key = [](const std::string& piece) {
    return piece.find('=') != std::string::npos && piece.find('"') == std::string::npos;
  };
  std::size_t count = 1;
  while (count < pieces.size() && sets_a_key(pieces[count - 1]) && sets_a_key(pieces[count]) &&
         !pieces[count - 1].ends_with(".ckpt") && !pieces[count - 1].ends_with(".h5"))
    ++count;
  return count;
}

bool is_folder_of_no_model(const Node& value) {
  const bool takes_a_model = value.key == "routing.checkpoint" || value.key == "train.init" ||
                             value.key == "train.teacher";
  std::error_code unreadable;
  return takes_a_model && std::filesystem::is_directory(value.text(), unreadable) &&
         !std::filesystem::exists(value.text() + "/config.json", unreadable);
}

std::vector<std::filesystem::path> checkpoints_in(const Node& folder) {
  std::vector<std::filesystem::path> found;
  std::error_code error;
  for (const std::filesystem::path& file :
       std::filesystem::directory_iterator(folder.text(), error)) {
    if (file.extension() == ".ckpt") found.push_back(file);
  }
  if (error) refuse("{}: {}: {}", folder.subject(), folder.text(), error.message());
  std::ranges::sort(found);
  return found;
}

}  // namespace

std::vector<std::string> split_values(std::string_view text, bool paths) {
  std::vector<std::string> pieces = split_at_commas(text);
  if (!paths) return pieces;
  std::vector<std::string> values;
  for (std::span<const std::string> left = pieces; !left.empty();) {
    const std::size_t count = pieces_of_path(left);
    values.push_back(joined(left.first(count), ","));
    left = left.subspan(count);
  }
  return values;
}

std::vector<Node> with_folders_listed(std::vector<Node> values) {
  std::vector<Node> listed;
  for (Node& value : values) {
    if (!is_folder_of_no_model(value)) {
      listed.push_back(std::move(value));
      continue;
    }
    const std::vector<std::filesystem::path> files = checkpoints_in(value);
    if (files.empty()) {
      refuse(
          "{}: {} has neither checkpoints (.ckpt) nor a config.json; name the folder of a sweep "
          "with mode = \"train\", or a model",
          value.subject(), value.text());
    }
    for (const std::filesystem::path& file : files)
      listed.push_back({file.string(), value.key, value.where});
  }
  return listed;
}

void refuse_folder_of_checkpoints(const Node& value) {
  if (!is_folder_of_no_model(value) || checkpoints_in(value).empty()) return;
  refuse(
      "{}: {} is a folder of checkpoints; name one of them, or sweep over all with --vary "
      "{}=FOLDER",
      value.subject(), value.text(), value.key);
}

}  // namespace switchyard
