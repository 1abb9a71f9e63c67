// Moorage behind PyTorch's allocator interface.
#ifndef BENCH_ALLOCATORS_PYTORCH_ADAPTER_H
#define BENCH_ALLOCATORS_PYTORCH_ADAPTER_H

#include "common/device.h"

namespace bench
{

[[gnu::visibility("default")]] void install_adapter();

// Starts it afresh, as a program whose pooled streams are these. An earlier run's would stay
// attached, and with a second stream frees record fences.
[[gnu::visibility("default")]] void restart_adapter(const Streams &streams);

} // namespace bench

#endif
