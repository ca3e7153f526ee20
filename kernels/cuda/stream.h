#pragma once

#include <cuda_runtime_api.h>

#include <functional>
#include <memory>
#include <mutex>
#include <type_traits>
#include <vector>

#include "kernels/clock.h"
#include "kernels/cuda/timeout.h"
#include "kernels/matrix.h"

namespace switchyard::kernels::cuda {

/// Throws unless it is a success. `doing` completes "while …".
void check(cudaError_t status, const char* doing);

/// Frees a handle of CUDA's or cuBLAS's. After an earlier error that fails too, with no news.
template <auto destroy>
struct Destroy {
  template <class Handle>
  void operator()(Handle handle) const noexcept {
    static_cast<void>(destroy(handle));
  }
};
template <class Handle, auto destroy>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Destroy<destroy>>;

/// On the current GPU.
[[nodiscard]] Owned<cudaStream_t, cudaStreamDestroy> make_queue();

/// A place in a queue. It is made, on the current GPU, when it is first recorded.
class Event {
 public:
  Event() = default;
  explicit Event(unsigned flags) : flags_(flags) {}

  void record(cudaStream_t stream);
  /// What is queued on `stream` from now on waits for the last record.
  void hold_up(cudaStream_t stream) const;
  [[nodiscard]] cudaEvent_t get() const { return event_.get(); }

 private:
  unsigned flags_ = cudaEventDefault;
  Owned<cudaEvent_t, cudaEventDestroy> event_;
};

/// The queue that a GPU's kernels go through, in order, and the way that small arrays
/// take between it and the host. It is used through a `Call`.
class Stream {
 public:
  /// Of work in another queue, which this one may be waiting for.
  struct Watch {
    std::function<void()> check;             ///< for errors, while the host waits
    std::function<const char*()> under_way;  ///< its name, if there is any
  };

  Stream(int device, Timeout timeout);
  void watch(Watch watch) { watch_ = std::move(watch); }

 private:
  friend class Call;

  /// Pinned memory on the host, and as much on the GPU.
  struct Block {
    Owned<void*, cudaFreeHost> host;
    Owned<void*, cudaFree> device;
    std::size_t size = 0, used = 0;
  };

  int device_;
  Timeout timeout_;
  Watch watch_;
  /// Arrays go up in a queue of their own, and so while earlier kernels run.
  Owned<cudaStream_t, cudaStreamDestroy> uploads_, stream_;
  Event uploaded_{cudaEventDisableTiming};
  std::vector<Block> blocks_;
  Event finished_;  ///< with the next, it ties the GPU's clock to the host's
  Instant finished_at_;
  std::recursive_mutex mutex_;
  int calls_ = 0;  ///< that are under way, one inside the other
};

/// One thread's turn at a stream. What it stages lasts for the work that it queues.
class Call {
 public:
  explicit Call(Stream& stream);
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;
  ~Call() { --of_.calls_; }

  [[nodiscard]] cudaStream_t stream() const { return of_.stream_.get(); }

  /// A copy on the GPU, or null of nothing. The original is free at once. What is resident stays.
  template <class T>
  [[nodiscard]] T* stage(Span<const T> values) {
    static_assert(std::is_trivially_copyable_v<T>);
    if (values.is_resident() && !values.empty()) return const_cast<T*>(values.data());
    return static_cast<T*>(
        stage_bytes(static_cast<const void*>(values.data()), values.size() * sizeof(T)));
  }
  /// Room on the GPU, or null for nothing, that `fetch` copies into `to`.
  template <class T>
  [[nodiscard]] T* result(Span<T> to) {
    if (to.is_resident() && !to.empty()) return to.data();
    return static_cast<T*>(result_bytes(to.data(), to.size() * sizeof(T)));
  }
  void fetch();

  /// Until the GPU has done all that is queued.
  void wait() const;
  /// The same for the watched queue too. cudaFree waits for that, and could not time out.
  void wait_for_all() const;
  /// As `wait`, after which `instant_of` knows the events so far.
  void finish() const;
  [[nodiscard]] Instant instant_of(const Event& event) const;
  /// Calls `done` until it says so, and gives up after the time-out. Without `waiting_for`, it is
  /// the queue.
  void poll(const char* waiting_for, const std::function<bool()>& done) const;
  [[nodiscard]] const Timeout& timeout() const { return of_.timeout_; }

 private:
  struct Place {
    std::byte *host, *device;
  };
  struct Result {
    Place place;
    void* to;
    std::size_t bytes;
  };

  Place take(std::size_t bytes);
  void recycle();
  void* stage_bytes(const void* values, std::size_t bytes);
  void* result_bytes(void* to, std::size_t bytes);

  Stream& of_;
  std::lock_guard<std::recursive_mutex> lock_;
  std::vector<Result> results_;
};

}  // namespace switchyard::kernels::cuda
