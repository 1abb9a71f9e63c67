/* Stories told again and again, with each driver call and each allocation of bookkeeping failing in
 * turn. A call that reports the fault must work when it is repeated, and in the end nothing may be
 * pinned or mapped. */
#include "pin/pins.h"

#include "base/meta.h"

#define PIECE (2 * MIB)

static struct {
    uint64_t nth;
    atomic_ullong allocations;
    bool of_driver;
    bool reported;
} fault;

static bool gate(size_t size)
{
    (void)size;
    return ++fault.allocations != fault.nth;
}

static bool struck(void)
{
    return fault.of_driver ? mr_sim_count(rig.sim).faults > 0 : fault.allocations >= fault.nth;
}

/* The fault can explain one failure. */
static bool excused(moor_status status)
{
    /* On Ascend, another's registration whose alias cannot be had is one that is in the way. */
    bool plausible = status == MOOR_ERR_OUT_OF_MEMORY || status == MOOR_ERR_DRIVER ||
                     (status == MOOR_ERR_OVERLAP && rig_on("ascend"));
    bool excuse = plausible && struck() && !fault.reported;
    fault.reported |= excuse;
    return excuse;
}

/* For calls that acquire: a failed one leaves no more pinned than there was. */
#define INSIST(call)                                                                               \
    do {                                                                                           \
        size_t before_ = registered();                                                             \
        moor_status first_ = (call);                                                               \
        if (excused(first_)) {                                                                     \
            assert_true(registered() <= before_);                                                  \
            first_ = (call);                                                                       \
        }                                                                                          \
        assert_ok(first_);                                                                         \
    } while (0)

static char *insist_on_block(moor_pool *pool, size_t size, uint64_t flags)
{
    void *block = NULL;
    moor_alloc_options options = {sizeof options, .flags = flags};
    INSIST(moor_alloc_with(pool, size, MOOR_STREAM_IDLE, &options, &block));
    return block;
}

static void expect_usable(const char *block, size_t size, int device)
{
    assert_pinned(block, size);
    assert_ok(mr_sim_write(rig.sim, device, NULL, alias_of(block, 1, device), 1, 1));
}

static void growing_pool(void)
{
    moor_pool *pool = NULL;
    INSIST(try_pool(0, 0, HOST(.piece_size = PIECE), &pool));
    char *small = insist_on_block(pool, 100, 0);
    char *large = insist_on_block(pool, 2 * PIECE + 1, 0);
    INSIST(moor_pool_grant(pool, 1));
    char *apart = insist_on_block(pool, 100, MOOR_ALLOC_OWN_PAGES);
    expect_usable(small, 100, 1);
    expect_usable(large, 2 * PIECE + 1, 0);
    expect_usable(apart, 100, 1);
    INSIST(moor_host_unpin(ctx, apart, 0));
    assert_not_pinned(apart, 100);
    finish_work();
    give_on(large, MOOR_STREAM_IDLE);
    give_on(apart, MOOR_STREAM_IDLE);
    INSIST(moor_pool_trim(pool, 0));
}

static void fixed_pools(void)
{
    moor_pool *pool = NULL;
    INSIST(try_pool(MOOR_NO_DEVICE, 2 * PIECE, HOST(.piece_size = PIECE), &pool));
    char *block = insist_on_block(pool, 100, 0);
    INSIST(moor_pool_grant(pool, 1));
    expect_usable(block, 100, 1);
    INSIST(try_pool(0, 2 * PIECE, HOST(.piece_size = PIECE), &pool));
    expect_usable(insist_on_block(pool, PIECE, 0), PIECE, 0);
    expect_usable(insist_on_block(pool, PIECE / 2, 0), PIECE / 2, 0);
}

static void background_pool(void)
{
    moor_pool *pool = NULL;
    INSIST(try_pool(0, 3 * PIECE, HOST(.flags = MOOR_HOST_BACKGROUND, .piece_size = PIECE), &pool));
    moor_status status = moor_pool_wait(pool, MOOR_FOREVER);
    assert_int_equal(stats_of(pool).locked, registered());
    if (excused(status))
        return;
    assert_ok(status);
    expect_usable(insist_on_block(pool, PIECE / 2, 0), PIECE / 2, 0);
}

