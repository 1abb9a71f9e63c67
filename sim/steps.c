/* No leaf is empty, and the first step begins at 0. */
#include "sim/steps.h"

#include <stdlib.h>
#include <string.h>

#define FULL MR_SIM_LEAF_STEPS

void mr_sim_history_drop_readers(mr_sim_history *history)
{
    history->reader = (mr_sim_point){0};
    if (history->more_readers != NULL) {
        mr_sim_clock_free(history->more_readers);
        free(history->more_readers);
        history->more_readers = NULL;
    }
}

static bool same_point(mr_sim_point a, mr_sim_point b)
{
    return a.tick == b.tick && a.queue == b.queue;
}

static bool same_history(const mr_sim_history *a, const mr_sim_history *b)
{
    if (a->tag != b->tag || !same_point(a->writer, b->writer) || !same_point(a->reader, b->reader))
        return false;
    if (a->more_readers == NULL || b->more_readers == NULL)
        return a->more_readers == b->more_readers;
    return mr_sim_clock_lacks(a->more_readers, b->more_readers) == NULL &&
           mr_sim_clock_lacks(b->more_readers, a->more_readers) == NULL;
}

/* ---- Leaves ---- */

/* With no branch, so that the leaf's cache lines are fetched together. */
static uint32_t steps_up_to(const mr_sim_leaf *leaf, uint64_t offset)
{
    uint32_t count = 0;
    for (uint32_t i = 0; i < FULL; i++)
        count += leaf->starts[i] <= offset;
    return count;
}

static uint32_t steps_in(const mr_sim_leaf *leaf)
{
    return steps_up_to(leaf, UINT64_MAX - 1);
}

static void move_steps(mr_sim_leaf *to, uint32_t to_index, const mr_sim_leaf *from, uint32_t index,
                       uint32_t count)
{
    memmove(to->starts + to_index, from->starts + index, count * sizeof *to->starts);
    memmove(to->history + to_index, from->history + index, count * sizeof *to->history);
}

static void vacate_from(mr_sim_leaf *leaf, uint32_t index)
{
    while (index < FULL)
        leaf->starts[index++] = UINT64_MAX;
}

static mr_sim_leaf *add_leaf(mr_sim *sim, mr_sim_shadow *shadow, uint32_t twig, uint64_t start)
{
    if (shadow->count == shadow->room) {
        uint32_t room = shadow->room == 0 ? 1 : 2 * shadow->room;
        mr_sim_twig *twigs = mr_sim_resize(sim, shadow->twigs, room * sizeof *twigs);
        if (twigs == NULL)
            return NULL;
        shadow->twigs = twigs;
        shadow->room = room;
    }
    mr_sim_leaf *leaf = mr_sim_new(sim, sizeof *leaf);
    if (leaf == NULL)
        return NULL;
    vacate_from(leaf, 0);
    mr_sim_twig *at = shadow->twigs + twig;
    memmove(at + 1, at, (shadow->count++ - twig) * sizeof *at);
    *at = (mr_sim_twig){start, leaf};
    return leaf;
}

static void drop_leaf(mr_sim_shadow *shadow, uint32_t twig)
{
    mr_sim_twig *at = shadow->twigs + twig;
    free(at->leaf);
    memmove(at, at + 1, (--shadow->count - twig) * sizeof *at);
}

/* In half, unless the leaf grows at its end: a heap that fills upwards then leaves full leaves. */
static bool split(mr_sim *sim, mr_sim_shadow *shadow, mr_sim_step *step)
{
    uint32_t kept = step->index == FULL - 1 ? FULL - 1 : FULL / 2;
    mr_sim_leaf *lower = shadow->twigs[step->twig].leaf;
    mr_sim_leaf *upper = add_leaf(sim, shadow, step->twig + 1, lower->starts[kept]);
    if (upper == NULL)
        return false;
    move_steps(upper, 0, lower, kept, FULL - kept);
    vacate_from(lower, kept);
    if (step->index >= kept)
        *step = (mr_sim_step){step->twig + 1, step->index - kept};
    return true;
}

