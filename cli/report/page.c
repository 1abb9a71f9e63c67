#include "report/page.h"

#include "base/util.h"
#include "progress.h"
#include "report/excerpt.h"
#include "report/line.h"

#include <stdlib.h>
#include <string.h>

/* In base64 and with the page's own text, this stays under 10,000,000 bytes. */
#define MOST_PACKED 7400000

/* What a browser still handles briskly. Halved until the page fits. */
#define MOST_BLOCKS 500000
#define MOST_TEXT (32 * MR_MIB)
#define MOST_SEGMENTS 100000
#define MOST_FAILURES 1000

const char *page_allocator_of(const trace *source)
{
    bool pytorch = source->origin == TRACE_FROM_PYTORCH || source->origin == TRACE_FROM_PROFILER;
    return pytorch ? "PyTorch" : "the recorded run";
}

static void pack_about(pack *out, const history *past, const page_heading *heading)
{
    pack_text(out, "about.file", heading->file);
    pack_text(out, "about.format", trace_origin_name(past->source->origin));
    pack_text(out, "about.allocator", page_allocator_of(past->source));
    pack_text(out, "about.place", heading->place);
    pack_text(out, "about.version", moor_version());
    pack_number(out, "about.partial", heading->partial);
    pack_number(out, "about.hasPeak", heading->has_peak);
    pack_text(out, "about.ending", heading->ending != NULL ? heading->ending : "");
    pack_text(out, "about.growth", past->growth);
    pack_number(out, "about.events", past->events);
    pack_number(out, "about.earlier", past->source->earlier_count);
    pack_number(out, "about.stride", past->stride);
    pack_number(out, "about.blocks", past->block_count);
    pack_number(out, "about.failures", past->failure_count);
    pack_number(out, "about.peakReserved", past->peak_reserved);
    pack_number(out, "about.peakMoorage", past->peak_moorage);
    pack_number(out, "about.smallestCard", heading->smallest.bytes);
    pack_number(out, "about.wholeRun", heading->smallest.whole_run);
    pack_number(out, "about.modelAddresses", past->model_addresses);
    pack_texts(out, "notes", heading->notes, heading->note_count);
    pack_numbers(out, "histogram.count",
                 PACK_FIELD(past->histogram, MR_COUNT(past->histogram), count));
    pack_numbers(out, "histogram.bytes",
                 PACK_FIELD(past->histogram, MR_COUNT(past->histogram), bytes));
}

/* A figure that the trace lacks has an empty column. */
static void pack_points(pack *out, const history *past)
{
    const history_point *points = past->points;
    const history_point *keys = past->keys;
    size_t count = past->point_count;
    size_t reserved = past->segment_count != 0;
    size_t moorage = past->peak_moorage != 0;
    size_t timed = past->source->times != NULL;
    pack_rising(out, "series.moment", PACK_FIELD(points, count, moment));
    pack_numbers(out, "series.high", PACK_FIELD(points, count, high));
    pack_numbers(out, "series.spread", PACK_FIELD(points, count, spread));
    pack_numbers(out, "series.reserved", PACK_FIELD(points, count * reserved, reserved));
    pack_numbers(out, "series.moorage", PACK_FIELD(points, count * moorage, moorage));
    pack_rising(out, "series.time", PACK_FIELD(points, count * timed, time));
    count = past->key_count;
    pack_numbers(out, "keys.moment", PACK_FIELD(keys, count, moment));
    pack_numbers(out, "keys.high", PACK_FIELD(keys, count, high));
    pack_numbers(out, "keys.reserved", PACK_FIELD(keys, count * reserved, reserved));
    pack_numbers(out, "keys.moorage", PACK_FIELD(keys, count * moorage, moorage));
    pack_numbers(out, "keys.time", PACK_FIELD(keys, count * timed, time));
}

/* All or none, since a part would show wrong ranges. */
static void pack_segments(pack *out, const history *past, size_t most)
{
    const trace_segment *segments = past->segments;
    size_t count = past->segment_count;
    if (count != 0 && (segments[0].address == 0 || past->model_addresses))
        count = 0;
    pack_number(out, "about.lostSegments", count > most);
    if (count > most)
        count = 0;
    pack_rising(out, "segments.moment", PACK_FIELD(segments, count, before));
    pack_numbers(out, "segments.address", PACK_FIELD(segments, count, address));
    pack_numbers(out, "segments.size", PACK_FIELD(segments, count, size));
    pack_numbers(out, "segments.released", PACK_FIELD(segments, count, released));
}

