#include "trace/profile.h"

#include "base/util.h"
#include "trace/json.h"
#include "trace/profile_events.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* The members of an event that matter, and then those of its "args". */
enum {
    TIME,
    DURATION,
    THREAD,
    PROCESS,
    NAME,
    CATEGORY,
    ARGUMENTS,
    BYTES,
    ADDRESS,
    DEVICE_TYPE,
    DEVICE_ID,
    ALLOCATED,
    RESERVED,
    MEMBERS
};

static const char *const keys[MEMBERS] = {
    [TIME] = "ts",
    [DURATION] = "dur",
    [THREAD] = "tid",
    [PROCESS] = "pid",
    [NAME] = "name",
    [CATEGORY] = "cat",
    [ARGUMENTS] = "args",
    [BYTES] = "Bytes",
    [ADDRESS] = "Addr",
    [DEVICE_TYPE] = "Device Type",
    [DEVICE_ID] = "Device Id",
    [ALLOCATED] = "Total Allocated",
    [RESERVED] = "Total Reserved",
};

/* c10::DeviceType's. */
#define CPU 0

typedef char value[sizeof((json *)NULL)->text];

typedef struct reader {
    json tokens;
    trace_report *report;
    trace_spans spans;
    trace_array events; /* of profile_event */
    bool listed;        /* a list of events was found */
    value process;      /* of the memory events */
    /* The event that is being read. */
    size_t line;
    value members[MEMBERS]; /* "" for those that it lacks */
} reader;

bool trace_is_profile(const char *head)
{
    static const char blanks[] = " \t\r\n";
    static const char *const marks[] = {"\"traceEvents\"", "\"deviceProperties\"", "\"ph\""};
    head += strspn(head, blanks);
    if (*head == '[')
        head += 1 + strspn(head + 1, blanks);
    for (size_t i = 0; *head == '{' && i < MR_COUNT(marks); i++) {
        if (strstr(head, marks[i]) != NULL)
            return true;
    }
    return false;
}

/* A long double holds any address, and any time to the nanosecond. NAN if it is no number. */
static long double number_in(const char *text)
{
    char *end;
    long double number = strtold(text, &end);
    return end != text && *end == '\0' ? number : NAN;
}

static bool to_nanoseconds(const char *microseconds, uint64_t *time)
{
    long double number = number_in(microseconds) * 1000 + 0.5L;
    bool usable = number >= 0 && number < 0x1p63L;
    *time = usable ? (uint64_t)number : 0;
    return usable;
}

/* Some releases write a thread's number as a string. */
static uint64_t thread_of(const reader *r)
{
    uint64_t hash = 0;
    for (const char *c = r->members[THREAD]; *c != '\0'; c++)
        hash = trace_mix(hash ^ (unsigned char)*c);
    return hash;
}

static bool read_whole(reader *r, size_t member, int64_t least, int64_t most, int64_t *whole)
{
    const char *text = r->members[member];
    long double number = number_in(text);
    if (*text == '\0')
        return trace_refuse(r->report, "a memory event has no \"%s\"%s", keys[member],
                            member == ADDRESS ? ", without which its free cannot be found" : "");
    *whole = number >= least && number <= most ? (int64_t)number : 0;
    return *whole == number ||
           trace_refuse(r->report, "a memory event's \"%s\" is %.40s, which is %s", keys[member],
                        text, number < least || number > most ? "out of range" : "no whole number");
}

static bool read_total(reader *r, size_t member, uint64_t *total)
{
    int64_t whole = 0;
    bool usable =
        r->members[member][0] == '\0' || read_whole(r, member, INT64_MIN, INT64_MAX, &whole);
    *total = whole > 0 ? (uint64_t)whole : 0;
    return usable;
}

static bool read_memory_event(reader *r, profile_event *event)
{
    int64_t bytes = 0;
    int64_t address = 0;
    int64_t type = 0;
    int64_t device = 0;
    if (!to_nanoseconds(r->members[TIME], &event->moment.time))
        return trace_refuse(r->report, "a memory event has no usable \"ts\"");
    if (!read_whole(r, BYTES, event->failed ? 0 : -INT64_MAX, INT64_MAX, &bytes) ||
        (!event->failed && !read_whole(r, ADDRESS, INT64_MIN, INT64_MAX, &address)) ||
        !read_whole(r, DEVICE_TYPE, 0, INT8_MAX, &type) ||
        !read_whole(r, DEVICE_ID, -1, TRACE_MAX_DEVICES - 1, &device))
        return false;
    event->frees = bytes < 0;
    event->size = (uint64_t)(event->frees ? -bytes : bytes);
    event->address = (uint64_t)address;
    event->device = type == CPU ? TRACE_NO_DEVICE : device > 0 ? (int)device : 0;
    return read_total(r, ALLOCATED, &event->allocated) && read_total(r, RESERVED, &event->reserved);
}

