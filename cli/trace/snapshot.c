/* A snapshot has the allocator's last state, and for each device the history that led there.
 * Pinned memory has the same under other keys, and no device. The history may begin late, so the
 * first state is worked out from both:
 * - a block was there if its first entry is a free, or if it is in the last state and has no entry;
 * - addresses were reserved if they are at the end, once the history's changes are undone.
 * A block ends when PyTorch could use it again, which may be long after the tensor has gone. */
#include "trace/snapshot.h"

#include "trace/frames.h"

#include <stdlib.h>

typedef enum entry_type {
    ALLOCATE,
    FREE_REQUESTED,
    FREE,
    RESERVE,
    RELEASE,
    FAIL,
    ANNOTATE,
    NOTHING,
    UNKNOWN
} entry_type;

typedef struct entry {
    entry_type type;
    pickle_value source;
    trace_record record;
} entry;

/* Where the count of segments over an address changes. */
typedef struct edge {
    uint64_t address;
    int device;
    int change;
} edge;

typedef struct history {
    pickle_list entries;
    int device;
    entry_type ends_block; /* FREE, unless the recording was told to skip those */
    size_t done;
    entry next;
} history;

typedef struct reader {
    pickle data;
    trace_builder *builder;
    trace_report *report;
    trace_frames frames;
    history histories[TRACE_MAX_DEVICES + 1];
    size_t history_count;
    trace_record start; /* has the time of the first entry */
    trace_index seen;
    trace_array edges;
    /* A list may be shared, but no real snapshot is larger than the values it was written from. */
    size_t budget;
} reader;

static pickle_value get(const reader *r, pickle_value dict, const char *key)
{
    return pickle_get(&r->data, dict, key);
}

static bool optional(const reader *r, pickle_value dict, const char *key, uint64_t *number)
{
    pickle_value value = get(r, dict, key);
    return value == PICKLE_NONE || pickle_as_number(&r->data, value, number) ||
           trace_refuse(r->report, "its \"%s\" is not a whole number from 0 to 2^64", key);
}

static bool required(const reader *r, pickle_value dict, const char *key, uint64_t *number)
{
    if (get(r, dict, key) == PICKLE_NONE)
        return trace_refuse(r->report, "it has no \"%s\"", key);
    return optional(r, dict, key, number);
}

/* None is an empty list. */
static bool take_list(reader *r, pickle_value value, const char *what, pickle_list *list)
{
    *list = pickle_as_list(&r->data, value);
    if (value != PICKLE_NONE && pickle_type_of(value) != PICKLE_LIST)
        return trace_refuse(r->report, "%s is not a list", what);
    if (list->count > r->budget)
        return trace_refuse(r->report, "it uses one list over and over, as no snapshot does");
    r->budget -= list->count;
    return true;
}

static entry_type type_of(const reader *r, pickle_value action)
{
    static const struct {
        const char *name;
        entry_type type;
    } types[] = {{"alloc", ALLOCATE},
                 {"free_requested", FREE_REQUESTED},
                 {"free_completed", FREE},
                 {"free", FREE},
                 {"segment_alloc", RESERVE},
                 {"segment_map", RESERVE},
                 {"segment_free", RELEASE},
                 {"segment_unmap", RELEASE},
                 {"oom", FAIL},
                 {"annotate", ANNOTATE},
                 {"snapshot", NOTHING}};
    for (size_t i = 0; i < sizeof types / sizeof types[0]; i++) {
        if (pickle_is(&r->data, action, types[i].name))
            return types[i].type;
    }
    return UNKNOWN;
}

static trace_record record_on(int device)
{
    return (trace_record){.kind = device == TRACE_NO_DEVICE ? MOOR_PINNED : MOOR_DEVICE,
                          .device = device,
                          .space = (uint32_t)device};
}

