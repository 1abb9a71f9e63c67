/* One story, told again and again with each of its driver calls and each of its allocations of
 * bookkeeping failing in turn. A call that reports the fault must work when it is repeated. */
#include "heap/fixture.h"

#include "base/meta.h"
#include "context/open.h"

#define UNIT (8 * MR_MIB)
#define LIMIT (16 * UNIT)

static struct {
    uint64_t nth;
    moor_status status;
    bool of_driver;
    uint64_t seen;
    bool struck;
    bool reported;
    bool order_lost; /* a free could not learn its graph, so its block stays until the close */
    mr_sim_op op;
} fault;

static bool gate(size_t size)
{
    (void)size;
    bool strike = ++fault.seen == fault.nth;
    fault.struck |= strike;
    return !strike;
}

static void hook(void *user, mr_sim_op op, int device)
{
    (void)user, (void)device;
    if (op == MR_SIM_OP_DEVICE_STARTED || gate(0))
        return;
    fault.op = op;
}

/* Whether the fault explains this failure. It can explain only one. */
static bool excused(moor_status status)
{
    /* A wait that fails is one that did not end in time. */
    bool plausible = status == fault.status || status == MOOR_ERR_OUT_OF_MEMORY ||
                     (status == MOOR_ERR_BUSY && fault.status == MOOR_ERR_OUT_OF_MEMORY);
    bool excuse = plausible && fault.struck && !fault.reported;
    fault.reported |= excuse;
    return excuse;
}

#define INSIST(call)                                                                               \
    do {                                                                                           \
        moor_status first_ = (call);                                                               \
        assert_ok(excused(first_) ? (call) : first_);                                              \
    } while (0)

static block take(size_t size, lane on)
{
    block made;
    INSIST(block_try(size - world.rig.backend->tail, on, &made));
    return made;
}

static void give(block held, lane on)
{
    block_check(held, on);
    if (fault.status == MOOR_ERR_OUT_OF_MEMORY)
        assert_ok(moor_free(world.context, held.pointer, on.stream));
    else
        INSIST(moor_free(world.context, held.pointer, on.stream));
}

static lane attach(void)
{
    lane made = lane_raw();
    INSIST(moor_stream_attach(world.context, 0, made.native, &made.stream));
    return made;
}

static void grow_and_move(lane a, block survivors[3])
{
    block large[3];
    for (size_t i = 0; i < 3; i++) {
        large[i] = take(3 * UNIT, a);
        survivors[i] = take(i == 0 ? MR_KIB : MR_MIB, a);
    }
    for (size_t i = 0; i < 3; i++)
        give(large[i], a);
    give(take(5 * UNIT, a), a);
}

static void lend(lane a, lane b, lane raw)
{
    block shared = take(3 * UNIT, b);
    block other = take(3 * UNIT, b);
    block third = take(2 * UNIT, raw);
    lane_follow(a, b);
    INSIST(moor_use(world.context, shared.pointer, a.stream));
    block_check(shared, a);
    lane_follow(raw, b);
    give(shared, raw);
    give(other, a);
    block_check(third, raw);
    assert_ok(moor_free(world.context, third.pointer, MOOR_STREAM_UNKNOWN));
    give(take(3 * UNIT, b), b);
}

static void capture(lane on)
{
    moor_pool *pool = NULL;
    /* Under capture no segment can be exchanged for one that fits. */
    INSIST(moor_pool_trim(world.pool, 0));
    if (!lane_is_raw(on))
        INSIST(moor_private_pool_create(world.pool, &pool));
    block older = take(UNIT, on);
    capture_begin(on, pool);
    bool struck_before = fault.struck;
    give(take(UNIT, on), on);
    give(older, on);
    fault.order_lost |= !struck_before && fault.op == MR_SIM_OP_STREAM_IDENTIFY;
    mr_sim_graph *graph = capture_end(on);
    graph_launch(graph, on);
    mr_sim_graph_destroy(world.sim, graph);
    if (pool != NULL)
        assert_ok(moor_private_pool_release(pool));
    else
        world_sync();
}