static void add_memory_event(reader *r, bool failed)
{
    profile_event event = {
        .moment.thread = thread_of(r), .order = r->events.count, .line = r->line, .failed = failed};
    size_t line = r->report->line;
    r->report->line = r->line;
    if (r->events.count == 0)
        memcpy(r->process, r->members[PROCESS], sizeof r->process);
    if (strcmp(r->process, r->members[PROCESS]) != 0)
        trace_set_error(r->report, "it has the memory events of several processes; give the "
                                   "trace of one rank, as the profiler wrote it");
    if (r->events.count == TRACE_MAX_EVENTS)
        trace_set_error(r->report, "more than the limit of %d events", TRACE_MAX_EVENTS);
    profile_event *added =
        read_memory_event(r, &event) ? TRACE_PUSH(&r->events, profile_event, r->report) : NULL;
    if (added != NULL)
        *added = event;
    r->report->line = line;
}

/* A span only labels blocks, so one that cannot be read is passed over. */
static void add_span(reader *r, trace_span_type type)
{
    trace_moment start = {.thread = thread_of(r)};
    uint64_t duration;
    if (!r->spans.builder->lean && to_nanoseconds(r->members[TIME], &start.time) &&
        to_nanoseconds(r->members[DURATION], &duration))
        trace_spans_add(&r->spans, type, r->members[NAME], start, duration);
}

static void add_event(reader *r)
{
    const char *category = r->members[CATEGORY];
    if (strcmp(category, "python_function") == 0)
        add_span(r, TRACE_SPAN_PYTHON);
    else if (strcmp(category, "cpu_op") == 0 || strcmp(category, "Operator") == 0)
        add_span(r, TRACE_SPAN_OPERATOR);
    else if (strcmp(category, "user_annotation") == 0)
        add_span(r, TRACE_SPAN_ANNOTATION);
    else if (strcmp(r->members[NAME], "[memory]") == 0)
        add_memory_event(r, false);
    else if (strcmp(r->members[NAME], "[OutOfMemory]") == 0)
        add_memory_event(r, true);
}

static size_t find_key(const char *key, size_t first, size_t end)
{
    while (first != end && (keys[first][0] != key[0] || strcmp(keys[first], key) != 0))
        first++;
    return first != end ? first : MEMBERS;
}

/* From after its opening brace. */
static void read_event(reader *r)
{
    json *tokens = &r->tokens;
    unsigned depth = tokens->depth;
    size_t member = MEMBERS; /* whose value comes next */
    bool in_arguments = false;
    r->line = r->report->line;
    for (size_t i = 0; i < MEMBERS; i++)
        r->members[i][0] = '\0';
    for (json_token token; (token = json_next(tokens)) != JSON_END;) {
        if (tokens->depth < depth) {
            add_event(r);
            return;
        }
        if ((token == JSON_STRING || token == JSON_WORD) && member != MEMBERS)
            memcpy(r->members[member], tokens->text, tokens->length + 1);
        member = MEMBERS;
        if (token == JSON_KEY && tokens->depth == depth) {
            member = find_key(tokens->text, TIME, BYTES);
            in_arguments = member == ARGUMENTS;
        } else if (token == JSON_KEY && tokens->depth == depth + 1 && in_arguments) {
            member = find_key(tokens->text, BYTES, MEMBERS);
        }
    }
}

/* The events are the member "traceEvents", or the whole text. */
static void read_text(reader *r)
{
    json *tokens = &r->tokens;
    unsigned list = 0; /* its depth, while it is open */
    bool named = false;
    bool ended = false;
    for (json_token token; (token = json_next(tokens)) != JSON_END;) {
        if (ended)
            trace_set_error(r->report, "more follows the end of the JSON; give each trace in a "
                                       "file of its own");
        if (token == JSON_ARRAY && tokens->depth == (named ? 2 : 1))
            list = tokens->depth;
        else if (token == JSON_OBJECT && list != 0 && tokens->depth == list + 1)
            read_event(r);
        r->listed |= list != 0;
        list = tokens->depth < list ? 0 : list;
        named = token == JSON_KEY && strcmp(tokens->text, "traceEvents") == 0;
        ended = tokens->depth == 0;
    }
}

void trace_read_profile(trace_text *text, trace_builder *builder)
{
    trace_report *report = builder->report;
    reader r = {.tokens = {.source = text, .report = report},
                .report = report,
                .spans = {.builder = builder}};
    builder->built.origin = TRACE_FROM_PROFILER;
    read_text(&r);
    report->line = 0;
    if (!r.listed)
        trace_refuse_kind(report, "it is JSON, but has no list \"traceEvents\"");
    else if (r.events.count == 0)
        trace_set_error(report, "it is a profiler's trace with no memory events; for PyTorch, "
                                "give torch.profiler.profile the argument profile_memory=True");
    if (!report->failed)
        profile_build(r.events.items, r.events.count, &r.spans);
    trace_spans_destroy(&r.spans);
    free(r.events.items);
}
