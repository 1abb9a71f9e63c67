// A spawned process reads and writes a block, with no right to trace its exporter.
#include "support/fixtures.h"
#include "support/process.h"

#include <moorage/share.h>

#include <csignal>
#include <cstring>
#include <filesystem>
#include <sys/prctl.h>

namespace
{

struct Message {
    moor_ticket ticket;
    size_t size;
    uint32_t seed;
};

ptrdiff_t descriptors()
{
    return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
}

// Checks the pattern, and leaves the next seed's.
void importer()
{
    Message message = {};
    CHECK_THAT(read(STDIN_FILENO, &message, sizeof message), ==, ssize_t{sizeof message});
    Fixture fixture;
    ptrdiff_t after_first = 0;
    for (int round = 0; round < 3; round++) {
        void *view = nullptr;
        void *again = nullptr;
        size_t size = 0;
        CHECK_OK(moor_import(fixture.context, &message.ticket, 0, &view, &size));
        CHECK_OK(moor_import(fixture.context, &message.ticket, 0, &again, nullptr));
        CHECK_THAT(size, ==, message.size);
        CHECK_THAT(again, ==, view);
        CHECK_OK(moor_unimport(fixture.context, again));
        queue_verify(nullptr, {view, size, message.seed});
        if (round == 2)
            queue_fill(nullptr, {view, size, message.seed + 1});
        CHECK_OK(moor_unimport(fixture.context, view));
        CHECK_THAT(take_wrong_words(), ==, 0U);
        // The driver may keep some from its first import on.
        if (round == 0)
            after_first = descriptors();
        CHECK_THAT(descriptors(), ==, after_first);
    }
}

void lend(const Fixture &fixture, Block &block)
{
    Message message = {{}, block.size, block.seed++};
    CHECK_OK(moor_export(fixture.context, static_cast<char *>(block.pointer) + block.size / 2,
                         &message.ticket));
    CHECK_OK(cudaDeviceSynchronize());
    run_self("--import", {reinterpret_cast<const char *>(&message), sizeof message});
    queue_verify(nullptr, block);
    CHECK_THAT(take_wrong_words(), ==, 0U);
}

void share_from(moor_policy policy)
{
    constexpr size_t SIZE = 90 * MiB + 1028;
    Fixture fixture;
    moor_pool_options options = MOOR_POOL_OPTIONS_INIT;
    options.policy = policy;
    // That keeps a paged pool's pages to 2 MiB.
    (policy == MOOR_POLICY_FIXED ? options.size : options.limit) = 256 * MiB;
    fixture.use_new_pool(options);
    fixture.free(fixture.filled(2 * SIZE, LEGACY), LEGACY);
    Block below = fixture.filled(51 * MiB + 256, LEGACY);
    Block block = fixture.filled(SIZE, LEGACY);
    Block above = fixture.filled(MiB, LEGACY);
    Block small = fixture.filled(1000, LEGACY);
    CHECK_THAT(reinterpret_cast<uintptr_t>(block.pointer) % (2 * MiB), !=, 0U);

    CHECK_THAT(prctl(PR_SET_DUMPABLE, 0), ==, 0);
    lend(fixture, block);
    ptrdiff_t before = descriptors();
    lend(fixture, block);
    lend(fixture, small);
    CHECK_THAT(descriptors(), ==, before);

    moor_ticket ticket;
    void *view = nullptr;
    CHECK_OK(moor_export(fixture.context, block.pointer, &ticket));
    for (const Block &each : {below, block, above, small})
        fixture.verify_and_free(each, LEGACY);
    CHECK_THAT(take_wrong_words(), ==, 0U);
    CHECK_THAT(moor_import(fixture.context, &ticket, 0, &view, nullptr), ==,
               MOOR_ERR_UNKNOWN_POINTER);
    if (policy != MOOR_POLICY_FIXED)
        CHECK_THAT(fixture.reserved_after_trim(), ==, 0U);
}

void an_interior_block_over_many_pages()
{
    share_from(MOOR_POLICY_PAGED);
}

void a_block_inside_a_segment()
{
    share_from(MOOR_POLICY_SEGMENTED);
}

void a_block_of_a_fixed_pool()
{
    share_from(MOOR_POLICY_FIXED);
}

// ---- Over the caller's socket ----

// The seed comes first, as a message of the caller's own.
void socket_importer()
{
    uint32_t seed = 0;
    void *view = nullptr;
    size_t size = 0;
    Fixture fixture;
    CHECK_THAT(read(STDIN_FILENO, &seed, sizeof seed), ==, ssize_t{sizeof seed});
    CHECK_OK(moor_import_from(fixture.context, STDIN_FILENO, 0, &view, &size));
    queue_verify(nullptr, {view, size, seed});
    queue_fill(nullptr, {view, size, seed + 1});
    CHECK_OK(moor_unimport(fixture.context, view));
    CHECK_THAT(take_wrong_words(), ==, 0U);
}

void device_and_pinned_blocks_go_over_a_socket()
{
    Fixture fixture;
    CHECK_THAT(prctl(PR_SET_DUMPABLE, 0), ==, 0);
    for (int way = 0; way < 3; way++) {
        moor_pool_options options = MOOR_POOL_OPTIONS_INIT;
        options.kind = way == 2 ? MOOR_PINNED : MOOR_DEVICE;
        options.flags = way == 1 ? MOOR_POOL_CLASSIC_IPC : MOOR_POOL_SHAREABLE;
        options.limit = 256 * MiB;
        fixture.use_new_pool(options);
        (void)fixture.filled(3 * MiB + 256, LEGACY);
        Block block = fixture.filled(70 * MiB + 1028, LEGACY);
        CHECK_OK(cudaDeviceSynchronize());
        run_self(
            "--receive", {reinterpret_cast<const char *>(&block.seed), sizeof block.seed},
            [&](int socket) { CHECK_OK(moor_export_to(fixture.context, block.pointer, socket)); });
        block.seed++;
        fixture.verify_and_free(block, LEGACY);
        CHECK_THAT(take_wrong_words(), ==, 0U);
    }
}

// Sends a block of each policy twice over, and waits to be killed.
void doomed_exporter()
{
    Fixture fixture;
    for (int round = 0; round < 4; round++) {
        moor_pool_options options = MOOR_POOL_OPTIONS_INIT;
        options.policy = round % 2 == 0 ? MOOR_POLICY_PAGED : MOOR_POLICY_SEGMENTED;
        fixture.use_new_pool(options);
        Block block = fixture.filled(9 * MiB, LEGACY);
        queue_fill(nullptr, {block.pointer, block.size, 7});
        CHECK_OK(cudaDeviceSynchronize());
        CHECK_OK(moor_export_to(fixture.context, block.pointer, STDIN_FILENO));
    }
    pause();
}

void a_killed_exporter_leaves_a_valid_mapping_or_an_error()
{
    Fixture fixture;
    int ends[2];
    void *views[4] = {};
    CHECK_THAT(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends), ==, 0);
    pid_t child = spawn_self("--be-killed", ends[1]);
    for (int i = 0; i < 2; i++)
        CHECK_OK(moor_import_from(fixture.context, ends[0], 0, &views[i], nullptr));
    usleep(300000);
    CHECK_THAT(kill(child, SIGKILL), ==, 0);
    CHECK_THAT(wait_status(child), ==, SIGKILL);
    for (int i = 2; i < 4; i++)
        std::printf(
            "        too late: %s\n",
            moor_status_name(moor_import_from(fixture.context, ends[0], 0, &views[i], nullptr)));
    close(ends[0]);
    // Were the memory gone, this might be given it.
    fixture.verify_and_free(fixture.filled(256 * MiB, LEGACY), LEGACY);
    for (void *view : views) {
        if (view != nullptr)
            queue_verify(nullptr, {view, 9 * MiB, 7});
        CHECK_OK(moor_unimport(fixture.context, view));
    }
    CHECK_THAT(take_wrong_words(), ==, 0U);
}

