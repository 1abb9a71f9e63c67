/* The model catches each mistake, under every seed, and is silent on the same program done right.
 */
#include "backend/calls.h"

#include <pthread.h>

#define SEEDS 24
#define SIZE 4096

static mr_sim *sim;
static mr_backend *backend;
static void *a;
static void *b;
static mr_event event;
static uintptr_t block; /* SIZE bytes from alloc */
static uintptr_t base;  /* a reservation of 8 pages, with `page` mapped at its start */
static mr_page_handle page;

static void open_model(uint64_t seed)
{
    assert_ok(mr_sim_open(&(mr_sim_options){.seed = seed, .busy = seed % 4 == 3}, &sim));
    backend = mr_sim_backend(sim);
    open_device(backend, 0);
    open_device(backend, 1);
    a = new_stream(backend, 0);
    b = new_stream(backend, 0);
    event = new_event(backend, 0);
    block = new_memory(backend, MOOR_DEVICE, SIZE);
    base = new_reservation(backend, 8 * PAGE);
    page = new_page(backend, PAGE);
    map_usable(backend, base, PAGE, page);
}

static void write_on(void *stream, uintptr_t address, size_t size, uint64_t tag)
{
    assert_ok(mr_sim_write(sim, 0, stream, address, size, tag));
}

static void check_on(void *stream, uintptr_t address, size_t size, uint64_t tag)
{
    assert_ok(mr_sim_check(sim, 0, stream, address, size, tag));
}

static void fence(void *from, void *to)
{
    assert_ok(OP(backend, event_record, 0, event, from));
    assert_ok(OP(backend, stream_wait, 0, to, event));
}

/* Long enough for all work to run, though the host does not learn that it has. */
static void dawdle(void)
{
    for (int i = 0; i < 500; i++)
        (void)OP(backend, device_started, 0);
}

/* ---- Races ---- */

static void missing_fence(bool right)
{
    write_on(a, block, SIZE, 1);
    dawdle();
    if (right)
        fence(a, b);
    write_on(b, block + SIZE - 1, 1, 2);
}

static void fence_recorded_too_early(bool right)
{
    fence(a, b);
    write_on(a, block, SIZE / 2 + !right, 1);
    write_on(b, block + SIZE / 2, SIZE / 2, 2);
}

static void overwrite_under_one_of_two_readers(bool right)
{
    check_on(a, block, SIZE, 0);
    check_on(b, block + 100, 100, 0);
    write_on(a, block + (right ? 200 : 199), 100, 1);
}

static void chain_of_fences_with_a_gap(bool right)
{
    write_on(a, block, SIZE, 1);
    if (right)
        fence(a, MR_NATIVE_PER_THREAD);
    fence(MR_NATIVE_PER_THREAD, b);
    check_on(b, block, SIZE, 1);
}

static void host_never_looked(bool right)
{
    write_on(a, block, SIZE, 1);
    assert_ok(OP(backend, event_record, 0, event, right ? a : b));
    assert_true(is_done(backend, event, 1));
    write_on(b, block, SIZE, 2);
}

static void race_through_an_alias(bool right)
{
    map_usable(backend, base + 4 * PAGE, PAGE, right ? new_page(backend, PAGE) : page);
    write_on(a, base, 8, 1);
    write_on(b, base + 4 * PAGE, 8, 2);
}

static void host_reuses_its_buffer_early(bool right)
{
    char buffer[64];
    mr_sim_host_write(sim, (uintptr_t)buffer, sizeof buffer, 1);
    check_on(a, (uintptr_t)buffer, sizeof buffer, 1);
    dawdle();
    if (right)
        assert_ok(mr_sim_sync(sim, 0, a));
    mr_sim_host_write(sim, (uintptr_t)buffer, sizeof buffer, 2);
}

static void legacy_orders_only_blocking_streams(bool right)
{
    void *stream = a;
    if (right)
        assert_ok(mr_sim_stream_create_blocking(sim, 0, &stream));
    write_on(stream, block, SIZE, 1);
    write_on(NULL, block, SIZE, 2);
    write_on(MR_NATIVE_PER_THREAD, block, SIZE, 3);
    assert_ok(OP(backend, event_record, 0, event, MR_NATIVE_LEGACY));
    check_on(stream, block, SIZE, 3);
}

static void recycled_handle_is_another_stream(bool right)
{
    void *again = NULL;
    write_on(a, block, SIZE, 1);
    assert_ok(OP(backend, event_record, 0, event, a));
    assert_ok(mr_sim_stream_destroy(sim, 0, a));
    assert_ok(mr_sim_stream_create(sim, 0, &again));
    assert_ptr_equal(again, a);
    if (right)
        assert_ok(OP(backend, stream_wait, 0, again, event));
    write_on(again, block, SIZE, 2);
}

