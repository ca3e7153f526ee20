#include "cli/ranks.h"

#include "comm/connect.h"
#include "core/interrupt.h"
#include "store/seal.h"

namespace switchyard::cli {
namespace {

/// MPI starts once in a process, however many commands that runs. At exit nothing destroys it, so a
/// rank that dies alone waits for no other.
Transport* world = nullptr;

}  // namespace

void leave_ranks() { delete std::exchange(world, nullptr); }

int with_ranks(Usage usage, Arguments arguments,
               const std::function<void(const Options&, const Job&)>& command) {
  catch_interrupts();
  if (world == nullptr) world = connect().release();
  Transport* const transport = world;
  leave_checksums_to_root(!transport->is_root());
  // It outlives the barrier that shares an error: ranks can only leave NCCL together.
  std::optional<Job> job;
  usage.options.push_back({"gpu-timeout", "SECONDS",
                           "end all ranks if a GPU or NCCL takes longer to answer (default 600)"});
  try {
    together(*transport, [&] {
      const Options options(usage, arguments);
      if (options.helped(transport->is_root())) return;
      job.emplace(*transport, options.threads(), options.text("instruction-set"), options.typed());
      job->gpu_request.timeout = Seconds(options.value("gpu-timeout", "600").number(0.001, 1e9));
      checking_stdout([&] {
        command(options, *job);
        return 0;
      });
    });
    return 0;
  } catch (const Error& error) {
    print_error(error, transport->is_root());
    return exit_status(error);
  }
}

int on_all_ranks(Usage usage, Arguments arguments,
                 const std::function<void(const Options&, const Job&, UnresolvedConfig)>& command) {
  usage.options.insert(usage.options.begin() + 1,
                       {"set", "KEY=VALUE", "override a setting; may be repeated", true});
  usage.options.push_back(
      {"threads", "N", "threads of each rank (default: its share of the cores)"});
  usage.options.push_back({"instruction-set", "NAME", "vector code to use (default: the fastest)"});
  return with_ranks(std::move(usage), arguments, [&](const Options& options, const Job& job) {
    UnresolvedConfig unresolved = UnresolvedConfig::load(options.operands(1, 1).front());
    for (const std::string& assignment : options.all("set")) unresolved.set(assignment);
    unresolved.protect_inputs();
    command(options, job, std::move(unresolved));
  });
}

}  // namespace switchyard::cli
