/* One context on a rig with one pool under test, and an application's streams and blocks on it.
 * An assertion that fails on a further thread ends the whole program. */
#ifndef TESTS_HEAP_FIXTURE_H
#define TESTS_HEAP_FIXTURE_H

#include "base/util.h"
#include "support/rig.h"
#include "support/test.h"

#include <moorage/pool.h>
#include <moorage/stream.h>

typedef struct world_options {
    mr_sim_options sim;
    size_t slack;
    bool announced; /* moor_set_captures_announced */
    moor_kind kind;
    moor_policy policy;
    size_t limit; /* or the size of a fixed pool */
    size_t cache_limit;
    bool crowded; /* other streams have left so many arenas that a miss does not walk them all */
} world_options;

typedef struct test_world {
    test_rig rig;
    mr_sim *sim;
    moor_context *context;
    moor_pool *pool; /* on device 0 */
} test_world;

extern test_world world;

void world_open(world_options options);
/* Closes the context, and expects no violation and nothing held. */
void world_finish(void);
/* Closes whatever is open and judges nothing. A cmocka teardown. */
int world_abandon(void **state);
/* Expects that nothing is live, and that a trim leaves only a fixed pool's region. */
void world_assert_empties(void);
/* Waits for all queued work, none of which may be stalled. */
void world_sync(void);

moor_stats stats_of(moor_pool *pool);
uint64_t calls_of(mr_sim_op op);

/* A stream as the application knows it, and as it names it to the library. */
typedef struct lane {
    moor_stream *stream;
    void *native;
    int device;
} lane;

#define LEGACY_LANE ((lane){NULL, MR_NATIVE_LEGACY, 0})
#define PER_THREAD_LANE ((lane){MOOR_STREAM_PER_THREAD, MR_NATIVE_PER_THREAD, 0})

lane lane_attached(int device);
lane lane_raw(void);
bool lane_is_raw(lane on);
/* Detaches it if need be, and destroys it. */
void lane_destroy(lane on);
void lane_stall(lane on);
void lane_follow(lane waiter, lane other);

typedef struct block {
    void *pointer;
    size_t size;
    uint64_t tag;
} block;

/* Each write uses a tag that no other has. */
void block_write(block *held, lane on);
void block_host_write(block *held);
void block_check(block held, lane on);
bool blocks_overlap(block a, block b);

/* Allocates and writes. The first two use the pool under test. */
block block_new(size_t size, lane on);
moor_status block_try(size_t size, lane on, block *made);
moor_status block_try_from(moor_pool *pool, size_t size, lane on, block *made);
/* Checks and frees. */
void block_free(block held, lane on);

/* Announced into `private_pool`, unless that is NULL. */
void capture_begin(lane on, moor_pool *private_pool);
/* Announces the end too, unless the stream is raw. */
mr_sim_graph *capture_end(lane on);
mr_sim_graph *capture_end_unannounced(lane on);
void graph_launch(mr_sim_graph *graph, lane on);

/* A case that runs once with each of the three policies as its state. */
extern moor_policy test_policies[3];
#define WORLD_TEST(test) cmocka_unit_test_teardown(test, world_abandon)
#define POLICY_TEST(test, name, index)                                                             \
    {                                                                                              \
#test " (" name ")", test, NULL, world_abandon, &test_policies[index]                      \
    }
#define GROWING_POLICY_TESTS(test) POLICY_TEST(test, "paged", 0), POLICY_TEST(test, "segmented", 1)
#define POLICY_TESTS(test) GROWING_POLICY_TESTS(test), POLICY_TEST(test, "fixed", 2)

static inline moor_policy policy_of(void **state)
{
    return *(const moor_policy *)*state;
}

#endif
