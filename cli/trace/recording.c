#include "trace/recording.h"

#include <stdlib.h>
#include <string.h>

#define NAME_OFFSET offsetof(mr_record_block, size)

typedef struct reader {
    trace_builder *builder;
    trace_report *report;
    /* Blocks that went with their pool. They count as never freed unless the program goes on
     * allocating, for which their memory was free. */
    trace_array dropped;
} reader;

bool trace_is_recording(const unsigned char *head, size_t size)
{
    return size >= MR_RECORD_WORD && memcmp(head, MR_RECORD_MAGIC, MR_RECORD_WORD) == 0;
}

static bool translate(reader *r, const trace_logged *read, trace_record *record)
{
    const mr_record_block *block = read->record;
    static const trace_role roles[] = {[MR_RECORD_NATIVE] = TRACE_STREAM_ORDINARY,
                                       [MR_RECORD_IDLE] = TRACE_STREAM_IDLE,
                                       [MR_RECORD_UNKNOWN] = TRACE_STREAM_UNKNOWN};
    if (block->kind >= MR_KINDS || block->role > MR_RECORD_UNKNOWN)
        return trace_refuse(r->report, "its kind of memory or stream is unknown; the file is "
                                       "damaged, or needs a newer Moorage");
    bool sized = block->type == MR_RECORD_ALLOCATE || block->type == MR_RECORD_FAILURE;
    *record = (trace_record){.action = sized ? TRACE_ALLOCATE : TRACE_FREE,
                             .pointer = block->address,
                             .space = (uint32_t)(read->context - 1),
                             .size = sized ? block->size : 0,
                             .sized = sized,
                             .kind = (moor_kind)block->kind,
                             .device = block->device,
                             .stream = {.role = roles[block->role],
                                        .value = block->stream,
                                        .placed = true,
                                        .device = block->stream_device,
                                        .thread = read->thread},
                             .timed = true,
                             .time = read->time,
                             .name = read->name,
                             .spilled = read->spilled,
                             .quarter = read->quarter,
                             .stack = read->stack};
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

static void rename_block(reader *r, const mr_record_block *block, trace_record *record)
{
    if (block->stream > (size_t)block->words * MR_RECORD_WORD - NAME_OFFSET) {
        trace_set_error(r->report, "its name is longer than itself; the file is damaged");
        return;
    }
    if (block->stream != 0)
        record->name =
            trace_builder_name(r->builder, (const char *)block + NAME_OFFSET, block->stream);
    trace_builder_rename(r->builder, record);
}

static void apply(reader *r, const trace_logged *read)
{
    const mr_record_block *block = read->record;
    trace_record record;
    if (!translate(r, read, &record))
        return;
    if (block->depth != 0) {
        if (block->type == MR_RECORD_ALLOCATE)
            trace_warn(r->report, TRACE_WARN_NOT_MODELLED,
                       "left out a block of a pool that lies inside another block, which counts "
                       "in its place");
        return;
    }
    switch (block->type) {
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
        rename_block(r, block, &record);
        break;
    case MR_RECORD_DROP:
        drop(r, &record);
        break;
    case MR_RECORD_SPILL:
        trace_warn(r->report, TRACE_WARN_SPILL,
                   "the device was full, and some of the block at %#" PRIx64 " lay in RAM",
                   record.pointer);
        record.spilled = (size_t)block->words * MR_RECORD_WORD >= sizeof *block ? block->size : 0;
        trace_builder_spill(r->builder, &record);
        break;
    default:
        (void)trace_builder_failure(r->builder, &record);
        break;
    }
}

void trace_read_logged(bool (*next)(void *source, trace_logged *logged), void *source,
                       trace_builder *builder)
{
    reader r = {.builder = builder, .report = builder->report};
    builder->built.origin = TRACE_FROM_MOORAGE;
    for (trace_logged read = {0}; next(source, &read);)
        apply(&r, &read);
    free(r.dropped.items);
}

static bool next_in_sections(void *sections, trace_logged *logged)
{
    return sections != NULL && trace_sections_next(sections, logged);
}

void trace_read_recording(trace_input *input, trace_builder *builder)
{
    trace_sections *sections = trace_sections_open(input, builder->report);
    trace_read_logged(next_in_sections, sections, builder);
    trace_sections_close(sections);
}
