#include "replay/summary.h"

#include "base/bytes.h"

#include <inttypes.h>
#include <stdio.h>

static void json_count(const char *key, uint64_t value)
{
    printf(", \"%s\": %" PRIu64, key, value);
}

void replay_print_json(const replay_summary *summary)
{
    const replay_result *result = &summary->result;
    printf("{\"backend\": \"%s\"", summary->backend);
    json_count("events", result->events);
    json_count("peak_live_bytes", result->peak_live_bytes);
    json_count("peak_reserved_bytes", result->driver.peak_physical);
    json_count("failed_allocations", result->failed_allocations);
    json_count("driver_calls", result->driver.calls);
    json_count("pages_moved", result->pages_moved);
    json_count("stream_waits", result->driver.stream_waits);
    json_count("host_waits", result->driver.host_waits);
    json_count("violations", summary->verdict.total);
    json_count("warm_failed_allocations", result->warm_failed_allocations);
    printf(", \"cold_seconds\": %.9f, \"warm_ns_per_op\": %.1f}\n", result->cold_seconds,
           result->warm_ns_per_op);
}

#define LABEL "%-20s"

static void row_count(const char *label, uint64_t value)
{
    printf(LABEL "%" PRIu64 "\n", label, value);
}

void replay_print_table(const replay_summary *summary, char *const *paths, size_t path_count)
{
    const replay_result *result = &summary->result;
    for (size_t i = 0; i < path_count; i++)
        printf(LABEL "%s\n", i == 0 ? "trace" : "then", paths[i]);
    printf(LABEL "%s%s%s\n", "backend", summary->backend, summary->busy ? ", busy" : "",
           summary->no_driver ? " (a model of a GPU, since no driver is installed)" : "");
    row_count("events", result->events);
    if (result->limit != 0)
        printf(LABEL "%s\n", "limit", MR_BYTES(result->limit));
    printf(LABEL "%s\n", "peak live", MR_BYTES(result->peak_live_bytes));
    printf(LABEL "%s\n", "peak reserved", MR_BYTES(result->driver.peak_physical));
    /* After a failure the ratio would flatter: part of what was live was never held. */
    if (result->failed_allocations == 0)
        printf(LABEL "%.3f (peak reserved / peak live)\n", "held",
               (double)result->driver.peak_physical / (double)result->peak_live_bytes);
    row_count("failed allocations", result->failed_allocations);
    row_count("driver calls", result->driver.calls);
    row_count("pages moved", result->pages_moved);
    row_count("stream waits", result->driver.stream_waits);
    row_count("host waits", result->driver.host_waits);
    if (summary->modelled)
        row_count("violations", summary->verdict.total);
    printf(LABEL "%.1f ms%s\n", "first pass", result->cold_seconds * 1e3,
           summary->modelled ? " (with the model's checks)" : "");
    printf(LABEL "%.1f ns an event\n", "warm pass", result->warm_ns_per_op);
}