// ---- A block that is freed while it is imported ----

// Says when it has the block, checks it when told to, and waits to be killed.
void doomed_importer()
{
    char byte = 0;
    void *view = nullptr;
    size_t size = 0;
    Fixture fixture;
    CHECK_OK(moor_import_from(fixture.context, STDIN_FILENO, 0, &view, &size));
    CHECK_THAT(write(STDIN_FILENO, &byte, 1), ==, 1);
    CHECK_THAT(read(STDIN_FILENO, &byte, 1), ==, 1);
    queue_verify(nullptr, {view, size, 7});
    CHECK_THAT(take_wrong_words(), ==, 0U);
    CHECK_THAT(write(STDIN_FILENO, &byte, 1), ==, 1);
    pause();
}

void a_freed_block_is_kept_until_its_importer_dies()
{
    Fixture fixture;
    for (moor_policy policy : {MOOR_POLICY_PAGED, MOOR_POLICY_SEGMENTED}) {
        int ends[2];
        char byte = 1;
        moor_pool_options options = MOOR_POOL_OPTIONS_INIT;
        options.policy = policy;
        fixture.use_new_pool(options);
        Block block = fixture.filled(9 * MiB, LEGACY);
        queue_fill(nullptr, {block.pointer, block.size, 7});
        CHECK_OK(cudaDeviceSynchronize());
        CHECK_THAT(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends), ==, 0);
        CHECK_OK(moor_export_to(fixture.context, block.pointer, ends[0]));
        fixture.free(block, LEGACY);
        CHECK_THAT(fixture.reserved_after_trim(), >=, block.size);
        pid_t child = spawn_self("--keep", ends[1]);
        CHECK(read(ends[0], &byte, 1) == 1 && byte == 0);
        fixture.verify_and_free(fixture.filled(block.size, LEGACY), LEGACY);
        CHECK_THAT(take_wrong_words(), ==, 0U);
        CHECK(write(ends[0], &byte, 1) == 1 && read(ends[0], &byte, 1) == 1 && byte == 0);
        CHECK_THAT(fixture.reserved_after_trim(), >=, block.size);
        CHECK_THAT(kill(child, SIGKILL), ==, 0);
        CHECK_THAT(wait_status(child), ==, SIGKILL);
        close(ends[0]);
        CHECK_THAT(fixture.reserved_after_trim(), ==, 0U);
    }
}

