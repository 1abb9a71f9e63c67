// PyTorch's caching allocator. PYTORCH_CUDA_ALLOC_CONF chooses between its two modes.
// With BENCH_ADAPTER, the same calls reach Moorage.
#include "allocators/pytorch_adapter.h"
#include "common/worker.h"

#include <c10/core/AllocatorConfig.h>
#include <c10/cuda/CUDACachingAllocator.h>

namespace
{

namespace caching = c10::cuda::CUDACachingAllocator;

// There is one allocator in a process, so a new one is the old one with its cache emptied.
class PyTorch
{
  public:
    explicit PyTorch(bench::Streams streams) : streams_(std::move(streams))
    {
#ifdef BENCH_ADAPTER
        bench::restart_adapter(streams_);
#endif
        caching::init(c10::cuda::device_count());
        if (usage().reserved != 0)
            throw std::runtime_error("PyTorch kept memory from the previous run");
        caching::resetPeakStats(0);
    }

    PyTorch(const PyTorch &) = delete;
    PyTorch &operator=(const PyTorch &) = delete;

    ~PyTorch()
    {
        bench::report_failures([] {
            caching::setMemoryFraction(1, 0);
            caching::emptyCache();
        });
    }

    // Names the mode that the library itself reports, in case it ignored the setting.
    static std::string version()
    {
        bool expandable =
            c10::CachingAllocator::AcceleratorAllocatorConfig::use_expandable_segments();
        return std::string("PyTorch " BENCH_TORCH_VERSION ", ") + caching::name() +
               " allocator, expandable segments " + (expandable ? "on" : "off");
    }

    void *allocate(size_t size, unsigned stream)
    {
        return caching::raw_alloc_with_stream(size, streams_[stream]);
    }

    void free(void *block, size_t, unsigned)
    {
        caching::raw_delete(block);
    }

    void set_limit(size_t limit)
    {
        size_t free_bytes = 0;
        size_t total = 0;
        bench::check(cudaMemGetInfo(&free_bytes, &total));
        caching::setMemoryFraction(
            static_cast<double>(std::min(limit, total)) / static_cast<double>(total), 0);
    }

    bench::Usage usage() const
    {
        constexpr auto ALL = static_cast<size_t>(c10::CachingAllocator::StatType::AGGREGATE);
        auto reserved = caching::getDeviceStats(0).reserved_bytes[ALL];
        return {static_cast<uint64_t>(reserved.current), static_cast<uint64_t>(reserved.peak)};
    }

  private:
    bench::Streams streams_;
};

} // namespace

int main()
{
#ifdef BENCH_ADAPTER
    bench::install_adapter();
#endif
    return bench::Worker<PyTorch>::serve();
}
