// The everyday calls give memory that the CUDA runtime can use, and give it back.
#include "support/fixtures.h"
#include "support/stall.h"

#include <cstring>
#include <utility>

namespace
{

void write_pattern(const Block &block)
{
    auto *words = static_cast<uint32_t *>(block.pointer);
    for (size_t i = 0; i < block.size / sizeof *words; i++)
        words[i] = pattern_word(block.seed, i);
}

size_t wrong_words_on_host(const Block &block)
{
    const auto *words = static_cast<const uint32_t *>(block.pointer);
    size_t wrong = 0;
    for (size_t i = 0; i < block.size / sizeof *words; i++)
        wrong += words[i] != pattern_word(block.seed, i);
    return wrong;
}

cudaMemoryType type_of(const void *pointer)
{
    cudaPointerAttributes attributes{};
    CHECK_OK(cudaPointerGetAttributes(&attributes, pointer));
    return attributes.type;
}

void first_screen()
{
    moor_context *context = nullptr;
    moor_pool *pool = nullptr;
    void *pointer = nullptr;
    moor_info info = MOOR_INFO_INIT;
    CHECK_OK(moor_open(nullptr, &context));
    CHECK_THAT(std::string(moor_backend_name(context)), ==, "cuda");
    CHECK_OK(moor_pool_default(context, MOOR_DEVICE, 0, &pool));
    CHECK_OK(moor_alloc(pool, MiB, nullptr, &pointer));

    CHECK_OK(moor_lookup(context, static_cast<char *>(pointer) + 100, 8, &info));
    CHECK(info.base == pointer && info.size == MiB && info.offset == 100);
    CHECK(info.kind == MOOR_DEVICE && info.device == 0);
    CHECK_THAT(type_of(pointer), ==, cudaMemoryTypeDevice);

    Block block = Fixture::stamp(pointer, MiB, LEGACY);
    std::vector<uint32_t> copy(MiB / sizeof(uint32_t));
    CHECK_OK(cudaMemcpy(copy.data(), pointer, MiB, cudaMemcpyDeviceToHost));
    CHECK_THAT(wrong_words_on_host({copy.data(), MiB, block.seed}), ==, 0U);

    CHECK_OK(moor_free(context, pointer, nullptr));
    CHECK_OK(moor_close(context));
}

// The other tests mean nothing unless this holds.
void verify_finds_one_wrong_word()
{
    Fixture fixture;
    Block block = fixture.filled(100 * MiB, LEGACY);
    uint32_t wrong = ~pattern_word(block.seed, block.size / sizeof wrong - 1);
    char *last = static_cast<char *>(block.pointer) + block.size - sizeof wrong;
    CHECK_OK(cudaMemcpy(last, &wrong, sizeof wrong, cudaMemcpyHostToDevice));
    queue_verify(nullptr, block);
    CHECK_THAT(take_wrong_words(), ==, 1U);
}

// Large enough for each copy to cross several separately mapped pages.
void round_trip(moor_kind kind, cudaMemoryType type)
{
    constexpr size_t SIZE = 150 * MiB;
    Fixture fixture;
    Block first = fixture.filled(SIZE, LEGACY);
    Block second = fixture.filled(SIZE, LEGACY);
    fixture.use_default_pool(kind);
    Block host = {nullptr, SIZE, first.seed};
    CHECK_OK(moor_alloc(fixture.pool, SIZE, nullptr, &host.pointer));
    CHECK_THAT(type_of(host.pointer), ==, type);

    CHECK_OK(cudaMemcpy(second.pointer, first.pointer, SIZE, cudaMemcpyDeviceToDevice));
    CHECK_OK(cudaMemcpy(host.pointer, second.pointer, SIZE, cudaMemcpyDeviceToHost));
    CHECK_THAT(wrong_words_on_host(host), ==, 0U);

    host.seed = second.seed;
    write_pattern(host);
    CHECK_OK(cudaMemcpy(second.pointer, host.pointer, SIZE, cudaMemcpyHostToDevice));
    queue_verify(nullptr, second);
    CHECK_THAT(take_wrong_words(), ==, 0U);
    fixture.free(host, LEGACY);
}

void copies_through_pinned_memory()
{
    round_trip(MOOR_PINNED, cudaMemoryTypeHost);
}

void copies_through_pageable_memory()
{
    round_trip(MOOR_HOST, cudaMemoryTypeUnregistered);
}

// The CPU does not follow stream order, so even the same stream must not get the block back yet.
void pinned_memory_is_reused_only_once_its_work_has_finished()
{
    Fixture fixture;
    Stream stream = fixture.attached_stream();
    Stall stall;
    fixture.use_default_pool(MOOR_PINNED);
    // The pool then need not grow, which may wait for the device, during the stall.
    fixture.free(fixture.filled(8 * MiB, stream), stream);
    CHECK_OK(cudaStreamSynchronize(stream.native));
    Block read_late = fixture.filled(MiB, stream);
    CHECK_OK(cudaStreamSynchronize(stream.native));

    stall.hold(stream.native);
    fixture.verify_and_free(read_late, stream);
    void *next = nullptr;
    CHECK_OK(moor_alloc(fixture.pool, MiB, stream.moor, &next));
    std::memset(next, 0, MiB);
    CHECK(stall.holding());
    stall.release();
    CHECK_THAT(take_wrong_words(), ==, 0U);
}

void aligned_and_padded_blocks_are_usable_to_their_ends()
{
    Fixture fixture;
    std::vector<Block> blocks;
    for (size_t alignment = 256; alignment <= 256 * MiB; alignment *= 16) {
        moor_alloc_options options = MOOR_ALLOC_OPTIONS_INIT;
        options.alignment = alignment;
        options.padding = 32;
        void *pointer = nullptr;
        CHECK_OK(moor_alloc_with(fixture.pool, 2 * MiB, nullptr, &options, &pointer));
        CHECK_THAT(reinterpret_cast<uintptr_t>(pointer) % alignment, ==, 0U);
        blocks.push_back(Fixture::stamp(pointer, 2 * MiB + options.padding, LEGACY));
    }
    for (const Block &block : blocks)
        fixture.verify_and_free(block, LEGACY);
    CHECK_THAT(take_wrong_words(), ==, 0U);
}

// Page tables and other things of the driver's own come and go with the mappings.
constexpr size_t DRIVER_OVERHEAD = 64 * MiB;

void trim_gives_memory_back_to_the_driver()
{
    Fixture fixture;
    Stream stream = fixture.attached_stream();
    size_t at_start = free_device_bytes();
    Block survivor = fixture.filled(KiB, stream);
    Block large = fixture.filled(2 * GiB, stream);
    CHECK_THAT(free_device_bytes() + 2 * GiB, <=, at_start + DRIVER_OVERHEAD);

    // Still queued at the trim, which must not unmap under it.
    queue_spin(stream.native, 20000);
    fixture.verify_and_free(large, stream);
    CHECK_OK(moor_pool_trim(fixture.pool, GiB));
    CHECK_THAT(fixture.stats().cached, <=, GiB);
    CHECK_THAT(fixture.stats().cached, >, 0U);
    CHECK_THAT(free_device_bytes() + fixture.stats().reserved + DRIVER_OVERHEAD, >=, at_start);

    fixture.verify_and_free(survivor, stream);
    CHECK_THAT(fixture.reserved_after_trim(), ==, 0U);
    CHECK_THAT(free_device_bytes() + DRIVER_OVERHEAD, >=, at_start);
    CHECK_THAT(take_wrong_words(), ==, 0U);
}

void close_waits_for_work_and_releases_live_blocks()
{
    Fixture fixture;
    Stream stream = fixture.attached_stream();
    size_t at_start = free_device_bytes();
    Block block = fixture.filled(GiB, stream);
    queue_spin(stream.native, 20000);
    queue_verify(stream.native, block);
    CHECK_OK(moor_close(std::exchange(fixture.context, nullptr)));
    CHECK_THAT(take_wrong_words(), ==, 0U);
    CHECK_THAT(free_device_bytes() + DRIVER_OVERHEAD, >=, at_start);
}

} // namespace

int main(int argc, char **argv)
{
    return check::run(argc, argv,
                      {
                          CASE(first_screen),
                          CASE(verify_finds_one_wrong_word),
                          CASE(copies_through_pinned_memory),
                          CASE(copies_through_pageable_memory),
                          CASE(pinned_memory_is_reused_only_once_its_work_has_finished),
                          CASE(aligned_and_padded_blocks_are_usable_to_their_ends),
                          CASE(trim_gives_memory_back_to_the_driver),
                          CASE(close_waits_for_work_and_releases_live_blocks),
                      });
}
