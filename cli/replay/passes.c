#include "replay/passes.h"

#include "base/meta.h"
#include "base/util.h"

#include <moorage/stream.h>

#include <stdio.h>
#include <time.h>

typedef struct block {
    void *pointer; /* NULL while the slot is empty, or if its allocation failed */
    const trace_event *allocation;
} block;

typedef struct player {
    const replay_target *target;
    const trace *traces;
    size_t trace_count;
    block *blocks;
    uint64_t *tags; /* by slot; NULL unless kernels are being queued */
    uint64_t last_tag;
    uint64_t failures;
    replay_result *result;
} player;

static double now(void)
{
    struct timespec time;
    (void)clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

static void *native(const player *p, uint16_t stream)
{
    return stream != 0 ? moor_stream_native(p->target->streams[stream]) : MR_NATIVE_LEGACY;
}

static moor_status queue_write(player *p, const trace_event *event)
{
    p->tags[event->slot] = ++p->last_tag;
    return mr_sim_write(p->target->sim, 0, native(p, event->stream),
                        (uintptr_t)p->blocks[event->slot].pointer, event->size, p->last_tag);
}

static moor_status queue_check(const player *p, uint32_t slot, uint16_t stream)
{
    mr_sim *sim = p->target->sim;
    const trace_event *allocation = p->blocks[slot].allocation;
    /* An application that reads on another stream orders that after its write itself. */
    if (stream != allocation->stream)
        MR_TRY(mr_sim_wait(sim, 0, native(p, stream), 0, native(p, allocation->stream)));
    return mr_sim_check(sim, 0, native(p, stream), (uintptr_t)p->blocks[slot].pointer,
                        allocation->size, p->tags[slot]);
}

static MR_NOINLINE moor_status count_failure(player *p, moor_status status)
{
    if (status != MOOR_ERR_OUT_OF_MEMORY && status != MOOR_ERR_TOO_LARGE)
        return status;
    p->failures++;
    if (p->result->first_failure[0] == '\0')
        (void)snprintf(p->result->first_failure, sizeof p->result->first_failure, "%s",
                       moor_error_message());
    return MOOR_OK;
}

MR_INLINE moor_status allocate(player *p, const trace_event *event)
{
    block *b = &p->blocks[event->slot];
    moor_status status =
        moor_alloc(p->target->pool, event->size, p->target->streams[event->stream], &b->pointer);
    if (MR_UNLIKELY(status != MOOR_OK))
        return count_failure(p, status);
    b->allocation = event;
    return p->tags != NULL ? queue_write(p, event) : MOOR_OK;
}

MR_INLINE moor_status release(player *p, uint32_t slot, uint16_t stream)
{
    void *pointer = p->blocks[slot].pointer;
    if (pointer == NULL)
        return MOOR_OK;
    if (p->tags != NULL)
        MR_TRY(queue_check(p, slot, stream));
    p->blocks[slot].pointer = NULL;
    return moor_free(p->target->context, pointer, p->target->streams[stream]);
}

static moor_status play(player *p, const trace *played)
{
    const trace_event *end = played->events + played->event_count;
    for (const trace_event *event = played->events; event != end; event++)
        MR_TRY(event->action == TRACE_ALLOCATE ? allocate(p, event)
                                               : release(p, event->slot, event->stream));
    return MOOR_OK;
}

static moor_status release_leftovers(player *p, const trace *played)
{
    for (uint32_t slot = 0; slot < played->slot_count; slot++) {
        if (p->blocks[slot].pointer != NULL)
            MR_TRY(release(p, slot, p->blocks[slot].allocation->stream));
    }
    return MOOR_OK;
}

/* `seconds` covers the traces' own events only. */
static moor_status run_pass(player *p, double *seconds)
{
    *seconds = 0;
    for (size_t i = 0; i < p->trace_count; i++) {
        double start = now();
        MR_TRY(play(p, &p->traces[i]));
        *seconds += now() - start;
        MR_TRY(release_leftovers(p, &p->traces[i]));
    }
    return MOOR_OK;
}

static moor_status run_cold(player *p)
{
    replay_result *result = p->result;
    moor_stats stats = MOOR_STATS_INIT;
    uint64_t setup_calls = replay_target_read(p->target).calls;
    MR_TRY(run_pass(p, &result->cold_seconds));
    result->driver = replay_target_read(p->target);
    result->driver.calls -= setup_calls;
    result->failed_allocations = p->failures;
    MR_TRY(moor_pool_stats(p->target->pool, &stats));
    result->pages_moved = stats.pages_moved;
    result->limit = stats.limit;
    /* A check that is still queued has found nothing yet. */
    return p->target->sim != NULL ? mr_sim_sync_all(p->target->sim) : MOOR_OK;
}

static double median(double a, double b, double c)
{
    double low = a < b ? a : b;
    double high = a < b ? b : a;
    if (c < low)
        return low;
    return c > high ? high : c;
}

/* The second pass still settles the heap, so the figure comes from the three after it. */
static moor_status run_warm(player *p)
{
    double seconds[4];
    p->tags = NULL;
    p->failures = 0;
    for (size_t i = 0; i < MR_COUNT(seconds); i++)
        MR_TRY(run_pass(p, &seconds[i]));
    p->result->warm_ns_per_op =
        median(seconds[1], seconds[2], seconds[3]) * 1e9 / (double)p->result->events;
    p->result->warm_failed_allocations = p->failures;
    return MOOR_OK;
}

moor_status replay_passes(const replay_target *target, const trace *traces, size_t count,
                          replay_result *result)
{
    size_t slots = 0;
    *result = (replay_result){0};
    for (size_t i = 0; i < count; i++) {
        slots = mr_max(slots, traces[i].slot_count);
        result->events += traces[i].event_count;
        result->peak_live_bytes = mr_max(result->peak_live_bytes, traces[i].peak_live_bytes);
    }
    block *blocks = mr_meta_alloc(slots * sizeof *blocks);
    uint64_t *tags = mr_meta_alloc(slots * sizeof *tags);
    player p = {.target = target,
                .traces = traces,
                .trace_count = count,
                .blocks = blocks,
                .tags = target->sim != NULL ? tags : NULL,
                .result = result};
    moor_status status = blocks != NULL && tags != NULL ? run_cold(&p) : MOOR_ERR_OUT_OF_MEMORY;
    if (status == MOOR_OK)
        status = run_warm(&p);
    mr_meta_free(tags);
    mr_meta_free(blocks);
    return status;
}
