/* `moorage replay`: its arguments, and its exit status. */
#include "command.h"
#include "progress.h"
#include "replay/summary.h"

#include <getopt.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

static const char help[] =
    "Usage: moorage replay TRACE... [OPTION...]\n"
    "\n"
    "Serves the allocations in TRACE, and shows the memory and time that took. TRACE\n"
    "is a Moorage recording, a PyTorch memory snapshot or profiler trace, an RMM log\n"
    "or minimalloc's CSV, plain or gzipped; - is standard input. Several are played\n"
    "in turn on the same pools, and what one leaves live is freed before the next.\n"
    "\n"
    "If the traced program died of a failed allocation, that request is made too.\n"
    "\n"
    "Memory and counts are those of the first pass. The warm time is the median of\n"
    "passes 3 to 5, or pass 2 above a million events. On sim, the first pass also\n"
    "queues a write after each allocation and a check before each free, and the model\n"
    "reports any unsafe reuse.\n"
    "\n"
    "Unless --card names one, further replays on sim search for the smallest card\n"
    "on which all passes complete with no limit set.\n"
    "\n"
    "Options:\n"
    "  --backend B        cuda, hip, ascend, host or sim (a model of a GPU). Default:\n"
    "                     MOORAGE_BACKEND, else the installed driver, else sim\n"
    "  --limit SIZE       the most to reserve on each device, such as 1.5GiB or 800MB\n"
    "  --late-limit SIZE  the same, but set only after the first pass\n"
    "  --spill SIZE       when a device is full, allocate up to SIZE more in RAM\n"
    "  --card SIZE        on sim, which it makes the default: each device's memory\n"
    "  --busy             likewise: work finishes only when the host waits for it\n"
    "  --json             print one JSON object instead of a table\n"
    "  -h, --help         show this text\n"
    "\n"
    "Exit status: 0; 1 if an allocation failed, the model found a violation or the\n"
    "output could not be written; 2 if an argument, a trace or the backend is\n"
    "unusable.\n"
    "\n"
    "Examples:\n"
    "  moorage replay traces/gpt2_train.csv.gz\n"
    "  moorage replay snapshot.pickle\n"
    "  moorage replay rmm_log.dev0.csv --backend sim --limit 16GiB\n"
    "  moorage replay traces/llama_lora.csv.gz traces/llama_lora.b.csv.gz --json\n"
    "  zstd -dc log.csv.zst | moorage replay - --busy\n";

typedef struct request {
    replay_settings settings;
    bool json;
    bool help;
    char **paths;
    size_t path_count;
} request;

static bool parse_arguments(int argc, char **argv, request *asked)
{
    enum {
        BACKEND = 256,
        LIMIT,
        LATE_LIMIT,
        CARD,
        SPILL,
        BUSY,
        JSON,
        HELP
    };
    static const struct option options[] = {
        {"backend", required_argument, NULL, BACKEND},
        {"limit", required_argument, NULL, LIMIT},
        {"late-limit", required_argument, NULL, LATE_LIMIT},
        {"card", required_argument, NULL, CARD},
        {"spill", required_argument, NULL, SPILL},
        {"busy", no_argument, NULL, BUSY},
        {"json", no_argument, NULL, JSON},
        {"help", no_argument, NULL, HELP},
        {NULL, 0, NULL, 0},
    };
    for (int option; (option = cli_next_option(argc, argv, "h", options)) != -1;) {
        switch (option) {
        case BACKEND:
            asked->settings.backend = optarg;
            break;
        case LIMIT:
            if (!cli_parse_size("--limit", optarg, &asked->settings.limit))
                return false;
            break;
        case LATE_LIMIT:
            if (!cli_parse_size("--late-limit", optarg, &asked->settings.late_limit))
                return false;
            break;
        case CARD:
            if (!cli_parse_size("--card", optarg, &asked->settings.card))
                return false;
            break;
        case SPILL:
            if (!cli_set_spill(optarg))
                return false;
            break;
        case BUSY:
            asked->settings.busy = true;
            break;
        case JSON:
            asked->json = true;
            break;
        case HELP:
        case 'h':
            asked->help = true;
            return true;
        default:
            return false;
        }
    }
    asked->paths = argv + optind;
    asked->path_count = (size_t)(argc - optind);
    if (asked->path_count == 0)
        cli_complain("replay needs a trace; see moorage replay --help");
    return asked->path_count != 0;
}

