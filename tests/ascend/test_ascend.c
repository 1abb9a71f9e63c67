/* What is special to the ascend backend, on the stand-ins of driver 24 and driver 25. */
#include "ascend/stand_in/controls.h"
#include "backend/ascend/ascend_backend.h"
#include "base/system.h"
#include "support/scene.h"

#include <moorage/copy.h>
#include <moorage/host.h>
#include <moorage/share.h>

#include <sys/mman.h>
#include <sys/personality.h>

/* ACL's or HAL's own function, as an application calls it. */
#define ACL(name, ...) (((__typeof__(((mr_acl_api *)0)->name))rig_symbol(#name))(__VA_ARGS__))
#define OWN_SIZE (4 * MR_MIB)

static ascend_controls *controls;
static bool recent;
static char *own;

static void open_context(void)
{
    rig_open_backend(&rig);
    assert_ok(mr_open_on(rig.backend, NULL, &ctx));
}

static int set_up(void **state)
{
    policy = (moor_policy)(uintptr_t)*state;
    forget_variables();
    assert_int_equal(unsetenv("ASCEND_RT_VISIBLE_DEVICES"), 0);
    rig = rig_open_model(&(mr_sim_options){.busy = true});
    mr_ascend_forget_trial();
    controls = rig.driver->vendor->controls;
    recent = rig_on("ascend_25");
    own = mmap(NULL, OWN_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return own == MAP_FAILED;
}

static int tear_down(void **state)
{
    (void)scene_tear_down(state);
    return munmap(own, OWN_SIZE);
}

TEST(it_is_found_by_default_and_tells_the_drivers_version)
{
    char text[MOOR_VERSION_SIZE];
    assert_ok(moor_open(NULL, &ctx));
    skip_unless(strcmp(moor_backend_name(ctx), "cuda") != 0);
    assert_string_equal(moor_backend_name(ctx), "ascend");
    assert_ok(moor_driver_version(ctx, text, sizeof text));
    assert_string_equal(text, recent ? "25.0.rc1" : "24.1.rc2");
    assert_int_equal(moor_version_compare(text, "24.1.0"), recent ? 1 : -1);
    assert_int_equal(mr_sim_count(rig.sim).opened, 0);
}

TEST(every_block_has_its_alignment_and_a_tail_that_no_other_shares)
{
    char *blocks[200];
    size_t sizes[MR_COUNT(blocks)];
    uint64_t seed = 1;
    controls->least_aligned = true;
    open_context();
    moor_pool *pool = pool_of(policy);
    for (size_t i = 0; i < MR_COUNT(blocks); i++) {
        size_t asked = i % 2 != 0 ? any_size(&seed, 22) : (size_t)32 << test_below(&seed, 18);
        blocks[i] = i % 3 != 0 ? take(pool, asked)
                               : take_with(pool, asked, NULL, (moor_alloc_options){.padding = 1});
        sizes[i] = mr_align_up(asked, 32) + 32;
        assert_int_equal((uintptr_t)blocks[i] % MOOR_MIN_ALIGNMENT, 0);
        stamp(NULL, blocks[i], sizes[i], i + 1);
    }
    for (size_t i = 0; i < MR_COUNT(blocks); i++)
        expect(NULL, blocks[i], sizes[i], i + 1);
}

TEST(each_page_policy_reaches_the_driver_and_an_rdma_pool_is_peer_to_peer)
{
    static const unsigned expected[][2] = {[MOOR_PAGES_DEFAULT] = {0, 3},
                                           [MOOR_PAGES_HUGE_FIRST] = {0, 3},
                                           [MOOR_PAGES_HUGE_ONLY] = {1, 4},
                                           [MOOR_PAGES_NORMAL_ONLY] = {2, 5},
                                           [MOOR_PAGES_GIGABYTE_ONLY] = {6, 7}};
    open_context();
    for (moor_driver_pages pages = 0; pages < MR_COUNT(expected); pages++) {
        for (int rdma = 0; rdma < 2; rdma++) {
            moor_pool *pool = pool_with(
                (moor_pool_options){.policy = rdma ? MOOR_POLICY_FIXED : MOOR_POLICY_SEGMENTED,
                                    .flags = rdma ? MOOR_POOL_RDMA : 0,
                                    .size = rdma ? 6 * MR_MIB : 0,
                                    .driver_pages = pages});
            stamp(NULL, take(pool, 3 * MR_MIB), 3 * MR_MIB, 1);
            assert_int_equal(controls->last_policy, expected[pages][rdma]);
            assert_int_equal(stats_of(pool).reserved, physical(0));
            assert_ok(moor_pool_destroy(pool, MOOR_DESTROY_FORCE));
        }
    }
}

TEST(without_huge_pages_only_the_strict_policy_fails)
{
    void *block;
    controls->no_huge_pages = true;
    open_context();
    take(pool_with((moor_pool_options){.driver_pages = MOOR_PAGES_HUGE_FIRST}), 3 * MR_MIB);
    moor_pool *strict = pool_with((moor_pool_options){.driver_pages = MOOR_PAGES_HUGE_ONLY});
    assert_status(moor_alloc(strict, 3 * MR_MIB, NULL, &block), MOOR_ERR_OUT_OF_MEMORY);
    assert_contains(moor_error_message(), "ACL_ERROR_RT_MEMORY_ALLOCATION");
}

TEST(the_way_to_register_is_decided_once_and_each_range_is_undone_its_own_way)
{
    void *aliases[2];
    open_context();
    assert_ok(moor_host_register(ctx, own + 5, 100, 0, NULL));
    assert_int_equal(controls->registered_by_acl, recent);
    assert_int_equal(controls->registered_by_hal, !recent);

    /* A driver that is upgraded meanwhile changes nothing. */
    controls->version = recent ? "25.1.0" : "25.0.0";
    assert_ok(moor_host_register(
        ctx, own + MR_MIB, MR_MIB, 0,
        &(moor_register_options){sizeof(moor_register_options), .more_devices = 1 << 1}));
    assert_int_equal(controls->registered_by_acl, recent ? 2 : 0);
    assert_int_equal(controls->registered_by_hal, recent ? 1 : 3);
    for (int device = 0; device < 2; device++) {
        assert_ok(moor_host_device_pointer(ctx, own + MR_MIB + 9, 8, device, &aliases[device]));
        assert_ok(mr_sim_write(rig.sim, device, NULL, (uintptr_t)aliases[device], 8, 1));
        finish_work();
    }
    assert_true(aliases[0] != aliases[1] && aliases[0] != own + MR_MIB + 9);
    assert_ok(moor_host_unregister_all(ctx, NULL));
    assert_int_equal(controls->registered_by_acl + controls->registered_by_hal, 0);
}

TEST(a_chip_that_acl_cannot_register_for_is_served_through_hal)
{
    moor_transfer transfers[8];
    controls->small_chip = true;
    open_context();
    char *device = take(default_pool(MOOR_DEVICE, 0), 4096);
    char *host = take(default_pool(MOOR_PINNED, 0), 4096);
    assert_true(controls->registered_by_acl == 0 && controls->registered_by_hal == 1);
    for (size_t i = 0; i < MR_COUNT(transfers); i++)
        transfers[i] = (moor_transfer){device + 200 * i, host + 300 * i, 100};
    assert_ok(moor_copy_batch(ctx, transfers, MR_COUNT(transfers), NULL, NULL));
}

static bool is_locked(void *page)
{
    return msync(page, 1, MS_INVALIDATE) != 0;
}

TEST(under_an_old_kernel_only_what_acl_has_not_locked_is_locked)
{
    void *acls = NULL;
    /* Sanitizers make mlock do nothing. */
    skip_unless(mlock(own, 1) == 0 && is_locked(own) && munlock(own, 1) == 0);
    open_context();
    rig_choose_device(&rig, 0);
    assert_int_equal(ACL(aclrtMallocHost, &acls, 4096), 0);
    int former = personality(UNAME26);
    skip_unless(former >= 0);
    controls->old_kernel = true;
    moor_status ours = moor_host_register(ctx, own, 100, 0, NULL);
    moor_status theirs = moor_host_register(ctx, acls, 100, 0, NULL);
    (void)personality((unsigned long)former);
    assert_true(ours == MOOR_OK && theirs == MOOR_OK);
    assert_true(is_locked(own) && !is_locked(acls));
    assert_ok(moor_host_unregister_all(ctx, NULL));
    assert_false(is_locked(own));
    assert_int_equal(ACL(aclrtFreeHost, acls), 0);
}

static void count_call(void *calls)
{
    ++*(int *)calls;
}

TEST(each_stream_of_a_forked_capture_can_watch_its_model)
{
    void *streams[2];
    int calls[MR_COUNT(streams)] = {0};
    mr_sim_graph *graph = NULL;
    open_context();
    take(default_pool(MOOR_DEVICE, 0), 100);
    for (size_t i = 0; i < MR_COUNT(streams); i++)
        assert_ok(mr_sim_stream_create(rig.sim, 0, &streams[i]));
    assert_ok(mr_sim_capture_begin(rig.sim, 0, streams[0]));
    assert_ok(mr_sim_wait(rig.sim, 0, streams[1], 0, streams[0]));
    for (size_t i = 0; i < MR_COUNT(streams); i++)
        assert_ok(rig.backend->ops->watch_graph(rig.backend, 0, streams[i], count_call, &calls[i]));
    assert_ok(mr_sim_wait(rig.sim, 0, streams[0], 0, streams[1]));
    assert_ok(mr_sim_capture_end(rig.sim, 0, streams[0], &graph));
    assert_true(calls[0] == 0 && calls[1] == 0);
    mr_sim_graph_destroy(rig.sim, graph);
    assert_true(calls[0] == 1 && calls[1] == 1);
}

/* Imports a block of device 0 in a context with a backend of its own, as another process has, and
 * copies its end in each way. */
static void copy_an_import(int device, moor_status with_host, moor_status between_devices)
{
    moor_ticket ticket;
    mr_backend *backend = NULL;
    moor_context *importer = NULL;
    moor_pool *pools[2] = {NULL, NULL};
    moor_stream *stream = NULL;
    void *view = NULL;
    void *host = NULL;
    void *near = NULL;
    assert_ok(moor_export(ctx, take(pool_of(policy), 3 * MR_MIB), &ticket));
    assert_ok(mr_backend_open("ascend", &backend));
    assert_ok(mr_open_on(backend, NULL, &importer));
    assert_ok(moor_import(importer, &ticket, device, &view, NULL));
    assert_ok(moor_stream_create(importer, device, &stream));
    assert_ok(moor_pool_default(importer, MOOR_PINNED, device, &pools[0]));
    assert_ok(moor_pool_default(importer, MOOR_DEVICE, device, &pools[1]));
    assert_ok(moor_alloc(pools[0], 200, stream, &host));
    assert_ok(moor_alloc(pools[1], 200, stream, &near));
    char *end = (char *)view + 3 * MR_MIB - 200;
    moor_transfer batch[] = {{host, end, 50}, {(char *)host + 100, end + 150, 50}};
    assert_status(moor_copy_async(importer, end, host, 100, stream), with_host);
    assert_status(moor_copy_batch(importer, batch, MR_COUNT(batch), stream, NULL), with_host);
    assert_status(moor_fill_async(importer, end, 1, 100, stream), with_host);
    assert_status(moor_copy_async(importer, near, end, 100, stream), between_devices);
    assert_status(moor_copy_async(importer, end, near, 100, stream), between_devices);
    if (with_host != MOOR_OK || between_devices != MOOR_OK)
        assert_contains(moor_error_message(), "imported");
    assert_ok(moor_copy_async(importer, host, near, 100, stream));
    finish_work();
    assert_ok(moor_close(importer));
    backend->ops->close(backend);
}

TEST(the_host_is_refused_copies_of_an_allocation_imported_from_another_device)
{
    open_context();
    copy_an_import(0, MOOR_OK, MOOR_OK);
    copy_an_import(1, policy == MOOR_POLICY_PAGED ? MOOR_OK : MOOR_ERR_UNSUPPORTED, MOOR_OK);
}

TEST(a_950_is_refused_copies_between_an_import_and_device_memory)
{
    controls->chip_950 = true;
    open_context();
    copy_an_import(0, MOOR_OK, MOOR_ERR_UNSUPPORTED);
}

TEST(hal_is_given_the_ids_of_the_visible_list)
{
    assert_int_equal(setenv("ASCEND_RT_VISIBLE_DEVICES", "3,12", 1), 0);
    open_context();
    assert_ok(moor_host_register(ctx, own, 100, 0, NULL));
    assert_int_equal(controls->last_logic_id, recent ? 0 : 3);
    assert_ok(moor_host_register(ctx, own, 100, 1, NULL));
    assert_int_equal(controls->last_logic_id, 12);

    moor_pool *pool = pool_of(MOOR_POLICY_PAGED);
    char *block = take(pool, 100);
    assert_ok(moor_pool_grant(pool, 1));
    assert_true(mr_sim_may_use(rig.sim, 1, (uintptr_t)block));
}

TEST(another_librarys_registration_may_end_inside_a_page)
{
    size_t pieces = 0;
    open_context();
    assert_ok(mr_sim_foreign_register(rig.sim, 0, (uintptr_t)own, 100, NULL));
    assert_ok(moor_host_register(ctx, own, MR_MIB, 0, NULL));
    assert_ok(moor_host_pieces(ctx, own, MR_MIB, NULL, 0, &pieces));
    assert_int_equal(mr_sim_count(rig.sim).registered, MR_MIB - mr_system_page());
    assert_ok(moor_host_unregister(ctx, own, 0));
    assert_ok(mr_sim_foreign_unregister(rig.sim, (uintptr_t)own, 100));
}

TEST(acls_own_host_memory_gets_an_alias_by_being_registered)
{
    void *memory = NULL;
    void *alias = NULL;
    open_context();
    rig_choose_device(&rig, 0);
    assert_int_equal(ACL(aclrtMallocHost, &memory, MR_MIB), 0);
    assert_ok(moor_host_register(ctx, memory, MR_MIB, 0, NULL));
    assert_ok(moor_host_device_pointer(ctx, memory, MR_MIB, 0, &alias));
    stamp(NULL, alias, MR_MIB, 1);
    assert_int_equal(rig.driver->vendor->held(), 1);
    assert_ok(moor_host_unregister(ctx, memory, 0));
    assert_int_equal(ACL(aclrtFreeHost, memory), 0);
}

TEST(what_the_application_initialised_is_left_as_it_was)
{
    int32_t device = -1;
    void *stream = NULL;
    open_context();
    rig_choose_device(&rig, 1);
    assert_int_equal(info_of(take(default_pool(MOOR_DEVICE, MOOR_CURRENT_DEVICE), 1)).device, 1);
    take(default_pool(MOOR_DEVICE, 0), 100);
    assert_ok(moor_device_reset(ctx, 1, NULL));
    assert_ok(moor_close(ctx));
    ctx = NULL;
    rig.backend->ops->close(rig.backend);
    rig.backend = NULL;

    assert_int_equal(ACL(aclInit, NULL), MR_ACL_INITIALISED_ALREADY);
    assert_int_equal(ACL(aclrtGetDevice, &device), 0);
    assert_int_equal(device, 1);
    assert_int_equal(ACL(aclrtCreateStream, &stream), 0);
    assert_int_equal(ACL(aclrtDestroyStream, stream), 0);
}

TEST(everything_can_be_given_back_after_the_application_has_reset_its_devices)
{
    open_context();
    moor_stream *stream = new_stream(0);
    char *block = take_on(default_pool(MOOR_DEVICE, 0), 3 * MR_MIB, stream);
    take(pool_of(MOOR_POLICY_SEGMENTED), 100);
    rig.driver->shut_down = true;
    give_on(block, stream);
    assert_ok(moor_stream_detach(stream));
    assert_ok(moor_close(ctx));
    ctx = NULL;
    assert_int_equal(mr_sim_violations(rig.sim).total, 0);
    rig_close(&rig);
}

/* More streams have work than the chip has events. */
TEST(a_small_chips_events_are_shared_and_memory_still_comes_back)
{
    enum {
        STREAMS = 1100
    };
    controls->small_chip = true;
    open_context();
    moor_pool *pool = pool_with((moor_pool_options){.limit = 64 * MR_MIB});
    moor_pool *pinned = default_pool(MOOR_PINNED, 0);
    for (uint64_t i = 1; i <= STREAMS; i++) {
        moor_stream *stream = new_stream(0);
        char *block = take_on(pool, 4 * MR_MIB, stream);
        stamp(stream, block, 4 * MR_MIB, i);
        expect(stream, block, 4 * MR_MIB, i);
        give_on(block, stream);
        give_on(take_on(pinned, 100, stream), stream);
    }
    assert_in_range(controls->most_events, 1, 255);
    assert_ok(moor_pool_trim(pool, 0));
    assert_int_equal(stats_of(pool).reserved, 0);
}

TEST(running_out_of_streams_is_out_of_memory)
{
    moor_stream *stream;
    size_t made = 0;
    open_context();
    while (moor_stream_create(ctx, 0, &stream) == MOOR_OK)
        made++;
    assert_int_equal(made, 1984);
    assert_status(moor_stream_create(ctx, 0, &stream), MOOR_ERR_OUT_OF_MEMORY);
    assert_contains(moor_error_message(), "NO_STREAM_RESOURCE");
}

TEST(an_old_driver_that_maps_a_page_only_once_gets_segmented_pools)
{
    moor_pool_info info = MOOR_POOL_INFO_INIT;
    skip_unless(!recent);
    controls->maps_once = true;
    open_context();
    take(default_pool(MOOR_DEVICE, 0), 100);
    assert_ok(moor_pool_query(default_pool(MOOR_DEVICE, 0), &info));
    assert_int_equal(info.policy, MOOR_POLICY_SEGMENTED);
}

TEST(a_kind_that_ascend_lacks_is_refused_with_those_that_it_has)
{
    moor_pool *pool;
    open_context();
    assert_status(moor_pool_default(ctx, MOOR_MANAGED, 0, &pool), MOOR_ERR_UNSUPPORTED);
    assert_contains(moor_error_message(), "its kinds are device, pinned, host");
}

#define assert_breach(call)                                                                        \
    do {                                                                                           \
        assert_int_not_equal(call, MR_ACL_SUCCESS);                                                \
        assert_int_equal(mr_sim_violations(rig.sim).total, 1);                                     \
        mr_sim_clear_violations(rig.sim);                                                          \
    } while (0)

TEST(the_stand_in_enforces_ascends_rules)
{
    void *blocks[2] = {NULL, NULL};
    void *stream = NULL;
    void *made;
    assert_breach(ACL(aclrtSetDevice, 0));
    assert_int_equal(ACL(aclInit, NULL), 0);
    assert_breach(ACL(aclrtMallocAlign32, &made, 32, 0));
    for (int device = 0; device < 2; device++) {
        assert_int_equal(ACL(aclrtSetDevice, device), 0);
        assert_int_equal(ACL(aclrtMallocAlign32, &blocks[device], 32, 0), 0);
    }
    assert_int_equal(ACL(aclrtCreateStream, &stream), 0);
    assert_breach(ACL(aclrtMallocAlign32, &made, 0, 0));
    assert_breach(ACL(aclrtFree, NULL));
    assert_breach(ACL(aclrtCreateEventExWithFlag, &made, 0));
    assert_breach(ACL(aclrtReserveMemAddress, &made, PAGE, PAGE, NULL, 0));
    assert_breach(
        ACL(aclrtMemcpyAsync, blocks[0], 32, blocks[1], 32, MR_ACL_DEVICE_TO_DEVICE, stream));
    assert_breach(ACL(halHostRegister, own + 64, 4096, MR_HAL_MAP, 0, &made));
    assert_breach(ACL(halHostRegister, own, 4096, MR_HAL_MAP, 2, &made));
    assert_int_equal(ACL(halHostRegister, own, 4096, MR_HAL_MAP, 0, &made), 0);
    assert_breach(ACL(aclrtHostUnregister, own));
    assert_breach(ACL(halHostUnregisterEx, own, 0, MR_HAL_MAP_THROUGH_PCIE));
    assert_int_equal(ACL(halHostUnregisterEx, own, 0, MR_HAL_MAP), 0);
    if (!recent)
        assert_breach(ACL(aclrtHostRegister, own, 4096, MR_ACL_REGISTER_MAPPED, &made));

    assert_ok(mr_sim_write(rig.sim, 1, stream, (uintptr_t)blocks[1], 32, 1));
    assert_int_equal(ACL(aclrtFree, blocks[1]), 0);
    assert_int_equal(mr_sim_violations(rig.sim).of[MR_SIM_UNMAPPED], 1);
    assert_int_equal(ACL(aclrtDestroyStream, stream), 0);
    mr_sim_clear_violations(rig.sim);
    assert_int_equal(ACL(aclrtSetDevice, 0), 0);
    assert_breach(ACL(aclrtSynchronizeStream, stream));
    assert_int_equal(ACL(aclrtFree, blocks[0]), 0);
}

#define CASE(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)
#define CASE_ON(test, name)                                                                        \
    ((struct CMUnitTest){#test " " #name, test, set_up, tear_down, (void *)MOOR_POLICY_##name})

int main(void)
{
    const struct CMUnitTest tests[] = {
        CASE(it_is_found_by_default_and_tells_the_drivers_version),
        CASE_ON(every_block_has_its_alignment_and_a_tail_that_no_other_shares, PAGED),
        CASE_ON(every_block_has_its_alignment_and_a_tail_that_no_other_shares, SEGMENTED),
        CASE_ON(every_block_has_its_alignment_and_a_tail_that_no_other_shares, FIXED),
        CASE(each_page_policy_reaches_the_driver_and_an_rdma_pool_is_peer_to_peer),
        CASE(without_huge_pages_only_the_strict_policy_fails),
        CASE(the_way_to_register_is_decided_once_and_each_range_is_undone_its_own_way),
        CASE(a_chip_that_acl_cannot_register_for_is_served_through_hal),
        CASE(under_an_old_kernel_only_what_acl_has_not_locked_is_locked),
        CASE(each_stream_of_a_forked_capture_can_watch_its_model),
        CASE_ON(the_host_is_refused_copies_of_an_allocation_imported_from_another_device, PAGED),
        CASE_ON(the_host_is_refused_copies_of_an_allocation_imported_from_another_device,
                SEGMENTED),
        CASE_ON(a_950_is_refused_copies_between_an_import_and_device_memory, PAGED),
        CASE_ON(a_950_is_refused_copies_between_an_import_and_device_memory, SEGMENTED),
        CASE(hal_is_given_the_ids_of_the_visible_list),
        CASE(another_librarys_registration_may_end_inside_a_page),
        CASE(acls_own_host_memory_gets_an_alias_by_being_registered),
        CASE(what_the_application_initialised_is_left_as_it_was),
        CASE(everything_can_be_given_back_after_the_application_has_reset_its_devices),
        CASE(a_small_chips_events_are_shared_and_memory_still_comes_back),
        CASE(running_out_of_streams_is_out_of_memory),
        CASE(an_old_driver_that_maps_a_page_only_once_gets_segmented_pools),
        CASE(a_kind_that_ascend_lacks_is_refused_with_those_that_it_has),
        CASE(the_stand_in_enforces_ascends_rules),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
