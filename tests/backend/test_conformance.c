/* The contract of backend.h, on every backend. With the argument "host" it runs on real RAM;
 * otherwise on a rig, where it also covers what needs queued work, several devices or faults. */
#include "backend/calls.h"
#include "sim/stand_in.h"

#include <fcntl.h>
#include <pthread.h>
#include <unistd.h>

static bool on_host;
static test_rig rig;
static mr_backend *backend;
static mr_sim *sim; /* NULL on host */
static mr_device_props props;

static int set_up(void **state)
{
    (void)state;
    if (on_host) {
        assert_ok(mr_backend_open("host", &backend));
    } else {
        rig = rig_open(&(mr_sim_options){.devices = 3, .isolated = 1U << 2, .seed = 1});
        backend = rig.backend;
        sim = rig.sim;
    }
    props = open_device(backend, 0);
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    if (on_host)
        backend->ops->close(backend);
    else
        rig_finish(&rig);
    return 0;
}

/* Work on the legacy stream, in whatever form the backend has. */
static void fill(uintptr_t address, size_t size, unsigned char value)
{
    if (on_host)
        memset((void *)address, value, size);
    else
        assert_ok(mr_sim_write(sim, 0, NULL, address, size, value));
}

static void expect(uintptr_t address, size_t size, unsigned char value)
{
    if (on_host) {
        assert_int_equal(*(const unsigned char *)address, value);
        assert_int_equal(memcmp((const void *)address, (const void *)(address + 1), size - 1), 0);
    } else {
        assert_ok(mr_sim_check(sim, 0, NULL, address, size, value));
    }
    assert_ok(OP(backend, device_sync, 0));
}

static bool allocates(moor_kind kind)
{
    return kind != MOOR_HOST && (backend->kinds & MR_KIND_BIT(kind)) != 0;
}

/* ---- Every backend ---- */

static void the_driver_tells_its_version_and_the_current_device(void **state)
{
    (void)state;
    char whole[128];
    char cut[] = "xxx";
    int device = -1;
    assert_ok(OP(backend, driver_version, whole, sizeof whole));
    assert_in_range(whole[0], '0', '9');
    assert_ok(OP(backend, driver_version, cut, 2));
    assert_true(cut[0] == whole[0] && cut[1] == '\0' && cut[2] == 'x');
    assert_ok(OP(backend, current_device, &device));
    assert_int_equal(device, 0);
}

static void a_device_opens_twice_alike(void **state)
{
    (void)state;
    mr_device_props again = open_device(backend, 0);
    bool can = false;
    assert_true(props.capacity > 0 && mr_is_power_of_two(props.granularity) == RIG_MAPS);
    assert_memory_equal(&again, &props, sizeof props);
    assert_ok(OP(backend, can_reach, 0, 0, &can));
    assert_true(can);
    assert_ok(OP(backend, enable_peer, 0, 0));
    assert_ok(OP(backend, disable_peer, 0, 0));
}

static void allocations_are_aligned_and_apart(void **state)
{
    (void)state;
    static const size_t sizes[] = {1, 255, 257, 4096, 3 * MR_MIB + 1};
    uintptr_t blocks[MR_COUNT(sizes)];
    assert_int_equal(backend->kinds & MR_COMMON_KINDS, MR_COMMON_KINDS);
    for (moor_kind kind = MOOR_DEVICE; kind < MR_KINDS; kind++) {
        if (!allocates(kind))
            continue;
        for (size_t i = 0; i < MR_COUNT(sizes); i++) {
            blocks[i] = new_memory(backend, kind, sizes[i]);
            assert_int_equal(blocks[i] % 256, 0);
            fill(blocks[i], sizes[i], (unsigned char)(i + 1));
        }
        for (size_t i = 0; i < MR_COUNT(sizes); i++) {
            expect(blocks[i], sizes[i], (unsigned char)(i + 1));
            if (!mr_kind_on_device(kind))
                memset((void *)blocks[i], 0, sizes[i]);
            assert_ok(OP(backend, free, 0, kind, blocks[i], sizes[i]));
        }
    }
}