static void *write_on_own_stream(void *unused)
{
    (void)mr_sim_write(sim, 0, MR_NATIVE_PER_THREAD, block, SIZE, 1);
    return unused;
}

static void per_thread_work_outlives_its_thread(bool right)
{
    for (int i = 0; i < 2; i++) {
        pthread_t thread;
        assert_int_equal(pthread_create(&thread, NULL, write_on_own_stream, NULL), 0);
        assert_int_equal(pthread_join(thread, NULL), 0);
        if (right)
            assert_ok(OP(backend, device_sync, 0));
    }
}

static void graph_branches_race(bool right)
{
    mr_sim_graph *graph = NULL;
    assert_ok(mr_sim_capture_begin(sim, 0, a));
    assert_ok(mr_sim_wait(sim, 0, b, 0, a));
    write_on(b, block, SIZE, 1);
    if (right)
        assert_ok(mr_sim_wait(sim, 0, a, 0, b));
    write_on(a, block, SIZE, 2);
    assert_ok(mr_sim_wait(sim, 0, a, 0, b));
    assert_ok(mr_sim_capture_end(sim, 0, a, &graph));
    assert_ok(mr_sim_graph_launch(sim, graph, 0, a));
    assert_ok(mr_sim_graph_launch(sim, graph, 0, b));
    check_on(b, block, SIZE, 2);
}

/* ---- Tags ---- */

static void live_blocks_overlap(bool right)
{
    write_on(a, block, 1024, 1);
    write_on(a, block + 1024 - !right, 1024, 2);
    check_on(a, block, 1024, 1);
}

static void live_blocks_share_a_page(bool right)
{
    map_usable(backend, base + PAGE, PAGE, right ? new_page(backend, PAGE) : page);
    write_on(a, base + PAGE - 8, 16, 1);
    write_on(a, base, 8, 2);
    check_on(a, base + PAGE - 8, 16, 1);
}

static void bytes_never_written(bool right)
{
    write_on(a, block, 100, 1);
    write_on(a, block + 100 + !right, 100, 1);
    assert_ok(mr_sim_sync(sim, 0, a));
    mr_sim_host_check(sim, block, 200, 1);
}

static void graph_memory_lent_out(bool right)
{
    mr_sim_graph *graph = NULL;
    assert_ok(mr_sim_capture_begin(sim, 0, a));
    write_on(a, block, SIZE, 1);
    assert_ok(mr_sim_capture_end(sim, 0, a, &graph));
    write_on(a, block, SIZE, 2);
    if (!right)
        assert_ok(mr_sim_graph_launch(sim, graph, 0, a));
    check_on(a, block, SIZE, 2);
}

/* ---- Missing memory ---- */

static void past_the_mapping(bool right)
{
    write_on(a, base, PAGE + !right, 1);
}

static void mapped_without_access(bool right)
{
    assert_ok(OP(backend, map, 0, base + PAGE, PAGE, page));
    if (right)
        assert_ok(OP(backend, set_access, 0, base + PAGE, PAGE, 1));
    write_on(a, base + PAGE, 8, 1);
}

static void peer_without_a_grant(bool right)
{
    assert_ok(OP(backend, enable_peer, 1, 0));
    if (right)
        assert_ok(OP(backend, set_access, 0, base, PAGE, 2));
    assert_ok(mr_sim_write(sim, 1, NULL, base, 8, 1));
    write_on(a, base + 8, 8, 1);
}

static void peer_enabled_the_wrong_way(bool right)
{
    assert_ok(OP(backend, enable_peer, right, !right));
    assert_ok(mr_sim_write(sim, 1, NULL, block, 8, 1));
}

static void unmap_under_work(bool right)
{
    map_usable(backend, base + PAGE, PAGE, page);
    write_on(a, base + PAGE, 8, 1);
    dawdle();
    assert_ok(OP(backend, unmap, 0, right ? base : base + PAGE, PAGE));
}

static void free_under_work(bool right)
{
    uintptr_t pinned = new_memory(backend, MOOR_PINNED, SIZE);
    write_on(a, pinned, 8, 1);
    if (right)
        assert_ok(OP(backend, device_sync, 0));
    assert_ok(OP(backend, free, 0, MOOR_PINNED, pinned, SIZE));
}

static void graph_outlives_its_memory(bool right)
{
    mr_sim_graph *graph = NULL;
    assert_ok(mr_sim_capture_begin(sim, 0, a));
    write_on(a, block, SIZE, 1);
    assert_ok(mr_sim_capture_end(sim, 0, a, &graph));
    if (!right)
        assert_ok(OP(backend, free, 0, MOOR_DEVICE, block, SIZE));
    assert_ok(mr_sim_graph_launch(sim, graph, 0, a));
}

/* ---- Deadlocks ---- */

