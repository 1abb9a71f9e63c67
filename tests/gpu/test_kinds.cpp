// Managed and write-combined memory, the current device and the driver's version.
#include "support/host.h"
#include "support/stall.h"

#include <moorage/copy.h>

#include <string>

namespace
{

// A pool that never holds more than this, whatever goes wrong.
void use_small_managed_pool(Fixture &fixture)
{
    fixture.use_default_pool(MOOR_MANAGED);
    CHECK_OK(moor_pool_set_limit(fixture.pool, 4 * MiB));
}

moor_kind kind_of(const Fixture &fixture, const Block &block)
{
    moor_info info = MOOR_INFO_INIT;
    CHECK_OK(moor_lookup(fixture.context, block.pointer, block.size, &info));
    return info.kind;
}

size_t wrong_words_on_host(const Block &block)
{
    size_t wrong = 0;
    for (size_t i = 0; i < block.size / 4; i++)
        wrong += static_cast<const uint32_t *>(block.pointer)[i] != pattern_word(block.seed, i);
    return wrong;
}

void managed_memory_is_written_and_read_by_both_sides()
{
    Fixture fixture;
    Stream stream = fixture.attached_stream();
    cudaPointerAttributes attributes = {};
    use_small_managed_pool(fixture);
    Block block = fixture.filled(256 * KiB, stream);
    CHECK_OK(cudaPointerGetAttributes(&attributes, block.pointer));
    CHECK_THAT(attributes.type, ==, cudaMemoryTypeManaged);
    CHECK_THAT(kind_of(fixture, block), ==, MOOR_MANAGED);
    CHECK_OK(cudaDeviceSynchronize());
    CHECK_THAT(wrong_words_on_host(block), ==, 0U);

    block.seed++;
    write_pattern(block);
    fixture.verify_and_free(block, stream);
    CHECK_THAT(take_wrong_words(), ==, 0U);
    CHECK_THAT(fixture.reserved_after_trim(), ==, 0U);
}

void managed_memory_is_not_reused_under_its_work()
{
    Fixture fixture;
    Stall stall;
    Stream stream = fixture.attached_stream();
    use_small_managed_pool(fixture);
    Block first = fixture.filled(64 * KiB, stream);
    void *second = nullptr;
    stall.hold(stream.native);
    fixture.verify_and_free(first, stream);
    CHECK_OK(moor_alloc(fixture.pool, first.size, stream.moor, &second));
    CHECK(stall.holding());
    CHECK_THAT(second, !=, first.pointer);
    stall.release();
    CHECK_THAT(take_wrong_words(), ==, 0U);
}

void managed_memory_is_copied_to_and_from_the_device_and_pageable_memory()
{
    Fixture fixture;
    std::vector<uint32_t> pageable(64 * KiB);
    Block host = {pageable.data(), 4 * pageable.size(), 7};
    Block managed = host;
    Block device = host;
    use_small_managed_pool(fixture);
    CHECK_OK(moor_alloc(fixture.pool, host.size, nullptr, &managed.pointer));
    CHECK_OK(moor_alloc(fixture.device_pool(), host.size, nullptr, &device.pointer));
    write_pattern(host);
    CHECK_OK(moor_copy(fixture.context, managed.pointer, host.pointer, host.size));
    CHECK_OK(moor_copy(fixture.context, device.pointer, managed.pointer, host.size));
    CHECK_OK(moor_fill(fixture.context, managed.pointer, 0, host.size));
    CHECK_OK(moor_copy(fixture.context, host.pointer, managed.pointer, host.size));
    CHECK(pageable == std::vector<uint32_t>(pageable.size()));
    CHECK_OK(moor_copy(fixture.context, managed.pointer, device.pointer, host.size));
    CHECK_THAT(wrong_words_on_host(managed), ==, 0U);
}

void write_combined_memory_uploads_and_is_read_in_place()
{
    Fixture fixture;
    Block block = {nullptr, MiB, 3};
    Block device = block;
    unsigned flags = 0;
    fixture.use_default_pool(MOOR_WRITE_COMBINED);
    CHECK_OK(moor_alloc(fixture.pool, block.size, MOOR_STREAM_IDLE, &block.pointer));
    CHECK_OK(cudaHostGetFlags(&flags, block.pointer));
    CHECK((flags & cudaHostAllocWriteCombined) != 0);
    CHECK_THAT(kind_of(fixture, block), ==, MOOR_WRITE_COMBINED);
    write_pattern(block);
    __sync_synchronize(); // empties the processor's combining buffers
    check_plain_upload(fixture, block);
    check_through_alias(fixture, block);

    CHECK_OK(moor_alloc(fixture.device_pool(), device.size, nullptr, &device.pointer));
    CHECK_OK(moor_copy(fixture.context, device.pointer, block.pointer, block.size));
    fixture.verify_and_free(device, LEGACY);
    CHECK_THAT(take_wrong_words(), ==, 0U);
    fixture.free(block, LEGACY);
    CHECK_THAT(fixture.reserved_after_trim(), ==, 0U);
    CHECK(!driver_has_pinned(block.pointer));
}

void the_current_device_and_the_version_are_the_runtimes()
{
    Fixture fixture;
    moor_pool *pool = nullptr;
    moor_pool_info info = MOOR_POOL_INFO_INIT;
    char text[MOOR_VERSION_SIZE];
    int version = 0;
    for (int device = moor_device_count(fixture.context); device-- > 0;) {
        CHECK_OK(cudaSetDevice(device));
        CHECK_OK(moor_pool_default(fixture.context, MOOR_DEVICE, MOOR_CURRENT_DEVICE, &pool));
        CHECK_OK(moor_pool_query(pool, &info));
        CHECK_THAT(info.device, ==, device);
    }
    CHECK_OK(cudaDriverGetVersion(&version));
    CHECK_OK(moor_driver_version(fixture.context, text, sizeof text));
    CHECK_THAT(std::string(text), ==,
               std::to_string(version / 1000) + "." + std::to_string(version % 1000 / 10));
}

} // namespace

int main(int argc, char **argv)
{
    return check::run(argc, argv,
                      {CASE(managed_memory_is_written_and_read_by_both_sides),
                       CASE(managed_memory_is_not_reused_under_its_work),
                       CASE(managed_memory_is_copied_to_and_from_the_device_and_pageable_memory),
                       CASE(write_combined_memory_uploads_and_is_read_in_place),
                       CASE(the_current_device_and_the_version_are_the_runtimes)});
}
