#include "process.h"

#include "../core/nccl.h"

#include <pthread.h>

#include <cstring>

// Python's own, where the process is Python's.
extern "C" {
[[gnu::weak, gnu::visibility("default")]] int PyGILState_Check();
[[gnu::weak, gnu::visibility("default")]] void *PyEval_SaveThread();
[[gnu::weak, gnu::visibility("default")]] void PyEval_RestoreThread(void *state);
}

namespace moorage_torch
{
namespace
{

std::mutex start_lock;

void *current_stream(int device)
{
    return c10::cuda::getCurrentCUDAStream(static_cast<c10::DeviceIndex>(device)).stream();
}

// Needs the stream's device to be current.
Marker mark(void *stream)
{
    cudaEvent_t made = nullptr;
    C10_CUDA_CHECK(cudaEventCreateWithFlags(&made, cudaEventDisableTiming));
    Marker marker(made, cudaEventDestroy);
    C10_CUDA_CHECK(cudaEventRecord(made, static_cast<cudaStream_t>(stream)));
    return marker;
}

void follow(int device, void *waiter, const Marker &marker)
{
    c10::cuda::CUDAGuard guard(static_cast<c10::DeviceIndex>(device));
    C10_CUDA_CHECK(cudaStreamWaitEvent(static_cast<cudaStream_t>(waiter),
                                       static_cast<cudaEvent_t>(marker.get()), 0));
}

void wait(int device, void *waiter, void *stream)
{
    c10::cuda::CUDAGuard guard(static_cast<c10::DeviceIndex>(device));
    follow(device, waiter, mark(stream));
}

Marker copy(int device, void *stream, void *to, const void *from, size_t size)
{
    c10::cuda::CUDAGuard guard(static_cast<c10::DeviceIndex>(device));
    C10_CUDA_CHECK(
        cudaMemcpyAsync(to, from, size, cudaMemcpyDefault, static_cast<cudaStream_t>(stream)));
    return mark(stream);
}

void await_lock(std::recursive_mutex &lock)
{
    void *state = has_gil() ? PyEval_SaveThread() : nullptr;
    lock.lock();
    if (state != nullptr)
        PyEval_RestoreThread(state);
}

// These free the tensors that other processes have finished with.
bool collect()
{
    bool freed = false;
    auto *registry = c10::FreeCudaMemoryCallbacksRegistry();
    for (const auto &name : registry->Keys())
        freed |= registry->Create(name)->Execute();
    return freed;
}

void after_fork()
{
    forked = true;
    started_process = nullptr;
}

} // namespace

std::atomic<Process *> started_process{nullptr};
bool forked = false;
bool offloading = false;

bool capturing(void *stream)
{
    // The default stream cannot, and asking about it may ruin another's capture.
    cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
    if (stream != nullptr)
        C10_CUDA_CHECK(cudaStreamIsCapturing(static_cast<cudaStream_t>(stream), &status));
    return status != cudaStreamCaptureStatusNone;
}

bool has_gil()
{
    return PyGILState_Check != nullptr && PyGILState_Check() != 0;
}

Process::Process(moor_context *context)
    : heap(context,
           {current_stream, capturing, wait, collect, copy, follow, await_lock, thread_scopes},
           offloading),
      pinned(heap)
{
    // A Process is never destroyed.
    check(moor_client_allow_background(heap.client()));
}

Process &start_process()
{
    TORCH_CHECK(!forked, "Cannot use CUDA in a subprocess that was forked after CUDA started. ",
                "Use the 'spawn' start method.");
    std::lock_guard<std::mutex> hold(start_lock);
    if (started_process == nullptr) {
        moor_context *context = nullptr;
        check(moor_context_default(&context));
        const char *backend = moor_backend_name(context);
        TORCH_CHECK(std::strcmp(backend, MOORAGE_TORCH_BACKEND) == 0,
                    "PyTorch needs Moorage's " MOORAGE_TORCH_BACKEND
                    " backend, but this process has ",
                    backend);
        TORCH_CHECK(pthread_atfork(nullptr, nullptr, after_fork) == 0, "out of host memory");
        started_process = new Process(context);
    }
    return *started_process;
}

void refuse_nccl_hook()
{
    const char *name = nccl_hook_variable();
    TORCH_CHECK(name == nullptr, name,
                " is not supported, since free pages move; use register_mem_pool instead");
}

void warn_of_failed_free(const std::exception &failure) noexcept
{
    static std::atomic<bool> warned{false};
    if (!warned.exchange(true))
        (void)std::fprintf(stderr, "moorage: a tensor was not freed: %s\n", failure.what());
}

} // namespace moorage_torch