/* A leaf that has only `count` steps takes in those of the next, if that leaves it room to grow. */
static void absorb_next(mr_sim_shadow *shadow, uint32_t twig, uint32_t count)
{
    if (count > FULL / 4 || twig + 1 == shadow->count)
        return;
    const mr_sim_leaf *next = shadow->twigs[twig + 1].leaf;
    uint32_t more = steps_in(next);
    if (count + more <= FULL - FULL / 4) {
        move_steps(shadow->twigs[twig].leaf, count, next, 0, more);
        drop_leaf(shadow, twig + 1);
    }
}

/* ---- Steps ---- */

bool mr_sim_steps_begin(mr_sim *sim, mr_sim_shadow *shadow)
{
    mr_sim_leaf *leaf = add_leaf(sim, shadow, 0, 0);
    if (leaf == NULL) {
        free(shadow->twigs);
        *shadow = (mr_sim_shadow){0};
        return false;
    }
    leaf->starts[0] = 0;
    return true;
}

void mr_sim_steps_end_if_blank(mr_sim_shadow *shadow)
{
    mr_sim_step first = {0};
    if (mr_sim_step_end(shadow, first) == UINT64_MAX &&
        same_history(mr_sim_step_history(shadow, first), &(mr_sim_history){0})) {
        drop_leaf(shadow, 0);
        free(shadow->twigs);
        *shadow = (mr_sim_shadow){0};
    }
}

mr_sim_step mr_sim_step_find(const mr_sim_shadow *shadow, uint64_t offset)
{
    uint32_t twig = 0;
    for (uint32_t left = shadow->count; left > 1; left -= left / 2)
        twig += shadow->twigs[twig + left / 2].start <= offset ? left / 2 : 0;
    const mr_sim_leaf *leaf = shadow->twigs[twig].leaf;
    for (size_t at = 0; at < sizeof leaf->history; at += MR_CACHE_LINE)
        __builtin_prefetch((const char *)leaf->history + at);
    return (mr_sim_step){twig, steps_up_to(leaf, offset) - 1};
}

mr_sim_step mr_sim_step_before(const mr_sim_shadow *shadow, mr_sim_step step)
{
    if (step.index != 0)
        return (mr_sim_step){step.twig, step.index - 1};
    return (mr_sim_step){step.twig - 1, steps_in(shadow->twigs[step.twig - 1].leaf) - 1};
}

bool mr_sim_step_cut(mr_sim *sim, mr_sim_shadow *shadow, mr_sim_step *step, uint64_t offset)
{
    mr_sim_leaf *leaf = shadow->twigs[step->twig].leaf;
    if (leaf->starts[step->index] == offset)
        return true;
    if (leaf->starts[FULL - 1] != UINT64_MAX && !split(sim, shadow, step))
        return false;
    leaf = shadow->twigs[step->twig].leaf;
    mr_sim_clock *more_readers = NULL;
    if (leaf->history[step->index].more_readers != NULL) {
        more_readers = mr_sim_new(sim, sizeof *more_readers);
        if (more_readers == NULL)
            return false;
        mr_sim_clock_join(sim, more_readers, leaf->history[step->index].more_readers);
    }
    move_steps(leaf, step->index + 1, leaf, step->index, steps_in(leaf) - step->index);
    step->index++;
    leaf->starts[step->index] = offset;
    leaf->history[step->index].more_readers = more_readers;
    return true;
}

mr_sim_step mr_sim_step_join(mr_sim_shadow *shadow, mr_sim_step step)
{
    if (step.twig == 0 && step.index == 0)
        return step;
    mr_sim_step before = mr_sim_step_before(shadow, step);
    mr_sim_history *history = mr_sim_step_history(shadow, step);
    if (!same_history(mr_sim_step_history(shadow, before), history))
        return step;
    mr_sim_history_drop_readers(history);
    mr_sim_twig *twig = &shadow->twigs[step.twig];
    uint32_t count = steps_in(twig->leaf) - 1;
    if (count == 0) {
        drop_leaf(shadow, step.twig);
        return before;
    }
    move_steps(twig->leaf, step.index, twig->leaf, step.index + 1, count - step.index);
    twig->leaf->starts[count] = UINT64_MAX;
    twig->start = twig->leaf->starts[0];
    absorb_next(shadow, step.twig, count);
    return before;
}
