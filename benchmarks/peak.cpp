// Prints the FLOP/s that some threads together sustain, with nothing but multiply-adds to do.
// Usage: peak_benchmark THREADS

#include "peak.h"

#include <cstdio>
#include <cstdlib>
#include <numeric>
#include <vector>

#include "kernels/threads.h"

int main(int argc, char** argv) try {
  using namespace switchyard::kernels;
  constexpr int kTurns = 100;
  const int threads = argc == 2 ? std::atoi(argv[1]) : 0;
  if (threads < 1) return 2;
  std::vector<double> rates(threads);
  Threads(threads).for_each(threads, [&](std::int64_t i, int /*worker*/) {
    double seconds_each = 0;
    for (int turn = 0; turn < kTurns; ++turn) seconds_each += 1 / peak();
    rates[i] = kTurns / seconds_each;
  });
  std::printf("%g\n", std::reduce(rates.begin(), rates.end()));
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