static void holds(void)
{
    char *alias = (char *)pin_as_another_library(own + 16 * MIB, MIB);
    pin_as_another_library(own + 3 * MIB, mr_align_up(100, rig.backend->pin_unit));
    INSIST(moor_host_register(ctx, own + MIB, MIB, 0, NULL));
    INSIST(moor_host_register(ctx, own + 5, 8 * MIB, 1,
                              REGISTERING(.more_devices = 1, .piece_size = PIECE)));
    INSIST(moor_host_adopt(ctx, own + 16 * MIB, MIB, 0, alias));
    expect_usable(own + 5, 8 * MIB, 1);
    expect_usable(own + MIB, MIB, 0);
    INSIST(moor_host_unregister(ctx, own + 5, 8 * MIB));
    assert_int_equal(registered(), MIB);
    INSIST(moor_host_unregister_all(ctx, NULL));
    assert_int_equal(registered(), 0);
}

static bool tell_once(void (*story)(void), moor_status status)
{
    model_with(.busy = true, .distinct_aliases = true);
    spare_the_ram();
    fault.allocations = 0;
    fault.reported = false;
    /* What a driver refuses to unregister or free cannot be helped; that has a test of its own. A
     * stand-in's free begins with a wait. */
    uint64_t spared = MR_SIM_ONLY(MR_SIM_OP_HOST_UNREGISTER) | MR_SIM_ONLY(MR_SIM_OP_FREE);
    if (rig.driver != NULL)
        spared |= MR_SIM_ONLY(MR_SIM_OP_DEVICE_SYNC_BESIDE_CAPTURES);
    if (fault.of_driver)
        mr_sim_fail_nth(rig.sim, MR_SIM_ANY & ~spared, fault.nth, status);
    else
        mr_meta_gate = gate;
    story();
    bool hit = struck();
    mr_meta_gate = NULL;
    mr_sim_fail_nth(rig.sim, 0, 0, MOOR_OK);
    scene_close();
    assert_int_equal(machine_mapped(), mapped_at_start);
    assert_int_equal(machine_locked(), 0);
    return hit;
}

static void tell(void (*story)(void))
{
    static const moor_status statuses[] = {MOOR_ERR_DRIVER, MOOR_ERR_OUT_OF_MEMORY, MOOR_OK};
    for (size_t i = 0; i < MR_COUNT(statuses); i++) {
        fault.of_driver = statuses[i] != MOOR_OK;
        for (fault.nth = 1; tell_once(story, statuses[i]);)
            fault.nth++;
        assert_true(fault.nth > 3);
    }
}

static int tear_down(void **state)
{
    mr_meta_gate = NULL;
    return pins_tear_down(state);
}

TEST(a_growing_pool_survives_each_fault)
{
    tell(growing_pool);
}

TEST(fixed_pools_survive_each_fault)
{
    tell(fixed_pools);
}

TEST(a_background_pool_survives_each_fault)
{
    tell(background_pool);
}

TEST(holds_survive_each_fault)
{
    tell(holds);
}

static bool refuse(size_t size)
{
    (void)size;
    return false;
}

TEST(giving_back_needs_no_memory)
{
    moor_pool *pool = pinned_pool(0, 0, HOST(.piece_size = PIECE));
    char *block = take(pool, 3 * PIECE);
    hold(own, 2 * MIB);
    hold(own + MIB, 2 * MIB);
    mr_meta_gate = refuse;
    give(block);
    assert_ok(moor_host_unregister_all(ctx, NULL));
    destroy(pool);
    assert_int_equal(registered(), 0);
}

/* A device may still write to it, so its addresses must not go to anybody else. */
TEST(memory_that_the_driver_will_not_unregister_stays_mapped)
{
    moor_pool *pool = pinned_pool(0, 0, PLAIN);
    char *block = take(pool, PIECE);
    give_on(block, MOOR_STREAM_IDLE);
    mr_sim_fail_nth(rig.sim, MR_SIM_ONLY(MR_SIM_OP_HOST_UNREGISTER), 1, MOOR_ERR_DRIVER);
    (void)moor_pool_trim(pool, 0);
    destroy(pool);
    assert_int_equal(mr_sim_count(rig.sim).faults, 1);
    size_t left = registered();
    if (left == 0)
        return;
    assert_true(is_mapped(block, left));
    assert_ok(rig.backend->ops->host_unregister(rig.backend, 0, (uintptr_t)block, left));
    unmap(block, left);
}

#undef PINS
#define PINS(test) cmocka_unit_test_setup_teardown(test, pins_set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        PINS(a_growing_pool_survives_each_fault),
        PINS(fixed_pools_survive_each_fault),
        PINS(a_background_pool_survives_each_fault),
        PINS(holds_survive_each_fault),
        PINS(giving_back_needs_no_memory),
        PINS(memory_that_the_driver_will_not_unregister_stays_mapped),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