static void exhaustion_has_its_own_status(void **state)
{
    (void)state;
    size_t size = mr_align_up(props.capacity + 1, mr_max(props.granularity, PAGE));
    uintptr_t address = 7;
    mr_page_handle page = 7;
    assert_status(OP(backend, alloc, 0, (mr_memory){.kind = MOOR_DEVICE}, size, &address),
                  MOOR_ERR_OUT_OF_MEMORY);
    if (!RIG_MAPS)
        return;
    assert_status(OP(backend, page_create, 0, size, &page), MOOR_ERR_OUT_OF_MEMORY);
    assert_status(OP(backend, reserve, 0, (size_t)1 << 62, &address), MOOR_ERR_OUT_OF_MEMORY);
    assert_true(address == 7 && page == 7);
    assert_ok(OP(backend, page_release, 0, new_page(backend, PAGE)));
}

static void a_released_page_counts_until_its_last_mapping_goes(void **state)
{
    (void)state;
    skip_unless(RIG_MAPS);
    size_t size = mr_align_down(props.capacity / 3 * 2, props.granularity);
    uintptr_t base = new_reservation(backend, size);
    mr_page_handle page = new_page(backend, size);
    assert_ok(OP(backend, map, 0, base, size, page));
    assert_ok(OP(backend, page_release, 0, page));
    assert_status(OP(backend, page_create, 0, size, &page), MOOR_ERR_OUT_OF_MEMORY);
    assert_ok(OP(backend, unmap, 0, base, size));
    assert_ok(OP(backend, page_release, 0, new_page(backend, size)));
    assert_ok(OP(backend, unreserve, 0, base, size));
}

static void a_page_keeps_its_bytes_as_it_moves(void **state)
{
    (void)state;
    skip_unless(RIG_MAPS);
    uintptr_t base = new_reservation(backend, 8 * PAGE);
    mr_page_handle small = new_page(backend, PAGE);
    mr_page_handle large = new_page(backend, 2 * PAGE);
    assert_int_equal(base % props.granularity, 0);
    assert_ok(OP(backend, map, 0, base, PAGE, small));
    assert_ok(OP(backend, map, 0, base + PAGE, 2 * PAGE, large));
    assert_ok(OP(backend, set_access, 0, base, 3 * PAGE, 1));
    fill(base, 3 * PAGE, 1);

    map_usable(backend, base + 5 * PAGE, 2 * PAGE, large);
    assert_ok(OP(backend, page_release, 0, large));
    fill(base + 6 * PAGE, PAGE, 2);
    expect(base, 2 * PAGE, 1);
    expect(base + 2 * PAGE, PAGE, 2);
    assert_ok(OP(backend, unmap, 0, base + PAGE, 2 * PAGE));
    expect(base + 5 * PAGE, PAGE, 1);

    assert_ok(OP(backend, unmap, 0, base, PAGE));
    map_usable(backend, base + PAGE, PAGE, small);
    expect(base + PAGE, PAGE, 1);
    assert_ok(OP(backend, unmap, 0, base + PAGE, PAGE));
    assert_ok(OP(backend, unmap, 0, base + 5 * PAGE, 2 * PAGE));
    assert_ok(OP(backend, page_release, 0, small));
    assert_ok(OP(backend, unreserve, 0, base, 8 * PAGE));
}

static void expect_dmabuf(unsigned way, uintptr_t address, size_t size)
{
    mr_page_file file = {.fd = -1};
    uintptr_t start = 0;
    size_t length = 0;
    bool promised = (backend->shares[0] & way) != 0;
    assert_status(OP(backend, dmabuf_export, 0, address, size, &file),
                  promised ? MOOR_OK : MOOR_ERR_UNSUPPORTED);
    if (!promised) {
        assert_int_equal(file.fd, -1);
        return;
    }
    assert_true(mr_sim_dmabuf_range(sim, file.fd, &start, &length));
    assert_true(start + file.offset == address && length >= file.offset + size);
    assert_int_equal(fcntl(file.fd, F_GETFD), FD_CLOEXEC);
    assert_int_equal(close(file.fd), 0);
}

static void a_dmabuf_covers_its_range_exactly_where_one_is_promised(void **state)
{
    (void)state;
    uintptr_t block = new_memory(backend, MOOR_DEVICE, PAGE);
    expect_dmabuf(MR_SHARES_DMABUF, block, PAGE);
    expect_dmabuf(MR_SHARES_DMABUF, block + PAGE / 4, PAGE / 2);
    assert_ok(OP(backend, free, 0, MOOR_DEVICE, block, PAGE));
    if (!RIG_MAPS)
        return;
    uintptr_t base = new_reservation(backend, 2 * PAGE);
    for (uintptr_t at = base; at < base + 2 * PAGE; at += PAGE) {
        mr_page_handle page = new_page(backend, PAGE);
        map_usable(backend, at, PAGE, page);
        assert_ok(OP(backend, page_release, 0, page));
    }
    expect_dmabuf(MR_SHARES_MAPPED_DMABUF, base + PAGE / 2, PAGE);
    assert_ok(OP(backend, unmap, 0, base, PAGE));
    assert_ok(OP(backend, unmap, 0, base + PAGE, PAGE));
    assert_ok(OP(backend, unreserve, 0, base, 2 * PAGE));
}

