#include "trace/csv.h"

#include <string.h>

typedef struct cursor {
    trace_line line;
    const char *in;
    char *out; /* a field and its NUL never take more room than it and its separator did */
} cursor;

/* The length of the blank at `at`, or 0. Spreadsheets also pad with no-break spaces. */
static size_t blank(const char *at, char separator)
{
    if (*at == ' ' || (*at == '\t' && separator != '\t'))
        return 1;
    return at[0] == '\xc2' && at[1] == '\xa0' ? 2 : 0;
}

static const char *skip_blanks(const char *at, char separator)
{
    for (size_t length; (length = blank(at, separator)) != 0;)
        at += length;
    return at;
}

/* The field is [first, end), with a NUL at `end`. */
static const char *trim(const char *first, char *end)
{
    first = skip_blanks(first, '\0');
    for (;;) {
        if (end - first >= 1 && blank(end - 1, '\0') == 1)
            end -= 1;
        else if (end - first >= 2 && blank(end - 2, '\0') == 2)
            end -= 2;
        else
            return first;
        *end = '\0';
    }
}

static trace_split copy_quoted(trace_row *row, cursor *at, trace_text *more)
{
    for (at->in++; at->in[0] != row->quote || at->in[1] == row->quote;) {
        if (*at->in != '\0') {
            at->in += *at->in == row->quote;
            *at->out++ = *at->in++;
            continue;
        }
        if (more == NULL || !trace_text_next(more, &at->line))
            return TRACE_SPLIT_OPEN_QUOTE;
        if ((size_t)(at->out - row->storage) + at->line.length > TRACE_MAX_LINE)
            return TRACE_SPLIT_OPEN_QUOTE;
        *at->out++ = ' ';
        at->in = at->line.text;
    }
    at->in = row->separator == ' ' ? at->in + 1 : skip_blanks(at->in + 1, row->separator);
    return *at->in == '\0' || *at->in == row->separator ? TRACE_SPLIT_OK : TRACE_SPLIT_STRAY_QUOTE;
}

/* Nearly every line has nothing to unquote or trim, and only needs cutting. */
static bool split_plain(trace_row *row, trace_line line)
{
    char *const first = memcpy(row->storage, line.text, line.length + 1);
    char *const end = first + line.length;
    if (!line.ended || row->quote != '"' ||
        strcspn(first, row->separator == '\t' ? "\" \xc2" : "\" \xc2\t") != line.length)
        return false;
    row->count = 0;
    row->last_of_file = SIZE_MAX;
    char *field = first;
    for (size_t index = 0; index < TRACE_MAX_FIELDS; index++) {
        char *stop = strchrnul(field, row->separator);
        *stop = '\0';
        row->fields[index] = field;
        row->count = stop != field ? index + 1 : row->count;
        if (stop == end)
            return true;
        field = stop + 1;
    }
    return false;
}

trace_split trace_row_split(trace_row *row, trace_line line, trace_text *more)
{
    if (split_plain(row, line))
        return TRACE_SPLIT_OK;
    const char separator = row->separator;
    cursor at = {.line = line, .in = line.text, .out = row->storage};
    row->count = 0;
    for (size_t index = 0;; index++, at.in++) {
        const char *field = at.out;
        at.in = skip_blanks(at.in, separator);
        if (*at.in == row->quote) {
            trace_split result = copy_quoted(row, &at, more);
            if (result != TRACE_SPLIT_OK)
                return result;
        }
        while (*at.in != separator && *at.in != '\0')
            *at.out++ = *at.in++;
        *at.out = '\0';
        field = trim(field, at.out++);
        if (index < TRACE_MAX_FIELDS)
            row->fields[index] = field;
        if (*field != '\0') {
            if (index >= TRACE_MAX_FIELDS)
                return TRACE_SPLIT_TOO_WIDE;
            row->count = index + 1;
        }
        if (*at.in == '\0') {
            row->last_of_file = at.line.ended ? SIZE_MAX : index;
            return TRACE_SPLIT_OK;
        }
    }
}
