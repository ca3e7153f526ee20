#pragma once

// Errors without their formatting, for the folders that build with no library.

#include <cstdint>
#include <stdexcept>
#include <string>
#include <utility>

namespace switchyard {

/// Why a command ends early.
enum class Cause : std::uint8_t {
  bad_input,
  failure,
  interrupt,
  divergence,
  traceback,  ///< of a user's Python code; its lines come before the message's own
};

/// An error whose message is meant for the user: where, what, and what would work.
class Error : public std::runtime_error {
 public:
  Error(Cause cause, const std::string& message) : std::runtime_error(message), cause_(cause) {}
  [[nodiscard]] Cause cause() const { return cause_; }

 private:
  Cause cause_;
};

/// Training has gone wrong, and would again.
[[nodiscard]] inline Error divergence(const std::string& how) {
  return {Cause::divergence, "training diverged: " + how};
}

/// A conversion between integer types that never loses the value.
template <class To, class From>
[[nodiscard]] To narrow(From value) {
  if (!std::in_range<To>(value)) {
    throw Error(Cause::failure,
                "a count of " + std::to_string(value) +
                    " is more than one rank can address; use more ranks or fewer tokens");
  }
  return static_cast<To>(value);
}

}  // namespace switchyard
