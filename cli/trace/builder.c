#include "trace/builder.h"

#include <inttypes.h>
#include <stdlib.h>

typedef struct trace_slot {
    uint64_t size;
    uint32_t next_vacant;
    uint16_t stream;
} slot;

/* Returns NULL, and leaves the array as it was, if memory ran out. */
static void *enlarge(void *array, size_t *capacity, size_t item_size)
{
    size_t larger = *capacity + *capacity / 2 + 1024;
    array = realloc(array, larger * item_size);
    if (array != NULL)
        *capacity = larger;
    return array;
}

static bool find_stream(const trace_builder *builder, const trace_record *record, uint16_t *stream)
{
    if (record->stream <= TRACE_HANDLE_LEGACY) {
        *stream = 0;
        return true;
    }
    const uint32_t *known = record->stream == TRACE_HANDLE_PER_THREAD
                                ? trace_index_find(&builder->threads, record->thread)
                                : trace_index_find(&builder->streams, record->stream);
    if (known != NULL)
        *stream = (uint16_t)*known;
    return known != NULL;
}

static bool number_stream(trace_builder *builder, const trace_record *record, uint16_t *stream)
{
    if (find_stream(builder, record, stream))
        return true;
    size_t next = 1 + builder->streams.count + builder->threads.count;
    if (next == TRACE_MAX_STREAMS)
        return trace_refuse(builder->report, "more than the limit of %d streams",
                            TRACE_MAX_STREAMS);
    *stream = (uint16_t)next;
    bool added = record->stream == TRACE_HANDLE_PER_THREAD
                     ? trace_index_add(&builder->threads, record->thread, *stream)
                     : trace_index_add(&builder->streams, record->stream, *stream);
    return added || trace_refuse(builder->report, "out of memory");
}

static bool append(trace_builder *builder, trace_action action, uint32_t number, uint16_t stream)
{
    trace *built = &builder->built;
    if (built->event_count == TRACE_MAX_EVENTS)
        return trace_refuse(builder->report, "more than the limit of %d events", TRACE_MAX_EVENTS);
    if (built->event_count == builder->event_capacity) {
        trace_event *events = enlarge(built->events, &builder->event_capacity, sizeof *events);
        if (events == NULL)
            return trace_refuse(builder->report, "out of memory");
        built->events = events;
    }
    built->events[built->event_count++] = (trace_event){
        .size = builder->slots[number].size, .slot = number, .stream = stream, .action = action};
    return true;
}

/* The slot vacated last is taken first, which keeps a replay's table of pointers in cache. */
static bool take_slot(trace_builder *builder, uint32_t *number)
{
    if (builder->vacant != 0) {
        *number = builder->vacant - 1;
        builder->vacant = builder->slots[*number].next_vacant;
        return true;
    }
    if (builder->built.slot_count == builder->slot_capacity) {
        slot *slots = enlarge(builder->slots, &builder->slot_capacity, sizeof *slots);
        if (slots == NULL)
            return trace_refuse(builder->report, "out of memory");
        builder->slots = slots;
    }
    *number = builder->built.slot_count++;
    return true;
}

static bool release(trace_builder *builder, uint64_t pointer, uint32_t number, uint16_t stream)
{
    trace_index_remove(&builder->live, pointer);
    builder->live_bytes -= builder->slots[number].size;
    builder->slots[number].next_vacant = builder->vacant;
    builder->vacant = number + 1;
    return append(builder, TRACE_FREE, number, stream);
}

/* A block of no bytes makes no event and may share its address with any other. It is counted only
 * so that its free is not taken for another block's. */
static bool add_empty(trace_builder *builder, uint64_t pointer)
{
    uint32_t *count = trace_index_find(&builder->empty, pointer);
    if (count != NULL) {
        *count += *count != UINT32_MAX;
        return true;
    }
    return trace_index_add(&builder->empty, pointer, 1) ||
           trace_refuse(builder->report, "out of memory");
}

static bool drop_empty(trace_builder *builder, uint64_t pointer)
{
    uint32_t *count = trace_index_find(&builder->empty, pointer);
    if (count == NULL)
        return false;
    if (--*count == 0)
        trace_index_remove(&builder->empty, pointer);
    return true;
}

