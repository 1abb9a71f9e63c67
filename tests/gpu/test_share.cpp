// A spawned process reads and writes a block, with no right to trace its exporter.
#include "support/fixtures.h"
#include "support/process.h"

#include <moorage/share.h>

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
    return check::run(argc, argv,
                      {CASE(an_interior_block_over_many_pages), CASE(a_block_inside_a_segment),
                       CASE(a_block_of_a_fixed_pool), CASE(the_exporter_imports_its_own_pages)});
}
