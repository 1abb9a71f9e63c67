// Pinned pools on the real driver.
#include "support/host.h"
#include "support/stall.h"

#include <moorage/copy.h>

#include <atomic>
#include <memory>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

namespace
{

void use_pinned_pool(Fixture &fixture, size_t size, const moor_host_options &host, int device = 0)
{
    moor_pool_options options = MOOR_POOL_OPTIONS_INIT;
    options.kind = MOOR_PINNED;
    options.device = device;
    options.size = size;
    options.host = &host;
    fixture.use_new_pool(options);
}

Block patterned(const Fixture &fixture, size_t size, uint32_t seed)
{
    Block block = {nullptr, size, seed};
    CHECK_OK(moor_alloc(fixture.pool, size, MOOR_STREAM_IDLE, &block.pointer));
    write_pattern(block);
    return block;
}

void every_kind_of_page_uploads_and_is_unpinned_by_a_trim()
{
    for (moor_huge_pages pages : {MOOR_HUGE_TRANSPARENT, MOOR_HUGE_NONE}) {
        Fixture fixture;
        moor_host_options host = MOOR_HOST_OPTIONS_INIT;
        host.huge_pages = pages;
        use_pinned_pool(fixture, 0, host);
        Block block = patterned(fixture, 100 * MiB + 4, 1);
        CHECK(driver_has_pinned(block.pointer));
        CHECK_THAT(count_pieces(fixture, block.pointer, block.size), ==, 1U);
        check_plain_upload(fixture, block);
        check_through_alias(fixture, block);
        fixture.free(block, LEGACY);
        CHECK_THAT(fixture.reserved_after_trim(), ==, 0U);
        CHECK(!driver_has_pinned(block.pointer));
    }
}

void a_copy_across_a_boundary_is_refused_by_the_driver_and_split_by_moorage()
{
    Fixture fixture;
    moor_host_options host = MOOR_HOST_OPTIONS_INIT;
    host.piece_size = 64 * MiB;
    use_pinned_pool(fixture, 0, host);
    Block whole = patterned(fixture, 200 * MiB, 1);
    Block part = {static_cast<char *>(whole.pointer) + 60 * MiB, 8 * MiB, 2};
    Block device = {nullptr, part.size, part.seed};
    write_pattern(part);
    CHECK_THAT(count_pieces(fixture, part.pointer, part.size), ==, 2U);
    CHECK_OK(moor_alloc(fixture.device_pool(), device.size, nullptr, &device.pointer));
    CHECK_THAT(cudaMemcpyAsync(device.pointer, part.pointer, part.size, cudaMemcpyDefault), ==,
               cudaErrorInvalidValue);
    (void)cudaGetLastError();

    CHECK_OK(moor_copy(fixture.context, device.pointer, part.pointer, part.size));
    queue_verify(nullptr, device);
    std::memset(part.pointer, 0, part.size);
    CHECK_OK(moor_copy(fixture.context, part.pointer, device.pointer, part.size));
    check_through_alias(fixture, part);
}

void no_object_and_no_block_crosses_a_boundary()
{
    constexpr size_t OBJECT = 7 * MiB;
    constexpr uint32_t OBJECTS = 27;
    for (bool one_block : {true, false}) {
        Fixture fixture;
        moor_host_options host = MOOR_HOST_OPTIONS_INIT;
        host.piece_size = 64 * MiB;
        host.object_size = one_block ? OBJECT : 0;
        use_pinned_pool(fixture, one_block ? 0 : 192 * MiB, host);
        char *base = one_block
                         ? static_cast<char *>(patterned(fixture, OBJECTS * OBJECT, 0).pointer)
                         : nullptr;
        for (uint32_t i = 0; i < OBJECTS; i++) {
            Block object =
                one_block ? Block{base + i * OBJECT, OBJECT, i} : patterned(fixture, OBJECT, i);
            write_pattern(object);
            check_plain_upload(fixture, object);
        }
    }
}

void a_background_pool_serves_copies_while_it_fills_and_can_be_cancelled()
{
    std::atomic<bool> may_go_on{false};
    Fixture fixture;
    moor_host_options host = MOOR_HOST_OPTIONS_INIT;
    host.flags = MOOR_HOST_BACKGROUND;
    host.user = &may_go_on;
    host.progress = [](void *user, size_t done, size_t total) {
        while (done > total / 2 && !*static_cast<std::atomic<bool> *>(user))
            usleep(100);
        return done > total / 2 ? 1 : 0;
    };
    use_pinned_pool(fixture, 4 * GiB, host);
    std::shared_ptr<void> release(nullptr, [&](void *) { may_go_on = true; });
    for (uint32_t i = 0; i < 8; i++)
        check_plain_upload(fixture, patterned(fixture, 100 * MiB, i));
    CHECK_THAT(moor_pool_wait(fixture.pool, 0), ==, MOOR_ERR_BUSY);
    may_go_on = true;
    CHECK_THAT(moor_pool_wait(fixture.pool, MOOR_FOREVER), ==, MOOR_ERR_CANCELLED);
    CHECK_THAT(fixture.stats().locked, <, 4 * GiB);
    check_plain_upload(fixture, patterned(fixture, 100 * MiB, 9));
}

void locked_memory_is_bound_to_the_device_later()
{
    Fixture fixture;
    use_pinned_pool(fixture, 0, MOOR_HOST_OPTIONS_INIT, MOOR_NO_DEVICE);
    Block before = patterned(fixture, 3 * MiB, 1);
    CHECK(!driver_has_pinned(before.pointer));
    CHECK_OK(moor_pool_grant(fixture.pool, 0));
    for (const Block &block : {before, patterned(fixture, 3 * MiB, 2)}) {
        CHECK(driver_has_pinned(block.pointer));
        check_through_alias(fixture, block);
    }
}

void pools_on_one_memfd_see_the_same_bytes()
{
    Fixture writer;
    Fixture reader;
    moor_host_options host = MOOR_HOST_OPTIONS_INIT;
    host.flags = MOOR_HOST_SHARED_FILE;
    host.fd = memfd_create("test", 0);
    use_pinned_pool(writer, 64 * MiB, host);
    Block written = writer.filled(64 * MiB, LEGACY);
    CHECK_OK(cudaDeviceSynchronize());
    use_pinned_pool(reader, 64 * MiB, host);
    close(host.fd);
    Block read = written;
    CHECK_OK(moor_pool_region(reader.pool, &read.pointer, &read.size));
    CHECK(read.pointer != written.pointer);
    check_plain_upload(reader, read);
}

void a_block_is_handed_to_another_library_and_adopted()
{
    Fixture fixture;
    fixture.use_default_pool(MOOR_PINNED);
    moor_alloc_options options = MOOR_ALLOC_OPTIONS_INIT;
    options.flags = MOOR_ALLOC_OWN_PAGES;
    Block block = {nullptr, 300 * KiB, 5};
    void *alias = nullptr;
    CHECK_OK(moor_alloc_with(fixture.pool, block.size, nullptr, &options, &block.pointer));
    write_pattern(block);
    CHECK_OK(moor_host_unpin(fixture.context, block.pointer, block.size));
    CHECK_OK(cudaHostRegister(block.pointer, block.size, cudaHostRegisterMapped));
    CHECK_OK(cudaHostGetDevicePointer(&alias, block.pointer, 0));
    CHECK_OK(moor_host_adopt(fixture.context, block.pointer, block.size, 0, alias));
    check_through_alias(fixture, block);
    CHECK_OK(moor_host_unregister(fixture.context, block.pointer, block.size));
    CHECK_OK(cudaHostUnregister(block.pointer));
    fixture.free(block, LEGACY);
    CHECK(driver_has_pinned(patterned(fixture, block.size, 6).pointer));
}

void growing_waits_for_no_stream_and_ruins_no_capture()
{
    Stall stall;
    Fixture fixture;
    Stream stalled = fixture.attached_stream();
    Stream capturing = fixture.raw_stream();
    cudaGraph_t graph = nullptr;
    fixture.use_default_pool(MOOR_PINNED);
    stall.hold(stalled.native);
    CHECK_OK(cudaStreamBeginCapture(capturing.native, cudaStreamCaptureModeGlobal));
    Block block = patterned(fixture, 40 * MiB, 1);
    CHECK_OK(cudaStreamEndCapture(capturing.native, &graph));
    CHECK(stall.holding());
    stall.release();
    CHECK_OK(cudaGraphDestroy(graph));
    check_plain_upload(fixture, block);
}

int exit_while_pinning(unsigned delay_ms)
{
    moor_context *context = nullptr;
    moor_pool *pool = nullptr;
    moor_host_options host = MOOR_HOST_OPTIONS_INIT;
    moor_pool_options options = MOOR_POOL_OPTIONS_INIT;
    host.flags = MOOR_HOST_BACKGROUND;
    options.kind = MOOR_PINNED;
    options.size = 8 * GiB;
    options.host = &host;
    if (cudaFree(nullptr) != cudaSuccess || moor_open(nullptr, &context) != MOOR_OK ||
        moor_pool_create(context, &options, &pool) != MOOR_OK)
        return 1;
    usleep(delay_ms * 1000);
    return 0;
}

void a_process_exits_cleanly_while_it_pins_in_the_background()
{
    std::vector<pid_t> children;
    for (const char *delay_ms : {"0", "13", "29", "47"}) {
        const char *words[] = {"gpu_pinned", "--exit-after", delay_ms, nullptr};
        CHECK_THAT(posix_spawn(&children.emplace_back(), "/proc/self/exe", nullptr, nullptr,
                               const_cast<char **>(words), environ),
                   ==, 0);
    }
    for (pid_t child : children) {
        int status = -1;
        CHECK_THAT(waitpid(child, &status, 0), ==, child);
        CHECK_THAT(status, ==, 0);
    }
}

} // namespace

int main(int argc, char **argv)
{
    if (argc == 3 && std::strcmp(argv[1], "--exit-after") == 0)
        return exit_while_pinning(std::strtoul(argv[2], nullptr, 10));
    return check::run(
        argc, argv,
        {
            CASE(every_kind_of_page_uploads_and_is_unpinned_by_a_trim),
            CASE(a_copy_across_a_boundary_is_refused_by_the_driver_and_split_by_moorage),
            CASE(no_object_and_no_block_crosses_a_boundary),
            CASE(a_background_pool_serves_copies_while_it_fills_and_can_be_cancelled),
            CASE(locked_memory_is_bound_to_the_device_later),
            CASE(pools_on_one_memfd_see_the_same_bytes),
            CASE(a_block_is_handed_to_another_library_and_adopted),
            CASE(growing_waits_for_no_stream_and_ruins_no_capture),
            CASE(a_process_exits_cleanly_while_it_pins_in_the_background),
        });
}