static void *identify_own_stream(void *id)
{
    uint64_t capture;
    (void)OP(backend, stream_identify, 0, MR_NATIVE_PER_THREAD, id, &capture);
    return NULL;
}

/* Where destroying a stream waits for its work, its id may come back. */
static void streams_that_may_have_work_have_ids_of_their_own(void **state)
{
    (void)state;
    uint64_t ids[8] = {id_of(backend, MR_NATIVE_LEGACY), id_of(backend, MR_NATIVE_PER_THREAD)};
    void *streams[3];
    for (size_t i = 0; i < MR_COUNT(streams); i++) {
        pthread_t thread;
        streams[i] = new_stream(backend, 0);
        ids[2 + i] = id_of(backend, streams[i]);
        assert_int_equal(id_of(backend, streams[i]), ids[2 + i]);
        if (RIG_NEVER_WAITS)
            assert_ok(OP(backend, stream_destroy, 0, streams[i]));
        assert_int_equal(pthread_create(&thread, NULL, identify_own_stream, &ids[5 + i]), 0);
        assert_int_equal(pthread_join(thread, NULL), 0);
    }
    for (size_t i = 0; i < MR_COUNT(streams) && !RIG_NEVER_WAITS; i++)
        assert_ok(OP(backend, stream_destroy, 0, streams[i]));
    assert_int_equal(id_of(backend, MR_NATIVE_PER_THREAD), ids[1]);
    for (size_t i = 0; i < (RIG_HAS_THREAD_STREAMS ? MR_COUNT(ids) : 5); i++) {
        for (size_t j = 0; j < i; j++)
            assert_int_not_equal(ids[i], ids[j]);
    }
}

static void nothing_queued_means_finished(void **state)
{
    (void)state;
    void *stream = new_stream(backend, 0);
    mr_event event = new_event(backend, 0);
    int calls = 0;
    assert_true(is_idle(backend, stream) && is_done(backend, event, 0));
    assert_ok(OP(backend, event_record, 0, event, stream));
    assert_ok(OP(backend, stream_wait, 0, MR_NATIVE_LEGACY, event));
    assert_true(is_idle(backend, MR_NATIVE_LEGACY) && is_done(backend, event, 0));
    if (backend->ops->event_record_device != NULL)
        assert_ok(OP(backend, event_record_device, 0, event));
    assert_true(is_done(backend, event, 1000));
    assert_status(OP(backend, watch_graph, 0, stream, count_call, &calls), MOOR_ERR_INVALID);
    assert_ok(OP(backend, event_destroy, 0, event));
    assert_ok(OP(backend, stream_destroy, 0, stream));
    assert_int_equal(calls, 0);
}

#define FAIL_THREAD_UNLESS_OK(call)                                                                \
    do {                                                                                           \
        if ((call) != MOOR_OK)                                                                     \
            return (void *)#call;                                                                  \
    } while (0)

/* These give the text of the call that failed, or NULL. */
static void *use_briefly(uintptr_t memory, mr_event event)
{
    void *stream;
    bool done;
    FAIL_THREAD_UNLESS_OK(OP(backend, stream_create, 0, &stream));
    if (on_host)
        *(char *)memory = 1;
    else
        FAIL_THREAD_UNLESS_OK(mr_sim_write(sim, 0, stream, memory, PAGE, 1));
    FAIL_THREAD_UNLESS_OK(OP(backend, event_record, 0, event, stream));
    FAIL_THREAD_UNLESS_OK(OP(backend, stream_destroy, 0, stream));
    FAIL_THREAD_UNLESS_OK(OP(backend, event_done, 0, event, 1000, &done));
    return NULL;
}