static void late_fence_covers_a_collective(bool right)
{
    if (right)
        fence(a, b);
    assert_ok(mr_sim_rendezvous(sim, 0, a, 1));
    if (!right)
        fence(a, b);
    assert_ok(mr_sim_rendezvous(sim, 0, b, 1));
}

static void collectives_in_opposite_orders(bool right)
{
    for (uint64_t key = 0; key < 2; key++) {
        assert_ok(mr_sim_rendezvous(sim, 0, a, key));
        assert_ok(mr_sim_rendezvous(sim, 1, NULL, right ? key : 1 - key));
    }
}

static void endless_host_wait(bool right)
{
    assert_ok(mr_sim_stall(sim, 0, a));
    if (right)
        assert_ok(mr_sim_resume(sim, 0, a));
    assert_status(OP(backend, device_sync, 0), right ? MOOR_OK : MOOR_ERR_DRIVER);
    mr_sim_resume_all(sim);
}

/* ---- Captures ---- */

static void end_capture(void *stream, bool right)
{
    mr_sim_graph *graph = NULL;
    assert_status(mr_sim_capture_end(sim, 0, stream, &graph), right ? MOOR_OK : MOOR_ERR_DRIVER);
}

static void sync_of_a_capturing_stream(bool right)
{
    assert_ok(mr_sim_capture_begin(sim, 0, a));
    (void)mr_sim_sync(sim, 0, right ? b : a);
    end_capture(a, right);
}

static void legacy_work_beside_a_blocking_capture(bool right)
{
    void *stream = right ? a : MR_NATIVE_PER_THREAD;
    assert_ok(mr_sim_capture_begin(sim, 0, stream));
    (void)mr_sim_write(sim, 0, NULL, block, 8, 1);
    end_capture(stream, right);
}

static void branch_never_joined(bool right)
{
    assert_ok(mr_sim_capture_begin(sim, 0, a));
    assert_ok(mr_sim_wait(sim, 0, b, 0, a));
    assert_ok(mr_sim_wait(sim, 0, a, 0, b));
    write_on(b, block, 8, 1);
    if (right)
        assert_ok(mr_sim_wait(sim, 0, a, 0, b));
    end_capture(a, right);
}

/* ---- Calls that the driver refuses ---- */

#define REFUSED_UNLESS_RIGHT(name, call)                                                           \
    static void name(bool right)                                                                   \
    {                                                                                              \
        assert_status(call, right ? MOOR_OK : MOOR_ERR_DRIVER);                                    \
    }

REFUSED_UNLESS_RIGHT(map_over_a_mapping, OP(backend, map, 0, base + right * PAGE, PAGE, page))
REFUSED_UNLESS_RIGHT(map_of_the_wrong_size,
                     OP(backend, map, 0, base + PAGE, (right ? 1 : 2) * PAGE, page))
REFUSED_UNLESS_RIGHT(map_unaligned,
                     OP(backend, map, 0, base + PAGE + (right ? 0 : 4096), PAGE, page))
REFUSED_UNLESS_RIGHT(map_past_the_reservation,
                     OP(backend, map, 0, base + (right ? 7 : 8) * PAGE, PAGE, page))
REFUSED_UNLESS_RIGHT(page_of_an_odd_size, OP(backend, page_create, 0, PAGE + !right, &page))
REFUSED_UNLESS_RIGHT(access_over_a_hole,
                     OP(backend, set_access, 0, base, (right ? 1 : 2) * PAGE, 1))
REFUSED_UNLESS_RIGHT(free_of_the_wrong_size,
                     OP(backend, free, 0, MOOR_DEVICE, block, SIZE - !right))
REFUSED_UNLESS_RIGHT(event_on_another_device, OP(backend, event_record, !right, event, NULL))
REFUSED_UNLESS_RIGHT(stream_of_another_device, OP(backend, stream_wait, !right, a, event))

static void partial_unmap(bool right)
{
    map_usable(backend, base + PAGE, 2 * PAGE, new_page(backend, 2 * PAGE));
    assert_status(OP(backend, unmap, 0, base + PAGE, right ? 2 * PAGE : PAGE),
                  right ? MOOR_OK : MOOR_ERR_DRIVER);
}

static void unreserve_while_mapped(bool right)
{
    if (right)
        assert_ok(OP(backend, unmap, 0, base, PAGE));
    assert_status(OP(backend, unreserve, 0, base, 8 * PAGE), right ? MOOR_OK : MOOR_ERR_DRIVER);
}

static void double_release(bool right)
{
    assert_ok(OP(backend, page_release, 0, page));
    mr_page_handle next = new_page(backend, PAGE);
    assert_status(OP(backend, page_release, 0, right ? next : page),
                  right ? MOOR_OK : MOOR_ERR_DRIVER);
}

