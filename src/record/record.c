#include "record/record.h"

#include "heap/query.h"
#include "record/flight.h"

#include <string.h>

#define WORDS_WITH_SIZE (sizeof(mr_record_block) / MR_RECORD_WORD)
#define WORDS_WITHOUT_SIZE (offsetof(mr_record_block, size) / MR_RECORD_WORD)

/* A byte of a block record's first word. The word is put together in a register, since loading it
 * just after its bytes were stored would stall. */
#define FIELD(name, value) ((uint64_t)(uint8_t)(value) << 8 * offsetof(mr_record_block, name))

enum {
    HEAD,
    ADDRESS,
    STREAM,
    SIZE
};

static_assert(WORDS_WITHOUT_SIZE + MOOR_NAME_SIZE / MR_RECORD_WORD <= MR_LOG_LONGEST, "for names");
static_assert(MR_MAX_DEVICES <= INT8_MAX, "a record has a byte for the device");

MR_INLINE bool is_recorded(const mr_allocator *allocator)
{
    return allocator->recorded_as != 0 || allocator->in_flight_as != 0;
}

MR_INLINE bool is_logged(const mr_allocator *allocator)
{
    return allocator->recorded_as != 0 && (MR_LOAD(mr_recorders) & MR_RECORDER_LOG) != 0;
}

MR_INLINE void append(const mr_allocator *allocator, const uint64_t *record)
{
    if (allocator->in_flight_as != 0)
        mr_flight_append(allocator->in_flight_as, record);
    if (is_logged(allocator))
        mr_log_append(allocator->recorded_as, record);
}

/* A foreign range is nobody's allocation, so it does not count. */
static MR_NOINLINE uint8_t blocks_around(const mr_tracker *tracker, const moor_info *block)
{
    moor_info info = *block;
    uint8_t count = 0;
    while (mr_tracker_find(tracker, (uintptr_t)block->base, (unsigned)info.depth, &info) != NULL)
        count += info.pool != NULL;
    return count;
}

MR_INLINE void describe(uint64_t *record, mr_record_type type, size_t words, const void *base,
                        const moor_stream *stream)
{
    uint64_t head = FIELD(type, type) | FIELD(words, words);
    uint64_t native = 0;
    if (mr_is_stream_object(stream)) {
        native = (uintptr_t)stream->native;
        head |= FIELD(stream_device, stream->device->index);
    } else {
        head |= FIELD(stream_device, -1);
        if (stream == MOOR_STREAM_IDLE || stream == MOOR_STREAM_UNKNOWN)
            head |= FIELD(role, stream == MOOR_STREAM_IDLE ? MR_RECORD_IDLE : MR_RECORD_UNKNOWN);
        else if (stream != NULL)
            native = (uintptr_t)moor_stream_native(stream);
    }
    record[HEAD] = head;
    record[ADDRESS] = (uintptr_t)base;
    record[STREAM] = native;
}

static void put_found(const mr_allocator *allocator, mr_record_type type, const moor_info *info,
                      const moor_stream *stream)
{
    uint64_t record[WORDS_WITHOUT_SIZE];
    describe(record, type, WORDS_WITHOUT_SIZE, info->base, stream);
    record[HEAD] |= FIELD(depth, blocks_around(&allocator->tracker, info));
    append(allocator, record);
}

/* False unless the context is recorded and a pool's block holds `pointer`. */
static bool find_block(const mr_allocator *allocator, const void *pointer, moor_info *info)
{
    return is_recorded(allocator) &&
           mr_tracker_find(&allocator->tracker, (uintptr_t)pointer, MR_MAX_DEPTH, info) != NULL &&
           info->pool != NULL;
}

static MR_NOINLINE uint8_t depth_of(const mr_allocator *allocator, const void *base)
{
    moor_info info;
    return find_block(allocator, base, &info) ? blocks_around(&allocator->tracker, &info) : 0;
}

/* Most programs nest no pool, and their events need no lookup. */
MR_INLINE void put_block(const mr_allocator *allocator, uint64_t *record)
{
    if (MR_UNLIKELY(MR_LOAD(allocator->tracker.depths) > 1))
        record[HEAD] |= FIELD(depth, depth_of(allocator, (const void *)record[ADDRESS]));
    append(allocator, record);
}

MR_INLINE void put_request(const mr_allocator *allocator, mr_record_type type, moor_kind kind,
                           int device, const void *base, size_t size, const moor_stream *stream)
{
    uint64_t record[WORDS_WITH_SIZE];
    describe(record, type, WORDS_WITH_SIZE, base, stream);
    record[HEAD] |= FIELD(kind, kind) | FIELD(device, device);
    record[SIZE] = size;
    put_block(allocator, record);
}

