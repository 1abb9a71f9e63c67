#include "track/starts.h"

#include "base/meta.h"

/* A larger table is mapped, so that only the parts in use take RAM. */
#define MAPPED (64 * MR_KIB)

static size_t words_for(size_t capacity, unsigned shift)
{
    return (capacity >> shift) / 64 + 1;
}

static size_t table_size(size_t capacity)
{
    size_t words = words_for(capacity, MR_GRANULE_SHIFT) + words_for(capacity, MR_CELL_SHIFT) +
                   words_for(capacity, MR_CELL_SHIFT + 6);
    return words * sizeof(uint64_t) + (capacity >> MR_CELL_SHIFT) + 1;
}

moor_status mr_starts_init(mr_starts *starts, size_t capacity)
{
    size_t size = table_size(capacity);
    uint64_t *table = size >= MAPPED ? mr_meta_map(size) : mr_meta_alloc(size);
    if (table == NULL)
        return MOOR_ERR_OUT_OF_MEMORY;
    starts->capacity = capacity;
    starts->summary = table;
    starts->large = starts->summary + words_for(capacity, MR_CELL_SHIFT + 6);
    starts->small = starts->large + words_for(capacity, MR_CELL_SHIFT);
    starts->within = (uint8_t *)(starts->small + words_for(capacity, MR_GRANULE_SHIFT));
    return MOOR_OK;
}

void mr_starts_destroy(mr_starts *starts)
{
    size_t size = table_size(starts->capacity);
    if (size >= MAPPED)
        mr_meta_unmap(starts->summary, size);
    else
        mr_meta_free(starts->summary);
}

void mr_starts_discard(mr_starts *starts)
{
    size_t size = table_size(starts->capacity);
    if (size >= MAPPED)
        mr_meta_discard(starts->summary, size);
}
