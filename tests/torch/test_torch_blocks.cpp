// The adapter's table of blocks and its counts, on made-up addresses.
#include "core/blocks.h"

#include <thread>

extern "C" {
#include "support/test.h"
}

using namespace moorage_torch;

namespace
{

// Each stream has a GiB of addresses, in which all devices have blocks.
Block block_of(size_t device, uintptr_t stream, uintptr_t number, size_t size)
{
    auto *address = reinterpret_cast<void *>((stream + 1) << 30 | number * GRANULE);
    return {address, reinterpret_cast<moor_stream *>(stream), nullptr, size, device, 0, 0, 0, 0};
}

using Counts = std::array<LiveCounts, CLASSES>;

void count(Counts &counts, size_t size, void (Count::*change)(size_t))
{
    for (Class each : {ALL, size > LARGEST_SMALL ? LARGE : SMALL}) {
        (counts[each].blocks.*change)(1);
        (counts[each].rounded.*change)(rounded(size));
        (counts[each].requested.*change)(size);
    }
}

void every_count_is_that_of_one_plain_counter(void ** /*state*/)
{
    uint64_t seed = 1;
    Blocks blocks(2);
    std::array<Counts, 2> expected{};
    std::vector<Block> live;
    for (uintptr_t step = 1; step <= 40000; step++) {
        size_t device = test_below(&seed, 2);
        if (test_below(&seed, 600) >= live.size()) {
            size_t size = 1 + test_below(&seed, size_t{2} << test_below(&seed, 25));
            blocks.add(live.emplace_back(block_of(device, test_below(&seed, 40), step, size)));
            count(expected[device], size, &Count::add);
        } else {
            std::swap(live[test_below(&seed, live.size())], live.back());
            Block gone = blocks.remove(live.back().address);
            assert_int_equal(gone.requested, live.back().requested);
            assert_null(blocks.get(gone.address).address);
            count(expected[gone.device], gone.requested, &Count::remove);
            live.pop_back();
        }
        if (step % 997 == 0) {
            Reset what = step % 2 == 0 ? Reset::PEAKS : Reset::TOTALS;
            blocks.reset_counts(int(device), what);
            for (LiveCounts &each : expected[device]) {
                for (Count *one : {&each.blocks, &each.rounded, &each.requested})
                    reset(*one, what);
            }
            assert_int_equal(blocks.list(0).size() + blocks.list(1).size(), live.size());
        }
        Counts counted = blocks.counts(int(device));
        assert_memory_equal(&counted, &expected[device], sizeof counted);
    }
}

constexpr int64_t ALLOWED = 50;
constexpr size_t SIZE = 1000;

// Takes as many blocks as it is allowed, gives some back, and ends with all that it could get.
void take_turns(Blocks &blocks, std::atomic<int64_t> &allowed, uintptr_t stream)
{
    uint64_t seed = stream + 1;
    for (uintptr_t round = 0, held = 0; round < 3000; round++) {
        for (uintptr_t kept = test_below(&seed, held + 1); held > kept; allowed++)
            blocks.remove(block_of(0, stream, --held, SIZE).address);
        std::this_thread::yield();
        for (int64_t left = allowed; left > 0;) {
            if (allowed.compare_exchange_weak(left, left - 1))
                blocks.add(block_of(0, stream, held++, SIZE));
        }
    }
}

// Each thread's own peak is near the whole allowance, so their sum would be far above it.
void threads_that_take_turns_have_one_exact_peak(void ** /*state*/)
{
    Blocks blocks(1);
    std::atomic<int64_t> allowed{ALLOWED};
    std::vector<std::thread> threads;
    for (uintptr_t stream = 0; stream < 6; stream++)
        threads.emplace_back([&, stream] { take_turns(blocks, allowed, stream); });
    size_t most_seen = 0;
    for (int look = 0; look < 200; look++) {
        most_seen =
            std::max({most_seen, blocks.list(0).size(), blocks.allocated(0) / rounded(SIZE)});
        blocks.reset_counts(0, Reset::TOTALS);
    }
    for (std::thread &thread : threads)
        thread.join();
    assert_in_range(most_seen, 0, ALLOWED);
    LiveCounts counted = blocks.counts(0)[ALL];
    assert_int_equal(counted.blocks.current, ALLOWED);
    assert_int_equal(counted.blocks.peak, ALLOWED);
    assert_int_equal(counted.rounded.peak, ALLOWED * rounded(SIZE));
    assert_int_equal(blocks.lifetime(0).peak, ALLOWED * SIZE);
}

} // namespace

int main()
{
    const CMUnitTest tests[] = {
        cmocka_unit_test(every_count_is_that_of_one_plain_counter),
        cmocka_unit_test(threads_that_take_turns_have_one_exact_peak),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
