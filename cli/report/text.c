#include "report/text.h"

#include "base/bytes.h"
#include "base/util.h"
#include "report/line.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define MOST_HOLDERS 8

/* The blocks of one name or line, or else of one size. */
typedef struct holder {
    const char *text;
    uint64_t size;
    uint64_t bytes;
    uint64_t spilled;
    uint64_t blocks;
} holder;

typedef struct holders {
    holder *all;
    size_t count;
    char **lines; /* by the number of a stack, once it has been wanted */
} holders;

static int by_identity(const void *left, const void *right)
{
    const holder *a = left;
    const holder *b = right;
    if (a->text != NULL && b->text != NULL)
        return strcmp(a->text, b->text);
    return (a->size > b->size) - (a->size < b->size);
}

static int by_bytes(const void *left, const void *right)
{
    const holder *a = left;
    const holder *b = right;
    return a->bytes != b->bytes ? (a->bytes < b->bytes) - (a->bytes > b->bytes) : by_identity(a, b);
}

static const char *line_of(holders *found, const trace *source, uint32_t stack)
{
    if (found->lines[stack] == NULL)
        found->lines[stack] = line_of_stack(source->strings[stack]);
    return found->lines[stack];
}

static bool is_in_findings(const history *past, const history_block *block)
{
    size_t key = past->failure_count != 0 ? HISTORY_LAST_FAILURE : HISTORY_PEAK;
    return history_is_live(block, past->keys[key].moment);
}

static bool piles_up(const history *past, const history_block *block)
{
    (void)past;
    return block->piles_up;
}

/* Largest first. The wanted blocks must be live together. */
static bool find_holders(const history *past,
                         bool (*wanted)(const history *, const history_block *), holders *found)
{
    const trace *source = past->source;
    size_t count = 0;
    found->count = 0;
    for (size_t i = 0; i < past->block_count; i++) {
        const history_block *block = &past->blocks[i];
        if (!wanted(past, block))
            continue;
        holder *one = &found->all[count++];
        *one = (holder){.bytes = block->size, .spilled = block->spilled, .blocks = 1};
        if (block->name != 0)
            one->text = source->strings[block->name];
        else if (block->stack == 0)
            one->size = block->size;
        else if ((one->text = line_of(found, source, block->stack)) == NULL)
            return false;
    }
    qsort(found->all, count, sizeof *found->all, by_identity);
    for (size_t i = 0; i < count; i++) {
        if (i == 0 || by_identity(&found->all[found->count - 1], &found->all[i]) != 0) {
            found->all[found->count++] = found->all[i];
            continue;
        }
        found->all[found->count - 1].bytes += found->all[i].bytes;
        found->all[found->count - 1].spilled += found->all[i].spilled;
        found->all[found->count - 1].blocks++;
    }
    qsort(found->all, found->count, sizeof *found->all, by_bytes);
    return true;
}

static void print_holder(FILE *out, const holder *one, uint64_t live)
{
    (void)fprintf(out, "  %11s %5.1f%% %7" PRIu64 " block%s ", MR_BYTES(one->bytes),
                  100.0 * (double)one->bytes / (double)live, one->blocks,
                  one->blocks == 1 ? "  " : "s ");
    if (one->text != NULL)
        (void)fputs(one->text, out);
    else
        (void)fprintf(out, "of %s", MR_BYTES(one->size));
    if (one->spilled != 0)
        (void)fprintf(out, ", of which %s spilled to RAM", MR_BYTES(one->spilled));
    (void)fputc('\n', out);
}

static void print_holders(FILE *out, const holders *found, uint64_t live)
{
    char others[48];
    holder rest = {.text = others};
    if (found->count != 0)
        (void)fputs("The largest holders:\n", out);
    for (size_t i = 0; i < found->count; i++) {
        if (i < MOST_HOLDERS || found->count == MOST_HOLDERS + 1) {
            print_holder(out, &found->all[i], live);
        } else {
            rest.bytes += found->all[i].bytes;
            rest.spilled += found->all[i].spilled;
            rest.blocks += found->all[i].blocks;
        }
    }
    (void)snprintf(others, sizeof others, "(%zu smaller holders)", found->count - MOST_HOLDERS);
    if (rest.blocks != 0)
        print_holder(out, &rest, live);
}

