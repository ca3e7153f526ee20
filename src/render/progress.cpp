#include "render/progress.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>

#include "core/error.h"
#include "core/text.h"

namespace switchyard {
namespace {

constexpr Seconds kLongestPause{60};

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

bool ProgressBar::is_due(std::int64_t done, Seconds in_log) {
  const auto now = Clock::now();
  if (first_ < 0) {
    first_ = done;
    start_ = now;
  }
  return speaks_ && now - shown_ >= (terminal_ ? Seconds(0.1) : in_log);
}

void ProgressBar::update(std::int64_t done, std::int64_t total) {
  const bool starting = first_ < 0;
  if (starting) shown_ = Clock::now();
  if (is_due(done, kLongestPause) || (speaks_ && terminal_ && (starting || done == total)))
    show(fmt::format("step {}/{}", done, total), done, total);
}

StageProgress ProgressBar::stages() {
  shown_ = Clock::now();
  return [this](const std::string& stage, std::int64_t done, std::int64_t total) {
    if (done == 0) first_ = -1;
    if (!is_due(done, pause_)) return;
    pause_ = std::min(2 * pause_, kLongestPause);
    show(printable(stage) + (total > 0 ? fmt::format(", {}%", 100 * done / total) : ""), done,
         total);
  };
}

void ProgressBar::show(std::string status, std::int64_t done, std::int64_t total) {
  shown_ = Clock::now();
  if (done > first_ && done < total) {
    const double each = Seconds(shown_ - start_).count() / static_cast<double>(done - first_);
    status += fmt::format(", {:.0f} s left", each * static_cast<double>(total - done));
  }
  if (!terminal_) return fmt::print(stderr, "{}\n", status);
  constexpr std::int64_t kWidth = 20;
  const std::string line =
      fmt::format("[{:{}}] {}  {}", std::string(total > 0 ? kWidth * done / total : 0, '#'), kWidth,
                  status, label_);
  fmt::print(stderr, "\r{}\x1b[K", line.substr(0, terminal_width() - 1));
  drawn_ = true;
}

void ProgressBar::clear() {
  if (std::exchange(drawn_, false)) std::fputs("\r\x1b[K", stderr);
}

}  // namespace switchyard
