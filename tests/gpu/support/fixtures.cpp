#include "support/fixtures.h"

#include <atomic>
#include <cmath>

Fixture::Fixture(size_t slack)
{
    // An earlier case that failed may have left an error, which is not this one's.
    cudaGetLastError();
    load_kernels();
    moor_options options = MOOR_OPTIONS_INIT;
    options.backend = "cuda";
    options.slack = slack;
    CHECK_OK(moor_open(&options, &context));
    use_default_pool(MOOR_DEVICE);
}

Fixture::~Fixture()
{
    if (context)
        moor_close(context);
    for (cudaStream_t native : raw_streams_)
        cudaStreamDestroy(native);
}

Stream Fixture::attached_stream()
{
    moor_stream *stream = nullptr;
    CHECK_OK(moor_stream_create(context, 0, &stream));
    return {static_cast<cudaStream_t>(moor_stream_native(stream)), stream};
}

Stream Fixture::raw_stream()
{
    cudaStream_t native = nullptr;
    CHECK_OK(cudaStreamCreateWithFlags(&native, cudaStreamNonBlocking));
    raw_streams_.push_back(native);
    return {native, moor_stream_raw(native)};
}

void Fixture::use_default_pool(moor_kind kind)
{
    CHECK_OK(moor_pool_default(context, kind, 0, &pool));
}

void Fixture::use_new_pool(const moor_pool_options &options)
{
    CHECK_OK(moor_pool_create(context, &options, &pool));
}

Block Fixture::stamp(void *pointer, size_t size, Stream stream)
{
    static std::atomic<uint32_t> last_seed;
    Block block = {pointer, size, ++last_seed};
    queue_fill(stream.native, block);
    return block;
}

Block Fixture::filled(size_t size, Stream stream) const
{
    void *pointer = nullptr;
    CHECK_OK(moor_alloc(pool, size, stream.moor, &pointer));
    return stamp(pointer, size, stream);
}

std::vector<Block> Fixture::filled_until_refused(size_t size, size_t room, Stream stream) const
{
    std::vector<Block> blocks;
    moor_status status = MOOR_OK;
    while (status == MOOR_OK && blocks.size() <= room / size) {
        void *pointer = nullptr;
        status = moor_alloc(pool, size, stream.moor, &pointer);
        if (status == MOOR_OK)
            blocks.push_back(stamp(pointer, size, stream));
    }
    CHECK_THAT(status, ==, MOOR_ERR_OUT_OF_MEMORY);
    return blocks;
}

void Fixture::free(const Block &block, Stream stream) const
{
    CHECK_OK(moor_free(context, block.pointer, stream.moor));
}

void Fixture::verify_and_free(const Block &block, Stream stream) const
{
    queue_verify(stream.native, block);
    free(block, stream);
}

moor_pool *Fixture::device_pool() const
{
    moor_pool *found = nullptr;
    CHECK_OK(moor_pool_default(context, MOOR_DEVICE, 0, &found));
    return found;
}

moor_stats Fixture::stats() const
{
    moor_stats stats = MOOR_STATS_INIT;
    CHECK_OK(moor_pool_stats(pool, &stats));
    return stats;
}

size_t Fixture::reserved_after_trim() const
{
    CHECK_OK(moor_pool_trim(pool, 0));
    return stats().reserved;
}

void order_after(Stream waiter, Stream first)
{
    cudaEvent_t event = nullptr;
    CHECK_OK(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
    CHECK_OK(cudaEventRecord(event, first.native));
    CHECK_OK(cudaStreamWaitEvent(waiter.native, event, 0));
    CHECK_OK(cudaEventDestroy(event));
}

size_t free_device_bytes()
{
    size_t free_bytes = 0;
    size_t total_bytes = 0;
    CHECK_OK(cudaMemGetInfo(&free_bytes, &total_bytes));
    return free_bytes;
}

size_t log_uniform(std::mt19937 &random, size_t least, size_t most)
{
    double ratio = static_cast<double>(most) / static_cast<double>(least);
    double share = std::uniform_real_distribution<double>()(random);
    return static_cast<size_t>(static_cast<double>(least) * std::pow(ratio, share));
}