static bool read_entry(reader *r, const history *h, size_t index, entry *read)
{
    pickle_value source = h->entries.items[index];
    pickle_value action = get(r, source, "action");
    trace_record *record = &read->record;
    *read = (entry){.type = type_of(r, action), .source = source, .record = record_on(h->device)};
    r->report->unit = "history entry";
    r->report->line = index + 1;
    if (pickle_type_of(action) != PICKLE_TEXT)
        return trace_refuse(r->report, "it has no \"action\"");
    if (read->type == h->ends_block)
        read->type = FREE;
    record->action = read->type == FREE || read->type == RELEASE ? TRACE_FREE : TRACE_ALLOCATE;
    record->sized = true;
    record->timed = pickle_as_number(&r->data, get(r, source, "time_us"), &record->time) &&
                    !__builtin_mul_overflow(record->time, 1000, &record->time);
    if (read->type == FAIL)
        (void)pickle_as_number(&r->data, get(r, source, "device_free"), &record->device_free);
    return read->type >= NOTHING ||
           ((read->type == FAIL || required(r, source, "addr", &record->pointer)) &&
            required(r, source, "size", &record->size) &&
            optional(r, source, "stream", &record->stream.value));
}

static void label(reader *r, pickle_value source, trace_record *record)
{
    pickle_text name = pickle_as_text(&r->data, get(r, source, "user_metadata"));
    record->name = trace_builder_name(r->builder, name.chars, name.length);
    record->stack = trace_frames_number(&r->frames, get(r, source, "frames"));
}

static bool add_edges(reader *r, const trace_record *range, int change)
{
    if (range->size > UINT64_MAX - range->pointer)
        return trace_refuse(r->report, "it ends past the last address");
    edge *pair = trace_array_extend(&r->edges, sizeof *pair, 2, r->report);
    if (pair == NULL)
        return false;
    pair[0] = (edge){range->pointer, range->device, change};
    pair[1] = (edge){range->pointer + range->size, range->device, -change};
    return true;
}

/* Whether the block has not been met before. Devices can have the same addresses. */
static bool mark_seen(reader *r, const trace_record *block)
{
    uint64_t key = block->pointer ^ trace_mix((uint64_t)block->device);
    return trace_index_find(&r->seen, key) == NULL &&
           (trace_index_add(&r->seen, key, 0) || trace_refuse(r->report, "out of memory"));
}

static bool add_earlier(reader *r, trace_record block)
{
    block.action = TRACE_ALLOCATE;
    block.timed = r->start.timed;
    block.time = r->start.time;
    return trace_builder_add(r->builder, &block);
}

static bool scan_history(reader *r, const history *h)
{
    for (size_t i = 0; i < h->entries.count && !r->report->failed; i++) {
        entry read;
        if (!read_entry(r, h, i, &read))
            return false;
        if (read.type == RESERVE || read.type == RELEASE)
            (void)add_edges(r, &read.record, read.type == RESERVE ? -1 : 1);
        else if (read.type == ALLOCATE)
            (void)mark_seen(r, &read.record);
        else if (read.type == FREE && mark_seen(r, &read.record))
            (void)add_earlier(r, read.record);
    }
    return !r->report->failed;
}

/* Before PyTorch 2.1, blocks had no address, and a "history" had what was asked for. */
static bool scan_block(reader *r, pickle_value source, trace_record *block)
{
    pickle_list past = pickle_as_list(&r->data, get(r, source, "history"));
    pickle_value origin = past.count != 0 ? past.items[0] : source;
    pickle_value state = get(r, source, "state");
    uint64_t occupied = 0;
    if (!required(r, source, "size", &occupied) || !optional(r, source, "address", &block->pointer))
        return false;
    trace_record live = *block;
    block->pointer += occupied;
    if (pickle_is(&r->data, state, "inactive"))
        return true;
    if (!pickle_is(&r->data, state, "active_allocated") &&
        !pickle_is(&r->data, state, "active_pending_free") &&
        !pickle_is(&r->data, state, "active_awaiting_free"))
        return trace_refuse(r->report, "a block's \"state\" is missing or unknown");
    live.size = occupied;
    if (!optional(r, origin, "real_size", &live.size) ||
        !optional(r, source, "requested_size", &live.size))
        return false;
    if (mark_seen(r, &live)) {
        label(r, origin, &live);
        (void)add_earlier(r, live);
    }
    return !r->report->failed;
}

