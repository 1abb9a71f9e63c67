#include "top/print.h"

#include "base/bytes.h"
#include "base/kind.h"

#include <inttypes.h>
#include <string.h>

#define PRELOAD "preload:"

enum {
    LABEL_WIDTH = 25,
    FIGURE_WIDTH = 11,
    COLUMNS = MR_TOP_SPILL_CACHE /* which gets a line, so that the table fits 80 characters */
};

/* Scripts rely on the keys. */
static const struct {
    const char *heading;
    const char *key;
    const char *help;
} figures[MR_TOP_FIGURES] = {
    [MR_TOP_LIVE] = {"LIVE", "live_bytes", "Size of the live blocks, as asked."},
    [MR_TOP_CACHED] = {"CACHED", "cached_bytes", "Memory reserved but in no live block."},
    [MR_TOP_PINNED] = {"PINNED", "pinned_bytes", "RAM that pools have pinned."},
    [MR_TOP_ASLEEP] = {"ASLEEP", "asleep_bytes", "Memory given back until the next wake."},
    [MR_TOP_SPILLED] = {"SPILLED", "spilled_bytes", "Live device memory that lies in RAM."},
    [MR_TOP_SPILL_CACHE] = {NULL, "spill_cache_bytes",
                            "RAM held for spilling but in no live block."},
};

static const struct {
    const char *word;
    const char *list;
    size_t figures;
} groups[MR_TOP_GROUPS] = {
    [MR_TOP_TOTAL] = {"process", "memory", MR_TOP_FIGURES},
    [MR_TOP_CLIENT] = {"client", "clients", 1},
    [MR_TOP_TAG] = {"tag", "tags", COLUMNS},
};

static const mr_top_row *end_of_rows(const top_process *process)
{
    return process->table.rows + process->table.count;
}

static bool same_place(const mr_top_row *a, const mr_top_row *b)
{
    return a->device == b->device && a->kind == b->kind && strcmp(a->backend, b->backend) == 0;
}

static void print_line(FILE *out, const char *label, const mr_top_row *row, size_t count)
{
    int width = 0;
    for (const char *c = label; *c != '\0'; c++)
        width += (*c & 0xc0) != 0x80;
    /* A long name gets a line to itself, so that the columns stay straight. */
    bool fits = width <= LABEL_WIDTH;
    (void)fprintf(out, "%s%s%*s", label, fits ? "" : "\n", LABEL_WIDTH - (fits ? width : 0), "");
    for (size_t i = 0; i < count; i++)
        (void)fprintf(out, " %*s", FIGURE_WIDTH - 1,
                      row->bytes[i] != 0 ? MR_BYTES(row->bytes[i]) : "-");
    (void)fputc('\n', out);
}

static void print_rows(FILE *out, const top_process *process)
{
    for (const mr_top_row *row = process->table.rows; row != end_of_rows(process); row++) {
        char label[128];
        if (row == process->table.rows || !same_place(row, row - 1)) {
            char device[16] = "";
            if (row->device >= 0)
                (void)snprintf(device, sizeof device, ":%" PRId32, row->device);
            (void)snprintf(label, sizeof label, "  %.12s%s %s", row->backend, device,
                           mr_kind_name(row->kind));
            print_line(out, label, row, row->group == MR_TOP_TOTAL ? COLUMNS : 0);
        }
        if (row->group == MR_TOP_TOTAL) {
            mr_top_row cache = {.bytes[MR_TOP_CACHED] = row->bytes[MR_TOP_SPILL_CACHE]};
            if (cache.bytes[MR_TOP_CACHED] != 0)
                print_line(out, "    spill pages in RAM", &cache, MR_TOP_CACHED + 1);
            continue;
        }
        /* Shorter, since the column is narrow. */
        bool library =
            row->group == MR_TOP_CLIENT && strncmp(row->name, PRELOAD, strlen(PRELOAD)) == 0;
        (void)snprintf(label, sizeof label, "    %s %.80s",
                       library ? "in" : groups[row->group].word,
                       row->name + (library ? strlen(PRELOAD) : 0));
        print_line(out, label, row, groups[row->group].figures);
    }
}

