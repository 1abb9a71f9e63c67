#include "report/forecast.h"

#include "progress.h"
#include "replay/passes.h"

#include <moorage/pool.h>

#include <stdlib.h>

typedef struct collector {
    forecast *made;
    size_t blocks;
    size_t reserved;
} collector;

static void on_pool_event(void *user, const moor_event *event)
{
    collector *state = user;
    if (event->type == MOOR_EVENT_GROW)
        state->reserved += event->size;
    else if (event->type == MOOR_EVENT_SHRINK)
        state->reserved -= event->size;
}

/* Statistics cost a step for each stream, which is too much for every event. */
static void track_reserved(collector *state, moor_pool *pool)
{
    moor_stats stats = MOOR_STATS_INIT;
    (void)moor_pool_stats(pool, &stats);
    state->reserved = stats.reserved;
    (void)moor_pool_on_event(pool, on_pool_event, state);
}

static void on_replay_event(void *user, const replay_view *view)
{
    collector *state = user;
    const trace_event *event = &view->played->events[view->done - 1];
    if (view->done == 1)
        track_reserved(state, view->handles->pools[event->place]);
    state->made->reserved[view->done - 1] = state->reserved;
    if (event->action == TRACE_ALLOCATE && state->made->addresses != NULL)
        state->made->addresses[state->blocks++] = (uintptr_t)view->blocks[event->slot].pointer;
    if (view->done % 4096 == 0)
        cli_progress("replaying", view->done, view->played->event_count);
}

static moor_status replay_into(const trace *source, uint8_t place, forecast *made)
{
    replay_observer observer = {.every = 1,
                                .one_pass = true,
                                .no_fatal_requests = true,
                                .callback = on_replay_event,
                                .user = &(collector){.made = made}};
    replay_result result;
    MR_TRY(replay_trial((replay_settings){0}, source, 1, observer, &result));
    made->peak_reserved = result.places[place].peak_reserved;
    return MOOR_OK;
}

moor_status forecast_make(const trace *source, uint8_t place, forecast *made)
{
    bool addressed = true;
    for (size_t i = 0; i < source->block_count; i++)
        addressed &= source->blocks[i].address != 0;
    *made = (forecast){.reserved = calloc(source->event_count + 1, sizeof *made->reserved),
                       .addresses =
                           addressed ? NULL : calloc(source->block_count, sizeof *made->addresses)};
    moor_status status = made->reserved != NULL && (addressed || made->addresses != NULL)
                             ? replay_into(source, place, made)
                             : mr_fail(MOOR_ERR_OUT_OF_MEMORY, "out of memory");
    if (status != MOOR_OK)
        forecast_destroy(made);
    return status;
}

void forecast_destroy(forecast *made)
{
    free(made->reserved);
    free(made->addresses);
    *made = (forecast){0};
}