static void *use_an_allocation(mr_event event)
{
    uintptr_t block;
    FAIL_THREAD_UNLESS_OK(OP(backend, alloc, 0, (mr_memory){.kind = MOOR_DEVICE}, PAGE, &block));
    void *failure = use_briefly(block, event);
    FAIL_THREAD_UNLESS_OK(OP(backend, free, 0, MOOR_DEVICE, block, PAGE));
    return failure;
}

static void *use_a_page(mr_event event)
{
    mr_page_handle page;
    uintptr_t base;
    FAIL_THREAD_UNLESS_OK(OP(backend, reserve, 0, PAGE, &base));
    FAIL_THREAD_UNLESS_OK(OP(backend, page_create, 0, PAGE, &page));
    FAIL_THREAD_UNLESS_OK(OP(backend, map, 0, base, PAGE, page));
    FAIL_THREAD_UNLESS_OK(OP(backend, set_access, 0, base, PAGE, 1));
    void *failure = use_briefly(base, event);
    FAIL_THREAD_UNLESS_OK(OP(backend, unmap, 0, base, PAGE));
    FAIL_THREAD_UNLESS_OK(OP(backend, page_release, 0, page));
    FAIL_THREAD_UNLESS_OK(OP(backend, unreserve, 0, base, PAGE));
    return failure;
}

static void *churn(void *failure)
{
    mr_device_props own;
    mr_event event;
    FAIL_THREAD_UNLESS_OK(OP(backend, device_open, 0, &own));
    FAIL_THREAD_UNLESS_OK(OP(backend, event_create, 0, &event));
    for (int round = 0; round < 200 && failure == NULL; round++)
        failure =
            own.granularity != 0 && round % 4 != 0 ? use_a_page(event) : use_an_allocation(event);
    FAIL_THREAD_UNLESS_OK(OP(backend, event_destroy, 0, event));
    return failure;
}

static void threads_share_a_backend(void **state)
{
    (void)state;
    pthread_t threads[4];
    void *failures[MR_COUNT(threads)];
    for (size_t i = 0; i < MR_COUNT(threads); i++)
        assert_int_equal(pthread_create(&threads[i], NULL, churn, NULL), 0);
    for (size_t i = 0; i < MR_COUNT(threads); i++)
        assert_int_equal(pthread_join(threads[i], &failures[i]), 0);
    for (size_t i = 0; i < MR_COUNT(threads); i++) {
        if (failures[i] != NULL)
            fail_msg("%s failed", (const char *)failures[i]);
    }
}

/* ---- Backends with work that takes time ---- */

static void events_follow_work_across_streams_and_devices(void **state)
{
    (void)state;
    /* Ascend's streams cannot wait for another device's. */
    int other = rig_on("ascend") ? 0 : 1;
    open_device(backend, 1);
    void *first = new_stream(backend, 0);
    void *second = new_stream(backend, other);
    mr_event event = new_event(backend, 0);
    assert_ok(mr_sim_stall(sim, 0, first));
    assert_ok(OP(backend, event_record, 0, event, first));
    assert_ok(OP(backend, stream_wait, other, second, event));
    assert_false(is_done(backend, event, 0) || is_done(backend, event, 60000));
    assert_true(is_idle(backend, MR_NATIVE_LEGACY));

    /* A wait holds to the record that it saw. */
    assert_ok(OP(backend, event_record, 0, event, MR_NATIVE_LEGACY));
    assert_true(is_done(backend, event, 0));
    assert_false(is_idle_on(backend, other, second));
    assert_ok(mr_sim_resume(sim, 0, first));
    assert_ok(OP(backend, device_sync, other));
    assert_true(is_idle(backend, first));
    assert_int_equal(mr_sim_count(sim).host_waits, 2);
    assert_int_equal(mr_sim_count(sim).stream_waits, 1);
    assert_ok(OP(backend, event_destroy, 0, event));
    assert_ok(OP(backend, stream_destroy, 0, first));
    assert_ok(OP(backend, stream_destroy, other, second));
}

static void a_device_event_covers_destroyed_streams(void **state)
{
    (void)state;
    skip_unless(RIG_NEVER_WAITS);
    void *stream = new_stream(backend, 0);
    mr_event event = new_event(backend, 0);
    assert_ok(mr_sim_stall(sim, 0, stream));
    assert_ok(OP(backend, stream_destroy, 0, stream));
    assert_ok(OP(backend, event_record_device, 0, event));
    assert_false(is_done(backend, event, 1000));
    mr_sim_resume_all(sim);
    assert_true(is_done(backend, event, 1000));
    assert_ok(OP(backend, event_destroy, 0, event));
}

