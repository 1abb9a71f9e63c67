/* Sections lie in the order of their times, and no record is earlier than its section. So all that
 * is due before the next section can be given out before that is read, and a pipe will do. */
#include "trace/sections.h"

#include "trace/bytes.h"
#include "trace/journal.h"

#include <stdlib.h>
#include <string.h>

#define DAMAGED "the file is damaged"

typedef struct section {
    mr_record_block *patterns; /* the allocation, which has the bytes after them */
    unsigned char *bytes;
    size_t size; /* as much as the file has of it */
    size_t at;
    uint64_t offset;
    uint64_t next_offset;
    trace_logged next; /* its record is NULL when the section is exhausted */
} section;

struct trace_sections {
    trace_bytes *bytes;
    trace_journal *journal; /* or NULL */
    trace_report *report;
    mr_record_header header;
    mr_record_section upcoming; /* of type MR_RECORD_NOTHING when there is no more */
    bool cut;
    section *given; /* whose record was given last */
    size_t count;
    section open[MR_RECORD_MAX_OPEN_SECTIONS]; /* in the file's order */
};

static size_t least_size(uint8_t type)
{
    static const size_t sizes[] = {[MR_RECORD_SECTION] = sizeof(mr_record_section),
                                   [MR_RECORD_TIME] = sizeof(mr_record_time),
                                   [MR_RECORD_CALLER] = sizeof(mr_record_caller),
                                   [MR_RECORD_ALLOCATE] = sizeof(mr_record_block),
                                   [MR_RECORD_FREE] = offsetof(mr_record_block, size),
                                   [MR_RECORD_USE] = offsetof(mr_record_block, size),
                                   [MR_RECORD_NAME] = offsetof(mr_record_block, size),
                                   [MR_RECORD_DROP] = offsetof(mr_record_block, size),
                                   [MR_RECORD_FAILURE] = sizeof(mr_record_block),
                                   [MR_RECORD_SPILL] = offsetof(mr_record_block, size)};
    return type < sizeof sizes / sizeof sizes[0] ? sizes[type] : MR_RECORD_WORD;
}

static bool is_zero(const unsigned char *bytes, size_t size)
{
    return size == 0 || (bytes[0] == 0 && memcmp(bytes, bytes + 1, size - 1) == 0);
}

/* A process that dies can leave the body of one record in the unwritten room, but nothing more. */
static void check_rest(trace_sections *all, const section *s)
{
    size_t body = all->header.ending.length != 0 ? 0 : UINT8_MAX * MR_RECORD_WORD;
    if (s->size - s->at > body && !is_zero(s->bytes + s->at + body, s->size - s->at - body))
        trace_warn(all->report, TRACE_WARN_GAP,
                   "left out what follows a gap; " DAMAGED ", or was still being written");
}

static void decode_block(trace_sections *all, section *s, const mr_record_block *block)
{
    s->next.record = block;
    if (all->header.version == 1 || block->pattern == 0)
        return;
    if (block->pattern > MR_RECORD_PATTERNS || !mr_record_may_be_pattern(block->type))
        trace_set_error(all->report, "a record cannot be the pattern that it names; " DAMAGED);
    else
        memcpy(&s->patterns[block->pattern - 1], block, least_size(block->type));
}

static void decode_repeat(trace_sections *all, section *s, const mr_record_repeat *repeat)
{
    mr_record_block *block = &s->patterns[repeat->type - MR_RECORD_FIRST_REPEAT];
    bool sized = least_size(block->type) == sizeof *block;
    if (block->type == MR_RECORD_NOTHING) {
        trace_set_error(all->report, "a record repeats one that is not there; " DAMAGED);
    } else if (sized && (size_t)repeat->words * MR_RECORD_WORD < sizeof *repeat) {
        trace_set_error(all->report, "a record has a wrong length; " DAMAGED);
    } else if (__builtin_add_overflow(s->next.time, repeat->delay, &s->next.time)) {
        trace_set_error(all->report, "time runs backwards; " DAMAGED);
    } else {
        block->address += (uint64_t)repeat->strides * MR_RECORD_STRIDE;
        block->size = sized ? repeat->size : 0;
        s->next.record = block;
    }
}

