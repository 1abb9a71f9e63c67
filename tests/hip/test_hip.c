/* What is special to the hip backend, on the stand-in of each release. */
#include "backend/hip/hip_backend.h"
#include "hip/stand_in/controls.h"
#include "support/scene.h"

#include <moorage/host.h>
#include <moorage/share.h>
#include <moorage/sleep.h>

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

/* The runtime's own function, as an application calls it. */
#define HIP(name, ...) (((__typeof__(((mr_hip_api *)0)->name))rig_symbol(#name))(__VA_ARGS__))

static hip_quirks *quirks;

static int major(void)
{
    return quirks->version / MR_HIP_VERSION(1, 0);
}

/* The next paged pool tries the runtime's mapping, as the first of a process does. */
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
    /* A failed verdict leaves its rig open. */
    if (rig.sim != NULL)
        rig_close(&rig);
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
    const char *const versions[] = {"5.7.41134", "6.4.41134",
                                    rig_on("hip_7_14")   ? "7.14.41134"
                                    : rig_on("hip_7_15") ? "7.15.41134"
                                                         : "7.1.41134"};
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

/* Whether a block can be had from a new paged pool. */
static moor_status ask_for_pages(void)
{
    moor_pool *pool;
    void *block;
    moor_pool_options options = {sizeof options, .policy = MOOR_POLICY_PAGED};
    moor_status status = moor_pool_create(ctx, &options, &pool);
    return status == MOOR_OK ? moor_alloc(pool, 3 * MR_MIB, NULL, &block) : status;
}

/* As behind a collective that the host has yet to complete. */
TEST(by_default_a_pool_opens_and_grows_behind_stalled_work)
{
    open_context();
    assert_ok(mr_sim_stall(rig.sim, 0, MR_NATIVE_LEGACY));
    assert_int_equal(default_policy(), MOOR_POLICY_SEGMENTED);
    for (size_t size = 8 * MR_MIB; size <= 512 * MR_MIB; size *= 4)
        give(take(default_pool(MOOR_DEVICE, 0), size));
    assert_int_equal(mr_sim_violations(rig.sim).total, 0);
    mr_sim_resume_all(rig.sim);
}

TEST(a_paged_pool_gives_up_behind_stalled_work)
{
    void *block;
    skip_unless(RIG_MAPS);
    open_context();
    moor_pool *pool = pool_of(MOOR_POLICY_PAGED);
    give(take(pool, MR_MIB));
    assert_ok(mr_sim_stall(rig.sim, 0, NULL));
    assert_status(moor_alloc(pool, 64 * MR_MIB, NULL, &block), MOOR_ERR_BUSY);
    assert_status(moor_pool_trim(pool, 0), MOOR_ERR_BUSY);
    mr_sim_resume_all(rig.sim);
    give(take(pool, 64 * MR_MIB));
    assert_ok(moor_pool_trim(pool, 0));
}

TEST(a_block_that_fits_mapped_pages_needs_no_wait_when_memory_is_scarce)
{
    skip_unless(RIG_MAPS);
    open_context();
    moor_pool *pool = pool_of(MOOR_POLICY_PAGED);
    (void)take(pool, MR_GIB);
    give(take(pool, MR_GIB));
    assert_ok(moor_pool_set_limit(pool, 4 * MR_GIB));
    assert_ok(mr_sim_stall(rig.sim, 0, NULL));
    give(take(pool, MR_MIB));
    mr_sim_resume_all(rig.sim);
}

TEST(the_variable_asks_for_paged_pools)
{
    skip_unless(major() > 5);
    assert_int_equal(setenv("MOORAGE_POLICY", "paged", 1), 0);
    open_context();
    assert_int_equal(default_policy(), MOOR_POLICY_PAGED);
    assert_ok(moor_pool_tag(default_pool(MOOR_DEVICE, 0), "weights"));
}

TEST(paged_pools_are_refused_unless_the_runtime_maps_soundly)
{
    static const struct {
        hip_quirks quirks;
        const char *reason;
    } faulty[] = {{{.narrow_warps = true}, "a device that can map"},
                  {{.version = MR_HIP_VERSION(6, 3)}, "a device that can map"},
                  {{.sums_oldest_first = true}, "hipMemSetAccess failed"},
                  {{.sums_newest_first = true}, "hipMemSetAccess failed"},
                  {{.keeps_pages = true}, "does not come back"}};
    open_context();
    assert_status(ask_for_pages(), major() == 5 ? MOOR_ERR_UNSUPPORTED : MOOR_OK);
    for (size_t i = 0; i < MR_COUNT(faulty) && major() > 5; i++) {
        begin_anew();
        int built_as = quirks->version;
        *quirks = faulty[i].quirks;
        quirks->version = quirks->version != 0 ? quirks->version : built_as;
        open_context();
        for (int round = 0; round < 2; round++) {
            assert_status(ask_for_pages(), MOOR_ERR_UNSUPPORTED);
            assert_contains(moor_error_message(), faulty[i].reason);
        }
        assert_int_equal(default_policy(), MOOR_POLICY_SEGMENTED);
    }
}

