#include "kernels/cuda/stream.h"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <sstream>
#include <stdexcept>
#include <thread>
#include <utility>

namespace switchyard::kernels::cuda {
namespace {

constexpr std::size_t kBlockBytes = 64 << 20;
constexpr std::size_t kStagedAlignment = 256;

}  // namespace

void check(cudaError_t status, const char* doing) {
  if (status == cudaSuccess) return;
  if (status == cudaErrorMemoryAllocation) {
    throw std::runtime_error(
        "the GPU is out of memory; use more ranks, or lower batch.tokens_per_device, "
        "execute.d_model or execute.d_ff");
  }
  throw std::runtime_error(std::string("CUDA failed while ") + doing + ": " +
                           cudaGetErrorString(status));
}

Owned<cudaStream_t, cudaStreamDestroy> make_queue() {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "making a stream");
  return Owned<cudaStream_t, cudaStreamDestroy>(stream);
}

void Event::record(cudaStream_t stream) {
  if (!event_) {
    cudaEvent_t event = nullptr;
    check(cudaEventCreateWithFlags(&event, flags_), "making an event");
    event_.reset(event);
  }
  check(cudaEventRecord(event_.get(), stream), "recording an event");
}

void Event::hold_up(cudaStream_t stream) const {
  check(cudaStreamWaitEvent(stream, event_.get(), 0), "waiting for an event");
}

Stream::Stream(int device, Timeout timeout) : device_(device), timeout_(std::move(timeout)) {
  check(cudaSetDevice(device_), "choosing the GPU");
  uploads_ = make_queue();
  stream_ = make_queue();
}

Call::Call(Stream& stream) : of_(stream), lock_(stream.mutex_) {
  if (of_.calls_ == 0) {
    // Each thread has a current device of its own.
    check(cudaSetDevice(of_.device_), "choosing the GPU");
    recycle();
  }
  ++of_.calls_;
}

void Call::recycle() {
  std::vector<Stream::Block>& blocks = of_.blocks_;
  if (blocks.empty() || (blocks.size() == 1 && blocks.front().used <= kBlockBytes / 2)) return;
  if (blocks.size() == 1 && blocks.front().size == kBlockBytes) {
    wait();
  } else {
    wait_for_all();
  }
  blocks.resize(blocks.front().size == kBlockBytes ? 1 : 0);
  for (Stream::Block& block : blocks) block.used = 0;
}

Call::Place Call::take(std::size_t bytes) {
  bytes = round_up(static_cast<std::int64_t>(bytes), kStagedAlignment);
  if (of_.blocks_.empty() || of_.blocks_.back().used + bytes > of_.blocks_.back().size) {
    Stream::Block block;
    block.size = std::max(bytes, kBlockBytes);
    void* memory = nullptr;
    check(cudaMalloc(&memory, block.size), "allocating");
    block.device.reset(memory);
    const cudaError_t pinned = cudaMallocHost(&memory, block.size);
    if (pinned == cudaErrorMemoryAllocation) throw std::bad_alloc();
    check(pinned, "pinning memory");
    block.host.reset(memory);
    of_.blocks_.push_back(std::move(block));
  }
  Stream::Block& block = of_.blocks_.back();
  const std::size_t at = std::exchange(block.used, block.used + bytes);
  return {static_cast<std::byte*>(block.host.get()) + at,
          static_cast<std::byte*>(block.device.get()) + at};
}

void* Call::stage_bytes(const void* values, std::size_t bytes) {
  if (bytes == 0) return nullptr;
  // From memory that is not pinned, the copy might wait for the queue.
  const Place place = take(bytes);
  std::memcpy(place.host, values, bytes);
  cudaStream_t uploads = of_.uploads_.get();
  check(cudaMemcpyAsync(place.device, place.host, bytes, cudaMemcpyHostToDevice, uploads),
        "copying to the GPU");
  of_.uploaded_.record(uploads);
  of_.uploaded_.hold_up(stream());
  return place.device;
}

void* Call::result_bytes(void* to, std::size_t bytes) {
  if (bytes == 0) return nullptr;
  results_.push_back({take(bytes), to, bytes});
  return results_.back().place.device;
}

void Call::fetch() {
  if (results_.empty()) return;
  for (const auto& [place, to, bytes] : results_) {
    check(cudaMemcpyAsync(place.host, place.device, bytes, cudaMemcpyDeviceToHost, stream()),
          "copying from the GPU");
  }
  wait();
  for (const auto& [place, to, bytes] : results_) std::memcpy(to, place.host, bytes);
  results_.clear();
}

void Call::poll(const char* waiting_for, const std::function<bool()>& done) const {
  const Instant start = Clock::now();
  while (!done()) {
    if (timeout().meanwhile) timeout().meanwhile();
    // Non-blocking NCCL starts a thread for each group, which may have no core but this one.
    std::this_thread::yield();
    if (Clock::now() - start <= std::chrono::duration<double>(timeout().seconds)) continue;
    if (waiting_for == nullptr && of_.watch_.under_way) waiting_for = of_.watch_.under_way();
    std::ostringstream what;
    what << "waited " << timeout().seconds << " s for "
         << (waiting_for != nullptr ? waiting_for : "its GPU")
         << "; if it is only slow, raise --gpu-timeout";
    timeout().give_up(what.str());
  }
}

void Call::wait() const {
  // cudaStreamSynchronize could neither time out nor hear of NCCL's errors.
  poll(nullptr, [&] {
    const cudaError_t status = cudaStreamQuery(stream());
    if (status != cudaErrorNotReady) check(status, "running its queue");
    if (of_.watch_.check) of_.watch_.check();
    return status == cudaSuccess;
  });
}

void Call::wait_for_all() const {
  wait();
  if (!of_.watch_.under_way) return;
  poll(nullptr, [&] {
    of_.watch_.check();
    return of_.watch_.under_way() == nullptr;
  });
}

void Call::finish() const {
  of_.finished_.record(stream());
  wait();
  of_.finished_at_ = Clock::now();
}

Instant Call::instant_of(const Event& event) const {
  float milliseconds = 0;
  check(cudaEventElapsedTime(&milliseconds, event.get(), of_.finished_.get()), "reading an event");
  return of_.finished_at_ - std::chrono::round<Clock::duration>(
                                std::chrono::duration<double, std::milli>(milliseconds));
}

}  // namespace switchyard::kernels::cuda
