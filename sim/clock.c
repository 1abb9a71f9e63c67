/* Sparse vector clocks. They stay short because what the host has seen is dropped. */
#include "sim/model.h"

#include <stdlib.h>
#include <string.h>

/* Where the lane's mark is, or would go. */
static uint32_t position(const mr_sim_clock *clock, const mr_sim_lane *lane)
{
    uint32_t low = 0;
    uint32_t high = clock->count;
    while (low < high) {
        uint32_t middle = low + (high - low) / 2;
        if (clock->marks[middle].lane->index < lane->index)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static mr_sim_mark *find(const mr_sim_clock *clock, const mr_sim_lane *lane)
{
    uint32_t at = position(clock, lane);
    return at < clock->count && clock->marks[at].lane == lane ? &clock->marks[at] : NULL;
}

bool mr_sim_clock_covers(const mr_sim_clock *clock, mr_sim_mark mark)
{
    if (mr_sim_mark_seen(mark))
        return true;
    const mr_sim_mark *known = clock != NULL ? find(clock, mark.lane) : NULL;
    return known != NULL && known->tick >= mark.tick;
}

const mr_sim_mark *mr_sim_clock_lacks(const mr_sim_clock *clock, const mr_sim_clock *other)
{
    for (uint32_t i = 0; i < other->count; i++) {
        if (!mr_sim_clock_covers(clock, other->marks[i]))
            return &other->marks[i];
    }
    return NULL;
}

static bool make_room(mr_sim *sim, mr_sim_clock *clock)
{
    uint32_t kept = 0;
    for (uint32_t i = 0; i < clock->count; i++) {
        if (!mr_sim_mark_seen(clock->marks[i]))
            clock->marks[kept++] = clock->marks[i];
    }
    clock->count = kept;
    if (kept < clock->room)
        return true;
    uint32_t room = kept == 0 ? 2 : 2 * kept;
    mr_sim_mark *marks = mr_sim_resize(sim, clock->marks, room * sizeof *marks);
    if (marks == NULL)
        return false;
    clock->marks = marks;
    clock->room = room;
    return true;
}

void mr_sim_clock_add(mr_sim *sim, mr_sim_clock *clock, mr_sim_mark mark)
{
    if (mr_sim_mark_seen(mark))
        return;
    mr_sim_mark *known = find(clock, mark.lane);
    if (known != NULL) {
        if (known->tick < mark.tick)
            known->tick = mark.tick;
        return;
    }
    if (clock->count == clock->room && !make_room(sim, clock))
        return;
    uint32_t at = position(clock, mark.lane);
    memmove(&clock->marks[at + 1], &clock->marks[at], (clock->count - at) * sizeof mark);
    clock->marks[at] = mark;
    clock->count++;
}

void mr_sim_clock_join(mr_sim *sim, mr_sim_clock *clock, const mr_sim_clock *other)
{
    for (uint32_t i = 0; i < other->count; i++)
        mr_sim_clock_add(sim, clock, other->marks[i]);
}

void mr_sim_clock_free(mr_sim_clock *clock)
{
    free(clock->marks);
    *clock = (mr_sim_clock){0};
}
