#include "doctor/output.h"

#include "base/util.h"

#include <moorage/moorage.h>

#include <inttypes.h>
#include <stdarg.h>
#include <string.h>

enum {
    INDENT = 21,
    WIDTH = 80
};

static const char *const status_names[DOCTOR_STATUSES] = {"ok", "note", "warning", "problem"};

/* The environment and the system may hold any bytes. */
static int printable(char c)
{
    return c >= ' ' && c <= '~' ? c : '?';
}

static void put_member(FILE *out, const char *key, const char *text)
{
    (void)fprintf(out, ", \"%s\": %s", key, text != NULL ? "\"" : "null");
    if (text == NULL)
        return;
    for (; *text != '\0'; text++)
        (void)fprintf(out, "%s%c", *text == '"' || *text == '\\' ? "\\" : "", printable(*text));
    (void)fputc('"', out);
}

static void put_json(const doctor_output *output, const doctor_finding *finding, const char *found)
{
    FILE *out = output->out;
    size_t earlier = 0;
    for (size_t i = 0; i < DOCTOR_STATUSES; i++)
        earlier += output->counts[i];
    (void)fprintf(out, "%s\n  {\"topic\": \"%s\"", earlier != 0 ? "," : "", finding->topic);
    put_member(out, "status", status_names[finding->status]);
    put_member(out, "found", found);
    put_member(out, "meaning", finding->meaning);
    put_member(out, "fix", finding->fix);
    for (size_t i = 0; i < MR_COUNT(finding->numbers) && finding->numbers[i].name != NULL; i++)
        (void)fprintf(out, ", \"%s\": %" PRIu64, finding->numbers[i].name,
                      finding->numbers[i].value);
    (void)fputc('}', out);
}

/* Begins at the indent, and ends the line. */
static void put_wrapped(FILE *out, const char *text)
{
    for (size_t column = INDENT; *text != '\0'; text += strspn(text, " ")) {
        size_t length = strcspn(text, " ");
        if (column != INDENT && column + 1 + length > WIDTH) {
            (void)fprintf(out, "\n%*s", INDENT, "");
            column = INDENT;
        } else if (column != INDENT) {
            (void)fputc(' ', out);
            column++;
        }
        for (column += length; length != 0; length--)
            (void)fputc(printable(*text++), out);
    }
    (void)fputc('\n', out);
}

static void put_text(FILE *out, const doctor_finding *finding, const char *found)
{
    (void)fprintf(out, "%-9s%-*s", status_names[finding->status], INDENT - 9, finding->topic);
    put_wrapped(out, found);
    if (finding->meaning != NULL) {
        (void)fprintf(out, "%*s", INDENT, "");
        put_wrapped(out, finding->meaning);
    }
    /* On one line, so that it can be pasted. */
    if (finding->fix != NULL)
        (void)fprintf(out, "%*s%s\n", INDENT, "fix: ", finding->fix);
}

void doctor_begin(doctor_output *output)
{
    if (output->json)
        (void)fprintf(output->out, "{\"version\": \"%s\", \"findings\": [", moor_version());
}

void doctor_report(doctor_output *output, const doctor_finding *finding, const char *format, ...)
{
    char found[2048];
    va_list args;
    va_start(args, format);
    (void)vsnprintf(found, sizeof found, format, args);
    va_end(args);
    if (output->json)
        put_json(output, finding, found);
    else
        put_text(output->out, finding, found);
    output->counts[finding->status]++;
}

void doctor_end(doctor_output *output)
{
    size_t problems = output->counts[DOCTOR_PROBLEM];
    size_t warnings = output->counts[DOCTOR_WARNING];
    if (output->json)
        (void)fprintf(output->out, "\n], \"problems\": %zu, \"warnings\": %zu}\n", problems,
                      warnings);
    else
        (void)fprintf(output->out, "\nMoorage %s: %zu problem%s, %zu warning%s.\n", moor_version(),
                      problems, problems == 1 ? "" : "s", warnings, warnings == 1 ? "" : "s");
}
