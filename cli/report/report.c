/* `moorage report`: its arguments, the place that it shows, and its files. */
#include "report/report.h"

#include "base/bytes.h"
#include "base/kind.h"
#include "base/status.h"
#include "progress.h"
#include "report/growth.h"
#include "report/narrow.h"
#include "report/save.h"
#include "report/text.h"

#include <getopt.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static const char help[] =
    "Usage: moorage report TRACE [-o FILE.html] [--text] [--device N] [--kind K]\n"
    "\n"
    "Writes a page that shows where the memory in TRACE went, what Moorage would have\n"
    "reserved, and the smallest card on which it fits. It needs no GPU, and the page\n"
    "no network. TRACE is a Moorage recording, a PyTorch memory snapshot or profiler\n"
    "trace, an RMM log or minimalloc's CSV, plain or gzipped; - is standard input.\n"
    "\n"
    "A page shows one kind of memory on one device: where an allocation last failed,\n"
    "or else the device memory with the highest peak.\n"
    "\n"
    "Options:\n"
    "  -o, --output FILE  where the page goes; - is standard output. An older report\n"
    "                     is replaced, and a file of another kind is refused\n"
    "  --text             print a few lines: what was asked, what was live, the\n"
    "                     largest holders, and what would have made it fit\n"
    "  --device N         show this device; -1 is host memory that belongs to none\n"
    "  --kind K           show this kind of memory: device, pinned, host, managed,\n"
    "                     fine_grained, uncached, pinned_coherent, pinned_noncoherent\n"
    "                     or write_combined\n"
    "  -h, --help         show this text\n"
    "\n"
    "Exit status: 0; 1 if the page could not be written; 2 if an argument or the\n"
    "trace is unusable.\n"
    "\n"
    "Examples:\n"
    "  moorage report snapshot.pickle -o memory.html\n"
    "  moorage report snapshot.pickle --device 3 -o gpu3.html\n"
    "  moorage report snapshot.pickle --text\n"
    "  zstd -dc rmm_log.csv.zst | moorage report - -o memory.html\n";

#define ANY INT_MIN

typedef struct request {
    const char *input;
    const char *output;
    const char *ending;
    FILE *text;
    int device;
    int kind;
    bool help;
} request;

static bool parse_device(const char *text, int *device)
{
    char *end;
    long number = strtol(text, &end, 10);
    *device = (int)number;
    if (end != text && *end == '\0' && number >= MOOR_NO_DEVICE && number <= INT_MAX)
        return true;
    cli_complain("--device takes a device's number, not \"%s\"", text);
    return false;
}

static bool parse_kind(const char *text, int *kind)
{
    for (*kind = 0; *kind < MR_KINDS; ++*kind) {
        if (strcmp(text, mr_kind_name((moor_kind)*kind)) == 0)
            return true;
    }
    cli_complain(
        "--kind takes device, pinned or host, or another kind in moorage report --help, not \"%s\"",
        text);
    return false;
}

static bool is_same_file(const char *input, const char *output)
{
    struct stat in;
    struct stat out;
    int failed = strcmp(input, "-") == 0 ? fstat(STDIN_FILENO, &in) : stat(input, &in);
    return failed == 0 && stat(output, &out) == 0 && S_ISREG(in.st_mode) &&
           in.st_dev == out.st_dev && in.st_ino == out.st_ino;
}

static bool parse_arguments(int argc, char **argv, request *asked)
{
    static const struct option options[] = {
        {"output", required_argument, NULL, 'o'}, {"text", no_argument, NULL, 't'},
        {"device", required_argument, NULL, 'd'}, {"kind", required_argument, NULL, 'k'},
        {"help", no_argument, NULL, 'h'},         {NULL, 0, NULL, 0},
    };
    for (int option; (option = cli_next_option(argc, argv, "o:h", options)) != -1;) {
        asked->help = option == 'h';
        if (asked->help || option == '?')
            return asked->help;
        if (option == 'o')
            asked->output = optarg;
        else if (option == 't')
            asked->text = stdout;
        else if (option == 'd' ? !parse_device(optarg, &asked->device)
                               : !parse_kind(optarg, &asked->kind))
            return false;
    }
    asked->input = argv[optind];
    if (argc - optind != 1 || (asked->output == NULL && asked->text == NULL))
        cli_complain(
            "report needs one trace and -o FILE.html or --text; see moorage report --help");
    else if (asked->text != NULL && asked->output != NULL && strcmp(asked->output, "-") == 0)
        cli_complain("the page and --text cannot both go to standard output");
    else if (asked->output != NULL && is_same_file(asked->input, asked->output))
        cli_complain("%s is the trace itself; the page needs another name", asked->output);
    else
        return asked->output == NULL || strcmp(asked->output, "-") == 0 ||
               page_may_replace("-o", asked->output);
    return false;
}

static bool is_wanted(const request *asked, const trace_place *place)
{
    return (asked->device == ANY || asked->device == place->device) &&
           (asked->kind == ANY || asked->kind == (int)place->kind);
}

static bool matters_more(const trace_place *a, const trace_place *b)
{
    if (mr_kind_on_device(a->kind) != mr_kind_on_device(b->kind))
        return mr_kind_on_device(a->kind);
    return a->peak_live_bytes > b->peak_live_bytes;
}

