#include <mpi.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <limits>
#include <map>

#include "comm/connect.h"
#include "core/error.h"
#include "core/interrupt.h"
#include "core/text.h"

namespace switchyard {
namespace {

/// MPI's default error handler stays in place: a failed call aborts all ranks.
class MpiTransport final : public Transport {
 public:
  MpiTransport() {
    int provided = 0;
    MPI_Initialized(&borrowed_);
    if (borrowed_ == 0) MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank_);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks_);
    requests_.reserve(2 * std::size_t(ranks_));
  }

  ~MpiTransport() override {
    if (borrowed_ != 0) return;
    for (auto& [bytes, type] : row_types_) MPI_Type_free(&type);
    // A launcher kills every rank once one exits with an error, so let the root finish speaking.
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Finalize();
  }

  [[nodiscard]] RankId rank() const override { return RankId{rank_}; }
  [[nodiscard]] std::int32_t ranks() const override { return ranks_; }
  [[nodiscard]] Seconds waited() const override { return waited_; }

  [[nodiscard]] std::string library() const override {
    char version[MPI_MAX_LIBRARY_VERSION_STRING];
    int length = 0;
    MPI_Get_library_version(version, &length);
    const std::string_view text(version);
    return std::string(trimmed(text.substr(0, text.find_first_of(",\n"))));
  }

  void barrier() override {
    check_interrupt();
    const auto start = std::chrono::steady_clock::now();
    const int failed = lowest(kNobody);
    waited_ += std::chrono::steady_clock::now() - start;
    if (failed != kNobody) throw error_of(failed, Cause::failure, "");
  }

  [[nodiscard]] SharedError share(const Error& error) override {
    return error_of(lowest(rank_), error.cause(), error.what());
  }

  void abort(const std::string& what) override {
    fmt::print(stderr, "error: rank {}: {}\n", rank_, what);
    MPI_Abort(MPI_COMM_WORLD, 1);
  }

  void exchange(std::span<const Transfer> sends, std::span<const Transfer> receives,
                std::int64_t row_bytes) override {
    // Counting rows rather than bytes lets a transfer pass 2 GiB. Whatever can throw comes before
    // the barrier, while the other ranks can still be told.
    MPI_Datatype row = row_type(row_bytes);
    for (const auto transfers : {sends, receives}) {
      for (const Transfer& transfer : transfers) std::ignore = narrow<int>(transfer.rows);
    }
    requests_.resize(sends.size() + receives.size());
    barrier();
    MPI_Request* request = requests_.data();
    for (const Transfer& t : receives) {
      MPI_Irecv(t.data, static_cast<int>(t.rows), row, index(t.peer), 0, MPI_COMM_WORLD, request++);
    }
    for (const Transfer& t : sends) {
      MPI_Isend(t.data, static_cast<int>(t.rows), row, index(t.peer), 0, MPI_COMM_WORLD, request++);
    }
    MPI_Waitall(static_cast<int>(requests_.size()), requests_.data(), MPI_STATUSES_IGNORE);
  }

  void sum(std::span<std::int64_t> values) override {
    const int count = narrow<int>(values.size());
    barrier();
    MPI_Allreduce(MPI_IN_PLACE, values.data(), count, MPI_INT64_T, MPI_SUM, MPI_COMM_WORLD);
  }

  void all_to_all(std::span<const std::int64_t> out, std::span<std::int64_t> in) override {
    const int count = narrow<int>(out.size() / ranks_);
    barrier();
    MPI_Alltoall(out.data(), count, MPI_INT64_T, in.data(), count, MPI_INT64_T, MPI_COMM_WORLD);
  }

  void all_gather(std::span<const std::byte> mine, std::span<std::byte> all) override {
    const int count = narrow<int>(mine.size());
    barrier();
    MPI_Allgather(mine.data(), count, MPI_BYTE, all.data(), count, MPI_BYTE, MPI_COMM_WORLD);
  }

 private:
  static constexpr int kNobody = std::numeric_limits<int>::max();

  static int lowest(int value) {
    MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_INT, MPI_MIN, MPI_COMM_WORLD);
    return value;
  }

  /// The error of rank `failed`, which passes its own in.
  static SharedError error_of(int failed, Cause cause, std::string message) {
    int header[] = {static_cast<int>(cause), static_cast<int>(message.size())};
    MPI_Bcast(header, 2, MPI_INT, failed, MPI_COMM_WORLD);
    message.resize(header[1]);
    MPI_Bcast(message.data(), header[1], MPI_CHAR, failed, MPI_COMM_WORLD);
    return {static_cast<Cause>(header[0]), message};
  }

  MPI_Datatype row_type(std::int64_t bytes) {
    if (const auto known = row_types_.find(bytes); known != row_types_.end()) return known->second;
    MPI_Datatype row = MPI_DATATYPE_NULL;
    if (std::in_range<int>(bytes)) {
      MPI_Type_contiguous(static_cast<int>(bytes), MPI_BYTE, &row);
    } else {
      // A row may be a whole matrix: so many blocks, and then the rest.
      constexpr int kBlock = 1 << 30;
      const int counts[] = {narrow<int>(bytes / kBlock), static_cast<int>(bytes % kBlock)};
      const MPI_Aint starts[] = {0, bytes - counts[1]};
      const MPI_Datatype parts[] = {row_type(kBlock), MPI_BYTE};
      MPI_Type_create_struct(2, counts, starts, parts, &row);
    }
    MPI_Type_commit(&row);
    return row_types_[bytes] = row;
  }

  int borrowed_ = 0;  ///< the program around this one started MPI, as mpi4py does, and will end it
  int rank_ = 0;
  int ranks_ = 1;
  Seconds waited_{};
  std::vector<MPI_Request> requests_;
  std::map<std::int64_t, MPI_Datatype> row_types_;
};

/// How many processes the launcher says that it started, or 0.
long launched() {
  for (const char* name : {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"}) {
    if (const char* value = std::getenv(name)) return std::strtol(value, nullptr, 10);
  }
  return 0;
}

}  // namespace

std::unique_ptr<Transport> connect() {
  const long processes = launched();
  // Launchers that give a rank but no count: PMIx's own, and HPE's PALS.
  const bool ranked = std::getenv("PMIX_RANK") != nullptr || std::getenv("PMI_RANK") != nullptr ||
                      std::getenv("PALS_RANKID") != nullptr;
  if (processes <= 1 && !ranked) return std::make_unique<Transport>();
  auto transport = std::make_unique<MpiTransport>();
  if (processes > transport->ranks()) {
    refuse(
        "{} processes were launched, but {} joined only {}; use that library's own mpirun, or "
        "srun --mpi=pmix",
        processes, transport->library(), transport->ranks());
  }
  return transport;
}

}  // namespace switchyard