static bool load_traces(const request *asked, trace *traces)
{
    for (size_t i = 0; i < asked->path_count; i++) {
        if (!cli_load_trace(asked->paths[i], true, &traces[i]))
            return false;
    }
    return true;
}

static void show_progress(void *user, const replay_view *view)
{
    (void)user;
    cli_progress(view->pass == 1 ? "first pass" : "warm pass", view->done,
                 view->played->event_count);
}

static cli_exit judge(const replay_summary *summary)
{
    const replay_result *result = &summary->result;
    bool out_of_memory = result->failed_allocations != 0 || result->warm_failed_allocations != 0;
    const replay_settings *settings = &summary->settings;
    bool bounded = result->limit != 0 || settings->late_limit != 0 || settings->card != 0;
    if (out_of_memory)
        cli_complain("allocations failed: %" PRIu64 " in the first pass, %" PRIu64
                     " in the warm ones; the first: %s",
                     result->failed_allocations, result->warm_failed_allocations,
                     result->first_failure);
    else if (bounded && !replay_peak_known(result))
        cli_complain("warning: %s, so whether the whole run fits is unknown",
                     result->partial ? "the trace has only a part of the run"
                     : result->fatal_request != 0
                         ? "the trace ends where its program ran out of memory"
                         : "the traced program never made up for a request that failed");
    if (summary->verdict.total != 0)
        cli_complain("violations found by the model: %" PRIu64 "; the first: %s",
                     summary->verdict.total, summary->verdict.first);
    return out_of_memory || summary->verdict.total != 0 ? CLI_FAILED : CLI_OK;
}

static cli_exit run(const request *asked, const trace *traces)
{
    replay_settings settings = asked->settings;
    replay_target target;
    if (replay_open_for(settings, traces, asked->path_count, &target) != MOOR_OK) {
        cli_complain("%s", moor_error_message());
        return CLI_UNUSABLE;
    }
    replay_summary summary = {.backend = target.backend->ops->name,
                              .modelled = target.sim != NULL,
                              .no_driver = target.no_driver,
                              .settings = settings};
    replay_observer observer = {.every = 1 << 15, .callback = show_progress};
    bool finished =
        replay_observed(&target, traces, asked->path_count, &observer, &summary.result) == MOOR_OK;
    cli_progress_clear();
    if (!finished)
        cli_complain("the replay stopped: %s", moor_error_message());
    bool closed = replay_target_close(&target, &summary.verdict) == MOOR_OK;
    if (!closed)
        cli_complain("closing the pool failed: %s", moor_error_message());
    if (finished && settings.card == 0)
        summary.smallest = replay_smallest_card(traces, asked->path_count, settings.busy);

    if (finished && asked->json)
        replay_print_json(&summary);
    else if (finished)
        replay_print_table(&summary, asked->paths, asked->path_count);
    cli_exit verdict = judge(&summary);
    return finished && closed ? verdict : CLI_FAILED;
}

cli_exit cli_replay(int argc, char **argv)
{
    request asked = {0};
    if (!parse_arguments(argc, argv, &asked))
        return CLI_UNUSABLE;
    if (asked.help) {
        (void)fputs(help, stdout);
        return CLI_OK;
    }
    trace *traces = calloc(asked.path_count, sizeof *traces);
    if (traces == NULL) {
        cli_complain("out of memory");
        return CLI_FAILED;
    }
    cli_exit result = load_traces(&asked, traces) ? run(&asked, traces) : CLI_UNUSABLE;
    for (size_t i = 0; i < asked.path_count; i++)
        trace_destroy(&traces[i]);
    free(traces);
    return result;
}