static void decode_record(trace_sections *all, section *s, const void *record, uint8_t type)
{
    if (all->header.version > 1 && type >= MR_RECORD_FIRST_REPEAT &&
        type < MR_RECORD_FIRST_REPEAT + MR_RECORD_PATTERNS) {
        decode_repeat(all, s, record);
    } else if (type == MR_RECORD_TIME) {
        const mr_record_time *time = record;
        if (time->elapsed < s->next.time)
            trace_set_error(all->report, "time runs backwards; " DAMAGED);
        s->next.time = time->elapsed;
    } else if (type == MR_RECORD_CALLER) {
        const mr_record_caller *caller = record;
        s->next.context = caller->context;
        s->next.thread = caller->thread;
    } else if (type == MR_RECORD_SECTION) {
        trace_set_error(all->report, "a section begins inside another; " DAMAGED);
    } else if (type <= MR_RECORD_SPILL) {
        decode_block(all, s, record);
    } else if (type >= MR_RECORD_FIRST_ESSENTIAL) {
        trace_set_error(all->report,
                        "record type %u is unknown; " DAMAGED ", or needs a newer Moorage", type);
    }
}

static void advance(trace_sections *all, section *s)
{
    s->next.record = NULL;
    while (s->next.record == NULL && s->at < s->size && !all->report->failed) {
        const unsigned char *record = s->bytes + s->at;
        size_t size = (size_t)record[1] * MR_RECORD_WORD;
        s->next_offset = s->offset + s->at;
        all->report->line = s->next_offset;
        if (record[0] == MR_RECORD_NOTHING) {
            check_rest(all, s);
            return;
        }
        if (size > s->size - s->at && all->cut)
            return;
        if (size < least_size(record[0]) || size > s->size - s->at) {
            trace_set_error(all->report, "a record has a wrong length; " DAMAGED);
            return;
        }
        decode_record(all, s, record, record[0]);
        s->at += size;
    }
}

/* Reads on to the end, where a gzip file has its checksum. */
static void read_tail(trace_sections *all)
{
    bool zero = true;
    for (const unsigned char *byte; (byte = trace_bytes_take(all->bytes, 1)) != NULL;)
        zero &= *byte == 0;
    if (!zero)
        trace_warn(all->report, TRACE_WARN_GAP,
                   "left out what follows a gap; " DAMAGED ", or is cut short");
}

static void read_upcoming(trace_sections *all)
{
    mr_record_section *upcoming = &all->upcoming;
    uint64_t earlier = upcoming->elapsed;
    all->report->line = all->bytes->taken;
    const unsigned char *bytes = all->cut ? NULL : trace_bytes_take(all->bytes, sizeof *upcoming);
    *upcoming = (mr_record_section){0};
    if (bytes == NULL) {
        all->cut |= all->bytes->start != all->bytes->end;
        return;
    }
    if (memcmp(bytes, MR_RECORD_MAGIC, MR_RECORD_WORD) == 0) {
        trace_set_error(all->report, "a second recording begins; give each file on its own");
        return;
    }
    memcpy(upcoming, bytes, sizeof *upcoming);
    size_t own = (size_t)upcoming->words * MR_RECORD_WORD;
    if (upcoming->type == MR_RECORD_NOTHING)
        read_tail(all);
    else if (upcoming->type != MR_RECORD_SECTION || own < sizeof *upcoming ||
             upcoming->size < own || upcoming->size % MR_RECORD_WORD != 0 ||
             upcoming->size > MR_RECORD_LARGEST_SECTION || upcoming->elapsed < earlier)
        trace_set_error(all->report, "no proper section begins here; " DAMAGED);
}

static void read_body(trace_sections *all, section *s, size_t size)
{
    while (s->size < size && !all->cut) {
        size_t piece = size - s->size < TRACE_MAX_TAKE ? size - s->size : TRACE_MAX_TAKE;
        const unsigned char *bytes = trace_bytes_take(all->bytes, piece);
        if (bytes == NULL) {
            all->cut = true;
            piece = (all->bytes->end - all->bytes->start) / MR_RECORD_WORD * MR_RECORD_WORD;
            bytes = all->bytes->buffer + all->bytes->start;
        }
        memcpy(s->bytes + s->size, bytes, piece);
        s->size += piece;
    }
}

static void close_if_exhausted(trace_sections *all, section *s)
{
    if (s->next.record != NULL)
        return;
    free(s->patterns);
    all->count--;
    memmove(s, s + 1, (size_t)(all->open + all->count - s) * sizeof *s);
}

