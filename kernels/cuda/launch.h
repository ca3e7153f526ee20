#pragma once

// From tasks, one to a warp, to a grid of blocks.

#include <memory>
#include <vector>

#include "kernels/cuda/stream.h"
#include "kernels/cuda/warp.h"

namespace switchyard::kernels::cuda {

inline constexpr int kBlockThreads = 256;

/// A kernel and its extent. The body must hold only numbers and addresses on the GPU.
template <class Body>
struct Grid {
  std::int64_t tasks;
  Body body;

  [[nodiscard]] std::int64_t blocks() const { return divide_up(tasks, kBlockThreads / kLanes); }

  SWITCHYARD_KERNEL void run(std::int64_t block, std::int64_t thread) const {
    const std::int64_t task = (block * kBlockThreads + thread) / kLanes;
    if (task < tasks) body(Warp{}, task);
  }
};

#ifdef __CUDACC__
/// With four blocks to a multiprocessor, enough loads are under way to keep its memory busy.
template <class Body>
__global__ void __launch_bounds__(kBlockThreads, 4) enter(Grid<Body> grid) {
  grid.run(blockIdx.x, threadIdx.x);
}

template <class Body>
void start(cudaStream_t stream, Grid<Body> grid) {
  void* arguments[] = {&grid};
  check(cudaLaunchKernel(enter<Body>, dim3(static_cast<unsigned>(grid.blocks())),
                         dim3(kBlockThreads), arguments, 0, stream),
        "starting a kernel");
}
#else
/// For a simulated GPU, whose memory is the host's.
template <class Body>
void start(cudaStream_t stream, Grid<Body> grid) {
  const auto enter = [](void* argument) {
    const std::unique_ptr<Grid<Body> > own(static_cast<Grid<Body>*>(argument));
    for (std::int64_t block = own->blocks(); block-- > 0;) {
      for (int thread = 0; thread < kBlockThreads; thread += kLanes) own->run(block, thread);
    }
  };
  check(cudaLaunchHostFunc(stream, enter, new Grid<Body>(grid)), "starting a kernel");
}
#endif

/// Queues body(warp, task) for each task.
template <class Body>
void launch(const Call& call, std::int64_t tasks, const Body& body) {
  if (tasks > 0) start(call.stream(), Grid<Body>{tasks, body});
}

template <class Body>
struct OverLanes {
  std::int64_t count;
  Body body;

  SWITCHYARD_KERNEL void operator()(Warp warp, std::int64_t task) const {
    warp.each([&](int lane) {
      if (task * kLanes + lane < count) body(task * kLanes + lane);
    });
  }
};

/// Queues body(i) for each i below `count`, one to a lane.
template <class Body>
void launch_each(const Call& call, std::int64_t count, const Body& body) {
  launch(call, divide_up(count, kLanes), OverLanes<Body>{count, body});
}

template <class Item, class Body>
struct OverItems {
  const Item* items;
  const std::int64_t* first_task;
  std::int64_t count;
  Body body;

  SWITCHYARD_KERNEL void operator()(Warp warp, std::int64_t task) const {
    std::int64_t low = 0;
    for (std::int64_t high = count; high - low > 1;) {
      const std::int64_t middle = (low + high) / 2;
      (first_task[middle] <= task ? low : high) = middle;
    }
    const Item item = items[low];
    body(warp, item, task - first_task[low]);
  }
};

/// Queues body(warp, item, part) for each of the parts_of(item) parts of each item, as one kernel.
template <class Item, class Parts, class Body>
void launch_over(Call& call, const std::vector<Item>& items, const Parts& parts_of,
                 const Body& body) {
  std::vector<std::int64_t> first_task{0};
  for (const Item& item : items) first_task.push_back(first_task.back() + parts_of(item));
  launch(call, first_task.back(),
         OverItems<Item, Body>{call.stage<Item>(items), call.stage<std::int64_t>(first_task),
                               static_cast<std::int64_t>(items.size()), body});
}

}  // namespace switchyard::kernels::cuda
