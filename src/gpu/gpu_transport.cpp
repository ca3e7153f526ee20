#include "gpu/gpu_transport.h"

#include <dlfcn.h>

#include <map>

namespace switchyard {
namespace {

Error unavailable(const std::string& why) {
  return {Cause::bad_input,
          "the cuda back end cannot run here: " + why + ". The cpu back end needs no GPU"};
}

std::unique_ptr<Gpu> open_gpu(Transport& hosts, const GpuRequest& request) {
  // It is never closed: CUDA and NCCL keep threads and exit handlers.
  void* const module = dlopen(request.module.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* const entry = module == nullptr ? nullptr : dlsym(module, "switchyard_open_gpu");
  if (entry == nullptr) {
    throw unavailable(std::string("this build has no CUDA module, or its libraries are missing (") +
                      dlerror() + ")");
  }
  try {
    return std::unique_ptr<Gpu>(reinterpret_cast<decltype(&switchyard_open_gpu)>(entry)(
        request.local_rank,
        {request.timeout.count(), [&hosts](const std::string& what) { hosts.abort(what); }}));
  } catch (const std::runtime_error& error) {
    throw unavailable(error.what());
  }
}

/// What a rank tells the others.
struct Introduction {
  decltype(GpuFacts::uuid) uuid;
  NcclId nccl_id;
};

}  // namespace

GpuTransport::GpuTransport(Transport& hosts, const GpuRequest& request)
    : hosts_(hosts), gpu_(open_gpu(hosts, request)) {
  const auto all = gather_all(
      hosts, Introduction{facts().uuid, hosts.is_root() ? gpu_->make_nccl_id() : NcclId{}});
  std::map<decltype(GpuFacts::uuid), std::size_t> users;
  for (std::size_t rank = 0; rank < all.size(); ++rank) {
    if (const auto [user, added] = users.emplace(all[rank].uuid, rank); !added) {
      throw Error(Cause::bad_input, "ranks " + std::to_string(user->second) + " and " +
                                        std::to_string(rank) +
                                        " would share a GPU, which NCCL does not allow; start one "
                                        "rank for each GPU of a host");
    }
  }
  gpu_->join(all.front().nccl_id, hosts.rank(), hosts.ranks());
}

void GpuTransport::exchange(std::span<const Transfer> sends, std::span<const Transfer> receives,
                            std::int64_t row_bytes) {
  // A rank comes to the barrier when its GPU is ready, so that a late GPU shows as waiting.
  if (ranks() > 1) backend().finish();
  barrier();
  gpu_->exchange(sends, receives, row_bytes);
}

}  // namespace switchyard