static void tell_the_story(moor_policy policy)
{
    block survivors[3];
    moor_pool_options options = MOOR_POOL_OPTIONS_INIT;
    options.policy = policy;
    *(policy == MOOR_POLICY_FIXED ? &options.size : &options.limit) = LIMIT;
    INSIST(mr_open_on(world.rig.backend, NULL, &world.context));
    INSIST(moor_pool_create(world.context, &options, &world.pool));
    lane a = attach();
    lane b = attach();
    lane raw = lane_raw();
    grow_and_move(a, survivors);
    INSIST(moor_pool_grant(world.pool, 1));
    lend(a, b, raw);
    capture(b);
    if (RIG_WATCHES_GRAPHS)
        capture(raw);
    lane_destroy(b);
    lane peer = {.device = 1};
    assert_ok(mr_sim_stream_create(world.sim, 1, &peer.native));
    lane_follow(peer, a);
    block_check(survivors[1], peer);
    lane_follow(a, peer);
    for (size_t i = 0; i < 3; i++)
        give(survivors[i], a);
    INSIST(moor_pool_trim(world.pool, 0));
}

static void assert_nothing_is_left(void)
{
    mr_sim_held held = mr_sim_leaks(world.sim);
    switch (fault.op) {
    case MR_SIM_OP_DEVICE_SYNC_BESIDE_CAPTURES: /* a stand-in's free begins with it */
    case MR_SIM_OP_FREE:
        held.total -= mr_min(held.allocations, 1);
        break;
    case MR_SIM_OP_PAGE_RELEASE:
        held.total -= mr_min(held.pages, 1);
        break;
    case MR_SIM_OP_UNRESERVE:
        held.total -= mr_min(held.reservations, 1);
        break;
    case MR_SIM_OP_EVENT_DESTROY:
        held.total -= mr_min(held.events, 1);
        break;
    default:
        break;
    }
    if (held.total != 0)
        fail_msg("still held: %s", held.text);
}

static void run_once(moor_policy policy)
{
    world.rig = rig_open(&(mr_sim_options){.busy = true});
    world.sim = world.rig.sim;
    if (fault.of_driver) {
        mr_sim_set_hook(world.sim, hook, NULL);
        mr_sim_fail_nth(world.sim, MR_SIM_ANY, fault.nth, fault.status);
    } else {
        mr_meta_gate = gate;
    }
    tell_the_story(policy);
    if (fault.struck && !fault.order_lost) {
        block_free(block_new(LIMIT - world.rig.backend->tail, LEGACY_LANE), LEGACY_LANE);
        world_assert_empties();
    }
    world_sync();
    moor_status closed = moor_close(world.context);
    world.context = NULL;
    if (!excused(closed))
        assert_ok(closed);
    rig_assert_clean(&world.rig);
    assert_nothing_is_left();
    (void)world_abandon(NULL);
}

static int name_the_fault(void **state)
{
    if (world.sim != NULL)
        print_error("The fault was in call %llu, to %s. %s\n", (unsigned long long)fault.nth,
                    fault.of_driver ? mr_sim_op_name(fault.op) : "allocate bookkeeping",
                    mr_sim_violations(world.sim).first);
    return world_abandon(state);
}

static void sweep(void **state, bool of_driver, moor_status status)
{
    uint64_t nth = 0;
    skip_unless(policy_of(state) != MOOR_POLICY_PAGED || RIG_MAPS);
    do {
        fault.nth = ++nth;
        fault.status = status;
        fault.of_driver = of_driver;
        fault.seen = 0;
        fault.struck = fault.reported = fault.order_lost = false;
        fault.op = MR_SIM_OPS;
        run_once(policy_of(state));
    } while (fault.struck);
    assert_true(nth > 20);
}

static void the_driver_runs_out_of_memory(void **state)
{
    sweep(state, true, MOOR_ERR_OUT_OF_MEMORY);
}

static void the_driver_fails(void **state)
{
    sweep(state, true, MOOR_ERR_DRIVER);
}

static void bookkeeping_runs_out_of_memory(void **state)
{
    sweep(state, false, MOOR_ERR_OUT_OF_MEMORY);
}

int main(void)
{
    struct CMUnitTest tests[] = {
        POLICY_TESTS(the_driver_runs_out_of_memory),
        POLICY_TESTS(the_driver_fails),
        POLICY_TESTS(bookkeeping_runs_out_of_memory),
    };
    for (size_t i = 0; i < MR_COUNT(tests); i++)
        tests[i].teardown_func = name_the_fault;
    return cmocka_run_group_tests(tests, NULL, NULL);
}
