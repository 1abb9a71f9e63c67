#include "preload/core/zeros.h"

#include "preload/core/captures.h"

#include <moorage/stream.h>

#include <stdlib.h>

/* A wait costs 10 us, which is the time in which 32 MiB are zeroed. */
#define BATCH_BYTES ((size_t)64 << 20)
#define BATCH_BLOCKS 64

/* A fill needs room among the program's kernels, and those may be waiting for this very call. */
#define TIMEOUT_MS 200

typedef struct zeroing {
    _Alignas(64) atomic_ullong allocations; /* of plain blocks, those under way included */
    bool recorded;
    atomic_bool stale; /* the heap's free memory may hold anything */

    pthread_mutex_t lock; /* guards the rest; comes after pre_lock */
    moor_stream *stream;
    bool late; /* it was last waited for in vain */
    atomic_size_t held_bytes;
    size_t held_count;
    pre_range held[BATCH_BLOCKS];
} zeroing;

static zeroing all[PRE_MAX_DEVICES];

/* The checking mode leaves its guards in free memory. */
void pre_zeros_open(pre_device *device)
{
    const char *check = getenv("MOORAGE_CHECK");
    all[device->index].stale = check != NULL && *check == '1';
    all[device->index].recorded = getenv("MOORAGE_TRACE") != NULL;
}

static int by_base(const void *left, const void *right)
{
    uintptr_t a = ((const pre_range *)left)->base;
    uintptr_t b = ((const pre_range *)right)->base;
    return (a > b) - (a < b);
}

/* Neighbours are one range to the driver only if they lie on pages. */
static bool queue_fills(const pre_device *device, void *stream, pre_range *blocks, size_t count)
{
    qsort(blocks, count, sizeof *blocks, by_base);
    for (size_t i = 0; i < count;) {
        pre_range run = blocks[i++];
        for (; device->paged && i < count && blocks[i].base == run.base + run.size; i++)
            run.size += blocks[i].size;
        if (!pre_served_vendor->zero(device, run.base, run.size, stream))
            return false;
    }
    return true;
}

/* With the lock held. After a failure some fills may still be queued on the stream. */
static bool zero(const pre_device *device, pre_range *blocks, size_t count)
{
    zeroing *state = &all[device->index];
    if (device->state != PRE_OPEN ||
        (state->stream == NULL &&
         moor_stream_create(pre_context, device->index, &state->stream) != MOOR_OK))
        return false;
    if (state->late && moor_stream_sync_within(state->stream, 0) != MOOR_OK)
        return false;
    state->late = !queue_fills(device, moor_stream_native(state->stream), blocks, count) ||
                  moor_stream_sync_within(state->stream, TIMEOUT_MS) != MOOR_OK;
    return !state->late;
}

static moor_stream *stream_after_failure(const zeroing *state)
{
    return state->stream != NULL ? state->stream : MOOR_STREAM_IDLE;
}

static bool flush_locked(const pre_device *device)
{
    zeroing *state = &all[device->index];
    size_t count = state->held_count;
    moor_stream *stream = MOOR_STREAM_IDLE;
    if (count != 0 && !state->stale && !zero(device, state->held, count)) {
        state->stale = true;
        stream = stream_after_failure(state);
    }
    for (size_t i = 0; i < count; i++)
        (void)pre_pool_free(state->held[i].base, stream);
    state->held_count = 0;
    state->held_bytes = 0;
    return count != 0;
}

bool pre_zeros_flush(pre_device *device)
{
    zeroing *state = &all[device->index];
    (void)pthread_mutex_lock(&state->lock);
    bool any = flush_locked(device);
    (void)pthread_mutex_unlock(&state->lock);
    return any;
}

/* Our own count is raised before the heap's, and read after it. */
static moor_stats look_for_other_users(const pre_device *device)
{
    zeroing *state = &all[device->index];
    moor_stats stats = state->stale ? (moor_stats){0} : pre_stats(device->heap);
    if (stats.allocations > state->allocations)
        state->stale = true;
    return stats;
}

void pre_zeros_expect(pre_device *device, int allocations)
{
    all[device->index].allocations += (unsigned long long)allocations;
}

bool pre_zeros_ensure(pre_device *device, pre_range block)
{
    zeroing *state = &all[device->index];
    (void)look_for_other_users(device);
    if (!state->stale)
        return true;
    (void)pthread_mutex_lock(&state->lock);
    (void)flush_locked(device);
    bool zeroed = zero(device, &block, 1);
    if (!zeroed)
        (void)pre_pool_free(block.base, stream_after_failure(state));
    (void)pthread_mutex_unlock(&state->lock);
    return zeroed;
}

/* Blocks that are held would count against a limit, cause a spill and stay live in a recording. */
void pre_zeros_free(pre_device *device, pre_range block)
{
    zeroing *state = &all[device->index];
    moor_stats stats = look_for_other_users(device);
    bool may_hold = !state->stale && stats.limit == 0 && stats.spill_limit == 0 && !state->recorded;
    (void)pthread_mutex_lock(&state->lock);
    state->held[state->held_count++] = block;
    state->held_bytes += block.size;
    if (!may_hold || state->held_count == BATCH_BLOCKS || state->held_bytes >= BATCH_BYTES)
        (void)flush_locked(device);
    (void)pthread_mutex_unlock(&state->lock);
}

void pre_zeros_waive(pre_device *device)
{
    all[device->index].stale = true;
}

size_t pre_zeros_held(const pre_device *device)
{
    return all[device->index].held_bytes;
}

bool pre_zeros_holds(const pre_device *device, uintptr_t base)
{
    zeroing *state = &all[device->index];
    bool found = false;
    if (state->held_bytes == 0)
        return false;
    (void)pthread_mutex_lock(&state->lock);
    for (size_t i = 0; i < state->held_count; i++)
        found |= state->held[i].base == base;
    (void)pthread_mutex_unlock(&state->lock);
    return found;
}

void pre_zeros_close(pre_device *device)
{
    zeroing *state = &all[device->index];
    pre_zeros_waive(device);
    (void)pthread_mutex_lock(&state->lock);
    (void)flush_locked(device);
    if (state->stream != NULL)
        (void)moor_stream_detach(state->stream);
    state->stream = NULL;
    (void)pthread_mutex_unlock(&state->lock);
}