static void open_upcoming(trace_sections *all)
{
    const mr_record_section *upcoming = &all->upcoming;
    if (all->count == MR_RECORD_MAX_OPEN_SECTIONS) {
        trace_set_error(all->report, "more than the limit of %d sections overlap in time",
                        MR_RECORD_MAX_OPEN_SECTIONS);
        return;
    }
    /* A short record at the end is still looked at as a whole struct. */
    mr_record_block *patterns =
        malloc((MR_RECORD_PATTERNS + 1) * sizeof *patterns + upcoming->size);
    if (patterns == NULL) {
        trace_set_error(all->report, "out of memory");
        return;
    }
    section *s = &all->open[all->count++];
    memset(patterns, 0, MR_RECORD_PATTERNS * sizeof *patterns);
    *s = (section){.patterns = patterns,
                   .bytes = (unsigned char *)(patterns + MR_RECORD_PATTERNS),
                   .at = (size_t)upcoming->words * MR_RECORD_WORD - sizeof *upcoming,
                   .offset = all->bytes->taken,
                   .next = {.time = upcoming->elapsed, .context = 1}};
    read_body(all, s, upcoming->size - sizeof *upcoming);
    if (all->journal != NULL)
        trace_journal_complete(all->journal, s->offset - sizeof *upcoming, s->bytes, s->size);
    advance(all, s);
    close_if_exhausted(all, s);
    read_upcoming(all);
}

static void check_ending(trace_sections *all)
{
    const mr_record_ending *ending = &all->header.ending;
    trace_report *report = all->report;
    report->line = 0;
    if (all->cut || all->bytes->taken < ending->length)
        trace_warn(report, TRACE_WARN_CUT, "the file is cut short");
    else if (ending->error != 0)
        trace_warn(report, TRACE_WARN_CUT, "the recording stopped before the program did: %s",
                   strerror((int)ending->error));
    else if (ending->length == 0)
        trace_warn(report, TRACE_WARN_CUT,
                   "the recording has no end: the process was killed, is still running, or left "
                   "without exit() or moor_close%s",
                   all->journal != NULL ? ""
                                        : "; no journal lies beside the file, so the last events "
                                          "may be missing");
}

static section *earliest(trace_sections *all)
{
    section *first = NULL;
    for (section *s = all->open; s != all->open + all->count; s++) {
        if (first == NULL || s->next.time < first->next.time)
            first = s;
    }
    return first;
}

bool trace_sections_next(trace_sections *all, trace_logged *logged)
{
    if (all->given != NULL) {
        advance(all, all->given);
        close_if_exhausted(all, all->given);
        all->given = NULL;
    }
    while (!all->report->failed) {
        section *first = earliest(all);
        bool more = all->upcoming.type != MR_RECORD_NOTHING;
        if (first != NULL && (!more || first->next.time <= all->upcoming.elapsed)) {
            *logged = first->next;
            all->given = first;
            all->report->line = first->next_offset;
            return true;
        }
        if (!more) {
            check_ending(all);
            break;
        }
        open_upcoming(all);
    }
    return false;
}

static bool read_header(trace_sections *all)
{
    mr_record_header *header = &all->header;
    size_t fixed = offsetof(mr_record_header, began);
    const unsigned char *bytes = trace_bytes_take(all->bytes, fixed);
    if (bytes == NULL)
        return trace_refuse(all->report, "the recording's header is cut short");
    memcpy(header, bytes, fixed);
    size_t size = (size_t)header->words * MR_RECORD_WORD;
    if (header->version > MR_RECORD_VERSION)
        return trace_refuse(all->report,
                            "it is a recording of version %u, which needs a newer Moorage",
                            header->version);
    if (header->version == 0 || size < sizeof *header || size > TRACE_MAX_TAKE)
        return trace_refuse(all->report, "the recording's header is damaged");
    bytes = trace_bytes_take(all->bytes, size - fixed);
    if (bytes == NULL)
        return trace_refuse(all->report, "the recording's header is cut short");
    memcpy((char *)header + fixed, bytes, sizeof *header - fixed);
    return true;
}

trace_sections *trace_sections_open(trace_input *input, trace_report *report)
{
    trace_sections *all = calloc(1, sizeof *all);
    if (all == NULL) {
        trace_set_error(report, "out of memory");
        return NULL;
    }
    all->report = report;
    all->bytes = trace_bytes_open(input, report);
    report->unit = "offset";
    if (all->bytes == NULL || !read_header(all)) {
        trace_sections_close(all);
        return NULL;
    }
    all->journal = trace_journal_open(trace_input_path(input), &all->header);
    read_upcoming(all);
    return all;
}

void trace_sections_close(trace_sections *all)
{
    if (all == NULL)
        return;
    for (size_t i = 0; i < all->count; i++)
        free(all->open[i].patterns);
    trace_journal_close(all->journal);
    free(all->bytes);
    free(all);
}
