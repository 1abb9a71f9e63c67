/* The cuda backend on the stand-in: contexts, capture modes, and drivers that misbehave. */
#include "backend/calls.h"
#include "backend/cuda/driver.h"
#include "backend/stand_in/controls.h"

static test_rig rig;
static mr_backend *backend;
static stand_in_controls *driver;
static mr_cu_api cu; /* the application's own way into the driver */

#define assert_cu(call) assert_int_equal(call, MR_CU_SUCCESS)

static int set_up(void **state)
{
    (void)state;
    rig = rig_open(NULL);
    backend = rig.backend;
    driver = rig.stand_in;
    assert_non_null(driver);
    assert_ok(mr_cuda_load(&cu));
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    if (rig.sim != NULL)
        rig_finish(&rig);
    return 0;
}

static mr_cu_context push_context(int device)
{
    mr_cu_context context = NULL;
    assert_cu(cu.cuDevicePrimaryCtxRetain(&context, device));
    assert_cu(cu.cuCtxPushCurrent_v2(context));
    return context;
}

static void pop_context(int device)
{
    assert_cu(cu.cuCtxPopCurrent_v2(NULL));
    assert_cu(cu.cuDevicePrimaryCtxRelease_v2(device));
}

static void only_an_opened_device_gets_a_context(void **state)
{
    (void)state;
    bool can;
    assert_string_equal(backend->ops->name, "cuda");
    assert_int_equal(backend->device_count, 2);
    assert_ok(OP(backend, can_reach, 0, 1, &can));
    assert_false(OP(backend, device_started, 0));
    assert_int_equal(mr_sim_count(rig.sim).opened, 0);
    open_device(backend, 1);
    open_device(backend, 1);
    assert_ok(OP(backend, event_destroy, 1, new_event(backend, 1)));
    assert_int_equal(mr_sim_count(rig.sim).opened, 2);
    assert_true(driver->retains[0] == 0 && driver->retains[1] == 1);
}

static void assert_thread_has(mr_cu_context expected)
{
    mr_cu_context current;
    mr_cu_capture_mode mode = MR_CU_MODE_GLOBAL;
    assert_cu(cu.cuCtxGetCurrent(&current));
    assert_cu(cu.cuThreadExchangeStreamCaptureMode(&mode));
    assert_ptr_equal(current, expected);
    assert_int_equal(mode, MR_CU_MODE_GLOBAL);
}

/* Calls that succeed, fail and are busy. */
static void exercise_device_0(mr_cu_context expected)
{
    uintptr_t address;
    mr_sim_graph *graph = NULL;
    open_device(backend, 0);
    assert_thread_has(expected);
    assert_ok(OP(backend, free, 0, MOOR_DEVICE, new_memory(backend, MOOR_DEVICE, 8), 8));
    assert_ok(OP(backend, device_sync, 0));
    assert_int_not_equal(id_of(backend, MR_NATIVE_PER_THREAD), 0);
    assert_thread_has(expected);
    assert_status(OP(backend, alloc, 0, (mr_memory){.kind = MOOR_DEVICE}, 81 * MR_GIB, &address),
                  MOOR_ERR_OUT_OF_MEMORY);
    assert_message_has("cuMemAlloc_v2 failed with CUDA_ERROR_OUT_OF_MEMORY (2)");
    assert_thread_has(expected);
    mr_event event = new_event(backend, 0);
    assert_ok(mr_sim_capture_begin(rig.sim, 0, MR_NATIVE_PER_THREAD));
    assert_status(OP(backend, event_record, 0, event, MR_NATIVE_PER_THREAD), MOOR_ERR_BUSY);
    assert_ok(mr_sim_capture_end(rig.sim, 0, MR_NATIVE_PER_THREAD, &graph));
    assert_ok(OP(backend, event_destroy, 0, event));
    assert_thread_has(expected);
}

static void the_thread_keeps_its_context_and_mode(void **state)
{
    (void)state;
    for (int device = 1; device >= 0; device--) {
        exercise_device_0(push_context(device));
        pop_context(device);
    }
    exercise_device_0(NULL);
}

static void the_hot_calls_are_few(void **state)
{
    (void)state;
    open_device(backend, 0);
    void *stream = new_stream(backend, 0);
    mr_event event = new_event(backend, 0);
    (void)push_context(0);
    rig.driver->calls = 0;
    (void)id_of(backend, MR_NATIVE_LEGACY);
    assert_int_equal(rig.driver->calls, 0);
    (void)id_of(backend, stream);
    assert_int_equal(rig.driver->calls, 2);
    assert_ok(OP(backend, event_record, 0, event, stream));
    assert_int_equal(rig.driver->calls, 6);
    assert_false(OP(backend, stream_capturing, 0, stream));
    assert_int_equal(rig.driver->calls, 7);
    pop_context(0);
    assert_ok(OP(backend, event_destroy, 0, event));
    assert_ok(OP(backend, stream_destroy, 0, stream));
}

