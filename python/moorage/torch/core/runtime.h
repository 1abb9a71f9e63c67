// What the core needs of PyTorch and of CUDA's runtime.
#ifndef MOORAGE_TORCH_CORE_RUNTIME_H
#define MOORAGE_TORCH_CORE_RUNTIME_H

#include "tags.h"

namespace moorage_torch
{

struct Runtime {
    // The handle of this thread's current stream.
    void *(*current_stream)(int device);
    bool (*capturing)(void *stream);
    // Makes `waiter` wait for what is queued on `stream`. Both are of that device.
    void (*wait)(int device, void *waiter, void *stream);
    // Lets PyTorch free what it can. Returns whether it did.
    bool (*collect)();
    // This thread's, or NULL.
    const Scopes *(*scopes)();
};

} // namespace moorage_torch

#endif
