/* How a shadow is stored. Its offsets are divided into steps, each of which has one history
 * and reaches to the next. The last reaches to UINT64_MAX.
 *
 * A long replay's time goes to cache misses here. So steps lie side by side in sorted leaves under
 * one sorted array, and an access finds its order and its tag in the same place. */
#ifndef MR_SIM_STEPS_H
#define MR_SIM_STEPS_H

#include "sim/model.h"

/* All zero is bytes that nothing has touched. */
typedef struct mr_sim_history {
    uint64_t tag; /* as run */
    /* Who last wrote and who has read since, as queued. */
    mr_sim_point writer;
    mr_sim_point reader;
    mr_sim_clock *more_readers; /* owned; mostly NULL */
} mr_sim_history;

#define MR_SIM_LEAF_STEPS 16

typedef struct mr_sim_leaf {
    uint64_t starts[MR_SIM_LEAF_STEPS]; /* UINT64_MAX where there is no step */
    mr_sim_history history[MR_SIM_LEAF_STEPS];
} mr_sim_leaf;

typedef struct mr_sim_twig {
    uint64_t start; /* of its first step */
    mr_sim_leaf *leaf;
} mr_sim_twig;

/* Good until the next cut or join, which gives a new one. */
typedef struct mr_sim_step {
    uint32_t twig;
    uint32_t index;
} mr_sim_step;

void mr_sim_history_drop_readers(mr_sim_history *history);

/* Gives an empty shadow one blank step, which all that follows needs. False without memory. */
bool mr_sim_steps_begin(mr_sim *sim, mr_sim_shadow *shadow);
void mr_sim_steps_end_if_blank(mr_sim_shadow *shadow);

/* `offset` is below UINT64_MAX. */
mr_sim_step mr_sim_step_find(const mr_sim_shadow *shadow, uint64_t offset);

/* Moves to a step that begins at `offset`, which lies in `step`. False without memory. */
bool mr_sim_step_cut(mr_sim *sim, mr_sim_shadow *shadow, mr_sim_step *step, uint64_t offset);

/* Joins a step to the one before, if their histories agree. Gives the one that has its bytes. */
mr_sim_step mr_sim_step_join(mr_sim_shadow *shadow, mr_sim_step step);

/* There must be one. */
mr_sim_step mr_sim_step_before(const mr_sim_shadow *shadow, mr_sim_step step);

static inline mr_sim_history *mr_sim_step_history(const mr_sim_shadow *shadow, mr_sim_step step)
{
    return &shadow->twigs[step.twig].leaf->history[step.index];
}

static inline bool mr_sim_step_ends_leaf(const mr_sim_shadow *shadow, mr_sim_step step)
{
    return step.index + 1 == MR_SIM_LEAF_STEPS ||
           shadow->twigs[step.twig].leaf->starts[step.index + 1] == UINT64_MAX;
}

static inline uint64_t mr_sim_step_end(const mr_sim_shadow *shadow, mr_sim_step step)
{
    if (!mr_sim_step_ends_leaf(shadow, step))
        return shadow->twigs[step.twig].leaf->starts[step.index + 1];
    return step.twig + 1 < shadow->count ? shadow->twigs[step.twig + 1].start : UINT64_MAX;
}

/* There must be one. */
static inline mr_sim_step mr_sim_step_after(const mr_sim_shadow *shadow, mr_sim_step step)
{
    return mr_sim_step_ends_leaf(shadow, step) ? (mr_sim_step){step.twig + 1, 0}
                                               : (mr_sim_step){step.twig, step.index + 1};
}

#endif
