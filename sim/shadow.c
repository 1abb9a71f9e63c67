/* The history of physical bytes. A write leaves one step where there were many, so their number
 * follows the blocks that exist and not the length of the run. */
#include "sim/steps.h"

typedef void change(mr_sim *sim, mr_sim_history *history, const mr_sim_history *changes);

/* Changes the history of a range that is not empty, and whose first byte lies in the step `at`. */
MR_INLINE void revise(mr_sim *sim, mr_sim_shadow *shadow, mr_sim_step at, uint64_t start,
                      uint64_t end, change *apply, const mr_sim_history *changes)
{
    if (!mr_sim_step_cut(sim, shadow, &at, start))
        return;
    for (;;) {
        uint64_t reach = mr_sim_step_end(shadow, at);
        if (reach > end) {
            if (!mr_sim_step_cut(sim, shadow, &at, end))
                return;
            at = mr_sim_step_before(shadow, at);
            reach = end;
        }
        apply(sim, mr_sim_step_history(shadow, at), changes);
        at = mr_sim_step_join(shadow, at);
        if (reach == UINT64_MAX)
            return;
        at = mr_sim_step_after(shadow, at);
        if (reach >= end)
            break;
    }
    (void)mr_sim_step_join(shadow, at);
}

static void set_tag(mr_sim *sim, mr_sim_history *history, const mr_sim_history *changes)
{
    (void)sim;
    history->tag = changes->tag;
}

static void set_writer(mr_sim *sim, mr_sim_history *history, const mr_sim_history *changes)
{
    (void)sim;
    mr_sim_history_drop_readers(history);
    history->writer = changes->writer;
}

static void set_all(mr_sim *sim, mr_sim_history *history, const mr_sim_history *changes)
{
    (void)sim;
    mr_sim_history_drop_readers(history);
    *history = *changes;
}

static void add_reader(mr_sim *sim, mr_sim_history *history, const mr_sim_history *changes)
{
    if (history->reader.queue == changes->reader.queue || mr_sim_point_seen(history->reader)) {
        history->reader = changes->reader;
        return;
    }
    if (history->more_readers == NULL)
        history->more_readers = mr_sim_new(sim, sizeof *history->more_readers);
    if (history->more_readers != NULL)
        mr_sim_clock_add(sim, history->more_readers, changes->reader);
}

static const mr_sim_point *rival_in(const mr_sim_history *history, const mr_sim_clock *clock,
                                    bool write)
{
    if (!mr_sim_clock_covers(clock, history->writer))
        return &history->writer;
    if (!write)
        return NULL;
    if (!mr_sim_clock_covers(clock, history->reader))
        return &history->reader;
    return history->more_readers != NULL ? mr_sim_clock_lacks(clock, history->more_readers) : NULL;
}

static mr_sim_point conflict(const mr_sim_shadow *shadow, mr_sim_step at, uint64_t end,
                             const mr_sim_clock *clock, bool write)
{
    for (;; at = mr_sim_step_after(shadow, at)) {
        const mr_sim_point *rival = rival_in(mr_sim_step_history(shadow, at), clock, write);
        if (rival != NULL)
            return *rival;
        if (mr_sim_step_end(shadow, at) >= end)
            return (mr_sim_point){0};
    }
}

mr_sim_point mr_sim_shadow_order(mr_sim *sim, mr_sim_shadow *shadow, uint64_t start, uint64_t end,
                                 mr_sim_queue *queue, bool write)
{
    if (start >= end || (shadow->count == 0 && (queue == NULL || !mr_sim_steps_begin(sim, shadow))))
        return (mr_sim_point){0};
    mr_sim_step at = mr_sim_step_find(shadow, start);
    mr_sim_point rival = conflict(shadow, at, end, queue != NULL ? &queue->clock : NULL, write);
    /* All later work comes after an access by the host, which therefore leaves no trace. */
    if (queue == NULL)
        return rival;
    mr_sim_point point = {queue, queue->queued};
    if (write)
        revise(sim, shadow, at, start, end, set_writer, &(mr_sim_history){.writer = point});
    else
        revise(sim, shadow, at, start, end, add_reader, &(mr_sim_history){.reader = point});
    return rival;
}

void mr_sim_shadow_write(mr_sim *sim, mr_sim_shadow *shadow, uint64_t start, uint64_t end,
                         uint64_t tag)
{
    if (start < end && (shadow->count != 0 || (tag != 0 && mr_sim_steps_begin(sim, shadow))))
        revise(sim, shadow, mr_sim_step_find(shadow, start), start, end, set_tag,
               &(mr_sim_history){.tag = tag});
}

uint64_t mr_sim_shadow_check(const mr_sim_shadow *shadow, uint64_t start, uint64_t end,
                             uint64_t tag)
{
    if (start >= end)
        return tag;
    if (shadow->count == 0)
        return 0;
    for (mr_sim_step at = mr_sim_step_find(shadow, start);; at = mr_sim_step_after(shadow, at)) {
        uint64_t found = mr_sim_step_history(shadow, at)->tag;
        if (found != tag || mr_sim_step_end(shadow, at) >= end)
            return found;
    }
}

void mr_sim_shadow_copy(mr_sim *sim, mr_sim_shadow *to, uint64_t to_start,
                        const mr_sim_shadow *from, uint64_t start, uint64_t size)
{
    uint64_t shift = to_start - start;
    uint64_t end = start + size;
    if (from->count == 0) {
        mr_sim_shadow_write(sim, to, to_start, to_start + size, 0);
        return;
    }
    /* The two may be one shadow, so no step is held across a write. */
    for (uint64_t reach; start < end; start = reach) {
        mr_sim_step at = mr_sim_step_find(from, start);
        reach = mr_min(mr_sim_step_end(from, at), end);
        mr_sim_shadow_write(sim, to, start + shift, reach + shift,
                            mr_sim_step_history(from, at)->tag);
    }
}

void mr_sim_shadow_forget(mr_sim *sim, mr_sim_shadow *shadow, uint64_t start, uint64_t end)
{
    if (start >= end || shadow->count == 0)
        return;
    revise(sim, shadow, mr_sim_step_find(shadow, start), start, end, set_all, &(mr_sim_history){0});
    mr_sim_steps_end_if_blank(shadow);
}
