#pragma once

#include <csignal>

namespace switchyard {

/// From now on Ctrl-C and SIGTERM do not kill the process; they make `check_interrupt` throw.
void catch_interrupts();

/// Throws an `Error` with `Cause::interrupt` once a signal has arrived, unless one of these lives.
void check_interrupt();

/// For a library call: when it ends, the caller has its own handlers back, and no signal is
/// pending.
class SignalScope {
 public:
  SignalScope();
  SignalScope(const SignalScope&) = delete;
  SignalScope& operator=(const SignalScope&) = delete;
  ~SignalScope();

 private:
  struct sigaction interrupt_{}, terminate_{};
};

/// Lets work reach a point at which it can be saved.
class HoldInterrupts {
 public:
  HoldInterrupts();
  HoldInterrupts(const HoldInterrupts&) = delete;
  HoldInterrupts& operator=(const HoldInterrupts&) = delete;
  ~HoldInterrupts();

  [[nodiscard]] static bool pending();
};

}  // namespace switchyard