static void peers_are_known_before_devices_open(void **state)
{
    (void)state;
    bool can = false;
    assert_ok(OP(backend, can_reach, 1, 0, &can));
    assert_true(can);
    assert_ok(OP(backend, can_reach, 1, 2, &can));
    assert_false(can || OP(backend, device_started, 1));
    assert_int_equal(mr_sim_count(sim).opened, 1);

    open_device(backend, 1);
    uintptr_t block = new_memory(backend, MOOR_DEVICE, 512);
    assert_ok(OP(backend, enable_peer, 1, 0));
    assert_ok(OP(backend, enable_peer, 1, 0));
    assert_ok(mr_sim_write(sim, 1, NULL, block, 512, 1));
    assert_ok(OP(backend, device_sync, 1));
    assert_ok(OP(backend, free, 0, MOOR_DEVICE, block, 512));

    assert_false(OP(backend, device_started, 2));
    assert_ok(mr_sim_sync(sim, 2, NULL));
    assert_true(OP(backend, device_started, 2));
}

static void the_driver_knows_each_kind(void **state)
{
    (void)state;
    for (moor_kind kind = MOOR_DEVICE; kind < MR_KINDS; kind++) {
        if (!allocates(kind))
            continue;
        mr_pointer_props found;
        mr_memory_type type = mr_kind_pinned(kind) ? MR_MEMORY_PINNED : MR_MEMORY_DEVICE;
        uintptr_t block = new_memory(backend, kind, 4096);
        assert_int_equal(mr_sim_peek_pointer(sim, block).kind, kind);
        assert_ok(OP(backend, pointer_props, block + 9, &found));
        assert_int_equal(found.type, kind == MOOR_MANAGED ? MR_MEMORY_MANAGED : type);
        assert_ok(OP(backend, free, 0, kind, block, 4096));
    }
}

static void a_peer_loses_its_access_again(void **state)
{
    (void)state;
    skip_unless(RIG_MAPS_FOR_PEERS);
    open_device(backend, 1);
    uintptr_t block = new_memory(backend, MOOR_DEVICE, 512);
    uintptr_t base = new_reservation(backend, PAGE);
    mr_page_handle page = new_page(backend, PAGE);
    map_usable(backend, base, PAGE, page);
    for (int round = 0; round < 2; round++) {
        assert_ok(OP(backend, disable_peer, 1, 0));
        assert_ok(OP(backend, enable_peer, 1, 0));
        assert_ok(OP(backend, enable_peer, 1, 0));
        assert_true(mr_sim_may_use(sim, 1, block));
        assert_ok(OP(backend, disable_peer, 1, 0));
        assert_false(mr_sim_may_use(sim, 1, block));

        assert_ok(OP(backend, set_access, 0, base, PAGE, 2));
        assert_true(mr_sim_may_use(sim, 1, base));
        assert_ok(OP(backend, clear_access, 0, base, PAGE, 2));
        assert_false(mr_sim_may_use(sim, 1, base));
        assert_true(mr_sim_may_use(sim, 0, base) && mr_sim_may_use(sim, 0, block));
    }
    assert_ok(OP(backend, unmap, 0, base, PAGE));
    assert_ok(OP(backend, page_release, 0, page));
    assert_ok(OP(backend, unreserve, 0, base, PAGE));
    assert_ok(OP(backend, free, 0, MOOR_DEVICE, block, 512));
}

static void assert_busy(void *stream, mr_event event)
{
    assert_status(OP(backend, stream_wait, 0, stream, event), MOOR_ERR_BUSY);
    assert_status(OP(backend, event_record, 0, event, stream), MOOR_ERR_BUSY);
}

