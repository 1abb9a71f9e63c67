/* Sparse vector clocks. They stay short because what the host has seen is dropped. */
#include "sim/model.h"

#include <stdlib.h>
#include <string.h>

/* Where the queue's sync point is, or would go. */
static uint32_t position(const mr_sim_clock *clock, const mr_sim_queue *queue)
{
    uint32_t low = 0;
    uint32_t high = clock->count;
    while (low < high) {
        uint32_t middle = low + (high - low) / 2;
        if (clock->points[middle].queue->index < queue->index)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static mr_sim_point *find(const mr_sim_clock *clock, const mr_sim_queue *queue)
{
    uint32_t at = position(clock, queue);
    return at < clock->count && clock->points[at].queue == queue ? &clock->points[at] : NULL;
}

bool mr_sim_clock_covers(const mr_sim_clock *clock, mr_sim_point point)
{
    if (mr_sim_point_seen(point))
        return true;
    const mr_sim_point *known = clock != NULL ? find(clock, point.queue) : NULL;
    return known != NULL && known->tick >= point.tick;
}

const mr_sim_point *mr_sim_clock_lacks(const mr_sim_clock *clock, const mr_sim_clock *other)
{
    for (uint32_t i = 0; i < other->count; i++) {
        if (!mr_sim_clock_covers(clock, other->points[i]))
            return &other->points[i];
    }
    return NULL;
}

static bool make_room(mr_sim *sim, mr_sim_clock *clock)
{
    uint32_t kept = 0;
    for (uint32_t i = 0; i < clock->count; i++) {
        if (!mr_sim_point_seen(clock->points[i]))
            clock->points[kept++] = clock->points[i];
    }
    clock->count = kept;
    if (kept < clock->room)
        return true;
    uint32_t room = kept == 0 ? 2 : 2 * kept;
    mr_sim_point *points = mr_sim_resize(sim, clock->points, room * sizeof *points);
    if (points == NULL)
        return false;
    clock->points = points;
    clock->room = room;
    return true;
}

void mr_sim_clock_add(mr_sim *sim, mr_sim_clock *clock, mr_sim_point point)
{
    if (mr_sim_point_seen(point))
        return;
    mr_sim_point *known = find(clock, point.queue);
    if (known != NULL) {
        if (known->tick < point.tick)
            known->tick = point.tick;
        return;
    }
    if (clock->count == clock->room && !make_room(sim, clock))
        return;
    uint32_t at = position(clock, point.queue);
    memmove(&clock->points[at + 1], &clock->points[at], (clock->count - at) * sizeof point);
    clock->points[at] = point;
    clock->count++;
}

void mr_sim_clock_join(mr_sim *sim, mr_sim_clock *clock, const mr_sim_clock *other)
{
    for (uint32_t i = 0; i < other->count; i++)
        mr_sim_clock_add(sim, clock, other->points[i]);
}

void mr_sim_clock_free(mr_sim_clock *clock)
{
    free(clock->points);
    *clock = (mr_sim_clock){0};
}
