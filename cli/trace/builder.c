#include "trace/builder.h"

#include "trace/fatal.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define LONGEST_NAME 256

typedef struct slot {
    uint64_t size;
    uint32_t block; /* or, in a vacant slot, the next vacant one plus 1 */
    uint16_t stream;
    uint8_t place;
} slot;

static slot *slot_at(const trace_builder *builder, uint32_t number)
{
    return TRACE_AT(&builder->slots, slot, number);
}

/* Exact in space 0. Two spaces share a key by a chance of one in 2^64. */
static uint64_t key_of(const trace_record *record)
{
    return record->space == 0 ? record->pointer : record->pointer ^ trace_mix(record->space);
}

static bool has_room(trace_builder *builder, const trace_array *array)
{
    return array->count < TRACE_MAX_EVENTS ||
           trace_refuse(builder->report, "more than the limit of %d events", TRACE_MAX_EVENTS);
}

/* Clocks get set back, and threads log a little out of turn. The order of the log is what counts.
 */
static bool append_time(trace_builder *builder, const trace_record *record)
{
    builder->untimed |= !record->timed;
    if (builder->lean || builder->untimed)
        return true;
    uint64_t *time = TRACE_PUSH(&builder->times, uint64_t, builder->report);
    if (time == NULL)
        return false;
    if (builder->times.count == 1) {
        builder->first_time = record->time;
        *time = 0;
    } else {
        bool later = record->time > builder->first_time + time[-1];
        *time = later ? record->time - builder->first_time : time[-1];
    }
    return true;
}

static bool append(trace_builder *builder, const trace_record *record, trace_action action,
                   uint32_t number, uint16_t stream)
{
    if (!has_room(builder, &builder->events))
        return false;
    trace_event *event = TRACE_PUSH(&builder->events, trace_event, builder->report);
    if (event == NULL)
        return false;
    const slot *held = slot_at(builder, number);
    *event = (trace_event){.size = held->size,
                           .slot = number,
                           .stream = stream,
                           .action = action,
                           .place = held->place};
    return append_time(builder, record);
}

/* The slot vacated last is taken first, which keeps a replay's table of pointers in cache. */
static bool take_slot(trace_builder *builder, uint32_t *number)
{
    if (builder->vacant != 0) {
        *number = builder->vacant - 1;
        builder->vacant = slot_at(builder, *number)->block;
        return true;
    }
    *number = (uint32_t)builder->slots.count;
    return TRACE_PUSH(&builder->slots, slot, builder->report) != NULL;
}

static bool release(trace_builder *builder, const trace_record *record, uint32_t number,
                    uint16_t stream)
{
    slot *held = slot_at(builder, number);
    trace_index_remove(&builder->live, key_of(record));
    builder->live_bytes -= held->size;
    builder->live_by_place[held->place] -= held->size;
    held->block = builder->vacant;
    builder->vacant = number + 1;
    return append(builder, record, TRACE_FREE, number, stream);
}

/* A block of no bytes makes no event and may share its address with any other. It is counted only
 * so that its free is not taken for another block's. */
static bool add_empty(trace_builder *builder, uint64_t key)
{
    uint32_t *count = trace_index_find(&builder->empty, key);
    if (count != NULL) {
        *count += *count != UINT32_MAX;
        return true;
    }
    return trace_index_add(&builder->empty, key, 1) ||
           trace_refuse(builder->report, "out of memory");
}

static bool drop_empty(trace_builder *builder, uint64_t key)
{
    uint32_t *count = trace_index_find(&builder->empty, key);
    if (count == NULL)
        return false;
    if (--*count == 0)
        trace_index_remove(&builder->empty, key);
    return true;
}

static bool number_place(trace_builder *builder, const trace_record *record, uint8_t *place)
{
    return trace_number_place(&builder->places, record->kind, record->device, place,
                              builder->report);
}

static bool number_stream(trace_builder *builder, const trace_record *record, uint8_t place,
                          uint16_t *stream)
{
    return trace_number_stream(&builder->places, place, &record->stream, stream, builder->report);
}

static bool count_live(trace_builder *builder, const slot *held)
{
    if (__builtin_add_overflow(builder->live_bytes, held->size, &builder->live_bytes))
        return trace_refuse(builder->report, "the live blocks add up to more than 64 bits hold");
    if (builder->live_bytes > builder->built.peak_live_bytes)
        builder->built.peak_live_bytes = builder->live_bytes;
    trace_place *place = TRACE_AT(&builder->places.places, trace_place, held->place);
    uint64_t here = builder->live_by_place[held->place] += held->size;
    if (here > place->peak_live_bytes)
        place->peak_live_bytes = here;
    return true;
}

