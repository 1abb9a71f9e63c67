#include "pin/holds.h"

#include "base/meta.h"
#include "base/status.h"

/* An address at which some holds begin. */
typedef struct mr_hold_start {
    uintptr_t base;
    mr_hold *holds;    /* latest first */
    mr_hold *furthest; /* of all that begin here or below, the one that ends last */
    struct mr_hold_start *next_spare;
} start;

static uintptr_t end_of(const mr_hold *hold)
{
    return hold != NULL ? hold->held.base + hold->held.size : 0;
}

static start *start_at(const mr_holds *holds, uintptr_t base)
{
    start *found = mr_range_map_floor(&holds->starts, base);
    return found != NULL && found->base == base ? found : NULL;
}

/* Works out `furthest` from `base` upwards, as far as it changes. */
static void refresh(const mr_holds *holds, uintptr_t base)
{
    const start *below = mr_range_map_floor(&holds->starts, base - 1);
    mr_hold *furthest = below != NULL ? below->furthest : NULL;
    for (start *at; (at = mr_range_map_ceiling(&holds->starts, base)) != NULL;
         base = at->base + 1) {
        for (mr_hold *hold = at->holds; hold != NULL; hold = hold->next) {
            if (end_of(hold) >= end_of(furthest))
                furthest = hold;
        }
        if (at->furthest == furthest)
            break;
        MR_STORE(at->furthest, furthest);
    }
}

static moor_status add_start(mr_holds *holds, uintptr_t base, start **added)
{
    if (holds->spare_starts == NULL)
        holds->spare_starts = mr_meta_alloc(sizeof(start));
    start *fresh = holds->spare_starts;
    if (fresh == NULL)
        return MOOR_ERR_OUT_OF_MEMORY;
    const start *below = mr_range_map_floor(&holds->starts, base);
    fresh->base = base;
    MR_STORE(fresh->furthest, below != NULL ? below->furthest : NULL);
    MR_TRY(mr_range_map_insert(&holds->starts, base, fresh));
    holds->spare_starts = fresh->next_spare;
    *added = fresh;
    return MOOR_OK;
}

moor_status mr_holds_add(mr_holds *holds, mr_held held, mr_hold **added)
{
    if (holds->spare_holds == NULL)
        holds->spare_holds = mr_meta_alloc(sizeof(mr_hold));
    mr_hold *hold = holds->spare_holds;
    start *at = start_at(holds, held.base);
    if (hold == NULL)
        return MOOR_ERR_OUT_OF_MEMORY;
    if (at == NULL)
        MR_TRY(add_start(holds, held.base, &at));
    holds->spare_holds = hold->next;
    MR_STORE(hold->held.base, held.base);
    MR_STORE(hold->held.size, held.size);
    MR_STORE(hold->held.device, held.device);
    MR_STORE(hold->held.sequence, held.sequence);
    hold->next = at->holds;
    at->holds = hold;
    refresh(holds, held.base);
    *added = hold;
    return MOOR_OK;
}

void mr_holds_remove(mr_holds *holds, mr_hold *hold)
{
    start *at = start_at(holds, hold->held.base);
    mr_hold **link = &at->holds;
    while (*link != hold)
        link = &(*link)->next;
    *link = hold->next;
    refresh(holds, at->base);
    if (at->holds == NULL) {
        mr_range_map_remove(&holds->starts, at->base);
        at->next_spare = holds->spare_starts;
        holds->spare_starts = at;
    }
    MR_STORE(holds->removals, holds->removals + 1);
    hold->next = holds->spare_holds;
    holds->spare_holds = hold;
}

mr_hold *mr_holds_match(const mr_holds *holds, uintptr_t base, size_t size)
{
    const start *at = start_at(holds, base);
    mr_hold *hold = at != NULL ? at->holds : NULL;
    while (hold != NULL && size != 0 && hold->held.size != size)
        hold = hold->next;
    return hold;
}

mr_hold *mr_holds_next(const mr_holds *holds, const mr_hold *hold)
{
    if (hold != NULL && hold->next != NULL)
        return hold->next;
    const start *at = mr_range_map_ceiling(&holds->starts, hold != NULL ? hold->held.base + 1 : 0);
    return at != NULL ? at->holds : NULL;
}

bool mr_holds_find(const mr_holds *holds, uintptr_t address, mr_held *held)
{
    for (;;) {
        uint64_t removals = MR_LOAD(holds->removals);
        const start *at = mr_range_map_floor(&holds->starts, address);
        const mr_hold *hold = at != NULL ? MR_LOAD(at->furthest) : NULL;
        *held = (mr_held){0};
        if (hold != NULL)
            *held = (mr_held){MR_LOAD(hold->held.base), MR_LOAD(hold->held.size),
                              MR_LOAD(hold->held.device), MR_LOAD(hold->held.sequence)};
        if (MR_LOAD(holds->removals) == removals)
            return address - held->base < held->size;
    }
}

void mr_holds_destroy(mr_holds *holds)
{
    while (holds->spare_holds != NULL) {
        mr_hold *hold = holds->spare_holds;
        holds->spare_holds = hold->next;
        mr_meta_free(hold);
    }
    while (holds->spare_starts != NULL) {
        start *spare = holds->spare_starts;
        holds->spare_starts = spare->next_spare;
        mr_meta_free(spare);
    }
    mr_range_map_destroy(&holds->starts);
}
