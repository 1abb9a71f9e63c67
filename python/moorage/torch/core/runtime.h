// What the core needs of PyTorch and of CUDA's runtime.
#ifndef MOORAGE_TORCH_CORE_RUNTIME_H
#define MOORAGE_TORCH_CORE_RUNTIME_H

#include "tags.h"

#include <cstddef>
#include <memory>
#include <mutex>

namespace moorage_torch
{

// An event, recorded at some point of a stream.
using Marker = std::shared_ptr<void>;

struct Runtime {
    // The handle of this thread's current stream.
    void *(*current_stream)(int device);
    bool (*capturing)(void *stream);
    // Makes `waiter` wait for what is queued on `stream`. Both are of that device.
    void (*wait)(int device, void *waiter, void *stream);
    // Lets PyTorch free what it can. Returns whether it did.
    bool (*collect)();
    // Queues a copy, and marks its end.
    Marker (*copy)(int device, void *stream, void *to, const void *from, size_t size);
    void (*follow)(int device, void *waiter, const Marker &marker);
    // Takes a lock whose holder may need what this thread holds, the GIL.
    void (*await_lock)(std::recursive_mutex &lock);
    // This thread's, or NULL.
    const Scopes *(*scopes)();
};

} // namespace moorage_torch

#endif
