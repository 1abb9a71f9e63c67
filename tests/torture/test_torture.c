/* The torture on the model, which judges every access. MOORAGE_TEST_OPERATIONS sets its length, and
 * MOORAGE_TEST_FIRST_SEED its seed. */
#include "share/sharing.h"
#include "torture/torture.h"

#include <inttypes.h>
#include <malloc.h>

#define ROUND 20000

/* The calls that give nothing back, so that their failure excuses no leak. */
#define FALLIBLE                                                                                   \
    (MR_SIM_ONLY(MR_SIM_OP_ALLOC) | MR_SIM_ONLY(MR_SIM_OP_RESERVE) |                               \
     MR_SIM_ONLY(MR_SIM_OP_PAGE_CREATE) | MR_SIM_ONLY(MR_SIM_OP_MAP) |                             \
     MR_SIM_ONLY(MR_SIM_OP_SET_ACCESS) | MR_SIM_ONLY(MR_SIM_OP_EVENT_CREATE) |                     \
     MR_SIM_ONLY(MR_SIM_OP_STREAM_WAIT))

static void *stream_create(int device)
{
    void *native = NULL;
    assert_ok(mr_sim_stream_create(rig.sim, device, &native));
    return native;
}

static void stream_destroy(torture_lane lane)
{
    assert_ok(mr_sim_stream_destroy(rig.sim, lane.device, lane.native));
}

static void follow(torture_lane waiter, torture_lane leader)
{
    assert_ok(mr_sim_wait(rig.sim, waiter.device, waiter.native, leader.device, leader.native));
}

static void write_tag(torture_lane lane, void *pointer, size_t size, uint32_t tag)
{
    assert_ok(mr_sim_write(rig.sim, lane.device, lane.native, (uintptr_t)pointer, size, tag));
}

static void check_tag(torture_lane lane, void *pointer, size_t size, uint32_t tag)
{
    assert_ok(mr_sim_check(rig.sim, lane.device, lane.native, (uintptr_t)pointer, size, tag));
}

static void capture_begin(torture_lane lane)
{
    assert_ok(mr_sim_capture_begin(rig.sim, lane.device, lane.native));
}

static void replay(torture_lane lane, torture_lane target)
{
    mr_sim_graph *graph = NULL;
    if (mr_sim_capture_end(rig.sim, lane.device, lane.native, &graph) != MOOR_OK)
        fail_msg("the capture failed: %s", mr_sim_violations(rig.sim).first);
    for (int launch = 0; launch < 2; launch++)
        assert_ok(mr_sim_graph_launch(rig.sim, graph, target.device, target.native));
    mr_sim_graph_destroy(rig.sim, graph);
}

static void disturb(torture_lane lane, uint64_t random)
{
    (void)lane;
    mr_sim_fail_nth(rig.sim, FALLIBLE, 1 + random % 8, MOOR_ERR_OUT_OF_MEMORY);
}

static const torture_machine model = {stream_create, stream_destroy, follow, write_tag,
                                      check_tag,     capture_begin,  replay, disturb};

static uint64_t setting(const char *name, uint64_t otherwise)
{
    const char *text = getenv(name);
    return text != NULL ? strtoull(text, NULL, 10) : otherwise;
}

enum {
    DEVICE_BYTES,
    MAPPINGS,
    EVENTS,
    DESCRIPTORS,
    HOST_BYTES, /* the model's too */
    FIGURES
};

static void raise_peaks(size_t peaks[FIGURES])
{
    mr_sim_counters counted = mr_sim_count(rig.sim);
    struct mallinfo2 heap = mallinfo2();
    size_t now[FIGURES] = {counted.peak_physical[0], counted.mappings, counted.events,
                           descriptors(), heap.uordblks + heap.hblkhd};
    for (size_t i = 0; i < FIGURES; i++)
        peaks[i] = mr_max(peaks[i], now[i]);
    mr_sim_reset_peaks(rig.sim);
}

/* Steady growth would triple each figure from the first third of a run to the rest. */
static void run(mr_sim_options devices, bool graphs)
{
    static const char *const names[] = {"device bytes", "mappings", "events", "descriptors",
                                        "host bytes"};
    uint64_t rounds = mr_max(setting("MOORAGE_TEST_OPERATIONS", 0) / 2 / ROUND, 3);
    uint64_t seed = devices.seed = setting("MOORAGE_TEST_FIRST_SEED", 1);
    size_t peaks[2][FIGURES] = {{0}};
    torture_counts counts = {0};
    scene_open(&devices, NULL);
    rig.backend->pins_lazily = true;
    bool spills = rig.backend->maps_ram;
    torture *test =
        torture_begin(&(torture_options){&model, ctx, devices.devices, graphs, RIG_MAPS, spills});
    for (uint64_t round = 0; round < rounds; round++) {
        torture_round(test, seed + round, ROUND, &counts);
        mr_sim_fail_nth(rig.sim, 0, 0, MOOR_OK);
        raise_peaks(peaks[round >= rounds / 3]);
        rig_assert_clean(&rig);
    }
    torture_end(test);
    print_message("%" PRIu64 " calls: %" PRIu64 " refused, %" PRIu64 " graphs, %" PRIu64
                  " sleeps, %" PRIu64 " spills, %" PRIu64 " registrations, %" PRIu64 " faults\n",
                  counts.operations, counts.refused, counts.graphs, counts.sleeps, counts.spills,
                  counts.registrations, mr_sim_count(rig.sim).faults);
    assert_true(counts.refused < counts.operations / 4 && counts.registrations != 0);
    assert_true((counts.graphs != 0) == graphs && (counts.sleeps != 0) == RIG_MAPS);
    assert_true((counts.spills != 0) == spills);
    for (size_t i = 0; i < FIGURES; i++) {
        print_message("%s: at most %zu early, and %zu later\n", names[i], peaks[0][i], peaks[1][i]);
        /* Until each pool has as many arenas as it keeps for raw streams, the rest still grow. */
        if (rounds >= 1500 || i == DESCRIPTORS)
            assert_true(peaks[1][i] <= (i == DESCRIPTORS ? 1 : 2) * peaks[0][i]);
    }
}

/* On hip, a wait for one device ruins a capture on another. */
TEST(on_two_devices_that_keep_up)
{
    run((mr_sim_options){.devices = 2}, !rig_on("hip"));
}

TEST(on_devices_that_finish_only_what_the_host_waits_for)
{
    run((mr_sim_options){.devices = rig_on("hip") ? 1 : 2, .busy = true}, true);
}

int main(void)
{
    const struct CMUnitTest tests[] = {SCENE(on_two_devices_that_keep_up),
                                       SCENE(on_devices_that_finish_only_what_the_host_waits_for)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