void an_unimport_leaves_a_capture_intact()
{
    Fixture fixture;
    Stream stream = fixture.attached_stream();
    Block block = fixture.filled(5 * MiB, LEGACY);
    moor_ticket ticket;
    void *view = nullptr;
    cudaGraph_t graph = nullptr;
    CHECK_OK(moor_export(fixture.context, block.pointer, &ticket));
    CHECK_OK(moor_import(fixture.context, &ticket, 0, &view, nullptr));
    fixture.free(block, LEGACY);
    CHECK_OK(moor_device_capture_begin(fixture.context, 0));
    CHECK_OK(cudaStreamBeginCapture(stream.native, cudaStreamCaptureModeGlobal));
    CHECK_OK(moor_unimport(fixture.context, view));
    CHECK_OK(cudaStreamEndCapture(stream.native, &graph));
    CHECK_OK(cudaGraphDestroy(graph));
    CHECK_OK(moor_device_capture_end(fixture.context, 0));
    CHECK_THAT(fixture.reserved_after_trim(), ==, 0U);
}

// ---- What a pointer supports ----

void each_trait_is_what_the_driver_does()
{
    Fixture fixture;
    for (moor_policy policy : {MOOR_POLICY_PAGED, MOOR_POLICY_SEGMENTED, MOOR_POLICY_FIXED}) {
        moor_pool_options options = MOOR_POOL_OPTIONS_INIT;
        options.policy = policy;
        (policy == MOOR_POLICY_FIXED ? options.size : options.limit) = 256 * MiB;
        fixture.use_new_pool(options);
        (void)fixture.filled(3 * MiB + 256, LEGACY);
        Block block = fixture.filled(100 * MiB, LEGACY);
        moor_info info = MOOR_INFO_INIT;
        cudaIpcMemHandle_t handle;
        CHECK_OK(moor_lookup(fixture.context, block.pointer, 1, &info));
        bool classic = cudaIpcGetMemHandle(&handle, block.pointer) == cudaSuccess;
        (void)cudaGetLastError();
        CHECK_THAT((info.traits & MOOR_TRAIT_CLASSIC_IPC) != 0, ==, classic);
        CHECK_THAT(classic, ==, policy != MOOR_POLICY_PAGED);
    }
}

