#include "replay/passes.h"

#include "base/bytes.h"
#include "base/meta.h"
#include "base/util.h"

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

typedef struct player {
    const replay_target *target;
    const trace *traces;
    replay_handles *all_handles;
    size_t trace_count;
    const trace *playing;
    const replay_handles *handles; /* of that one */
    replay_block *blocks;
    mr_sim *checker; /* NULL unless kernels are being queued */
    uint64_t last_tag;
    uint64_t failures;
    unsigned pass;
    bool trial;
    const replay_observer *observer;
    replay_result *result;
    moor_pool *pools[TRACE_MAX_PLACES]; /* of the result's places */
} player;

static double now(void)
{
    struct timespec time;
    (void)clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

MR_INLINE bool is_checked(const player *p, const replay_block *b)
{
    return p->checker != NULL && mr_kind_on_device(p->playing->places[b->allocation->place].kind);
}

static MR_NOINLINE moor_status count_failure(player *p, moor_status status)
{
    if (status != MOOR_ERR_OUT_OF_MEMORY && status != MOOR_ERR_TOO_LARGE)
        return status;
    p->failures++;
    if (p->result->first_failure[0] == '\0')
        (void)snprintf(p->result->first_failure, sizeof p->result->first_failure, "%s",
                       moor_error_message());
    return p->trial ? status : MOOR_OK;
}

MR_INLINE moor_status allocate(player *p, const trace_event *event)
{
    replay_block *b = &p->blocks[event->slot];
    moor_status status = moor_alloc(p->handles->pools[event->place], event->size,
                                    p->handles->streams[event->stream], &b->pointer);
    if (MR_UNLIKELY(status != MOOR_OK))
        return count_failure(p, status);
    b->allocation = event;
    if (!is_checked(p, b))
        return MOOR_OK;
    b->tag = p->trial ? 0 : ++p->last_tag;
    b->shared = false;
    return replay_queue_write(p->checker, p->handles, b);
}

MR_INLINE moor_status release(player *p, uint32_t slot, uint16_t stream)
{
    replay_block *b = &p->blocks[slot];
    void *pointer = b->pointer;
    if (pointer == NULL)
        return MOOR_OK;
    if (is_checked(p, b))
        MR_TRY(replay_queue_last(p->checker, p->handles, b, stream));
    b->pointer = NULL;
    return moor_free(p->target->context, pointer, p->handles->streams[stream]);
}

static moor_status declare(player *p, const trace_use *use)
{
    replay_block *b = &p->blocks[use->slot];
    if (b->pointer == NULL)
        return MOOR_OK;
    if (is_checked(p, b))
        MR_TRY(replay_queue_use(p->checker, p->handles, b, use->stream));
    return moor_use(p->target->context, b->pointer, p->handles->streams[use->stream]);
}

/* With many blocks live, the player's own cache misses would be a tenth of the time. */
MR_INLINE void look_ahead(const player *p, const trace_event *event, const trace_event *end)
{
    if (end - event <= 8)
        return;
    __builtin_prefetch(&p->blocks[event[8].slot]);
    if (p->checker != NULL)
        __builtin_prefetch(p->blocks[event[4].slot].allocation);
}

/* In stretches, so that an observer costs the events between its calls nothing. */
static moor_status play_events(player *p, size_t from, size_t to)
{
    const replay_observer *observer = p->observer;
    const trace_event *events = p->playing->events;
    while (from != to) {
        size_t next_call =
            observer != NULL ? (from / observer->every + 1) * observer->every : SIZE_MAX;
        size_t stop = mr_min(next_call, to);
        for (const trace_event *event = events + from; event != events + stop; event++) {
            look_ahead(p, event, events + to);
            MR_TRY(event->action == TRACE_ALLOCATE ? allocate(p, event)
                                                   : release(p, event->slot, event->stream));
        }
        if (observer != NULL && stop == next_call)
            observer->callback(observer->user,
                               &(replay_view){p->playing, p->handles, p->blocks, stop, p->pass});
        from = stop;
    }
    return MOOR_OK;
}

/* The program needed this block too. How long it would have kept it is unknown. */
static moor_status repeat_request(player *p, const trace_failure *failure)
{
    moor_stream *stream = p->handles->streams[failure->stream];
    void *pointer;
    if (failure->outcome != TRACE_FATAL || (p->observer != NULL && p->observer->no_fatal_requests))
        return MOOR_OK;
    p->result->fatal_request = mr_max(p->result->fatal_request, failure->size);
    moor_status status =
        moor_alloc(p->handles->pools[failure->place], failure->size, stream, &pointer);
    if (status == MOOR_ERR_TOO_LARGE)
        status = mr_fail(status, "the traced program asked for %s, which no device holds",
                         MR_BYTES(failure->size));
    return status == MOOR_OK ? moor_free(p->target->context, pointer, stream)
                             : count_failure(p, status);
}

static moor_status play(player *p, const trace *played)
{
    size_t use = 0;
    size_t failure = 0;
    for (size_t from = 0;;) {
        size_t to_use = use < played->use_count ? played->uses[use].before : SIZE_MAX;
        size_t to_failure =
            failure < played->failure_count ? played->failures[failure].before : SIZE_MAX;
        size_t to = mr_min(mr_min(to_use, to_failure), played->event_count);
        MR_TRY(play_events(p, from, to));
        from = to;
        if (to == to_use)
            MR_TRY(declare(p, &played->uses[use++]));
        else if (to == to_failure)
            MR_TRY(repeat_request(p, &played->failures[failure++]));
        else
            return MOOR_OK;
    }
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
    p->pass++;
    for (size_t i = 0; i < p->trace_count; i++) {
        p->playing = &p->traces[i];
        p->handles = &p->all_handles[i];
        double start = now();
        moor_status status = play(p, &p->traces[i]);
        *seconds += now() - start;
        /* After a trial's failure too, or MOORAGE_CHECK would list them as leaks. */
        if (status == MOOR_OK || p->failures != 0)
            MR_TRY(release_leftovers(p, &p->traces[i]));
        MR_TRY(status);
    }
    return MOOR_OK;
}

/* Several traces may share a pool. Its row has the largest of their peaks. */
static moor_status count_place(player *p, moor_pool *pool, const trace_place *place)
{
    replay_result *result = p->result;
    moor_stats stats = MOOR_STATS_INIT;
    size_t at = 0;
    while (at < result->place_count && p->pools[at] != pool)
        at++;
    replay_place *row = &result->places[at];
    uint64_t peak = replay_peak_of(place);
    row->place.peak_live_bytes = mr_max(row->place.peak_live_bytes, peak);
    result->partial |= place->partial;
    if (at < result->place_count)
        return MOOR_OK;
    MR_TRY(moor_pool_stats(pool, &stats));
    p->pools[result->place_count++] = pool;
    *row = (replay_place){.place = *place, .peak_reserved = stats.peak_reserved};
    row->place.peak_live_bytes = peak;
    result->pages_moved += stats.pages_moved;
    result->limit = mr_max(result->limit, stats.limit);
    /* The backend counts only device memory. */
    if (!mr_kind_on_device(place->kind))
        result->driver.peak_physical += stats.peak_reserved;
    return MOOR_OK;
}

static moor_status count_places(player *p)
{
    for (size_t i = 0; i < p->trace_count; i++) {
        for (uint32_t place = 0; place < p->traces[i].place_count; place++)
            MR_TRY(count_place(p, p->all_handles[i].pools[place], &p->traces[i].places[place]));
    }
    return MOOR_OK;
}

static moor_status run_cold(player *p)
{
    replay_result *result = p->result;
    uint64_t setup_calls = replay_target_read(p->target).calls;
    MR_TRY(run_pass(p, &result->cold_seconds));
    result->driver = replay_target_read(p->target);
    result->driver.calls -= setup_calls;
    result->failed_allocations = p->failures;
    MR_TRY(count_places(p));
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

/* The second pass still settles the heap, so the figure comes from the three after it. In a long
 * trace, that is lost in the rest of one pass. */
static moor_status run_warm(player *p)
{
    double seconds[4];
    bool once = p->result->events > REPLAY_LONG;
    p->checker = NULL;
    p->failures = 0;
    for (size_t i = 0; i < (once ? 1 : MR_COUNT(seconds)); i++)
        MR_TRY(run_pass(p, &seconds[i]));
    double typical = once ? seconds[0] : median(seconds[1], seconds[2], seconds[3]);
    p->result->warm_ns_per_op = typical * 1e9 / (double)mr_max(p->result->events, 1);
    p->result->warm_failed_allocations = p->failures;
    return MOOR_OK;
}

static moor_status set_late_limit(const player *p)
{
    for (size_t i = 0; i < p->trace_count; i++) {
        for (uint32_t place = 0; place < p->traces[i].place_count; place++) {
            if (mr_kind_on_device(p->traces[i].places[place].kind))
                MR_TRY(moor_pool_set_limit(p->all_handles[i].pools[place], p->target->late_limit));
        }
    }
    return MOOR_OK;
}

static moor_status run_all(player *p)
{
    if (p->blocks == NULL || p->all_handles == NULL)
        return MOOR_ERR_OUT_OF_MEMORY;
    for (size_t i = 0; i < p->trace_count; i++)
        MR_TRY(replay_handles_make(p->target, &p->traces[i], &p->all_handles[i]));
    MR_TRY(run_cold(p));
    if (p->target->late_limit != 0)
        MR_TRY(set_late_limit(p));
    if (p->observer == NULL || !p->observer->one_pass)
        MR_TRY(run_warm(p));
    /* Over all passes, as the verdict is. */
    for (size_t i = 0; i < p->result->place_count; i++) {
        moor_stats stats = MOOR_STATS_INIT;
        MR_TRY(moor_pool_stats(p->pools[i], &stats));
        p->result->peak_spilled += stats.peak_spilled;
    }
    return MOOR_OK;
}

static void count_skipped(const trace *played, replay_result *result)
{
    for (size_t i = 0; i < played->failure_count; i++) {
        const trace_failure *failure = &played->failures[i];
        if (failure->outcome == TRACE_FATAL)
            continue;
        result->skipped_failures++;
        result->largest_skipped = mr_max(result->largest_skipped, failure->size);
        result->doubtful |= failure->outcome == TRACE_DOUBTFUL;
    }
}

static moor_status replay(const replay_target *target, const trace *traces, size_t count,
                          const replay_observer *observer, bool trial, replay_result *result)
{
    size_t slots = 1;
    *result = (replay_result){0};
    for (size_t i = 0; i < count; i++) {
        slots = mr_max(slots, traces[i].slot_count);
        count_skipped(&traces[i], result);
        result->events += traces[i].event_count;
        result->peak_live_bytes = mr_max(result->peak_live_bytes,
                                         mr_max(traces[i].peak_live_bytes, traces[i].fatal_bytes));
    }
    player p = {.target = target,
                .traces = traces,
                .all_handles = mr_meta_alloc(count * sizeof(replay_handles)),
                .trace_count = count,
                .blocks = mr_meta_alloc(slots * sizeof(replay_block)),
                .checker = target->sim,
                .trial = trial,
                .observer = observer,
                .result = result};
    moor_status status = run_all(&p);
    for (size_t i = 0; p.all_handles != NULL && i < count; i++)
        replay_handles_destroy(&p.all_handles[i]);
    mr_meta_free(p.all_handles);
    mr_meta_free(p.blocks);
    return status;
}

moor_status replay_passes(const replay_target *target, const trace *traces, size_t count,
                          replay_result *result)
{
    return replay(target, traces, count, NULL, false, result);
}

moor_status replay_observed(const replay_target *target, const trace *traces, size_t count,
                            const replay_observer *observer, replay_result *result)
{
    return replay(target, traces, count, observer, false, result);
}

moor_status replay_open_for(replay_settings settings, const trace *traces, size_t count,
                            replay_target *target)
{
    size_t stream_count = 1;
    for (size_t i = 0; i < count; i++) {
        int devices = replay_devices_needed(&traces[i]);
        settings.devices = devices > settings.devices ? devices : settings.devices;
        stream_count = mr_max(stream_count, traces[i].stream_count);
    }
    return replay_target_open(&settings, stream_count, target);
}

moor_status replay_trial(replay_settings settings, const trace *traces, size_t count,
                         replay_observer observer, replay_result *result)
{
    replay_target target;
    mr_sim_verdict verdict;
    char cause[MR_MESSAGE_SIZE];
    *result = (replay_result){0};
    settings.backend = "sim";
    (void)unsetenv("MOORAGE_LIMIT");
    (void)unsetenv("MOORAGE_SPILL");
    MR_TRY(replay_open_for(settings, traces, count, &target));
    moor_status status = replay(&target, traces, count, &observer, true, result);
    (void)snprintf(cause, sizeof cause, "%s",
                   result->first_failure[0] != '\0' ? result->first_failure : moor_error_message());
    (void)replay_target_close(&target, &verdict);
    return status == MOOR_OK ? MOOR_OK : mr_fail(status, "%s", cause);
}