TEST(a_runtime_that_fails_now_and_then_gets_no_second_trial)
{
    skip_unless(major() > 5);
    open_context();
    mr_sim_fail_nth(rig.sim, MR_SIM_ONLY(MR_SIM_OP_SET_ACCESS), 2, MOOR_ERR_DRIVER);
    assert_status(ask_for_pages(), MOOR_ERR_UNSUPPORTED);
}

TEST(a_trial_that_finds_no_memory_is_made_again)
{
    skip_unless(major() > 5);
    open_context();
    mr_sim_fail_all(rig.sim, MR_SIM_ONLY(MR_SIM_OP_PAGE_CREATE), MOOR_ERR_OUT_OF_MEMORY);
    assert_status(ask_for_pages(), MOOR_ERR_OUT_OF_MEMORY);
    mr_sim_fail_all(rig.sim, 0, MOOR_OK);
    assert_ok(ask_for_pages());
}

static bool spoils_peers(void)
{
    return quirks->version >= MR_HIP_VERSION(7, 14);
}

TEST(a_peer_is_refused_a_paged_pool_where_that_spoils_the_owners_mapping)
{
    int peer = 1;
    moor_status expected = spoils_peers() ? MOOR_ERR_UNSUPPORTED : MOOR_OK;
    open_context();
    moor_pool *empty = pool_of(MOOR_POLICY_PAGED);
    char *block = take(pool_of(MOOR_POLICY_PAGED), 100);
    assert_status(moor_grant(ctx, block, &peer, 1), expected);
    assert_status(moor_pool_grant(empty, peer), expected);
    if (spoils_peers())
        assert_contains(moor_error_message(), "segmented");
    assert_int_equal(mr_sim_may_use(rig.sim, peer, (uintptr_t)take(empty, 100)), !spoils_peers());
    assert_ok(moor_pool_grant(default_pool(MOOR_DEVICE, 0), peer));
}

TEST(so_is_an_import_on_another_device)
{
    moor_ticket ticket;
    void *view;
    open_context();
    assert_ok(moor_export(ctx, take(pool_of(MOOR_POLICY_PAGED), 100), &ticket));
    assert_status(moor_import(ctx, &ticket, 1, &view, NULL),
                  spoils_peers() ? MOOR_ERR_UNSUPPORTED : MOOR_OK);
    if (spoils_peers())
        assert_contains(moor_error_message(), "segmented");
    assert_ok(moor_import(ctx, &ticket, 0, &view, NULL));
}

static int open_descriptors(void)
{
    int count = 0;
    for (int fd = 0; fd < 1024; fd++)
        count += fcntl(fd, F_GETFD) >= 0;
    return count;
}

/* Of several pages, and more than once. */
static void share_pages(void)
{
    moor_ticket ticket;
    void *view = NULL;
    int before = open_descriptors();
    open_context();
    char *block = take(pool_of(MOOR_POLICY_PAGED), 100 * MR_MIB);
    stamp(NULL, block, 100 * MR_MIB, 7);
    assert_ok(moor_export(ctx, block, &ticket));
    for (int round = 0; round < 3; round++) {
        assert_ok(moor_import(ctx, &ticket, 0, &view, NULL));
        expect(NULL, view, 100 * MR_MIB, 7);
        assert_ok(moor_unimport(ctx, view));
    }
    scene_close();
    assert_int_equal(open_descriptors(), before);
}

TEST(pages_are_shared_whatever_the_runtime_does_with_descriptors)
{
    for (hip_import import = KEEPS_NUMBER; import <= NEEDS_NO_NUMBER; import++) {
        begin_anew();
        quirks->import = import;
        share_pages();
    }
}

TEST(pages_are_shared_however_7_0_takes_a_descriptor)
{
    for (int by_value = 0; by_value < 2; by_value++) {
        begin_anew();
        *quirks = (hip_quirks){.version = MR_HIP_VERSION(7, 0), .import_by_value = by_value};
        share_pages();
    }
}

TEST(running_out_of_descriptors_is_named)
{
    struct rlimit before;
    void *block;
    moor_status status = MOOR_OK;
    skip_unless(rig_on("hip_7_14"));
    open_context();
    moor_pool *pool = pool_of(MOOR_POLICY_PAGED);
    assert_int_equal(getrlimit(RLIMIT_NOFILE, &before), 0);
    assert_int_equal(setrlimit(RLIMIT_NOFILE, &(struct rlimit){64, before.rlim_max}), 0);
    while (status == MOOR_OK)
        status = moor_alloc(pool, PAGE, NULL, &block);
    assert_int_equal(setrlimit(RLIMIT_NOFILE, &before), 0);
    assert_status(status, MOOR_ERR_OUT_OF_MEMORY);
    assert_contains(moor_error_message(), "ulimit -n");
    take(pool, PAGE);
}

