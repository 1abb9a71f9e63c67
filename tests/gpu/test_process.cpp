// Forks and exits while the real driver is at work.
#include "support/fixtures.h"
#include "support/process.h"

#include <moorage/copy.h>
#include <moorage/host.h>

#include <atomic>
#include <cstring>
#include <future>

namespace
{

// Each starts the driver anew, which takes about a second. MOORAGE_TEST_EXITS asks for more.
constexpr long EXITS = 12;

moor_pool *pin_in_the_background(moor_context *context, size_t size)
{
    moor_host_options host = MOOR_HOST_OPTIONS_INIT;
    host.flags = MOOR_HOST_BACKGROUND;
    host.piece_size = 8 * MiB;
    moor_pool_options options = MOOR_POOL_OPTIONS_INIT;
    options.kind = MOOR_PINNED;
    options.size = size;
    options.host = &host;
    moor_pool *pool = nullptr;
    CHECK_OK(moor_pool_create(context, &options, &pool));
    return pool;
}

bool child_is_refused_and_drops(const Fixture &fixture, const Block &block, Stream stream)
{
    void *pointer = nullptr;
    moor_info info = MOOR_INFO_INIT;
    std::vector<char> own_heap(MiB, 1);
    return moor_alloc(fixture.pool, 1000, stream.moor, &pointer) == MOOR_ERR_FORKED &&
           moor_lookup(fixture.context, block.pointer, 1, &info) == MOOR_ERR_FORKED &&
           moor_free(fixture.context, block.pointer, stream.moor) == MOOR_OK &&
           moor_stream_detach(stream.moor) == MOOR_OK && moor_close(fixture.context) == MOOR_OK &&
           own_heap.back() == 1;
}

void forks_while_other_threads_work()
{
    Fixture fixture;
    Stream stream = fixture.attached_stream();
    Stream busy = fixture.attached_stream();
    Block kept = fixture.filled(64 * MiB, stream);
    void *target = nullptr;
    CHECK_OK(moor_alloc(fixture.pool, 16 * MiB, nullptr, &target));
    std::atomic<bool> stop{false};
    auto allocating = std::async(std::launch::async, [&] {
        for (size_t i = 0; !stop; i++) {
            fixture.verify_and_free(fixture.filled(KiB << i % 16, busy), busy);
            CHECK_OK(cudaStreamSynchronize(busy.native));
        }
    });
    auto pinning = std::async(std::launch::async, [&] {
        std::vector<char> memory(16 * MiB);
        while (!stop) {
            moor_pool *pool = pin_in_the_background(fixture.context, 32 * MiB);
            CHECK_OK(moor_copy(fixture.context, target, memory.data(), memory.size()));
            CHECK_OK(moor_host_register(fixture.context, memory.data(), MiB, 0, nullptr));
            CHECK_OK(moor_host_unregister(fixture.context, memory.data(), MiB));
            CHECK_OK(moor_pool_destroy(pool, 0));
        }
    });
    // Nothing here throws, since the threads must be stopped first.
    int status = 0;
    for (int i = 0; i < 200 && status == 0; i++) {
        pid_t child = fork();
        if (child == 0) {
            alarm(20);
            _exit(child_is_refused_and_drops(fixture, kept, stream) ? 0 : 1);
        }
        if (child < 0 || waitpid(child, &status, 0) != child)
            status = -1;
    }
    stop = true;
    allocating.get();
    pinning.get();
    CHECK_THAT(status, ==, 0);
    fixture.verify_and_free(kept, stream);
    CHECK_THAT(take_wrong_words(), ==, 0U);
}

Fixture *never_closed;
Stream streams[3];
Block blocks[3];

void free_late()
{
    for (size_t i = 0; i < std::size(blocks) && blocks[i].pointer; i++) {
        if (moor_free(never_closed->context, blocks[i].pointer, streams[i].moor) != MOOR_OK)
            (void)std::fputs(moor_error_message(), stderr);
    }
}

void exit_in_the_middle()
{
    char run = 0;
    CHECK_THAT(read(STDIN_FILENO, &run, 1), ==, 1);
    // A handler that is set before the runtime starts runs after the runtime's own.
    if (run % 2 == 0)
        CHECK_THAT(std::atexit(free_late), ==, 0);
    never_closed = new Fixture;
    if (run % 2 != 0)
        CHECK_THAT(std::atexit(free_late), ==, 0);
    streams[0] = never_closed->attached_stream();
    streams[1] = LEGACY;
    streams[2] = PER_THREAD;
    for (size_t i = 0; i < std::size(blocks); i++) {
        blocks[i] = never_closed->filled(8 * MiB, streams[i]);
        (void)never_closed->filled(8 * MiB, streams[i]);
    }
    Block pending = never_closed->filled(8 * MiB, LEGACY);
    std::vector<char> pageable(8 * MiB);
    CHECK_OK(moor_copy(never_closed->context, pending.pointer, pageable.data(), pageable.size()));
    pin_in_the_background(never_closed->context, 2 * GiB);
    queue_spin(streams[0].native, 50000);
    never_closed->free(pending, streams[0]);
    usleep(static_cast<unsigned>(run) * 300);
}

void exits_are_silent()
{
    const char *wanted = std::getenv("MOORAGE_TEST_EXITS");
    long runs = wanted ? std::strtol(wanted, nullptr, 10) : EXITS;
    std::atomic<long> next{0};
    std::future<void> lanes[4];
    for (auto &lane : lanes) {
        lane = std::async(std::launch::async, [&] {
            for (long run; (run = next++) < runs;)
                run_self("--exit", {static_cast<char>(run % 100)});
        });
    }
    for (auto &lane : lanes)
        lane.get();
}

} // namespace

int main(int argc, char **argv)
{
    if (argc == 2 && std::strcmp(argv[1], "--exit") == 0)
        return play(exit_in_the_middle);
    return check::run(argc, argv, {CASE(forks_while_other_threads_work), CASE(exits_are_silent)});
}
