// Pinned host memory. One case a process, whose CUDA context exists before the clock starts.
//   bench_pinned start WAY GIB   seconds until that much is ready
//   bench_pinned locked          bytes locked for several mixes of blocks
//   bench_pinned warm            nanoseconds for an allocation and its free
#include "common/heap.h"
#include "common/resident.h"
#include "pinned/warm.h"

#include <moorage/host.h>
#include <moorage/stream.h>

#include <functional>
#include <sys/mman.h>

namespace
{

using namespace bench;

// Pageable memory would show here, at a sixth of the rate.
double upload_rate(const void *memory, size_t size)
{
    size_t part = 128 * MiB;
    void *device = nullptr;
    const char *last = static_cast<const char *>(memory) + size - part;
    check(cudaMalloc(&device, part));
    check(cudaMemcpy(device, memory, part, cudaMemcpyHostToDevice));
    Stopwatch watch;
    check(cudaMemcpy(device, last, part, cudaMemcpyHostToDevice));
    double seconds = watch.seconds();
    check(cudaFree(device));
    return static_cast<double>(part) / seconds;
}

moor_pool *pinned_pool(const Heap &heap, size_t size = 0, const moor_host_options *host = nullptr)
{
    moor_pool_options options = MOOR_POOL_OPTIONS_INIT;
    moor_pool *pool = nullptr;
    options.kind = MOOR_PINNED;
    options.size = size;
    options.host = host;
    check(moor_pool_create(heap.context(), &options, &pool));
    return pool;
}

void *allocate(moor_pool *pool, size_t size)
{
    void *block = nullptr;
    check(moor_alloc(pool, size, MOOR_STREAM_IDLE, &block));
    return block;
}

Report timed(size_t size, const std::function<void *()> &get)
{
    Stopwatch watch;
    void *memory = get();
    double seconds = watch.seconds();
    return Report().add("seconds", seconds).add("upload", upload_rate(memory, size));
}

// Meanwhile the process goes on with small copies, as a server would.
Report in_background(const Heap &heap, size_t size)
{
    moor_host_options host = MOOR_HOST_OPTIONS_INIT;
    host.flags = MOOR_HOST_BACKGROUND;
    cudaStream_t stream = first_streams(1)[0];
    void *device = nullptr;
    check(cudaMalloc(&device, MiB));
    double longest = 0;
    Stopwatch watch;
    moor_pool *pool = pinned_pool(heap, size, &host);
    void *first = allocate(pool, 128 * MiB);
    double first_seconds = watch.seconds();
    while (moor_pool_wait(pool, 1) == MOOR_ERR_BUSY) {
        Stopwatch copy;
        check(cudaMemcpyAsync(device, first, 4 * KiB, cudaMemcpyHostToDevice, stream));
        check(cudaStreamSynchronize(stream));
        longest = std::max(longest, copy.seconds());
    }
    check(moor_pool_wait(pool, 0));
    double seconds = watch.seconds();
    return Report()
        .add("seconds", seconds)
        .add("upload", upload_rate(first, size))
        .add("first_block", first_seconds)
        .add("longest_copy", longest);
}

Report start(const std::string &way, size_t size)
{
    if (way == "cudaHostAlloc") {
        return timed(size, [&] {
            void *memory = nullptr;
            check(cudaHostAlloc(&memory, size, cudaHostAllocDefault));
            return memory;
        });
    }
    Heap heap("cuda");
    moor_host_options host = MOOR_HOST_OPTIONS_INIT;
    if (way == "background")
        return in_background(heap, size);
    if (way == "default" || way == "small-pages") {
        host.huge_pages = way == "default" ? MOOR_HUGE_DEFAULT : MOOR_HUGE_NONE;
        return timed(size, [&] { return allocate(pinned_pool(heap, 0, &host), size); });
    }
    if (way != "memfd" && way != "memfd-joined")
        throw std::invalid_argument("no such way: " + way);
    host.flags = MOOR_HOST_SHARED_FILE;
    host.fd = memfd_create("bench", 0);
    if (way == "memfd-joined")
        pinned_pool(heap, size, &host);
    return timed(size, [&] { return allocate(pinned_pool(heap, size, &host), size); });
}

void report_locked(const char *name, size_t count, size_t least, size_t most)
{
    Heap heap("cuda");
    Random random(1);
    moor_stats stats = MOOR_STATS_INIT;
    moor_pool *pool = pinned_pool(heap);
    double before = resident_bytes();
    for (size_t i = 0; i < count; i++)
        allocate(pool, least == most ? least : log_uniform(random, least, most));
    check(moor_pool_stats(pool, &stats));
    Report()
        .add("name", name)
        .add("blocks", count)
        .add("requested", stats.requested)
        .add("locked", stats.locked)
        .add("resident", resident_bytes() - before)
        .print();
}

void locked()
{
    report_locked("1 GiB + 4 KiB", 1, GiB + 4 * KiB, GiB + 4 * KiB);
    report_locked("4.5 GiB", 1, 9 * GiB / 2, 9 * GiB / 2);
    report_locked("100 of 36 MiB", 100, 36 * MiB, 36 * MiB);
    report_locked("1,000 of 1.1 MB", 1000, 1100000, 1100000);
    report_locked("20,000 of 20 kB", 20000, 20000, 20000);
    report_locked("2,000 of 1 KiB to 8 MiB", 2000, KiB, 8 * MiB);
}

void warm()
{
    Heap heap("cuda");
    moor_pool *pool = nullptr;
    moor_stream *stream = nullptr;
    check(moor_pool_default(heap.context(), MOOR_PINNED, 0, &pool));
    check(moor_stream_create(heap.context(), 0, &stream));
    report_warm([&](size_t size) { heap.free(allocate(pool, size), MOOR_STREAM_IDLE); },
                [&](size_t size) { heap.free(allocate(pool, size), stream); });
}

} // namespace

int main(int argc, char **argv)
{
    return report_failures([&] {
        std::vector<std::string> words(argv + 1, argv + argc);
        check(cudaFree(nullptr));
        if (words.size() == 3 && words[0] == "start")
            start(words[1], std::stoul(words[2]) * GiB).print();
        else if (words == std::vector<std::string>{"locked"})
            locked();
        else if (words == std::vector<std::string>{"warm"})
            warm();
        else
            throw std::invalid_argument("expected start WAY GIB, locked or warm");
    });
}
