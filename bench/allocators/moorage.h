// Moorage's default device pool, on attached streams or on raw handles.
#ifndef BENCH_ALLOCATORS_MOORAGE_H
#define BENCH_ALLOCATORS_MOORAGE_H

#include "allocators/allocator.h"
#include "common/heap.h"

#include <moorage/stream.h>

namespace bench
{

enum class Handles {
    announced, // attached, with moor_set_captures_announced
    attached,
    raw
};

template <Handles handles>
class Moorage
{
  public:
    explicit Moorage(const Streams &streams, size_t slack = 0) : heap_("cuda", slack)
    {
        check(moor_set_captures_announced(heap_.context(), handles == Handles::announced));
        for (cudaStream_t native : streams) {
            moor_stream *stream = nullptr;
            if constexpr (handles == Handles::raw)
                stream = moor_stream_raw(native);
            else
                check(moor_stream_attach(heap_.context(), 0, native, &stream));
            streams_.push_back(stream);
        }
    }

    static std::string version()
    {
        return std::string("Moorage ") + moor_version();
    }

    void *allocate(size_t size, unsigned stream)
    {
        return heap_.allocate(size, streams_[stream]);
    }

    void free(void *block, size_t, unsigned stream)
    {
        heap_.free(block, streams_[stream]);
    }

    void set_limit(size_t limit)
    {
        heap_.set_limit(limit);
    }

    Usage usage() const
    {
        moor_stats stats = heap_.stats();
        return {stats.reserved, stats.peak_reserved, stats.pages_moved, stats.stream_waits,
                stats.host_waits};
    }

  private:
    Heap heap_;
    std::vector<moor_stream *> streams_;
};

} // namespace bench

#endif
