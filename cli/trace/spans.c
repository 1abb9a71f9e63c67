#include "trace/spans.h"

#include "trace/frames.h"

#include <stdlib.h>
#include <string.h>

typedef struct span {
    trace_moment start;
    uint64_t end;
    uint32_t name; /* in `names` */
    uint32_t order : 30;
    uint32_t type : 2;
} span;

typedef struct open_span {
    const span *self;
    const span *outermost_operator; /* of it and those around it */
    bool in_python;
    uint32_t stack; /* 0 until it is wanted */
} open_span;

/* The profiler writes "file(line): function", or "<built-in method ... at 0x7f...>". */
static void format_call(const char *name, char *frame, size_t room)
{
    const char *close = strstr(name, "): ");
    const char *open = close != NULL ? memrchr(name, '(', (size_t)(close - name)) : NULL;
    const char *address = strstr(name, " at 0x");
    if (open != NULL)
        (void)snprintf(frame, room, "%s (%.*s:%.*s)", close + 3, (int)(open - name), name,
                       (int)(close - open - 1), open + 1);
    else if (address != NULL)
        (void)snprintf(frame, room, "%.*s>", (int)(address - name), name);
    else
        (void)snprintf(frame, room, "%s", name);
}

void trace_spans_add(trace_spans *spans, trace_span_type type, const char *name, trace_moment start,
                     uint64_t duration)
{
    trace_report *report = spans->builder->report;
    char frame[528];
    if (spans->builder->lean || *name == '\0')
        return;
    if (spans->all.count == TRACE_MAX_EVENTS) {
        trace_set_error(report, "more than the limit of %d events", TRACE_MAX_EVENTS);
        return;
    }
    if (type == TRACE_SPAN_PYTHON)
        format_call(name, frame, sizeof frame);
    else
        (void)snprintf(frame, sizeof frame, "%s", name);
    size_t length = strlen(frame);
    trace_clean_text(frame, length);
    span made = {.start = start,
                 .end = start.time + duration,
                 .name = trace_strings_add(&spans->names, frame, length, report),
                 .order = (uint32_t)spans->all.count,
                 .type = type};
    span *added = TRACE_PUSH(&spans->all, span, report);
    if (added != NULL)
        *added = made;
}

/* Of two that start together, the longer encloses the other. */
static int compare_spans(const void *left, const void *right)
{
    const span *a = left;
    const span *b = right;
    int result = trace_moment_compare(a->start, b->start);
    if (result == 0 && a->end != b->end)
        return a->end > b->end ? -1 : 1;
    return result != 0 ? result : (int)a->order - (int)b->order;
}

/* Returns the innermost that is still open at `moment`, or NULL. */
static open_span *close_before(trace_spans *spans, trace_moment moment)
{
    for (; spans->open.count != 0; spans->open.count--) {
        open_span *top = TRACE_AT(&spans->open, open_span, spans->open.count - 1);
        if (top->self->start.thread == moment.thread && top->self->end >= moment.time)
            return top;
    }
    return NULL;
}

static bool open_next(trace_spans *spans, const span *next)
{
    /* One that ends just as this one starts does not enclose it. */
    uint64_t inside = next->start.time + (next->end > next->start.time);
    const open_span *around = close_before(spans, (trace_moment){next->start.thread, inside});
    open_span made = around != NULL ? *around : (open_span){0};
    made.self = next;
    made.stack = 0;
    made.in_python |= next->type == TRACE_SPAN_PYTHON;
    if (made.outermost_operator == NULL && next->type == TRACE_SPAN_OPERATOR)
        made.outermost_operator = next;
    open_span *added = TRACE_PUSH(&spans->open, open_span, spans->builder->report);
    if (added != NULL)
        *added = made;
    return added != NULL;
}

static const char *name_of(const trace_spans *spans, const span *named)
{
    return *TRACE_AT(&spans->names.texts, char *, named->name);
}

static uint32_t format_stack(trace_spans *spans)
{
    trace_report *report = spans->builder->report;
    spans->text.count = 0;
    for (size_t i = spans->open.count; i != 0 && spans->open.count - i < TRACE_MAX_FRAMES; i--) {
        const char *name = name_of(spans, TRACE_AT(&spans->open, open_span, i - 1)->self);
        size_t length = strlen(name);
        char *to = trace_array_extend(&spans->text, 1, length + 1, report);
        if (to == NULL)
            return 0;
        *(char *)mempcpy(to, name, length) = '\n';
    }
    return trace_strings_add(&spans->builder->strings, spans->text.items, spans->text.count - 1,
                             report);
}

void trace_spans_label(trace_spans *spans, trace_moment moment, trace_record *record)
{
    if (spans->all.count == 0 || spans->builder->report->failed)
        return;
    if (!spans->sorted)
        qsort(spans->all.items, spans->all.count, sizeof(span), compare_spans);
    spans->sorted = true;
    for (; spans->next < spans->all.count; spans->next++) {
        const span *next = TRACE_AT(&spans->all, span, spans->next);
        if (trace_moment_compare(next->start, moment) > 0)
            break;
        if (!open_next(spans, next))
            return;
    }
    open_span *top = close_before(spans, moment);
    if (top == NULL)
        return;
    if (top->stack == 0)
        top->stack = format_stack(spans);
    record->stack = top->stack;
    if (!top->in_python && top->outermost_operator != NULL) {
        const char *name = name_of(spans, top->outermost_operator);
        record->name = trace_builder_name(spans->builder, name, strlen(name));
    }
}

void trace_spans_destroy(trace_spans *spans)
{
    trace names = {0};
    trace_strings_hand_over(&spans->names, &names);
    trace_destroy(&names);
    free(spans->all.items);
    free(spans->open.items);
    free(spans->text.items);
}