static bool scan_segment(reader *r, pickle_value source, bool pinned)
{
    uint64_t device = 0;
    pickle_list blocks;
    if (!pinned && !optional(r, source, "device", &device))
        return false;
    if (device >= TRACE_MAX_DEVICES)
        return trace_refuse(r->report, "its device is past the limit of %d devices",
                            TRACE_MAX_DEVICES);
    trace_record range = record_on(pinned ? TRACE_NO_DEVICE : (int)device);
    if (!required(r, source, "address", &range.pointer) ||
        !required(r, source, "total_size", &range.size) ||
        !optional(r, source, "stream", &range.stream.value) ||
        !take_list(r, get(r, source, "blocks"), "\"blocks\"", &blocks))
        return false;
    bool ok = add_edges(r, &range, 1);
    for (size_t i = 0; ok && i < blocks.count; i++)
        ok = scan_block(r, blocks.items[i], &range);
    return ok;
}

static int by_address(const void *left, const void *right)
{
    const edge *a = left;
    const edge *b = right;
    if (a->device != b->device)
        return a->device - b->device;
    return (a->address > b->address) - (a->address < b->address);
}

static bool add_earlier_segments(reader *r)
{
    edge *edges = r->edges.items;
    if (r->edges.count != 0)
        qsort(edges, r->edges.count, sizeof *edges, by_address);
    int64_t cover = 0;
    /* A device's changes add up to 0, so no range runs on into the next device. */
    for (size_t i = 0; i + 1 < r->edges.count; i++) {
        cover += edges[i].change;
        trace_record range = record_on(edges[i].device);
        range.pointer = edges[i].address;
        range.size = edges[i + 1].address - edges[i].address;
        if (cover > 0 && range.size != 0 && !trace_builder_segment(r->builder, &range))
            return false;
    }
    return true;
}

/* The history with the earliest entry still to come, or NULL. */
static history *earliest(reader *r)
{
    history *first = NULL;
    for (history *h = r->histories; h != r->histories + r->history_count; h++) {
        if (h->done < h->entries.count &&
            (first == NULL || h->next.record.time < first->next.record.time))
            first = h;
    }
    return first;
}

static bool look_ahead(reader *r, history *h)
{
    return h->done == h->entries.count || read_entry(r, h, h->done, &h->next);
}

static void play(reader *r, entry *now)
{
    if (now->type == ALLOCATE || now->type == FAIL || now->type == ANNOTATE)
        label(r, now->source, &now->record);
    if (now->type == ALLOCATE || now->type == FREE) {
        (void)trace_builder_add(r->builder, &now->record);
    } else if (now->type == RESERVE || now->type == RELEASE) {
        (void)trace_builder_segment(r->builder, &now->record);
    } else if (now->type == FAIL) {
        (void)trace_builder_failure(r->builder, &now->record);
    } else if (now->type == ANNOTATE && now->record.name != 0) {
        trace_builder_rename(r->builder, &now->record);
    } else if (now->type == UNKNOWN) {
        pickle_text name = pickle_as_text(&r->data, get(r, now->source, "action"));
        trace_warn(r->report, TRACE_WARN_NOT_MODELLED, "left out the unknown action \"%.*s\"",
                   name.length < 40 ? (int)name.length : 40, name.chars);
    }
}

static bool open_history(reader *r, pickle_value entries, int device)
{
    history *h = &r->histories[r->history_count++];
    *h = (history){.device = device, .ends_block = FREE_REQUESTED};
    r->report->line = 0;
    if (!take_list(r, entries, "a history", &h->entries))
        return false;
    for (size_t i = 0; i < h->entries.count && h->ends_block != FREE; i++) {
        if (type_of(r, get(r, h->entries.items[i], "action")) == FREE)
            h->ends_block = FREE;
    }
    return look_ahead(r, h);
}

