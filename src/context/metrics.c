/* Statistics as JSON and as Prometheus text. Only integers are printed, so no locale matters. */
#include "context/context.h"

#include "base/args.h"
#include "base/meta.h"

#include <moorage/metrics.h>

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

/* A name is the JSON key. Prometheus gets it with a prefix and, for a counter, "_total". */
static const struct figure {
    size_t offset;
    const char *name;
    bool counter;
    const char *help;
} figures[] = {
#define FIELD(field) offsetof(moor_stats, field)
    {FIELD(blocks), "blocks", false, "Live blocks."},
    {FIELD(requested), "requested_bytes", false, "Size of the live blocks, as asked."},
    {FIELD(rounded), "rounded_bytes", false, "Size of the live blocks, padded and rounded."},
    {FIELD(cached), "cached_bytes", false, "Memory reserved but in no live block."},
    {FIELD(pending), "pending_bytes", false, "Cached memory that waits for queued work."},
    {FIELD(reserved), "reserved_bytes", false, "Physical memory held."},
    {FIELD(peak_requested), "peak_requested_bytes", false, "Most requested since the last reset."},
    {FIELD(peak_rounded), "peak_rounded_bytes", false, "Most rounded since the last reset."},
    {FIELD(peak_reserved), "peak_reserved_bytes", false, "Most reserved since the last reset."},
    {FIELD(limit), "limit_bytes", false, "Most that the pool may reserve; 0 means no limit."},
    {FIELD(allocations), "allocations", true, "Allocations that succeeded."},
    {FIELD(failed_allocations), "failed_allocations", true, "Allocations that failed."},
    {FIELD(pages_moved), "pages_moved", true, "Pages mapped at a further address."},
    {FIELD(stream_waits), "stream_waits", true, "Times that a stream had to wait for another."},
    {FIELD(host_waits), "host_waits", true, "Times that the host waited for the device."},
    {FIELD(locked), "locked_bytes", false, "Reserved memory that the pool has pinned."},
    {FIELD(misplaced), "misplaced_bytes", false, "Reserved memory off the NUMA node wanted."},
    {FIELD(pin_failures), "pin_failures", true, "Times that pageable memory was taken instead."},
    {FIELD(asleep), "asleep_bytes", false, "Memory given back until the next wake."},
    {FIELD(spilled), "spilled_bytes", false, "RAM held in place of device memory."},
    {FIELD(spilled_live), "spilled_live_bytes", false, "Spilled memory that live blocks use."},
    {FIELD(peak_spilled), "peak_spilled_bytes", false, "Most spilled since the last reset."},
    {FIELD(spill_limit), "spill_limit_bytes", false, "Most that may spill; 0 means none."},
#undef FIELD
};

_Static_assert(sizeof(moor_stats) == (1 + MR_COUNT(figures)) * sizeof(uint64_t),
               "every field of moor_stats has 64 bits and a row above");

typedef struct sample {
    char pool[24];
    const char *kind;
    int device;
    moor_stats stats;
    struct sample *next;
} sample;

/* `length` goes on counting past `room`. */
typedef struct output {
    char *text;
    size_t room;
    size_t length;
} output;

static __attribute__((format(printf, 2, 3))) void put(output *out, const char *format, ...)
{
    size_t left = out->room - mr_min(out->room, out->length);
    va_list args;
    va_start(args, format);
    out->length +=
        (size_t)vsnprintf(left != 0 ? out->text + out->length : NULL, left, format, args);
    va_end(args);
}

static uint64_t value_of(const sample *pool, const struct figure *figure)
{
    uint64_t value;
    memcpy(&value, (const char *)&pool->stats + figure->offset, sizeof value);
    return value;
}

static void put_json(output *out, const char *backend, const sample *pools)
{
    put(out, "{\"version\": \"%s\", \"backend\": \"%s\", \"pools\": [", moor_version(), backend);
    for (const sample *pool = pools; pool != NULL; pool = pool->next) {
        put(out, "%s{\"pool\": \"%s\", \"kind\": \"%s\", \"device\": %d", pool != pools ? ", " : "",
            pool->pool, pool->kind, pool->device);
        for (size_t i = 0; i < MR_COUNT(figures); i++)
            put(out, ", \"%s\": %" PRIu64, figures[i].name, value_of(pool, &figures[i]));
        put(out, "}");
    }
    put(out, "]}\n");
}

static void put_prometheus(output *out, const char *backend, const sample *pools)
{
    put(out,
        "# HELP moorage_info The library's version and backend.\n"
        "# TYPE moorage_info gauge\n"
        "moorage_info{version=\"%s\",backend=\"%s\"} 1\n",
        moor_version(), backend);
    for (const struct figure *figure = figures; figure != figures + MR_COUNT(figures); figure++) {
        char name[64];
        (void)snprintf(name, sizeof name, "moorage_pool_%s%s", figure->name,
                       figure->counter ? "_total" : "");
        put(out, "# HELP %s %s\n# TYPE %s %s\n", name, figure->help, name,
            figure->counter ? "counter" : "gauge");
        for (const sample *pool = pools; pool != NULL; pool = pool->next)
            put(out, "%s{pool=\"%s\",kind=\"%s\",device=\"%d\"} %" PRIu64 "\n", name, pool->pool,
                pool->kind, pool->device, value_of(pool, figure));
    }
}

/* Puts it at the front of the list, so that the oldest pool comes first. A pool of the caller's
 * goes by its handle. */
static moor_status take_sample(void *list, moor_pool *pool)
{
    moor_pool_info info = mr_heap_info(pool->heap);
    sample *taken = mr_meta_alloc(sizeof *taken);
    if (taken == NULL)
        return MOOR_ERR_OUT_OF_MEMORY;
    *taken = (sample){"default", mr_kind_name(info.kind), info.device, .next = *(sample **)list};
    if (!mr_pool_is_default(pool))
        (void)snprintf(taken->pool, sizeof taken->pool, "%#" PRIxPTR, (uintptr_t)pool);
    mr_pool_stats(pool, &taken->stats);
    *(sample **)list = taken;
    return MOOR_OK;
}

moor_status moor_metrics(moor_context *context, moor_metrics_format format, char *text, size_t room,
                         size_t *length)
{
    output out = {.text = text, .room = room};
    sample *pools = NULL;
    MR_REQUIRE_CONTEXT(context);
    MR_REQUIRE(length);
    if (room != 0)
        MR_REQUIRE(text);
    if (format != MOOR_METRICS_JSON && format != MOOR_METRICS_PROMETHEUS)
        return mr_fail(MOOR_ERR_INVALID, "%d is no format of metrics", (int)format);
    /* Under this lock no pool is yet to become a default one. */
    mr_mutex_lock(&context->defaults_lock);
    moor_status status = mr_allocator_each_pool(&context->allocator, take_sample, (void *)&pools);
    mr_mutex_unlock(&context->defaults_lock);
    if (status == MOOR_OK) {
        (format == MOOR_METRICS_JSON ? put_json : put_prometheus)(&out, moor_backend_name(context),
                                                                  pools);
        *length = out.length;
    }
    for (sample *next; pools != NULL; pools = next) {
        next = pools->next;
        mr_meta_free(pools);
    }
    return status;
}
