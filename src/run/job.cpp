#include "run/job.h"

#include <sched.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <map>

#include "core/text.h"
#include "kernels/cpu/cpu.h"

namespace switchyard {
namespace {

/// What a rank tells the others about itself.
struct Report {
  char host[256];
  double host_memory;
  double own_memory;
  cpu_set_t cores;
};

/// The host's memory, or less where a container or a batch system confines this process.
double usable_memory() {
  double bytes = static_cast<double>(sysconf(_SC_PHYS_PAGES)) * static_cast<double>(getpagesize());
  std::ifstream groups("/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    // A line is "id:controllers:path"; cgroup v2 names no controllers.
    const bool v1 = line.find(":memory:") != std::string::npos;
    if ((!v1 && !line.starts_with("0::")) || line.find('/') == std::string::npos) continue;
    const std::filesystem::path root = v1 ? "/sys/fs/cgroup/memory" : "/sys/fs/cgroup";
    for (std::filesystem::path group = line.substr(line.find('/') + 1);;
         group = group.parent_path()) {
      std::ifstream file(root / group / (v1 ? "memory.limit_in_bytes" : "memory.max"));
      if (double limit = 0; file >> limit) bytes = std::min(bytes, limit);
      if (group.empty()) break;
    }
  }
  return bytes;
}

Report own_report() {
  Report report{};
  gethostname(report.host, sizeof report.host - 1);
  report.host_memory = usable_memory();
  rlimit limit{RLIM_INFINITY, RLIM_INFINITY};
  getrlimit(RLIMIT_AS, &limit);
  report.own_memory = static_cast<double>(limit.rlim_cur);
  sched_getaffinity(0, sizeof report.cores, &report.cores);
  return report;
}

}  // namespace

Job::Job(Transport& transport_, std::int32_t threads, std::string instruction_set_,
         std::string command_)
    : transport(transport_),
      instruction_set(std::move(instruction_set_)),
      command(std::move(command_)) {
  std::vector<std::string> sets = kernels::cpu_instruction_sets();
  const std::vector<std::string> native = kernels::native_instruction_sets();
  const std::string asked = std::exchange(instruction_set, sets.front());
  if (!native.empty()) native_set = native.front();
  if (!asked.empty()) {
    sets.insert(sets.end(), native.begin(), native.end());
    const std::size_t found = find_name(asked, sets, "--instruction-set", "instruction set");
    (found < sets.size() - native.size() ? instruction_set : native_set) = sets[found];
  }
  const auto theirs = gather_all(transport, std::hash<std::string>()(native_set));
  if (std::ranges::count(theirs, theirs.front()) < std::ssize(theirs)) native_set.clear();

  struct Host {
    cpu_set_t cores{};
    std::int32_t ranks = 0;
  };
  const std::vector<Report> reports = gather_all(transport, own_report());
  std::map<std::string, Host> hosts;
  for (const Report& report : reports) {
    Host& host = hosts[report.host];
    CPU_OR(&host.cores, &host.cores, &report.cores);
    ++host.ranks;
  }
  for (const Report& report : reports) {
    const Host& host = hosts[report.host];
    const std::int32_t cores = std::max(1, CPU_COUNT(&host.cores));
    const std::int32_t share = std::max(1, std::min(cores / host.ranks, CPU_COUNT(&report.cores)));
    processes.push_back(
        {report.host, report.host_memory, report.own_memory, cores, threads > 0 ? threads : share});
    bound_too_tightly = bound_too_tightly || processes.back().threads > CPU_COUNT(&report.cores);
  }
  const auto own = processes.begin() + index(transport.rank());
  gpu_request.local_rank = static_cast<std::int32_t>(
      std::ranges::count(processes.begin(), own, own->host, &Process::host));
}

std::unique_ptr<kernels::Backend> Job::cpu_backend(Kernels choice, kernels::Dtype precision) const {
  const bool native =
      choice == Kernels::native && precision == kernels::Dtype::bf16 && !native_set.empty();
  return kernels::make_cpu_backend(threads(), native ? native_set : instruction_set);
}

GpuTransport& Job::gpu() const {
  if (!gpu_) gpu_ = std::make_unique<GpuTransport>(transport, gpu_request);
  return *gpu_;
}

bool Job::oversubscribed() const {
  std::map<std::string, std::int32_t> busy;
  return bound_too_tightly || std::ranges::any_of(processes, [&](const Process& process) {
           return (busy[process.host] += process.threads) > process.host_cores;
         });
}

}  // namespace switchyard
