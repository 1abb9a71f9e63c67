#include "trace/json.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

static int peek(json *j)
{
    if (j->at == j->end) {
        size_t size = trace_text_take(j->source, &j->at);
        j->end = j->at + size;
    }
    return j->at != j->end ? (unsigned char)*j->at : EOF;
}

static bool is_blank(int c)
{
    return c == ' ' || c == '\n' || c == '\r' || c == '\t';
}

static bool ends_value(int c)
{
    return c == ',' || c == ':' || c == '}' || c == ']' || c == EOF;
}

static int skip_blanks(json *j)
{
    int c;
    for (; is_blank(c = peek(j)); j->at++)
        j->report->line += c == '\n';
    return c;
}

static void keep(json *j, int c)
{
    if (j->length < sizeof j->text - 1)
        j->text[j->length++] = (char)c;
}

/* As UTF-8. The second half of a surrogate pair replaces the first. */
static void keep_unit(json *j, unsigned code)
{
    const unsigned char *end = (const unsigned char *)j->text + j->length;
    if (code >> 10 == 0x37 && j->length >= 3 && end[-3] == 0xed && end[-2] >> 4 == 0xa) {
        code = 0x10000 + ((end[-2] & 0xfU) << 16 | (end[-1] & 0x3fU) << 10 | (code & 0x3ff));
        j->length -= 3;
    }
    int more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    keep(j, (int)((more != 0 ? 0xff80U >> more : 0) | code >> 6 * more));
    while (more-- != 0)
        keep(j, (int)(0x80 | (code >> 6 * more & 0x3f)));
}

static void read_escape(json *j)
{
    static const char letters[] = "\"\\/bfnrt";
    int c = peek(j);
    const char *known = c > 0 ? strchr(letters, c) : NULL;
    if (known != NULL) {
        j->at++;
        keep(j, "\"\\/\b\f\n\r\t"[known - letters]);
        return;
    }
    char unit[6] = "";
    size_t count = 0;
    for (; count < 5 && (count == 0 ? c == 'u' : isxdigit(c)); c = peek(j))
        unit[count++] = *j->at++;
    if (count == 5) {
        keep_unit(j, (unsigned)strtoul(unit + 1, NULL, 16));
        return;
    }
    keep(j, '\\');
    for (size_t i = 0; i < count; i++)
        keep(j, unit[i]);
}

static json_token read_string(json *j)
{
    for (int c; (c = peek(j)) != EOF;) {
        j->at++;
        j->report->line += c == '\n';
        if (c == '\\') {
            read_escape(j);
        } else if (c != '"') {
            keep(j, c);
        } else {
            bool spaced = is_blank(peek(j));
            c = skip_blanks(j);
            if (ends_value(c))
                return c == ':' ? JSON_KEY : JSON_STRING;
            keep(j, '"');
            if (spaced)
                keep(j, ' ');
        }
    }
    return JSON_STRING;
}

static json_token refuse(json *j, const char *why)
{
    trace_set_error(j->report, "%s", why);
    return JSON_END;
}

static json_token read_bracket(json *j, int c)
{
    if (c == '{' || c == '[') {
        if (++j->depth > JSON_MAX_DEPTH) {
            trace_set_error(j->report, "the JSON is nested deeper than the limit of %d",
                            JSON_MAX_DEPTH);
            return JSON_END;
        }
        j->objects = j->objects << 1 | (c == '{');
        return c == '{' ? JSON_OBJECT : JSON_ARRAY;
    }
    if (j->depth == 0 || (j->objects & 1) != (c == '}'))
        return refuse(j, "the JSON is damaged: a bracket closes what was not opened");
    j->depth--;
    j->objects >>= 1;
    return JSON_CLOSE;
}

json_token json_next(json *reader)
{
    int c;
    reader->report->line += reader->report->line == 0;
    while ((c = skip_blanks(reader)) == ',' || c == ':')
        reader->at++;
    if (c == EOF || reader->report->failed)
        return reader->depth != 0 ? refuse(reader, "the JSON is cut short") : JSON_END;
    reader->at++;
    if (c == '{' || c == '[' || c == '}' || c == ']')
        return read_bracket(reader, c);
    json_token token = JSON_WORD;
    reader->length = 0;
    if (c == '"') {
        token = read_string(reader);
    } else {
        for (keep(reader, c); !ends_value(c = peek(reader)) && !is_blank(c); reader->at++)
            keep(reader, c);
    }
    reader->text[reader->length] = '\0';
    return token;
}
