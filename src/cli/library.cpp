// The functions of the installed header.

#include <csignal>
#include <cstring>

#include "cli/commands.h"
#include "comm/transport.h"
#include "experiment/custom_gate.h"

void switchyard::add_gate(const std::string& name, Gate gate) {
  custom_gates()[name] = std::move(gate);
}

int switchyard::run_program(int argc, char** argv) {
  // A file that passes ulimit -f should fail to be written, not kill the process.
  std::signal(SIGXFSZ, SIG_IGN);
  try {
    const int status = cli::dispatch(std::vector<std::string>(argv + 1, argv + argc));
    if (std::fflush(stdout) != 0) fail("standard output: {}", std::strerror(errno));
    return status;
  } catch (...) {
    const Error error = describe(std::current_exception());
    cli::print_error(error);
    return cli::exit_status(error);
  }
}