static bool open_histories(reader *r)
{
    pickle_list devices;
    if (!take_list(r, get(r, r->data.root, "device_traces"), "\"device_traces\"", &devices))
        return false;
    if (devices.count > TRACE_MAX_DEVICES)
        return trace_refuse(r->report, "it has more than the limit of %d devices",
                            TRACE_MAX_DEVICES);
    for (size_t device = 0; device < devices.count; device++) {
        if (!open_history(r, devices.items[device], (int)device))
            return false;
    }
    if (!open_history(r, get(r, r->data.root, "host_traces"), TRACE_NO_DEVICE))
        return false;
    r->report->line = 0;
    if (earliest(r) != NULL)
        r->start = earliest(r)->next.record;
    else
        trace_warn(r->report, TRACE_WARN_NO_HISTORY,
                   "the snapshot has no history, so only its last state is seen, and the run's "
                   "peak is unknown; call "
                   "torch.cuda.memory._record_memory_history() early in the program");
    return true;
}

static bool scan_segments(reader *r, pickle_list segments, bool pinned)
{
    r->report->unit = pinned ? "host segment" : "segment";
    for (size_t i = 0; i < segments.count; i++) {
        r->report->line = i + 1;
        if (!scan_segment(r, segments.items[i], pinned))
            return false;
    }
    return true;
}

static bool add_first_state(reader *r, pickle_list segments, pickle_list host_segments)
{
    for (size_t i = 0; i < r->history_count; i++) {
        if (!scan_history(r, &r->histories[i]))
            return false;
    }
    if (!scan_segments(r, segments, false) || !scan_segments(r, host_segments, true))
        return false;
    r->report->line = 0;
    r->builder->built.earlier_count = r->builder->events.count;
    if (!add_earlier_segments(r))
        return false;
    /* They are known only now, but were there before the blocks in them. */
    for (size_t i = 0; i < r->builder->segments.count; i++)
        TRACE_AT(&r->builder->segments, trace_segment, i)->before = 0;
    if (r->builder->places.places.count != 0 && earliest(r) != NULL)
        trace_warn(r->report, TRACE_WARN_NO_HISTORY,
                   "memory was in use before the history began, so the run's peak is unknown; call "
                   "torch.cuda.memory._record_memory_history() early in the program, with room "
                   "for all of its entries");
    trace_builder_mark_partial(r->builder);
    return true;
}

/* Why the pickle is some other data, or NULL. A snapshot that is only damaged gets the place. */
static const char *other_data(const reader *r, pickle_value listed)
{
    if (listed == PICKLE_NONE)
        return "it has no \"segments\"";
    pickle_list list = pickle_as_list(&r->data, listed);
    if (list.count == 0)
        return listed == r->data.root ? "it is an empty list" : NULL;
    if (get(r, list.items[0], "total_size") != PICKLE_NONE ||
        get(r, list.items[0], "blocks") != PICKLE_NONE)
        return NULL;
    return listed == r->data.root ? "it is a list of other things than segments of memory"
                                  : "its \"segments\" are not segments of memory";
}

static void read_all(reader *r)
{
    /* torch.cuda.memory_snapshot() gives the segments alone. */
    pickle_value root = r->data.root;
    pickle_value listed = pickle_type_of(root) == PICKLE_LIST ? root : get(r, root, "segments");
    pickle_list segments;
    pickle_list host_segments;
    r->budget = r->data.items.count;
    const char *why = other_data(r, listed);
    if (why != NULL) {
        trace_refuse_kind(r->report, "the pickle is no memory snapshot: %s", why);
        return;
    }
    if (!take_list(r, listed, "\"segments\"", &segments) ||
        !take_list(r, get(r, root, "host_segments"), "\"host_segments\"", &host_segments) ||
        !open_histories(r) || !add_first_state(r, segments, host_segments))
        return;
    r->report->unit = "history entry";
    for (history *h; !r->report->failed && (h = earliest(r)) != NULL;) {
        r->report->line = ++h->done;
        play(r, &h->next);
        (void)look_ahead(r, h);
    }
}

void trace_read_snapshot(trace_input *input, trace_builder *builder)
{
    reader r = {.builder = builder, .report = builder->report};
    r.frames = (trace_frames){.data = &r.data, .builder = builder};
    builder->built.origin = TRACE_FROM_PYTORCH;
    if (pickle_read(input, &r.data, r.report))
        read_all(&r);
    trace_frames_destroy(&r.frames);
    trace_index_destroy(&r.seen);
    free(r.edges.items);
    pickle_destroy(&r.data);
}
