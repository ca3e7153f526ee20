#include "formats/file_notes.h"

#include <fmt/core.h>

#include <algorithm>

#include "core/text.h"

namespace switchyard {

void FileNotes::add(const std::string& place, const std::string& text) {
  // The s goes with the numbers, so that "1 line" and "2 lines" are alike.
  std::string wording = text;
  std::erase_if(wording, [](char c) {
    return std::string_view("0123456789,. s").find(c) != std::string::npos;
  });
  const auto known = std::ranges::find(remarks_, wording, &Remark::wording);
  if (known != remarks_.end()) {
    ++known->more;
  } else {
    remarks_.push_back({wording, fmt::format("{}: {}", place, text)});
  }
}

std::vector<std::string> FileNotes::lines() const {
  std::vector<std::string> all;
  all.reserve(remarks_.size());
  for (const Remark& remark : remarks_) {
    all.push_back(remark.more == 0 ? remark.first
                                   : fmt::format("{} (likewise in {})", remark.first,
                                                 counted(remark.more, "more place")));
  }
  return all;
}

}  // namespace switchyard
