/* MOORAGE_CHECK: fills, guards and the list of leaks. */
#include "support/scene.h"

#include <moorage/sleep.h>

#include <unistd.h>

static FILE *said;
static int real_stderr;

static void start_listening(void)
{
    said = tmpfile();
    assert_non_null(said);
    real_stderr = dup(STDERR_FILENO);
    assert_int_equal(dup2(fileno(said), STDERR_FILENO), STDERR_FILENO);
}

static const char *heard(void)
{
    static char text[4096];
    (void)dup2(real_stderr, STDERR_FILENO);
    (void)close(real_stderr);
    rewind(said);
    text[fread(text, 1, sizeof text - 1, said)] = '\0';
    (void)fclose(said);
    return text;
}

static void open_checking(void)
{
    assert_int_equal(setenv("MOORAGE_CHECK", "1", 1), 0);
    scene_open(NULL, NULL);
    assert_int_equal(unsetenv("MOORAGE_CHECK"), 0);
}

static uint8_t device_byte(const char *at)
{
    uint8_t byte = 0;
    assert_ok(rig.backend->ops->copy(rig.backend, 0, MR_NATIVE_LEGACY,
                                     (mr_route){.direction = MR_TO_HOST},
                                     (moor_transfer){&byte, at, 1}));
    return byte;
}

static void queue_write(moor_stream *stream, const char *at)
{
    assert_ok(
        rig.backend->ops->fill(rig.backend, 0, moor_stream_native(stream), (uintptr_t)at, 0, 1));
}

__attribute__((no_sanitize("address"))) static uint8_t swap_host_byte(char *at, uint8_t byte)
{
    uint8_t old = *(volatile uint8_t *)at;
    *(volatile uint8_t *)at = byte;
    return old;
}

static void assert_overrun(char *block, moor_stream *stream, const char *words)
{
    start_listening();
    moor_status status = moor_free(ctx, block, stream);
    const char *text = heard();
    assert_int_equal(status, MOOR_ERR_OVERRUN);
    assert_contains(text, words);
    assert_contains(moor_error_message(), words);
    assert_status(look_up(block, 1), MOOR_ERR_UNKNOWN_POINTER);
}

TEST(new_and_freed_device_blocks_are_filled)
{
    open_checking();
    char *block = take(pool_of(policy), 5000);
    assert_int_equal(device_byte(block), 0xff);
    assert_int_equal(device_byte(block + 4999), 0xff);
    queue_write(NULL, block + 4999);
    give(block);
    assert_int_equal(device_byte(block), 0xfe);
    assert_int_equal(device_byte(block + 4999), 0xfe);
}

TEST(a_queued_write_past_the_end_is_found_on_any_stream_that_uses_the_block)
{
    open_checking();
    moor_pool *pool = pool_of(policy);
    moor_stream *streams[] = {new_stream(0), new_stream(0), new_stream(0)};
    for (size_t i = 0; i < MR_COUNT(streams); i++) {
        char *block = take_on(pool, 1000, streams[0]);
        assert_ok(moor_use(ctx, block, streams[1]));
        queue_write(streams[i], block + 1003);
        assert_overrun(block, streams[2], "byte 1003 of the 1000-byte block");
    }
}

TEST(a_block_of_a_round_size_has_a_guard_too)
{
    open_checking();
    moor_pool *pool = pool_of(policy);
    char *block = take(pool, 4096);
    char *next = take(pool, 4096);
    queue_write(NULL, block + 4096 + 255);
    assert_overrun(block, NULL, "byte 4351");
    give(next);
}

TEST(padding_may_be_written_and_a_fixed_pool_loses_no_room)
{
    open_checking();
    char *padded =
        take_with(pool_of(MOOR_POLICY_PAGED), 1, NULL, (moor_alloc_options){.padding = 32});
    queue_write(NULL, padded + 63);
    give(padded);
    give(take(pool_with((moor_pool_options){.size = MR_MIB}), MR_MIB));
}

TEST(host_blocks_are_filled_and_guarded)
{
    open_checking();
    for (moor_kind kind = MOOR_PINNED; kind <= MOOR_HOST; kind++) {
        char *block = take(default_pool(kind, 0), 256);
        assert_int_equal((uint8_t)block[255], 0xff);
        (void)swap_host_byte(block + 256, 0);
        assert_overrun(block, MOOR_STREAM_IDLE, "byte 256 of the 256-byte block");
        assert_int_equal(swap_host_byte(block, 0), 0xfe);
    }
}

