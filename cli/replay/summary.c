#include "replay/summary.h"

#include "base/bytes.h"
#include "base/kind.h"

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
    json_count("peak_spilled_bytes", result->peak_spilled);
    if (summary->smallest.bytes != 0) {
        json_count("smallest_card_bytes", summary->smallest.bytes);
        json_count("card_step_bytes", summary->smallest.step);
    } else {
        printf(", \"smallest_card_bytes\": null, \"card_step_bytes\": null");
    }
    json_count("failed_allocations", result->failed_allocations);
    json_count("driver_calls", result->driver.calls);
    json_count("pages_moved", result->pages_moved);
    json_count("stream_waits", result->driver.stream_waits);
    json_count("host_waits", result->driver.host_waits);
    json_count("violations", summary->verdict.total);
    json_count("warm_failed_allocations", result->warm_failed_allocations);
    json_count("fatal_request_bytes", result->fatal_request);
    json_count("skipped_failures", result->skipped_failures);
    printf(", \"peak_known\": %s", replay_peak_known(result) ? "true" : "false");
    printf(", \"cold_seconds\": %.9f, \"warm_ns_per_op\": %.1f}\n", result->cold_seconds,
           result->warm_ns_per_op);
}

#define LABEL "%-20s"

static void row_count(const char *label, uint64_t value)
{
    printf(LABEL "%" PRIu64 "\n", label, value);
}

static void row_bound(const char *label, size_t bytes)
{
    if (bytes != 0)
        printf(LABEL "%s\n", label, MR_BYTES(bytes));
}

/* Each pool has to be ready for its own peak, whenever that comes. */
static double sum_of_live_peaks(const replay_result *result)
{
    double sum = 0;
    for (size_t i = 0; i < result->place_count; i++)
        sum += (double)result->places[i].place.peak_live_bytes;
    return sum;
}

static void row_place(const replay_place *row)
{
    char label[48] = "  ";
    const char *kind = mr_kind_name(row->place.kind);
    if (row->place.kind == MOOR_DEVICE)
        (void)snprintf(label, sizeof label, "  device %d", row->place.device);
    else if (row->place.device == TRACE_NO_DEVICE)
        (void)snprintf(label, sizeof label, "  %s", kind);
    else
        (void)snprintf(label, sizeof label, "  %s, device %d", kind, row->place.device);
    /* Some labels fill the column. */
    printf("%-19s %s for %s live\n", label, MR_BYTES(row->peak_reserved),
           MR_BYTES(row->place.peak_live_bytes));
}

/* In MiB, since a rounded figure might not fit. */
static void row_smallest(const replay_card *card)
{
    if (card->bytes != 0)
        printf(LABEL "%zu MiB%s (%.3f of live; on sim, in steps of %zu MiB)\n", "smallest card",
               card->bytes / MR_MIB, card->whole_run ? "" : " for this part",
               (double)card->bytes / (double)card->live, card->step / MR_MIB);
    else if (card->live != 0)
        printf(LABEL "none found\n", "smallest card");
}

void replay_print_table(const replay_summary *summary, char *const *paths, size_t path_count)
{
    const replay_result *result = &summary->result;
    for (size_t i = 0; i < path_count; i++)
        printf(LABEL "%s\n", i == 0 ? "trace" : "then", paths[i]);
    printf(LABEL "%s%s%s\n", "backend", summary->backend, summary->settings.busy ? ", busy" : "",
           summary->no_driver ? " (a model of a GPU, since no driver is installed)" : "");
    row_count("events", result->events);
    row_bound("card", summary->settings.card);
    row_bound("limit", result->limit);
    row_bound("late limit", summary->settings.late_limit);
    if (result->fatal_request != 0)
        printf(LABEL "ran out of memory, asking for %s, which counts below\n", "traced program",
               MR_BYTES(result->fatal_request));
    if (result->skipped_failures != 0)
        printf(LABEL "%" PRIu64 " (of up to %s; failed in the traced program, and not replayed)\n",
               "skipped requests", result->skipped_failures, MR_BYTES(result->largest_skipped));
    printf(LABEL "%s%s\n", "peak live", MR_BYTES(result->peak_live_bytes),
           replay_peak_known(result) ? "" : " in this part; the run's peak is unknown");
    printf(LABEL "%s\n", "peak reserved", MR_BYTES(result->driver.peak_physical));
    for (size_t i = 0; result->place_count > 1 && i < result->place_count; i++)
        row_place(&result->places[i]);
    row_bound("peak in RAM", result->peak_spilled);
    /* After a failure or a spill the ratio would flatter: part of what was live was never held. */
    if (result->failed_allocations == 0 && result->peak_spilled == 0 &&
        result->peak_live_bytes != 0)
        printf(LABEL "%.3f (peak reserved / %s)\n", "held",
               (double)result->driver.peak_physical / sum_of_live_peaks(result),
               result->place_count > 1 ? "sum of the live peaks" : "peak live");
    row_smallest(&summary->smallest);
    row_count("failed allocations", result->failed_allocations);
    if (result->warm_failed_allocations != 0)
        row_count("  in warm passes", result->warm_failed_allocations);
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
