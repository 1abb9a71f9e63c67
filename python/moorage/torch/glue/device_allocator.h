// PyTorch's CUDA allocator interface. Its methods are spread by subject over device_allocator.cpp,
// reports.cpp, pools.cpp and sharing.cpp.
#ifndef MOORAGE_TORCH_GLUE_DEVICE_ALLOCATOR_H
#define MOORAGE_TORCH_GLUE_DEVICE_ALLOCATOR_H

#include "process.h"
#include "workspaces.h"

namespace moorage_torch
{

namespace caching = c10::cuda::CUDACachingAllocator;
using c10::DeviceIndex;
using c10::MempoolId_t;

class DeviceAllocator final : public caching::CUDAAllocator
{
  public:
    explicit DeviceAllocator(caching::CUDAAllocator *native);

    std::string name() override;
    void init(int device_count) override;
    bool initialized() override;
    void enable(bool value) override;
    bool isEnabled() const override;
    c10::DataPtr allocate(size_t size) override;
    void *raw_alloc(size_t size) override;
    void *raw_alloc_with_stream(size_t size, cudaStream_t stream) override;
    void raw_delete(void *pointer) override;
    c10::DeleterFnPtr raw_deleter() const override;
    void copy_data(void *to, const void *from, size_t size) const override;
    using caching::CUDAAllocator::recordStream;
    void recordStream(const c10::DataPtr &pointer, c10::cuda::CUDAStream stream) override;
    void emptyCache(MempoolId_t id) override;
    double getMemoryFraction(DeviceIndex device) override;
    void setMemoryFraction(double fraction, DeviceIndex device) override;
    void cacheInfo(DeviceIndex device, size_t *largest) override;
    void attachOutOfMemoryObserver(caching::OutOfMemoryObserver observer) override;

    caching::DeviceStats getDeviceStats(DeviceIndex device) override;
    void resetAccumulatedStats(DeviceIndex device) override;
    void resetPeakStats(DeviceIndex device) override;
    std::vector<caching::StreamSegmentSize> getExpandableSegmentSizes(DeviceIndex device) override;
    bool isHistoryEnabled() override;
    void recordAnnotation(const std::vector<std::pair<std::string, std::string>> &fields) override;
    void pushCompileContext(std::string &context) override;
    void popCompileContext() override;
    void setUserMetadata(const std::string &metadata) override;
    std::string getUserMetadata() override;
    void attachAllocatorTraceTracker(caching::AllocatorTraceTracker tracker) override;

    void releasePool(DeviceIndex device, MempoolId_t id) override;
    int getPoolUseCount(DeviceIndex device, MempoolId_t id) override;
    void setNoSplit(DeviceIndex device, MempoolId_t id) override;
    void beginAllocateToPool(DeviceIndex device, MempoolId_t id,
                             std::function<bool(cudaStream_t)> filter) override;
    void endAllocateToPool(DeviceIndex device, MempoolId_t id) override;
    bool checkPoolLiveAllocations(DeviceIndex device, MempoolId_t id,
                                  const std::unordered_set<void *> &expected) override;
    std::shared_ptr<caching::AllocatorState> getCheckpointState(DeviceIndex device,
                                                                MempoolId_t id) override;
    caching::CheckpointDelta
    setCheckpointPoolState(DeviceIndex device,
                           std::shared_ptr<caching::AllocatorState> state) override;

    void *getBaseAllocation(void *pointer, size_t *size) override;
    caching::ShareableHandle shareIpcHandle(void *pointer) override;
    std::shared_ptr<void> getIpcDevPtr(std::string handle) override;
    void enablePeerAccess(DeviceIndex device, DeviceIndex reached) override;
    cudaError_t memcpyAsync(void *to, int to_device, const void *from, int from_device, size_t size,
                            cudaStream_t stream, bool peers) override;

    // These override from 2.11 on.
    caching::SnapshotInfo snapshot(MempoolId_t id, bool include_traces);
    void recordHistory(bool enabled, caching::CreateContextFn recorder, size_t most_entries,
                       caching::RecordContext when, bool clear,
                       const std::vector<std::string> &skipped);
    void createOrIncrefPool(DeviceIndex device, MempoolId_t id,
                            std::shared_ptr<caching::CUDAAllocator> allocator);
    void setUseOnOOM(DeviceIndex device, MempoolId_t id, bool use);

#if !MOORAGE_TORCH_FROM(11)
    caching::SnapshotInfo snapshot(MempoolId_t id) override
    {
        return snapshot(id, true);
    }

    void recordHistory(bool enabled, caching::CreateContextFn recorder, size_t most_entries,
                       caching::RecordContext when, bool clear) override
    {
        recordHistory(enabled, recorder, most_entries, when, clear, {});
    }

    // The caller keeps the allocator alive, as it does for PyTorch's own pools.
    void createOrIncrefPool(DeviceIndex device, MempoolId_t id,
                            caching::CUDAAllocator *allocator) override
    {
        createOrIncrefPool(device, id, {allocator, [](caching::CUDAAllocator *) {}});
    }

    void setUseOnOOM(DeviceIndex device, MempoolId_t id) override
    {
        setUseOnOOM(device, id, true);
    }
#endif

    // These override what releases after 2.11 have added, each from its own release on.
    bool supportsUserMetadata();
    void annotateMemory(const void *pointer, const std::string &metadata);
    c10::DataPtr allocateWithAddress(size_t size, void *address);
    std::shared_ptr<c10::GatheredContext> getContextForPointer(const void *pointer);
    void attachOomRejectionObserver(std::function<void(int64_t, size_t, size_t, size_t)> observer);
#if MOORAGE_TORCH_FROM(16)
    void restoreExpandableSegment(DeviceIndex device, cudaStream_t stream, MempoolId_t id,
                                  bool small, size_t address, size_t size, size_t page_size,
                                  caching::Expandable_Segments_Handle_Type handles,
                                  const std::vector<std::pair<size_t, size_t>> &mapped) override;
#endif

  private:
    caching::CUDAAllocator &native();
    DeviceIndex current_device() const;
    void check_device(DeviceIndex device) const;
    void *take(size_t size, const Stream &stream);
    void *take_on_current_stream(size_t size, DeviceIndex device);
    void *take_for_kernel(size_t size, DeviceIndex device, bool raw);
    [[noreturn]] void out_of_memory(size_t size, Stream stream, const char *cause);

    caching::CUDAAllocator *native_; // opens the tensors that processes without Moorage send
    Workspaces workspaces_;
    std::atomic<int> device_count_{0};
    std::atomic<bool> caching_;

    std::mutex lock_; // guards the rest; nothing is called under it
    std::vector<caching::OutOfMemoryObserver> observers_;
    std::map<DeviceIndex, double> fractions_;
};

void delete_block(void *pointer) noexcept;

// reports.cpp. The host allocator needs these too.
History::Settings history_settings(bool enabled, caching::CreateContextFn recorder,
                                   size_t most_entries, caching::RecordContext when);
std::vector<caching::TraceEntry> traces(History &history, int device);

inline std::shared_ptr<c10::GatheredContext> traceback(const Context &context)
{
    return std::static_pointer_cast<c10::GatheredContext>(context);
}

} // namespace moorage_torch

#endif