/* Without this, the backend's passing would prove little. */
static void the_stand_in_enforces_cudas_rules(void **state)
{
    (void)state;
    mr_cu_stream stream = MR_NATIVE_PER_THREAD;
    mr_cu_address address;
    mr_cu_event event = NULL;
    mr_cu_capture_status status;
    mr_sim_graph *graph = NULL;
    unsigned long long id;
    assert_int_equal(cu.cuMemAlloc_v2(&address, 8), MR_CU_INVALID_CONTEXT);
    assert_int_equal(cu.cuDevicePrimaryCtxRelease_v2(0), MR_CU_INVALID_CONTEXT);
    assert_int_equal(mr_sim_violations(rig.sim).of[MR_SIM_RULE], 2);

    mr_cu_context context = push_context(0);
    assert_cu(cu.cuEventCreate(&event, 0));
    for (unsigned call = 0; call < 5; call++) {
        mr_cu_capture_mode mode = call < 2 ? MR_CU_MODE_GLOBAL : MR_CU_MODE_RELAXED;
        assert_cu(cu.cuThreadExchangeStreamCaptureMode(&mode));
        assert_ok(mr_sim_capture_begin(rig.sim, 0, stream));
        assert_int_equal(cu.cuStreamIsCapturing(MR_NATIVE_LEGACY, &status), MR_CU_CAPTURE_IMPLICIT);
        mr_cu_result result = call == 0   ? cu.cuEventQuery(event)
                              : call == 1 ? cu.cuMemAlloc_v2(&address, 8)
                              : call == 2 ? cu.cuStreamGetId(stream, &id)
                              : call == 3 ? cu.cuCtxRecordEvent(context, event)
                                          : cu.cuEventRecord(event, MR_NATIVE_LEGACY);
        assert_int_not_equal(result, MR_CU_SUCCESS);
        assert_status(mr_sim_capture_end(rig.sim, 0, stream, &graph), MOOR_ERR_DRIVER);
        assert_int_equal(mr_sim_violations(rig.sim).of[MR_SIM_CAPTURE], call + 1);
    }
    assert_cu(cu.cuEventDestroy_v2(event));
    pop_context(0);
    mr_sim_clear_violations(rig.sim);
}

static void pages_get_every_feature_that_is_to_be_had(void **state)
{
    static const struct {
        stand_in_quirks quirks;
        bool shareable, rdma, fabric;
    } cases[] = {
        {{0}, true, true, true},
        {{.refuse_descriptors = true}, false, true, true},
        {{.refuse_rdma = true}, true, false, true},
        {{.refuse_fabric = true}, true, true, false},
        {{.before_fabric = true}, true, true, false},
        {{.rdma_denies_access = true}, true, false, true},
        {{.rdma_denies_access = true, .refuse_fabric = true}, true, false, false},
        {{.refuse_descriptors = true, .refuse_rdma = true, .refuse_fabric = true},
         false,
         false,
         false},
        {{.plain_pages = true}, false, false, false},
    };
    for (size_t i = 0; i < MR_COUNT(cases); i++) {
        driver->quirks = cases[i].quirks;
        open_device(backend, 0);
        uintptr_t base = new_reservation(backend, PAGE);
        /* The second page matches the first, although the driver would now grant more. */
        for (int round = 0; round < 2; round++) {
            mr_page_handle page = new_page(backend, PAGE);
            map_usable(backend, base, PAGE, page);
            assert_ok(OP(backend, unmap, 0, base, PAGE));
            assert_ok(OP(backend, page_release, 0, page));
            assert_int_equal(driver->last_page_shareable, cases[i].shareable);
            assert_int_equal(driver->last_page_rdma, cases[i].rdma);
            assert_int_equal(driver->last_page_fabric, cases[i].fabric);
            driver->quirks = (stand_in_quirks){0};
        }
        assert_ok(OP(backend, unreserve, 0, base, PAGE));
        tear_down(state);
        set_up(state);
    }
}

