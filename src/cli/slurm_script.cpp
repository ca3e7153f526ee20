#include "cli/slurm_script.h"

#include <cmath>

#include "cli/commands.h"
#include "core/text.h"
#include "store/output.h"

namespace switchyard::cli {

void write_slurm_script(const Options& options, const std::filesystem::path& folder,
                        std::int64_t points, double checkpoint_bytes) {
  constexpr std::int64_t kUsualArrayLimit = 1000;  // Slurm's MaxArraySize is 1,001 by default
  const std::int64_t jobs =
      options.value("jobs", std::to_string(std::min(points, kUsualArrayLimit))).integer(1, points);
  constexpr double kLongestNotice = 65535;  // the most that sbatch --signal takes
  constexpr double kBusyDiskRate = 100e6;   // bytes a second, from one host to a shared file system
  const double needed = std::min(kLongestNotice, 30 + std::round(checkpoint_bytes / kBusyDiskRate));
  const std::int64_t notice = options.value("notice", fmt::format("{:.0f}", needed))
                                  .integer(1, static_cast<std::int64_t>(kLongestNotice));
  const std::string path = options.text("slurm");
  const std::string& experiment = options.operands(1, 1).front();
  check_output(path, options.has("force"));

  std::vector<std::string> lines = {shell_word("--output=" + folder.string())};
  for (const std::string name : {"set", "vary", "threads", "instruction-set", "gpu-timeout"}) {
    for (const std::string& value : options.all(name))
      lines.push_back(shell_word(fmt::format("--{}={}", name, value)));
  }
  if (options.has("verbose")) lines.emplace_back("--verbose");
  std::vector<std::string> program = own_command();
  for (std::string& word : program) word = shell_word(word);
  // No text of the user's goes into an #SBATCH line, where quotes would not protect it.
  write_text(
      path,
      fmt::format(R"(#!/bin/bash
# Submit it again, or let Slurm requeue it, and it continues where it was. Options of sbatch, such as
# --ntasks, --cpus-per-task, --time and --partition, say what each job gets.
#SBATCH --job-name=switchyard
#SBATCH --array=0-{0}
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=TERM@{6}

cd {2} || exit 1
export SRUN_CPUS_PER_TASK=${{SLURM_CPUS_PER_TASK:-1}}
# NCCL fails between tasks that cannot see each other's GPUs, as under --gpus-per-task.
if [[ -n ${{SLURM_GPUS_ON_NODE:-}} ]]; then export SLURM_GPU_BIND=none; fi
exec srun --mpi="${{SLURM_MPI_TYPE:-pmix}}" {3} sweep \
  --shard "$SLURM_ARRAY_TASK_ID/{1}" \
  {4} \
  -- {5}
)",
                  jobs - 1, jobs, shell_word(std::filesystem::current_path().string()),
                  joined(program, " "), joined(lines, " \\\n  "), shell_word(experiment), notice),
      options.has("force"));
  fmt::print("{}: {} in {}, into {}. Submit it with, for instance,\n  sbatch --ntasks=2 {}\n",
             printable(path), counted(points, "point"), counted(jobs, "job"),
             printable(folder.string()), shell_word(printable(path)));
  fmt::print("A job saves its work and stops {} before its time limit.\n",
             counted(notice, "second"));
}

}  // namespace switchyard::cli
