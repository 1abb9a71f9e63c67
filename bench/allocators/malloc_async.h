// cudaMallocAsync with a pool that never releases. The pool is a new one and not the device's
// default, so that nothing is left of the previous run.
#ifndef BENCH_ALLOCATORS_MALLOC_ASYNC_H
#define BENCH_ALLOCATORS_MALLOC_ASYNC_H

#include "allocators/allocator.h"

#include <utility>

namespace bench
{

class MallocAsync
{
  public:
    explicit MallocAsync(Streams streams) : streams_(std::move(streams))
    {
        cudaMemPoolProps properties{};
        properties.allocType = cudaMemAllocationTypePinned;
        properties.location.type = cudaMemLocationTypeDevice;
        check(cudaMemPoolCreate(&pool_, &properties));
        uint64_t never = UINT64_MAX;
        check(cudaMemPoolSetAttribute(pool_, cudaMemPoolAttrReleaseThreshold, &never));
    }

    MallocAsync(const MallocAsync &) = delete;
    MallocAsync &operator=(const MallocAsync &) = delete;

    ~MallocAsync()
    {
        cudaDeviceSynchronize();
        cudaMemPoolTrimTo(pool_, 0);
        cudaMemPoolDestroy(pool_);
    }

    static std::string version()
    {
        int runtime = 0;
        check(cudaRuntimeGetVersion(&runtime));
        return "CUDA runtime " + std::to_string(runtime / 1000) + "." +
               std::to_string(runtime % 1000 / 10);
    }

    void *allocate(size_t size, unsigned stream)
    {
        void *block = nullptr;
        check(cudaMallocFromPoolAsync(&block, size, pool_, streams_[stream]));
        return block;
    }

    void free(void *block, size_t, unsigned stream)
    {
        check(cudaFreeAsync(block, streams_[stream]));
    }

    Usage usage() const
    {
        Usage usage;
        check(cudaMemPoolGetAttribute(pool_, cudaMemPoolAttrReservedMemCurrent, &usage.reserved));
        check(cudaMemPoolGetAttribute(pool_, cudaMemPoolAttrReservedMemHigh, &usage.peak_reserved));
        return usage;
    }

  private:
    Streams streams_;
    cudaMemPool_t pool_ = nullptr;
};

} // namespace bench

#endif
