/* A replay that finds no violation means something only if it can find one. */
#include "support/test.h"

#include "base/util.h"
#include "replay/passes.h"

#include <moorage/pool.h>

#include <string.h>

/* The second stream frees the first one's block, then takes one of its own and leaves it live. */
static trace_event events[] = {
    {.action = TRACE_ALLOCATE, .size = MR_MIB, .slot = 0, .stream = 1},
    {.action = TRACE_FREE, .size = MR_MIB, .slot = 0, .stream = 2},
    {.action = TRACE_ALLOCATE, .size = MR_MIB, .slot = 0, .stream = 2},
};
static trace_place places[1];
static trace_stream streams[3];
static const trace handover = {.events = events,
                               .event_count = MR_COUNT(events),
                               .slot_count = 1,
                               .places = places,
                               .place_count = 1,
                               .streams = streams,
                               .stream_count = 3,
                               .peak_live_bytes = MR_MIB};

static replay_target open_target(void)
{
    replay_settings settings = {.backend = "sim", .busy = true};
    replay_target target;
    assert_ok(replay_target_open(&settings, handover.stream_count, &target));
    return target;
}

static mr_sim_verdict play_and_close(replay_target *target)
{
    replay_result result;
    mr_sim_verdict verdict;
    assert_ok(replay_passes(target, &handover, 1, &result));
    assert_ok(replay_target_close(target, &verdict));
    return verdict;
}

static void a_free_on_another_stream_is_ordered(void **state)
{
    (void)state;
    replay_target target = open_target();
    assert_string_equal(play_and_close(&target).first, "");
}

/* What a block's next owner would do if the pool handed it out too early. */
static void overwrite(void *sim, const moor_event *event)
{
    if (event->type == MOOR_EVENT_ALLOC)
        assert_ok(mr_sim_write(sim, 0, MR_NATIVE_LEGACY, (uintptr_t)event->pointer, 1, UINT64_MAX));
}

static void an_unordered_write_is_found(void **state)
{
    (void)state;
    replay_target target = open_target();
    assert_ok(moor_pool_on_event(target.pool, overwrite, target.sim));
    assert_int_not_equal(play_and_close(&target).of[MR_SIM_RACE], 0);
}

static void a_leak_is_a_violation(void **state)
{
    (void)state;
    replay_target target = open_target();
    mr_page_handle page;
    assert_ok(target.backend->ops->page_create(target.backend, 0, MR_SIM_GRANULARITY, &page));
    mr_sim_verdict verdict = play_and_close(&target);
    assert_int_equal(verdict.total, 1);
    assert_non_null(strstr(verdict.first, "still held"));
}

static void a_driver_failure_stops_the_replay(void **state)
{
    (void)state;
    replay_target target = open_target();
    replay_result result;
    mr_sim_verdict verdict;
    mr_sim_fail_all(target.sim, MR_SIM_ONLY(MR_SIM_OP_PAGE_CREATE), MOOR_ERR_DRIVER);
    assert_status(replay_passes(&target, &handover, 1, &result), MOOR_ERR_DRIVER);
    assert_ok(replay_target_close(&target, &verdict));
    assert_string_equal(verdict.first, "");
}

static void count_event(void *count, const replay_view *view)
{
    (void)view;
    ++*(size_t *)count;
}

static void a_trial_plays_all_passes_or_stops_at_its_first_failure(void **state)
{
    (void)state;
    size_t played = 0;
    replay_observer observer = {.every = 1, .callback = count_event, .user = &played};
    replay_result result;
    assert_status(
        replay_trial((replay_settings){.card = MR_MIB / 2}, &handover, 1, observer, &result),
        MOOR_ERR_OUT_OF_MEMORY);
    assert_string_equal(moor_error_message(), result.first_failure);
    assert_int_equal(played, 0);
    assert_ok(replay_trial((replay_settings){.card = MR_GIB}, &handover, 1, observer, &result));
    assert_int_equal(played, 5 * MR_COUNT(events));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_free_on_another_stream_is_ordered),
        cmocka_unit_test(an_unordered_write_is_found),
        cmocka_unit_test(a_leak_is_a_violation),
        cmocka_unit_test(a_driver_failure_stops_the_replay),
        cmocka_unit_test(a_trial_plays_all_passes_or_stops_at_its_first_failure),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
