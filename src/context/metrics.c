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
#undef FIELD
};

_Static_assert(sizeof(moor_stats) == (1 + MR_COUNT(figures)) * sizeof(uint64_t),
               "every field of moor_stats has 64 bits and a row above");

typedef struct sample {
    char pool[24];
    const char *kind;
    int device;
    moor_stats stats;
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

static void put_json(output *out, const char *backend, const sample *pools, size_t count)
{
    put(out, "{\"version\": \"%s\", \"backend\": \"%s\", \"pools\": [", moor_version(), backend);
    for (const sample *pool = pools; pool != pools + count; pool++) {
        put(out, "%s{\"pool\": \"%s\", \"kind\": \"%s\", \"device\": %d", pool != pools ? ", " : "",
            pool->pool, pool->kind, pool->device);
        for (size_t i = 0; i < MR_COUNT(figures); i++)
            put(out, ", \"%s\": %" PRIu64, figures[i].name, value_of(pool, &figures[i]));
        put(out, "}");
    }
    put(out, "]}\n");
}

static void put_prometheus(output *out, const char *backend, const sample *pools, size_t count)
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
        for (const sample *pool = pools; pool != pools + count; pool++)
            put(out, "%s{pool=\"%s\",kind=\"%s\",device=\"%d\"} %" PRIu64 "\n", name, pool->pool,
                pool->kind, pool->device, value_of(pool, figure));
    }
}

/* A pool of the caller's goes by its handle. */
static void take_sample(const moor_context *context, mr_heap *heap, sample *pool)
{
    pool->kind = mr_kind_name(heap->kind);
    pool->device = mr_heap_device_index(heap);
    if (MR_LOAD(context->defaults[heap->kind][pool->device + 1]) == &heap->pool)
        strcpy(pool->pool, "default");
    else
        (void)snprintf(pool->pool, sizeof pool->pool, "%#" PRIxPTR, (uintptr_t)&heap->pool);
    mr_pool_stats(&heap->pool, &pool->stats);
}

/* Under the locks no pool is destroyed, and none is yet to become a default one. */
static sample *take_samples(moor_context *context, size_t *count)
{
    mr_allocator *allocator = &context->allocator;
    size_t left = 0;
    mr_mutex_lock(&context->defaults_lock);
    mr_mutex_lock(&allocator->lock);
    for (const mr_heap *heap = allocator->heaps; heap != NULL; heap = heap->next)
        left++;
    *count = left;
    sample *pools = mr_meta_alloc((left + 1) * sizeof *pools);
    for (mr_heap *heap = allocator->heaps; heap != NULL && pools != NULL; heap = heap->next)
        take_sample(context, heap, &pools[--left]);
    mr_mutex_unlock(&allocator->lock);
    mr_mutex_unlock(&context->defaults_lock);
    return pools;
}

moor_status moor_metrics(moor_context *context, moor_metrics_format format, char *text, size_t room,
                         size_t *length)
{
    output out = {.text = text, .room = room};
    size_t count;
    MR_REQUIRE(context);
    MR_REFUSE_FORKED(&context->allocator);
    MR_REQUIRE(length);
    if (room != 0)
        MR_REQUIRE(text);
    if (format != MOOR_METRICS_JSON && format != MOOR_METRICS_PROMETHEUS)
        return mr_fail(MOOR_ERR_INVALID, "%d is no format of metrics", (int)format);
    sample *pools = take_samples(context, &count);
    if (pools == NULL)
        return MOOR_ERR_OUT_OF_MEMORY;
    (format == MOOR_METRICS_JSON ? put_json : put_prometheus)(&out, moor_backend_name(context),
                                                              pools, count);
    mr_meta_free(pools);
    *length = out.length;
    return MOOR_OK;
}
