// What the process has one of, and the way from PyTorch's types to the core's.
#ifndef MOORAGE_TORCH_GLUE_PROCESS_H
#define MOORAGE_TORCH_GLUE_PROCESS_H

#include "../core/pinned.h"
#include "vendor.h"

#include <c10/core/StorageImpl.h>

namespace moorage_torch
{

// Made when CUDA starts, so a process may still fork before. Never destroyed: tensors are freed
// until the very end.
struct Process {
    explicit Process(moor_context *context);

    Heap heap;
    Pinned pinned;
};

extern std::atomic<Process *> started_process;
// In a child of fork, any lock may be held by a thread that is not there. Frees do nothing.
extern bool forked;
// Set before the process starts.
extern bool offloading;

bool capturing(void *stream);
bool has_gil();

Process &start_process();

inline Process &process()
{
    Process *started = started_process.load(std::memory_order_acquire);
    return started != nullptr ? *started : start_process();
}

inline Heap &heap()
{
    return process().heap;
}

// An external stream's id is its handle, and so even.
inline Stream describe(const c10::cuda::CUDAStream &stream)
{
    return {stream.device_index(), stream.id() != 0 ? stream.stream() : nullptr,
            (stream.id() & 1) != 0};
}

template <class Stat>
Stat convert(const Count &count)
{
    Stat stat;
    stat.current = count.current;
    stat.peak = count.peak;
    stat.allocated = count.added;
    stat.freed = count.removed;
    return stat;
}

// For destructors, which must not throw. A sticky CUDA error will surface at the next call anyway.
void warn_of_failed_free(const std::exception &failure) noexcept;

// Throws if PyTorch's process groups are to register all memory with NCCL.
void refuse_nccl_hook();

// tags.cpp. A storage moves under the thread's tag, and the third throws if it cannot.
const Scopes *thread_scopes();
void set_thread_scopes(Scopes scopes);
bool needs_moving(const c10::StorageImpl &storage);
void move_storage(c10::StorageImpl &storage);

// device_allocator.cpp and host_allocator.cpp
void install_device_allocator();
void install_host_allocator();

// saved_tensors.cpp
void watch_saved_tensors();

} // namespace moorage_torch

#endif
