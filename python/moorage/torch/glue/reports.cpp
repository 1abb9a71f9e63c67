// Statistics, history and snapshots in PyTorch's types.
#include "device_allocator.h"

namespace moorage_torch
{
namespace
{

using c10::CachingAllocator::Stat;
using caching::TraceEntry;

static_assert(int(Action::FREE_COMPLETED) == TraceEntry::FREE_COMPLETED &&
              int(Action::SEGMENT_MAP) == TraceEntry::SEGMENT_MAP &&
              int(Action::OOM) == TraceEntry::OOM);
#if MOORAGE_TORCH_FROM(14)
static_assert(int(Action::ANNOTATE) == TraceEntry::ANNOTATE);
#endif
static_assert(int(Detail::LIVE_BLOCKS) == int(caching::RecordContext::STATE) &&
              int(Detail::FREES) == int(caching::RecordContext::ALL));
static_assert(SMALL == size_t(c10::CachingAllocator::StatType::SMALL_POOL) &&
              CLASSES == size_t(c10::CachingAllocator::StatType::NUM_TYPES));

std::atomic<bool> has_tracker;

TraceEntry trace_entry(const Entry &entry)
{
    return {static_cast<TraceEntry::Action>(entry.action),
            static_cast<DeviceIndex>(entry.device),
            entry.address,
            entry.size,
            static_cast<cudaStream_t>(entry.stream),
            entry.pool,
            c10::getApproximateTime(),
            traceback(entry.context),
            entry.compile_context,
            entry.metadata};
}

caching::SegmentInfo segment_info(const TiledSegment &segment, int device)
{
    caching::SegmentInfo info;
    info.device = static_cast<DeviceIndex>(device);
#if MOORAGE_TORCH_FROM(11)
    info.registration_counter = segment.order;
#endif
    info.address = segment.address;
    info.total_size = segment.size;
    info.stream = static_cast<cudaStream_t>(segment.stream);
    info.is_large = !segment.small;
    info.is_expandable = segment.mapped;
#if MOORAGE_TORCH_FROM(16)
    if (segment.mapped) {
        info.expandable_segment_base = segment.space;
        info.expandable_reservation_size = segment.space_size;
        info.expandable_segment_size = size_t{2} << 20;
    }
#endif
    info.owner_private_pool_id = segment.pool;
    for (const Span &span : segment.spans) {
        caching::BlockInfo &block = info.blocks.emplace_back();
        block.size = span.size;
        block.requested_size = span.requested;
        block.allocated = block.active = span.requested != 0;
        block.context_when_allocated = traceback(span.context);
        info.requested_size += span.requested;
        info.allocated_size += block.allocated ? span.size : 0;
    }
    info.active_size = info.allocated_size;
    return info;
}

// What applies under Moorage, whatever the variables say.
caching::AllocatorConfigInfo settings()
{
    using Config = c10::CachingAllocator::AcceleratorAllocatorConfig;
    caching::AllocatorConfigInfo info{};
    info.max_split_size = SIZE_MAX;
    info.expandable_segments = started_process != nullptr && heap().maps_pages();
    info.pinned_num_register_threads = 1;
    info.pinned_use_host_register = true;
    info.last_allocator_settings = Config::last_allocator_settings();
    info.roundup_power2_divisions.resize(Config::roundup_power2_divisions().size());
    return info;
}

void add_traces(caching::SnapshotInfo &info, int devices)
{
    for (int device = 0; device < devices; device++)
        info.device_traces[device] = traces(heap().history(), device);
    for (const Annotation &annotation : heap().history().annotations()) {
        auto &entry =
            info.external_annotations.emplace_back(static_cast<DeviceIndex>(annotation.device), 0);
        entry.time_.t_ = annotation.microseconds;
        entry.metadata_.insert(annotation.fields.begin(), annotation.fields.end());
    }
}

} // namespace

History::Settings history_settings(bool enabled, caching::CreateContextFn recorder,
                                   size_t most_entries, caching::RecordContext when)
{
    History::Settings settings{enabled, nullptr, static_cast<Detail>(when),
                               std::max<size_t>(most_entries, 1), 0};
    if (recorder != nullptr)
        settings.gather = recorder;
    return settings;
}

std::vector<TraceEntry> traces(History &history, int device)
{
    std::vector<TraceEntry> entries;
    for (const Entry &entry : history.entries(device))
        entries.emplace_back(trace_entry(entry)).time_.t_ = entry.microseconds;
    return entries;
}

caching::DeviceStats DeviceAllocator::getDeviceStats(DeviceIndex device)
{
    check_device(device);
    Statistics counted = heap().statistics(device);
    caching::DeviceStats stats;
    for (size_t i = 0; i < CLASSES; i++) {
        stats.allocation[i] = stats.active[i] = convert<Stat>(counted.live[i].blocks);
        stats.allocated_bytes[i] = stats.active_bytes[i] = convert<Stat>(counted.live[i].rounded);
        stats.requested_bytes[i] = convert<Stat>(counted.live[i].requested);
        stats.segment[i] = convert<Stat>(counted.held[i].segments);
        stats.reserved_bytes[i] = convert<Stat>(counted.held[i].reserved);
    }
    stats.num_alloc_retries = counted.retries;
    stats.num_ooms = counted.failures;
    stats.num_device_alloc = counted.pages.added;
    stats.num_device_free = counted.pages.removed;
    stats.max_split_size = -1;
    return stats;
}

void DeviceAllocator::resetAccumulatedStats(DeviceIndex device)
{
    check_device(device);
    heap().reset_statistics(device, Reset::TOTALS);
}

void DeviceAllocator::resetPeakStats(DeviceIndex device)
{
    check_device(device);
    heap().reset_statistics(device, Reset::PEAKS);
}

caching::SnapshotInfo DeviceAllocator::snapshot(MempoolId_t id, bool include_traces)
{
    // Under that hook, a process group attaches a tracker, and each of its communicators registers
    // a whole snapshot. The group's constructor has started threads, and so must not throw.
    if (id == MempoolId_t{} && has_tracker)
        refuse_nccl_hook();
    caching::SnapshotInfo info;
    info.config_metadata = settings();
    int devices = device_count_;
    if (devices == 0)
        return info;
    // The segments come first, since looking at them brings the history up to date.
    std::vector<size_t> active(devices);
    for (int device = 0; device < devices; device++) {
        for (const TiledSegment &segment : heap().snapshot(device, id))
            active[device] += info.segments.emplace_back(segment_info(segment, device)).active_size;
    }
    if (include_traces) {
        info.device_traces.resize(devices);
        add_traces(info, devices);
    }
    for (int device = 0; device < devices; device++)
        heap().history().record({Action::SNAPSHOT, device, 0, active[device], nullptr, id},
                                nullptr);
    return info;
}

std::vector<caching::StreamSegmentSize>
DeviceAllocator::getExpandableSegmentSizes(DeviceIndex device)
{
    check_device(device);
    std::map<std::pair<void *, bool>, size_t> mapped;
    for (const TiledSegment &segment : heap().snapshot(device, {})) {
        if (segment.mapped && segment.stream != nullptr)
            mapped[{segment.stream, segment.small}] += segment.size;
    }
    std::vector<caching::StreamSegmentSize> sizes;
    sizes.reserve(mapped.size());
    for (const auto &[key, size] : mapped)
        sizes.emplace_back(static_cast<cudaStream_t>(key.first), key.second, size);
    return sizes;
}

bool DeviceAllocator::isHistoryEnabled()
{
    return started_process != nullptr && heap().history().enabled();
}

void DeviceAllocator::recordHistory(bool enabled, caching::CreateContextFn recorder,
                                    size_t most_entries, caching::RecordContext when, bool clear,
                                    [[maybe_unused]] const std::vector<std::string> &skipped)
{
    History::Settings wanted = history_settings(enabled, recorder, most_entries, when);
#if MOORAGE_TORCH_FROM(11)
    for (const std::string &action : skipped)
        wanted.skipped |= 1U << c10::CachingDeviceAllocator::parseTraceEntryAction(action);
#endif
    if (enabled || started_process != nullptr)
        heap().configure_history(wanted, clear);
}

void DeviceAllocator::recordAnnotation(
    const std::vector<std::pair<std::string, std::string>> &fields)
{
    if (isHistoryEnabled())
        heap().history().annotate(current_device(), fields);
}

void DeviceAllocator::pushCompileContext(std::string &context)
{
    History::labels().compile_contexts.push_back(context);
}

void DeviceAllocator::popCompileContext()
{
    if (auto &contexts = History::labels().compile_contexts; !contexts.empty())
        contexts.pop_back();
}

bool DeviceAllocator::supportsUserMetadata()
{
    return true;
}

void DeviceAllocator::setUserMetadata(const std::string &metadata)
{
    History::labels().metadata = metadata;
}

std::string DeviceAllocator::getUserMetadata()
{
    return History::labels().metadata;
}

void DeviceAllocator::annotateMemory(const void *pointer, const std::string &metadata)
{
    heap().annotate(pointer, metadata);
}

std::shared_ptr<c10::GatheredContext> DeviceAllocator::getContextForPointer(const void *pointer)
{
    moor_info info = MOOR_INFO_INIT;
    if (moor_lookup(heap().context(), pointer, 1, &info) != MOOR_OK)
        return nullptr;
    return traceback(heap().history().context_of(info.base));
}

void DeviceAllocator::attachAllocatorTraceTracker(caching::AllocatorTraceTracker tracker)
{
    has_tracker = true;
    heap().attach_tracker(
        [tracker = std::move(tracker)](const Entry &entry) { tracker(trace_entry(entry)); });
}

} // namespace moorage_torch
