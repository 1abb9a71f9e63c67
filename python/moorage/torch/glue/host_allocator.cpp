// PyTorch's interface for pinned memory.
#include "device_allocator.h"

#include <ATen/core/CachingHostAllocator.h>

#include <cstring>

namespace moorage_torch
{
namespace
{

using c10::cuda::CUDAStream;

void delete_pinned(void *pointer) noexcept
{
    try {
        if (pointer != nullptr && !forked)
            process().pinned.free(pointer);
    } catch (const std::exception &failure) {
        warn_of_failed_free(failure);
    }
}

c10::CachingAllocator::DurationStat duration_stat(const PinnedStatistics::Times &times)
{
    c10::CachingAllocator::DurationStat stat;
    stat.total = times.total;
    stat.max = times.longest;
    stat.min = times.shortest;
    stat.count = times.count;
    return stat;
}

class HostAllocator final : public at::HostAllocator
{
  public:
    explicit HostAllocator(at::HostAllocator *former) : former_(former)
    {
    }

    c10::DataPtr allocate(size_t size) override
    {
        void *pointer = size != 0 ? take(size) : nullptr;
        return {pointer, pointer, delete_pinned, c10::Device(c10::kCPU)};
    }

    c10::DeleterFnPtr raw_deleter() const override
    {
        return delete_pinned;
    }

    void copy_data(void *to, const void *from, size_t size) const override
    {
        std::memcpy(to, from, size);
    }

    bool record_event(void *pointer, void *context, c10::Stream stream) override
    {
        // A slice with no elements may point just past its block.
        Stream used = describe(CUDAStream(stream));
        return process().pinned.use(context, used) || process().pinned.use(pointer, used) ||
               former_->record_event(pointer, context, stream);
    }

    void empty_cache() override
    {
        if (started_process != nullptr)
            process().pinned.empty_cache();
        former_->empty_cache();
    }

    at::HostStats get_stats() override
    {
        using c10::CachingAllocator::Stat;
        PinnedStatistics counted;
        if (started_process != nullptr)
            counted = process().pinned.statistics();
        at::HostStats stats;
        stats.active_requests = convert<Stat>(counted.blocks);
        stats.active_bytes = convert<Stat>(counted.requested);
        stats.allocations = convert<Stat>(counted.segments);
        stats.allocated_bytes = convert<Stat>(counted.reserved);
        stats.host_alloc_time = duration_stat(counted.pinning);
        stats.host_free_time = duration_stat(counted.unpinning);
        stats.num_host_alloc = counted.segments.added;
        stats.num_host_free = counted.segments.removed;
        return stats;
    }

    void reset_accumulated_stats() override
    {
        if (started_process != nullptr)
            process().pinned.reset_statistics(Reset::TOTALS);
    }

    void reset_peak_stats() override
    {
        if (started_process != nullptr)
            process().pinned.reset_statistics(Reset::PEAKS);
    }

#if MOORAGE_TORCH_FROM(11)
    void begin_allocate_to_pool(c10::MempoolId_t id,
                                std::function<bool(c10::Stream)> filter) override
    {
        process().pinned.begin_capture(id, [filter = std::move(filter)](const Stream &stream) {
            return filter(
                c10::cuda::getStreamFromExternal(static_cast<cudaStream_t>(stream.native),
                                                 static_cast<c10::DeviceIndex>(stream.device)));
        });
    }

    void end_allocate_to_pool(c10::MempoolId_t id) override
    {
        process().pinned.end_capture(id);
    }

    void release_pool(c10::MempoolId_t id) override
    {
        if (!forked)
            process().pinned.release(id);
    }
#endif

#if MOORAGE_TORCH_FROM(14)
    void record_history(bool enabled, caching::CreateContextFn recorder, size_t most_entries,
                        caching::RecordContext when, bool clear) override
    {
        if (enabled || started_process != nullptr)
            process().pinned.history().configure(
                history_settings(enabled, recorder, most_entries, when), clear);
    }

    bool is_history_enabled() const override
    {
        return started_process != nullptr && process().pinned.history().enabled();
    }

    std::vector<at::HostSegmentInfo> get_segments() override
    {
        std::vector<at::HostSegmentInfo> infos = former_->get_segments();
        if (started_process == nullptr)
            return infos;
        for (const PinnedSegment &segment : process().pinned.segments()) {
            at::HostSegmentInfo &info = infos.emplace_back();
            info.address = segment.address;
            info.size = segment.size;
#if MOORAGE_TORCH_FROM(16)
            info.requested_size = segment.requested;
#endif
            info.allocated = segment.allocated;
            info.active = segment.requested != 0;
            info.owner_private_pool_id = segment.pool;
            info.context_when_allocated = traceback(segment.context);
        }
        return infos;
    }

    std::vector<caching::TraceEntry> get_traces() override
    {
        if (started_process == nullptr)
            return {};
        std::vector<caching::TraceEntry> entries = traces(process().pinned.history(), 0);
        for (caching::TraceEntry &entry : entries)
            entry.device_ = -1;
        return entries;
    }

    void record_external_register(void *pointer, size_t size) override
    {
        if (started_process != nullptr)
            process().pinned.note_registered(pointer, size);
    }

    void record_external_unregister(void *pointer) override
    {
        if (started_process != nullptr)
            process().pinned.note_unregistered(pointer);
    }
#endif

#if MOORAGE_TORCH_FROM(16)
    void create_pool(c10::MempoolId_t id) override
    {
        process().pinned.pools().create(id);
    }

    void begin_allocate_current_thread_to_pool(c10::MempoolId_t id) override
    {
        process().pinned.pools().begin_route(id);
    }

    void end_allocate_current_thread_to_pool(c10::MempoolId_t id) override
    {
        if (!forked)
            process().pinned.pools().end_route(id);
    }

    int get_pool_use_count(c10::MempoolId_t id) override
    {
        return started_process != nullptr ? process().pinned.uses(id) : 0;
    }

    bool retain_pool(c10::MempoolId_t id) override
    {
        return started_process != nullptr && process().pinned.pools().retain(id);
    }

    bool is_host_mem_pool(c10::MempoolId_t id) override
    {
        return started_process != nullptr && process().pinned.pools().uses(id) != 0;
    }
#endif

  private:
    static void *take(size_t size)
    {
        Pinned &pinned = process().pinned;
        // A loader's thread may not have chosen a device, and must not start device 0 for this.
        c10::DeviceIndex device =
            c10::cuda::getDeviceIndexWithPrimaryContext().value_or(c10::cuda::current_device());
        try {
            return pinned.allocate(size, describe(c10::cuda::getCurrentCUDAStream(device)));
        } catch (const Error &failure) {
            TORCH_CHECK_WITH(OutOfMemoryError,
                             failure.status() != MOOR_ERR_OUT_OF_MEMORY &&
                                 failure.status() != MOOR_ERR_TOO_LARGE,
                             "Out of pinned host memory: ", failure.what());
            throw;
        }
    }

    at::HostAllocator *former_; // it may have pinned something before CUDA was started in full
};

} // namespace

void install_host_allocator()
{
    at::setHostAllocator(c10::kCUDA, new HostAllocator(at::getHostAllocator(c10::kCUDA)), 1);
}

} // namespace moorage_torch
