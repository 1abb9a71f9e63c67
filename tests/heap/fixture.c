#include "heap/fixture.h"

#include "base/meta.h"
#include "base/rover.h"
#include "context/open.h"

#include <stdatomic.h>

test_world world;
moor_policy test_policies[3] = {MOOR_POLICY_PAGED, MOOR_POLICY_SEGMENTED, MOOR_POLICY_FIXED};

static atomic_uint_fast64_t last_tag;

static void crowd(void)
{
    for (size_t i = 0; i < MR_FEW; i++) {
        moor_stream *stream;
        void *pointer;
        assert_ok(moor_stream_create(world.context, 0, &stream));
        assert_ok(moor_alloc(world.pool, 1, stream, &pointer));
        assert_ok(moor_free(world.context, pointer, stream));
    }
}

void world_open(world_options options)
{
    moor_options settings = MOOR_OPTIONS_INIT;
    moor_pool_options pool = MOOR_POOL_OPTIONS_INIT;
    skip_unless(options.policy != MOOR_POLICY_PAGED || RIG_MAPS);
    settings.slack = options.slack;
    pool.kind = options.kind;
    pool.policy = options.policy;
    pool.cache_limit = options.cache_limit;
    *(options.policy == MOOR_POLICY_FIXED ? &pool.size : &pool.limit) = options.limit;
    world.rig = rig_open(&options.sim);
    /* These tests are about order, and would spend their time faulting pinned pools in. */
    world.rig.backend->pins_lazily = true;
    world.sim = world.rig.sim;
    assert_ok(mr_open_on(world.rig.backend, &settings, &world.context));
    assert_ok(moor_set_captures_announced(world.context, options.announced));
    assert_ok(moor_pool_create(world.context, &pool, &world.pool));
    if (options.crowded)
        crowd();
}

void world_finish(void)
{
    moor_context *context = world.context;
    mr_sim_resume_all(world.sim);
    world.context = NULL;
    assert_ok(moor_close(context));
    rig_finish(&world.rig);
    world = (test_world){0};
}

int world_abandon(void **state)
{
    (void)state;
    mr_meta_gate = NULL;
    if (world.rig.sim != NULL) {
        mr_sim_set_hook(world.sim, NULL, NULL);
        mr_sim_resume_all(world.sim);
        (void)moor_close(world.context);
        rig_close(&world.rig);
    }
    world = (test_world){0};
    return 0;
}

void world_assert_empties(void)
{
    void *base;
    size_t region = 0;
    mr_sim_resume_all(world.sim);
    assert_ok(moor_pool_trim(world.pool, 0));
    (void)moor_pool_region(world.pool, &base, &region);
    assert_int_equal(stats_of(world.pool).blocks, 0);
    assert_int_equal(stats_of(world.pool).reserved, region);
}

void world_sync(void)
{
    assert_ok(mr_sim_sync_all(world.sim));
}

moor_stats stats_of(moor_pool *pool)
{
    moor_stats stats = MOOR_STATS_INIT;
    assert_ok(moor_pool_stats(pool, &stats));
    return stats;
}

uint64_t calls_of(mr_sim_op op)
{
    return mr_sim_count(world.sim).calls_of[op];
}

lane lane_attached(int device)
{
    lane made = {.device = device};
    assert_ok(mr_sim_stream_create(world.sim, device, &made.native));
    assert_ok(moor_stream_attach(world.context, device, made.native, &made.stream));
    return made;
}

lane lane_raw(void)
{
    lane made = {0};
    assert_ok(mr_sim_stream_create(world.sim, 0, &made.native));
    made.stream = moor_stream_raw(made.native);
    return made;
}

bool lane_is_raw(lane on)
{
    return on.stream == moor_stream_raw(on.native);
}

void lane_destroy(lane on)
{
    if (!lane_is_raw(on))
        assert_ok(moor_stream_detach(on.stream));
    assert_ok(mr_sim_stream_destroy(world.sim, on.device, on.native));
}

void lane_stall(lane on)
{
    assert_ok(mr_sim_stall(world.sim, on.device, on.native));
}

void lane_follow(lane waiter, lane other)
{
    if (waiter.native != other.native)
        assert_ok(mr_sim_wait(world.sim, waiter.device, waiter.native, other.device, other.native));
}

/* Relaxed, so that the tags order no threads in the eyes of a race detector. */
static uint64_t new_tag(void)
{
    return atomic_fetch_add_explicit(&last_tag, 1, memory_order_relaxed) + 1;
}

void block_write(block *held, lane on)
{
    held->tag = new_tag();
    assert_ok(mr_sim_write(world.sim, on.device, on.native, (uintptr_t)held->pointer, held->size,
                           held->tag));
}

void block_host_write(block *held)
{
    held->tag = new_tag();
    mr_sim_host_write(world.sim, (uintptr_t)held->pointer, held->size, held->tag);
}

void block_check(block held, lane on)
{
    assert_ok(mr_sim_check(world.sim, on.device, on.native, (uintptr_t)held.pointer, held.size,
                           held.tag));
}

bool blocks_overlap(block a, block b)
{
    return (uintptr_t)a.pointer < (uintptr_t)b.pointer + b.size &&
           (uintptr_t)b.pointer < (uintptr_t)a.pointer + a.size;
}

moor_status block_try_from(moor_pool *pool, size_t size, lane on, block *made)
{
    *made = (block){.size = size};
    moor_status status = moor_alloc(pool, size, on.stream, &made->pointer);
    if (status == MOOR_OK)
        block_write(made, on);
    return status;
}

moor_status block_try(size_t size, lane on, block *made)
{
    return block_try_from(world.pool, size, on, made);
}

block block_new(size_t size, lane on)
{
    block made;
    assert_ok(block_try(size, on, &made));
    return made;
}

void block_free(block held, lane on)
{
    block_check(held, on);
    assert_ok(moor_free(world.context, held.pointer, on.stream));
}

void capture_begin(lane on, moor_pool *private_pool)
{
    if (private_pool != NULL)
        assert_ok(moor_capture_begin(on.stream, private_pool));
    assert_ok(mr_sim_capture_begin(world.sim, on.device, on.native));
}

mr_sim_graph *capture_end_unannounced(lane on)
{
    mr_sim_graph *graph = NULL;
    if (mr_sim_capture_end(world.sim, on.device, on.native, &graph) != MOOR_OK)
        fail_msg("the capture failed: %s", mr_sim_violations(world.sim).first);
    return graph;
}

mr_sim_graph *capture_end(lane on)
{
    mr_sim_graph *graph = capture_end_unannounced(on);
    if (!lane_is_raw(on))
        assert_ok(moor_capture_end(on.stream));
    return graph;
}

void graph_launch(mr_sim_graph *graph, lane on)
{
    assert_ok(mr_sim_graph_launch(world.sim, graph, on.device, on.native));
}