static void a_capture_survives_every_legal_call(void **state)
{
    (void)state;
    void *captured = NULL;
    mr_sim_graph *graph = NULL;
    assert_ok(mr_sim_stream_create_blocking(sim, 0, &captured));
    uint64_t legacy = id_of(backend, MR_NATIVE_LEGACY);
    assert_ok(mr_sim_capture_begin(sim, 0, captured));

    void *other = new_stream(backend, 0);
    mr_event event = new_event(backend, 0);
    assert_busy(captured, event);
    if (RIG_HAS_THREAD_STREAMS)
        assert_busy(MR_NATIVE_LEGACY, event);
    assert_int_not_equal(capture_of(backend, captured), 0);
    assert_int_equal(id_of(backend, MR_NATIVE_LEGACY), legacy);
    assert_int_not_equal(id_of(backend, other), legacy);
    assert_ok(OP(backend, event_record, 0, event, other));
    assert_ok(OP(backend, stream_wait, 0, other, event));
    assert_true(is_idle(backend, other) && is_done(backend, event, 0) &&
                is_done(backend, event, 9));
    for (moor_kind kind = MOOR_DEVICE; kind < MR_KINDS; kind++) {
        if (allocates(kind))
            assert_ok(OP(backend, free, 0, kind, new_memory(backend, kind, 64), 64));
    }
    open_device(backend, 1);
    assert_ok(OP(backend, enable_peer, 1, 0));
    assert_ok(OP(backend, disable_peer, 1, 0));
    /* From ROCm 6.2 on, a wait for any device ruins every capture. */
    if (!rig_on("hip"))
        assert_ok(OP(backend, device_sync, 1));
    assert_ok(OP(backend, event_destroy, 0, event));
    assert_ok(OP(backend, stream_destroy, 0, other));
    assert_null(churn(NULL));

    assert_ok(mr_sim_capture_end(sim, 0, captured, &graph));
    mr_sim_graph_destroy(sim, graph);
}

static void streams_in_one_capture_share_its_id(void **state)
{
    (void)state;
    void *origin = new_stream(backend, 0);
    void *joined = new_stream(backend, 0);
    mr_sim_graph *graph = NULL;
    uint64_t former = 0;
    for (int round = 0; round < 2; round++) {
        assert_ok(mr_sim_capture_begin(sim, 0, origin));
        assert_int_equal(capture_of(backend, joined), 0);
        assert_true(is_idle(backend, MR_NATIVE_LEGACY));
        assert_ok(mr_sim_wait(sim, 0, joined, 0, origin));
        assert_int_equal(capture_of(backend, joined), capture_of(backend, origin));
        assert_int_not_equal(capture_of(backend, origin), former);
        former = capture_of(backend, origin);
        assert_ok(mr_sim_wait(sim, 0, origin, 0, joined));
        assert_ok(mr_sim_capture_end(sim, 0, origin, &graph));
        mr_sim_graph_destroy(sim, graph);
    }
    assert_ok(OP(backend, stream_destroy, 0, origin));
    assert_ok(OP(backend, stream_destroy, 0, joined));
}

static void device_wide_calls_ruin_a_capture(void **state)
{
    (void)state;
    skip_unless(backend->ops->event_record_device != NULL);
    void *stream = RIG_HAS_THREAD_STREAMS ? MR_NATIVE_PER_THREAD : new_stream(backend, 0);
    mr_event event = new_event(backend, 0);
    mr_sim_graph *graph = NULL;
    for (int round = 0; round < 2; round++) {
        int calls = 0;
        assert_ok(mr_sim_capture_begin(sim, 0, stream));
        if (RIG_WATCHES_GRAPHS)
            assert_ok(OP(backend, watch_graph, 0, stream, count_call, &calls));
        assert_status(round == 0 ? OP(backend, device_sync, 0)
                                 : OP(backend, event_record_device, 0, event),
                      MOOR_ERR_DRIVER);
        assert_int_not_equal(capture_of(backend, stream), 0);
        assert_busy(stream, event);
        assert_status(OP(backend, watch_graph, 0, stream, count_call, &calls), MOOR_ERR_DRIVER);
        assert_status(mr_sim_capture_end(sim, 0, stream, &graph), MOOR_ERR_DRIVER);
        assert_int_equal(calls, RIG_WATCHES_GRAPHS);
        assert_int_equal(mr_sim_violations(sim).of[MR_SIM_CAPTURE], 1);
        mr_sim_clear_violations(sim);
    }
    assert_ok(OP(backend, event_destroy, 0, event));
    if (!RIG_HAS_THREAD_STREAMS)
        assert_ok(OP(backend, stream_destroy, 0, stream));
}