void a_dmabuf_covers_a_block_of_each_pool()
{
    Fixture fixture;
    for (moor_policy policy : {MOOR_POLICY_PAGED, MOOR_POLICY_SEGMENTED, MOOR_POLICY_FIXED}) {
        moor_pool_options options = MOOR_POOL_OPTIONS_INIT;
        options.policy = policy;
        (policy == MOOR_POLICY_FIXED ? options.size : options.limit) = 256 * MiB;
        fixture.use_new_pool(options);
        (void)fixture.filled(3 * MiB + 256, LEGACY);
        Block block = fixture.filled(100 * MiB, LEGACY);
        moor_info info = MOOR_INFO_INIT;
        int fd = -1;
        uint64_t offset = 0;
        CHECK_OK(moor_lookup(fixture.context, block.pointer, 1, &info));
        moor_status status =
            moor_export_dmabuf(fixture.context, block.pointer, block.size, &fd, &offset);
        if ((info.traits & MOOR_TRAIT_DMABUF) == 0) {
            CHECK_THAT(status, ==, MOOR_ERR_UNSUPPORTED);
            check::skip("the device has no dma-buf");
        }
        CHECK_OK(status);
        CHECK_THAT(static_cast<uint64_t>(lseek(fd, 0, SEEK_END)), >=, offset + block.size);
        CHECK_THAT(close(fd), ==, 0);
    }
}

void the_exporter_imports_its_own_pages()
{
    Fixture fixture;
    Block block = fixture.filled(5 * MiB, LEGACY);
    moor_ticket ticket;
    CHECK_OK(moor_export(fixture.context, block.pointer, &ticket));
    CHECK_OK(moor_import(fixture.context, &ticket, 0, &block.pointer, nullptr));
    queue_verify(nullptr, block);
    CHECK_OK(moor_unimport(fixture.context, block.pointer));
    CHECK_THAT(take_wrong_words(), ==, 0U);
}

} // namespace

int main(int argc, char **argv)
{
    if (argc == 2 && std::strcmp(argv[1], "--import") == 0)
        return play(importer);
    if (argc == 2 && std::strcmp(argv[1], "--receive") == 0)
        return play(socket_importer);
    if (argc == 2 && std::strcmp(argv[1], "--be-killed") == 0)
        return play(doomed_exporter);
    if (argc == 2 && std::strcmp(argv[1], "--keep") == 0)
        return play(doomed_importer);
    return check::run(
        argc, argv,
        {CASE(an_interior_block_over_many_pages), CASE(a_block_inside_a_segment),
         CASE(a_block_of_a_fixed_pool), CASE(device_and_pinned_blocks_go_over_a_socket),
         CASE(a_killed_exporter_leaves_a_valid_mapping_or_an_error),
         CASE(a_freed_block_is_kept_until_its_importer_dies),
         CASE(an_unimport_leaves_a_capture_intact), CASE(each_trait_is_what_the_driver_does),
         CASE(a_dmabuf_covers_a_block_of_each_pool), CASE(the_exporter_imports_its_own_pages)});
}
