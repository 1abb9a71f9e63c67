// Pages that queued kernels have yet to use move to new addresses, and nobody waits or notices.
#include "support/fixtures.h"
#include "support/stall.h"

namespace
{

// Not a multiple of any page size, so that holes share their edge pages with survivors.
constexpr size_t SIZE = 333 * MiB + 768;
constexpr size_t PAIRS = 6;

// Leaves holes that lie apart, each with a check of its old contents queued. Gives the survivors.
std::vector<Block> scatter_holes(const Fixture &fixture, Stream stream)
{
    std::vector<Block> victims;
    std::vector<Block> survivors;
    for (size_t i = 0; i < PAIRS; i++) {
        victims.push_back(fixture.filled(SIZE, stream));
        survivors.push_back(fixture.filled(SIZE, stream));
    }
    for (const Block &victim : victims)
        fixture.verify_and_free(victim, stream);
    return survivors;
}

void move_behind_stall(Fixture &fixture, Stream stream)
{
    Stall stall;
    stall.hold(stream.native);
    std::vector<Block> survivors = scatter_holes(fixture, stream);
    size_t reserved_before = fixture.stats().reserved;

    // No hole fits any of these. Each round takes the pages of the round before.
    for (size_t size : {SIZE * 2, SIZE * 3 / 2, SIZE * 4, SIZE * 5 / 4}) {
        std::vector<Block> larger;
        for (size_t total = size; total <= 4 * SIZE; total += size)
            larger.push_back(fixture.filled(size, stream));
        for (const Block &survivor : survivors)
            queue_verify(stream.native, survivor);
        for (const Block &block : larger)
            fixture.verify_and_free(block, stream);
    }
    // Back to the addresses that the pages left.
    for (size_t i = 0; i < PAIRS; i++)
        survivors.push_back(fixture.filled(SIZE, stream));
    for (const Block &survivor : survivors)
        fixture.verify_and_free(survivor, stream);

    CHECK(stall.holding());
    moor_stats stats = fixture.stats();
    CHECK_THAT(stats.pages_moved, >, 0U);
    CHECK_THAT(stats.host_waits, ==, 0U);
    CHECK_THAT(stats.peak_reserved, <, reserved_before + 2 * SIZE);
    stall.release();
    CHECK_THAT(take_wrong_words(), ==, 0U);
    CHECK_THAT(fixture.reserved_after_trim(), ==, 0U);
}

void on_an_attached_stream()
{
    Fixture fixture;
    move_behind_stall(fixture, fixture.attached_stream());
}

void on_a_raw_handle()
{
    Fixture fixture;
    move_behind_stall(fixture, fixture.raw_stream());
}

void on_the_legacy_stream()
{
    Fixture fixture;
    move_behind_stall(fixture, LEGACY);
}

// The limit leaves the second stream no choice but the stalled one's pages. With a slack of the
// user's, it waits for them on the device.
void to_another_stream()
{
    Fixture fixture(SIZE);
    Stream stalled = fixture.attached_stream();
    Stream taker = fixture.attached_stream();
    Stall stall;
    stall.hold(stalled.native);
    std::vector<Block> survivors = scatter_holes(fixture, stalled);
    CHECK_OK(moor_pool_set_limit(fixture.pool, fixture.stats().reserved));

    Block taken = fixture.filled(3 * SIZE, taker);
    let_run(taker.native);
    CHECK(stall.holding());
    moor_stats stats = fixture.stats();
    CHECK_THAT(stats.pages_moved, >, 0U);
    CHECK_THAT(stats.stream_waits, >, 0U);
    CHECK_THAT(stats.host_waits, ==, 0U);

    stall.release();
    CHECK_OK(cudaDeviceSynchronize());
    fixture.verify_and_free(taken, taker);
    for (const Block &survivor : survivors)
        fixture.verify_and_free(survivor, stalled);
    CHECK_THAT(take_wrong_words(), ==, 0U);
}

} // namespace

int main(int argc, char **argv)
{
    return check::run(argc, argv,
                      {
                          CASE(on_an_attached_stream),
                          CASE(on_a_raw_handle),
                          CASE(on_the_legacy_stream),
                          CASE(to_another_stream),
                      });
}
