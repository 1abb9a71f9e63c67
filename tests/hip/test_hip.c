/* What is special to the hip backend, on the stand-in of each major version. */
#include "backend/hip/hip_backend.h"
#include "hip/stand_in/controls.h"
#include "support/scene.h"

#include <moorage/host.h>
#include <moorage/share.h>
#include <moorage/sleep.h>

#include <sys/mman.h>

/* The runtime's own function, as an application calls it. */
#define HIP(name, ...) (((__typeof__(((mr_hip_api *)0)->name))rig_symbol(#name))(__VA_ARGS__))

static hip_quirks *quirks;

static int major(void)
{
    return quirks->version / MR_HIP_VERSION(1, 0);
}

/* The next device to open tries the runtime's mapping, as the first of a process does. */
static void begin_anew(void)
{
    scene_close();
    rig = rig_open_model(&(mr_sim_options){.busy = true});
    quirks = rig.driver->vendor->controls;
    mr_hip_forget_trial();
}

static void open_context(void)
{
    rig_open_backend(&rig);
    assert_ok(mr_open_on(rig.backend, NULL, &ctx));
}

static int set_up(void **state)
{
    (void)state;
    forget_variables();
    begin_anew();
    return 0;
}

static moor_policy default_policy(void)
{
    moor_pool_info info = MOOR_POOL_INFO_INIT;
    moor_pool *pool = default_pool(MOOR_DEVICE, 0);
    give(take(pool, 3 * MR_MIB));
    assert_ok(moor_pool_query(pool, &info));
    return info.policy;
}

TEST(it_is_found_by_default_and_tells_its_version)
{
    char text[MOOR_VERSION_SIZE];
    static const char *const versions[] = {"5.7.41134", "6.4.41134", "7.1.41134"};
    assert_ok(moor_open(NULL, &ctx));
    skip_unless(strcmp(moor_backend_name(ctx), "cuda") != 0);
    assert_string_equal(moor_backend_name(ctx), "hip");
    assert_int_equal(moor_device_count(ctx), 2);
    assert_ok(moor_driver_version(ctx, text, sizeof text));
    assert_string_equal(text, versions[major() - 5]);
    assert_int_equal(mr_sim_count(rig.sim).opened, 0);
}

TEST(no_device_and_an_unknown_major_version_are_refused)
{
    mr_backend *backend;
    quirks->no_device = true;
    assert_int_not_equal(mr_backend_open("hip", &backend), MOOR_OK);
    assert_contains(moor_error_message(), "finds no device");
    *quirks = (hip_quirks){.version = MR_HIP_VERSION(8, 0)};
    assert_status(mr_backend_open("hip", &backend), MOOR_ERR_DRIVER);
    assert_contains(moor_error_message(), "HIP 8 is newer");
}

TEST(pools_are_paged_only_where_the_runtime_maps_soundly)
{
    static const hip_quirks faulty[] = {{.narrow_warps = true},
                                        {.even_pages = true},
                                        {.keeps_pages = true},
                                        {.version = MR_HIP_VERSION(6, 3)}};
    open_context();
    assert_int_equal(default_policy(), major() == 5 ? MOOR_POLICY_SEGMENTED : MOOR_POLICY_PAGED);
    for (size_t i = 0; i < MR_COUNT(faulty); i++) {
        begin_anew();
        int built_as = quirks->version;
        *quirks = faulty[i];
        quirks->version = faulty[i].version != 0 ? faulty[i].version : built_as;
        open_context();
        assert_int_equal(default_policy(), MOOR_POLICY_SEGMENTED);
        assert_status(moor_pool_tag(default_pool(MOOR_DEVICE, 0), "weights"), MOOR_ERR_UNSUPPORTED);
    }
}

TEST(a_trial_that_finds_no_memory_is_made_again)
{
    void *block;
    moor_pool *pool;
    skip_unless(major() > 5);
    open_context();
    mr_sim_fail_nth(rig.sim, MR_SIM_ONLY(MR_SIM_OP_PAGE_CREATE), 2, MOOR_ERR_OUT_OF_MEMORY);
    moor_status status = moor_pool_default(ctx, MOOR_DEVICE, 0, &pool);
    assert_status(status == MOOR_OK ? moor_alloc(pool, 1, NULL, &block) : status,
                  MOOR_ERR_OUT_OF_MEMORY);
    assert_int_equal(default_policy(), MOOR_POLICY_PAGED);
}