static MR_NOINLINE void put_if_spilled(const mr_allocator *allocator, const void *base)
{
    moor_info info;
    mr_block_table *table;
    uint64_t record[WORDS_WITH_SIZE];
    mr_region *region =
        is_recorded(allocator)
            ? mr_tracker_find(&allocator->tracker, (uintptr_t)base, MR_MAX_DEPTH, &info)
            : NULL;
    if (region == NULL || (info.traits & MOOR_TRAIT_SPILLED) == 0)
        return;
    const mr_block *block = mr_region_lock_block(region, &info, &table);
    if (block == NULL)
        return;
    const mr_extra *extra = block->link;
    record[SIZE] = mr_min(extra->spilled, info.size);
    mr_spin_unlock(&table->lock);
    describe(record, MR_RECORD_SPILL, WORDS_WITH_SIZE, base, NULL);
    put_block(allocator, record);
}

moor_status mr_record_alloc(moor_status status, const moor_pool *pool, size_t size,
                            const moor_stream *stream, void *const *pointer)
{
    const mr_allocator *allocator = mr_pool_allocator(pool);
    bool failed = status == MOOR_ERR_OUT_OF_MEMORY;
    if (is_recorded(allocator) && size != 0 && (status == MOOR_OK || failed))
        put_request(allocator, failed ? MR_RECORD_FAILURE : MR_RECORD_ALLOCATE,
                    mr_heap_kind(pool->heap), mr_heap_device_index(pool->heap),
                    failed ? NULL : *pointer, size, stream);
    if (MR_UNLIKELY(mr_heap_has_spilled(pool->heap)) && status == MOOR_OK)
        put_if_spilled(allocator, *pointer);
    return status;
}

void mr_record_free(const mr_allocator *allocator, const void *pointer, const moor_stream *stream)
{
    uint64_t record[WORDS_WITHOUT_SIZE];
    if (!is_recorded(allocator) || pointer == NULL)
        return;
    describe(record, MR_RECORD_FREE, WORDS_WITHOUT_SIZE, pointer, stream);
    put_block(allocator, record);
}

static void put_name(const mr_allocator *allocator, const moor_info *info)
{
    uint64_t record[MR_LOG_LONGEST] = {0};
    size_t length = strnlen(info->label.name, MOOR_NAME_SIZE);
    size_t words = WORDS_WITHOUT_SIZE + mr_align_up(length, MR_RECORD_WORD) / MR_RECORD_WORD;
    describe(record, MR_RECORD_NAME, words, info->base, NULL);
    record[STREAM] = length;
    memcpy(&record[SIZE], info->label.name, length);
    put_block(allocator, record);
}

void mr_record_revive(const mr_allocator *allocator, const void *pointer)
{
    moor_info info;
    if (!find_block(allocator, pointer, &info) || info.offset != 0)
        return;
    put_request(allocator, MR_RECORD_ALLOCATE, info.kind, info.device, pointer, info.size, NULL);
    if (info.label.name[0] != '\0')
        put_name(allocator, &info);
}

void mr_record_use(const mr_allocator *allocator, const void *pointer, const moor_stream *stream)
{
    moor_info info;
    if (find_block(allocator, pointer, &info))
        put_found(allocator, MR_RECORD_USE, &info, stream);
}

void mr_record_use_found(const mr_allocator *allocator, const moor_info *block,
                         const moor_stream *stream)
{
    if (is_recorded(allocator))
        put_found(allocator, MR_RECORD_USE, block, stream);
}

void mr_record_name(const mr_allocator *allocator, const void *pointer)
{
    moor_info info;
    if (find_block(allocator, pointer, &info))
        put_name(allocator, &info);
}

void mr_record_foreign(const mr_allocator *allocator, mr_record_type type, int device,
                       uint64_t address, size_t size)
{
    uint64_t record[WORDS_WITH_SIZE];
    if (allocator->in_flight_as == 0)
        return;
    describe(record, type, WORDS_WITH_SIZE, (const void *)address, MOOR_STREAM_IDLE);
    record[HEAD] |= FIELD(kind, MOOR_DEVICE) | FIELD(device, device);
    record[SIZE] = size;
    mr_flight_append(allocator->in_flight_as, record);
}

typedef struct {
    const mr_allocator *allocator;
    const mr_heap *heap; /* NULL: all */
} drop_scope;

/* Only the heap being destroyed is sure to outlast the walk, so no block's pool is followed. */
static int drop_block(void *user, const moor_info *info)
{
    const drop_scope *s = user;
    if (info->pool != NULL && (s->heap == NULL || mr_heap_has_pool(s->heap, info->pool)))
        put_found(s->allocator, MR_RECORD_DROP, info, MOOR_STREAM_IDLE);
    return 0;
}

void mr_record_destroy(moor_pool *pool)
{
    mr_heap *heap = pool->heap;
    mr_allocator *allocator = mr_pool_allocator(pool);
    if (is_recorded(allocator) && !mr_heap_encloses_pool(heap) && !mr_heap_serves_graphs(heap))
        (void)mr_tracker_walk(&allocator->tracker, drop_block, &(drop_scope){allocator, heap});
}

void mr_record_close(mr_allocator *allocator)
{
    if (!is_recorded(allocator))
        return;
    (void)mr_tracker_walk(&allocator->tracker, drop_block, &(drop_scope){allocator, NULL});
    if (is_logged(allocator))
        mr_log_leave();
}
