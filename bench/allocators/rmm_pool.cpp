// RMM's pool over its plain cudaMalloc resource, starting empty.
#include "common/worker.h"

#include <rmm/mr/device/cuda_memory_resource.hpp>
#include <rmm/mr/device/pool_memory_resource.hpp>
#include <rmm/mr/device/statistics_resource_adaptor.hpp>
#include <rmm/version_config.hpp>

namespace
{

class RmmPool
{
  public:
    explicit RmmPool(bench::Streams streams) : streams_(std::move(streams))
    {
    }

    static std::string version()
    {
        return "RMM " + std::to_string(RMM_VERSION_MAJOR) + "." + std::to_string(RMM_VERSION_MINOR);
    }

    void *allocate(size_t size, unsigned stream)
    {
        return pool_.allocate_async(size, rmm::cuda_stream_view(streams_[stream]));
    }

    void free(void *block, size_t size, unsigned stream)
    {
        pool_.deallocate_async(block, size, rmm::cuda_stream_view(streams_[stream]));
    }

    bench::Usage usage() const
    {
        auto bytes = counted_.get_bytes_counter();
        return {static_cast<uint64_t>(bytes.value), static_cast<uint64_t>(bytes.peak)};
    }

  private:
    // The counter sits below the pool, where it costs only growth.
    using Counted = rmm::mr::statistics_resource_adaptor<rmm::mr::cuda_memory_resource>;

    bench::Streams streams_;
    rmm::mr::cuda_memory_resource plain_;
    Counted counted_{&plain_};
    rmm::mr::pool_memory_resource<Counted> pool_{&counted_, 0};
};

} // namespace

int main()
{
    return bench::Worker<RmmPool>::serve();
}
