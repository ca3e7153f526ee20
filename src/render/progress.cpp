#include "render/progress.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>

#include "core/error.h"
#include "core/text.h"

namespace switchyard {
namespace {

bool on_terminal() {
  if (std::getenv("OMPI_COMM_WORLD_SIZE") == nullptr) return isatty(STDERR_FILENO) != 0;
  // mpirun hands its ranks a pipe, so look at where its own errors go.
  std::error_code ignored;
  const std::string target =
      std::filesystem::read_symlink(fmt::format("/proc/{}/fd/2", getppid()), ignored);
  return target.starts_with("/dev/pts/") || target.starts_with("/dev/tty");
}

std::size_t terminal_width() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

}  // namespace

ProgressBar::ProgressBar(const Transport& transport)
    : speaks_(transport.is_root()), terminal_(on_terminal()) {}

void ProgressBar::begin(const std::string& label) {
  label_ = printable(label);
  first_ = -1;
  if (speaks_ && !terminal_ && !label.empty()) fmt::print(stderr, "{}\n", label_);
}

void ProgressBar::update(std::int64_t done, std::int64_t total) {
  if (!speaks_) return;
  const auto now = Clock::now();
  const bool starting = first_ < 0;
  if (starting) {
    first_ = done;
    start_ = shown_ = now;
  }
  if (now - shown_ < Seconds(terminal_ ? 0.1 : 60) && !(terminal_ && (starting || done == total))) {
    return;
  }
  shown_ = now;
  std::string status = fmt::format("step {}/{}", done, total);
  if (done > first_ && done < total) {
    const double each = Seconds(now - start_).count() / static_cast<double>(done - first_);
    status += fmt::format(", {:.0f} s left", each * static_cast<double>(total - done));
  }
  if (!terminal_) return fmt::print(stderr, "{}\n", status);
  constexpr std::int64_t kWidth = 20;
  const std::string line = fmt::format("[{:{}}] {}  {}", std::string(kWidth * done / total, '#'),
                                       kWidth, status, label_);
  fmt::print(stderr, "\r{}\x1b[K", line.substr(0, terminal_width() - 1));
  drawn_ = true;
}

void ProgressBar::clear() {
  if (std::exchange(drawn_, false)) std::fputs("\r\x1b[K", stderr);
}

}  // namespace switchyard
