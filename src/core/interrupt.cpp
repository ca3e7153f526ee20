#include "core/interrupt.h"

#include <atomic>
#include <csignal>

#include "core/exception.h"

namespace switchyard {
namespace {

std::atomic<int> received{0};
std::atomic<int> holds{0};

}  // namespace

void catch_interrupts() {
  for (const int signal : {SIGINT, SIGTERM}) std::signal(signal, [](int s) { received = s; });
}

void check_interrupt() {
  if (const int signal = received; signal != 0 && holds == 0) {
    throw Error(Cause::interrupt, signal == SIGINT ? "stopped by Ctrl-C" : "stopped by SIGTERM");
  }
}

SignalScope::SignalScope() {
  sigaction(SIGINT, nullptr, &interrupt_);
  sigaction(SIGTERM, nullptr, &terminate_);
}

SignalScope::~SignalScope() {
  sigaction(SIGINT, &interrupt_, nullptr);
  sigaction(SIGTERM, &terminate_, nullptr);
  received = 0;
}

HoldInterrupts::HoldInterrupts() { ++holds; }
HoldInterrupts::~HoldInterrupts() { --holds; }
bool HoldInterrupts::pending() { return received != 0; }

}  // namespace switchyard
