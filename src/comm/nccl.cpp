#include "comm/nccl.h"

#include <nccl.h>

#include <bit>
#include <stdexcept>

namespace switchyard {
namespace {

using kernels::cuda::Call;

std::string failure(ncclResult_t result, const char* what) {
  return std::string(what) + " failed: " + ncclGetErrorString(result) + ". " +
         ncclGetLastError(nullptr);
}

/// Peers may already be waiting in NCCL, where no barrier reaches them.
void check(const Call& call, ncclResult_t result, const char* what) {
  if (result != ncclSuccess && result != ncclInProgress)
    call.timeout().give_up(failure(result, what));
}

/// Whether NCCL has done its work on the host. It may go on to fail on the GPU.
bool is_settled(const Call& call, ncclComm_t comm) {
  ncclResult_t state = ncclSuccess;
  check(call, ncclCommGetAsyncError(comm, &state), "ncclCommGetAsyncError");
  check(call, state, "NCCL");
  return state == ncclSuccess;
}

}  // namespace

std::string Nccl::version() {
  int code = 0;
  if (const ncclResult_t result = ncclGetVersion(&code); result != ncclSuccess)
    throw std::runtime_error(failure(result, "ncclGetVersion"));
  return std::to_string(code / 10000) + '.' + std::to_string(code / 100 % 100) + '.' +
         std::to_string(code % 100);
}

NcclId Nccl::make_nccl_id() {
  ncclUniqueId id;
  if (const ncclResult_t result = ncclGetUniqueId(&id); result != ncclSuccess)
    throw std::runtime_error(failure(result, "ncclGetUniqueId"));
  return std::bit_cast<NcclId>(id);
}

Nccl::Nccl(kernels::cuda::Stream& stream, const NcclId& nccl_id, RankId rank, std::int32_t ranks)
    : stream_(stream) {
  const Call call(stream_);
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  check(call,
        ncclCommInitRankConfig(&comm_, ranks, std::bit_cast<ncclUniqueId>(nccl_id), index(rank),
                               &config),
        "ncclCommInitRankConfig");
  call.poll("the other ranks to join NCCL", [&] { return is_settled(call, comm_); });
}

// Every exchange is complete by now. Unlike ncclCommDestroy, this also ends after an error.
Nccl::~Nccl() { ncclCommAbort(comm_); }

void Nccl::exchange(std::span<const Transfer> sends, std::span<const Transfer> receives,
                    std::int64_t row_bytes) {
  if (sends.empty() && receives.empty()) return;
  const Call call(stream_);
  // Outside a group, a send would hold up the receive that its peer is waiting on.
  check(call, ncclGroupStart(), "ncclGroupStart");
  for (const Transfer& t : sends) {
    check(call, ncclSend(t.data, t.rows * row_bytes, ncclInt8, index(t.peer), comm_, call.stream()),
          "ncclSend");
  }
  for (const Transfer& t : receives) {
    check(call, ncclRecv(t.data, t.rows * row_bytes, ncclInt8, index(t.peer), comm_, call.stream()),
          "ncclRecv");
  }
  check(call, ncclGroupEnd(), "ncclGroupEnd");
  // Until then its kernel may not be in the queue, which would look finished.
  call.poll("NCCL to connect to its peers", [&] { return is_settled(call, comm_); });
  call.wait("an exchange through NCCL", [&] { std::ignore = is_settled(call, comm_); });
}

}  // namespace switchyard
