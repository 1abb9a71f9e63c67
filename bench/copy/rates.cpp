// bench_copy ROUNDS: scattered blocks and pageable memory, each from the call until the stream is
// idle. The ways take turns within a round, since the link's rate drifts on a shared machine.
#include "common/report.h"
#include "common/timing.h"
#include "copy/scene.h"

namespace
{

using namespace bench;

struct Way {
    const char *name;
    std::function<void()> move;
};

Report race(const Scene &scene, const std::vector<Way> &ways, unsigned rounds)
{
    std::vector<std::vector<double>> seconds(ways.size());
    for (unsigned round = 0; round < rounds; round++) {
        for (size_t turn = 0; turn < ways.size(); turn++) {
            size_t index = (round + turn) % ways.size();
            Stopwatch watch;
            ways[index].move();
            check(cudaStreamSynchronize(scene.native));
            seconds[index].push_back(watch.seconds());
        }
    }
    Report by_way;
    for (size_t i = 0; i < ways.size(); i++)
        by_way.add(ways[i].name, seconds[i]);
    return Report().add("seconds", by_way);
}

void one_call_each(const Scene &scene, const Batch &batch)
{
    cudaMemcpyKind kind = batch.to_device ? cudaMemcpyHostToDevice : cudaMemcpyDeviceToHost;
    for (const moor_transfer &transfer : batch.transfers)
        check(cudaMemcpyAsync(transfer.to, transfer.from, transfer.size, kind, scene.native));
}

#if CUDART_VERSION >= 13000
void in_driver_batches(const Scene &scene, const Batch &batch, size_t length)
{
    cudaMemcpyAttributes attributes = {};
    attributes.srcAccessOrder = cudaMemcpySrcAccessOrderStream;
    size_t first = 0;
    for (size_t at = 0; at < batch.sizes.size(); at += length)
        check(cudaMemcpyBatchAsync(&batch.to[at], &batch.from[at], &batch.sizes[at],
                                   std::min(length, batch.sizes.size() - at), &attributes, &first,
                                   1, scene.native));
}
#endif

std::vector<Way> ways_for(const Scene &scene, const Batch &batch)
{
    return
    {
        {"moorage", [&] { scene.by_moorage(batch); }},
            {"each", [&] { one_call_each(scene, batch); }},
#if CUDART_VERSION >= 13000
            {"batch", [&] { in_driver_batches(scene, batch, batch.sizes.size()); }},
            {"short_batches", [&] { in_driver_batches(scene, batch, 128); }},
#endif
    };
}

void scattered(Scene &scene, bool to_device, unsigned rounds)
{
    constexpr size_t BYTES = Scene::SIZE / 2;
    void *to = scene.device_block(BYTES);
    void *from = scene.host;
    if (!to_device)
        std::swap(to, from);
    auto large = [&] { check(cudaMemcpyAsync(to, from, BYTES, cudaMemcpyDefault, scene.native)); };
    for (size_t block : {4 * KiB, 16 * KiB, 32 * KiB, 64 * KiB, 256 * KiB}) {
        Batch batch = scene.scatter(to_device, block, BYTES / block);
        std::vector<Way> ways = ways_for(scene, batch);
        for (const Way &way : ways)
            scene.verify(batch, way.move);
        auto run = [&](const char *kind, const std::vector<Way> &chosen, unsigned times) {
            Report report = race(scene, chosen, times).add("kind", kind);
            report.add("to_device", to_device).add("block", block).add("bytes", BYTES).print();
        };
        std::vector<Way> against_link = {ways.front(), {"large", large}};
        run("peers", ways, rounds);
        run("link", against_link, 5 * rounds);

        scene.divide_host(block);
        scene.verify(batch, ways.front().move);
        run("separate", against_link, 3 * rounds);
        scene.divide_host(Scene::SIZE);
    }
}

void few(Scene &scene, bool to_device, unsigned rounds)
{
    constexpr size_t BLOCK = 16 * KiB;
    for (size_t count : {1, 4, 8, 16, 64, 512}) {
        Batch batch = scene.scatter(to_device, BLOCK, count);
        std::vector<Way> ways = ways_for(scene, batch);
        for (const Way &way : ways)
            scene.verify(batch, way.move);
        Report report = race(scene, ways, 10 * rounds).add("kind", "few");
        report.add("to_device", to_device).add("block", BLOCK).add("count", count).print();
    }
}

// Memory from operator new, already touched.
void pageable(Scene &scene, size_t size, unsigned rounds)
{
    std::vector<char> source(size);
    std::vector<char> target(size);
    void *block = scene.device_block(size);
    check(cudaStreamSynchronize(scene.native));
    auto ways = [&](void *to, const void *from) -> std::vector<Way> {
        auto ours = [=, &scene] { check(moor_copy(scene.context(), to, from, size)); };
        auto theirs = [=] {
            check(cudaMemcpy(to, from, size, cudaMemcpyDefault));
            check(cudaStreamSynchronize(nullptr));
        };
        return {{"moorage", ours}, {"memcpy", theirs}};
    };
    std::vector<Way> up = ways(block, source.data());
    std::vector<Way> down = ways(target.data(), block);
    for (size_t i = 0; i < 2; i++) {
        fill_at_random(source.data(), size, i);
        up[i].move();
        down[1 - i].move();
        if (source != target)
            throw std::runtime_error("pageable memory arrived with wrong bytes");
    }
    for (bool to_device : {true, false}) {
        Report report = race(scene, to_device ? up : down, rounds).add("kind", "pageable");
        report.add("to_device", to_device).add("bytes", size).print();
    }
}

} // namespace

int main(int argc, char **argv)
{
    return report_failures([&] {
        if (argc != 2)
            throw std::invalid_argument("usage: bench_copy ROUNDS");
        unsigned rounds = std::stoul(argv[1]);
        Scene scene;
        for (bool to_device : {true, false}) {
            scattered(scene, to_device, rounds);
            few(scene, to_device, rounds);
        }
        for (size_t size : {4 * MiB, 32 * MiB})
            pageable(scene, size, 3 * rounds);
        pageable(scene, 512 * MiB, rounds);
    });
}