static bool append_block(trace_builder *builder, const trace_record *record)
{
    if (builder->lean)
        return true;
    trace_block *block = TRACE_PUSH(&builder->blocks, trace_block, builder->report);
    if (block != NULL)
        *block = (trace_block){.address = record->pointer,
                               .spilled = record->spilled,
                               .name = record->name,
                               .stack = record->stack,
                               .quarter = record->quarter};
    return block != NULL;
}

static bool add_allocation(trace_builder *builder, const trace_record *record)
{
    if (record->size == 0)
        return add_empty(builder, key_of(record));
    const uint32_t *live = trace_index_find(&builder->live, key_of(record));
    if (live != NULL) {
        /* An allocator hands an address out again only after its free, so this is the latest
         * moment at which the earlier block can have ended. */
        trace_warn(builder->report, TRACE_WARN_MISSING_FREE,
                   "%#" PRIx64 " is allocated again without a free; the earlier block is taken "
                   "to end here",
                   record->pointer);
        if (!release(builder, record, *live, slot_at(builder, *live)->stream))
            return false;
    }
    slot held = {.size = record->size, .block = (uint32_t)builder->blocks.count};
    uint32_t number;
    if (!number_place(builder, record, &held.place) ||
        !number_stream(builder, record, held.place, &held.stream) || !take_slot(builder, &number))
        return false;
    if (!trace_index_add(&builder->live, key_of(record), number))
        return trace_refuse(builder->report, "out of memory");
    *slot_at(builder, number) = held;
    return count_live(builder, &held) && append_block(builder, record) &&
           append(builder, record, TRACE_ALLOCATE, number, held.stream);
}

static bool add_free(trace_builder *builder, const trace_record *record)
{
    const uint32_t *live = trace_index_find(&builder->live, key_of(record));
    bool may_be_empty = record->sized ? record->size == 0 : live == NULL;
    if (may_be_empty && drop_empty(builder, key_of(record)))
        return true;
    if (live == NULL) {
        trace_warn(builder->report, TRACE_WARN_UNKNOWN_FREE,
                   "left out a free of %#" PRIx64 ", which is not live; the log may have "
                   "started after its allocation",
                   record->pointer);
        return true;
    }
    const slot *held = slot_at(builder, *live);
    if (record->sized && record->size != held->size)
        trace_warn(builder->report, TRACE_WARN_OTHER_SIZE,
                   "%#" PRIx64 " is freed as %" PRIu64 " bytes but was allocated as %" PRIu64
                   "; the allocation's size is used",
                   record->pointer, record->size, held->size);
    uint16_t stream;
    return number_stream(builder, record, held->place, &stream) &&
           release(builder, record, *live, stream);
}

bool trace_builder_add(trace_builder *builder, const trace_record *record)
{
    if (key_of(record) != 0)
        return record->action == TRACE_ALLOCATE ? add_allocation(builder, record)
                                                : add_free(builder, record);
    if (record->action == TRACE_ALLOCATE && record->size != 0)
        trace_warn(builder->report, TRACE_WARN_NULL_BLOCK,
                   "left out an allocation of %" PRIu64 " bytes that gave a null pointer",
                   record->size);
    return true;
}

bool trace_builder_use(trace_builder *builder, const trace_record *record)
{
    const uint32_t *live = trace_index_find(&builder->live, key_of(record));
    if (live == NULL)
        return true;
    trace_use use = {.before = (uint32_t)builder->events.count, .slot = *live};
    if (!has_room(builder, &builder->uses) ||
        !number_stream(builder, record, slot_at(builder, *live)->place, &use.stream))
        return false;
    trace_use *added = TRACE_PUSH(&builder->uses, trace_use, builder->report);
    if (added != NULL)
        *added = use;
    return added != NULL;
}

static trace_block *live_block(const trace_builder *builder, const trace_record *record)
{
    const uint32_t *live = trace_index_find(&builder->live, key_of(record));
    if (live == NULL || builder->lean)
        return NULL;
    return TRACE_AT(&builder->blocks, trace_block, slot_at(builder, *live)->block);
}

void trace_builder_rename(trace_builder *builder, const trace_record *record)
{
    trace_block *block = live_block(builder, record);
    if (block != NULL)
        block->name = record->name;
}

void trace_builder_spill(trace_builder *builder, const trace_record *record)
{
    trace_block *block = live_block(builder, record);
    if (block != NULL)
        block->spilled = record->spilled;
}