static void a_first_page_that_fails_for_another_reason_costs_no_feature(void **state)
{
    (void)state;
    mr_page_handle page;
    open_device(backend, 0);
    mr_sim_fail_nth(rig.sim, MR_SIM_ONLY(MR_SIM_OP_SET_ACCESS), 1, MOOR_ERR_OUT_OF_MEMORY);
    assert_status(OP(backend, page_create, 0, PAGE, &page), MOOR_ERR_OUT_OF_MEMORY);
    mr_sim_fail_all(rig.sim, MR_SIM_ONLY(MR_SIM_OP_SET_ACCESS), MOOR_ERR_DRIVER);
    assert_status(OP(backend, page_create, 0, PAGE, &page), MOOR_ERR_DRIVER);
    assert_message_has("cuMemSetAccess failed");
    mr_sim_fail_all(rig.sim, 0, MOOR_OK);
    assert_ok(OP(backend, page_release, 0, new_page(backend, PAGE)));
    assert_true(driver->last_page_shareable && driver->last_page_rdma && driver->last_page_fabric);
}

static void a_device_may_be_unable_to_map(void **state)
{
    tear_down(state);
    rig = rig_open(&(mr_sim_options){.no_mapping = true});
    assert_int_equal(open_device(rig.backend, 0).granularity, 0);
}

static void resume_at_fifth_query(void *user, mr_sim_op op, int device)
{
    (void)device;
    if (op == MR_SIM_OP_EVENT_DONE && ++*(int *)user == 5)
        mr_sim_resume_all(rig.sim);
}

static void timeout_polls_until_done_or_out_of_time(void **state)
{
    (void)state;
    /* The rig's backend would cut the polling short. */
    mr_backend *plain = NULL;
    int queries = 0;
    assert_ok(mr_backend_open("cuda", &plain));
    open_device(plain, 0);
    mr_event event = new_event(plain, 0);
    assert_ok(mr_sim_stall(rig.sim, 0, NULL));
    assert_ok(OP(plain, event_record, 0, event, MR_NATIVE_LEGACY));
    assert_false(is_done(plain, event, 2));
    mr_sim_set_hook(rig.sim, resume_at_fifth_query, &queries);
    assert_true(is_done(plain, event, 200000));
    mr_sim_set_hook(rig.sim, NULL, NULL);
    assert_true(queries >= 5);
    assert_ok(OP(plain, event_destroy, 0, event));
    plain->ops->close(plain);
}

static void teardown_after_the_driver_has_gone_succeeds(void **state)
{
    (void)state;
    open_device(backend, 0);
    void *stream = new_stream(backend, 0);
    mr_event event = new_event(backend, 0);
    uintptr_t block = new_memory(backend, MOOR_DEVICE, 8);
    uintptr_t base = new_reservation(backend, PAGE);
    mr_page_handle page = new_page(backend, PAGE);
    map_usable(backend, base, PAGE, page);

    rig.driver->shut_down = true;
    assert_status(OP(backend, alloc, 0, (mr_memory){.kind = MOOR_DEVICE}, 8, &block),
                  MOOR_ERR_DRIVER);
    assert_message_has("CUDA_ERROR_DEINITIALIZED");
    assert_ok(OP(backend, event_record, 0, event, stream));
    assert_true(is_done(backend, event, 0));
    assert_false(OP(backend, device_started, 0));
    assert_ok(OP(backend, device_sync, 0));
    assert_ok(OP(backend, unmap, 0, base, PAGE));
    assert_ok(OP(backend, page_release, 0, page));
    assert_ok(OP(backend, unreserve, 0, base, PAGE));
    assert_ok(OP(backend, free, 0, MOOR_DEVICE, block, 8));
    assert_ok(OP(backend, event_destroy, 0, event));
    assert_ok(OP(backend, stream_destroy, 0, stream));
    rig_close(&rig);
}

static void a_failing_driver_is_an_error_and_no_cue_for_host(void **state)
{
    (void)state;
    mr_backend *other = NULL;
    driver->quirks.init_result = MR_CU_NO_DEVICE;
    assert_status(mr_backend_open(NULL, &other), MOOR_ERR_DRIVER);
    assert_message_has("cuInit failed with CUDA_ERROR_NO_DEVICE (100)");
    driver->quirks.init_result = 803;
    assert_status(mr_backend_open("cuda", &other), MOOR_ERR_DRIVER);
    assert_message_has("(803)");
    assert_null(other);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(only_an_opened_device_gets_a_context),
        TEST(the_thread_keeps_its_context_and_mode),
        TEST(the_hot_calls_are_few),
        TEST(the_stand_in_enforces_cudas_rules),
        TEST(pages_get_every_feature_that_is_to_be_had),
        TEST(a_first_page_that_fails_for_another_reason_costs_no_feature),
        TEST(a_device_may_be_unable_to_map),
        TEST(timeout_polls_until_done_or_out_of_time),
        TEST(teardown_after_the_driver_has_gone_succeeds),
        TEST(a_failing_driver_is_an_error_and_no_cue_for_host),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
