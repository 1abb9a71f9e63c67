/* The model's shadow, beside a plain one that keeps every fact of every byte. */
#include "support/test.h"

#include "sim/model.h"

#include <string.h>

enum {
    BYTES = 1024,
    QUEUES = 3,
    STEPS = 20000
};

static struct plain {
    uint64_t tag;
    mr_sim_point writer;
    uint64_t read_at[QUEUES];
} bytes[BYTES];

static mr_sim *sim;
static mr_sim_shadow shadow;
static mr_sim_queue queues[QUEUES];

static bool races(const struct plain *byte, const mr_sim_clock *clock, bool write)
{
    bool found = !mr_sim_clock_covers(clock, byte->writer);
    for (size_t i = 0; write && i < QUEUES; i++)
        found |= !mr_sim_clock_covers(clock, (mr_sim_point){&queues[i], byte->read_at[i]});
    return found;
}

static bool touch(size_t start, size_t end, mr_sim_queue *queue, bool write)
{
    bool expected = false;
    if (queue != NULL)
        mr_sim_clock_add(sim, &queue->clock, (mr_sim_point){queue, ++queue->queued});
    for (struct plain *byte = bytes + start; byte != bytes + end; byte++) {
        expected |= races(byte, queue != NULL ? &queue->clock : NULL, write);
        if (queue != NULL && write)
            *byte = (struct plain){byte->tag, .writer = {queue, queue->queued}};
        else if (queue != NULL)
            byte->read_at[queue->index] = queue->queued;
    }
    assert_int_equal(mr_sim_shadow_order(sim, &shadow, start, end, queue, write).queue != NULL,
                     expected);
    return expected;
}

static void check_tags(size_t start, size_t end, uint64_t tag)
{
    size_t at = start;
    while (at != end && bytes[at].tag == tag)
        at++;
    assert_int_equal(mr_sim_shadow_check(&shadow, start, end, tag),
                     at != end ? bytes[at].tag : tag);
}

static void change(uint64_t *seed, size_t start, size_t end, mr_sim_queue *queue)
{
    size_t choice = test_below(seed, 64);
    size_t from = (start + BYTES / 2) % BYTES;
    if (choice == 0) {
        queue->seen += test_below(seed, queue->queued - queue->seen + 1);
    } else if (choice == 1) {
        mr_sim_clock_join(sim, &queue->clock, &queues[(queue->index + 1) % QUEUES].clock);
    } else if (choice < 8) {
        mr_sim_shadow_forget(sim, &shadow, start, end);
        memset(bytes + start, 0, (end - start) * sizeof *bytes);
    } else if (choice < 16 && from + end - start <= BYTES) {
        mr_sim_shadow_copy(sim, &shadow, start, &shadow, from, end - start);
        for (size_t at = start; at != end; at++)
            bytes[at].tag = bytes[from++].tag;
    } else {
        mr_sim_shadow_write(sim, &shadow, start, end, choice % 4);
        for (size_t at = start; at != end; at++)
            bytes[at].tag = choice % 4;
    }
}

static void it_finds_the_same_races_and_tags(void **state)
{
    (void)state;
    uint64_t seed = 1;
    size_t raced = 0;
    uint32_t most_leaves = 0;
    assert_ok(mr_sim_open(&(mr_sim_options){0}, &sim));
    for (uint32_t i = 0; i < QUEUES; i++)
        queues[i].index = i;
    for (size_t step = 0; step < STEPS; step++) {
        size_t size = 1 + test_below(&seed, step % 199 == 0 ? BYTES / 2 : 6);
        size_t start = test_below(&seed, BYTES - size + 1);
        mr_sim_queue *queue = &queues[test_below(&seed, QUEUES)];
        check_tags(start, start + size, bytes[start].tag);
        if (test_below(&seed, 2) == 0)
            change(&seed, start, start + size, queue);
        else
            raced += touch(start, start + size, step % 8 != 0 ? queue : NULL, step % 3 == 0);
        most_leaves = shadow.count > most_leaves ? shadow.count : most_leaves;
    }
    assert_in_range(raced, STEPS / 20, STEPS / 2 - STEPS / 20);
    assert_true(most_leaves > 16);
    /* As when a page is released: to its size, which may lie beyond the last step's start. */
    mr_sim_shadow_forget(sim, &shadow, 0, BYTES + 1);
    assert_null(shadow.twigs);
    for (size_t i = 0; i < QUEUES; i++)
        mr_sim_clock_free(&queues[i].clock);
    mr_sim_close(sim);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(it_finds_the_same_races_and_tags)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
