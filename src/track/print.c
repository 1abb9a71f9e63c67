/* The tracker's table, for people. */
#include "track/tracker.h"

#include "base/kind.h"
#include "base/status.h"

#include <inttypes.h>

typedef struct {
    FILE *out;
    uintptr_t address;
    size_t rows;
    size_t bytes;
    moor_info below; /* sequence 0: none */
    moor_info above;
} printer;

static void print_heading(FILE *out)
{
    (void)fprintf(out, "%-6s %-18s %14s %-18s %6s %-7s %5s %12s %8s %-10s %-18s %s\n", "", "base",
                  "size", "kind", "device", "origin", "depth", "sequence", "id", "flags", "pointer",
                  "name");
}

static void print_row(FILE *out, const char *role, const moor_info *info)
{
    (void)fprintf(out,
                  "%-6s 0x%-16" PRIxPTR " %14zu %-18s %6d %-7s %5zu %12" PRIu64 " %8" PRId32
                  " 0x%-8" PRIx32 " 0x%-16" PRIxPTR " ",
                  role, (uintptr_t)info->base, info->size, mr_kind_name(info->kind), info->device,
                  info->pool != NULL ? "pool" : "foreign", info->depth, info->sequence,
                  info->label.id, info->label.flags, (uintptr_t)info->label.pointer);
    /* A name must not break the row or steer the terminal. */
    for (const char *c = info->label.name; *c != '\0'; c++)
        (void)fputc((unsigned char)*c < ' ' || *c == 0x7f ? '?' : *c, out);
    (void)fputc('\n', out);
}

static int print_each(void *user, const moor_info *info)
{
    printer *print = user;
    print_row(print->out, "", info);
    print->rows++;
    return 0;
}

static int print_leak(void *user, const moor_info *info)
{
    printer *print = user;
    if (info->pool == NULL)
        return 0;
    if (print->rows++ == 0)
        print_heading(print->out);
    print->bytes += info->size;
    print_row(print->out, "leak", info);
    return 0;
}

static int find_neighbours(void *user, const moor_info *info)
{
    printer *print = user;
    if ((uintptr_t)info->base > print->address) {
        print->above = *info;
        return 1;
    }
    if (print->address - (uintptr_t)info->base >= info->rounded)
        print->below = *info;
    return 0;
}

static moor_status print_around(mr_tracker *tracker, printer *print)
{
    moor_info info;
    MR_TRY(mr_tracker_walk(tracker, find_neighbours, print));
    if (mr_tracker_find(tracker, print->address, MR_MAX_DEPTH, &info) == NULL)
        (void)fprintf(print->out, "0x%" PRIxPTR " is in no live block or tracked range\n",
                      print->address);
    else
        (void)fprintf(print->out, "0x%" PRIxPTR " is at offset %zu of %zu bytes%s\n",
                      print->address, info.offset, info.size,
                      info.offset >= info.size ? ", in the padding" : "");
    print_heading(print->out);
    if (print->below.sequence != 0)
        print_row(print->out, "below", &print->below);
    for (unsigned below = MR_MAX_DEPTH;
         mr_tracker_find(tracker, print->address, below, &info) != NULL;
         below = (unsigned)info.depth)
        print_row(print->out, "holds", &info);
    if (print->above.sequence != 0)
        print_row(print->out, "above", &print->above);
    return MOOR_OK;
}

moor_status mr_tracker_print(mr_tracker *tracker, const void *address, FILE *out)
{
    printer print = {.out = out, .address = (uintptr_t)address};
    if (address != NULL) {
        MR_TRY(print_around(tracker, &print));
    } else {
        print_heading(out);
        MR_TRY(mr_tracker_walk(tracker, print_each, &print));
        (void)fprintf(out, "entries: %zu\n", print.rows);
    }
    if (fflush(out) != 0 || ferror(out))
        return mr_fail(MOOR_ERR_INVALID, "the table could not be written to that file");
    return MOOR_OK;
}

void mr_tracker_print_leaks(mr_tracker *tracker, FILE *out)
{
    printer print = {.out = out};
    if (mr_tracker_walk(tracker, print_leak, &print) != MOOR_OK)
        (void)fprintf(out, "moorage: cannot list leaks: %s\n", moor_error_message());
    else if (print.rows != 0)
        (void)fprintf(out, "moorage: blocks never freed: %zu, of %zu bytes\n", print.rows,
                      print.bytes);
}