bool trace_builder_segment(trace_builder *builder, const trace_record *record)
{
    trace_segment segment = {.address = record->pointer,
                             .size = record->size,
                             .before = (uint32_t)builder->events.count,
                             .released = record->action == TRACE_FREE};
    if (!has_room(builder, &builder->segments) || !number_place(builder, record, &segment.place))
        return false;
    uint64_t *reserved = &builder->reserved_by_place[segment.place];
    if (segment.released)
        *reserved -= segment.size < *reserved ? segment.size : *reserved;
    else if (__builtin_add_overflow(*reserved, segment.size, reserved))
        return trace_refuse(builder->report, "the segments add up to more than 64 bits hold");
    if (builder->lean)
        return true;
    segment.reserved = *reserved;
    trace_segment *added = TRACE_PUSH(&builder->segments, trace_segment, builder->report);
    if (added != NULL)
        *added = segment;
    return added != NULL;
}

bool trace_builder_failure(trace_builder *builder, const trace_record *record)
{
    trace_failure failure = {.size = record->size,
                             .device_free = record->device_free,
                             .before = (uint32_t)builder->events.count,
                             .stack = record->stack,
                             .name = record->name};
    if (!has_room(builder, &builder->failures) || !number_place(builder, record, &failure.place))
        return false;
    if (!trace_find_stream(&builder->places, failure.place, &record->stream, &failure.stream))
        failure.stream = 0;
    trace_failure *added = TRACE_PUSH(&builder->failures, trace_failure, builder->report);
    if (added != NULL)
        *added = failure;
    return added != NULL;
}

uint32_t trace_builder_name(trace_builder *builder, const char *text, size_t length)
{
    char name[LONGEST_NAME];
    if (builder->lean)
        return 0;
    length = length < sizeof name ? length : sizeof name;
    memcpy(name, text, length);
    trace_clean_text(name, length);
    return trace_strings_add(&builder->strings, name, length, builder->report);
}

void trace_builder_mark_partial(trace_builder *builder)
{
    for (size_t i = 0; i < builder->places.places.count; i++)
        TRACE_AT(&builder->places.places, trace_place, i)->partial = true;
}

bool trace_builder_is_live(const trace_builder *builder, const trace_record *record)
{
    return trace_index_find(&builder->live, key_of(record)) != NULL;
}

bool trace_builder_confirms(const trace_builder *builder, const trace_record *record)
{
    const uint32_t *live = trace_index_find(&builder->live, key_of(record));
    if (record->action != TRACE_FREE || live == NULL)
        return false;
    const slot *held = slot_at(builder, *live);
    uint16_t stream;
    return held->size == record->size &&
           trace_find_stream(&builder->places, held->place, &record->stream, &stream) &&
           held->stream == stream;
}

static void hand_over(trace_builder *builder)
{
    trace *built = &builder->built;
    built->events = builder->events.items;
    built->event_count = builder->events.count;
    built->slot_count = (uint32_t)builder->slots.count;
    built->uses = builder->uses.items;
    built->use_count = builder->uses.count;
    built->blocks = builder->blocks.items;
    built->block_count = builder->blocks.count;
    built->segments = builder->segments.items;
    built->segment_count = builder->segments.count;
    built->failures = builder->failures.items;
    built->failure_count = builder->failures.count;
    if (builder->untimed)
        free(builder->times.items);
    else
        built->times = builder->times.items;
    trace_places_hand_over(&builder->places, built);
    trace_strings_hand_over(&builder->strings, built);
    trace_copy_warnings(builder->report, built);
    free(builder->slots.items);
    trace_index_destroy(&builder->live);
    trace_index_destroy(&builder->empty);
}

bool trace_builder_finish(trace_builder *builder, trace *out)
{
    trace_report *report = builder->report;
    report->line = 0;
    if (builder->events.count == 0 && builder->failures.count == 0)
        trace_set_error(report, "it holds no allocation");
    (void)trace_builder_name(builder, "", 0);
    /* A recording starts with its program, so there an unknown free is a bad pointer. */
    if (report->counts[TRACE_WARN_CUT] != 0 || report->counts[TRACE_WARN_GAP] != 0 ||
        (report->counts[TRACE_WARN_UNKNOWN_FREE] != 0 &&
         builder->built.origin != TRACE_FROM_MOORAGE))
        trace_builder_mark_partial(builder);
    hand_over(builder);
    if (report->failed) {
        trace_destroy(&builder->built);
        return false;
    }
    trace_find_fatal(&builder->built, builder->live_by_place);
    *out = builder->built;
    return true;
}