/* The model objects if paint races with work. */
TEST(a_right_program_is_not_disturbed)
{
    struct {
        char *pointer;
        size_t size;
    } blocks[16] = {0};
    uint64_t seed = 1;
    open_checking();
    moor_pool *pool = pool_of(policy);
    moor_stream *streams[] = {NULL, new_stream(0), MOOR_STREAM_PER_THREAD};
    for (size_t i = 0; i < 600; i++) {
        size_t slot = test_below(&seed, MR_COUNT(blocks));
        moor_stream *stream = streams[slot % MR_COUNT(streams)];
        if (blocks[slot].pointer != NULL)
            expect(stream, blocks[slot].pointer, blocks[slot].size, slot + 1);
        give_on(blocks[slot].pointer, streams[test_below(&seed, MR_COUNT(streams))]);
        blocks[slot].size = any_size(&seed, 20);
        blocks[slot].pointer = take_on(pool, blocks[slot].size, stream);
        stamp(stream, blocks[slot].pointer, blocks[slot].size, slot + 1);
    }
    assert_ok(moor_pool_destroy(pool, MOOR_DESTROY_FORCE));
}

TEST(a_capture_is_not_ruined_and_stalled_work_is_not_painted_over)
{
    open_checking();
    moor_pool *pool = pool_of(MOOR_POLICY_PAGED);
    moor_pool *graphs = NULL;
    moor_stream *stream = new_stream(0);
    mr_sim_graph *graph = NULL;
    char *earlier = take_on(pool, 100, stream);
    assert_ok(moor_private_pool_create(pool, &graphs));
    assert_ok(moor_capture_begin(stream, graphs));
    assert_ok(mr_sim_capture_begin(rig.sim, 0, moor_stream_native(stream)));
    give_on(take_on(pool, 100, stream), stream);
    give_on(earlier, stream);
    assert_ok(mr_sim_capture_end(rig.sim, 0, moor_stream_native(stream), &graph));
    assert_ok(moor_capture_end(stream));
    mr_sim_graph_destroy(rig.sim, graph);
    assert_ok(moor_private_pool_release(graphs));

    char *block = take_on(pool, 100, stream);
    stamp(stream, block, 100, 1);
    assert_ok(mr_sim_stall(rig.sim, 0, moor_stream_native(stream)));
    expect(stream, block, 100, 1);
    give_on(block, stream);
    mr_sim_resume_all(rig.sim);
}

TEST(guards_last_through_a_sleep_that_keeps_contents)
{
    open_checking();
    moor_pool *pool = pool_of(MOOR_POLICY_PAGED);
    char *blocks[] = {take(pool, 100), take(pool, 100), take(pool, 100)};
    assert_ok(moor_pool_tag(pool, "all"));
    queue_write(NULL, blocks[0] + 100);
    assert_ok(moor_sleep(ctx, "all", 0));
    give(blocks[2]);
    assert_ok(moor_wake(ctx, "all"));
    assert_overrun(blocks[0], NULL, "byte 100");
    assert_ok(moor_sleep(ctx, "all", MOOR_SLEEP_DROP));
    assert_ok(moor_wake(ctx, "all"));
    give(blocks[1]);
}

TEST(the_callers_range_is_still_never_touched)
{
    open_checking();
    give(take(pool_with((moor_pool_options){.kind = MOOR_HOST, .base = ELSEWHERE, .size = MR_MIB}),
              1));
}

TEST(closing_lists_the_blocks_never_freed)
{
    moor_label label = {.name = "kv cache"};
    open_checking();
    moor_pool *pool = pool_of(MOOR_POLICY_PAGED);
    assert_ok(moor_annotate(ctx, take(pool, 7000), &label, MOOR_LABEL_NAME));
    take(default_pool(MOOR_PINNED, 0), 77);
    give(take(pool, 123));
    track(ELSEWHERE, 4096, 0);
    start_listening();
    moor_status status = moor_close(ctx);
    const char *text = heard();
    ctx = NULL;
    assert_ok(status);
    assert_contains(text, "kv cache");
    assert_contains(text, "never freed: 2, of 7077 bytes");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ON_EACH_POLICY(new_and_freed_device_blocks_are_filled),
        ON_EACH_POLICY(a_queued_write_past_the_end_is_found_on_any_stream_that_uses_the_block),
        ON_GROWING(a_block_of_a_round_size_has_a_guard_too),
        SCENE(padding_may_be_written_and_a_fixed_pool_loses_no_room),
        SCENE(host_blocks_are_filled_and_guarded),
        ON_EACH_POLICY(a_right_program_is_not_disturbed),
        SCENE(a_capture_is_not_ruined_and_stalled_work_is_not_painted_over),
        SCENE(guards_last_through_a_sleep_that_keeps_contents),
        SCENE(the_callers_range_is_still_never_touched),
        SCENE(closing_lists_the_blocks_never_freed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
