#include "record/record.h"

#include "pool/heap.h"

#include <string.h>

#define WORDS_WITH_SIZE (sizeof(mr_record_block) / MR_RECORD_WORD)
#define WORDS_WITHOUT_SIZE (offsetof(mr_record_block, size) / MR_RECORD_WORD)

static_assert(MR_MAX_DEVICES <= INT8_MAX, "a record has a byte for the device");

/* A foreign range is nobody's allocation, so it does not count. */
static MR_NOINLINE uint8_t blocks_around(const mr_tracker *tracker, const moor_info *block)
{
    moor_info info = *block;
    uint8_t count = 0;
    while (mr_tracker_find(tracker, (uintptr_t)block->base, (unsigned)info.depth, &info) != NULL)
        count += info.pool != NULL;
    return count;
}

MR_INLINE mr_record_block describe(mr_record_type type, moor_kind kind, int device,
                                   const void *base, const moor_stream *stream)
{
    mr_record_block record = {.type = (uint8_t)type,
                              .words = WORDS_WITHOUT_SIZE,
                              .kind = (uint8_t)kind,
                              .device = (int8_t)device,
                              .stream_device = (int8_t)device,
                              .address = (uintptr_t)base};
    if (mr_is_stream_object(stream)) {
        record.stream = (uintptr_t)stream->native;
        record.stream_device = (int8_t)stream->device->index;
    } else if (stream == MOOR_STREAM_IDLE || stream == MOOR_STREAM_UNKNOWN) {
        record.role = stream == MOOR_STREAM_IDLE ? MR_RECORD_IDLE : MR_RECORD_UNKNOWN;
    } else if (stream != NULL) {
        record.stream = (uintptr_t)moor_stream_native(stream);
    }
    return record;
}

MR_INLINE mr_record_block describe_found(const mr_commons *commons, mr_record_type type,
                                         const moor_info *info, const moor_stream *stream)
{
    mr_record_block record = describe(type, info->kind, info->device, info->base, stream);
    if (MR_UNLIKELY(info->depth != 0))
        record.depth = blocks_around(&commons->tracker, info);
    return record;
}

/* False unless the context is recorded and a pool's block holds `pointer`. */
static bool find_block(const mr_commons *commons, const void *pointer, moor_info *info)
{
    return commons->recorded_as != 0 &&
           mr_tracker_find(&commons->tracker, (uintptr_t)pointer, MR_MAX_DEPTH, info) != NULL &&
           info->pool != NULL;
}

moor_status mr_record_alloc(moor_status status, const moor_pool *pool, size_t size,
                            const moor_stream *stream, void *const *pointer)
{
    const mr_heap *heap = pool->heap;
    const mr_commons *commons = heap->commons;
    bool failed = status == MOOR_ERR_OUT_OF_MEMORY;
    if (commons->recorded_as == 0 || size == 0 || (status != MOOR_OK && !failed))
        return status;
    mr_record_block record = describe(failed ? MR_RECORD_FAILURE : MR_RECORD_ALLOCATE, heap->kind,
                                      mr_heap_device_index(heap), failed ? NULL : *pointer, stream);
    moor_info info;
    if (MR_UNLIKELY(MR_LOAD(commons->tracker.depths) > 1) && !failed &&
        find_block(commons, *pointer, &info))
        record.depth = blocks_around(&commons->tracker, &info);
    record.words = WORDS_WITH_SIZE;
    record.size = size;
    mr_log_append(commons->recorded_as, &record);
    return status;
}

bool mr_record_free(const mr_commons *commons, const void *pointer, const moor_stream *stream)
{
    moor_info info;
    info.struct_size = sizeof info;
    /* This lookup is the fast one. It sets a message where it fails, but so will the free. */
    if (commons->recorded_as == 0 || pointer == NULL ||
        mr_tracker_lookup(&commons->tracker, (uintptr_t)pointer, 0, &info) != MOOR_OK ||
        info.pool == NULL || info.offset != 0)
        return false;
    mr_record_block record = describe_found(commons, MR_RECORD_FREE, &info, stream);
    mr_log_append(commons->recorded_as, &record);
    return true;
}

static void put_name(const mr_commons *commons, const moor_info *info)
{
    uint8_t bytes[offsetof(mr_record_block, size) + MOOR_NAME_SIZE] = {0};
    mr_record_block record = describe_found(commons, MR_RECORD_NAME, info, NULL);
    size_t length = strnlen(info->label.name, MOOR_NAME_SIZE);
    record.stream = length;
    record.words += (length + MR_RECORD_WORD - 1) / MR_RECORD_WORD;
    memcpy(bytes, &record, offsetof(mr_record_block, size));
    memcpy(bytes + offsetof(mr_record_block, size), info->label.name, length);
    mr_log_append(commons->recorded_as, bytes);
}

void mr_record_revive(const mr_commons *commons, const void *pointer)
{
    moor_info info;
    if (!find_block(commons, pointer, &info) || info.offset != 0)
        return;
    mr_record_block record = describe_found(commons, MR_RECORD_ALLOCATE, &info, NULL);
    record.words = WORDS_WITH_SIZE;
    record.size = info.size;
    mr_log_append(commons->recorded_as, &record);
    if (info.label.name[0] != '\0')
        put_name(commons, &info);
}

void mr_record_use(const mr_commons *commons, const void *pointer, const moor_stream *stream)
{
    moor_info info;
    if (!find_block(commons, pointer, &info))
        return;
    mr_record_block record = describe_found(commons, MR_RECORD_USE, &info, stream);
    mr_log_append(commons->recorded_as, &record);
}

void mr_record_name(const mr_commons *commons, const void *pointer)
{
    moor_info info;
    if (find_block(commons, pointer, &info))
        put_name(commons, &info);
}

typedef struct {
    const mr_commons *commons;
    const mr_heap *heap; /* NULL: all */
} sweep;

/* Only the heap being destroyed is sure to outlast the walk, so no other's pool is followed. */
static bool belongs(const mr_heap *heap, const moor_pool *pool)
{
    for (const moor_pool *own = heap->private_pools; own != NULL; own = own->next_private) {
        if (own == pool)
            return true;
    }
    return pool == &heap->pool;
}

static int drop_block(void *user, const moor_info *info)
{
    const sweep *s = user;
    if (info->pool != NULL && (s->heap == NULL || belongs(s->heap, info->pool))) {
        mr_record_block record = describe_found(s->commons, MR_RECORD_DROP, info, MOOR_STREAM_IDLE);
        mr_log_append(s->commons->recorded_as, &record);
    }
    return 0;
}

void mr_record_destroy(mr_heap *heap)
{
    mr_commons *commons = heap->commons;
    if (commons->recorded_as != 0 && !mr_heap_encloses_pool(heap) && !mr_heap_serves_graphs(heap))
        (void)mr_tracker_walk(&commons->tracker, drop_block, &(sweep){commons, heap});
}

void mr_record_close(mr_commons *commons)
{
    if (commons->recorded_as == 0)
        return;
    (void)mr_tracker_walk(&commons->tracker, drop_block, &(sweep){commons, NULL});
    mr_log_settle();
}