static const trace_place *choose_place(const request *asked, const trace *source)
{
    const trace_place *best = NULL;
    for (size_t i = source->failure_count; i-- != 0;) {
        if (is_wanted(asked, &source->places[source->failures[i].place]))
            return &source->places[source->failures[i].place];
    }
    for (size_t i = 0; i < source->place_count; i++) {
        const trace_place *place = &source->places[i];
        if (is_wanted(asked, place) && (best == NULL || matters_more(place, best)))
            best = place;
    }
    return best;
}

typedef struct place_name {
    char text[48];
} place_name;

static place_name name_of(const trace_place *place)
{
    place_name name;
    const char *kind = mr_kind_name(place->kind);
    if (place->kind == MOOR_DEVICE)
        (void)snprintf(name.text, sizeof name.text, "device %d", place->device);
    else if (place->device == TRACE_NO_DEVICE)
        (void)snprintf(name.text, sizeof name.text, "%s memory", kind);
    else
        (void)snprintf(name.text, sizeof name.text, "%s memory of device %d", kind, place->device);
    return name;
}

enum {
    PLACE_LIST_SIZE = 128 + TRACE_MAX_PLACES * 80
};

/* Appends all places but `skipped` to `text`, of PLACE_LIST_SIZE bytes. */
static void list_places(const trace *source, const trace_place *skipped, char *text)
{
    const char *separator = "";
    for (size_t i = 0; i < source->place_count; i++) {
        const trace_place *place = &source->places[i];
        size_t used = strlen(text);
        if (place == skipped)
            continue;
        (void)snprintf(text + used, PLACE_LIST_SIZE - used, "%s%s (peak %s)", separator,
                       name_of(place).text, MR_BYTES(place->peak_live_bytes));
        separator = ", ";
    }
}

static cli_exit write_report(const request *asked, trace *source, const trace_place *place)
{
    uint8_t index = (uint8_t)(place - source->places);
    place_name name = name_of(place);
    const char *notes[TRACE_MAX_WARNINGS + 2];
    page_heading heading = {.file = asked->input,
                            .partial = place->partial,
                            .has_peak = !place->partial || place->has_peak,
                            .ending = asked->ending,
                            .place = name.text,
                            .notes = notes};
    if (strcmp(asked->input, "-") == 0)
        heading.file = "standard input";
    for (size_t i = 0; i < source->warning_count; i++)
        notes[heading.note_count++] = source->warnings[i].text;

    char others[PLACE_LIST_SIZE] = "Not in this page, but in one made with --device or --kind: ";
    size_t listed = strlen(others);
    list_places(source, place, others);
    if (source->place_count > 1)
        notes[heading.note_count++] = others;

    /* Of the whole trace, so that `replay --card` bears it out. */
    if (mr_kind_on_device(place->kind))
        heading.smallest = replay_smallest_card(source, 1, false);
    if (!narrow_trace(source, index)) {
        cli_complain("out of memory");
        return CLI_FAILED;
    }
    forecast ahead;
    char no_forecast[MR_MESSAGE_SIZE + 64];
    if (forecast_make(source, index, &ahead) != MOOR_OK) {
        (void)snprintf(no_forecast, sizeof no_forecast, "The replay on Moorage stopped: %s",
                       moor_error_message());
        cli_complain("warning: %s", no_forecast);
        notes[heading.note_count++] = no_forecast;
    }

    history past;
    pack data;
    bool ready = history_make(source, &ahead, &past);
    if (ready)
        growth_find(&past);
    forecast_destroy(&ahead);
    cli_progress_clear();
    if (ready && asked->text != NULL)
        ready = text_write(&past, &heading, asked->text);
    if (ready && asked->text != NULL && source->place_count > 1)
        (void)fprintf(asked->text, "Other memory: %s.\n", others + listed);
    ready = ready && (asked->output == NULL || page_pack(&past, &heading, &data));
    history_destroy(&past);
    if (!ready) {
        cli_complain("out of memory");
        return CLI_FAILED;
    }
    if (asked->output == NULL)
        return CLI_OK;
    bool saved = page_save(&data, asked->output);
    pack_destroy(&data);
    return saved ? CLI_OK : CLI_FAILED;
}

cli_exit report_loaded(trace *source, const char *name, const char *ending, const char *page,
                       FILE *text)
{
    request asked = {
        .input = name, .output = page, .ending = ending, .text = text, .device = ANY, .kind = ANY};
    return write_report(&asked, source, choose_place(&asked, source));
}

cli_exit cli_report(int argc, char **argv)
{
    request asked = {.device = ANY, .kind = ANY};
    trace source;
    if (!parse_arguments(argc, argv, &asked))
        return CLI_UNUSABLE;
    if (asked.help) {
        (void)fputs(help, stdout);
        return CLI_OK;
    }
    if (!cli_load_trace(asked.input, false, &source))
        return CLI_UNUSABLE;
    cli_exit result = CLI_UNUSABLE;
    const trace_place *place = choose_place(&asked, &source);
    if (place != NULL) {
        result = write_report(&asked, &source, place);
    } else {
        char places[PLACE_LIST_SIZE] = "";
        list_places(&source, NULL, places);
        cli_complain("%s has no such memory, only: %s", asked.input, places);
    }
    trace_destroy(&source);
    return result;
}
