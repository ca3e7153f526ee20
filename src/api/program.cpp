// The functions of switchyard/switchyard.h.

#include <fcntl.h>
#include <unistd.h>

#include <csignal>

#include "cli/commands.h"
#include "cli/ranks.h"
#include "comm/transport.h"
#include "core/ledger.h"
#include "core/text.h"
#include "experiment/custom_gate.h"
#include "store/seal.h"

void switchyard::add_gate(const std::string& name, Gate gate) {
  custom_gates()[name] = std::move(gate);
}

int switchyard::run_program(int argc, char** argv) {
  // A file that passes ulimit -f should fail to be written, not kill the process.
  std::signal(SIGXFSZ, SIG_IGN);
  // If one of these is closed, the next file to be opened would get all that is printed to it.
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(stream, F_GETFD) < 0) open("/dev/null", O_RDONLY);
  }
  const LedgerScope guarded;
  struct Leaving {
    ~Leaving() { cli::leave_ranks(); }
  } const leaving;
  try {
    const int status = cli::checking_stdout(
        [&] { return cli::dispatch(std::vector<std::string>(argv + 1, argv + argc)); });
    if (status != 0) return status;
    for (const std::string& name : lost_seals()) {
      fmt::print(stderr, "warning: {} has lost its checksum; another program has written to it\n",
                 printable(name));
    }
    return 0;
  } catch (...) {
    const Error error = describe(std::current_exception());
    cli::print_error(error);
    return cli::exit_status(error);
  }
}