void top_print_table(FILE *out, const mr_vector *processes)
{
    if (processes->count == 0) {
        (void)fputs("None of your processes uses a device through Moorage.\n", out);
        return;
    }
    (void)fprintf(out, "%-*s", LABEL_WIDTH, "PROCESS");
    for (size_t i = 0; i < COLUMNS; i++)
        (void)fprintf(out, "%*s", FIGURE_WIDTH, figures[i].heading);
    (void)fputc('\n', out);
    for (size_t i = 0; i < processes->count; i++) {
        const top_process *process = processes->items[i];
        (void)fprintf(out, "%d %s\n", process->pid, process->command);
        print_rows(out, process);
        if (process->silence != NULL)
            (void)fprintf(out, "  (%s)\n", process->silence);
        if (process->table.omitted != 0)
            (void)fprintf(out, "  (%" PRIu32 " more clients and tags are left out)\n",
                          process->table.omitted);
    }
}

/* For a clean text, JSON and Prometheus quote alike. */
static void print_quoted(FILE *out, const char *before, const char *text)
{
    (void)fprintf(out, "%s\"", before);
    for (; *text != '\0'; text++)
        (void)fprintf(out, "%s%c", *text == '"' || *text == '\\' ? "\\" : "", *text);
    (void)fputc('"', out);
}

static void print_json_group(FILE *out, const top_process *process, mr_top_group group)
{
    const char *comma = "";
    (void)fprintf(out, ", \"%s\": [", groups[group].list);
    for (const mr_top_row *row = process->table.rows; row != end_of_rows(process); row++) {
        if (row->group != group)
            continue;
        (void)fputs(comma, out);
        print_quoted(out, "{\"backend\": ", row->backend);
        (void)fprintf(out, ", \"device\": %" PRId32 ", \"kind\": \"%s\"", row->device,
                      mr_kind_name(row->kind));
        if (group != MR_TOP_TOTAL)
            print_quoted(out, ", \"name\": ", row->name);
        for (size_t i = 0; i < groups[group].figures; i++)
            (void)fprintf(out, ", \"%s\": %" PRIu64, figures[i].key, row->bytes[i]);
        (void)fputc('}', out);
        comma = ", ";
    }
    (void)fputc(']', out);
}

void top_print_json(FILE *out, const mr_vector *processes)
{
    (void)fputs("{\"processes\": [", out);
    for (size_t i = 0; i < processes->count; i++) {
        const top_process *process = processes->items[i];
        (void)fprintf(out, "%s{\"pid\": %d", i != 0 ? ", " : "", process->pid);
        print_quoted(out, ", \"name\": ", process->name);
        print_quoted(out, ", \"command\": ", process->command);
        (void)fprintf(out, ", \"answered\": %s, \"omitted\": %" PRIu32,
                      process->silence == NULL ? "true" : "false", process->table.omitted);
        for (mr_top_group group = 0; group < MR_TOP_GROUPS; group++)
            print_json_group(out, process, group);
        (void)fputc('}', out);
    }
    (void)fputs("]}\n", out);
}

static void begin_family(FILE *out, const char *family, const char *help)
{
    (void)fprintf(out, "# HELP %s %s\n# TYPE %s gauge\n", family, help, family);
}

static void begin_sample(FILE *out, const char *family, const top_process *process)
{
    (void)fprintf(out, "%s{pid=\"%d\"", family, process->pid);
    print_quoted(out, ",process=", process->name);
}

static void print_family(FILE *out, const mr_vector *processes, mr_top_group group, size_t figure)
{
    char family[64];
    (void)snprintf(family, sizeof family, "moorage_%s_%s", groups[group].word, figures[figure].key);
    begin_family(out, family, figures[figure].help);
    for (size_t i = 0; i < processes->count; i++) {
        const top_process *process = processes->items[i];
        for (const mr_top_row *row = process->table.rows; row != end_of_rows(process); row++) {
            if (row->group != group)
                continue;
            begin_sample(out, family, process);
            print_quoted(out, ",backend=", row->backend);
            (void)fprintf(out, ",device=\"%" PRId32 "\",kind=\"%s\"", row->device,
                          mr_kind_name(row->kind));
            if (group != MR_TOP_TOTAL) {
                (void)fprintf(out, ",%s", groups[group].word);
                print_quoted(out, "=", row->name);
            }
            (void)fprintf(out, "} %" PRIu64 "\n", row->bytes[figure]);
        }
    }
}

void top_print_prometheus(FILE *out, const mr_vector *processes)
{
    begin_family(out, "moorage_process_up", "Whether the process answered.");
    for (size_t i = 0; i < processes->count; i++) {
        const top_process *process = processes->items[i];
        begin_sample(out, "moorage_process_up", process);
        (void)fprintf(out, "} %d\n", process->silence == NULL);
    }
    for (mr_top_group group = 0; group < MR_TOP_GROUPS; group++) {
        for (size_t figure = 0; figure < groups[group].figures; figure++)
            print_family(out, processes, group, figure);
    }
}