static void a_watcher_is_told_once_the_graph_is_gone(void **state)
{
    (void)state;
    skip_unless(RIG_WATCHES_GRAPHS);
    void *stream = new_stream(backend, 0);
    mr_sim_graph *graph = NULL;
    int calls = 0;
    int refused_calls = 0;
    assert_ok(mr_sim_capture_begin(sim, 0, stream));
    mr_sim_fail_nth(sim, MR_SIM_ONLY(MR_SIM_OP_WATCH_GRAPH), 1, MOOR_ERR_DRIVER);
    assert_status(OP(backend, watch_graph, 0, stream, count_call, &refused_calls), MOOR_ERR_DRIVER);
    assert_ok(OP(backend, watch_graph, 0, stream, count_call, &calls));
    assert_ok(mr_sim_capture_end(sim, 0, stream, &graph));
    assert_ok(mr_sim_graph_launch(sim, graph, 0, stream));
    assert_ok(mr_sim_sync_all(sim));
    assert_ok(mr_sim_stall(sim, 0, stream));
    assert_ok(mr_sim_graph_launch(sim, graph, 0, stream));
    mr_sim_graph_destroy(sim, graph);
    assert_int_equal(calls, 0);
    rig_assert_clean(&rig);
    assert_int_equal(calls, 1);
    assert_int_equal(refused_calls, 0);
    assert_ok(OP(backend, stream_destroy, 0, stream));
}

static void faults_reach_the_caller_and_change_nothing(void **state)
{
    (void)state;
    skip_unless(RIG_MAPS);
    mr_page_handle page = 7;
    mr_event event = NULL;
    /* A backend may try its first page out. */
    assert_ok(OP(backend, page_release, 0, new_page(backend, PAGE)));
    mr_sim_counters before = mr_sim_count(sim);
    mr_sim_fail_nth(sim, MR_SIM_ANY, 3, MOOR_ERR_DRIVER);
    assert_ok(OP(backend, page_release, 0, new_page(backend, PAGE)));
    assert_status(OP(backend, page_create, 0, PAGE, &page), MOOR_ERR_DRIVER);
    assert_int_equal(page, 7);

    mr_sim_fail_all(sim, MR_SIM_ONLY(MR_SIM_OP_EVENT_CREATE) | MR_SIM_ONLY(MR_SIM_OP_DEVICE_OPEN),
                    MOOR_ERR_OUT_OF_MEMORY);
    assert_status(OP(backend, event_create, 0, &event), MOOR_ERR_OUT_OF_MEMORY);
    assert_status(OP(backend, device_open, 1, &props), MOOR_ERR_OUT_OF_MEMORY);
    assert_ok(OP(backend, page_release, 0, new_page(backend, PAGE)));
    mr_sim_fail_all(sim, 0, MOOR_OK);
    open_device(backend, 1);

    mr_sim_counters counters = mr_sim_count(sim);
    assert_int_equal(counters.faults, 3);
    assert_int_equal(counters.calls - before.calls, 8);
    assert_int_equal(counters.calls_of[MR_SIM_OP_PAGE_CREATE], 4);
    assert_int_equal(counters.peak_physical[0], PAGE);
    assert_int_equal(counters.physical[0], 0);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(int argc, char **argv)
{
    const struct CMUnitTest everywhere[] = {
        TEST(the_driver_tells_its_version_and_the_current_device),
        TEST(a_device_opens_twice_alike),
        TEST(allocations_are_aligned_and_apart),
        TEST(exhaustion_has_its_own_status),
        TEST(a_released_page_counts_until_its_last_mapping_goes),
        TEST(a_page_keeps_its_bytes_as_it_moves),
        TEST(a_dmabuf_covers_its_range_exactly_where_one_is_promised),
        TEST(streams_that_may_have_work_have_ids_of_their_own),
        TEST(nothing_queued_means_finished),
        TEST(threads_share_a_backend),
    };
    const struct CMUnitTest with_work[] = {
        TEST(events_follow_work_across_streams_and_devices),
        TEST(a_device_event_covers_destroyed_streams),
        TEST(peers_are_known_before_devices_open),
        TEST(the_driver_knows_each_kind),
        TEST(a_peer_loses_its_access_again),
        TEST(a_capture_survives_every_legal_call),
        TEST(streams_in_one_capture_share_its_id),
        TEST(device_wide_calls_ruin_a_capture),
        TEST(a_watcher_is_told_once_the_graph_is_gone),
        TEST(faults_reach_the_caller_and_change_nothing),
    };
    on_host = argc > 1 && strcmp(argv[1], "host") == 0;
    int failures = cmocka_run_group_tests(everywhere, NULL, NULL);
    return failures + (on_host ? 0 : cmocka_run_group_tests(with_work, NULL, NULL));
}