TEST(a_mapping_that_fails_silently_is_noticed)
{
    void *block = NULL;
    skip_unless(major() > 5 && !rig_on("hip_7_15"));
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
    mr_sim_fail_all(rig.sim, 0, MOOR_OK);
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
    mr_hip_pointer props;
    mr_hip_stream stream = NULL;
    mr_hip_event event = NULL;
    mr_sim_graph *graph;
    float ms;
    assert_breach(HIP(hipHostMalloc, &pointer, 1,
                      MR_HIP_HOST_PORTABLE | MR_HIP_HOST_COHERENT | MR_HIP_HOST_NONCOHERENT));
    assert_breach(HIP(hipExtMallocWithFlags, &pointer, 1, 2));
    assert_breach(HIP(hipIpcOpenMemHandle, &pointer, (mr_hip_ipc_handle){0}, major() == 5));
    assert_breach(HIP(hipStreamSynchronize, MR_NATIVE_LEGACY));
    assert_int_equal(HIP(hipPointerGetAttributes, &props, &ms) == MR_HIP_SUCCESS, major() > 5);
    assert_int_equal(HIP(hipPointerGetAttributes, &props, NULL) == MR_HIP_SUCCESS, major() > 6);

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

TEST(the_stand_in_waits_where_the_runtime_does)
{
    void *stream = NULL;
    void *block = NULL;
    char *base = NULL;
    mr_hip_page page = NULL;
    mr_hip_page_properties properties = {.type = MR_HIP_PAGE_RESIDENT,
                                         .handle_types = MR_HIP_HANDLE_FD,
                                         .location = {MR_HIP_ON_DEVICE, 0}};
    skip_unless(major() > 5);
    assert_int_equal(HIP(hipMalloc, &block, 1), 0);
    assert_int_equal(HIP(hipMemCreate, &page, PAGE, &properties, 0), 0);
    assert_int_equal(HIP(hipMemAddressReserve, (void **)&base, 2 * PAGE, 0, NULL, 0), 0);
    void *start = (void *)mr_align_up((uintptr_t)base, PAGE);
    assert_ok(mr_sim_stream_create(rig.sim, 0, &stream));
    assert_ok(mr_sim_stall(rig.sim, 0, stream));
    assert_breach(HIP(hipFree, block));
    if (!rig_on("hip_7_15")) {
        assert_ok(mr_sim_stall(rig.sim, 0, MR_NATIVE_LEGACY));
        assert_breach(HIP(hipMemMap, start, PAGE, 0, page, 0));
        assert_ok(mr_sim_resume(rig.sim, 0, MR_NATIVE_LEGACY));
    }
    assert_int_equal(HIP(hipMemMap, start, PAGE, 0, page, 0), 0);
    if (!rig_on("hip_7_15"))
        assert_ok(mr_sim_stall(rig.sim, 0, MR_NATIVE_LEGACY));
    assert_breach(HIP(hipMemUnmap, start, PAGE));
    mr_sim_resume_all(rig.sim);
    assert_int_equal(HIP(hipMemUnmap, start, PAGE), 0);
    assert_int_equal(HIP(hipMemAddressFree, base, 2 * PAGE), 0);
    assert_int_equal(HIP(hipMemRelease, page), 0);
    assert_int_equal(HIP(hipFree, block), 0);
}

#define CASE(test) cmocka_unit_test_setup_teardown(test, set_up, scene_tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        CASE(it_is_found_by_default_and_tells_its_version),
        CASE(no_device_and_an_unknown_major_version_are_refused),
        CASE(by_default_a_pool_opens_and_grows_behind_stalled_work),
        CASE(a_paged_pool_gives_up_behind_stalled_work),
        CASE(a_block_that_fits_mapped_pages_needs_no_wait_when_memory_is_scarce),
        CASE(the_variable_asks_for_paged_pools),
        CASE(paged_pools_are_refused_unless_the_runtime_maps_soundly),
        CASE(a_runtime_that_fails_now_and_then_gets_no_second_trial),
        CASE(a_trial_that_finds_no_memory_is_made_again),
        CASE(a_peer_is_refused_a_paged_pool_where_that_spoils_the_owners_mapping),
        CASE(so_is_an_import_on_another_device),
        CASE(pages_are_shared_whatever_the_runtime_does_with_descriptors),
        CASE(pages_are_shared_however_7_0_takes_a_descriptor),
        CASE(running_out_of_descriptors_is_named),
        CASE(a_mapping_that_fails_silently_is_noticed),
        CASE(uncached_memory_came_with_5_5),
        CASE(the_thread_keeps_its_device_its_mode_and_a_clean_last_error),
        CASE(no_byte_is_pinned_twice_though_the_runtime_would),
        CASE(a_batch_is_one_call_from_7_1_on),
        CASE(only_an_allocation_promises_a_dmabuf_and_ipc_works_in_each_version),
        CASE(the_stand_in_enforces_hips_rules),
        CASE(the_stand_in_waits_where_the_runtime_does),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
