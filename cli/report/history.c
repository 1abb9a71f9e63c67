#include "report/history.h"

#include "base/util.h"

#include <stdlib.h>

#define MOST_POINTS ((size_t)1 << 18)

typedef struct sweep {
    history *past;
    const forecast *ahead;
    uint32_t *owners;  /* for each slot, its block */
    history_point now; /* the moment that is being built */
} sweep;

static void merge(history_point *into, const history_point *later)
{
    uint64_t low = mr_min(into->high - into->spread, later->high - later->spread);
    if (later->high > into->high) {
        into->high = later->high;
        into->moment = later->moment;
        into->time = later->time;
    }
    into->spread = into->high - low;
    into->reserved = mr_max(into->reserved, later->reserved);
    into->moorage = mr_max(into->moorage, later->moorage);
}

/* Takes in the segments from before event `index`. With `early`, those that come last stop at the
 * first growth, since that is for the event itself. */
static void take_segments(sweep *s, size_t index, bool early)
{
    history *past = s->past;
    while (past->segment_count < past->source->segment_count) {
        trace_segment segment = past->source->segments[past->segment_count];
        if (segment.before > index || (early && segment.before == index && !segment.released))
            return;
        s->now.reserved = segment.reserved;
        past->peak_reserved = mr_max(past->peak_reserved, segment.reserved);
        segment.before = s->now.moment;
        past->segments[past->segment_count++] = segment;
    }
}

/* Ends the present moment, just before event `index`. */
static void close_moment(sweep *s, size_t index)
{
    history *past = s->past;
    const trace *source = past->source;
    take_segments(s, index, index < source->event_count);
    while (past->failure_count < source->failure_count) {
        trace_failure failure = source->failures[past->failure_count];
        if (failure.before > index)
            break;
        failure.before = s->now.moment;
        past->failures[past->failure_count++] = failure;
        past->keys[HISTORY_LAST_FAILURE] = s->now;
    }
    if (s->now.moment % past->stride == 0)
        past->points[past->point_count++] = s->now;
    else
        merge(&past->points[past->point_count - 1], &s->now);
    if (s->now.moment == 0 || s->now.high > past->keys[HISTORY_PEAK].high)
        past->keys[HISTORY_PEAK] = s->now;
}

static void apply(sweep *s, size_t index)
{
    history *past = s->past;
    const trace *source = past->source;
    const trace_event *event = &source->events[index];
    take_segments(s, index, false);
    if (source->times != NULL)
        s->now.time = source->times[index] / 1000;
    if (s->ahead->reserved != NULL)
        s->now.moorage = s->ahead->reserved[index];
    if (event->action == TRACE_FREE) {
        history_block *block = &past->blocks[s->owners[event->slot]];
        block->life = s->now.moment - block->birth;
        s->now.high -= event->size;
        return;
    }
    size_t allocation = past->block_count;
    const trace_block *info = &source->blocks[allocation];
    s->now.high += event->size;
    s->owners[event->slot] = (uint32_t)allocation;
    past->blocks[past->block_count++] = (history_block){
        .size = event->size,
        .address = s->ahead->addresses != NULL ? s->ahead->addresses[allocation] : info->address,
        .spilled = mr_min(info->spilled, event->size),
        .birth = s->now.moment,
        .name = info->name,
        .stack = info->stack,
        .stream = event->stream};
}

static void run(sweep *s)
{
    history *past = s->past;
    const trace *source = past->source;
    for (size_t i = 0; i < source->event_count; i++) {
        if (i >= source->earlier_count) {
            close_moment(s, i);
            s->now.moment++;
        }
        apply(s, i);
    }
    close_moment(s, source->event_count);
    past->keys[HISTORY_END] = s->now;
    past->key_count = past->failure_count != 0 ? HISTORY_KEYS : HISTORY_LAST_FAILURE;
}

/* How many times `bound` must grow by `factor` to reach `value`, but at most `last`. */
static size_t class_of(uint64_t value, uint64_t bound, uint64_t factor, size_t last)
{
    size_t rank = 0;
    for (; rank < last && value > bound; bound *= factor)
        rank++;
    return rank;
}

static void fill_histogram(history *past)
{
    for (size_t i = 0; i < past->block_count; i++) {
        const history_block *block = &past->blocks[i];
        size_t size = class_of(block->size, 256, 4, HISTORY_SIZE_CLASSES - 1);
        size_t life = block->life == 0
                          ? HISTORY_LIFE_CLASSES - 1
                          : class_of((uint64_t)block->life + 1, 10, 10, HISTORY_LIFE_CLASSES - 2);
        history_bucket *bucket = &past->histogram[life * HISTORY_SIZE_CLASSES + size];
        bucket->count++;
        bucket->bytes += block->size;
    }
}

bool history_make(const trace *source, const forecast *ahead, history *made)
{
    *made = (history){.source = source,
                      .events = (uint32_t)(source->event_count - source->earlier_count),
                      .peak_moorage = ahead->peak_reserved,
                      .model_addresses = ahead->addresses != NULL};
    made->stride = made->events / MOST_POINTS + 1;
    made->points = calloc(made->events / made->stride + 1, sizeof *made->points);
    made->blocks = calloc(source->block_count + 1, sizeof *made->blocks);
    made->segments = calloc(source->segment_count + 1, sizeof *made->segments);
    made->failures = calloc(source->failure_count + 1, sizeof *made->failures);
    sweep s = {.past = made,
               .ahead = ahead,
               .owners = calloc((size_t)source->slot_count + 1, sizeof *s.owners)};
    bool ready = made->points != NULL && made->blocks != NULL && made->segments != NULL &&
                 made->failures != NULL && s.owners != NULL;
    if (ready) {
        run(&s);
        fill_histogram(made);
    }
    free(s.owners);
    return ready;
}

void history_coarsen(history *past)
{
    for (size_t i = 0; i < past->point_count; i++) {
        if (i % 2 == 0)
            past->points[i / 2] = past->points[i];
        else
            merge(&past->points[i / 2], &past->points[i]);
    }
    past->point_count = (past->point_count + 1) / 2;
    past->stride *= 2;
}

void history_destroy(history *past)
{
    free(past->blocks);
    free(past->points);
    free(past->segments);
    free(past->failures);
}