TEST(a_mapping_that_fails_silently_is_noticed)
{
    void *block = NULL;
    skip_unless(major() > 5);
    open_context();
    moor_pool *pool = pool_of(MOOR_POLICY_PAGED);
    mr_sim_fail_all(rig.sim, MR_SIM_ONLY(MR_SIM_OP_MAP), MOOR_ERR_DRIVER);
    assert_status(moor_alloc(pool, PAGE, NULL, &block), MOOR_ERR_OUT_OF_MEMORY);
    assert_contains(moor_error_message(), "hipMemMap mapped nothing");
    mr_sim_fail_all(rig.sim, 0, MOOR_OK);
    stamp(NULL, take(pool, PAGE), PAGE, 1);
}

TEST(uncached_memory_came_with_5_5)
{
    moor_pool *pool;
    quirks->version = MR_HIP_VERSION(5, 4);
    open_context();
    assert_status(moor_pool_default(ctx, MOOR_UNCACHED, 0, &pool), MOOR_ERR_UNSUPPORTED);
    assert_contains(moor_error_message(), "fine_grained");
    stamp(NULL, take(default_pool(MOOR_FINE_GRAINED, 0), 100), 100, 1);
}

TEST(the_thread_keeps_its_device_its_mode_and_a_clean_last_error)
{
    int device = -1;
    void *block;
    mr_hip_capture_mode mode = MR_HIP_MODE_GLOBAL;
    open_context();
    assert_int_equal(HIP(hipSetDevice, 1), MR_HIP_SUCCESS);
    moor_pool *pool = default_pool(MOOR_DEVICE, 0);
    moor_stream *stream = new_stream(0);
    give_on(take_on(pool, 5 * MR_MIB, stream), stream);
    mr_sim_fail_all(rig.sim, MR_SIM_ONLY(MR_SIM_OP_ALLOC) | MR_SIM_ONLY(MR_SIM_OP_PAGE_CREATE),
                    MOOR_ERR_OUT_OF_MEMORY);
    assert_status(moor_alloc(pool, MR_GIB, stream, &block), MOOR_ERR_OUT_OF_MEMORY);
    assert_contains(moor_error_message(), "hipErrorOutOfMemory");

    assert_int_equal(((mr_hip_result(*)(void))rig_symbol("hipGetLastError"))(), MR_HIP_SUCCESS);
    assert_int_equal(HIP(hipGetDevice, &device), MR_HIP_SUCCESS);
    assert_int_equal(HIP(hipThreadExchangeStreamCaptureMode, &mode), MR_HIP_SUCCESS);
    assert_true(device == 1 && mode == MR_HIP_MODE_GLOBAL);
}

