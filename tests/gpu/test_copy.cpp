// Copies, fills and batches among real memory of every kind, read back by the runtime.
#include "support/fixtures.h"
#include "support/stall.h"

#include <moorage/copy.h>
#include <moorage/host.h>

#include <algorithm>
#include <cstring>
#include <future>

namespace
{

using Bytes = std::vector<char>;

Bytes random_bytes(size_t size, std::mt19937 &random)
{
    Bytes bytes(size);
    uint64_t state = random();
    for (char &byte : bytes)
        byte = static_cast<char>((state = state * 6364136223846793005U + 1) >> 56);
    return bytes;
}

// The runtime refuses to cross a boundary, so host memory is read directly.
struct Area {
    char *base;
    bool on_device;
    Bytes model;

    Area(void *memory, bool device, size_t size, std::mt19937 &random)
        : base(static_cast<char *>(memory)), on_device(device), model(random_bytes(size, random))
    {
        if (on_device)
            CHECK_OK(cudaMemcpy(base, model.data(), size, cudaMemcpyDefault));
        else
            std::memcpy(base, model.data(), size);
        CHECK_OK(cudaStreamSynchronize(nullptr));
    }

    bool right() const
    {
        if (!on_device)
            return std::memcmp(base, model.data(), model.size()) == 0;
        Bytes found(model.size());
        CHECK_OK(cudaMemcpy(found.data(), base, found.size(), cudaMemcpyDefault));
        return found == model;
    }
};

moor_transfer planned(Area &to, size_t to_offset, const Area &from, size_t from_offset, size_t size)
{
    std::memcpy(&to.model[to_offset], &from.model[from_offset], size);
    return {to.base + to_offset, from.base + from_offset, size};
}

Area pool_area(const Fixture &fixture, moor_kind kind, size_t size, std::mt19937 &random)
{
    moor_pool *pool = nullptr;
    void *block = nullptr;
    CHECK_OK(moor_pool_default(fixture.context, kind, 0, &pool));
    CHECK_OK(moor_alloc(pool, size, MOOR_STREAM_IDLE, &block));
    return {block, kind == MOOR_DEVICE, size, random};
}

void run_batch(const Fixture &fixture, const std::vector<moor_transfer> &list, Stream stream,
               moor_batch_method method = MOOR_BATCH_DEFAULT, uint32_t width = 0)
{
    moor_batch_options options = MOOR_BATCH_OPTIONS_INIT;
    options.method = method;
    options.width = width;
    CHECK_OK(moor_copy_batch(fixture.context, list.data(), list.size(), stream.moor, &options));
}

// All of both areas, cut at random, with gaps that vary the mutual alignment.
std::vector<moor_transfer> shreds(Area &to, const Area &from, size_t largest, std::mt19937 &random)
{
    std::vector<moor_transfer> list;
    for (size_t to_offset = 0, from_offset = 0;;) {
        size_t size = log_uniform(random, 1, largest);
        to_offset += random() % 40;
        from_offset += random() % 40;
        if (std::max(to_offset, from_offset) + size > to.model.size())
            break;
        list.push_back(planned(to, to_offset, from, from_offset, size));
        to_offset += size;
        from_offset += size;
    }
    std::shuffle(list.begin(), list.end(), random);
    return list;
}

std::mt19937 seeded(unsigned seed)
{
    return std::mt19937(seed);
}

void the_kernel_copies_any_size_at_any_alignment()
{
    std::mt19937 random = seeded(1);
    Fixture fixture;
    Stream stream = fixture.attached_stream();
    Area areas[] = {pool_area(fixture, MOOR_PINNED, 8 * MiB, random),
                    pool_area(fixture, MOOR_DEVICE, 8 * MiB, random),
                    pool_area(fixture, MOOR_DEVICE, 8 * MiB, random)};
    for (size_t largest : {size_t{100}, 10 * KiB, 2 * MiB}) {
        for (uint32_t from = 0; from < 3; from++) {
            Area &to = areas[(from + 1) % 3];
            run_batch(fixture, shreds(to, areas[from], largest, random), stream, MOOR_BATCH_KERNEL,
                      largest == 10 * KiB ? 1 + from * 100 : 0);
            CHECK_OK(cudaStreamSynchronize(stream.native));
            CHECK(to.right());
        }
    }
}

void every_kind_of_memory_reaches_every_other()
{
    constexpr size_t SIZE = 2 * MiB;
    std::mt19937 random = seeded(2);
    Bytes pageable(SIZE);
    Bytes patchwork(SIZE);
    Fixture fixture;
    void *plain[3] = {};
    CHECK_OK(cudaMalloc(&plain[0], SIZE));
    CHECK_OK(cudaMallocManaged(&plain[1], SIZE));
    CHECK_OK(cudaHostAlloc(&plain[2], SIZE, cudaHostAllocDefault));
    char *patch = patchwork.data();
    CHECK_OK(cudaHostRegister(patch, SIZE / 4 + 1, cudaHostRegisterDefault));
    CHECK_OK(moor_host_register(fixture.context, patch + SIZE / 4 + 1, 300001, 0, nullptr));
    CHECK_OK(moor_host_register(fixture.context, patch + SIZE / 2, SIZE / 4, 0, nullptr));
    Area areas[] = {pool_area(fixture, MOOR_DEVICE, SIZE, random),
                    pool_area(fixture, MOOR_PINNED, SIZE, random),
                    {plain[0], true, SIZE, random},
                    {plain[1], true, SIZE, random},
                    {plain[2], false, SIZE, random},
                    {pageable.data(), false, SIZE, random},
                    {patch, false, SIZE, random}};
    Stream streams[] = {fixture.attached_stream(), fixture.raw_stream(), LEGACY, PER_THREAD};

    for (Area &to : areas) {
        for (const Area &from : areas) {
            if (&to == &from)
                continue;
            for (auto method : {MOOR_BATCH_DEFAULT, MOOR_BATCH_KERNEL, MOOR_BATCH_DRIVER}) {
                Stream stream = streams[random() % 4];
                run_batch(fixture, shreds(to, from, 100 * KiB, random), stream, method);
                int byte = static_cast<int>(random() % 256);
                size_t offset = random() % (SIZE / 2);
                std::memset(&to.model[offset], byte, 100001);
                CHECK_OK(
                    moor_fill_async(fixture.context, to.base + offset, byte, 100001, stream.moor));
                CHECK_OK(cudaStreamSynchronize(stream.native));
                CHECK(to.right());
            }
            moor_transfer whole = planned(to, 3, from, 1, SIZE - 3);
            CHECK_OK(moor_copy(fixture.context, whole.to, whole.from, whole.size));
            CHECK(to.right());
        }
    }
    CHECK_THAT(moor_copy(fixture.context, areas[2].base + 1, patch, SIZE), ==,
               MOOR_ERR_OUT_OF_RANGE);
    CHECK_OK(cudaGetLastError());
    CHECK_OK(cudaHostUnregister(patch));
    CHECK_OK(cudaFreeHost(plain[2]));
    CHECK_OK(cudaFree(plain[1]));
    CHECK_OK(cudaFree(plain[0]));
}

void threads_stage_large_pageable_copies_at_once()
{
    constexpr size_t SIZE = 70 * MiB + 13;
    Fixture fixture;
    auto round_trips = [&](unsigned seed, Stream stream) {
        std::mt19937 random = seeded(seed);
        Bytes memory(SIZE);
        Area host(memory.data(), false, SIZE, random);
        Area device = pool_area(fixture, MOOR_DEVICE, SIZE, random);
        for (size_t shift : {1, 4097}) {
            for (auto [to, from] : {std::pair(&device, &host), std::pair(&host, &device)}) {
                moor_transfer all = planned(*to, shift, *from, 0, SIZE - shift);
                CHECK_OK(moor_copy_async(fixture.context, all.to, all.from, all.size, stream.moor));
            }
            CHECK(host.right());
        }
    };
    std::future<void> others[] = {
        std::async(std::launch::async, round_trips, 1, fixture.attached_stream()),
        std::async(std::launch::async, round_trips, 2, fixture.raw_stream()),
        std::async(std::launch::async, round_trips, 3, PER_THREAD)};
    for (std::future<void> &other : others)
        other.get();
}

void batches_queue_behind_a_stall_and_keep_their_blocks()
{
    std::mt19937 random = seeded(3);
    Fixture fixture;
    Stall stall;
    Stream stream = fixture.attached_stream();
    Area host = pool_area(fixture, MOOR_PINNED, MiB, random);
    Area device = pool_area(fixture, MOOR_DEVICE, MiB, random);
    run_batch(fixture, {}, stream);
    stall.hold(stream.native);
    for (int i = 0; i < 100; i++)
        run_batch(fixture, shreds(device, host, 64 * KiB, random), stream);
    CHECK_OK(moor_free(fixture.context, host.base, nullptr));
    fixture.use_default_pool(MOOR_PINNED);
    void *next = nullptr;
    CHECK_OK(moor_alloc(fixture.pool, MiB, nullptr, &next));
    std::memset(next, 0, MiB);
    CHECK(stall.holding());
    stall.release();
    CHECK_OK(cudaStreamSynchronize(stream.native));
    CHECK(device.right());
}

void a_graph_replays_a_batch_and_survives_refusals()
{
    std::mt19937 random = seeded(4);
    Bytes pageable(8 * MiB);
    Fixture fixture;
    Stream stream = fixture.raw_stream();
    Area host = pool_area(fixture, MOOR_PINNED, MiB, random);
    Area device = pool_area(fixture, MOOR_DEVICE, MiB, random);
    Area other = pool_area(fixture, MOOR_DEVICE, 8 * MiB, random);
    std::vector<moor_transfer> list = shreds(device, host, 64 * KiB, random);
    cudaGraph_t graph = nullptr;
    cudaGraphExec_t executable = nullptr;

    CHECK_OK(cudaStreamBeginCapture(stream.native, cudaStreamCaptureModeGlobal));
    run_batch(fixture, list, stream);
    CHECK_THAT(moor_copy_async(fixture.context, other.base, pageable.data(), 8 * MiB, stream.moor),
               ==, MOOR_ERR_BUSY);
    CHECK_THAT(moor_copy_async(fixture.context, pageable.data(), host.base, MiB, stream.moor), ==,
               MOOR_ERR_BUSY);
    // The kernel is loaded, and tables and stages are pinned, while the capture lasts.
    Stream beside = fixture.attached_stream();
    run_batch(fixture, {{other.base, host.base, MiB}}, beside, MOOR_BATCH_KERNEL);
    CHECK_OK(moor_copy_async(fixture.context, pageable.data(), other.base, 8 * MiB, beside.moor));
    CHECK_OK(cudaStreamEndCapture(stream.native, &graph));
    CHECK(std::memcmp(pageable.data(), host.base, MiB) == 0);

    CHECK_OK(cudaGraphInstantiate(&executable, graph, 0));
    for (int launch = 0; launch < 2; launch++) {
        host = Area(host.base, false, MiB, random);
        for (const moor_transfer &each : list)
            std::memcpy(&device.model[static_cast<char *>(each.to) - device.base], each.from,
                        each.size);
        CHECK_OK(cudaGraphLaunch(executable, stream.native));
        CHECK_OK(cudaStreamSynchronize(stream.native));
        CHECK(device.right());
    }
    CHECK_OK(cudaGraphExecDestroy(executable));
    CHECK_OK(cudaGraphDestroy(graph));
}

} // namespace

int main(int argc, char **argv)
{
    return check::run(argc, argv,
                      {
                          CASE(the_kernel_copies_any_size_at_any_alignment),
                          CASE(every_kind_of_memory_reaches_every_other),
                          CASE(threads_stage_large_pageable_copies_at_once),
                          CASE(batches_queue_behind_a_stall_and_keep_their_blocks),
                          CASE(a_graph_replays_a_batch_and_survives_refusals),
                      });
}
