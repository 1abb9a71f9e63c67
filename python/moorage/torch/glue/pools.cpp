// Graph pools, MemPools and checkpoints.
#include "../core/restore.h"
#include "device_allocator.h"

namespace moorage_torch
{
namespace
{

struct State : caching::AllocatorState {
    Checkpoint checkpoint;
};

// A source may be called during a capture, and from the library's C code.
template <class Alloc, class Free>
Source guarded(DeviceIndex device, Alloc alloc, Free free)
{
    auto guarded_alloc = [=](size_t size) noexcept -> void * {
        try {
            c10::cuda::CUDAGuard guard(device);
            c10::cuda::CUDAStreamCaptureModeGuard relaxed(cudaStreamCaptureModeRelaxed);
            void *base = alloc(size);
            if (base == nullptr)
                (void)cudaGetLastError();
            return base;
        } catch (const std::exception &failure) {
            (void)std::fprintf(stderr, "moorage: a MemPool's allocator failed: %s\n",
                               failure.what());
            return nullptr;
        }
    };
    auto guarded_free = [=](void *base) noexcept {
        try {
            c10::cuda::CUDAGuard guard(device);
            c10::cuda::CUDAStreamCaptureModeGuard relaxed(cudaStreamCaptureModeRelaxed);
            free(base);
        } catch (const std::exception &failure) {
            warn_of_failed_free(failure);
        }
    };
    return {guarded_alloc, guarded_free};
}

} // namespace

void DeviceAllocator::createOrIncrefPool(DeviceIndex device, MempoolId_t id,
                                         std::shared_ptr<caching::CUDAAllocator> allocator)
{
    check_device(device);
    std::optional<Source> source;
    if (allocator && allocator.get() != this) {
        auto alloc = [allocator](size_t size) { return allocator->raw_alloc(size); };
        source = guarded(device, alloc,
                         [owner = std::move(allocator)](void *base) { owner->raw_delete(base); });
    }
    heap().pools(device).acquire(id, std::move(source));
}

void DeviceAllocator::releasePool(DeviceIndex device, MempoolId_t id)
{
    if (!forked)
        heap().pools(device).release(id);
}

int DeviceAllocator::getPoolUseCount(DeviceIndex device, MempoolId_t id)
{
    return heap().pools(device).uses(id);
}

void DeviceAllocator::setUseOnOOM(DeviceIndex device, MempoolId_t id, bool use)
{
    if (!forked)
        heap().pools(device).set_overflow(id, use);
}

void DeviceAllocator::setNoSplit(DeviceIndex device, MempoolId_t id)
{
    auto alloc = [](size_t size) {
        void *base = nullptr;
        return cudaMalloc(&base, size) == cudaSuccess ? base : nullptr;
    };
    auto free = [](void *base) { C10_CUDA_CHECK(cudaFree(base)); };
    heap().pools(device).set_unsplit(id, guarded(device, alloc, free));
}

void DeviceAllocator::beginAllocateToPool(DeviceIndex device, MempoolId_t id,
                                          std::function<bool(cudaStream_t)> filter)
{
    check_device(device);
    // A graph's filter takes nothing before its capture, which other devices may join.
    c10::cuda::CUDAStream current = c10::cuda::getCurrentCUDAStream(device);
    if (offloading && (!filter(current) || capturing(describe(current).native))) {
        heap().pools(device);
        for (int index = 0; index < heap().device_count(); index++) {
            if (Offload *offload = heap().offload(index))
                offload->before_capture();
        }
    }
    heap().pools(device).begin_route(id, [filter = std::move(filter)](void *stream) {
        return filter(static_cast<cudaStream_t>(stream));
    });
}

void DeviceAllocator::endAllocateToPool(DeviceIndex device, MempoolId_t id)
{
    heap().pools(device).end_route(id);
}

bool DeviceAllocator::checkPoolLiveAllocations(DeviceIndex device, MempoolId_t id,
                                               const std::unordered_set<void *> &expected)
{
    std::vector<Block> live = heap().checkpoint(device, id).blocks;
    return live.size() == expected.size() &&
           std::all_of(live.begin(), live.end(),
                       [&](const Block &block) { return expected.count(block.address) != 0; });
}

std::shared_ptr<caching::AllocatorState> DeviceAllocator::getCheckpointState(DeviceIndex device,
                                                                             MempoolId_t id)
{
    auto state = std::make_shared<State>();
    state->checkpoint = heap().checkpoint(device, id);
    return state;
}

caching::CheckpointDelta
DeviceAllocator::setCheckpointPoolState(DeviceIndex device,
                                        std::shared_ptr<caching::AllocatorState> state)
{
    const auto *saved = dynamic_cast<const State *>(state.get());
    TORCH_CHECK(saved != nullptr, "that checkpoint is of another allocator");
    caching::CheckpointDelta delta;
    for (const Block &block : heap().restore(device, saved->checkpoint))
        delta.ptrs_freed.push_back(block.address);
    for (const Block &block : saved->checkpoint.blocks)
        delta.dataptrs_allocd.emplace_back(block.address, block.address, delete_block,
                                           c10::Device(c10::kCUDA, device));
    return delta;
}

#if MOORAGE_TORCH_FROM(16)
// The library chooses its own pages, and makes them as shareable as the device allows.
void DeviceAllocator::restoreExpandableSegment(DeviceIndex device, cudaStream_t stream,
                                               MempoolId_t id, bool small, size_t address,
                                               size_t size, size_t /*page_size*/,
                                               caching::Expandable_Segments_Handle_Type /*handles*/,
                                               const std::vector<std::pair<size_t, size_t>> &mapped)
{
    check_device(device);
    Stream current = describe(c10::cuda::getCurrentCUDAStream(device));
    Stream given = current.native == stream ? current : Stream{device, stream, false};
    try {
        restore_segment(heap(), given, id, {address, size, small, mapped});
    } catch (const Error &failure) {
        TORCH_CHECK_WITH(OutOfMemoryError, failure.status() != MOOR_ERR_OUT_OF_MEMORY,
                         MOORAGE_TORCH_RUNTIME " out of memory: ", failure.what());
        throw;
    }
}
#endif

} // namespace moorage_torch