static void print_remedy(FILE *out, const history *past, const trace_failure *failure)
{
    const history_point *then = &past->keys[HISTORY_LAST_FAILURE];
    const char *who = page_allocator_of(past->source);
    if (past->segment_count == 0) {
        (void)fprintf(out, "Any allocator would have needed %s at that point.\n",
                      MR_BYTES(then->high + mr_min(failure->size, UINT64_MAX - then->high)));
        return;
    }
    uint64_t unused = then->reserved - mr_min(then->reserved, then->high);
    /* If the device had room for the request, a limit kept the allocator from taking any of that.
     */
    bool limited = failure->device_free >= failure->size;
    uint64_t spare = limited ? 0 : failure->device_free;
    (void)fprintf(out, "%s held %s, of which %s was unused.", who, MR_BYTES(then->reserved),
                  MR_BYTES(unused));
    if (failure->device_free != 0)
        (void)fprintf(out, " The device had %s free%s.", MR_BYTES(failure->device_free),
                      limited ? ", so look for a limit" : "");
    if (unused >= failure->size - spare)
        (void)fputs("\nThat was enough in all, but in pieces or kept for another stream or pool.\n",
                    out);
    else
        (void)fprintf(out, "\nTo fit, it needed at least %s more, or that much less live.\n",
                      MR_BYTES(failure->size - spare - unused));
    uint64_t saved = then->reserved - mr_min(then->reserved, then->moorage);
    if (past->peak_moorage != 0 && saved >= failure->size - spare)
        (void)fprintf(out, "Moorage would have had room: in a replay it holds %s there.\n",
                      MR_BYTES(then->moorage));
}

static bool print_failure(FILE *out, const history *past, const page_heading *heading,
                          holders *found)
{
    const trace_failure *failure = &past->failures[past->failure_count - 1];
    uint64_t live = past->keys[HISTORY_LAST_FAILURE].high;
    const char *line = line_of(found, past->source, failure->stack);
    if (line == NULL)
        return false;
    (void)fprintf(out, "Out of memory on %s: a request for %s failed with %s live.\n",
                  heading->place, MR_BYTES(failure->size), MR_BYTES(live));
    /* Under the preload, a request is named after the native frame that begins its stack. */
    const char *name = past->source->strings[failure->name];
    if (strncmp(past->source->strings[failure->stack], name, strlen(name)) == 0 &&
        strncmp(line, name, strlen(name)) != 0)
        (void)fprintf(out, "The request came from %s, called from %s.\n", name, line);
    else if (*line != '\0')
        (void)fprintf(out, "The request came from %s.\n", line);
    if (failure->outcome == TRACE_SURVIVED)
        (void)fputs("The program went on after it.\n", out);
    print_holders(out, found, live);
    print_remedy(out, past, failure);
    return true;
}

static void print_peak(FILE *out, const history *past, const page_heading *heading,
                       const holders *found)
{
    uint64_t live = past->keys[HISTORY_PEAK].high;
    (void)fprintf(out, "Live memory on %s peaks at %s%s.\n", heading->place, MR_BYTES(live),
                  heading->has_peak ? "" : " in this part of the run; the run's peak is unknown");
    print_holders(out, found, live);
    if (past->peak_reserved != 0)
        (void)fprintf(out, "At most, %s reserved %s.\n", page_allocator_of(past->source),
                      MR_BYTES(past->peak_reserved));
}

static bool print_growth(FILE *out, const history *past, holders *found)
{
    if (!find_holders(past, piles_up, found))
        return false;
    (void)fprintf(out, "Live memory keeps growing. %s\n", past->growth);
    if (found->count != 0 && found->all->text != NULL)
        (void)fprintf(out, "What piles up most: %s.\n", found->all->text);
    else if (found->count != 0)
        (void)fprintf(out, "What piles up most: blocks of %s.\n", MR_BYTES(found->all->size));
    return true;
}

bool text_write(const history *past, const page_heading *heading, FILE *out)
{
    bool failed = past->failure_count != 0;
    holders found = {.all = calloc((size_t)past->source->slot_count + 1, sizeof *found.all),
                     .lines = calloc(past->source->string_count, sizeof *found.lines)};
    bool ready =
        found.all != NULL && found.lines != NULL && find_holders(past, is_in_findings, &found);
    if (ready && failed)
        ready = print_failure(out, past, heading, &found);
    else if (ready)
        print_peak(out, past, heading, &found);
    if (ready && *past->growth != '\0')
        ready = print_growth(out, past, &found);
    /* In MiB, since a rounded figure might not fit. */
    if (ready && heading->smallest.bytes != 0)
        (void)fprintf(out, "With Moorage, %s fits on a card that has %zu MiB free%s.\n",
                      heading->smallest.whole_run ? "this trace" : "this part of the run",
                      heading->smallest.bytes / MR_MIB,
                      failed && past->failures[past->failure_count - 1].outcome != TRACE_FATAL
                          ? ", without that request"
                          : "");
    for (size_t i = 0; found.lines != NULL && i < past->source->string_count; i++)
        free(found.lines[i]);
    free((void *)found.lines);
    free(found.all);
    return ready;
}
