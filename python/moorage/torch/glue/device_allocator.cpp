// Allocating, freeing, and running out.
#include "device_allocator.h"

#include <c10/core/impl/GPUTrace.h>
#include <c10/util/ScopeExit.h>
#include <c10/util/env.h>

namespace moorage_torch
{
namespace
{

// For torch.cuda._sanitizer and the profiler.
[[gnu::always_inline]] inline bool watched()
{
    return c10::impl::GPUTrace::get_trace() != nullptr || c10::memoryProfilingEnabled();
}

[[gnu::noinline]] void report(void *pointer, int64_t change, int device)
{
    if (const c10::impl::PyInterpreter *interpreter = c10::impl::GPUTrace::get_trace()) {
        auto address = reinterpret_cast<uintptr_t>(pointer);
        if (change > 0)
            (*interpreter)->trace_gpu_memory_allocation(c10::kCUDA, address);
        else
            (*interpreter)->trace_gpu_memory_deallocation(c10::kCUDA, address);
    }
    c10::reportMemoryUsageToProfiler(pointer, change, heap().allocated(device),
                                     heap().reserved(device),
                                     c10::Device(c10::kCUDA, static_cast<DeviceIndex>(device)));
}

[[gnu::always_inline]] inline bool free_if_known(void *pointer)
{
    Block block = heap().free(pointer);
    if (block.address != nullptr && watched())
        report(pointer, -static_cast<int64_t>(rounded(block.requested)), block.device);
    return block.address != nullptr;
}

void delete_uncached(void *pointer)
{
    C10_CUDA_CHECK_WARN(cudaFree(pointer));
}

// Code that calls the driver, cuBLAS too, counts on the first cudaMalloc to have done this.
// Moorage leaves a thread's context as it finds it.
void make_context_current(int device)
{
    thread_local uint64_t done;
    if ((done >> device & 1) == 0) {
        C10_CUDA_CHECK(c10::cuda::SetDevice(static_cast<DeviceIndex>(device), true));
        done |= uint64_t{1} << device;
    }
}

size_t capacity_of(DeviceIndex device)
{
    cudaDeviceProp properties{};
    C10_CUDA_CHECK(cudaGetDeviceProperties(&properties, device));
    return properties.totalGlobalMem;
}

} // namespace

void delete_block(void *pointer) noexcept
{
    try {
        if (pointer != nullptr && !forked)
            TORCH_CHECK(free_if_known(pointer), "invalid device pointer: ", pointer);
    } catch (const std::exception &failure) {
        warn_of_failed_free(failure);
    }
}

void install_device_allocator()
{
    auto *allocator = new DeviceAllocator(caching::get());
    caching::allocator.store(allocator);
    c10::SetAllocator(c10::kCUDA, allocator, 1);
}

DeviceAllocator::DeviceAllocator(caching::CUDAAllocator *native)
    : native_(native), caching_(c10::utils::check_env("PYTORCH_NO_CUDA_MEMORY_CACHING") != true)
{
}

std::string DeviceAllocator::name()
{
    return "moorage";
}

void DeviceAllocator::init(int device_count)
{
    if (initialized())
        return;
    TORCH_CHECK(device_count <= heap().device_count(), "Moorage sees only ", heap().device_count(),
                " of the ", device_count, " devices");
    device_count_ = device_count;
    double fraction = caching::CUDAAllocatorConfig::per_process_memory_fraction();
    for (int device = 0; fraction < 1 && device < device_count; device++)
        setMemoryFraction(fraction, static_cast<DeviceIndex>(device));
}

bool DeviceAllocator::initialized()
{
    return device_count_ != 0;
}

void DeviceAllocator::enable(bool value)
{
    caching_ = value;
}

bool DeviceAllocator::isEnabled() const
{
    return caching_.load(std::memory_order_relaxed);
}

DeviceIndex DeviceAllocator::current_device() const
{
    return device_count_.load(std::memory_order_relaxed) == 1 ? DeviceIndex{0}
                                                              : c10::cuda::current_device();
}

void DeviceAllocator::check_device(DeviceIndex device) const
{
    TORCH_CHECK(0 <= device && device < device_count_, "Invalid device argument ", int{device},
                ": did you call init?");
}

[[gnu::always_inline]] inline void *DeviceAllocator::take(size_t size, const Stream &stream)
{
    void *pointer = nullptr;
    if (size == 0)
        return pointer;
    if (!isEnabled()) {
        C10_CUDA_CHECK(cudaMalloc(&pointer, size));
        return pointer;
    }
    try {
        pointer = heap().allocate(size, stream);
    } catch (const Error &failure) {
        if (failure.status() == MOOR_ERR_OUT_OF_MEMORY)
            out_of_memory(size, stream, failure.what());
        throw;
    }
    if (watched())
        report(pointer, static_cast<int64_t>(rounded(size)), stream.device);
    return pointer;
}

void *DeviceAllocator::take_on_current_stream(size_t size, DeviceIndex device)
{
    if (size != 0)
        make_context_current(device);
    return take(size, describe(c10::cuda::getCurrentCUDAStream(device)));
}

[[gnu::noinline]] void *DeviceAllocator::take_for_kernel(size_t size, DeviceIndex device, bool raw)
{
    bool &mark = raw ? Tags::raw : Tags::exempt;
    auto restore = c10::make_scope_exit([&mark, outer = mark] { mark = outer; });
    mark |= raw || (size != 0 && heap().pools(device).diverting() && Workspaces::being_asked_for());
    return take_on_current_stream(size, device);
}

c10::DataPtr DeviceAllocator::allocate(size_t size)
{
    DeviceIndex device = current_device();
    void *pointer = workspaces_.may_be_asked_from(__builtin_return_address(0))
                        ? take_for_kernel(size, device, false)
                        : take_on_current_stream(size, device);
    return {pointer, pointer, raw_deleter(), c10::Device(c10::kCUDA, device)};
}

c10::DataPtr DeviceAllocator::allocateWithAddress(size_t size, void *address)
{
    TORCH_CHECK(isEnabled(), "allocating at an address needs the cache");
    DeviceIndex device = current_device();
    if (size == 0)
        return allocate(size);
    heap().allocate_at(address, size, describe(c10::cuda::getCurrentCUDAStream(device)));
    if (watched())
        report(address, static_cast<int64_t>(rounded(size)), device);
    return {address, address, delete_block, c10::Device(c10::kCUDA, device)};
}

void *DeviceAllocator::raw_alloc(size_t size)
{
    return workspaces_.may_be_asked_from(__builtin_return_address(0))
               ? take_for_kernel(size, current_device(), true)
               : take_on_current_stream(size, current_device());
}

void *DeviceAllocator::raw_alloc_with_stream(size_t size, cudaStream_t stream)
{
    DeviceIndex device = current_device();
    Stream given{device, stream, false};
    moor_stream *known = nullptr;
    // Only as the current stream is one of PyTorch's own told from any other handle.
    if (!heap().streams().is_known(given, known) &&
        c10::cuda::getCurrentCUDAStream(device).stream() == stream)
        return take_on_current_stream(size, device);
    return take(size, given);
}

void DeviceAllocator::raw_delete(void *pointer)
{
    if (pointer == nullptr || forked || free_if_known(pointer))
        return;
    TORCH_CHECK(!isEnabled(), "invalid device pointer: ", pointer);
    delete_uncached(pointer);
}

c10::DeleterFnPtr DeviceAllocator::raw_deleter() const
{
    return isEnabled() ? c10::DeleterFnPtr{delete_block} : delete_uncached;
}

void DeviceAllocator::copy_data(void *to, const void *from, size_t size) const
{
    C10_CUDA_CHECK(cudaMemcpy(to, from, size, cudaMemcpyDeviceToDevice));
}

void DeviceAllocator::recordStream(const c10::DataPtr &pointer, c10::cuda::CUDAStream stream)
{
    // Memory with another deleter is kept alive by whoever made it.
    if (pointer.get() != nullptr && pointer.get_deleter() == delete_block)
        heap().use(pointer.get(), describe(stream));
}

void DeviceAllocator::emptyCache(MempoolId_t id)
{
    if (started_process != nullptr)
        heap().empty_cache(id);
}

double DeviceAllocator::getMemoryFraction(DeviceIndex device)
{
    check_device(device);
    std::lock_guard<std::mutex> hold(lock_);
    return fractions_.count(device) != 0 ? fractions_[device] : 1.0;
}

void DeviceAllocator::setMemoryFraction(double fraction, DeviceIndex device)
{
    check_device(device);
    TORCH_CHECK(0 <= fraction && fraction <= 1, "invalid fraction:", fraction,
                ". Please set within [0, 1].");
    std::optional<size_t> bytes;
    if (fraction < 1)
        bytes = static_cast<size_t>(fraction * static_cast<double>(capacity_of(device)));
    heap().set_limit(device, bytes);
    std::lock_guard<std::mutex> hold(lock_);
    fractions_[device] = fraction;
}

// cuDNN sizes the workspace of its trials by this. Free pages can move, so they count as one block.
void DeviceAllocator::cacheInfo(DeviceIndex device, size_t *largest)
{
    moor_stats stats = heap().pool_stats(device);
    size_t room = *largest != 0 ? *largest : getMemoryInfo(device).first;
    if (stats.limit != 0)
        room = std::min(room, stats.limit - std::min(stats.limit, stats.reserved));
    *largest = std::max(room, stats.cached);
}

void DeviceAllocator::attachOutOfMemoryObserver(caching::OutOfMemoryObserver observer)
{
    std::lock_guard<std::mutex> hold(lock_);
    observers_.push_back(std::move(observer));
}

// Only throw_on_cudamalloc_oom rejects an allocation untried, and that has no effect here.
void DeviceAllocator::attachOomRejectionObserver(
    // NOLINTNEXTLINE(performance-unnecessary-value-param): the signature is PyTorch's
    std::function<void(int64_t, size_t, size_t, size_t)> /*observer*/)
{
}

void DeviceAllocator::out_of_memory(size_t size, Stream stream, const char *cause)
{
    using c10::CachingAllocator::format_size;
    auto device = static_cast<DeviceIndex>(stream.device);
    auto [free, total] = getMemoryInfo(device);
    size_t allocated = heap().allocated(device);
    size_t reserved = heap().reserved(device);
    size_t limit = heap().pool_stats(device).limit;
    heap().history().record({Action::OOM, device, free, size, stream.native, {}},
                            heap().history().gather(Detail::LIVE_BLOCKS));
    c10::reportOutOfMemoryToProfiler(static_cast<int64_t>(size), allocated, reserved,
                                     c10::Device(c10::kCUDA, device));

    std::unique_lock<std::mutex> hold(lock_);
    std::vector<caching::OutOfMemoryObserver> observers = observers_;
    hold.unlock();
    for (const auto &observer : observers)
        observer(device, size, limit != 0 ? limit : total, free);
    TORCH_CHECK_WITH(OutOfMemoryError, size < size_t{1} << 60,
                     MOORAGE_TORCH_RUNTIME
                     " out of memory. Tried to allocate more than 1EB memory.");
    // Batch-size finders match the first words.
    TORCH_CHECK_WITH(
        OutOfMemoryError, false, MOORAGE_TORCH_RUNTIME " out of memory. Tried to allocate ",
        format_size(size), ". GPU ", int{device}, " has a total capacity of ", format_size(total),
        " of which ", format_size(free), " is free. PyTorch has ", format_size(allocated),
        " allocated, and Moorage has ", format_size(reserved), " reserved: ", cause, ".");
}

} // namespace moorage_torch
