/* LMCache-Ascend's host memory manager, as its KV transfers and its HCCL agent use it. */
#include "pin/pins.h"

#include <sys/resource.h>

#define TOKEN ((size_t)2048)
#define TOKENS ((size_t)512)

static int set_up(void **state)
{
    int result = pins_set_up(state);
    model_with(.busy = true, .distinct_aliases = true);
    return result;
}

/* ---- Its callers ---- */

TEST(kernels_reach_each_token_through_the_device_address_and_copies_through_the_hosts)
{
    moor_stream *stream = new_stream(0);
    char *cache = take_on(default_pool(MOOR_PINNED, 0), TOKENS * TOKEN, MOOR_STREAM_IDLE);
    char *staging = take_on(default_pool(MOOR_DEVICE, 0), TOKEN, stream);
    for (size_t token = 0; token < TOKENS; token += 37) {
        char *slot = cache + token * TOKEN;
        stamp(stream, (void *)alias_of(slot, TOKEN, 0), TOKEN, token + 1);
        assert_ok(moor_copy_async(ctx, staging, slot, TOKEN, stream));
        expect(stream, staging, TOKEN, token + 1);
        assert_int_equal(info_of(slot).size, TOKENS * TOKEN);
    }
    assert_int_not_equal(alias_of(cache, 1, 0), (uintptr_t)cache);
}

TEST(a_buffer_is_locked_first_and_registered_once_there_is_a_device)
{
    moor_pool *pool = pinned_pool(MOOR_NO_DEVICE, 0, PLAIN);
    char *buffer = take(pool, MIB);
    assert_true(stats_of(pool).locked >= MIB && mr_sim_count(rig.sim).opened == 0);
    assert_status(try_alias(buffer, 1, 0), MOOR_ERR_UNKNOWN_POINTER);
    hold(buffer, MIB);
    stamp(NULL, (void *)alias_of(buffer, MIB, 0), MIB, 1);
    assert_status(moor_free(ctx, buffer, NULL), MOOR_ERR_BUSY);
    let_go(buffer, 0);
    give(buffer);
}

TEST(hccl_takes_a_buffer_over_and_its_mapping_is_never_undone)
{
    char *buffer = take_with(default_pool(MOOR_PINNED, 0), 2 * MIB, NULL,
                             (moor_alloc_options){.flags = MOOR_ALLOC_OWN_PAGES});
    assert_ok(moor_host_unpin(ctx, buffer, 0));
    uintptr_t theirs = pin_as_another_library(buffer, 2 * MIB);
    assert_ok(moor_host_adopt(ctx, buffer, 2 * MIB, 0, (void *)theirs));
    assert_int_equal(alias_of(buffer + 5, 100, 0), theirs + 5);
    assert_ok(moor_host_unregister_all(ctx, NULL));
    assert_pinned(buffer, 2 * MIB);
    unpin_as_another_library(buffer, 2 * MIB);
}

TEST(the_drivers_version_decides_in_any_form)
{
    char text[MOOR_VERSION_SIZE + 1];
    memset(text, 'x', sizeof text);
    assert_ok(moor_driver_version(ctx, text, MOOR_VERSION_SIZE));
    size_t length = strlen(text);
    memset(text, 'x', sizeof text);
    assert_status(moor_driver_version(ctx, text, length), MOOR_ERR_OUT_OF_RANGE);
    assert_int_equal(text[length], 'x');
    assert_true(moor_version_compare("24.1.rc2", "25.a") < 0);
    assert_true(moor_version_compare("25.0.rc1", "25.a") > 0);
    assert_true(moor_version_compare("100.0", "25.a") > 0 && moor_version_compare("", "25.a") < 0);
}

/* ---- Its faults ---- */

TEST(a_repeat_is_counted_and_a_new_size_is_heeded)
{
    hold(own, MIB);
    hold(own, 3 * MIB);
    hold(own + MIB / 2, MIB);
    assert_pinned(own, 3 * MIB);
    let_go(own, 3 * MIB);
    let_go(own, MIB);
    assert_ok(try_alias(own + MIB / 2, 1, 0));
    let_go(own + MIB / 2, 0);
    assert_int_equal(registered(), 0);
    assert_status(moor_host_unregister(ctx, own, 0), MOOR_ERR_UNKNOWN_POINTER);
}

