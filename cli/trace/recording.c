#include "trace/recording.h"

#include "record/format.h"
#include "trace/bytes.h"

#include <stdlib.h>
#include <string.h>

#define LONGEST_RECORD (UINT8_MAX * MR_RECORD_WORD)
#define NAME_OFFSET offsetof(mr_record_block, size)

typedef union any_record {
    struct {
        uint8_t type, words;
    };
    mr_record_caller caller;
    mr_record_time time;
    mr_record_end end;
    mr_record_block block;
    char bytes[LONGEST_RECORD];
} any_record;

typedef struct reader {
    trace_bytes *bytes;
    trace_builder *builder;
    trace_report *report;
    mr_record_caller caller;
    uint64_t time;
    bool ended; /* the last record was an end */
    uint32_t error;
    /* Blocks that went with their pool. They count as never freed unless the program goes on
     * allocating, for which their memory was free. */
    trace_array dropped;
} reader;

bool trace_is_recording(const unsigned char *head, size_t size)
{
    return size >= MR_RECORD_WORD && memcmp(head, MR_RECORD_MAGIC, MR_RECORD_WORD) == 0;
}

static bool read_header(reader *r)
{
    mr_record_header header;
    const unsigned char *bytes = trace_bytes_take(r->bytes, sizeof header);
    if (bytes == NULL)
        return trace_refuse(r->report, "the recording's header is cut short");
    memcpy(&header, bytes, sizeof header);
    size_t size = (size_t)header.words * MR_RECORD_WORD;
    if (header.version > MR_RECORD_VERSION)
        return trace_refuse(r->report,
                            "it is a recording of version %u; that needs a newer Moorage",
                            header.version);
    if (header.version == 0 || size < sizeof header || size > TRACE_MAX_TAKE ||
        trace_bytes_take(r->bytes, size - sizeof header) == NULL)
        return trace_refuse(r->report, "the recording's header is damaged");
    return true;
}

static size_t least_size(uint8_t type)
{
    static const size_t sizes[] = {[MR_RECORD_CALLER] = sizeof(mr_record_caller),
                                   [MR_RECORD_TIME] = sizeof(mr_record_time),
                                   [MR_RECORD_END] = sizeof(mr_record_end),
                                   [MR_RECORD_ALLOCATE] = sizeof(mr_record_block),
                                   [MR_RECORD_FREE] = offsetof(mr_record_block, size),
                                   [MR_RECORD_USE] = offsetof(mr_record_block, size),
                                   [MR_RECORD_NAME] = NAME_OFFSET,
                                   [MR_RECORD_DROP] = offsetof(mr_record_block, size),
                                   [MR_RECORD_FAILURE] = sizeof(mr_record_block)};
    return type < sizeof sizes / sizeof sizes[0] ? sizes[type] : MR_RECORD_WORD;
}

static bool translate(reader *r, const mr_record_block *block, trace_record *record)
{
    static const trace_role roles[] = {[MR_RECORD_NATIVE] = TRACE_STREAM_ORDINARY,
                                       [MR_RECORD_IDLE] = TRACE_STREAM_IDLE,
                                       [MR_RECORD_UNKNOWN] = TRACE_STREAM_UNKNOWN};
    if (block->kind > TRACE_HOST || block->role > MR_RECORD_UNKNOWN)
        return trace_refuse(r->report, "its kind of memory or stream is unknown; the file is "
                                       "damaged, or needs a newer Moorage");
    bool sized = block->type == MR_RECORD_ALLOCATE || block->type == MR_RECORD_FAILURE;
    *record = (trace_record){.action = sized ? TRACE_ALLOCATE : TRACE_FREE,
                             .pointer = block->address,
                             .space = (uint32_t)(r->caller.context - 1),
                             .size = sized ? block->size : 0,
                             .sized = sized,
                             .kind = (trace_kind)block->kind,
                             .device = block->device,
                             .stream = {.role = roles[block->role],
                                        .value = block->stream,
                                        .placed = true,
                                        .device = block->stream_device,
                                        .thread = r->caller.thread},
                             .timed = true,
                             .time = r->time};
    return true;
}

static void free_dropped(reader *r)
{
    for (size_t i = 0; i < r->dropped.count; i++)
        (void)trace_builder_add(r->builder, TRACE_AT(&r->dropped, trace_record, i));
    r->dropped.count = 0;
}

static void drop(reader *r, const trace_record *record)
{
    if (!trace_builder_is_live(r->builder, record))
        return;
    if (r->dropped.count >= r->builder->live.count) {
        trace_set_error(r->report, "a block is dropped twice; the file is damaged");
        return;
    }
    trace_record *kept = TRACE_PUSH(&r->dropped, trace_record, r->report);
    if (kept != NULL)
        *kept = *record;
}

