// Sleep and wake with contents, beside plain pinned copies of as many bytes.
//   bench_sleep GIB ROUNDS   one answer a round; the first finds the pinned pool cold
#include "common/device.h"
#include "common/heap.h"
#include "common/report.h"
#include "common/sizes.h"
#include "common/timing.h"

#include <moorage/sleep.h>

#include <algorithm>

namespace
{

using namespace bench;

// About one layer's weights.
constexpr size_t BLOCK = 128 * MiB;

double link_rate(void *to, const void *from)
{
    constexpr int COPIES = 16;
    Stopwatch watch;
    for (int i = 0; i < COPIES; i++)
        check(cudaMemcpyAsync(to, from, BLOCK, cudaMemcpyDefault));
    check(cudaDeviceSynchronize());
    return COPIES * BLOCK / watch.seconds();
}

void verify(const std::vector<void *> &blocks, unsigned char *host)
{
    for (size_t i = 0; i < blocks.size(); i++) {
        check(cudaMemcpy(host, blocks[i], BLOCK, cudaMemcpyDeviceToHost));
        if (host[0] != static_cast<unsigned char>(i) || !std::equal(host + 1, host + BLOCK, host))
            throw std::runtime_error("a block woke with other contents");
    }
}

void run(size_t size, int rounds)
{
    Heap heap("cuda");
    moor_pool *pool = nullptr;
    void *host = nullptr;
    std::vector<void *> blocks;
    check(moor_pool_default(heap.context(), MOOR_DEVICE, 0, &pool));
    check(moor_pool_tag(pool, "weights"));
    check(cudaHostAlloc(&host, BLOCK, cudaHostAllocDefault));
    while (blocks.size() < size / BLOCK)
        blocks.push_back(heap.allocate(BLOCK, nullptr));
    (void)link_rate(host, blocks[0]);
    double down = link_rate(host, blocks[0]);
    double up = link_rate(blocks[0], host);
    for (size_t i = 0; i < blocks.size(); i++)
        check(cudaMemset(blocks[i], static_cast<unsigned char>(i), BLOCK));
    check(cudaDeviceSynchronize());

    for (int round = 0; round < rounds; round++) {
        Stopwatch falling;
        check(moor_sleep(heap.context(), "weights", 0));
        double sleep = falling.seconds();
        Stopwatch waking;
        check(moor_wake(heap.context(), "weights"));
        double wake = waking.seconds();
        Report()
            .add("sleep", static_cast<double>(size) / sleep)
            .add("wake", static_cast<double>(size) / wake)
            .add("down", down)
            .add("up", up)
            .print();
    }
    verify(blocks, static_cast<unsigned char *>(host));
}

} // namespace

int main(int argc, char **argv)
{
    return report_failures([&] {
        if (argc != 3)
            throw std::invalid_argument("expected GIB ROUNDS");
        run(std::stoul(argv[1]) * GiB, std::stoi(argv[2]));
    });
}
