/* Facts about physical bytes, kept on intervals. A write leaves one interval where there were many,
 * so their number follows the blocks that exist and not the length of the run. */
#include "backend/sim/model.h"

#include <stdlib.h>

/* The tree of tags uses only `tag`, and the tree of order only the rest. */
typedef struct cell {
    mr_span span;
    uint64_t tag;
    mr_sim_mark writer;
    mr_sim_clock readers;
} cell;

static cell *first(mr_span *tree, uint64_t start, uint64_t end)
{
    return (cell *)mr_span_first(tree, start, end);
}

static cell *add(mr_sim *sim, mr_span **tree, uint64_t start, uint64_t end)
{
    cell *fresh = mr_sim_new(sim, sizeof *fresh);
    if (fresh != NULL) {
        fresh->span.start = start;
        fresh->span.end = end;
        mr_span_insert(tree, &fresh->span);
    }
    return fresh;
}

/* Makes sure that no cell straddles `at`. */
static void cut(mr_sim *sim, mr_span **tree, uint64_t at)
{
    cell *lower = (cell *)mr_span_at(*tree, at);
    if (lower == NULL || lower->span.start == at)
        return;
    uint64_t end = lower->span.end;
    lower->span.end = at;
    cell *upper = add(sim, tree, at, end);
    if (upper != NULL) {
        upper->tag = lower->tag;
        upper->writer = lower->writer;
        mr_sim_clock_join(sim, &upper->readers, &lower->readers);
    }
}

static void discard(mr_span **tree, cell *old)
{
    mr_span_remove(tree, &old->span);
    mr_sim_clock_free(&old->readers);
    free(old);
}

/* Empties a range whose lowest cell is `old`, but for one cell that lay wholly in it, which is
 * returned. Walks of the tree are most of a long replay's time, so cells are reused and trimmed. */
static cell *clear(mr_sim *sim, mr_span **tree, cell *old, uint64_t start, uint64_t end)
{
    cell *spared = NULL;
    if (old != NULL && old->span.start < start && old->span.end > end)
        cut(sim, tree, end);
    for (uint64_t next; old != NULL; old = first(*tree, next, end)) {
        next = old->span.end;
        if (old->span.start < start)
            old->span.end = start;
        else if (old->span.end > end)
            old->span.start = end;
        else if (spared == NULL)
            spared = old;
        else
            discard(tree, old);
    }
    return spared;
}

static void erase(mr_sim *sim, mr_span **tree, uint64_t start, uint64_t end)
{
    cell *spared = clear(sim, tree, first(*tree, start, end), start, end);
    if (spared != NULL)
        discard(tree, spared);
}

/* One cell for exactly this range, with no readers. `lowest` is the first that is there now. */
static cell *overwrite(mr_sim *sim, mr_span **tree, cell *lowest, uint64_t start, uint64_t end)
{
    cell *whole = clear(sim, tree, lowest, start, end);
    if (whole == NULL)
        return add(sim, tree, start, end);
    whole->span.start = start;
    whole->span.end = end;
    whole->readers.count = 0;
    return whole;
}

static mr_sim_mark conflict(mr_span *tree, const cell *old, uint64_t end, const mr_sim_clock *clock,
                            bool write)
{
    for (; old != NULL; old = first(tree, old->span.end, end)) {
        if (!mr_sim_clock_covers(clock, old->writer))
            return old->writer;
        const mr_sim_mark *reader = write ? mr_sim_clock_lacks(clock, &old->readers) : NULL;
        if (reader != NULL)
            return *reader;
    }
    return (mr_sim_mark){0};
}

static void add_reader(mr_sim *sim, mr_span **tree, uint64_t start, uint64_t end, mr_sim_mark mark)
{
    cut(sim, tree, start);
    cut(sim, tree, end);
    while (start < end) {
        cell *part = first(*tree, start, end);
        if (part == NULL || part->span.start > start)
            part = add(sim, tree, start, part != NULL ? part->span.start : end);
        if (part == NULL)
            return;
        mr_sim_clock_add(sim, &part->readers, mark);
        start = part->span.end;
    }
}

mr_sim_mark mr_sim_shadow_order(mr_sim *sim, mr_sim_shadow *shadow, uint64_t start, uint64_t end,
                                mr_sim_lane *lane, bool write)
{
    cell *lowest = first(shadow->order, start, end);
    mr_sim_mark rival =
        conflict(shadow->order, lowest, end, lane != NULL ? &lane->clock : NULL, write);
    /* All later work comes after an access by the host, which therefore leaves no trace. */
    if (lane == NULL)
        return rival;
    mr_sim_mark mark = {lane, lane->queued};
    if (write) {
        cell *whole = overwrite(sim, &shadow->order, lowest, start, end);
        if (whole != NULL)
            whole->writer = mark;
    } else if (lowest != NULL && lowest->span.start == start && lowest->span.end == end) {
        mr_sim_clock_add(sim, &lowest->readers, mark);
    } else {
        add_reader(sim, &shadow->order, start, end, mark);
    }
    return rival;
}

void mr_sim_shadow_write(mr_sim *sim, mr_sim_shadow *shadow, uint64_t start, uint64_t end,
                         uint64_t tag)
{
    cell *whole = overwrite(sim, &shadow->tags, first(shadow->tags, start, end), start, end);
    if (whole != NULL)
        whole->tag = tag;
}

uint64_t mr_sim_shadow_check(const mr_sim_shadow *shadow, uint64_t start, uint64_t end,
                             uint64_t tag)
{
    for (const cell *part; (part = first(shadow->tags, start, end)) != NULL;
         start = part->span.end) {
        if (part->span.start > start && tag != 0)
            return 0;
        if (part->tag != tag)
            return part->tag;
    }
    return start < end ? 0 : tag;
}

void mr_sim_shadow_copy(mr_sim *sim, mr_sim_shadow *to, uint64_t to_start,
                        const mr_sim_shadow *from, uint64_t start, uint64_t size)
{
    uint64_t shift = to_start - start;
    uint64_t end = start + size;
    erase(sim, &to->tags, to_start, to_start + size);
    for (const cell *part; (part = first(from->tags, start, end)) != NULL;) {
        uint64_t low = mr_max(part->span.start, start);
        start = mr_min(part->span.end, end);
        mr_sim_shadow_write(sim, to, low + shift, start + shift, part->tag);
    }
}

void mr_sim_shadow_forget(mr_sim *sim, mr_sim_shadow *shadow, uint64_t start, uint64_t end)
{
    erase(sim, &shadow->order, start, end);
    erase(sim, &shadow->tags, start, end);
}
