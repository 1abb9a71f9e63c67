// Moorage behind RMM's interface, on attached streams, called as RMM's own pool is.
#include "allocators/moorage.h"
#include "common/worker.h"

#include <moorage/rmm.hpp>

#include <list>

namespace
{

using bench::check;

// The default context cannot be closed, so a trim and a reset stand in for a new pool.
class MoorageRmm
{
  public:
    explicit MoorageRmm(bench::Streams streams) : streams_(std::move(streams))
    {
        moor_context *context = nullptr;
        check(moor_context_default(&context));
        check(moor_pool_default(context, MOOR_DEVICE, 0, &pool_));
        check(moor_pool_reset_peaks(pool_));
        for (cudaStream_t stream : streams_)
            attachments_.emplace_back(stream);
    }

    MoorageRmm(const MoorageRmm &) = delete;
    MoorageRmm &operator=(const MoorageRmm &) = delete;

    ~MoorageRmm()
    {
        (void)moor_pool_trim(pool_, 0);
    }

    static std::string version()
    {
        return bench::Moorage<bench::Handles::attached>::version();
    }

    void *allocate(size_t size, unsigned stream)
    {
        return resource_.allocate_async(size, rmm::cuda_stream_view(streams_[stream]));
    }

    void free(void *block, size_t size, unsigned stream)
    {
        resource_.deallocate_async(block, size, rmm::cuda_stream_view(streams_[stream]));
    }

    bench::Usage usage() const
    {
        moor_stats stats = MOOR_STATS_INIT;
        check(moor_pool_stats(pool_, &stats));
        return {stats.reserved, stats.peak_reserved};
    }

  private:
    bench::Streams streams_;
    moorage::rmm_resource resource_;
    std::list<moorage::rmm_attachment> attachments_;
    moor_pool *pool_ = nullptr;
};

} // namespace

int main()
{
    return bench::Worker<MoorageRmm>::serve();
}
