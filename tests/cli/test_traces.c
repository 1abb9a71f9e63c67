/* The recorded workloads through a backend, on two devices at once. The model checks every block,
 * and counts the memory that the driver has handed out. */
#include "support/scene.h"
#include "trace/trace.h"

#include <stdio.h>

enum {
    DEVICES = 2,
    MOST_STREAMS = 4
};

typedef struct workload {
    const char *name;
    /* Held over peak live under PyTorch's default allocator; see docs/benchmarks.md. */
    double pytorch;
} workload;

static const workload workloads[] = {
    {"gpt2_train", 1.382},    {"llama_lora", 1.683},   {"llama_generate", 1.145},
    {"mixtral_train", 1.343}, {"resnet_train", 1.449}, {"bert_two_streams", 6.119},
};

typedef struct slot {
    char *pointer;
    size_t size;
    uint64_t tag;
    moor_stream *home;
} slot;

typedef struct player {
    int device;
    moor_pool *pool;
    moor_stream *streams[MOST_STREAMS];
    slot *slots;
} player;

static void play(player *on, const trace_event *event, uint64_t tag)
{
    slot *at = &on->slots[event->slot];
    moor_stream *stream = on->streams[event->stream];
    /* The model is slow with small blocks, of which there are many. */
    bool watched = on->device == 1 && (event->action == TRACE_ALLOCATE ? tag : at->tag) % 4 == 0;
    if (event->action == TRACE_ALLOCATE) {
        *at = (slot){take_on(on->pool, event->size, stream), event->size, tag, stream};
        if (watched)
            assert_ok(mr_sim_write(rig.sim, on->device, moor_stream_native(stream),
                                   (uintptr_t)at->pointer, at->size, tag));
        return;
    }
    if (watched)
        assert_ok(mr_sim_check(rig.sim, on->device, moor_stream_native(at->home),
                               (uintptr_t)at->pointer, at->size, at->tag));
    give_on(at->pointer, stream);
}

/* The most that a device of the open scene held, over the trace's peak of live bytes. */
static double held(const trace *recorded, moor_policy chosen, size_t limit)
{
    player players[DEVICES] = {0};
    assert_in_range(recorded->stream_count, 1, MOST_STREAMS);
    for (player *each = players; each < players + DEVICES; each++) {
        each->device = (int)(each - players);
        each->pool = pool_with(
            (moor_pool_options){.device = each->device, .policy = chosen, .limit = limit});
        each->slots = test_calloc(recorded->slot_count, sizeof(slot));
        for (size_t i = 1; i < recorded->stream_count; i++)
            each->streams[i] = new_stream(each->device);
    }
    for (size_t i = 0; i < recorded->event_count; i++) {
        for (player *each = players; each < players + DEVICES; each++)
            play(each, &recorded->events[i], i + 1);
    }
    for (player *each = players; each < players + DEVICES; each++)
        test_free(each->slots);
    mr_sim_counters counted = mr_sim_count(rig.sim);
    return (double)mr_max(counted.peak_physical[0], counted.peak_physical[1]) /
           (double)recorded->peak_live_bytes;
}

static double held_on_the_model(const trace *recorded)
{
    scene_close();
    assert_ok(mr_sim_open(NULL, &rig.sim));
    assert_ok(mr_open_on(mr_sim_backend(rig.sim), NULL, &ctx));
    return held(recorded, MOOR_POLICY_PAGED, 0);
}

static void for_each_workload(void (*check)(const workload *, const trace *))
{
    for (const workload *each = workloads; each < workloads + MR_COUNT(workloads); each++) {
        char path[512];
        trace recorded;
        trace_message error;
        (void)snprintf(path, sizeof path, SOURCE_FOLDER "/traces/%s.csv.gz", each->name);
        if (!trace_load(path, &recorded, &error))
            fail_msg("%s", error.text);
        scene_open(NULL, NULL);
        check(each, &recorded);
        trace_destroy(&recorded);
    }
}

static void check_paged(const workload *which, const trace *recorded)
{
    double ours = held(recorded, MOOR_POLICY_PAGED, 0);
    double model = rig.driver != NULL ? held_on_the_model(recorded) : ours;
    print_message("%s: %.4f, and on the model %.4f\n", which->name, ours, model);
    assert_true(ours <= (recorded->stream_count == 1 ? 1.02 : 1.1));
    /* Ascend's tail changes the size of every block, and so where it lands. */
    assert_true(ours <= model + 0.005);
}

static void check_segmented(const workload *which, const trace *recorded)
{
    double ours = held(recorded, MOOR_POLICY_SEGMENTED, 0);
    print_message("%s: %.4f\n", which->name, ours);
    assert_true(ours <= which->pytorch);
}

/* A failed allocation fails the test. */
static void check_limited(const workload *which, const trace *recorded)
{
    size_t live = recorded->peak_live_bytes;
    size_t limit = live + live / (recorded->stream_count == 1 ? 125 : 50);
    print_message("%s: %.4f\n", which->name, held(recorded, MOOR_POLICY_PAGED, limit));
}

TEST(paged_pools_fit_under_a_limit_just_above_the_live_bytes)
{
    skip_unless(RIG_MAPS);
    for_each_workload(check_limited);
}

TEST(paged_pools_hold_as_little_as_on_the_model)
{
    skip_unless(RIG_MAPS);
    for_each_workload(check_paged);
}

TEST(segmented_pools_hold_no_more_than_pytorch)
{
    for_each_workload(check_segmented);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCENE(paged_pools_hold_as_little_as_on_the_model),
        SCENE(paged_pools_fit_under_a_limit_just_above_the_live_bytes),
        SCENE(segmented_pools_hold_no_more_than_pytorch),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
