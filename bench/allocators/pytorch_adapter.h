// Moorage behind PyTorch's allocator interface.
#ifndef BENCH_ALLOCATORS_PYTORCH_ADAPTER_H
#define BENCH_ALLOCATORS_PYTORCH_ADAPTER_H

#include "common/device.h"

namespace bench
{

[[gnu::visibility("default")]] void install_adapter();

// The benchmark's streams stand for PyTorch's own, and like those are never destroyed.
[[gnu::visibility("default")]] void treat_as_pooled(const Streams &streams);

} // namespace bench

#endif
