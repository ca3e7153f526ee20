#pragma once

#include <functional>
#include <span>
#include <string>

#include "core/error.h"

namespace switchyard::cli {

/// What follows the command's name.
using Arguments = std::span<const std::string>;

/// Runs the command that the first word names.
int dispatch(Arguments arguments);

// Each returns the exit status, or throws.
int run(Arguments arguments);
int sweep(Arguments arguments);
int show(Arguments arguments);
int report(Arguments arguments);
int compare(Arguments arguments);
int advise(Arguments arguments);
int corpus(Arguments arguments);
int evaluate(Arguments arguments);
int generate(Arguments arguments);
int predict(Arguments arguments);
int alltoall(Arguments arguments);
int calibrate(Arguments arguments);
int validate(Arguments arguments);
int place(Arguments arguments);
int import_file(Arguments arguments);
int export_result(Arguments arguments);
int list(Arguments arguments);

[[nodiscard]] inline int exit_status(const Error& error) {
  return error.cause() == Cause::bad_input ? 2 : 1;
}

/// Returns what `command` does, but fails if any of what it printed could not be written.
int checking_stdout(const std::function<int()>& command);

void print_error(const Error& error);

}  // namespace switchyard::cli
