#include "formats/text_file.h"

#include <zlib.h>

#include <algorithm>
#include <memory>
#include <utility>

#include "core/error.h"
#include "core/files.h"
#include "core/interrupt.h"
#include "core/text.h"
#include "formats/binary_files.h"

namespace switchyard {
namespace {

constexpr std::string_view kUtf8Mark = "\xEF\xBB\xBF";

/// Until `take` returns false.
void for_each_block(const std::filesystem::path& file, ZeroBytes zeros,
                    const std::function<bool(std::string_view)>& take) {
  if (!is_fifo(file)) std::ignore = open_input(file);
  // zlib passes a file that is not gzipped through unchanged.
  const std::unique_ptr<gzFile_s, decltype(&gzclose)> opened(gzopen(file.c_str(), "rb"), gzclose);
  std::string block(1 << 16, '\0');
  std::size_t done = 0;
  std::size_t zeros_seen = 0;
  for (int size = 0; (size = gzread(opened.get(), block.data(), block.size())) > 0; done += size) {
    check_interrupt();
    const std::string_view text(block.data(), size);
    if (done == 0) refuse_known_binary(file, text);
    if (const std::size_t zero = text.find('\0'); zero != std::string_view::npos) {
      zeros_seen += std::ranges::count(text, '\0');
      if (zeros == ZeroBytes::refuse || zeros_seen > kLineLimit)
        refuse("{}: is binary or damaged, not text: byte {} is zero", file.string(), done + zero);
      std::ranges::replace(block, '\0', '\r');
    }
    if (!take(text)) return;
  }
  int status = Z_OK;
  const char* reason = gzerror(opened.get(), &status);
  if (status != Z_OK) refuse("{}; the file is cut off or damaged", reason);
}

/// Finds the line ends of a block in turn. Two searches for one byte are far faster than one for
/// either.
class LineEnds {
 public:
  explicit LineEnds(std::string_view block)
      : block_(block), feed_(block.find('\n')), return_(block.find('\r')) {}

  /// The block's size if there is none.
  std::size_t from(std::size_t at) {
    if (feed_ < at) feed_ = block_.find('\n', at);
    if (return_ < at) return_ = block_.find('\r', at);
    return std::min({feed_, return_, block_.size()});
  }

 private:
  std::string_view block_;
  std::size_t feed_, return_;
};

[[noreturn]] void refuse_long_line(const std::filesystem::path& file, std::int64_t number,
                                   std::size_t limit) {
  refuse("{}:{}: is longer than the limit of {} MiB for a line; split it", file.string(), number,
         limit >> 20);
}

/// Until `visit` returns false. It may take the line.
void read_lines(const std::filesystem::path& file, ZeroBytes zeros,
                const std::function<bool(std::string&, std::int64_t)>& visit) {
  std::string line;
  std::int64_t number = 0;
  bool going = true;
  bool after_return = false;
  const auto finish_line = [&] {
    if (line.starts_with(kUtf8Mark)) line.erase(0, kUtf8Mark.size());
    ++number;
    if (!trimmed(line).empty()) going = visit(line, number);
    line.clear();
  };
  for_each_block(file, zeros, [&](std::string_view block) {
    LineEnds ends(block);
    for (std::size_t at = 0; going && at < block.size();) {
      if (std::exchange(after_return, false) && block[at] == '\n') ++at;
      const std::size_t end = ends.from(at);
      if (const std::size_t size = line.size() + end - at; size > kLineLimit) {
        const bool json = zeros == ZeroBytes::refuse && opens_json(line);
        if (!json || size > kLongLineLimit)
          refuse_long_line(file, number + 1, json ? kLongLineLimit : kLineLimit);
        line.reserve(kLongLineLimit);  // growing by steps would hold it twice
      }
      line.append(block, at, end - at);
      if (end == block.size()) break;
      after_return = block[end] == '\r';
      at = end + 1;
      finish_line();
    }
    return going;
  });
  if (going) finish_line();
}

}  // namespace

bool opens_json(std::string_view text) {
  if (text.starts_with(kUtf8Mark)) text.remove_prefix(kUtf8Mark.size());
  text = trimmed(text.substr(0, 1024));
  return text.starts_with('{') || text.starts_with('[');
}

void for_each_line(const std::filesystem::path& file,
                   const std::function<void(std::string_view, std::int64_t)>& visit,
                   ZeroBytes zeros) {
  read_lines(file, zeros, [&](const std::string& line, std::int64_t number) {
    visit(line, number);
    return true;
  });
}

std::vector<std::string> first_lines(const std::filesystem::path& file, std::size_t most,
                                     ZeroBytes zeros) {
  std::vector<std::string> lines;
  read_lines(file, zeros, [&](std::string& line, std::int64_t /*number*/) {
    const bool is_short = line.size() < 1 << 20;
    if (!trimmed(line).starts_with('#')) lines.push_back(std::move(line));
    return lines.size() < most && is_short;
  });
  return lines;
}

std::string read_text(const std::filesystem::path& file, std::size_t limit) {
  const auto check = [&](std::size_t size) {
    if (size <= limit) return;
    refuse("{}: is larger than the limit of {} MiB for such a file", file.string(),
           with_commas(static_cast<std::int64_t>(limit >> 20)));
  };
  std::string text;
  std::size_t line_start = 0;
  for_each_block(file, ZeroBytes::refuse, [&](std::string_view block) {
    if (text.empty() && is_regular_file(file)) check(file_size(file));
    const std::size_t size = text.size() + block.size();
    check(size);
    if (const std::size_t end = LineEnds(block).from(0);
        text.size() + end - line_start > kLongLineLimit) {
      const std::string_view before = std::string_view(text).substr(0, line_start);
      refuse_long_line(file, 1 + std::ranges::count(before, '\n'), kLongLineLimit);
    } else if (end < block.size()) {
      line_start = text.size() + block.find_last_of("\r\n") + 1;
    }
    if (size > 16 * kLineLimit) text.reserve(limit);  // growing by steps would hold it twice
    text += block;
    return true;
  });
  return text;
}

}  // namespace switchyard
