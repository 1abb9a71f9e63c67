#include "preload/core/zeros.h"

#include <moorage/stream.h>

#include <stdlib.h>
#include <string.h>

/* A wait costs 10 us, which is the time in which 32 MiB are zeroed. */
#define BATCH_BYTES ((size_t)64 << 20)
#define BATCH_BLOCKS 64

/* A fill needs room among the program's kernels, and those may be waiting for this very call. */
#define TIMEOUT_MS 200

typedef struct zeroing {
    /* Allocations of plain blocks from the heap: with those under way, and without. */
    _Alignas(64) atomic_ullong begun;
    atomic_ullong made;
    atomic_bool stale; /* the heap's free memory may hold anything */

    pthread_mutex_t lock; /* guards the rest; comes after pre_lock; no block is freed under it */
    moor_stream *stream;
    bool late; /* it was last waited for in vain */
    atomic_size_t held_bytes;
    size_t held_count;
    pre_range held[BATCH_BLOCKS];
} zeroing;

static zeroing all[PRE_MAX_DEVICES];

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

/* The stream on which to free blocks that `zero` has failed on. */
static moor_stream *stream_after_failure(const zeroing *state)
{
    return state->stream != NULL ? state->stream : MOOR_STREAM_IDLE;
}

/* Enters with the lock held, and leaves without it: a free may call back into the program. */
static bool flush_and_unlock(const pre_device *device)
{
    zeroing *state = &all[device->index];
    pre_range blocks[BATCH_BLOCKS];
    size_t count = state->held_count;
    moor_stream *stream = MOOR_STREAM_IDLE;
    memcpy(blocks, state->held, count * sizeof *blocks);
    if (count != 0 && !state->stale && !zero(device, blocks, count)) {
        state->stale = true;
        stream = stream_after_failure(state);
    }
    state->held_count = 0;
    state->held_bytes = 0;
    (void)pthread_mutex_unlock(&state->lock);
    for (size_t i = 0; i < count; i++)
        (void)pre_pool_free(blocks[i].base, stream);
    return count != 0;
}

bool pre_zeros_flush(pre_device *device)
{
    zeroing *state = &all[device->index];
    if (state->held_bytes == 0)
        return false;
    (void)pthread_mutex_lock(&state->lock);
    return flush_and_unlock(device);
}

void pre_zeros_begin(pre_device *device)
{
    all[device->index].begun++;
}

void pre_zeros_end(pre_device *device, bool made)
{
    if (made)
        all[device->index].made++;
    else
        all[device->index].begun--;
}

/* Whether the heap is sure to have served nothing else. While other threads are allocating, a
 * further allocation may be theirs or another user's. */
static bool heap_is_ours_alone(const pre_device *device)
{
    zeroing *state = &all[device->index];
    if (state->stale)
        return false;
    unsigned long long made = state->made;
    uint64_t allocations = pre_stats(device->heap).allocations;
    if (device->checked || allocations > state->begun)
        state->stale = true;
    return !state->stale && allocations <= made;
}

bool pre_zeros_ensure(pre_device *device, pre_range block)
{
    zeroing *state = &all[device->index];
    if (heap_is_ours_alone(device))
        return true;
    if (state->stale)
        (void)pre_zeros_flush(device);
    (void)pthread_mutex_lock(&state->lock);
    bool zeroed = zero(device, &block, 1);
    moor_stream *stream = stream_after_failure(state);
    (void)pthread_mutex_unlock(&state->lock);
    if (!zeroed)
        (void)pre_pool_free(block.base, stream);
    return zeroed;
}

/* Blocks that are held would count against a limit, cause a spill and stay live in a recording. */
static bool may_hold(const pre_device *device)
{
    zeroing *state = &all[device->index];
    if (state->stale || device->recorded)
        return false;
    moor_stats stats = pre_stats(device->heap);
    return stats.limit == 0 && stats.spill_limit == 0 && stats.allocations <= state->begun;
}

void pre_zeros_free(pre_device *device, pre_range block)
{
    zeroing *state = &all[device->index];
    bool hold = may_hold(device);
    (void)pthread_mutex_lock(&state->lock);
    state->held[state->held_count++] = block;
    state->held_bytes += block.size;
    if (hold && state->held_count < BATCH_BLOCKS && state->held_bytes < BATCH_BYTES)
        (void)pthread_mutex_unlock(&state->lock);
    else
        (void)flush_and_unlock(device);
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
    (void)pre_zeros_flush(device);
    (void)pthread_mutex_lock(&state->lock);
    if (state->stream != NULL)
        (void)moor_stream_detach(state->stream);
    state->stream = NULL;
    (void)pthread_mutex_unlock(&state->lock);
}
