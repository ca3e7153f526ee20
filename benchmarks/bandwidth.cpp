// Prints the bytes a second that some threads together read from memory, with nothing else to do.
// It is the best of several passes, each over one, two, four or eight streams a thread.
// Usage: bandwidth_benchmark THREADS

#include <cstdio>
#include <cstdlib>

#include "kernels/cpu/cpu.h"
#include "kernels/tensor.h"
#include "peak.h"

namespace switchyard::kernels {
namespace {

void read_through(Matrix rows, std::int64_t streams) {
  constexpr std::int64_t kLine = 64;
  constexpr std::int64_t kAhead = 2048;
  const std::int64_t each = rows.rows * rows.row_bytes() / streams;
  unsigned sum = 0;
  for (std::int64_t at = 0; at < each; at += kLine) {
    for (std::int64_t s = 0; s < streams; ++s) {
      __builtin_prefetch(rows.data + s * each + at + kAhead, 0, 2);
      sum += static_cast<unsigned>(rows.data[s * each + at]);
    }
  }
  [[maybe_unused]] const volatile unsigned kept = sum;
}

double bandwidth(const Threads& threads) {
  constexpr std::int64_t kRows = 512;  // of 1 MiB, for each thread
  const auto backend = make_cpu_backend(threads);
  Tensor memory(*backend);
  const Matrix all = memory.shape(threads.count() * kRows, 1 << 18, Dtype::fp32);
  backend->clear(all);
  double best = 0;
  for (int pass = 0; pass < 20; ++pass) {
    const double seconds = seconds_of([&] {
      threads.for_each(threads.count(), [&](std::int64_t i, int /*worker*/) {
        read_through(all.slice(i * kRows, kRows), 1 << pass % 4);
      });
    });
    best = std::max(best, static_cast<double>(all.rows * all.row_bytes()) / seconds);
  }
  return best;
}

}  // namespace
}  // namespace switchyard::kernels

int main(int argc, char** argv) try {
  const int threads = argc == 2 ? std::atoi(argv[1]) : 0;
  if (threads < 1) return 2;
  std::printf("%g\n", switchyard::kernels::bandwidth(switchyard::kernels::Threads(threads)));
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