static void rename_block(reader *r, const any_record *read, trace_record *record)
{
    if (read->block.stream > (size_t)read->words * MR_RECORD_WORD - NAME_OFFSET) {
        trace_set_error(r->report, "its name is longer than itself; the file is damaged");
        return;
    }
    record->name = trace_builder_name(r->builder, read->bytes + NAME_OFFSET, read->block.stream);
    trace_builder_rename(r->builder, record);
}

static void apply_to_block(reader *r, const any_record *read)
{
    trace_record record;
    if (!translate(r, &read->block, &record))
        return;
    if (read->block.depth != 0) {
        if (read->type == MR_RECORD_ALLOCATE)
            trace_warn(r->report, TRACE_WARN_NOT_MODELLED,
                       "left out a block of a pool that lies inside another block, which counts "
                       "in its place");
        return;
    }
    switch (read->type) {
    case MR_RECORD_ALLOCATE:
        free_dropped(r);
        (void)trace_builder_add(r->builder, &record);
        break;
    case MR_RECORD_FREE:
        (void)trace_builder_add(r->builder, &record);
        break;
    case MR_RECORD_USE:
        (void)trace_builder_use(r->builder, &record);
        break;
    case MR_RECORD_NAME:
        rename_block(r, read, &record);
        break;
    case MR_RECORD_DROP:
        drop(r, &record);
        break;
    default:
        (void)trace_builder_failure(r->builder, &record);
        break;
    }
}

static void apply(reader *r, const any_record *read)
{
    r->ended = read->type == MR_RECORD_END;
    if (read->type == MR_RECORD_CALLER)
        r->caller = read->caller;
    else if (read->type == MR_RECORD_TIME)
        r->time = read->time.elapsed;
    else if (read->type == MR_RECORD_END)
        r->error = read->end.error;
    else if (read->type <= MR_RECORD_FAILURE)
        apply_to_block(r, read);
    else if (read->type >= MR_RECORD_FIRST_ESSENTIAL)
        trace_set_error(r->report,
                        "its type, %u, is unknown; the file is damaged, or needs a newer Moorage",
                        read->type);
}

/* False at the end of what was written, or after a refusal. */
static bool next_record(reader *r, any_record *read)
{
    r->report->line++;
    const unsigned char *bytes = trace_bytes_take(r->bytes, MR_RECORD_WORD);
    if (bytes == NULL || *bytes == MR_RECORD_NOTHING)
        return false;
    memcpy(read->bytes, bytes, MR_RECORD_WORD);
    size_t size = (size_t)read->words * MR_RECORD_WORD;
    if (trace_is_recording(bytes, MR_RECORD_WORD))
        return trace_refuse(r->report, "a second recording begins; give each file on its own");
    if (size < least_size(read->type))
        return trace_refuse(r->report, "it is too short for its type; the file is damaged");
    r->ended = false;
    bytes = trace_bytes_take(r->bytes, size - MR_RECORD_WORD);
    for (size_t at = MR_RECORD_WORD; bytes != NULL && at < size; at += MR_RECORD_WORD)
        memcpy(read->bytes + at, bytes + at - MR_RECORD_WORD, MR_RECORD_WORD);
    return bytes != NULL;
}

/* Reads on to the end, where a gzip file has its checksum. A process that dies can leave the body
 * of one record in the unwritten room, but nothing beyond that. */
static bool more_follows(reader *r)
{
    bool found = false;
    (void)trace_bytes_take(r->bytes, LONGEST_RECORD);
    for (const unsigned char *word; (word = trace_bytes_take(r->bytes, MR_RECORD_WORD)) != NULL;)
        found |= memcmp(word, &(uint64_t){0}, MR_RECORD_WORD) != 0;
    return found;
}

static void judge_end(reader *r)
{
    uint64_t records_end = r->bytes->taken;
    bool gap = more_follows(r) && r->bytes->taken > records_end + LONGEST_RECORD;
    if (gap)
        trace_warn(r->report, TRACE_WARN_LAST_LINE,
                   "left out all that follows a gap here; the file is damaged, or was still being "
                   "written");
    r->report->line = 0;
    if (!gap && !r->ended)
        trace_warn(r->report, TRACE_WARN_LAST_LINE,
                   "the recording has no end: the process was killed, is still running or left "
                   "without exit(), or the file is cut short");
    else if (!gap && r->error != 0)
        trace_warn(r->report, TRACE_WARN_LAST_LINE,
                   "the recording stopped before the program did: %s", strerror((int)r->error));
}

void trace_read_recording(trace_input *input, trace_builder *builder)
{
    reader r = {.bytes = trace_bytes_open(input, builder->report),
                .builder = builder,
                .report = builder->report,
                .caller.context = 1};
    builder->built.origin = TRACE_FROM_MOORAGE;
    r.report->unit = "record";
    if (r.bytes != NULL && read_header(&r)) {
        any_record read = {0};
        while (!r.report->failed && next_record(&r, &read))
            apply(&r, &read);
        if (!r.report->failed)
            judge_end(&r);
    }
    free(r.dropped.items);
    free(r.bytes);
}
