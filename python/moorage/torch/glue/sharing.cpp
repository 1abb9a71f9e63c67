// Other processes and other devices.
#include "device_allocator.h"

#include <moorage/share.h>

#include <cstring>

namespace moorage_torch
{
namespace
{

// PyTorch's own allocator reads the first byte as a version, and refuses one so high.
constexpr std::string_view TICKET_MARK = "\x7fmoorage";

Block require_block(void *pointer)
{
    Block block = heap().find(pointer);
    TORCH_CHECK(block.address != nullptr, "invalid device pointer: ", pointer);
    return block;
}

// Finding its segment would list every page.
bool is_paged(void *pointer)
{
    moor_info block = MOOR_INFO_INIT;
    moor_pool_info pool = MOOR_POOL_INFO_INIT;
    check(moor_lookup(heap().context(), pointer, 0, &block));
    check(moor_pool_query(block.pool, &pool));
    return pool.policy == MOOR_POLICY_PAGED;
}

template <class Plain>
std::string bytes_of(const Plain &plain)
{
    return {reinterpret_cast<const char *>(&plain), sizeof plain};
}

void unimport(void *pointer) noexcept
{
    try {
        if (!forked)
            heap().unimport(pointer);
    } catch (const std::exception &failure) {
        warn_of_failed_free(failure);
    }
}

} // namespace

caching::CUDAAllocator &DeviceAllocator::native()
{
    static std::once_flag once;
    std::call_once(once, [this] { native_->init(device_count_); });
    return *native_;
}

void *DeviceAllocator::getBaseAllocation(void *pointer, size_t *size)
{
    Segment segment = heap().segment_of(require_block(pointer));
    TORCH_CHECK(!segment.mapped, "Paged memory has no base allocation for classic CUDA IPC. ",
                "Set MOORAGE_POLICY=segmented.");
    if (size != nullptr)
        *size = segment.size;
    return reinterpret_cast<void *>(segment.address);
}

caching::ShareableHandle DeviceAllocator::shareIpcHandle(void *pointer)
{
    Block block = require_block(pointer);
    if (is_paged(pointer)) {
        moor_ticket ticket;
        check(moor_export(heap().context(), pointer, &ticket));
        return {0, std::string(TICKET_MARK) + bytes_of(ticket)};
    }
    // The driver's own handle, which a process without Moorage can open too.
    Segment segment = heap().segment_of(block);
    c10::cuda::CUDAGuard guard(static_cast<DeviceIndex>(block.device));
    cudaIpcMemHandle_t handle;
    C10_CUDA_CHECK(cudaIpcGetMemHandle(&handle, reinterpret_cast<void *>(segment.address)));
    return {static_cast<ptrdiff_t>(reinterpret_cast<uintptr_t>(pointer) - segment.address),
            bytes_of(handle)};
}

std::shared_ptr<void> DeviceAllocator::getIpcDevPtr(std::string handle)
{
    moor_ticket ticket;
    if (handle.size() != TICKET_MARK.size() + sizeof ticket || handle.rfind(TICKET_MARK, 0) != 0)
        return native().getIpcDevPtr(std::move(handle));
    std::memcpy(&ticket, handle.data() + TICKET_MARK.size(), sizeof ticket);
    return {heap().import(ticket, current_device()), unimport};
}

void DeviceAllocator::enablePeerAccess(DeviceIndex device, DeviceIndex reached)
{
    // That flips the runtime's switch, and grants the tensors that it has opened.
    native().enablePeerAccess(device, reached);
    heap().grant(reached, device);
}

cudaError_t DeviceAllocator::memcpyAsync(void *to, int to_device, const void *from, int from_device,
                                         size_t size, cudaStream_t stream, bool peers)
{
    if (peers || to_device == from_device)
        return cudaMemcpyAsync(to, from, size, cudaMemcpyDeviceToDevice, stream);
    return cudaMemcpyPeerAsync(to, to_device, from, from_device, size, stream);
}

} // namespace moorage_torch
