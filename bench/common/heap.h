// A Moorage context with the default pool of device 0.
#ifndef BENCH_COMMON_HEAP_H
#define BENCH_COMMON_HEAP_H

#include <moorage/moorage.h>

#include <memory>
#include <stdexcept>
#include <string>

namespace bench
{

[[noreturn]] [[gnu::noinline]] inline void fail(moor_status status)
{
    throw std::runtime_error(std::string(moor_status_name(status)) + ": " + moor_error_message());
}

inline void check(moor_status status)
{
    if (status != MOOR_OK)
        fail(status);
}

class Heap
{
  public:
    explicit Heap(const char *backend, size_t slack = 0)
    {
        moor_options options = MOOR_OPTIONS_INIT;
        options.backend = backend;
        options.slack = slack;
        moor_context *opened = nullptr;
        check(moor_open(&options, &opened));
        context_.reset(opened);
        check(moor_pool_default(opened, MOOR_DEVICE, 0, &pool_));
    }

    moor_context *context() const
    {
        return context_.get();
    }

    void *allocate(size_t size, moor_stream *stream)
    {
        void *block = nullptr;
        check(moor_alloc(pool_, size, stream, &block));
        return block;
    }

    void free(void *block, moor_stream *stream)
    {
        check(moor_free(context(), block, stream));
    }

    void set_limit(size_t limit)
    {
        check(moor_pool_set_limit(pool_, limit));
    }

    moor_stats stats() const
    {
        moor_stats stats = MOOR_STATS_INIT;
        check(moor_pool_stats(pool_, &stats));
        return stats;
    }

  private:
    std::unique_ptr<moor_context, decltype(&moor_close)> context_{nullptr, moor_close};
    moor_pool *pool_ = nullptr;
};

} // namespace bench

#endif
