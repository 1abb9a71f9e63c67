// The driver really runs out, and both the pool and the application's runtime carry on.
#include "support/fixtures.h"

#include <cstring>

namespace
{

void check_recovery(const Fixture &fixture, Stream stream)
{
    CHECK_OK(cudaPeekAtLastError());
    fixture.verify_and_free(fixture.filled(100 * MiB, stream), stream);
    CHECK_THAT(take_wrong_words(), ==, 0U);

    CHECK_THAT(fixture.reserved_after_trim(), ==, 0U);
    void *own = nullptr;
    CHECK_OK(cudaMalloc(&own, GiB));
    CHECK_OK(cudaFree(own));
}

void refuse_more_than_the_card(moor_policy policy)
{
    Fixture fixture;
    moor_pool_options options = MOOR_POOL_OPTIONS_INIT;
    options.policy = policy;
    fixture.use_new_pool(options);
    Stream stream = fixture.attached_stream();
    Block survivor = fixture.filled(MiB, stream);
    size_t free_before = 0;
    size_t total = 0;
    CHECK_OK(cudaMemGetInfo(&free_before, &total));

    void *untouched = &survivor;
    CHECK_THAT(moor_alloc(fixture.pool, total + GiB, stream.moor, &untouched), ==,
               MOOR_ERR_OUT_OF_MEMORY);
    CHECK(untouched == &survivor);
    CHECK_THAT(std::strlen(moor_error_message()), >, 0U);
    CHECK_THAT(fixture.stats().failed_allocations, ==, 1U);
    // A request that failed must not leave the card full.
    CHECK_THAT(free_device_bytes(), >, free_before / 2);

    fixture.verify_and_free(survivor, stream);
    check_recovery(fixture, stream);
}

void a_paged_pool_refuses_more_than_the_card()
{
    refuse_more_than_the_card(MOOR_POLICY_PAGED);
}

void a_segmented_pool_refuses_more_than_the_card()
{
    refuse_more_than_the_card(MOOR_POLICY_SEGMENTED);
}

std::vector<Block> fill_the_card(const Fixture &fixture, Stream stream)
{
    size_t available = free_device_bytes();
    std::vector<Block> blocks = fixture.filled_until_refused(GiB, available, stream);
    CHECK_THAT((blocks.size() + 2) * GiB, >=, available);
    CHECK_OK(cudaPeekAtLastError());
    return blocks;
}

void a_full_card_serves_large_blocks_from_scattered_holes()
{
    Fixture fixture;
    Stream stream = fixture.attached_stream();
    Stream other = fixture.attached_stream();
    std::vector<Block> blocks = fill_the_card(fixture, stream);
    for (size_t i = 0; i < blocks.size(); i += 2)
        fixture.verify_and_free(blocks[i], stream);

    fixture.verify_and_free(fixture.filled(blocks.size() / 3 * GiB, other), other);
    for (size_t i = 1; i < blocks.size(); i += 2)
        fixture.verify_and_free(blocks[i], stream);
    check_recovery(fixture, stream);
}

void the_pressure_callback_can_make_room_on_a_full_card()
{
    struct Cache {
        const Fixture &fixture;
        Stream stream;
        std::vector<Block> blocks;
    };
    Fixture fixture;
    Stream stream = fixture.attached_stream();
    Cache cache = {fixture, stream, fill_the_card(fixture, stream)};
    size_t cached_blocks = cache.blocks.size();
    auto evict = [](void *user, const moor_pressure *) -> int {
        auto *from = static_cast<Cache *>(user);
        if (from->blocks.empty())
            return 0;
        void *pointer = from->blocks.back().pointer;
        from->blocks.pop_back();
        return moor_free(from->fixture.context, pointer, from->stream.moor) == MOOR_OK;
    };
    CHECK_OK(moor_pool_on_pressure(fixture.pool, evict, &cache));

    fixture.verify_and_free(fixture.filled(2 * GiB, stream), stream);
    CHECK_THAT(cache.blocks.size(), <, cached_blocks);
    CHECK_THAT(cache.blocks.size() + 3, >=, cached_blocks);
    for (const Block &block : cache.blocks)
        fixture.verify_and_free(block, stream);
    check_recovery(fixture, stream);
}

} // namespace

int main(int argc, char **argv)
{
    return check::run(argc, argv,
                      {
                          CASE(a_paged_pool_refuses_more_than_the_card),
                          CASE(a_segmented_pool_refuses_more_than_the_card),
                          CASE(a_full_card_serves_large_blocks_from_scattered_holes),
                          CASE(the_pressure_callback_can_make_room_on_a_full_card),
                      });
}