static bool add_allocation(trace_builder *builder, const trace_record *record)
{
    if (record->size == 0)
        return add_empty(builder, record->pointer);
    const uint32_t *live = trace_index_find(&builder->live, record->pointer);
    if (live != NULL) {
        /* An allocator hands an address out again only after its free, so this is the latest
         * moment at which the earlier block can have ended. */
        trace_warn(builder->report, TRACE_WARN_MISSING_FREE,
                   "%#" PRIx64 " is allocated again without a free; the earlier block is taken "
                   "to end here",
                   record->pointer);
        if (!release(builder, record->pointer, *live, builder->slots[*live].stream))
            return false;
    }
    uint16_t stream;
    uint32_t number;
    if (!number_stream(builder, record, &stream) || !take_slot(builder, &number))
        return false;
    if (!trace_index_add(&builder->live, record->pointer, number))
        return trace_refuse(builder->report, "out of memory");
    if (__builtin_add_overflow(builder->live_bytes, record->size, &builder->live_bytes))
        return trace_refuse(builder->report, "the live blocks add up to more than 64 bits hold");
    if (builder->live_bytes > builder->built.peak_live_bytes)
        builder->built.peak_live_bytes = builder->live_bytes;
    builder->slots[number] = (slot){.size = record->size, .stream = stream};
    return append(builder, TRACE_ALLOCATE, number, stream);
}

static bool add_free(trace_builder *builder, const trace_record *record)
{
    const uint32_t *live = trace_index_find(&builder->live, record->pointer);
    bool may_be_empty = record->sized ? record->size == 0 : live == NULL;
    if (may_be_empty && drop_empty(builder, record->pointer))
        return true;
    if (live == NULL) {
        trace_warn(builder->report, TRACE_WARN_UNKNOWN_FREE,
                   "left out a free of %#" PRIx64 ", which is not live; the log may have "
                   "started after its allocation",
                   record->pointer);
        return true;
    }
    uint64_t size = builder->slots[*live].size;
    if (record->sized && record->size != size)
        trace_warn(builder->report, TRACE_WARN_OTHER_SIZE,
                   "%#" PRIx64 " is freed as %" PRIu64 " bytes but was allocated as %" PRIu64
                   "; the allocation's size is used",
                   record->pointer, record->size, size);
    uint16_t stream;
    return number_stream(builder, record, &stream) &&
           release(builder, record->pointer, *live, stream);
}

bool trace_builder_add(trace_builder *builder, const trace_record *record)
{
    if (record->pointer != 0)
        return record->action == TRACE_ALLOCATE ? add_allocation(builder, record)
                                                : add_free(builder, record);
    if (record->action == TRACE_ALLOCATE && record->size != 0)
        trace_warn(builder->report, TRACE_WARN_NULL_BLOCK,
                   "left out an allocation of %" PRIu64 " bytes that gave a null pointer",
                   record->size);
    return true;
}

bool trace_builder_confirms(const trace_builder *builder, const trace_record *record)
{
    const uint32_t *live = trace_index_find(&builder->live, record->pointer);
    uint16_t stream;
    return record->action == TRACE_FREE && live != NULL &&
           builder->slots[*live].size == record->size && find_stream(builder, record, &stream) &&
           builder->slots[*live].stream == stream;
}

bool trace_builder_finish(trace_builder *builder, trace *out)
{
    trace_report *report = builder->report;
    report->line = 0;
    if (builder->built.event_count == 0)
        trace_set_error(report, "it holds no allocation");
    if (report->failed) {
        free(builder->built.events);
    } else {
        *out = builder->built;
        out->stream_count = (uint32_t)(1 + builder->streams.count + builder->threads.count);
        trace_copy_warnings(report, out);
    }
    free(builder->slots);
    trace_index_destroy(&builder->live);
    trace_index_destroy(&builder->empty);
    trace_index_destroy(&builder->streams);
    trace_index_destroy(&builder->threads);
    return !report->failed;
}
