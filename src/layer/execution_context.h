#pragma once

#include "comm/transport.h"
#include "kernels/backend.h"
#include "kernels/threads.h"

namespace switchyard {

/// Where the layers run: one rank's tools. Only the kind of back end changes a result.
struct ExecutionContext {
  kernels::Backend& backend;
  Transport& transport;
  kernels::Threads threads;
  Hosting hosting;
  Seconds delay{};  ///< added to the expert phase of every layer, to make a real straggler
  Transport& tensor_transport = transport;  ///< for rows in the back end's memory

  [[nodiscard]] DeviceRange devices() const { return hosting.devices_of(transport.rank()); }
};

}  // namespace switchyard