static void dead_stream(bool right)
{
    assert_ok(mr_sim_stream_destroy(sim, 0, a));
    assert_status(OP(backend, event_record, 0, event, right ? b : a),
                  right ? MOOR_OK : MOOR_ERR_DRIVER);
}

static void dead_event(bool right)
{
    assert_ok(OP(backend, event_destroy, 0, event));
    mr_event next = new_event(backend, 0);
    assert_status(OP(backend, stream_wait, 0, a, right ? next : event),
                  right ? MOOR_OK : MOOR_ERR_DRIVER);
}

/* ---- The judge ---- */

typedef struct mistake {
    void (*program)(bool right);
    mr_sim_violation kind;
} mistake;

static mr_sim_verdict run(const mistake *tried, uint64_t seed, bool right)
{
    open_model(seed);
    tried->program(right);
    assert_ok(mr_sim_sync_all(sim));
    mr_sim_verdict verdict = mr_sim_violations(sim);
    mr_sim_close(sim);
    return verdict;
}

static void judge(void **state)
{
    const mistake *tried = *state;
    for (uint64_t seed = 0; seed < SEEDS; seed++) {
        assert_string_equal(run(tried, seed, true).first, "");
        mr_sim_verdict verdict = run(tried, seed, false);
        assert_true(verdict.of[tried->kind] > 0 && verdict.first[0] != '\0');
        /* Whether a race also spoils a tag is up to the schedule. */
        uint64_t spoilt = tried->kind == MR_SIM_RACE ? verdict.of[MR_SIM_WRONG_TAG] : 0;
        assert_int_equal(verdict.total, verdict.of[tried->kind] + spoilt);
    }
}

static void leaks_are_listed(void **state)
{
    (void)state;
    open_model(0);
    mr_sim_held held = mr_sim_leaks(sim);
    assert_int_equal(held.total, 7);
    assert_string_equal(held.text,
                        "1 pages, 1 mappings, 1 reservations, 1 allocations, 0 registrations, "
                        "1 events, 2 streams");
    mr_sim_close(sim);
}

#define CATCHES(kind, program)                                                                     \
    {                                                                                              \
        .name = #program, .test_func = judge, .initial_state = &(mistake){program, MR_SIM_##kind}, \
    }

int main(void)
{
    const struct CMUnitTest tests[] = {
        CATCHES(RACE, missing_fence),
        CATCHES(RACE, fence_recorded_too_early),
        CATCHES(RACE, overwrite_under_one_of_two_readers),
        CATCHES(RACE, chain_of_fences_with_a_gap),
        CATCHES(RACE, host_never_looked),
        CATCHES(RACE, race_through_an_alias),
        CATCHES(RACE, host_reuses_its_buffer_early),
        CATCHES(RACE, legacy_orders_only_blocking_streams),
        CATCHES(RACE, recycled_handle_is_another_stream),
        CATCHES(RACE, per_thread_work_outlives_its_thread),
        CATCHES(RACE, graph_branches_race),
        CATCHES(WRONG_TAG, live_blocks_overlap),
        CATCHES(WRONG_TAG, live_blocks_share_a_page),
        CATCHES(WRONG_TAG, bytes_never_written),
        CATCHES(WRONG_TAG, graph_memory_lent_out),
        CATCHES(UNMAPPED, past_the_mapping),
        CATCHES(UNMAPPED, mapped_without_access),
        CATCHES(UNMAPPED, peer_without_a_grant),
        CATCHES(UNMAPPED, peer_enabled_the_wrong_way),
        CATCHES(UNMAPPED, unmap_under_work),
        CATCHES(UNMAPPED, free_under_work),
        CATCHES(UNMAPPED, graph_outlives_its_memory),
        CATCHES(DEADLOCK, late_fence_covers_a_collective),
        CATCHES(DEADLOCK, collectives_in_opposite_orders),
        CATCHES(DEADLOCK, endless_host_wait),
        CATCHES(CAPTURE, sync_of_a_capturing_stream),
        CATCHES(CAPTURE, legacy_work_beside_a_blocking_capture),
        CATCHES(CAPTURE, branch_never_joined),
        CATCHES(RULE, map_over_a_mapping),
        CATCHES(RULE, map_of_the_wrong_size),
        CATCHES(RULE, map_unaligned),
        CATCHES(RULE, map_past_the_reservation),
        CATCHES(RULE, page_of_an_odd_size),
        CATCHES(RULE, access_over_a_hole),
        CATCHES(RULE, free_of_the_wrong_size),
        CATCHES(RULE, event_on_another_device),
        CATCHES(RULE, stream_of_another_device),
        CATCHES(RULE, partial_unmap),
        CATCHES(RULE, unreserve_while_mapped),
        CATCHES(DEAD_HANDLE, double_release),
        CATCHES(DEAD_HANDLE, dead_stream),
        CATCHES(DEAD_HANDLE, dead_event),
        cmocka_unit_test(leaks_are_listed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