TEST(a_tensor_past_the_end_and_a_miss_are_errors)
{
    hold(own, MIB);
    assert_status(try_alias(own + MIB - 8, 9, 0), MOOR_ERR_OUT_OF_RANGE);
    assert_status(try_alias(own + 2 * MIB, 1, 0), MOOR_ERR_UNKNOWN_POINTER);
    assert_status(look_up(own + 2 * MIB, 1), MOOR_ERR_UNKNOWN_POINTER);
    assert_status(moor_host_register(ctx, NULL, MIB, 0, NULL), MOOR_ERR_INVALID);
}

TEST(no_record_outlives_its_registration_and_each_device_has_its_own_address)
{
    hold(own, MIB);
    moor_info kept = info_of(own);
    let_go(own, MIB);
    assert_status(try_alias(own, 1, 0), MOOR_ERR_UNKNOWN_POINTER);
    assert_true(kept.base == own && kept.size == MIB);
    hold(own + 8 * MIB, MIB);
    assert_ok(moor_host_register(ctx, own, MIB, 0, REGISTERING(.more_devices = 1 << 1)));
    for (int device = 0; device < 2; device++)
        assert_int_equal(alias_of(own, MIB, device), true_alias(own, device));
    assert_int_not_equal(alias_of(own, 1, 0), alias_of(own, 1, 1));
}

/* The teardown has the verdict. */
TEST(unregistering_waits_for_running_kernels)
{
    hold(own, MIB);
    stamp(new_stream(0), (void *)alias_of(own, MIB, 0), MIB, 1);
    let_go(own, MIB);
    assert_true(mr_sim_count(rig.sim).host_waits > 0);
}

TEST(a_failure_unmaps_nothing_and_forgets_nothing)
{
    own[0] = 7;
    mr_sim_fail_nth(rig.sim, REGISTER, 1, MOOR_ERR_DRIVER);
    assert_status(moor_host_register(ctx, own, MIB, 0, NULL), MOOR_ERR_DRIVER);
    hold(own, MIB);
    mr_sim_fail_nth(rig.sim, MR_SIM_ONLY(MR_SIM_OP_HOST_UNREGISTER), 1, MOOR_ERR_DRIVER);
    assert_status(moor_host_unregister(ctx, own, 0), MOOR_ERR_DRIVER);
    let_go(own, 0);
    assert_true(own[0] == 7 && registered() == 0);
}

TEST(a_node_that_is_not_there_is_an_error)
{
    moor_pool *pool;
    assert_int_not_equal(try_pool(0, MIB,
                                  HOST(.flags = MOOR_HOST_STRICT_PLACEMENT,
                                       .placement = MOOR_PLACE_ON_NODE, .place = 999),
                                  &pool),
                         MOOR_OK);
}

static void lock_beyond_the_limit(void)
{
    void *block;
    assert_int_equal(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){0, 0}), 0);
    assert_true(geteuid() != 0 || setuid(65534) == 0);
    assert_ok(moor_open(&(moor_options){sizeof(moor_options), .backend = "sim"}, &ctx));
    assert_status(moor_alloc(default_pool(MOOR_PINNED, MOOR_NO_DEVICE), MIB, NULL, &block),
                  MOOR_ERR_OUT_OF_MEMORY);
}

TEST(memory_that_cannot_be_locked_is_not_handed_out)
{
    machine_join(machine_fork(lock_beyond_the_limit));
}

#define CASE(test) cmocka_unit_test_setup_teardown(test, set_up, pins_tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        CASE(kernels_reach_each_token_through_the_device_address_and_copies_through_the_hosts),
        CASE(a_buffer_is_locked_first_and_registered_once_there_is_a_device),
        CASE(hccl_takes_a_buffer_over_and_its_mapping_is_never_undone),
        CASE(the_drivers_version_decides_in_any_form),
        CASE(a_repeat_is_counted_and_a_new_size_is_heeded),
        CASE(a_tensor_past_the_end_and_a_miss_are_errors),
        CASE(no_record_outlives_its_registration_and_each_device_has_its_own_address),
        CASE(unregistering_waits_for_running_kernels),
        CASE(a_failure_unmaps_nothing_and_forgets_nothing),
        CASE(a_node_that_is_not_there_is_an_error),
        CASE(memory_that_cannot_be_locked_is_not_handed_out),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