static void pack_failures(pack *out, const history *past, const excerpt *part)
{
    size_t count = mr_min(past->failure_count, MOST_FAILURES);
    const trace_failure *latest = past->failures + past->failure_count - count;
    pack_rising(out, "failures.moment", PACK_FIELD(latest, count, before));
    pack_number(out, "about.failedSize", count != 0 ? latest[count - 1].size : 0);
    pack_number(out, "about.deviceFree", count != 0 ? latest[count - 1].device_free : 0);
    pack_number(out, "about.failedStack", count != 0 ? part->numbers[latest[count - 1].stack] : 0);
}

static void pack_excerpt(pack *out, const excerpt *part)
{
    pack_texts(out, "strings", part->strings, part->string_count);
    pack_number(out, "about.lostStrings", part->lost_strings);
    pack_rising(out, "blocks.birth", PACK_FIELD(part->blocks, part->block_count, birth));
    pack_numbers(out, "blocks.life", PACK_FIELD(part->blocks, part->block_count, life));
    pack_numbers(out, "blocks.size", PACK_FIELD(part->blocks, part->block_count, size));
    pack_numbers(out, "blocks.address", PACK_FIELD(part->blocks, part->block_count, address));
    pack_numbers(out, "blocks.spilled", PACK_FIELD(part->blocks, part->block_count, spilled));
    pack_numbers(out, "blocks.name", PACK_FIELD(part->blocks, part->block_count, name));
    pack_numbers(out, "blocks.stack", PACK_FIELD(part->blocks, part->block_count, stack));
    pack_numbers(out, "blocks.stream", PACK_FIELD(part->blocks, part->block_count, stream));
    pack_numbers(out, "blocks.pilesUp", PACK_FIELD(part->blocks, part->block_count, piles_up));
    pack_numbers(out, "rest.key", PACK_FIELD(part->rests, part->rest_count, key));
    pack_numbers(out, "rest.name", PACK_FIELD(part->rests, part->rest_count, name));
    pack_numbers(out, "rest.stack", PACK_FIELD(part->rests, part->rest_count, stack));
    pack_numbers(out, "rest.spilled", PACK_FIELD(part->rests, part->rest_count, spilled));
    pack_numbers(out, "rest.count", PACK_FIELD(part->rests, part->rest_count, count));
    pack_numbers(out, "rest.bytes", PACK_FIELD(part->rests, part->rest_count, bytes));
}

/* One for each string, and empty where it would be the string itself. */
static bool pack_lines(pack *out, const excerpt *part)
{
    char **lines = calloc(part->string_count, sizeof *lines);
    size_t count = 0;
    for (; lines != NULL && count < part->string_count; count++) {
        if ((lines[count] = line_of_stack(part->strings[count])) == NULL)
            break;
        if (strcmp(lines[count], part->strings[count]) == 0)
            lines[count][0] = '\0';
    }
    bool ready = count == part->string_count;
    if (ready)
        pack_texts(out, "lines", (const char *const *)lines, count);
    while (count != 0)
        free(lines[--count]);
    free((void *)lines);
    return ready;
}

bool page_pack(history *past, const page_heading *heading, pack *out)
{
    for (unsigned halvings = 0;; halvings++) {
        excerpt part;
        cli_progress("packing the page", halvings, halvings + 1);
        bool ready = excerpt_make(past, MOST_BLOCKS >> halvings, MOST_TEXT >> halvings, &part) &&
                     pack_open(out, MOST_PACKED);
        if (ready) {
            pack_about(out, past, heading);
            pack_points(out, past);
            pack_segments(out, past, MOST_SEGMENTS >> halvings);
            pack_failures(out, past, &part);
            pack_excerpt(out, &part);
            ready = pack_lines(out, &part);
            if (!ready)
                pack_destroy(out);
        }
        excerpt_destroy(&part);
        if (!ready || pack_finish(out))
            return ready;
        pack_destroy(out);
        if (past->point_count > (size_t)MOST_BLOCKS >> (halvings + 2))
            history_coarsen(past);
    }
}