TEST(no_byte_is_pinned_twice_though_the_runtime_would)
{
    char *own = mmap(NULL, 4 * MR_MIB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    size_t pieces = 0;
    open_context();
    assert_ok(mr_sim_foreign_register(rig.sim, 0, (uintptr_t)own + MR_MIB, MR_MIB, NULL));
    assert_ok(moor_host_register(ctx, own, 4 * MR_MIB, 0, NULL));
    assert_ok(moor_host_pieces(ctx, own, 4 * MR_MIB, NULL, 0, &pieces));
    assert_int_equal(pieces, 3);
    assert_int_equal(rig.driver->vendor->held(), 0);
    assert_ok(moor_host_unregister(ctx, own, 0));
    assert_ok(mr_sim_foreign_unregister(rig.sim, (uintptr_t)own + MR_MIB, MR_MIB));
    assert_int_equal(munmap(own, 4 * MR_MIB), 0);
}

TEST(a_batch_is_one_call_from_7_1_on)
{
    moor_transfer transfers[8];
    open_context();
    moor_stream *stream = new_stream(0);
    char *device = take_on(default_pool(MOOR_DEVICE, 0), 4096, stream);
    char *host = take_on(default_pool(MOOR_PINNED, 0), 4096, stream);
    for (size_t i = 0; i < MR_COUNT(transfers); i++)
        transfers[i] = (moor_transfer){device + 200 * i, host + 300 * i, 100};
    mr_sim_counters before = mr_sim_count(rig.sim);
    assert_ok(moor_copy_batch(ctx, transfers, MR_COUNT(transfers), stream, NULL));
    mr_sim_counters after = mr_sim_count(rig.sim);
    assert_int_equal(after.calls_of[MR_SIM_OP_COPY_MANY], major() == 7);
    assert_int_equal(after.calls_of[MR_SIM_OP_COPY] - before.calls_of[MR_SIM_OP_COPY],
                     major() == 7 ? 0 : MR_COUNT(transfers));
}

TEST(only_an_allocation_promises_a_dmabuf_and_ipc_works_in_each_version)
{
    moor_ticket ticket;
    void *view = NULL;
    open_context();
    char *block = take(pool_of(MOOR_POLICY_SEGMENTED), 4 * MR_MIB);
    assert_int_equal(info_of(block).traits,
                     MOOR_TRAIT_EXPORT | MOOR_TRAIT_CLASSIC_IPC | MOOR_TRAIT_DMABUF);
    stamp(NULL, block, 4 * MR_MIB, 7);
    assert_ok(moor_export(ctx, block, &ticket));
    assert_ok(moor_import(ctx, &ticket, 0, &view, NULL));
    expect(NULL, view, 4 * MR_MIB, 7);
    assert_ok(moor_unimport(ctx, view));
    if (major() > 5)
        assert_int_equal(info_of(take(pool_of(MOOR_POLICY_PAGED), 100)).traits,
                         MOOR_TRAIT_EXPORT | MOOR_TRAIT_REMAPPABLE);
}

#define assert_breach(call)                                                                        \
    do {                                                                                           \
        assert_int_not_equal(call, MR_HIP_SUCCESS);                                                \
        assert_int_equal(mr_sim_violations(rig.sim).total, 1);                                     \
        mr_sim_clear_violations(rig.sim);                                                          \
    } while (0)

TEST(the_stand_in_enforces_hips_rules)
{
    void *pointer = NULL;
    mr_hip_pointer facts;
    mr_hip_stream stream = NULL;
    mr_hip_event event = NULL;
    mr_sim_graph *graph;
    float ms;
    assert_breach(HIP(hipHostMalloc, &pointer, 1,
                      MR_HIP_HOST_PORTABLE | MR_HIP_HOST_COHERENT | MR_HIP_HOST_NONCOHERENT));
    assert_breach(HIP(hipExtMallocWithFlags, &pointer, 1, 2));
    assert_breach(HIP(hipIpcOpenMemHandle, &pointer, (mr_hip_ipc_handle){0}, major() == 5));
    assert_breach(HIP(hipStreamSynchronize, MR_NATIVE_LEGACY));
    assert_int_equal(HIP(hipPointerGetAttributes, &facts, &ms) == MR_HIP_SUCCESS, major() > 5);
    assert_int_equal(HIP(hipPointerGetAttributes, &facts, NULL) == MR_HIP_SUCCESS, major() > 6);

    assert_int_equal(HIP(hipStreamCreateWithFlags, &stream, MR_HIP_STREAM_NON_BLOCKING), 0);
    assert_int_equal(HIP(hipEventCreateWithFlags, &event, MR_HIP_EVENT_NO_TIMING), 0);
    assert_int_equal(HIP(hipEventRecord, event, stream), 0);
    assert_breach(HIP(hipEventElapsedTime, &ms, event, event));
    assert_ok(mr_sim_capture_begin(rig.sim, 0, stream));
    assert_breach(HIP(hipMalloc, &pointer, 1));
    assert_status(mr_sim_capture_end(rig.sim, 0, stream, &graph), MOOR_ERR_DRIVER);
    assert_int_equal(HIP(hipStreamDestroy, stream), 0);
    assert_breach(major() == 5 ? HIP(hipStreamWaitEvent, NULL, event, 0)
                               : HIP(hipEventQuery, event));
    assert_int_equal(HIP(hipEventDestroy, event), 0);
}

#define CASE(test) cmocka_unit_test_setup_teardown(test, set_up, scene_tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        CASE(it_is_found_by_default_and_tells_its_version),
        CASE(no_device_and_an_unknown_major_version_are_refused),
        CASE(pools_are_paged_only_where_the_runtime_maps_soundly),
        CASE(a_trial_that_finds_no_memory_is_made_again),
        CASE(a_mapping_that_fails_silently_is_noticed),
        CASE(uncached_memory_came_with_5_5),
        CASE(the_thread_keeps_its_device_its_mode_and_a_clean_last_error),
        CASE(no_byte_is_pinned_twice_though_the_runtime_would),
        CASE(a_batch_is_one_call_from_7_1_on),
        CASE(only_an_allocation_promises_a_dmabuf_and_ipc_works_in_each_version),
        CASE(the_stand_in_enforces_hips_rules),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
